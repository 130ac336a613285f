"""The GPU or the vGPU that a PCI ID means."""

import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from gpufacts._catalog.build import architecture_gpu, family, with_figures
from gpufacts._catalog.matching import covered_products, exact_products, products_meant
from gpufacts._catalog.pci import chip_facts, named_chips, pci_entries, pci_entry, vgpu_devices
from gpufacts._catalog.pci_device import PciId, parse_pci_id
from gpufacts._catalog.products import Product, products
from gpufacts._catalog.slices import mig_profiles, mig_slice
from gpufacts._catalog.words import BRANDS, identifying, search_word, words_of
from gpufacts._core.errors import UnknownGpuError
from gpufacts._core.evidence import Evidence
from gpufacts._core.gpu import Gpu

# T4-4Q is 4 GB of a T4; A100D-1-10C is 10 GB of a one-slice MIG instance.
_VGPU = re.compile(r"(.+?)(?:[-_ ](\d))?[-_ ](\d{1,3})(a|b|b4|c|cme|q)?", re.IGNORECASE)

_FROM_TABLE = Evidence("published", "the PCI ID Project's list and NVIDIA's list of driver names")
# A profile's name can state a little more memory than its board is sold with.
_MOST_VGPU_SHARE = 1.1
_NO_ROW = "This product is not in the catalog, so only its architecture is known."
# As in "NVIDIA Corporation GA102 [GeForce RTX 3090] (rev a1)".
_DESCRIPTION = re.compile(r"\b(([A-Z]{1,2}\d{2,3}B?)(?:GLM|GL|M)?) \[([^\]]+)\]", re.IGNORECASE)


class _VgpuProfile(NamedTuple):
    """A vGPU's name, taken apart."""

    name: str
    board: str
    # The PCI device IDs of the board; empty if NVIDIA lists no profile for it.
    devices: frozenset[int]
    # The number of slices in the MIG instance behind it, if there is one.
    mig_slices: str | None
    size_gib: int


def through_pci_tables(name: str, whole_text: str, mig: str | None) -> Gpu | None:
    """The GPU that the PCI tables give; None leaves the name to the product table."""
    return (
        _by_pci_id(whole_text)
        or _by_description(whole_text)
        or _by_vgpu_name(name, mig)
        or _by_chip(name)
    )


def _by_pci_id(text: str) -> Gpu | None:
    if (pci_id := parse_pci_id(text)) is None:
        return None
    gpu = _device_gpu(pci_id)
    if pci_id.subsystem is not None and (entry := pci_entry(pci_id)).is_vgpu:
        return _by_vgpu_name(entry.names[0], None) or gpu
    return gpu


def _by_description(text: str) -> Gpu | None:
    """The GPU of an `lspci` line that has no ID."""
    match = _DESCRIPTION.search(text)
    if match is None or chip_facts(match[2]) is None or "nvswitch" in text.casefold():
        return None
    chip = match[2].upper()
    name = match[3] + (" Laptop" if match[1].upper().endswith("M") else "")
    if ids := _ids_labelled(match[0]):
        return family(name, list(map(_device_gpu, ids)))
    # Another edition of pci.ids words it differently.
    members = [p.gpu for p in covered_products(words_of(name)) if chip in p.chips]
    return family(name, members) if members else _chip_gpu(name, [chip])


def _by_chip(name: str) -> Gpu | None:
    """A chip by its own name, or the chip of a product that has no row."""
    words = words_of(name)
    if len(words) == 1 and (die := _chip_gpu(name.upper(), [min(words).upper()])):
        return die
    members = products_meant(words)
    # A bare "6600" or "580" is more likely another vendor's card than an old GeForce.
    is_bare_number = all(word.isdigit() for word in words)
    if not words & BRANDS and (members or is_bare_number):
        return None
    if (named := _chips_named(words)) is None:
        return None
    title, chips = named
    is_exact = words_of(title) == words
    if members and (not is_exact or any(chips & set(product.chips) for product in members)):
        return None
    # pci.ids has its own names for some products, such as "RTX 3080 Lite Hash Rate".
    ids = _ids_labelled(f"[{title}]") if is_exact else []
    if ids and all(_device_products(id.device) for id in ids):
        return family(title, list(map(_device_gpu, ids)))
    return _chip_gpu(title if is_exact else name, chips)


def _by_vgpu_name(name: str, mig: str | None) -> Gpu | None:
    if (profile := _parse_vgpu(name)) is None:
        return None
    board, devices, size_gib = profile.board, profile.devices, profile.size_gib
    on_devices = _without_rare(
        [product for device in devices for product in _device_products(device)]
    )
    # Boards can share a device ID, as the A2 and the A16 do.
    named = covered_products(words_of(board) - {"grid"})
    hosts = [product for product in named if product in on_devices or not devices] or on_devices
    if not devices:
        # Only professional boards host vGPUs.
        hosts = [p for p in hosts if p.row["segment"] in ("datacenter", "workstation")]
    members = [host.gpu for host in hosts] or [
        _device_gpu(PciId(device=d)) for d in sorted(devices)
    ]
    if not members:
        return None
    parent = family(board, members)
    largest = max(member.memory_gib or size_gib for member in parent.members)
    return _vgpu_on(profile, parent, mig) if size_gib <= largest * _MOST_VGPU_SHARE else None


