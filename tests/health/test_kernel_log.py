"""Xids in a kernel log. The lines are made up, in the forms that the driver prints."""

import gzip
import json
import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.standin_machines import SOUND_H100

import gpufacts
from gpufacts._health.xids import log_findings
from gpufacts._machine.kernel_log import joined_logs, parse_since
from gpufacts._machine.log_lines import read_log
from gpufacts._machine.saved import read_saved

FALLEN = "NVRM: Xid (PCI:0000:02:00): 79, pid=7, name=secret_job, GPU has fallen off the bus."
LOADED = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.65.06"
BOOTED = "Linux version 6.8.0"
RECOVERY = "NVRM: Xid (PCI:0000:02:00): 154, GPU recovery action changed from {} to {}".format
FILES = Path(__file__).with_name("logs")
PREFIXES = [
    "",
    "[ 1234.567890] ",
    "[Sun Feb 23 16:24:18 2025] ",
    "kern  :warn  : 2025-01-21T02:21:33,498559+00:00 ",
    "Jan 17 17:10:43 node1 kernel: ",
    "4,3964,206764307,-;",
]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    def of_lines(*lines):
        path = tmp_path_factory.getbasetemp() / "kern.log"
        path.write_text("".join(f"{line}\n" for line in lines))
        return gpufacts.check(path)

    return of_lines


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("NVRM: Xid (PCI:0000:02:00): 13, Graphics Exception", "program_xid warning none"),
        ("NVRM: Xid (PCI:0000:02:00): 31, pid=1, name=a, Ch 00000008", "program_xid warning none"),
        ("NVRM: Xid (0000:02:00): 43, Ch 00000008", "program_xid warning none"),
        ("NVRM: Xid (PCI:0000:02:00): 48, An uncorrectable error", "xid fault reset"),
        ("NVRM: Xid (PCI:0000:xx:00): 48, An uncorrectable error", "xid fault reset"),
        ("NVRM: Xid (PCI:0000:02:00): 64, Row Remapper Error", "xid fault reset"),
        ("NVRM: Xid (PCI:0000:02:00 GPU-I:05): 94, Contained", "xid warning none"),
        ("NVRM: Xid (PCI:0000:02:00): 149, NETIR Fatal XC0 i0", "xid fault reset"),
        ("NVRM: Xid (PCI:0000:02:00): 145, RLW_CTRL Nonfatal XC0 i0", "xid warning none"),
        ("NVRM: Xid (PCI:0000:02:00): 999, New", "xid warning none"),
        ("NVRM: Xid (PCI:0000:02:00): 151, Key rotation", "xid fault reboot"),
        ("NVRM: Xid (PCI:0000:02:00): 167, PRI REQ Timeout: Reg 0x1", "xid fault reset"),
        ("NVRM: Xid (PCI:0000:02:00): 173, Link failure", "xid fault reboot"),
        ("NVRM: Xid (PCI:0000:02:00): 182, PCIE_RESET_FAILURE: Class", "xid fault reboot"),
        (RECOVERY("0x0 (None)", "0x2 (Node Reboot Required)"), "xid fault reboot"),
        (RECOVERY("0x0 (None)", "0x3 (Drain P2P)"), "xid warning inspect"),
        (RECOVERY("0x0 (None)", "0x5 (Recover IMEX Domain)"), "xid fault inspect"),
        ("NVRM: The NVIDIA probe routine was not called for 1 device(s).", "xid fault inspect"),
        ("NVRM: RC watchdog: GPU is probably locked!", "xid warning inspect"),
        ("[ 9.000000] NVRM nvAssertFailedNoLog: Assertion failed: 0", "xid warning inspect"),
        ("[ 9.000000] nvidia-modeset: ERROR: GPU:0: Idling timed out", "xid warning inspect"),
        ("NVRM: GPU 0000:02:00.0: GPU has fallen off the bus.", "xid fault reboot"),
        ("NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x62:0x40:2404)", "xid fault reboot"),
        ("NVRM: RmInitAdapter failed! (0x26:0xffff:1114)", "xid fault reboot"),
        (
            "NVRM: The NVIDIA GPU 0000:02:00.0\nNVRM: (PCI ID: 10de:2330) installed here has\n"
            "NVRM: fallen off the bus and is not responding to commands.",
            "xid fault reboot",
        ),
        (
            "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up\n"
            "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Data {0x1, 0x2}",
            "xid fault reboot",
        ),
        ("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Severity 1", "xid warning none"),
        ("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 3", "xid warning none"),
    ],
)
def test_a_programs_faults_are_kept_apart_from_the_hardwares(check, line, expected):
    (finding,) = check(line).findings
    assert f"{finding.rule} {finding.severity} {finding.action}" == expected


