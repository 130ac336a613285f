"""From trace files, or a finished PyTorch profile, to a judged step."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._machine.find import GpuSpec, find_gpu
from gpufacts._profiles.timeline.files import TraceFiles, trace_files
from gpufacts._trace.analysis import analyse_run
from gpufacts._trace.live import TorchProfile, exported
from gpufacts._trace.result import Trace
from gpufacts._trace.run import TracedRun, read_run

# A trace file, a folder of ranks, several of either, or a finished torch.profiler.profile.
TraceSource = StrPath | Iterable[StrPath] | TorchProfile

_LIVE_NAME = "torch.profiler.profile"


def trace(
    source: TraceSource,
    *,
    gpu: GpuSpec = None,
    baseline: TraceSource | None = None,
    executor: Executor | None = None,
    progress: Callable[[str], None] | None = None,
) -> Trace:
    """Show where a step's time goes, judge each operator against its roof, and say what to fix.

    `source` and `baseline` are each one run: PyTorch profiler traces, plain or gzipped, or Nsight
    Systems SQLite exports. `gpu` defaults to the one that the files name. Give a snapshot of it
    for measured roofs, or another GPU to project the step onto that. `executor` is any
    `concurrent.futures` executor whose workers see the same files; by default, local processes.
    """
    named = None if gpu is None else find_gpu(gpu)
    read = partial(read_run, gpu=named, executor=executor, progress=progress)
    earlier = None if baseline is None else _run_of(baseline, read)
    inputs = (os.fsdecode(gpu),) if isinstance(gpu, str | os.PathLike) else ()
    return analyse_run(_run_of(source, read), named, earlier, inputs)


def _run_of(source: TraceSource, read: Callable[[str, TraceFiles], TracedRun]) -> TracedRun:
    if isinstance(source, TorchProfile):
        return _live_run(source, read)
    paths: list[Any] = [source]
    if isinstance(source, Iterable) and not isinstance(source, str | bytes):
        paths = list(source)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            "A trace is a path, several paths or a finished torch.profiler.profile, not "
            f"{type(source).__name__}."
        )
    files = trace_files(paths)
    more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
    return read(os.fspath(paths[0]) + more, files)


def _live_run(profile: TorchProfile, read: Callable[[str, TraceFiles], TracedRun]) -> TracedRun:
    with exported(profile) as (path, is_the_only_copy):
        try:
            run = read(_LIVE_NAME, TraceFiles([path], []))
        except InputError as error:
            raise InputError(str(error).replace(path, _LIVE_NAME)) from None
    if is_the_only_copy:
        run.notes.append(
            "This version of PyTorch exports a profile only once. To keep the trace, copy it "
            f"while the profile exists: {path}"
        )
    else:
        run.files = []
        for key, times in run.ranks.items():
            run.ranks[key] = times._replace(rank=replace(times.rank, file=_LIVE_NAME))
    return run
