"""Who stands out, and who does not, in made-up fleets."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fleets import eight, figures, varied, write_nodes, write_snapshot
from support.standin_machines import A100_PCIE, H100, NVSWITCH, RTX_2060

from gpufacts import Machine, fleet, load_machine, lookup
from gpufacts._machine.result import Link
from gpufacts._measure.families import FAMILIES
from gpufacts.types import Measurement

SLICE = replace(H100, name=f"{H100.name} MIG 3g.40gb", sm_count=60, memory_mib=40448)
SLICED = replace(H100, slices=(SLICE, SLICE))


def found(result):
    """The findings that come from comparing, without the health checks' faults."""
    compared = (one for one in result.findings if one.kind != "fault")
    return [(one.machine, one.gpu_index, one.kind) for one in compared]


def sizes(result):
    return [len(group.machines) for group in result.groups]


@pytest.fixture
def nodes(tmp_path):
    """A folder of six sound machines."""
    write_nodes(tmp_path, 6)
    return tmp_path


@pytest.mark.parametrize(
    ("odd", "kind", "value", "expected"),
    [
        (A100_PCIE, "model", "A100 80GB PCIe", "H100 80GB HBM3"),
        (replace(H100, memory_clock_mhz=1593), "memory_clock_mhz", 1593, 2619),
        (replace(H100, memory_mib=65247), "nvml_memory_bytes", 65247 << 20, 81559 << 20),
        (replace(H100, sm_count=130), "sm_count", 130, 132),
        (replace(H100, cuda=H100.cuda | {32: 0}), "ecc_enabled", False, True),
        (SLICED, "mig_enabled", True, False),
        (varied(EnforcedPowerLimit=500_000), "power_limit_w", 500, 700),
        (varied(CurrPcieLinkWidth=8), "pcie_lanes_current", 8, 16),
        (varied(MaxPcieLinkGeneration=4), "pcie_generation_max", 4, 5),
        (varied(nvlinks=[NVSWITCH] * 17), "nvlinks_active", 17, 18),
        (varied(nvlinks=[]), "nvlinks_active", 0, 18),
    ],
)
def test_one_odd_gpu_is_named_and_stays_in_its_group(nodes, odd, kind, value, expected):
    write_snapshot(nodes, "odd", eight(3, odd))
    result = fleet(nodes)
    assert found(result) == [("odd", 3, kind)]
    assert (result.findings[0].value, result.findings[0].expected) == (value, expected)
    assert (sizes(result), result.healthy) == ([7], False)


@pytest.mark.parametrize(
    "harmless",
    [
        varied(CurrPcieLinkGeneration=1),
        varied(**{"MemoryInfo.free": 2**20}),
        varied(VbiosVersion="96.00.99.00.01"),
        replace(H100, memory_mib=81920),
        replace(H100, name="H100 80GB HBM3"),
        replace(H100, nvml={}),
    ],
)
def test_what_is_no_difference(nodes, harmless):
    write_snapshot(nodes, "other", eight(3, harmless))
    assert fleet(nodes).findings == ()


@pytest.mark.parametrize(("count", "machines"), [(7, 1), (7, 4), (6, 1), (4, 1)])
def test_a_wrong_gpu_count_is_odd_and_no_group(nodes, count, machines):
    write_nodes(nodes, machines, [H100] * count, first=101)
    result = fleet(nodes)
    assert found(result) == [(f"node{101 + n}", None, "gpu_count") for n in range(machines)]
    assert len(result.groups) == 1


@pytest.mark.parametrize(("count", "machines"), [(4, 2), (6, 3), (1, 2), (9, 1), (16, 1)])
def test_a_count_that_others_share_or_a_higher_one_is_not_odd(nodes, count, machines):
    write_nodes(nodes, machines, [H100] * count, first=101)
    result = fleet(nodes)
    assert (result.findings, sizes(result)) == ((), [6, machines])


def test_machines_with_seven_gpus_are_odd_even_as_the_majority(tmp_path):
    write_nodes(tmp_path, 3, [H100] * 7)
    write_snapshot(tmp_path, "whole")
    assert fleet(tmp_path).outliers == ("node001", "node002", "node003")


@pytest.mark.parametrize(
    ("key", "usual", "better"),
    [
        ("CurrPcieLinkWidth", 8, 16),
        ("MaxPcieLinkGeneration", 3, 4),
        ("EnforcedPowerLimit", 250_000, 300_000),
    ],
)
def test_a_machine_that_is_better_than_its_peers_is_not_odd(tmp_path, key, usual, better):
    plain, good = (varied(A100_PCIE, **{key: value}) for value in (usual, better))
    write_nodes(tmp_path / "alike", 4, [plain] * 2)
    write_nodes(tmp_path / "mixed", 4, [plain, good])
    for folder in tmp_path.iterdir():
        write_snapshot(folder, "best", [good] * 2)
        assert fleet(folder).findings == ()


