"""A machine: its GPUs, the links between them, and what is wrong with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gpufacts._core.findings import Finding, MachineHealth
from gpufacts._core.frozen import empty_map
from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import json_document
from gpufacts._core.version import Version
from gpufacts._machine.kernel_log import NO_KERNEL_LOG, KernelLog
from gpufacts._machine.problems import Problem
from gpufacts._machine.state import GpuState
from gpufacts._render.result import Result, views_in

# The fields of Link, by the name of their matrix in a Topology.
MATRICES = {
    "link_type": "kind",
    "access_supported": "access_supported",
    "can_access": "can_access",
    "native_atomics": "native_atomics",
    "performance_rank": "performance_rank",
}


@dataclass(frozen=True, kw_only=True)
class Link:
    """How one GPU reaches another. An unknown field is None."""

    # The position in `Machine.gpus` of the GPU that makes the access. CUDA's devices come first.
    source: int
    # The position of its peer.
    target: int
    # As `nvidia-smi topo -m` writes it: NV18, PIX, PXB, PHB, NODE or SYS.
    kind: str | None = None
    # Whether CUDA's peer-to-peer attributes say that the link supports access.
    access_supported: bool | None = None
    # The answer of cuDeviceCanAccessPeer.
    can_access: bool | None = None
    # Whether the link supports atomic operations natively.
    native_atomics: bool | None = None
    # CUDA's relative rank of the link. Lower is faster.
    performance_rank: int | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Machine(Result):
    """This machine or a saved one. It prints as `gpufacts list`, and saves as a snapshot."""

    _views = views_in(
        "gpufacts._machine",
        text="views.text:machine_text",
        data="snapshot.write:machine_json",
        snapshot="snapshot.write:snapshot_text",
    )

    # None for saved nvidia-smi output, unless it names its hosts.
    hostname: str | None = None
    # Every GPU and MIG slice that any source shows. CUDA's come first, in its order.
    gpus: tuple[Gpu, ...] = ()
    # Driver and setup problems that keep the GPUs from being used. For GPU faults, see `findings`.
    problems: tuple[Problem, ...] = ()
    driver_version: str | None = None
    # The newest CUDA version that the driver supports.
    cuda_driver_version: Version | None = None
    # The peer-to-peer links between the GPUs, one for each direction.
    links: tuple[Link, ...] = ()
    # The error counts and temperatures of each physical GPU.
    states: tuple[GpuState, ...] = field(default=(), compare=False)
    kernel_log: KernelLog = field(default=NO_KERNEL_LOG, compare=False)
    # When it was sampled, in ISO 8601 and UTC. From nvidia-smi it is local time, with no Z.
    observed_at: str | None = field(default=None, compare=False)
    # The driver's replies, from which all of the above was read.
    raw: Mapping[str, Any] = field(default_factory=empty_map, compare=False)
    # The file that it was loaded from.
    file: str | None = field(default=None, compare=False)

    @property
    def devices(self) -> tuple[Gpu, ...]:
        """The GPUs that CUDA can use; `devices[i]` is CUDA's device i."""
        return tuple(gpu for gpu in self.gpus if gpu.index is not None)

    @cached_property
    def health(self) -> MachineHealth:
        """The result of `check` for it: the findings, with its problems, and what was skipped."""
        # The rules are a layer above machines. This is the one import that points up.
        from gpufacts._health.assess import machine_health

        return machine_health(self)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The faults and warnings that `check` finds, other than `problems`."""
        kinds = {problem.kind for problem in self.problems}
        return tuple(finding for finding in self.health.findings if finding.rule not in kinds)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.hostname!r}, gpus={len(self.gpus)}, "
            f"problems={len(self.problems)}, findings={len(self.findings)})"
        )

    def _inputs(self) -> Iterable[object]:
        return (self.file,)


def is_seen_by_driver(gpu: Gpu) -> bool:
    """False for a GPU that only the PCI bus shows."""
    return gpu.index is not None or "nvml_index" in gpu.attributes or not gpu.pci_address


def is_module(gpu: Gpu) -> bool:
    """Whether it is an SXM module or a superchip, whose NVLinks its board wires up."""
    if gpu.form_factor:
        return gpu.form_factor.startswith("SXM")
    return gpu.segment == "datacenter" and bool(gpu.nvlink_links)


def may_be_module(gpu: Gpu) -> bool:
    return is_module(gpu) or (gpu.form_factor is None and gpu.segment in ("datacenter", None))


@dataclass(frozen=True, repr=False)
class Topology(Result):
    """How the GPUs of a machine reach one another."""

    _views = views_in("gpufacts._machine.views", text="topology:topology_text")

    machine: Machine

    @cached_property
    def positions(self) -> tuple[int, ...]:
        """The GPUs that the matrices cover, by position in `machine.gpus`.

        They are CUDA's devices where it has several, and otherwise the whole GPUs.
        """
        usable = tuple(range(len(self.machine.devices)))
        if len(usable) > 1:
            return usable
        gpus = enumerate(self.machine.gpus)
        whole = tuple(at for at, gpu in gpus if not gpu.mig_profile or gpu.vgpu_profile)
        linked = {link.source for link in self.machine.links}
        return tuple(at for at in whole if at in linked) or usable or whole

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The GPUs at `positions`."""
        return tuple(self.machine.gpus[at] for at in self.positions)

    @cached_property
    def matrices(self) -> Mapping[str, list[list[Any]]]:
        """A matrix for each property of the links.

        The keys are link_type, access_supported, can_access, native_atomics and performance_rank.
        Each is indexed [source][target] over `gpus`, with None where unknown and on the diagonal.
        """
        links = {(link.source, link.target): link for link in self.machine.links}
        rows = [
            [links.get((source, target)) for target in self.positions] for source in self.positions
        ]
        return {
            name: [[getattr(link, link_field, None) for link in row] for row in rows]
            for name, link_field in MATRICES.items()
        }

    def __repr__(self) -> str:
        return f"Topology({self.machine.hostname!r}, gpus={len(self.positions)})"

    def to_dict(self) -> dict[str, Any]:
        gpus = [
            {
                "position": position,
                **{key: getattr(gpu, key) for key in ("index", "name", "uuid", "pci_address")},
                **{key: gpu.attributes.get(key) for key in ("numa_node", "nvlinks_active")},
            }
            for position, gpu in zip(self.positions, self.gpus, strict=True)
        ]
        return json_document({"problems": self.machine.problems, "gpus": gpus, **self.matrices})

    def _inputs(self) -> Iterable[object]:
        return (self.machine.file,)
