"""Wasteful patterns in the order and the names of one rank's kernels. They need no shapes."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gpufacts._trace.culprits import Culprit
from gpufacts._trace.operators.linking import OperatorCall
from gpufacts._trace.operators.sequences import launch_configs
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.place import Place
from gpufacts._trace.reading.events import (
    COMPILED_RANGES,
    OPTIMIZER_STEP,
    WHOLE_GRAPH,
    Activity,
    EnclosingRange,
    HostEvents,
    is_fp32_product,
    is_misaligned_product,
)
from gpufacts._trace.records import SecondsBy, Sums

_DIRECTION = re.compile("HtoD|DtoH|DtoD|PtoP")
# PyTorch's other optimizers have no fused form.
_CAN_BE_FUSED = tuple(f"#{name}.step" for name in ("Adam", "AdamW", "SGD", "Adagrad"))
# A shorter matmul spends much of its time on filling the GPU, whatever its precision.
_LONG_MATMUL_S = 50e-6
_SHORTEST_RUN = 3
# Scaling, masking, casts and dropout can lie between the products of attention and its softmax.
_MOST_CALLS_TO_A_PRODUCT = 8
_BATCHED_PRODUCTS = ("aten::bmm", "aten::baddbmm")
_SOFTMAXES = ("aten::_softmax", "aten::softmax", "aten::_softmax_backward_data")


class Fusible(NamedTuple):
    """A run of memory-bound operators, known by its longest."""

    location: str | None
    # The range of the optimizer's step, if they ran in it.
    optimizer: str | None
    operator: str
    shape: str | None


@dataclass
class Patterns(Sums):
    """Seconds in each pattern, within the reported steps."""

    # These two are by the operator's name and shape.
    fp32_products: SecondsBy[tuple[str, str | None]] = field(default_factory=SecondsBy)
    misaligned: SecondsBy[tuple[str, str | None]] = field(default_factory=SecondsBy)
    # What lies between the two matmuls of attention, which a fused kernel keeps on the chip.
    unfused_attention: SecondsBy[Culprit] = field(default_factory=SecondsBy)
    # Runs of memory-bound operators, less the longest of each: fused, they take about that long.
    fusible: float = 0.0
    # The whole time of those runs.
    runs: SecondsBy[Fusible] = field(default_factory=SecondsBy)
    # The same time, by the name of each operator in them.
    in_runs: SecondsBy[str] = field(default_factory=SecondsBy)
    calls_in_runs: int = 0
    foreach_optimiser: SecondsBy[Culprit] = field(default_factory=SecondsBy)
    # Copies by their direction: HtoD, DtoH, DtoD or PtoP. The pageable ones are in both.
    copies: SecondsBy[Culprit] = field(default_factory=SecondsBy)
    pageable_copies: SecondsBy[Culprit] = field(default_factory=SecondsBy)
    # Kernels that communicate, by location.
    communication: SecondsBy[str | None] = field(default_factory=SecondsBy)
    # The other kernels by name: their time, and their number.
    kernel_seconds: SecondsBy[str] = field(default_factory=SecondsBy)
    kernel_calls: SecondsBy[str] = field(default_factory=SecondsBy)
    # Calls that were not counted, and ran inside compiled code, by name.
    uncounted_in_compiled: SecondsBy[str] = field(default_factory=SecondsBy)
    is_compiled: bool = False
    # Kernels that were replayed, and those that were launched one by one.
    replayed_s: float = 0.0
    launched_s: float = 0.0
    # These three are numbers.
    kernels: int = 0
    launched_kernels: int = 0
    graph_launches: int = 0

    @property
    def replayed_share(self) -> float:
        return self.replayed_s and self.replayed_s / (self.replayed_s + self.launched_s)

    @property
    def hides_graph_kernels(self) -> bool:
        return WHOLE_GRAPH in self.kernel_seconds


def find_patterns(
    calls: Sequence[OperatorCall], activities: Sequence[Activity], host: HostEvents, places: Places
) -> Patterns:
    patterns = Patterns()
    _add_activities(patterns, activities, places)
    _add_products(patterns, calls)
    _add_compiled(patterns, calls, host)
    for call in calls:
        if call.name.startswith("aten::_foreach_") and "norm" not in call.name:
            optimizer = _optimizer_of(call.place)
            if optimizer is None or optimizer.endswith(_CAN_BE_FUSED):
                patterns.foreach_optimiser[Culprit(call.name, call.place.location)] += call.duration
    in_attention = set(_between_attention_products(calls))
    for call in (calls[index] for index in sorted(in_attention)):
        patterns.unfused_attention[Culprit(call.name, call.place.location)] += call.duration
    for run in _fusible_runs(calls, in_attention):
        seconds = [call.duration for call in run]
        patterns.fusible += sum(seconds) - max(seconds)
        patterns.calls_in_runs += len(run)
        longest = run[seconds.index(max(seconds))]
        place, shape = longest.place, longest.shape and longest.shape.partition(",")[0]
        patterns.runs[Fusible(place.location, _optimizer_of(place), longest.name, shape)] += sum(
            seconds
        )
        for call, call_s in zip(run, seconds, strict=True):
            patterns.in_runs[call.name] += call_s
    return patterns


def _optimizer_of(place: Place) -> str | None:
    for name in (*place.ranges, place.location or ""):
        if name.startswith(OPTIMIZER_STEP):
            return name
    return None


def _add_activities(patterns: Patterns, activities: Sequence[Activity], places: Places) -> None:
    graph_launches = set()
    for activity in activities:
        name, seconds, launch = activity.name, activity.duration, activity.launch
        if activity.kind != "kernel":
            if direction := _DIRECTION.search(name):
                copy = Culprit(direction[0], places.of(launch).location)
                patterns.copies[copy] += seconds
                if "Pageable" in name:
                    patterns.pageable_copies[copy] += seconds
            continue
        patterns.kernels += 1
        if activity.category == "communication":
            patterns.communication[places.of(launch).location] += seconds
        else:
            patterns.kernel_seconds[name] += seconds
            patterns.kernel_calls[name] += 1
        if launch and launch.replays_graph:
            patterns.replayed_s += seconds
            graph_launches.add(id(launch))
        elif launch:
            patterns.launched_s += seconds
            patterns.launched_kernels += 1
    patterns.graph_launches = len(graph_launches)


def _add_products(patterns: Patterns, calls: Sequence[OperatorCall]) -> None:
    misaligned = set(filter(is_misaligned_product, patterns.kernel_seconds))
    in_fp32 = set(filter(is_fp32_product, patterns.kernel_seconds))
    for call in calls if misaligned or in_fp32 else ():
        kernels = call.activities
        if call.category == "products" and any(kernel.name in misaligned for kernel in kernels):
            patterns.misaligned[call.name, call.shape] += call.duration
        # With shapes, the advice works out what bounds a matmul. Without, its grid must tell.
        for kernel in kernels:
            if kernel.name in in_fp32 and (
                call.shape or kernel.category == "convolutions" or _is_large_matmul(kernel)
            ):
                patterns.fp32_products[call.name, call.shape] += kernel.duration


def _is_large_matmul(kernel: Activity) -> bool:
    """A matmul whose output is one tile high or wide may well be bound by memory."""
    if kernel.duration < _LONG_MATMUL_S:
        return False
    # Nsight Systems' kernels have no arguments here, and so go by their time alone.
    return not kernel.arguments or min(launch_configs([kernel])[0].grid[:2], default=0) > 1


def _add_compiled(patterns: Patterns, calls: Sequence[OperatorCall], host: HostEvents) -> None:
    patterns.is_compiled = any(name.startswith(COMPILED_RANGES) for name in host.names)
    compiled = EnclosingRange(lambda span: span.name.startswith(COMPILED_RANGES))
    for call in calls if patterns.is_compiled else ():
        why, launch = call.count.uncounted, call.activities[0].launch
        is_unknown = why and why.cause in ("no_formula", "no_operator")
        if is_unknown and launch and compiled.of(host.around(launch)):
            patterns.uncounted_in_compiled[call.name] += call.duration


def _fusible_runs(
    calls: Sequence[OperatorCall], in_attention: Container[int]
) -> list[list[OperatorCall]]:
    runs: list[list[OperatorCall]] = [[]]
    for index, call in enumerate(calls):
        if call.category == "memory_bound" and _is_fusible(call.name) and index not in in_attention:
            runs[-1].append(call)
        elif runs[-1]:
            runs.append([])
    return [run for run in runs if len(run) >= _SHORTEST_RUN]


@lru_cache(maxsize=1 << 12)
def _is_fusible(name: str) -> bool:
    is_over_a_list = name.startswith(("aten::_foreach_", "aten::_fused_adam"))
    return name.startswith("aten::") and not is_over_a_list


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