@pytest.mark.parametrize(
    ("odd", "rule"),
    [
        ({"gpus": eight(3, varied(CurrPcieLinkWidth=8))}, "pcie_width"),
        ({"gpus": [H100] * 7}, "gpu_count"),
        ({"driver_version": "570.86.15"}, "driver_version"),
        ({"measured": [figures(dram=1700)] * 8}, "measurement"),
    ],
)
def test_an_ignored_difference_is_listed_and_flags_nothing(nodes, cli, odd, rule):
    write_snapshot(nodes, "odd", **odd)
    result = cli("fleet", nodes, "--ignore", rule)
    assert (cli("fleet", nodes).exit_code, result.exit_code) == (1, 0)
    assert f"Ignored: {rule}." in result.stdout
    assert fleet(nodes, ignore=rule).to_dict()["ignored"] == [rule]


def test_a_gpu_off_the_bus_is_a_problem_and_is_not_counted(nodes):
    def lose(raw):
        raw["nvml"]["devices"]["7"] = {"errors": {"handle": 15}}
        del raw["cuda"]["devices"]["7"]

    write_snapshot(nodes, "odd", edit=lose)
    result = fleet(nodes)
    assert found(result) == [("odd", None, "gpu_count")]
    assert (result.faults[0].rule, result.gpu_count) == ("lost_gpu", 55)


def test_a_broken_driver_is_one_finding(nodes):
    def mismatch(raw):
        raw |= {"cuda": {"errors": {"init": 803}}, "nvml": {"errors": {"init": 18}}}

    write_snapshot(nodes, "odd", edit=mismatch)
    result = fleet(nodes)
    assert [(one.machine, one.rule) for one in result.findings] == [("odd", "version_mismatch")]
    assert sizes(result) == [7]


def test_a_machine_with_no_gpu_left(nodes):
    write_snapshot(nodes, "node099", [])
    result = fleet(nodes)
    assert (result.outliers, sizes(result)) == (("node099",), [6, 1])


def test_a_mixed_cluster_has_no_outlier(tmp_path):
    write_nodes(tmp_path, 10)
    write_nodes(tmp_path, 4, [A100_PCIE] * 4, first=11, driver_version="535.183.01")
    write_nodes(tmp_path, 3, [H100] * 4, first=15)
    write_nodes(tmp_path, 2, [RTX_2060, A100_PCIE], first=18)
    write_snapshot(tmp_path, "login1", [RTX_2060])
    result = fleet(tmp_path)
    assert (result.findings, sizes(result)) == ((), [10, 4, 3, 2, 1])
    assert result.targets.torch == "7.5;8.0;9.0+PTX"


def test_an_odd_machine_joins_the_nearest_build(nodes):
    write_nodes(nodes, 3, [H100] * 4, prefix="half")
    write_snapshot(nodes, "half004", [H100] * 3)
    assert [(one.value, one.expected) for one in fleet(nodes).findings] == [(3, 4)]


@pytest.mark.parametrize("name", ["node007", "unlike-the-rest"])
def test_the_one_machine_of_another_model_stands_out_whatever_its_name(nodes, name):
    write_snapshot(nodes, name, [A100_PCIE] * 8)
    assert found(fleet(nodes)) == [(name, index, "model") for index in range(8)]


def test_a_machine_with_no_peers_is_listed_as_not_compared(nodes):
    write_snapshot(nodes, "node007", [RTX_2060])
    result = fleet(nodes)
    assert (result.findings, sizes(result)) == ((), [6, 1])
    assert [one.machines for one in result.not_checked if one.rule == "peers"] == [("node007",)]


def test_only_the_values_that_findings_name_are_odd(tmp_path):
    narrow, capped = varied(CurrPcieLinkWidth=8), varied(EnforcedPowerLimit=690_000)
    write_nodes(tmp_path, 4, [H100, H100, narrow])
    write_snapshot(tmp_path, "odd", [H100, capped, narrow])
    settings = {tally.key: tally.values for tally in fleet(tmp_path).groups[0]._settings}
    assert settings["pcie_lanes_current"] == (("x16", 10, False), ("x8", 5, False))
    assert settings["power_limit_w"] == (("700 W", 14, False), ("690 W", 1, True))


