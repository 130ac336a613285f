"""Advice on the time in which the GPU computes nothing: it idles, copies or communicates."""

from collections.abc import Iterator
from statistics import median

from gpufacts._render.text import duration, some_of
from gpufacts._trace.advice.evidence import LEAST_AT_STAKE, StepEvidence, short_name
from gpufacts._trace.records import IDLE_PARTS, STEP_PARTS, StepPart, TraceAdvice

# The profiler adds this much idle time of its own to a step that the GPU bounds.
_LEAST_IDLE = 0.1
# Kernels that are queued back to back start up to about this long apart.
_ORDINARY_GAP_S = 5e-6
# This many are one host's GPUs.
_MOST_RANKS_NAMED = 8
_EXTRA_TIME: dict[StepPart, str] = {
    "products": "its matrix products take {} longer",
    "attention": "its attention takes {} longer",
    "convolutions": "its convolutions take {} longer",
    "memory_bound": "its memory-bound operators take {} longer",
    "other_kernels": "its other kernels take {} longer",
    "copies": "its copies take {} longer",
    "idle_cpu": "its GPU waits {} longer for its CPU",
    "idle_sync": "its GPU idles {} longer after synchronisations",
    "idle_data": "it waits {} longer for data",
    "idle_other": "its GPU idles {} longer between queued kernels",
}
# The finding and the remedy for each direction.
_COPY_ADVICE = {
    "HtoD": (
        "No kernel runs while data is copied from the host.",
        "Keep data on the GPU, or copy it ahead of time on a stream of its own.",
    ),
    "DtoH": (
        "No kernel runs while data is copied to the host.",
        "Copy less to the host, or copy it on a stream of its own.",
    ),
    "DtoD": (
        "No kernel runs while data is copied within the GPU's memory.",
        "Avoid copies such as clone(), by working in place or on views.",
    ),
    "PtoP": (
        "No kernel runs while data is copied between GPUs.",
        "Copy less between GPUs, or copy it on a stream of its own.",
    ),
}


def launch_bound(step: StepEvidence) -> Iterator[TraceAdvice]:
    patterns, idle_s = step.run.patterns, step.breakdown["idle_cpu"]
    if idle_s <= _LEAST_IDLE * step.step_s:
        return
    place, _ = patterns.stalls.longest() or ("", 0.0)
    if step.per_step(sum(patterns.stalls.values())) > idle_s / 2:
        finding = f"The GPU waits for milliseconds at a time, most of all in {short_name(place)}."
        remedy = "Shorten the CPU's long pauses between launches."
    elif patterns.kernels_in_graphs > patterns.kernels / 2:
        finding = "The GPU waits for the CPU between CUDA graphs."
        remedy = "Capture more of the step in one graph, or do less on the CPU between graphs."
    else:
        kernels = step.per_step(patterns.kernels)
        busy_s = sum(step.breakdown[part] for part in STEP_PARTS if part not in IDLE_PARTS)
        finding = (
            f"The GPU waits for the CPU to launch {kernels:,.0f} kernels of "
            f"{busy_s / max(kernels, 1) * 1e6:,.0f} us on average. The profiler adds to that wait."
        )
        remedy = 'Use CUDA graphs, as torch.compile(mode="reduce-overhead") does.'
    yield TraceAdvice(topic="launch_bound", at_stake_s=idle_s, finding=finding, remedy=remedy)


def queued_idle(step: StepEvidence) -> Iterator[TraceAdvice]:
    idle_s = step.breakdown["idle_other"]
    ordinary_s = step.per_step(step.run.patterns.kernels) * _ORDINARY_GAP_S
    if idle_s - ordinary_s > _LEAST_IDLE * step.step_s:
        yield TraceAdvice(
            topic="queued_idle",
            at_stake_s=idle_s - ordinary_s,
            finding="The trace shows long gaps before kernels that were already queued. Another "
            "process may share the GPU, or the profiler may have missed some kernels.",
            remedy="Find what else runs on the GPU, with Nsight Systems.",
        )


