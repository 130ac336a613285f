"""What a worker process can be asked to do. Each takes a function that reports progress."""

import importlib
from collections.abc import Callable, Sequence
from contextlib import suppress

from gpufacts._core.errors import missing_extra
from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement
from gpufacts._measure.benchmarks import Benchmark
from gpufacts._measure.compiler import supported_capabilities
from gpufacts._measure.errors import SkippedError
from gpufacts._measure.session import release_sessions, session_for
from gpufacts._measure.timing import Effort

Progress = Callable[[str], None]

_FIRST_CAPABILITY = (7, 0)
_FIRST_IN_CUDA_13 = (7, 5)


def prepare(
    progress: Progress, gpu: Gpu, driver_major: int | None, upcoming: Sequence[Benchmark]
) -> float | None:
    """Check the software, start compiling and make a context. Returns how busy the GPU was."""
    # In this mode the driver may refuse a context with CUDA_ERROR_UNKNOWN, which reads as a fault.
    if gpu.attributes.get("compute_mode") == "prohibited":
        raise SkippedError("the GPU's compute mode prohibits CUDA processes")
    _check_software(gpu, driver_major)
    session = session_for(gpu)
    for benchmark in upcoming:
        with suppress(SkippedError):
            session.compile_ahead(benchmark.recipe.kernels(gpu))
    try:
        session.device.finish()
    except RuntimeError as error:
        # cuda-bindings raises this for a library or a function that it cannot find.
        raise SkippedError(f"its driver cannot run kernels ({error}); reinstall it") from error
    return session.telemetry.busy_percent


def prepare_torch(progress: Progress, gpus: Sequence[Gpu]) -> None:
    """Import PyTorch while other tests run, without touching a GPU."""
    for gpu in gpus:
        session_for(gpu)
    importlib.import_module("torch")


def measure(
    progress: Progress, gpu: Gpu, benchmark: Benchmark, effort: Effort, busy_percent: float | None
) -> Measurement:
    """`busy_percent` is from before the first test, which another worker may have run."""
    session = session_for(gpu)
    session.telemetry.busy_percent = busy_percent
    try:
        measured = benchmark.recipe.measure(session, benchmark.unit, effort, progress)
    finally:
        # This also runs when the worker is asked to stop. Under MPS, a process that ends with
        # kernels still running can leave the server and its other clients in an undefined state.
        release_sessions()
    return benchmark.label(measured)


def _check_software(gpu: Gpu, driver_major: int | None) -> None:
    capability = gpu.compute_capability
    if capability is None or gpu.sm_count is None:
        raise SkippedError("the driver did not describe this GPU")
    if capability < _FIRST_CAPABILITY:
        raise SkippedError(f"measuring needs compute capability 7.0 or later, not {capability}")
    if driver_major is not None and driver_major < 12:
        raise SkippedError("measuring needs CUDA 12: update the driver to 525 or later")
    extra = "cu12" if driver_major == 12 or capability < _FIRST_IN_CUDA_13 else "cu13"
    try:
        from cuda import bindings
        from cuda.bindings import driver  # noqa: F401

        oldest = supported_capabilities()[0]
    except (ImportError, RuntimeError, OSError) as error:
        raise missing_extra(extra, "Measuring") from error
    if driver_major is not None and int(bindings.__version__.partition(".")[0]) > driver_major:
        raise missing_extra(extra, f"A CUDA {driver_major} driver")
    if capability < oldest:
        raise missing_extra(extra, f"An {capability.sm} GPU")