def test_peer_copies_are_compared_only_over_like_links(tmp_path):
    machine = load_machine(write_snapshot(tmp_path, "a", [H100] * 3))
    # GPUs 0 and 2 are bridged, so GPU 1 copies to GPU 2 over PCIe.
    links = (Link(source=0, target=2, kind="NV18"), Link(source=1, target=2, kind="PIX"))
    gpus = (
        replace(gpu, measurements={"peer_to_2": copy})
        for gpu, gbs in zip(machine.gpus, (390, 40), strict=False)
        for copy in [Measurement(value=gbs, unit="GB/s", family="peer", peer=2)]
    )
    result = fleet(replace(machine, gpus=(*gpus, machine.gpus[2]), links=links))
    assert result.findings == ()
    assert [one._test.link for one in result.groups[0].distributions] == ["NV18", "PIX"]


def test_gpus_that_run_the_same_slower_instruction_are_compared_by_it(tmp_path):
    limits = [{"bf16": {"value": None, "unit": "TFLOP/s", "at_least": tflops, "native": False}}
              for tflops in (550, 551, 400)]  # fmt: skip
    (finding,) = fleet(write_snapshot(tmp_path, "a", [H100] * 3, measured=limits)).findings
    assert finding.cause == "bf16 by mma.sync 400 TFLOP/s, 73% of the median 550 TFLOP/s"


def test_one_against_one(tmp_path):
    first = write_snapshot(tmp_path, "a", [H100])
    narrow = write_snapshot(tmp_path, "b", [varied(CurrPcieLinkWidth=8)])
    older = write_snapshot(tmp_path, "c", [H100], driver_version="570.86.15")
    for pair in ([first, narrow], [narrow, first]):
        assert fleet(pair).outliers == ("b",)
    tied = fleet([first, older])
    assert tied.outliers == ("a", "c")
    assert all(one.expected is None and "no majority" in one.cause for one in tied.findings)
    assert fleet([first, write_snapshot(tmp_path, "d", [H100] * 2)]).outliers == ()


def test_a_narrow_slot_in_every_machine_is_the_design(tmp_path):
    wide, narrow = (varied(A100_PCIE, CurrPcieLinkWidth=lanes) for lanes in (16, 8))
    write_nodes(tmp_path, 4, [wide, wide, narrow])
    assert fleet(tmp_path).findings == ()
    write_snapshot(tmp_path, "odd", [wide, narrow, narrow])
    assert fleet(tmp_path).outliers == ("odd",)


def test_one_slow_gpu_within_one_machine(tmp_path):
    measured = [figures(dram=2700 if index == 5 else 3100 + index) for index in range(8)]
    result = fleet(write_snapshot(tmp_path, "a", measured=measured))
    assert found(result) == [("a", 5, "measurement")]
    assert result.findings[0].subject == "dram_read"


@pytest.mark.parametrize(
    ("own", "odd"),
    [
        (figures(dram=2950), False),
        (figures(dram=3300, latency=250), False),
        (figures(dram=1000, verdict="inconclusive", conditions={"other_processes": 1}), False),
        (figures(dram=2700, verdict="inconclusive"), True),
        ({}, False),
        (figures(dram=2700), True),
        (figures(latency=520), True),
        (figures(value=10**30), True),
        (figures(dram=0), True),
        (figures(value=None, verdict="failed", reason="wrong result"), True),
    ],
)
def test_measurements_against_the_median(tmp_path, own, odd):
    write_nodes(tmp_path, 4, [H100], measured=[figures()])
    write_snapshot(tmp_path, "other", [H100], measured=[own])
    assert fleet(tmp_path).outliers == (("other",) if odd else ())


@pytest.mark.parametrize("verdict", [None, "low"])
def test_a_group_that_is_slow_as_a_whole(tmp_path, verdict):
    write_nodes(tmp_path, 4, [H100] * 2, measured=[figures(dram=1700, verdict=verdict)] * 2)
    result = fleet(tmp_path)
    assert (result.findings, result.healthy) == ((), False)
    (reason,) = result.groups[0].slow
    assert "51% of the theoretical peak" in reason


def test_totals_count_a_sliced_gpu_once(tmp_path):
    write_nodes(tmp_path, 3, [SLICED] * 2)
    result = fleet(tmp_path)
    assert (result.findings, result.gpu_count) == ((), 6)
    assert result.totals["memory_gib"].value == pytest.approx(6 * 81559 / 1024)
    assert result.totals["bf16"].value == pytest.approx(6 * 989.4, rel=1e-3)
    assert result.totals["fp4"].value == 0


def test_containers_on_one_node_make_the_totals_upper_limits(tmp_path):
    for pod in ("train-7f9c", "train-d41a"):
        write_snapshot(tmp_path, pod, board="node1")
    result = fleet(tmp_path)
    assert (result.gpu_count, result.repeated_gpus) == (16, 8)
    assert str(result).startswith("2 machines, at most 16 GPUs")
    assert "BF16 at most 15.83 PFLOP/s" in result.text(details=True)


