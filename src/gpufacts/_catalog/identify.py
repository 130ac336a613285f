"""The GPU that a device is, from what a driver or PyTorch reports of it.

The device outranks the catalog, except for the figures that integrated GPUs misreport.
"""

import dataclasses
import math
import re
import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from gpufacts._catalog.build import architecture_gpu, family, memory_bandwidth_gbs, with_figures
from gpufacts._catalog.driver_names import printing
from gpufacts._catalog.lookup import lookup, not_nvidia_error
from gpufacts._catalog.matching import exact_products, of_memory_size
from gpufacts._catalog.pci import pci_entry
from gpufacts._catalog.pci_device import parse_pci_id
from gpufacts._catalog.slices import mig_slice, split_mig
from gpufacts._catalog.words import words_of
from gpufacts._core.architecture import ComputeCapability, current_number
from gpufacts._core.errors import InputError, UnknownGpuError
from gpufacts._core.evidence import Evidence
from gpufacts._core.frozen import EMPTY
from gpufacts._core.gpu import Gpu

_FIELDS = {field.name for field in dataclasses.fields(Gpu)} - {"name"}
# In any other field, a driver's zero means that it does not know.
_MAY_BE_ZERO = {"reserved_shared_bytes_per_block", "nvlink_links", "index"}
_MEMORY_FIELDS = ("memory_clock_mhz", "memory_bus_bits")
# Thor reports 1049 MHz and runs at 1575.
_MISREPORT_SM_CLOCK = {"GB10B"}
_MODULE_WORDS = frozenset({"agx", "nx", "nano", "super", "industrial", "tx1", "tx2", "tx2i"})
# A reported figure and a listed one differ if they are further apart than this share.
_DISAGREEMENT = 0.002
# A reported clock counts as a product's boost clock only up to this multiple of the rated one.
_MOST_OVER_RATED_CLOCK = 1.1

# PyTorch's device properties, and the Gpu field of each. Older releases have only the first three.
_TORCH_COUNTS = {
    "multi_processor_count": "sm_count",
    "total_memory": "memory_bytes",
    "is_integrated": "integrated",
    "L2_cache_size": "l2_bytes",
    "max_threads_per_multi_processor": "max_threads_per_sm",
    "regs_per_multiprocessor": "registers_per_sm",
    "shared_memory_per_block": "shared_bytes_per_block",
    "shared_memory_per_block_optin": "shared_bytes_per_block_optin",
    "shared_memory_per_multiprocessor": "shared_bytes_per_sm",
    "memory_bus_width": "memory_bus_bits",
}
_TORCH_CLOCKS_IN_KHZ = {"clock_rate": "sm_clock_mhz", "memory_clock_rate": "memory_clock_mhz"}
_NVIDIA_NAME = re.compile(r"(NVIDIA|Tesla|Quadro|GeForce|GRID|Graphics Device)\b")


def identify(reported: Mapping[str, Any], *, source: str, board: str | None = None) -> Gpu:
    """The Gpu that `source` described.

    `reported` is keyed by Gpu field names, and may hold `integrated` and NVML's
    `max_sm_clock_mhz`. `board` is the device tree's model.
    """
    replies = frozenset(
        (key, value)
        for key, value in reported.items()
        if value or (value is not None and key in _MAY_BE_ZERO)
    )
    return _identify(replies, source, board)


@lru_cache(maxsize=1024)
def _identify(items: frozenset[tuple[str, Any]], source: str, board: str | None) -> Gpu:
    replies = dict(items)
    if capability := replies.get("compute_capability"):
        text = capability if isinstance(capability, str) else "{}.{}".format(*capability)
        replies["compute_capability"] = ComputeCapability.parse(text)
    if "memory_bytes" in replies:
        replies["memory_gib"] = replies["memory_bytes"] / 2**30
    replies = {key: value for key, value in replies.items() if value is not None}

    physical_name, mig = split_mig(replies.get("name", ""))
    mig = mig or split_mig(replies.pop("mig_profile", ""))[1]
    members = _catalog_members(physical_name, mig, replies) or [
        architecture_gpu(
            physical_name or _name_of_capability(replies), replies.get("compute_capability")
        )
    ]
    if mig and not members[0].mig_profile:
        members = list(mig_slice(family(physical_name, members), mig).members)
    members = _narrowed(members, replies, board)
    gpu = family(members[0].name, [_with_replies(member, replies, source) for member in members])
    name = replies.get("name") or _name_of_pci_id(replies) or _name_of_capability(replies)
    return dataclasses.replace(gpu, gpu_count=None, name=name)


def _name_of_pci_id(replies: Mapping[str, Any]) -> str | None:
    if "pci_id" in replies:
        with suppress(UnknownGpuError):
            return lookup(str(replies["pci_id"])).name
    return None


def _name_of_capability(replies: Mapping[str, Any]) -> str:
    capability = replies.get("compute_capability")
    return capability.sm if capability else "Unnamed GPU"


