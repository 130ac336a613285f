"""The products that a search found, as a table and as CSV."""

from functools import partial
from operator import attrgetter
from typing import Any

from gpufacts._catalog.driver_names import NAME_COLUMNS
from gpufacts._catalog.result import SearchResult
from gpufacts._catalog.search import figure_of
from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import json_document, to_jsonable
from gpufacts._core.peaks import PRECISIONS
from gpufacts._render.table import Column, Table
from gpufacts._render.text import AT_MOST, UNKNOWN, number, printable

NO_SUCH_UNIT = "none"

_HEADINGS = {
    "compute_capability": "CC",
    "sm_count": "SMs",
    "memory_gib": "GiB",
    "memory_bandwidth_gbs": "GB/s",
    "sm_clock_mhz": "MHz",
    "power_w": "W",
    "nvlink_gbs": "NVLink\nGB/s",
    **{precision: f"{precision.upper()}\nTFLOP/s" for precision in PRECISIONS},
}
_CSV_COLUMNS = (
    *("segment", "chip", "generation", "compute_capability", "sm_count", "sm_clock_mhz"),
    *("memory_gib", "memory_type", "memory_clock_mhz", "memory_bus_bits", "memory_bandwidth_gbs"),
    *("l2_bytes", "power_w", "pcie_generation", "pcie_lanes", "nvlink_gbs"),
    *PRECISIONS,
    "confirmed_by",
    *NAME_COLUMNS,
)


def short_name(gpu: Gpu) -> str:
    return printable(gpu).removeprefix("NVIDIA ")


def peak_text(tflops: float | str | None) -> str:
    """To a decimal, as NVIDIA prints them, and to three digits below 10."""
    if isinstance(tflops, str) or tflops is None:
        return tflops or UNKNOWN
    return f"{tflops:.1f}" if tflops >= 10 else f"{tflops:#.3g}"


def marked(text: str, gpu: Gpu, field: str) -> str:
    """A figure's text, with a mark if it is only an upper bound."""
    return AT_MOST + text if text[:1].isdigit() and field in gpu.upper_limits else text


def search_table(result: SearchResult) -> str:
    if not result:
        return "No GPU in the catalog matches."
    table = Table([Column("Name", short_name, wraps=True), *map(_column, result.columns)], result)
    cells = (column.text_of(gpu) for column in table.columns[1:] for gpu in result)
    if any(cell.startswith(AT_MOST) for cell in cells):
        return f"{table.text()}\n\n{AT_MOST} marks an upper bound. `gpufacts info NAME` says why."
    return table.text()


def search_json(result: SearchResult) -> dict[str, Any]:
    document = json_document({"problems": [], "gpus": result})
    for gpu, entry in zip(result, document["gpus"], strict=True):
        entry |= to_jsonable({key: column(gpu) for key, column in NAME_COLUMNS.items()})
    return document


def search_csv(result: SearchResult) -> str:
    """The last column names those of the others that hold only an upper bound."""
    keys = result.columns if result.has_chosen_columns else _CSV_COLUMNS
    headings = {key: f"{key}_tflops" if key in PRECISIONS else key for key in keys}

    def bounded(gpu: Gpu) -> str:
        limits = gpu.upper_limits
        return "|".join(headings[k] for k in keys if _bound_key(k) in limits and figure_of(gpu, k))

    figures = (Column(headings[key], partial(figure_of, key=key)) for key in headings)
    columns = [Column("name", attrgetter("name")), *figures, Column("upper_limits", bounded)]
    return Table(columns, result).csv()


def _column(key: str) -> Column[Gpu]:
    def text(gpu: Gpu) -> str:
        value = figure_of(gpu, key)
        if key in PRECISIONS:
            shown = NO_SUCH_UNIT if gpu.supports(key) is False else peak_text(value)
        elif isinstance(value, int | float):
            shown = number(round(value) if key == "memory_bandwidth_gbs" else value)
        else:
            shown = UNKNOWN if value is None else str(value)
        return marked(shown, gpu, _bound_key(key))

    return Column(_HEADINGS.get(key, key), partial(figure_of, key=key), text=text)


def _bound_key(column: str) -> str:
    return "peak_tflops" if column in PRECISIONS else column
