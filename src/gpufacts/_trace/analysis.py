"""Judges a run's operators by the roofline, and builds the result."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import fsum
from statistics import fmean

from gpufacts._core.estimate import Estimate, at_least, ratio
from gpufacts._core.gpu import Gpu
from gpufacts._profiles.launch import most_l2_bytes
from gpufacts._roofline.analysis import analyse, choose_gpu
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.notes import on_laptop_clock
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import GpuRoofs
from gpufacts._trace.advice.evidence import StepEvidence, with_most_time
from gpufacts._trace.advice.rules import advise
from gpufacts._trace.comparison import comparable_profiles, why_not_comparable, with_steps
from gpufacts._trace.operators.counting import UncountedCause
from gpufacts._trace.operators.totals import OperatorTotal, total_of
from gpufacts._trace.projection import project
from gpufacts._trace.reading.events import WITH_FLOPS
from gpufacts._trace.reading.serving import STEP_KINDS
from gpufacts._trace.records import (
    IDLE_PARTS,
    STEP_PARTS,
    CpuWait,
    ServingSteps,
    StepCommunication,
    StepPart,
    TraceOperator,
    UncountedTime,
    WaitCause,
)
from gpufacts._trace.result import Trace
from gpufacts._trace.run import TracedRun

# Matmuls that were not counted cannot move a percentage if they take less of the step than this.
_NEGLIGIBLE = 0.005
# A step that moves less than this many times the size of L2 may hardly touch DRAM.
_LEAST_TRAFFIC_OVER_L2 = 3
# A decode step's matmuls need over this many times as long for their bytes as for their FLOPs.
_DECODE_MEMORY_OVER_COMPUTE = 2
_WHOLE_GRAPHS = (
    "Nsight Systems recorded each replay of a CUDA graph as one block. To see the kernels in "
    "them, record with --cuda-graph-trace=node."
)


def analyse_run(
    run: TracedRun,
    named: Gpu | None,
    baseline: TracedRun | None = None,
    other_inputs: tuple[str, ...] = (),
) -> Trace:
    sources = (*run.files, *(baseline.files if baseline else ()), *other_inputs)
    named = None if run.operators.no_roofs_reason else named
    why_not = why_not_comparable(run, baseline) if baseline else None
    roofline, on_pairing = _roofline(run, named, None if why_not else baseline, sources)
    # Utilization and advice are about each shape, on the GPU that it ran on.
    in_detail = _roofline(run, named, None, sources)[0] if on_pairing else roofline
    as_run = analyse(run.profile()) if roofline.what_if_from else in_detail
    operators = tuple(map(_operator, roofline.kernels))
    detailed = operators if in_detail is roofline else tuple(map(_operator, in_detail.kernels))
    operators_as_run = detailed if as_run is in_detail else tuple(map(_operator, as_run.kernels))

    weights = [times.periods for times in run.ranks.values()]
    world_size = len(run.ranks) + run.skipped.missing_ranks
    waiting = run.collectives.waiting(world_size)
    ranks = {key: replace(times.rank, waiting=waiting.get(key)) for key, times in run.ranks.items()}
    step_s = run.step_s
    breakdown = {
        part: _weighted_mean([rank.breakdown[part] for rank in ranks.values()], weights)
        for part in STEP_PARTS
    }
    numbers = _steps_of_every_rank(run)
    in_steps = run.collectives.within(numbers) if numbers else run.collectives
    communication = StepCommunication(
        in_steps.collectives(len(ranks), world_size),
        in_steps.waiting(world_size),
        steps=len(numbers) or fmean(weights),
    )
    stragglers = []
    # A rank that is missing may be the one that all the others wait for.
    if not run.skipped.missing_ranks:
        stragglers = in_steps.stragglers(world_size, step_s * communication.steps)
    idle_s = sum(breakdown[part] for part in IDLE_PARTS if part != "idle_other")
    untraced = _without_profiler(breakdown, run.untraced_step_s)
    evidence = StepEvidence(
        run,
        run.places.module_of,
        operators_as_run,
        as_run.gpu,
        untraced or breakdown,
        ranks,
        stragglers,
        communication,
    )
    return Trace(
        name=run.name,
        gpu=as_run.gpu,
        step_count=run.step_count,
        step_s=step_s,
        step_range_s=_step_range(run),
        untraced_step_s=run.untraced_step_s,
        untraced_breakdown=untraced,
        engine=run.engine,
        step_kind=run.kind,
        serving=tuple(_serving(run)),
        is_warm_up=run.is_warm_up,
        cpu_waits=_cpu_waits(run),
        breakdown=breakdown,
        flops_utilisation=_flops_utilisation(run, operators_as_run, step_s),
        bandwidth_utilization=_bandwidth_utilization(run, as_run, step_s),
        judged_fraction=_judged_fraction(run, as_run),
        counted_fraction=run.operators.counted_fraction(),
        uncounted=_uncounted(run),
        operators=operators,
        advice=advise(evidence),
        ranks=tuple(ranks[key] for key in sorted(ranks)),
        straggler=ranks[stragglers[0]].rank if stragglers else None,
        collectives=run.collectives.collectives(len(ranks), world_size),
        roofline=roofline,
        baseline=analyse_run(baseline, named) if baseline else None,
        why_not_comparable=why_not,
        projection=project(
            as_run, in_detail, step_s, run.periods, run.projected_s / run.periods, idle_s
        ),
        skipped=run.skipped,
        notes=tuple(filter(None, (*_notes(run, baseline, in_detail, detailed), on_pairing))),
        total_steps=run.periods,
        sources=sources,
        _places=run.places.finish(detailed, run.periods),
        _communication=communication,
    )


def _roofline(
    run: TracedRun, named: Gpu | None, baseline: TracedRun | None, sources: tuple[str, ...]
) -> tuple[Roofline, str | None]:
    """Return the roofline, and a note if its rows had to be coarser to match the baseline's."""
    profile = run.profile()
    if not profile.launches:
        # All of its kernels communicate.
        gpu = choose_gpu(profile, None).gpu or named
        return Roofline(mode="flop", gpus=(GpuRoofs(gpu=gpu, roofs={}, absent={}),)), None
    if not baseline:
        return analyse(profile, named, inputs=sources), None
    profile, earlier, note = comparable_profiles(run, baseline)
    result = analyse(profile, named, earlier, names=(baseline.name, run.name), inputs=sources)
    return with_steps(result, run, baseline), note


