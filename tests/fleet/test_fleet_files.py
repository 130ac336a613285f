"""Which files are which machine, what changed, and the command's outputs."""

import csv
import io
import json
import multiprocessing
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.fleets import eight, figures, varied, write_nodes, write_snapshot
from support.standin_machines import H100, SOUND_H100

from gpufacts import fleet, load_machine
from gpufacts._health.fleet.views.text import host_list

EXAMPLES = Path(__file__).parents[2] / "examples" / "fleet"


def words(text):
    return " ".join(text.split())


def changes(result):
    (past,) = result.histories
    return [
        (change.kind, change.before, change.after)
        for change in past.changes
        if change.kind != "fault"
    ]


def write_smi(path, *, board=1, driver="580.65.06", lanes=16, count=8):
    """Made up, in the form of `nvidia-smi --query-gpu=... --format=csv`."""
    rows = [
        f"NVIDIA H100 80GB HBM3, GPU-{board:08x}-0000-0000-0000-{n + 1:012x}, {driver}, "
        f"81559 MiB, {lanes}"
        for n in range(count)
    ]
    header = "name, uuid, driver_version, memory.total [MiB], pcie.link.width.current"
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join([header, *rows, ""]))
    return path


def test_a_driver_update_is_a_change_and_no_fault(tmp_path, cli):
    old = write_snapshot(
        tmp_path, "a", file="1.json", driver_version="570.86.15", cuda_version=12080
    )
    new = write_snapshot(tmp_path, "a", file="2.json", day=2)
    result = fleet([new, old])
    assert changes(result) == [
        ("driver_version", "570.86.15", "580.65.06"),
        ("cuda_driver_version", "12.8", "13.0"),
    ]
    assert (result.findings, result.gpu_count) == ((), 8)
    assert "driver 570.86.15 -> 580.65.06" in cli("fleet", old, new).stdout


@pytest.mark.parametrize(
    ("after", "change"),
    [
        ({"gpus": [H100] * 7}, ("gpu", "H100 80GB HBM3", None)),
        ({"gpus": [varied(CurrPcieLinkWidth=8)] * 8}, ("pcie_lanes_current", 16, 8)),
        ({"measured": [figures(dram=2750)] * 8}, ("dram_read", 3100, 2750)),
    ],
)
def test_a_change_for_the_worse_stands_out(tmp_path, after, change):
    write_snapshot(tmp_path, "a", file="1.json", measured=[figures()] * 8)
    write_snapshot(tmp_path, "a", file="2.json", day=2, **after)
    result = fleet(tmp_path)
    assert (set(changes(result)), result.outliers) == ({change}, ("a",))


def test_only_a_hosts_newest_file_meets_its_peers(tmp_path):
    write_nodes(tmp_path, 3)
    write_snapshot(tmp_path, "a", eight(3, varied(MaxPcieLinkGeneration=4)), file="z.json")
    write_snapshot(tmp_path, "a", day=2)
    result = fleet(tmp_path)
    assert (result.findings, len(result.machines)) == ((), 4)


def test_a_copy_of_an_older_file_is_no_second_machine(tmp_path):
    for file, day in (("old/a.json", 1), ("backup/a.json", 1), ("new/a.json", 2)):
        write_snapshot(tmp_path, "a", file=file, day=day)
    assert [one.file for one in fleet(tmp_path).machines] == [str(tmp_path / "new/a.json")]


def test_a_later_snapshot_keeps_the_measurements(tmp_path):
    measured = [figures(), figures(dram=2000)]
    write_snapshot(tmp_path, "a", [H100] * 2, file="measured.json", measured=measured)
    write_snapshot(tmp_path, "a", [H100] * 2, day=2)
    assert fleet(tmp_path).outliers == ("a",)


def test_one_host_name_with_no_gpu_in_common_is_two_machines_and_their_differences(tmp_path):
    narrow = [varied(CurrPcieLinkWidth=8)]
    old = write_snapshot(tmp_path, "ubuntu", narrow, file="z.json", board="old")
    write_snapshot(tmp_path, "ubuntu", [H100], day=2)
    result = fleet(tmp_path)
    assert (len(result.machines), result.outliers) == (2, (str(old),))
    assert [kind for kind, _, _ in changes(result)] == ["uuid", "pcie_lanes_current"]
    assert "from different machines, or from one machine at different times" in result.notes[0]


