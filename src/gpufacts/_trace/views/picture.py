"""A trace as a picture: the step's breakdown and the ranks, over the operators' roofline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from gpufacts._profiles.launch import LEVELS
from gpufacts._render.figures import escape_missing_glyphs, new_figure, on_white
from gpufacts._roofline.views.chart import layout
from gpufacts._roofline.views.chart.describe import describe_chart
from gpufacts._roofline.views.chart.layout import text_width
from gpufacts._roofline.views.chart.shapes import Label
from gpufacts._roofline.views.one_step import one_step
from gpufacts._roofline.views.picture import (
    LEFT,
    PANEL_SIZES,
    PANEL_WIDTH,
    POINTS_PER_INCH,
    WIDTH,
    chart_figure,
    draw_labels,
)
from gpufacts._trace.result import Trace
from gpufacts._trace.views import tables, wording
from gpufacts._trace.views.tables import PAINTS, Bar, rank_bars, step_bars

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEP_ROW, _RANK_ROW, _LEGEND_ROW, _GAP = 20, 11, 11, 8
_TEXT_SIZE = 7.5
_ROOM_FOR_TIME = 42
_LEGEND_COLUMN_WIDTH = 232


class _Box(NamedTuple):
    left: float
    middle: float
    width: float
    height: float
    colour: str
    hatch: str


class _Column:
    """Text and boxes from the top down, in points from the top left. Heights are negative."""

    def __init__(self) -> None:
        self.y = -10.0
        self.labels: list[Label] = []
        self.boxes: list[_Box] = []

    def add_heading(self, title: str, sentences: Sequence[str]) -> None:
        labels = layout.heading_labels(title, sentences, PANEL_WIDTH)
        self.y -= max(label.at[1] for label in labels) + _GAP
        self.add_labels(labels)
        self.y -= 4

    def add_labels(self, labels: Sequence[Label]) -> None:
        self.labels += [replace(label, at=(label.at[0], label.at[1] + self.y)) for label in labels]

    def add_bars(self, bars: Sequence[Bar], row_height: float) -> None:
        # The labels may use the margin, and the bars give way to longer ones.
        widest = max(text_width(bar.label, _TEXT_SIZE) for bar in bars)
        start = max(widest * 1.15 + 2 * _GAP - LEFT, 0)
        scale = (PANEL_WIDTH - _ROOM_FOR_TIME - start) / (max(bar.seconds for bar in bars) or 1)
        for bar in bars:
            x, y = start, self.y - row_height / 2
            colour, bold = ("bad", True) if bar.is_straggler else ("ink", False)
            name = Label(text=bar.label, at=(x - 6, y), anchor="end", colour=colour, bold=bold)
            for part in bar.parts:
                width = part.seconds * scale
                self.boxes.append(_Box(x, y, width, row_height - 3, *PAINTS[part.key]))
                x += width
            self.labels += [name, Label(text=bar.time, at=(x + 4, y))]
            self.y -= row_height

    def add_legend(self, trace: Trace) -> None:
        """Each part's name, time and share, in two columns."""
        table = tables.breakdown_table(trace)
        lines = (len(table.rows) + 1) // 2
        for place, part in enumerate(table.rows):
            name, time, share = (column.text_of(part) for column in table.columns[:3])
            column, line = divmod(place, lines)
            x, y = column * _LEGEND_COLUMN_WIDTH, self.y - (line + 1) * _LEGEND_ROW
            colour, hatch = PAINTS[part]
            self.boxes.append(_Box(x, y, width=9, height=8, colour=colour, hatch=hatch))
            self.labels += [
                Label(text=name, at=(x + 13, y)),
                Label(text=time, at=(x + 170, y), anchor="end"),
                Label(text=share, at=(x + 208, y), anchor="end"),
            ]
        self.y -= lines * _LEGEND_ROW + _GAP + 4


def trace_picture(trace: Trace) -> "Figure":
    column = _Column()
    sentences = [*wording.summary(trace), *trace.notes, wording.headline(trace)]
    column.add_heading(wording.title(trace), sentences)
    column.add_bars(step_bars(trace), _STEP_ROW)
    column.add_legend(trace)
    if ranks := rank_bars(trace):
        column.add_heading("Ranks", wording.ranks_summary(trace))
        column.add_bars(ranks, _RANK_ROW)
        column.y -= _GAP
    figure = _figure_with_operators(trace, column)
    _draw(figure, column)
    return figure


def _figure_with_operators(trace: Trace, column: _Column) -> "Figure":
    """A figure with room for the column, which holds the operators too if they have no chart."""
    chart = describe_chart(one_step(trace.roofline), LEVELS, PANEL_SIZES)
    coverage = wording.coverage(trace)
    title = f"Operators {wording.scope(trace)}"
    if trace.roofline.gpu and any(panel.marks for panel in chart.panels):
        return chart_figure(replace(chart, title=title, summary=(coverage[0],)), -column.y)
    # With no shapes or no GPU there is no roofline. The key lists the longest operators.
    column.add_heading(title, coverage)
    rows = tuple(replace(row, tag=row.tag.strip("()")) for row in chart.key)
    key = layout.key_labels(
        replace(chart, key=rows, caption="", origins=""), PANEL_WIDTH, escape_missing_glyphs
    )
    column.add_labels(key)
    height = -column.y - min((label.at[1] for label in key), default=0) + 2 * _GAP
    figure = new_figure(WIDTH / POINTS_PER_INCH, height / POINTS_PER_INCH)
    figure.set_layout_engine(None)
    return figure


def _draw(figure: "Figure", column: _Column) -> None:
    from matplotlib.patches import Rectangle

    axes = figure.add_axes((LEFT / WIDTH, 0, PANEL_WIDTH / WIDTH, 1))
    axes.set(xlim=(0, PANEL_WIDTH), ylim=(-figure.get_figheight() * POINTS_PER_INCH, 0))
    axes.set_axis_off()
    for x, y, width, height, colour, hatch in column.boxes:
        box = Rectangle((x, y - height / 2), width, height, hatch=hatch, linewidth=0)
        box.set(facecolor=on_white(colour), edgecolor=on_white("faint"))
        axes.add_patch(box)
    draw_labels(axes, column.labels, (0, 1))
