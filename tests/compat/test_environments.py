"""An environment, package by package."""

import json
import platform
import shutil
import sys
import zipfile

import pytest
from support.environments import HOST_ONLY, TORCH, Venv, bitsandbytes, built, torch, write_files
from support.fatbins import AARCH64, dll, fatbin, library
from support.standin import H100, standin_env
from support.toolchain import empty_ptx

from gpufacts import compat, device_code


@pytest.fixture(autouse=True)
def _no_system_cuda(monkeypatch):
    monkeypatch.setattr("gpufacts._compat.environment._loader_cache", bytes)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.fixture
def venv(tmp_path):
    """PyTorch 2.14.1 for CUDA 13, with bitsandbytes and a package that has no CUDA code."""
    venv = Venv(tmp_path / "venv")
    venv.install("bitsandbytes", "0.51.0", bitsandbytes())
    venv.install("numpy", "2.0", {"numpy/_core.so": library(b"", section=".rodata")})
    venv.install("torch", "2.14.1", torch("2.14.1+cu130", 130))
    venv.install_runtime(13)
    return venv


@pytest.fixture
def wheel(tmp_path):
    def make(files, name="made.whl"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        return tmp_path / name

    return make


def packages(source, gpu="H100", **options):
    (verdict,) = compat(source, gpu, **options).verdicts
    return {each.package.name: each.verdict for each in verdict.packages}


def test_pytorch_comes_first_with_the_build_that_would_run(venv, cli):
    result = cli("compat", venv.path, "--gpu", "H100", "--driver", "550.163.01")
    lines = [line for line in result.stdout.splitlines() if "does not run" in line]
    assert result.exit_code == 1
    assert [line.split()[0] for line in lines] == ["torch", "bitsandbytes"]
    text = " ".join(result.stdout.split())
    assert "install driver 580.65.06 or torch==2.14.1+cu126" in text
    assert "or a PyTorch for CUDA 12.8" in text
    assert "pip install torch==2.14.1+cu126 --index-url" in result.stdout
    assert cli("compat", venv.path, "--gpu", "H100", "--driver", "580").exit_code == 0


def test_only_cudas_own_libraries_are_folded_into_pytorchs_failure(venv):
    venv.install("nvidia-cublas", "13.1", {"nvidia/cu13/lib/libcublas.so.13": built(TORCH, 130)})
    vision = ("torchvision/_C.so", "torchvision.libs/libnvjpeg.36e11081.so.13")
    venv.install("torchvision", "0.29.1", dict.fromkeys(vision, built(TORCH, 130)))
    lines = str(compat(venv.path, "V100")).splitlines()
    assert "torchvision" in [line.split()[0] for line in lines if "does not run" in line]
    assert [line.split("  ")[0] for line in lines if "same as" in line] == [
        "1 CUDA library package"
    ]


def test_every_way_to_name_an_environment(venv, monkeypatch):
    write_files(venv.path, {"bin/python": b""})
    monkeypatch.setattr(sys, "path", [str(venv.site)])
    for source in (venv.path, venv.site, venv.path / "bin" / "python", None):
        assert list(packages(source)) == ["torch", "bitsandbytes"]


def test_the_library_is_the_one_for_pytorchs_cuda(venv):
    assert packages(venv.path)["bitsandbytes"].library_cuda == (13, 0)
    assert not packages(venv.path, "V100")["bitsandbytes"].runs
    venv.install("torch", "2.14.1", torch("2.14.1+cu126", 126))
    venv.install_runtime(12)
    verdict = packages(venv.path, "B200")["bitsandbytes"]
    assert (verdict.library_cuda, verdict.outcome) == ((12, 4), "jit")


@pytest.mark.parametrize(
    ("gpu", "driver", "cuda", "would_do"),
    [("H100", "550.163.01", (12, 4), "11.8 12.4 12.8"), ("B200", None, (12, 8), "12.8 13.0"),
     ("A100", "535", (12, 4), "11.8 12.4 12.8")],
)  # fmt: skip
def test_with_no_pytorch_the_verdict_says_which_library_would_do(
    wheel, gpu, driver, cuda, would_do
):
    (verdict,) = compat(wheel(bitsandbytes()), gpu, driver=driver).verdicts
    assert (verdict.outcome, verdict.library_cuda) == ("native", cuda)
    assert " ".join(map(str, verdict.library_cudas_that_run)) == would_do


def test_a_cuda_version_picks_the_library(wheel):
    path = wheel(bitsandbytes())
    assert not compat(path, "H100", driver="550", cuda="13.0").runs
    assert compat(path, "H100", cuda="10.2").verdicts[0].cause == "no_library"


def test_wheels_for_different_cuda_versions_must_all_run(wheel, tmp_path):
    wheel({"k/_c.so": built("sm_80", 124)}, "k-1+cu124.whl")
    wheel({"k/_c.so": built("sm_90", 128)}, "k-1+cu128.whl")
    assert compat(tmp_path, "H100").verdicts[0].outcome == "none"


def test_an_old_driver_runs_any_machine_code_of_its_major_version(wheel):
    (verdict,) = compat(wheel({"k.so": built("sm_80", 130)}), "A100", driver="535").verdicts
    assert verdict.remedy.endswith("or get a build made with CUDA 12.x.")


def test_missing_libraries_and_mixed_major_versions_are_named(venv):
    venv.install("xformers", "0.0.32", {"xformers/_C.so": built(TORCH, 128, ["libcuda.so.1"])})
    result = compat(venv.path, "H100")
    worst = result.verdicts[0].packages[0]
    assert (worst.package.name, worst.verdict.missing_libraries) == (
        "xformers",
        ("libcudart.so.12",),
    )
    assert (result.runs, worst.verdict.remedy) == (
        False,
        "Get a build for CUDA 13, to match PyTorch.",
    )
    assert "xformers for CUDA 12; torch for CUDA 13" in result.notes[0]


def test_a_library_is_missing_through_another_file_of_the_package(venv):
    helper = library(b"", section=".rodata", links=["libcudnn.so.9"])
    files = torch("2.14.1+cu130", 130, ["libtorch_cpu.so"]) | {"torch/lib/libtorch_cpu.so": helper}
    venv.install("torch", "2.14.1", files)
    assert packages(venv.path)["torch"].remedy == "Install nvidia-cudnn-cu13."


def test_a_plugin_that_cannot_load_is_named_and_fails_nothing(venv):
    plugin = library(b"", section=".rodata", links=["libnvinfer.so.10"])
    venv.install("ort", "1", {"ort/cuda.so": built(TORCH, 130), "ort/tensorrt.so": plugin})
    result = compat(venv.path, "H100")
    assert result.runs
    assert "cannot load tensorrt.so without libnvinfer.so.10" in result.notes[0]


def test_the_machines_own_library_counts_and_is_named(venv, tmp_path, monkeypatch):
    venv.install("fft", "1", {"fft.so": built(TORCH, 130, ["libcufft.so.12"])})
    assert packages(venv.path)["fft"].remedy == "Install nvidia-cufft."
    write_files(tmp_path, {"cuda/libcufft.so.12": b""})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"))
    result = compat(venv.path, "H100")
    assert result.runs and "does not include libcufft.so.12" in result.notes[0]


def test_optional_libraries_fail_no_environment(venv):
    venv.install(
        "nvidia-cusparselt-cu13", "0.8", {"nvidia/libcusparseLt.so.0": built("sm_80", 130)}
    )
    venv.install("triton", "3.8", {"triton/cupti/libcupti.so": built("sm_80", 130)})
    verdicts = packages(venv.path, "T4")
    assert (verdicts["nvidia-cusparselt-cu13"].runs, verdicts["triton"].runs) == (False, True)
    assert compat(venv.path, "T4").runs


@pytest.mark.parametrize("glob", ["flash_attn_3", "*flash_attn_3*", "xformers/flash*/_C.so"])
def test_ignore_leaves_out_a_part(venv, wheel, cli, glob):
    files = {
        "xformers/_C.so": built(TORCH, 130),
        "xformers/flash_attn_3/_C.so": built("sm_90a", 130),
    }
    venv.install("xformers", "0.0.32", files)
    for source in (venv.path, wheel(files)):
        assert cli("compat", source, "--gpu", "A100").exit_code == 1
        result = cli("compat", source, "--gpu", "A100", "--ignore", glob)
        assert (result.exit_code, "Ignored by" in result.stdout) == (0, True)


def test_ignore_takes_a_package_and_says_when_nothing_matches(venv):
    result = compat(venv.path, "H100", ignore=["BitsAndBytes", "typo"])
    assert [package.name for package in result.packages] == ["torch"]
    assert "Nothing matches typo" in result.notes[-1]


def test_a_conda_environment(tmp_path):
    conda = Venv(tmp_path)
    extension = {"cupy/_core.so": built(TORCH, 124, ["libcublas.so.12"])}
    conda.install("cupy", "13", extension)
    in_prefix = {f"lib/python3.12/site-packages/{n}": content for n, content in extension.items()}
    conda.install_with_conda("cupy-core", "13", in_prefix)
    conda.install_with_conda("cuda-cudart", "12.4", {"lib/libcudart.so.12": HOST_ONLY})
    conda.install_with_conda("libcublas", "12.4", {"lib/libcublas.so.12": built(TORCH, 124)})
    (tmp_path / "pyvenv.cfg").unlink()
    for source in (tmp_path, conda.site):
        assert {name: v.runs for name, v in packages(source).items()} == {
            "cupy-core": True,
            "libcublas": True,
        }


def test_a_damaged_file_leaves_only_its_package_unknown(venv, cli):
    venv.install("cut", "1", {"cut.so": built(TORCH, 130)[:999]})
    verdicts = packages(venv.path)
    assert (verdicts["cut"].outcome, verdicts["torch"].outcome) == ("unknown", "native")
    assert cli("compat", venv.path, "--gpu", "H100").exit_code == 2


def test_a_pytorch_without_cuda_fails_and_names_a_build(tmp_path):
    venv = Venv(tmp_path)
    version = b"__version__ = '2.13.0+cpu'\ncuda: Optional[str] = None\n"
    venv.install("torch", "2.13.0", {"torch/version.py": version})
    venv.install("jax-cuda13-plugin", "1", {"jax/_linalg.so": built(TORCH, 130)})
    venv.install_runtime(13)
    (verdict,) = compat(tmp_path, "H100").verdicts
    assert (verdict.runs, verdict.torch_build) == (False, "torch==2.13.0+cu130")
    assert compat(tmp_path, "H100", ignore="torch").runs


def test_the_build_that_is_named_has_wheels_for_the_environments_python(venv):
    files = torch("2.5.1+cu124", 124) | {"torch/_C.cpython-39-x86_64-linux-gnu.so": HOST_ONLY}
    files["torch/lib/libtorch_cuda.so"] = built("sm_90", 124)
    venv.install("torch", "2.5.1", files)
    # PyTorch 2.9 needs Python 3.10.
    assert packages(venv.path, "RTX 5090")["torch"].torch_build == "torch==2.8.0+cu128"


@pytest.mark.parametrize("gpu", ["GB200", "GH200", "GB10", "GB300", "Jetson AGX Thor", "10de:2342"])
def test_these_gpus_have_arm_hosts(wheel, gpu):
    targets = "sm_90 sm_100 sm_110 sm_120"
    (verdict,) = compat(wheel({"k.so": built(targets, 130)}), gpu).verdicts
    assert (verdict.outcome, verdict.cause) == ("none", "wrong_host")
    assert compat(wheel({"k.so": built(targets, 130, machine=AARCH64)}), gpu).runs


def test_the_host_comes_from_the_machine_or_the_option(wheel, cli_process, tmp_path):
    path = wheel({"k.pyd": dll(fatbin("sm_90"))})
    assert compat(path, "H100").runs and compat(path, "H100", platform="win_amd64").runs
    assert not compat(path, "H100", platform="linux").runs
    live = cli_process("compat", path, "--json", env=standin_env(tmp_path, [H100]))
    (gpu,) = json.loads(live.stdout)["gpus"]
    assert (gpu["cause"], gpu["host"]) == ("wrong_host", f"linux-{platform.machine()}")


def test_results_print_and_serialise_as_the_command_does(venv, cli):
    result = compat(venv.path, ["T4", "V100"])
    assert cli("compat", venv.path, "--gpu", "T4,V100").stdout == f"{result}\n"
    document = json.loads(cli("compat", venv.path, "--gpu", "T4,V100", "--json").stdout)
    assert document == result.to_dict()
    assert [p["runs"] for gpu in document["gpus"] for p in gpu["packages"]] == [True] * 2 + [
        False
    ] * 2
    assert cli("compat", "--list", venv.path).stdout == f"{device_code(venv.path)}\n"


def test_progress_names_each_binary(venv):
    lines = []
    device_code(venv.path, progress=lines.append)
    assert "Reading torch/lib/libtorch_cuda.so" in lines


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        ("win_amd64", "wrong_host"),
        ("manylinux_2_28_aarch64", "wrong_host"),
        ("manylinux2014_x86_64.manylinux_2_17_x86_64", None),
        ("any", None),
    ],
)
def test_a_wheel_of_loose_code_is_for_the_platform_in_its_name(wheel, tag, cause):
    path = wheel({"w/k.fatbin": fatbin("sm_80")}, f"w-1-py3-none-{tag}.whl")
    (verdict,) = compat(path, "A100", platform="linux-x86_64").verdicts
    assert (verdict.cause, verdict.runs) == (cause, cause is None)