def test_a_replaced_gpu(tmp_path):
    write_snapshot(tmp_path, "a", [H100] * 2, file="old.json")
    new = write_snapshot(tmp_path, "a", [H100] * 2, day=2)
    uuid = load_machine(new).gpus[1].uuid[4:12]
    new.write_text(new.read_text().replace(uuid, "0" * 8))
    result = fleet(tmp_path)
    assert (len(result.machines), [kind for kind, _, _ in changes(result)]) == (1, ["uuid"])


def test_dated_nvidia_smi_files_of_one_gpu_are_one_machine(tmp_path, recordings):
    text = (recordings / "h100" / "nvidia-smi.xml").read_text()
    for name, month in (("c", " Jan "), ("a", " Mar "), ("b", " Feb ")):
        (tmp_path / f"{name}.xml").write_text(text.replace(" Jan ", month))
    result = fleet(tmp_path)
    assert ([one.name for one in result.machines], result.gpu_count) == (["a"], 1)
    assert result.histories[0].before_file == str(tmp_path / "b.xml")


def test_files_with_nothing_to_identify_them_are_never_merged(tmp_path):
    for name in ("node1.csv", "node1.txt"):
        (tmp_path / name).write_text("index, name\n0, NVIDIA H100 80GB HBM3\n")
    assert len(fleet(tmp_path).machines) == 2


def test_machines_and_files_can_be_mixed(tmp_path):
    write_nodes(tmp_path / "saved", 3, [H100])
    odd = load_machine(write_snapshot(tmp_path, "odd", [varied(CurrPcieLinkWidth=8)]))
    result = fleet([tmp_path / "saved", odd, replace(odd, hostname=None, file=None, gpus=())])
    assert [one.name for one in result.machines][3:] == ["odd", "argument 3"]
    assert (result.outliers, fleet(odd).gpu_count) == (("odd",), 1)


@pytest.mark.parametrize("report", ["report.csv", "report.json", "report.html"])
def test_its_own_report_in_the_folder_is_not_a_machine(tmp_path, cli, report):
    write_nodes(tmp_path, 3, [H100])
    first, second = (cli("fleet", tmp_path, "-o", tmp_path / report) for _ in range(2))
    assert (first.exit_code, second.exit_code, second.stdout) == (0, 0, first.stdout)


def test_a_report_redirected_into_the_folder_is_not_a_machine(tmp_path):
    write_nodes(tmp_path, 3, [H100])
    for name in ("monday.txt", "tuesday.txt"):
        with open(tmp_path / name, "w") as report:
            command = [sys.executable, "-m", "gpufacts", "fleet", tmp_path]
            assert subprocess.run(command, stdout=report).returncode == 0


def test_a_report_whose_totals_are_upper_limits_is_not_a_machine(tmp_path):
    for pod in ("a", "b"):
        write_snapshot(tmp_path, pod, [H100], board="node1")
    (tmp_path / "report.txt").write_text(str(fleet(tmp_path)))
    assert fleet(tmp_path).unreadable == ()


def test_the_result_prints_and_serialises_as_the_command_does(cli):
    result = fleet(EXAMPLES)
    assert f"{result}\n" == cli("fleet", EXAMPLES).stdout
    assert result.to_dict() == json.loads(cli("fleet", EXAMPLES, "--json").stdout)


def test_csv_sends_its_notes_to_standard_error(tmp_path, cli):
    for number in range(3):
        write_smi(tmp_path / f"node{number}.csv")
    result = cli("fleet", tmp_path, "--csv")
    assert len(result.stdout.splitlines()) == 1 + 3 * 8
    assert "share GPU UUIDs" in words(result.stderr)
    assert "Not checked. On every machine: speed" in words(result.stderr)


def test_clones_with_one_host_name_are_not_merged(tmp_path):
    files = [write_snapshot(tmp_path, "ubuntu", file=f"{n}.json", board=f"b{n}") for n in range(3)]
    assert [node.name for node in fleet(tmp_path).machines] == list(map(str, files))


