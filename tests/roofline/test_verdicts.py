"""Roofs and verdicts, against the H100 SXM's and A100's datasheet figures."""

from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx
from support.launches import launch, profiled

from gpufacts import InputError, Launch, lookup, roofline
from gpufacts._core.measurement import Measurement

H100 = "H100-SXM"
FP32, BF16, FP8, DRAM = 66.9e12, 989.4e12, 1978.9e12, 3352e9


def near(value):
    return approx(value, rel=1e-3)


def judged(one, gpu=H100, **options):
    return roofline([one], gpu=gpu, **options).kernels[0]


def measured(**values):
    tests = {
        name: value if isinstance(value, Measurement) else Measurement(value=value, unit="")
        for name, value in values.items()
    }
    return replace(lookup(H100), measurements=tests)


def test_a_streaming_kernel_is_bound_by_dram():
    kernel = judged(launch(dram=DRAM / 4))
    assert (kernel.bound, kernel.fraction_of_roof) == ("dram", near(0.25))
    assert kernel.saving_s == near(0.75)
    assert kernel.attainable_flops_per_s == near(4e9)


def test_a_kernel_with_no_flops_gets_a_bandwidth_verdict():
    kernel = judged(launch(dram=DRAM * 0.9, flops={"fp32": 0, "fp64": 0}))
    assert (kernel.bound, kernel.saving_s) == ("dram", approx(0.1, abs=1e-3))
    assert "move fewer bytes" in kernel.advice


def test_mixed_precision_is_judged_by_the_busiest_unit():
    kernel = judged(launch(flops={"tensor_bf16": BF16 * 0.3, "fp32": FP32 * 0.6}))
    assert (kernel.bound, kernel.fraction_of_roof) == ("fp32", near(0.6))


def test_tensor_precisions_share_one_unit():
    kernel = judged(launch(flops={"tensor_bf16": BF16 * 0.3, "tensor_fp8": FP8 * 0.4}))
    assert (kernel.bound, kernel.fraction_of_roof) == ("tensor_fp8", near(0.7))


def test_each_launch_is_judged_at_its_own_clock():
    launches = [launch(flops={"fp32": FP32 / 4}, sm_clock_mhz=mhz) for mhz in (990, 1980)]
    result = roofline(launches, gpu=H100, per_launch=True)
    assert [kernel.fraction_of_roof for kernel in result.kernels] == near([0.5, 0.25])
    assert result.roofs["fp32"].clock_mhz == 1980
    assert any("990 to 1980 MHz" in note for note in result.notes)
    # Half a second's work at the full clock, in 1.5 seconds' worth of its cycles.
    assert roofline(launches, gpu=H100).kernels[0].fraction_of_roof == near(1 / 3)


def test_a_lowered_memory_clock_lowers_the_dram_roof():
    roof = judged(launch(memory_clock_mhz=2619 * 0.75)).roofs["dram"]
    assert roof.per_second == near(DRAM * 0.75)


def test_measured_outranks_the_profile_which_outranks_theory():
    gpu = measured(dram_read=3100, dram_copy=2900, fp64=None)
    own = launch(
        flops={"fp32": 1e9, "fp64": 1e9}, roofs={"dram": 3.3e12, "fp32": 6e13}, sm_clock_mhz=1980
    )
    roofs = roofline([own], gpu=gpu).roofs
    assert {key: roof.origin for key, roof in roofs.items()} == {
        "dram": "measured",
        "fp32": "profile",
        "fp64": "theoretical",
        "l1": "theoretical",
    }
    assert roofs["dram"].per_second == 3100e9
    theory = roofline([own], gpu=gpu, roofs="theoretical").roofs
    assert {roof.origin for roof in theory.values()} == {"theoretical"}


def test_a_measured_roof_is_scaled_to_the_launchs_clock():
    gpu = measured(fp32=Measurement(value=60, unit="TFLOP/s", sm_clock_mhz=1800))
    roof = judged(launch(sm_clock_mhz=900), gpu).roofs["fp32"]
    assert (roof.per_second, roof.clock_mhz, roof.origin) == (30e12, 900, "measured")


@pytest.mark.parametrize("doubt", [{"native": False}, {"verdict": "inconclusive"}])
def test_a_doubtful_measurement_is_no_roof(doubt):
    gpu = measured(bf16=Measurement(value=600, unit="TFLOP/s", **doubt))
    assert roofline(gpu=gpu).roofs["tensor_bf16"].per_second == near(BF16)


