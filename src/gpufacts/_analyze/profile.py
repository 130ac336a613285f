"""Collecting a profile with Nsight Compute."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from gpufacts._analyze.roofline import roofline
from gpufacts._core.errors import InputError, NoGpuError
from gpufacts._core.files import StrPath, check_outputs
from gpufacts._core.gpu import Gpu
from gpufacts._core.peaks import precision_name
from gpufacts._profiles.collection.metrics import (
    FIRST_FOR_NCU,
    CollectionMode,
    command_for_all,
    ncu_metrics,
    options_for,
    selects_launches,
    shapes_output,
    with_precisions,
)
from gpufacts._profiles.collection.ncu import NcuProgram, find_ncu, ncu_version, unused_path
from gpufacts._profiles.collection.runs import NcuCollection
from gpufacts._profiles.launch import LEVELS
from gpufacts._render.result import Result
from gpufacts._resolve.find import GpuSpec, find_gpu, named_gpus
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import RooflineMode, has_tensor_cores

_STANDARD_ERROR = 2
# The first version of Nsight Compute that counts tensor operations.
_TENSOR_COUNTERS_SINCE = (2023, 2)


@dataclass(frozen=True, kw_only=True)
class ProfiledRun(Result):
    """A profile that was just collected. It prints and saves as its roofline does."""

    _views = Roofline._views

    # The profile, as a file for `gpufacts.roofline`.
    export: Path
    # The program's exit status, which is 0 if it succeeded.
    exit_status: int
    # The model that `roofline` shows.
    mode: RooflineMode = "flop"
    # The GPU that was asked for, if one was.
    gpu: Gpu | None = field(default=None, repr=False)
    # What to know about how the profile was collected, and a faster way after a long run.
    notes: tuple[str, ...] = field(default=(), repr=False)
    # The files that the program was given, which `save` never replaces.
    sources: tuple[str, ...] = field(default=(), repr=False)

    @cached_property
    def roofline(self) -> Roofline:
        """The profile's roofline."""
        return roofline(self.export, gpu=self.gpu, mode=self.mode)

    def save(self, path: StrPath, *, levels: Sequence[str] = LEVELS) -> None:
        """Write the roofline, as `Roofline.save` does."""
        self._save(path, levels=levels)

    def _view(self, kind: str, **options: object) -> Any:
        return self.roofline._view(kind, **options)

    def _inputs(self) -> Iterable[object]:
        return self.export, *self.sources


def profile(
    command: Sequence[StrPath],
    *,
    export: StrPath | None = None,
    mode: CollectionMode = "flop",
    gpu: GpuSpec = None,
    start_stop: bool = False,
    nvtx_range: str | None = None,
    kernel_name: str | None = None,
    launch_count: int | None = None,
    launch_skip: int | None = None,
    precision: object = None,
    two_runs: bool = False,
    ncu: StrPath | None = None,
    ncu_options: Sequence[str] = (),
    output_to_stderr: bool = False,
    progress: Callable[[str], None] | None = None,
) -> ProfiledRun:
    """Profile a program with Nsight Compute (ncu), and save the profile as CSV.

    The program runs with no shell, and the GPU's clocks are not locked. Each precision's tensor
    core counter costs one more replay of every kernel; `precision` and `two_runs` skip some.

    Args:
        command: The program and its arguments, such as ["python", "train.py"].
        export: Where to save the profile. The default is a new file in the current folder.
        mode: The roofline to collect metrics for: "flop", "instruction" or "both".
        gpu: The GPU to choose metrics for. A local index or UUID also limits ncu to that device.
        start_stop: Profile only between cudaProfilerStart and cudaProfilerStop.
        nvtx_range: Profile only inside the NVTX range of this name.
        kernel_name: Profile only the kernel with this function name, or "regex:PATTERN".
        launch_count: Profile at most this many kernel launches.
        launch_skip: Skip this many kernel launches first.
        precision: Count tensor core FLOPs only in this precision, or in a list of them. A kernel
            that may have used another precision gets a lower bound.
        two_runs: Run the program a second time to count tensor core FLOPs, only for the kernels
            that use tensor cores.
        ncu: The path of ncu. The default is the installed one.
        ncu_options: More arguments for ncu.
        output_to_stderr: Send the program's standard output to standard error.
        progress: A function to call with each progress message.

    Returns:
        The run. Its `export` is the saved file, and its `roofline` is the analysis.

    Raises:
        InputError: ncu or the program cannot be run, options conflict, or nothing was profiled.
        NoGpuError: There is no GPU that ncu can profile, or the driver refuses its counters.

    Example:
        >>> import gpufacts
        >>> run = gpufacts.profile(["./app"], kernel_name="triad")  # doctest: +SKIP
        >>> run.roofline.kernels[0].bound  # doctest: +SKIP
        'dram'
    """
    if mode not in get_args(CollectionMode):
        raise InputError(f'The mode must be "flop", "instruction" or "both", not {mode!r}.')
    precisions = _precisions(precision)
    arguments = _arguments(command)
    inputs = files_named(arguments, gpu, ncu, *ncu_options)
    path = _checked_export(Path(export) if export else _new_name(arguments[0]), inputs)
    profiler = find_ncu(ncu)
    target, is_local = _target(gpu, mode)
    version = ncu_version(profiler)
    selection = {
        "--devices": target.index if is_local else None,
        "--profile-from-start": "off" if start_stop else None,
        "--kernel-name": kernel_name,
        "--launch-count": launch_count,
        "--launch-skip": launch_skip,
    }
    options, option_notes = options_for(selection, nvtx_range, version, ncu_options)
    can_run_twice = not precisions and not selects_launches(options)
    if two_runs and not can_run_twice:
        raise InputError(
            "--two-runs chooses the second run's kernels and counters itself, so it cannot be "
            "combined with --precision, or with a kernel or launch filter."
        )
    metrics, metric_notes = _metrics(target, mode, version)

    program = NcuProgram(
        ncu=profiler,
        command=arguments,
        stdout=_STANDARD_ERROR if output_to_stderr else None,
        via_report=not shapes_output(options),
    )
    collection = NcuCollection(program, options, path, progress or (lambda _: None))
    run_notes: list[str] = []
    if precisions:
        status = collection.run_once(with_precisions(metrics, precisions))
    elif two_runs:
        status, run_notes = collection.run_twice(metrics)
    else:
        status, run_notes = collection.run_once_and_advise(metrics, can_run_twice)
    return ProfiledRun(
        export=path,
        exit_status=status,
        mode="instruction" if mode == "instruction" else "flop",
        gpu=None if gpu is None else target,
        notes=(*option_notes, *metric_notes, *run_notes),
        sources=inputs,
    )


