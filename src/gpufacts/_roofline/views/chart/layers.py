"""What is drawn around the marks: roofs, walls, arrows and labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from gpufacts._roofline.result import Roofline
from gpufacts._roofline.views import wording
from gpufacts._roofline.views.changes import Change
from gpufacts._roofline.views.chart.layout import Placer
from gpufacts._roofline.views.chart.points import (
    PlottedKernel,
    Position,
    Positions,
    RoofLine,
    ends_of,
)
from gpufacts._roofline.views.chart.shapes import Label, Layer, Line, Panel, Point

# The "walls" of Ding and Williams: instructions per transaction for each pattern of access.
WALLS = {
    "global": {
        1 / 32: "stride ≥ 32 B",
        1 / 16: "unit, 16 B",
        1 / 8: "unit, 8 B",
        1 / 4: "unit, 4 B",
        1: "stride 0",
    },
    "shared": {1 / 32: "32-way", 1 / 8: "8-way", 1 / 2: "2-way", 1: "no conflict"},
}
_MOST_ARROWS = 60
_LIMIT_ARROW = 11
# A panel no wider than this has short labels.
_NARROW = 240
_LONGEST_NAME = 32


class _LineLabel(NamedTuple):
    label: Label
    ends: tuple[Point, Point]
    # Whether it may be left out for lack of room.
    optional: bool = False


def layer_of(
    panel: Panel,
    result: Roofline,
    kernels: Sequence[PlottedKernel],
    roofs: Sequence[RoofLine],
    levels: Sequence[str] | None = None,
) -> Layer:
    """With `levels`, for the marks of only those memory levels."""

    def shown(positions: Positions) -> Positions:
        return {
            level: position._replace(at=panel.clamp(position.at))
            for level, position in positions.items()
            if levels is None or level in levels
        }

    layer = Layer(levels or ())
    changed = (
        each for each in kernels[_MOST_ARROWS:] if each.before and Change.of(each.kernel).colour
    )
    first = [
        plotted._replace(positions=shown(plotted.positions), before=shown(plotted.before))
        for plotted in (*kernels[:_MOST_ARROWS], *islice(changed, _MOST_ARROWS))
    ]
    first = [plotted for plotted in first if plotted.positions]
    for plotted in first:
        layer.lines.extend(_arrows(panel, plotted))
        if plotted.name and panel.name == "levels":
            layer.lines.extend(_ties(panel, plotted, issued=result.mode == "instruction"))
    line_labels = [*_add_walls(panel, layer), *_add_roofs(panel, layer, result, roofs)]

    placer = Placer(panel, layer, [m for m in panel.marks if levels is None or m.level in levels])
    for label, ends, optional in line_labels:
        placer.along(label, *ends, optional=optional)
    for plotted in first:
        if plotted.name:
            _add_number(placer, panel, plotted, plotted.name)
    return layer


def _add_number(placer: Placer, panel: Panel, plotted: PlottedKernel, label: str) -> None:
    at = _deepest(plotted.positions).at
    number = Label(text=str(plotted.kernel.rank), size=8, bold=True, rank=plotted.kernel.rank)
    # An operator's shapes follow its name after a space.
    name = label if len(label) <= _LONGEST_NAME else label.partition(" ")[0]
    named = replace(number, text=f"{number.text} {name}", size=7, bold=False)
    # A name goes beside its number where the panel is wide and it finds room.
    fits = panel.x.length > _NARROW and name.isascii() and len(name) <= _LONGEST_NAME
    if not (fits and placer.beside(named, at, plotted.size, optional=True)):
        placer.beside(number, at, plotted.size)


def _deepest(positions: Positions) -> Position:
    return next(reversed(positions.values()))


def _arrows(panel: Panel, plotted: PlottedKernel) -> Iterator[Line]:
    """Draw arrows from a bound toward the true point, and from the baseline to this run."""
    position, radius, rank = _deepest(plotted.positions), plotted.size / 2, plotted.kernel.rank
    x, y = here = panel.place(position.at)
    if plotted.name and any(position.towards):
        angle = math.atan2(position.towards[1], position.towards[0])
        tail, tip = (_moved(here, radius + run, angle) for run in (0, _LIMIT_ARROW))
        yield _arrow(panel, tail, tip, "grey", width=0.7, rank=rank)
    if plotted.before:
        level = next(reversed(plotted.positions))
        start = panel.place(plotted.before.get(level, _deepest(plotted.before)).at)
        if math.dist(start, here) > radius + 3:
            tip = _moved(here, -radius - 1, math.atan2(y - start[1], x - start[0]))
            colour = Change.of(plotted.kernel).colour
            yield _arrow(panel, start, tip, colour or "grey", 1.3 if colour else 0.6, rank)


def _arrow(panel: Panel, tail: Point, tip: Point, colour: str, width: float, rank: int) -> Line:
    angle = math.atan2(tip[1] - tail[1], tip[0] - tail[0])
    path = tail, tip, _moved(tip, -4, angle + 0.45), tip, _moved(tip, -4, angle - 0.45)
    return Line(points=panel.values(path), colour=colour, width=width, rank=rank)


def _moved(point: Point, distance: float, angle: float) -> Point:
    return point[0] + distance * math.cos(angle), point[1] + distance * math.sin(angle)


def _ties(panel: Panel, plotted: PlottedKernel, *, issued: bool) -> Iterator[Line]:
    """A line through a kernel's marks, and with `issued`, a dash at its rate of issue."""
    points, rank = [position.at for position in plotted.positions.values()], plotted.kernel.rank
    left, right = min(points), max(points)
    if left != right:
        yield Line(points=(left, right), colour="faint", width=0.6, rank=rank)
    gips = plotted.kernel.issued_gips if issued else None
    # The marks would hide a dash that is closer than this.
    if gips and panel.y.place(gips) - panel.y.place(left[1]) > 1:
        ends = (left[0] / 1.3, gips), (right[0] * 1.3, gips)
        yield Line(points=ends, colour="grey", width=0.8, dashed=True, rank=rank)
        yield Line(points=(right, (right[0], gips)), colour="faint", width=0.6, rank=rank)


