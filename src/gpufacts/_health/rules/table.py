"""The one table of checks on a GPU.

The sources are NVIDIA's DCGM (72fa3fe), Lepton's gpud (4a8de33), Azure's health checks (0e0a1ac)
and Meta's GCM (1b7bde9).
"""

from collections.abc import Callable
from typing import NamedTuple

from gpufacts._core.findings import HealthAction, Severity
from gpufacts._health.rules import clocks, driver, links, memory
from gpufacts._health.rules.subject import Outcome, Subject

# `assess` puts the GPU in the place of " -i INDEX", in any remedy.
REMEDIES: dict[HealthAction, str] = {
    "reset": "Stop its jobs, then reset the GPU with `sudo nvidia-smi -r -i INDEX`, or reboot.",
    "reboot": "Reboot the machine. If that does not clear it, check the GPU's seating and power.",
    "reseat": "Reboot. If that does not clear it, reseat the GPU and check its slot or baseboard.",
    "return": "Take the GPU out of service, and ask the vendor to replace it.",
}


class Rule(NamedTuple):
    name: str
    title: str
    judge: Callable[[Subject], Outcome]
    # The field of GpuState, or the key of Gpu.attributes, whose absence stops the check.
    reading: str
    severity: Severity
    action: HealthAction
    source: str
    # For an action with no entry in REMEDIES.
    remedy: str = ""


_COOLING = "Check the fans, the air flow and the heat sink."


# fmt: off
RULES = (
    Rule("row_remap", "row remaps", memory.row_remap, source="DCGM, gpud, Azure",
         reading="row_remap_pending", severity="fault", action="reset"),
    Rule("retired_pages", "retired pages", memory.retired_pages, source="DCGM",
         reading="page_retirement_pending", severity="fault", action="reset"),
    Rule("unrepairable_memory", "unrepairable memory", memory.unrepairable_memory, source="DCGM",
         reading="unrepairable_memory", severity="fault", action="return"),
    Rule("sram_threshold", "SRAM errors", memory.sram_threshold, source="DCGM",
         reading="sram_threshold_exceeded", severity="fault", action="return"),
    Rule("uncorrectable_ecc", "uncorrectable ECC", memory.uncorrectable_ecc, source="GCM, DCGM",
         reading="uncorrectable_ecc_errors", severity="fault", action="reset"),
    Rule("repair_pending", "pending repairs", memory.repair_pending, source="NVML",
         reading="channel_repair_pending", severity="fault", action="reset"),
    Rule("corrupt_inforom", "InfoROM checksum", memory.inforom, source="DCGM",
         reading="inforom_valid", severity="warning", action="inspect"),
    Rule("recovery_action", "driver reset requests", driver.recovery_action, source="DCGM",
         reading="recovery_action", severity="fault", action="reset"),
    Rule("fabric", "NVLink fabric", links.fabric, source="DCGM, gpud",
         reading="fabric_state", severity="fault", action="inspect",
         remedy="Check that nvidia-fabricmanager is running and matches the driver's version, "
                "and read its log."),
    Rule("hardware_slowdown", "hardware slowdown", clocks.hardware_slowdown, source="Azure, gpud",
         reading="clock_reasons", severity="fault", action="inspect",
         remedy="Check the power supplies and their cables, and the BMC's event log."),
    Rule("thermal_slowdown", "thermal slowdown", clocks.thermal_slowdown, source="Azure",
         reading="clock_reasons", severity="fault", action="inspect", remedy=_COOLING),
    Rule("temperature", "temperature", clocks.temperature, source="gpud",
         reading="temperature_c", severity="fault", action="inspect", remedy=_COOLING),
    Rule("power_limit", "power limit", clocks.power_limit, source="DCGM",
         reading="default_power_limit_w", severity="warning", action="inspect"),
    Rule("pcie_width", "PCIe width", links.pcie_width, source="DCGM",
         reading="pcie_lanes_current", severity="fault", action="reseat"),
    Rule("nvlinks", "active NVLinks", links.nvlinks, source="DCGM, Azure, gpud",
         reading="nvlinks_active", severity="fault", action="reseat"),
    Rule("pcie_replays", "PCIe replays", links.pcie_replays, source="DCGM",
         reading="pcie_replays", severity="warning", action="reseat"),
    Rule("nvlink_errors", "NVLink errors", links.nvlink_errors, source="DCGM",
         reading="nvlink_crc_errors", severity="fault", action="reseat"),
    Rule("failed_queries", "failed queries", driver.failed_queries, source="NVML",
         reading="errors", severity="fault", action="reboot"),
)
# fmt: on
