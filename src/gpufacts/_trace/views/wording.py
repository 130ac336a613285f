"""How every view of a trace words its findings."""

import os

from gpufacts._core.estimate import Estimate, at_most, exact, ratio
from gpufacts._render.kernel_names import short_names
from gpufacts._render.text import duration, format_estimate, in_words, percent, pluralize, shorten
from gpufacts._roofline.views.changes import speed_change
from gpufacts._trace.advice.evidence import place_name
from gpufacts._trace.operators.counting import UncountedCause
from gpufacts._trace.operators.linking import IN_GRAPH
from gpufacts._trace.reading.events import WHOLE_GRAPH
from gpufacts._trace.records import StepPart, TraceAdvice, WaitCause
from gpufacts._trace.result import Trace

PART_LABELS: dict[StepPart, str] = {
    "products": "Matmuls",
    "attention": "Attention",
    "convolutions": "Convolutions",
    "memory_bound": "Memory-bound operators",
    "other_kernels": "Other kernels",
    "communication": "Communication, not hidden",
    "copies": "Copies",
    "idle_cpu": "Idle: the CPU is behind",
    "idle_sync": "Idle: synchronization",
    "idle_data": "Idle: data loading",
    "idle_other": "Idle: between kernels",
}
# Each follows a share of the kernel time, and says how to get it counted.
_CAUSES: dict[UncountedCause, str] = {
    "no_shapes": "has no shapes: record with gpufacts.record, or with record_shapes=True",
    "no_shapes_in_format": "has no shapes: record with torch.profiler and record_shapes=True",
    "cuda_graph": "ran in CUDA graphs, which hide their operators: record once without graphs, "
    "and give that trace with --shapes-from FILE",
    "no_launch": "has no launch in the trace: synchronize before the recording starts",
    "no_operator": "was launched outside any operator, such as {name}: record CPU activity, or "
    "state its work with gpufacts.annotate",
    "no_formula": "has no formula, such as {name}: state its work with gpufacts.annotate",
    "not_recorded": "lacks details, such as {name}: {reason}",
    "upper_limit": "has only bounds, such as {name}: {reason}",
}
# Dynamo drops the ranges inside a compiled function.
_IN_COMPILED_CODE = (
    "has no formula, such as {name}: in compiled code, state its work in the body of a custom "
    "operator"
)
_WAITS: dict[WaitCause, str] = {
    "pauses": "in long pauses",
    "launches": "on launches",
    "graph_launch": "inside cudaGraphLaunch",
    "profiler": "on the profiler's buffers",
    "warm_up": "on warm-up",
}
# A shorter time is only the rounding of a difference.
_LEAST_TIME_S = 1e-10
# Less idle time than this share of a step needs no explanation.
_LEAST_IDLE_EXPLAINED = 0.1
_LEAST_SHARE_NAMED = 0.01
_NAME_WIDTH = 36
_FILE_WIDTH = 46
_ENOUGH_JUDGED = 0.9


def part_time(part: StepPart, seconds: float) -> Estimate:
    if seconds < _LEAST_TIME_S:
        return Estimate(0.0)
    return at_most(seconds, "the profiler slows the CPU" if part == "idle_cpu" else None)


def step_name(trace: Trace) -> str:
    return f"{trace.step_kind} step" if trace.step_kind else "step"


def share(fraction: float) -> str:
    return f"{fraction:.1%}"


def scope(trace: Trace) -> str:
    """Say what the figures of a table cover."""
    span = f"in one {step_name(trace)}" if trace.step_count else "in the whole trace"
    return f"{span} of one rank" if len(trace.ranks) > 1 else span


def title(trace: Trace) -> str:
    """The length of a step. It is short enough for one line."""
    name = shorten(os.path.basename(os.path.normpath(trace.name)), _FILE_WIDTH)
    if not trace.step_count:
        return f"{name}: {duration(trace.step_s)}, with no steps marked"
    return f"{name}: {pluralize(trace.step_count, step_name(trace))} of {duration(trace.step_s)}"


