"""PCI devices as a table, as JSON, as CSV and as Rust source."""

import json
import textwrap
from operator import itemgetter
from typing import Any

from gpufacts._catalog.pci import pci_credit
from gpufacts._catalog.result import PciDevice, PciListing
from gpufacts._core.jsonform import json_document
from gpufacts._render.table import Column, Table
from gpufacts._render.text import UNKNOWN, paragraph

_FUNCTION_NAMES = {"usb": "USB", "nvswitch": "NVSwitch"}
_CSV_COLUMNS = (
    "id",
    "device_id",
    "is_gpu",
    "function",
    "chip",
    "generation",
    "compute_capability",
    "names",
    "label",
)
_NONE_HERE = (
    "No NVIDIA device is on this machine's PCI bus. Under WSL and on most Jetsons, the GPU is "
    "not a PCI device: try `gpufacts list`."
)
_RUST = """\
// NVIDIA GPUs (PCI vendor 0x10de) by device ID. Written by `gpufacts pci --format rust`.
{credit}

/// What a PCI device ID says about an NVIDIA GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NvidiaGpu {{
    pub chip: Option<&'static str>,
    pub generation: Option<&'static str>,
    /// Major and minor. `None` if unknown, or if the chip is older than CUDA.
    pub compute_capability: Option<(u8, u8)>,
}}

/// The GPU with this device ID. `None` for an unlisted ID, and for a device that is not a GPU.
#[rustfmt::skip]
pub const fn nvidia_gpu(device_id: u16) -> Option<NvidiaGpu> {{
    match device_id {{
{arms}        _ => None,
    }}
}}
"""


def pci_table(listing: PciListing) -> str:
    if not listing.devices:
        return paragraph(_NONE_HERE)
    facts = ("Chip", "Generation", "CC", "Product")
    columns: list[Column[PciDevice]] = [
        Column("Address", lambda device: device.address, unknown=""),
        Column("PCI ID", lambda device: str(device.id)),
        *(
            Column(heading, itemgetter(at), wraps=heading == "Product").through(_facts)
            for at, heading in enumerate(facts)
        ),
    ]
    has_addresses = any(device.address for device in listing.devices)
    return Table(columns if has_addresses else columns[1:], listing.devices).text()


def pci_json(listing: PciListing) -> dict[str, Any]:
    entries = list(map(_device_json, listing.devices))
    return json_document({"credit": " ".join(pci_credit()), "devices": entries})


def _device_json(device: PciDevice) -> dict[str, Any]:
    """One entry of a document's `devices`. An unlisted ID has null for all that the table gives."""
    id, capability = device.id, device.compute_capability
    return {
        "id": str(id),
        "device_id": _hex(id.device),
        "subvendor_id": _hex(id.subvendor),
        "subsystem_id": _hex(id.subsystem),
        "address": device.address,
        "is_gpu": device.function and device.is_gpu,
        "function": device.function,
        "chip": device.chip,
        "generation": device.generation,
        "compute_capability": capability and str(capability),
        "product": device.product,
        "is_vgpu": device.function and device.is_vgpu,
        "names": list(device.names),
        "label": device.label,
    }


def pci_csv(listing: PciListing) -> str:
    entries = (_device_json(device).items() for device in listing.devices)
    rows = [{key: _csv_cell(value) for key, value in entry} for entry in entries]
    extras = ("subvendor_id", "subsystem_id", "product", "address")
    keys = [*_CSV_COLUMNS, *(key for key in extras if any(row[key] for row in rows))]
    return Table([Column(key, itemgetter(key)) for key in keys], rows).csv()


def pci_rust(listing: PciListing) -> str:
    """A module with one `match`, an arm for each chip. It needs nothing but `core`."""
    ids: dict[str, set[int]] = {}
    for device in listing.devices:
        if device.is_gpu:
            ids.setdefault(_rust_gpu(device), set()).add(device.id.device)
    arms = []
    for gpu, numbers in ids.items():
        # textwrap does not break at the "_", so a line starts with "|", as rustfmt has it.
        pattern = " |_".join(f"{_hex(number)}" for number in sorted(numbers))
        lines = textwrap.fill(pattern, 90, initial_indent=" " * 8, subsequent_indent=" " * 8)
        arms.append(f"{lines.replace('_', ' ')} => {gpu},\n")
    return _RUST.format(credit="\n".join(f"// {line}" for line in pci_credit()), arms="".join(arms))


def _facts(device: PciDevice) -> list[str]:
    if device.function is None:
        return [UNKNOWN, UNKNOWN, UNKNOWN, "not in the table"]
    if not device.is_gpu:
        function = _FUNCTION_NAMES.get(device.function, device.function)
        return ["-", "-", "-", f"not a GPU ({function})"]
    facts = (device.chip, device.generation, device.compute_capability)
    return [*(str(fact or UNKNOWN) for fact in facts), _product(device)]


def _product(device: PciDevice) -> str:
    if device.is_vgpu:
        return f"{device.names[0]} (vGPU)"
    if device.product:
        return device.product
    # Unlike the driver's names, the description tells a laptop's GPU from a desktop's.
    described = (device.label or "").partition("[")[2].removesuffix("]")
    if len(device.names) == 1 or not described:
        return " / ".join(device.names) or UNKNOWN
    return described


def _hex(number: int | None) -> str | None:
    """With its prefix, so that a spreadsheet does not read 1e02 as 100."""
    return None if number is None else f"0x{number:04x}"


def _csv_cell(value: object) -> object:
    if isinstance(value, list):
        return "|".join(value)
    return json.dumps(value) if isinstance(value, bool) else value


def _rust_gpu(device: PciDevice) -> str:
    capability = device.compute_capability
    fields = {
        "chip": device.chip and json.dumps(device.chip, ensure_ascii=False),
        "generation": device.generation and json.dumps(device.generation, ensure_ascii=False),
        "compute_capability": capability and f"({capability.major}, {capability.minor})",
    }
    lines = "".join(
        f"            {name}: {f'Some({value})' if value else 'None'},\n"
        for name, value in fields.items()
    )
    return f"Some(NvidiaGpu {{\n{lines}        }})"
