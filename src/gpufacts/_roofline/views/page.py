"""The roofline as one offline page."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpufacts._core.estimate import ratio
from gpufacts._profiles.launch import LEVELS
from gpufacts._render.page import render_page
from gpufacts._render.table import Column, Table
from gpufacts._render.text import duration
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import GpuRoofs, Roof, roof_name
from gpufacts._roofline.views import tables, wording
from gpufacts._roofline.views.changes import Change, changes
from gpufacts._roofline.views.chart import layout
from gpufacts._roofline.views.chart.describe import describe_chart
from gpufacts._roofline.views.chart.layers import WALLS
from gpufacts._roofline.views.chart.points import NUMBERED
from gpufacts._roofline.views.chart.shapes import SYMBOLS, Point
from gpufacts._roofline.views.one_step import one_step
from gpufacts._roofline.views.tables import KernelColumn

# More rows than this make a browser crawl.
MOST_ROWS = 5000
_NAME_WIDTH = 64
# The page holds the chart at two sizes, since text that shrinks with it is too small on a phone.
_PANEL_SIZES: dict[str, dict[str, Point]] = {
    "wide": {"levels": (350, 236), "shares": (350, 54), **dict.fromkeys(WALLS, (149, 120))},
    "narrow": {"levels": (204, 130), "shares": (204, 34), **dict.fromkeys(WALLS, (204, 120))},
}


# The page's script fills in the details from the cells of these classes.
_SENTENCES: list[KernelColumn] = [
    Column("Verdict", wording.verdict, css_class="verdict"),
    Column("What to do", lambda kernel: kernel.advice, unknown="", css_class="advice prose"),
]
# A page's columns sort by the figures that they show, so the ratio and the seconds get one each.
_CHANGE = replace(tables.CHANGE, value=lambda change: ratio(change.after_s, change.before_s))
_DIFFERENCE: Column[Change] = Column(
    "Difference",
    lambda change: change.lost_s,
    lambda seconds: f"{'-' if seconds < 0 else '+'}{duration(abs(seconds))}",
    on_page="wide",
)


def roofline_page(result: Roofline, levels: Sequence[str] = LEVELS) -> str:
    result = one_step(result)
    return render_page(
        "roofline.html",
        title=wording.title(result),
        summary=wording.headline(result),
        view=workspace(result, levels),
    )


def workspace(result: Roofline, levels: Sequence[str] = LEVELS) -> dict[str, Any]:
    """Describe what the macros of workspace.html draw. `result` is already of one step."""
    notes = list(result.notes)
    kernels = result.ranked[:MOST_ROWS]
    if len(kernels) < len(result.kernels):
        cut = f"the first {MOST_ROWS:,} of {len(result.kernels):,} by rank"
        notes.insert(0, f"This page holds {cut}. CSV and JSON hold them all.")
    if result.collect_command:
        notes.append(wording.missing(result))
    shown = replace(result, kernels=tuple(kernels))
    names = wording.kernel_labels(result, kernels, _NAME_WIDTH)
    charts = {
        name: describe_chart(shown, levels, sizes, names=names, switches=True)
        for name, sizes in _PANEL_SIZES.items()
    }
    chart = charts["wide"]
    all_changes = changes(result) if result.compared else []
    table = _kernel_table(shown, names, all_changes)
    positions = {kernel.rank: position for position, kernel in enumerate(result.kernels)}
    switched = chart.panels[0].layers[0].levels
    return {
        "panels": {name: drawn.panels for name, drawn in charts.items()},
        "has_marks": any(panel.marks for panel in chart.panels),
        "bounds": {kernel.rank: kernel.bound or kernel.tightest_roof for kernel in kernels},
        "numbered": NUMBERED,
        "margins": layout.margins,
        "axis_rules": layout.axis_rules,
        "axis_labels": layout.axis_labels,
        "switches": {level: (roof_name(level), *SYMBOLS[level]) for level in switched},
        "key": [] if kernels else [row for row in chart.key if row.tag],
        "caption": chart.caption,
        "kernels": table if kernels else None,
        "positions": [positions[kernel.rank] for kernel in table.rows],
        "filter_label": f"Filter {result.row_name}s",
        "changes": _change_table(result, all_changes),
        "roofs": _roof_table(result),
        "notes": notes,
        "collect_command": result.collect_command,
    }


def _kernel_table(
    result: Roofline, names: Sequence[str], all_changes: Sequence[Change]
) -> Table[RooflineKernel]:
    """List the kernels by rank. In a comparison, those that changed most come first."""
    paired = {row.kernel.rank: row for row in all_changes if row.after and row.kernel.before}

    def change_of(kernel: RooflineKernel) -> Change:
        return paired.get(kernel.rank) or Change.of(kernel)

    def seconds_changed(kernel: RooflineKernel) -> float:
        change = change_of(kernel)
        return abs(change.lost_s) if change.is_notable else 0

    rows = result.kernels
    labels = {kernel.rank: name for kernel, name in zip(result.kernels, names, strict=True)}
    name: KernelColumn = Column(
        result.row_name.capitalize(),
        lambda kernel: labels[kernel.rank],
        css_class="name",
        full_text=lambda kernel: kernel.name,
    )
    main = tables.main_columns(result)
    extra = [*tables.level_columns(result), *tables.activity_columns(result)]
    if result.what_if_from:
        extra = [replace(each, heading=f"{each.title} as profiled") for each in extra]
    if any(kernel.nvtx_ranges for kernel in result.kernels):
        extra.append(tables.NVTX_RANGES)
    if result.compared:
        # The change takes the place of the figures that a lone run leads with.
        compared = (tables.TIME_BEFORE, tables.TIME_AFTER, _CHANGE)
        counts_and_bound = (_DIFFERENCE, tables.CALLS_COMPARED, tables.BOUND_BEFORE)
        kept = [replace(each, on_page="wide") for each in main if each.title in ("ID", "Of roof")]
        rest = [each for each in main if each.title not in ("ID", "Of roof", "Time", "Calls")]
        extra = [*rest, *(each.through(change_of) for each in counts_and_bound), *extra]
        main = [*(each.through(change_of) for each in compared), *kept]
        rows = tuple(sorted(rows, key=seconds_changed, reverse=True))
    hidden = [replace(each, on_page="extra") for each in (*extra, *_SENTENCES)]
    return Table([tables.RANK, name, *main, *hidden], rows)


def _change_table(result: Roofline, all_changes: Sequence[Change]) -> Table[Change]:
    rows = [change for change in all_changes if change.is_notable][:MOST_ROWS]
    names = wording.kernel_names(result, [row.kernel for row in rows], _NAME_WIDTH)
    name: Column[Change] = Column(
        result.row_name.capitalize(),
        lambda row: wording.label(names[row.kernel.name], row.detail),
        css_class="name",
    )
    figures = (tables.CALLS_COMPARED, tables.TIME_BEFORE, tables.TIME_AFTER, _DIFFERENCE, _CHANGE)
    return Table([name, *figures], rows)


def _roof_table(result: Roofline) -> Table[tuple[GpuRoofs, Roof]]:
    name, peak, *others = tables.roof_columns(result)
    # The instruction model shows transactions a second, and a roof holds bytes a second.
    peak = replace(peak, value=lambda row: wording.roof_figure(row[1], result.mode)[0])
    shown = [name, peak, *others]
    shown.append(Column("Method", lambda row: row[1].detail, on_page="wide"))
    if len(result.gpus) > 1:
        shown.insert(0, Column("GPU", lambda row: str(row[0].gpu)))
    return Table(shown, [(entry, roof) for entry in result.gpus for roof in entry.roofs.values()])
