"""The one list of rules."""

from dataclasses import replace

from gpufacts._trace.advice import collectives, kernels, waits
from gpufacts._trace.advice.evidence import LEAST_AT_STAKE, StepEvidence
from gpufacts._trace.records import TraceAdvice

_RULES = (
    kernels.tf32,
    kernels.alignment,
    kernels.unfused_attention,
    kernels.elementwise,
    kernels.optimiser,
    kernels.slow_operator,
    waits.warm_up,
    waits.launch_bound,
    waits.queued_idle,
    waits.synchronisation,
    waits.copies,
    waits.data_loading,
    collectives.communication,
)


def advise(step: StepEvidence) -> tuple[TraceAdvice, ...]:
    """Return the advice that is worth following, with the greatest saving first."""
    if step.run.is_warm_up:
        # What a cold program does says little about a warm one.
        return tuple(waits.warm_up(step))
    least_s = LEAST_AT_STAKE * step.step_s
    known = {operator.name for operator in step.operators}
    worthwhile = [
        replace(
            advice,
            # Kernels on several streams can add up to more than the step.
            at_stake_s=min(advice.at_stake_s, step.step_s),
            operators=tuple(name for name in advice.operators if name in known),
        )
        for rule in _RULES
        for advice in rule(step)
        if advice.at_stake_s > least_s
    ]
    return tuple(sorted(worthwhile, key=lambda advice: -advice.at_stake_s))
