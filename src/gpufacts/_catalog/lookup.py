"""A name or a PCI ID to a Gpu. A near match is never an answer."""

import dataclasses
import math
import re
from functools import lru_cache
from typing import Protocol, TypeGuard

from gpufacts._catalog.architectures import architecture, generation_named
from gpufacts._catalog.build import architecture_gpu, family, with_figures
from gpufacts._catalog.cloud import cloud_gpu, looks_like_instance_type
from gpufacts._catalog.matching import (
    exact_products,
    of_memory_size,
    of_stated_size,
    products_meant,
    split_size,
    suggestions,
    with_doubled_memory,
)
from gpufacts._catalog.products import cite, products
from gpufacts._catalog.slices import named_mig_slice, split_mig
from gpufacts._catalog.tables import listed
from gpufacts._catalog.words import BRANDS, split_multiple, unwrap, words_of
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError, UnknownGpuError
from gpufacts._core.evidence import Evidence
from gpufacts._core.gpu import Gpu
from gpufacts._core.peaks import as_number

MAX_NAME_LENGTH = 500

_ELLIPSES = ("...", "\N{HORIZONTAL ELLIPSIS}")
_OTHER_VENDORS = r"amd|radeon|rx|instinct|mi\d+[ax]?|intel|arc|gaudi\d?|apple|tpu"
_OTHER_TORCH_DEVICES = r"cpu|mps|xpu|xla|meta|hpu|npu|mlu|musa|mtia|neuron"


class DeviceProperties(Protocol):
    """What `torch.cuda.get_device_properties` returns."""

    @property
    def name(self) -> str: ...
    @property
    def total_memory(self) -> int: ...


def lookup(
    name: str | tuple[int, int] | DeviceProperties,
    *,
    memory_gib: float | None = None,
    sm_count: int | None = None,
) -> Gpu:
    """Look up a GPU in the built-in catalog. This needs no GPU, driver or network.

    A name that covers several products, such as "H100", gives a family. A family has the figures
    that its products agree on, and lists the products in `candidates`.

    Args:
        name: A product name such as "H100 SXM", a PCI ID, a cloud instance type, a generation,
            "sm_90", a compute capability such as (9, 0), or the result of
            `torch.cuda.get_device_properties`.
        memory_gib: The memory size, as sold or as the driver reports it. It chooses among the
            products of a family, and fills in the size if the catalog lacks it.
        sm_count: The number of SMs, which is used in the same way.

    Raises:
        UnknownGpuError: No GPU has this name, or none of that name has this memory size or SM
            count. The error suggests similar names.
        InputError: `memory_gib` or `sm_count` is not a positive number, or was passed together with
            PyTorch's device properties.

    Example:
        >>> import gpufacts
        >>> gpu = gpufacts.lookup("h100 sxm")
        >>> gpu.name, gpu.sm_count, gpu.memory_bandwidth_gbs
        ('NVIDIA H100 80GB HBM3', 132, 3352.32)
        >>> gpufacts.lookup("GeForce RTX 3080", memory_gib=10).sm_count
        68
    """
    if isinstance(name, str):
        text = name
    elif is_device_properties(name):
        if memory_gib is not None or sm_count is not None:
            raise InputError(
                "PyTorch's device properties already give the memory size and the SM count. Do "
                "not pass memory_gib or sm_count with them."
            )
        from gpufacts._catalog.identify import gpu_of_properties

        return gpu_of_properties(name)
    elif is_pair(name):
        text = "{}.{}".format(*name)
    else:
        # Older NVML bindings give names as bytes.
        text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
    if memory_gib is None and sm_count is None:
        return _find(text)
    size = None if memory_gib is None else as_number(memory_gib)
    count = None if sm_count is None else as_number(sm_count)
    if not all(0 < n < math.inf for n in (size, count) if n is not None) or (count or 0) % 1:
        raise InputError(
            "memory_gib must be a number above 0, and sm_count a whole number above 0; got "
            f"{memory_gib!r} and {sm_count!r}."
        )
    return _narrowed(text, size, None if count is None else int(count))


def is_device_properties(thing: object) -> TypeGuard[DeviceProperties]:
    """Whether it is what PyTorch says of a device, whoever made that device."""
    return hasattr(thing, "total_memory")


def is_pair(thing: object) -> TypeGuard[tuple[int, int]]:
    """Whether it has the form of what `torch.cuda.get_device_capability` returns."""
    return isinstance(thing, tuple) and list(map(type, thing)) == [int, int]


def not_nvidia_error(name: str) -> UnknownGpuError:
    if re.fullmatch(_OTHER_TORCH_DEVICES, name):
        return UnknownGpuError(f"{name!r} is not a CUDA device. gpufacts knows only NVIDIA GPUs.")
    return UnknownGpuError(f"{name!r} is not an NVIDIA GPU. gpufacts knows only NVIDIA GPUs.")


@lru_cache(maxsize=1024)
def _narrowed(text: str, memory_gib: float | None, sm_count: int | None) -> Gpu:
    gpu = _find(text)
    fitting = members = list(gpu.members)
    if memory_gib is not None:
        fitting = of_memory_size(members, memory_gib) or with_doubled_memory(members, memory_gib)
    fitting = [m for m in fitting if None in (sm_count, m.sm_count) or m.sm_count == sm_count]
    if not fitting:
        figures = {"GiB": memory_gib, "SMs": sm_count}
        wanted = [f"{value:g} {unit}" for unit, value in figures.items() if value is not None]
        known = "; ".join(map(_memory_and_sms, members))
        raise UnknownGpuError(
            f"No {gpu.name} has {' and '.join(wanted)}: {known}.", tuple(m.name for m in members)
        )
    if sm_count and len(fitting) > 1:
        from gpufacts._catalog.driver_names import printing

        # An SM count comes from a device, and so the name is spelled as its driver prints it.
        fitting = printing(text, fitting, memory_gib)
    fitting = [_filled_in(m, memory_gib=memory_gib, sm_count=sm_count) for m in fitting]
    return _with_count(family(gpu.name, fitting), gpu.gpu_count, gpu.explain("gpu_count"))


