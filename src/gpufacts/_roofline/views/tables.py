"""The columns and tables of a roofline, for the terminal and the page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpufacts._core.estimate import Estimate, between, divided, ratio
from gpufacts._profiles.launch import LEVELS
from gpufacts._render.table import GAP, Column, Row, Table
from gpufacts._render.text import (
    UNKNOWN,
    duration,
    format_estimate,
    number,
    percent,
    pluralize,
    shorten,
    terminal_width,
    three_digits,
)
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import MEMORY_ROOFS, GpuRoofs, Roof, roof_name
from gpufacts._roofline.views import wording
from gpufacts._roofline.views.changes import Change, changes

KernelColumn = Column[RooflineKernel]

_NARROWEST_NAME, _ROOMY_NAME, _WIDEST_NAME = 16, 28, 100
_NVTX_RANGE: KernelColumn = Column(
    "NVTX range", lambda kernel: kernel.nvtx_ranges[-1] if kernel.nvtx_ranges else ""
)


def _estimated(heading: str, figure: str, show: Callable[[float], str]) -> KernelColumn:
    return Column(heading, lambda kernel: kernel.estimate(figure), show)


def _intensity(level: str, result: Roofline) -> KernelColumn:
    if result.mode == "flop":
        return _estimated(f"{level.upper()}\nFLOP/B", f"intensity_{level}", three_digits)
    heading = f"{level.upper()}\ninst/txn"
    return Column(heading, lambda k: k.instruction_intensity[level], number)


def _share(level: str) -> KernelColumn:
    return Column(f"{level.upper()}\nroof", lambda k: k.fractions.get(level), percent)


def _busy(heading: str, part: str) -> KernelColumn:
    return Column(f"{heading}\nbusy", lambda k: k.counts.throughput.get(part), percent)


RANK: KernelColumn = Column("#", lambda k: k.rank, str)
LAUNCH_ID: KernelColumn = Column("ID", lambda k: k.launch_index, str, on_page="wide")
CALLS: KernelColumn = Column("Calls", lambda k: k.launches, wording.calls, on_page="wide")
TIME: KernelColumn = Column("Time", lambda k: k.duration_s, duration)
TIME_AS_PROFILED = replace(TIME, heading="Time as\nprofiled")
RATE: KernelColumn = Column(
    "Rate", lambda k: wording.rate(k)[0], text=lambda k: wording.rate(k)[1], on_page="extra"
)
# The page's script leaves the cells of the class "in-verdict" out of the details.
BOUND: KernelColumn = Column("Bound", wording.bound, on_page="wide", css_class="word in-verdict")
BRIEF_BOUND = replace(BOUND, value=lambda k: wording.bound(k, brief=True))
# A cell of the class "share" has a bar under it, which would pass a bound off as a figure.
OF_ROOF = replace(
    _estimated("Of\nroof", "fraction_of_roof", percent),
    css_class=lambda k: "in-verdict" if k.fraction_of_roof is None else "in-verdict share",
)
NVTX_RANGES: KernelColumn = Column(
    "NVTX ranges", lambda k: " / ".join(k.nvtx_ranges), wraps=True, on_page="extra"
)
SAVING = _estimated("Could\nsave", "saving_s", duration)
LEAST_TIME = _estimated("Least\ntime", "least_time_s", duration)


def main_columns(result: Roofline) -> list[KernelColumn]:
    """Choose what follows a kernel's rank and name."""
    columns = []
    if result.lists_launches:
        columns.append(LAUNCH_ID)
    elif any(kernel.launches != 1 for kernel in result.kernels):
        columns.append(CALLS)
    if result.what_if_from:
        return [*columns, TIME_AS_PROFILED, BOUND, LEAST_TIME]
    if not any(kernel.duration_s for kernel in result.kernels):
        return [*columns, TIME, _intensity("dram", result), BOUND]
    columns.append(TIME)
    if result.mode == "instruction":
        columns.append(Column("GIPS", lambda k: k.gips, number))
    elif any(kernel.counts.flops or kernel.counts.bytes for kernel in result.kernels):
        columns.append(RATE)
    elif not any(kernel.counts.throughput for kernel in result.kernels):
        # Only times are known, as in a trace that has no shapes.
        return columns
    return [*columns, BOUND, OF_ROOF, SAVING]


def level_columns(result: Roofline) -> Sequence[KernelColumn]:
    """List the figures by memory level that some kernel has."""
    columns = [*(_intensity(level, result) for level in LEVELS), *map(_share, LEVELS)]
    if result.mode == "flop":
        columns += [
            _estimated("GFLOP/s", "flops_per_s", lambda rate: three_digits(rate / 1e9)),
            _estimated("DRAM\nGB/s", "bandwidth_gbs_dram", three_digits),
        ]
    else:
        columns += [
            Column("Active\nlanes", lambda k: k.active_lane_fraction, percent),
            Column("Global\ntxn/inst", lambda k: k.transactions_per_global_access, three_digits),
            Column("Shared\ntxn/inst", lambda k: k.wavefronts_per_shared_access, three_digits),
        ]
    return Table(columns, result.kernels).without_empty_columns().columns


