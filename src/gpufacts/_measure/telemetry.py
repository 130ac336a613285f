"""The clocks, power, temperature and PCIe link of a GPU while it is measured."""

import os
import sys
from pathlib import Path

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Conditions
from gpufacts._core.pcie import pcie_gbs, pcie_generation
from gpufacts._machine.probe.nvml import NvmlDevice
from gpufacts._machine.probe.replies import system_path
from gpufacts._machine.probe.sysfs import is_wsl
from gpufacts._machine.state import ClockReason

# The bits of nvmlClocksEventReasons. Recent drivers no longer set the one for a clock setting.
_SLOWDOWNS = {
    "clock_setting": 0x2,
    "power_cap": 0x4,
    "hardware": ClockReason.HARDWARE,
    "sync_boost": 0x10,
    "thermal": ClockReason.SOFTWARE_THERMAL | ClockReason.HARDWARE_THERMAL,
    "power_brake": ClockReason.POWER_BRAKE,
    "display": 0x100,
    "board_limit": 0x200,
    "reliability": 0x400,
}
# From this utilization on, a GPU counts as running other work.
BUSY_PERCENT = 10
# These numbers are from nvml.h.
_GPU_SENSOR, _MEMORY_CLOCK = 0, 2
_WDDM, _MCDM = 0, 2
_CORRECTED, _UNCORRECTED, _SINCE_DRIVER_LOAD = 0, 1, 0


def slowest_uplink_gbs(pci_address: str) -> float | None:
    """The best rate of the slowest link above the GPU's own. None if it is behind no switch."""
    gpu = Path(system_path(f"sys/bus/pci/devices/{pci_address}")).resolve()
    # From the CPU down, these are the root port, then each switch's upstream and downstream port.
    ports = [folder for folder in reversed(gpu.parents) if (folder / "max_link_speed").exists()]
    try:
        # The last port leads to the GPU. The others pair up as the two ends of a link.
        links = zip(ports[:-1:2], ports[1::2], strict=True)
        return min(map(_link_gbs, links)) or None
    except (OSError, ValueError):
        return None


def _link_gbs(ends: tuple[Path, Path]) -> float:
    """The best rate that both ends allow, or 0 if a speed is not known."""
    generation = min(pcie_generation((end / "max_link_speed").read_text()) or 0 for end in ends)
    lanes = min(int((end / "max_link_width").read_text()) for end in ends)
    return pcie_gbs(generation, lanes)


class Telemetry:
    """Create it before this process has a context, so that `busy_percent` is others' work."""

    def __init__(self, gpu: Gpu) -> None:
        self._get = NvmlDevice(gpu.pci_address, gpu.uuid).get
        self.busy_percent: float | None = self._get("UtilizationRates.gpu")
        self._uplink_gbs = slowest_uplink_gbs(gpu.pci_address) if gpu.pci_address else None
        # A MIG slice has its own processes, and those of the other slices do not touch it.
        self._get_own = NvmlDevice(None, gpu.uuid).get if gpu.parent else self._get
        model = self._get("DriverModel.0")
        self._is_wddm = model == _WDDM
        # Windows can back an allocation with system memory, unless the GPU is in TCC mode.
        self.memory_may_be_paged = (
            model in (_WDDM, _MCDM)
            or is_wsl()
            or (sys.platform == "win32" and not gpu.attributes.get("tcc_driver"))
        )

    def other_processes(self) -> int | None:
        """How many processes compute on the GPU besides this one, which must have a context."""
        # Windows lists every desktop program as a compute process, so there the list says nothing.
        if self._is_wddm:
            return None
        # They are counted and not matched by ID, since a container gets the host's IDs. The first
        # list may show all of MPS's clients as their one server.
        lists = map(self._get_own, ("ComputeRunningProcesses", "MPSComputeRunningProcesses"))
        return max((len(processes) - 1 for processes in lists if processes), default=None)

    def conditions(self) -> Conditions:
        reasons = self._get("CurrentClocksEventReasons") or 0
        return Conditions(
            slowdowns=tuple(name for name, mask in _SLOWDOWNS.items() if reasons & mask),
            temperature_c=self._get(f"Temperature:{_GPU_SENSOR}"),
            memory_clock_mhz=self._get(f"ClockInfo:{_MEMORY_CLOCK}") or None,
            power_limit_w=self._watts("EnforcedPowerLimit"),
            default_power_limit_w=self._watts("PowerManagementDefaultLimit"),
            other_processes=self.other_processes(),
            busy_percent=self.busy_percent,
            pcie_generation=self._get("CurrPcieLinkGeneration") or None,
            pcie_lanes=self._get("CurrPcieLinkWidth") or None,
            max_pcie_generation=self._get("MaxPcieLinkGeneration") or None,
            max_pcie_lanes=self._get("MaxPcieLinkWidth") or None,
            pcie_uplink_gbs=self._uplink_gbs,
        )

    def power_w(self) -> float | None:
        return self._watts("PowerUsage")

    def ecc_errors(self) -> list[int | None]:
        """The counts of corrected and of uncorrected errors."""
        kinds = (_CORRECTED, _UNCORRECTED)
        return [self._get(f"TotalEccErrors:{kind}:{_SINCE_DRIVER_LOAD}") for kind in kinds]

    def bind_to_nearest_cpus(self) -> None:
        """Keep this thread, and so the memory that it pins, on the GPU's NUMA node."""
        words = self._get(f"CpuAffinity:{(os.cpu_count() or 1) // 64 + 1}")
        if words is not None and hasattr(os, "sched_setaffinity"):
            mask = sum(word << 64 * n for n, word in enumerate(words))
            if near := {cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1}:
                os.sched_setaffinity(0, near)

    def _watts(self, key: str) -> float | None:
        milliwatts = self._get(key)
        return milliwatts / 1000 if milliwatts else None
