"""The Python frames of a trace, and the ties from backward operators to forward ones."""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from operator import le, neg

from msgspec import Struct


class Moment(Struct, frozen=True, gc=False):
    thread: Hashable
    time: float


class Frames:
    """The Python calls of one thread. There can be millions, so each is only 24 bytes."""

    def __init__(self) -> None:
        self.starts, self.ends = array("d"), array("d")
        self.names: list[str] = []

    def in_order(self) -> Iterable[tuple[float, float, str]]:
        """Give each call's start, end and name, with callers before what they call."""
        starts, ends, names = self.starts, self.ends, self.names
        earlier, later = (zip(starts, map(neg, ends), strict=True) for _ in range(2))
        # PyTorch writes them in this order.
        if all(map(le, earlier, islice(later, 1, None))):
            return zip(starts, ends, names, strict=True)
        order = sorted(range(len(names)), key=ends.__getitem__, reverse=True)
        order.sort(key=starts.__getitem__)
        return ((starts[index], ends[index], names[index]) for index in order)


@dataclass
class PythonStacks:
    # By thread. Empty unless the trace was recorded with stacks.
    frames: dict[Hashable, Frames] = field(default_factory=lambda: defaultdict(Frames))
    # The start of a forward operator, and of its backward one: the trace's `fwdbwd` flows.
    flows: list[tuple[Moment, Moment]] = field(default_factory=list)