def activity_columns(result: Roofline) -> Sequence[KernelColumn]:
    """List the occupancies and Nsight Compute's percentages that some kernel has."""
    columns: list[KernelColumn] = [
        Column("Possible\noccupancy", lambda k: k.occupancy, percent),
        Column("Achieved\noccupancy", lambda k: k.counts.achieved_occupancy, percent),
        _busy("SM", "sm"),
        _busy("Memory", "memory"),
        *(_busy(level.upper(), level) for level in LEVELS),
    ]
    return Table(columns, result.kernels).without_empty_columns().columns


def _calls_compared(change: Change) -> str:
    counts = (sum(k.launches for k in side) for side in (change.before, change.after) if side)
    return " to ".join(dict.fromkeys(map(wording.calls, counts)))


def _brief_verdict(kernels: Sequence[RooflineKernel]) -> str:
    if len(kernels) != 1:
        return ""
    parts = BRIEF_BOUND.text_of(kernels[0]), OF_ROOF.text_of(kernels[0])
    return " ".join(part for part in parts if part != UNKNOWN) or UNKNOWN


CALLS_COMPARED: Column[Change] = Column(
    "Calls", lambda c: sum(k.launches for k in c.after), text=_calls_compared, on_page="wide"
)
TIME_BEFORE: Column[Change] = Column(
    "Time\nbefore", lambda c: c.before_s, duration, unknown="", on_page="wide"
)
TIME_AFTER: Column[Change] = Column("Time\nafter", lambda c: c.after_s, duration, unknown="")
# It sorts by the time that was lost, so that the worst slowdown comes first.
CHANGE: Column[Change] = Column(
    "Change", lambda c: c.lost_s, text=str, css_class=lambda c: c.colour or ""
)
BOUND_BEFORE: Column[Change] = Column(
    "Bound\nbefore", lambda c: _brief_verdict(c.before), on_page="extra"
)
BOUND_AFTER: Column[Change] = Column(
    "Bound\nafter", lambda c: _brief_verdict(c.after), on_page="extra"
)


def roof_columns(result: Roofline) -> list[Column[tuple[GpuRoofs, Roof]]]:
    mode = result.mode

    def ridge(row: tuple[GpuRoofs, Roof]) -> float | None:
        entry, roof = row
        dram = entry.roofs.get("dram")
        if not dram or roof.key in MEMORY_ROOFS or roof.is_upper_limit or dram.is_upper_limit:
            return None
        return ratio(wording.roof_figure(roof, mode)[0], wording.roof_figure(dram, mode)[0])

    ridge_unit = "FLOP/B" if mode == "flop" else "inst/txn"
    return [
        Column("Roof", lambda row: roof_name(row[1].key), css_class="word"),
        Column(
            "Peak",
            lambda row: row[1].per_second,
            text=lambda row: wording.roof_value(row[1], mode),
        ),
        Column("Origin, clock", lambda row: wording.roof_origin(row[1])),
        Column(f"Ridge, {ridge_unit}", ridge, three_digits, unknown="", on_page="wide"),
    ]


def main_table(
    result: Roofline,
    shown: Sequence[RooflineKernel],
    place_of: Callable[[RooflineKernel], str | None] = lambda _: None,
) -> str:
    """A narrow terminal shortens "BF16 tensor" to "tensor". A wide one adds the NVTX ranges."""
    chosen = [RANK, *main_columns(result)]
    table = Table(chosen, shown)
    names = wording.kernel_names(result, shown, _WIDEST_NAME)
    wanted = min(max(map(len, names.values())), _ROOMY_NAME)
    spare = terminal_width() - table.text_width() - wanted
    if spare < 0:
        chosen = [BRIEF_BOUND if each is BOUND else each for each in chosen]
    elif any(k.nvtx_ranges for k in shown) and spare >= Table([_NVTX_RANGE], shown).text_width():
        chosen.append(_NVTX_RANGE)
    footer = _rest_of_the_run(result, shown)
    return _with_names(
        result, table.with_columns(chosen), lambda k: k, lambda k: k.detail, footer, place_of
    )