def test_a_disturbed_l2_test_is_no_roof():
    gpu = measured(l2_read=Measurement(value=3676, unit="GB/s", verdict="inconclusive"))
    assert "l2" not in roofline(gpu=gpu).roofs


def test_l2_is_left_out_until_it_is_measured():
    cached = launch(bytes={"l2": 4e12, "dram": 1e9})
    result = roofline([cached], gpu=H100)
    assert "l2" not in result.roofs
    assert any("gpufacts measure" in note for note in result.notes)
    kernel = judged(cached, measured(l2_read=8000))
    assert (kernel.bound, kernel.fraction_of_roof) == ("l2", 0.5)


def test_a_capped_unit_keeps_its_published_roof_at_any_clock():
    roof = judged(launch(flops={"fp64": 1e9}, sm_clock_mhz=1500), "H20").roofs["fp64"]
    assert roof.per_second == approx(1e12, rel=0.05)


def test_idle_lanes_are_the_gap_under_the_instructions_issued():
    one = launch(warp_instructions=1045e9, thread_instructions=1045e9 * 8, transactions={"dram": 1})
    kernel = judged(one, mode="instruction")
    assert (kernel.gips, kernel.issued_gips) == near((1045 / 4, 1045))
    assert (kernel.bound, kernel.fraction_of_roof) == ("issue", near(0.25))
    assert "divergence" in kernel.advice


@pytest.mark.parametrize("gpu", [None, "H100", "sm_90"])
def test_without_one_product_the_rest_is_still_given(gpu):
    result = roofline([launch(dram=5e8)], gpu=gpu)
    kernel = result.kernels[0]
    assert (kernel.flops_per_s, kernel.intensity["dram"], kernel.bound) == (1e9, 2, None)
    assert any("--gpu" in note and "DRAM" in note for note in result.notes)


def test_what_a_family_agrees_on_is_a_roof():
    assert roofline([launch()], gpu="A100").roofs["fp32"].per_second == near(19.5e12)


@pytest.mark.parametrize(
    ("gpu", "typed", "option", "key"),
    [
        (H100, "bf16", None, "tensor_bf16"),
        (H100, None, "fp8", "tensor_fp8"),
        (H100, None, "fp32", "fp32"),
        (H100, "fp64", "bf16", "fp64"),
        ("Tesla P100-PCIE-16GB", "fp16", None, "fp16"),
    ],
)
def test_a_tables_flops_go_to_the_unit_of_the_peak(gpu, typed, option, key):
    row = {"name": "a", "flops": 1e12, "bytes": 1e6, "seconds": 1, "precision": typed}
    assert roofline([row], gpu=gpu, precision=option).kernels[0].tightest_roof == key


@pytest.mark.parametrize("precision", ["bf16", "BF16", "bfloat16", "tensor_bf16", "fp16"])
def test_a_precision_means_the_same_in_a_launch_as_in_a_row(precision):
    kernel = judged(launch(flops={precision: 1e14}))
    assert kernel.fraction_of_roof == near(1e14 / BF16)
    # A kernel's counts can be judged again.
    assert judged(kernel.counts).fraction_of_roof == kernel.fraction_of_roof


def test_a_launch_can_name_the_ordinary_cores():
    kernel = judged(launch(flops={"ordinary_fp16": FP32}))
    assert (kernel.bound, kernel.fraction_of_roof) == ("fp16", near(0.5))


def test_a_precision_that_the_gpu_lacks_is_not_judged():
    row = {"name": "a", "flops": 1e12, "bytes": 1e6, "seconds": 1}
    result = roofline(row, gpu="V100S", precision="fp8")
    assert result.kernels[0].bound is None
    assert any("cannot compute FP8" in note for note in result.notes)


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": []},
        {"source": [Launch(name="a", duration_s=-1)]},
        {"source": [Launch(name="a", bytes={"hbm": 1})]},
        {"source": [Launch(name="a", flops={"fp7": 1})]},
        {"source": [Launch(name="a", flops_accuracy="roughly")]},
        {"source": [launch(), 3]},
        {"source": [launch()], "kernel": 3},
        {"source": [launch()], "mode": "flops"},
        {"source": [launch()], "top": 0},
        {"source": [launch()], "gpu": [H100, "A100"]},
        {"source": [launch()], "gpu": H100, "roofs": "published"},
        {"gpu": H100, "baseline": [launch()]},
    ],
)
def test_bad_arguments(arguments):
    with pytest.raises(InputError):
        roofline(**arguments)