def _steps_of_every_rank(run: TracedRun) -> set[int]:
    """Return the steps that no rank leaves out. It is empty if all steps are reported."""
    kept: set[int] = set()
    left_out: set[int] = set()
    for times in run.ranks.values():
        reported = {step.number for step in times.reported}
        kept |= reported
        left_out |= {step.number for step in times.rank.steps} - reported
    return (kept - left_out or kept) if left_out else set()


def _step_range(run: TracedRun) -> tuple[float, float] | None:
    by_number: dict[int, list[float]] = defaultdict(list)
    for step in run.reported:
        by_number[step.number].append(step.duration_s)
    means = list(map(fmean, by_number.values()))
    return (min(means), max(means)) if means else None


def _without_profiler(
    breakdown: Mapping[StepPart, float], untraced_s: float | None
) -> dict[StepPart, float] | None:
    """The profiler slows the CPU and hardly the kernels, so its cost comes off the idle time."""
    if untraced_s is None:
        return None
    parts, excess_s = dict(breakdown), max(sum(breakdown.values()) - untraced_s, 0.0)
    for part in IDLE_PARTS:
        removed_s = min(parts[part], excess_s)
        parts[part] -= removed_s
        excess_s -= removed_s
    return parts


def _serving(run: TracedRun) -> Iterator[ServingSteps]:
    for kind in STEP_KINDS:
        of_ranks = (step for times in run.ranks.values() for step in times.rank.steps)
        steps = [step for step in of_ranks if step.kind == kind and step.left_out != "empty"]
        typical = [step for step in steps if not step.left_out]
        if not (steps := typical or steps):
            continue
        step_s = fmean(step.duration_s for step in steps)
        counts = [step.tokens or 0 for step in steps]
        tokens = fmean(counts) if all(counts) else None
        yield ServingSteps(
            kind=kind,
            step_count=len({step.number for step in steps}),
            step_s=step_s,
            breakdown={part: fmean(step.breakdown[part] for step in steps) for part in STEP_PARTS},
            batch_size=fmean(step.batch_size or 0 for step in steps),
            tokens=tokens,
            time_per_token_s=ratio(step_s, tokens),
            is_warm_up=not typical,
        )


