"""What a benchmark is made of: a recipe, and the kernel load that it times."""

import ctypes
import statistics
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement
from gpufacts._measure.compiler import STAMP_SLOTS, CudaKernel, FailedError, WrongResultError
from gpufacts._measure.session import Session
from gpufacts._measure.timing import MAX_LAUNCHES, Effort, Load, Sample, idle, measure_load

SEED = 0x2545F491
# One SM's first cycle and nanosecond, and its last.
_STAMP = struct.Struct("4Q")
_STAMPS_BYTES = STAMP_SLOTS * _STAMP.size

# When a test runs. GPUs take their own tests at the same time, but one at a time those that use
# the link to the host, which they may share. Then come the pairs of GPUs, and last PyTorch.
Phase = Literal["own", "host_link", "pairs", "torch"]
# Loading CUDA or PyTorch from a cold network disk takes this many times longer than a test may.
START_ALLOWANCE = 4


class Job(ctypes.Structure):
    """Every kernel's one argument: see kernels/common.cuh."""

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("input", "output", "stamps", "tally")),
        *((name, ctypes.c_uint32) for name in ("count", "outputs", "iterations", "seed", "zero")),
    )


class EventTimedLoad(Load):
    def __init__(self, session: Session) -> None:
        self.device = session.device
        self._events = [self.device.new_event() for _ in range(MAX_LAUNCHES + 1)]

    @abstractmethod
    def enqueue(self, iterations: int, launch: int) -> None: ...

    def run(
        self, iterations: int, launches: int, meanwhile: Callable[[], object] = idle
    ) -> list[Sample]:
        device, events = self.device, self._events
        device.record(events[0])
        for launch in range(launches):
            self.enqueue(iterations, launch)
            device.record(events[launch + 1])
        meanwhile()
        device.finish()
        return [Sample(device.seconds_between(*events[n : n + 2])) for n in range(launches)]


class KernelLoad(EventTimedLoad):
    """A kernel with its buffers. By default its grid is the blocks that fill every SM once."""

    # Whether an iteration is a row of the grid, not a turn of a loop.
    iterates_by_grid = False
    # Whether only the part between the kernel's stamps counts.
    timed_inside = False

    def __init__(self, session: Session, kernel: CudaKernel) -> None:
        super().__init__(session)
        self._session = session
        self._stamps = self.device.allocate(MAX_LAUNCHES * _STAMPS_BYTES)
        self.job = Job(seed=SEED, tally=self.device.allocate(8))
        self._output_bytes = 0
        self.use(kernel)

    def use(self, kernel: CudaKernel) -> None:
        """Take another kernel, and keep the buffers."""
        self.kernel = kernel
        self._module = self.device.load(self._session.image(kernel))
        self.function = self.device.function(self._module, kernel.name)
        resident = self.device.blocks_per_sm(self.function, kernel.threads)
        self.blocks = self._full_grid = self._session.sm_count * resident

    @property
    def threads(self) -> int:
        return self.blocks * self.kernel.threads

    def give_input(self, count: int, size: int) -> None:
        self.job.count, self.job.input = count, self.device.allocate(size)
        self._launch_helper("prepare")

    def give_output(self, outputs: int, bytes_each: int) -> None:
        self._output_bytes = outputs * bytes_each
        self.job.outputs, self.job.output = outputs, self.device.allocate(self._output_bytes)

    def enqueue(self, iterations: int, launch: int) -> None:
        self.job.iterations = iterations
        self.job.stamps = self._stamps + launch * _STAMPS_BYTES
        grid = (self.blocks, iterations if self.iterates_by_grid else 1)
        self.device.launch(self.function, grid, self.kernel.threads, self.job)

    def run(
        self, iterations: int, launches: int, meanwhile: Callable[[], object] = idle
    ) -> list[Sample]:
        self.device.clear(self._stamps, launches * _STAMPS_BYTES)
        samples = super().run(iterations, launches, meanwhile)
        stamps = self.device.read(self._stamps, launches * _STAMPS_BYTES)
        return [
            self._with_clock(sample, stamps[n * _STAMPS_BYTES : (n + 1) * _STAMPS_BYTES])
            for n, sample in enumerate(samples)
        ]

    def run_checked(self, iterations: int) -> Sample:
        self.wipe_output()
        (sample,) = self.run(iterations, 1)
        self.check_output()
        return sample

    def wipe_output(self) -> None:
        self.device.clear(self.job.output, self._output_bytes)

    def check_output(self) -> None:
        self.device.clear(self.job.tally, 8)
        self._launch_helper("check")
        checked, wrong = struct.unpack("2I", self.device.read(self.job.tally, 8))
        if wrong:
            raise WrongResultError(f"{wrong:,} of {checked:,} results were wrong")
        if checked != self.job.outputs:
            raise FailedError(f"only {checked:,} of {self.job.outputs:,} results were checked")

    def _launch_helper(self, role: str) -> None:
        function = self.device.function(self._module, f"{self.kernel.name}_{role}")
        self.device.launch(function, (self._full_grid, 1), self.kernel.threads, self.job)

    def _with_clock(self, sample: Sample, stamps: bytearray) -> Sample:
        spans = [
            (last_cycle - first_cycle, last_ns - first_ns)
            for first_cycle, first_ns, last_cycle, last_ns in _STAMP.iter_unpack(stamps)
            if 0 < first_ns < last_ns and first_cycle < last_cycle
        ]
        if not spans:
            return Sample(0) if self.timed_inside else sample
        clock_mhz = statistics.median(cycles / ns * 1000 for cycles, ns in spans)
        return Sample(spans[0][1] / 1e9 if self.timed_inside else sample.seconds, clock_mhz)


class Recipe(ABC):
    """How to take one figure. Any method may raise SkippedError."""

    phase: ClassVar[Phase] = "own"
    # How many times the usual timeout it may stay silent for.
    patience: ClassVar[int] = 1

    def with_peer(self, peer: Gpu) -> "Recipe":
        """The test between its GPU and this one. Only the pairs phase calls it."""
        return self

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        """What it will need compiled."""
        return ()

    @abstractmethod
    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        """A long test must call `progress` now and then, or it is taken to have hung."""


class LoadRecipe(Recipe):
    """A figure that is the rate, or the latency, of one load."""

    @abstractmethod
    def load(self, session: Session) -> Load: ...

    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        return measure_load(self.load(session), unit, effort, session.telemetry)