def _memory_and_sms(gpu: Gpu) -> str:
    memory = f"{gpu.memory_gib:g} GiB" if gpu.memory_gib else "an unknown memory size"
    sms = f"{gpu.sm_count} SMs" if gpu.sm_count else "an unknown SM count"
    return f"{gpu.name} has {memory} and {sms}"


def _filled_in(gpu: Gpu, **given: float | None) -> Gpu:
    new = {key: value for key, value in given.items() if value and getattr(gpu, key) is None}
    return with_figures(gpu, new, Evidence("reported", "the caller")) if new else gpu


@lru_cache(maxsize=4096)
def _find(text: str) -> Gpu:
    text = text.strip()
    if len(text) > MAX_NAME_LENGTH:
        raise UnknownGpuError(f"A GPU name can be at most {MAX_NAME_LENGTH} characters long.")
    if capability := ComputeCapability.parse(text):
        if architecture(capability) is None:
            raise UnknownGpuError(f"gpufacts has no data for compute capability {capability}.")
        return architecture_gpu(capability.sm, capability)
    if rows := generation_named(text):
        members = [_find(row.compute_capability.sm) for row in rows]
        return dataclasses.replace(family(text, members), name=rows[0].generation)
    name, count = unwrap(text)
    try:
        gpu = _named(name, text)
    except UnknownGpuError:
        if (multiple := split_multiple(name)) is None:
            raise
        name, count = multiple
        gpu = _named(name, name)
    # Two instances of eight GPUs are sixteen.
    total = count and count * (gpu.gpu_count or 1)
    return _with_count(gpu, total, Evidence("derived", "from the name"))


def _with_count(gpu: Gpu, count: int | None, evidence: Evidence) -> Gpu:
    return with_figures(gpu, {"gpu_count": count}, evidence) if count else gpu


def _named(name: str, whole_text: str) -> Gpu:
    """`whole_text` is the name before it was unwrapped, in which a PCI ID is still intact."""
    if instance := cloud_gpu(name):
        evidence = Evidence("published", cite(instance.sources))
        return _with_count(_find(instance.gpu), instance.gpu_count, evidence)
    if name.endswith(_ELLIPSES):
        return _by_truncated_name(name)
    name, mig = split_mig(name)
    words = words_of(name)
    # The PCI tables are asked first about a name that may be a chip, an ID or a vGPU, or that has
    # a brand: "Quadro 6000" is a Fermi card with no row, and not short for "Quadro RTX 6000".
    is_plain = len(words) > 1 and not words & BRANDS and whole_text.replace(" ", "").isalnum()
    if members := exact_products(words) or (is_plain and products_meant(words)):
        gpu = family(name, [product.gpu for product in members])
    else:
        # Most names do not need the PCI tables, so they load only here.
        from gpufacts._catalog.pci_lookup import through_pci_tables

        gpu = through_pci_tables(name, whole_text, mig) or _by_words(name, words)
    return gpu if mig is None or gpu.vgpu_profile else named_mig_slice(gpu, mig)


def _by_words(name: str, words: frozenset[str]) -> Gpu:
    members = [product.gpu for product in products_meant(words)]
    if not members and (sized := split_size(words)):
        other_words, size_gb = sized
        members = of_stated_size([product.gpu for product in products_meant(other_words)], size_gb)
    if not members:
        raise _unknown_name_error(name, words)
    return family(name, members)


def _by_truncated_name(name: str) -> Gpu:
    """Every GPU whose name starts as one that nvidia-smi's table has cut short."""
    from gpufacts._catalog.pci import pci_entries

    start = name.rstrip("".join(_ELLIPSES)).removeprefix("NVIDIA ")
    printed = [text for entry in pci_entries() for text in entry.names]
    printed += [text for product in products() for text in listed(product.row["driver_names"])]
    rare = {product.name for product in products() if product.row["rare"]}
    longer = [
        text
        for text in dict.fromkeys(printed)
        if text.removeprefix("NVIDIA ")[:-1].startswith(start) and text not in rare
    ]
    if not (start and longer):
        raise UnknownGpuError(
            f"{name!r} is a truncated name, and no known GPU's name starts that way. `nvidia-smi "
            "-L` prints the full name."
        )
    return family(name, list(map(_find, longer)))


def _unknown_name_error(name: str, words: frozenset[str]) -> UnknownGpuError:
    is_other_vendor = any(re.fullmatch(_OTHER_VENDORS, word) for word in words)
    if is_other_vendor or re.fullmatch(_OTHER_TORCH_DEVICES, name):
        return not_nvidia_error(name)
    if words == {"graphics", "device"}:
        return UnknownGpuError(
            f"Drivers print {name!r} for several unrelated GPUs. Give the PCI ID instead, "
            "as `lspci -nn` shows it."
        )
    if looks_like_instance_type(name):
        return UnknownGpuError(
            f"{name!r} looks like a cloud instance type, but gpufacts knows no GPU for it. "
            "Name the GPU instead."
        )
    near = suggestions(words)
    advice = (
        f"Similar names: {'; '.join(near)}." if near else "`gpufacts search` lists the known GPUs."
    )
    return UnknownGpuError(f"Unknown GPU {name!r}. {advice}", near)
