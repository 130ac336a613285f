"""Advice on the time in which the GPU idles or copies."""

from collections.abc import Iterator

from gpufacts._render.text import duration, in_words, percent, pluralize
from gpufacts._trace.advice.engines import REMEDIES, SGLANG_PREFILL_GRAPHS
from gpufacts._trace.advice.evidence import (
    StepEvidence,
    location_of,
    names_of,
    short_name,
    with_most_time,
)
from gpufacts._trace.records import WARM_UP_LABELS, SecondsBy, TraceAdvice

# The profiler adds this much idle time of its own to a step that the GPU bounds.
_LEAST_IDLE = 0.1
# Kernels that are queued back to back start up to about this long apart.
_ORDINARY_GAP_S = 5e-6
# With more replays than this in a step, an engine runs the model as piecewise graphs.
_MOST_FULL_GRAPHS = 3
# Smaller copies within the GPU are ordinary, such as those into a graph's static inputs.
_LEAST_DEVICE_COPIES = 0.05
# More synchronizations than this in a step are the first thing to fix.
_FEW_SYNCS = 2
# The finding and the remedy for each direction.
_COPY_ADVICE = {
    "HtoD": (
        "No kernel runs while data is copied from the host",
        "Keep data on the GPU, or copy it ahead of time on a stream of its own.",
    ),
    "DtoH": (
        "No kernel runs while data is copied to the host",
        "Copy less to the host, or copy it on a stream of its own.",
    ),
    "DtoD": (
        "No kernel runs while data is copied within the GPU's memory",
        "Avoid copies such as clone(), by working in place or on views.",
    ),
    "PtoP": (
        "No kernel runs while data is copied between GPUs",
        "Copy less between GPUs, or copy it on a stream of its own.",
    ),
}


def warm_up(step: StepEvidence) -> Iterator[TraceAdvice]:
    waits, steps = step.run.culprits.warm_up, step.run.reported
    if not (waits or step.run.is_warm_up) or (steps and not step.run.is_warm_up):
        return
    causes = [cause for cause, _ in sorted(waits, key=waits.__getitem__, reverse=True)]
    labels = (
        WARM_UP_LABELS.get(cause) for cause in [*causes, *(s.left_out for s in steps)] if cause
    )
    what = in_words(dict.fromkeys(filter(None, labels)))
    location = with_most_time((location, seconds) for (_, location), seconds in waits.items())
    finding = f"The trace includes warm-up: {what}{step.mostly(location)}."
    if step.run.is_warm_up:
        finding += " Its times do not describe a steady step."
    if step.run.step_count > 2:
        finding += " If later steps do the same, the program repeats this work in every step."
    yield TraceAdvice(
        topic="warm_up",
        at_stake_s=step.per_step(sum(waits.values())),
        finding=finding,
        remedy="Record again after warm-up: run a few steps before the profiler starts"
        + ("." if step.run.engine else ', as gpufacts.record(loader, "traces/") does.'),
        location=location,
    )


def launch_bound(step: StepEvidence) -> Iterator[TraceAdvice]:
    culprits = step.run.culprits
    stalls_s, launches_s = sum(culprits.stalls.values()), sum(culprits.launches.values())
    # Warm-up, the profiler and cudaGraphLaunch itself are not the program's to shorten.
    idle_s = min(step.per_step(stalls_s + launches_s), step.breakdown["idle_cpu"])
    if idle_s <= _LEAST_IDLE * step.step_s:
        return
    advice = _long_pauses(step, idle_s) if stalls_s > launches_s else _many_launches(step, idle_s)
    if advice:
        yield advice


def _long_pauses(step: StepEvidence, idle_s: float) -> TraceAdvice | None:
    if step.run.engine:
        return None
    stalls = step.run.culprits.stalls
    location = location_of(stalls)
    there = SecondsBy({stall: time for stall, time in stalls.items() if stall.location == location})
    kernel = max(there, key=there.__getitem__).name
    finding = f"The GPU waits for milliseconds at a time{step.mostly(location)}."
    if kernel:
        finding += f" It waits longest before the kernel {short_name(kernel)}."
    if not location:
        finding += " A trace with stacks, as gpufacts.record writes, names the function."
    return TraceAdvice(
        topic="launch_bound",
        at_stake_s=idle_s,
        finding=finding,
        remedy="Shorten the CPU's long pauses between launches.",
        location=location,
        operators=names_of(there),
    )