def test_a_file_given_twice_counts_once(tmp_path):
    result = fleet([write_snapshot(tmp_path, "a"), tmp_path])
    assert (len(result.machines), result.histories) == (1, ())


def test_snapshots_and_nvidia_smi_files_are_peers(tmp_path):
    write_nodes(tmp_path, 3)
    write_smi(tmp_path / "node004.csv", board=4)
    write_smi(tmp_path / "node005.csv", board=5, lanes=8)
    result = fleet(tmp_path)
    assert (len(result.groups), len(result.machines), result.outliers) == (1, 5, ("node005",))


def test_nvidia_smi_files_of_one_name_in_a_folder_for_each_host(tmp_path):
    for board in (1, 2):
        write_smi(tmp_path / f"node{board}" / "smi.csv", board=board)
    assert len(fleet(tmp_path).machines) == 2


def test_two_nvidia_smi_files_of_one_machine(tmp_path):
    os.utime(write_smi(tmp_path / "before.csv", driver="570.86.15"), (1, 1))
    write_smi(tmp_path / "after.csv")
    assert changes(fleet(tmp_path)) == [("driver_version", "570.86.15", "580.65.06")]


def test_scrubbed_uuids_do_not_join_different_products(tmp_path):
    text = write_smi(tmp_path / "a.csv").read_text()
    (tmp_path / "b.csv").write_text(text.replace("H100 80GB HBM3", "H200"))
    assert (len(fleet(tmp_path).machines), fleet(tmp_path).histories) == (2, ())


def test_real_nvidia_smi_files(third_party, tmp_path):
    result = fleet(third_party("nvidia-smi"))
    assert result.unreadable == ()
    text = third_party("nvidia-smi/h100-nvl.xml").read_text()
    for number in range(4):
        (tmp_path / f"node{number}.xml").write_text(text)
    (tmp_path / "node4.xml").write_text(re.sub(r"(<current_link_width>)16x", r"\g<1>8x", text))
    assert fleet(tmp_path).outliers == ("node4",)


def test_unreadable_files_are_named_and_the_rest_go_on(tmp_path, cli):
    write_nodes(tmp_path, 3, [SOUND_H100] * 8)
    (tmp_path / "cut.json").write_text((tmp_path / "node001.json").read_text()[:999])
    (tmp_path / "empty.json").touch()
    (tmp_path / "noise").write_bytes(bytes(range(256)))
    (tmp_path / "dangling.json").symlink_to("nowhere")
    (tmp_path / ".gpufacts-draft.tmp").write_text("{")
    os.mkfifo(tmp_path / "pipe")
    result = cli("fleet", tmp_path, tmp_path / "missing.json")
    assert result.exit_code == 2
    assert "3 machines, 24 GPUs: none stands out; 5 files could not be read" in result.stdout
    for name in ("cut.json", "empty.json", "noise", "dangling.json", "missing.json"):
        assert str(tmp_path / name) in result.stdout


