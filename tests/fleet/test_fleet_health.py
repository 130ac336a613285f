"""A fleet is never called healthy with a sick machine in it, or with nothing checked."""

import csv
import io
import json
import re

import pytest
from support.fleets import figures, varied, write_nodes, write_snapshot
from support.standin_machines import H100, RTX_2060, SOUND_H100

from gpufacts import fleet

BRAKED = varied(SOUND_H100, CurrentClocksEventReasons=0x88)
REMAP_PENDING = varied(SOUND_H100, **{"RemappedRows.2": 1})


@pytest.mark.parametrize(
    ("name", "rule", "gpus"),
    [
        ("h100x8-power-brake.q.txt", "hardware_slowdown", 8),
        ("a10-remap-pending.q.txt", "row_remap", 1),
    ],
)
def test_real_dumps_of_sick_machines(third_party, cli, name, rule, gpus):
    result = cli("fleet", third_party(f"health/{name}"), "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["healthy"]) == (1, False)
    found = [(one["kind"], one["subject"], one["gpu"]["index"]) for one in document["findings"]]
    assert found == [("fault", rule, index) for index in range(gpus)]


def test_a_fault_that_every_machine_has_is_still_a_fault(tmp_path, cli):
    write_nodes(tmp_path, 3, [BRAKED] * 2)
    text = cli("fleet", tmp_path).stdout
    assert text.startswith("3 machines, 6 GPUs: 3 machines stand out, 3 with a fault.")
    assert "node001, node002, node003\n    GPUs 0-1: FAULT: a power brake" in text


def test_faults_lead_the_report_and_totals_wait_behind_an_option(tmp_path, cli):
    write_nodes(tmp_path, 3, [SOUND_H100])
    write_snapshot(tmp_path, "a", [SOUND_H100], driver_version="570.86.15")
    write_snapshot(tmp_path, "z", [REMAP_PENDING])
    text = cli("fleet", tmp_path).stdout
    assert text.splitlines()[2:4] == ["Faults", "  z"]
    assert "FLOP/s" not in text and "gencode" not in text
    for options in (["--details"], ["--cuda", "12.8"]):
        assert "gencode" in cli("fleet", tmp_path, *options).stdout


def test_a_warning_is_shown_and_drains_nothing(tmp_path, cli):
    write_nodes(tmp_path, 2, [varied(SOUND_H100, EnforcedPowerLimit=500_000)])
    result = cli("fleet", tmp_path)
    assert (result.exit_code, fleet(tmp_path).healthy) == (0, True)
    assert "Warnings\n  node001, node002\n    GPU 0: its power limit is lowered" in result.stdout
    rows = csv.DictReader(io.StringIO(cli("fleet", tmp_path, "--csv").stdout))
    assert [(row["findings"], "500 W" in row["warnings"]) for row in rows] == [("", True)] * 2


def test_what_a_file_does_not_show_is_listed_as_not_checked(tmp_path):
    write_nodes(tmp_path, 2, [SOUND_H100] * 2)
    write_snapshot(tmp_path, "old", [varied()] * 2)
    missed = {one.rule: one.machines for one in fleet(tmp_path).not_checked}
    assert (missed["row_remap"], len(missed["speed"])) == (("old",), 3)
    assert "pcie_width" not in missed


def test_a_machine_with_nothing_checked_is_not_called_healthy(tmp_path, cli):
    write_nodes(tmp_path, 2, [SOUND_H100])
    (tmp_path / "blind.csv").write_text("index, name\n0, NVIDIA H100 80GB HBM3\n")
    result = cli("fleet", tmp_path)
    assert (result.exit_code, fleet(tmp_path).healthy) == (0, None)
    assert "the health of 1 machine was not checked" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("name", "healthy"),
    [
        ("snapshot.json", None),
        ("nvidia-smi.csv", None),
        ("nvidia-smi.xml", True),
        ("measure.json", True),
        ("measure-shared.json", None),
    ],
)
def test_a_real_h100_is_healthy_only_by_its_health_readings_or_its_speed(
    recordings, cli, name, healthy
):
    result = cli("fleet", recordings / "h100" / name, "--json")
    assert (result.exit_code, json.loads(result.stdout)["healthy"]) == (0, healthy)


@pytest.mark.parametrize(
    ("gpus", "measured", "healthy"),
    [
        ([H100] * 2, [figures(), {}], None),
        ([SOUND_H100, H100], (), None),
        ([varied(CurrentClocksEventReasons=0)], (), None),
        ([varied(RTX_2060, CurrentClocksEventReasons=0)], (), True),
    ],
    ids=["one of two measured", "one of two read", "ECC not read", "no ECC"],
)
def test_every_gpu_must_have_been_checked(tmp_path, gpus, measured, healthy):
    assert fleet(write_snapshot(tmp_path, "a", gpus, measured=measured)).healthy is healthy


def test_output_for_one_gpu_of_eight_does_not_clear_the_machine(tmp_path, recordings):
    text = (recordings / "h100" / "nvidia-smi.txt").read_text()
    (tmp_path / "a.txt").write_text(re.sub(r"(Attached GPUs +: )1", r"\g<1>8", text))
    assert fleet(tmp_path).healthy is None


def test_an_inconclusive_test_is_listed_as_not_checked(tmp_path):
    write_nodes(tmp_path, 2, [SOUND_H100], measured=[figures(dram=2800)])
    assert "dram_read (inconclusive)" in " ".join(fleet(tmp_path).text(details=True).split())


@pytest.mark.parametrize(("after", "labels"), [(SOUND_H100, ["mended:"]), (varied(), [])])
def test_a_fault_is_mended_only_if_the_later_file_checked_for_it(tmp_path, after, labels):
    write_snapshot(tmp_path, "a", [REMAP_PENDING], file="before.json")
    write_snapshot(tmp_path, "a", [after], day=2)
    assert [change.label for change in fleet(tmp_path).histories[0].changes] == labels


def test_mig_slices_of_a_real_listing_are_not_counted_as_gpus(third_party):
    listing = third_party("health/h200-mig.L.txt")
    assert fleet(listing).gpu_count == listing.read_text().count("GPU-")
