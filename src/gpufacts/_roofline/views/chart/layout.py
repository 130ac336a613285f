"""Lays out a chart, and places its labels so that none overlap."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from gpufacts._render.text import shorten
from gpufacts._roofline.views.chart.points import NUMBERED
from gpufacts._roofline.views.chart.shapes import Chart, Label, Layer, Line, Mark, Panel, Point

GridCell = tuple[int, int]

_CELL = 2.0
# What covering a cell costs.
_OUTSIDE, _TEXT, _ROOF, _THIN_LINE = 200.0, 100.0, 7.0, 1.0
# A mark's cost, by whether it is a kernel's main mark and whether that kernel is numbered.
_MARK_COSTS = {(False, False): 0.3, (False, True): 6.0, (True, False): 6.0, (True, True): 30.0}
# An optional label is left out above this cost.
_ACCEPTABLE = 55.0
_MOST_MARKS = 400
# The distances and the directions that are tried around a mark, best first.
_GAPS = (3, 10, 19, 31, 45)
_ANGLES = (0, 45, 315, 90, 270, 135, 225, 180, 22, 338, 68, 292, 158, 202)

TICK_SIZE = 7.5
AXIS_TITLE_SIZE = 8
# Tick labels and the axis title take this much room under a panel.
UNDER_PANEL = 30
_ROW, _KEY_GAP, _KEY_SIZE, _CAPTION_SIZE, _SUMMARY_SIZE = 11, 14, 7.5, 6.5, 8


def text_width(text: str, size: float) -> float:
    """Close for DejaVu Sans, which is wider than the fonts of browsers."""
    narrow = sum(char in " .,()/:iljtfr" for char in text)
    wide = sum(char in "MWmw%@" or not char.isascii() for char in text)
    return size * (0.64 * (len(text) - narrow - wide) + 0.35 * narrow + wide)


class Placer:
    """Adds labels to a layer that already has its lines."""

    def __init__(self, panel: Panel, layer: Layer, marks: Iterable[Mark]) -> None:
        self._panel, self._layer = panel, layer
        self._cost: defaultdict[GridCell, float] = defaultdict(float)
        for line in layer.lines:
            self._occupy_line(line)
        for mark in sorted(marks, key=lambda mark: mark.rank)[:_MOST_MARKS]:
            column, row = _cell(*panel.place(mark.at))
            radius = 1 if mark.minor else round(mark.size / 2 / _CELL)
            reach = range(-radius, radius + 1)
            cells = [
                (column + right, row + up)
                for right in reach
                for up in reach
                if math.hypot(right, up) <= radius
            ]
            self._occupy(cells, _MARK_COSTS[not mark.minor, mark.rank <= NUMBERED])

    def along(self, label: Label, start: Point, end: Point, *, optional: bool = False) -> None:
        """Beside a line: above it, and at its start or end as the label is anchored, if free."""
        (x0, y0), (x1, y1) = self._panel.place(start), self._panel.place(end)
        angle, length = math.atan2(y1 - y0, x1 - x0), math.hypot(x1 - x0, y1 - y0)
        cos, sin = math.cos(angle), math.sin(angle)
        room = max(length - text_width(label.text, label.size) - 4, 5)
        options = []
        for side, reluctance in ((1, 0), (-1, 12)):
            off = side * (label.size / 2 + 3)
            for step in range(4, int(room), 8):
                run = length - step if label.anchor == "end" else step
                at = x0 + run * cos - off * sin, y0 + run * sin + off * cos
                options.append((reluctance + step / 30, at))
        turned = replace(label, angle=math.degrees(angle))
        cost, cells, placed = self._cheapest(turned, options)
        if not optional or cost <= _ACCEPTABLE:
            self._add(placed, cells)

    def beside(self, label: Label, point: Point, size: float, *, optional: bool = False) -> bool:
        """Next to a mark of this `size`, or further off with a line. Says whether it found room."""
        x, y = self._panel.place(point)
        half_width, half_height = text_width(label.text, label.size) / 2, label.size / 2
        options, leaders, radius = [], {}, round(size / 2)
        for gap in _GAPS:
            distance = radius + gap
            for order, degrees in enumerate(_ANGLES):
                cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
                tip = x + distance * cos, y + distance * sin
                side = max(-1, min(cos * 1.5, 1))
                at = tip[0] + half_width * (side - 1), tip[1] + half_height * sin
                crossed = (
                    _cell(x + run * cos, y + run * sin) for run in range(radius + 3, distance)
                )
                blocked = max((self._cost.get(cell, 0) for cell in crossed), default=0)
                options.append((gap * 1.2 + order / 4 + blocked, at))
                leaders[at] = gap, (x + radius * cos, y + radius * sin), tip
        cost, cells, placed = self._cheapest(label, options)
        if optional and cost > _ACCEPTABLE:
            return False
        gap, *ends = leaders[placed.at]
        if gap > _GAPS[0]:
            points = self._panel.values(ends)
            leader = Line(points=points, colour="grey", width=0.5, rank=label.rank)
            self._layer.lines.append(leader)
            self._occupy_line(leader)
        self._add(placed, cells)
        return True

    def _cheapest(
        self, label: Label, options: Sequence[tuple[float, Point]]
    ) -> tuple[float, set[GridCell], Label]:
        footprint = _footprint(label)
        columns, rows = _cell(self._panel.x.length, self._panel.y.length)
        best: tuple[float, set[GridCell], Point] = math.inf, set(), label.at
        for reluctance, (x, y) in sorted(options):
            if reluctance >= best[0]:
                break
            column, row = _cell(x, y)
            cells = {(column + right, row + up) for right, up in footprint}
            cost = reluctance + sum(
                self._cost.get(cell, 0)
                if 0 < cell[0] < columns and 0 < cell[1] < rows
                else _OUTSIDE
                for cell in cells
            )
            if cost < best[0]:
                best = cost, cells, (x, y)
        return best[0], best[1], replace(label, at=best[2])

    def _add(self, label: Label, cells: set[GridCell]) -> None:
        self._layer.labels.append(label)
        self._occupy({(x + right, y) for x, y in cells for right in (-2, 0, 2)}, _TEXT)

    def _occupy_line(self, line: Line) -> None:
        cost = _ROOF if line.rank is None else _THIN_LINE
        for (x0, y0), (x1, y1) in pairwise(map(self._panel.place, line.points)):
            steps = int(math.hypot(x1 - x0, y1 - y0) / _CELL) + 1
            shares = (step / steps for step in range(steps + 1))
            self._occupy({_cell(x0 + (x1 - x0) * s, y0 + (y1 - y0) * s) for s in shares}, cost)

    def _occupy(self, cells: Iterable[GridCell], cost: float) -> None:
        for cell in cells:
            self._cost[cell] = max(self._cost[cell], cost)


def _cell(x: float, y: float) -> GridCell:
    return round(x / _CELL), round(y / _CELL)


def _footprint(label: Label) -> set[GridCell]:
    """The cells that a label covers, counted from its anchor."""
    cos, sin = math.cos(math.radians(label.angle)), math.sin(math.radians(label.angle))
    way, half = -1 if label.anchor == "end" else 1, label.size * 0.45
    return {
        _cell(way * run * cos - off * sin, way * run * sin + off * cos)
        for run in range(0, math.ceil(text_width(label.text, label.size)) + 1, 2)
        for off in (-half, -half / 2, 0, half / 2, half)
    }


def margins(panel: Panel) -> tuple[float, float, float, float]:
    """The room that a panel's own labels need to its left, top, right and bottom."""
    return 46, 16 if panel.title else 4, 6, UNDER_PANEL


