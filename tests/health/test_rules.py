"""Each rule through the stand-in NVML, and through real nvidia-smi output with one line changed.

The verdicts are those of the tools that rules/table.py names.
"""

import json
import os
import re
from dataclasses import replace
from textwrap import indent

import pytest
from support.standin_machines import A100_PCIE, NVSWITCH, RTX_2060, SOUND_H100, describe

import gpufacts
from gpufacts._health.rules.table import RULES
from gpufacts._machine.interpret.machine import interpret

REASONS = "CurrentClocksEventReasons"
PAGES = {"RetiredPages:0": 0, "RetiredPages:1": 0, "RetiredPagesPendingStatus": 0}
# NVML's replies, and the rule, severity and action that they call for.
SICK = [
    ({"RemappedRows.2": 1}, "row_remap fault reset"),
    ({"RemappedRows.3": 1}, "row_remap fault return"),
    ({"RemappedRows.1": 512}, "row_remap warning inspect"),
    (PAGES | {"RetiredPagesPendingStatus": 1}, "retired_pages fault reset"),
    (PAGES | {"RetiredPages:0": 60, "RetiredPages:1": 3}, "retired_pages fault return"),
    ({"TotalEccErrors:1:0": 1}, "uncorrectable_ecc fault reset"),
    ({"SramEccErrorStatus.volatileUncParity": 1}, "uncorrectable_ecc fault reset"),
    ({"SramEccErrorStatus.bThresholdExceeded": 1}, "sram_threshold fault return"),
    ({"RepairStatus.0": 1}, "repair_pending fault reset"),
    ({"RepairStatus.1": 1}, "repair_pending fault reset"),
    ({"UnrepairableMemoryFlag_v1": 1}, "unrepairable_memory fault return"),
    ({"InforomValid": 0}, "corrupt_inforom warning inspect"),
    ({"FieldValues:230": 2}, "recovery_action fault reboot"),
    ({"FieldValues:230": 3}, "recovery_action warning inspect"),
    ({"FieldValues:230": 42}, "recovery_action fault reset"),
    ({"FieldValues:230": None, "FieldValues:226": 1}, "recovery_action fault reset"),
    ({"GpuFabricInfo.state": 1}, "fabric fault inspect"),
    ({"GpuFabricInfo.status": 23}, "fabric fault inspect"),
    ({"GpuFabricInfo.healthMask": 0b10_01_10_10}, "fabric fault inspect"),
    ({"GpuFabricInfo.healthSummary": 2}, "fabric fault inspect"),
    ({REASONS: 0x88}, "hardware_slowdown fault inspect"),
    ({REASONS: 0x48}, "thermal_slowdown fault inspect"),
    ({"NvLinkErrors.recovery": 400}, "nvlink_errors warning inspect"),
    ({"Temperature:0": 89}, "temperature fault inspect"),
    ({"Temperature:0": 88}, "temperature warning inspect"),
    ({"MarginTemperature": -3}, "temperature fault inspect"),
    ({"FieldValues:82": 99, "TemperatureThreshold:2": 95}, "temperature warning inspect"),
    ({"EnforcedPowerLimit": 500_000}, "power_limit warning inspect"),
    ({"CurrPcieLinkWidth": 4, "MaxPcieLinkWidth": 4}, "pcie_width fault reseat"),
    ({"nvlinks": []}, "nvlinks fault reseat"),
    ({"nvlinks": "!3"}, "nvlinks fault reseat"),
    ({"nvlinks": [NVSWITCH] * 17}, "nvlinks fault reseat"),
    ({"FanSpeed": "!999"}, "failed_queries warning reboot"),
    ({"Temperature:0": "!10"}, "failed_queries fault reboot"),
]


def varied(gpu=SOUND_H100, replies=()):
    return replace(gpu, nvml=gpu.nvml | dict(replies))


def brief(findings):
    return [f"{finding.rule} {finding.severity} {finding.action}" for finding in findings]


def test_each_fault_is_found_on_its_gpu_live_and_in_a_snapshot(probe, tmp_path):
    machine = probe([SOUND_H100, *(varied(replies=replies) for replies, _ in SICK)])
    listing = tmp_path / "list.json"
    listing.write_text(json.dumps(machine.to_dict()))
    for source in (None, gpufacts.save_snapshot(machine, tmp_path / "node.json"), listing):
        findings = sorted(gpufacts.check(source).findings, key=lambda finding: finding.gpu_index)
        assert brief(findings) == [expected for _, expected in SICK]
        assert [finding.gpu_index for finding in findings] == list(range(1, len(SICK) + 1))


