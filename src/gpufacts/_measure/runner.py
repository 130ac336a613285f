"""Runs the benchmarks on each GPU, in a process of their own.

Each GPU has a worker for its own tests. Then one worker takes every pair of GPUs, and last
PyTorch's takes each GPU in turn.
"""

import importlib
import importlib.util
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace

from gpufacts._core.errors import GpuFactsError, MissingExtraError, NoGpuError, missing_extra
from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement
from gpufacts._machine.child import Child, ChildError, ChildTimeoutError
from gpufacts._measure.benchmarks import Benchmark
from gpufacts._measure.compiler import FailedError, SkippedError, supported_capabilities
from gpufacts._measure.links import NO_PEER
from gpufacts._measure.recipe import START_ALLOWANCE, Phase
from gpufacts._measure.session import release_sessions, session_for
from gpufacts._measure.timing import Effort

Progress = Callable[[str], None]

_FIRST_CAPABILITY = (7, 0)
_FIRST_IN_CUDA_13 = (7, 5)

_MOST_HANGS_IN_A_ROW = 2
# How long a worker has to finish its queued launches before it is killed.
_GRACE_S = 2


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


class Runner:
    def __init__(
        self,
        gpus: Sequence[Gpu],
        benchmarks: Sequence[Benchmark],
        effort: Effort,
        *,
        driver_major: int | None,
        timeout_s: float,
        progress: Callable[[str], None],
    ) -> None:
        self._gpus, self._benchmarks, self._effort = gpus, benchmarks, effort
        self._driver_major, self._timeout_s, self._progress = driver_major, timeout_s, progress
        self._results: dict[Gpu, dict[str, Measurement]] = {gpu: {} for gpu in gpus}
        # Why a GPU can take no further test.
        self._given_up: dict[Gpu, GpuFactsError] = {}
        self._hangs = dict.fromkeys(gpus, 0)
        # It is read before the first test, since a later worker would see this run's own work.
        self._busy_percent: dict[Gpu, float | None] = {}
        self._host_link = threading.Lock()
        self._workers: list[Child] = []
        self._starting = threading.Lock()
        self._is_over = False

    def run(self) -> dict[Gpu, dict[str, Measurement]]:
        """Every benchmark's result for every GPU, not yet judged."""
        pool = ThreadPoolExecutor(len(self._gpus))
        try:
            torch_worker = self._start_torch() if self._in_phase("torch") else None
            list(pool.map(self._run_own_tests, self._gpus))
            self._refuse_if_unusable()
            self._run_pairs()
            self._run_torch(torch_worker)
        finally:
            with self._starting:
                self._is_over = True
            for worker in self._workers:
                worker.close(_GRACE_S)
            pool.shutdown()
        return self._results

    def _in_phase(self, *phases: Phase) -> list[Benchmark]:
        return [benchmark for benchmark in self._benchmarks if benchmark.recipe.phase in phases]

    def _run_own_tests(self, gpu: Gpu) -> None:
        self._report(gpu, "starting")
        benchmarks = self._in_phase("own", "host_link")
        worker = self._prepared_worker(gpu, benchmarks)
        for done, benchmark in enumerate(benchmarks):
            worker = worker or self._prepared_worker(gpu, benchmarks[done:])
            with self._host_link if benchmark.recipe.phase == "host_link" else nullcontext():
                worker = self._measure(worker, gpu, benchmark)
        if worker:
            worker.close(_GRACE_S)

    def _run_pairs(self) -> None:
        worker = None
        for gpu in self._gpus:
            peers = [peer for peer in self._gpus if peer != gpu and peer not in self._given_up]
            for benchmark in self._in_phase("pairs"):
                if not peers or gpu in self._given_up:
                    why = self._given_up[gpu] if peers else SkippedError(NO_PEER)
                    self._leave_out(gpu, benchmark, why)
                    continue
                for peer in peers:
                    paired = replace(
                        benchmark,
                        key=f"{benchmark.key}_{peer.index}",
                        title=f"{benchmark.title} GPU {peer.index}",
                        recipe=benchmark.recipe.with_peer(peer),
                    )
                    worker = self._measure(worker or self._new_worker(), gpu, paired)
        if worker:
            worker.close(_GRACE_S)

    def _run_torch(self, worker: Child | None) -> None:
        obstacle = None if worker else SkippedError("PyTorch is not installed")
        if worker:
            self._progress("Loading PyTorch")
            try:
                worker.result(self._timeout_s * START_ALLOWANCE, self._progress)
            except GpuFactsError as error:
                obstacle = SkippedError(f"PyTorch did not load: {error}")
        for gpu in self._gpus:
            for benchmark in self._in_phase("torch"):
                if obstacle:
                    self._leave_out(gpu, benchmark, obstacle)
                else:
                    worker = self._measure(worker or self._new_worker(), gpu, benchmark)

    def _start_torch(self) -> Child | None:
        if not importlib.util.find_spec("torch"):
            return None
        worker = self._new_worker()
        worker.send(prepare_torch, self._gpus)
        return worker

    def _prepared_worker(self, gpu: Gpu, upcoming: Sequence[Benchmark]) -> Child | None:
        if gpu in self._given_up:
            return None
        worker = self._new_worker()
        worker.send(prepare, gpu, self._driver_major, upcoming)
        try:
            busy_percent = worker.result(self._timeout_s * START_ALLOWANCE, self._progress)
        except GpuFactsError as error:
            self._given_up[gpu] = error
            worker.close(_GRACE_S)
            return None
        self._busy_percent.setdefault(gpu, busy_percent)
        return worker

    def _measure(self, worker: Child | None, gpu: Gpu, benchmark: Benchmark) -> Child | None:
        """Take one figure. Returns the worker, unless its context can no longer be trusted."""
        if worker is None or gpu in self._given_up:
            self._leave_out(gpu, benchmark, self._given_up[gpu])
            return worker
        self._report(gpu, benchmark.key)
        worker.send(measure, gpu, benchmark, self._effort, self._busy_percent[gpu])
        try:
            measured: Measurement = worker.result(
                self._timeout_s * benchmark.recipe.patience,
                lambda text: self._report(gpu, f"{benchmark.key}, {text}"),
            )
        except GpuFactsError as error:
            self._leave_out(gpu, benchmark, error)
            self._hangs[gpu] = self._hangs[gpu] + 1 if isinstance(error, ChildTimeoutError) else 0
        else:
            self._results[gpu][benchmark.key], self._hangs[gpu] = measured, 0
        if self._hangs[gpu] == _MOST_HANGS_IN_A_ROW:
            self._given_up[gpu] = FailedError("not tried, since the GPU had stopped answering")
        if self._results[gpu][benchmark.key].verdict != "failed":
            return worker
        worker.close(_GRACE_S)
        return None

    def _leave_out(self, gpu: Gpu, benchmark: Benchmark, why: GpuFactsError) -> None:
        self._results[gpu][benchmark.key] = benchmark.without_figure(
            "failed" if isinstance(why, FailedError | ChildError) else "skipped", str(why)
        )

    def _refuse_if_unusable(self) -> None:
        """With nothing measured and nothing at fault, an error says more than a table of skips."""
        verdicts = {
            measured.verdict for results in self._results.values() for measured in results.values()
        }
        if len(self._given_up) < len(self._gpus) or verdicts - {"skipped"}:
            return
        for error in self._given_up.values():
            if isinstance(error, MissingExtraError):
                raise error
        raise NoGpuError(f"Cannot measure {self._gpus[0].name}: {self._given_up[self._gpus[0]]}.")

    def _new_worker(self) -> Child:
        with self._starting:
            if self._is_over:
                raise FailedError("the run was stopped")
            try:
                self._workers.append(Child())
            except ChildError as error:
                raise GpuFactsError(f"Cannot start the benchmark process: {error}.") from error
            return self._workers[-1]

    def _report(self, gpu: Gpu, text: str) -> None:
        self._progress(f"GPU {gpu.index}: {text}")
