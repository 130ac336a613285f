"""The result of `gpufacts.trace`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gpufacts._core.estimate import Estimate, ratio
from gpufacts._core.gpu import Gpu
from gpufacts._render.result import Result, views_in
from gpufacts._roofline.result import Roofline
from gpufacts._trace.places.place import ScopeKind, TraceScope
from gpufacts._trace.places.totals import StepPlaces
from gpufacts._trace.reading.files import SkippedInput
from gpufacts._trace.reading.serving import Engine, StepKind
from gpufacts._trace.records import (
    CpuWait,
    ServingSteps,
    StepCommunication,
    StepPart,
    StepProjection,
    TraceAdvice,
    TraceCollective,
    TraceOperator,
    TraceRank,
    UncountedTime,
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Trace(Result):
    """Where a step goes, each operator against its roof, and what to fix first.

    `save` writes a picture, a page, the operators as CSV, or JSON.
    """

    _views = views_in(
        "gpufacts._trace.views",
        text="terminal:trace_text",
        data="data:trace_dict",
        picture="picture:trace_picture",
        html="page:trace_page",
        csv="data:trace_csv",
    )

    # The file or folder that it was read from.
    name: str
    # The GPU that it ran on. None if that is not named, or is not NVIDIA's.
    gpu: Gpu | None
    # The reported steps of each rank. 0 if none is marked: the whole trace then stands for one.
    step_count: int
    # A typical step: the mean over all ranks, without warm-up, outliers and cut steps.
    step_s: float
    # The shortest and the longest of those steps, each as the mean of the ranks.
    step_range_s: tuple[float, float] | None = None
    # A step with the profiler off, if `gpufacts.record` timed that.
    untraced_step_s: float | None = None
    # The parts of that step: `breakdown`, less the idle time that the profiler caused.
    untraced_breakdown: Mapping[StepPart, float] | None = None
    # The serving engine that ran, and the kind of step that the figures are about.
    engine: Engine | None = None
    step_kind: StepKind | None = None
    # Each kind of step that the engine ran.
    serving: tuple[ServingSteps, ...] = ()
    # Whether the recording holds nothing but warm-up.
    is_warm_up: bool = False
    # The parts of "idle_cpu", longest first.
    cpu_waits: tuple[CpuWait, ...] = ()
    # Seconds for each part of that step. They add up to `step_s`.
    breakdown: Mapping[StepPart, float]
    # The time that a step's FLOPs would take at their precisions' peaks, over the step's time.
    # Recomputed activations count. It is a lower bound where some matmuls were not counted.
    flops_utilisation: Estimate | None
    # For a decode step, the operators' bytes over what DRAM could deliver in the step's time.
    # It is a lower bound where some bytes were not counted.
    bandwidth_utilization: Estimate | None = None
    # Of the kernel time that is not communication, the share that has a share of a roof.
    judged_fraction: float | None = None
    # Of the kernel time that is not communication, the share whose work is counted: exactly, or
    # between two bounds where its inputs may be one tensor.
    counted_fraction: float | None
    # The rest of that time, by cause, largest first.
    uncounted: tuple[UncountedTime, ...]
    # Ranked by the time that reaching the roof would save, and then by time.
    operators: tuple[TraceOperator, ...]
    # The greatest possible saving first.
    advice: tuple[TraceAdvice, ...]
    # One for each process and GPU that ran kernels.
    ranks: tuple[TraceRank, ...]
    # The rank that the others wait for. Of several, it is the latest, and the advice names all.
    # None also where that is unknown, as it is while any rank is missing.
    straggler: int | None
    # Over the whole file, longest first.
    collectives: tuple[TraceCollective, ...]
    # The same operators as a roofline.
    roofline: Roofline
    # The earlier run that this one is compared with.
    baseline: "Trace | None" = None
    # Why the two runs' times do not compare, as a sentence; None if they do.
    why_not_comparable: str | None = None
    # Set where another GPU than the trace's was named. The operators are then judged on that one.
    projection: StepProjection | None = None
    # What was missing from the input, or left out of the figures.
    skipped: SkippedInput = field(default_factory=SkippedInput)
    # What a reader must know to trust the result.
    notes: tuple[str, ...] = ()
    # The reported steps of all ranks. Divide an operator's total by this for its time in a step.
    total_steps: int = 1
    # The files that it was read from.
    sources: tuple[str, ...] = field(default=(), compare=False)
    _places: StepPlaces = field(compare=False)
    _communication: StepCommunication = field(compare=False)

    @property
    def scopes(self) -> tuple[TraceScope, ...]:
        """The time of each module, function, range and phase, over the whole file."""
        return self._places.scopes

    @property
    def comparable_baseline(self) -> "Trace | None":
        """The baseline, unless `why_not_comparable` gives a reason."""
        return None if self.why_not_comparable else self.baseline

    @property
    def slowdown(self) -> float | None:
        """How much longer a typical step takes than the baseline's: 0.05 is 5% longer."""
        before = self.comparable_baseline
        factor = ratio(self.step_s, before.step_s) if before else None
        return None if factor is None else factor - 1

    def __repr__(self) -> str:
        return (
            f"Trace({self.name!r:.60}, step_s={self.step_s:.4g}, ranks={len(self.ranks)}, "
            f"operators={len(self.operators)})"
        )

    def text(self, *, top: int | None = None, by: ScopeKind | None = None) -> str:
        """Return the report as the command line prints it.

        Args:
            top: List this many operators and collectives, and all the advice.
            by: Show the step by "module", "function", "range" or "phase" instead.
        """
        return str(self._view("text", top=top, by=by))

    def _inputs(self) -> Iterable[object]:
        return self.sources
