"""A run: each rank's trace, read and summed up."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._core.gpu import Gpu
from gpufacts._profiles.launch import Profile
from gpufacts._profiles.text.source import Progress
from gpufacts._render.text import some_of
from gpufacts._trace.breakdown import step_times
from gpufacts._trace.collectives import (
    CollectiveMatcher,
    CollectiveSequence,
    SequenceKey,
    collective_sequences,
)
from gpufacts._trace.operators.graphs import ShapeReference
from gpufacts._trace.operators.linking import operator_calls
from gpufacts._trace.operators.totals import OperatorTotals
from gpufacts._trace.patterns import Patterns, find_patterns
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.totals import PlaceTotals
from gpufacts._trace.projection import projected_s
from gpufacts._trace.reading.events import Activity, Timeline
from gpufacts._trace.reading.files import SkippedInput, TraceFiles, skipped_notes, trace_files
from gpufacts._trace.reading.read import read_run_files
from gpufacts._trace.records import STEP_PARTS, RankKey, SecondsBy, TraceRank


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
    places: PlaceTotals
    notes: tuple[str, ...]


def summarise(gpu: Gpu | None, reference: ShapeReference | None, timeline: Timeline) -> RankSummary:
    places = Places(timeline)
    all_calls, notes = operator_calls(timeline, places, reference)
    calls = all_calls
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
        places=PlaceTotals.of(timeline, all_calls, times, places),
        notes=notes,
    )


def _launch_time(activity: Activity) -> float:
    return (activity.launch or activity).start


@dataclass
class TracedRun:
    """All but `ranks` are sums over the ranks."""

    name: str
    files: Sequence[str]
    ranks: dict[RankKey, RankTimes] = field(default_factory=dict)
    operators: OperatorTotals = field(default_factory=OperatorTotals)
    collectives: CollectiveMatcher = field(default_factory=CollectiveMatcher)
    places: PlaceTotals = field(default_factory=PlaceTotals)
    patterns: Patterns = field(default_factory=Patterns)
    # The time of the steps on the GPU that was named.
    projected_s: float = 0.0
    unfinished_steps: set[int] = field(default_factory=set)
    skipped: SkippedInput = field(default_factory=SkippedInput)
    notes: list[str] = field(default_factory=list)

    @property
    def step_count(self) -> int:
        return max(times.step_count for times in self.ranks.values())

    @property
    def periods(self) -> int:
        """What a sum over all ranks is divided by, to give one step of one rank."""
        return sum(times.periods for times in self.ranks.values())

    def profile(self) -> Profile:
        """Describe the operators to the roofline."""
        return self.operators.profile(self.periods, marks_steps=bool(self.step_count))

    def add(self, file: str, first_rank: int, summary: RankSummary) -> None:
        rank = replace(summary.times.rank, rank=first_rank + summary.times.rank.rank, file=file)
        key, times = (rank.rank, rank.device), summary.times._replace(rank=rank)
        self.ranks[key] = self.ranks[key].joined(times) if key in self.ranks else times
        self.collectives.add(key, summary.sequences)
        self.operators.merge(summary.operators)
        self.patterns.merge(summary.patterns)
        self.places.merge(summary.places)
        self.notes += (note for note in summary.notes if note not in self.notes)
        self.projected_s += summary.projected_s
        if summary.unfinished_step is not None:
            self.unfinished_steps.add(summary.unfinished_step)


def read_run(
    name: str,
    files: TraceFiles,
    gpu: Gpu | None,
    executor: Executor | None,
    progress: Progress | None,
    reference: ShapeReference | None = None,
) -> TracedRun:
    run = TracedRun(name, files.traces)
    run.skipped = read_run_files(
        files, partial(summarise, gpu, reference), run.add, executor, progress
    )
    # A trace's summary says how many of its ranks were read.
    run.notes += skipped_notes(replace(run.skipped, missing_ranks=0))
    if run.unfinished_steps:
        numbers = some_of(sorted(run.unfinished_steps), most=3)
        run.notes.append(f"Left out step {numbers}: the recording ends before a whole step ran.")
    whole_traces = {key: times for key, times in run.ranks.items() if not times.step_count}
    if any(times.rank.steps for times in whole_traces.values()):
        run.notes.append("Much of the work lies outside the marked steps, so all of it is shown.")
    # A rank's whole trace cannot be averaged with the single steps of the others.
    if steps := run.step_count:
        for key, times in whole_traces.items():
            run.ranks[key] = times.spread_over(len(times.rank.steps) or steps)
    return run


def trace_profile(paths: Sequence[StrPath], gpu: Gpu | None, progress: Progress | None) -> Profile:
    """Read the operators of a run's traces, for `roofline`."""
    run = read_run("", trace_files(paths), gpu, None, progress)
    if reason := run.operators.no_roofs_reason:
        raise InputError(
            f"There is no roofline to draw: {reason}. `gpufacts trace` still shows where the time "
            "goes."
        )
    missing = skipped_notes(SkippedInput(missing_ranks=run.skipped.missing_ranks))
    return replace(run.profile(), notes=(*missing, *run.notes))
