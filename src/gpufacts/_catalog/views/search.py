"""The products that a search found, as a table and as CSV."""

from collections.abc import Sequence

from gpufacts._catalog.driver_names import NAME_COLUMNS
from gpufacts._catalog.search import figure_of
from gpufacts._catalog.views.figures import AT_MOST, NO_SUCH_UNIT, marked, peak_text, short_name
from gpufacts._core.gpu import Gpu
from gpufacts._core.peaks import PRECISIONS
from gpufacts._render.text import UNKNOWN, csv_text, number, table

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


def search_table(gpus: Sequence[Gpu], columns: Sequence[str]) -> str:
    if not gpus:
        return "No product in the catalogue fits."
    header = ["Name", *(_HEADINGS.get(column, column) for column in columns)]
    rows = [[short_name(gpu), *(_cell(gpu, column) for column in columns)] for gpu in gpus]
    text = table(header, rows, right=range(1, len(header)), wrap=[0])
    if any(cell.startswith(AT_MOST) for row in rows for cell in row):
        text += f"\n\n{AT_MOST} marks an upper limit. `gpufacts info NAME` says why."
    return text


def search_csv(gpus: Sequence[Gpu], columns: Sequence[str] | None) -> str:
    """The last column names those of the others that hold only an upper limit."""
    headings = {c: f"{c}_tflops" if c in PRECISIONS else c for c in columns or _CSV_COLUMNS}
    rows = []
    for gpu in gpus:
        values = {column: figure_of(gpu, column) for column in headings}
        limits = gpu.upper_limits
        limited = [headings[c] for c in headings if values[c] and _limit_key(c) in limits]
        rows.append([gpu.name, *values.values(), "|".join(limited)])
    return csv_text(["name", *headings.values(), "upper_limits"], rows)


def _limit_key(column: str) -> str:
    return "peak_tflops" if column in PRECISIONS else column


def _cell(gpu: Gpu, column: str) -> str:
    value = figure_of(gpu, column)
    if column in PRECISIONS:
        text = NO_SUCH_UNIT if gpu.supports(column) is False else peak_text(value)
    elif isinstance(value, int | float):
        text = number(round(value) if column == "memory_bandwidth_gbs" else value)
    else:
        text = UNKNOWN if value is None else str(value)
    return marked(text, gpu, _limit_key(column))
