"""Decides which of the operators in one alignment may lend their counts.

A kernel's name and grid do not settle its shapes: a matmul's grid ignores K, and a persistent
kernel has one grid for all sizes. So its time must agree too, and so must the kernels around it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from gpufacts._trace.operators.alignment import UNPAIRED, Placement
from gpufacts._trace.operators.sequences import KernelKey, KernelSequence, Operator
from gpufacts._trace.reading.events import WITH_FLOPS, category_of

OTHER_KERNELS = "the reference ran other kernels, as another model or compiler setting does"
OTHER_GRIDS = "the reference ran these kernels on other grids, as another batch size does"
OTHER_TIMES = "its time in the reference differs, so its shapes may differ too"
NOT_IN_REFERENCE = "no kernel in the reference matches it"
_PARTLY_MATCHED = "only some of its operator's kernels match those in the reference"
_OTHER_GRID = "its grid or block size in the reference differs, so its shapes may differ too"
_NEAR_A_DIFFERENCE = "a kernel near it differs from the reference, so its shapes may differ too"

# The share of the kernels that must be paired, on each side.
_LEAST_PAIRED = 0.7
# The share of the kernels whose grids may contradict the reference.
_MOST_CONFLICTS = 0.05
# The share of the Triton kernels for which autotuning may have chosen another block size.
_MOST_RETUNED = 1 / 3
# The share of the time that may be in calls whose times disagree.
_MOST_MISTIMED = 0.25
# A grid that contradicts the reference casts doubt on this many long calls on each side.
_REACH_OF_CONFLICT = 2
# How many equivalent places in the reference are timed.
_MOST_SAMPLES = 9


class _Tolerance(NamedTuple):
    share: float
    seconds: float

    def allows(self, ours: float, least: float, most: float) -> bool:
        low, high = (ours, least) if ours < least else (min(most, ours), ours)
        return high - low <= max(self.share * low, self.seconds)


_FLOPS_TOLERANCE = _Tolerance(0.05, 0.5e-6)
# Memory-bound kernels vary more, with what they find in L2.
_BYTES_TOLERANCE = _Tolerance(0.08, 1e-6)
# Traces from before 2024 have whole microseconds. The excess covers the error of floats.
_ROUNDING_S = 1.001e-6


@dataclass(slots=True)
class Match:
    """Kernels of the replay, and the operator call of the reference that they are paired with."""

    positions: list[int]
    # None for a kernel with no partner, or for a part of a call.
    operator: Operator | None
    # Why it gets no count, as a clause.
    doubt: str | None = None
    # Whether its grid shows that some tensor here has another size.
    is_conflict: bool = False
    # Whether its kernel or its time suggests so.
    is_suspect: bool = False
    # Whether it is long enough for its time to confirm its shapes, and does.
    is_confirmed: bool = False


def structural_fault(
    keys: Sequence[KernelKey], reference: KernelSequence, placement: Placement
) -> str | None:
    """Say why this place in the reference is not the same work at all, if it is not."""
    pairs = [(key, index) for key, index in zip(keys, placement, strict=True) if index != UNPAIRED]
    if not pairs or len(pairs) < _LEAST_PAIRED * max(len(keys), pairs[-1][1] - pairs[0][1] + 1):
        return OTHER_KERNELS
    differing = [(key, index) for key, index in pairs if key != reference.keys[index]]
    conflicts = sum(_contradicts(key, reference, index) for key, index in differing)
    retuned = sum(
        _is_triton(key) and key.grid != reference.keys[index].grid for key, index in differing
    )
    triton = sum(_is_triton(key) for key, _ in pairs)
    if conflicts > _MOST_CONFLICTS * len(pairs) or retuned > _MOST_RETUNED * triton:
        return OTHER_GRIDS
    return None


def guarded_matches(
    keys: Sequence[KernelKey],
    seconds: Sequence[float],
    reference: KernelSequence,
    placements: Sequence[Placement],
) -> tuple[list[Match], bool]:
    """Match each kernel, and say whether the times agree on the whole.

    The placements all give the same operators, as the steps of the reference do.
    """
    matches = _matches(keys, reference, placements[0])
    samples = placements[:: 1 + (len(placements) - 1) // _MOST_SAMPLES]
    times_agree = _compare_times(matches, seconds, reference, samples)
    _spread_doubt(matches)
    _spread_doubt(reversed(matches))
    if not times_agree:
        for match in matches:
            if match.doubt in (None, _NEAR_A_DIFFERENCE):
                match.doubt = OTHER_TIMES
    return matches, times_agree


def _is_triton(key: KernelKey) -> bool:
    return key.name.startswith("triton_")


def _contradicts(key: KernelKey, reference: KernelSequence, index: int) -> bool:
    """Whether two launches of one kernel differ in a way that only other shapes explain."""
    other, operator = reference.keys[index], reference.operators[index]
    if _is_triton(key):
        return not all(map(_differ_by_block_size, key.grid, other.grid))
    # Attention over a KV cache is captured with a grid for the longest sequence.
    return operator.is_counted or "attention" not in (operator.category, category_of(key.name))


def _differ_by_block_size(ours: int, theirs: int) -> bool:
    """Whether one size gives both numbers of blocks. Triton's block sizes are powers of two."""
    fewer, more = sorted((ours, theirs))
    while more > max(fewer, 1):
        more = (more + 1) // 2
    return more == fewer


