"""The result of `gpufacts.trace`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gpufacts._core.estimate import Estimate
from gpufacts._core.gpu import Gpu
from gpufacts._render.result import Result, views_in
from gpufacts._roofline.result import Roofline
from gpufacts._trace.places.place import ScopeKind, TraceScope
from gpufacts._trace.places.totals import StepPlaces
from gpufacts._trace.reading.files import SkippedInput
from gpufacts._trace.records import (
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
    # The steps of each rank. 0 if none is marked: the whole trace then stands for one.
    step_count: int
    # The mean length of a step, over all ranks.
    step_s: float
    # Seconds for each part of that step. They add up to `step_s`.
    breakdown: Mapping[StepPart, float]
    # The time that a step's FLOPs would take at their precisions' peaks, over the step's time.
    # Recomputed activations count. It is a lower limit where some products were not counted.
    flops_utilisation: Estimate | None
    # Of the kernel time that is not communication, the share whose work is counted: exactly, or
    # between two bounds where its inputs may be one tensor.
    counted_fraction: float | None
    # The rest of that time, by cause, largest first.
    uncounted: tuple[UncountedTime, ...]
    # Ranked by the time that reaching the roof would save, and then by time.
    operators: tuple[TraceOperator, ...]
    # Most time at stake first.
    advice: tuple[TraceAdvice, ...]
    # One for each process and GPU that ran kernels.
    ranks: tuple[TraceRank, ...]
    # The rank that the others wait for. Of several, it is the latest, and the advice names all.
    # None also where that is unknown, as it is while any rank is missing.
    straggler: int | None
    # Longest first.
    collectives: tuple[TraceCollective, ...]
    # The same operators as a roofline.
    roofline: Roofline
    # The earlier run that this one is compared with.
    baseline: "Trace | None" = None
    # Set where another GPU than the trace's was named. The operators are then judged on that one.
    projection: StepProjection | None = None
    # What was missing from the input, or left out of the figures.
    skipped: SkippedInput = field(default_factory=SkippedInput)
    # What a reader must know to trust the result.
    notes: tuple[str, ...] = ()
    # The steps of all ranks together. Divide an operator's total by this for its time in a step.
    total_steps: int = 1
    # The files that it was read from.
    sources: tuple[str, ...] = field(default=(), compare=False)
    _places: StepPlaces = field(compare=False)

    @property
    def scopes(self) -> tuple[TraceScope, ...]:
        """The time of each module, function, range and phase, over the whole file."""
        return self._places.scopes

    @property
    def comparable_baseline(self) -> "Trace | None":
        """The baseline, unless only one of the two runs marks its steps."""
        before = self.baseline
        return before if before and bool(before.step_count) == bool(self.step_count) else None

    def __repr__(self) -> str:
        return (
            f"Trace({self.name!r:.60}, step_s={self.step_s:.4g}, ranks={len(self.ranks)}, "
            f"operators={len(self.operators)})"
        )

    def text(self, *, top: int | None = None, by: ScopeKind | None = None) -> str:
        """One screen; or with `top`, that many operators and collectives, and all the advice."""
        return str(self._view("text", top=top, by=by))

    def _inputs(self) -> Iterable[object]:
        return self.sources
