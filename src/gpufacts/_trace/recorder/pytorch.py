"""All that the recorder asks of PyTorch: its clock, its compiler's progress and its profiler."""

import atexit
import gc
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import pairwise
from typing import Any

from gpufacts._core.errors import GpuFactsError

OTHER_PROFILER = (
    "Another profiler is active, and PyTorch allows only one at a time. Turn that one off, or "
    "give its trace to `gpufacts trace`."
)
# Every profiler of torch.autograd.profiler calls one of these before it changes anything.
_STARTS_OF_A_PROFILER = ("_prepare_profiler", "_run_on_profiler_start")


def imported() -> Any:
    """Get the job's PyTorch. A job that has not imported it has nothing to record."""
    if torch := sys.modules.get("torch"):
        return torch
    raise GpuFactsError("It uses PyTorch's profiler, and this program has not imported torch.")


def compiled_graphs() -> int:
    """Count the graphs that torch.compile has compiled in this process."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters.get("stats", {}).get("unique_graphs", 0)) if dynamo else 0


def refuse_other_profilers(torch: Any) -> None:
    """Raise if a profiler is on. PyTorch does not check, and two at once can crash the process."""
    profiler = torch.autograd.profiler
    # A profiler in its schedule's warm-up sets no flag, and shows only as an unfinished instance.
    is_warming_up = any(
        type(one) is profiler.profile and vars(one).get("entered") and one.kineto_results is None
        for one in gc.get_referrers(profiler.profile)
    )
    if is_warming_up or torch.autograd._profiler_enabled():
        raise GpuFactsError(OTHER_PROFILER)


def _busiest_gpu(torch: Any) -> int | None:
    """The job's GPU, which need not be the current device. Using another would take its memory."""
    cuda = torch.cuda
    if not cuda.is_initialized():
        return None
    devices: list[int] = [cuda.current_device(), *range(cuda.device_count())]
    return max(devices, key=cuda.memory_reserved)


class StepClock:
    """Times steps from its creation, without making the CPU wait for the GPU between them.

    The CPU may run several steps ahead, so the ends of steps are CUDA events where there is a GPU.
    """

    def __init__(self, torch: Any) -> None:
        self._cuda, self._gpu = torch.cuda, _busiest_gpu(torch)
        self._marks: list[Any] = []
        self.end_step()

    def end_step(self) -> None:
        if self._gpu is None:
            self._marks.append(time.perf_counter())
        else:
            self._marks.append(self._cuda.Event(enable_timing=True))
            self._marks[-1].record(self._cuda.current_stream(self._gpu))

    def steps_s(self) -> tuple[float, ...]:
        if self._gpu is None:
            return tuple(end - start for start, end in pairwise(self._marks))
        self._marks[-1].synchronize()
        return tuple(start.elapsed_time(end) / 1000 for start, end in pairwise(self._marks))


class Profiler:
    """PyTorch's profiler, on for the length of a `with` block. Its first step is not recorded.

    `on_other_profiler` is called just before another profiler starts, and `on_exit` if Python exits
    meanwhile. Each must end the block.
    """

    def __init__(
        self,
        torch: Any,
        first_step: int,
        on_other_profiler: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> None:
        self._torch, self._first_step, self._gpu = torch, first_step, _busiest_gpu(torch)
        self._on_other_profiler, self._on_exit = on_other_profiler, on_exit
        self.uses_cuda = self._gpu is not None
        activity, action = torch.profiler.ProfilerActivity, torch.profiler.ProfilerAction
        self._profile = torch.profiler.profile(
            activities=[activity.CPU, activity.CUDA] if self.uses_cuda else [activity.CPU],
            schedule=lambda step: action.RECORD if step > first_step else action.WARMUP,
            record_shapes=True,
            with_stack=True,
        )
        self._profile.step_num = first_step
        self._is_calling_pytorch = False
        self._undo = ExitStack()

    def __enter__(self) -> None:
        refuse_other_profilers(self._torch)
        with ExitStack() as undo:
            with self._calling_pytorch():
                self._profile.start()
            undo.callback(self._stop)
            for name in _STARTS_OF_A_PROFILER:
                undo.enter_context(self._watching(self._torch.autograd.profiler, name))
            atexit.register(self._on_exit)
            undo.callback(atexit.unregister, self._on_exit)
            self._undo = undo.pop_all()

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def begin_step(self, step: int) -> None:
        if step == self._first_step:
            return
        if step == self._first_step + 1 and self.uses_cuda:
            # Work that is still queued would be in the trace without its launches.
            self._torch.cuda.synchronize(self._gpu)
        with self._calling_pytorch():
            self._profile.step()

    def export(self, path: str) -> None:
        with self._calling_pytorch():
            self._profile.export_chrome_trace(path)

    def _stop(self) -> None:
        # The profiler waits for the current device's kernels as it stops.
        device = self._torch.cuda.device(self._gpu) if self.uses_cuda else nullcontext()
        with self._calling_pytorch(), device:
            self._profile.stop()

    @contextmanager
    def _calling_pytorch(self) -> Iterator[None]:
        self._is_calling_pytorch = True
        try:
            # Its warnings are about options that the job's author did not choose.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            self._is_calling_pytorch = False

    @contextmanager
    def _watching(self, module: Any, name: str) -> Iterator[None]:
        original = getattr(module, name)

        def watched(*args: object, **kwargs: object) -> object:
            if not self._is_calling_pytorch:
                self._on_other_profiler()
            return original(*args, **kwargs)

        setattr(module, name, watched)
        try:
            yield
        finally:
            setattr(module, name, original)
