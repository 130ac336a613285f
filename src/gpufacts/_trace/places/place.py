"""A place in the code, and the time that a run spent in one."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# A way to divide a step by place.
ScopeKind = Literal["module", "function", "range", "phase"]
Phase = Literal["forward", "backward", "optimizer"]


class Place(NamedTuple):
    """The names around one moment of a thread, outermost first."""

    modules: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    ranges: tuple[str, ...] = ()
    phase: Phase | None = None
    # The one name to show a reader: in their own or their model's code where the trace tells.
    location: str | None = None


NOWHERE = Place()


@dataclass(frozen=True, kw_only=True, slots=True)
class TraceScope:
    """The time under one name, over the whole file. A kernel counts once for each name."""

    kind: ScopeKind
    name: str
    # The sum of the lengths of the kernels that were launched in it.
    kernel_s: float
    # The time that the GPU waited while the CPU was in it.
    idle_s: float
