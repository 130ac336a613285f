"""From trace files, or a finished PyTorch profile, to a judged step."""

import inspect
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._resolve.find import GpuSpec, find_gpu
from gpufacts._trace.analysis import analyse_run
from gpufacts._trace.operators.graphs import read_reference
from gpufacts._trace.reading.files import TraceFiles, trace_files
from gpufacts._trace.reading.serving import STEP_KINDS, StepKind
from gpufacts._trace.result import Trace
from gpufacts._trace.run import TracedRun, read_run


@runtime_checkable
class TorchProfile(Protocol):
    """A `torch.profiler.profile` whose `with` block has ended."""

    def export_chrome_trace(self, path: str) -> object:
        """Write the trace."""


class ExportedProfile(NamedTuple):
    path: str
    # Whether this used up the profile's one export. The file then lasts as long as the profile.
    is_the_only_copy: bool


_ONLY_COPIES: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


@contextmanager
def exported(profile: Any) -> Iterator[ExportedProfile]:
    """PyTorch's usual exporter runs only once. Recent versions have a second, with no limit."""
    # Each cycle of a schedule has a recorder of its own.
    recorder = getattr(profile, "profiler", profile)
    if getattr(recorder, "kineto_results", recorder) is None:
        raise InputError(
            "The profile has recorded nothing yet. Call gpufacts.trace after its with block or in "
            "on_trace_ready, and run at least the steps that its schedule waits for."
        )
    parameters = inspect.signature(profile.export_chrome_trace).parameters
    options = {"use_python_export": True} if "use_python_export" in parameters else {}
    if options or not hasattr(recorder, "kineto_results"):
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "trace.json")
            profile.export_chrome_trace(path, **options)
            yield ExportedProfile(path, is_the_only_copy=False)
    else:
        if recorder not in _ONLY_COPIES:
            _ONLY_COPIES[recorder] = _export_once(profile, recorder)
        yield ExportedProfile(_ONLY_COPIES[recorder], is_the_only_copy=True)


def _export_once(profile: TorchProfile, recorder: object) -> str:
    folder = tempfile.mkdtemp(prefix="gpufacts-")
    weakref.finalize(recorder, shutil.rmtree, folder, ignore_errors=True)
    path = os.path.join(folder, "trace.json")
    try:
        profile.export_chrome_trace(path)
    except RuntimeError as error:
        if "already saved" not in str(error):
            raise
        raise InputError(
            "The profile was already exported, which this version of PyTorch allows only once. "
            "Give gpufacts.trace that file."
        ) from error
    return path


# A trace file, a folder of ranks, several of either, or a finished torch.profiler.profile.
TraceSource = StrPath | Iterable[StrPath] | TorchProfile

_LIVE_NAME = "torch.profiler.profile"


def trace(
    source: TraceSource,
    *,
    gpu: GpuSpec = None,
    baseline: TraceSource | None = None,
    shapes_from: StrPath | None = None,
    step_kind: StepKind | None = None,
    executor: Executor | None = None,
    progress: Callable[[str], None] | None = None,
) -> Trace:
    """Show where a step's time goes, judge each operator against its roof, and say what to fix.

    The report is about a typical step. Warm-up, outliers and cut steps are left out, and its
    notes name them. To record a trace, loop over `gpufacts.record(loader, "traces/")`.

    Args:
        source: One run. It is a PyTorch profiler trace (plain or gzipped), an Nsight Systems
            SQLite export, a folder or list with one file for each rank, or a finished
            `torch.profiler.profile`.
        gpu: The GPU whose roofs apply; by default the one that the files name. Give a snapshot
            for measured roofs, or another GPU to project the step onto it.
        baseline: An earlier run to compare with, in any form that `source` takes.
        shapes_from: A trace of the same model run without CUDA graphs. Replayed kernels take
            their operators, shapes and places from it, and keep their own times.
        step_kind: For vLLM and SGLang, report the "prefill", "decode" or "mixed" steps. The
            default is decode, if the trace has any.
        executor: Any `concurrent.futures` executor whose workers see the same files. By default,
            local processes read them.
        progress: Called with a line of text as the files are read.

    Raises:
        InputError: A file is not a readable trace or has no GPU kernel, the files are not of one
            run, or the run has no step of `step_kind`.
        UnknownGpuError: `gpu` names no known GPU.

    Example:
        >>> import gpufacts
        >>> result = gpufacts.trace("examples/llama-step.json.gz")
        >>> result.step_count, round(result.step_s * 1000, 1)
        (2, 30.5)
        >>> result.advice[0].remedy
        'Fuse the memory-bound operators with torch.compile.'
    """
    if step_kind not in (None, *STEP_KINDS):
        raise InputError(f"Unknown step_kind {step_kind!r}. Use one of {', '.join(STEP_KINDS)}.")
    named = None if gpu is None else find_gpu(gpu)
    reference = None if shapes_from is None else read_reference([shapes_from], progress)
    read = partial(
        read_run,
        gpu=named,
        executor=executor,
        progress=progress,
        reference=reference,
        kind=step_kind,
    )
    earlier = None if baseline is None else _run_of(baseline, read)
    inputs = tuple(
        os.fsdecode(one) for one in (gpu, shapes_from) if isinstance(one, str | os.PathLike)
    )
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
