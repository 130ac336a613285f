"""A machine, cut down to what a fleet compares, so that ten thousand fit in memory."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import UnknownFigureError, UnsupportedPrecisionError
from gpufacts._core.findings import Finding, MachineHealth
from gpufacts._core.frozen import FrozenMap
from gpufacts._core.gpu import Gpu
from gpufacts._core.version import Version
from gpufacts._health.assess import PARTIAL_FILE
from gpufacts._health.fleet.settings import GpuFigures, figures_of, model_of, settings_of
from gpufacts._machine.problems import Problem
from gpufacts._machine.result import Machine, is_seen_by_driver

TOTALLED_PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "fp4", "int8")
_MEMORY_FIGURES = ("memory_gib", "memory_bandwidth_gbs")
CAPACITIES = (*_MEMORY_FIGURES, *TOTALLED_PRECISIONS)
# The capacities of each kind of GPU seen so far. A fleet has few, and peaks are slow to work out.
KnownCapacities = dict[object, Mapping[str, float | None]]


@dataclass(frozen=True, kw_only=True)
class FleetGpu:
    """A physical GPU of a fleet. The measurements of its MIG slices count as its own."""

    # As nvidia-smi numbers it; None if nvidia-smi does not see it, or did not print its index.
    index: int | None
    uuid: str | None
    pci_address: str | None
    pci_id: str | None
    # Its name, without "NVIDIA".
    model: str
    # False where only the PCI bus saw it, so that `model` is the catalog's name.
    is_seen_by_driver: bool
    compute_capability: ComputeCapability | None
    # What the driver reported of the settings and sizes that a fleet compares.
    settings: Mapping[str, Any]
    # What it adds to `Fleet.totals`: 0 for a precision that it lacks, and None if unknown.
    capacities: Mapping[str, float | None]
    # Its measurements.
    _figures: GpuFigures

    @property
    def label(self) -> str:
        """Its index, or else its PCI address."""
        return str(self.pci_address if self.index is None else self.index)


@dataclass(frozen=True, kw_only=True)
class FleetMachine:
    """One machine of a fleet, as one file or one `Machine` describes it."""

    # The host name. Where there is none, or machines share it, the file's name stands in.
    name: str
    hostname: str | None
    # For a `Machine` that came from no file, its place among the arguments, as in "argument 2".
    file: str
    observed_at: str | None
    driver_version: str | None
    cuda_driver_version: Version | None
    gpus: tuple[FleetGpu, ...]
    # What keeps its GPUs from being used, as `gpufacts list` reports it.
    problems: tuple[Problem, ...]
    # What `gpufacts check` says of it.
    health: MachineHealth
    # Whether every GPU was checked for hardware slowdown and, if it has ECC, for memory errors.
    has_health_readings: bool

    @property
    def models(self) -> Counter[str]:
        """How many GPUs of each model it has."""
        return Counter(gpu.model for gpu in self.gpus)

    @property
    def is_measured(self) -> bool:
        """Whether the speed of every one of its GPUs was measured."""
        return all(gpu._figures.is_measured for gpu in self.gpus) and bool(self.gpus)

    @property
    def is_checked(self) -> bool:
        """Whether its health readings or its measurements would have revealed a faulty GPU."""
        return self.has_health_readings or self.is_measured

    def __repr__(self) -> str:
        return f"FleetMachine({self.name!r}, {len(self.gpus)} GPUs)"


def difference(
    machine: str,
    gpu: FleetGpu | None,
    *,
    rule: str,
    cause: str,
    value: object,
    expected: object,
    subject: str | None = None,
) -> Finding:
    """Make the finding for a machine or a GPU that is unlike its peers, or its own past."""
    return Finding(
        rule=rule,
        severity="difference",
        cause=cause,
        action="inspect",
        remedy="",
        machine=machine,
        gpu_index=gpu.index if gpu else None,
        uuid=gpu.uuid if gpu else None,
        pci_address=gpu.pci_address if gpu else None,
        subject=subject,
        value=value,
        expected=expected,
    )


def gpu_label(finding: Finding) -> str | None:
    """Return the `FleetGpu.label` of a finding's GPU, or None for the machine as a whole."""
    return finding.pci_address if finding.gpu_index is None else str(finding.gpu_index)


