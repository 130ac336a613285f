"""Every spelling of a PCI ID."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufacts._catalog.pci_device import PciId, parse_pci_id
from gpufacts._core.errors import UnknownGpuError

LSPCI = "18:00.0 3D controller [0302]: NVIDIA Corporation GH100 [H100 SXM5 80GB] [10de:2330]"


@pytest.mark.parametrize(
    "text",
    [
        "10de:2330",
        " 10DE:2330\r\n",
        "[10de:2330]",
        "0x10de:0x2330",
        "10de 2330",
        "0x2330",
        "0X2330",
        "0x00002330",
        "0x233010DE",
        "233010DE",
        "0x10de2330",
        "2330:10de",
        "10de:2330:0000:0000",
        r"PCI\VEN_10DE&DEV_2330",
        "pci:v000010DEd00002330sv*sd*bc03sc*i*",
        f"{LSPCI} (rev a1)",
        "0000:18:00.0 0302: 10de:2330 (rev a1)",
        "18:00.0 3D controller: NVIDIA Corporation Device 2330 (rev a1)",
        "18:00.0 3D controller [0302]: NVIDIA Corporation Device [10de:2330] (rev a1)",
        '18:00.0 "3D controller [0302]" "NVIDIA Corporation [10de]" "GH100 [H100] [2330]" -ra1',
        "[    1.424905] pci 0000:18:00.0: [10de:2330] type 00 class 0x030200",
    ],
)
def test_a_device(text):
    assert parse_pci_id(text) == PciId(device=0x2330)


@pytest.mark.parametrize(
    "text",
    [
        "10de:2330:10de:16c1",
        "10de:2330 10de:16c1",
        "10de:2330/10de:16c1",
        "10de:2330 (subsystem 10de:16c1)",
        "0x233010DE 0x16C110DE",
        "0x233010DE, 0x16C110DE",
        "0x233010DE:0x16C110DE",
        "0x2330 0x16C110DE",
        "0x2330:0x16C110DE",
        "2330 10DE 16C1",
        r"PCI\VEN_10DE&DEV_2330&SUBSYS_16C110DE&REV_A1\4&1C3D25BB&0&0019",
        "pci:v000010DEd00002330sv000010DEsd000016C1bc03sc02i00",
        "PCI_ID=10DE:2330\nPCI_SUBSYS_ID=10DE:16C1\nPCI_SLOT_NAME=0000:18:00.0",
        f"{LSPCI}\n\tSubsystem: NVIDIA Corporation Device [10de:16c1]\n\tKernel modules: nvidia",
        "18:00.0 3D controller: NVIDIA Corporation Device 2330\n"
        "\tSubsystem: NVIDIA Corporation Device 16c1",
        '18:00.0 "0302" "10de" "2330" -ra1 -p00 "10de" "16c1"',
    ],
)
def test_a_device_with_its_subsystem(text):
    assert parse_pci_id(text) == PciId(device=0x2330, subvendor=0x10DE, subsystem=0x16C1)


def test_a_subsystem_with_no_vendor():
    assert parse_pci_id("10de:2330:16c1") == PciId(device=0x2330, subsystem=0x16C1)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "4090",
        "a100",
        "3080 3090",
        "H100 SXM",
        "gpu:a100:4",
        "a100:4",
        "0000:18:00.0",
        "00000000:18:00.0",
        "10de:233",
        "10de:23300",
        "10de:wxyz",
        "NVIDIA Graphics Device",
        "18:00.0 3D controller: NVIDIA Corporation GH100 [H100 SXM5 80GB] (rev a1)",
        "Subsystem: NVIDIA Corporation Device [10de:2330]",
        "GPU-10de2330-1234-5678-9abc-def012345678",
        "0x" * 100_000,
    ],
    ids=lambda text: text[:40],
)
def test_other_text_is_no_id(text):
    assert parse_pci_id(text) is None


def test_four_digits_count_only_where_an_id_is_expected():
    assert parse_pci_id("2330") is None
    assert parse_pci_id("2330", bare=True) == PciId(device=0x2330)


@pytest.mark.parametrize(
    "text",
    [
        "1002:744c",
        "0x744C1002",
        "1002:744c:10de:2330",
        r"PCI\VEN_1002&DEV_744C&SUBSYS_233010DE",
        "03:00.0 VGA compatible controller [0300]: AMD [AMD/ATI] Navi 31 [1002:744c] (rev c8)",
        "03:00.0 0300: 1002:744c (rev c8)",
    ],
)
def test_another_vendor_is_named(text):
    with pytest.raises(UnknownGpuError, match=r"1002:744c is not an NVIDIA device.*AMD"):
        parse_pci_id(text)


@pytest.mark.parametrize(
    "text",
    [
        f"{LSPCI}\n19:00.0 3D controller [0302]: NVIDIA Corporation [10de:20b0]",
        f"{LSPCI}\n\tSubsystem: Device [10de:16c1]\n19:00.0 0302: 10de:20b0",
        "10de:2330 10de:20b0 10de:2684",
    ],
)
def test_several_devices_are_refused(text):
    with pytest.raises(UnknownGpuError, match="several devices"):
        parse_pci_id(text)


sixteen_bits = st.integers(1, 0xFFFF).filter(lambda number: number != 0x10DE)


@given(device=sixteen_bits, subvendor=sixteen_bits, subsystem=sixteen_bits)
def test_spellings_agree(device, subvendor, subsystem):
    id = PciId(device=device, subvendor=subvendor, subsystem=subsystem)
    for text in (
        id.with_subsystem,
        f"0x{device:04X}10DE 0x{subsystem:04X}{subvendor:04X}",
        rf"PCI\VEN_10DE&DEV_{device:04X}&SUBSYS_{subsystem:04X}{subvendor:04X}",
    ):
        assert parse_pci_id(text) == id
    assert parse_pci_id(str(id)) == parse_pci_id(hex(device)) == PciId(device=device)


@given(st.lists(st.sampled_from(["10de", "0x", "2330", ":", " ", "[", "]", "subsystem", "é", "1"])))
def test_any_text_gives_an_id_or_none_or_our_error(parts):
    with suppress(UnknownGpuError):
        found = parse_pci_id("".join(parts), bare=True)
        assert found is None or 0 <= found.device <= 0xFFFF
