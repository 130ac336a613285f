"""Verdicts. Figures named after a project are its published results; the others are made up."""

from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufacts import lookup
from gpufacts._catalog.identify import identify
from gpufacts._core.measurement import FAILING_VERDICTS, Conditions, Measurement, MeasurementFamily
from gpufacts._machine.result import Link
from gpufacts._measure.benchmarks import BENCHMARKS
from gpufacts._measure.families import FAMILIES
from gpufacts._measure.verdict import judge, overall_verdict

BY_KEY = {one.key: one for one in BENCHMARKS}
GEN5_X16 = {"max_pcie_generation": 5, "max_pcie_lanes": 16, "pcie_generation": 5, "pcie_lanes": 16}
GEN4_X16 = GEN5_X16 | {"max_pcie_generation": 4, "pcie_generation": 4}
CAPPED = {"slowdowns": ("power_cap",), "power_limit_w": 70, "default_power_limit_w": 70}
LOWERED = {"power_limit_w": 500, "default_power_limit_w": 700}


def judged(gpu, key, value, mhz=None, *, spread=0.0, native=True, cached=None, **conditions):
    one = BY_KEY[key]
    found = Measurement(
        value=value,
        unit=one.unit,
        sm_clock_mhz=mhz,
        spread=spread,
        native=native,
        cached_fraction=cached,
        conditions=Conditions(**conditions),
    )
    return judge(lookup(gpu) if isinstance(gpu, str) else gpu, one.label(found))


@pytest.mark.parametrize(
    ("gpu", "key", "value", "mhz", "conditions"),
    [
        # RRZE-HPC/gpu-benches.
        ("A100 SXM4 80GB", "dram_read", 1776, 1410, {}),
        ("A100 SXM4 80GB", "l1_read", 19220, 1410, {}),
        ("V100 PCIe 32GB", "dram_copy", 809, 1380, {}),
        ("V100 PCIe 32GB", "dram_write", 897, 1380, {}),
        ("A100 SXM4 40GB", "dram_write", 1539, 1410, {}),
        ("V100 PCIe 32GB", "host_to_device", 12.35, None, GEN5_X16),
        # clpeak; its RTX 4090 was overclocked.
        ("A100 SXM4 80GB", "fp32", 19.39, 1410, {}),
        ("RTX 4090", "fp32", 90.3, 2800, {}),
        ("RTX 4090", "dram_read", 1018, 2800, {"memory_clock_mhz": 11500}),
        # GPUInspector.jl.
        ("A100 SXM4 40GB", "fp16", 311.2, 1410, {}),
        # GeForce: FP32 accumulation at half rate, and a clock past the rating.
        ("RTX 4090", "bf16", 178.8, 2745, {}),
        ("T4", "fp16", 35, 870, CAPPED),
        ("T4", "fp32", 5.6, 1110, CAPPED),
        ("T4", "dram_copy", 225, 1590, {}),
        ("T4", "fp16", 21, 540, {}),
        ("L4", "bf16", 44, 780, CAPPED),
        ("L4", "dram_copy", 215, 2040, {"memory_clock_mhz": 6250}),
        ("RTX 4090", "dram_read", 930, 2800, {"memory_clock_mhz": 10251}),
        # The driver was asked before the memory had left its idle clock.
        ("RTX 4090", "dram_read", 930, 2800, {"memory_clock_mhz": 810}),
        ("H100 NVL", "dram_read", 3050, 1200, CAPPED),
        ("H100 NVL", "bf16", 590, 1110, CAPPED | {"power_limit_w": 400}),
        ("H100 SXM", "host_to_device", 26, None, GEN4_X16),
        ("H100 PCIe", "bf16", 510, 1110, {}),
        ("RTX 4060", "host_to_device", 13, None, GEN4_X16 | {"pcie_lanes": 8}),
        ("Jetson AGX Orin 64GB", "fp32", 2.48, 612, {}),
        ("H100 SXM", "fp32", 66.2, 1980, {"other_processes": 1}),
    ],
)
def test_sound_gpus_are_healthy(gpu, key, value, mhz, conditions):
    assert judged(gpu, key, value, mhz, **conditions).verdict == "healthy"