def test_a_roof_is_shown_at_the_clock_of_the_kernels_that_use_it():
    throttled = launch("gemm", flops={"tensor_bf16": 1e14, "fp64": 10}, sm_clock_mhz=1500)
    roofs = roofline([throttled, launch(sm_clock_mhz=1980)], gpu=H100).roofs
    assert (roofs["tensor_bf16"].clock_mhz, roofs["fp32"].clock_mhz) == (1500, 1980)
    assert "fp64" not in roofs


@pytest.mark.parametrize(("seconds", "bound"), [(4e-6, "too_short"), (1e-3, "latency")])
def test_a_kernel_at_two_percent_of_every_roof_is_not_bound_by_one(seconds, bound):
    moved = dict.fromkeys(("l2", "dram"), DRAM * seconds * 0.02)
    one = profiled("k", seconds, flops={"fp32": 1}, bytes=moved)
    kernel = judged(one)
    assert (kernel.bound, kernel.tightest_roof) == (bound, "dram")
    assert kernel.fraction_of_roof == near(0.02)


def test_short_is_of_one_launch_and_not_of_their_sum():
    assert judged(launch(seconds=4e-6, dram=1e3, flops={"fp32": 0}, count=900)).bound == "too_short"


@pytest.mark.parametrize(
    "busy", [{"throughput": {"sm": 0.9}}, {"warp_instructions": 9e11, "transactions": {"dram": 1}}]
)
def test_a_busy_sm_is_not_called_latency(busy):
    assert judged(profiled(**busy)).bound == "compute"


def test_busy_sms_overrule_a_memory_roof_that_is_far_off():
    """NVIDIA's Sobel sample is at 23% of the L1 roof, with its SMs 78% busy."""
    kernel = judged(profiled(dram=DRAM * 0.23, throughput={"sm": 0.78, "memory": 0.3}))
    assert (kernel.bound, kernel.fraction_of_roof) == ("compute", near(0.78))


def test_percentages_settle_what_an_unknown_l2_roof_leaves_open():
    moved = {"l2": DRAM, "dram": DRAM / 10}
    kernel = judged(profiled(bytes=moved, throughput={"sm": 0.1, "memory": 0.7, "l2": 0.7}))
    assert (kernel.bound, kernel.fraction_of_roof) == ("l2", near(0.7))


@pytest.mark.parametrize(
    ("seconds", "shares", "bound"),
    [
        (1e-3, {"sm": 0.2, "memory": 0.9, "dram": 0.9, "l1": 0.3}, "dram"),
        (1e-3, {"sm": 0.2, "memory": 0.9, "dram": 0.1, "l1": 0.92}, "l1"),
        (1e-3, {"sm": 0.2, "memory": 0.9}, "memory"),
        (1e-3, {"sm": 0.9, "memory": 0.4}, "compute"),
        (1e-3, {"sm": 0.2, "memory": 0.3}, "latency"),
        (3e-6, {"sm": 0.01, "memory": 0.02}, "too_short"),
    ],
)
def test_without_counts_the_profilers_percentages_give_a_verdict(seconds, shares, bound):
    kernel = judged(Launch(name="k", duration_s=seconds, throughput=shares), gpu=None)
    busiest = max(shares["sm"], shares["memory"])
    assert (kernel.bound, kernel.verdict.judged_by) == (bound, "percentages")
    assert (kernel.fraction_of_roof, kernel.saving_s) == near((busiest, seconds * (1 - busiest)))


@pytest.mark.parametrize("gpu", [None, "H100 SXM"])
@pytest.mark.parametrize("mode", ["flop", "instruction"])
def test_naming_the_gpu_never_contradicts_the_speed_of_light(gpu, mode):
    """ncu puts this GEMM's SMs at 93%, while its instructions and bytes reach 25% of a roof."""
    path = Path(__file__).with_name("inputs") / "ncu-busy-gemm.txt"
    (kernel,) = roofline(path, gpu=gpu, mode=mode).kernels
    assert (kernel.bound, kernel.fraction_of_roof) == ("compute", near(0.93))
    assert kernel.saving_s == near(0.07 * 2e-3)


def test_one_percentage_alone_is_a_lower_bound_on_the_share():
    kernel = judged(profiled(dram=DRAM * 0.2, throughput={"sm": 0.9}))
    assert (kernel.fraction_of_roof, kernel.at_least["fraction_of_roof"]) == (None, near(0.9))