def _parse_vgpu(name: str) -> _VgpuProfile | None:
    match = _VGPU.fullmatch(name.strip())
    if match is None:
        return None
    board, slices, size, series = match.groups()
    # With no series letter, "v100-32" is a whole card unless NVIDIA lists a profile of that name.
    if not series and not _is_listed(name):
        return None
    devices = _vgpu_boards().get(_board_key(board), frozenset())
    return _VgpuProfile(name, board, devices, slices, int(size))


def _vgpu_on(profile: _VgpuProfile, parent: Gpu, mig: str | None) -> Gpu:
    """A vGPU on `parent`, backed by a MIG slice if its name says so."""
    members = []
    for member in parent.members:
        backing = mig or _backing_slice(profile, member)
        members.append(
            with_figures(
                mig_slice(member, backing) if backing else member,
                # A profile of size 0 has 512 MB.
                {"memory_gib": profile.size_gib or 0.5},
                Evidence("published", "the profile's name"),
                name=f"{profile.name} on {member.name}" if parent.candidates else profile.name,
                vgpu_profile=profile.name,
                parent=member,
            )
        )
    return family(profile.name, members)


def _backing_slice(profile: _VgpuProfile, parent: Gpu) -> str | None:
    """The MIG profile that a vGPU's name implies."""
    if not profile.mig_slices:
        return None
    start = f"{profile.mig_slices}g."
    listed = [name for name in mig_profiles(parent) if name.startswith(start)]
    return listed[0] if len(listed) == 1 else f"{start}{profile.size_gib}gb"


def _board_key(board: str) -> frozenset[str]:
    return words_of(board) - {"grid", "geforce"}


def _is_listed(name: str) -> bool:
    return name.casefold() in map(str.casefold, vgpu_devices())


@cache
def _vgpu_boards() -> dict[frozenset[str], frozenset[int]]:
    boards: dict[frozenset[str], frozenset[int]] = {}
    for name, devices in vgpu_devices().items():
        if match := _VGPU.fullmatch(name):
            key = _board_key(match[1])
            boards[key] = boards.get(key, frozenset()) | devices
    return boards


def _device_gpu(pci_id: PciId) -> Gpu:
    """The physical GPU with this PCI ID."""
    listed = _device_products(pci_id.device)
    if len(listed) == 1 and listed[0].own_columns:
        return listed[0].gpu
    device = pci_entry(pci_id)
    if not device.is_gpu:
        raise UnknownGpuError(f"PCI ID {pci_id} is not a GPU: {device.label or device.function}.")
    names = () if device.is_vgpu else device.names
    if pci_id.subsystem is not None and names:
        # The subsystem can name another product than the device ID does.
        named = [product for name in names for product in exact_products(words_of(name))]
        same_name = [p for p in listed if any(_goes_by(p, name) for name in names)]
        renamed = [p for p in named if p.gpu.compute_capability == device.compute_capability]
        # The driver's name may also say less than the row's, as "NVIDIA H100" does.
        covered = [p for p in listed if any(p.is_covered_by(words_of(name)) for name in names)]
        listed = same_name or renamed or covered
    else:
        listed = _without_rare(listed)
    name = " / ".join(names[:3]) or device.label or str(pci_id)
    if not listed:
        if gpu := _chip_gpu(name, [device.chip] if device.chip else []):
            return gpu
        raise UnknownGpuError(f"PCI ID {pci_id} is {name}, but gpufacts does not know its chip.")
    chip = {"chip": device.chip} if device.chip else {}
    return family(name, [with_figures(product.gpu, chip, _FROM_TABLE) for product in listed])


def _ids_labelled(ending: str) -> list[PciId]:
    """The IDs whose description in pci.ids ends with this text."""
    ending = ending.casefold()
    return [entry.id for entry in pci_entries() if (entry.label or "").casefold().endswith(ending)]


def _chip_gpu(name: str, chips: Collection[str]) -> Gpu | None:
    """What is known of any GPU with one of `chips`; None if the chip table lacks one."""
    members = []
    for chip in sorted(chips):
        if (facts := chip_facts(chip)) is None:
            return None
        generation, capability = facts
        figures = {"chip": chip, "generation": generation, "compute_capability": capability}
        member_name = name if len(chips) == 1 else f"{name} ({chip})"
        base = architecture_gpu(member_name, capability, chip=chip)
        known = {field: value for field, value in figures.items() if value}
        members.append(with_figures(base, known, _FROM_TABLE, notes=(_NO_ROW,)))
    return family(name, members) if members else None


def _chips_named(words: frozenset[str]) -> tuple[str, frozenset[str]] | None:
    """The name and chips of the PCI table's product of these words, its brand being optional."""
    text = search_word(words)
    near = {name: words_of(name) for name, folded in _folded_names() if text and text in folded}
    names = [name for name, known in near.items() if known == words]
    names = names or [name for name, known in near.items() if identifying(known) <= words <= known]
    if not names:
        return None
    return names[0], frozenset().union(*(named_chips()[name] for name in names))


def _device_products(device: int) -> list[Product]:
    text = f"{device:04x}"
    return [product for product in products() if text in product.row["pci_ids"]]


def _without_rare(members: list[Product]) -> list[Product]:
    """Drop the rare custom boards, unless there is no other."""
    return [product for product in members if not product.row["rare"]] or members


def _goes_by(product: Product, name: str) -> bool:
    """Whether the product goes by this name, or is the laptop part that prints it."""
    return bool(product.spellings & {words_of(name), words_of(f"{name} Laptop")})


@cache
def _folded_names() -> list[tuple[str, str]]:
    return [(name, name.casefold()) for name in named_chips()]
