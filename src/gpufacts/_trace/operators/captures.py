"""The captures of CUDA graphs in a trace, whose launches have operators but run no kernels."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from gpufacts._trace.operators.sequences import Operator
from gpufacts._trace.reading.events import WITH_FLOPS, CudaCall, Timeline, category_of


class Capture(NamedTuple):
    launches: list[CudaCall]
    end: float
    # Whether it is known to be one chain of kernels, which a replay runs in the order of capture.
    is_in_order: bool


def find_captures(timeline: Timeline) -> list[Capture]:
    """Find the captures that the trace holds from beginning to end."""
    calls = timeline.host.calls.values()
    if not any("BeginCapture" in name for name in set(map(attrgetter("name"), calls))):
        return []
    ran = {id(activity.launch) for activity in timeline.activities}
    captures = []
    launches: list[CudaCall] = []
    depth, is_in_order = 0, True
    for call in sorted(calls, key=attrgetter("start")):
        if "BeginCapture" in call.name:
            # The launches of two captures at once cannot be told apart.
            launches, is_in_order = (launches, False) if depth else ([], True)
            depth += 1
        elif not depth:
            continue
        elif "EndCapture" in call.name:
            depth -= 1
            captures.append(Capture(launches, call.end, is_in_order))
        elif "StreamWaitEvent" in call.name:
            is_in_order = False
        elif "Launch" in call.name and "Kernel" in call.name and id(call) not in ran:
            launches.append(call)
    return captures


def could_launch(operator: Operator, kernels: Iterable[str]) -> bool:
    """Check an operator against its kernels' names, since a captured launch records none."""
    names = list(kernels)
    if operator.declared:
        return True
    if operator.name.startswith("triton_"):
        # Until 2024 Inductor named its kernels by their signatures, such as triton__0d1d2d.
        return all(n == operator.name or n.startswith("triton__") or n == "triton_" for n in names)
    categories = set(map(category_of, names))
    if operator.category == "memory_bound":
        return categories.isdisjoint(("products", "attention"))
    return operator.category not in WITH_FLOPS or categories != {"memory_bound"}
