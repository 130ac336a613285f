"""How any load becomes a figure: size a launch, warm until steady, sample, check."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpufacts._core.measurement import Conditions, Measurement
from gpufacts._measure.compiler import FailedError
from gpufacts._measure.limits import PER_SECOND
from gpufacts._measure.telemetry import Telemetry

# A grid has no more rows than this.
MAX_ITERATIONS = 65535
MAX_LAUNCHES = 16

# The warm-up may end once two batches agree within this fraction.
_STEADY = 0.005
_BURST_S = 0.005


@dataclass(frozen=True, kw_only=True)
class Effort:
    """A launch stays far below a display watchdog's two seconds, and far above its own cost."""

    launch_s: float
    warm_s: float
    longest_warm_s: float
    samples: int


FULL = Effort(launch_s=0.005, warm_s=0.04, longest_warm_s=0.2, samples=15)
QUICK = Effort(launch_s=0.002, warm_s=0.008, longest_warm_s=0.04, samples=7)


@dataclass(frozen=True)
class Sample:
    seconds: float
    clock_mhz: float | None = None


def idle() -> None:
    """What to do while a load runs, by default."""


class Load(ABC):
    """Work that can be repeated, timed on the device and checked."""

    # Bytes, operations, instructions or dependent loads in one iteration.
    work: float
    method: str
    native = True
    cached_fraction: float | None = None
    # Without pauses, a load that reaches the power limit swings by a tenth as the clock adjusts.
    in_bursts = False

    @abstractmethod
    def run(
        self, iterations: int, launches: int, meanwhile: Callable[[], object] = idle
    ) -> list[Sample]:
        """Time launches queued back to back, calling `meanwhile` while they run."""

    @abstractmethod
    def run_checked(self, iterations: int) -> Sample:
        """Wipe the output, run once, and raise WrongResultError unless it is right."""


def iterations_for(load: Load, seconds: float) -> int:
    """The count grows from one, so that no launch runs long even on a very slow unit."""
    iterations = 1
    while True:
        took = min(sample.seconds for sample in load.run(iterations, 2))
        wanted = round(iterations * seconds / max(took, 1e-6))
        if took > seconds / 4 or iterations == MAX_ITERATIONS:
            return max(1, min(wanted, MAX_ITERATIONS))
        iterations = min(wanted // 2, iterations * 64, MAX_ITERATIONS)


def measure_load(load: Load, unit: str, effort: Effort, telemetry: Telemetry) -> Measurement:
    iterations = iterations_for(load, _BURST_S if load.in_bursts else effort.launch_s)
    warm_s = _warm(load, iterations, effort)
    seen: list[Conditions] = []
    samples = _batch(load, iterations, effort.samples, lambda: seen.append(telemetry.conditions()))
    load.run_checked(iterations)
    figure = summarise(load, unit, iterations, samples)
    if load.in_bursts:
        burst_ms = total_seconds(samples) / len(samples) * 1000
        figure = replace(figure, method=f"{load.method}, in bursts of {burst_ms:.0f} ms")
    return replace(figure, conditions=seen[0], duration_s=warm_s + total_seconds(samples))


def summarise(load: Load, unit: str, iterations: int, samples: Sequence[Sample]) -> Measurement:
    if min(sample.seconds for sample in samples) <= 0:
        raise FailedError("the GPU's timer did not advance")
    work = load.work * iterations
    values = [
        sample.seconds * 1e9 / work if unit == "ns" else work / sample.seconds / PER_SECOND[unit]
        for sample in samples
    ]
    # The list is doubled, since `quantiles` refuses a single value.
    low, median, high = statistics.quantiles(values * 2, method="inclusive")
    # The clock is chosen so that, with the median time, it gives the median count of cycles.
    cycles = [sample.seconds * sample.clock_mhz for sample in samples if sample.clock_mhz]
    seconds = statistics.median(sample.seconds for sample in samples)
    return Measurement(
        value=median,
        unit=unit,
        sm_clock_mhz=statistics.median(cycles) / seconds if cycles else None,
        method=load.method,
        native=load.native,
        cached_fraction=load.cached_fraction,
        samples=len(samples),
        spread=(high - low) / median,
    )


def total_seconds(samples: Sequence[Sample]) -> float:
    return sum(sample.seconds for sample in samples)


def _batch(
    load: Load, iterations: int, launches: int, meanwhile: Callable[[], object] = idle
) -> list[Sample]:
    if not load.in_bursts:
        return load.run(iterations, launches, meanwhile)
    samples = []
    for left in reversed(range(launches)):
        samples += load.run(iterations, 1, idle if left else meanwhile)
        time.sleep(samples[-1].seconds)
    return samples


def _warm(load: Load, iterations: int, effort: Effort) -> float:
    """Run until two batches agree on the clock, or on the time where there is no clock."""
    spent, previous = 0.0, 0.0
    while True:
        samples = _batch(load, iterations, 3)
        # A launch that is timed from inside takes longer than it says.
        spent += max(total_seconds(samples), effort.launch_s)
        pace = statistics.median(sample.clock_mhz or sample.seconds for sample in samples)
        is_steady = abs(pace - previous) <= _STEADY * pace
        if spent >= (effort.warm_s if is_steady else effort.longest_warm_s):
            return spent
        previous = pace
