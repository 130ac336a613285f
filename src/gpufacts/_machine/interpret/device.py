"""One GPU or MIG slice, from what each source says of it."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from gpufacts._catalog.identify import identify
from gpufacts._catalog.pci_device import NVIDIA_VENDOR, PciId
from gpufacts._catalog.slices import mig_profiles, split_mig
from gpufacts._core import attributes
from gpufacts._core.evidence import Evidence
from gpufacts._core.frozen import EMPTY, FrozenMap
from gpufacts._core.gpu import Gpu
from gpufacts._core.pcie import pcie_generation
from gpufacts._machine.interpret import readings
from gpufacts._machine.interpret.join import DeviceRecord, Replies
from gpufacts._machine.interpret.readings import DriverReplies

# Stands for the number of compute slices in a profile's name, where nothing settles it.
UNKNOWN_SHARE = 0
# Until Blackwell, an instance has one copy engine for each of its slices.
_FIRST_WITH_MORE_ENGINES = (10, 0)
_MOST_SLICES = 7

# The replies that are the same on like GPUs.
_CUDA_FACTS = ("name", "memory", *map(str, attributes.CUDA_FACTS))
_NVML_FACTS = (*(query.key for query in attributes.NVML_FACTS), attributes.SLICE_SM_COUNT.key)
# What NVML says of a parent that is untrue of its slices.
_PARENT_ONLY = (
    attributes.NAME,
    attributes.MEMORY_TOTAL,
    attributes.MEMORY_FREE,
    attributes.MEMORY_BUS,
)
# These share the system's memory, and NVML gives no size for it.
_UNIFIED_WORDS = frozenset({"(nvgpu)", "GB10", "Thor", "Orin", "Xavier", "Tegra"})
# A GPU that is off the bus reads as all ones instead, 63 or 255.
_PCIE_LANES = {str(lanes): lanes for lanes in (1, 2, 4, 8, 12, 16, 32)}


def slice_profile(
    parent: Gpu,
    *,
    memory_bytes: int | None,
    sm_count: int | None,
    copy_engines: int | None,
    gpu_share: int | None,
    compute_share: int | None,
) -> str:
    """Such as 3g.40gb, or 1c.3g.40gb for a part of that instance."""
    whole_gib = math.ceil(parent.memory_gib or 0)
    if not (memory_bytes and whole_gib):
        return f"{gpu_share or UNKNOWN_SHARE}g.{math.ceil((memory_bytes or 0) / 2**30)}gb"
    eighths = math.ceil(8 * memory_bytes / 2**30 / whole_gib - 0.1)
    capability = parent.compute_capability
    if not gpu_share and copy_engines and capability and capability < _FIRST_WITH_MORE_ENGINES:
        gpu_share = min(copy_engines, _MOST_SLICES)
    sm_counts = {
        profile: int(row["sm_count"] or 0)
        for profile, row in mig_profiles(parent).items()
        if float(row["memory_eighths"]) == eighths
    }
    if gpu_share:
        fitting = [profile for profile in sm_counts if profile.startswith(f"{gpu_share}g.")]
    else:
        fitting = [profile for profile in sm_counts if sm_counts[profile] == sm_count]
    if fitting:
        profile = fitting[0]
        gpu_share = int(profile[0])
        if not compute_share and sm_count and sm_counts[profile]:
            compute_share = max(round(gpu_share * sm_count / sm_counts[profile]), 1)
    else:
        size_gib = math.floor(whole_gib * eighths / 8 + 0.5)
        profile = f"{gpu_share or UNKNOWN_SHARE}g.{size_gib}gb"
    return profile if compute_share in (None, gpu_share) else f"{compute_share}c.{profile}"


class MachineContext(NamedTuple):
    """What holds for every GPU of a machine."""

    # False for saved nvidia-smi output.
    from_driver: bool
    # Why a library said nothing at all of a GPU.
    no_cuda_reason: str
    no_nvml_reason: str
    board: str | None
    system_memory_bytes: int | None
    driver_version: str | None
    cuda_driver_version: str | None


def gpu_of(
    record: DeviceRecord,
    context: MachineContext,
    parent: Gpu | None,
    unusable_reason: str | None,
    system_free_bytes: int | None,
) -> Gpu:
    """`unusable_reason` says why CUDA has no ordinal for it."""
    whole = record.parent or record
    nvml, name = record.nvml, record.board_gpu
    if parent:
        nvml, name = _slice_replies(whole.nvml, nvml), _slice_name(record, parent)
    elif record.slices and not nvml:
        name = split_mig(record.slices[0].cuda.get("name", ""))[0]
    cuda_reason = "CUDA did not answer" if record.cuda else context.no_cuda_reason
    nvml_reason = "NVML gave no value" if nvml and context.from_driver else context.no_nvml_reason
    model = _describe_model(
        _facts("CUDA", record.cuda, _CUDA_FACTS, cuda_reason),
        _facts("NVML", nvml, _NVML_FACTS, nvml_reason),
        context,
        name,
        _pci_id(whole) or (_pci_id(record) if parent else None),
        _other_attributes(record, whole),
        unusable_reason,
    )
    free = nvml.get(attributes.MEMORY_FREE.key)
    if not free and model.attributes.get("integrated"):
        free = system_free_bytes and min(system_free_bytes, model.memory_bytes or system_free_bytes)
    per_device: dict[str, Any] = {"nvml_index": whole.nvml_index} if whole.nvml_index else {}
    if record.is_lost:
        per_device["lost"] = True
    return replace(
        model,
        attributes=FrozenMap(model.attributes, **per_device),
        index=record.ordinal,
        uuid=record.uuid and _uuid_text("MIG" if parent else "GPU", record.uuid),
        pci_address=record.address,
        memory_free_bytes=free,
        parent=parent or model.parent,
    )


def _uuid_text(prefix: str, digits: str) -> str:
    return "-".join((prefix, digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def _facts(library: str, replies: Replies, keys: tuple[str, ...], reason: str) -> DriverReplies:
    values = FrozenMap(zip(keys, map(replies.get, keys), strict=True))
    return DriverReplies(library, values, FrozenMap(replies.get("errors", EMPTY)), reason)


def _slice_replies(of_parent: Replies, of_slice: Replies) -> Replies:
    replies = dict(of_parent)
    for query in _PARENT_ONLY:
        replies.pop(query.key, None)
    return {
        **replies,
        **of_slice,
        "errors": {**of_parent.get("errors", {}), **of_slice.get("errors", {})},
    }


def _slice_name(record: DeviceRecord, parent: Gpu) -> str:
    for name in (record.cuda.get("name"), record.nvml.get(attributes.NAME.key)):
        if name and split_mig(name)[1]:
            return str(name)
    profile = slice_profile(
        parent,
        memory_bytes=record.nvml.get(attributes.MEMORY_TOTAL.key) or record.cuda.get("memory"),
        sm_count=record.nvml.get(attributes.SLICE_SM_COUNT.key),
        copy_engines=record.nvml.get(attributes.SLICE_COPY_ENGINES.key),
        gpu_share=record.nvml.get(attributes.SLICE_GPU_SHARE.key),
        compute_share=record.nvml.get(attributes.SLICE_COMPUTE_SHARE.key),
    )
    return f"{parent.name} MIG {profile}"


def _pci_id(record: DeviceRecord) -> PciId | None:
    """NVML and CUDA pack each ID above its vendor's."""
    for replies, keys in (
        (record.nvml, (attributes.PCI_ID.key, attributes.PCI_SUBSYSTEM.key)),
        (record.cuda, map(str, attributes.CUDA_PCI_ID_AND_SUBSYSTEM)),
    ):
        packed, board = ((replies.get(key) or 0) & 0xFFFFFFFF for key in keys)
        if packed & 0xFFFF == NVIDIA_VENDOR and packed >> 16:
            return _with_subsystem(packed >> 16, board >> 16, board & 0xFFFF)
    if pci := record.pci:
        return _with_subsystem(pci["device"], pci.get("subsystem"), pci.get("subvendor"))
    return None


