"""Hold the derived table against NVIDIA's pages, its own neighbours and the catalog."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpufacts._catalog.lookup import lookup
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import UnknownGpuError
from gpufacts._core.gpu import Gpu
from tools.refresh_pci.driver_names import DriverNames
from tools.refresh_pci.tables import DeviceRow, name_kinds

# Since Fermi, NVIDIA gives a die at least one aligned block of 32 IDs.
_BLOCK_SIZE = 32
_FIRST_IN_CATALOG = (6, 0)


@dataclass(frozen=True, kw_only=True)
class Claims:
    devices: Mapping[int, DeviceRow]
    names: DriverNames
    capabilities: Mapping[str, ComputeCapability | None]
    """By chip, from chips.csv."""
    listed: Sequence[tuple[str, ComputeCapability]]
    """By NVIDIA's pages."""

    def capability(self, device: int) -> ComputeCapability | None:
        return self.capabilities.get(self.devices[device].chip or "")

    def driver_products(self) -> list[tuple[int, str]]:
        return [key for key, kind in name_kinds(self.names).items() if kind == "product"]


def new_chips(claims: Claims) -> Iterator[str]:
    """Chips that chips.csv lacks. Their IDs give no capability until it has a row."""
    on_pages = {_key(name): capability for name, capability in claims.listed}
    ids = defaultdict(list)
    hints: defaultdict[str, set[str]] = defaultdict(set)
    for device, row in claims.devices.items():
        if row.chip and row.chip not in claims.capabilities:
            ids[row.chip].append(f"{device:04x}")
            hints[row.chip] |= {
                f"; NVIDIA lists {name} as {on_pages[_key(name)]}"
                for name in row.products
                if _key(name) in on_pages
            }
    for chip, devices in ids.items():
        yield f"{chip}: {', '.join(devices)}{''.join(sorted(hints[chip]))}"


def conflicts(claims: Claims) -> Iterator[str]:
    yield from _against_pages(claims)
    yield from _against_neighbours(claims)
    for device in sorted({device for device, _, _ in claims.names}):
        if (function := claims.devices[device].function) != "gpu":
            yield f"{device:04x}: the driver names a GPU, but pci.ids describes {function}"


def products_with_no_row(claims: Claims) -> Iterator[str]:
    """Products from Pascal on, of the driver's list and the pages, that the catalog lacks."""
    # A chip with no capability yet is a new one.
    products = [(name, claims.capability(device)) for device, name in claims.driver_products()]
    wanted = {
        _key(name): name
        for name, capability in (*claims.listed, *products)
        if capability is None or capability >= _FIRST_IN_CATALOG
    }
    for name in sorted(wanted.values()):
        gpu = _looked_up(name)
        if gpu is None or not (gpu.product or gpu.candidates):
            yield name


def _against_pages(claims: Claims) -> Iterator[str]:
    ids = defaultdict(set)
    for device, row in claims.devices.items():
        for name in row.products:
            ids[_key(name)].add(device)
    for device, name in claims.driver_products():
        ids[_key(name)].add(device)
    stated = defaultdict(set)
    for name, capability in claims.listed:
        stated[name].add(capability)
    for name, capabilities in stated.items():
        ours = {
            f"{claims.devices[device].chip} is {known}": known
            for device in sorted(ids[_key(name)])
            if (known := claims.capability(device))
        }
        # Families (H100) and Jetsons have no ID under the page's name.
        if not ours and (gpu := _looked_up(name)) and gpu.compute_capability:
            ours[f"the catalog has {gpu.compute_capability}"] = gpu.compute_capability
        for capability in sorted(capabilities.difference(ours.values()) if ours else ()):
            yield f"{name}: NVIDIA's page says {capability}, but {' and '.join(ours)}"


def _against_neighbours(claims: Claims) -> Iterator[str]:
    blocks: defaultdict[int, dict[int, ComputeCapability]] = defaultdict(dict)
    for device in claims.devices:
        if capability := claims.capability(device):
            blocks[device // _BLOCK_SIZE][device] = capability
    for block in blocks.values():
        usual = Counter(block.values()).most_common(1)[0][0]
        for device, capability in block.items():
            row = claims.devices[device]
            if capability != usual and not row.is_reviewed:
                yield f"{device:04x}: {row.label} is {capability}, but its neighbours are {usual}"


def _looked_up(name: str) -> Gpu | None:
    try:
        return lookup(_plain(name))
    except UnknownGpuError:
        return None


def _plain(name: str) -> str:
    """Without the pages' footnote marks and asides, as in "GB10 (DGX Spark)"."""
    return re.sub(r"\*| \((?!Pascal).*\)", "", name)


def _key(name: str) -> str:
    return _plain(name).lower().removeprefix("nvidia ").removesuffix(" generation")
