"""`check` and `fleet` give the right faults, and the same ones, for every kind of input."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import gpufacts

LOGS = Path(__file__).parent / "logs"
SMI = Path(__file__).parents[1] / "machine" / "smi"
EXAMPLES = Path(__file__).parents[2] / "examples"
NODE = EXAMPLES / "fleet" / "example1.json"
FOLDERS = (LOGS, SMI, EXAMPLES / "health", EXAMPLES / "fleet")


def agreed_report(*paths):
    """Return the report of `check`, or None if it refuses, once `fleet` has said the same."""
    try:
        report = gpufacts.check(paths)
    except gpufacts.InputError:
        with pytest.raises(gpufacts.InputError):
            gpufacts.fleet(paths)
        return None
    fleet = gpufacts.fleet(paths)
    # `check` calls a machine with no host name by its file's path, and `fleet` by the file's stem.
    checked, compared = (
        sorted(repr(replace(finding, machine=None)) for finding in findings)
        for findings in (report.findings, (*fleet.faults, *fleet.warnings))
    )
    assert (checked, report.unreadable) == (compared, fleet.unreadable)
    sick = [machine for machine in report.machines if machine.faults]
    assert len(sick) == len({fault.machine for fault in fleet.faults})
    return report


@pytest.mark.parametrize(
    "path",
    [path for folder in FOLDERS for path in (folder, *sorted(folder.iterdir()))],
    ids=lambda path: path.name,
)
def test_the_faults_of_fleet_are_those_of_check(cli, path):
    report = agreed_report(path)
    if report is None or report.faults:
        status = 2 if report is None else 1
        assert (cli("check", path).exit_code, cli("fleet", path).exit_code) == (status, status)


def test_both_find_a_link_error_rate_between_two_snapshots(tmp_path):
    for minute, crc in ((0, 0), (1, 600_000)):
        snapshot = json.loads(NODE.read_text())
        snapshot["observed_at"] = f"2026-01-01T00:0{minute}:00Z"
        devices = snapshot["raw"]["nvml"]["devices"]
        for device in devices.values():
            device |= {f"NvLinkErrors.{kind}": 0 for kind in ("crc", "replay", "recovery")}
        devices["0"]["NvLinkErrors.crc"] = crc
        (tmp_path / f"{minute}.json").write_text(json.dumps(snapshot))
    (fault,) = agreed_report(tmp_path).faults
    assert (fault.machine, fault.gpu_index) == ("example1", 0)
    assert fault.cause == "10000 NVLink CRC errors a second"
    assert gpufacts.fleet(tmp_path).healthy is False


def test_the_log_of_another_host_is_not_charged_to_the_machine():
    report = agreed_report(LOGS / "other-host.log", NODE)
    assert [fault.machine for fault in report.faults] == ["other9"]


def test_a_log_is_read_in_the_light_of_the_gpus_state():
    report = agreed_report(LOGS / "after-reset.csv", LOGS / "after-reset.log")
    assert (len(report.machines), report.verdict) == (1, "warning")


def test_a_hosts_rotated_logs_are_one_log():
    report = agreed_report(LOGS / "rotated")
    assert [(machine.name, machine.verdict) for machine in report.machines] == [
        ("node1", "warning")
    ]


def test_a_gpu_that_vanishes_from_a_loop_is_a_fault():
    path = SMI / "loop-gpu-vanishes.csv"
    assert [(one.rule, one.gpu_index) for one in agreed_report(path).faults] == [("lost_gpu", 1)]
    assert "gpu_count" in [one.rule for one in gpufacts.check(path, expect_gpus=2).faults]


def test_one_sample_of_link_recoveries_is_reported():
    (finding,) = agreed_report(SMI / "nvlink-e.txt").findings
    assert (finding.rule, finding.severity) == ("nvlink_errors", "warning")
    assert finding.cause == "400 NVLink recovery errors since the last reset, on link 1"


def test_no_remedy_wipes_the_kernel_log_or_has_a_placeholder():
    remedies = " ".join(finding.remedy for finding in agreed_report(*FOLDERS).findings)
    assert [word for word in ("dmesg -C", "INDEX", "WATTS") if word in remedies] == []
