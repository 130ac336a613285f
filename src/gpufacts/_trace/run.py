"""The traces of one run, summed rank by rank."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

from gpufacts._core.gpu import Gpu
from gpufacts._profiles.text.source import Progress
from gpufacts._profiles.timeline.files import TraceFiles
from gpufacts._profiles.timeline.read import read_run_files
from gpufacts._profiles.timeline.skipped import SkippedInput, skipped_notes
from gpufacts._profiles.timeline.totals import OperatorTotals
from gpufacts._render.text import some_of
from gpufacts._trace.collectives import CollectiveMatcher
from gpufacts._trace.patterns import Patterns
from gpufacts._trace.rank_summary import RankSummary, RankTimes, summarise
from gpufacts._trace.records import RankKey


@dataclass
class TracedRun:
    """All but `ranks` are sums over the ranks."""

    name: str
    files: Sequence[str]
    ranks: dict[RankKey, RankTimes] = field(default_factory=dict)
    operators: OperatorTotals = field(default_factory=OperatorTotals)
    collectives: CollectiveMatcher = field(default_factory=CollectiveMatcher)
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

    def add(self, file: str, first_rank: int, summary: RankSummary) -> None:
        rank = replace(summary.times.rank, rank=first_rank + summary.times.rank.rank, file=file)
        key, times = (rank.rank, rank.device), summary.times._replace(rank=rank)
        self.ranks[key] = self.ranks[key].joined(times) if key in self.ranks else times
        self.collectives.add(key, summary.sequences)
        self.operators.merge(summary.operators)
        self.patterns.merge(summary.patterns)
        self.projected_s += summary.projected_s
        if summary.unfinished_step is not None:
            self.unfinished_steps.add(summary.unfinished_step)


def read_run(
    name: str,
    files: TraceFiles,
    gpu: Gpu | None,
    executor: Executor | None,
    progress: Progress | None,
) -> TracedRun:
    run = TracedRun(name, files.traces)
    run.skipped = read_run_files(files, partial(summarise, gpu), run.add, executor, progress)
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