def _cpu_waits(run: TracedRun) -> tuple[CpuWait, ...]:
    culprits = run.culprits
    by_cause: dict[WaitCause, Sequence[tuple[str | None, float]]] = {
        "pauses": [(stall.location, seconds) for stall, seconds in culprits.stalls.items()],
        "launches": list(culprits.launches.items()),
        "graph_launch": list(culprits.graph_launches.items()),
        "profiler": [(None, culprits.profiler)],
        "warm_up": [(location, seconds) for (_, location), seconds in culprits.warm_up.items()],
    }
    waits = [
        CpuWait(idle_s=idle_s / run.periods, cause=cause, location=with_most_time(seconds))
        for cause, seconds in by_cause.items()
        if (idle_s := sum(time for _, time in seconds)) > 0
    ]
    return tuple(sorted(waits, key=lambda wait: -wait.idle_s))


def _judged_fraction(run: TracedRun, roofline: Roofline) -> float | None:
    judged_s = sum(
        total_of(kernel).kernel_seconds
        for kernel in roofline.kernels
        if (share := kernel.estimate("fraction_of_roof"))
        and None not in (share.at_least, share.at_most)
    )
    fraction = ratio(judged_s, run.operators.kernel_seconds())
    return fraction and min(fraction, 1.0)


def _bandwidth_utilization(run: TracedRun, roofline: Roofline, step_s: float) -> Estimate | None:
    dram = roofline.roofs.get("dram")
    if not (dram and run.step_count and step_s and _is_decode(run, roofline, dram.per_second)):
        return None
    moved, unknown_s = 0.0, 0.0
    for row in run.operators.rows.values():
        is_known = row.bytes is not None and not row.uncounted
        moved += (row.bytes or 0) if is_known else 0
        unknown_s += 0 if is_known and not row.doubtful_bytes else row.seconds
    share = moved / run.periods / dram.per_second / step_s
    if moved / run.periods < _LEAST_TRAFFIC_OVER_L2 * most_l2_bytes(roofline.gpu) or share > 1:
        return None
    is_exact = unknown_s <= _NEGLIGIBLE * step_s * run.periods and not run.skipped.lost_kernels
    return at_least(share, None if is_exact else "some kernels' bytes are not known")


def _is_decode(run: TracedRun, roofline: Roofline, bytes_per_s: float) -> bool:
    """Without an engine's word for it, a step decodes if memory bounds its matmuls as a whole."""
    if run.kind:
        return run.kind == "decode"
    memory_s = compute_s = 0.0
    for kernel in roofline.kernels:
        row = total_of(kernel)
        if row.category not in WITH_FLOPS:
            continue
        if row.uncounted or not (row.bytes and kernel.flops.keys() <= kernel.roofs.keys()):
            # For all that is known, arithmetic took its whole time.
            compute_s += row.seconds if row.category != "attention" else 0.0
        else:
            compute_s += sum(n / kernel.roofs[unit].per_second for unit, n in kernel.flops.items())
            memory_s += row.bytes / bytes_per_s if row.category == "products" else 0.0
    return memory_s > _DECODE_MEMORY_OVER_COMPUTE * compute_s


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
        location=row.location,
        kernel=kernel,
    )


def _flops_utilisation(
    run: TracedRun, operators: Sequence[TraceOperator], step_s: float
) -> Estimate | None:
    at_peak_s, unknown_s = 0.0, 0.0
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
    """Return True if the operator may do FLOPs that we could not count."""
    is_only_traffic = operator.total_bytes and not operator.total_flops
    return not (operator.category in ("memory_bound", "copies") or is_only_traffic)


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
            UncountedTime(
                cause=cause,
                fraction=fraction,
                example=longest.name,
                reason=reason,
                is_compiled=longest.name in run.patterns.uncounted_in_compiled,
            )
        )
    return tuple(sorted(parts, key=lambda part: -part.fraction))


def _notes(
    run: TracedRun,
    baseline: TracedRun | None,
    roofline: Roofline,
    operators: Sequence[TraceOperator],
) -> Iterator[str]:
    yield from run.notes
    if run.patterns.hides_graph_kernels:
        yield _WHOLE_GRAPHS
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
