"""A step on another GPU than the one that it ran on."""

from collections.abc import Sequence

from gpufacts._core.gpu import Gpu
from gpufacts._profiles.timeline.events import Timeline
from gpufacts._profiles.timeline.linking import OperatorCall
from gpufacts._profiles.timeline.totals import OperatorTotals
from gpufacts._roofline.analysis import analyse
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.verdict import TOO_SHORT
from gpufacts._roofline.which_gpu import choose_gpu
from gpufacts._trace.breakdown import StepTimes
from gpufacts._trace.records import StepProjection
from gpufacts._trace.replay import replayed_s

# The CPU paces a step that takes this many times as long as the GPU's work in it.
_PACED_BY_CPU = 1.1


def projected_s(
    timeline: Timeline,
    calls: Sequence[OperatorCall],
    operators: OperatorTotals,
    times: StepTimes,
    gpu: Gpu | None,
) -> float:
    """The time of all of one rank's steps on `gpu`. `operators` holds the totals of `calls`."""
    recorded_s = times.end - times.start
    if not (gpu and calls) or operators.no_roofs_reason:
        return recorded_s
    profile = operators.profile()
    if not choose_gpu(profile, gpu).projected_from:
        return recorded_s
    by_operator = _scales(analyse(profile), analyse(profile, gpu))
    scales = {
        id(activity): by_operator.get(call.row) or 1.0
        for call in calls
        for activity in call.activities
    }
    # What the replay gets wrong about the recorded run cancels out.
    unchanged_s = replayed_s(timeline, times, {})
    return recorded_s * replayed_s(timeline, times, scales) / unchanged_s if unchanged_s else 0.0


def project(
    here: Roofline,
    there: Roofline,
    step_s: float,
    steps: int,
    replayed_step_s: float,
    idle_s: float,
) -> StepProjection | None:
    """Both rooflines hold the same operators, summed over `steps` steps.

    `idle_s` is the part of today's step in which the GPU waits for the CPU.
    """
    if not (there.what_if_from and there.gpu):
        return None
    least_times = (kernel.estimate("least_time_s") for kernel in there.kernels)
    least_s = sum(least.value for least in least_times if least and least.accuracy != "upper_limit")
    scales = _scales(here, there)
    today_s = there_s = 0.0
    for kernel in here.kernels:
        if kernel.duration_s and (scale := scales.get((kernel.name, kernel.detail))):
            today_s += kernel.duration_s
            there_s += kernel.duration_s * scale
    # Operators that ran side by side add up to more than the step.
    share = min(today_s / steps / step_s, 1.0) if step_s else 0.0
    has_estimate = bool(share) and None not in scales.values()
    gpu_s = step_s * (1 - share + share * there_s / today_s) - idle_s if share else 0.0
    return StepProjection(
        gpu=there.gpu,
        least_step_s=least_s / steps or None,
        estimated_step_s=replayed_step_s if has_estimate else None,
        projected_fraction=share,
        is_paced_by_cpu=has_estimate and replayed_step_s > _PACED_BY_CPU * gpu_s,
    )


def _scales(here: Roofline, there: Roofline) -> dict[tuple[str, str | None], float | None]:
    """Each operator's time there over its time here; None if it has no roof there."""
    kernels_there = {(kernel.name, kernel.detail): kernel for kernel in there.kernels}
    scales: dict[tuple[str, str | None], float | None] = {}
    for kernel in here.kernels:
        key = kernel.name, kernel.detail
        at_roof_here, at_roof_there = _time_at_roofs(kernel), _time_at_roofs(kernels_there[key])
        if at_roof_here and not at_roof_there:
            scales[key] = None
        elif at_roof_here and at_roof_there and kernel.bound != TOO_SHORT:
            scales[key] = at_roof_there / at_roof_here
    return scales


def _time_at_roofs(kernel: RooflineKernel) -> float | None:
    """Its least time if L2 held none of its data. None unless its counts and roofs are known."""
    # Between its two bounds, the count cancels out of a ratio of bandwidths.
    moved = dict(kernel.counts.bytes) if kernel.counts.bytes_spread else kernel.bytes
    work, roofs = kernel.flops | moved, kernel.roofs
    if not (moved and work.keys() <= roofs.keys()):
        return None
    return max(amount / roofs[key].per_second for key, amount in work.items())
