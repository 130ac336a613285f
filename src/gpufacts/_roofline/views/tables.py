"""The tables of a roofline in a terminal. The name takes whatever width the figures leave."""

from collections.abc import Sequence

from gpufacts._core.estimate import Estimate
from gpufacts._render.text import counted, duration, number, table, terminal_width
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import MEMORY_ROOFS, GpuRoofs, roof_name
from gpufacts._roofline.views import columns, wording
from gpufacts._roofline.views.columns import KernelColumn

_NARROWEST_NAME, _ROOMY_NAME, _WIDEST_NAME = 16, 28, 100
_ROOMY_TERMINAL = 100


def main_table(result: Roofline, shown: Sequence[RooflineKernel]) -> str:
    """A narrow terminal shortens "BF16 tensor" to "tensor". A wide one adds the NVTX ranges."""
    chosen = columns.main_columns(result)
    if any(kernel.detail for kernel in shown) and terminal_width() < _ROOMY_TERMINAL:
        # Only their shapes tell a trace's operators apart, and those need the room.
        chosen = [column for column in chosen if column is not columns.CALLS]
    ranges = [columns.NVTX_RANGE.text(kernel) for kernel in shown]
    wanted = min(max(map(len, wording.kernel_labels(result, shown, _WIDEST_NAME))), _ROOMY_NAME)
    cells = _cells(shown, chosen)
    spare = _room_for_names(shown, chosen, cells) - wanted
    if spare < 0:
        at = chosen.index(columns.BOUND)
        chosen[at] = columns.BRIEF_BOUND
        for kernel, row in zip(shown, cells, strict=True):
            row[at] = columns.BRIEF_BOUND.text(kernel)
    elif any(ranges) and spare >= max(map(len, (columns.NVTX_RANGE.heading, *ranges))) + 2:
        chosen.append(columns.NVTX_RANGE)
        cells = [[*row, name] for row, name in zip(cells, ranges, strict=True)]
    return _kernel_table(result, shown, chosen, cells, _rest_of_the_run(result, shown, chosen))


def _rest_of_the_run(
    result: Roofline, shown: Sequence[RooflineKernel], chosen: Sequence[KernelColumn]
) -> list[list[str]]:
    """One row that sums what is not shown."""
    totals = result.totals
    launches = totals.launches - sum(kernel.launches * kernel.counts.count for kernel in shown)
    if not launches:
        return []
    seconds = totals.duration_s and totals.duration_s - sum(
        (kernel.duration_s or 0) * kernel.counts.count for kernel in shown
    )
    # The keys are the functions, since a projection gives the time column another heading.
    sums = {
        columns.CALLS.text: str(launches),
        columns.TIME.text: duration(seconds),
        columns.SAVING.text: _remainder(totals.saving_s, shown, "saving_s"),
        columns.LEAST_TIME.text: _remainder(totals.least_time_s, shown, "least_time_s"),
    }
    others = launches if columns.LAUNCH_ID in chosen else totals.kernels - len(shown)
    return [[counted(others, "other"), *(sums.get(column.text, "") for column in chosen)]]


def _remainder(whole: Estimate | None, shown: Sequence[RooflineKernel], figure: str) -> str:
    """A total without the shown kernels' part in it."""
    if whole is None:
        return ""
    parts = ((kernel.estimate(figure), kernel.counts.count) for kernel in shown)
    counted_in = ("exact", whole.accuracy)
    rest = whole.value - sum(
        part.value * count for part, count in parts if part and part.accuracy in counted_in
    )
    is_rounding = rest < whole.value * 1e-9
    return "" if is_rounding else wording.limited(whole._replace(value=rest), duration)