def synchronisation(step: StepEvidence) -> Iterator[TraceAdvice]:
    name, _ = step.run.patterns.syncs.longest() or ("", 0.0)
    if name in ("aten::item", "aten::is_nonzero", "aten::_local_scalar_dense"):
        culprit = ".item(), or a tensor used as a condition,"
        remedy = "Keep values on the GPU, and call .item() only every few steps."
    elif name in ("aten::to", "aten::copy_", "aten::_to_copy"):
        culprit = "A blocking copy, such as .cpu() or .to(device),"
        remedy = "Copy with pinned memory and non_blocking=True, or less often."
    elif name.startswith("aten::"):
        culprit, remedy = name, f"Replace {name} by operators that need no value from the GPU."
    else:
        culprit = name.partition("_")[0]
        remedy = "Remove the synchronisation, unless it is only there to time the step."
    yield TraceAdvice(
        topic="synchronisation",
        at_stake_s=step.breakdown["idle_sync"],
        finding=f"{culprit} makes the CPU wait until the GPU has nothing left to run.",
        remedy=remedy,
    )


def copies(step: StepEvidence) -> Iterator[TraceAdvice]:
    exposed_s = step.breakdown["copies"]
    pageable_s = min(step.per_step(step.run.patterns.pageable_copies), exposed_s)
    yield TraceAdvice(
        topic="pageable_copies",
        at_stake_s=pageable_s,
        finding="Copies to or from pageable host memory are slow, and hold up the CPU.",
        remedy="Use pin_memory=True, and copy with non_blocking=True.",
    )
    if longest := step.run.patterns.copies.longest():
        finding, remedy = _COPY_ADVICE[longest[0]]
        yield TraceAdvice(
            topic="copies", at_stake_s=exposed_s - pageable_s, finding=finding, remedy=remedy
        )


def data_loading(step: StepEvidence) -> Iterator[TraceAdvice]:
    yield TraceAdvice(
        topic="data_loading",
        at_stake_s=step.breakdown["idle_data"],
        finding="The GPU waits for the next batch.",
        remedy="Raise the DataLoader's num_workers, or make each sample cheaper to prepare.",
    )


def communication(step: StepEvidence) -> Iterator[TraceAdvice]:
    exposed_s = step.breakdown["communication"]
    if step.stragglers:
        # What the straggler itself spends is transfer; the others' excess is their wait for it.
        exposed_s = step.ranks[step.stragglers[0]].breakdown["communication"]
        yield _straggler(step)
    finding = "No computation hides this communication."
    if step.run.skipped.missing_ranks or not any(rank.waiting for rank in step.ranks.values()):
        finding += " All ranks' traces would show how much of it waits for a slower rank."
    remedy = "Overlap communication with computation, or send less."
    if step.run.skipped.missing_ranks and len(step.ranks) > 1:
        remedy = "Check the missing ranks for a straggler, then overlap communication or send less."
    yield TraceAdvice(topic="communication", at_stake_s=exposed_s, finding=finding, remedy=remedy)


def _straggler(step: StepEvidence) -> TraceAdvice:
    latest, stragglers = step.stragglers[0], set(step.stragglers)
    slow = step.ranks[latest]
    others = [rank for key, rank in step.ranks.items() if key not in stragglers]
    usual = {part: median(rank.breakdown[part] for rank in others) for part in STEP_PARTS}
    part = max(_EXTRA_TIME, key=lambda part: slow.breakdown[part] - usual[part])
    extra_s = slow.breakdown[part] - usual[part]
    doing = "it starts its steps later"
    if extra_s > LEAST_AT_STAKE * slow.step_s:
        doing = _EXTRA_TIME[part].format(duration(extra_s))
        if part == "idle_cpu" and (phase := step.run.ranks[latest].phases.longest()):
            doing += f", most of all in {short_name(phase[0])}"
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
    )
