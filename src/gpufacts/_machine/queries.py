"""How to ask NVML for each field of `GpuState`, and where nvidia-smi prints the same."""

from gpufacts._core.attributes import Query


def _query(key: str, printed_as: str = "number", paths: str = "") -> Query:
    return Query(key, tuple(paths.split()), printed_as)


# The paths are CSV columns, XML paths and `-q` paths, under the names of all drivers. A key of the
# form FieldValues:N asks for the field NVML_FI_DEV_... that has this number.
# fmt: off
STATE_QUERIES = {
    "rows_remapped_uncorrectable": _query("RemappedRows.1", "number", """
        remapped_rows.uncorrectable remapped_rows/remapped_row_unc
        remapped_rows/uncorrectable_error"""),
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