def _rest_of_the_run(result: Roofline, shown: Sequence[RooflineKernel]) -> dict[str, str]:
    """Sum what is not shown, by heading."""
    totals = result.totals
    launches = totals.launches - sum(kernel.launches * kernel.counts.count for kernel in shown)
    others = round(launches) if result.lists_launches else totals.kernels - len(shown)
    if not others:
        return {}
    seconds = totals.duration_s and totals.duration_s - sum(
        (kernel.duration_s or 0) * kernel.counts.count for kernel in shown
    )
    return {
        result.row_name.capitalize(): pluralize(others, "other"),
        CALLS.heading: wording.calls(launches),
        TIME.heading: duration(seconds),
        TIME_AS_PROFILED.heading: duration(seconds),
        SAVING.heading: _remainder(totals.saving_s, shown, "saving_s"),
        LEAST_TIME.heading: _remainder(totals.least_time_s, shown, "least_time_s"),
    }


def _remainder(whole: Estimate | None, shown: Sequence[RooflineKernel], figure: str) -> str:
    """Subtract the shown kernels' part from a total."""
    if whole is None:
        return ""
    parts = [divided(kernel.estimate(figure), 1, kernel.counts.count) for kernel in shown]
    low, high = whole.at_least, whole.at_most
    for part in filter(None, parts):
        low, high = low and low - (part.at_least or 0), high and high - (part.at_most or 0)
    is_rounding = max(low or 0, high or 0) < whole.value * 1e-9
    rest = between(low and max(low, 0), high)
    return "" if is_rounding else format_estimate(rest, duration)


def comparison_table(result: Roofline, count: int | None = None) -> str:
    """Show the `count` greatest changes, and then the rest of both runs in one row."""
    rows = changes(result)
    notable = [change for change in rows if change.is_notable]
    is_listing = count is None or result.row_name == "kernel"
    shown = (rows if is_listing else notable or rows)[:count]
    chosen: list[Column[Change]] = [
        Column("#", lambda c: c.after[0].rank if len(c.after) == 1 else None, str, unknown="")
    ]
    if result.lists_launches:
        chosen.append(Column("ID", lambda change: change.kernel.launch_index, str))
    elif any(CALLS_COMPARED.text_of(change) != "1" for change in shown):
        chosen.append(CALLS_COMPARED)
    chosen += [TIME_BEFORE, TIME_AFTER, CHANGE]
    if any(change.kernel.verdict.tightest for change in shown):
        both = Table([*chosen, BOUND_BEFORE, BOUND_AFTER], shown)
        has_room = count is None or both.text_width() + _NARROWEST_NAME <= terminal_width()
        chosen = list(both.columns) if has_room else [*chosen, BOUND_AFTER]

    footer = {}
    runs, totals = result.comparison, result.totals
    left_out = (totals.launches if result.lists_launches else totals.kernels) - len(result.kernels)
    if runs and (others := round(left_out) + len(rows) - len(shown)) > 0:
        footer[result.row_name.capitalize()] = pluralize(others, "other")
        wholes = {TIME_BEFORE: runs.before_s, TIME_AFTER: runs.after_s}
        for column, whole_s in wholes.items():
            rest_s = (whole_s or 0) - sum(column.value(change) or 0 for change in shown)
            # A remainder this small is only rounding.
            footer[column.heading] = duration(rest_s) if rest_s > 1e-12 else ""
    return _with_names(result, Table(chosen, shown), lambda c: c.kernel, lambda c: c.detail, footer)


def _with_names(
    result: Roofline,
    table: Table[Row],
    kernel_of: Callable[[Row], RooflineKernel],
    detail_of: Callable[[Row], str | None],
    footer: Mapping[str, str],
    place_of: Callable[[Row], str | None] = lambda _: None,
) -> str:
    """Put the names after the ranks. Shapes follow their names, or else take a line each."""
    room = min(max(terminal_width() - table.text_width(footer), _NARROWEST_NAME), _WIDEST_NAME)
    names = wording.kernel_names(result, list(map(kernel_of, table.rows)), room)

    def label(row: Row) -> str:
        return wording.label(names[kernel_of(row).name], detail_of(row))

    details_fit = all(len(label(row)) <= room for row in table.rows)
    name_column: Column[Row] = Column(
        result.row_name.capitalize(),
        label if details_fit else lambda row: names[kernel_of(row).name],
    )
    rank, *figures = table.columns
    indent = " " * table.with_columns([rank]).text_width() + GAP

    def detail_line(row: Row) -> list[str]:
        detail = None if details_fit else detail_of(row)
        parts = [wording.label("", detail)] if detail else []
        if place := place_of(row):
            parts.append(f"in {place}")
        joined = indent + ", ".join(parts)
        if parts and len(joined) <= terminal_width():
            return [joined]
        return [shorten(indent + part, terminal_width()) for part in parts]

    return table.with_columns([rank, name_column, *figures]).text(below=detail_line, footer=footer)
