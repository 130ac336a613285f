"""What changes on a GPU while it runs. `Gpu` holds what does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

from gpufacts._core.driver_errors import NVML_FAILURES
from gpufacts._core.frozen import EMPTY, FrozenMap
from gpufacts._machine.queries import LINK_COUNTERS

# nvidia-smi's table prints this for a value that it could not read, and gives no error code.
ERR = "ERR!"
# The errors of a GPU that should have answered.
READ_FAILURES = (*NVML_FAILURES, ERR)


class ClockReason(IntEnum):
    """The bits of nvmlClocksEventReasons that mean a fault."""

    HARDWARE = 0x8
    SOFTWARE_THERMAL = 0x20
    HARDWARE_THERMAL = 0x40
    POWER_BRAKE = 0x80


# Where each part of the fabric's health mask starts, by nvidia-smi's name for it.
FABRIC_MASK_SHIFTS = {
    "bandwidth": 0,
    "route_recovery_in_progress": 2,
    "route_unhealthy": 4,
    "access_timeout_recovery": 6,
    "incorrect_configuration": 8,
}


@dataclass(frozen=True, kw_only=True)
class GpuState:
    """One physical GPU's error counts, flags and temperatures. An unread field is None."""

    # The GPU's index in nvidia-smi, which is its `attributes["nvml_index"]`.
    gpu_index: int
    # False if saved output gave no index, so that `gpu_index` only tells its GPUs apart.
    has_index: bool = True

    # Rows of memory that spares replace after an uncorrectable error, from Ampere on.
    rows_remapped_uncorrectable: int | None = None
    row_remap_pending: bool | None = None
    row_remap_failed: bool | None = None
    # Pages that a GPU before Ampere has stopped using, after repeated single-bit errors.
    pages_retired_single_bit: int | None = None
    pages_retired_double_bit: int | None = None
    page_retirement_pending: bool | None = None
    # The total since the last reset. The next two count those in SRAM.
    uncorrectable_ecc_errors: int | None = None
    sram_parity_errors: int | None = None
    sram_double_bit_errors: int | None = None
    # Whether its lifetime count of SRAM errors qualifies it for a return.
    sram_threshold_exceeded: bool | None = None
    # Whether a spare will replace a memory channel at the next reset.
    channel_repair_pending: bool | None = None
    # The same for a TPC, which is a pair of SMs.
    tpc_repair_pending: bool | None = None
    unrepairable_memory: bool | None = None
    # Whether the flash memory that records its errors passes its checksum.
    inforom_valid: bool | None = None

    # An nvmlDeviceGpuRecoveryAction_t, in which 0 is none. Older drivers have the next two flags.
    recovery_action: int | None = None
    reset_required: bool | None = None
    drain_and_reset_recommended: bool | None = None

    # This and the next three are from nvmlGpuFabricInfo_t. State 3 with status 0 is up.
    fabric_state: int | None = None
    fabric_status: int | None = None
    fabric_health_summary: int | None = None
    fabric_health_mask: int | None = None

    # The bits of nvmlClocksEventReasons that are set.
    clock_reasons: int | None = None
    # The bits that were reported at all, whether set or not.
    known_clock_reasons: int | None = None

    fan_speed_percent: int | None = None
    power_draw_mw: int | None = None
    temperature_c: int | None = None
    # Where the card slows down in hardware.
    slowdown_temperature_c: int | None = None
    # The card's highest temperature for normal work.
    max_temperature_c: int | None = None
    # The degrees left below that maximum, which nvidia-smi calls T.Limit.
    temperature_margin_c: int | None = None
    # The margin at which the card slows down in hardware, such as -2.
    slowdown_margin_c: int | None = None
    memory_temperature_c: int | None = None
    max_memory_temperature_c: int | None = None

    # This and the next three count since the last reset. NVLink's are sums over the active links.
    pcie_replays: int | None = None
    nvlink_crc_errors: int | None = None
    nvlink_replays: int | None = None
    nvlink_recoveries: int | None = None
    # How many of those recoveries failed, from Blackwell on.
    nvlink_failed_recoveries: int | None = None
    # Those five counts in an earlier sample, by field name.
    earlier_counts: Mapping[str, int] = field(default=EMPTY, hash=False)
    # How long before this sample that one was taken.
    interval_s: float | None = None

    # The NVLinks that have had a recovery, by number. Only `nvidia-smi nvlink -e` tells this.
    nvlinks_recovered: tuple[int, ...] = ()

    # The driver's error for each field that it refused.
    errors: Mapping[str, int | str] = field(default=EMPTY, hash=False)

    def after(self, earlier: "GpuState", interval_s: float) -> "GpuState":
        """This state, with the link counters of a sample taken `interval_s` before it."""
        counts = {name: n for name in LINK_COUNTERS if (n := getattr(earlier, name)) is not None}
        return replace(self, earlier_counts=FrozenMap(counts), interval_s=interval_s)
