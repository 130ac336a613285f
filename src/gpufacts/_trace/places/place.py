"""A place in the code, and the time that a run spent in one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

# A way to divide a step by place.
ScopeKind = Literal["module", "function", "range", "phase"]
Phase = Literal["forward", "backward", "optimizer"]
# Names that nest, outermost first.
Path = tuple[str, ...]

# Names nested deeper than this are left out of a place. The innermost still gives its location.
_MOST_DEPTH = 256


class Place(NamedTuple):
    """The names around one moment of a thread, outermost first."""

    # Their classes, such as "Linear".
    modules: Path = ()
    # As the trace names them, PyTorch's own included.
    functions: Path = ()
    ranges: Path = ()
    phase: Phase | None = None
    # The one name to show a reader: in their own or their model's code where the trace tells.
    location: str | None = None


NOWHERE = Place()


def deeper(path: Path, name: str) -> Path:
    return (*path, name) if len(path) < _MOST_DEPTH else path


@dataclass(frozen=True, kw_only=True, slots=True)
class TraceScope:
    """The time under one name, over the whole file. A kernel counts once for each name."""

    kind: ScopeKind
    # A module's class, a function or a range as the trace names it, or a phase.
    name: str
    # The sum of the lengths of the kernels that were launched in it.
    kernel_s: float
    # The part of that in kernels that communicate, such as NCCL's.
    communication_s: float
    # The time that the GPU waited while the CPU was in it.
    idle_s: float


def with_module(location: str, module_of: Mapping[str, str]) -> str:
    """Add a function's module to its name, since most of a model's functions are `forward`."""
    return f"{location} in {module_of[location]}" if location in module_of else location