@given(st.sampled_from(PREFIXES), st.lists(st.sampled_from(["eth0: link up", FALLEN]), max_size=6))
def test_any_log_format_and_any_repeats_give_one_fault(check, prefix, others):
    (fault,) = check(*(prefix + line for line in [LOADED, *others, FALLEN])).findings
    assert str(fault) == "GPU at 0000:02:00.0: Xid 79, the GPU has fallen off the bus"


@given(st.integers(0, len(FALLEN)), st.sampled_from(["", "\n"]))
def test_a_cut_or_wrapped_line_is_never_taken_for_another_xid(tmp_path_factory, at, wrap):
    path = tmp_path_factory.getbasetemp() / "cut.log"
    path.write_text(FALLEN[:at] + (wrap and wrap + FALLEN[at:]))
    with suppress(gpufacts.InputError):
        causes = [finding.cause for finding in gpufacts.check(path).findings]
        assert all("Xid 79," in cause or "driver logged" in cause for cause in causes)
        assert not wrap or any("Xid 79," in cause for cause in causes)


@pytest.mark.parametrize("prefix", PREFIXES[1:])
def test_a_log_with_no_xid_passes_that_check_alone(check, prefix):
    (health,) = check(f"{prefix}eth0: link up").machines
    assert (health.passed, [rule.rule for rule in health.not_checked]) == (("xid",), ["gpu_state"])


def syslog(when, line, host="n1"):
    return f"{when} {host} kernel: {line}"


@pytest.mark.parametrize("restart", [LOADED, BOOTED])
@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("Jan  2 10:00:00", "Jan  2 10:05:00"),
        ("Dec 31 23:00:00", "Jan  1 01:00:00"),
        ("2026-01-02T10:00:00.123456+00:00", "2026-01-02T10:05:00.000000+00:00"),
        ("2025-06-02T10:00:00+0200", "2026-01-02T10:00:00+0100"),
        ("2026-10-25T02:50:00+02:00", "2026-10-25T02:10:00+01:00"),
    ],
)
def test_only_a_later_boot_of_the_same_host_clears_an_xid(check, restart, earlier, later):
    for order in (list, reversed):
        for lines, verdict in [
            ([syslog(earlier, FALLEN), syslog(later, restart)], "warning"),
            ([syslog(earlier, FALLEN), syslog(later, restart, "localhost")], "warning"),
            ([syslog(earlier, restart), syslog(later, FALLEN)], "fault"),
            ([syslog(earlier, FALLEN), syslog(earlier, restart)], "fault"),
            ([syslog(earlier, FALLEN), syslog(later, restart, "n2")], "fault"),
        ]:
            assert check(*order(lines)).verdict == verdict


@pytest.mark.parametrize(
    "lines",
    [
        [FALLEN, LOADED],
        [f"[ 8000.000000] {FALLEN}", f"[    0.000000] {BOOTED}"],
        [f"[Sun Feb 23 16:24:18 2025] {FALLEN}", f"[Mon Feb 24 16:24:18 2025] {BOOTED}"],
        [syslog("Jan 10 10:00:00", BOOTED), syslog("Sep  3 10:00:00", FALLEN)],
        [syslog("Jan  2 10:00:00", FALLEN), syslog("Jan  2 10:05:00", f"[ 9000.000000] {LOADED}")],
        [
            syslog("Jan  2 10:00:00", "NVRM: The NVIDIA probe routine failed for 1 device(s)."),
            syslog("Jan  2 10:00:01", LOADED),
        ],
    ],
    ids=["no times", "uptimes", "no host", "a long uptime", "a reload", "the same probe"],
)
def test_what_does_not_show_a_later_boot_clears_nothing(check, lines):
    assert check(*lines).verdict == "fault"


@given(st.data(), st.lists(st.booleans(), min_size=1, max_size=12))
def test_the_order_and_the_files_of_a_hosts_lines_do_not_matter(data, is_boot):
    lines = [
        syslog(f"Mar {day:2} 10:00:00", BOOTED if boot else FALLEN)
        for day, boot in enumerate(is_boot, 1)
    ]
    boots = len({sum(is_boot[:at]) for at, boot in enumerate(is_boot) if not boot})
    cut = data.draw(st.integers(0, len(lines)))
    # The same lines can also be in two files, as in syslog and kern.log.
    files = [data.draw(st.permutations(part)) for part in (lines[:cut], lines[cut:], lines[cut:])]
    log = joined_logs(read_log("\n".join(file)) for file in data.draw(st.permutations(files)))
    findings = log_findings(log, [], since=None)
    severity = "fault" if boots >= 3 or not is_boot[-1] else "warning"
    assert [finding.severity for finding in findings] == [severity] * bool(boots)
    assert boots < 2 or f"in {boots} boots" in findings[0].cause


