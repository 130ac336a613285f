"""A step by place in the code, as the boxes of a flame graph."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, get_args

from gpufacts._render.text import duration, format_estimate, percent
from gpufacts._trace.places.place import ScopeKind
from gpufacts._trace.places.totals import OperatorKey
from gpufacts._trace.places.tree import PlaceNode, place_tree
from gpufacts._trace.result import Trace
from gpufacts._trace.views import places

# Each class of box, with the share of the roof that it starts at.
_GRADES = {"near": 0.7, "halfway": 0.4, "far": 0.0}
# A share that is known less closely than this gets no color.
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
    # The share of the box in which the GPU waited.
    idle: float
    grade: str
    # The positions of its operators in the page's roofline.
    rows: list[int]


def flame_graphs(trace: Trace, positions: Mapping[OperatorKey, int]) -> dict[ScopeKind, list[Box]]:
    """Lay out a graph for each kind of place that the trace has, those with most in them first."""
    graphs, sparse = {}, {}
    for kind in get_args(ScopeKind):
        root, outside = place_tree(trace._places, kind)
        if root.children:
            root.name = "Step" if trace.step_count else "Trace"
            boxes = list(_boxes(root, positions))
            (graphs if outside.seconds < root.seconds / 2 else sparse)[kind] = boxes
    return graphs | sparse


def _boxes(root: PlaceNode, positions: Mapping[OperatorKey, int]) -> Iterator[Box]:
    """Give each box before those inside it."""
    # Where the next box of each depth starts.
    lefts = {0: 0.0}
    for depth, node in [(0, root), *((depth + 1, node) for depth, node in root.below())]:
        left, width = lefts[depth], node.seconds / root.seconds
        lefts[depth], lefts[depth + 1] = left + width, left
        if width >= _LEAST_SHARE and depth <= _DEEPEST:
            rows = sorted(positions[key] for key in node.operators if key in positions)
            idle = node.idle_s / node.seconds
            yield Box(
                places.label(node), _figures(node), depth, left, width, idle, _grade(node), rows
            )


def _grade(node: PlaceNode) -> str:
    if not node.fraction_of_roof or node.most_s - node.least_s > _WIDEST_RANGE * node.busy_s:
        return "unknown"
    share = (node.least_s + node.most_s) / 2 / node.busy_s
    return next(grade for grade, least in _GRADES.items() if share >= least)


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