def _matches(
    keys: Sequence[KernelKey], reference: KernelSequence, placement: Placement
) -> list[Match]:
    matches: list[Match] = []
    by_call: dict[int, Match] = {}
    # The kernels beside an unpaired matmul, attention or convolution kernel, with its category.
    beside_unpaired = set()
    for position, (key, index) in enumerate(zip(keys, placement, strict=True)):
        if index == UNPAIRED:
            category = category_of(key.name)
            is_suspect = category in WITH_FLOPS
            matches.append(Match([position], None, NOT_IN_REFERENCE, is_suspect=is_suspect))
            if is_suspect:
                beside_unpaired |= {(position - 1, category), (position + 1, category)}
            continue
        call = index - reference.offsets[index]
        if not (match := by_call.get(call)):
            match = by_call[call] = Match([], reference.operators[index])
            matches.append(match)
        match.positions.append(position)
        if key != reference.keys[index]:
            match.doubt = _OTHER_GRID
            match.is_conflict |= _contradicts(key, reference, index)
    for match in by_call.values():
        if not match.operator or len(match.positions) != len(match.operator.kernels):
            match.operator, match.doubt = None, _PARTLY_MATCHED
        elif beside_unpaired:
            # That kernel may do a part of this call's work, which would then seem too fast.
            category = match.operator.category
            if any((position, category) in beside_unpaired for position in match.positions):
                match.doubt = match.doubt or _NEAR_A_DIFFERENCE
    return matches


def _compare_times(
    matches: Sequence[Match],
    seconds: Sequence[float],
    reference: KernelSequence,
    samples: Sequence[Placement],
) -> bool:
    """Mark the calls whose times differ, and return whether the rest can be trusted."""
    by_operator: dict[Operator, list[Match]] = defaultdict(list)
    for match in matches:
        if match.operator and match.operator.is_counted and not match.doubt:
            by_operator[match.operator].append(match)
    timed = [[reference.seconds[index] for index in sample] for sample in samples]
    is_rounded = _are_whole_microseconds(seconds) or _are_whole_microseconds(timed[0])
    our_total = their_total = mistimed_s = 0.0
    for operator, calls in by_operator.items():
        tolerance = _FLOPS_TOLERANCE if operator.has_flops else _BYTES_TOLERANCE
        if is_rounded:
            tolerance = tolerance._replace(seconds=_ROUNDING_S)
        ours = [sum(map(seconds.__getitem__, call.positions)) for call in calls]
        theirs = [[sum(map(each.__getitem__, call.positions)) for each in timed] for call in calls]
        typical, least, most = (
            median(map(median, theirs)),
            min(map(min, theirs)),
            max(map(max, theirs)),
        )
        # The layers' median is held to the tolerance, and each call to the reference's own spread.
        is_typical = tolerance.allows(median(ours), typical, typical)
        is_long = tolerance.share * typical >= tolerance.seconds
        for call, call_s, samples_s in zip(calls, ours, theirs, strict=True):
            if is_typical and tolerance.allows(call_s, least, most):
                call.is_confirmed = is_long
                our_total, their_total = our_total + call_s, their_total + median(samples_s)
            else:
                call.doubt, call.is_suspect = OTHER_TIMES, is_long or operator.has_flops
                mistimed_s += typical
    # Kernels that are too short to show a difference alone still show it together.
    totals_agree = _BYTES_TOLERANCE.allows(our_total, their_total, their_total)
    return totals_agree and mistimed_s <= _MOST_MISTIMED * (their_total + mistimed_s)


def _are_whole_microseconds(seconds: Iterable[float]) -> bool:
    return all((each * 1e6 + 1e-4) % 1 < 2e-4 for each in seconds)


def _spread_doubt(matches: Iterable[Match]) -> None:
    """Neighbors share tensors. A short call is trusted only if the long one before it is."""
    reach, follows_suspect = 0, False
    for match in matches:
        if reach or (follows_suspect and not match.is_confirmed):
            match.doubt = match.doubt or _NEAR_A_DIFFERENCE
        if match.is_conflict:
            reach = _REACH_OF_CONFLICT
        elif match.is_suspect:
            follows_suspect = True
        elif match.is_confirmed:
            reach, follows_suspect = max(reach - 1, 0), False
