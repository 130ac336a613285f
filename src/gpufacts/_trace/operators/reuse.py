"""How much data passes through L2 between two uses of a weight, or of a layer's KV cache.

Each weight of a decode step may fit in L2, and yet come from DRAM, because the step reads all the
others before it returns to that one. A benchmark that loops over one weight does keep it in L2.
A trace has no addresses, so only the order and the shapes of the calls can tell the two apart.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from gpufacts._trace.operators.arguments import Weight, Work

# The query, key, value and output projections can share a shape, and a decoder with cross
# attention adds two. A longer run of one shape may be a loop over one weight.
_LONGEST_RUN = 6
# A transformer's layer has weights of at least this many shapes.
_FEWEST_SHAPES = 3
# A call that moves this many times a weight's bytes is doing more than producing that weight.
_UNRELATED = 4
_DEQUANTIZES = re.compile("dequant", re.IGNORECASE)


def reuse_distances(names: Sequence[str], works: Sequence[Work | None]) -> dict[int, float]:
    """Give the least traffic since the last use of the weight or the KV cache that each call reads.

    The calls are in the order that they ran, and the result is by their index. A weight's first
    use is left out, unless it is part of a forward pass.
    """
    reads = [(index, work.weight) for index, work in enumerate(works) if work and work.weight]
    has_attention = any("attention" in name or "attn" in name for name in names)
    in_pass, pass_bytes, pass_calls = _forward_pass(reads, has_attention=has_attention)
    distances = dict(_kv_distances(works, pass_bytes))
    if not reads:
        return distances
    last_use: dict[Weight, int] = {}
    # The last call that streamed a tensor of each size, and so may have written such a weight.
    last_streamed: dict[int, tuple[int, float]] = {}
    largest_call, largest_weight = _LargestSince(), _LargestSince()
    for index, work in enumerate(works):
        if not work:
            continue
        if weight := work.weight:
            written, moved = last_streamed.get(weight.elements, (-1, 0))
            is_fresh = moved >= weight.bytes and (index - written < pass_calls or not pass_calls)
            since = max(last_use.get(weight, -1), written if is_fresh else -1)
            if index and _DEQUANTIZES.search(names[index - 1]):
                distances[index] = 0
            elif index in in_pass and not is_fresh:
                distances[index] = pass_bytes
            elif since >= 0:
                between = largest_call.since(since)
                distances[index] = max(
                    between if between >= _UNRELATED * weight.bytes else 0,
                    weight.bytes + largest_weight.since(since),
                )
            last_use[weight] = index
            largest_weight.add(index, weight.bytes)
        moved = work.sure_bytes
        largest_call.add(index, moved)
        for elements in work.streamed_elements:
            last_streamed[elements] = index, moved
    return distances


def _forward_pass(
    reads: Sequence[tuple[int, Weight]], *, has_attention: bool
) -> tuple[set[int], float, int]:
    """Find a model's forward pass, which reads each of its weights once.

    A pass ends at the rarest weight, which is the LM head of a language model. Without one it
    comes out as a single layer, which is too little and so safe.

    Returns:
        The indices of the calls that read its weights, its weights' bytes, and its length in calls.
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
        return set(), 0, 0
    last = min(uses, key=lambda weight: (uses[weight], -weight.bytes))
    ends = [position + 1 for position, weight in enumerate(weights) if weight == last]
    passes = {(start, end): tuple(weights[start:end]) for start, end in pairwise([0, *ends])}
    repeats = Counter(passes.values())
    usual = max(repeats, key=lambda each: (repeats[each], len(each)))
    # A sweep over shapes never repeats. Nor does a trace of one step, or of one and a part.
    is_model = repeats[usual] > 1 or (has_attention and len(passes) <= 2)
    if not is_model or len(known := set(usual)) < _FEWEST_SHAPES:
        return set(), 0, 0
    calls = min(
        indices[end - 1] - indices[start] + 1
        for (start, end), each in passes.items()
        if each == usual
    )
    in_pass = {index for index, weight in zip(indices, weights, strict=True) if weight in known}
    return in_pass, sum(weight.bytes for weight in usual), calls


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