@pytest.mark.parametrize(
    ("gpu", "key", "value", "mhz", "conditions"),
    [
        ("RTX 3090", "l1_read", 9900, 1900, {}),
        ("RTX 4090", "dram_read", 1100, 2700, {}),
        ("RTX 4090", "fp16", 350, 2700, {}),
        ("B200", "fp16_fma", 140, 1965, {}),
        ("B200", "dram_copy", 5500, 1965, {}),
        ("H20", "bf16", 140, 1980, {}),
        ("H800 SXM", "fp64", 0.9, 1980, {}),
        ("GH200 96GB", "host_to_device", 400, None, GEN4_X16 | {"pcie_lanes": 1}),
        ("Jetson AGX Orin 64GB", "host_to_device", 30, None, {}),
    ],
)
def test_where_the_limit_or_the_kernel_is_in_doubt_the_figure_stands_unjudged(
    gpu, key, value, mhz, conditions
):
    found = judged(gpu, key, value, mhz, **conditions)
    assert (found.value, found.verdict) == (value, None)
    assert found.reason


@pytest.mark.parametrize(
    ("key", "value", "mhz", "conditions", "verdict", "cause"),
    [
        ("fp32", 50, 1500, {"slowdowns": ("thermal", "hardware")}, "low", "thermal slowdown"),
        ("bf16", 260, 495, {"slowdowns": ("power_brake",)}, "low", "power brake"),
        ("bf16", 530, 1000, CAPPED | {"default_power_limit_w": 700}, "low", "lowered to 70 of"),
        ("fp32", 40, 1200, {"slowdowns": ("clock_setting",)}, "low", "clock setting"),
        ("fp32", 40, 1200, {"slowdowns": ("sync_boost",)}, "low", "sync boost"),
        ("fp32", 40, 1200, {"slowdowns": ("board_limit",)}, "inconclusive", "board limit"),
        ("fp32", 11.5, 345, {"slowdowns": ("reliability",)}, "low", "reliability"),
        ("fp32", 11.5, 345, {}, "low", "stuck or locked"),
        ("fp32", 11.5, 345, CAPPED, "low", "stuck or locked"),
        ("fp32", 20, 600, CAPPED, "inconclusive", "unusually low"),
        # Bursts need not reach a lowered limit, and the driver need not catch them at it.
        ("fp32", 66, 1980, LOWERED, "inconclusive", "lowered to 500 of 700 W"),
        ("bf16", 740, 1400, LOWERED, "low", "lowered to 500 of 700 W"),
        ("fp32", 50, 1500, {}, "inconclusive", "gives no reason"),
        ("dram_read", 1950, 1980, {"memory_clock_mhz": 1593}, "low", "1593 of 2619 MHz"),
        ("dram_read", 2500, 1980, {}, "low", "theoretical memory bandwidth"),
        ("dram_read", 2850, 1980, {}, "inconclusive", "theoretical memory bandwidth"),
        ("dram_read", 1500, 1980, {"spread": 0.3}, "inconclusive", "timings vary"),
        ("host_to_device", 27, None, GEN5_X16 | {"pcie_lanes": 8}, "low", "narrow PCIe link"),
        ("host_to_device", 13, None, GEN5_X16 | {"pcie_generation": 3}, "low", "Gen3 x16"),
        ("host_to_device", 27, None, GEN5_X16, "inconclusive", "NUMA"),
        ("dram_read", 3400, 1980, {}, "invalid", "3352"),
        ("bf16", 989, 1700, {}, "invalid", "919"),
        ("host_to_device", 5000, None, GEN5_X16, "invalid", "physical limit"),
        ("l2_read", 40000, 1980, {}, "invalid", "physical limit"),
    ],
)
def test_an_h100_s_fault_gets_its_cause(key, value, mhz, conditions, verdict, cause):
    found = judged("H100 SXM", key, value, mhz, **conditions)
    assert found.verdict == verdict
    assert cause in found.reason
    assert (found.value is None) == (found.fraction_of_peak is None) == (verdict == "invalid")


@pytest.mark.parametrize(
    "gpu",
    [lookup("RTX 4090 Laptop GPU"), replace(lookup("H100 SXM"), mig_profile="7g.80gb")],
    ids=["laptop", "MIG"],
)
def test_laptops_and_slices_are_never_low(gpu):
    assert judged(gpu, "fp32", 5, 300, slowdowns=("thermal",)).verdict == "inconclusive"


