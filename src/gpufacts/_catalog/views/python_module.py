"""The products that a search found, as a Python module that a project can vendor."""

import json
import shlex
from collections.abc import Iterator, Sequence

from gpufacts import __version__
from gpufacts._catalog.driver_names import driver_names
from gpufacts._catalog.lookup import lookup
from gpufacts._catalog.result import SearchResult
from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import known_peak
from gpufacts._core.peaks import PRECISIONS

_MODULE = '''\
# Written by gpufacts {version} (MIT license). Do not edit. To update it, run:
#     pip install -U gpufacts
#     {command}
# flake8: noqa
# fmt: off
"""NVIDIA GPUs' dense peaks and memory bandwidths, by the exact name that the driver prints.

The figures are at the rated boost clock, which a laptop may be far from. Pass `sm_count`: it tells
apart products that share a name, and keeps a MIG slice from being taken for the whole GPU.
"""

_PRECISIONS = {precisions}
_DTYPES = {{
    "float64": "fp64", "float32": "fp32", "tfloat32": "tf32", "float16": "fp16", "bfloat16": "bf16",
    "float8_e4m3fn": "fp8", "float8_e5m2": "fp8", "float4_e2m1fn_x2": "fp4",
}}
# Each row has the SM count, GB/s, and TFLOP/s for each of _PRECISIONS; 0 stands for no figure.
# A name's first row is used when the SM count is not given.
_GPUS: "dict[str, list[tuple[float, ...]]]" = {{
{rows}}}


def peak_tflops(name: str, precision: object, sm_count: "int | None" = None) -> "float | None":
    """The dense peak for a precision such as "bf16" or torch.bfloat16, or None."""
    key = str(precision).lower().replace("torch.", "")
    key = _DTYPES.get(key, key)
    return _figure(name, sm_count, 2 + _PRECISIONS.index(key)) if key in _PRECISIONS else None


def memory_bandwidth_gbs(name: str, sm_count: "int | None" = None) -> "float | None":
    """The peak memory bandwidth in 10^9 bytes a second, or None."""
    return _figure(name, sm_count, 1)


def _figure(name: str, sm_count: "int | None", column: int) -> "float | None":
    for row in _GPUS.get(name, []):
        if sm_count is None or sm_count == row[0] != 0:
            return float(row[column]) or None
    return None
'''


def python_module(gpus: SearchResult) -> str:
    """Each figure is the one that `lookup` gives."""
    names = sorted({name for gpu in gpus for name in driver_names(gpu)})
    tables = {name: list(_rows(name)) for name in names}
    lines = (
        f"    {_quoted(name)}: [{', '.join(map(_row_text, rows))}],\n"
        for name, rows in tables.items()
        if any(any(row[1:]) for row in rows)
    )
    command = shlex.join(["gpufacts", "search", *gpus._arguments, "-o", "gpu_peaks.py"])
    return _MODULE.format(
        version=__version__,
        # A line break would end the comment.
        command=command.encode("unicode_escape").decode(),
        precisions=f"({', '.join(map(_quoted, PRECISIONS))})",
        rows="".join(lines),
    )


def _rows(name: str) -> Iterator[tuple[float, ...]]:
    """Every product of the name counts, even one that the search left out."""
    gpu = lookup(name)
    counts = sorted({member.sm_count for member in gpu.members if member.sm_count})
    rows = [(count, *_figures(lookup(name, sm_count=count))) for count in counts]
    if [row[1:] for row in rows] != [shared := _figures(gpu)]:
        yield 0, *shared
    yield from rows


def _figures(gpu: Gpu) -> tuple[float, ...]:
    peaks = (known_peak(gpu, precision) for precision in PRECISIONS)
    return tuple(figure or 0 for figure in (gpu.memory_bandwidth_gbs, *peaks))


def _row_text(row: Sequence[float]) -> str:
    return f"({', '.join(f'{figure:.10g}' for figure in row)})"


def _quoted(text: str) -> str:
    """A string literal, whatever the text: names can come from the user's catalog file."""
    return json.dumps(text) if text.isascii() else ascii(text)