@pytest.mark.parametrize("folder", ["no_record", "elsewhere"])
def test_a_package_without_a_record_is_read(venv, folder):
    files = {
        "no_record-1.0.dist-info/METADATA": b"Name: No-Record\nVersion: 1.0\n",
        f"{folder}/k.so": library(fatbin("sm_90a")),
    }
    write_files(venv.site, files)
    name = "No-Record" if folder == "no_record" else folder
    assert packages(venv.path, "A100")[name].outcome == "none"


OLD = built("sm_80", 130)
EDITABLE = b'{"dir_info": {"editable": true}, "url": "file://%s"}'


def _egg(venv, project):
    egg = "ext-1.0-py3.12-linux-x86_64.egg"
    write_files(venv.site, {f"{egg}/ext/_C.so": OLD, "easy-install.pth": f"./{egg}\n".encode()})


def _zipped_egg(venv, project):
    with zipfile.ZipFile(venv.site / "ext-1.0-py3.12.egg", "w") as egg:
        egg.writestr("ext/_C.so", OLD)


def _develop(venv, project):
    about = {"ext.egg-info/PKG-INFO": b"Name: ext\n", "ext.egg-info/top_level.txt": b"ext_cuda\n"}
    write_files(project, about | {"ext_cuda.cpython-312-x86_64-linux-gnu.so": OLD})
    write_files(venv.site, {"ext.egg-link": b"%s\n." % bytes(project)})


