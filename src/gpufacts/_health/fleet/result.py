"""What `fleet` returns."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpufacts._core.findings import Finding, UncheckedRule
from gpufacts._health.fleet.machines import FleetGpu, FleetMachine
from gpufacts._health.fleet.settings import ComparedTest
from gpufacts._health.result import UnreadableFile
from gpufacts._render.result import Result, views_in
from gpufacts._targets.result import Targets


class SettingValue(NamedTuple):
    """One value of a setting within a group."""

    # The value with its unit.
    text: str
    # How many GPUs have it; for the driver, how many machines.
    total: int
    # Whether a finding names this value.
    odd: bool


class SettingTally(NamedTuple):
    """The values that one setting has within a group."""

    # As in `Finding.rule`.
    key: str
    # The setting in words.
    label: str
    # The most common is first.
    values: tuple[SettingValue, ...]


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """One measurement over a group's GPUs of one model."""

    _test: ComparedTest
    # In ascending order.
    values: tuple[float, ...]
    median: float
    # A GPU whose result is worse than this stands out.
    threshold: float
    # None where the test has no theoretical peak.
    median_fraction_of_peak: float | None
    # How many GPUs `measure` calls low in this test.
    low_gpus: int
    # Why the group is slow as a whole, if it is.
    slow: str | None

    @property
    def key(self) -> str:
        """The test, as in `Gpu.measurements`."""
        return self._test.key

    @property
    def model(self) -> str:
        """The model of GPU."""
        return self._test.model

    @property
    def unit(self) -> str:
        """The unit of the values."""
        return self._test.unit

    def is_odd(self, value: float) -> bool:
        """Whether a GPU with this figure stands out."""
        return self._test.is_worse(value, than=self.threshold)


@dataclass(frozen=True, kw_only=True)
class FleetGroup:
    """Machines with the same GPUs, and the outliers that are closest to them."""

    # How many GPUs of each model its usual machine has.
    models: Mapping[str, int]
    machines: tuple[FleetMachine, ...]
    # The values of each measurement over its GPUs.
    distributions: tuple[Distribution, ...]
    _settings: tuple[SettingTally, ...]

    @property
    def name(self) -> str:
        """Its usual GPUs, as in "8 x H100 80GB HBM3"."""
        return models_text(self.models)

    @property
    def drivers(self) -> dict[str, int]:
        """How many machines have each driver version. The most common is first."""
        versions = Counter(machine.driver_version for machine in self.machines)
        return {version: count for version, count in versions.most_common() if version}

    @property
    def slow(self) -> tuple[str, ...]:
        """A sentence for each test that is low on most of its GPUs."""
        return tuple(test.slow for test in self.distributions if test.slow)

    def __repr__(self) -> str:
        return f"FleetGroup({self.name!r}, {len(self.machines)} machines)"


@dataclass(frozen=True, kw_only=True)
class MachineChange:
    """One difference between two files of a machine."""

    gpu: FleetGpu | None = None
    # gpu, uuid, pci_address, problem, fault, or the key of a setting or of a measurement.
    kind: str
    # What changed, in words.
    label: str
    before: object
    after: object
    # As in "700 W -> 500 W".
    text: str
    # Whether it makes the machine stand out.
    worse: bool = False


@dataclass(frozen=True, kw_only=True)
class MachineHistory:
    """What changed between the last two files of one machine."""

    # The machine's name.
    machine: str
    before_file: str
    after_file: str
    changes: tuple[MachineChange, ...]


@dataclass(frozen=True, kw_only=True)
class FleetTotal:
    """A figure added up over a fleet's whole GPUs."""

    # The sum over the GPUs for which the figure is known.
    known_sum: float
    # How many GPUs it is not known for.
    unknown_gpus: int

    @property
    def value(self) -> float | None:
        """The total, or None if a part of it is unknown."""
        return None if self.unknown_gpus else self.known_sum


@dataclass(frozen=True, kw_only=True, repr=False)
class Fleet(Result):
    """The result of `fleet`. Each machine is in one group, chosen by its newest file."""

    _views = views_in(
        "gpufacts._health.fleet.views",
        text="text:fleet_text",
        data="data:fleet_json",
        html="page:fleet_page",
        csv="data:fleet_csv",
    )

    # The largest is first.
    groups: tuple[FleetGroup, ...]
    # The faults and differences that make machines stand out, in the order of their names.
    findings: tuple[Finding, ...]
    # The health checks' warnings. They make no machine stand out.
    warnings: tuple[Finding, ...]
    # The checks that could not be made, which `healthy` does not cover.
    not_checked: tuple[UncheckedRule, ...]
    # The rules and differences that were left out on request.
    ignored: tuple[str, ...]
    # One for each machine that has more than one file.
    histories: tuple[MachineHistory, ...]
    # How many whole GPUs there are. Lost GPUs and MIG slices do not count.
    gpu_count: int
    # How many of them repeat another machine's UUID. With any, the totals are upper bounds.
    repeated_gpus: int
    # Keyed memory_gib, memory_bandwidth_gbs, and by precision for dense TFLOP/s.
    totals: Mapping[str, FleetTotal]
    # Compiler flags for all the GPUs. None if no single toolkit supports them all, or if a GPU's
    # compute capability is unknown.
    targets: Targets | None
    # Why `targets` is None, as a sentence.
    no_targets_reason: str | None
    # The files that were read.
    files: tuple[str, ...]
    unreadable: tuple[UnreadableFile, ...]
    # Remarks on the files and the totals, as sentences.
    notes: tuple[str, ...]

    @property
    def machines(self) -> tuple[FleetMachine, ...]:
        """Every machine, group by group."""
        return tuple(machine for group in self.groups for machine in group.machines)

    @property
    def faults(self) -> tuple[Finding, ...]:
        """The findings that `gpufacts check` calls faults."""
        return tuple(finding for finding in self.findings if finding.severity == "fault")

    @property
    def outliers(self) -> tuple[str, ...]:
        """The names of the machines that stand out, including those with faults."""
        return tuple(dict.fromkeys(str(finding.machine) for finding in self.findings))

    @property
    def healthy(self) -> bool | None:
        """Whether every file was read, no machine stands out and no group is slow.

        It is None if nothing was found but some machine's file shows too little to tell (see
        `FleetMachine.is_checked`). Even True does not cover the checks in `not_checked`.
        """
        if self.findings or self.unreadable or any(group.slow for group in self.groups):
            return False
        return all(machine.is_checked for machine in self.machines) or None

    def text(self, *, details: bool = False) -> str:
        """Return the report. `details` adds the skipped checks, the totals and the nvcc flags."""
        return str(self._view("text", details=details))

    def __repr__(self) -> str:
        return (
            f"Fleet({len(self.machines)} machines, {len(self.groups)} groups, "
            f"{len(self.outliers)} outliers, healthy={self.healthy})"
        )

    def _inputs(self) -> Iterable[object]:
        return (*self.files, *(unreadable.file for unreadable in self.unreadable))


def models_text(models: Mapping[str, int]) -> str:
    by_count = sorted(models.items(), key=lambda item: (-item[1], item[0]))
    return " + ".join(f"{count} x {model}" for model, count in by_count) or "no GPU"
