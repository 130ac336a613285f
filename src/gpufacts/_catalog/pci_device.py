"""A PCI device, and the ways in which people and tools write its ID."""

import re
from dataclasses import dataclass
from typing import Literal

from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import UnknownGpuError

NVIDIA_VENDOR = 0x10DE

# What a PCI device does. A graphics card has several functions, such as a GPU and its audio.
PciFunction = Literal["gpu", "audio", "usb", "nvswitch", "bridge", "storage", "network", "chipset"]

_LONGEST_TEXT = 65_536  # Room for one device's `lspci -nnvvv`.
_HINTS = ("10de", ":", "0x", "ven_", "device")
_OTHER_VENDORS = {0x1002: "AMD", 0x1022: "AMD", 0x15B3: "Mellanox", 0x8086: "Intel"}

_HEX = "([0-9a-f]{4})"
_NUMBER = r"(?:0x)?(?:[0-9a-f]{8}|[0-9a-f]{4})|0x[0-9a-f]{1,3}"
_WINDOWS = rf"ven_{_HEX}&dev_{_HEX}(?:&subsys_{_HEX}{_HEX})?"
_MODALIAS = rf"pci:v0000{_HEX}d0000{_HEX}(?:sv0000{_HEX}sd0000{_HEX})?"
_PAIR_IN_LINE = rf"(?:\[|\b[0-9a-f]{{4}}: |pci_id=|device |\b(?=10de:)){_HEX}:{_HEX}(?![\w:])"
# lspci -nm and -nnm quote each field: class, vendor, device, then the subsystem's two.
_FIELD = rf'"(?:[^"]*\[)?{_HEX}\]?"'
_QUOTED_FIELDS = rf'^\S+ "[^"]*" {_FIELD} {_FIELD}(?: -\w+)*(?: {_FIELD} {_FIELD})?'
_UNNAMED_DEVICE = rf"nvidia corporation device {_HEX}(?![\w:])"
_SUBSYSTEM_WORD = r"\bsub ?sys(?:tem)?(?:[ _]?id)?\b|pci_subsys_id"


@dataclass(frozen=True, kw_only=True, slots=True)
class PciId:
    """An NVIDIA device ID and, where given, the subsystem ID that tells its boards apart."""

    # The device ID, such as 0x2330.
    device: int
    # The subsystem ID, which identifies the board.
    subsystem: int | None = None
    # The subsystem vendor ID, which identifies the board's maker.
    subvendor: int | None = None

    def __str__(self) -> str:
        return f"{NVIDIA_VENDOR:04x}:{self.device:04x}"

    @property
    def with_subsystem(self) -> str:
        """The full ID, as in `10de:2330:10de:16c1`: vendor, device, subvendor and subsystem."""
        parts = (NVIDIA_VENDOR, self.device, self.subvendor, self.subsystem)
        return ":".join(f"{part:04x}" for part in parts if part is not None)


@dataclass(frozen=True, kw_only=True, slots=True)
class PciEntry:
    """What the PCI table says of one ID."""

    id: PciId
    # The kind of device, such as "gpu" or "audio". None for a device on this machine's bus that is
    # not in the table.
    function: PciFunction | None
    # A GPU's die, with no M or GL suffix.
    chip: str | None = None
    # The name of a GPU's architecture.
    generation: str | None = None
    # None where it is unknown, and for a chip that is older than CUDA.
    compute_capability: ComputeCapability | None = None
    # The names that the driver prints for it: one name if the subsystem ID is known, and otherwise
    # those of all physical products with this device ID.
    names: tuple[str, ...] = ()
    # The PCI ID Project's description, as lspci prints it.
    label: str | None = None
    # Whether the subsystem ID is that of a vGPU. Some vGPUs borrow a GeForce card's name.
    is_vgpu: bool = False

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a GPU, as opposed to a card's audio function or an NVSwitch."""
        return self.function == "gpu"


def parse_pci_id(text: str, *, bare: bool = False) -> PciId | None:
    """The NVIDIA PCI ID that `text` spells, or None if it is not a PCI ID.

    Four digits alone count only with `bare`, since "4090" is a name. Another vendor's ID raises.
    """
    if len(text) > _LONGEST_TEXT:
        return None
    text = text.strip().lower()
    if not bare and not any(hint in text for hint in _HINTS):
        return None
    if pci_id := _from_numbers(text, bare):
        return pci_id
    head, *rest = re.split(_SUBSYSTEM_WORD, text)
    if len(rest) > 1 or (rest and re.search(r"\n\S*[0-9a-f]:[0-9a-f]{2}\.[0-7] ", rest[0])):
        raise _several_devices()
    pci_id = _from_system_string(text) or _from_line(head)
    if pci_id and rest:
        return _with_subsystem_line(pci_id, rest[0].partition("\n")[0])
    return pci_id