def _editable(venv, project, pointer):
    write_files(project, {"src/kernels/_C.so": OLD})
    origin = {"ext-1.0.dist-info/direct_url.json": EDITABLE % bytes(project)}
    venv.install("ext", "1.0", pointer | origin)


INSTALLS = {
    "setup.py install": _egg,
    "a zipped egg": _zipped_egg,
    "setup.py develop": _develop,
    "a .pth file": lambda v, p: _editable(v, p, {"_ext.pth": bytes(p / "src")}),
    "an import hook": lambda v, p: _editable(
        v, p, {"_ext_finder.py": b"MAPPING = {'kernels': '%s/src/kernels'}" % bytes(p)}
    ),
    "only its address": lambda v, p: _editable(v, p, {}),
    "a copied file": lambda v, p: write_files(v.site, {"ext.cpython-312-x86_64.so": OLD}),
    "a copied folder": lambda v, p: write_files(v.site, {"ext/ops/_C.so": OLD}),
}


@pytest.mark.parametrize("how", INSTALLS)
def test_an_extension_is_judged_however_it_got_there(venv, tmp_path, how):
    INSTALLS[how](venv, tmp_path / "project")
    assert packages(venv.path)["ext"].outcome == "none"
    assert [v.runs for v in compat(venv.path, "A100,H100").verdicts] == [True, False]
    assert compat(venv.path, "H100", ignore="ext").runs


