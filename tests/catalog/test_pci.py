"""The PCI tables, against pci.ids, the driver's list, NVIDIA's pages and real devices."""

import re

import pytest
from support.facts import facts

from gpufacts._catalog.pci import (
    chip_facts,
    named_chips,
    pci_entries,
    pci_entry,
    vgpu_devices,
)
from gpufacts._catalog.pci_device import PciId, parse_pci_id
from gpufacts._core.errors import UnknownGpuError

# Blocks of IDs, from NVIDIA's gpu-admin-tools (devid_chips.py) and envytools (pciid.rst).
BLOCKS = {
    "GF110": (0x1080, 0x109F),
    "GM107": (0x1380, 0x13BF),
    "GM204": (0x13C0, 0x13FF),
    "GP104": (0x1B80, 0x1BFF),
    "TU106": (0x1F00, 0x1F7F),
    "TU117": (0x1F80, 0x1FFF),
    "GB100": (0x2900, 0x297F),
    "GB102": (0x2980, 0x29FF),
    "GB110": (0x3180, 0x31FF),
    "GB112": (0x3200, 0x327F),
    "GB202": (0x2B80, 0x2BFF),
    "GB203": (0x2C00, 0x2C7F),
    "GB205": (0x2F00, 0x2F7F),
    "GB206": (0x2D00, 0x2D7F),
    "GB207": (0x2D80, 0x2DFF),
}


def device(text):
    return pci_entry(parse_pci_id(text))


def capabilities_by_name():
    return {
        name.lower().removeprefix("nvidia "): {
            str(facts[1]) for chip in chips if (facts := chip_facts(chip))
        }
        for name, chips in named_chips().items()
    }


@pytest.mark.parametrize(
    ("text", "chip", "generation", "capability"),
    [
        ("0x0191", "G80", "Tesla", "1.0"),
        ("0x05e7", "GT200", "Tesla", "1.3"),
        ("0x06c0", "GF100", "Fermi", "2.0"),
        ("0x1080", "GF110", "Fermi", "2.0"),
        ("0x1200", "GF114", "Fermi", "2.1"),
        ("0x118f", "GK104", "Kepler", "3.0"),
        ("0x1023", "GK110B", "Kepler", "3.5"),
        ("0x1299", "GK208B", "Kepler", "3.5"),
        ("0x102d", "GK210", "Kepler", "3.7"),
        ("0x13ad", "GM107", "Maxwell", "5.0"),
        ("0x1be0", "GP104", "Pascal", "6.1"),
        ("0x1dbe", "GV100", "Volta", "7.0"),
        ("0x20b0", "GA100", "Ampere", "8.0"),
        ("0x25ac", "GA107", "Ampere", "8.6"),
        ("0x2822", "AD106", "Ada Lovelace", "8.9"),
        ("0x2330", "GH100", "Hopper", "9.0"),
        ("0x2901", "GB100", "Blackwell", "10.0"),
        ("0x3182", "GB110", "Blackwell", "10.3"),
        ("0x2b00", "GB10B", "Blackwell", "11.0"),
        ("0x2c2c", "GB203", "Blackwell", "12.0"),
        ("0x2e12", "GB20B", "Blackwell", "12.1"),
    ],
)
def test_chip_generation_and_capability(text, chip, generation, capability):
    found = device(text)
    assert (found.is_gpu, found.chip, found.generation) == (True, chip, generation)
    assert str(found.compute_capability) == capability


@pytest.mark.parametrize(
    ("text", "chip"), [("0x0040", "NV40"), ("0x3340", "GB120"), ("0x0fa5", None)]
)
def test_a_capability_is_never_guessed(text, chip):
    found = device(text)
    assert (found.is_gpu, found.chip, found.compute_capability) == (True, chip, None)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("0x22a3", "nvswitch"),
        ("0x1af1", "nvswitch"),
        ("0x0fbc", "audio"),
        ("0x10fa", "audio"),
        ("0x1ad7", "usb"),
        ("0x22d1", "bridge"),
        ("0x22ce", "bridge"),
        ("0x05be", "bridge"),
        ("0x07f4", "storage"),
        ("0x0752", "chipset"),
    ],
)
def test_other_functions_are_not_gpus(text, function):
    found = device(text)
    assert (found.is_gpu, found.function) == (False, function)
    assert (found.chip, found.generation, found.compute_capability) == (None, None, None)


