"""A GPU's peak, and the share of it that a workload reaches, in one call for a training loop."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from gpufacts._resolve.find import GpuSpec, find_gpu

Default = TypeVar("Default")
_PEAK_KEYWORDS = {"unit", "accumulate", "sparse", "clock_mhz"}


@overload
def peak_tflops(
    gpu: GpuSpec, precision: object, *, default: Default, **which_peak: Any
) -> float | Default: ...
@overload
def peak_tflops(gpu: GpuSpec, precision: object, **which_peak: Any) -> float: ...
def peak_tflops(gpu: GpuSpec, precision: object, *, default: Any = ..., **which_peak: Any) -> Any:
    """Return a GPU's dense peak in TFLOP/s, such as 989.4 for "H100 SXM" and "bf16".

    `gpu` is a name, what `torch.cuda.get_device_properties` returns, or anything else that
    `find_gpu` takes. Where there is no figure, it returns `default` if one is given, and otherwise
    raises an error that says why. Other keywords are those of `Gpu.peak`.
    """
    return _or_default(
        lambda: find_gpu(gpu).peak_tflops(precision, **which_peak), default, which_peak
    )


@overload
def mfu(
    flops: float | Mapping[Any, float],
    seconds: float,
    gpu: GpuSpec = None,
    precision: object = "bf16",
    *,
    gpu_count: int | None = None,
    default: Default,
    **which_peak: Any,
) -> float | Default: ...
@overload
def mfu(
    flops: float | Mapping[Any, float],
    seconds: float,
    gpu: GpuSpec = None,
    precision: object = "bf16",
    *,
    gpu_count: int | None = None,
    **which_peak: Any,
) -> float: ...
def mfu(
    flops: float | Mapping[Any, float],
    seconds: float,
    gpu: GpuSpec = None,
    precision: object = "bf16",
    *,
    gpu_count: int | None = None,
    default: Any = ...,
    **which_peak: Any,
) -> Any:
    """Return the model FLOPs utilization of `flops` done in `seconds`: 1.0 at the dense peak.

    With a `default`, it returns that in place of an error or NaN, whatever the device and the
    numbers. `Gpu.mfu` describes the other arguments.
    """
    return _or_default(
        lambda: find_gpu(gpu).mfu(flops, seconds, precision, gpu_count=gpu_count, **which_peak),
        default,
        which_peak,
    )


@overload
def mbu(
    bytes: float,
    seconds: float,
    gpu: GpuSpec = None,
    *,
    gpu_count: int | None = None,
    default: Default,
) -> float | Default: ...
@overload
def mbu(
    bytes: float, seconds: float, gpu: GpuSpec = None, *, gpu_count: int | None = None
) -> float: ...
def mbu(
    bytes: float,
    seconds: float,
    gpu: GpuSpec = None,
    *,
    gpu_count: int | None = None,
    default: Any = ...,
) -> Any:
    """Return the memory bandwidth utilization of `bytes` moved in `seconds`: 1.0 at the peak.

    `default` is as in `mfu`, and `Gpu.mbu` describes the other arguments.
    """
    return _or_default(lambda: find_gpu(gpu).mbu(bytes, seconds, gpu_count=gpu_count), default, {})


def _or_default(figure: Callable[[], float], default: Any, which_peak: Mapping[str, Any]) -> Any:
    # A misspelled keyword is a bug in the caller's code, which a default must not hide.
    if default is ... or not which_peak.keys() <= _PEAK_KEYWORDS:
        return figure()
    try:
        value = figure()
    except Exception:
        # A logging call must not end a training run, even if warnings are set to raise.
        return default
    return default if math.isnan(value) else value
