"""What the CPU was doing while the GPU waited for it, in the reported steps."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufacts._trace.breakdown import StepTimes, Wait
from gpufacts._trace.places.locate import Places
from gpufacts._trace.reading.events import COMPILED_RANGES, CudaCall, EnclosingRange, Timeline
from gpufacts._trace.records import SecondsBy, Sums, WarmUpCause

# No launch takes the CPU this long, so it was doing something else.
_STALL_S = 1e-3
# A synchronization is in the middle of a step with this share of its launches on either side.
_LEAST_LAUNCHES_AROUND = 0.05
_PROFILER_OVERHEADS = ("Activity Buffer Request", "Buffer Flush")


class Culprit(NamedTuple):
    # An operator, a CUDA call or a kernel, as each use says.
    name: str | None
    location: str | None


@dataclass
class IdleCulprits(Sums):
    """Idle seconds by their cause."""

    # By the operator or call that synchronized.
    syncs: SecondsBy[Culprit] = field(default_factory=SecondsBy)
    # The number of operators that synchronized, in the steps that have one in their middle.
    inner_syncs: SecondsBy[Culprit] = field(default_factory=SecondsBy)
    loads: SecondsBy[Culprit] = field(default_factory=SecondsBy)
    warm_up: SecondsBy[tuple[WarmUpCause, str | None]] = field(default_factory=SecondsBy)
    # The rest are parts of "idle_cpu". These are long pauses, by the kernel that ended them.
    stalls: SecondsBy[Culprit] = field(default_factory=SecondsBy)
    # Short waits for launches, by location.
    launches: SecondsBy[str | None] = field(default_factory=SecondsBy)
    # Inside cudaGraphLaunch itself.
    graph_launches: SecondsBy[str | None] = field(default_factory=SecondsBy)
    # While the profiler handled its own buffers.
    profiler: float = 0.0

    def by_location(self) -> SecondsBy[str | None]:
        """Sum the stalls and the waits for launches."""
        seconds = SecondsBy(self.launches)
        for stall, stall_s in self.stalls.items():
            seconds[stall.location] += stall_s
        return seconds


def find_culprits(timeline: Timeline, times: StepTimes, places: Places) -> IdleCulprits:
    culprits, host = IdleCulprits(), timeline.host
    operators = EnclosingRange(lambda span: span.name.startswith("aten::"), outermost=True)
    compiled = EnclosingRange(lambda span: span.name.startswith(COMPILED_RANGES))
    buffers = sorted(
        (span.start, span.end) for span in timeline.overheads if span.name in _PROFILER_OVERHEADS
    )

    def synchronizer(call: CudaCall) -> Culprit:
        return Culprit((operators.of(host.around(call)) or call).name, places.of(call).location)

    for wait in times.waits:
        seconds, middle = wait.end - wait.start, (wait.start + wait.end) / 2
        if not times.reports(middle):
            continue
        thread = wait.call.thread
        if seconds >= _STALL_S:
            location = places.during(thread, wait.start, wait.end).location
        else:
            location = places.at(thread, middle).location
        if not location and compiled.of(host.innermost(thread, middle)):
            location = "compiled code"
        if wait.part == "idle_data":
            culprits.loads[Culprit(None, location)] += seconds
        elif wait.warm_up:
            culprits.warm_up[wait.warm_up, location] += seconds
        elif wait.part == "idle_sync":
            culprits.syncs[synchronizer(wait.call)] += seconds
        else:
            _charge_cpu(culprits, wait, location, _overlap(buffers, wait) if buffers else 0.0)

    def syncs_between(start: float, end: float) -> list[Culprit]:
        first, last = (bisect_left(times.syncs, t, key=lambda call: call.end) for t in (start, end))
        # An explicit call is most often there only to time the work.
        found = map(synchronizer, times.syncs[first:last])
        return [culprit for culprit in found if (culprit.name or "").startswith("aten::")]

    for work in times.launched if times.syncs else ():
        launches = sorted(activity.launch.start for activity in work if activity.launch)
        margin = int(_LEAST_LAUNCHES_AROUND * len(launches))
        if margin and syncs_between(launches[margin], launches[-1 - margin]):
            for culprit in syncs_between(launches[0], launches[-1]):
                culprits.inner_syncs[culprit] += 1
    return culprits


def _charge_cpu(
    culprits: IdleCulprits, wait: Wait, location: str | None, profiler_s: float
) -> None:
    culprits.profiler += profiler_s
    seconds = wait.end - wait.start - profiler_s
    if wait.kernel and wait.call.replays_graph:
        inside_s = min(max(wait.end - max(wait.call.start, wait.start), 0.0), seconds)
        culprits.graph_launches[location] += inside_s
        seconds -= inside_s
    if seconds >= _STALL_S:
        culprits.stalls[Culprit(wait.kernel, location)] += seconds
    else:
        culprits.launches[location] += seconds


def _overlap(spans: list[tuple[float, float]], wait: Wait) -> float:
    """Return the time that a wait shares with the last of `spans` to begin before its end."""
    index = bisect_left(spans, (wait.end,))
    if not index:
        return 0.0
    start, end = spans[index - 1]
    return max(min(end, wait.end) - max(start, wait.start), 0.0)
