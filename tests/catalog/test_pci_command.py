"""gpufacts pci and identify_pci."""

import csv
import json
import shutil
import subprocess

import pytest

import gpufacts
from gpufacts._catalog.pci import pci_entries

RUST_MAIN = """
mod gpus;
fn main() {
    for id in 0..=u16::MAX {
        if let Some(gpu) = gpus::nvidia_gpu(id) {
            let cc = gpu.compute_capability.map_or(String::new(), |(a, b)| format!("{}.{}", a, b));
            println!("0x{:04x},{},{},{}", id, gpu.chip.unwrap_or(""),
                gpu.generation.unwrap_or(""), cc);
        }
    }
}
"""


@pytest.fixture
def bus(tmp_path, monkeypatch):
    """Adds a made-up function to an empty PCI bus."""
    folder = tmp_path / "sys/bus/pci/devices"
    folder.mkdir(parents=True)
    monkeypatch.setenv("GPUFACTS_SYSROOT", str(tmp_path))

    def add(address, **files):
        (folder / address).mkdir()
        for name, number in ({"vendor": 0x10DE} | files).items():
            (folder / address / name).write_text(f"0x{number:04x}\n")

    return add


@pytest.mark.parametrize("id", [0x2330, 0x233010DE, "2330", "10de:2330"])
def test_identify_pci(id):
    device = gpufacts.identify_pci(id)
    assert (str(device.id), device.chip, device.compute_capability) == (
        "10de:2330",
        "GH100",
        (9, 0),
    )


@pytest.mark.parametrize("id", ["H100", "", -1, 2**40, True, None])
def test_identify_pci_refuses_what_is_no_id(id):
    with pytest.raises(gpufacts.InputError, match="is not a PCI ID"):
        gpufacts.identify_pci(id)


def test_table(cli):
    result = cli("pci", "10de:2330", "0x22a3", "10de:26b9:10de:18a0", "1140")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert lines[2:5] == [
        "10de:2330 GH100 Hopper 9.0 NVIDIA H100 80GB HBM3",
        "10de:22a3 - - - not a GPU (NVSwitch)",
        "10de:26b9 AD102 Ada Lovelace 8.9 NVIDIA GeForce RTX 3060 (vGPU)",
    ]
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_json_names_a_product_only_where_one_fits(cli):
    document = json.loads(cli("pci", "--json", "0x25B610DE", "10de:25b6:10de:157e").stdout)
    assert document["format"] == 1
    assert [(entry["compute_capability"], entry["product"]) for entry in document["devices"]] == [
        ("8.6", None),
        ("8.6", "NVIDIA A2"),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["10de:2332"], "not in the table"),
        (["8086:46a6"], "Intel"),
        (["h100"], "gpufacts info"),
        (["--all", "2330"], "not both"),
        (["--all", "--json", "--format", "csv"], "not both"),
        (["--all", "-o", "table.xlsx"], "End the name"),
    ],
)
def test_bad_input(cli, arguments, words):
    result = cli("pci", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in " ".join(result.stderr.split())


def test_lists_this_machine(cli, bus):
    bus("0000:00:02.0", vendor=0x8086, device=0x2330)
    bus("0000:01:00.0", device=0x25B6, subsystem_vendor=0x10DE, subsystem_device=0x157E)
    bus("0000:01:00.1", device=0x2291)
    bus("0000:02:00.0", device=0xFFF0)
    entries = json.loads(cli("pci", "--json").stdout)["devices"]
    assert [(entry["address"], entry["is_gpu"], entry["product"]) for entry in entries] == [
        ("0000:01:00.0", True, "NVIDIA A2"),
        ("0000:01:00.1", False, None),
        ("0000:02:00.0", None, None),
    ]
    assert "not in the table" in cli("pci").stdout


def test_an_empty_bus_is_an_answer_and_a_missing_one_is_not(cli, bus, tmp_path):
    result = cli("pci")
    assert (result.exit_code, result.stdout[:16]) == (0, "No NVIDIA device")
    shutil.rmtree(tmp_path / "sys")
    assert cli("pci").exit_code == 3


def test_an_id_from_the_users_own_file(cli_process, tmp_path):
    own = tmp_path / "own.toml"
    own.write_text(
        '[[gpu]]\nname = "Made-up X1"\nchip = "GH100"\ncompute_capability = "9.0"\n'
        'pci_ids = ["10de:fff0"]\n'
    )
    result = cli_process("pci", "--json", "10de:fff0", env={"GPUFACTS_CATALOG": str(own)})
    (entry,) = json.loads(result.stdout)["devices"]
    assert (entry["product"], entry["chip"]) == ("Made-up X1", "GH100")


def test_the_catalog_agrees_with_the_table_on_every_id():
    gpus = [device for device in pci_entries() if device.compute_capability]
    assert len(gpus) > 1000
    for device in gpus:
        gpu = gpufacts.lookup(str(device.id))
        assert (gpu.chip, gpu.compute_capability) == (device.chip, device.compute_capability)


def test_json_and_csv_exports_hold_the_whole_table(cli, tmp_path):
    cli("pci", "--all", "-o", tmp_path / "table.csv")
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    entries = json.loads(cli("pci", "--all", "--json").stdout)["devices"]
    assert len(rows) == len(pci_entries()) > 1900
    assert [(row["id"], row["compute_capability"] or None) for row in rows] == [
        (entry["id"], entry["compute_capability"]) for entry in entries
    ]
    t4 = next(row for row in rows if row["device_id"] == "0x1eb8")
    assert (t4["is_gpu"], t4["compute_capability"], t4["names"]) == ("true", "7.5", "Tesla T4")


def test_the_rust_compiles_and_answers_as_the_table_does(cli, need, tmp_path):
    rustc = need(shutil.which("rustc"), "rustc")
    cli("pci", "--all", "-o", tmp_path / "gpus.rs")
    (tmp_path / "main.rs").write_text(RUST_MAIN)
    subprocess.run([rustc, "-D", "warnings", "main.rs"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "main"], text=True).splitlines()
    rows = csv.DictReader(cli("pci", "--all", "--format", "csv").stdout.splitlines())
    assert "0x2330,GH100,Hopper,9.0" in printed
    assert printed == [
        "{device_id},{chip},{generation},{compute_capability}".format(**row)
        for row in rows
        if row["is_gpu"] == "true"
    ]


def test_csv_is_asked_for_as_in_other_commands(cli):
    assert cli("pci", "2330", "--csv").stdout.splitlines()[1].startswith("10de:2330,0x2330,")
    assert cli("pci", "2330", "--csv", "--json").exit_code == 2
