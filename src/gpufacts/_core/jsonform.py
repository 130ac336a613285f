"""The versioned JSON form."""

import dataclasses
import json
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import UnknownFigureError, UnsupportedPrecisionError
from gpufacts._core.gpu import Gpu
from gpufacts._core.peaks import PRECISIONS

FORMAT = 1

_DERIVED_FIELDS = ("cuda_cores", "tensor_cores", "warp_gips", "l1_gtxns", "dram_gtxns")
_UNLISTED_FIELDS = {"architecture", "capped_tflops_per_sm", "evidence", "candidates", "parent"}
_GPU_FIELDS = (
    *(field.name for field in dataclasses.fields(Gpu) if field.name not in _UNLISTED_FIELDS),
    *_DERIVED_FIELDS,
)


def json_document(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` with the format number; records become objects, and NaN becomes None."""
    return {"format": FORMAT, **to_jsonable(fields)}


def json_text(document: Mapping[str, Any]) -> str:
    """The text of what `json_document` made."""
    # The standard library indents in pure Python, at a tenth of this speed.
    from msgspec.json import format as indented

    return indented(json.dumps(document, allow_nan=False), indent=2)


def to_jsonable(value: Any) -> Any:
    """A value in JSON's own types."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Gpu):
        return gpu_json(value)
    if isinstance(value, ComputeCapability):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    if isinstance(value, set | frozenset):
        return [to_jsonable(item) for item in sorted(value)]
    # NumPy's numbers are not Python's.
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else to_jsonable(float(value))
    if dataclasses.is_dataclass(value):
        return {f.name: to_jsonable(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return str(value)


def known_peak(gpu: Gpu, precision: str) -> float | None:
    """The default dense peak in TFLOP/s, or None where there is none to give."""
    try:
        return gpu.peak_tflops(precision)
    except (UnknownFigureError, UnsupportedPrecisionError):
        return None


def gpu_json(gpu: Gpu) -> dict[str, Any]:
    """One entry of a document's `gpus`."""
    return {
        **{name: to_jsonable(getattr(gpu, name)) for name in _GPU_FIELDS},
        "peak_tflops": {precision: known_peak(gpu, precision) for precision in PRECISIONS},
        "upper_limits": gpu.upper_limits,
        "parent": gpu.parent and gpu.parent.name,
        "candidates": [gpu_json(candidate) for candidate in gpu.candidates],
    }
