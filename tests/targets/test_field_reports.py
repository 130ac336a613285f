"""Faults that people met when building and packaging with other tools."""

import zipfile

import pytest
from support.fatbins import fatbin, library
from support.standin import H100, standin_env, use_standin

from gpufacts import InputError, compat, devices, targets

MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


def outcome(source, gpu, **options):
    (verdict,) = compat(source, gpu, **options).verdicts
    return verdict.outcome


def test_a_wheel_for_sm_100a_does_not_reach_the_b300(tmp_path, cli):
    """pytorch/FBGEMM#6151"""
    wheel = tmp_path / "kernels-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("kernels/_c.so", library(fatbin("sm_80", "sm_90a", "sm_100a")))
    result = cli("compat", "--gpu", "B300", wheel)
    assert result.exit_code == 1
    assert "sm_100a, runs only on compute capability 10.0" in result.stdout
    assert "-gencode=arch=compute_103,code=sm_103" in result.stdout
    assert outcome(wheel, "B200") == "native"


@pytest.mark.parametrize(
    ("added", "expected"),
    [("sm_100", "native"), ("sm_100f", "native"), ("sm_103", "native"), ("sm_103a", "native"),
     ("compute_80", "jit"), ("compute_100a", "none"), ("compute_90a", "none")],
)  # fmt: skip
def test_what_mends_that_wheel(added, expected):
    assert outcome(f"sm_80 sm_90a sm_100a {added}", "B300") == expected


def test_10_3a_is_never_dropped():
    """huggingface/kernels#720"""
    assert targets(["9.0a", "10.3a"], cuda="12.9", ptx=False).torch == "9.0a;10.3a"
    assert outcome("9.0a;10.3a", "B300") == "native"
    with pytest.raises(InputError, match=r"sm_103a needs CUDA 12\.9 or later"):
        targets(["9.0a", "10.3a"], cuda="12.8")


@pytest.mark.parametrize("gpu", ["GTX 1080", "V100"])
def test_cuda_13_builds_start_at_turing(gpu):
    """Comfy-Org/ComfyUI#16438"""
    (verdict,) = compat("7.5;8.0;8.6;9.0;10.0;12.0+PTX", gpu).verdicts
    assert not verdict.runs
    assert "needs compute capability 7.5 or later" in verdict.reason
    assert "12.9" in verdict.remedy
    assert outcome("5.0;6.0;7.0;7.5;8.0;8.6;9.0", gpu) == "native"
    with pytest.raises(InputError, match=r"12\.9"):
        targets(gpu, cuda="cu130")


@pytest.mark.parametrize("thor", ["Jetson AGX Thor", "sm_101", "sm_110"])
def test_thor_changes_its_number_with_cuda_13(thor):
    """openxla/xla#30514"""
    numbers = [targets(thor, cuda=cuda).cmake for cuda in ("12.8", "12.9", "13.0")]
    assert numbers == ["101", "101", "110"]
    outcomes = [outcome(code, thor) for code in ("sm_101a", "sm_110", "sm_100", "sm_100f")]
    assert outcomes == ["native", "native", "none", "none"]


def test_clocks_are_read_under_cuda_13(monkeypatch, tmp_path):
    """microsoft/superbenchmark#768: cudaDeviceProp lost them, and the attributes remain."""
    use_standin(monkeypatch, tmp_path, [H100], libraries=("cuda",), cuda_version=13000)
    (gpu,) = devices()
    assert (gpu.memory_clock_mhz, gpu.explain("memory_clock_mhz").kind) == (2619, "reported")


def test_a_driver_mismatch_never_becomes_a_flag(cli, cli_process, tmp_path):
    """jalombar/starsmasher#24"""
    env = standin_env(tmp_path, [H100], faults={"cuda.init": 803, "nvml.init": 18})
    # The PCI bus still tells which GPU it is.
    live = cli_process("targets", "--format", "cmake", env=env)
    assert (live.returncode, live.stdout) == (0, "90\n")
    assert "match" in live.stderr or "differ" in live.stderr
    no_bus = cli_process("targets", env=env | {"GPUFACTS_SYSROOT": str(tmp_path)})
    assert (no_bus.returncode, no_bus.stdout) == (3, "")
    saved = tmp_path / "smi.txt"
    saved.write_text(MISMATCH)
    assert "mismatch" in cli("targets", saved).stderr
    for spec in (saved, MISMATCH, "sm_Failed", ""):
        result = cli("targets", spec)
        assert (result.exit_code, result.stdout) == (2, "")