@pytest.mark.parametrize(
    ("file", "severity", "words"),
    [
        ("bug-report-580-header.log", "fault", "Xid 79"),
        ("bug-report-no-driver.log", "fault", "driver is not loaded"),
        ("dshbak-dmesg.log", "fault", "Xid 79"),
        ("journal-reversed.log", "fault", "Xid 79"),
        ("lost-at-probe.log", "fault", "0000:61:00.0: Xid 79"),
        ("nvlink-mask.log", "warning", "postRxDetLinkMask failed"),
        ("open-module-opt-in.log", "fault", "OpenRmEnableUnsupportedGpus=1"),
        ("open-module-unsupported.log", "fault", "0000:21:00.0: the open kernel module"),
        ("pdsh-dmesg.log", "fault", "Xid 79"),
        ("reset-required.log", "fault", "needs a reset"),
        ("syslog-guest-boot.log", "fault", "Xid 79"),
        ("xid-wrapped.log", "fault", "Xid 79"),
        ("xid31-process-named-fatal.log", "warning", "Xid 31 from a program"),
        ("xid45-caused-by-149.log", "warning", "Xid 149, an NVLink error"),
        ("xid56.log", "warning", "display engine"),
        ("xid79-every-boot.log", "fault", "in 4 boots"),
    ],
)
def test_logs_as_people_report_them(file, severity, words):
    (finding,) = gpufacts.check(FILES / file).findings
    assert finding.severity == severity
    assert words in f"{finding} {finding.remedy}"
    assert "dmesg -C" not in finding.remedy


@pytest.mark.parametrize(
    ("file", "xids"),
    [
        ("dshbak-dmesg.log", {"node1": 1, "node2": 0}),
        ("pdsh-dmesg.log", {"node1": 1, "node2": 0}),
        ("other-host.log", {"other9": 1}),
    ],
)
def test_a_log_keeps_the_names_of_its_hosts(file, xids):
    assert {one.hostname: len(one.kernel_log.xids) for one in read_saved(FILES / file)} == xids


def test_a_gpu_whose_index_is_not_in_the_file_is_named_by_its_address():
    findings = gpufacts.check(FILES / "bug-report-third-gpu-lost.log").findings
    assert [("0000:61:00.0" in str(one), "GPU 0" in str(one)) for one in findings] == [
        (True, False)
    ] * 2


def test_a_request_for_a_reset_is_over_once_the_gpu_asks_for_none():
    assert gpufacts.check(FILES / "after-reset.log").verdict == "fault"
    both = [FILES / "after-reset.csv", FILES / "after-reset.log"]
    assert gpufacts.check(both).verdict == "warning"


def test_the_lines_of_a_sound_machine_raise_nothing(check):
    lines = [
        LOADED,
        "nvidia: module verification failed: signature and/or required key missing",
        "nvidia-nvlink: Nvlink Core is being initialized, major device number 239",
        "nvidia-modeset: Loading NVIDIA Kernel Mode Setting Driver for UNIX platforms  580.65.06",
        "NVRM: Persistence mode is deprecated and will be removed in a future release.",
        "NVRM: GPU at PCI:0000:02:00: GPU-00000001-0000-4000-8000-000000000000",
        "NVRM: GPU Board Serial Number: 0000000000000",
        "NVRM: GPU at 0000:02:00.0 has software scheduler ENABLED with policy BEST_EFFORT on GR",
        "NVRM cpuidInfoAMD: Unrecognized AMD processor in cpuidInfoAMD",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06",
        "NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)",
        *(f"NVRM: Xid (PCI:0000:02:00): {code}, A notice" for code in (106, 107, 162)),
    ]
    prompt = "$ sudo dmesg | grep -e 'NVRM: ' -e nvidia"
    assert check(prompt, *(f"[    9.100000] {line}" for line in lines)).verdict == "passed"


def test_unknown_errors_make_one_finding_that_names_no_program(check):
    lines = [f"NVRM: step{'x' * n}: client 'secret' failed, comm: secret" for n in range(50)]
    (finding,) = check(*lines).findings
    assert "step: client" in finding.cause and "secret" not in finding.cause