def test_an_invalid_load_s_curve_gives_no_figure_either():
    point = {"seconds": 1, "value": 2000, "power_w": 300}
    found = Measurement(value=2000, unit="TFLOP/s", sm_clock_mhz=1980, curve=(point,))
    (point,) = judge(lookup("H100 SXM"), BY_KEY["bf16"].label(found)).curve
    assert (point["value"], point["power_w"]) == (None, 300)


@pytest.mark.parametrize(
    ("gpu", "value", "mhz"), [("RTX 4090", 465, 5001), ("A100 PCIe 80GB", 1460, 1215)]
)
def test_a_slow_memory_clock_is_low_on_any_card(gpu, value, mhz):
    found = judged(gpu, "dram_read", value, memory_clock_mhz=mhz)
    assert (found.verdict, f"runs at {mhz} of" in found.reason) == ("low", True)


def test_a_hopper_that_the_catalog_lacks_may_be_cut_down_on_purpose():
    said = {"name": "NVIDIA X1", "compute_capability": (9, 0), "sm_count": 78}
    assert judged(identify(said, source="a test"), "fp64", 0.6, 1980).verdict is None


@pytest.mark.parametrize(
    ("gpu", "value", "now", "most", "verdict"),
    [
        ("T4", 6.2, (3, 8), (3, 16), "inconclusive"),
        ("T4", 6.2, (3, 8), (3, 8), "healthy"),
        ("T4", 3.1, (3, 4), (3, 16), "low"),
        ("T4", 3.1, (3, 4), (3, 4), "low"),
        ("T4", 3.1, (1, 16), (3, 16), "low"),
        ("A2", 13, (4, 8), (4, 16), "healthy"),
        ("H100 PCIe", 12, (3, 16), (5, 16), "inconclusive"),
        ("A100 PCIe 80GB", 12, (3, 16), (3, 16), "healthy"),
        ("A100 SXM4 40GB", 12, (3, 16), (4, 16), "inconclusive"),
        ("A100 SXM4 40GB", 12, (4, 8), (4, 8), "low"),
        ("RTX 4090", 6.5, (4, 4), (4, 16), "inconclusive"),
        # The link was asleep when the driver was asked.
        ("L4", 13, (1, 16), (4, 16), "inconclusive"),
    ],
)
def test_a_small_or_old_slot_is_no_fault_but_a_crippled_link_is(gpu, value, now, most, verdict):
    names = ("pcie_generation", "pcie_lanes", "max_pcie_generation", "max_pcie_lanes")
    link = dict(zip(names, now + most, strict=True))
    assert judged(gpu, "host_to_device", value, **link).verdict == verdict


@pytest.mark.parametrize(
    ("name", "link", "value", "both_ways", "verdict"),
    [
        # Azure/azurehpc-health-checks passes 335 GB/s on an H100 or H200, and 235 on an A100.
        ("H100 SXM", "NV18", 335, False, "healthy"),
        ("H100 SXM", "NV18", 334, False, "low"),
        ("A100 SXM4 40GB", "NV12", 235, False, "healthy"),
        ("A100 SXM4 40GB", "NV12", 234, False, "low"),
        # The first two are from stas00/ml-engineering.
        ("H200 SXM", "NV18", 396.4, False, "healthy"),
        ("H200 SXM", "NV18", 783.7, True, "healthy"),
        ("H200 SXM", "NV18", 396.4, True, "low"),
        ("A100 SXM4 80GB", "NV12", 420, True, "inconclusive"),
        ("H100 SXM", "NV6", 130, False, "healthy"),
        ("H100 SXM", "PIX", 30, False, None),
        ("B200", "NV18", 600, False, "inconclusive"),
        ("B200", "NV18", 60, False, "low"),
    ],
)
def test_a_peer_copy_has_a_pass_mark_on_the_links_between_the_two(
    name, link, value, both_ways, verdict
):
    copy = Measurement(value=value, unit="GB/s", peer=1, both_ways=both_ways)
    links = [Link(source=0, target=1, kind=link)]
    gpu = replace(lookup(name), index=0)
    assert judge(gpu, BY_KEY["peer_to"].label(copy), links).verdict == verdict


