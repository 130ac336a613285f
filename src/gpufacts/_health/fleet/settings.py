"""The settings and sizes that GPUs are compared on.

The idle PCIe speed, the free memory and UUIDs are not among them.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from gpufacts._core.gpu import Gpu


class SettingRule(NamedTuple):
    # An attribute of the GPU, or a field that its driver reported.
    key: str
    label: str
    show: Callable[[Any], str] = str
    # Whether only less than the peers have, or than before, is a finding. It also settles a tie.
    more_is_better: bool = False
    # Values this close, as a fraction, are the same.
    tolerance: float = 0.0
    # Whether admins set it differently on the GPUs of one machine.
    varies_by_design: bool = False
    # False for what matters only between two snapshots of one machine.
    between_peers: bool = True
    # Earlier settings that explain a difference in this one, which is then not reported as well.
    follows: tuple[str, ...] = ()
    # The rule of `check` on the same reading. To ignore that rule is to ignore this setting too.
    health_rule: str | None = None

    def same(self, value: Any, other: Any) -> bool:
        if self.tolerance:
            return bool(abs(value - other) <= self.tolerance * max(value, other))
        return bool(value == other)


def _on_off(on: bool) -> str:
    return "on" if on else "off"


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


_MHZ = "{:g} MHz".format

SETTINGS = (
    SettingRule("sm_count", "SM count", more_is_better=True),
    # Driver releases differ by up to 2% in what they keep for themselves.
    SettingRule("nvml_memory_bytes", "memory", _mebibytes, more_is_better=True, tolerance=0.025),
    SettingRule(
        "memory_gib",
        "memory for CUDA",
        "{:.1f} GiB".format,
        more_is_better=True,
        tolerance=0.025,
        follows=("nvml_memory_bytes",),
    ),
    SettingRule("memory_clock_mhz", "memory clock", _MHZ, more_is_better=True, tolerance=0.002),
    SettingRule("memory_bus_bits", "memory bus", "{} bits".format, more_is_better=True),
    SettingRule(
        "memory_bandwidth_gbs",
        "memory bandwidth",
        "{:,.0f} GB/s".format,
        more_is_better=True,
        tolerance=0.002,
        follows=("memory_clock_mhz", "memory_bus_bits"),
    ),
    # Each GeForce card has a maximum of its own.
    SettingRule("max_sm_clock_mhz", "highest SM clock", _MHZ, more_is_better=True, tolerance=0.05),
    SettingRule(
        "sm_clock_mhz",
        "boost clock",
        _MHZ,
        more_is_better=True,
        tolerance=0.1,
        follows=("max_sm_clock_mhz",),
    ),
    SettingRule("ecc_enabled", "ECC", _on_off),
    SettingRule("mig_enabled", "MIG", _on_off, varies_by_design=True),
    SettingRule("mig_slices", "MIG slices", varies_by_design=True),
    SettingRule(
        "power_limit_w",
        "power limit",
        "{:g} W".format,
        more_is_better=True,
        tolerance=0.005,
        health_rule="power_limit",
    ),
    SettingRule(
        "pcie_lanes_current",
        "PCIe width",
        "x{}".format,
        more_is_better=True,
        health_rule="pcie_width",
    ),
    SettingRule("pcie_generation_max", "highest PCIe generation", more_is_better=True),
    SettingRule("nvlinks_active", "active NVLinks", more_is_better=True, health_rule="nvlinks"),
    SettingRule("compute_mode", "compute mode", varies_by_design=True),
    SettingRule("persistence_mode", "persistence mode", _on_off, between_peers=False),
    SettingRule("vbios_version", "video BIOS", between_peers=False),
)
_KEYS = tuple(rule.key for rule in SETTINGS)
# These two are fields of the machine and of the GPU, and are not in `FleetGpu.settings`.
DRIVER = SettingRule("driver_version", "driver")
MODEL = SettingRule("model", "model")


def settings_of(gpu: Gpu, mig_slices: Sequence[Gpu]) -> dict[str, Hashable]:
    """What was observed. A figure that the catalogue filled in says nothing of this GPU."""
    settings = {}
    attributes, evidence = gpu.attributes, gpu.evidence
    for key in _KEYS:
        value = attributes.get(key)
        if value is None and key in evidence and evidence[key].kind == "reported":
            value = getattr(gpu, key, None)
        if value is not None:
            settings[key] = value
    if "memory_clock_mhz" in settings and gpu.memory_bandwidth_gbs:
        settings["memory_bandwidth_gbs"] = gpu.memory_bandwidth_gbs
    if gpu.index is None and "nvml_memory_bytes" in settings:
        # That is NVML's figure again, which includes the driver's reserve.
        settings.pop("memory_gib", None)
    if profiles := sorted(Counter(str(part.mig_profile) for part in mig_slices).items()):
        settings["mig_slices"] = " + ".join(f"{count} x {profile}" for profile, count in profiles)
    return settings
