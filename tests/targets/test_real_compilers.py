"""The toolkit table, the flags and the rules, against NVIDIA's own tools."""

import os
import re
import shutil
import subprocess

import pytest
from support.toolchain import KERNEL, Nvrtc, compile_kernel, empty_ptx, release, run, tool

from gpufacts import device_code, targets
from gpufacts._core.target import Target
from gpufacts._targets.plan import ORIN_JOINS_AMPERE, machine_code_runs_on, ptx_runs_on
from gpufacts._targets.toolkits import toolkits, toolkits_named

# There is no wheel of nvcc 12; this variable may name one, from conda-forge for example.
NVCC_12 = os.environ.get("GPUFACTS_TEST_NVCC12")
FLEET = ["T4", "Jetson AGX Orin", "sm_90a", "sm_100f", "10.3a", "Jetson AGX Thor", "RTX 5090"]


def toolkit_of(path):
    return toolkits_named(release(path))[0]


@pytest.fixture(params=[13, 12] if NVCC_12 else [13], ids="nvcc{}".format)
def nvcc(request, need):
    return NVCC_12 if request.param == 12 else need(tool("nvcc"), "nvcc and g++")


def test_nvcc_builds_exactly_the_targets(nvcc, tmp_path):
    found = targets(FLEET, cuda=release(nvcc))
    built = compile_kernel(nvcc, tmp_path / "k.fatbin", "-fatbin", *found.nvcc.split())
    (file,) = device_code(built).files
    thor = "sm_101" if release(nvcc) < (13, 0) else "sm_110"
    expected = {"sm_75", "sm_87", "sm_90a", "sm_100f", "sm_103a", thor, "sm_120"}
    assert set(file.images("machine_code")) == expected
    assert (file.images("ptx"), file.cuda) == (("compute_120",), release(nvcc))


def test_nvcc_lists_the_tables_targets(nvcc):
    plain = {str(target) for target in toolkit_of(nvcc).targets if not target.suffix}
    assert set(run(nvcc, "--list-gpu-code").split()) == plain


@pytest.mark.parametrize("major", [12, 13])
def test_nvrtc_takes_the_tables_targets_and_no_others(major, need):
    nvrtc = need(Nvrtc.find(major), f"NVRTC {major}")
    (toolkit,) = toolkits_named(nvrtc.version())
    ever = set().union(*(each.targets for each in toolkits()))
    made = {target: ptx for target in ever if (ptx := nvrtc.compile(target.virtual))}
    assert set(made) == toolkit.targets
    versions = {re.search(rb"\.version (\S+)", ptx)[1].decode() for ptx in made.values()}
    assert versions == {str(toolkit.ptx_isa)}
    for target in targets(FLEET, cuda=toolkit.version).machine_code:
        assert nvrtc.compile(str(target)).startswith(b"\x7fELF")


def accepts(*command):
    return subprocess.run(list(map(str, command)), capture_output=True).returncode == 0


def plain_targets(path):
    return sorted(target for target in toolkit_of(path).targets if not target.suffix)


@pytest.mark.parametrize("name", ["86", "87", "90a", "100f", "101", "101a", "103f", "110", "120f"])
def test_ptx_goes_where_ptxas_takes_it(name, need, tmp_path):
    ptxas = need(tool("ptxas"), "nvidia-cuda-nvcc")
    built, source = Target.parse(name), tmp_path / "k.ptx"
    source.write_text(empty_ptx(built, "9.0"))
    for gpu in plain_targets(ptxas):
        own = Target(gpu.capability, "a" if built.suffix == "a" else "")
        taken = accepts(ptxas, "-arch", own, source, "-o", tmp_path / "k.cubin")
        assert ptx_runs_on(built, gpu.capability) == taken, gpu


@pytest.mark.parametrize("name", ["75", "80", "86", "87", "100", "100f", "103", "110", "120"])
def test_machine_code_goes_where_nvlink_takes_it(name, need, tmp_path):
    ptxas, nvlink = (need(tool(each), "nvidia-cuda-nvcc") for each in ("ptxas", "nvlink"))
    built, source, cubin = Target.parse(name), tmp_path / "k.ptx", tmp_path / "k.cubin"
    source.write_text(empty_ptx(built, "9.0"))
    run(ptxas, "-c", "-arch", built, source, "-o", cubin)
    joined = release(nvlink) >= ORIN_JOINS_AMPERE
    for gpu in plain_targets(nvlink):
        taken = accepts(nvlink, "-arch", gpu, cubin, "-o", tmp_path / "linked.cubin")
        assert machine_code_runs_on(built, gpu.capability, orin_is_ampere=joined) == taken, gpu


def test_cmake_takes_its_form(need, tmp_path):
    cmake, nvcc = need(shutil.which("cmake"), "cmake"), need(tool("nvcc"), "nvcc and g++")
    (tmp_path / "k.cu").write_text(KERNEL)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(k CUDA)\nadd_library(k k.cu)\n"
    )
    found = targets(["T4", "sm_90a"], cuda=release(nvcc))
    libraries = os.path.join(os.path.dirname(nvcc), "..", "lib")
    settings = {"COMPILER": nvcc, "ARCHITECTURES": found.cmake, "FLAGS": f"-L{libraries}"}
    options = [f"-DCMAKE_CUDA_{name}={value}" for name, value in settings.items()]
    run(cmake, "-B", "build", "-DCMAKE_CUDA_COMPILER_WORKS=ON", *options, cwd=tmp_path)
    run(cmake, "--build", "build", cwd=tmp_path)
    (file,) = device_code(tmp_path / "build" / "libk.a").files
    assert (file.images("machine_code"), file.images("ptx")) == (
        ("sm_75", "sm_90a"),
        ("compute_90",),
    )