@pytest.mark.parametrize(
    ("gpu", "key", "conditions", "cause"),
    [
        ("H100 SXM", "dram_read", {"other_processes": 1}, "another process"),
        ("H100 SXM", "dram_read", {"busy_percent": 90}, "another process"),
        ("H100 SXM", "l2_read", {"busy_percent": 90}, "another process"),
        ("B200", "bf16", {"native": False}, "faster instruction"),
    ],
)
def test_a_figure_that_the_gpu_can_beat_is_only_a_limit(gpu, key, conditions, cause):
    found = judged(gpu, key, 550, 1965, **conditions)
    assert (found.value, found.at_least) == (None, 550)
    assert found.fraction_of_peak is found.per_clock is None
    assert cause in found.reason
    assert found.verdict not in (*FAILING_VERDICTS, "healthy")


def test_a_shared_gpus_latency_is_an_upper_limit():
    found = judged("H100 SXM", "l2_latency", 300, 1980, busy_percent=90, other_processes=1)
    assert (found.value, found.at_least, found.at_most) == (None, None, 300)


def test_a_figure_that_disproves_its_peak_is_given_none():
    found = judged("RTX 4090", "fp16", 350, 2700)
    assert (found.value, found.peak, found.fraction_of_peak) == (350, None, None)


@pytest.mark.parametrize(
    ("value", "cached", "invalid"), [(910, 0.006, False), (940, 0.05, False), (940, 0.006, True)]
)
def test_writes_may_pass_the_pin_rate_by_what_l2_still_holds(value, cached, invalid):
    found = judged("V100 PCIe 32GB", "dram_write", value, 1380, cached=cached)
    assert (found.verdict == "invalid") == invalid


@pytest.mark.parametrize(("value", "peak"), [(26, 31.5), (55, 63)])
def test_a_slower_uplink_is_the_limit_unless_the_copy_beats_it(value, peak):
    found = judged("H100 SXM", "host_to_device", value, **GEN5_X16, pcie_uplink_gbs=31.5)
    assert (found.verdict, found.peak) == ("healthy", pytest.approx(peak, rel=1e-3))


@pytest.mark.parametrize("family", ["fma", "dram", "one of a later version", None])
def test_an_unknown_unit_is_left_unjudged(family):
    figure = Measurement(value=5, unit="GTXN/s", sm_clock_mhz=1980, family=family, rate_key="fp32")
    found = judge(lookup("H100 SXM"), figure)
    assert (found.value, found.peak, found.verdict) == (5, None, None)


def test_the_table_of_families_is_the_published_list():
    assert tuple(FAMILIES) == get_args(MeasurementFamily)


@given(
    name=st.sampled_from(
        ["H100 SXM", "A100 SXM4 40GB", "T4", "L4", "RTX 3060", "RTX 5090", "B300"]
    ),
    key=st.sampled_from(["fp64", "fp32", "fp16_fma", "fp16", "int8"]),
    clock_share=st.floats(0.86, 1.3),
    efficiency=st.floats(0.9, 1.0),
)
def test_work_near_the_limit_at_a_usual_clock_never_fails(name, key, clock_share, efficiency):
    gpu = lookup(name)
    mhz = gpu.sm_clock_mhz * clock_share
    rate = gpu.rates.get(BY_KEY[key].rate_key, 256)
    found = judged(gpu, key, rate * gpu.sm_count * mhz / 1e6 * (efficiency + 1e-9), mhz)
    assert found.verdict not in FAILING_VERDICTS


@pytest.mark.parametrize(
    ("verdicts", "overall"),
    [
        (["healthy", None, "skipped"], "healthy"),
        (["skipped", None], "inconclusive"),
        (["healthy", "inconclusive"], "inconclusive"),
        (["inconclusive", "low"], "low"),
        (["low", "failed"], "failed"),
    ],
)
def test_the_overall_verdict_is_the_worst_and_a_skip_is_no_pass(verdicts, overall):
    assert (
        overall_verdict(Measurement(value=1, unit="", verdict=one) for one in verdicts) == overall
    )
