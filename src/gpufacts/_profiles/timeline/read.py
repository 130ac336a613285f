"""Reading the traces of one run, and a run as a profile for the roofline."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import TypeVar

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._profiles.launch import Profile
from gpufacts._profiles.text.source import Progress
from gpufacts._profiles.timeline.events import Activity, Timeline
from gpufacts._profiles.timeline.files import trace_files, trace_format
from gpufacts._profiles.timeline.kineto import read_kineto
from gpufacts._profiles.timeline.linking import operator_calls
from gpufacts._profiles.timeline.nsys import read_nsys
from gpufacts._profiles.timeline.parallel import read_each
from gpufacts._profiles.timeline.ranks import Recording, RunCheck
from gpufacts._profiles.timeline.totals import OperatorTotals

Summary = TypeVar("Summary")

# The GPU's clock and the CPU's can be milliseconds apart.
_MOST_CLOCK_SKEW_S = 1.0


# A file's recording, or None if it has no kernel, and its summaries.
_FileRead = tuple[Recording | None, list[Summary]]


def read_run_files(
    files: Sequence[str],
    summarise: Callable[[Timeline], Summary],
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Iterator[tuple[str, int, list[Summary]]]:
    """Each file in order, its rank, and a summary of each timeline. Only summaries are kept."""
    run, has_kernels = RunCheck(), False
    results = read_each(partial(_read, summarise), files, executor, progress)
    with closing(results):
        for file, (recording, summaries) in zip(files, results, strict=True):
            if recording:
                # A worker knows the file by its absolute path.
                run.add(recording._replace(file=file))
                has_kernels = True
            yield file, (recording and recording.rank) or 0, summaries
    if not has_kernels:
        raise _no_gpu_work(files)
    run.check_times()


def trace_profile(paths: Sequence[StrPath], progress: Progress | None) -> Profile:
    """The operators of a run's traces, as launches."""
    totals = OperatorTotals()
    for _, _, parts in read_run_files(trace_files(paths), _operator_totals, progress=progress):
        for part in parts:
            totals.merge(part)
    if totals.no_roofs_reason:
        raise InputError(
            f"There is no roofline to draw: {totals.no_roofs_reason}. `gpufacts trace` still "
            "shows where the time goes."
        )
    return totals.profile()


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
    if trace_format(file) == "nsys":
        timelines = read_nsys(file, progress)
    else:
        timelines = read_kineto(file, progress)
    timelines = [timeline for timeline in timelines if timeline.kernels]
    if not timelines:
        return None, []
    summaries = []
    for timeline in timelines:
        if progress:
            progress(f"Linking {len(timeline.activities):,} kernels and copies in {file}")
        timeline.activities.sort(key=lambda activity: activity.start)
        _check_clock(file, timeline.activities[0])
        summaries.append(summarise(timeline))
    first = timelines[0]
    communicates = any(kernel.category == "communication" for kernel in first.kernels)
    processes = {timeline.process for timeline in timelines}
    recording = Recording(
        file=file,
        origin=first.origin,
        step_numbers=frozenset(first.host.step_numbers.values()),
        may_be_a_rank=communicates and len(processes) == 1,
    )
    return recording, summaries


def _check_clock(file: str, first: Activity) -> None:
    """One wrong timestamp, such as 0, would stretch the first step."""
    if first.launch and first.launch.start - first.start > _MOST_CLOCK_SKEW_S:
        raise InputError(
            f"{file} has GPU work that starts {first.launch.start - first.start:.3g} s before its "
            "launch, so its times are wrong. Record it again."
        )


def _operator_totals(timeline: Timeline) -> OperatorTotals:
    return OperatorTotals.of(timeline, operator_calls(timeline))
