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
    neighbors: Sequence[Gpu]
    gpu_count: int

    @property
    def shown_index(self) -> int | None:
        """Where the output gave no index, its order stands in only if nothing else tells."""
        needs_order = len(self.neighbors) > 1 and not self.gpu.pci_address
        return self.state.gpu_index if self.state.has_index or needs_order else None


class Failed(NamedTuple):
    """`severity`, `action` and `remedy` are given only where they differ from the rule's."""

    cause: str
    severity: Severity | None = None
    action: HealthAction | None = None
    remedy: str | None = None
    # For a state that can be temporary, how long it must last to be more than a warning.
    settle_s: int = 0


class Unchecked(NamedTuple):
    """With no `reason`, the reason is that the rule's `reading` is missing."""

    reason: str = ""


Outcome = Failed | Unchecked | Literal["passed", "not applicable"]
