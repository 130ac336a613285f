"""Advice on communication that no computation hides."""

from collections.abc import Iterator
from statistics import median

from gpufacts._render.text import decimal_size, duration, some_of
from gpufacts._trace.advice.evidence import (
    LEAST_AT_STAKE,
    StepEvidence,
    short_name,
    with_most_time,
)
from gpufacts._trace.records import IDLE_PARTS, STEP_PARTS, StepPart, TraceAdvice, TraceCollective

# No link between GPUs needs longer for a call than this latency and this bandwidth give.
_WORST_LATENCY_S, _WORST_BYTES_PER_S = 500e-6, 0.1e9
# This many are one host's GPUs.
_MOST_RANKS_NAMED = 8
_EXTRA_TIME: dict[StepPart, str] = {
    "products": "its matmuls take {} longer",
    "attention": "its attention takes {} longer",
    "convolutions": "its convolutions take {} longer",
    "memory_bound": "its memory-bound operators take {} longer",
    "other_kernels": "its other kernels take {} longer",
    "copies": "its copies take {} longer",
    "idle_cpu": "its GPU waits {} longer for its CPU",
    "idle_sync": "its GPU idles {} longer after synchronizations",
    "idle_data": "it waits {} longer for data",
    "idle_other": "its GPU idles {} longer between queued kernels",
}


def communication(step: StepEvidence) -> Iterator[TraceAdvice]:
    exposed_s = step.breakdown["communication"]
    location = with_most_time(step.run.patterns.communication.items())
    collectives, steps = step.communication.collectives, step.communication.steps
    total_s = sum(collective.duration_s for collective in collectives) / steps
    waiting_s = sum(map(_least_waiting_s, collectives)) / steps
    if step.stragglers:
        # What the straggler itself spends is transfer; the others' excess is their wait for it.
        exposed_s = step.ranks[step.stragglers[0]].breakdown["communication"]
        yield _straggler(step)
    elif waiting_s > total_s / 2:
        yield _imbalance(step, min(waiting_s, exposed_s), location)
        exposed_s -= waiting_s
    # An engine decides for itself what to send, and when.
    if step.run.engine:
        return
    finding = f"No computation hides this communication{step.mostly(location)}."
    remedy = "Overlap communication with computation, or send less."
    if step.run.skipped.missing_ranks or not step.communication.waiting:
        finding += " All ranks' traces would show how much of it is waiting for a slower rank."
        remedy = "Check the missing ranks for a straggler, then overlap communication or send less."
    yield TraceAdvice(
        topic="communication",
        at_stake_s=exposed_s,
        finding=finding,
        remedy=remedy,
        location=location,
    )


def _least_waiting_s(collective: TraceCollective) -> float:
    """One rank's trace can show waiting too, where a message is too small to take so long."""
    if collective.waiting:
        return collective.waiting.value
    if not collective.bytes:
        return 0.0
    slowest_s = _WORST_LATENCY_S + collective.bytes / _WORST_BYTES_PER_S
    return max(collective.duration_s - collective.calls * slowest_s, 0.0)


def _imbalance(step: StepEvidence, at_stake_s: float, location: str | None) -> TraceAdvice:
    worst, steps = (
        max(step.communication.collectives, key=_least_waiting_s),
        step.communication.steps,
    )
    size = f" of {decimal_size(worst.bytes)}" if worst.bytes else ""
    finding = (
        f"The ranks wait for one another in {short_name(worst.name)}{size}"
        f"{step.where(location)}. It takes {duration(worst.duration_s / steps)}, "
    )
    if worst.transfer:
        finding += f"of which only {duration(worst.transfer.value / steps)} is transfer."
    else:
        finding += "far more than the transfer needs."
    remedy = "Make the ranks reach each collective together, by evening out their work before it."
    if step.run.skipped.missing_ranks or not worst.waiting:
        remedy = "Find the rank that the others wait for, by giving every rank's trace."
    return TraceAdvice(
        topic="imbalance", at_stake_s=at_stake_s, finding=finding, remedy=remedy, location=location
    )


def _straggler(step: StepEvidence) -> TraceAdvice:
    latest, stragglers = step.stragglers[0], set(step.stragglers)
    slow = step.ranks[latest]
    others = [rank for key, rank in step.ranks.items() if key not in stragglers]
    usual = {part: median(rank.breakdown[part] for rank in others) for part in STEP_PARTS}
    part = max(_EXTRA_TIME, key=lambda part: slow.breakdown[part] - usual[part])
    extra_s = slow.breakdown[part] - usual[part]
    doing, location = "it starts its steps later", None
    if extra_s > LEAST_AT_STAKE * slow.step_s:
        doing = _EXTRA_TIME[part].format(duration(extra_s))
        if part == "idle_cpu":
            location = with_most_time(step.run.ranks[latest].waits.items())
            doing += step.mostly(location)
    where = "process and its host" if part in IDLE_PARTS else "share of the work and its GPU"
    who, remedy = f"rank {slow.rank}", f"Speed up rank {slow.rank}, the straggler."
    if len(numbers := sorted({number for number, _ in stragglers})) > 1:
        names = some_of(numbers, most=_MOST_RANKS_NAMED)
        who = f"all {len(numbers):,}. The latest is rank {slow.rank}"
        remedy = f"Speed up the stragglers, ranks {names}."
    return TraceAdvice(
        topic="straggler",
        at_stake_s=max(usual["communication"] - slow.breakdown["communication"], extra_s),
        finding=f"The other ranks wait for {who}: {doing}. Look at its {where}.",
        remedy=remedy,
        location=location,
    )