def comparison_table(
    result: Roofline, shown: Sequence[RooflineKernel], *, brief: bool = True
) -> str:
    """The kernels of this run, then those that are gone, then the rest of both in one row."""
    is_listing = any(kernel.launch_index is not None for kernel in result.kernels)
    counts = []
    if is_listing:
        counts = [columns.LAUNCH_ID]
    elif any(k.launches > 1 or (k.before and k.before.launches > 1) for k in shown):
        counts = [columns.CALLS_COMPARED]
    verdicts = [columns.BOUND_BEFORE, columns.BOUND_AFTER]
    if brief and counts:
        verdicts = [columns.BOUND_AFTER]
    chosen = [*counts, columns.TIME_BEFORE, columns.TIME_AFTER, columns.SPEEDUP, *verdicts]
    gone = sorted(result.only_before, key=lambda kernel: -(kernel.duration_s or 0))
    named = gone[: max(len(shown) // 4, 2)] if brief else gone

    def row(label: str, old_s: float | None, new_s: float | None, change: str) -> list[str]:
        times = [duration(seconds) if seconds else "" for seconds in (old_s, new_s)]
        return [label, *([""] * len(counts)), *times, change, *([""] * len(verdicts))]

    extra = [row("", kernel.duration_s, None, "gone") for kernel in named]
    runs, kept = result.comparison, [k.before for k in shown if k.before] + named
    whole = result.totals.launches if is_listing else result.totals.kernels
    if runs and (others := whole - len(shown) + len(gone) - len(named)) > 0:
        old_s = runs.before_s and runs.before_s - sum(kernel.duration_s or 0 for kernel in kept)
        new_s = runs.after_s and runs.after_s - sum(kernel.duration_s or 0 for kernel in shown)
        # A remainder this small is only rounding.
        old_s, new_s = (s if s and s > 1e-12 else None for s in (old_s, new_s))
        extra.append(row(counted(others, "other"), old_s, new_s, ""))
    return _kernel_table(result, shown, chosen, _cells(shown, chosen), extra, unranked=named)


def figure_table(kernels: Sequence[RooflineKernel], chosen: Sequence[KernelColumn]) -> str:
    rows = ([kernel.rank, *(column.text(kernel) for column in chosen)] for kernel in kernels)
    headings = ["#", *(column.heading for column in chosen)]
    return table(headings, rows, right=range(len(headings))) if chosen else ""


def roof_table(entry: GpuRoofs, result: Roofline) -> str:
    dram = entry.roofs.get("dram")
    rows = []
    for key, roof in entry.roofs.items():
        value, unit = wording.roof_number_and_unit(roof, result.mode)
        ridge = ""
        if dram and key not in MEMORY_ROOFS and not (roof.is_upper_limit or dram.is_upper_limit):
            height, slope = (wording.roof_figure(line, result.mode)[0] for line in (roof, dram))
            ridge = number(height / slope, 3)
        rows.append((roof_name(key), value, unit, wording.roof_origin(roof), ridge))
    ridge_unit = "FLOP/B" if result.mode == "flop" else "inst/txn"
    headings = ("Roof", "Peak", "", "Origin, clock", f"Ridge, {ridge_unit}")
    return table(headings, rows, right={1, 4}) if rows else ""


def _cells(kernels: Sequence[RooflineKernel], chosen: Sequence[KernelColumn]) -> list[list[str]]:
    return [[column.text(kernel) for column in chosen] for kernel in kernels]


def _room_for_names(
    kernels: Sequence[RooflineKernel], chosen: Sequence[KernelColumn], rows: Sequence[Sequence[str]]
) -> int:
    taken = len(str(max(kernel.rank for kernel in kernels))) + 2
    for place, column in enumerate(chosen):
        texts = (*column.heading.split("\n"), *(row[place] for row in rows))
        taken += max(map(len, texts)) + 2
    return terminal_width() - taken


def _kernel_table(
    result: Roofline,
    kernels: Sequence[RooflineKernel],
    chosen: Sequence[KernelColumn],
    cells: Sequence[Sequence[str]],
    extra: Sequence[Sequence[str]],
    *,
    unranked: Sequence[RooflineKernel] = (),
) -> str:
    """The `extra` rows follow the kernels, each starting with its label.

    The first of them stand for the kernels in `unranked`, and are labelled with their names.
    """
    room = _room_for_names(kernels, chosen, [*cells, *(row[1:] for row in extra)])
    width = min(max(room, _NARROWEST_NAME), _WIDEST_NAME)
    labels = wording.kernel_labels(result, [*kernels, *unranked], width)
    labels += [row[0] for row in extra[len(unranked) :]]
    ranks = [*(str(kernel.rank) for kernel in kernels), *([""] * len(extra))]
    rows = zip(ranks, labels, [*cells, *(row[1:] for row in extra)], strict=True)
    return table(
        ["#", wording.noun(result).capitalize(), *(column.heading for column in chosen)],
        ([rank, label, *texts] for rank, label, texts in rows),
        right={0, *(place for place, column in enumerate(chosen, start=2) if column.value)},
        wrap={1} if any(kernel.detail for kernel in (*kernels, *unranked)) else (),
    )
