"""Looking up a name agrees with what the GPU of that name printed."""

import pytest
from support.facts import readings

import gpufacts

DEVICES = readings("owner_readings")


def label(device):
    return device["name"]


def contradictions(gpu, device):
    """The figures that `gpu` gives and the device's output rules out."""
    slowest_clock = 0.5 if gpu.has_nominal_clock else 0.995
    slowest_memory = 0.75 if "memory_clock_mhz" in gpu.upper_limits else 0.999
    # Board makers overclock desktop cards.
    fastest_clock = 1.17 if gpu.segment == "desktop" else 1.005
    checks = {
        "sm_count": (gpu.sm_count, 1, 1),
        "memory_bus_bits": (gpu.memory_bus_bits, 1, 1),
        "l2_kib": (gpu.l2_bytes and gpu.l2_bytes / 1024, 1, 1),
        "memory_mib": (gpu.memory_gib and gpu.memory_gib * 1024, 0.9, 1),
        "sm_clock_mhz": (gpu.sm_clock_mhz, slowest_clock, fastest_clock),
        "memory_clock_mhz": (gpu.memory_clock_mhz, slowest_memory, 1.001),
        "bandwidth_gibs": (
            gpu.memory_bandwidth_gbs and gpu.memory_bandwidth_gbs * 1e9 / 2**30,
            slowest_memory,
            1.001,
        ),
    }
    wrong = {
        key: given
        for key, (given, lowest, highest) in checks.items()
        if given and key in device and not lowest <= device[key] / given <= highest
    }
    capability = gpu.compute_capability and str(gpu.compute_capability)
    if capability and device.get("compute_capability", capability) != capability:
        wrong["compute_capability"] = capability
    return wrong


@pytest.mark.parametrize("device", DEVICES, ids=label)
def test_a_product_of_the_name_fits_the_device(device):
    gpu = gpufacts.lookup(device["name"])
    found = {each.name: contradictions(each, device) for each in gpu.members}
    assert not all(found.values()), found


def test_a_wrong_figure_would_be_noticed():
    a4000 = next(device for device in DEVICES if device["name"] == "NVIDIA RTX A4000")
    assert set(contradictions(gpufacts.lookup("NVIDIA RTX 4500 Ada Generation"), a4000)) == (
        set(a4000) - {"name", "tool"}
    )


# NVIDIA's headline figures, which are sparse, as shops, the press and public repositories quote
# them (model-transcribed): tandoanh.vn, hardwareluxx.de, itcreations.com, multiplayer.it.
@pytest.mark.parametrize(
    ("name", "fp32", "precision", "sparse"),
    [
        ("RTX A400", "2.7", "fp16", "21.7"),
        ("RTX A400", "2.7", "int8", "43.3"),
        ("NVIDIA RTX A4000", "19.2", "fp16", "153.4"),
        ("NVIDIA RTX A5000", "27.8", "fp16", "222.2"),
        ("NVIDIA RTX 2000 Ada Generation", "12.0", "fp8", "191.9"),
        ("NVIDIA RTX 4000 Ada Generation", "26.7", "fp8", "427.6"),
        ("NVIDIA RTX 1000 Ada Generation Laptop GPU", "12.1", "int8", "193"),
        ("NVIDIA RTX PRO 4000 Blackwell SFF Edition", "24", "fp4", "770"),
    ],
)
def test_workstation_peaks_are_the_published_ones(name, fp32, precision, sparse):
    gpu = gpufacts.lookup(name)
    for derived, printed in (
        (gpu.peak_tflops("fp32"), fp32),
        (gpu.peak_tflops(precision, sparse=True), sparse),
    ):
        assert round(derived, len(printed.partition(".")[2])) == float(printed)
