"""What gpufacts knows about particular libraries, by their file names."""

import re
from collections.abc import Iterable
from functools import lru_cache

# These are closed source, so users cannot rebuild them.
_CLOSED = re.compile(
    r"cublas(lt)?|cufft|curand|cusolver(mg)?|cusparse(lt)?|cudnn_\w+|cutensor(mg)?|nvinfer\w*"
    r"|nvperf_(host|target)|npp[a-z]+|nvjpeg|cupti|cufile|checkpoint"
)
# A file cannot show which of its modules get called, so a gap looks the same whether it is a stale
# object or a design. Only the closed libraries and these are known to pick their kernels by GPU.
_PICKS_KERNELS_BY_GPU = re.compile(r"nccl|torch_cuda|onnxruntime_providers_cuda")
_VLLM_CORE = re.compile(r"(.*/)?vllm/_(moe_)?C(_stable_libtorch)?\.")
# These large files never hold kernels among their data, which is slow to search.
_HOST_ONLY = re.compile(r"nvrtc\w*|nvjitlink|triton|torch_(cpu|python)|cudnn_(graph|heuristic)")
# Programs run without the kernels of these libraries, unless they use what is named here.
_OPTIONAL = {
    r"cupti|checkpoint|pcsamplingutil|nvperf_(host|target)": "profiling",
    r"cusparselt": "2:4 sparsity",
    r"cufile(_rdma)?": "GPUDirect Storage",
    r"nvshmem_\w+|torch_nvshmem": "NVSHMEM",
}
# The CUDA libraries that an environment has to supply, and the PyPI project of each. A project
# that ends in "-cu" takes the CUDA major version; the others take it only before CUDA 13.
_PROJECTS = {
    r"cudart": "nvidia-cuda-runtime",
    r"cublas(lt)?": "nvidia-cublas",
    r"cufftw?": "nvidia-cufft",
    r"curand": "nvidia-curand",
    r"cusolver(mg)?": "nvidia-cusolver",
    r"cusparse": "nvidia-cusparse",
    r"cupti": "nvidia-cuda-cupti",
    r"cufile": "nvidia-cufile",
    r"nvrtc": "nvidia-cuda-nvrtc",
    r"nvjitlink": "nvidia-nvjitlink",
    r"nvjpeg": "nvidia-nvjpeg",
    r"nvtoolsext": "nvidia-nvtx",
    r"npp[a-z]+": "nvidia-npp",
    r"cudnn(_\w+)?": "nvidia-cudnn-cu",
    r"cusparselt": "nvidia-cusparselt-cu",
    r"nccl": "nvidia-nccl-cu",
    r"nvshmem_host": "nvidia-nvshmem-cu",
    r"cutensor(mg)?": "cutensor-cu",
    r"nvinfer\w*|nvonnxparser": "tensorrt-cu",
    r"torch_cuda|c10_cuda": "torch",
}
MAGMA_KERNELS = "torch.linalg's MAGMA kernels"
_FIRST_WITHOUT_CU = 13
# This takes cublas from libcublas.so.12, cublas64_12.dll and auditwheel's libcublas-8e20a9c9.so.12.
_FILE_NAME = re.compile(
    r"(?:.*/)?(?:lib)?(\w+?)(?:_static|(?:64)?(?:_\d+)+|64_[\d.]+)?(?:[-.][0-9a-f]{8})?"
    r"\.(?:so[.\d]*|a|dll)"
)
# The number after these libraries' names is CUDA's major version, or for cuFFT one less.
_NUMBERED_BY_CUDA = re.compile(
    r"(?:.*/)?(?:lib)?(cudart|cublas|cublaslt|nvrtc|nvjitlink|cufft)(?:[-.][0-9a-f]{8})?"
    r"(?:\.so\.|64_)(1[1-9])"
)


@lru_cache(maxsize=1024)
def library_name(file: str) -> str:
    """A library's name in lower case, without folder, prefix and version. Empty for other files."""
    match = _FILE_NAME.fullmatch(file.lower())
    return match[1] if match else ""


def is_closed(file: str) -> bool:
    return bool(_CLOSED.fullmatch(library_name(file)))


def picks_kernels_by_gpu(file: str) -> bool:
    is_open = _PICKS_KERNELS_BY_GPU.fullmatch(library_name(file)) or _VLLM_CORE.match(file)
    return bool(is_open) or is_closed(file)


def is_torch_core(file: str) -> bool:
    """Whether it holds PyTorch's kernels. Builds up to 1.13 may split them off into a _cu file."""
    return library_name(file) in ("torch_cuda", "torch_cuda_cu")


def described(file: str) -> str:
    """A file's name, or what it holds where that helps more."""
    return MAGMA_KERNELS if library_name(file) == "torch_cuda_linalg" else file


def is_host_only(file: str) -> bool:
    return bool(_HOST_ONLY.fullmatch(library_name(file.replace(".alt.", "."))))


def optional_for(file: str) -> str | None:
    """The feature that a library serves, if programs run without it."""
    return _entry(_OPTIONAL, file)


def is_cuda_library(file: str) -> bool:
    """Whether an environment has to supply it. The driver's own libraries are not among these."""
    return _entry(_PROJECTS, file) is not None


def pypi_project(file: str, cuda_major: int) -> str | None:
    """The project on PyPI that has this library for a CUDA major version."""
    project = _entry(_PROJECTS, file)
    if project is None or project == "torch":
        return None
    if project.endswith("-cu"):
        return f"{project}{cuda_major}"
    return project if cuda_major >= _FIRST_WITHOUT_CU else f"{project}-cu{cuda_major}"


def cuda_major_of(files: Iterable[str]) -> int | None:
    """The CUDA major version that the names of some libraries give away."""
    matches = filter(None, (_NUMBERED_BY_CUDA.match(file.lower()) for file in files))
    majors = (int(match[2]) + 1 if match[1] == "cufft" else int(match[2]) for match in matches)
    return max(majors, default=None)


def _entry(table: dict[str, str], file: str) -> str | None:
    name = library_name(file)
    entries = (value for names, value in table.items() if name and re.fullmatch(names, name))
    return next(entries, None)