def _ranks_and_gpu(trace: Trace) -> str | None:
    gpu = f" on {trace.gpu}" if trace.gpu else ""
    gpu += f" under {trace.engine}" if trace.engine else ""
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
    run = " ".join(filter(None, (_ranks_and_gpu(trace), _spread(trace))))
    sentences = (_comparison(trace), run, _untraced(trace), _tokens(trace), _projection(trace))
    return list(filter(None, sentences))


def _spread(trace: Trace) -> str | None:
    shortest, longest = map(duration, trace.step_range_s or (0, 0))
    return None if shortest == longest else f"The steps take {shortest} to {longest}."


def _untraced(trace: Trace) -> str | None:
    if not (trace.untraced_step_s and trace.untraced_breakdown):
        return None
    text = f"With the profiler off, a step takes {duration(trace.untraced_step_s)}"
    idle_s = part_time("idle_cpu", trace.untraced_breakdown["idle_cpu"]).value
    if not idle_s:
        return f"{text}, and the GPU does not wait for the CPU."
    return f"{text}, and the GPU waits {duration(idle_s)} of it for the CPU."


def _tokens(trace: Trace) -> str | None:
    for steps in trace.serving:
        is_reported = steps.kind == trace.step_kind == "decode"
        if is_reported and steps.step_s and steps.tokens == steps.batch_size:
            return (
                f"Each request gets a token every {duration(steps.step_s)}. At batch size "
                f"{round(steps.batch_size, 1):,g}, that is {steps.batch_size / steps.step_s:,.0f} "
                "tokens/s in all."
            )
    return None


def cpu_waits(trace: Trace) -> str:
    """Say what the CPU does while the GPU waits for it, unless the advice does."""
    idle_s = (trace.untraced_breakdown or trace.breakdown)["idle_cpu"]
    is_advised = trace.is_warm_up or any(one.topic == "launch_bound" for one in trace.advice)
    if is_advised or idle_s <= _LEAST_IDLE_EXPLAINED * trace.step_s:
        return ""
    modules = trace._places.module_of
    parts = [
        f"{duration(wait.idle_s)} {_WAITS[wait.cause]}"
        + (
            f" (most in {place_name(wait.location, modules)})"
            if wait.location and not index
            else ""
        )
        for index, wait in enumerate(trace.cpu_waits)
        if wait.idle_s >= _LEAST_SHARE_NAMED * trace.step_s
    ]
    return f"While the GPU waits, the CPU spends {in_words(parts)}." if parts else ""


def headline(trace: Trace) -> str:
    """The one thing to fix first, or that nothing stands out."""
    if not trace.advice:
        if waits := cpu_waits(trace):
            return f"No fix is certain. {waits}"
        judged_s = sum(row.duration_s for row in trace.operators if row.kernel.verdict.is_judged)
        judged = ratio(judged_s, sum(row.duration_s for row in trace.operators)) or 0
        if judged >= _ENOUGH_JUDGED:
            skipped = trace.skipped
            if skipped.missing_ranks or skipped.lost_kernels or skipped.damaged_events:
                return "Nothing stands out to fix, but part of the run is missing."
            return "Nothing stands out to fix."
        return f"Nothing stands out to fix, but {percent(1 - judged)} of kernel time is not judged."
    first = trace.advice[0]
    if trace.is_warm_up:
        return f"This is a trace of warm-up. {first.remedy}"
    share_text = _share_at_stake(trace, first)
    whole = "a step" if trace.step_count else "the time"
    return f"To save up to {share_text} of {whole}, {first.remedy[0].lower()}{first.remedy[1:]}"


def _share_at_stake(trace: Trace, advice: TraceAdvice) -> str:
    return percent(
        ratio(advice.at_stake_s, sum((trace.untraced_breakdown or trace.breakdown).values()))
    )


