"""Several samples and logs of one machine, and states that pass by themselves."""

import time
from dataclasses import replace

import pytest
from support.fleets import varied, write_snapshot
from support.standin import use_standin
from support.standin_machines import SOUND_H100

import gpufacts

REMAP_PENDING = varied(SOUND_H100, **{"RemappedRows.2": 1})
TRANSIENT = [
    (varied(SOUND_H100, **{"GpuFabricInfo.state": 2}), "fabric", 30),
    (varied(SOUND_H100, CurrentClocksEventReasons=0x8), "hardware_slowdown", 10),
    (varied(SOUND_H100, CurrentClocksEventReasons=0x20), "thermal_slowdown", 10),
]
XID_79 = "Jul 03 21:14:02 {} kernel: NVRM: Xid (PCI:0000:01:00): 79, pid=1, name=a\n"


def found(report):
    return [(one.rule, one.severity, one.gpu_index) for one in report.findings]


@pytest.fixture
def live(monkeypatch, tmp_path):
    """live(first, later) puts this process on a machine that changes at the check's first pause.

    It returns the list of the pauses, which take no time.
    """

    def start(first, later, **first_options):
        pauses = []

        def sleep(seconds):
            pauses.append(seconds)
            use_standin(monkeypatch, tmp_path, later)

        use_standin(monkeypatch, tmp_path, first, **first_options)
        clock = type("Clock", (), {"sleep": sleep, "monotonic": time.monotonic})
        monkeypatch.setattr("gpufacts._health.check.time", clock)
        return pauses

    return start


@pytest.mark.parametrize(("gpu", "rule", "seconds"), TRANSIENT)
def test_a_transient_state_is_a_fault_only_if_it_lasts(live, gpu, rule, seconds):
    pauses = live([SOUND_H100, gpu], [SOUND_H100, gpu])
    assert (found(gpufacts.check()), sum(pauses)) == ([(rule, "fault", 1)], seconds)
    pauses = live([SOUND_H100, gpu], [SOUND_H100] * 2)
    assert (found(gpufacts.check()), pauses) == ([(rule, "warning", 1)], [1])


@pytest.mark.parametrize(("gpu", "rule", "seconds"), TRANSIENT)
def test_from_a_file_a_transient_state_is_a_warning(tmp_path, gpu, rule, seconds):
    assert found(gpufacts.check(write_snapshot(tmp_path, "a", [gpu]))) == [(rule, "warning", 0)]


def test_a_state_that_moves_to_another_gpu_has_not_lasted(live):
    slowed = TRANSIENT[1][0]
    live([SOUND_H100, slowed], [slowed, SOUND_H100])
    assert gpufacts.check().verdict == "warning"


def test_cuda_that_was_only_waiting_for_the_fabric_is_no_fault(live):
    live([TRANSIENT[0][0]], [SOUND_H100], faults={"cuda.init": 802})
    assert found(gpufacts.check()) == [("fabric", "warning", 0)]


def test_nothing_waits_on_a_sound_gpu_an_ignored_rule_or_a_state_that_check_causes(live):
    starting = TRANSIENT[0][0]
    for gpu, ignore in (
        (SOUND_H100, ()),
        (starting, "fabric"),
        (varied(starting, PersistenceMode=0), ()),
    ):
        pauses = live([gpu], [gpu])
        assert (gpufacts.check(ignore=ignore).faults, pauses) == ((), [])


def test_a_fault_in_the_first_live_sample_counts(live):
    live([REMAP_PENDING], [SOUND_H100])
    assert found(gpufacts.check(interval_s=5)) == [("row_remap", "fault", 0)]


@pytest.mark.parametrize("sick_day", [1, 2, 3])
def test_a_fault_in_any_file_is_a_fault_and_says_which(tmp_path, sick_day):
    for day in (1, 2, 3):
        gpus = [REMAP_PENDING if day == sick_day else SOUND_H100]
        write_snapshot(tmp_path, "a", gpus, file=f"day{day}.json", day=day)
    (machine,) = gpufacts.check(tmp_path).machines
    (fault,) = machine.faults
    assert (fault.rule, "row_remap" in machine.passed) == ("row_remap", False)
    assert (f"day{sick_day}.json" in fault.cause) == (sick_day < 3)


@pytest.mark.parametrize(
    ("counts", "lost"), [((2, 1), [1]), ((3, 1, 3), [1, 2]), ((1, 2), []), ((2, 2), [])]
)
def test_a_gpu_that_vanishes_from_any_sample_is_a_fault(tmp_path, counts, lost):
    for day, count in enumerate(counts, 1):
        write_snapshot(tmp_path, "a", [SOUND_H100] * count, file=f"{day}.json", day=day)
    assert found(gpufacts.check(tmp_path)) == [("lost_gpu", "fault", index) for index in lost]
    counted = gpufacts.check(tmp_path, expect_gpus=counts[-1]).machines[0]
    assert ("gpu_count" in counted.passed) == (len(set(counts)) == 1)


def test_a_gpu_that_a_cloud_lends_to_a_smaller_machine_has_not_vanished(tmp_path):
    header = "name, uuid, pci.bus_id\n"
    row = "NVIDIA L4, GPU-00000000-0000-0000-0000-00000000000{}, 00000000:00:0{}.0\n".format
    (tmp_path / "two.csv").write_text(header + row(1, 6) + row(2, 7))
    (tmp_path / "one.csv").write_text(header + row(2, 6))
    assert gpufacts.check([tmp_path / "two.csv", tmp_path / "one.csv"]).faults == ()


def test_only_a_uuid_pairs_two_samples_of_a_gpu(tmp_path):
    def sample(day, errors):
        gpus = [varied(SOUND_H100, **{"NvLinkErrors.crc": errors})]
        machine = gpufacts.load_machine(write_snapshot(tmp_path, "a", gpus, day=day))
        return replace(machine, gpus=(replace(machine.gpus[0], uuid=None),))

    (machine,) = gpufacts.check([sample(1, 0), sample(2, 10**9)]).machines
    assert machine.findings == ()
    assert "nvlink_errors" in [rule.rule for rule in machine.not_checked]


@pytest.mark.parametrize(
    ("hosts", "logged_by", "owner"),
    [
        (["n1"], "n1", ("n1", 0)),
        (["n1"], "other9", ("other9", None)),
        (["n1.example.org"], "n1", ("n1.example.org", 0)),
        (["n1.east"], "n1.west", ("n1.west", None)),
        (["n1.east", "n1.west"], "n1", ("n1", None)),
        (["n1", "n2"], "n2", ("n2", 0)),
    ],
)
def test_a_log_joins_the_machine_of_its_host_and_no_other(tmp_path, hosts, logged_by, owner):
    for host in hosts:
        write_snapshot(tmp_path, host, [SOUND_H100])
    (tmp_path / "kern.log").write_text(XID_79.format(logged_by))
    for report in (gpufacts.check(tmp_path), gpufacts.fleet(tmp_path)):
        assert [(fault.machine, fault.gpu_index) for fault in report.faults] == [owner]


def test_a_log_with_no_host_joins_only_a_lone_machine(tmp_path):
    log = tmp_path / "dmesg.log"
    log.write_text("[ 8123.456789] NVRM: Xid (PCI:0000:01:00): 79, pid=1, name=a\n")
    write_snapshot(tmp_path, "n1", [SOUND_H100])
    assert [fault.machine for fault in gpufacts.check(tmp_path).faults] == ["n1"]
    write_snapshot(tmp_path, "n2", [SOUND_H100])
    assert [fault.machine for fault in gpufacts.check(tmp_path).faults] == [str(log)]
