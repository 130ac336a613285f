"""Why the GPU had nothing to run."""

from bisect import bisect_right
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from gpufacts._profiles.timeline.events import CudaCall, EnclosingRange, Timeline
from gpufacts._trace.records import StepPart
from gpufacts._trace.seconds import SecondsBy

_OUTSIDE_OPERATORS = "code outside any operator"
# These calls return only once the GPU has caught up, which leaves it with nothing queued.
_BLOCKING_CALLS = ("StreamSynchronize", "DeviceSynchronize", "EventSynchronize", "CtxSynchronize")
_DATA_LOADER = "enumerate(DataLoader)"
# No launch takes the CPU this long, so it was doing something else.
_STALL_S = 1e-3


class Interval(NamedTuple):
    start: float
    end: float
    part: StepPart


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
