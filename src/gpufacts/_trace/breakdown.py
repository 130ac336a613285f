"""Where the time of a step goes, and why the GPU is idle for a part of it."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gpufacts._trace.reading.events import Activity, CudaCall, EnclosingRange, HostRange, Timeline
from gpufacts._trace.records import STEP_PARTS, SecondsBy, StepPart, TraceStep

_OUTSIDE_OPERATORS = "code outside any operator"
# These calls return only once the GPU has caught up, which leaves it with nothing queued.
_BLOCKING_CALLS = ("StreamSynchronize", "DeviceSynchronize", "EventSynchronize", "CtxSynchronize")
_DATA_LOADER = "enumerate(DataLoader)"
# No launch takes the CPU this long, so it was doing something else.
_STALL_S = 1e-3

# If more of the GPU's work than this was launched outside the steps, they do not describe the run.
_MOST_OUTSIDE_STEPS = 0.02
# A last step with more of an earlier one's work than this counts as whole.
_NEARLY_WHOLE = 0.9


class Interval(NamedTuple):
    start: float
    end: float
    part: StepPart


class Pause(NamedTuple):
    """Idle time in which the GPU waited for one thread of the CPU."""

    start: float
    end: float
    thread: Hashable
    is_in_reported_step: bool


class IdleCulprits(NamedTuple):
    """Idle seconds by what the CPU did."""

    # By the operator or call that synchronised.
    syncs: SecondsBy[str]
    # Long waits for the CPU, by the innermost range that it was in.
    stalls: SecondsBy[str]
    # All waits for the CPU, by the outermost range, such as the optimiser's step.
    phases: SecondsBy[str]


class IdleTime:
    """The gaps of one timeline. `culprits` sums those from `start` to `end`."""

    def __init__(self, timeline: Timeline, start: float, end: float) -> None:
        self._activities, self._host = timeline.activities, timeline.host
        self._start, self._end = start, end
        host = timeline.host
        threads = _launching_threads(timeline)
        self._syncs = blocking_calls(timeline)
        self._sync_ends = [call.end for call in self._syncs]
        self._loads = sorted(
            (span.start, span.end)
            for thread in threads
            for span in host.ranges.get(thread, ())
            if span.name.startswith(_DATA_LOADER)
        )
        self._load_ends = [end for _, end in self._loads]
        steps = host.step_numbers
        self._operator = EnclosingRange(lambda span: span.name.startswith("aten::"), outermost=True)
        self._phase = EnclosingRange(lambda span: span.name not in steps, outermost=True)
        self._place = EnclosingRange(lambda span: span.name not in steps)
        self.pauses: list[Pause] = []
        self.culprits = IdleCulprits(syncs=SecondsBy(), stalls=SecondsBy(), phases=SecondsBy())

    def intervals(self, first: float, last: float) -> Iterator[Interval]:
        """The gaps from `first` to `last`, each split by its causes."""
        reached, launch = first, None
        for activity in self._activities:
            launch = activity.launch or launch
            if activity.start > reached:
                # Work that was already queued when the gap began did not wait for the CPU.
                if activity.launch and activity.launch.end > reached:
                    yield from self._waiting_for_cpu(reached, activity.start, activity.launch)
                else:
                    yield Interval(reached, activity.start, "idle_other")
            reached = max(reached, activity.end)
        if launch and last > reached:
            yield from self._waiting_for_cpu(reached, last, launch)

    def _waiting_for_cpu(self, start: float, end: float, launch: CudaCall) -> Iterator[Interval]:
        is_reported = self._start <= (start + end) / 2 <= self._end
        self.pauses.append(Pause(start, end, launch.thread, is_reported))
        index = bisect_right(self._sync_ends, start)
        sync = self._syncs[index] if index < len(self._syncs) else None
        if sync and sync.start < start and sync.end <= end:
            # Without it the CPU would have been as far ahead as it waited, and no further.
            caught_up = min(start + sync.end - sync.start, end)
            for piece in self._around_loading(start, caught_up, "idle_sync"):
                yield piece
                if piece.part == "idle_sync":
                    self._charge_sync(piece, sync)
            start = caught_up
        for piece in self._around_loading(start, end, "idle_cpu"):
            yield piece
            if piece.part == "idle_cpu":
                self._charge_cpu(piece, launch)

    def _charge_sync(self, piece: Interval, sync: CudaCall) -> None:
        if seconds := self._within_steps(piece):
            operator = self._operator.of(self._host.around(sync))
            self.culprits.syncs[(operator or sync).name] += seconds

    def _charge_cpu(self, piece: Interval, launch: CudaCall) -> None:
        if seconds := self._within_steps(piece):
            inner = self._host.innermost(launch.thread, (piece.start + piece.end) / 2)
            phase = self._phase.of(inner)
            self.culprits.phases[phase.name if phase else _OUTSIDE_OPERATORS] += seconds
            if seconds >= _STALL_S:
                place = self._place.of(inner)
                self.culprits.stalls[place.name if place else _OUTSIDE_OPERATORS] += seconds

    def _within_steps(self, piece: Interval) -> float:
        return max(min(piece.end, self._end) - max(piece.start, self._start), 0.0)

    def _around_loading(self, start: float, end: float, part: StepPart) -> Iterator[Interval]:
        index = bisect_right(self._load_ends, start)
        while index < len(self._loads) and self._loads[index][0] < end:
            load_start, load_end = (min(max(time, start), end) for time in self._loads[index])
            yield Interval(start, load_start, part)
            yield Interval(load_start, load_end, "idle_data")
            start, index = load_end, index + 1
        yield Interval(start, end, part)


def blocking_calls(timeline: Timeline) -> list[CudaCall]:
    """The calls in which the CPU waited for the GPU, in the order that they ended."""
    calls, threads = timeline.host.calls.values(), _launching_threads(timeline)
    blocking = set(filter(_is_blocking, {call.name for call in calls}))
    syncs = (call for call in calls if call.name in blocking and call.thread in threads)
    return sorted(syncs, key=lambda call: call.end)


def _launching_threads(timeline: Timeline) -> set[Hashable]:
    """Background threads wait on events all the time, and hold up no launch."""
    return {activity.launch.thread for activity in timeline.activities if activity.launch}


def _is_blocking(call: str) -> bool:
    # Nsight Systems adds the version, as in cudaMemcpy_v3020.
    name = call.partition("_")[0]
    return name.endswith(_BLOCKING_CALLS) or name in ("cudaMemcpy", "cudaFree")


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
    # Over the whole file.
    pauses: list[Pause]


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
        pauses=idle.pauses,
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