def advice_line(trace: Trace, advice: TraceAdvice) -> str:
    at_stake = f"{duration(advice.at_stake_s)} ({_share_at_stake(trace, advice)})"
    if advice.topic != "warm_up":
        return f"{advice.remedy} {advice.finding} This could save up to {at_stake}."
    cost = f" The GPU waits {at_stake} for it." if advice.at_stake_s else ""
    return f"{advice.remedy} {advice.finding}{cost}"


def coverage(trace: Trace) -> list[str]:
    """The utilization and the share of the time that was counted; then why the rest was not."""
    utilisation = (
        format_estimate(trace.flops_utilisation, _small_percent)
        if trace.flops_utilisation
        else "unknown"
    )
    first = f"Hardware FLOPs utilization: {utilisation}."
    if trace.bandwidth_utilization:
        bandwidth = format_estimate(trace.bandwidth_utilization, _small_percent)
        first += f" DRAM bandwidth utilization: {bandwidth}."
    lines = [
        f"{first} Kernel time counted in full: {_share_of_all(trace.counted_fraction)}; with a "
        f"share of a roof: {_share_of_all(trace.judged_fraction)}."
    ]
    for part in trace.uncounted:
        if part.fraction >= _LEAST_SHARE_NAMED:
            name = short_names([part.example], _NAME_WIDTH)[part.example]
            template = _IN_COMPILED_CODE if part.is_compiled else _CAUSES[part.cause]
            if trace.engine and part.cause == "no_shapes":
                template = f"has no shapes: turn on record_shapes in {trace.engine}'s profiler"
            elif part.cause == "no_shapes" and any(row.shape for row in trace.operators):
                template = "has no shapes, such as {name}: PyTorch did not record them for it"
            elif part.example == WHOLE_GRAPH:
                template = "ran in CUDA graphs, whose kernels were not recorded"
            elif part.cause == "cuda_graph" and part.reason != IN_GRAPH.reason:
                template = "has no match in the other run, such as {name}: {reason}"
            why = template.format(name=name, reason=part.reason)
            lines.append(f"{percent(part.fraction)} {why}.")
    return lines


def _share_of_all(fraction: float | None) -> str:
    """A share just short of all must not round up to it."""
    is_nearly_all = fraction and 0.99 < fraction < 1 - 1e-9
    return f"{min(fraction or 0, 0.999):.1%}" if is_nearly_all else percent(fraction)


def _small_percent(fraction: float) -> str:
    return f"{fraction * 100:.1g}%" if 1e-6 < fraction < 0.001 else percent(fraction)


def ranks_summary(trace: Trace) -> list[str]:
    """Who waits for whom. Empty for one rank."""
    if len(trace.ranks) < 2:
        return []
    waiting, steps = trace._communication.waiting, trace._communication.steps
    waits = [(rank, wait.value / steps) for (rank, _), wait in waiting.items()]
    if not waits:
        unmatched = "The ranks' collectives do not match, so waiting is unknown."
        return [unmatched] if trace.collectives else []
    is_exact = all(
        exact(waiting.get((rank.rank, rank.device))) is not None
        for rank in trace.ranks
        if rank.communication_s
    )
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
    if trace.why_not_comparable:
        return trace.why_not_comparable
    subject = f"A {step_name(trace)}" if trace.step_count else "The whole trace"
    where = f" on {before.gpu}" if before.gpu and str(before.gpu) != str(trace.gpu) else ""
    if before.skipped.missing_ranks:
        where += f" ({_ranks_read(before)})"
    change = speed_change(ratio(before.step_s, trace.step_s))
    spread_s = max(
        high - low for low, high in (run.step_range_s or (0, 0) for run in (before, trace))
    )
    if abs(trace.step_s - before.step_s) < spread_s and change != speed_change(1):
        change += ", which is within the spread of the steps"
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