def _many_launches(step: StepEvidence, idle_s: float) -> TraceAdvice | None:
    patterns, culprits = step.run.patterns, step.run.culprits
    location = with_most_time(culprits.launches.items())
    launches = step.per_step(patterns.launched_kernels)
    finding = "The GPU waits for the CPU"
    if launches >= 1:
        mean_s = patterns.launched_s / patterns.launched_kernels
        finding += (
            f" to launch {pluralize(round(launches), 'kernel')} of {duration(mean_s)} on average"
        )
    finding += f"{step.mostly(location)}."
    remedy: str | None = 'Use CUDA graphs, as torch.compile(mode="reduce-overhead") does.'
    if patterns.graph_launches:
        finding += f" CUDA graphs already run {percent(patterns.replayed_share)} of kernel time."
        remedy = "Capture more of the step in the CUDA graph, or do less on the CPU outside it."
    if step.run.engine:
        remedy = _engine_graphs(step)
    elif culprits.inner_syncs and (
        syncs := round(step.per_step(sum(culprits.inner_syncs.values())))
    ):
        name = names_of(culprits.inner_syncs)[0]
        location = with_most_time(
            (sync.location, count)
            for sync, count in culprits.inner_syncs.items()
            if sync.name == name
        )
        where = name if location == name else name + step.where(location)
        if syncs <= _FEW_SYNCS:
            finding += f" First remove the synchronization of {where}, which no capture can span."
        else:
            remedy = (
                f"Remove the {syncs:,} synchronizations {step.span}, so that the CPU can run ahead."
            )
            finding += (
                f" Most of the synchronizations come from {where}. They also rule out capturing "
                "the step as a graph."
            )
    if not step.run.untraced_step_s:
        finding += " The profiler adds to the wait."
    if not remedy:
        return None
    return TraceAdvice(
        topic="launch_bound", at_stake_s=idle_s, finding=finding, remedy=remedy, location=location
    )


def _engine_graphs(step: StepEvidence) -> str | None:
    """Return the engine's switch for more graphs, or None if it already replays all that it can."""
    run = step.run
    if not run.engine:
        return None
    if not run.patterns.graph_launches:
        is_prefill = run.engine == "SGLang" and run.kind in ("prefill", "mixed")
        return SGLANG_PREFILL_GRAPHS if is_prefill else REMEDIES[run.engine].use_graphs
    is_piecewise = step.per_step(run.patterns.graph_launches) > _MOST_FULL_GRAPHS
    return REMEDIES[run.engine].use_full_graphs if is_piecewise and run.kind == "decode" else None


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
    if not (longest := step.run.culprits.syncs.longest()):
        return
    name, location = longest[0].name or "", longest[0].location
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
        remedy = "Remove the synchronization, unless it is only there to time the step."
    if engine := step.run.engine:
        # An engine waits for each step's tokens. Its switch changes nothing about any other wait.
        if step.run.kind != "decode" or "DeviceSynchronize" in name:
            return
        remedy = REMEDIES[engine].overlap_scheduling
    if location != name:
        culprit += step.where(location)
    yield TraceAdvice(
        topic="synchronisation",
        at_stake_s=min(
            step.breakdown["idle_sync"], step.per_step(sum(step.run.culprits.syncs.values()))
        ),
        finding=f"{culprit} makes the CPU wait until the GPU has nothing left to run.",
        remedy=remedy,
        location=location,
        operators=names_of(step.run.culprits.syncs),
    )


def copies(step: StepEvidence) -> Iterator[TraceAdvice]:
    patterns, exposed_s = step.run.patterns, step.breakdown["copies"]
    if step.run.engine:
        return
    pageable_s = min(step.per_step(sum(patterns.pageable_copies.values())), exposed_s)
    location = location_of(patterns.pageable_copies)
    yield TraceAdvice(
        topic="pageable_copies",
        at_stake_s=pageable_s,
        finding="Copies to or from pageable host memory are slow and hold up the CPU"
        f"{step.mostly(location)}.",
        remedy="Use pin_memory=True, and copy with non_blocking=True.",
        location=location,
    )
    if not patterns.copies:
        return
    direction = with_most_time((copy.name, seconds) for copy, seconds in patterns.copies.items())
    if direction == "DtoD" and exposed_s - pageable_s < _LEAST_DEVICE_COPIES * step.step_s:
        return
    location = with_most_time(
        (copy.location, seconds)
        for copy, seconds in patterns.copies.items()
        if copy.name == direction
    )
    finding, remedy = _COPY_ADVICE[direction or ""]
    yield TraceAdvice(
        topic="copies",
        at_stake_s=exposed_s - pageable_s,
        finding=f"{finding}{step.mostly(location)}.",
        remedy=remedy,
        location=location,
        operators=("aten::copy_",) if direction == "DtoD" else (),
    )


def data_loading(step: StepEvidence) -> Iterator[TraceAdvice]:
    location = location_of(step.run.culprits.loads)
    yield TraceAdvice(
        topic="data_loading",
        at_stake_s=step.breakdown["idle_data"],
        finding=f"The GPU waits for the next batch{step.where(location, ', in ')}.",
        remedy="Raise the DataLoader's num_workers, or make each sample cheaper to prepare.",
        location=location,
    )