def test_a_sound_machine_passes_every_rule_that_needs_one_sample(probe):
    probe([SOUND_H100] * 2, files={"dev/kmsg": "6,1,5,-;NVRM: loading NVIDIA UNIX"})
    (health,) = gpufacts.check(expect_gpus=2).machines
    assert (health.verdict, health.gpu_count) == ("passed", 2)
    assert [rule.rule for rule in health.not_checked] == ["pcie_replays", "nvlink_errors"]
    assert len(health.passed) == 16


@pytest.mark.parametrize(
    "gpus",
    [
        [varied(replies={REASONS: 0x1, "CurrPcieLinkGeneration": 1})],
        [varied(replies={REASONS: 0x4 | 0x2})],
        [varied(replies={"RemappedRows.1": 3, "PcieReplayCounter": 80, "NvLinkErrors.crc": 9999})],
        [varied(replies=PAGES | {"RetiredPages:0": 62})],
        [varied(replies={"nvlinks": [], "GpuFabricInfo.state": 0, "VirtualizationMode": 1})],
        [varied(replies={"GpuFabricInfo.healthMask": 0b1_10_10_10_10})],
        [varied(RTX_2060, {"CurrPcieLinkWidth": 8})],
        [varied(A100_PCIE, {"CurrPcieLinkWidth": 8, "nvlinks": []})] * 2,
        [SOUND_H100, varied(replies={"nvlinks": [], "MigMode.0": 1})],
        [replace(varied(replies={"CurrPcieLinkWidth": 1}), name="NVIDIA GH200 480GB", device_id=0)],
    ],
    ids=["idle", "power cap", "old errors", "old pages", "one GPU of a board", "sound fabric",
         "desktop x8", "cards with no bridge", "MIG turns NVLinks off", "superchip"],
)  # fmt: skip
def test_no_false_alarm(gpus):
    assert gpufacts.check(interpret(describe(gpus))).findings == ()


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ([varied(replies={"CurrPcieLinkWidth": 8})], "pcie_width fault reseat"),
        ([varied(A100_PCIE, {"CurrPcieLinkWidth": 4})], "pcie_width fault reseat"),
        (
            [varied(A100_PCIE, {"CurrPcieLinkWidth": 4, "MaxPcieLinkWidth": 4})],
            "pcie_width fault reseat",
        ),
        ([varied(RTX_2060, {"CurrPcieLinkWidth": 4})], "pcie_width warning reseat"),
        ([varied(RTX_2060, {REASONS: 0x20})], "thermal_slowdown warning inspect"),
        (
            [varied(replies={"nvlinks": [NVSWITCH] * 6, "VirtualizationMode": 1})],
            "nvlinks warning reseat",
        ),
    ],
)
def test_the_product_decides_how_bad_it_is(gpus, expected):
    assert brief(gpufacts.check(interpret(describe(gpus))).findings) == [expected]


def test_what_the_driver_refuses_is_not_checked_and_says_why(probe):
    faults = {"nvml.devices.1.RemappedRows.1": 4, "nvml.devices.0.InforomValid": 3}
    health = probe([SOUND_H100] * 2, faults=faults).health
    missed = {rule.rule: (rule.reason, rule.gpu_indices) for rule in health.not_checked}
    assert missed["row_remap"] == ("it needs root", (1,))
    assert missed["corrupt_inforom"] == ("not supported by this GPU or driver", (0,))
    assert not missed.keys() & set(health.passed)


def test_the_real_h100_in_a_virtual_machine_is_sound(recordings):
    for name in ("nvidia-smi.txt", "nvidia-smi.xml"):
        (health,) = gpufacts.check(recordings / "h100" / name).machines
        assert (health.verdict, len(health.passed)) == ("passed", 11)