def fleet_machine(
    known: KnownCapacities, machine: Machine, file: str, health: MachineHealth
) -> FleetMachine:
    return FleetMachine(
        name=machine.hostname or file,
        hostname=machine.hostname,
        file=file,
        observed_at=machine.observed_at,
        driver_version=machine.driver_version,
        cuda_driver_version=machine.cuda_driver_version,
        gpus=_whole_gpus(machine, known),
        problems=machine.problems,
        health=health,
        has_health_readings=_has_health_readings(machine, health),
    )


def _has_health_readings(machine: Machine, health: MachineHealth) -> bool:
    """A link's width and a power limit alone say little: a GPU at 86 MHz passes both."""
    if any(problem.kind == PARTIAL_FILE for problem in machine.problems):
        return False
    if not health.gpu_count:
        return False
    needed = {"hardware_slowdown"}
    if any(gpu.attributes.get("ecc_enabled", gpu.segment == "datacenter") for gpu in machine.gpus):
        needed.add("uncorrectable_ecc")
    return needed.isdisjoint(rule.rule for rule in health.not_checked)


def _whole_gpus(machine: Machine, known: KnownCapacities) -> tuple[FleetGpu, ...]:
    listed = set(map(_gpu_key, machine.gpus))
    slices: dict[object, list[Gpu]] = {}
    whole = []
    for gpu in machine.gpus:
        # The parent of a vGPU is only a catalog entry, and is not listed.
        if gpu.parent and _gpu_key(gpu.parent) in listed:
            slices.setdefault(_gpu_key(gpu.parent), []).append(gpu)
        else:
            whole.append(gpu)
    if any(problem.kind == "lost_gpu" for problem in machine.problems):
        whole = [gpu for gpu in whole if is_seen_by_driver(gpu) and not gpu.attributes.get("lost")]

    made_up = {state.gpu_index for state in machine.states if not state.has_index}
    gpus = []
    for position, gpu in enumerate(whole):
        sizes = (gpu.sm_count, gpu.sm_clock_mhz, gpu.memory_gib, gpu.memory_bandwidth_gbs)
        kind = (gpu.name, gpu.product, gpu.compute_capability, *sizes)
        if kind not in known:
            known[kind] = _capacities(gpu)
        index = gpu.attributes.get("nvml_index", gpu.index)
        if index in made_up and gpu.pci_address:
            index = None
        mig_slices = slices.get(_gpu_key(gpu), [])
        gpus.append(
            FleetGpu(
                index=position if index is None and not gpu.pci_address else index,
                uuid=gpu.uuid,
                pci_address=gpu.pci_address,
                pci_id=gpu.pci_id,
                model=model_of(gpu),
                is_seen_by_driver=is_seen_by_driver(gpu),
                compute_capability=gpu.compute_capability,
                settings=settings_of(gpu, mig_slices),
                capacities=known[kind],
                _figures=figures_of(machine, [gpu, *mig_slices]),
            )
        )
    return tuple(sorted(gpus, key=lambda gpu: (gpu.index is None, gpu.index or 0)))


def _gpu_key(gpu: Gpu) -> object:
    """What tells a GPU from the others of its machine, even where UUIDs were scrubbed."""
    return gpu.name, gpu.uuid, gpu.pci_address, gpu.attributes.get("nvml_index")


def _capacities(gpu: Gpu) -> Mapping[str, float | None]:
    """A figure that is only an upper bound, as a vGPU's bandwidth is, cannot be added up."""
    limits = gpu.upper_limits
    memory = {key: getattr(gpu, key) for key in _MEMORY_FIGURES if key not in limits}
    peaks = {name: _peak(gpu, name) for name in TOTALLED_PRECISIONS}
    exact = {name: peak for name, peak in peaks.items() if peak == 0 or "peak_tflops" not in limits}
    return FrozenMap(dict.fromkeys(CAPACITIES) | memory | exact)


def _peak(gpu: Gpu, precision: str) -> float | None:
    try:
        return gpu.peak_tflops(precision)
    except UnsupportedPrecisionError:
        return 0
    except UnknownFigureError:
        return None
