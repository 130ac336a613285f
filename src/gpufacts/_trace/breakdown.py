"""Where the time of a step goes, and why the GPU is idle for a part of it."""

import math
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gpufacts._trace.reading.events import DATA_LOADER, Activity, CudaCall, Timeline
from gpufacts._trace.reading.serving import StepKind
from gpufacts._trace.records import STEP_PARTS, SecondsBy, StepPart, TraceStep, WarmUpCause
from gpufacts._trace.steps import MarkedStep, choose_steps, find_steps
from gpufacts._trace.warm_up import ALWAYS_WARM_UP, WarmUp

# These calls return only once the GPU has caught up, which leaves it with nothing queued.
_BLOCKING_CALLS = ("StreamSynchronize", "DeviceSynchronize", "EventSynchronize", "CtxSynchronize")
# A step is warm-up if the GPU waits for that for this share of it.
_MOST_WARM_UP = 0.05


# A start, an end and what the GPU did between them. There are two for each kernel.
Interval = tuple[float, float, StepPart]
_NEVER: Interval = (math.inf, math.inf, "copies")


class Pause(NamedTuple):
    """Idle time in which the GPU waited for one thread of the CPU."""

    start: float
    end: float
    thread: Hashable
    is_in_reported_step: bool


class Wait(NamedTuple):
    """The part of a pause that has one cause."""

    start: float
    end: float
    part: StepPart
    # The call that synchronized, or else the launch that the GPU waited for.
    call: CudaCall
    # The kernel that ended the pause, if one did.
    kernel: str | None
    warm_up: WarmUpCause | None


class IdleTime:
    """The gaps of one timeline."""

    def __init__(self, timeline: Timeline, warm_up: WarmUp) -> None:
        self._activities, self._warm_up = timeline.activities, warm_up
        host = timeline.host
        self.syncs = blocking_calls(timeline)
        self._sync_ends = [call.end for call in self.syncs]
        loaders = {name for name in host.names if name.startswith(DATA_LOADER)}
        loads = (span for thread in timeline.launches for span in host.named(loaders, thread))
        self._loads = sorted((span.start, span.end) for span in loads)
        self._load_ends = [end for _, end in self._loads]
        self.pauses: list[tuple[float, float, Hashable]] = []
        self.waits: list[Wait] = []

    def intervals(self, first: float, last: float) -> Iterator[Interval]:
        """The gaps from `first` to `last`, each split by its causes."""
        reached, launch = first, None
        for activity in self._activities:
            launch = activity.launch or launch
            if activity.start > reached:
                # Work that was already queued when the gap began did not wait for the CPU.
                if activity.launch and activity.launch.end > reached:
                    kernel = activity.name if activity.kind == "kernel" else None
                    yield from self._waiting(reached, activity.start, activity.launch, kernel)
                else:
                    yield reached, activity.start, "idle_other"
            if (end := activity.start + activity.duration) > reached:
                reached = end
        if launch and last > reached:
            yield from self._waiting(reached, last, launch, None)

    def _waiting(
        self, start: float, end: float, launch: CudaCall, kernel: str | None
    ) -> Iterator[Interval]:
        self.pauses.append((start, end, launch.thread))
        cause = self._warm_up.cause_of(start, end) if self._warm_up.events else None
        index = bisect_right(self._sync_ends, start)
        sync = self.syncs[index] if index < len(self.syncs) else None
        if sync and sync.start < start and sync.end <= end:
            # Without it the CPU would have been as far ahead as it waited, and no further.
            caught_up = min(start + sync.end - sync.start, end)
            for first, last, part in self._around_loading(start, caught_up, "idle_sync"):
                yield first, last, part
                call = sync if part == "idle_sync" else launch
                self.waits.append(Wait(first, last, part, call, kernel, cause))
            start = caught_up
        for piece in self._around_loading(start, end, "idle_cpu"):
            yield piece
            self.waits.append(Wait(*piece, launch, kernel, cause))

    def _around_loading(self, start: float, end: float, part: StepPart) -> Iterator[Interval]:
        index = bisect_right(self._load_ends, start)
        while index < len(self._loads) and self._loads[index][0] < end:
            load_start, load_end = (min(max(time, start), end) for time in self._loads[index])
            yield start, load_start, part
            yield load_start, load_end, "idle_data"
            start, index = load_end, index + 1
        yield start, end, part