@pytest.mark.parametrize(("kmsg", "reason"), [(None, "is not available"), (os.devnull, "is empty")])
def test_the_real_h100s_replies_in_a_container_are_sound(probe, recordings, kmsg, reason):
    """It has no fabric, and calls NVLink and retired pages not supported."""
    raw = json.loads((recordings / "h100/snapshot.json").read_text())["raw"]
    replies = {key: n for key, n in SOUND_H100.nvml.items() if "nvlink" not in key.lower()}
    no_fabric = {"GpuFabricInfo.state": 0, "GpuFabricInfo.healthSummary": 0}
    raw["nvml"]["devices"]["0"] |= replies | no_fabric
    probe(raw, files={".dockerenv": ""})
    if kmsg:
        os.symlink(kmsg, f"{os.environ['GPUFACTS_SYSROOT']}/dev/kmsg")
    (health,) = gpufacts.check(expect_gpus=1).machines
    missed = {rule.rule: rule.reason for rule in health.not_checked}
    assert (health.verdict, reason in missed.pop("xid")) == ("passed", True)
    assert list(missed) == ["fabric", "nvlinks", "pcie_replays", "nvlink_errors"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        # Driver 610 renamed these.
        (
            "GPU Power Readings\n GPU Ceiling Power Limit\n  Current Power Limit : 200.00 W\n"
            "  Default Power Limit : 250.00 W",
            "power_limit warning inspect",
        ),
        (
            "Temperature\n GPU Current Temp : 91.25 C\n GPU Current T.Limit Temp : -3.25 C\n"
            " GPU Slowdown T.Limit Temp Specification : -2 C",
            "temperature fault inspect",
        ),
        (
            "Fan Speed : N/A\nMIG Device\n ECC Errors\n  Volatile\n   SRAM Uncorrectable : 1",
            "uncorrectable_ecc fault reset",
        ),
    ],
)
def test_sections_that_the_recording_lacks(tmp_path, lines, expected):
    (tmp_path / "q.txt").write_text(f"GPU 00000000:01:00.0\n{indent(lines, '  ')}\n")
    assert brief(gpufacts.check(tmp_path / "q.txt").findings) == [expected]


def test_either_flag_of_a_pending_retirement_counts(recordings, tmp_path):
    text = (recordings / "h100/nvidia-smi.xml").read_text()
    text = text.replace("N/A</pending_blacklist", "Yes</pending_blacklist")
    (tmp_path / "q.xml").write_text(text.replace("N/A</pending_retire", "No</pending_retire"))
    assert brief(gpufacts.check(tmp_path / "q.xml").findings) == ["retired_pages fault reset"]


def test_a_snapshot_of_the_first_release_has_its_new_checks_not_checked(recordings):
    (health,) = gpufacts.check(recordings / "h100" / "snapshot.json").machines
    assert (health.findings, health.passed) == ((), ("power_limit", "pcie_width"))
    assert {"row_remap", "hardware_slowdown", "xid"} <= {rule.rule for rule in health.not_checked}


@pytest.mark.parametrize(
    ("label", "tag", "value", "rule"),
    [
        ("Remapping Failure Occurred", "remapped_row_failure", "Yes", "row_remap"),
        ("DRAM Uncorrectable", "dram_uncorrectable", "2", "uncorrectable_ecc"),
        ("SRAM Uncorrectable SEC-DED", "sram_uncorrectable_secded", "1", "uncorrectable_ecc"),
        ("SRAM Threshold Exceeded", "sram_threshold_exceeded", "Yes", "sram_threshold"),
        ("TPC Repair Pending", "tpc_repair_pending", "Yes", "repair_pending"),
        ("Unrepairable Memory", "unrepairable_memory", "Yes", "unrepairable_memory"),
        ("GPU Recovery Action", "gpu_recovery_action", "Drain and Reset", "recovery_action"),
        ("GPU Recovery Action", "gpu_recovery_action", "A New Action", "recovery_action"),
        ("State", "state", "Not Started", "fabric"),
        ("State", "state", "A New State", "fabric"),
        ("GPU Current Temp", "gpu_temp", "104 C", "temperature"),
        ("Bandwidth", "bandwidth", "Degraded", "fabric"),
        ("Route Unhealthy", "route_unhealthy", "True", "fabric"),
        ("Incorrect Configuration", "incorrect_configuration", "No Partition", "fabric"),
        ("Summary", "summary", "Unhealthy", "fabric"),
        (
            "HW Power Brake Slowdown",
            "clocks_event_reason_hw_power_brake_slowdown",
            "Active",
            "hardware_slowdown",
        ),
        ("GPU T.Limit Temp", "gpu_temp_tlimit", "-4 C", "temperature"),
        ("GPU Current Temp", "gpu_temp", "GPU requires reset", "lost_gpu"),
        ("Product Brand", "product_brand", "GPU requires reset", "lost_gpu"),
        ("DRAM Correctable", "dram_correctable", "123456", None),
        ("Bandwidth", "bandwidth", "Full", None),
        ("Incorrect Configuration", "incorrect_configuration", "None", None),
    ],
)
def test_the_same_from_nvidia_smi(recordings, tmp_path, label, tag, value, rule):
    for ending, pattern in (("txt", rf"(?m)^( +{label} +: ).*"), ("xml", rf"(<{tag}>)[^<]*")):
        text = (recordings / f"h100/nvidia-smi.{ending}").read_text()
        text, changes = re.subn(pattern, rf"\g<1>{value}", text, count=1)
        (tmp_path / "saved").write_text(text)
        faults = gpufacts.check(tmp_path / "saved").faults
        assert (changes, [fault.rule for fault in faults]) == (1, [rule] if rule else [])


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("a10-remap-pending.q.txt", [(0, "row_remap")]),
        ("h100x8-power-brake.q.txt", [(index, "hardware_slowdown") for index in range(8)]),
        ("retired-pages.q.txt", [(index, "retired_pages") for index in (0, 1, 3, 5, 7)]),
        ("nvlink-down.txt", [(6, "nvlinks")]),
        ("dmesg-xid-119.log", [(None, "xid")]),
        ("a100-nvlink-status.txt", []),
        ("h200.q.txt", []),
        ("h200.table.txt", []),
    ],
)
def test_public_output(third_party, name, faults):
    report = gpufacts.check(third_party(f"health/{name}"))
    assert [(finding.gpu_index, finding.rule) for finding in report.findings] == faults


