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
    """Return a GPU's theoretical peak in TFLOP/s. It is the dense peak unless `sparse=True`.

    Args:
        gpu: A name, the result of `torch.cuda.get_device_properties`, or anything else that
            `find_gpu` takes.
        precision: A name such as "bf16", "tf32" or "fp8", or a dtype such as `torch.bfloat16`.
        default: The value to return, instead of raising, where there is no figure.
        **which_peak: `unit`, `accumulate`, `sparse` and `clock_mhz`, as in `Gpu.peak`.

    Raises:
        GpuFactsError: No `default` was given, and the GPU or its peak is unknown, or the GPU does
            not support the precision. `find_gpu` and `Gpu.peak` list the subclasses.

    Example:
        >>> import gpufacts
        >>> round(gpufacts.peak_tflops("H100 SXM", "bf16"), 1)
        989.4
        >>> print(gpufacts.peak_tflops("AMD Instinct MI300X", "bf16", default=None))
        None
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
    """Return the model FLOPs utilization (MFU): achieved FLOP/s as a fraction of the dense peak.

    A result that the GPU could not reach at any clock is NaN, with a RuntimeWarning that names the
    likely cause.

    Args:
        flops: The FLOPs done by all the GPUs together. For mixed precisions, a mapping such as
            {"fp8": 9e14, "bf16": 1e14}.
        seconds: The time that the work took.
        gpu: A name, the result of `torch.cuda.get_device_properties`, or anything else that
            `find_gpu` takes. None means this machine's GPU.
        precision: The precision of the matmuls, as a name or a dtype.
        gpu_count: The number of GPUs that shared the work. The default is the count in the GPU's
            name, such as 8 for "p5.48xlarge", or else 1.
        default: The value to return instead of raising or returning NaN.
        **which_peak: `unit`, `accumulate`, `sparse` and `clock_mhz`, as in `Gpu.peak`.

    Raises:
        GpuFactsError: No `default` was given, and the GPU or its peak is unknown, or a number is
            out of range. `find_gpu` and `Gpu.mfu` list the subclasses.

    Example:
        >>> import gpufacts
        >>> round(gpufacts.mfu(420e12, 1.0, "H100 SXM"), 2)
        0.42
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
    """Return the memory bandwidth utilization (MBU): achieved bytes/s as a fraction of the peak.

    A result that the memory could not reach is NaN, with a RuntimeWarning.

    Args:
        bytes: The bytes read and written by all the GPUs together.
        seconds: The time that the work took.
        gpu: A name, the result of `torch.cuda.get_device_properties`, or anything else that
            `find_gpu` takes. None means this machine's GPU.
        gpu_count: The number of GPUs that shared the work. The default is the count in the GPU's
            name, such as 8 for "p5.48xlarge", or else 1.
        default: The value to return instead of raising or returning NaN.

    Raises:
        GpuFactsError: No `default` was given, and the GPU or its bandwidth is unknown, or a number
            is out of range. `find_gpu` and `Gpu.mbu` list the subclasses.

    Example:
        >>> import gpufacts
        >>> round(gpufacts.mbu(20e9, 0.008, "H100 SXM"), 2)
        0.75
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
