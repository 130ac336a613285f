"""Utilisation of the arithmetic units and of the memory."""

import math
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufacts import GpuFactsError, InputError, lookup, mbu, mfu, peak_tflops


def test_utilisation():
    assert mfu(420e12 * 8 * 3, 3, "H200", gpu_count=8) == pytest.approx(0.42, abs=0.005)
    # The run that another tool showed as 88% of an A100's peak.
    assert mfu(275.6e12, 1, "NVIDIA B300 SXM6 AC") == pytest.approx(0.1225, abs=1e-4)
    with pytest.raises(InputError):
        mfu(1e12, 0, "H200")


@pytest.mark.parametrize("name", ["p5.48xlarge", "8x H100 SXM", "H100 SXM:8"])
def test_a_count_in_the_name_is_the_default(name):
    assert mfu(8 * 494.7e12, 1, name) == pytest.approx(0.5, rel=1e-3)
    assert mfu(8 * 494.7e12, 1, name, gpu_count=16) == pytest.approx(0.25, rel=1e-3)


def test_a_step_can_be_split_between_precisions():
    # A quarter of a second at each of the two peaks.
    flops = {"fp8": 1978.9e12 / 4, "bf16-mixed": 989.4e12 / 4, "fp4": 0}
    assert mfu(flops, 1, "H100 SXM") == pytest.approx(0.5, rel=1e-3)


def test_bandwidth_utilisation():
    # 16 GB of weights, read 100 times a second, of an H100's 3.35 TB/s.
    assert mbu(16e9 * 100, 1, "H100 SXM") == pytest.approx(0.477, abs=1e-3)
    assert mbu(8 * 16e9, 0.01, "a3-highgpu-8g") == pytest.approx(0.477, abs=1e-3)
    with pytest.warns(RuntimeWarning, match="once for the whole batch"):
        assert math.isnan(mbu(16e9 * 1000, 1, "H100 SXM"))


@pytest.mark.parametrize(
    "step",
    [
        lambda flops: mfu(flops, 1, "H200", "float32"),
        lambda flops: lookup("H200").mfu(flops, 1, "float32"),
    ],
)
def test_past_any_clock_it_is_nan_with_one_warning(step):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        assert all(math.isnan(step(3e14 + jitter * 1e12)) for jitter in range(5))
    (warning,) = shown
    assert "TF32" in str(warning.message) and warning.filename == __file__


def test_a_missing_count_is_not_blamed_on_tf32():
    with pytest.warns(RuntimeWarning, match="gpu_count") as shown:
        mfu(8 * 4e14, 1, "H200", "fp32")
    assert "TF32" not in str(shown[0].message)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "tflops", "share"), [("RTX 5090", 242, 1.155), ("H100 SXM", 1060, 1.071)]
)
def test_a_rate_that_a_higher_clock_explains_is_kept(name, tflops, share):
    assert mfu(tflops * 1e12, 1, name) == pytest.approx(share, abs=1e-3)


@given(st.floats(0, 9e14), st.floats(0, 1))
def test_splitting_between_equal_peaks_changes_nothing(flops, part):
    split = {"fp16": flops * part, "bf16": flops * (1 - part)}
    assert mfu(split, 1, "H200") == pytest.approx(mfu(flops, 1, "H200"))


@pytest.mark.parametrize(
    "step",
    [
        lambda: mfu(1e13, 1, "g6f.large"),
        lambda: mfu(1e13, 1, "g6f.large", clock_mhz=1500),
        lambda: mbu(1e10, 1, "RTX 4090 Laptop"),
        lambda: mbu(1e10, 1, "g6f.large"),
    ],
)
def test_a_share_of_an_upper_limit_comes_with_one_warning(step):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        assert all(0 < step() < 1 for _ in range(3))
    (warning,) = shown
    assert "lower bound" in str(warning.message) and warning.filename == __file__


@pytest.mark.filterwarnings("error")
def test_a_laptop_at_a_given_clock_has_an_exact_share():
    # It has 76 SMs of 128 FP32 units.
    flops = 76 * 128 * 2 * 1500e6 / 2
    assert mfu(flops, 1, "RTX 4090 Laptop", "fp32", clock_mhz=1500) == pytest.approx(0.5)


def test_a_laptop_at_its_rated_clock_has_an_approximate_share():
    with pytest.warns(RuntimeWarning, match="approximate"):
        assert mfu(59.2e12, 1, "RTX 5070 Ti Laptop") == pytest.approx(59.2 / 52.3, rel=1e-3)


def test_a_default_changes_no_figure():
    assert peak_tflops("H100 SXM", "bf16", default=None) == pytest.approx(989.4, abs=0.05)
    assert peak_tflops("H100 SXM", "bf16", sparse=True) == pytest.approx(1978.9, abs=0.05)
    assert mfu(494.7e12, 1, "H100 SXM", default=None) == pytest.approx(0.5, rel=1e-3)
    assert mfu(0, 1, "H100 SXM", default=None) == mbu(0, 1, "H100 SXM", default=None) == 0


@pytest.mark.parametrize("gpu", ["mps", "AMD Instinct MI300X", "NVIDIA Z900", "H100", (9, 0), ""])
def test_a_default_stands_in_for_any_device(gpu):
    assert peak_tflops(gpu, "bf16", default=-1) == mfu(1, 1, gpu, default=-1) == -1
    assert mbu(1, 1, gpu, default=None) is None
    with pytest.raises(GpuFactsError):
        peak_tflops(gpu, "bf16")


NUMBERS = st.floats() | st.integers() | st.sampled_from([None, "x", 10**400, [1, 2], 1j])


@pytest.mark.filterwarnings("error")
@given(NUMBERS, NUMBERS, NUMBERS)
def test_a_default_stands_in_for_any_numbers(work, seconds, count):
    for share in (mfu, mbu):
        value = share(work, seconds, "H200", gpu_count=count, default=None)
        assert value is None or 0 <= value < 1.2


def test_a_default_replaces_nan_but_keeps_its_warning():
    with pytest.warns(RuntimeWarning, match="at any clock"):
        assert mfu(1e17, 1, "H200", default=None) is None


def test_a_default_hides_no_misspelled_keyword():
    with pytest.raises(TypeError, match="spares"):
        peak_tflops("H200", "bf16", spares=True, default=None)
