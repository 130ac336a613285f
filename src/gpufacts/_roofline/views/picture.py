"""Draws the roofline chart with matplotlib."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpufacts._core.errors import InputError
from gpufacts._profiles.launch import LEVELS
from gpufacts._render.figures import escape_missing_glyphs, fonts_for, label, new_figure, on_white
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import roof_name
from gpufacts._roofline.views.chart import layout
from gpufacts._roofline.views.chart.describe import describe_chart
from gpufacts._roofline.views.chart.layers import WALLS
from gpufacts._roofline.views.chart.points import NUMBERED
from gpufacts._roofline.views.chart.shapes import SYMBOLS, Chart, Label, Line, Mark, Panel, Point
from gpufacts._roofline.views.one_step import one_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:
    # matplotlib is optional, and the public signature must resolve without it.
    Axes = Any

POINTS_PER_INCH = 72
# The picture is 7.1 inches wide, which is the text of a two-column paper.
LEFT, PANEL_WIDTH, WIDTH = 50, 452, 512
PANEL_SIZES: dict[str, Point] = {
    "levels": (PANEL_WIDTH, 270),
    "shares": (PANEL_WIDTH, 66),
    **dict.fromkeys(WALLS, (200, 140)),
}
_BETWEEN_ROWS = 52
_MINOR_MARK = 4.5
# Past this, a vector file of separate marks is too slow to open.
_MOST_VECTOR_MARKS = 5000
_ALIGNMENT = {"start": "left", "middle": "center", "end": "right"}


def plot_roofline(
    result: Roofline,
    ax: Axes | None = None,
    *,
    levels: Sequence[str] = LEVELS,
    panel: str | None = None,
) -> Axes:
    """Draw a roofline and return its matplotlib axes; `axes.figure.savefig(...)` saves it.

    With no `ax` it makes a figure that needs no display. The instruction model has the panels
    "levels", "global" and "shared": a new figure gets all, and `ax` the one named, or the first.
    """
    result = one_step(result)
    names = ["levels", *(WALLS if result.mode == "instruction" else ())]
    if panel not in (None, *names):
        raise InputError(f"The {result.mode} model has no panel {panel!r}: {', '.join(names)}.")
    if ax is None:
        chart = describe_chart(result, levels, PANEL_SIZES)
        drawn = zip(chart.panels, chart_figure(chart).axes, strict=True)
        by_name = {described.name: axes for described, axes in drawn}
        return by_name.get(panel or "levels") or by_name["shares"]
    name = panel or "levels"
    chart = describe_chart(result, levels, {name: _size(ax)})
    _draw_heading(ax, chart)
    _draw_key(ax, chart)
    # A layout engine makes room for the key, and labels must be placed for what is left.
    figure = ax.figure.figure
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        chart = describe_chart(result, levels, {name: _size(ax)})
    _draw_panel(ax, chart.panels[0])
    return ax


def roofline_picture(result: Roofline, levels: Sequence[str] = LEVELS) -> "Figure":
    return chart_figure(describe_chart(one_step(result), levels, PANEL_SIZES))


def chart_figure(chart: Chart, room_above: float = 0) -> "Figure":
    """The whole chart, with `room_above` it for the caller to draw in, in points."""
    # Each panel's lower left corner, with heights measured down from the top of the figure.
    corners: list[Point] = []
    top = room_above + 14 + max(item.at[1] for item in _heading(chart)) + 8
    for panel in chart.panels:
        if panel.name == "shared":
            corners.append((LEFT + PANEL_WIDTH - panel.x.length, corners[-1][1]))
        else:
            corners.append((LEFT, top + panel.y.length))
            top += panel.y.length + _BETWEEN_ROWS
    key = layout.key_labels(chart, PANEL_WIDTH, escape_missing_glyphs)
    height = corners[-1][1] + layout.UNDER_PANEL - min((item.at[1] for item in key), default=0) + 12

    figure = new_figure(WIDTH / POINTS_PER_INCH, height / POINTS_PER_INCH)
    # The labels were placed for these exact sizes.
    figure.set_layout_engine(None)
    for panel, (x, y) in zip(chart.panels, corners, strict=True):
        box = (x / WIDTH, 1 - y / height, panel.x.length / WIDTH, panel.y.length / height)
        _draw_panel(figure.add_axes(box), panel)
    _draw_heading(figure.axes[0], chart)
    _draw_key(figure.axes[-2 if chart.panels[-1].name == "shared" else -1], chart)
    return figure


def draw_labels(axes: Axes, labels: Iterable[Label], origin: Point, rise: float = 0) -> None:
    """Labels outside the axes, from a corner of them such as (0, 1), moved up by `rise`."""
    for item in labels:
        item = replace(item, text=escape_missing_glyphs(item.text))
        offset = item.at[0], item.at[1] + rise
        axes.annotate(
            label(item.text),
            xy=origin,
            xytext=offset,
            xycoords="axes fraction",
            textcoords="offset points",
            **_style(item),
        )


def _size(axes: Axes) -> Point:
    box, scale = axes.get_window_extent(), POINTS_PER_INCH / axes.figure.dpi
    return box.width * scale, box.height * scale


def _heading(chart: Chart) -> list[Label]:
    first = chart.panels[0]
    labels = layout.heading_labels(chart.title, chart.summary, first.x.length)
    rise = 18 if first.title else 0
    return [replace(item, at=(item.at[0], item.at[1] + rise)) for item in labels]


def _draw_heading(axes: Axes, chart: Chart) -> None:
    draw_labels(axes, _heading(chart), origin=(0, 1), rise=5)


def _draw_key(axes: Axes, chart: Chart) -> None:
    labels = layout.key_labels(chart, chart.panels[0].x.length, escape_missing_glyphs)
    draw_labels(axes, labels, origin=(0, 0), rise=-layout.UNDER_PANEL)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    _draw_axes(axes, panel)
    layer = panel.layers[0]
    for line in layer.lines:
        _draw_line(axes, line)
    # A picture has no switches, so only the numbered kernels show every level.
    marks = [mark for mark in panel.marks if mark.rank <= NUMBERED or not mark.minor]
    _draw_marks(axes, marks)
    if marks and panel.name not in WALLS:
        _draw_legend(axes, panel, {mark.level for mark in marks})
    for item in layer.labels:
        _draw_label_inside(axes, panel, item)


def _draw_axes(axes: Axes, panel: Panel) -> None:
    from matplotlib.ticker import LogLocator

    for axis, scale in ((axes.xaxis, panel.x), (axes.yaxis, panel.y)):
        getattr(axes, f"set_{axis.axis_name}scale")("log" if scale.low else "linear")
        # Plain tick labels spare loading matplotlib's slow typesetter of mathematics.
        axis.set_major_formatter(scale.tick_text)
        if scale.low:
            # With a locator, the ticks follow when the caller changes the limits.
            axis.set_major_locator(LogLocator(base=10.0**scale.decades_per_tick, numticks=99))
        else:
            axis.set_ticks(list(scale.ticks))
        axis.set_ticks([], minor=True)
        axis.set_label_text(scale.label, fontsize=layout.AXIS_TITLE_SIZE)
    axes.set(xlim=(panel.x.low, panel.x.high), ylim=(panel.y.low, panel.y.high), axisbelow=True)
    axes.tick_params(labelsize=layout.TICK_SIZE, labelcolor=on_white("grey"), length=0, pad=4)
    axes.grid(visible=True, color=on_white("grid"), linewidth=0.6)
    # As two collections, since real minor ticks would cost more than the rest of the chart.
    faint: dict[str, Any] = {"colors": on_white("wash"), "linewidths": 0.5, "zorder": 0}
    axes.vlines(panel.x.minor_ticks, panel.y.low, panel.y.high, **faint)
    axes.hlines(panel.y.minor_ticks, panel.x.low, panel.x.high, **faint)
    axes.spines[:].set(color=on_white("faint"), linewidth=0.6)
    if panel.title:
        axes.set_title(panel.title, {"fontsize": 8, "fontweight": "bold"}, loc="left", pad=4, y=1)


def _draw_label_inside(axes: Axes, panel: Panel, item: Label) -> None:
    radians = math.radians(item.angle)
    axes.text(
        item.at[0] / panel.x.length,
        item.at[1] / panel.y.length,
        label(item.text),
        transform=axes.transAxes,
        # Turning with the axes keeps a label on its roof when the caller resizes them.
        rotation=math.degrees(
            math.atan2(math.sin(radians) / panel.y.length, math.cos(radians) / panel.x.length)
        ),
        transform_rotates_text=True,
        rotation_mode="anchor",
        bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.3},
        zorder=5 if item.rank else 3.5,
        in_layout=False,
        **_style(item),
    )


def _draw_line(axes: Axes, line: Line) -> None:
    axes.plot(
        *zip(*line.points, strict=True),
        color=on_white(line.colour),
        linewidth=line.width,
        linestyle=(0, (4, 2)) if line.dashed else "-",
        solid_capstyle="round",
        solid_joinstyle="round",
        zorder=4.5 if line.shows_change else 2 if line.rank else 3,
    )


def _draw_marks(axes: Axes, all_marks: Iterable[Mark]) -> None:
    groups: dict[tuple[str, str, bool], list[Mark]] = {}
    for mark in all_marks:
        groups.setdefault((mark.level, mark.kind, mark.minor), []).append(mark)
    for (_, kind, minor), marks in groups.items():
        colour, marker = on_white(marks[0].colour), marks[0].marker
        # A square or a diamond looks larger than a circle of the same width.
        scale = 0.85 if marker in ("s", "D") else 1
        paint: dict[str, Any] = {
            "exact": {"facecolors": colour, "edgecolors": "white", "linewidths": 0.5},
            "limit": {"facecolors": "none", "edgecolors": colour, "linewidths": 1.1},
            "beyond": {"facecolors": colour, "linewidths": 0.9, "clip_on": False},
        }[kind]
        axes.scatter(
            [mark.at[0] for mark in marks],
            [mark.at[1] for mark in marks],
            [((_MINOR_MARK if minor else mark.size) * scale) ** 2 for mark in marks],
            marker=marker,
            alpha=0.85,
            zorder=4.1 if minor else 4,
            rasterized=len(marks) > _MOST_VECTOR_MARKS,
            **paint,
        )


def _draw_legend(axes: Axes, panel: Panel, drawn_levels: set[str]) -> None:
    from matplotlib.lines import Line2D

    levels = [level for level in SYMBOLS if level in drawn_levels]
    handles = [
        Line2D([], [], color=on_white(colour), marker=marker, markersize=5, linestyle="none")
        for colour, marker in map(SYMBOLS.__getitem__, levels)
    ]
    axes.legend(
        handles,
        ["other" if level == "other" else roof_name(level) for level in levels],
        loc="lower right" if panel.title else "upper left",
        bbox_to_anchor=(1, 1) if panel.title else None,
        fontsize=7.5,
        frameon=False,
        ncols=len(levels),
        handletextpad=0,
        columnspacing=0.6,
        borderaxespad=0.1,
    )


def _style(item: Label) -> dict[str, Any]:
    return {
        "ha": _ALIGNMENT[item.anchor],
        "va": "center_baseline",
        "color": on_white(item.colour),
        "fontsize": item.size,
        "fontweight": "bold" if item.bold else "normal",
        **fonts_for(item.text),
    }
