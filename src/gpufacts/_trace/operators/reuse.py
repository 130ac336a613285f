"""How much data passes through L2 between two uses of a weight, or of a layer's KV cache.

Each weight of a decode step may fit in L2, and yet come from DRAM, because the step reads all the
others before it returns to that one. A benchmark that loops over one weight does keep it in L2.
A trace has no addresses, so only the order and the shapes of the calls can tell the two apart.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from gpufacts._trace.operators.arguments import Weight, Work
from gpufacts._trace.operators.linking import OperatorCall

# The query, key, value and output projections can share a shape, and a decoder with cross
# attention adds two. A longer run of one shape may be a loop over one weight.
_LONGEST_RUN = 6
# A transformer's layer has weights of at least this many shapes.
_FEWEST_SHAPES = 3
# A call that moves this many times a weight's bytes is doing more than producing that weight.
_UNRELATED = 4
# A model may cast or gather a whole layer's weights before it uses the first.
_WEIGHTS_IN_A_LAYER = 7


def reuse_distances(calls: Sequence[OperatorCall]) -> dict[int, float]:
    """Give the least traffic since the last use of the weight or the KV cache that each call reads.

    The calls are in the order that they ran, and the result is by their index. A weight's first
    use is left out, unless it is part of a forward pass.
    """
    works = [call.count.work for call in calls]
    reads = [(index, work.weight) for index, work in enumerate(works) if work and work.weight]
    has_attention = any(call.category == "attention" for call in calls)
    in_pass, pass_bytes = _forward_pass(reads, has_attention=has_attention)
    distances = dict(_kv_distances(works, pass_bytes))
    produced = _produced(calls, reads)
    last_use: dict[Weight, int] = {}
    largest_other, largest_weight = _LargestSince(), _LargestSince()
    previous = -1
    for index, weight in reads:
        between = (work.bytes if work else math.inf for work in works[previous + 1 : index])
        largest_other.add(index, max(between, default=0))
        if weight in produced:
            distances[index] = 0
        elif index in in_pass:
            distances[index] = pass_bytes
        elif (used := last_use.get(weight)) is not None:
            # Outside a forward pass, any call that is large enough may have written the operand.
            is_untouched = largest_other.since(used) < weight.bytes
            rotated = weight.bytes + largest_weight.since(used) if is_untouched else 0
            distances[index] = max(rotated, _flushed_bytes(calls[index - 1], weight))
        last_use[weight] = previous = index
        largest_weight.add(index, weight.bytes)
    return distances


def _produced(calls: Sequence[OperatorCall], reads: Sequence[tuple[int, Weight]]) -> set[Weight]:
    """Find the operands that are usually made just before they are used, as by a cast.

    Once is not enough, because a prompt's activations can have the size of a weight.
    """
    sizes = {weight.elements for _, weight in reads}
    # For each size, the last call that streamed it: the next read's position, and its bytes.
    streamed: dict[int, tuple[int, float]] = {}
    votes: Counter[Weight] = Counter()
    previous = -1
    for position, (index, weight) in enumerate(reads):
        for call in calls[previous + 1 : index]:
            if (work := call.count.work) and not sizes.isdisjoint(work.streamed_elements):
                streamed |= dict.fromkeys(work.streamed_elements, (position, work.bytes))
        when, moved = streamed.get(weight.elements, (0, 0))
        is_fresh = moved >= weight.bytes and position - when < _WEIGHTS_IN_A_LAYER
        is_dequantized = index > 0 and "dequant" in calls[index - 1].name.lower()
        votes[weight] += 1 if is_fresh or is_dequantized else -1
        previous = index
    return {weight for weight, vote in votes.items() if vote > 0}


def _flushed_bytes(call: OperatorCall, weight: Weight) -> float:
    """The bytes of a call that only streams other data through L2, as a benchmark's flush does."""
    work = call.count.work
    moved = work.sure_bytes if work and call.category == "memory_bound" else 0
    return moved if moved >= _UNRELATED * weight.bytes else 0


def _forward_pass(
    reads: Sequence[tuple[int, Weight]], *, has_attention: bool
) -> tuple[set[int], float]:
    """Find a model's forward pass, which reads each of its weights once.

    A pass ends at the rarest weight, which is the LM head of a language model. Without one it
    comes out as a single layer, which is too little and so safe.

    Returns:
        The indices of the calls that read its weights, and those weights' bytes.
    """
    indices: list[int] = []
    weights: list[Weight] = []
    looped: set[int] = set()
    for weight, group in groupby(reads, key=lambda read: read[1]):
        run = [index for index, _ in group]
        if len(run) > _LONGEST_RUN:
            looped.update(run)
        else:
            indices += run
            weights += [weight] * len(run)
    uses = Counter(weights)
    if len(uses) < _FEWEST_SHAPES:
        return set(), 0
    last = min(uses, key=lambda weight: (uses[weight], -weight.bytes))
    ends = [position + 1 for position, weight in enumerate(weights) if weight == last]
    repeats = Counter(tuple(weights[start:end]) for start, end in pairwise([0, *ends]))
    usual = max(repeats, key=lambda each: (repeats[each], len(each)))
    # A sweep over shapes never repeats. Nor does a trace of one step, or of one and a part.
    is_model = repeats[usual] > 1 or (has_attention and len(ends) <= 2)
    if not is_model or len(known := set(usual)) < _FEWEST_SHAPES:
        return set(), 0
    in_pass = {index for index, weight in zip(indices, weights, strict=True) if weight in known}
    return in_pass, sum(weight.bytes for weight in usual)


def _kv_distances(works: Sequence[Work | None], weights: float) -> Iterator[tuple[int, float]]:
    """A serving step reads each layer's KV cache once. Its calls are those with its lengths."""
    paged = ((index, work) for index, work in enumerate(works) if work and work.batch)
    for _, group in groupby(paged, key=lambda call: call[1].batch):
        calls = [(index, work) for index, work in group if work.mostly_reads]
        distance = weights + sum(work.sure_bytes for _, work in calls)
        yield from ((index, distance) for index, _ in calls)


class _LargestSince:
    """Finds the most that one call moved after a given one. A sum could count data twice."""

    def __init__(self) -> None:
        # Only the calls that are larger than all later ones.
        self._indices: list[int] = []
        self._bytes: list[float] = []

    def add(self, index: int, moved: float) -> None:
        while self._bytes and self._bytes[-1] <= moved:
            self._indices.pop()
            self._bytes.pop()
        self._indices.append(index)
        self._bytes.append(moved)

    def since(self, index: int) -> float:
        position = bisect_right(self._indices, index)
        return self._bytes[position] if position < len(self._bytes) else 0
