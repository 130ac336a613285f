"""Where the time goes: each moment of a step is given to one part."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpufacts._profiles.timeline.events import Activity, HostRange, Timeline
from gpufacts._trace.idle import IdleCulprits, IdleTime, Interval
from gpufacts._trace.records import STEP_PARTS, StepPart, TraceStep
from gpufacts._trace.seconds import SecondsBy

# If more of the GPU's work than this was launched outside the steps, they do not describe the run.
_MOST_OUTSIDE_STEPS = 0.02
# A last step with more of an earlier one's work than this counts as whole.
_NEARLY_WHOLE = 0.9


class StepTimes(NamedTuple):
    steps: tuple[TraceStep, ...]
    # The starts of the steps on the CPU, for telling which step launched something.
    launch_starts: list[float]
    # How many steps `start` to `end` is; 0 if it is the whole trace.
    step_count: int
    start: float
    end: float
    busy_s: float
    # Seconds from `start` to `end`.
    breakdown: dict[StepPart, float]
    culprits: IdleCulprits
    # When the last step ended on the CPU.
    cpu_end: float
    # A last step that the recording cut short. What it launched belongs to no step.
    unfinished: HostRange | None


def step_times(timeline: Timeline) -> StepTimes:
    activities, numbers = timeline.activities, timeline.host.step_numbers
    busy = list(_busy_intervals(activities))
    marks, edges, is_covered, unfinished = _steps(timeline)
    start, end = activities[0].start, max(activity.end for activity in activities)
    if is_covered:
        start, end = edges[0], edges[-1]
    idle = IdleTime(timeline, start, end)
    intervals = [*busy, *idle.intervals(min([start, *edges]), max([end, *edges]))]
    breakdowns = _sum_between(edges, intervals)
    return StepTimes(
        steps=tuple(
            TraceStep(number=numbers[mark.name], duration_s=sum(parts.values()), breakdown=parts)
            for mark, parts in zip(marks, breakdowns, strict=True)
        ),
        launch_starts=[mark.start for mark in marks],
        step_count=len(marks) if is_covered else 0,
        start=start,
        end=end,
        busy_s=sum(interval.end - interval.start for interval in busy),
        breakdown=(
            {part: sum(step[part] for step in breakdowns) for part in STEP_PARTS}
            if is_covered
            else _sum_between([start, end], intervals)[0]
        ),
        culprits=idle.culprits,
        cpu_end=marks[-1].end if is_covered else start,
        unfinished=unfinished if is_covered else None,
    )


def _steps(timeline: Timeline) -> tuple[list[HostRange], list[float], bool, HostRange | None]:
    """The steps, their edges on the GPU, whether they cover the work, and an unfinished one.

    The GPU runs behind the CPU, so a step ends when the last work that it launched does.
    """
    marks = timeline.host.steps
    starts = [mark.start for mark in marks]
    # These three are by the step's index in `marks`.
    work: SecondsBy[int] = SecondsBy()
    work_ends: dict[int, float] = {}
    launched: dict[int, list[Activity]] = defaultdict(list)
    first_start, launched_s, outside_s = None, 0.0, 0.0
    for activity in timeline.activities:
        if not (launch := activity.launch):
            continue
        launched_s += activity.duration
        step = bisect_right(starts, launch.start) - 1
        if step < 0 or launch.start > marks[-1].end:
            outside_s += activity.duration
            continue
        work[step] += activity.duration
        launched[step].append(activity)
        work_ends[step] = max(work_ends.get(step, -math.inf), activity.end)
        if first_start is None:
            first_start = activity.start
    if first_start is None:
        return [], [], False, None

    # The profiler opens one more step than was run. It holds whatever follows the loop.
    last, unfinished = len(marks) - 1, None
    if work.get(last, math.inf) < _MOST_OUTSIDE_STEPS * sum(work.values()) / len(work):
        outside_s += work.pop(last)
    if _is_last_unfinished([(launched[step], work[step]) for step in sorted(work)]):
        unfinished = marks[max(work)]
        del work[max(work)]
    kept = range(min(work), max(work) + 1)
    # The first step begins once the work that was queued before it has run.
    backlog = [activity.end for activity in timeline.activities if activity.start < first_start]
    edges = [min(max([starts[kept[0]], *backlog]), first_start)]
    for step in kept:
        edges.append(max(edges[-1], marks[step].end, work_ends.get(step, edges[-1])))
    is_covered = outside_s <= _MOST_OUTSIDE_STEPS * launched_s
    return [marks[step] for step in kept], edges, is_covered, unfinished


def _is_last_unfinished(steps: Sequence[tuple[list[Activity], float]]) -> bool:
    """Each step is what it launched, and the time of that.

    A step that is only faster or smaller than the others still launches as many kernels.
    """
    *earlier, (last, last_s) = steps
    if not earlier:
        return False
    # The recording may have begun in the middle of the first step.
    whole = earlier[1:] or earlier
    if any(len(last) >= len(work) or last_s > _NEARLY_WHOLE * work_s for work, work_s in whole):
        return False
    before = earlier[-1][0]
    if _names_by_launch(last) == _names_by_launch(before)[: len(last)]:
        return True
    # It is then what followed the loop, if the steps before it agree on what a step launches.
    return len(earlier) > 1 and len(before) == len(earlier[-2][0]) > 2 * len(last)


def _names_by_launch(work: Sequence[Activity]) -> list[str]:
    in_order = sorted(work, key=lambda activity: (activity.launch or activity).start)
    return [activity.name for activity in in_order]


def _busy_intervals(activities: Sequence[Activity]) -> Iterator[Interval]:
    """Intervals that do not overlap. Computation hides communication, and both hide copies."""
    layers: dict[str, list[Activity]] = {"compute": [], "communication": [], "copies": []}
    for activity in activities:
        layers.get(activity.category, layers["compute"]).append(activity)
    covered: list[Interval] = []
    for layer in layers.values():
        visible = list(_not_covered(layer, covered))
        yield from visible
        covered = sorted(covered + visible) if visible else covered


def _not_covered(layer: Sequence[Activity], covered: Sequence[Interval]) -> Iterator[Interval]:
    """Both are in order of start. Where activities overlap, the earlier one keeps the time."""
    reached, index = -math.inf, 0
    for activity in layer:
        start, end = max(activity.start, reached), activity.end
        while start < end:
            while index < len(covered) and covered[index].end <= start:
                index += 1
            is_interrupted = index < len(covered) and covered[index].start < end
            stop = covered[index].start if is_interrupted else end
            if stop > start:
                yield Interval(start, stop, activity.category)
            start = covered[index].end if is_interrupted else end
        reached = max(reached, end)


def _sum_between(
    edges: Sequence[float], intervals: Sequence[Interval]
) -> list[dict[StepPart, float]]:
    sums = [dict.fromkeys(STEP_PARTS, 0.0) for _ in edges[1:]]
    for start, end, part in intervals:
        index = max(bisect_right(edges, start) - 1, 0)
        while index < len(sums) and edges[index] < end:
            sums[index][part] += min(end, edges[index + 1]) - max(start, edges[index])
            index += 1
    return sums