def _with_subsystem(device: int, subsystem: int | None, subvendor: int | None) -> PciId:
    if subsystem and subvendor:
        return PciId(device=device, subsystem=subsystem, subvendor=subvendor)
    return PciId(device=device)


def _other_attributes(record: DeviceRecord, whole: DeviceRecord) -> FrozenMap[str, Any]:
    pci, nvlinks = whole.pci, whole.nvml.get("nvlinks")
    node = int(pci.get("numa_node") or -1)
    node = node if node >= 0 else record.cuda.get(str(attributes.CUDA_HOST_NUMA_NODE), -1)
    return FrozenMap(
        # `gpu_of` puts in the real index, so that like GPUs are described once.
        nvml_index=None if whole.nvml_index is None else 0,
        kernel_driver=pci.get("driver"),
        numa_node=node if node >= 0 else None,
        nvlinks_active=None if nvlinks is None else len(nvlinks),
        pcie_generation_current=pcie_generation(pci.get("current_link_speed")),
        pcie_generation_gpu_max=pcie_generation(pci.get("max_link_speed")),
        pcie_lanes_current=_PCIE_LANES.get(pci.get("current_link_width", "")),
        pcie_lanes_max=_PCIE_LANES.get(pci.get("max_link_width", "")),
    )


# A fleet has thousands of GPUs of a few models, and this is half the work of loading a machine.
@lru_cache(maxsize=2048)
def _describe_model(
    cuda: DriverReplies,
    nvml: DriverReplies,
    context: MachineContext,
    name: str | None,
    pci_id: PciId | None,
    other_attributes: FrozenMap[str, Any],
    unusable_reason: str | None,
) -> Gpu:
    """The Gpu without its index, UUID, address and free memory."""
    reported = readings.nvml_figures(nvml)
    reported["sm_count"] = nvml.get(attributes.SLICE_SM_COUNT.key)
    reported["pci_id"] = pci_id and (pci_id.with_subsystem if pci_id.subsystem else str(pci_id))
    from_cuda = readings.cuda_figures(cuda)
    reported |= {key: value for key, value in from_cuda.items() if value or not reported.get(key)}
    reported["name"] = name or reported["name"]
    others = dict(other_attributes)
    others["driver_version"] = context.driver_version
    others["cuda_driver_version"] = context.cuda_driver_version
    evidence = {}
    if reported["integrated"] is None and _UNIFIED_WORDS & set((reported["name"] or "").split()):
        reported["integrated"] = others["integrated"] = True
        evidence["integrated"] = Evidence("derived", "from the GPU's name")
    if reported["integrated"] and not reported["memory_bytes"] and context.system_memory_bytes:
        reported["memory_bytes"] = context.system_memory_bytes
        shared = Evidence("reported", "the system's memory, which the GPU shares")
        evidence |= dict.fromkeys(("memory_bytes", "memory_gib"), shared)
    answered = reported["name"] or reported["compute_capability"]
    source = ("the driver" if answered else "sysfs") if context.from_driver else "nvidia-smi"
    gpu = identify(reported, source=source, board=context.board)

    values, absences = readings.attribute_values(cuda, nvml, others)
    evidence |= absences
    for field, number in attributes.CUDA_FIELDS.items():
        if getattr(gpu, field) is None and str(number) in cuda.errors:
            evidence[field] = Evidence("absent", cuda.why_absent(number))
    if unusable_reason:
        evidence["index"] = Evidence("absent", unusable_reason)
    unknown_share = f"MIG {UNKNOWN_SHARE}g."
    if unknown_share in gpu.name:
        name = gpu.name.replace(unknown_share, "MIG ?g.")
        gpu = replace(gpu, name=name, mig_profile=name.rpartition(" ")[2])
    return replace(
        gpu,
        pci_id=str(PciId(device=pci_id.device)) if pci_id else None,
        attributes=FrozenMap(values),
        evidence=FrozenMap({**gpu.evidence, **evidence}),
    )
