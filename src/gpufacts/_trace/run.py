"""A run: each rank's trace, read and summed up."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._core.gpu import Gpu
from gpufacts._profiles.launch import Profile
from gpufacts._profiles.text.source import Progress
from gpufacts._render.text import duration, plural, some_of
from gpufacts._trace.breakdown import StepTimes, step_times
from gpufacts._trace.collectives import (
    CollectiveMatcher,
    CollectiveSequence,
    SequenceKey,
    collective_sequences,
)
from gpufacts._trace.culprits import IdleCulprits, find_culprits
from gpufacts._trace.operators.linking import OperatorCall, operator_calls
from gpufacts._trace.operators.sequences import ShapeReference
from gpufacts._trace.operators.totals import OperatorTotals
from gpufacts._trace.patterns import Patterns, find_patterns
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.totals import PlaceTotals
from gpufacts._trace.projection import projected_s
from gpufacts._trace.reading.events import Activity, Timeline
from gpufacts._trace.reading.files import SkippedInput, TraceFiles, skipped_notes, trace_files
from gpufacts._trace.reading.read import read_run_files
from gpufacts._trace.reading.recording import FORMAT
from gpufacts._trace.reading.serving import Engine, StepKind, engine_of
from gpufacts._trace.records import (
    STEP_PARTS,
    WARM_UP_LABELS,
    LeftOut,
    RankKey,
    SecondsBy,
    TraceRank,
    TraceStep,
)
from gpufacts._trace.steps import OUTLIER

# A recording is nothing but warm-up if the GPU waits for that for this share of it.
_MOSTLY_WARM_UP = 0.25
_WHY_LEFT_OUT: dict[LeftOut, str] = {
    **{cause: f"warm-up, with {label}" for cause, label in WARM_UP_LABELS.items()},
    "slow_start": "a first step so much slower than the rest is taken for warm-up",
    "backlog": "work from before the recording was still queued, and hid the GPU's idle time",
    "outlier": "over twice as long as the others",
}
_NEWER_FORMAT = (
    "A newer gpufacts recorded this trace. Upgrade to use the step times that it took with the "
    "profiler off."
)


class RankTimes(NamedTuple):
    rank: TraceRank
    # 0 if its whole trace stands for one step.
    step_count: int
    reported: tuple[TraceStep, ...]
    # The time that its GPU waited for its CPU, by where the CPU was.
    waits: SecondsBy[str | None]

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
        waits = SecondsBy(self.waits)
        waits += other.waits
        return RankTimes(rank, periods, self.reported + other.reported, waits)


class RankSummary(NamedTuple):
    # The rank's number here is that of its process within the file, and its file is not set.
    times: RankTimes
    operators: OperatorTotals
    sequences: dict[SequenceKey, CollectiveSequence]
    patterns: Patterns
    culprits: IdleCulprits
    # By an operator's name, the range of its time in a step, over the mean.
    spreads: dict[str, float]
    engine: Engine | None
    untraced_steps_s: Sequence[float]
    # The time of all its steps on the GPU that was named.
    projected_s: float
    # The number of a last step that was cut short, and left out.
    unfinished_step: int | None
    places: PlaceTotals
    notes: tuple[str, ...]


def summarise(
    gpu: Gpu | None, reference: ShapeReference | None, kind: StepKind | None, timeline: Timeline
) -> RankSummary:
    places = Places(timeline)
    all_calls, notes = operator_calls(timeline, places, reference)
    times = step_times(timeline, kind)
    calls, activities, spreads = all_calls, timeline.activities, {}
    if times.reported:
        # Totals are divided by the number of steps, so they must hold the work of no other.
        for step, work in enumerate(times.launched):
            for activity in work:
                activity.step = step

        def is_reported(activity: Activity) -> bool:
            return activity.step is not None if activity.launch else times.reports(activity.start)

        if sum(map(len, times.launched)) < len(activities):
            calls = [call for call in calls if is_reported(call.activities[0])]
            activities = list(filter(is_reported, activities))
        spreads = _spreads(calls, times.step_count)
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
        step_s=times.duration / periods,
        breakdown={part: seconds / periods for part, seconds in times.breakdown.items()},
    )
    patterns = find_patterns(calls, activities, timeline.host, places)
    culprits = find_culprits(timeline, times, places)
    cut_at = times.unfinished.mark.start if times.unfinished else math.inf
    is_newer = timeline.recorded is not None and timeline.recorded.format > FORMAT
    return RankSummary(
        times=RankTimes(rank, times.step_count, times.reported, culprits.by_location()),
        operators=operators,
        sequences=collective_sequences(
            (kernel for kernel in collectives if (kernel.launch or kernel).start < cut_at), times
        ),
        patterns=patterns,
        culprits=culprits,
        spreads=spreads,
        engine=engine_of([*timeline.host.names, *patterns.kernel_seconds, timeline.process_name]),
        untraced_steps_s=() if is_newer else _untraced_steps_s(timeline, times),
        projected_s=projected_s(timeline, calls, operators, times, gpu),
        unfinished_step=times.unfinished.number if times.unfinished else None,
        places=PlaceTotals.of(timeline, all_calls, times, places),
        notes=(*notes, _NEWER_FORMAT) if is_newer else notes,
    )


def _spreads(calls: Sequence[OperatorCall], steps: int) -> dict[str, float]:
    by_name: dict[str, SecondsBy[int]] = defaultdict(SecondsBy)
    for call in calls if steps > 1 else ():
        if (step := call.activities[0].step) is not None:
            by_name[call.name][step] += call.duration
    # The range is among the steps that ran it, since some operators run only in every other.
    return {
        name: (max(seconds.values()) - min(seconds.values())) / mean
        for name, seconds in by_name.items()
        if (mean := fmean(seconds.values()))
    }


def _untraced_steps_s(timeline: Timeline, times: StepTimes) -> list[float]:
    """The recorder times the iterations of a loop, which a serving engine's steps are not."""
    if not (timeline.recorded and times.reported) or times.reported[0].kind:
        return []
    return [seconds for seconds in timeline.recorded.untraced_steps_s if 0 < seconds < math.inf]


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
    culprits: IdleCulprits = field(default_factory=IdleCulprits)
    # The widest of any rank.
    spreads: dict[str, float] = field(default_factory=dict)
    engine: Engine | None = None
    untraced_steps_s: list[float] = field(default_factory=list)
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

    @property
    def step_s(self) -> float:
        ranks = self.ranks.values()
        return math.fsum(times.rank.step_s * times.periods for times in ranks) / self.periods

    @property
    def untraced_step_s(self) -> float | None:
        if not self.untraced_steps_s:
            return None
        most_s = OUTLIER * median(self.untraced_steps_s)
        return fmean(seconds for seconds in self.untraced_steps_s if seconds <= most_s)

    @property
    def reported(self) -> list[TraceStep]:
        """The reported steps of all ranks."""
        return [step for times in self.ranks.values() for step in times.reported]

    @property
    def kind(self) -> StepKind | None:
        kinds = {times.reported[0].kind for times in self.ranks.values() if times.reported}
        return "mixed" if len(kinds) > 1 else next(iter(kinds), None)

    @property
    def tokens_per_step(self) -> float | None:
        tokens = [step.tokens or 0 for step in self.reported]
        return fmean(tokens) if tokens and all(tokens) else None

    @property
    def is_warm_up(self) -> bool:
        """Whether the recording shows no steady state."""
        if steps := self.reported:
            return all(step.left_out for step in steps)
        return sum(self.culprits.warm_up.values()) > _MOSTLY_WARM_UP * self.step_s * self.periods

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
        self.culprits.merge(summary.culprits)
        for name, spread in summary.spreads.items():
            self.spreads[name] = max(spread, self.spreads.get(name, 0.0))
        self.engine = self.engine or summary.engine
        self.untraced_steps_s += summary.untraced_steps_s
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
    kind: StepKind | None = None,
) -> TracedRun:
    run = TracedRun(name, files.traces)
    run.skipped = read_run_files(
        files, partial(summarise, gpu, reference, kind), run.add, executor, progress
    )
    if kind and run.kind != kind:
        raise InputError(
            f"{name} has no {kind} step. Only vLLM and SGLang mark the kind of a step, and the "
            "report lists the kinds in a trace."
        )
    # A trace's summary says how many of its ranks were read.
    run.notes += skipped_notes(replace(run.skipped, missing_ranks=0))
    if run.kind == "mixed" and any(step.kind != "mixed" for step in run.reported):
        run.notes.append(
            "The ranks ran different kinds of step, and the mean is over them all. Give the "
            "prefill ranks and the decode ranks as separate runs."
        )
    run.notes += _on_steps_left_out(run)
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


