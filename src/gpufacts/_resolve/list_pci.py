"""`identify_pci` and `list_pci`: PCI devices by their IDs, or from this machine's bus."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from gpufacts._catalog.lookup import lookup
from gpufacts._catalog.pci import pci_entries, pci_entry
from gpufacts._catalog.pci_device import PciEntry, PciId, parse_pci_id
from gpufacts._catalog.result import PciDevice, PciListing
from gpufacts._core.errors import InputError, NoGpuError, UnknownGpuError
from gpufacts._render.text import shorten

_ENTRY_FIELDS = tuple(field.name for field in dataclasses.fields(PciEntry))


def identify_pci(id: str | int) -> PciDevice:
    """Identify an NVIDIA PCI device by its ID: its chip, generation and compute capability.

    This needs no driver. For a device that is not a GPU, such as an NVSwitch, `is_gpu` is False.

    Args:
        id: An ID such as "10de:2330", 0x2330 or 0x233010DE, a Windows hardware ID, or one device's
            output of `lspci -nn`.

    Raises:
        UnknownGpuError: The ID is not in the table, or belongs to another vendor.
        InputError: The text is not a PCI ID.

    Example:
        >>> import gpufacts
        >>> device = gpufacts.identify_pci("10de:2330")
        >>> device.chip, str(device.compute_capability), device.product
        ('GH100', '9.0', 'NVIDIA H100 80GB HBM3')
    """
    text = f"{id:#010x}" if isinstance(id, int) and not isinstance(id, bool) else str(id)
    if parsed := parse_pci_id(text, bare=True):
        return _device_with_id(parsed)
    raise InputError(
        f"{shorten(text, 80)!r} is not a PCI ID. Write one as 10de:2330, 0x2330 or 0x233010DE, or "
        "give a line of `lspci -nn`. To look up a GPU by name, use `gpufacts info`."
    )


def list_pci(*ids: str | int, everything: bool = False) -> PciListing:
    """Identify several PCI IDs, or list the NVIDIA devices on this machine's PCI bus.

    Args:
        *ids: IDs in any form that `identify_pci` takes. With none, this machine's bus is read.
        everything: List every ID in the table instead. These entries have the driver's `names`, but
            no `product`.

    Raises:
        UnknownGpuError: One of `ids` is not in the table, or belongs to another vendor.
        InputError: One of `ids` is not a PCI ID, or `ids` were passed with `everything`.
        NoGpuError: No ID was given, and this system has no /sys/bus/pci.

    Example:
        >>> import gpufacts
        >>> [device.chip for device in gpufacts.list_pci("10de:2330", 0x20B0).devices]
        ['GH100', 'GA100']
    """
    if everything and ids:
        raise InputError("Ask either for some IDs or for all of them, not both.")
    if everything:
        return PciListing(tuple(map(device_of, pci_entries())))
    return PciListing(tuple(map(identify_pci, ids) if ids else _local_devices()))


def _device_with_id(id: PciId) -> PciDevice:
    """Identify an ID. Raises if neither the table nor the user's own catalog file has it."""
    try:
        gpu = lookup(id.with_subsystem)
    except UnknownGpuError:
        return device_of(pci_entry(id))
    try:
        entry = pci_entry(id)
    except UnknownGpuError:
        entry = PciEntry(id=id, function="gpu")
    # The user's file wins, as it does in every other command.
    return device_of(
        entry,
        chip=gpu.chip or entry.chip,
        generation=gpu.generation or entry.generation,
        compute_capability=gpu.compute_capability or entry.compute_capability,
        product=gpu.product,
    )


def device_of(entry: PciEntry, **changes: Any) -> PciDevice:
    return PciDevice(**{name: getattr(entry, name) for name in _ENTRY_FIELDS} | changes)


def _local_devices() -> Iterator[PciDevice]:
    from gpufacts._machine.probe.replies import system_path
    from gpufacts._machine.probe.sysfs import nvidia_functions, pci_id_of

    if not os.path.isdir(system_path("sys/bus/pci")):
        raise NoGpuError(
            "This system has no /sys/bus/pci to list devices from. Give an ID instead, such as "
            "10de:2330, or the hardware ID that Windows' Device Manager shows."
        )
    for function in nvidia_functions():
        pci_id = pci_id_of(function)
        try:
            device = _device_with_id(pci_id)
        except UnknownGpuError:
            device = PciDevice(id=pci_id, function=None)
        yield dataclasses.replace(device, address=function["address"])