def files_named(command: Iterable[str], *others: object) -> tuple[str, ...]:
    """List each argument that may name an input, as in --data=FILE, and "-" for stdin."""
    words = [os.fspath(w) for w in (*command, *others) if isinstance(w, str | os.PathLike)]
    return "-", *words, *(word.partition("=")[2] for word in words if "=" in word)


def _metrics(
    gpu: Gpu, mode: CollectionMode, version: tuple[int, int] | None
) -> tuple[list[str], list[str]]:
    """List the metrics that this version of ncu can collect, with a note if some are missing."""
    metrics = list(ncu_metrics(gpu.compute_capability, mode, tensor_cores=has_tensor_cores(gpu)))
    without_tensor_work = with_precisions(metrics, ())
    if version and version < _TENSOR_COUNTERS_SINCE and without_tensor_work != metrics:
        return without_tensor_work, ["Counting tensor work needs Nsight Compute 2023.2 or later."]
    return metrics, []


def _precisions(given: object) -> list[str]:
    several = given if isinstance(given, list | tuple | set) else [given]
    words = [word for entry in several if entry is not None for word in str(entry).split(",")]
    # PyTorch and cuBLAS run FP32 on tensor cores as TF32.
    return ["tf32" if name == "fp32" else name for name in map(precision_name, words)]


def _arguments(command: Sequence[StrPath]) -> list[str]:
    if isinstance(command, str | os.PathLike) or not command:
        raise InputError('Give the command as a list of words, such as ["./app", "input.dat"].')
    program, *rest = (os.fspath(word) for word in command)
    if program.startswith("-") or not shutil.which(program):
        raise InputError(f"{program} is not a program that can be run. {_how_to_run(program)}")
    return [program, *rest]


def _how_to_run(program: str) -> str:
    if not os.path.isfile(program):
        return "The command runs with no shell, so give the program and each argument separately."
    if os.access(program, os.X_OK):
        return f"Write {os.path.join(os.curdir, program)}."
    return "Put its interpreter, such as python, first."


def _new_name(program: str) -> Path:
    stem = re.sub(r"[^\w.+-]", "_", os.path.basename(program))[:60]
    return unused_path(Path(stem + time.strftime("-%Y%m%d-%H%M%S.csv")))


def _checked_export(path: Path, inputs: Sequence[str]) -> Path:
    """Refuse now what would fail, or lose a file, after a long run."""
    check_outputs([path], inputs)
    if path.suffix.startswith(".ncu-rep"):
        raise InputError(f"The profile is saved as CSV. Name it {path.with_suffix('.csv')}.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot save the profile to {path}, which is not a regular file.")
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")
    return path


def _target(gpu: GpuSpec, mode: CollectionMode) -> tuple[Gpu, bool]:
    """Find the GPU to choose metrics for, and whether one device of this machine was named."""
    try:
        target = find_gpu(gpu)
        is_local = isinstance(gpu, Gpu) or (gpu is not None and named_gpus(gpu)[0].local)
    except NoGpuError as error:
        raise NoGpuError(
            "Profiling needs a usable GPU in this machine; `gpufacts list` says why there is none. "
            "`gpufacts roofline FILE` reads a profile that was made elsewhere."
        ) from error
    capability = target.compute_capability
    if capability and capability < FIRST_FOR_NCU:
        raise NoGpuError(
            f"Nsight Compute cannot profile {target.name} (compute capability {capability}). Use "
            "nvprof, and pass both files to gpufacts roofline:\n"
            f"  {command_for_all(capability, mode)}"
        )
    return target, is_local
