"""Wasteful patterns in the order and the names of one rank's kernels. They need no shapes."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

from gpufacts._trace.operators.linking import OperatorCall
from gpufacts._trace.reading.events import Activity, is_fp32_product, is_misaligned_product
from gpufacts._trace.records import SecondsBy

_DIRECTION = re.compile("HtoD|DtoH|DtoD|PtoP")
_SHORTEST_RUN = 3
# Scaling, masking, casts and dropout can lie between the products of attention and its softmax.
_MOST_CALLS_TO_A_PRODUCT = 8
_BATCHED_PRODUCTS = ("aten::bmm", "aten::baddbmm")
_SOFTMAXES = ("aten::_softmax", "aten::softmax", "aten::_softmax_backward_data")


@dataclass
class Patterns:
    """Seconds in each pattern, within the steps."""

    fp32_products: float = 0.0
    # By the operator's name and shape.
    misaligned: SecondsBy[tuple[str, str | None]] = field(default_factory=SecondsBy)
    # What lies between the two products of attention, which a fused kernel keeps on the chip.
    unfused_attention: float = 0.0
    # Runs of memory-bound operators, less the longest of each: fused, they take about that long.
    fusible: float = 0.0
    # The whole time of those runs, by a description of each.
    runs: SecondsBy[str] = field(default_factory=SecondsBy)
    calls_in_runs: int = 0
    foreach_optimiser: float = 0.0
    pageable_copies: float = 0.0
    # All copies, by direction: HtoD, DtoH, DtoD or PtoP.
    copies: SecondsBy[str] = field(default_factory=SecondsBy)
    # Kernels whose launches are not in the trace.
    unlinked: float = 0.0
    # Idle time by what synchronised, and by where the CPU stalled.
    syncs: SecondsBy[str] = field(default_factory=SecondsBy)
    stalls: SecondsBy[str] = field(default_factory=SecondsBy)
    # These two are numbers of kernels.
    kernels: int = 0
    kernels_in_graphs: int = 0

    def merge(self, other: "Patterns") -> None:
        for name, value in vars(other).items():
            total = getattr(self, name)
            total += value
            setattr(self, name, total)


def find_patterns(calls: Sequence[OperatorCall], activities: Sequence[Activity]) -> Patterns:
    patterns = Patterns()
    _add_activities(patterns, activities)
    names = {activity.name for activity in activities}
    misaligned = set(filter(is_misaligned_product, names))
    for call in calls:
        kernels = (activity.name for activity in call.activities)
        if call.category == "products" and not misaligned.isdisjoint(kernels):
            patterns.misaligned[call.name, call.shape] += call.duration
        elif call.name.startswith("aten::_foreach_") and "norm" not in call.name:
            patterns.foreach_optimiser += call.duration
    in_attention = set(_between_attention_products(calls))
    patterns.unfused_attention = sum(calls[index].duration for index in in_attention)
    for run in _fusible_runs(calls, in_attention):
        longest = max(run, key=lambda call: call.duration)
        run_s = sum(call.duration for call in run)
        patterns.fusible += run_s - longest.duration
        patterns.calls_in_runs += len(run)
        shape = f" on {longest.shape.partition(',')[0]}" if longest.shape else ""
        patterns.runs[f"{longest.name}{shape}"] += run_s
    return patterns


def _add_activities(patterns: Patterns, activities: Sequence[Activity]) -> None:
    seconds: SecondsBy[str] = SecondsBy()
    for activity in activities:
        seconds[activity.name] += activity.duration
        if activity.kind == "kernel":
            patterns.kernels += 1
            if activity.launch:
                patterns.kernels_in_graphs += activity.launch.replays_graph
            elif activity.category != "communication":
                patterns.unlinked += activity.duration
        elif direction := _DIRECTION.search(activity.name):
            patterns.copies[direction[0]] += activity.duration
    patterns.fp32_products = sum(time for name, time in seconds.items() if is_fp32_product(name))
    patterns.pageable_copies = sum(
        time for name, time in seconds.items() if name.startswith("Memcpy") and "Pageable" in name
    )


def _fusible_runs(
    calls: Sequence[OperatorCall], in_attention: Container[int]
) -> list[list[OperatorCall]]:
    runs: list[list[OperatorCall]] = [[]]
    for index, call in enumerate(calls):
        if _is_fusible(call) and index not in in_attention:
            runs[-1].append(call)
        elif runs[-1]:
            runs.append([])
    return [run for run in runs if len(run) >= _SHORTEST_RUN]


def _is_fusible(call: OperatorCall) -> bool:
    is_eager = call.name.startswith("aten::") and call.category == "memory_bound"
    return is_eager and not call.name.startswith(("aten::_foreach_", "aten::_fused_adam"))


def _between_attention_products(calls: Sequence[OperatorCall]) -> Iterator[int]:
    """The indices of a softmax and its neighbours, where batched products lie on both sides."""

    def product_from(softmax: int, direction: int) -> int | None:
        for distance in range(1, _MOST_CALLS_TO_A_PRODUCT + 1):
            index = softmax + direction * distance
            if 0 <= index < len(calls) and calls[index].category != "memory_bound":
                return index if calls[index].name in _BATCHED_PRODUCTS else None
        return None

    for index, call in enumerate(calls):
        if call.name in _SOFTMAXES:
            before, after = product_from(index, -1), product_from(index, 1)
            if before is not None and after is not None:
                yield from range(before + 1, after)