def blocking_calls(timeline: Timeline) -> list[CudaCall]:
    """The calls in which the CPU waited for the GPU, in the order that they ended."""
    # Background threads wait on events all the time, and hold up no launch.
    calls, threads = timeline.host.calls.values(), timeline.launches
    blocking = set(filter(_is_blocking, {call.name for call in calls}))
    syncs = (call for call in calls if call.name in blocking and call.thread in threads)
    return sorted(syncs, key=lambda call: call.end)


def _is_blocking(call: str) -> bool:
    # Nsight Systems adds the version, as in cudaMemcpy_v3020.
    name = call.partition("_")[0]
    return name.endswith(_BLOCKING_CALLS) or name in ("cudaMemcpy", "cudaFree")


class Span(NamedTuple):
    """Reported steps that follow one another, or the whole trace."""

    start: float
    end: float
    # When the first began on the CPU, and the last ended there.
    cpu_start: float
    cpu_end: float


class StepTimes(NamedTuple):
    # All whole steps, those that are not typical included.
    steps: tuple[TraceStep, ...]
    # Their starts on the CPU, for telling which step launched something.
    launch_starts: list[float]
    # The steps that the figures are about. With none, they are about the whole trace.
    reported: tuple[TraceStep, ...]
    spans: list[Span]
    # What each reported step launched, or else all the work.
    launched: list[list[Activity]]
    busy_s: float
    # Seconds in `spans`.
    breakdown: dict[StepPart, float]
    # A last step that the recording cut short.
    unfinished: MarkedStep | None
    # These three are over the whole file.
    pauses: list[Pause]
    waits: list[Wait]
    syncs: list[CudaCall]

    @property
    def step_count(self) -> int:
        return len(self.reported)

    @property
    def duration(self) -> float:
        return sum(span.end - span.start for span in self.spans)

    def reports(self, time: float) -> bool:
        """Return True if this moment on the GPU lies in a reported step."""
        return _is_within(self.spans, time)


def _is_within(spans: Sequence[Span], time: float) -> bool:
    index = bisect_right(spans, (time, math.inf))
    return index > 0 and time < spans[index - 1].end


def step_times(timeline: Timeline, kind: StepKind | None = None) -> StepTimes:
    """Break each step down, and choose the typical ones. `kind` chooses among serving steps."""
    activities, found, warm_up = timeline.activities, find_steps(timeline), WarmUp(timeline)
    steps = found.steps
    busy = _busy_intervals(activities)
    start, end = activities[0].start, max(activities[-1].end, busy[-1][1] if busy else -math.inf)
    edges = [edge for step in steps for edge in (step.start, step.end)]
    idle = IdleTime(timeline, warm_up)
    intervals = [*busy, *idle.intervals(min([start, *edges]), max([end, *edges]))]
    for step, parts in zip(steps, _sum_between(edges, intervals)[::2], strict=True):
        step.breakdown = parts

    reported, waits = [], idle.waits
    if found.cover_the_work:
        _mark_warm_up(steps, warm_up, idle.waits)
        reported = choose_steps(found, kind)
    if reported:
        spans = _spans_of(reported)
        breakdown = {part: sum(step.breakdown[part] for step in reported) for part in STEP_PARTS}
    else:
        spans = [Span(start, end, start, start)]
        breakdown = _sum_between([start, end], intervals)[0]
        waits = _until_warm(waits, warm_up)
    return StepTimes(
        steps=tuple(step.record() for step in steps),
        launch_starts=[step.mark.start for step in steps],
        reported=tuple(step.record() for step in reported),
        spans=spans,
        launched=[step.work for step in reported] or [activities],
        busy_s=sum(last - first for first, last, _ in busy),
        breakdown=breakdown,
        unfinished=found.unfinished if reported else None,
        pauses=[
            Pause(first, last, thread, _is_within(spans, (first + last) / 2))
            for first, last, thread in idle.pauses
        ],
        waits=list(_split_at(spans, waits)),
        syncs=idle.syncs,
    )