@pytest.mark.parametrize("how", ["setup.py develop", "a .pth file", "an import hook"])
def test_an_editable_install_whose_folder_is_gone_is_unknown(venv, tmp_path, how):
    INSTALLS[how](venv, tmp_path / "project")
    shutil.rmtree(tmp_path / "project")
    assert packages(venv.path)["ext"].cause == "unread"
    assert compat(venv.path, "H100").runs is None


def test_what_python_cannot_import_from_a_project_does_not_count(venv, tmp_path):
    leftovers = ["build/lib/ext.so", ".venv/ext.so", "ext.so.bak", "ext.cpython-39-x86_64.so"]
    files = dict.fromkeys(leftovers, OLD) | {"dump/k.fatbin": fatbin("sm_80")}
    write_files(tmp_path / "project", files | {"ext.cpython-312-x86_64.so": built(TORCH, 130)})
    write_files(venv.site, {"mine.pth": bytes(tmp_path / "project")})
    assert packages(venv.path)["ext"].outcome == "native"
    assert compat(venv.path, "H100").runs


def test_a_folder_too_large_to_search_is_unknown(venv, tmp_path, monkeypatch):
    monkeypatch.setattr("gpufacts._compat.binaries.containers.MAX_FILES", 50)
    write_files(tmp_path / "project", {f"data/{number}.jpg": b"" for number in range(51)})
    write_files(venv.site, {"mine.pth": bytes(tmp_path / "project")})
    assert "over the limit" in packages(venv.path)["project"].reason


