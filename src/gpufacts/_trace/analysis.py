"""Judges a run's operators by the roofline, and builds the result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import fsum
from statistics import fmean

from gpufacts._core.estimate import Estimate, at_least
from gpufacts._core.gpu import Gpu
from gpufacts._roofline.analysis import analyse, choose_gpu
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.notes import on_laptop_clock
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import GpuRoofs
from gpufacts._trace.advice.evidence import StepEvidence
from gpufacts._trace.advice.rules import advise
from gpufacts._trace.operators.counting import UncountedCause
from gpufacts._trace.operators.totals import OperatorTotal, total_of
from gpufacts._trace.projection import project
from gpufacts._trace.records import IDLE_PARTS, STEP_PARTS, TraceOperator, UncountedTime
from gpufacts._trace.result import Trace
from gpufacts._trace.run import TracedRun

# Products that were not counted cannot move a percentage if they take less of the step than this.
_NEGLIGIBLE = 0.005


def analyse_run(
    run: TracedRun,
    named: Gpu | None,
    baseline: TracedRun | None = None,
    other_inputs: tuple[str, ...] = (),
) -> Trace:
    sources = (*run.files, *(baseline.files if baseline else ()), *other_inputs)
    named = None if run.operators.no_roofs_reason else named
    roofline = _roofline(run, named, baseline, sources)
    # Utilisation and advice are about the GPU that it ran on.
    as_run = analyse(run.profile()) if roofline.what_if_from else roofline
    operators = tuple(map(_operator, roofline.kernels))
    operators_as_run = operators if as_run is roofline else tuple(map(_operator, as_run.kernels))

    weights = [times.periods for times in run.ranks.values()]
    world_size = len(run.ranks) + run.skipped.missing_ranks
    waiting = run.collectives.waiting(world_size)
    ranks = {key: replace(times.rank, waiting=waiting.get(key)) for key, times in run.ranks.items()}
    step_s = _weighted_mean([rank.step_s for rank in ranks.values()], weights)
    breakdown = {
        part: _weighted_mean([rank.breakdown[part] for rank in ranks.values()], weights)
        for part in STEP_PARTS
    }
    stragglers = []
    # A rank that is missing may be the one that all the others wait for.
    if not run.skipped.missing_ranks:
        stragglers = run.collectives.stragglers(world_size, step_s * fmean(weights))
    idle_s = sum(breakdown[part] for part in IDLE_PARTS if part != "idle_other")
    evidence = StepEvidence(run, operators_as_run, as_run.gpu, breakdown, ranks, stragglers)
    return Trace(
        name=run.name,
        gpu=as_run.gpu,
        step_count=run.step_count,
        step_s=step_s,
        breakdown=breakdown,
        flops_utilisation=_flops_utilisation(run, operators_as_run, step_s),
        counted_fraction=run.operators.counted_fraction(),
        uncounted=_uncounted(run),
        operators=operators,
        advice=advise(evidence),
        ranks=tuple(ranks[key] for key in sorted(ranks)),
        straggler=ranks[stragglers[0]].rank if stragglers else None,
        collectives=run.collectives.collectives(len(ranks), world_size),
        roofline=roofline,
        baseline=analyse_run(baseline, named) if baseline else None,
        projection=project(
            as_run, roofline, step_s, run.periods, run.projected_s / run.periods, idle_s
        ),
        skipped=run.skipped,
        notes=tuple(_notes(run, baseline, roofline, operators)),
        total_steps=run.periods,
        sources=sources,
        _places=run.places.finish(operators, run.periods),
    )


def _roofline(
    run: TracedRun, named: Gpu | None, baseline: TracedRun | None, sources: tuple[str, ...]
) -> Roofline:
    profile = run.profile()
    if not profile.launches:
        # All of its kernels communicate.
        gpu = choose_gpu(profile, None).gpu or named
        return Roofline(mode="flop", gpus=(GpuRoofs(gpu=gpu, roofs={}, absent={}),))
    earlier = baseline.profile() if baseline else None
    names = baseline.name if baseline else "", run.name
    return analyse(profile, named, earlier, names=names, inputs=sources)


def _operator(kernel: RooflineKernel) -> TraceOperator:
    row = total_of(kernel)
    return TraceOperator(
        name=row.name,
        shape=row.shape,
        precision=row.precision,
        category=row.category,
        calls=row.calls,
        duration_s=row.seconds,
        uncounted_cause=row.uncounted.cause if row.uncounted else None,
        location=max(row.locations, key=row.locations.__getitem__, default=None),
        kernel=kernel,
    )


def _flops_utilisation(
    run: TracedRun, operators: Sequence[TraceOperator], step_s: float
) -> Estimate | None:
    at_peak_s, unknown_s = 0.0, run.patterns.unlinked
    for operator in operators:
        flops, roofs = operator.kernel.flops, operator.kernel.roofs
        if operator.total_flops and flops.keys() <= roofs.keys():
            at_peak_s += sum(done / roofs[unit].per_second for unit, done in flops.items())
        elif _may_have_flops(operator):
            unknown_s += operator.duration_s
    run_s = step_s * run.periods
    if not at_peak_s or at_peak_s > run_s:
        return None
    is_exact = unknown_s <= _NEGLIGIBLE * run_s and not run.skipped.lost_kernels
    return at_least(at_peak_s / run_s, None if is_exact else "some kernels' FLOPs are not known")


def _may_have_flops(operator: TraceOperator) -> bool:
    """Return True if the operator may do FLOPs that we could not count.

    Kernels with no launch are left to the caller, since most ran before the first step.
    """
    is_only_traffic = operator.total_bytes and not operator.total_flops
    is_exempt = operator.category in ("memory_bound", "copies") or is_only_traffic
    return not is_exempt and operator.uncounted_cause != "no_launch"


def _uncounted(run: TracedRun) -> tuple[UncountedTime, ...]:
    by_cause: dict[UncountedCause, list[tuple[OperatorTotal, str]]] = defaultdict(list)
    for row in run.operators.rows.values():
        if row.uncounted and row.kernel_seconds:
            by_cause[row.uncounted.cause].append((row, row.uncounted.reason))
    parts = []
    for cause, rows in by_cause.items():
        longest, reason = max(rows, key=lambda pair: pair[0].kernel_seconds)
        fraction = sum(row.kernel_seconds for row, _ in rows) / run.operators.kernel_seconds()
        parts.append(
            UncountedTime(cause=cause, fraction=fraction, example=longest.name, reason=reason)
        )
    return tuple(sorted(parts, key=lambda part: -part.fraction))


def _notes(
    run: TracedRun,
    baseline: TracedRun | None,
    roofline: Roofline,
    operators: Sequence[TraceOperator],
) -> Iterator[str]:
    yield from run.notes
    if baseline:
        yield from (f"In the baseline: {note}" for note in baseline.notes)
    if run.operators.no_roofs_reason:
        yield f"No roofs apply: {run.operators.no_roofs_reason}."
    elif any(operator.kernel.verdict.gap == "no_roof" for operator in operators):
        yield from dict.fromkeys(
            reason for key, reason in roofline.gpus[0].absent.items() if key not in ("l1", "l2")
        )
    yield from on_laptop_clock(roofline.gpu, roofline.kernels)
    too_fast = next((operator for operator in operators if operator.beats_rated_roof), None)
    if too_fast:
        yield (
            f"{too_fast.name} beat the rated peak, so its share of the roof is left out: "
            f"{too_fast.not_judged}. `gpufacts measure -o gpu.json` gives roofs to pass as the GPU."
        )


def _weighted_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    return fsum(v * w for v, w in zip(values, weights, strict=True)) / fsum(weights)
