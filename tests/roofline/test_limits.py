"""A figure is right, or it is absent and its limit is given. The GPU is an H100 SXM."""

import math
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.launches import launch, profiled

from gpufacts import Estimate, lookup, roofline
from gpufacts._core.estimate import total
from gpufacts._profiles.launch import l2_bytes_to_hold
from gpufacts._roofline.kernel import ESTIMATED
from gpufacts.types import Measurement, Profile

H100 = "H100-SXM"
FP32, BF16, DRAM, L2_BYTES = 66.9e12, 989.4e12, 3352e9, 50 * 2**20


def near(value):
    return approx(value, rel=1e-3)


def judged(*launches, gpu=H100, **options):
    return roofline(launches, gpu=gpu, **options).kernels[0]


def verdict_of(kernel):
    return kernel.bound, kernel.fraction_of_roof, kernel.saving_s


def test_uncounted_tensor_work_leaves_lower_limits():
    kernel = judged(launch(used_tensor_cores=True))
    assert verdict_of(kernel) == (None, None, None)
    assert (kernel.flops, kernel.total_flops, kernel.flops_per_s) == ({"fp32": 1e9}, None, None)
    assert (kernel.at_least["flops_per_s"], kernel.at_least["intensity_dram"]) == (1e9, 1)
    assert kernel.bandwidth_gbs["dram"] == 1


@pytest.mark.parametrize("lacking", [{"flops": {}}, {"bytes": {}}])
def test_a_missing_count_leaves_a_least_share(lacking):
    kernel = judged(launch(**{"dram": DRAM / 2, "flops": {"fp32": FP32 / 2}} | lacking))
    assert verdict_of(kernel) == (None, None, None)
    assert (kernel.at_least["fraction_of_roof"], kernel.at_most["saving_s"]) == near((0.5, 0.5))


def test_zero_in_the_only_precision_counted_is_not_zero_flops():
    kernel = judged(launch(dram=DRAM / 50, flops={"fp64": 0}, bytes_source="counters"))
    assert (verdict_of(kernel), kernel.flops_per_s) == ((None, None, None), None)
    assert kernel.flops == {"fp64": 0}


@pytest.mark.parametrize("unseen", [{"flops": {"fp32": 1e9}}, {"used_tensor_cores": None}])
def test_an_uncounted_unit_may_bound_a_kernel_that_is_short_of_its_roofs(unseen):
    slow, fast = (judged(replace(profiled(dram=DRAM * share), **unseen)) for share in (0.02, 0.9))
    assert verdict_of(slow) == (None, None, None)
    assert slow.at_least["fraction_of_roof"] == near(0.02)
    assert verdict_of(fast)[:2] == ("dram", near(0.9))


def test_the_title_says_when_the_flops_are_of_one_precision():
    result = roofline(launch(flops={"fp64": 1e9}, bytes_source="counters"))
    assert str(result).startswith("FLOP roofline (FP64 only)")
    assert str(roofline(profiled())).startswith("FLOP roofline:")


def test_flops_with_no_precision_get_no_verdict():
    result = roofline(
        {"name": "gemm", "flops": 1.374e11, "bytes": 1e8, "seconds": 0.0025}, gpu=H100
    )
    kernel = result.kernels[0]
    assert verdict_of(kernel) == (None, None, None)
    assert (kernel.flops_per_s, result.totals.saving_s) == (near(54.96e12), None)
    assert "precision" in kernel.not_judged
    assert "FP32" not in str(result)
    assert {"fp32", "tensor_fp16"} < set(result.roofs)


def test_a_kernel_that_memory_bounds_at_every_precision_needs_none():
    row = {"name": "add", "flops": 1e9, "bytes": DRAM / 2, "seconds": 1}
    assert verdict_of(judged(row)) == ("dram", near(0.5), near(0.5))


@pytest.mark.parametrize("share", [0.3, 0.95])
def test_an_upper_limit_never_says_near_the_roof(share):
    kernel = judged(launch(flops={"bf16": BF16 * share}, flops_accuracy="upper_limit"))
    assert verdict_of(kernel) == (None, None, None)
    assert (kernel.total_flops, kernel.flops, kernel.fractions["tensor_bf16"]) == (None, {}, None)
    assert kernel.at_most["fraction_of_roof"] == near(share)
    assert kernel.at_least["saving_s"] == approx(1 - share, abs=1e-3)
    assert "Near" not in kernel.advice


