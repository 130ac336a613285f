"""One timeline, reduced to what the result needs. A worker process returns only this."""

from dataclasses import replace
from typing import NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._profiles.timeline.events import Activity, Timeline
from gpufacts._profiles.timeline.linking import operator_calls
from gpufacts._profiles.timeline.totals import OperatorTotals
from gpufacts._trace.breakdown import step_times
from gpufacts._trace.collectives import CollectiveSequence, SequenceKey, collective_sequences
from gpufacts._trace.patterns import Patterns, find_patterns
from gpufacts._trace.projection import projected_s
from gpufacts._trace.records import STEP_PARTS, TraceRank
from gpufacts._trace.seconds import SecondsBy


class RankTimes(NamedTuple):
    rank: TraceRank
    # 0 if its whole trace stands for one step.
    step_count: int
    # The time that its GPU waited for its CPU, by the outermost range that the CPU was in.
    phases: SecondsBy[str]

    @property
    def periods(self) -> int:
        """How many times `rank.step_s` goes into its trace."""
        return self.step_count or 1

    def spread_over(self, steps: int) -> "RankTimes":
        """A whole trace as this many steps."""
        breakdown = {part: seconds / steps for part, seconds in self.rank.breakdown.items()}
        rank = replace(self.rank, step_s=self.rank.step_s / steps, breakdown=breakdown)
        return self._replace(rank=rank, step_count=steps)

    def joined(self, other: "RankTimes") -> "RankTimes":
        """Two cycles of one rank as one."""
        a, b = self.rank, other.rank
        periods = self.periods + other.periods

        def mean(ours: float, theirs: float) -> float:
            return (ours * self.periods + theirs * other.periods) / periods

        computing_s = exact_s = 0.0
        for cycle in (a, b):
            seconds = cycle.kernel_s - cycle.communication_s
            computing_s += seconds
            exact_s += seconds * (cycle.counted_fraction or 0)
        rank = replace(
            a,
            kernel_count=a.kernel_count + b.kernel_count,
            kernel_s=a.kernel_s + b.kernel_s,
            busy_s=a.busy_s + b.busy_s,
            communication_s=a.communication_s + b.communication_s,
            counted_fraction=exact_s / computing_s if computing_s else None,
            steps=tuple(sorted(a.steps + b.steps, key=lambda step: step.number)),
            step_s=mean(a.step_s, b.step_s),
            breakdown={part: mean(a.breakdown[part], b.breakdown[part]) for part in STEP_PARTS},
        )
        phases = SecondsBy(self.phases)
        phases += other.phases
        return RankTimes(rank, periods, phases)


class RankSummary(NamedTuple):
    # The rank's number here is that of its process within the file, and its file is not set.
    times: RankTimes
    operators: OperatorTotals
    sequences: dict[SequenceKey, CollectiveSequence]
    patterns: Patterns
    # The time of all its steps on the GPU that was named.
    projected_s: float
    # The number of a last step that was cut short, and left out.
    unfinished_step: int | None


def summarise(gpu: Gpu | None, timeline: Timeline) -> RankSummary:
    calls = operator_calls(timeline)
    times = step_times(timeline)
    activities, cut = timeline.activities, times.unfinished
    if cut:
        # Totals are divided by the number of steps, so they must not hold a part of another.
        calls = [call for call in calls if _launch_time(call.activities[0]) < cut.start]
        activities = [activity for activity in activities if _launch_time(activity) < cut.start]
    operators = OperatorTotals.of(timeline, calls, gpu)
    periods = times.step_count or 1
    kernels = timeline.kernels
    collectives = [kernel for kernel in kernels if kernel.category == "communication"]
    rank = TraceRank(
        rank=timeline.process,
        device=timeline.device_index,
        file="",
        kernel_count=len(kernels),
        kernel_s=sum(kernel.duration for kernel in kernels),
        busy_s=times.busy_s,
        communication_s=sum((kernel.duration for kernel in collectives), 0.0),
        counted_fraction=operators.counted_fraction(),
        steps=times.steps,
        step_s=(times.end - times.start) / periods,
        breakdown={part: seconds / periods for part, seconds in times.breakdown.items()},
    )
    patterns = find_patterns(
        [call for call in calls if call.activities[0].start >= times.start],
        [activity for activity in activities if activity.start >= times.start],
    )
    patterns.syncs, patterns.stalls = times.culprits.syncs, times.culprits.stalls
    return RankSummary(
        times=RankTimes(rank, times.step_count, times.culprits.phases),
        operators=operators,
        sequences=collective_sequences(
            (activity for activity in activities if activity.category == "communication"), times
        ),
        patterns=patterns,
        projected_s=projected_s(timeline, calls, operators, times, gpu),
        unfinished_step=timeline.host.step_numbers[cut.name] if cut else None,
    )


def _launch_time(activity: Activity) -> float:
    return (activity.launch or activity).start
