"""The health state of a GPU, and the NVML queries that it is read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

from gpufacts._core.attributes import Query
from gpufacts._core.driver_errors import NVML_FAILURES
from gpufacts._core.frozen import FrozenMap, empty_map

# nvidia-smi's table prints this for a value that it could not read, and gives no error code.
ERR = "ERR!"
# The errors of a GPU that should have answered.
READ_FAILURES = (*NVML_FAILURES, ERR)


def _query(key: str, printed_as: str = "number", paths: str = "") -> Query:
    return Query(key, tuple(paths.split()), printed_as)


# The paths are CSV columns, XML paths and `-q` paths, under the names of all drivers. A key of the
# form FieldValues:N asks for the field NVML_FI_DEV_... that has this number.
# fmt: off
STATE_QUERIES = {
    "rows_remapped_uncorrectable": _query("RemappedRows.1", "number", """
        remapped_rows.uncorrectable remapped_rows/remapped_row_unc
        remapped_rows/uncorrectable_error"""),
    "rows_remapped_correctable": _query("RemappedRows.0", "number", """
        remapped_rows.correctable remapped_rows/remapped_row_corr
        remapped_rows/correctable_error"""),
    "row_remap_pending": _query("RemappedRows.2", "flag", """
        remapped_rows.pending remapped_rows/remapped_row_pending remapped_rows/pending"""),
    "row_remap_failed": _query("RemappedRows.3", "flag", """
        remapped_rows.failure remapped_rows/remapped_row_failure
        remapped_rows/remapping_failure_occurred"""),
    "pages_retired_single_bit": _query("RetiredPages:0", "number", """
        retired_pages.single_bit_ecc.count retired_pages/single_bit_ecc
        retired_pages/multiple_single_bit_retirement/retired_count"""),
    "pages_retired_double_bit": _query("RetiredPages:1", "number", """
        retired_pages.double_bit.count retired_pages/double_bit_ecc
        retired_pages/double_bit_retirement/retired_count"""),
    "page_retirement_pending": _query("RetiredPagesPendingStatus", "flag", """
        retired_pages.pending retired_pages/pending retired_pages/pending_retirement
        retired_pages/pending_blacklist retired_pages/pending_page_blacklist"""),
    "uncorrectable_ecc_errors": _query("TotalEccErrors:1:0", "number", """
        ecc.errors.uncorrected.volatile.total ecc_errors/volatile/double_bit/total"""),
    "correctable_ecc_errors": _query("TotalEccErrors:0:0", "number", """
        ecc.errors.corrected.volatile.total ecc_errors/volatile/single_bit/total"""),
    "sram_parity_errors": _query("SramEccErrorStatus.volatileUncParity"),
    "sram_double_bit_errors": _query("SramEccErrorStatus.volatileUncSecDed"),
    "sram_threshold_exceeded": _query("SramEccErrorStatus.bThresholdExceeded", "flag", """
        ecc.errors.uncorrected.aggregate.sram.thresholdexceeded
        ecc_errors/aggregate/sram_threshold_exceeded"""),
    "channel_repair_pending": _query("RepairStatus.0", "flag", "ecc_errors/channel_repair_pending"),
    "tpc_repair_pending": _query("RepairStatus.1", "flag", "ecc_errors/tpc_repair_pending"),
    "unrepairable_memory": _query("UnrepairableMemoryFlag_v1", "flag", """
        ecc_errors/unrepairable_memory"""),

    "recovery_action": _query("FieldValues:230", "word", "gpu_recovery_action"),
    "reset_required": _query("FieldValues:226", "flag", """
        reset_status.reset_required gpu_reset_status/reset_required"""),
    "drain_and_reset_recommended": _query("FieldValues:227", "flag", """
        reset_status.drain_and_reset_recommended gpu_reset_status/drain_and_reset_recommended"""),

    "fabric_state": _query("GpuFabricInfo.state", "word", "fabric.state fabric/state"),
    "fabric_status": _query("GpuFabricInfo.status", "word", "fabric.status fabric/status"),
    "fabric_health_summary": _query("GpuFabricInfo.healthSummary", "word", """
        fabric.health.summary fabric/health/summary"""),
    "fabric_health_mask": _query("GpuFabricInfo.healthMask"),

    "clock_reasons": _query("CurrentClocksEventReasons"),
    "known_clock_reasons": _query("SupportedClocksEventReasons"),
    "fan_speed_percent": _query("FanSpeed", "number", "fan.speed fan_speed"),
    "power_draw_mw": _query("PowerUsage", "W", """
        power.draw gpu_power_readings/instant_power_draw gpu_power_readings/instantaneous_power_draw
        gpu_power_readings/power_draw power_readings/power_draw"""),

    "temperature_c": _query("Temperature:0", "C", """
        temperature.gpu temperature/gpu_temp temperature/gpu_current_temp"""),
    "slowdown_temperature_c": _query("TemperatureThreshold:1", "C", """
        temperature/gpu_temp_slow_threshold temperature/gpu_slowdown_temp"""),
    "max_temperature_c": _query("TemperatureThreshold:3", "C", """
        temperature/gpu_temp_max_gpu_threshold temperature/gpu_max_operating_temp"""),
    "temperature_margin_c": _query("MarginTemperature", "C", """
        temperature.gpu.tlimit temperature/gpu_temp_tlimit temperature/gpu_t.limit_temp
        temperature/gpu_current_t.limit_temp"""),
    "slowdown_margin_c": _query("FieldValues:194", "C", """
        temperature/gpu_temp_slow_tlimit_threshold temperature/gpu_slowdown_t.limit_temp
        temperature/gpu_slowdown_t.limit_temp_specification"""),
    "memory_temperature_c": _query("FieldValues:82", "C", """
        temperature.memory temperature/memory_temp temperature/memory_current_temp"""),
    "max_memory_temperature_c": _query("TemperatureThreshold:2", "C", """
        temperature/gpu_temp_max_mem_threshold temperature/memory_max_operating_temp"""),

    "pcie_replays": _query("PcieReplayCounter", "number", """
        pci/replay_counter pci/replays_since_reset"""),
    "nvlink_crc_errors": _query("NvLinkErrors.crc", "number", "nvlink/crc"),
    "nvlink_replays": _query("NvLinkErrors.replay", "number", "nvlink/replay"),
    "nvlink_recoveries": _query("NvLinkErrors.recovery", "number", "nvlink/recovery"),
    "nvlink_failed_recoveries": _query("NvLinkErrors.failed_recovery", "number", """
        nvlink/failed_recovery"""),
    # This is by far the slowest call, so it comes last.
    "inforom_valid": _query("InforomValid", "word", "inforom.checksum_validation"),
}
# fmt: on

# These only grow, so it takes two samples to judge them.
LINK_COUNTERS = (
    "pcie_replays",
    "nvlink_crc_errors",
    "nvlink_replays",
    "nvlink_recoveries",
    "nvlink_failed_recoveries",
)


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

    # Memory rows replaced by spares after an uncorrectable error, on Ampere and later.
    rows_remapped_uncorrectable: int | None = None
    # Those replaced after repeated correctable errors.
    rows_remapped_correctable: int | None = None
    row_remap_pending: bool | None = None
    row_remap_failed: bool | None = None
    # Pages that a GPU before Ampere has stopped using, after repeated single-bit errors.
    pages_retired_single_bit: int | None = None
    pages_retired_double_bit: int | None = None
    page_retirement_pending: bool | None = None
    # The errors that ECC has corrected since the last reset. No rule judges them.
    correctable_ecc_errors: int | None = None
    # Uncorrectable ECC errors since the last reset. The next two count those in SRAM.
    uncorrectable_ecc_errors: int | None = None
    sram_parity_errors: int | None = None
    sram_double_bit_errors: int | None = None
    # Whether its lifetime count of SRAM errors qualifies the GPU for a return (RMA).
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
    # The temperature at which the hardware throttles the clocks.
    slowdown_temperature_c: int | None = None
    # The card's highest temperature for normal work.
    max_temperature_c: int | None = None
    # The degrees left below that maximum, which nvidia-smi calls T.Limit.
    temperature_margin_c: int | None = None
    # The margin at which the hardware throttles the clocks, such as -2.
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
    earlier_counts: Mapping[str, int] = field(default_factory=empty_map, hash=False)
    # How long before this sample that one was taken.
    interval_s: float | None = None

    # The NVLinks that have had a recovery, by number. Only `nvidia-smi nvlink -e` tells this.
    nvlinks_recovered: tuple[int, ...] = ()

    # The driver's error for each field that it refused.
    errors: Mapping[str, int | str] = field(default_factory=empty_map, hash=False)

    def after(self, earlier: "GpuState", interval_s: float) -> "GpuState":
        """Return this state with the link counters of a sample taken `interval_s` before it."""
        counts = {name: n for name in LINK_COUNTERS if (n := getattr(earlier, name)) is not None}
        return replace(self, earlier_counts=FrozenMap(counts), interval_s=interval_s)
