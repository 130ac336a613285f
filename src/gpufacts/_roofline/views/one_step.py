"""A roofline of a trace, scaled to what every view shows: one step of one rank."""

from dataclasses import replace

from gpufacts._core.estimate import divided, ratio
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline


def one_step(result: Roofline) -> Roofline:
    """Divide each run's totals by its steps."""
    runs, totals, steps = result.comparison, result.totals, result.steps
    if steps == 1 and (runs is None or runs.before_steps == 1):
        return result
    if runs:
        runs = replace(
            runs,
            before_s=ratio(runs.before_s, runs.before_steps),
            after_s=ratio(runs.after_s, steps),
            before_steps=1,
            after_steps=1,
            only_before=tuple(map(_in_one_step, runs.only_before)),
        )
    totals = replace(
        totals,
        launches=totals.launches / steps,
        duration_s=ratio(totals.duration_s, steps),
        saving_s=divided(totals.saving_s, steps),
        least_time_s=divided(totals.least_time_s, steps),
        judged_s=totals.judged_s / steps,
        nvtx_ranges_s={name: seconds / steps for name, seconds in totals.nvtx_ranges_s.items()},
    )
    kernels = tuple(map(_in_one_step, result.kernels))
    return replace(result, kernels=kernels, totals=totals, comparison=runs, steps=1)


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
