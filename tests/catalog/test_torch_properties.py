"""PyTorch's objects as names of GPUs. The stand-ins follow torch/_C/__init__.pyi."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.facts import readings

import gpufacts
from gpufacts import UnknownFigureError, UnknownGpuError, find_gpu, find_gpus, lookup, peak_tflops

PROFILE = Path(__file__).parents[2] / "examples" / "h100-kernels.csv"
DEVICES = [
    device
    for device in readings("device_readings") + readings("owner_readings")
    if device.keys() >= {"compute_capability", "sm_count", "memory_mib"}
]


def properties(name, capability, sm_count, mib, **more):
    major, minor = capability
    return SimpleNamespace(
        **{"name": name, "gcnArchName": name, "major": major, "minor": minor} | more,
        multi_processor_count=sm_count,
        total_memory=mib << 20,
    )


@pytest.fixture(autouse=True)
def _no_child_process(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("started a process"))


@pytest.mark.parametrize(
    ("device", "precision", "published"),
    [
        (("NVIDIA GeForce RTX 3080", (8, 6), 68, 10018), "bf16", 59.5),
        (("NVIDIA GeForce RTX 3080", (8, 6), 70, 12042), "bf16", 61.3),
        (("NVIDIA GeForce RTX 2070 SUPER", (7, 5), 40, 7982), "fp32", 9.06),
        (("NVIDIA H100 80GB HBM3", (9, 0), 132, 81008), "bf16", 989.4),
        (("NVIDIA H100", (9, 0), 132, 95330), "bf16", 989.4),
        (("A100-SXM4-40GB", (8, 0), 108, 40536), "bf16", 312),
        (("NVIDIA A100-SXM4-40GB MIG 1g.5gb", (8, 0), 14, 4864), "bf16", 312 * 14 / 108),
        (("NVIDIA A100-SXM4-40GB", (8, 0), 14, 4864), "bf16", 312 * 14 / 108),
    ],
)
def test_the_sm_count_and_memory_settle_the_peak(device, precision, published):
    assert peak_tflops(properties(*device), precision) == pytest.approx(published, rel=1e-3)


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device["name"])
def test_every_real_device_is_read(device):
    capability = tuple(map(int, device["compute_capability"].split(".")))
    sm_count = int(device["sm_count"])
    gpu = lookup(properties(device["name"], capability, sm_count, int(device["memory_mib"])))
    assert (gpu.compute_capability, gpu.sm_count) == (capability, sm_count)


def test_the_clock_settles_a_laptop_and_its_desktop_twin():
    twin = ("NVIDIA GeForce RTX 2080", (7, 5), 46, 7982)
    assert peak_tflops(properties(*twin), "fp32", default=None) is None
    assert peak_tflops(properties(*twin, clock_rate=1710_000), "fp32") == pytest.approx(10.07, 1e-3)
    thin = properties("NVIDIA GeForce RTX 4070 Laptop GPU", (8, 9), 36, 8188, clock_rate=1230_000)
    assert peak_tflops(thin, "fp32") == pytest.approx(4608 * 2 * 1230e-6)
    assert not lookup(thin).has_nominal_clock


def test_a_slice_never_gets_the_whole_gpus_bandwidth():
    plain = ("NVIDIA A100-SXM4-40GB", (8, 0), 14, 4864)
    assert lookup(properties(*plain)).memory_bandwidth_gbs is None
    for device in (
        properties(*plain, memory_bus_width=640),
        properties(f"{plain[0]} MIG 1g.5gb", *plain[1:]),
    ):
        assert lookup(device).memory_bandwidth_gbs == pytest.approx(1555 / 8, rel=1e-3)


@pytest.mark.parametrize("mib", [65247, 97871])
def test_another_part_that_prints_plain_h100_is_not_taken_for_the_94_gb_one(mib):
    gpu = lookup(properties("NVIDIA H100", (9, 0), 132, mib))
    assert (gpu.product, gpu.candidates) == (None, ())


def test_a_gpu_from_next_year_has_its_own_facts_and_no_peak():
    device = properties("NVIDIA Z900", (14, 0), 300, 500_000, clock_rate=2000_000)
    assert find_gpu(device).sm_count == 300
    with pytest.raises(UnknownFigureError):
        peak_tflops(device, "bf16")


@pytest.mark.parametrize(
    "device",
    [
        properties("AMD Instinct MI250X", (9, 0), 110, 65520, gcnArchName="gfx90a:sramecc+:xnack-"),
        properties("", (12, 0), 32, 16304, gcnArchName="gfx1201"),
        properties("Another Vendor C500", (8, 0), 104, 65536, clock_rate=1600_000),
        SimpleNamespace(name="Intel(R) Data Center GPU Max 1550", total_memory=2**36, type="gpu"),
    ],
)
def test_another_vendors_numbers_are_no_compute_capability(device):
    with pytest.raises(UnknownGpuError, match="not an NVIDIA GPU"):
        find_gpu(device)
    assert gpufacts.mfu(1e12, 1, device, default=None) is None


def test_another_kind_of_torch_device_is_no_folder(tmp_path, monkeypatch):
    class Device:
        type = "cpu"

        def __str__(self):
            return "cpu"

    monkeypatch.chdir(tmp_path)
    (tmp_path / "cpu").mkdir()
    with pytest.raises(UnknownGpuError, match="'cpu' is not a CUDA device"):
        find_gpu(Device())


def test_the_current_devices_clock_is_read_once_and_given_to_no_other(monkeypatch):
    reads = []

    class Properties:
        __module__ = "torch._C"

        def __init__(self, *device):
            vars(self).update(vars(properties(*device)))

        @property
        def clock_rate(self):
            reads.append(self)
            return 1800_000

    current = Properties("NVIDIA GeForce RTX 3080", (8, 6), 68, 10018)
    cuda = SimpleNamespace(current_device=lambda: 0, get_device_properties=[current].__getitem__)
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    assert [lookup(current).sm_clock_mhz for _ in range(3)] == [1800] * 3
    assert lookup(Properties("NVIDIA A100 80GB PCIe", (8, 0), 108, 81050)).sm_clock_mhz == 1410
    assert reads == [current]


def test_properties_go_wherever_a_gpu_is_named():
    device = properties("NVIDIA L4", (8, 9), 58, 22478)
    assert "58" in str(gpufacts.info(device))
    assert [gpu.sm_count for gpu in find_gpus([device, "T4"])] == [58, 40]
    assert gpufacts.occupancy(device, threads=256, registers=32).blocks_per_sm == 6
    assert "sm_89" in str(gpufacts.targets(device, cuda="12.8"))


def test_a_pair_is_a_compute_capability():
    assert lookup((9, 0)) == find_gpu((9, 0)) == lookup("sm_90")
    assert [gpu.name for gpu in find_gpus([(8, 0), (12, 0)])] == ["sm_80", "sm_120"]
    assert gpufacts.occupancy((8, 9), threads=256, registers=32).blocks_per_sm == 6
    assert gpufacts.roofline(PROFILE, gpu=(9, 0)).kernels
    with pytest.raises(UnknownGpuError, match="no data for compute capability 14"):
        find_gpu((14, 0))