def test_an_upper_limit_beyond_the_roof_says_nothing():
    kernel = judged(launch(dram=DRAM * 30, bytes_accuracy="upper_limit", flops={"fp32": 0}))
    assert [kernel.estimate(name) for name in ("fraction_of_roof", "bandwidth_gbs_dram")] == [
        None
    ] * 2
    assert kernel.at_most["bytes_dram"] == DRAM * 30


def test_an_upper_limit_that_cannot_matter_leaves_the_verdict_exact():
    kernel = judged(launch(dram=DRAM * 0.8, flops_accuracy="upper_limit"))
    assert (kernel.bound, kernel.fraction_of_roof, kernel.total_flops) == ("dram", near(0.8), None)


def from_shapes(moved, **fields):
    in_l2 = l2_bytes_to_hold(moved)
    return launch(seconds=moved / DRAM / 1.27, dram=moved, l2_bytes_to_hold=in_l2, **fields)


def test_data_that_l2_can_largely_hold_gets_no_share_of_the_dram_roof():
    kernel = judged(from_shapes(2 * L2_BYTES, flops={"fp32": 0}, count=100))
    assert (verdict_of(kernel), kernel.fits_in_l2) == ((None, None, None), True)
    assert (kernel.fractions, kernel.at_least, kernel.at_most) == ({"dram": None}, {}, {})


def test_a_product_that_its_unit_bounds_is_judged_wherever_its_data_is():
    one = launch(seconds=1e-3, dram=L2_BYTES, flops={"bf16": BF16 * 8e-4}, l2_bytes_to_hold=1)
    assert verdict_of(judged(one))[:2] == ("tensor_bf16", near(0.8))


def test_a_share_above_the_roof_is_never_clipped():
    assert judged(from_shapes(20 * L2_BYTES, flops={"fp32": 0})).fraction_of_roof == near(1.27)


@pytest.mark.parametrize(("l2_over_dram", "doubted"), [(1.5, ()), (10, ("l2",))])
def test_an_unknown_l2_roof_leaves_a_limit_where_it_could_be_tighter(l2_over_dram, doubted):
    result = roofline(launch(bytes={"dram": DRAM / 4, "l2": DRAM / 4 * l2_over_dram}), gpu=H100)
    kernel = result.kernels[0]
    assert (kernel.tightest_roof, kernel.verdict.may_be_tighter) == ("dram", doubted)
    assert kernel.fraction_of_roof == (None if doubted else near(0.25))
    assert bool(re.search(r"DRAM\? +>25% +<750 ms", str(result))) == bool(doubted)


def test_a_measured_l2_roof_does_not_count_crossings_against_a_kernel():
    tests = {"l2_read": Measurement(value=8000, unit="GB/s")}
    counted = launch(bytes={"l2": 6e12, "dram": 1e9}, transactions={"l2": 6e12 / 32})
    kernel = judged(counted, gpu=replace(lookup(H100), measurements=tests))
    assert (kernel.fractions["l2"], kernel.at_least["fraction_of_roof"]) == (None, near(0.5))
    one_half = replace(lookup("RTX4090"), measurements=tests)
    assert judged(counted, gpu=one_half).fraction_of_roof == near(0.75)


def test_a_laptops_roof_follows_the_clock_where_that_is_known():
    laptop, work = "RTX 4090 Laptop", {"flops": {"fp32": 1e13}, "dram": 1e6}
    # It has 9,728 cores.
    kernel = judged(launch(sm_clock_mhz=1500, **work), gpu=laptop)
    assert kernel.fraction_of_roof == near(1e13 / (2 * 9728 * 1.5e9))


def test_adas_fp8_counter_gives_a_limit_where_either_accumulator_fits():
    """NVIDIA gives the RTX 4090 330.3 TFLOP/s with FP32 accumulation, and 660.6 with FP16."""
    kernel = judged(launch(flops={"tensor_fp8": 264e12}, bytes_source="counters"), gpu="RTX 4090")
    assert (kernel.fraction_of_roof, kernel.at_least["fraction_of_roof"]) == (None, near(0.3996))


