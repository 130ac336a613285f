"""Gives a sequence of kernels the operators that all of its places in a reference agree on."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from operator import eq
from typing import NamedTuple

from gpufacts._trace.operators import guards
from gpufacts._trace.operators.alignment import (
    UNPAIRED,
    Aligner,
    Budget,
    OutOfStepsError,
    Placement,
    Spelling,
)
from gpufacts._trace.operators.sequences import KernelKey, KernelSequence, Operator
from gpufacts._trace.places.place import NOWHERE, Place

_AMBIGUOUS = "it matches several places in the reference, whose shapes differ"
_NO_GRIDS = "a trace records no grids, without which its kernels cannot be matched safely"
_TOO_MANY = "there are too many distinct graphs, or places in the reference, to compare them all"
# A place counts if it has at least this share of the identical kernels of the best one.
_NEARLY_BEST = 0.98
# What it costs to guard one kernel in one place.
_STEPS_PER_KERNEL = 8


class Loan(NamedTuple):
    """What some kernels of a sequence get from another run."""

    positions: Sequence[int]
    # None if there is one kernel, which keeps its own name.
    operator: Operator | None
    place: Place = NOWHERE
    # Why the operator's count does not hold for them, as a clause.
    doubt: str | None = None


def no_loans(size: int, reason: str | None) -> list[Loan]:
    """Leave each kernel as it is, for this reason."""
    return [Loan((position,), None, doubt=reason) for position in range(size)]


class _Alphabet(dict[Hashable, str]):
    """Gives each distinct item a character. All that it was not made from share one."""

    def __init__(self, items: Iterable[Hashable]) -> None:
        super().__init__((item, chr(n)) for n, item in enumerate(dict.fromkeys(items), 1))

    def __missing__(self, item: Hashable) -> str:
        return "\0"

    def spell(self, items: Iterable[Hashable]) -> str:
        return "".join(map(self.__getitem__, items))


class Matcher:
    """Matches sequences against one reference. It aligns each distinct sequence once."""

    def __init__(self, reference: KernelSequence, budget: Budget, *, exact: bool = False) -> None:
        self._reference, self._budget, self._exact = reference, budget, exact
        self._launches = _Alphabet(reference.keys)
        self._names = _Alphabet(key.name for key in reference.keys)
        self._spelling = self._spell(reference.keys)
        self._aligner = Aligner(self._spelling, budget)
        self._aligned: dict[tuple[KernelKey, ...], list[list[Placement]] | str] = {}

    def loans(self, keys: tuple[KernelKey, ...], seconds: Sequence[float]) -> list[Loan]:
        """Give each kernel one loan, in order."""
        try:
            if keys not in self._aligned:
                self._aligned[keys] = self._align(keys)
            groups = self._aligned[keys]
            if isinstance(groups, str):
                return no_loans(len(keys), groups)
            self._budget.spend(_STEPS_PER_KERNEL * len(keys) * len(groups))
            guarded = [
                (group, *guards.guarded_matches(keys, seconds, self._reference, group))
                for group in groups
            ]
            kept = [each for each in guarded if each[2]] or guarded
            places = self._places([placement for group, _, _ in kept for placement in group])
        except OutOfStepsError:
            return no_loans(len(keys), _TOO_MANY)
        return _agreed([matches for _, matches, _ in kept], places)

    def _spell(self, keys: Sequence[KernelKey]) -> Spelling:
        return Spelling(self._launches.spell(keys), self._names.spell(key.name for key in keys))

    @cached_property
    def _meanings(self) -> str:
        """A character for all that each kernel lends but its place. The last is UNPAIRED's."""
        reference = self._reference
        # Equal operators are one object.
        operators = map(id, reference.operators)
        meanings = list(zip(self._spelling.launches, operators, reference.offsets, strict=True))
        return _Alphabet(meanings).spell([*meanings, None])

    def _align(self, keys: Sequence[KernelKey]) -> list[list[Placement]] | str:
        """The best places, in groups that give the same operators; or why there is none."""
        if not (all(key.grid for key in keys) and any(key.grid for key in self._reference.keys)):
            return _NO_GRIDS
        spelling = self._spell(keys)
        if exact := self._aligner.exact(spelling):
            return self._grouped(exact)
        if self._exact:
            return guards.OTHER_KERNELS
        groups = self._grouped(self._aligner.approximate(spelling))
        theirs = self._spelling.launches + "\U0010ffff"
        scores = [sum(map(eq, spelling.launches, _gather(theirs, group[0]))) for group in groups]
        least = _NEARLY_BEST * max(scores, default=0)
        best = [group for group, score in zip(groups, scores, strict=True) if score >= least]
        self._budget.spend(len(keys) * len(best))
        faults = [guards.structural_fault(keys, self._reference, group[0]) for group in best]
        if sound := [group for group, fault in zip(best, faults, strict=True) if not fault]:
            return sound
        has_same_names = guards.OTHER_GRIDS in faults or spelling.names in self._spelling.names
        return guards.OTHER_GRIDS if has_same_names else guards.OTHER_KERNELS

    def _grouped(self, placements: Iterable[Placement]) -> list[list[Placement]]:
        groups = defaultdict(list)
        for placement in placements:
            groups[_gather(self._meanings, placement)].append(placement)
        return list(groups.values())

    def _places(self, placements: Sequence[Placement]) -> list[Place]:
        """For each kernel, the names that are around it in all of its places."""
        self._budget.spend_in_bulk(len(placements) * len(placements[0]))
        places = self._reference.places
        return [
            common_place({places[index] for index in indices if index != UNPAIRED})
            for indices in zip(*placements, strict=True)
        ]


def _gather(characters: str, placement: Placement) -> str:
    if isinstance(placement, range):
        return characters[placement.start : placement.stop]
    return "".join(map(characters.__getitem__, placement))


def common_place(places: set[Place]) -> Place:
    """Keep the names that all of these places have."""
    if len(places) < 2:
        return next(iter(places), NOWHERE)
    shared: list[object] = []
    for values in map(set, zip(*places, strict=True)):
        first = next(iter(values))
        if isinstance(first, tuple):
            names = set(first).intersection(*values)
            shared.append(tuple(name for name in min(values) if name in names))
        else:
            shared.append(first if len(values) == 1 else None)
    return Place._make(shared)


def _agreed(candidates: Sequence[Sequence[guards.Match]], places: Sequence[Place]) -> list[Loan]:
    offers: list[list[guards.Match]] = [[] for _ in places]
    for matches in candidates:
        for match in matches:
            if match.doubt != guards.NOT_IN_REFERENCE:
                for position in match.positions:
                    offers[position].append(match)
    loans = []
    lent: set[int] = set()
    for position, place in enumerate(places):
        if position in lent:
            continue
        if not offers[position]:
            loans.append(Loan((position,), None, place, guards.NOT_IN_REFERENCE))
            continue
        best = min(offers[position], key=lambda match: bool(match.doubt))
        rivals = [rival for each in best.positions for rival in offers[each] if rival is not best]
        if not (operator := best.operator):
            loans.append(Loan((position,), None, place, best.doubt))
        elif all(
            rival.positions == best.positions
            and rival.operator
            and rival.operator.name == operator.name
            for rival in rivals
        ):
            is_ambiguous = any(rival.operator != operator for rival in rivals)
            doubt = _AMBIGUOUS if is_ambiguous else best.doubt
            loans.append(Loan(best.positions, operator, place, doubt))
            lent.update(best.positions)
        else:
            loans.append(Loan((position,), None, place, _AMBIGUOUS))
    return loans