def test_nothing_readable_is_bad_input(tmp_path, cli):
    result = cli("fleet", tmp_path, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "holds no snapshot" in words(result.stderr)


def test_a_large_healthy_fleet_is_a_few_lines(tmp_path, cli_process):
    write_nodes(tmp_path, 300, [SOUND_H100] * 2)
    result = cli_process("fleet", tmp_path)
    assert result.returncode == 0
    assert result.stdout.startswith("300 machines, 600 GPUs: none stands out.")
    assert len(result.stdout.splitlines()) <= 18
    write_snapshot(tmp_path, "node150", [H100])
    alone = fleet(tmp_path)
    assert fleet(tmp_path, workers=2) == alone
    # A pool's processes are daemonic, and may start none of their own.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(fleet, [tmp_path], {"workers": 2}) == alone


def test_many_machines_with_one_fault_share_a_line(tmp_path, cli):
    write_nodes(tmp_path, 20, [H100])
    write_nodes(tmp_path, 15, [H100], first=21, driver_version="570.86.15")
    assert (
        "node[021-035] (15 machines)\n    driver 570.86.15; peers have 580.65.06\n"
        in cli("fleet", tmp_path).stdout
    )


def test_host_lists():
    names = [f"n{n}.eu" for n in (*range(1, 13), 14)] + ["head", "x007"]
    assert host_list(names) == "n[1-12,14].eu, head, x007"


def test_json_and_csv(tmp_path, cli):
    write_nodes(tmp_path, 3, measured=[figures()] * 8)
    write_snapshot(tmp_path, "odd", eight(3, varied(CurrPcieLinkWidth=8)))
    document = json.loads(cli("fleet", tmp_path, "--json", "--cuda", "12.8").stdout)
    assert (document["format"], document["outliers"], document["totals"]["gpus"]) == (
        1,
        ["odd"],
        32,
    )
    assert document["findings"][0]["gpu"]["pci_address"] == "0000:04:00.0"
    assert (document["targets"]["cuda"], document["targets"]["cmake"]) == ("12.8", "90")
    result = cli("fleet", tmp_path, "--csv")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert (result.exit_code, len(rows), rows[0]["dram_read (GB/s)"]) == (1, 32, "3100.0")
    assert [(r["machine"], r["gpu"]) for r in rows if r["stands_out"] == "True"] == [("odd", "3")]


def test_names_stay_text(tmp_path, cli):
    name = "=<script>alert(1)</script>\x1b[2J"
    folder, page = tmp_path / "in", tmp_path / "fleet.html"
    write_nodes(folder, 3, [H100] * 2, measured=[figures()] * 2)
    gpus, measured = (
        [H100, replace(H100, name=name)],
        [figures(dram=900, verdict="low", reason=name)] * 2,
    )
    write_snapshot(folder, name, gpus, file="odd.json", measured=measured)
    assert "\x1b" not in cli("fleet", folder, "-o", page).stdout
    assert "<script>alert" not in page.read_text()
    assert '<rect class="odd"' in page.read_text()
    assert "\n'=<script>" in cli("fleet", folder, "--csv").stdout


def test_the_output_never_replaces_an_input(tmp_path, cli):
    path = write_smi(tmp_path / "node1.csv")
    before = path.read_text()
    assert cli("fleet", tmp_path, "-o", path).exit_code == 2
    assert path.read_text() == before


def test_the_example_fleet_has_its_planted_faults():
    assert [(one.machine, one.gpu_index, one.kind) for one in fleet(EXAMPLES).findings] == [
        ("example2", 1, "pcie_lanes_current"),
        ("example2", 3, "nvlinks_active"),
        ("example2", 1, "fault"),
        ("example4", 2, "power_limit_w"),
        ("example4", 2, "measurement"),
    ]


def test_a_gpu_that_was_sampled_five_times_is_one_gpu(tmp_path):
    uuid = "GPU-00000001-0000-4000-8000-000000000000"
    rows = (f"2026/01/01 10:00:0{n}.000, NVIDIA H100 80GB HBM3, {uuid}\n" for n in range(5))
    (tmp_path / "loop.csv").write_text("timestamp, name, uuid\n" + "".join(rows))
    assert fleet(tmp_path).gpu_count == 1


def test_a_table_with_a_host_column_is_a_machine_for_each_host(tmp_path):
    rows = (
        f"{host},0,NVIDIA H100 80GB HBM3,00000000:18:00.0,{watts}.00 W\n"
        for host, watts in (("n1", 350), ("n2", 700), ("n3", 700))
    )
    (tmp_path / "all.csv").write_text(
        "host,index,name,pci.bus_id,power.limit [W]\n" + "".join(rows)
    )
    result = fleet(tmp_path)
    assert (len(result.machines), result.outliers) == (3, ("n1",))


@pytest.mark.parametrize("name", ["nvidia-smi.xml", "nvidia-smi.txt", "nvidia-smi.csv"])
def test_a_real_h100_is_the_same_in_a_snapshot_and_in_nvidia_smi(recordings, name):
    result = fleet([recordings / "h100" / "snapshot.json", recordings / "h100" / name])
    assert (changes(result), result.findings) == ([], ())
