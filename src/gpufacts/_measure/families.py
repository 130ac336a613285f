"""The families of tests: what each measures, its bar, and the causes of a low figure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Conditions, Measurement, MeasurementVerdict
from gpufacts._core.pcie import pcie_gbs
from gpufacts._machine.result import Link
from gpufacts._measure import limits
from gpufacts._measure.limits import best_pcie_link, is_integrated


class Judgement(NamedTuple):
    verdict: MeasurementVerdict | None
    reason: str | None = None
    # Whether the GPU can do better than the figure, which is then only a bound.
    is_limit: bool = False


HEALTHY = Judgement("healthy")

# These are shares of the rated clock.
_SLOW_CLOCK, _SLOW_CLOCK_WITH_A_FAULT = 0.85, 0.95
# This is a share of the base clock, or of half the rated clock if that is less.
_STUCK_CLOCK = 0.75
# No server that takes these GPUs has an older slot.
_OLDEST_SLOT_GENERATION = 3

# The next three tables are keyed by `Conditions.slowdowns`.
_FAULTS = {
    "thermal": "thermal slowdown",
    "power_brake": "the power brake, a signal from the power supply or the chassis",
    "hardware": "hardware slowdown, from heat or the power supply",
}
_SETTINGS = {
    "clock_setting": "a clock setting",
    "sync_boost": "sync boost, which ties it to the slowest GPU of its group",
    "display": "the display clock setting",
}
# A healthy GPU reports these too, at the top of its range.
_POLICIES = {
    "board_limit": "the board limit policy",
    "reliability": "the reliability policy",
}


def check_nothing(gpu: Gpu, measured: Measurement, conditions: Conditions) -> Judgement:
    return HEALTHY


def check_memory_clock(gpu: Gpu, measured: Measurement, conditions: Conditions) -> Judgement:
    now_mhz, rated_mhz = conditions.memory_clock_mhz, gpu.memory_clock_mhz
    if not (now_mhz and rated_mhz and measured.fraction_of_peak) or is_integrated(gpu):
        return HEALTHY
    # The driver may have been asked too early, so the bandwidth must be as low as the clock.
    if measured.fraction_of_peak <= now_mhz / rated_mhz < _SLOW_CLOCK:
        return Judgement("low", f"the memory runs at {now_mhz:.0f} of {rated_mhz:.0f} MHz")
    return HEALTHY


def check_sm_clock(gpu: Gpu, measured: Measurement, conditions: Conditions) -> Judgement:
    """Reaching the default power limit is normal, at any clock. Other slowdowns are not."""
    is_tensor = (measured.rate_key or "").startswith("tensor_")
    rated_mhz = (is_tensor and gpu.tensor_clock_mhz) or gpu.sm_clock_mhz
    now_mhz = measured.sm_clock_mhz
    if not (rated_mhz and now_mhz) or is_integrated(gpu):
        return HEALTHY
    share = now_mhz / rated_mhz
    if share < _SLOW_CLOCK_WITH_A_FAULT and (fault := _reported(_FAULTS, conditions)):
        return Judgement("low", f"the clock is throttled by {fault}")
    if share >= _SLOW_CLOCK:
        if lowered := _lowered_power(conditions):
            return Judgement("inconclusive", f"{lowered} will slow a long, heavy load")
        return HEALTHY
    if setting := _setting(conditions):
        return Judgement("low", f"the clock is throttled by {setting}")
    stuck_mhz = min(gpu.base_clock_mhz or rated_mhz, rated_mhz / 2) * _STUCK_CLOCK
    if "power_cap" in conditions.slowdowns and now_mhz >= stuck_mhz / 2:
        if now_mhz < stuck_mhz:
            return Judgement("inconclusive", "the power limit holds the clock unusually low")
        return Judgement("healthy", "the clock is throttled by the power limit, as is normal")
    if policy := _reported(_POLICIES, conditions):
        reason = f"the clock is throttled by {policy}"
        return Judgement("low" if now_mhz < stuck_mhz else "inconclusive", reason)
    if now_mhz < stuck_mhz:
        return Judgement("low", f"the clock is stuck or locked far below {rated_mhz:.0f} MHz")
    if is_tensor or measured.family == "sustained":
        # Heavy work lowers the clock in ways that the driver does not always report.
        return HEALTHY
    return Judgement(
        "inconclusive",
        "the clock is below its rating, and the driver gives no reason; it may be locked "
        "(`nvidia-smi -rgc` unlocks it)",
    )


def check_pcie_link(gpu: Gpu, measured: Measurement, conditions: Conditions) -> Judgement:
    best = best_pcie_link(gpu, conditions)
    generation, lanes = conditions.pcie_generation, conditions.pcie_lanes
    # A copy that beats the reported link shows that the link was asleep when it was asked.
    if not (best and generation and lanes) or (measured.value or 0) > pcie_gbs(generation, lanes):
        return HEALTHY
    best_generation, best_lanes = best
    is_datacenter = gpu.segment == "datacenter"
    is_socketed = (gpu.form_factor or "").startswith("SXM")
    # Boards share lanes out on purpose, but a server gives a card at least half of its own.
    card_lanes = gpu.pcie_lanes or best_lanes
    if is_datacenter and lanes < (card_lanes if is_socketed else card_lanes / 2):
        link = f"Gen{generation} x{lanes} where Gen{best_generation} x{card_lanes}"
        return Judgement("low", f"a narrow PCIe link: {link} is possible")
    if generation >= best_generation and lanes >= best_lanes:
        return HEALTHY
    how = "narrow" if lanes < best_lanes else "slow"
    link = f"Gen{generation} x{lanes} where Gen{best_generation} x{best_lanes}"
    # In a virtual machine the driver cannot see that the slot is older than the card.
    oldest = best_generation - 1 if is_socketed else min(best_generation, _OLDEST_SLOT_GENERATION)
    if is_datacenter and generation < oldest:
        return Judgement("low", f"a {how} PCIe link: {link} is possible")
    return Judgement("inconclusive", f"a {how} PCIe link: {link} is possible, if the slot allows")


def slowdown_cause(conditions: Conditions) -> str | None:
    """The fault or the setting that holds the GPU back, if the driver shows one."""
    return _reported(_FAULTS, conditions) or _setting(conditions)


def _reported(causes: dict[str, str], conditions: Conditions) -> str | None:
    return next((text for name, text in causes.items() if name in conditions.slowdowns), None)


def _setting(conditions: Conditions) -> str | None:
    setting = None if "power_cap" in conditions.slowdowns else _reported(_SETTINGS, conditions)
    # The driver is asked once, and between two bursts it may not show that the limit was reached.
    return setting or _lowered_power(conditions)


def _lowered_power(conditions: Conditions) -> str | None:
    limit_w, default_w = conditions.power_limit_w, conditions.default_power_limit_w
    if limit_w and default_w and round(limit_w) < round(default_w):
        return f"a power limit lowered to {limit_w:.0f} of {default_w:.0f} W"
    return None


class Band(NamedTuple):
    """Shares of the limit. A figure is healthy from the first, and low under the second."""

    healthy: float
    low: float = 0.0
    # Whether healthy GPUs are known to reach `healthy` with these kernels. If so, a figure between
    # the two shares is inconclusive. If not, it is left unjudged.
    is_proven: bool = True


@dataclass(frozen=True, kw_only=True)
class Family:
    # Its heading in the table. None for tests that are shown in a form of their own.
    heading: str | None
    unit: str
    find_limits: Callable[[Gpu, Measurement, Sequence[Link]], limits.RateLimits] = limits.no_limits
    # The first band whose condition the GPU meets applies. With none, the family is not judged.
    bands: tuple[tuple[Callable[[Gpu], bool], Band], ...] = ()
    # What to say of a figure under its band.
    shortfall: str = "below the peak for the measured clock"
    check: Callable[[Gpu, Measurement, Conditions], Judgement] = check_nothing
    # Whether the work is done inside the SMs, so that an amount per clock per SM makes sense.
    is_per_sm: bool = True
    # How much worse than its group's median a figure may be. Healthy GPUs of one model differ by 5%
    # or more under a tensor load. None for a figure that is not a speed.
    fleet_margin: float | None = 0.10

    def band(self, gpu: Gpu) -> Band | None:
        return next((band for applies, band in self.bands if applies(gpu)), None)

    @cached_property
    def highest_low_mark(self) -> float:
        """No GPU is low at this share of its peak."""
        return max((band.low for _, band in self.bands), default=0)


def _any_gpu(gpu: Gpu) -> bool:
    return True


def _is_hopper(gpu: Gpu) -> bool:
    """The kernels were tuned on it. A product that the catalog lacks may be cut down."""
    is_known = bool(gpu.product or gpu.candidates) and not limits.is_slice(gpu)
    return is_known and gpu.compute_capability == (9, 0)


def _is_full_hopper_module(gpu: Gpu) -> bool:
    """A card in a slot has too little power to stream random data at full speed."""
    return _is_hopper(gpu) and gpu.sm_count == 132 and gpu.form_factor != "PCIe"


_OTHER_DRAM = (
    (limits.has_hbm, Band(healthy=0.75, low=0.55, is_proven=False)),
    # ECC takes its share of GDDR's bandwidth.
    (_any_gpu, Band(healthy=0.65, low=0.45, is_proven=False)),
)
_OTHER_SMS = (_any_gpu, Band(healthy=0.80, is_proven=False))
_DRAM = Family(
    heading="Bandwidth",
    unit="GB/s",
    find_limits=limits.dram_limits,
    bands=((_is_full_hopper_module, Band(healthy=0.88, low=0.80)), *_OTHER_DRAM),
    shortfall="below the theoretical memory bandwidth",
    check=check_memory_clock,
    is_per_sm=False,
)
_FMA = Family(
    heading="CUDA cores",
    unit="TFLOP/s",
    find_limits=limits.arithmetic_limits,
    bands=((_is_hopper, Band(healthy=0.95, low=0.90)), _OTHER_SMS),
    check=check_sm_clock,
)
_TENSOR = replace(
    _FMA,
    heading="Tensor cores (dense MMA loop on random data, in short bursts)",
    bands=((_is_hopper, Band(healthy=0.93, low=0.85)), _OTHER_SMS),
)
# Copies also depend on the host's memory, and on which socket the process ran on.
_COPY = Family(
    heading="Copies over PCIe and NVLink", unit="GB/s", is_per_sm=False, fleet_margin=0.20
)
# The pass marks of Azure/azurehpc-health-checks for one-way copies, over the links' rate.
_A100_PEER_BAND = Band(healthy=235 / 300, low=235 / 300)
_H100_PEER_BAND = Band(healthy=335 / 450, low=335 / 450)
# None is published for other GPUs or for two-way copies, which are low only under this.
LOW_WITH_NO_PEER_MARK = 0.55

# The order is that of the table that `measure` prints.
FAMILIES: Mapping[str, Family] = {
    "dram": _DRAM,
    "dram_mixed": replace(
        _DRAM, bands=((_is_full_hopper_module, Band(healthy=0.83, low=0.75)), *_OTHER_DRAM)
    ),
    "l2": Family(heading="Bandwidth", unit="GB/s", find_limits=limits.l2_limits),
    "on_chip": replace(_FMA, heading="Bandwidth", unit="GB/s", find_limits=limits.l1_limits),
    "latency": Family(heading="Latency", unit="ns", fleet_margin=0.15),
    "fma": _FMA,
    "issue": replace(_FMA, unit="GIPS", find_limits=limits.issue_limits),
    "tensor": _TENSOR,
    "sustained": replace(_TENSOR, heading="Sustained load (second half of the run)"),
    "gemm": Family(
        heading="PyTorch matmul (random data, in short bursts)",
        unit="TFLOP/s",
        find_limits=limits.arithmetic_limits,
    ),
    "host": replace(
        _COPY,
        find_limits=limits.host_limits,
        # A slow copy over a healthy link is usually the host's doing, so it is never low by itself.
        bands=((_any_gpu, Band(healthy=0.60)),),
        shortfall="well below the PCIe link's rate: look at the host's memory, the NUMA placement "
        "and any switch in between",
        check=check_pcie_link,
    ),
    "peer": replace(
        _COPY,
        find_limits=limits.peer_limits,
        bands=(
            (lambda gpu: gpu.compute_capability == (8, 0), _A100_PEER_BAND),
            (lambda gpu: gpu.compute_capability == (9, 0), _H100_PEER_BAND),
            (_any_gpu, _H100_PEER_BAND._replace(low=LOW_WITH_NO_PEER_MARK)),
        ),
        shortfall="below the expected NVLink bandwidth between the two GPUs",
    ),
    "sweep": Family(heading=None, unit="GB/s", is_per_sm=False),
    "memtest": Family(heading=None, unit="GiB", fleet_margin=None),
}
_UNKNOWN = Family(heading="Other", unit="", is_per_sm=False)


def family_of(name: str | None) -> Family:
    """A file from a later version may name a family that this one lacks."""
    return FAMILIES.get(name or "", _UNKNOWN)