@pytest.mark.parametrize(
    "name",
    ["torch/lib/libtorch_cuda.so", "nvidia/cu13/lib/libcudart.so.13", "numpy/_core.so"],
)
@pytest.mark.parametrize(
    "content",
    [None, b"", bytes(9999), b"version https://git-lfs"],
    ids=["missing", "empty", "zeroed", "text"],
)
def test_a_library_that_is_lost_never_passes(venv, cli, name, content):
    (venv.site / name).unlink()
    if content is not None:
        (venv.site / name).write_bytes(content)
    result = cli("compat", venv.path, "--gpu", "H100")
    assert result.exit_code in (1, 2)
    assert name in result.stdout
    assert name in compat(venv.path, "H100").to_dict()["unread"][0]


def test_a_cuda_build_of_pytorch_needs_its_kernels_even_if_no_list_names_them(venv):
    (venv.site / "torch/lib/libtorch_cuda.so").unlink()
    venv.install("torch", "2.14.1", {"torch/lib/libtorch_cuda_linalg.so": built(TORCH, 130)})
    assert packages(venv.path)["torch"].cause == "unread"


@pytest.mark.parametrize(
    "content", [b"INPUT (libtbb.so.12)\n", b"libtbb.so.12", b"\xcf\xfa\xed\xfe"]
)
def test_a_linker_script_or_a_link_is_no_damage(venv, content):
    venv.install("tbb", "1", {"tbb/libtbb.so": content})
    assert compat(venv.path, "H100").runs


def test_a_package_that_compiles_at_run_time_is_unknown_and_fails_no_environment(venv, wheel, cli):
    files = {f"jit/csrc/{number}.cu": b"" for number in range(3)}
    files["jit/csrc/k.ptx"] = empty_ptx("sm_103a", "9.0").encode()
    assert [v.cause for v in compat(wheel(files), "H100,B300").verdicts] == [
        "compiled_at_run_time"
    ] * 2
    venv.install("jit", "1", files)
    result = cli("compat", venv.path, "--gpu", "H100")
    assert (result.exit_code, "jit compiles at run time" in result.stdout) == (0, True)
    assert packages(venv.path)["jit"].outcome == "unknown"


@pytest.mark.parametrize("code", [{"k/k.fatbin": fatbin("sm_80")}, {"k/_C.so": OLD, "k/b.cu": b""}])
def test_sources_beside_what_they_built_excuse_no_gap(wheel, code):
    assert compat(wheel({"k/k.cu": b""} | code), "H100").runs is False


def test_an_environment_without_cuda_code_is_named_and_does_not_pass(tmp_path, cli):
    venv = Venv(tmp_path / "plain")
    venv.install("triton", "3.8", {"triton/cupti/libcupti.so": built(TORCH, 130)})
    result = cli("compat", venv.path, "--gpu", "H100")
    assert result.exit_code == 2
    assert f"{venv.path} holds no CUDA code" in " ".join(result.stderr.split())


@pytest.mark.parametrize(("nvrtc", "runs"), [("12.8", False), ("12.9", True)])
def test_the_nvrtc_that_is_installed_has_to_know_the_gpu(venv, nvrtc, runs):
    venv.install("torch", "2.9.1", torch("2.9.1+cu128", 128))
    venv.install_runtime(12)
    venv.install("nvidia-cuda-nvrtc-cu12", nvrtc, {f"libnvrtc-builtins.so.{nvrtc}": HOST_ONLY})
    assert packages(venv.path, "B300")["torch"].runs is runs


def test_a_report_is_saved_but_never_over_an_input(venv, cli, tmp_path):
    saved = [tmp_path / "report.txt", tmp_path / "report.json"]
    result = cli("compat", venv.path, "--gpu", "H100", "-o", saved[0], "-o", saved[1])
    assert saved[0].read_text() == result.stdout
    assert json.loads(saved[1].read_text())["runs"] is True
    write_files(venv.site, {"mine.txt": b"mine"})
    assert cli("compat", venv.path, "--gpu", "H100", "-o", venv.site / "mine.txt").exit_code == 2
    assert (venv.site / "mine.txt").read_text() == "mine"
