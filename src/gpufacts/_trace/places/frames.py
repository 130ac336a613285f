"""Python stacks, each made once however often the program passes through it."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

from gpufacts._trace.places import names
from gpufacts._trace.places.place import Path, deeper
from gpufacts._trace.places.track import Track
from gpufacts._trace.reading.stacks import Moment


@dataclass(slots=True, eq=False)
class Stack:
    """One Python stack. Layers of one class share it."""

    modules: Path = ()
    functions: Path = ()
    # The innermost function of the user's or the model's.
    location: str | None = None
    # The modules, functions and location of the call to activation checkpointing around it.
    checkpoint: tuple[Path, Path, str | None] | None = None
    # Whether a backward function took it over from its forward operator.
    is_borrowed: bool = False


class Stacks:
    """The stacks of one process, and which of them each thread was in."""

    def __init__(self) -> None:
        self.root = Stack()
        self.tracks: dict[Hashable, Track[Stack]] = {}
        # The frames of each module's instances, such as "nn.Module: Linear_3".
        self.instances: dict[Path, set[str]] = defaultdict(set)
        # The innermost modules that each of the user's functions was called in.
        self.callers: dict[str, set[str | None]] = defaultdict(set)
        self._inner: dict[tuple[Stack, str | Moment], Stack] = {}
        self._by_class: dict[tuple[Stack, str], Stack] = {}
        self._borrowed: dict[Stack, Stack] = {}

    def enter(self, outer: Stack, frame: str | Moment) -> Stack:
        """Go into a Python frame, or into the backward function of the operator at a moment."""
        if stack := self._inner.get((outer, frame)):
            return stack
        if isinstance(frame, Moment):
            return self._backward_of(frame)
        module = names.module_class(frame)
        stack = self._module(outer, module, frame) if module else _function(outer, frame)
        if function := names.users_function(frame):
            self.callers[function].add(outer.modules[-1] if outer.modules else None)
        self._inner[outer, frame] = stack
        return stack

    def _backward_of(self, operator: Moment) -> Stack:
        track = self.tracks.get(operator.thread)
        forward = track.at(operator.time) if track else self.root
        if forward not in self._borrowed:
            self._borrowed[forward] = replace(forward, is_borrowed=True)
        return self._borrowed[forward]

    def _module(self, outer: Stack, module: str, frame: str) -> Stack:
        inner = replace(outer, modules=deeper(outer.modules, module))
        self.instances[inner.modules].add(frame)
        return self._by_class.setdefault((outer, module), inner)


def _function(outer: Stack, frame: str) -> Stack:
    modules, functions, location = outer.modules, outer.functions, outer.location
    checkpoint, is_borrowed = outer.checkpoint, outer.is_borrowed
    if names.is_checkpoint(frame):
        if is_borrowed and checkpoint:
            # The whole checkpoint is recomputed, whichever of its operators asks for it.
            modules, functions, location = checkpoint
        checkpoint, is_borrowed = (modules, functions, location), False
    location = names.users_function(frame) or location
    return Stack(modules, deeper(functions, frame), location, checkpoint, is_borrowed)
