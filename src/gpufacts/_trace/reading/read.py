"""Reads the files of a run, several at a time."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from gpufacts._core.errors import InputError
from gpufacts._core.workers import process_pool, worker_count
from gpufacts._profiles.text.source import Progress
from gpufacts._trace.reading.events import Activity, HostEvents, Timeline, category_of
from gpufacts._trace.reading.files import (
    SkippedInput,
    TraceFiles,
    too_large_for_memory,
    trace_format,
)
from gpufacts._trace.reading.kineto import read_kineto
from gpufacts._trace.reading.nsys import read_nsys
from gpufacts._trace.reading.ranks import Recording, RunCheck

Content = TypeVar("Content")

# Starting workers takes as long as reading files of this size.
_LEAST_BYTES_FOR_WORKERS = 2 * 10**6
# How many files an executor of unknown size is given at once.
_MOST_IN_FLIGHT = 512

Summary = TypeVar("Summary")

# The GPU's clock and the CPU's can be milliseconds apart.
_MOST_CLOCK_SKEW_S = 1.0
# A GPU with less than this share of the kernel time of the busiest in its file is not a rank.
_LEAST_SHARE_OF_WORK = 0.02


# A file's recording, or None if it has no kernel; its summaries; and what was left out.
_FileRead = tuple[Recording | None, list[Summary], SkippedInput]


def read_each(
    read: Callable[[str, Progress | None], Content],
    files: Sequence[str],
    executor: Executor | None,
    progress: Progress | None,
) -> Generator[Content, None, None]:
    """With no executor, local processes read the files if that is faster."""
    if executor:
        yield from _read_with(executor, read, files, progress, in_flight=_MOST_IN_FLIGHT)
    elif (workers := _workers_for(files)) > 1:
        # Only a forked worker starts without running the caller's script again.
        with process_pool(workers, start_method="fork") as pool:
            yield from _read_with(pool, read, files, progress, in_flight=2 * workers)
    else:
        yield from (read(file, progress) for file in files)


def _workers_for(files: Sequence[str]) -> int:
    if len(files) < 2 or not hasattr(os, "fork") or not all(map(os.path.isfile, files)):
        return 1
    if sum(map(os.path.getsize, files)) < _LEAST_BYTES_FOR_WORKERS:
        return 1
    return min(len(files), worker_count())


def _read_with(
    executor: Executor,
    read: Callable[[str, Progress | None], Content],
    files: Sequence[str],
    progress: Progress | None,
    *,
    in_flight: int,
) -> Iterator[Content]:
    pending: deque[Future[Content]] = deque()
    done = 0
    try:
        for done in range(len(files)):
            if progress:
                progress(f"Reading {len(files):,} traces: {done:,} done")
            for file in files[done + len(pending) : done + in_flight]:
                # A remote worker has a working directory of its own.
                pending.append(executor.submit(read, os.path.abspath(file), None))
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise InputError(
            f"A process that was reading {files[done]} or a later file died, perhaps for lack "
            "of memory. Give fewer files, or record fewer steps."
        ) from error
    finally:
        for future in pending:
            future.cancel()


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
        _check_clock(file, timeline.activities[0])
        summaries.append(summarise(timeline))
    first = timelines[0]
    processes = {timeline.process: timeline.host for timeline in timelines}
    messages = (each.message for timeline in timelines for each in timeline.activities)
    recording = Recording(
        file=file,
        origin=first.origin,
        step_numbers=frozenset(first.host.profiler_steps.values()),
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
    """Return the GPUs that took part in the run, and the number of kernels on the others."""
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
