"""What a rule is given, and what it can answer."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpufacts._core.findings import HealthAction, Severity
from gpufacts._core.gpu import Gpu
from gpufacts._machine.state import GpuState


class Subject(NamedTuple):
    """A physical GPU, as a rule sees it."""

    gpu: Gpu
    state: GpuState
    # Every physical GPU of the machine that is listed, and how many there are at least.
    neighbours: Sequence[Gpu]
    gpu_count: int

    @property
    def shown_index(self) -> int | None:
        """Where the output gave no index, its order stands in only if nothing else tells."""
        needs_order = len(self.neighbours) > 1 and not self.gpu.pci_address
        return self.state.gpu_index if self.state.has_index or needs_order else None


class Failed(NamedTuple):
    """`severity`, `action` and `remedy` are given only where they differ from the rule's."""

    cause: str
    severity: Severity | None = None
    action: HealthAction | None = None
    remedy: str | None = None


class Unchecked(NamedTuple):
    """With no `reason`, the reason is that the rule's `reading` is missing."""

    reason: str = ""


Outcome = Failed | Unchecked | Literal["passed", "not applicable"]


def is_module(gpu: Gpu) -> bool:
    """Whether it is an SXM module or a superchip, whose NVLinks its board wires up."""
    if gpu.form_factor:
        return gpu.form_factor.startswith("SXM")
    return gpu.segment == "datacenter" and bool(gpu.nvlink_links)


def may_be_module(gpu: Gpu) -> bool:
    return is_module(gpu) or (gpu.form_factor is None and gpu.segment in ("datacenter", None))