def _catalog_members(physical_name: str, mig: str | None, replies: Mapping[str, Any]) -> list[Gpu]:
    """The products that the name and the PCI ID allow."""
    reported = replies.get("compute_capability")
    # The rows have the number that CUDA 13 gives Thor.
    capability = reported and current_number(reported)

    def members_of(key: object) -> list[Gpu]:
        if key:
            with suppress(UnknownGpuError):
                members = lookup(str(key)).members
                return [m for m in members if capability in (None, m.compute_capability)]
        return []

    by_name = members_of(physical_name)
    if by_name and by_name[0].vgpu_profile:
        # Its name may also give the MIG profile behind it.
        return members_of(replies["name"]) or by_name
    by_id = members_of(replies.get("pci_id"))
    products = {member.product for member in by_name} - {None}
    if not products:
        return by_id or by_name
    if both := [member for member in by_id if member.product in products]:
        return both
    if _is_unlisted_name(physical_name, by_name):
        if "pci_id" in replies:
            fitting = by_id
        else:
            fitting = by_name if mig else _of_reported_shape(physical_name, by_name, replies)
        shared = family(physical_name, by_name).compute_capability
        return fitting or [architecture_gpu(physical_name, shared)]
    # The ID picks among the boards that print a name. With another name, the card may be a fake.
    if by_id and _driver_prints(str(replies["pci_id"]), physical_name):
        return by_id
    return printing(physical_name, by_name, None)


def _is_unlisted_name(name: str, near: list[Gpu]) -> bool:
    """Whether a driver printed a name that only resembles the rows', as "NVIDIA H100" does."""
    is_card = near[0].segment != "embedded"
    return is_card and name.startswith("NVIDIA ") and not exact_products(words_of(name))


def _of_reported_shape(name: str, members: list[Gpu], replies: Mapping[str, Any]) -> list[Gpu]:
    if size := replies.get("memory_gib"):
        # A driver never offers more memory than is sold.
        members = [m for m in of_memory_size(members, size) if size <= (m.memory_gib or size)]
    members = [m for m in members if m.sm_count in (None, replies.get("sm_count", m.sm_count))]
    return printing(name, members, size)


def _driver_prints(pci_id: str, name: str) -> bool:
    """Whether drivers print this name for that PCI ID."""
    with suppress(UnknownGpuError):
        if parsed := parse_pci_id(pci_id):
            return words_of(name) in map(words_of, pci_entry(parsed).names)
    return False


def _narrowed(members: list[Gpu], replies: Mapping[str, Any], board: str | None) -> list[Gpu]:
    """Drop the candidates that a reported figure rules out, unless it rules out all."""
    if "memory_gib" in replies:
        members = of_memory_size(members, replies["memory_gib"]) or members
    if members[0].segment == "embedded":
        return _narrowed_modules(members, replies, board)
    for field in ("sm_count", *_MEMORY_FIELDS):
        members = _with_ratio(members, replies, field, least=0.99, most=1.01)
    return members


def _narrowed_modules(
    members: list[Gpu], replies: Mapping[str, Any], board: str | None
) -> list[Gpu]:
    """A Jetson's power mode can turn SMs off and lower the clock, but never the reverse."""
    if board:
        module = words_of(board) & _MODULE_WORDS
        members = _preferred(members, lambda gpu: module - {"super"} <= words_of(gpu.name))
        members = _preferred(
            members, lambda gpu: words_of(gpu.name) & _MODULE_WORDS <= module | {"agx"}
        )
        members = _preferred(members, lambda gpu: module <= words_of(gpu.name))
    if sm_count := replies.get("sm_count"):
        shared = family(members[0].name, members)
        members = [member for member in members if sm_count <= (member.sm_count or sm_count)]
        # With nothing else to go by, another SM count is another module, such as a DRIVE board.
        is_identified = board or "memory_gib" in replies
        if not any(is_identified or m.sm_count in (None, sm_count) for m in members):
            return [architecture_gpu(shared.name, shared.compute_capability, chip=shared.chip)]
    return _with_ratio(members, replies, "sm_clock_mhz", least=0, most=_MOST_OVER_RATED_CLOCK)


def _with_ratio(
    members: list[Gpu], replies: Mapping[str, Any], field: str, *, least: float, most: float
) -> list[Gpu]:
    """Prefer those for which the reported figure, over the listed one, is within a range."""
    if not (value := replies.get(field)):
        return members
    return _preferred(members, lambda gpu: least <= value / (getattr(gpu, field) or value) <= most)


def _preferred(members: list[Gpu], fits: Callable[[Gpu], bool]) -> list[Gpu]:
    """Those that fit, or all if none does."""
    return list(filter(fits, members)) or members