def _on_steps_left_out(run: TracedRun) -> Iterator[str]:
    by_reason: dict[LeftOut, list[tuple[int, TraceStep]]] = defaultdict(list)
    for times in run.ranks.values():
        reported = {step.number for step in times.reported}
        for step in times.rank.steps:
            if step.left_out and step.left_out != "empty" and step.number not in reported:
                by_reason[step.left_out].append((times.rank.rank, step))
    for reason, found in by_reason.items():
        numbers = sorted({step.number for _, step in found})
        ranks = sorted({rank for rank, _ in found})
        where = f" of {plural(len(ranks), 'rank')} {some_of(ranks)}"
        length = duration(fmean(step.duration_s for _, step in found))
        yield (
            f"Left out {plural(len(numbers), 'step')} {some_of(numbers)}"
            f"{where if len(ranks) < len(run.ranks) else ''} ({length}): {_WHY_LEFT_OUT[reason]}."
        )


def run_for_roofline(
    paths: Sequence[StrPath], gpu: Gpu | None, progress: Progress | None
) -> TracedRun:
    """Read a run's traces for `roofline`, which has no summary to count the ranks in."""
    run = read_run("", trace_files(paths), gpu, None, progress)
    if reason := run.operators.no_roofs_reason:
        raise InputError(
            f"There is no roofline to draw: {reason}. `gpufacts trace` still shows where the time "
            "goes."
        )
    run.notes[:0] = skipped_notes(SkippedInput(missing_ranks=run.skipped.missing_ranks))
    if run.kind:
        run.notes.append(f"These are the {run.kind} steps.")
    return run