def _mark_warm_up(steps: Sequence[MarkedStep], warm_up: WarmUp, waits: Sequence[Wait]) -> None:
    cpu_starts, gpu_starts = [step.mark.start for step in steps], [step.start for step in steps]
    for event in warm_up.events:
        if event.cause in ALWAYS_WARM_UP and cpu_starts[0] <= event.start <= steps[-1].end:
            step = steps[bisect_right(cpu_starts, event.start) - 1]
            step.left_out = step.left_out or event.cause
    waited: SecondsBy[MarkedStep] = SecondsBy()
    for wait in waits:
        if wait.warm_up and gpu_starts[0] <= (middle := (wait.start + wait.end) / 2):
            step = steps[bisect_right(gpu_starts, middle) - 1]
            waited[step] += min(wait.end, step.end) - max(wait.start, step.start)
            if waited[step] > _MOST_WARM_UP * step.duration:
                step.left_out = step.left_out or wait.warm_up


def _until_warm(waits: list[Wait], warm_up: WarmUp) -> list[Wait]:
    """With no steps to tell apart, a program warms up until its last compilation or capture."""
    events = [event for event in warm_up.events if event.cause in ALWAYS_WARM_UP]
    if not events:
        return waits
    return [
        wait._replace(warm_up=wait.warm_up or events[-1].cause)
        if wait.start < events[-1].end
        else wait
        for wait in waits
    ]


def _spans_of(steps: Sequence[MarkedStep]) -> list[Span]:
    spans: list[Span] = []
    for step in steps:
        if spans and spans[-1].end == step.start:
            spans[-1] = spans[-1]._replace(end=step.end, cpu_end=step.mark.end)
        else:
            spans.append(Span(step.start, step.end, step.mark.start, step.mark.end))
    return spans


def _split_at(spans: Sequence[Span], waits: Sequence[Wait]) -> Iterator[Wait]:
    """Cut the waits so that each is wholly inside or outside the reported steps."""
    edges = [edge for span in spans for edge in (span.start, span.end)]
    for wait in waits:
        index = bisect_right(edges, wait.start)
        while index < len(edges) and edges[index] < wait.end:
            yield wait._replace(end=edges[index])
            wait, index = wait._replace(start=edges[index]), index + 1
        if wait.end > wait.start:
            yield wait


def _busy_intervals(activities: Sequence[Activity]) -> list[Interval]:
    """Sorted intervals with no overlap. Computation hides communication, and both hide copies."""
    layers: dict[str, list[Activity]] = {"compute": [], "communication": [], "copies": []}
    for activity in activities:
        layers.get(activity.category, layers["compute"]).append(activity)
    covered: list[Interval] = []
    for layer in filter(None, layers.values()):
        covered = sorted([*covered, *_not_covered(layer, covered)])
    return covered


def _not_covered(layer: Sequence[Activity], covered: Sequence[Interval]) -> Iterator[Interval]:
    """Both are in order of start. Where activities overlap, the earlier one keeps the time."""
    reached, covers = -math.inf, iter(covered)
    cover_start, cover_end, _ = next(covers, _NEVER)
    for activity in layer:
        start = activity.start
        end = start + activity.duration
        if start < reached:
            start = reached
        while start < end:
            while cover_end <= start:
                cover_start, cover_end, _ = next(covers, _NEVER)
            if cover_start > start:
                yield start, end if end < cover_start else cover_start, activity.category
            start = cover_end
        if end > reached:
            reached = end


def _sum_between(
    edges: Sequence[float], intervals: Sequence[Interval]
) -> list[dict[StepPart, float]]:
    """Sum each part between each edge and the next."""
    padded = [-math.inf, *edges, math.inf]
    sums = [dict.fromkeys(STEP_PARTS, 0.0) for _ in padded[1:]]
    for start, end, part in intervals:
        index = bisect_right(edges, start)
        while (edge := padded[index + 1]) < end:
            sums[index][part] += edge - start
            start, index = edge, index + 1
        sums[index][part] += end - start
    return sums[1:-1]
