"""`gpufacts check`: its statuses, its report and the site's policy."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.standin import use_standin
from support.standin_machines import SOUND_H100

import gpufacts

EXAMPLES = Path(__file__).parents[2] / "examples" / "health"
SOUND = [SOUND_H100] * 8
SICK = [*SOUND[:3], replace(SOUND_H100, nvml=SOUND_H100.nvml | {"RemappedRows.2": 1}), *SOUND[4:]]
REASON = "GPU 3 (0000:04:00.0): a row remap is pending"


def test_a_fault_exits_1_and_the_first_line_is_the_reason(probe, cli):
    probe(SICK)
    result = cli("check")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, REASON)
    assert result.stdout == f"{gpufacts.check()}\n"
    assert json.loads(cli("check", "--json").stdout) == gpufacts.check().to_dict()


def test_list_and_fleet_show_the_same_finding(probe, cli, tmp_path):
    path = gpufacts.save_snapshot(probe(SICK), tmp_path / "node.json")
    listing, fleet = cli("list"), cli("fleet", path)
    assert (listing.exit_code, REASON in listing.stdout) == (0, True)
    assert (fleet.exit_code, "a row remap is pending" in " ".join(fleet.stdout.split())) == (
        1,
        True,
    )


@pytest.mark.parametrize(
    ("options", "arguments", "status", "start"),
    [
        ({}, ["--expect-gpus", 2], 0, "No fault found in 2 GPUs"),
        ({}, ["--expect-gpus", 8], 1, "2 GPUs found, 8 expected"),
        ({"env": {"CUDA_VISIBLE_DEVICES": ""}}, ["--expect-gpus", 2], 0, "No fault found"),
        ({"faults": {"nvml.init": 18}}, [], 1, "Version mismatch"),
        ({"faults": {"nvml.devices.1.handle": 15}}, [], 1, "GPU 1 of nvidia-smi"),
        ({"faults": {"nvml.devices.1.RemappedRows.1": "crash"}}, [], 1, "The driver crashed"),
        ({"libraries": ["cuda"]}, [], 1, "NVML cannot be loaded"),
    ],
)
def test_problems_and_the_count(probe, cli, options, arguments, status, start):
    probe(SOUND[:2], **options)
    result = cli("check", *arguments)
    assert (result.exit_code, result.stdout[: len(start)]) == (status, start)


def test_mig_slices_are_not_counted_and_no_gpu_is_no_pass(probe, cli):
    part = replace(SOUND_H100, name=f"{SOUND_H100.name} MIG 3g.40gb", sm_count=60, nvml={})
    probe([replace(SOUND_H100, slices=(part, part))])
    assert cli("check", "--expect-gpus", 1).exit_code == 0
    probe([], libraries=[])
    assert cli("check").exit_code == 3
    assert cli("check", "--expect-gpus", 1).exit_code == 1
    assert cli("check", "-", stdin="No devices were found\n").exit_code == 1
    probe([SOUND_H100], faults={"nvml.init": 9, "cuda.init": 100})
    assert cli("check").exit_code == 1


def test_a_file_with_nothing_to_check_is_not_called_healthy(cli):
    result = cli("check", "-", "--json", stdin="name\nNVIDIA L4\n")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (0, "not checked")


def test_of_several_machines_the_sick_one_is_named_first(probe, cli, tmp_path):
    for host, gpus in (("a", SOUND), ("b", SICK), ("c", SOUND)):
        gpufacts.save_snapshot(probe(gpus, env={"SLURMD_NODENAME": host}), f"{tmp_path}/nodes/")
    outputs = ["-o", tmp_path / "nodes/report.json", "-o", tmp_path / "nodes/report.prom"]
    for _ in range(2):
        assert cli("check", tmp_path / "nodes", *outputs).stdout.startswith(f"b: {REASON}\n")


@pytest.mark.parametrize(
    "arguments",
    [["--expect-gpus", 0], ["--interval", "nan"], ["n.csv", "--interval", 5], ["missing.json"],
     ["--timeout", 0], ["--ignore", ""], ["--since", "soon"], ["-o", "out.xml"],
     ["n.json", "-o", "n.json"]],
)  # fmt: skip
def test_bad_input_is_not_a_verdict(cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    for name in ("n.csv", "n.json"):
        (tmp_path / name).write_text("name\nNVIDIA L4\n")
    assert cli("check", *arguments).exit_code == 2


def test_a_stray_file_is_named_and_hides_nothing(probe, cli, tmp_path):
    folder = tmp_path / "nodes"
    gpufacts.save_snapshot(probe(SOUND, env={"SLURMD_NODENAME": "a"}), f"{folder}/")
    (folder / "notes.txt").write_text("Ask about the fans.\n")
    for command in ("check", "fleet"):
        result = cli(command, folder)
        assert (result.exit_code, "notes.txt" in result.stdout) == (2, True)
    document = gpufacts.check(folder).to_dict()
    assert document["verdict"] == "not checked"
    assert [one["file"] for one in document["unreadable"]] == [str(folder / "notes.txt")]
    gpufacts.save_snapshot(probe(SICK, env={"SLURMD_NODENAME": "b"}), f"{folder}/")
    for command in ("check", "fleet"):
        result = cli(command, folder)
        assert (result.exit_code, "notes.txt" in result.stdout) == (1, True)
        assert "a row remap is pending" in result.stdout


@pytest.mark.parametrize("rules", [["row_remap", "xid"], ["row_remap,xid"]])
def test_an_ignored_rule_is_listed_and_neither_fails_nor_passes(probe, cli, tmp_path, rules):
    probe(SICK, env={"SLURMD_NODENAME": "n"})
    result = cli("check", *(f"--ignore={rule}" for rule in rules), "-o", tmp_path / "n.prom")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "Ignored: row_remap and xid.")
    assert 'gpufacts_check_ignored{machine="n",rule="xid"} 1' in (tmp_path / "n.prom").read_text()
    (machine,) = gpufacts.check(ignore=rules).to_dict()["machines"]
    assert (machine["ignored"], machine["findings"]) == (["row_remap", "xid"], [])
    assert "row_remap" not in machine["passed"]
    assert "xid" not in [rule["rule"] for rule in machine["not_checked"]]


@pytest.mark.parametrize("command", ["check", "fleet"])
@pytest.mark.parametrize(
    ("typed", "hint"),
    [("row-remap", "row_remap"), ("ECC", "uncorrectable_ecc"), ("?", "The rules are")],
)
def test_a_misspelled_rule_is_refused_with_a_hint(cli, command, typed, hint):
    result = cli(command, EXAMPLES / "made-up-node.csv", "--ignore", typed)
    assert (result.exit_code, hint in " ".join(result.stderr.split())) == (2, True)


@pytest.mark.parametrize("command", ["check", "fleet"])
@pytest.mark.parametrize(("since", "status"), [("2026-07-02", 1), ("2026-07-05", 0)])
def test_since_leaves_out_an_old_xid(cli, command, since, status):
    log = "2026-07-03T21:14:02+0000 n1 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=a\n"
    assert cli(command, "-", "--since", since, stdin=log).exit_code == status


def test_the_timeout_decides_when_a_driver_has_hung(cli, monkeypatch, tmp_path):
    use_standin(monkeypatch, tmp_path, SOUND[:1], faults={"cuda.init": "hang"})
    result = cli("check", "--timeout", 2)
    assert (result.exit_code, "after 2 s" in result.stdout) == (1, True)


def test_commands_name_the_real_gpu_and_its_default_limit():
    report = gpufacts.check(EXAMPLES / "made-up-node.csv")
    reset, restore = (finding.remedy for finding in report.findings)
    assert "`sudo nvidia-smi -r -i 0000:3b:00.0`" in reset
    assert "`sudo nvidia-smi -i 0000:4c:00.0 -pl 700`" in restore


def test_a_gpu_with_no_address_is_named_by_its_index(cli):
    csv = "index, name, remapped_rows.pending\n0, NVIDIA L4, No\n1, NVIDIA L4, Yes\n"
    assert "`sudo nvidia-smi -r -i 1`" in cli("check", "-", stdin=csv).stdout


def test_what_was_not_checked_is_one_line_unless_asked_for(probe, cli):
    probe(SOUND[:4], faults={"nvml.devices.3.handle": 15})
    brief, full = cli("check").stdout, cli("check", "--details").stdout
    assert brief.splitlines()[-1].startswith("Not checked: Xid errors and ")
    assert "row remaps" not in brief
    assert (full.count("on GPU 3"), "row remaps" in full) == (1, True)


def test_list_numbers_its_findings_as_its_table_does(probe, cli):
    probe(SICK, env={"CUDA_VISIBLE_DEVICES": "6,3"})
    assert "GPU 1 (0000:04:00.0): a row remap" in cli("list").stdout
