"""Projects a step onto another GPU, by replaying its launches with new kernel times.

A kernel starts once the one before has ended and the CPU has launched it. The CPU runs at its
recorded pace, and moves earlier or later only where it waited for the GPU.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from gpufacts._core.gpu import Gpu
from gpufacts._roofline.analysis import analyse, choose_gpu
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.verdict import TOO_SHORT
from gpufacts._trace.breakdown import Span, StepTimes
from gpufacts._trace.operators.linking import OperatorCall
from gpufacts._trace.operators.totals import OperatorTotals
from gpufacts._trace.reading.events import Activity, CudaCall, Timeline
from gpufacts._trace.records import StepProjection

# A launch takes the CPU up to about this long, and an idle GPU as long again to start the kernel.
_LAUNCH_S = 10e-6
# Older traces round times to a microsecond.
_ROUNDING_S = 1e-6

# The CPU paces a step that takes this many times as long as the GPU's work in it.
_PACED_BY_CPU = 1.1


def replayed_s(timeline: Timeline, times: StepTimes, scales: Mapping[int, float]) -> float:
    """`scales` multiplies the length of each activity, by its `id`."""
    return sum(_replayed_span_s(timeline, times, span, scales) for span in times.spans)


def _replayed_span_s(
    timeline: Timeline, times: StepTimes, span: Span, scales: Mapping[int, float]
) -> float:
    activities, start, end = timeline.activities, attrgetter("start"), attrgetter("end")
    first, last = (bisect_left(activities, time, key=start) for time in (span.start, span.end))
    # Communication counts where nothing hides it, as a gap that keeps its length.
    work = [each for each in activities[first:last] if each.category != "communication"]
    # A blocking copy waits as the launch of its copy, and must not wait twice.
    launches = {id(activity.launch) for activity in work}
    first, last = (
        bisect_right(times.syncs, time, key=end)
        for time in (span.cpu_start, span.end + _ROUNDING_S)
    )
    waits = (call for call in times.syncs[first:last] if id(call) not in launches)
    # A lead that the CPU had at the start would not last on a faster GPU.
    replay = _Replay(span.start, span.start - span.cpu_start, waits)
    for activity in work:
        replay.run(activity, scales.get(id(activity), 1.0))
    return replay.start_of(span.end, ready=span.cpu_end) - span.start


class _Replay:
    def __init__(self, start: float, cpu_delay: float, waits: Iterable[CudaCall]) -> None:
        # Each time that the GPU finished something, as recorded and in the replay.
        self._recorded, self._replayed = [start], [start]
        # How much later than recorded the CPU now is.
        self._cpu_delay = cpu_delay
        self._waits = deque(waits)

    def run(self, activity: Activity, scale: float) -> None:
        reached, launch = self._recorded[-1], activity.launch
        ready, blocked_s = -math.inf, 0.0
        if launch:
            # With work queued, a long call was waiting for the GPU: for room, or for its copy.
            if launch.start < reached and not launch.replays_graph:
                blocked_s = max(min(launch.end, activity.end) - launch.start - _LAUNCH_S, 0.0)
            ready = min(launch.end - blocked_s + _LAUNCH_S, activity.start)
        start = self.start_of(activity.start, ready)
        if activity.end > reached:
            self._recorded.append(activity.end)
            self._replayed.append(start + (activity.end - max(activity.start, reached)) * scale)
        if launch and blocked_s:
            if activity.kind == "copy" and launch.end >= activity.end:
                self._wait(launch)
            else:
                self._cpu_delay -= blocked_s

    def start_of(self, start: float, ready: float) -> float:
        """The new time of work that began at `start`, and that the CPU had ready at `ready`."""
        while self._waits and self._waits[0].end <= ready + _ROUNDING_S:
            self._wait(self._waits.popleft())
        gap = max(start - max(ready, self._recorded[-1]), 0.0)
        return max(self._replayed[-1], ready + self._cpu_delay) + gap

    def _wait(self, call: CudaCall) -> None:
        done = max(bisect_right(self._recorded, call.end) - 1, 0)
        resumes = max(call.start + self._cpu_delay, self._replayed[done])
        self._cpu_delay = resumes - max(call.start, self._recorded[done])


def projected_s(
    timeline: Timeline,
    calls: Sequence[OperatorCall],
    operators: OperatorTotals,
    times: StepTimes,
    gpu: Gpu | None,
) -> float:
    """The time of all of one rank's steps on `gpu`. `operators` holds the totals of `calls`."""
    recorded_s = times.duration
    if not (gpu and calls) or operators.no_roofs_reason:
        return recorded_s
    profile = operators.profile()
    if not choose_gpu(profile, gpu).projected_from:
        return recorded_s
    by_operator = _scales(analyse(profile), analyse(profile, gpu))
    scales = {
        id(activity): by_operator.get(call.total) or 1.0
        for call in calls
        for activity in call.activities
    }
    # What the replay gets wrong about the recorded run cancels out.
    unchanged_s = replayed_s(timeline, times, {})
    return recorded_s * replayed_s(timeline, times, scales) / unchanged_s if unchanged_s else 0.0


def project(
    here: Roofline,
    there: Roofline,
    step_s: float,
    steps: int,
    replayed_step_s: float,
    idle_s: float,
) -> StepProjection | None:
    """Both rooflines hold the same operators, summed over `steps` steps.

    `idle_s` is the part of today's step in which the GPU waits for the CPU.
    """
    if not (there.what_if_from and there.gpu):
        return None
    least_times = (kernel.estimate("least_time_s") for kernel in there.kernels)
    least_s = sum(least.at_least or 0 for least in least_times if least)
    scales = _scales(here, there)
    today_s = there_s = 0.0
    for kernel in here.kernels:
        if kernel.duration_s and (scale := scales.get(kernel.counts.origin)):
            today_s += kernel.duration_s
            there_s += kernel.duration_s * scale
    # Operators that ran side by side add up to more than the step.
    share = min(today_s / steps / step_s, 1.0) if step_s else 0.0
    has_estimate = bool(share) and None not in scales.values()
    gpu_s = step_s * (1 - share + share * there_s / today_s) - idle_s if share else 0.0
    return StepProjection(
        gpu=there.gpu,
        least_step_s=least_s / steps or None,
        estimated_step_s=replayed_step_s if has_estimate else None,
        projected_fraction=share,
        is_paced_by_cpu=has_estimate and replayed_step_s > _PACED_BY_CPU * gpu_s,
    )


def _scales(here: Roofline, there: Roofline) -> dict[object, float | None]:
    """Each operator's time there over its time here; None if it has no roof there."""
    kernels_there = {kernel.counts.origin: kernel for kernel in there.kernels}
    scales: dict[object, float | None] = {}
    for kernel in here.kernels:
        key = kernel.counts.origin
        at_roof_here, at_roof_there = _time_at_roofs(kernel), _time_at_roofs(kernels_there[key])
        if at_roof_here and not at_roof_there:
            scales[key] = None
        elif at_roof_here and at_roof_there and kernel.bound != TOO_SHORT:
            scales[key] = at_roof_there / at_roof_here
    return scales


def _time_at_roofs(kernel: RooflineKernel) -> float | None:
    """Its least time if L2 held none of its data. None unless its counts and roofs are known."""
    # Between its two bounds, the count cancels out of a ratio of bandwidths.
    moved = dict(kernel.counts.bytes) if kernel.counts.bytes_spread else kernel.bytes
    work, roofs = kernel.flops | moved, kernel.roofs
    if not (moved and work.keys() <= roofs.keys()):
        return None
    return max(amount / roofs[key].per_second for key, amount in work.items())
