"""The points and the roof lines of a chart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpufacts._core.estimate import ratio
from gpufacts._profiles.launch import LEVELS
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import ISSUE, MEMORY_ROOFS, SHARED, Roof, roof_name
from gpufacts._roofline.views import wording
from gpufacts._roofline.views.chart.shapes import SYMBOLS, Panel, Point

# This many kernels get a number on the chart.
NUMBERED = 10
# The area of a mark is in proportion to its time, down to the smallest that can be seen.
_LARGEST_MARK, _SMALLEST_MARK = 16.0, 4.0
# Among many kernels, a copy that does a few stray FLOPs would stretch both axes by decades.
_LEAST_INTENSITY = 0.01
# On which side of a limit the true figure lies.
_SIDE = {"exact": 0, "lower_limit": 1, "upper_limit": -1}

_COMPARED_UNITS = ("fp32", "tensor_fp16", ISSUE)
_GPU_COLOURS = ("blue", "red", "green", "pink", "amber", "sky", "ink")


class Position(NamedTuple):
    at: Point
    # The direction in which the true point lies, where the figures are only limits.
    towards: Point = (0, 0)


Positions = dict[str, Position]


class PlottedKernel(NamedTuple):
    kernel: RooflineKernel
    # Only a numbered kernel has a name.
    name: str | None
    # By level, the deepest last.
    positions: Positions
    before: Positions
    # The width of its main mark.
    size: float = _SMALLEST_MARK


def plotted(
    result: Roofline, names: Sequence[str], positions_of: Callable[[RooflineKernel], Positions]
) -> list[PlottedKernel]:
    """The kernels that have a position, by rank. `names` are those of the first by rank."""
    return [
        PlottedKernel(
            kernel=kernel,
            name=names[place] if place < NUMBERED else None,
            positions=positions,
            before=positions_of(kernel.before) if kernel.before else {},
        )
        for place, kernel in enumerate(result.ranked)
        if (positions := positions_of(kernel))
    ]


def sized(panels: Sequence[Sequence[PlottedKernel]]) -> list[list[PlottedKernel]]:
    """The same kernels, with the sizes of their marks on one scale for all panels."""
    longest = max((entry.kernel.duration_s or 0 for panel in panels for entry in panel), default=0)

    def size(entry: PlottedKernel) -> float:
        share = ratio(entry.kernel.duration_s, longest) or 0
        return max(_LARGEST_MARK * math.sqrt(share), _SMALLEST_MARK)

    return [[entry._replace(size=size(entry)) for entry in panel] for panel in panels]


def on_the_roofline(result: Roofline, levels: Sequence[str], kernel: RooflineKernel) -> Positions:
    if kernel.verdict.gap == "above_rated_roof":
        return {}
    if result.mode == "instruction":
        intensities, gips = kernel.instruction_intensity, kernel.gips
        if result.what_if_from:
            gips = ratio(kernel.instructions, kernel.least_time_s, 1e-9)
        towards = (0, -1) if result.what_if_from else (0, 0)
        return {
            level: Position((x, gips), towards)
            for level in levels
            if (x := intensities[level]) and gips
        }
    if result.what_if_from:
        # A projection says how fast a kernel could be at best, not how fast it is.
        rate, side = kernel.attainable_flops_per_s, -1
    elif estimate := kernel.estimate("flops_per_s"):
        rate, side = estimate.value, _SIDE[estimate.accuracy]
    else:
        return {}
    positions = {}
    for level in levels:
        if rate and (intensity := kernel.estimate(f"intensity_{level}")) and intensity.value:
            # Where L2 holds the data, less of it reaches DRAM than its shapes suggest.
            across = 1 if kernel.fits_in_l2 else _SIDE[intensity.accuracy]
            positions[level] = Position((intensity.value, rate / 1e9), (across, side))
    stray = all(position.at[0] < _LEAST_INTENSITY for position in positions.values())
    return {} if stray and len(result.kernels) > NUMBERED and by_share(kernel) else positions


def by_share(kernel: RooflineKernel) -> Positions:
    """The share of its roof against its time, for a kernel that has no FLOPs to plot."""
    share = kernel.estimate("fraction_of_roof")
    if not share or not kernel.duration_s:
        return {}
    level = kernel.bound or kernel.tightest_roof or ""
    position = Position((share.value, kernel.duration_s), towards=(_SIDE[share.accuracy], 0))
    return {level if level in LEVELS else "other": position}


def against_the_walls(space: str, kernel: RooflineKernel) -> Positions:
    counts = kernel.counts
    if space == SHARED:
        done, moved = counts.shared_instructions, counts.shared_wavefronts
    else:
        done, moved = counts.global_instructions, counts.global_transactions
    x, y = ratio(done, moved), ratio(done, kernel.duration_s, 1e-9)
    return {space: Position((x, y))} if x and y else {}


@dataclass(frozen=True, kw_only=True)
class RoofLine:
    """A flat roof at `value`, or with a `level`, a memory roof of that slope."""

    # Equal roofs share a line.
    roofs: Sequence[Roof]
    value: float
    level: str | None
    name: str
    # The name and the rate.
    text: str
    colour: str
    # Its place in `Roofline.gpus`.
    gpu: int


def roof_lines(result: Roofline, levels: Sequence[str]) -> list[RoofLine]:
    """Of several GPUs, only the main units and the deepest level."""
    several = len(result.gpus) > 1
    slopes = [key for key in MEMORY_ROOFS if key in levels]
    if several:
        slopes = slopes[-1:]
    lines = []
    for place, entry in enumerate(result.gpus):
        flats = [roof for key, roof in entry.roofs.items() if key not in MEMORY_ROOFS]
        if several and len(flats) > 1:
            flats = [roof for roof in flats if roof.key in _COMPARED_UNITS]
        equal: dict[str, list[Roof]] = {}
        for roof in flats:
            equal.setdefault(f"{roof.per_second:.3g}", []).append(roof)
        sloped = ([entry.roofs[key]] for key in slopes if key in entry.roofs)
        for roofs in (*equal.values(), *sloped):
            level = roofs[0].key if roofs[0].key in MEMORY_ROOFS else None
            level_colour = SYMBOLS[level][0] if level else "ink"
            line = RoofLine(
                roofs=roofs,
                value=wording.roof_figure(roofs[0], result.mode)[0],
                level=level,
                name=_joint_name(roofs),
                text=f"{_joint_name(roofs)} {wording.roof_value(roofs[0], result.mode)}",
                colour=gpu_colour(place) if several else level_colour,
                gpu=place,
            )
            lines.append(line)
    return lines


def gpu_colour(place: int) -> str:
    return _GPU_COLOURS[place % len(_GPU_COLOURS)]


def ends_of(line: RoofLine, lines: Sequence[RoofLine], panel: Panel) -> tuple[Point, Point]:
    """A slope rises to its GPU's highest flat roof; a flat roof starts at the steepest slope."""
    crossing = [
        other.value
        for other in lines
        if other.gpu == line.gpu and bool(other.level) != bool(line.level)
    ]
    if not line.level:
        start = max(panel.x.low, line.value / max(crossing, default=math.inf))
        return (start, line.value), (panel.x.high, line.value)
    start = max(panel.x.low, panel.y.low / line.value)
    end = min(panel.x.high, max(crossing, default=panel.y.high) / line.value)
    return (start, start * line.value), (end, end * line.value)


def _joint_name(roofs: Sequence[Roof]) -> str:
    names = [roof_name(roof.key) for roof in roofs]
    if all(name.endswith(" tensor") for name in names):
        return "/".join(name.removesuffix(" tensor") for name in names) + " tensor"
    return ", ".join(names)
