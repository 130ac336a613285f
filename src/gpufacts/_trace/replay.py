"""How long a rank's steps would take if its kernels took other times, and its CPU the same.

A kernel starts once the one before has ended and the CPU has launched it. The CPU runs at its
recorded pace, and moves earlier or later only where it waited for the GPU.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Mapping

from gpufacts._profiles.timeline.events import Activity, CudaCall, Timeline
from gpufacts._trace.breakdown import StepTimes
from gpufacts._trace.idle import blocking_calls

# A launch takes the CPU up to about this long, and an idle GPU as long again to start the kernel.
_LAUNCH_S = 10e-6
# Older traces round times to a microsecond.
_ROUNDING_S = 1e-6


def replayed_s(timeline: Timeline, times: StepTimes, scales: Mapping[int, float]) -> float:
    """`scales` multiplies the length of each activity, by its `id`."""
    # Communication counts where nothing hides it, as a gap that keeps its length.
    work = [
        activity
        for activity in timeline.activities
        if times.start <= activity.start < times.end and activity.category != "communication"
    ]
    # A lead that the CPU had at the start would not last on a faster GPU.
    cpu_start = times.launch_starts[0] if times.step_count else times.start
    # A blocking copy waits as the launch of its copy, and must not wait twice.
    launches = {id(activity.launch) for activity in work}
    waits = (
        call
        for call in blocking_calls(timeline)
        if call.end > cpu_start and id(call) not in launches
    )
    replay = _Replay(times.start, times.start - cpu_start, waits)
    for activity in work:
        replay.run(activity, scales.get(id(activity), 1.0))
    return replay.start_of(times.end, ready=times.cpu_end) - times.start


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
