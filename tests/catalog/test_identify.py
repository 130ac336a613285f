"""A driver's replies joined to the catalog.

Replies that fit a row are from public deviceQuery output; those that fit none are made up.
"""

import pytest

from gpufacts import UnknownFigureError, UnsupportedPrecisionError
from gpufacts._catalog.identify import identify

FIELDS = ("compute_capability", "sm_count", "sm_clock_mhz", "memory_clock_mhz", "memory_bus_bits")


def device(name, *figures, mib=None, board=None, **more):
    reported = {"name": name, **dict(zip(FIELDS, figures, strict=False)), **more}
    return identify(reported | {"memory_bytes": mib and mib << 20}, source="CUDA", board=board)


def test_the_device_outranks_the_catalog_and_the_difference_shows():
    gpu = device("NVIDIA GeForce RTX 3090", (8, 6), 82, 1860, 9751, 384, mib=24039)
    assert gpu.peak_tflops("bf16") == pytest.approx(82 * 512 * 1860e-6)
    assert gpu.explain("sm_clock_mhz").catalog_value == 1695
    assert gpu.explain("memory_clock_mhz").catalog_value is None


def test_nvmls_maximum_clock_counts_only_in_data_centres():
    assert device("NVIDIA GeForce RTX 4090", max_sm_clock_mhz=3120).sm_clock_mhz == 2520
    assert device("Tesla P100-PCIE-16GB", max_sm_clock_mhz=1328).sm_clock_mhz == 1328


@pytest.mark.parametrize(
    ("replies", "mib", "board", "claimed", "right"),
    [
        (("Xavier", (7, 2), 8, 1377, 1377, 256), 30991, None, 88.1, 136.5),
        (("Xavier", (7, 2), 6, 1109, 1109, 256), 7764, None, 71.0, 59.7),
        (("NVIDIA GB10", (12, 1), 48, 2418, 8533, 256), 122570, None, 546.1, 273),
        (("NVIDIA Tegra X1", (5, 3), 1, 922, 13, 64), 3956, "NVIDIA Jetson Nano", 0.2, 25.6),
        (("Orin", (8, 7), 8, 1300, 612, 256), 62841, None, 39.2, 204.8),
        (("Orin", (8, 7), 4, 918, 612, 256), 15657, None, 39.2, 102.4),
        (("Orin", (8, 7), 8, 624, 624, 64), 7336, "NVIDIA Orin Nano Developer Kit", 10, 68.3),
        (("Orin", (8, 7), 8, 612, 612, 128), 7620, "Jetson Orin Nano Kit Super", 19.6, 102.4),
        (("Orin", (8, 7), 8, 624, 624, 64), 7336, None, 10, None),
        (("NVIDIA Thor", (11, 0), 20, 1049, 0, 0), 125772, None, None, 273),
        (("Next Jetson", (8, 7), 8, 900, 900, 128), 8000, None, 28.8, None),
    ],
)
def test_integrated_memory_is_corrected(replies, mib, board, claimed, right):
    gpu = device(*replies, mib=mib, board=board, integrated=True)
    assert gpu.memory_bandwidth_gbs == pytest.approx(right, abs=0.1)
    assert gpu.explain("memory_bandwidth_gbs").reported_value == pytest.approx(claimed, abs=0.1)


def test_the_pci_id_settles_what_the_name_cannot():
    assert device("Graphics Device", pci_id="10de:2184").chip == "TU116"
    assert device("NVIDIA H100", pci_id="10de:2339").product == "NVIDIA H100 94GB HBM2e"
    assert device("GeForce GTX 1660 Ti", pci_id="10de:2191").segment == "laptop"
    with pytest.raises(UnsupportedPrecisionError):
        device("Graphics Device", pci_id="10de:2184").peak_tflops("int8", unit="tensor")


def test_an_unlisted_gpu_gets_what_its_architecture_settles():
    assert device("NVIDIA Graphics Device", (8, 0), 124, 1410).peak_tflops("bf16") == pytest.approx(
        124 * 2048 * 1410e-6
    )
    ada = device("NVIDIA L77", (8, 9), 100, 2000, 9001, 384)
    assert (ada.peak_tflops("fp32"), ada.max_threads_per_sm) == (51.2, 1536)
    with pytest.raises(UnknownFigureError, match="differ"):
        ada.peak_tflops("bf16")
    assert device("NVIDIA GeForce RTX 4099", (8, 9), 100, 2000).peak_tflops("bf16") == 102.4


