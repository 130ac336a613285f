"""Reading the traces of one run, and a run as a profile for the roofline."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._profiles.launch import Profile
from gpufacts._profiles.text.source import Progress
from gpufacts._profiles.timeline.events import Activity, HostEvents, Timeline
from gpufacts._profiles.timeline.files import (
    TraceFiles,
    too_large_for_memory,
    trace_files,
    trace_format,
)
from gpufacts._profiles.timeline.kernel_kinds import category_of
from gpufacts._profiles.timeline.kineto import read_kineto
from gpufacts._profiles.timeline.linking import operator_calls
from gpufacts._profiles.timeline.nsys import read_nsys
from gpufacts._profiles.timeline.parallel import read_each
from gpufacts._profiles.timeline.ranks import Recording, RunCheck
from gpufacts._profiles.timeline.skipped import SkippedInput, skipped_notes
from gpufacts._profiles.timeline.totals import OperatorTotals

Summary = TypeVar("Summary")

# The GPU's clock and the CPU's can be milliseconds apart.
_MOST_CLOCK_SKEW_S = 1.0
# A GPU with less than this share of the kernel time of the busiest in its file is not a rank.
_LEAST_SHARE_OF_WORK = 0.02


# A file's recording, or None if it has no kernel; its summaries; and what was left out.
_FileRead = tuple[Recording | None, list[Summary], SkippedInput]


def read_run_files(
    files: TraceFiles,
    summarise: Callable[[Timeline], Summary],
    add: Callable[[str, int, Summary], None],
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> SkippedInput:
    """Gives `add` each timeline's file, rank and summary, in order. Returns what was left out."""
    run, without_kernels, skips = RunCheck(), [], []
    results = read_each(partial(_read, summarise), files.traces, executor, progress)
    with closing(results):
        for file, (recording, summaries, skipped) in zip(files.traces, results, strict=True):
            if not recording:
                without_kernels.append(file)
                continue
            # A worker knows the file by its absolute path.
            run.add(recording._replace(file=file))
            skips.append(skipped)
            for summary in summaries:
                add(file, recording.rank or 0, summary)
    if not skips:
        raise _no_gpu_work(files.traces)
    run.check_times()
    return SkippedInput(
        missing_ranks=run.missing_ranks(),
        other_files=tuple(files.others),
        files_without_kernels=tuple(without_kernels),
        damaged_events=sum(skipped.damaged_events for skipped in skips),
        lost_kernels=sum(skipped.lost_kernels for skipped in skips),
        stray_kernels=sum(skipped.stray_kernels for skipped in skips),
    )


def trace_profile(paths: Sequence[StrPath], progress: Progress | None) -> Profile:
    """The operators of a run's traces, as launches."""
    totals = OperatorTotals()
    skipped = read_run_files(
        trace_files(paths),
        _operator_totals,
        lambda _file, _rank, part: totals.merge(part),
        progress=progress,
    )
    if totals.no_roofs_reason:
        raise InputError(
            f"There is no roofline to draw: {totals.no_roofs_reason}. `gpufacts trace` still "
            "shows where the time goes."
        )
    return replace(totals.profile(), notes=tuple(skipped_notes(skipped)))


def _no_gpu_work(files: Sequence[str]) -> InputError:
    subject = (
        f"{files[0]} has no" if len(files) == 1 else f"None of the {len(files):,} traces has a"
    )
    return InputError(
        f"{subject} GPU kernel. Check that the model is on the GPU, and that the "
        "profiler records it: activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA] in "
        "PyTorch, or --trace=cuda,nvtx for nsys. A PyTorch schedule keeps only its last cycle, "
        "which may be empty without repeat=1."
    )


def _read(
    summarise: Callable[[Timeline], Summary], file: str, progress: Progress | None
) -> _FileRead[Summary]:
    with suppress(MemoryError):
        read = read_nsys if trace_format(file) == "nsys" else read_kineto
        return _summarised(summarise, file, read(file, progress), progress)
    # By now the failed read has given its memory back.
    raise too_large_for_memory(file)


def _summarised(
    summarise: Callable[[Timeline], Summary],
    file: str,
    recorded: Sequence[Timeline],
    progress: Progress | None,
) -> _FileRead[Summary]:
    timelines = [timeline for timeline in recorded if timeline.kernels]
    if not timelines:
        return None, [], SkippedInput()
    timelines, stray_kernels = _without_strays(timelines)
    summaries = []
    for timeline in timelines:
        if progress:
            progress(f"Linking {len(timeline.activities):,} kernels and copies in {file}")
        timeline.activities.sort(key=lambda activity: activity.start)
        _check_clock(file, timeline.activities[0])
        summaries.append(summarise(timeline))
    first = timelines[0]
    processes = {timeline.process: timeline.host for timeline in timelines}
    messages = (each.message for timeline in timelines for each in timeline.activities)
    recording = Recording(
        file=file,
        origin=first.origin,
        step_numbers=frozenset(first.host.step_numbers.values()),
        longest_step_s=max((step.end - step.start for step in first.host.steps), default=0.0),
        may_be_a_rank=len(processes) == 1 and _communicates(first),
        gpus=len(timelines),
        largest_group=max((message.group_size for message in messages if message), default=0),
    )
    skipped = SkippedInput(
        damaged_events=first.skipped_events,
        lost_kernels=sum(_lost_kernels(host, timelines) for host in processes.values()),
        stray_kernels=stray_kernels,
    )
    return recording, summaries, skipped


def _without_strays(timelines: list[Timeline]) -> tuple[list[Timeline], int]:
    """The GPUs that took part in the run, and the number of kernels on the others."""
    if len(timelines) == 1:
        return timelines, 0
    seconds = [sum(kernel.duration for kernel in timeline.kernels) for timeline in timelines]
    busiest = timelines[seconds.index(max(seconds))]
    kept, strays = [], 0
    for timeline, kernel_s in zip(timelines, seconds, strict=True):
        # A straggler's kernels can be that short, while the other ranks' kernels wait for it.
        is_a_peer = timeline.process != busiest.process and _communicates(timeline)
        if kernel_s >= _LEAST_SHARE_OF_WORK * max(seconds) or is_a_peer:
            kept.append(timeline)
        else:
            strays += len(timeline.kernels)
    processes = sorted({timeline.process for timeline in kept})
    return [replace(each, process=processes.index(each.process)) for each in kept], strays


def _communicates(timeline: Timeline) -> bool:
    names = {kernel.name for kernel in timeline.kernels}
    return "communication" in map(category_of, names)


def _lost_kernels(host: HostEvents, timelines: Sequence[Timeline]) -> int:
    """Kernels that were still queued when the recording ended are not lost."""
    if not host.lost_launches:
        return 0
    work = (each for timeline in timelines if timeline.host is host for each in timeline.kernels)
    starts = [kernel.launch.start for kernel in work if kernel.launch]
    first, last = min(starts, default=0.0), max(starts, default=0.0)
    return sum(first < launch.start < last for launch in host.lost_launches)


def _check_clock(file: str, first: Activity) -> None:
    """One wrong timestamp, such as 0, would stretch the first step."""
    if first.launch and first.launch.start - first.start > _MOST_CLOCK_SKEW_S:
        raise InputError(
            f"{file} has GPU work that starts {first.launch.start - first.start:.3g} s before its "
            "launch, so its times are wrong. Record it again."
        )


def _operator_totals(timeline: Timeline) -> OperatorTotals:
    return OperatorTotals.of(timeline, operator_calls(timeline))