def test_no_sound_public_machine_has_a_fault(third_party):
    files = [file for file in third_party("nvidia-smi").iterdir() if file.suffix != ".md"]
    assert files and [file.name for file in files if gpufacts.check(file).faults] == []


def sample(time, **counts):
    raw = describe([varied(replies=counts)] * 2)
    return interpret(raw | {"hostname": "node", "observed_at": f"2026-01-01T00:{time}Z"})


@pytest.mark.parametrize(
    ("time", "counts", "expected"),
    [
        # DCGM allows a Gen5 x16 link 31 replays a minute.
        ("02:00", {"PcieReplayCounter": 62}, []),
        ("02:00", {"PcieReplayCounter": 63}, ["pcie_replays warning reseat"]),
        ("00:01", {"PcieReplayCounter": 2}, []),
        ("00:10", {"NvLinkErrors.crc": 999}, []),
        ("00:10", {"NvLinkErrors.crc": 1000}, ["nvlink_errors fault reseat"]),
        ("00:10", {"NvLinkErrors.recovery": 1}, ["nvlink_errors fault reseat"]),
        ("00:10", {"NvLinkErrors.replay": 1}, ["nvlink_errors fault reseat"]),
    ],
)
def test_link_errors_are_rates_between_two_samples(time, counts, expected):
    (health,) = gpufacts.check([sample(time, **counts), sample("00:00")]).machines
    assert brief(health.findings) == expected * 2
    assert [rule.rule for rule in health.not_checked] == ["xid"]


def test_a_counter_that_was_reset_gives_no_rate():
    (health,) = gpufacts.check([sample("00:00", PcieReplayCounter=9), sample("01:00")]).machines
    assert "pcie_replays" in [rule.rule for rule in health.not_checked]


def test_two_samples_in_one_file_give_a_rate(recordings, tmp_path):
    first = (recordings / "h100/nvidia-smi.txt").read_text()
    later = re.sub("(Replays Since Reset +: )2", r"\g<1>502", first.replace("09:09:", "09:14:"))
    (tmp_path / "loop.txt").write_text(first + later)
    (finding,) = gpufacts.check(tmp_path / "loop.txt").findings
    assert finding.cause == "100 PCIe replays a minute, over the limit of 31"


def test_an_interval_takes_the_second_sample_here(probe):
    probe([SOUND_H100] * 2)
    assert {"pcie_replays", "nvlink_errors"} <= set(gpufacts.check(interval_s=1).machines[0].passed)


@pytest.mark.parametrize(("failed", "severity"), [(0, "warning"), (1, "fault")])
def test_a_recovery_on_blackwell_is_a_fault_only_if_it_failed(failed, severity):
    b200 = replace(SOUND_H100, name="NVIDIA B200", capability=(10, 0), device_id=0)
    samples = []
    for minute in (0, 1):
        counts = {"NvLinkErrors.recovery": minute, "NvLinkErrors.failed_recovery": minute * failed}
        time = {"observed_at": f"2026-01-01T00:0{minute}:00Z"}
        samples.append(interpret(describe([varied(b200, counts)]) | time))
    assert brief(gpufacts.check(samples).findings) == [f"nvlink_errors {severity} reseat"]


def test_the_manual_lists_every_rule_with_its_source(request):
    manual = (request.config.rootpath / "docs/check.md").read_text()
    rows = {row.split("`")[1]: row for row in manual.splitlines() if row.startswith("| `")}
    assert [rule.name for rule in RULES if rule.source not in rows.get(rule.name, "")] == []


def test_a_csv_of_clock_reasons_alone_is_checked(cli):
    csv = "index, clocks_throttle_reasons.hw_thermal_slowdown\n0, Not Active\n1, Active\n"
    assert cli("check", "-", stdin=csv).stdout.startswith("GPU 1: a hardware thermal")
