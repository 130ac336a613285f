"""The long tests, whose result is a curve: sweeps over size, and a sustained load."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement
from gpufacts._measure.arithmetic import Fma, Tensor
from gpufacts._measure.compiler import CudaKernel, FailedError, SkippedError
from gpufacts._measure.memory import KIB, MIB, Block, Chase, OnChip, Stream, l2_bytes
from gpufacts._measure.recipe import Recipe
from gpufacts._measure.session import Session
from gpufacts._measure.timing import (
    QUICK,
    Effort,
    Load,
    Sample,
    iterations_for,
    measure_load,
    summarise,
    total_seconds,
)
from gpufacts._render.text import size_text

_SAME_DATA = OnChip("sweep_near", threads=1024, unroll=4)
_SAME_DATA_PAST_L1 = replace(_SAME_DATA, in_step=True)
_DIVIDED_DATA = Stream("sweep_far", inputs=1, outputs=0, blocks=(Block(threads=128, unroll=4),))
_CHASE = Chase("l1")
# From this size, which is past any L1, the SMs divide the data between them.
_DIVIDE_FROM_BYTES = 2 * MIB

_SUSTAINED_LAUNCH_S = 0.05
_LEAST_POINT_S = 0.25
_MOST_POINTS = 600


@dataclass(frozen=True)
class Sweep(Recipe):
    """Read bandwidth or latency from 16 KiB to far past L2. The figure is the largest size's."""

    latency: bool

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        recipes = (_CHASE,) if self.latency else (_SAME_DATA, _SAME_DATA_PAST_L1, _DIVIDED_DATA)
        return tuple(kernel for recipe in recipes for kernel in recipe.kernels(gpu))

    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        largest = min(l2_bytes(session) * (8 if self.latency else 32), session.spare_bytes())
        curve, last = [], None
        for size in _sizes(largest):
            progress(size_text(size))
            last = measure_load(self._load(session, size), unit, QUICK, session.telemetry)
            session.release()
            curve.append({"bytes": size, "value": last.value, "sm_clock_mhz": last.sm_clock_mhz})
        if last is None:
            raise SkippedError("too little free memory")
        return replace(last, curve=tuple(curve))

    def _load(self, session: Session, size: int) -> Load:
        if self.latency:
            return _CHASE.load(session, size)
        if size >= _DIVIDE_FROM_BYTES:
            return _DIVIDED_DATA.load(session, size)
        # L1 is at least as large as the shared memory that can be carved from it.
        fits_l1 = size <= (session.gpu.shared_bytes_per_sm or 0)
        recipe = _SAME_DATA if fits_l1 else _SAME_DATA_PAST_L1
        # A second block on an SM would find in L1 what the first had just fetched.
        return recipe.load(session, size, blocks=session.sm_count)


def _sizes(largest: int) -> Iterator[int]:
    """Two sizes for each doubling: 16 KiB, 24, 32, 48 and so on."""
    for power in range(32):
        for size in (16 * KIB << power, 24 * KIB << power):
            if size <= largest:
                yield size


@dataclass(frozen=True)
class Sustain(Recipe):
    """A sustained load with every launch checked. The figure is the mean of its second half."""

    seconds: float

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        return _hottest_load(gpu)[0].kernels(gpu)

    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        recipe, rate_key = _hottest_load(session.gpu)
        load, telemetry = recipe.load(session), session.telemetry
        iterations = iterations_for(load, _SUSTAINED_LAUNCH_S)
        points = min(math.ceil(self.seconds / _LEAST_POINT_S), _MOST_POINTS)
        curve: list[dict[str, float | None]] = []
        means: list[Sample] = []
        slowdowns: Counter[str] = Counter()
        start = time.monotonic()
        for point in range(1, points + 1):
            samples: list[Sample] = []
            try:
                while not samples or time.monotonic() - start < self.seconds * point / points:
                    samples.append(load.run_checked(iterations))
                    progress(f"{time.monotonic() - start:.0f} of {self.seconds:g} s")
            except FailedError as error:
                reason = f"{error}, after {time.monotonic() - start:.1f} s"
                return Measurement(
                    value=None, unit=unit, verdict="failed", reason=reason, curve=tuple(curve)
                )
            means.append(_mean(samples))
            conditions = telemetry.conditions()
            slowdowns.update(conditions.slowdowns)
            curve.append(
                {
                    "seconds": time.monotonic() - start,
                    "value": summarise(load, unit, iterations, means[-1:]).value,
                    "sm_clock_mhz": means[-1].clock_mhz,
                    "power_w": telemetry.power_w(),
                    "temperature_c": conditions.temperature_c,
                }
            )
        settled = means[points // 2 :]
        # A slowdown that flickers once or twice explains nothing.
        lasting = tuple(name for name, count in slowdowns.items() if count >= points / 10)
        return replace(
            summarise(load, unit, iterations, [_mean(settled)]),
            rate_key=rate_key,
            method=f"{load.method}, sustained for {self.seconds:g} s",
            samples=len(settled),
            spread=summarise(load, unit, iterations, settled).spread,
            duration_s=time.monotonic() - start,
            conditions=replace(conditions, slowdowns=lasting),
            curve=tuple(curve),
        )


def _hottest_load(gpu: Gpu) -> tuple[Tensor | Fma, str]:
    """The load that draws the most power here, and the rate that bounds it."""
    for precision in ("bf16", "fp16"):
        with suppress(SkippedError):
            Tensor(precision).kernels(gpu)
            return Tensor(precision), f"tensor_{precision}"
    return Fma("fp32", bits=32), "fp32"


def _mean(samples: Sequence[Sample]) -> Sample:
    seconds = total_seconds(samples)
    clocked = [(sample.seconds, sample.clock_mhz) for sample in samples if sample.clock_mhz]
    clock_mhz = sum(s * mhz for s, mhz in clocked) / sum(s for s, _ in clocked) if clocked else None
    return Sample(seconds / len(samples), clock_mhz)