@pytest.mark.parametrize(
    ("prefix", "since", "counts"),
    [
        ("2026-07-03T21:14:02+02:00 n1 kernel: ", "2026-07-03T19:15Z", False),
        ("2026-07-03T21:14:02+02:00 n1 kernel: ", "2026-07-03T19:14Z", True),
        ("2026-07-03T21:14:02+02:00 n1 kernel: ", "2026-07-06", False),
        ("[Fri Jul  3 21:14:02 2026] ", "2026-07-03 21:14:03", False),
        ("[Fri Jul  3 21:14:02 2026] ", "2026-07-03 21:14:02", True),
        ("[Sun Feb 23 16:24:18 2025] ", "24h", False),
        (f"{datetime.now() - timedelta(days=3):%b %d %H:%M:%S} n1 kernel: ", "2d", False),
        (f"{datetime.now() - timedelta(days=3):%b %d %H:%M:%S} n1 kernel: ", "4d", True),
        ("[ 1234.567890] ", "1s", True),
    ],
    ids=range(9),
)
def test_since_passes_over_only_lines_that_are_known_to_be_older(prefix, since, counts):
    assert len(log_findings(read_log(prefix + FALLEN), [], since=parse_since(since))) == counts


@pytest.mark.parametrize("text", ["", "24", "-1h", "03/07/2026", "2026-13-01", "999999999w"])
def test_a_since_that_is_no_time_is_refused(text):
    with pytest.raises(gpufacts.InputError, match="such as"):
        parse_since(text)


def test_live_records_get_wall_clock_times_that_a_snapshot_keeps(probe, tmp_path):
    ago_s = min(time.monotonic(), 100)
    uptime_us = int((time.monotonic() - ago_s) * 1e6)
    record = (
        f"4,101,{uptime_us},-;NVRM: The NVIDIA GPU 0000:3b:00.0\\x0aNVRM: (PCI ID: 10de:2330) "
        "installed in this system has\\x0aNVRM: fallen off the bus and is not responding.\n"
    )
    machine = probe([SOUND_H100], files={"dev/kmsg": record})
    log = gpufacts.load_machine(gpufacts.save_snapshot(machine, tmp_path / "n.json")).kernel_log
    (fault,) = log_findings(log, [], since=parse_since("10m"))
    assert str(fault).startswith("GPU at 0000:3b:00.0: Xid 79,")
    assert log_findings(log, [], since=parse_since(f"{ago_s / 2:.0f}s")) == []


def test_a_snapshot_whose_xids_have_no_times_still_opens(probe, tmp_path):
    path = gpufacts.save_snapshot(probe([SOUND_H100]), tmp_path / "n.json")
    document = json.loads(path.read_text())
    xid = {"kind": "Xid", "code": 79, "pci_address": None, "fatal": None, "before_restart": True}
    document["raw"]["kernel_log"] = {"xids": [xid], "missing_reason": None}
    path.write_text(json.dumps(document))
    (finding,) = gpufacts.load_machine(path).findings
    assert (finding.severity, finding.cause[:7]) == ("warning", "Xid 79,")


def test_a_machine_takes_only_its_own_lines_of_a_central_syslog(probe, tmp_path):
    machine = probe([SOUND_H100] * 2, env={"SLURMD_NODENAME": "n2"})
    log = tmp_path / "syslog"
    log.write_text(f"Jan  2 10:00:00 n1 kernel: {FALLEN}\nJan  2 10:00:01 n2 kernel: eth0: up\n")
    report = gpufacts.check([machine, log])
    assert [(health.name, health.verdict) for health in report.machines] == [
        ("n2", "passed"),
        ("n1", "fault"),
    ]


def test_a_failure_to_start_is_a_fault_unless_the_gpu_answers_now(probe, tmp_path):
    line = "4,1,5,-;NVRM: GPU 0000:{:02}:00.0: RmInitAdapter failed! (0x62:0x40:2404)\n".format
    machine = probe([SOUND_H100] * 2, files={"dev/kmsg": line(2) + line(3)})
    saved = gpufacts.save_snapshot(machine, tmp_path / "node.json")
    findings = gpufacts.check(saved).findings
    assert [(finding.pci_address, finding.severity) for finding in findings] == [
        ("0000:03:00.0", "fault"),
        ("0000:02:00.0", "warning"),
    ]


def test_a_recovery_action_that_ended_is_no_fault(check):
    reset = "0x1 (GPU Reset Required)"
    began = f"[ 10.000000] {RECOVERY('0x0 (None)', reset)}"
    ended = f"[ 20.000000] {RECOVERY(reset, '0x0 (None)')}"
    assert check(began).verdict == "fault"
    assert check(began, ended).verdict == check(ended, began).verdict == "passed"
    assert check(began.replace("10.", "30."), ended).verdict == "fault"