def test_a_uuid_that_all_of_a_machines_gpus_have_identifies_nothing():
    scrubbed = replace(lookup("H100 SXM"), uuid="GPU-12345678-1234-1234-1234-123456789abc")
    result = fleet([Machine(gpus=(scrubbed,) * 2)] * 2)
    assert (len(result.machines), result.gpu_count, result.repeated_gpus) == (2, 4, 0)


def test_upper_limits_are_not_added_up():
    vgpu = lookup("NVIDIA A40-16Q")
    totals = fleet(Machine(gpus=(vgpu, lookup("H100 SXM")))).totals
    assert (totals["bf16"].value, round(totals["bf16"].known_sum)) == (None, 989)
    assert totals["memory_gib"].value == 16 + 80


def test_a_total_with_an_unknown_part_is_absent(nodes):
    future = replace(H100, name="NVIDIA Future", capability=(19, 0), device_id=0)
    write_snapshot(nodes, "next", [future])
    result = fleet(nodes)
    assert (result.totals["bf16"].value, result.totals["bf16"].unknown_gpus) == (None, 1)
    assert result.targets is None
    assert "No compiler targets" in result.to_dict()["notes"][-1]


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_the_planted_faults_are_found_in_any_order(tmp_path_factory, seed):
    rng, folder = random.Random(seed), tmp_path_factory.mktemp("fleet")
    faults = [
        eight(rng.randrange(8), odd)
        for odd in (A100_PCIE, varied(CurrPcieLinkWidth=4), varied(EnforcedPowerLimit=1))
    ]
    planted = {f"n{n}": rng.choice([*faults, [H100] * 7]) for n in rng.sample(range(9), 3)}
    files = [write_snapshot(folder, f"n{n}", planted.get(f"n{n}", eight())) for n in range(9)]
    rng.shuffle(files)
    assert fleet(files).outliers == tuple(sorted(planted))


@pytest.mark.parametrize("key", ["dram_read", "bf16"])
@pytest.mark.parametrize("bare", [False, True], ids=["stale verdict", "value and unit only"])
def test_a_group_is_held_to_its_peak_whatever_its_files_say(tmp_path, recordings, key, bare):
    saved = json.loads((recordings / "h100/measure.json").read_text())["gpus"][0]["measurements"]
    figure = {name: saved[key][name] for name in (("value", "unit") if bare else saved[key])}
    write_nodes(tmp_path, 3, [H100], measured=[{key: figure}])
    assert fleet(tmp_path).healthy
    write_nodes(tmp_path, 3, [H100], measured=[{key: figure | {"value": figure["value"] / 2}}])
    (reason,) = fleet(tmp_path).groups[0].slow
    assert reason.startswith(f"{key} has a median")


def test_a_figure_with_only_its_family_still_gets_its_peak(tmp_path):
    figure = {"value": 494.7, "unit": "TFLOP/s", "family": "tensor"}
    (group,) = fleet(write_snapshot(tmp_path, "a", [H100], measured=[{"bf16": figure}])).groups
    assert group.distributions[0].median_fraction_of_peak == pytest.approx(0.5, rel=1e-3)


NUMBERS = st.sampled_from([None, 0, -1, 1e-300, 3100, 1e17, 1e308])
EDITED_FIGURES = st.fixed_dictionaries(
    {"value": NUMBERS, "unit": st.sampled_from(["GB/s", "TFLOP/s", "ns", ""])},
    optional={
        **dict.fromkeys(("peak", "at_least", "sm_clock_mhz", "cached_fraction"), NUMBERS),
        "family": st.sampled_from([*FAMILIES, "new"]),
        "verdict": st.sampled_from([None, "healthy", "low", "inconclusive"]),
        "rate_key": st.sampled_from(["fp32", "tensor_bf16", "unheard_of"]),
        "native": st.booleans(),
    },
)


@settings(max_examples=60)
@given(st.lists(EDITED_FIGURES, min_size=2, max_size=2))
def test_no_edit_of_a_measurement_breaks_a_report(tmp_path_factory, edits):
    folder = tmp_path_factory.mktemp("edited")
    measured = [{"dram_read": edit} for edit in edits]
    result = fleet(write_snapshot(folder, "a", [H100] * 2, measured=measured))
    for form in result.formats:
        result.save(folder / f"report.{form}")
    assert str(result).startswith("1 machine, 2 GPUs")
    assert all(0 <= v < 1e18 for one in result.groups[0].distributions for v in one.values)
