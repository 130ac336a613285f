"""Measuring the GPUs of this machine."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from gpufacts._core.errors import InputError, NoGpuError
from gpufacts._core.frozen import FrozenMap
from gpufacts._core.gpu import Gpu
from gpufacts._machine.api import machine_to_measure
from gpufacts._machine.result import Machine
from gpufacts._measure.benchmarks import (
    BENCHMARKS,
    MEMTEST,
    SWEEPS,
    benchmarks_named,
    sustained,
)
from gpufacts._measure.result import MeasuredMachine
from gpufacts._measure.runner import Runner
from gpufacts._measure.timing import FULL, QUICK
from gpufacts._measure.verdict import judge
from gpufacts._resolve.find import find_gpus

# A GPU of this machine: its CUDA index, its UUID, or one of `devices()`.
LocalGpu = Gpu | str | int


def measure_ceilings(
    gpu: LocalGpu | Iterable[LocalGpu] | None = None,
    *,
    quick: bool = False,
    only: str | Iterable[str] = (),
    sweep: bool = False,
    sustain_s: float | None = None,
    memtest: bool = False,
    timeout_s: float = 30,
    progress: Callable[[str], None] | None = None,
) -> MeasuredMachine:
    """Benchmark this machine's GPUs, and compare each result with its theoretical peak.

    The kernels run in child processes, so the caller can still fork. A test that fails is
    reported in the result, and raises nothing.

    Args:
        gpu: A CUDA index, a UUID or one of `devices()`, or several of these. By default, every
            GPU that CUDA can use.
        quick: Run only the main tests, with shorter runs.
        only: The names of the tests to run. Wildcards work, as in "dram_*".
        sweep: Add bandwidth and latency for each buffer size.
        sustain_s: Add a stress test of this many seconds, which records the clock, the power and
            the temperature.
        memtest: Add a pattern test of the GPU's free memory.
        timeout_s: A test fails if it makes no progress for this long.
        progress: Called with a line of text as the tests run, possibly from other threads.

    Raises:
        InputError: `gpu` is not a GPU of this machine, `only` matches no test, or `sustain_s` is
            out of range.
        MissingExtraError: Neither the cu12 nor the cu13 extra is installed.
        NoGpuError: This machine has no GPU that can be measured.

    Example:
        >>> machine = gpufacts.measure_ceilings(0, quick=True)  # doctest: +SKIP
        >>> read = machine.gpus[0].measurements["dram_read"]  # doctest: +SKIP
        >>> round(read.value), read.unit, read.verdict  # doctest: +SKIP
        (3227, 'GB/s', 'healthy')
    """
    benchmarks = benchmarks_named([only] if isinstance(only, str) else list(only))
    benchmarks = benchmarks or [
        benchmark for benchmark in BENCHMARKS if benchmark.in_quick or not quick
    ]
    if sweep:
        benchmarks += SWEEPS
    if sustain_s is not None:
        benchmarks.append(sustained(sustain_s))
    if memtest or MEMTEST in benchmarks:
        # It comes last, since a CUDA error that it excuses can still spoil the context.
        benchmarks = [*(other for other in benchmarks if other != MEMTEST), MEMTEST]
    machine = machine_to_measure()
    results = Runner(
        _select_gpus(machine, gpu),
        benchmarks,
        QUICK if quick else FULL,
        driver_major=machine.cuda_driver_version[0] if machine.cuda_driver_version else None,
        timeout_s=timeout_s,
        progress=progress or (lambda text: None),
    ).run()

    def with_measurements(device: Gpu) -> Gpu:
        unjudged = results.get(device, {})
        judged = {key: judge(device, measured, machine.links) for key, measured in unjudged.items()}
        return replace(device, measurements=FrozenMap(judged))

    return MeasuredMachine.of(replace(machine, gpus=tuple(map(with_measurements, machine.gpus))))


def _select_gpus(machine: Machine, specs: LocalGpu | Iterable[LocalGpu] | None) -> list[Gpu]:
    if not machine.devices:
        faults = " ".join(str(problem) for problem in machine.problems if problem.kind != "no_gpu")
        raise NoGpuError(faults or "No NVIDIA GPU was found, so there is nothing to measure.")
    if specs is None:
        return list(machine.devices)
    wanted = set()
    for spec in [specs] if isinstance(specs, Gpu | str | int) else specs:
        if not (indices := _indices(machine, spec)):
            listing = "; ".join(f"{gpu.index} ({gpu.name})" for gpu in machine.devices)
            raise InputError(
                f"'{spec}' is not a GPU of this machine, so it cannot be measured. "
                f"Give the index or UUID of one of these: {listing}."
            )
        wanted |= indices
    if not wanted:
        raise InputError(
            "No GPU was chosen. Give an index or a UUID, or leave it out for all GPUs."
        )
    return [gpu for gpu in machine.devices if gpu.index in wanted]


def _indices(machine: Machine, spec: LocalGpu) -> set[int | None]:
    try:
        uuids = {gpu.uuid for gpu in find_gpus(spec)}
    except LookupError:
        return set()
    return {gpu.index for gpu in machine.devices if gpu.uuid and gpu.uuid in uuids}
