"""Theoretical arithmetic peaks: SMs x operations per clock per SM x clock."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from gpufacts._core.architecture import FIRST_WITH_SPARSITY
from gpufacts._core.errors import InputError, UnknownFigureError, UnsupportedPrecisionError
from gpufacts._core.evidence import Evidence

if TYPE_CHECKING:
    from gpufacts._core.gpu import Gpu

# Which cores do the arithmetic: "ordinary" means CUDA cores, and "tensor" tensor cores.
Unit = Literal["ordinary", "tensor"]
# A clock in MHz, or one of the two rated clocks.
Clock = float | Literal["boost", "base"]

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "fp6", "fp4", "int8", "int4")
# These are the spellings of PyTorch, NumPy, JAX, Lightning and Transformer Engine.
_SPELLINGS = {
    spelling: precision
    for precision, spellings in {
        "fp64": "float64 double f64 64",
        "fp32": "float32 float single f32 32",
        "tf32": "tfloat32 tensorfloat32",
        "fp16": "float16 half f16 16",
        "bf16": "bfloat16",
        "fp8": "float8 mxfp8 e4m3 e5m2",
        "fp6": "float6 mxfp6 e2m3 e3m2",
        "fp4": "float4 mxfp4 nvfp4 e2m1",
        "int8": "uint8 qint8",
    }.items()
    for spelling in spellings.split()
}
# What does not change the peak: a module's name; the marks of mixed precision in amp_bf16,
# mixed_float16 and bf16-mixed; and the split of the bits in float8_e4m3fn and fp8_hybrid.
_AROUND_A_SPELLING = (
    r"^(torch|numpy|np|jnp)\.|^(amp|mixed|pure)[_-]|[_-](mixed|true|hybrid|e[2-5]m[1-4]\w*)$"
)
_FIRST_WITH_BLOCK_SCALING = (10, 0)
_UNIT_NAMES = {"ordinary": "CUDA cores", "tensor": "tensor cores"}
_TENSOR_ONLY = ("tf32", "fp8", "fp6", "fp4", "int4")
# NVIDIA rates only the fast tensor paths at the lower tensor clock: not the CUDA cores, FP64
# tensor work, or the B300's cut-down INT8.
_FASTEST_RATE_AT_SM_CLOCK = 512


@dataclass(frozen=True, kw_only=True)
class Peak:
    """A theoretical peak, with the formula that gives it."""

    # The peak in TFLOP/s, or in TOP/s for an integer precision.
    tflops: float
    # The cores that reach it: "ordinary" (CUDA cores) or "tensor".
    unit: Unit
    # The formula. Its kind is "inferred" if the rate per clock comes from public measurements
    # because NVIDIA has not published it.
    evidence: Evidence
    # The clock in the formula; None for a peak that is known only as published.
    clock_mhz: float | None = None


def precision_name(precision: object) -> str:
    """Our name for "BF16", "bf16-mixed", `torch.bfloat16` and the like."""
    # NumPy's and JAX's scalar types are classes.
    name = _standard_spelling(getattr(precision, "__name__", None) or str(precision))
    if name not in PRECISIONS:
        raise InputError(f"Unknown precision {precision!r}. Use one of {', '.join(PRECISIONS)}.")
    return name


@lru_cache(maxsize=256)
def _standard_spelling(text: str) -> str:
    name = re.sub(_AROUND_A_SPELLING, "", text.strip().lower())
    return _SPELLINGS.get(name, name)


def lacks_block_scaling(gpu: "Gpu", precision: object) -> bool:
    """Whether the precision is a block-scaled one, such as MXFP8, and the GPU too old for it."""
    capability = gpu.compute_capability or _FIRST_WITH_BLOCK_SCALING
    return capability < _FIRST_WITH_BLOCK_SCALING and "mxfp" in str(precision).lower()


def rate_arguments(key: str) -> tuple[str, Unit, str | None]:
    """The precision, unit and accumulator that a key of `Gpu.rates` stands for."""
    unit: Unit = "tensor" if key.startswith("tensor_") else "ordinary"
    precision = key.removeprefix("tensor_").removesuffix("_acc16")
    return precision, unit, "fp16" if key.endswith("_acc16") else None


def derive_peak(
    gpu: "Gpu",
    precision: str,
    unit: Unit | None,
    accumulate: str | None,
    sparse: bool,
    clock_mhz: Clock,
) -> Peak:
    """The peak of one product. `Gpu.peak` documents the arguments."""
    unit = unit or _default_unit(gpu, precision)
    key = _rate_key(precision, unit, accumulate)
    label = f"{precision.upper()} on {_UNIT_NAMES[unit]}"
    if key.endswith("_acc16"):
        label += " with FP16 accumulation"
    cap = gpu.capped_tflops_per_sm.get(key)
    rate = _rate(gpu, key)
    if rate == 0:
        raise UnsupportedPrecisionError(f"{gpu.name} cannot compute {label}.")
    speedup = _sparse_speedup(gpu, key) if sparse else 1.0
    factor = f" x {speedup:.3g} for 2:4 sparsity" if sparse else ""
    if cap is not None:
        # A capped part's figure is published at its rated clock only.
        if clock_mhz != "boost":
            raise UnknownFigureError(
                f"{gpu.name} has a capped rate for {label}, which is published only for its rated "
                "boost clock."
            )
        tflops = cap * gpu.require("sm_count") * speedup
        source = Evidence("published", f"{gpu.explain('rates').detail}{factor}")
        return Peak(tflops=tflops, unit=unit, evidence=source)
    if rate is None:
        why = gpu.explain("rates").detail
        if gpu.architecture and key not in gpu.architecture.rates:
            why = f"no source gives this rate for {gpu.architecture.compute_capability.sm}"
        raise UnknownFigureError(f"The peak of {gpu.name} for {label} is unknown: {why}.", why)
    sm_count, clock = gpu.require("sm_count"), _clock(gpu, rate, clock_mhz)
    formula = f"{sm_count} SMs x {rate:g} ops/clock x {clock:g} MHz{factor}"
    tflops = sm_count * rate * clock * speedup / 1e6
    evidence = Evidence("derived", formula)
    if inferred := gpu.evidence.get(key):
        evidence = Evidence("inferred", f"{formula}; {inferred.detail}")
    return Peak(tflops=tflops, unit=unit, evidence=evidence, clock_mhz=clock)


def has_default_unit(gpu: "Gpu", precision: str) -> bool | None:
    key = _rate_key(precision, _default_unit(gpu, precision), None)
    rate = gpu.capped_tflops_per_sm.get(key) or _rate(gpu, key)
    # Products cut a unit's rate, but they keep the unit. Only some Turing chips lack one.
    may_lack_it = gpu.compute_capability == (7, 5) and gpu.tensor_cores_per_sm is None
    if rate is None and gpu.architecture and not may_lack_it:
        rate = gpu.architecture.rates.get(key)
    return None if rate is None else rate > 0


def as_number(value: Any) -> float:
    """A caller's number, be it NumPy's or a tensor, as a float; NaN for anything else."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return math.nan


