"""Made-up Python and conda environments, shaped like those that real wheels make."""

import json

from support.fatbins import fatbin, library

# The targets of bitsandbytes 0.51.0's libraries, as cuobjdump lists them.
BITSANDBYTES = {
    118: "sm_60 sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 compute_90",
    124: "sm_60 sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 compute_90",
    128: "sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120 compute_120",
    130: "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120 compute_120",
}
HOST_ONLY = library(b"", section=".rodata")
TORCH = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"


def built(targets, cuda, links=(), **options):
    """A library of one toolkit, such as 124. It links that toolkit's runtime, as most do."""
    runtime = f"libcudart.so.{cuda // 10}"
    module = fatbin(*targets.split(), toolkit=min(cuda, 129))
    return library(module, links=(runtime, *links), **options)


def bitsandbytes():
    return {
        f"bitsandbytes/libbitsandbytes_cuda{cuda}.so": built(targets, cuda)
        for cuda, targets in BITSANDBYTES.items()
    }


def torch(version, cuda, links=()):
    about = f"__version__ = '{version}'\ncuda: Optional[str] = '{cuda // 10}.{cuda % 10}'\n"
    return {
        "torch/version.py": about.encode(),
        "torch/lib/libtorch_cuda.so": built(TORCH, cuda, links),
    }


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


class Venv:
    def __init__(self, path):
        self.path = path
        self.site = path / "lib" / "python3.12" / "site-packages"
        write_files(path, {"pyvenv.cfg": b"include-system-site-packages = false\n"})

    def install(self, name, version, files):
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        about = {
            f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n".encode(),
            f"{info}/RECORD": "".join(f"{file},,\n" for file in files).encode(),
        }
        write_files(self.site, files | about)

    def install_runtime(self, major):
        files = {f"nvidia/cu{major}/lib/libcudart.so.{major}": HOST_ONLY}
        self.install(f"nvidia-cuda-runtime-cu{major}", "1.0", files)

    def install_with_conda(self, name, version, files):
        record = json.dumps({"name": name, "version": version, "files": list(files)})
        write_files(self.path, files | {f"conda-meta/{name}-{version}-0.json": record.encode()})
