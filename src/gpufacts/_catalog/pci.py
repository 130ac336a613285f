"""PCI ID to chip, generation and compute capability, with no driver and no network.

tools/refresh_pci writes the two pci_*.csv tables sorted by device ID, so one look-up is a binary
search that parses only the lines it needs.
"""

import csv
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple, cast

from gpufacts._catalog.pci_device import PciEntry, PciFunction, PciId
from gpufacts._catalog.tables import data_text, listed
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import UnknownGpuError
from gpufacts._core.frozen import FrozenMap

_DEVICES = "pci_devices.csv"  # device, function, chip, products, label
_NAMES = "pci_names.csv"  # device, kind, name, subsystems
_ANY_SUBSYSTEM = "*"


class _Table(NamedTuple):
    # The comments above the header credit the table's sources.
    comments: tuple[str, ...]
    lines: list[str]


class _DriverName(NamedTuple):
    kind: str
    name: str
    subsystems: list[str]


def pci_entry(id: PciId) -> PciEntry:
    """Return the device with this ID. An unlisted ID raises, and is never guessed from others."""
    if row := next(_rows_of(_DEVICES, id.device), None):
        return _entry(id, row, *_driver_names(id))
    raise UnknownGpuError(
        f"PCI ID {id} is not in the table of known devices. If the device is new, upgrade "
        "gpufacts or add the GPU to your own catalog file."
    )


@cache
def pci_entries() -> Iterable[PciEntry]:
    """Every listed device ID, in ascending order."""
    names = names_by_device()
    return tuple(
        _entry(PciId(device=int(row[0], 16)), row, names.get(row[0], ())) for row in _rows(_DEVICES)
    )


def names_by_device() -> dict[str, tuple[str, ...]]:
    """The names that drivers print for physical products, by the device ID's four hex digits."""
    names: dict[str, tuple[str, ...]] = {}
    for device, kind, name, _ in _rows(_NAMES):
        if kind == "product":
            names[device] = (*names.get(device, ()), name)
    return names


@lru_cache(maxsize=256)
def chip_facts(chip: str) -> tuple[str, ComputeCapability | None] | None:
    """A die's generation and compute capability, or None for a die that the table lacks."""
    if (row := _chips().get(chip.upper())) is None:
        return None
    generation, capability = row
    return generation, ComputeCapability.parse(capability)


@cache
def named_chips() -> Mapping[str, frozenset[str]]:
    """Every physical product's name, and the chips that were sold under it."""
    chip_of = {}
    named = []
    for device, _, chip, products, _ in _rows(_DEVICES):
        if chip:
            chip_of[device] = chip
            named += [(name, chip) for name in listed(products)]
    for device, kind, name, _ in _rows(_NAMES):
        if kind == "product" and device in chip_of:
            named.append((name, chip_of[device]))
    # The two sources differ in case and prefix; each spelling gets the chips of all of them.
    chips: dict[str, frozenset[str]] = {}
    keys = {name: name.lower().removeprefix("nvidia ") for name, _ in named}
    for name, chip in named:
        chips[keys[name]] = chips.get(keys[name], frozenset()) | {chip}
    return FrozenMap({name: chips[key] for name, key in keys.items()})


@cache
def vgpu_devices() -> Mapping[str, frozenset[int]]:
    """Every vGPU profile's name, and the device IDs of its parents."""
    parents: dict[str, frozenset[int]] = {}
    for device, kind, name, _ in _rows(_NAMES):
        if kind == "vgpu":
            parents[name] = parents.get(name, frozenset()) | {int(device, 16)}
    return FrozenMap(parents)


def pci_credit() -> tuple[str, ...]:
    """The lines that credit the tables' sources, for anyone who passes the facts on."""
    return _read(_DEVICES).comments + _read(_NAMES).comments


def _entry(id: PciId, row: list[str], names: tuple[str, ...], is_vgpu: bool = False) -> PciEntry:
    _, function, chip, _, label = row
    generation, capability = chip_facts(chip) or (None, None)
    return PciEntry(
        id=id,
        function=cast(PciFunction, function),
        chip=chip or None,
        generation=generation,
        compute_capability=capability,
        names=names,
        label=label or None,
        is_vgpu=is_vgpu,
    )


def _driver_names(id: PciId) -> tuple[tuple[str, ...], bool]:
    """Choose as the driver does: the subsystem's own name, failing that the device's default."""
    rows = [
        _DriverName(kind, name, subsystems.split())
        for _, kind, name, subsystems in _rows_of(_NAMES, id.device)
    ]
    if id.subsystem is not None:
        vendor = "" if id.subvendor is None else f"{id.subvendor:04x}"
        wanted = f"{vendor}:{id.subsystem:04x}"
        matches = [row for row in rows if any(sub.endswith(wanted) for sub in row.subsystems)]
        if id.subvendor is not None:
            matches = matches or [row for row in rows if _ANY_SUBSYSTEM in row.subsystems]
        if matches:
            is_vgpu = all(row.kind.startswith("vgpu") for row in matches)
            return tuple(row.name for row in matches), is_vgpu
    return tuple(row.name for row in rows if row.kind == "product"), False


@cache
def _chips() -> dict[str, tuple[str, str]]:
    return {
        chip: (generation, capability) for chip, generation, capability, _ in _rows("chips.csv")
    }


def _rows(table: str) -> Iterator[list[str]]:
    return csv.reader(_read(table).lines)


def _rows_of(table: str, device: int) -> Iterator[list[str]]:
    lines = _read(table).lines
    wanted = f"{device:04x}"
    start = bisect_left(lines, wanted, key=_device_cell)
    end = bisect_right(lines, wanted, key=_device_cell)
    return csv.reader(lines[start:end])


def _device_cell(line: str) -> str:
    return line.partition(",")[0]


@cache
def _read(table: str) -> _Table:
    lines = data_text(table).splitlines()
    header = next(number for number, line in enumerate(lines) if not line.startswith("#"))
    comments = tuple(line.removeprefix("# ") for line in lines[:header])
    return _Table(comments, lines[header + 1 :])