def _default_unit(gpu: "Gpu", precision: str) -> Unit:
    lacks_tensor_cores = gpu.rates.get("tensor_fp16") == 0
    if precision in ("fp64", "fp32") or (precision in ("fp16", "int8") and lacks_tensor_cores):
        return "ordinary"
    return "tensor"


def _rate(gpu: "Gpu", key: str) -> float | None:
    return 0 if key in _TENSOR_ONLY else gpu.rates.get(key)


def _rate_key(precision: str, unit: str, accumulate: str | None) -> str:
    if unit not in ("ordinary", "tensor"):
        raise InputError(f'Unknown unit {unit!r}. Use "ordinary" for CUDA cores, or "tensor".')
    if unit == "tensor" and precision == "fp32":
        raise UnsupportedPrecisionError('Tensor cores take FP32 input as TF32: ask for "tf32".')
    key = precision if unit == "ordinary" else f"tensor_{precision}"
    if accumulate is None:
        return key
    accumulator = "int32" if str(accumulate).lower() == "int32" else precision_name(accumulate)
    if key in ("tensor_fp16", "tensor_fp8") and accumulator == "fp16":
        return f"{key}_acc16"
    widened = "fp32" if unit == "tensor" and precision != "fp64" else precision
    if accumulator != ("int32" if precision.startswith("int") else widened):
        raise UnsupportedPrecisionError(
            f"{precision.upper()} on {_UNIT_NAMES[unit]} does not accumulate in "
            f"{accumulator.upper()}."
        )
    return key


def _sparse_speedup(gpu: "Gpu", key: str) -> float:
    too_old = gpu.compute_capability is not None and gpu.compute_capability < FIRST_WITH_SPARSITY
    if too_old or key == "tensor_fp64" or not key.startswith("tensor_"):
        raise UnsupportedPrecisionError(
            "2:4 sparsity needs the tensor cores of compute capability 8.0 or later, and a "
            f"precision below FP64; {gpu.name} has no such peak."
        )
    sparse_rate, rate = gpu.rates.get(f"{key}_sparse"), gpu.rates.get(key)
    return sparse_rate / rate if sparse_rate and rate else 2.0


def _clock(gpu: "Gpu", rate: float, clock_mhz: Clock) -> float:
    if clock_mhz == "base":
        return float(gpu.require("base_clock_mhz"))
    if clock_mhz == "boost":
        if gpu.tensor_clock_mhz and rate > _FASTEST_RATE_AT_SM_CLOCK:
            return gpu.tensor_clock_mhz
        return float(gpu.require("sm_clock_mhz"))
    # The bounds catch a clock given in GHz or kHz.
    if not 10 <= as_number(clock_mhz) <= 1e4:
        raise InputError(
            'clock_mhz must be "boost", "base" or a clock in MHz from 10 to 10000, not '
            f"{clock_mhz!r}."
        )
    return float(clock_mhz)
