"""What `torch.cuda.get_device_properties` returns, read by its attributes."""

import re
import sys
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from gpufacts._catalog.build import family, with_figures
from gpufacts._catalog.identify import identify
from gpufacts._catalog.lookup import lookup, not_nvidia_error
from gpufacts._catalog.slices import split_mig
from gpufacts._core.errors import InputError, UnknownGpuError
from gpufacts._core.evidence import Evidence
from gpufacts._core.gpu import Gpu

# Each attribute's field of Gpu. Older releases of PyTorch have only the first three.
_COUNTS = {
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
_CLOCKS_IN_KHZ = {"clock_rate": "sm_clock_mhz", "memory_clock_rate": "memory_clock_mhz"}
_NVIDIA_NAME = re.compile(r"(NVIDIA|Tesla|Quadro|GeForce|GRID|Graphics Device)\b")


def gpu_of_properties(properties: Any) -> Gpu:
    # PyTorch asks the driver each time that a clock is read, which is too slow for every step.
    # It gives the same object for a device for as long as the cache keeps that object alive.
    return _read_once(properties) if isinstance(properties, Hashable) else _read(properties)


def _read(properties: Any) -> Gpu:
    name = str(getattr(properties, "name", ""))
    if not _is_nvidia(name, properties):
        raise not_nvidia_error(name)
    reported: dict[str, Any] = {"name": name}
    try:
        reported["compute_capability"] = int(properties.major), int(properties.minor)
        for attribute, field in _COUNTS.items():
            reported[field] = max(int(getattr(properties, attribute, 0)), 0)
        if _is_like_current_device(properties):
            for attribute, field in _CLOCKS_IN_KHZ.items():
                reported[field] = max(int(getattr(properties, attribute, 0)), 0) / 1000
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"Cannot read the device properties of {name}: {error}.") from error
    gpu = identify(reported, source="PyTorch")
    if reported["memory_bus_bits"] or not any(map(_is_unnamed_slice, gpu.members)):
        return gpu
    unknown = dict.fromkeys(("memory_bus_bits", "memory_bandwidth_gbs"))
    why = Evidence("absent", "the device has only a part of the GPU's SMs, as a MIG slice does")
    return family(name, [with_figures(member, unknown, why) for member in gpu.members])


_read_once = lru_cache(maxsize=64)(_read)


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
