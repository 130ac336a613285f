"""Finds where a short sequence of kernels lies in a long one, exactly or with differences.

Each kernel is one character, so that `str.find` does the searching. A model repeats its layers and
its steps, so there are usually many places, and the caller needs all of them. difflib gives only
one, and its time is quadratic on such input.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

# For each kernel of the short sequence, its index in the long one, or UNPAIRED.
Placement = Sequence[int]
UNPAIRED = -1

# After a difference, two kernels in a row must agree within this many, or the alignment ends.
_LONGEST_GAP = 128
# An alignment starts from the rarest pair of kernels in each of this many parts of the sequence.
_ANCHORS = 3
# About this many kernels are copied or compared in C in the time of one step in Python.
_KERNELS_PER_STEP = 16


class OutOfStepsError(Exception):
    """The alignments of one trace have used up their budget."""


class Budget:
    """Bounds the worst case. It counts steps and not seconds, so that results repeat."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise OutOfStepsError

    def spend_in_bulk(self, kernels: int) -> None:
        self.spend(1 + kernels // _KERNELS_PER_STEP)


class Spelling(NamedTuple):
    """A sequence of kernels, twice."""

    # One character for each distinct name and launch configuration.
    launches: str
    # One character for each distinct name.
    names: str

    def backward(self) -> "Spelling":
        return Spelling(self.launches[::-1], self.names[::-1])


class Aligner:
    def __init__(self, long: Spelling, budget: Budget) -> None:
        self._long, self._backward, self._budget = long, long.backward(), budget

    def exact(self, short: Spelling) -> list[Placement]:
        """Find every place that has the same kernels in the same order."""
        long, size = self._long.launches, len(short.launches)
        self._budget.spend_in_bulk(len(long) // _KERNELS_PER_STEP)
        found: list[Placement] = []
        start = -1
        while (start := long.find(short.launches, start + 1)) >= 0:
            self._budget.spend_in_bulk(size)
            found.append(range(start, start + size))
        return found

    def approximate(self, short: Spelling) -> list[Placement]:
        """Align outward from every place of a few rare kernels. Paired kernels share a name."""
        found: list[Placement] = []
        size, last = len(short.launches), len(self._long.launches) - 1
        backward = short.backward()
        anchors = list(self._anchors(short.launches))
        reached: set[tuple[int, int]] = set()
        for anchor in anchors:
            for start in self._starts[short.launches[anchor : anchor + 2]]:
                if (anchor, start) in reached:
                    continue
                self._budget.spend(size)
                placement = [UNPAIRED] * size
                for i, j in self._walk(backward, self._backward, size - anchor, last - start + 1):
                    placement[size - 1 - i] = last - j
                for i, j in self._walk(short, self._long, anchor, start):
                    placement[i] = j
                reached.update((each, placement[each]) for each in anchors)
                found.append(placement)
        return found

    @cached_property
    def _starts(self) -> dict[str, list[int]]:
        """Where each pair of consecutive kernels occurs."""
        starts, long = defaultdict(list), self._long.launches
        for index in range(len(long) - 1):
            starts[long[index : index + 2]].append(index)
        return dict(starts)

    def _anchors(self, short: str) -> Iterator[int]:
        self._budget.spend(len(short))
        part = len(short) // _ANCHORS + 1
        for first in range(0, len(short), part):
            occurrences = [
                (len(starts), index)
                for index in range(first, first + part)
                if (starts := self._starts.get(short[index : index + 2]))
            ]
            if occurrences:
                yield min(occurrences)[1]

    def _walk(self, short: Spelling, long: Spelling, i: int, j: int) -> Iterator[tuple[int, int]]:
        """Pair the kernels from these two on, stepping over the differences."""
        ours, theirs = short.launches, long.launches
        while i < len(ours) and j < len(theirs):
            if ours[i] == theirs[j]:
                yield i, j
                i, j = i + 1, j + 1
                continue
            ends = self._next_agreement(ours, theirs, i, j)
            rest = min(len(ours) - i, len(theirs) - j, _LONGEST_GAP)
            end_i, end_j = ends or (i + rest, j + rest)
            yield from _same_names(short.names, long.names, range(i, end_i), range(j, end_j))
            if not ends:
                return
            i, j = ends

    def _next_agreement(self, ours: str, theirs: str, i: int, j: int) -> tuple[int, int] | None:
        """The nearest point from which two kernels agree. A replacement is the likeliest change."""
        best, least_cost = None, 2 * _LONGEST_GAP
        for skipped in range(min(_LONGEST_GAP, len(ours) - i)):
            if skipped >= least_cost:
                break
            self._budget.spend(1)
            pair = ours[i + skipped : i + skipped + 2]
            # The last kernel alone is weak evidence, so it is looked for only close by.
            reach = _LONGEST_GAP if len(pair) == 2 else skipped + 2
            level = j + skipped
            for start in (theirs.find(pair, level, j + reach), theirs.rfind(pair, j, level + 1)):
                cost = max(skipped, start - j) + abs(start - level)
                if start >= 0 and cost < least_cost:
                    best, least_cost = (i + skipped, start), cost
        return best


def _same_names(ours: str, theirs: str, gap: range, other: range) -> Iterator[tuple[int, int]]:
    """Pair the kernels of two gaps: by position if they are equally long, or else at their ends."""
    if len(gap) == len(other):
        yield from ((i, j) for i, j in zip(gap, other, strict=True) if ours[i] == theirs[j])
        return
    while gap and other and ours[gap[0]] == theirs[other[0]]:
        yield gap[0], other[0]
        gap, other = gap[1:], other[1:]
    while gap and other and ours[gap[-1]] == theirs[other[-1]]:
        yield gap[-1], other[-1]
        gap, other = gap[:-1], other[:-1]
