"""One measured figure of a GPU, and the state of the GPU while it was taken."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gpufacts._core.estimate import Estimate, between
from gpufacts._core.frozen import FrozenMap

# What `measure` concludes about one test.
MeasurementVerdict = Literal["healthy", "low", "inconclusive", "invalid", "skipped", "failed"]
# Tests of one family are judged, shown and compared alike.
MeasurementFamily = Literal[
    "dram", "dram_mixed", "l2", "on_chip", "latency", "fma", "issue", "tensor", "sustained",
    "gemm", "host", "peer", "sweep", "memtest",
]  # fmt: skip

FAILING_VERDICTS: tuple[MeasurementVerdict, ...] = ("low", "invalid", "failed")


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What the driver reported while a test ran. None is unknown."""

    # What throttled the clock: power_cap, thermal, hardware, power_brake, clock_setting,
    # sync_boost, display, board_limit or reliability.
    slowdowns: tuple[str, ...] = ()
    temperature_c: float | None = None
    memory_clock_mhz: float | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    # How many other processes had a CUDA context on the GPU.
    other_processes: int | None = None
    # The GPU's utilization before the first test.
    busy_percent: float | None = None
    pcie_generation: int | None = None
    pcie_lanes: int | None = None
    # The highest generation and width that both this GPU and its slot support.
    max_pcie_generation: int | None = None
    max_pcie_lanes: int | None = None
    # The best one-way rate of the slowest PCIe link between the GPU's switch and the CPU.
    pcie_uplink_gbs: float | None = None


@dataclass(frozen=True, kw_only=True)
class WrongWord:
    """A 64-bit word that the memory test read back wrong."""

    # In bytes from the start of the memory tested. CUDA does not reveal physical addresses.
    offset: int
    # The pattern that first showed it: address, walking one, walking zero or random.
    pattern: str
    # What was written and what was read, in hexadecimal.
    expected: str
    found: str


@dataclass(frozen=True, kw_only=True)
class MemoryTest:
    """What the memory test covered and found."""

    tested_bytes: int
    # The memory that was free when the test began.
    free_bytes: int
    # How many patterns were written and read back.
    passes: int
    # How many different words were wrong. None if there were too many to tell apart.
    wrong_words: int | None
    # How many reads were wrong, over all passes. A stuck bit is read wrong many times.
    wrong_reads: int
    # The first few wrong words, by offset.
    places: tuple[WrongWord, ...] = ()
    # How far the GPU's ECC error counters rose. None without ECC.
    corrected_ecc_errors: int | None = None
    uncorrected_ecc_errors: int | None = None


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One test's result on one GPU."""

    # None if the test was skipped, failed or gave an impossible figure, or gave only a bound.
    value: float | None
    unit: str = ""
    # In place of `value`, a lower bound on a rate or an upper bound on a latency. They are given
    # when another process shared the GPU, or the GPU has a faster instruction than the one timed.
    at_least: float | None = None
    at_most: float | None = None
    # The theoretical figure at the rated clock, in `unit`.
    peak: float | None = None
    fraction_of_peak: float | None = None
    # The SM clock, measured inside the kernel.
    sm_clock_mhz: float | None = None
    # Bytes, operations or instructions per clock per SM; for a latency, cycles.
    per_clock: float | None = None
    # `value` over the peak at the measured clock. If it is near 1, any slowness is the clock's.
    fraction_of_limit: float | None = None
    # None where there is nothing to judge the figure against.
    verdict: MeasurementVerdict | None = None
    # Why it got that verdict, or none.
    reason: str | None = None

    # The test's name in words, such as "DRAM read".
    title: str | None = None
    # A file from a later version may name a family that this one lacks.
    family: MeasurementFamily | str | None = None
    # The key of `Gpu.rates` from which its peak is calculated.
    rate_key: str | None = None
    # In a peer-to-peer test, the other GPU's index.
    peer: int | None = None
    # In a peer-to-peer test, whether both GPUs send at once.
    both_ways: bool | None = None
    # How it was measured, in words.
    method: str | None = None
    # False where the GPU has a faster instruction than the one that was timed.
    native: bool = True
    # In a DRAM test, the share of the bytes that L2 can hold, and that may not have reached DRAM.
    cached_fraction: float | None = None
    # How many launches were timed.
    samples: int | None = None
    # The samples' interquartile range over their median.
    spread: float | None = None
    # How long the load ran, warm-up included.
    duration_s: float | None = None
    conditions: Conditions | None = None
    # The points of a sweep or of a sustained load.
    curve: tuple[Mapping[str, int | float | None], ...] = ()
    # Only the memory test has this.
    memory_test: MemoryTest | None = None

    @property
    def estimate(self) -> Estimate | None:
        """`value`, or else the bound that stands in for it."""
        if self.value is not None:
            return Estimate(self.value)
        return between(self.at_least, self.at_most, self.reason)

    def __post_init__(self) -> None:
        if self.curve:
            # A Gpu is frozen, and its measurements must be too.
            object.__setattr__(self, "curve", tuple(map(FrozenMap, self.curve)))