def _from_numbers(text: str, bare: bool) -> PciId | None:
    """Text that holds nothing but numbers: 10de:2330, 0x233010DE 0x16C110DE, 2330 10de 16c1."""
    words = re.findall(r"[^\s:,;/()\[\]\"']+", re.sub(_SUBSYSTEM_WORD, " ", text))
    if not words or not all(re.fullmatch(_NUMBER, word) for word in words):
        return None
    if not (bare or "0x" in text or "10de" in text or re.match(rf"\[?{_HEX}:{_HEX}", text)):
        return None
    numbers = [number for word in words for number in _vendor_first(word)]
    # The vendor is left out of a lone device ID, of one before a packed subsystem ID, and of the
    # three columns in the driver's README.
    has_no_vendor = len(numbers) == 1 or (
        len(numbers) == 3 and (len(words) == 2 or ":" not in text)
    )
    if has_no_vendor and numbers[0] != NVIDIA_VENDOR and len(_vendor_first(words[0])) == 1:
        numbers.insert(0, NVIDIA_VENDOR)
    if numbers[1:] == [NVIDIA_VENDOR]:
        numbers.reverse()
    match numbers:
        case [vendor, device]:
            return _nvidia_id(vendor, device)
        case [vendor, device, subsystem]:
            return _nvidia_id(vendor, device, None, subsystem)
        case [vendor, device, subvendor, subsystem]:
            return _nvidia_id(vendor, device, subvendor, subsystem)
    if numbers.count(NVIDIA_VENDOR) > 1:
        raise _several_devices()
    return None


def _vendor_first(word: str) -> tuple[int, ...]:
    """Unpack a 32-bit ID. nvidia-smi puts the vendor in the low half, a few tools in the high."""
    high, low = divmod(int(word, 16), 0x10000)
    if not high:
        return (low,)
    return (high, low) if high == NVIDIA_VENDOR else (low, high)


def _from_system_string(text: str) -> PciId | None:
    """A Windows hardware ID, a Linux modalias, or lspci's machine-readable line."""
    ids = {(ven, dev, subven, sub) for ven, dev, sub, subven in re.findall(_WINDOWS, text)}
    return _single_id(
        ids.union(re.findall(_MODALIAS, text), re.findall(_QUOTED_FIELDS, text, re.M))
    )


def _from_line(text: str) -> PciId | None:
    """An ID inside a line of lspci, dmesg or a uevent file."""
    ids = set(re.findall(_PAIR_IN_LINE, text))
    return _single_id(ids.union(("10de", device) for device in re.findall(_UNNAMED_DEVICE, text)))


def _single_id(ids: set[tuple[str, ...]]) -> PciId | None:
    if len(ids) > 1:
        raise _several_devices()
    return _nvidia_id(*(int(part, 16) for part in ids.pop() if part)) if ids else None


def _with_subsystem_line(pci_id: PciId, line: str) -> PciId:
    if pair := re.search(rf"\b{_HEX}:{_HEX}\b", line):
        return _nvidia_id(NVIDIA_VENDOR, pci_id.device, int(pair[1], 16), int(pair[2], 16))
    if unnamed := re.search(_UNNAMED_DEVICE, line):
        return _nvidia_id(NVIDIA_VENDOR, pci_id.device, NVIDIA_VENDOR, int(unnamed[1], 16))
    return pci_id


def _nvidia_id(
    vendor: int, device: int, subvendor: int | None = None, subsystem: int | None = None
) -> PciId:
    if vendor != NVIDIA_VENDOR:
        owner = f" ({_OTHER_VENDORS[vendor]})" if vendor in _OTHER_VENDORS else ""
        raise UnknownGpuError(
            f"{vendor:04x}:{device:04x} is not an NVIDIA device: "
            f"its vendor is {vendor:04x}{owner}, and NVIDIA's IDs start with 10de."
        )
    if not subsystem and not subvendor:  # Hardware with no subsystem ID reports zeros.
        return PciId(device=device)
    return PciId(device=device, subsystem=subsystem, subvendor=subvendor)


def _several_devices() -> UnknownGpuError:
    return UnknownGpuError("The text holds the PCI IDs of several devices. Give one at a time.")