def test_a_newer_capability_gets_no_guessed_rate():
    gpu = device("NVIDIA H100 80GB HBM3", (14, 0), 200, 2000, 4000, 8192, max_threads_per_sm=4096)
    assert (str(gpu.compute_capability), gpu.max_threads_per_sm) == ("14.0", 4096)
    assert (gpu.cuda_cores, gpu.memory_bandwidth_gbs) == (None, 8192)
    with pytest.raises(UnknownFigureError, match="no data for compute capability 14"):
        gpu.peak_tflops("fp32")


def test_a_slice_is_not_scaled_twice():
    gpu = device("NVIDIA H100 80GB HBM3 MIG 1g.10gb", (9, 0), 16, 1980, 2619, 640, mib=9984)
    assert gpu.memory_bandwidth_gbs == pytest.approx(419.04)
    assert gpu.peak_tflops("bf16") == pytest.approx(989.4 * 16 / 132, rel=1e-4)
    assert (gpu.mig_profile, gpu.parent.sm_count) == ("1g.10gb", 132)


@pytest.mark.parametrize(
    ("replies", "more"),
    [
        # NVIDIA's 64 GB and 96 GB modules, which have no row.
        (("NVIDIA H100", (9, 0), 132, 1980), {"mib": 65000}),
        (("NVIDIA H100",), {"mib": 97871, "pci_id": "10de:2338"}),
        # A made-up desktop card with a laptop's model number.
        (("NVIDIA GeForce RTX 4050", (8, 9), 18), {}),
        (("NVIDIA GeForce RTX 4050",), {"pci_id": "10de:7fff"}),
    ],
)
def test_a_device_gets_no_row_that_it_only_resembles(replies, more):
    gpu = device(*replies, **more)
    assert (gpu.product, gpu.candidates, gpu.memory_bandwidth_gbs) == (None, (), None)
    assert gpu.compute_capability is not None


def test_the_pci_id_settles_a_slices_parent():
    gpu = device("NVIDIA H100 MIG 1g.12gb", pci_id="10de:2339")
    assert (gpu.product, gpu.mig_profile) == ("NVIDIA H100 94GB HBM2e", "1g.12gb")


@pytest.mark.parametrize(("name", "sm_count"), [("NVIDIA H20", 132), ("NVIDIA H20 NVL16", 78)])
def test_a_capped_part_of_another_shape_gets_no_figure(name, sm_count):
    with pytest.raises(UnknownFigureError, match="capped"):
        device(name, (9, 0), sm_count, 1980).peak_tflops("fp64")


def test_a_maximum_clock_far_over_the_rated_one_is_no_boost_clock():
    assert device("Tesla P4", max_sm_clock_mhz=1531).peak_tflops("fp32") == pytest.approx(5.7, 0.01)


def test_a_device_that_fits_one_candidate_differs_from_none():
    nano = device("NVIDIA Tegra X1", (5, 3), 1, 922, mib=3956, integrated=True)
    assert nano.candidates and nano.explain("sm_count").catalog_value is None


@pytest.mark.parametrize("capability", [(10, 1), (11, 0)])
def test_thor_is_corrected_under_either_of_its_capabilities(capability):
    gpu = device("NVIDIA Thor", capability, 20, 1049, 0, 0, mib=125772, integrated=True)
    assert gpu.compute_capability == capability
    assert gpu.peak_tflops("fp16") == pytest.approx(258.5, rel=0.01)
    assert gpu.memory_bandwidth_gbs == pytest.approx(273, abs=0.1)


@pytest.mark.parametrize("mib", [None, 60000])
def test_a_module_that_fits_no_row_gets_no_product(mib):
    gpu = device("Thor", (10, 1), 14, 1049, 4266, 256, mib=mib)
    assert (gpu.product, gpu.candidates, gpu.sm_count) == (None, (), 14)
    assert (gpu.sm_clock_mhz, gpu.memory_bandwidth_gbs) == (None, None)


def test_a_laptops_own_clocks_are_no_upper_limits():
    gpu = device("NVIDIA GeForce RTX 4090 Laptop GPU", (8, 9), 76, 1590, 9001, 256)
    assert set(gpu.upper_limits) == {"power_w"}


def test_a_published_bandwidth_outlasts_a_reported_clock():
    gpu = device("NVIDIA GB300", mib=256703, memory_clock_mhz=3996)
    assert (gpu.product, gpu.memory_bandwidth_gbs) == ("NVIDIA GB300-252", 7100)
