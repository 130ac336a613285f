"""Describes a roofline's chart, panel by panel, for a picture or a page to draw."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations

from gpufacts._core.errors import InputError
from gpufacts._profiles.launch import LEVELS
from gpufacts._render.text import duration, shorten
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import SHARED, RooflineMode, roof_name
from gpufacts._roofline.views import wording
from gpufacts._roofline.views.changes import Change
from gpufacts._roofline.views.chart import points
from gpufacts._roofline.views.chart.layers import WALLS, layer_of
from gpufacts._roofline.views.chart.points import (
    NUMBERED,
    PlottedKernel,
    Position,
    gpu_colour,
    roof_lines,
)
from gpufacts._roofline.views.chart.shapes import Chart, KeyRow, Mark, MarkKind, Panel, Point, Scale
from gpufacts._roofline.work import has_flop_count

# The shortest kernels, up to this share of the run's time, may lie beyond the axes.
_SHARE_LEFT_OUT = 0.02
# The axes stretch by this factor for a numbered kernel that holds little time, or a minor mark.
_STRETCH = 30
# A kernel that hardly touches a level has a huge intensity there, which says nothing more.
_MOST_PAST_RIDGE = 1000
_CROSS_SIZE = 4.0
_WALL_TITLES = {"global": "Global memory strides", "shared": "Shared memory bank conflicts"}
_AXES: dict[RooflineMode, tuple[str, str]] = {
    "flop": ("Arithmetic intensity (FLOP/byte)", "Performance (GFLOP/s)"),
    "instruction": ("Warp instructions per 32-byte transaction", "Performance (warp GIPS)"),
}

_NAME_WIDTH = 56


def levels_panel(
    result: Roofline,
    kernels: Sequence[PlottedKernel],
    choices: Sequence[Sequence[str]],
    size: Point,
) -> Panel:
    """The roofline itself, with a layer for each choice of levels. The first choice is all."""
    roofs = roof_lines(result, choices[0])
    flats = [roof.value for roof in roofs if not roof.level]
    slopes = [roof.value for roof in roofs if roof.level]
    xs, ys = _fitted(result, kernels)
    if result.mode == "instruction":
        ys += [plotted.kernel.issued_gips or ys[0] for plotted in kernels if plotted.name]
    top = max(flats + ys or [slope * 100 for slope in slopes] or [1000])
    # Each axis spans at least two decades, and leaves the roofs long enough for their labels.
    bottom = min(
        [top / 100, *(y / 2 for y in ys), _beyond(min(flats, default=top), top, share=0.28)]
    )
    left = min([*(x / 2 for x in xs), *(bottom * 3 / slope for slope in slopes)] or [0.01])
    ridge = top / min(slopes) if slopes else left
    rightmost = max(xs, default=0)
    if slopes:
        rightmost = min(rightmost, ridge * _MOST_PAST_RIDGE)
    right = max(left * 300, rightmost * 3, _beyond(ridge, left, share=0.25))
    x_label, y_label = _AXES[result.mode]
    panel = Panel(
        name="levels",
        title="No kernel has the figures to be plotted" if result.kernels and not kernels else None,
        x=Scale(x_label, left, right, size[0]),
        y=Scale(y_label, bottom, top * (top / bottom) ** (26 / size[1]), size[1]),
    )
    _add_marks(panel, kernels)
    for levels in choices:
        panel.layers.append(layer_of(panel, result, kernels, roof_lines(result, levels), levels))
    return panel


def shares_panel(result: Roofline, kernels: Sequence[PlottedKernel], size: Point) -> Panel:
    """The kernels that a roofline cannot hold: copies, and those whose FLOPs were not counted."""
    xs, ys = zip(*(point for plotted in kernels for point in _points(plotted)), strict=True)
    high = max(ys)
    low = min(max(min(ys), high / 1e3), high / 30)
    margin = (high / low) ** (11 / size[1])
    what = "FLOPs" if result.mode == "flop" else "instructions"
    panel = Panel(
        name="shares",
        title=f"With no {what} to plot",
        x=Scale("Share of its roof", 0, min(max(1, *xs), 2) * 1.04, size[0], "{:.0%}".format),
        y=Scale("Time", low / margin, high * margin, size[1], duration),
    )
    _add_marks(panel, kernels)
    panel.layers.append(layer_of(panel, result, kernels, ()))
    return panel


def walls_panel(
    result: Roofline, kernels: Sequence[PlottedKernel], space: str, size: Point
) -> Panel:
    """Loads and stores of one memory space against the walls of their access patterns."""
    roofs = roof_lines(result, [SHARED if space == SHARED else "l1"])
    xs, ys = _fitted(result, kernels)
    top = max([*ys, *(roof.value for roof in roofs if not roof.level)] or [1000])
    # The walls' labels stand under the lowest kernel.
    bottom = _beyond(min([top / 100, *ys]), top, share=0.42)
    per = "wavefront" if space == SHARED else "transaction"
    panel = Panel(
        name=space,
        title=_WALL_TITLES[space] + ("" if kernels or not result.kernels else ": no data"),
        x=Scale(f"Instructions per {per}", min([1 / 32, *xs]) / 2, max([1, *xs]) * 8, size[0]),
        y=Scale("Warp GIPS", bottom, top * (top / bottom) ** 0.14, size[1]),
    )
    _add_marks(panel, kernels)
    panel.layers.append(layer_of(panel, result, kernels, roofs))
    return panel


def _fitted(result: Roofline, kernels: Sequence[PlottedKernel]) -> tuple[list[float], list[float]]:
    """The x and the y values that the axes must hold."""
    by_time = sorted(kernels, key=lambda plotted: plotted.kernel.duration_s or 0, reverse=True)
    spare_s = _SHARE_LEFT_OUT * sum(kernel.duration_s or 0 for kernel in result.kernels)
    while len(by_time) > 1 and (spare_s := spare_s - (by_time[-1].kernel.duration_s or 0)) > 0:
        by_time.pop()
    points = [point for plotted in by_time for point in _points(plotted)]
    xs, ys = [x for x, _ in points], [y for _, y in points]
    near = [
        (x, y)
        for plotted in kernels
        if plotted.name
        for x, y in _points(plotted)
        if min(xs) / _STRETCH <= x <= max(xs) * _STRETCH and min(ys) / _STRETCH <= y
    ]
    return xs + [x for x, _ in near], ys + [y for _, y in near]


def _points(plotted: PlottedKernel) -> Iterator[Point]:
    for positions in filter(None, (plotted.positions, plotted.before)):
        main_x = next(reversed(positions.values())).at[0]
        yield from (at for at, _ in positions.values() if at[0] <= main_x * _STRETCH)


def _beyond(near: float, far: float, share: float) -> float:
    """The end of an axis from `far` that leaves `share` of its length past `near`."""
    return float(near * (near / far) ** (share / (1 - share)))


def _add_marks(panel: Panel, kernels: Sequence[PlottedKernel]) -> None:
    def mark(plotted: PlottedKernel, level: str, position: Position) -> Mark:
        at = panel.clamp(position.at)
        is_beyond = at != position.at
        kind: MarkKind = "limit" if any(position.towards) else "exact"
        return Mark(
            at=at,
            level=level,
            rank=plotted.kernel.rank,
            size=_CROSS_SIZE if is_beyond else plotted.size,
            kind="beyond" if is_beyond else kind,
            minor=level != next(reversed(plotted.positions)),
        )

    panel.marks.extend(
        mark(plotted, *item) for plotted in kernels for item in plotted.positions.items()
    )
    # Small marks go on top of large ones.
    panel.marks.sort(key=lambda mark: (not mark.minor, -mark.size))


def describe_chart(
    result: Roofline,
    levels: Sequence[str],
    sizes: Mapping[str, Point],
    *,
    names: Sequence[str] = (),
    switches: bool = False,
) -> Chart:
    """`sizes` has the width and height of each panel wanted; an empty one is left out.

    `names` are the kernels' labels in order of rank, where a table has already chosen them.
    With `switches`, the roofline gets a layer for every subset of the levels.
    """
    levels = _checked(result, levels)
    names = names or wording.kernel_labels(result, result.ranked[:NUMBERED], _NAME_WIDTH)
    panels = _panels(result, levels, sizes, names, switches=switches)
    drawn = {mark.rank for panel in panels for mark in panel.marks}
    several = len(result.gpus) > 1
    return Chart(
        title=wording.title(result),
        summary=wording.headline(result),
        panels=tuple(panels),
        key=tuple(_gpu_rows(result, levels) if several else _kernel_rows(result, names, drawn)),
        caption=" ".join(_caption(result, panels, drawn)),
        origins="" if several else " ".join(_origins(result, levels)),
    )


def _panels(
    result: Roofline,
    levels: Sequence[str],
    sizes: Mapping[str, Point],
    names: Sequence[str],
    *,
    switches: bool,
) -> list[Panel]:
    """The roofline, the shares of the kernels that it cannot hold, and the walls."""
    plotted = partial(points.plotted, result, names)
    on_roofline = plotted(partial(points.on_the_roofline, result, levels))
    ranks = {entry.kernel.rank for entry in on_roofline}
    the_rest = plotted(lambda k: {} if k.rank in ranks else points.by_share(k))
    spaces = [space for space in WALLS if space in sizes and result.mode == "instruction"]
    at_walls = [plotted(partial(points.against_the_walls, space)) for space in spaces]
    on_roofline, the_rest, *at_walls = points.sized([on_roofline, the_rest, *at_walls])
    panels = []
    if "levels" in sizes and (on_roofline or not the_rest or "shares" not in sizes):
        counts = range(len(levels), -1, -1) if switches else [len(levels)]
        choices = [choice for count in counts for choice in combinations(levels, count)]
        width, height = sizes["levels"]
        if "shares" in sizes and not the_rest and result.mode == "flop":
            # The roofline takes the room of the empty panel.
            height += sizes["shares"][1]
        panels.append(levels_panel(result, on_roofline, choices, (width, height)))
    if "shares" in sizes and the_rest:
        panels.append(shares_panel(result, the_rest, sizes["shares" if panels else "levels"]))
    for space, kernels in zip(spaces, at_walls, strict=True):
        panels.append(walls_panel(result, kernels, space, sizes[space]))
    return panels


def _checked(result: Roofline, levels: Sequence[str]) -> list[str]:
    """The levels that were asked for and that have a roof or any traffic, the deepest last."""
    levels = (levels,) if isinstance(levels, str) else levels
    if unknown := [level for level in levels if level not in LEVELS]:
        raise InputError(f"Unknown level {unknown[0]!r}. Use one of {', '.join(LEVELS)}.")
    counted_levels = {
        level
        for kernel in result.kernels
        for level in (*kernel.counts.bytes, *kernel.counts.transactions)
    }
    return [level for level in LEVELS if level in levels and level in (counted_levels or LEVELS)]


def _kernel_rows(result: Roofline, names: Sequence[str], drawn: set[int]) -> Iterator[KeyRow]:
    for kernel, name in zip(result.ranked[:NUMBERED], names, strict=False):
        figures = [duration(kernel.duration_s)] if kernel.duration_s else []
        figures.append(wording.verdict(kernel))
        if result.compared:
            figures.append(str(Change.of(kernel)))
        yield KeyRow(
            tag=str(kernel.rank) if kernel.rank in drawn else f"({kernel.rank})",
            name=name,
            figures=", ".join(figures),
            colour=Change.of(kernel).colour or "ink",
        )


def _gpu_rows(result: Roofline, levels: Sequence[str]) -> Iterator[KeyRow]:
    lines = roof_lines(result, levels)
    for place, entry in enumerate(result.gpus):
        its_lines = [line for line in lines if line.gpu == place]
        figures = ", ".join(line.text for line in its_lines) or "no roof is known"
        name = shorten(str(entry.gpu), _NAME_WIDTH)
        yield KeyRow(tag=str(place + 1), name=name, figures=figures, colour=gpu_colour(place))
        origins = wording.roof_origins(roof for line in its_lines for roof in line.roofs)
        yield KeyRow(name="", figures=origins, colour="grey")


def _caption(result: Roofline, panels: Sequence[Panel], drawn: set[int]) -> Iterator[str]:
    kernels = result.kernels
    kinds = {mark.kind for panel in panels for mark in panel.marks}
    if len(drawn) > 1:
        yield "A mark's area shows its time."
    if drawn and len(kernels) > NUMBERED:
        yield f"The first {NUMBERED} of {len(kernels):,} have their rank beside them."
    if any(line.shows_change for panel in panels for line in panel.layers[0].lines):
        yield "Colored arrows start at the baseline's point: green is faster, and red is slower."
    if "limit" in kinds:
        yield "A hollow mark is only a limit; a numbered one has an arrow towards the true figure."
    if "beyond" in kinds:
        yield "A cross on the frame stands for a point beyond the axes."
    if result.mode == "instruction" and any((k.active_lane_fraction or 1) < 0.97 for k in kernels):
        yield "A dash marks the instructions issued; the gap below it is idle lanes."
    if undrawn := [kernel for kernel in kernels if kernel.rank not in drawn]:
        reasons = ", or ".join(dict.fromkeys(_why_undrawn(kernel, result) for kernel in undrawn))
        yield f"Not drawn: {len(undrawn):,} with {reasons}."


def _why_undrawn(kernel: RooflineKernel, result: Roofline) -> str:
    if not kernel.duration_s:
        return "no time"
    if kernel.verdict.gap == "above_rated_roof":
        return "a speed above the rated roof"
    if kernel.fits_in_l2:
        return "data that L2 can hold"
    if result.mode == "instruction" and not kernel.instructions:
        return "instructions not counted"
    if result.mode == "flop" and not any(kernel.counts.flops.values()):
        return "no FLOPs" if has_flop_count(kernel.counts) else "FLOPs not counted"
    return "no least time" if result.what_if_from else "no known traffic"


def _origins(result: Roofline, levels: Sequence[str]) -> Iterator[str]:
    def is_shown(key: str) -> bool:
        return key in levels or key not in LEVELS

    if shown := [roof for key, roof in result.roofs.items() if is_shown(key)]:
        yield f"Roofs of {wording.roof_origins(shown)}."
    if absent := [roof_name(key) for key in result.gpus[0].absent if is_shown(key)]:
        yield f"No roof is known for {', '.join(absent)}."
