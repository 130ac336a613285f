"""How every view of a trace words its findings."""

import os

from gpufacts._core.estimate import Estimate, at_most, ratio
from gpufacts._render.kernel_names import short_names
from gpufacts._render.text import duration, format_estimate, percent, pluralize, shorten
from gpufacts._roofline.notes import RUNS_DO_NOT_COMPARE
from gpufacts._roofline.views.changes import speed_change
from gpufacts._trace.operators.counting import UncountedCause
from gpufacts._trace.records import StepPart, TraceAdvice
from gpufacts._trace.result import Trace

PART_LABELS: dict[StepPart, str] = {
    "products": "Matrix products",
    "attention": "Attention",
    "convolutions": "Convolutions",
    "memory_bound": "Memory-bound operators",
    "other_kernels": "Other kernels",
    "communication": "Communication, not hidden",
    "copies": "Copies",
    "idle_cpu": "Idle: the CPU is behind",
    "idle_sync": "Idle: synchronisation",
    "idle_data": "Idle: data loading",
    "idle_other": "Idle: between kernels",
}
# Each follows a share of the kernel time, and says how to get it counted.
_CAUSES: dict[UncountedCause, str] = {
    "no_shapes": "has no shapes: record with record_shapes=True",
    "no_shapes_in_format": "has no shapes: record with torch.profiler and record_shapes=True",
    "cuda_graph": "ran in CUDA graphs, which hide their operators: record once without graphs",
    "no_launch": "has no launch in the trace: synchronise before the recording starts",
    "no_operator": "was launched outside any operator, such as {name}: record CPU activity, or "
    "state its work with gpufacts.annotate",
    "no_formula": "has no formula, such as {name}: state its work with gpufacts.annotate",
    "not_recorded": "lacks details, such as {name}: {reason}",
    "upper_limit": "has only an upper limit, such as {name}: {reason}",
}
_LEAST_SHARE_NAMED = 0.01
_NAME_WIDTH = 36
_FILE_WIDTH = 46
_ENOUGH_JUDGED = 0.9


def steps_per_rank(trace: Trace) -> float:
    return trace.total_steps / len(trace.ranks)


def part_time(part: StepPart, seconds: float) -> Estimate:
    is_inflated = part == "idle_cpu" and seconds > 0
    return at_most(seconds, "the profiler slows the CPU" if is_inflated else None)


def share(fraction: float) -> str:
    return f"{fraction:.1%}"


def scope(trace: Trace) -> str:
    """Say what the figures of a table cover."""
    span = "in one step" if trace.step_count else "in the whole trace"
    return f"{span} of one rank" if len(trace.ranks) > 1 else span


def title(trace: Trace) -> str:
    """The length of a step. It is short enough for one line."""
    name = shorten(os.path.basename(os.path.normpath(trace.name)), _FILE_WIDTH)
    if not trace.step_count:
        return f"{name}: {duration(trace.step_s)}, with no steps marked"
    return f"{name}: {pluralize(trace.step_count, 'step')} of {duration(trace.step_s)}"


def _ranks_and_gpu(trace: Trace) -> str | None:
    gpu = f" on {trace.gpu}" if trace.gpu else ""
    if len(trace.ranks) > 1:
        return f"Times are the mean of {_ranks_read(trace)}{gpu}."
    if trace.skipped.missing_ranks:
        return f"Times are those of {_ranks_read(trace)}{gpu}."
    return f"It ran{gpu}." if gpu else None


def _ranks_read(trace: Trace) -> str:
    read, missing = len(trace.ranks), trace.skipped.missing_ranks
    return f"{read:,} of {read + missing:,} ranks" if missing else pluralize(read, "rank")


def summary(trace: Trace) -> list[str]:
    """The sentences under the title."""
    return list(filter(None, (_ranks_and_gpu(trace), _comparison(trace), _projection(trace))))


def headline(trace: Trace) -> str:
    """The one thing to fix first, or that nothing stands out."""
    if not trace.advice:
        judged_s = sum(row.duration_s for row in trace.operators if row.kernel.verdict.is_judged)
        judged = ratio(judged_s, sum(row.duration_s for row in trace.operators)) or 0
        if judged >= _ENOUGH_JUDGED:
            skipped = trace.skipped
            if skipped.missing_ranks or skipped.lost_kernels or skipped.damaged_events:
                return "Nothing stands out to fix, but part of the run is missing."
            return "Nothing stands out to fix."
        return f"Nothing stands out to fix, but {percent(1 - judged)} of kernel time is not judged."
    first = trace.advice[0]
    share_text = percent(ratio(first.at_stake_s, trace.step_s))
    whole = "a step" if trace.step_count else "the time"
    return f"To save up to {share_text} of {whole}, {first.remedy[0].lower()}{first.remedy[1:]}"