@pytest.mark.parametrize("number", [0x0000, 0x2332, 0xFFFF])
def test_an_unlisted_id_raises(number):
    with pytest.raises(UnknownGpuError, match=f"10de:{number:04x} is not in the table"):
        pci_entry(PciId(device=number))


@pytest.mark.parametrize(
    ("text", "names", "is_vgpu"),
    [
        ("10de:25b6", {"NVIDIA A16", "NVIDIA A2"}, False),
        ("10de:25b6:10de:157e", {"NVIDIA A2"}, False),
        ("10de:25b6:157e", {"NVIDIA A2"}, False),
        ("10de:25b6:1028:0001", {"NVIDIA A16", "NVIDIA A2"}, False),
        ("10de:25a0:1028:0001", {"NVIDIA GeForce RTX 3050 Ti Laptop GPU"}, False),
        ("10de:26b9", {"NVIDIA L40S"}, False),
        ("10de:26b9:10de:18a0", {"NVIDIA GeForce RTX 3060"}, True),
        ("10de:13f2:10de:1150", {"GRID M60-8Q"}, True),
    ],
)
def test_the_subsystem_chooses_the_name(text, names, is_vgpu):
    assert (set(device(text).names), device(text).is_vgpu) == (names, is_vgpu)


def test_vgpu_profiles_and_products_are_kept_apart():
    assert vgpu_devices()["NVIDIA A40-8Q"] == {0x2235}
    assert not vgpu_devices().keys() & named_chips().keys()
    assert named_chips()["NVIDIA GeForce RTX 3060"] == {"GA104", "GA106"}
    assert named_chips()["NVIDIA P106-100"] == {"GP106"}


def test_a_name_has_every_chip_sold_under_it():
    assert named_chips()["GeForce GT 630"] == {"GF108", "GK107", "GK208"}
    assert named_chips()["GeForce GT 720M"] == {"GF117", "GK208"}
    assert named_chips()["NVIDIA GeForce GTX 860M"] == {"GK104", "GM107"}
    assert named_chips()["GeForce GT 1030"] == {"GP108"}


def test_placeholders_are_no_products():
    pattern = re.compile("Device|Dev ID|Sample|GeForce GPU|NVSwitch|/")
    assert not list(filter(pattern.search, named_chips()))


@pytest.mark.parametrize(("chip", "block"), BLOCKS.items())
def test_chips_agree_with_the_published_blocks_of_ids(chip, block):
    inside = [d for d in pci_entries() if block[0] <= d.id.device <= block[1] and d.is_gpu]
    assert {d.chip for d in inside} == {chip}


def test_covers_pci_ids_from_fermi_to_blackwell(third_party):
    text = third_party("data/pci.ids").read_text()
    known = []
    for number, label in re.findall(r"^\t(\w{4})  (.*)", text, re.MULTILINE):
        found = pci_entry(PciId(device=int(number, 16)))
        if re.search("Audio|USB|[Bb]ridge|NVSwitch|PCIe host", label):
            assert not found.is_gpu, label
        elif re.match(r"(G[FKMPVAHB]|TU|AD)\d", label):
            assert found.is_gpu, label
            known.append(found.compute_capability is not None)
    assert len(known) > 900
    assert sum(known) / len(known) >= 0.995


def test_gives_the_names_that_the_driver_does():
    rows = facts("driver_names")
    assert len(rows) > 500
    for row in rows:
        found = device(f"10de:{row['pci_id']}")
        assert found.compute_capability, row
        if found.id.subsystem is None:
            assert found.names[0] == row["name"]
        else:
            assert found.names == (row["name"],)


def test_agrees_with_what_real_devices_printed():
    ours = capabilities_by_name()
    printed = {
        (row["name"].lower().removeprefix("nvidia "), row["compute_capability"])
        for row in facts("device_readings")
        if row.get("compute_capability")
    }
    compared = [(name, capability) for name, capability in printed if name in ours]
    assert len(compared) > 45
    assert [name for name, capability in compared if ours[name] != {capability}] == []


def test_differs_from_nvidias_pages_only_where_they_are_known_to_err():
    ours = capabilities_by_name()
    stated = {
        row["name"].lower().removeprefix("nvidia "): row["compute_capability"]
        for row in facts("cuda_gpu_pages")
    }
    differing = {name for name in stated.keys() & ours.keys() if stated[name] not in ours[name]}
    assert len(stated.keys() & ours.keys()) > 170
    assert differing == {
        "geforce 910m",
        "geforce gt 735m",
        "quadro k2200m",
        "quadro m3000m",
        "quadro m4000m",
        "quadro m5000m",
        "quadro m620",
    }
