"""A roofline of a trace, scaled to what every view shows: one step of one rank."""

from collections.abc import Iterable
from dataclasses import replace

from gpufacts._core.estimate import divided, ratio
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline


def one_step(result: Roofline) -> Roofline:
    """Divide each run's totals by its steps, and leave out what ran before the first."""
    runs, totals, steps = result.comparison, result.totals, result.steps
    if not result.marks_steps and steps == 1 and (runs is None or runs.before_steps == 1):
        return result
    outside = [kernel for kernel in result.kernels if kernel.counts.is_outside_steps]
    if len(outside) == len(result.kernels):
        return result
    if runs:
        earlier = [*runs.only_before, *(kernel.before for kernel in outside if kernel.before)]
        runs = replace(
            runs,
            before_s=ratio(_within_steps(runs.before_s, earlier), runs.before_steps),
            after_s=ratio(_within_steps(runs.after_s, outside), steps),
            before_steps=1,
            after_steps=1,
            only_before=_all_in_one_step(runs.only_before),
        )
    totals = replace(
        totals,
        kernels=totals.kernels - len(outside),
        launches=(totals.launches - sum(kernel.launches for kernel in outside)) / steps,
        duration_s=ratio(_within_steps(totals.duration_s, outside), steps),
        saving_s=divided(totals.saving_s, steps),
        least_time_s=divided(totals.least_time_s, steps),
        judged_s=totals.judged_s / steps,
        nvtx_ranges_s={name: seconds / steps for name, seconds in totals.nvtx_ranges_s.items()},
    )
    kernels = _all_in_one_step(result.kernels)
    if outside:
        ranks = {rank: new for new, rank in enumerate(sorted(k.rank for k in kernels), start=1)}
        kernels = tuple(replace(kernel, rank=ranks[kernel.rank]) for kernel in kernels)
    return replace(result, kernels=kernels, totals=totals, comparison=runs, steps=1)


def _within_steps(total_s: float | None, kernels: Iterable[RooflineKernel]) -> float | None:
    outside_s = sum(kernel.duration_s or 0 for kernel in kernels if kernel.counts.is_outside_steps)
    return total_s and total_s - outside_s


def _all_in_one_step(kernels: Iterable[RooflineKernel]) -> tuple[RooflineKernel, ...]:
    return tuple(_in_one_step(kernel) for kernel in kernels if not kernel.counts.is_outside_steps)


def _in_one_step(kernel: RooflineKernel) -> RooflineKernel:
    counts, steps = kernel.counts, kernel.steps
    return replace(
        kernel,
        counts=replace(
            counts,
            duration_s=ratio(counts.duration_s, steps),
            flops={unit: flops / steps for unit, flops in counts.flops.items()},
            bytes={level: moved / steps for level, moved in counts.bytes.items()},
        ),
        verdict=kernel.verdict._replace(least_time_s=divided(kernel.verdict.least_time_s, steps)),
        launches=kernel.launches / steps,
        before=kernel.before and _in_one_step(kernel.before),
        steps=1,
    )
