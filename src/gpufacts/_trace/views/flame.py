"""A step by place in the code, as the boxes of a flame graph."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple, get_args

from gpufacts._render.text import duration, format_estimate, percent
from gpufacts._trace.places.place import ScopeKind
from gpufacts._trace.places.totals import OperatorKey
from gpufacts._trace.places.tree import PlaceNode, place_tree, share_bounds
from gpufacts._trace.records import SecondsBy, TraceOperator
from gpufacts._trace.result import Trace
from gpufacts._trace.views import places

# The share of the roof at which each color starts. flame.html has the key.
_GRADES = (0.0, 0.4, 0.7)
# An operator whose share is known less closely than this gets no color.
_WIDEST_RANGE = 0.3
# A narrower box would be under a pixel wide.
_LEAST_SHARE = 0.001
_DEEPEST = 32


class Box(NamedTuple):
    label: str
    figures: str
    depth: int
    # As fractions of the graph's width.
    left: float
    width: float
    # Where the part of each color ends, and then the part with none, as fractions of the box.
    # In the rest the GPU waited.
    stops: list[float]
    # The positions of its operators in the page's roofline.
    rows: list[int]


def flame_graphs(trace: Trace, positions: Mapping[OperatorKey, int]) -> dict[ScopeKind, list[Box]]:
    """Lay out a graph for each kind of place that the trace has. The sparse ones come last."""
    grades = {key: _grade(operator) for key, operator in trace._places.operators.items()}
    graphs: dict[ScopeKind, list[Box]] = {}
    sparse: dict[ScopeKind, list[Box]] = {}
    for kind in get_args(ScopeKind):
        root, outside = place_tree(trace._places, kind)
        if root.children:
            root.name = "Step" if trace.step_count else "Trace"
            boxes = list(_boxes(root, positions, grades))
            (sparse if outside.busy_s > root.busy_s / 2 else graphs)[kind] = boxes
    return graphs | sparse


def _boxes(
    root: PlaceNode, positions: Mapping[OperatorKey, int], grades: Mapping[OperatorKey, int | None]
) -> Iterator[Box]:
    """Give each box before those inside it."""
    # Where the next box of each depth starts.
    lefts = {0: 0.0}
    for depth, node in [(0, root), *((depth + 1, node) for depth, node in root.below())]:
        left, width = lefts[depth], node.seconds / root.seconds
        lefts[depth], lefts[depth + 1] = left + width, left
        if width < _LEAST_SHARE or depth > _DEEPEST:
            continue
        by_grade: SecondsBy[int | None] = SecondsBy()
        for key, seconds in node.operators.items():
            by_grade[grades[key]] += seconds / node.seconds
        colored = accumulate(by_grade[grade] for grade in range(len(_GRADES)))
        stops = [*colored, 1 - node.idle_s / node.seconds]
        rows = sorted(positions[key] for key in node.operators if key in positions)
        yield Box(places.label(node), _figures(node), depth, left, width, stops, rows)


def _grade(operator: TraceOperator) -> int | None:
    low, high = share_bounds(operator)
    return None if high - low > _WIDEST_RANGE else bisect_right(_GRADES, (low + high) / 2) - 1


def _figures(node: PlaceNode) -> str:
    share, saving = node.fraction_of_roof, places.saving(node)
    parts = [
        node.busy_s and f"{duration(node.busy_s)} of kernels and copies",
        node.communication_s and f"{duration(node.communication_s)} of communication",
        node.idle_s and f"{duration(node.idle_s)} idle",
        share and f"{format_estimate(share, percent, words=True)} of the roof",
        saving and f"could save {format_estimate(saving, duration, words=True)}",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))