def _with_replies(known: Gpu, replies: Mapping[str, Any], source: str) -> Gpu:
    figures = {field: value for field, value in replies.items() if field in _FIELDS}
    # On other cards NVML's maximum is far above any clock that they sustain.
    max_clock = replies.get("max_sm_clock_mhz") if known.segment == "datacenter" else None
    if max_clock and max_clock <= _MOST_OVER_RATED_CLOCK * (known.sm_clock_mhz or max_clock):
        figures.setdefault("sm_clock_mhz", max_clock)
    # A capped peak is scaled down for fewer SMs, but is unknown for more.
    if known.capped_tflops_per_sm and replies.get("sm_count", 0) > (known.sm_count or math.inf):
        known = dataclasses.replace(known, capped_tflops_per_sm=EMPTY)
    evidence = {
        field: _reply_evidence(known, field, value, source) for field, value in figures.items()
    }
    is_integrated = known.architecture and known.architecture.is_integrated
    if not (is_integrated or replies.get("integrated")):
        return with_figures(known, figures, evidence)

    clock = ("sm_clock_mhz",) if known.chip in _MISREPORT_SM_CLOCK else ()
    for field in (*_MEMORY_FIELDS, *clock):
        right = figures[field] = getattr(known, field)
        evidence[field] = _correction(known, field, right, replies.get(field))
    gpu = with_figures(known, figures, evidence)
    claimed = memory_bandwidth_gbs(replies.get("memory_clock_mhz"), replies.get("memory_bus_bits"))
    bandwidth = _correction(gpu, "memory_bandwidth_gbs", gpu.memory_bandwidth_gbs, claimed)
    return with_figures(gpu, {}, {"memory_bandwidth_gbs": bandwidth})


def _reply_evidence(known: Gpu, field: str, value: Any, source: str) -> Evidence:
    # A driver always offers less memory than is sold, so that is no disagreement.
    listed = None if field == "memory_gib" else getattr(known, field)
    differs = isinstance(listed, int | float) and abs(value - listed) > _DISAGREEMENT * listed
    return Evidence("reported", source, catalog_value=listed if differs else None)


def _correction(known: Gpu, field: str, right: float | None, claimed: float | None) -> Evidence:
    why = "drivers misreport it on integrated GPUs"
    if right is None:
        return Evidence("absent", f"{why}, and the catalog lacks it", reported_value=claimed)
    if claimed is None or abs(claimed - right) <= _DISAGREEMENT * right:
        return known.explain(field)
    return Evidence("corrected", f"{why}; {known.explain(field).detail}", reported_value=claimed)


def gpu_of_properties(properties: Any) -> Gpu:
    # PyTorch asks the driver each time that a clock is read, which is too slow for every step.
    # It gives the same object for a device for as long as the cache keeps that object alive.
    return (
        _read_properties_once(properties)
        if isinstance(properties, Hashable)
        else _read_properties(properties)
    )


def _read_properties(properties: Any) -> Gpu:
    name = str(getattr(properties, "name", ""))
    if not _is_nvidia(name, properties):
        raise not_nvidia_error(name)
    reported: dict[str, Any] = {"name": name}
    try:
        reported["compute_capability"] = int(properties.major), int(properties.minor)
        for attribute, field in _TORCH_COUNTS.items():
            reported[field] = max(int(getattr(properties, attribute, 0)), 0)
        if _is_like_current_device(properties):
            for attribute, field in _TORCH_CLOCKS_IN_KHZ.items():
                reported[field] = max(int(getattr(properties, attribute, 0)), 0) / 1000
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"Cannot read the device properties of {name}: {error}.") from error
    gpu = identify(reported, source="PyTorch")
    if reported["memory_bus_bits"] or not any(map(_is_unnamed_slice, gpu.members)):
        return gpu
    unknown = dict.fromkeys(("memory_bus_bits", "memory_bandwidth_gbs"))
    why = Evidence(
        "absent", "the device has only some of the GPU's SMs, so it is probably a MIG slice"
    )
    return family(name, [with_figures(member, unknown, why) for member in gpu.members])


_read_properties_once = lru_cache(maxsize=64)(_read_properties)


def _is_nvidia(name: str, properties: Any) -> bool:
    """Other vendors' builds of PyTorch fill in `major` and `minor` too: an MI200 says 9.0."""
    # A CUDA build repeats the name in gcnArchName, and Intel's properties have no `major`.
    is_rocm = str(getattr(properties, "gcnArchName", "")).startswith("gfx")
    if is_rocm or not (hasattr(properties, "major") and hasattr(properties, "minor")):
        return False
    if _NVIDIA_NAME.match(name):
        return True
    # Jetsons and drivers before 465 leave out the brand.
    with suppress(UnknownGpuError):
        known = lookup(split_mig(name)[0]).members
        return any(gpu.compute_capability == (properties.major, properties.minor) for gpu in known)
    return False


def _is_like_current_device(properties: Any) -> bool:
    """PyTorch gives the current device's clocks, whichever device the properties are of."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not type(properties).__module__.startswith("torch"):
        return True
    current = cuda.get_device_properties(cuda.current_device())
    same = ("name", "multi_processor_count", "total_memory")
    return all(getattr(current, key) == getattr(properties, key) for key in same)


def _is_unnamed_slice(gpu: Gpu) -> bool:
    """Whether the device has fewer SMs than the product whose plain name it gives."""
    whole = gpu.explain("sm_count").catalog_value or 0
    return not gpu.parent and gpu.segment == "datacenter" and (gpu.sm_count or 0) < whole
