"""One step of one rank as a tree of places."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gpufacts._core.estimate import Estimate, between
from gpufacts._trace.places.names import users_function
from gpufacts._trace.places.place import Path, ScopeKind
from gpufacts._trace.places.totals import OperatorKey, StepPlaces
from gpufacts._trace.records import SecondsBy, TraceOperator

_NOT_JUDGED = "some of its kernels have no exact share of a roof"
# A function with this much of its time in one other function only passes the call on.
_NEARLY_ALL = 0.98
# A layer's number in a range's name, as in "blocks.11.mlp", "layer_3" or "stage 2".
_INDEX = re.compile(r"(?<![A-Za-z0-9])([0-9]+)(?![A-Za-z0-9])")
# It takes this many ranges that differ only in such numbers to be repeated layers.
_LEAST_LAYERS = 3


@dataclass(eq=False)
class PlaceNode:
    """A place, with all that is inside it."""

    name: str
    # How many instances of a module, or numbered ranges, it stands for, if that is known.
    count: int | None = None
    # The sum of the lengths of its kernels and copies, apart from those that communicate.
    busy_s: float = 0.0
    communication_s: float = 0.0
    # The time that the GPU waited while the CPU was in it.
    idle_s: float = 0.0
    # The least and the most that `busy_s` could be with each operator at its roof.
    least_s: float = 0.0
    most_s: float = 0.0
    # The part of `busy_s` in each operator.
    operators: SecondsBy[OperatorKey] = field(default_factory=SecondsBy)
    # Longest first.
    children: list["PlaceNode"] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.busy_s + self.communication_s + self.idle_s

    @property
    def fraction_of_roof(self) -> Estimate | None:
        if not self.least_s and self.most_s >= self.busy_s:
            return None
        low, high = self.least_s / self.busy_s, self.most_s / self.busy_s
        return between(low or None, high, _NOT_JUDGED)

    @property
    def saving(self) -> Estimate | None:
        """The time that reaching the roofs would save."""
        low, high = self.busy_s - self.most_s, self.busy_s - self.least_s
        return between(low, high, _NOT_JUDGED) if self.fraction_of_roof else None

    def add(self, other: "PlaceNode") -> None:
        self.busy_s += other.busy_s
        self.communication_s += other.communication_s
        self.idle_s += other.idle_s
        self.least_s += other.least_s
        self.most_s += other.most_s
        self.operators += other.operators

    def below(self) -> Iterator[tuple[int, "PlaceNode"]]:
        """Give each place inside this one with its depth from 0, each before its children."""
        pending = [(0, child) for child in reversed(self.children)]
        while pending:
            depth, node = pending.pop()
            yield depth, node
            pending += [(depth + 1, child) for child in reversed(node.children)]


def place_tree(places: StepPlaces, kind: ScopeKind) -> tuple[PlaceNode, PlaceNode]:
    """Build the tree, whose root is the whole step, and a node for what has no place."""
    shares = {key: share_bounds(operator) for key, operator in places.operators.items()}
    root, outside = PlaceNode(""), PlaceNode("")
    nodes: dict[tuple[PlaceNode, str], PlaceNode] = {}
    sums_by_path = {path: sums for (of_kind, path), sums in places.sums.items() if of_kind == kind}
    folded = _folded(name for path in sums_by_path for name in path) if kind == "range" else {}
    members: dict[PlaceNode, set[str]] = defaultdict(set)
    for path, sums in sums_by_path.items():
        own = PlaceNode(
            "",
            communication_s=sums.step_communication_s / places.steps,
            idle_s=sums.step_idle_s / places.steps,
        )
        for key, all_steps_s in sums.by_operator.items():
            seconds = all_steps_s / places.steps
            low, high = shares[key] if key else (0.0, 1.0)
            own.busy_s += seconds
            own.least_s += low * seconds
            own.most_s += high * seconds
            if key:
                own.operators[key] = seconds
        if not own.seconds:
            continue
        root.add(own)
        parent, shown = root, _users_functions(path) if kind == "function" else path
        for depth, name in enumerate(shown, start=1):
            if not (node := nodes.get((parent, folded.get(name, name)))):
                count = places.module_counts.get(path[:depth]) if kind == "module" else None
                node = PlaceNode(folded.get(name, name), count)
                nodes[parent, node.name] = node
                parent.children.append(node)
            if name in folded:
                members[node].add(name)
                node.count = len(members[node])
            node.add(own)
            parent = node
        if not shown:
            outside.add(own)
    for node in (root, *nodes.values()):
        node.children.sort(key=lambda child: -child.seconds)
    if kind == "function":
        _skip_callers(root)
    return root, outside


def share_bounds(operator: TraceOperator) -> tuple[float, float]:
    """Give the least and the most that an operator's share of its roof can be."""
    share = operator.estimate("fraction_of_roof")
    if not share:
        return 0.0, 1.0
    return min(share.at_least or 0.0, 1.0), min(
        1.0 if share.at_most is None else share.at_most, 1.0
    )


def _users_functions(path: Path) -> Path:
    return tuple(filter(None, map(users_function, path)))


def _folded(names: Iterable[str]) -> dict[str, str]:
    """Map the ranges of repeated layers to one name, with * for each number that varies."""
    alike: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for name in set(names):
        parts = _INDEX.split(name)
        alike[tuple(parts[::2])].append(parts)
    folded: dict[str, str] = {}
    for group in alike.values():
        if len(group) >= _LEAST_LAYERS:
            columns = zip(*group, strict=True)
            name = "".join(column[0] if len(set(column)) == 1 else "*" for column in columns)
            folded |= dict.fromkeys(map("".join, group), name)
    return folded


def _skip_callers(root: PlaceNode) -> None:
    """Of each chain of functions that do little but call the next, keep the first and the last."""
    pending = [root]
    while pending:
        first = pending.pop()
        chain = [first]
        while chain[-1].children and chain[-1].children[0].seconds >= first.seconds * _NEARLY_ALL:
            chain.append(chain[-1].children[0])
        if len(chain) > 1:
            others = [child for node in chain[:-1] for child in node.children[1:]]
            first.children = [chain[-1], *sorted(others, key=lambda node: -node.seconds)]
            pending += others
        pending += chain[-1].children