def axis_rules(panel: Panel) -> Iterator[tuple[str, Point, Point]]:
    """The colour and the ends of each line of the grid and the frame."""
    width, height = panel.x.length, panel.y.length
    for colour, xs, ys in (
        ("wash", map(panel.x.place, panel.x.minor_ticks), map(panel.y.place, panel.y.minor_ticks)),
        ("grid", map(panel.x.place, panel.x.ticks), map(panel.y.place, panel.y.ticks)),
        ("faint", (0, width), (0, height)),
    ):
        yield from ((colour, (x, 0), (x, height)) for x in xs)
        yield from ((colour, (0, y), (width, y)) for y in ys)


def axis_labels(panel: Panel) -> Iterator[Label]:
    width, height = panel.x.length, panel.y.length
    for value, text in panel.x.ticks.items():
        at = panel.x.place(value), -9.0
        yield Label(text=text, at=at, size=TICK_SIZE, colour="grey", anchor="middle")
    for value, text in panel.y.ticks.items():
        at = -4.0, panel.y.place(value)
        yield Label(text=text, at=at, size=TICK_SIZE, colour="grey", anchor="end")
    if panel.title:
        yield Label(text=panel.title, at=(0, height + 8), size=AXIS_TITLE_SIZE, bold=True)
    size = AXIS_TITLE_SIZE
    yield Label(text=panel.x.label, at=(width / 2, -21), size=size, anchor="middle")
    yield Label(text=panel.y.label, at=(-39, height / 2), size=size, angle=90, anchor="middle")


def heading_labels(title: str, summary: Sequence[str], width: float) -> list[Label]:
    """The title over the summary, which ends at a height of zero."""
    lines = [line for sentence in summary for line in wrapped(sentence, width, _SUMMARY_SIZE)]
    labels = [
        Label(text=line, at=(0, (place + 0.5) * _ROW), size=_SUMMARY_SIZE)
        for place, line in enumerate(reversed(lines))
    ]
    size = min(10, 9 * width / text_width(title, 10))
    return [*labels, Label(text=title, at=(0, len(lines) * _ROW + 8), size=size, bold=True)]


def key_labels(chart: Chart, width: float, as_drawn: Callable[[str], str]) -> list[Label]:
    """A row for each number on the chart, then the caption, downwards from a height of zero.

    `as_drawn` escapes the characters that the font lacks, which makes a name longer.
    """

    def fitted(name: str) -> str:
        shorter = (as_drawn(shorten(name, length)) for length in range(len(name), 6, -1))
        fitting = (text for text in shorter if text_width(text, _KEY_SIZE) <= room)
        return next(fitting, as_drawn(shorten(name, 7)))

    figures = (text_width(row.figures, _KEY_SIZE) for row in chart.key if row.tag)
    room = width - max(figures, default=0) - _KEY_GAP
    names = [fitted(row.name) for row in chart.key]
    column = max((text_width(name, _KEY_SIZE) for name in names), default=0) + _KEY_GAP
    labels, y = [], 0.0
    for row, name in zip(chart.key, names, strict=True):
        y -= _ROW
        labels += [
            Label(text=row.tag, at=(-6, y), colour=row.colour, anchor="end", bold=True),
            Label(text=name, at=(0, y), colour=row.colour),
            Label(text=row.figures, at=(column if row.tag else 0, y), colour=row.colour),
        ]
    caption = wrapped(f"{chart.caption} {chart.origins}".strip(), width, _CAPTION_SIZE)
    return labels + [
        Label(text=line, at=(0, y - 14 - 9 * place), colour="grey", size=_CAPTION_SIZE)
        for place, line in enumerate(caption)
    ]


def wrapped(text: str, width: float, size: float) -> list[str]:
    return textwrap.wrap(text, max(int(width / size / 0.55), 20))