def advice_line(trace: Trace, advice: TraceAdvice) -> str:
    share = percent(ratio(advice.at_stake_s, trace.step_s))
    at_stake = f"Up to {duration(advice.at_stake_s)} ({share}) is at stake."
    return f"{advice.remedy} {advice.finding} {at_stake}"


def coverage(trace: Trace) -> list[str]:
    """The utilisation and the share of the time that was counted; then why the rest was not."""
    utilisation = (
        format_estimate(trace.flops_utilisation, _small_percent)
        if trace.flops_utilisation
        else "unknown"
    )
    exact = trace.counted_fraction
    # A share just short of all must not round up to it.
    share = f"{min(exact, 0.999):.1%}" if exact and 0.99 < exact < 1 - 1e-9 else percent(exact)
    lines = [f"Hardware FLOPs utilisation: {utilisation}. Kernel time counted: {share}."]
    for part in trace.uncounted:
        if part.fraction >= _LEAST_SHARE_NAMED:
            name = short_names([part.example], _NAME_WIDTH)[part.example]
            why = _CAUSES[part.cause].format(name=name, reason=part.reason)
            lines.append(f"{percent(part.fraction)} {why}.")
    return lines


def _small_percent(fraction: float) -> str:
    return f"{fraction * 100:.1g}%" if 1e-6 < fraction < 0.001 else percent(fraction)


def ranks_summary(trace: Trace) -> list[str]:
    """Who waits for whom. Empty for one rank."""
    if len(trace.ranks) < 2:
        return []
    steps = steps_per_rank(trace)
    waits = [(rank.rank, rank.waiting.value / steps) for rank in trace.ranks if rank.waiting]
    if not waits:
        unmatched = "The ranks' collectives do not match, so waiting is unknown."
        return [unmatched] if trace.collectives else []
    is_exact = all(rank.waiting_s is not None for rank in trace.ranks if rank.communication_s)
    at_least = "" if is_exact else "at least "
    others = [seconds for rank, seconds in waits if rank != trace.straggler]
    spread = at_least + " to ".join(dict.fromkeys(map(duration, (min(others), max(others)))))
    if trace.straggler is None:
        if trace.skipped.missing_ranks:
            return [
                f"With {_ranks_read(trace)}, the straggler is unknown. Give every rank's trace."
            ]
        if not is_exact:
            return ["Some collectives are not in every rank's trace, so the straggler is unknown."]
        return [f"No rank is a straggler. They wait {spread} in collectives."]
    straggler_s = min(seconds for rank, seconds in waits if rank == trace.straggler)
    return [
        f"The straggler is rank {trace.straggler}. It waits {at_least}{duration(straggler_s)} in "
        f"collectives, and the others {spread}."
    ]


def _comparison(trace: Trace) -> str | None:
    if not (before := trace.baseline):
        return None
    if not trace.comparable_baseline:
        return RUNS_DO_NOT_COMPARE
    subject = "A step" if trace.step_count else "The whole trace"
    where = f" on {before.gpu}" if before.gpu and str(before.gpu) != str(trace.gpu) else ""
    if before.skipped.missing_ranks:
        where += f" ({_ranks_read(before)})"
    change = speed_change(ratio(before.step_s, trace.step_s))
    return (
        f"{subject} took {duration(before.step_s)} in the baseline{where}, and now takes "
        f"{duration(trace.step_s)}: {change}."
    )


def _projection(trace: Trace) -> str | None:
    if not (there := trace.projection):
        return None
    subject = "a step" if trace.step_count else "the trace"
    least_s, estimate_s = there.least_step_s, there.estimated_step_s
    if not estimate_s:
        if not least_s:
            return f"No operator is both counted and has a known roof on {there.gpu}."
        text = f"On {there.gpu}, {subject} would take at least {duration(least_s)}."
        if reasons := _absent_arithmetic(trace):
            text += f" There is no estimate, since some operators have no roof there. {reasons}"
        return text
    text = (
        f"On {there.gpu}, {subject} would take about {duration(estimate_s)}, if "
        f"{percent(there.projected_fraction)} of it follows the roofs and the rest takes as long "
        "as now."
    )
    if there.is_paced_by_cpu:
        text += " The CPU paces it, so the GPU would wait."
    if least_s and least_s > _LEAST_SHARE_NAMED * estimate_s:
        text += f" It cannot take under {duration(least_s)} there."
    return text


def _absent_arithmetic(trace: Trace) -> str:
    """Why the precisions that the operators use have no roof on the GPU that judges them."""
    used = {unit for kernel in trace.roofline.kernels for unit in kernel.flops}
    absent = trace.roofline.gpus[0].absent
    return " ".join(dict.fromkeys(reason for unit, reason in absent.items() if unit in used))