def test_the_live_log_names_the_gpu_and_a_snapshot_keeps_no_program_name(probe, cli):
    probe([SOUND_H100] * 2, files={"dev/kmsg": f"4,1,5,-;{FALLEN}"})
    assert cli("check").stdout.startswith("GPU 1 (0000:02:00.0): Xid 79,")
    snapshot = cli("snapshot").stdout
    assert "secret_job" not in snapshot and json.loads(snapshot)["findings"][0]["rule"] == "xid"


def test_a_log_joins_the_one_machine_that_it_comes_with(recordings, cli):
    saved = recordings / "h100/nvidia-smi.xml"
    result = cli("check", saved, "-", stdin=FALLEN.replace("02:00", "00:06"))
    assert (result.exit_code, result.stdout[:29]) == (1, "GPU 0 (0000:00:06.0): Xid 79,")
    assert "is a kernel log" in cli("list", "-", stdin=FALLEN).stderr


def test_a_bug_report_in_the_order_that_nvidias_script_writes_it(recordings, tmp_path):
    query = (recordings / "h100/nvidia-smi.txt").read_text()
    xid = "Jan 17 17:10:43 node1 kernel: NVRM: Xid (PCI:0000:00:06): {}, error\n".format
    gpu_line = "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-00000001-0000-4000-8000-000000000000)\n"
    sections = [
        "Start of NVIDIA bug report log file.",
        '*** /etc/vulkan/icd.d/nvidia_icd.json\n{\n    "file_format_version" : "1.0.1"\n}',
        f"Scanning kernel log files for NVIDIA kernel messages:\n\n  /var/log/kern.log:\n{xid(119)}"
        "Jan 17 17:10:44 node1 nvidia-ctk: Failed to initialize NVML: Unknown Error\n"
        f"\n  /var/log/dmesg:\n{LOADED}\n\n  journalctl -b -1:\n{LOADED}\n{xid(79)}",
        "*** /proc/version\nLinux version 6.8.0",
        f"/usr/bin/nvidia-smi --query\n\n{query}\n/usr/bin/nvidia-smi --query --unit\n\n"
        f"{query.partition('Attached')[0]}Attached Units : 0\n\n"
        f"{gpu_line}\t Link 0: Replay Errors: 0\n\n{gpu_line}"
        + "".join(f"\t Link {link}: 26.562 GB/s\n" for link in range(18)),
        "*** nvidia-nvml-temp1.log\n\0\x01\x02",
    ]
    path = tmp_path / "nvidia-bug-report.log.gz"
    path.write_bytes(gzip.compress(f"\n{'_' * 44}\n\n".join(["", *sections]).encode()))
    machine = gpufacts.load_machine(path)
    (gpu,) = machine.gpus
    assert (machine.problems, gpu.attributes["nvlinks_active"], gpu.sm_count) == ((), 18, 132)
    assert [(one.severity, one.cause.partition(",")[0]) for one in machine.findings] == [
        ("fault", "Xid 119"),
        ("warning", "Xid 79"),
    ]


def test_a_boot_in_a_later_file_clears_an_xid_in_a_rotated_one():
    assert gpufacts.check(FILES / "rotated" / "kern.log.1").verdict == "fault"
    assert gpufacts.check(FILES / "rotated").verdict == "warning"


@pytest.mark.parametrize(("logged", "severity"), [("09:00", "warning"), ("11:00", "fault")])
def test_only_a_sample_taken_after_a_request_for_recovery_ends_it(tmp_path, logged, severity):
    (tmp_path / "gpus.txt").write_text(
        "==============NVSMI LOG==============\n\n"
        "Timestamp                                 : Fri Jul  3 10:00:00 2026\n"
        "Driver Version                            : 580.65.06\n\n"
        "Attached GPUs                             : 1\n"
        "GPU 00000000:02:00.0\n"
        "    Product Name                          : NVIDIA H100 80GB HBM3\n"
        "    GPU Recovery Action                   : None\n"
        "    Temperature\n"
        "        GPU Current Temp                  : 30 C\n"
        "    Processes                             : None\n"
    )
    line = RECOVERY("0x0 (None)", "0x1 (GPU Reset Required)")
    (tmp_path / "kern.log").write_text(f"2026-07-03T{logged}:00 kernel: {line}\n")
    (finding,) = gpufacts.check(tmp_path).findings
    assert finding.severity == severity