@pytest.mark.parametrize(
    "device", [{"compute_capability": (8, 0)}, {"name": "NVIDIA H100 PCIe"}, {"sm_count": 114}]
)
def test_a_projection_leaves_the_profiles_clocks_and_peaks_behind(device):
    own = launch(dram=DRAM * 9, sm_clock_mhz=700, roofs={"dram": 1e12}, throughput={"sm": 0.9})
    result = roofline(Profile(launches=(own,), device=device), gpu=H100)
    assert [result.roofs[key].per_second for key in ("fp32", "dram")] == near([FP32, DRAM])
    assert verdict_of(result.kernels[0]) == ("dram", None, None)
    assert result.totals.least_time_s[:2] == (near(9), "exact")


sizes, times = st.floats(1e-3, 1e15), st.floats(1e-9, 1e3)
slack = st.floats(1, 50)
accuracies = st.sampled_from(["exact", "lower_limit", "upper_limit"])


def blurred(true, accuracy, factor):
    return {"exact": true, "lower_limit": true / factor, "upper_limit": true * factor}[accuracy]


def holds(estimate, true):
    is_close = math.isclose(estimate.value, true, rel_tol=1e-9, abs_tol=1e-12)
    sides = {"lower_limit": estimate.value < true, "upper_limit": estimate.value > true}
    return is_close or sides.get(estimate.accuracy, False)


@given(flops=sizes, moved=sizes, seconds=times)
def test_the_verdict_is_the_classic_formula(flops, moved, seconds):
    kernel = judged(launch(seconds=seconds, dram=moved, flops={"fp32": flops}))
    attainable = min(FP32, flops / moved * DRAM)
    assert kernel.fraction_of_roof == near(flops / seconds / attainable)
    assert kernel.attainable_flops_per_s == near(attainable)
    assert 0 <= kernel.saving_s <= seconds


@given(
    st.lists(st.tuples(sizes, sizes, times, accuracies, accuracies, slack), min_size=1, max_size=3)
)
def test_every_figure_from_inexact_counts_is_true_of_the_real_counts(rows):
    real = judged(*(launch("k", s, moved, flops={"bf16": flops}) for flops, moved, s, *_ in rows))
    seen = judged(
        *(
            launch(
                seconds=seconds,
                dram=blurred(moved, of_bytes, factor),
                flops={"bf16": blurred(flops, of_flops, factor)},
                flops_accuracy=of_flops,
                bytes_accuracy=of_bytes,
            )
            for flops, moved, seconds, of_flops, of_bytes, factor in rows
        )
    )
    for name in ESTIMATED:
        if estimate := seen.estimate(name):
            assert holds(estimate, real.estimate(name).value), name
            assert (name in seen.at_least | seen.at_most) == (estimate.accuracy != "exact")


@given(
    flops=sizes, moved=sizes, seconds=times, unit=st.sampled_from(["fp64", "fp32", "bf16", "fp8"])
)
def test_a_figure_without_a_precision_is_true_at_every_precision(flops, moved, seconds, unit):
    row = {"name": "k", "flops": flops, "bytes": moved, "seconds": seconds}
    assert holds(
        judged(row).estimate("fraction_of_roof"), judged(row, precision=unit).fraction_of_roof
    )


@given(flops=sizes, moved=sizes, seconds=times, parts=st.integers(2, 9))
def test_splitting_a_launch_changes_no_total(flops, moved, seconds, parts):
    whole = judged(launch("k", seconds, moved, flops={"fp32": flops}))
    split = judged(
        *[launch("k", seconds / parts, moved / parts, flops={"fp32": flops / parts})] * parts
    )
    assert (split.flops_per_s, split.fraction_of_roof) == approx(
        (whole.flops_per_s, whole.fraction_of_roof)
    )


@given(st.lists(st.tuples(sizes, st.none() | accuracies, slack), min_size=1))
def test_a_sum_of_limits_is_true_of_the_real_sum(parts):
    found = total(
        kind and Estimate(blurred(true, kind, factor), kind) for true, kind, factor in parts
    )
    assert found is None or holds(found, sum(true for true, *_ in parts))
