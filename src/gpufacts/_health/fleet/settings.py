"""What is compared across a fleet: each GPU's settings and its measured figures.

The idle PCIe speed, the free memory and UUIDs are not among them.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import FAILING_VERDICTS
from gpufacts._machine.result import Machine
from gpufacts._measure.families import family_of
from gpufacts._measure.limits import link_kind
from gpufacts._measure.verdict import LATENCY_UNITS, judge_saved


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
    """What was observed. A figure that the catalog filled in says nothing of this GPU."""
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


class ComparedTest(NamedTuple):
    """What was measured. Two figures are compared only if all of this is the same."""

    # The GPU's model, or its MIG slice's.
    model: str
    # As in `Gpu.measurements`.
    key: str
    unit: str
    # Its kind, such as dram or tensor.
    family: str | None
    # False where the GPU has a faster instruction than the one that was timed.
    native: bool
    # What a peer copy went over, such as NV18 or PIX.
    link: str | None

    @property
    def name(self) -> str:
        """The key, and the instruction where the GPU has a faster one."""
        return self.key if self.native else f"{self.key} by mma.sync"

    @property
    def is_latency(self) -> bool:
        """Whether less is better."""
        return self.unit in LATENCY_UNITS

    @property
    def margin(self) -> float:
        """How much worse than its peers' a figure may be, as a fraction."""
        return family_of("latency" if self.is_latency else self.family).fleet_margin or 0

    def threshold(self, usual: float) -> float:
        """The worst figure that is still within the margin of the usual one."""
        return usual * (1 + self.margin if self.is_latency else 1 - self.margin)

    def is_worse(self, value: float, than: float) -> bool:
        """Whether it is a lower rate, or a higher latency."""
        return value > than if self.is_latency else value < than

    def show(self, value: float) -> str:
        """The figure with its unit."""
        return figure_text(value, self.unit)


class GpuFigures(NamedTuple):
    """All that a fleet keeps of one GPU's measurements. A large fleet has millions."""

    # The figures that can be compared, and their shares of the theoretical peak.
    values: dict[ComparedTest, float]
    fractions_of_peak: dict[ComparedTest, float]
    # The reason for each test that is low, invalid or failed.
    failures: dict[ComparedTest, str]
    # The tests that `measure` called neither healthy nor low.
    inconclusive: list[ComparedTest]

    @property
    def is_measured(self) -> bool:
        """Whether it has figures, and lost none to another process that shared the GPU."""
        was_shared = any(test.margin and test not in self.values for test in self.inconclusive)
        return bool(self.values) and not was_shared


# Sharing the keys halves both the memory and the time to pass them between processes.
_shared_test = lru_cache(maxsize=4096)(ComparedTest)


def figures_of(machine: Machine, parts: list[Gpu]) -> GpuFigures:
    """`parts` are one GPU and its MIG slices."""
    figures = GpuFigures(values={}, fractions_of_peak={}, failures={}, inconclusive=[])
    for gpu in (part for part in parts if part.measurements):
        model = model_of(gpu)
        links = [link for link in machine.links if link.source == gpu.index]
        for key, saved in gpu.measurements.items():
            measured = judge_saved(gpu, key, saved, links)
            link = None if measured.peer is None else link_kind(gpu, measured, links)
            test = _shared_test(model, key, measured.unit, measured.family, measured.native, link)
            value = measured.value
            if measured.verdict in FAILING_VERDICTS:
                figures.failures[test] = measured.reason or str(measured.verdict)
            elif measured.verdict == "inconclusive":
                figures.inconclusive.append(test)
            # Peers run the same instruction, so it compares even where a faster one exists.
            elif value is None and not measured.native:
                value = measured.at_least
            if value is not None and family_of(measured.family).fleet_margin:
                figures.values[test] = value
                if measured.peak and measured.native:
                    figures.fractions_of_peak[test] = value / measured.peak
    return figures


def model_of(gpu: Gpu) -> str:
    # Drivers before 465 leave the maker's name out.
    return gpu.name.removeprefix("NVIDIA ")


def figure_text(value: float, unit: str = "") -> str:
    digits = f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return f"{digits} {unit}".rstrip()