def _add_walls(panel: Panel, layer: Layer) -> Iterator[_LineLabel]:
    for x, text in WALLS.get(panel.name, {}).items():
        ends = (x, panel.y.low), (x, panel.y.high)
        layer.lines.append(Line(points=ends, colour="grey", width=0.7, dashed=True, hover=text))
        yield _LineLabel(Label(text=text, colour="grey", size=7), ends)
    if panel.name == "shares":
        ends = (1, panel.y.low), (1, panel.y.high)
        layer.lines.append(Line(points=ends, colour="ink", width=1.4, hover="The roof"))


def _add_roofs(
    panel: Panel, layer: Layer, result: Roofline, roofs: Sequence[RoofLine]
) -> Iterator[_LineLabel]:
    several, small = len(result.gpus) > 1, panel.name in WALLS
    narrow = panel.x.length <= _NARROW
    heights: set[tuple[str | None, str]] = set()
    for roof in sorted(roofs, key=lambda roof: (bool(roof.level), -roof.value)):
        ends = ends_of(roof, roofs, panel)
        if ends[0][0] >= ends[1][0]:
            continue
        text = f"{roof.gpu + 1}: {roof.text}" if several else roof.text
        height = roof.level, f"{roof.value:.2g}"
        hover = f"{text} ({wording.roof_origin(roof.roofs[0])})"
        # Dashes let an equal roof of another GPU show through.
        dashed = several and height in heights
        # The highest roof comes first, and always gets its label.
        optional = several or (narrow and bool(heights))
        heights.add(height)
        layer.lines.append(
            Line(points=ends, colour=roof.colour, width=1.4, dashed=dashed, hover=hover)
        )
        label = Label(
            text=roof.name if narrow and not small else text,
            colour=roof.colour,
            size=7 if narrow else 7.5,
            anchor="start" if roof.level and not small else "end",
        )
        if not (several and small):
            yield _LineLabel(label, ends, optional)
