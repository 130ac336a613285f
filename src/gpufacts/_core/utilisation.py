"""The share of a GPU's peak that a step reached, or NaN where no GPU could have reached it."""

import math
import os
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpufacts._core.errors import GpuFactsError, InputError
from gpufacts._core.peaks import Peak, as_number, precision_name

if TYPE_CHECKING:
    from gpufacts._core.gpu import Gpu

# From Volta on, a data-center GPU's rated clock is also its highest.
_FIRST_WITHOUT_HEADROOM = (7, 0)
_TIMER_ERROR = 1.02
# Other GPUs boost past their rating: an RTX 2080 Ti by a third, and a card rated for low power
# up to the clock of its faster relatives.
BOOST_HEADROOM = 1.4
_COMMON_BOOST_MHZ = 2200
_MEMORY_OVERCLOCK = 1.25
_USUAL_CAUSES = (
    "Check that gpu_count covers all the work, and that the timer waits for the GPU "
    "(torch.cuda.synchronize)."
)
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def flops_utilisation(
    gpu: "Gpu",
    flops: float | Mapping[Any, float],
    seconds: float,
    precision: object,
    gpu_count: int | None,
    which_peak: Mapping[str, Any],
) -> float:
    """`Gpu.mfu` documents the arguments."""
    parts = flops if isinstance(flops, Mapping) else {precision: flops}
    share = share_at_fastest = 0.0
    for name, amount in parts.items():
        tflops = _rate_per_gpu(gpu, "flops", amount, seconds, gpu_count) / 1e12
        if tflops or len(parts) == 1:
            peak = gpu.peak(name, **which_peak)
            share += tflops / peak.tflops
            share_at_fastest += tflops / peak.tflops / _headroom(gpu, peak)
    if share_at_fastest <= 1:
        if gpu.vgpu_profile:
            _warn_if_lower_bound("MFU", gpu, "peak_tflops")
        elif gpu.has_nominal_clock and which_peak.get("clock_mhz", "boost") == "boost":
            _warn(
                f"MFU is approximate: it assumes the rated clock of {gpu.name}, and a laptop can "
                "run well below or above that. Pass its real clock as clock_mhz."
            )
        return share
    names = list(map(precision_name, parts))
    cause = "If the work ran in a lower precision, pass that precision."
    if "fp32" in names:
        with suppress(GpuFactsError):
            if gpu.peak("tf32").tflops * BOOST_HEADROOM >= share * gpu.peak("fp32").tflops:
                cause = 'The matmuls probably ran as TF32: pass "tf32".'
    what = " and ".join(names).upper()
    return _nan_with_warning(
        f"MFU is NaN: {gpu.name} cannot do that much {what} work in that time at any clock. {cause}"
    )


def bandwidth_utilisation(
    gpu: "Gpu", moved_bytes: float, seconds: float, gpu_count: int | None
) -> float:
    """`Gpu.mbu` documents the arguments."""
    gbs = _rate_per_gpu(gpu, "bytes", moved_bytes, seconds, gpu_count) / 1e9
    share = gbs / gpu.require("memory_bandwidth_gbs")
    if share <= (_TIMER_ERROR if gpu.segment == "datacenter" else _MEMORY_OVERCLOCK):
        _warn_if_lower_bound("MBU", gpu, "memory_bandwidth_gbs")
        return share
    return _nan_with_warning(
        f"MBU is NaN: the memory of {gpu.name} cannot move that many bytes in that time. Count "
        "the weights once for the whole batch, at the size of the dtype that they are stored in."
    )


def _rate_per_gpu(
    gpu: "Gpu", what: str, amount: float, seconds: float, gpu_count: int | None
) -> float:
    if gpu_count is None:
        gpu_count = gpu.gpu_count or 1
    work, time, count = map(as_number, (amount, seconds, gpu_count))
    if not (0 <= work < math.inf and 0 < time < math.inf and 1 <= count < math.inf):
        raise InputError(
            f"Utilization needs {what} of 0 or more, seconds above 0 and gpu_count of 1 or "
            f"more; got {amount!r}, {seconds!r} and {gpu_count!r}."
        )
    return work / time / count


def _headroom(gpu: "Gpu", peak: Peak) -> float:
    """How many times the peak the GPU could deliver at its highest clock."""
    if not (used := peak.clock_mhz):
        return BOOST_HEADROOM
    rated = max(gpu.sm_clock_mhz or used, used)
    if gpu.segment == "datacenter" and (gpu.compute_capability or ()) >= _FIRST_WITHOUT_HEADROOM:
        return rated * _TIMER_ERROR / used
    return max(rated * BOOST_HEADROOM, _COMMON_BOOST_MHZ) / used


def _warn_if_lower_bound(what: str, gpu: "Gpu", peak: str) -> None:
    if why := gpu.upper_limits.get(peak):
        _warn(f"{what} is a lower bound, since {gpu.name} may not reach its peak: {why}.")


def _nan_with_warning(message: str) -> float:
    _warn(f"{message} {_USUAL_CAUSES}")
    return math.nan


def _warn(message: str) -> None:
    # Python shows a warning once for each text and line. So the text has no figure in it, and the
    # warning points at the caller's line, which keeps a training loop from repeating it.
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
