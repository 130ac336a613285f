"""From kernels to the operator calls that launched them, each with its work.

A kernel shares its correlation with a launch on the CPU, and belongs to the innermost operator
around that launch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufacts._trace.operators.counting import Count, Uncounted, WorkCounter
from gpufacts._trace.operators.graphs import ShapeReference
from gpufacts._trace.operators.marks import DeclaredWork, declared_work
from gpufacts._trace.operators.table import formula_of
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.place import NOWHERE, Place
from gpufacts._trace.reading import events
from gpufacts._trace.reading.events import (
    Activity,
    EnclosingRange,
    HostRange,
    Timeline,
    WorkCategory,
)

_NO_SHAPES_IN_FORMAT = Uncounted("no_shapes_in_format", "Nsight Systems records no tensor types")
_IN_GRAPH = Uncounted("cuda_graph", "it ran in a CUDA graph, whose replay records no operators")
_NO_LAUNCH = Uncounted("no_launch", "its launch is not in the trace")
_NO_OPERATOR = Uncounted("no_operator", "it was launched outside any operator")
_NO_FORMULA = Uncounted("no_formula", "there is no formula for it")
_LOST_KERNELS = Uncounted("not_recorded", "some of its kernels are missing from the trace")
_DONE_INSIDE = Uncounted("not_recorded", "the operators inside it did its products")
# These may launch a copy or a memset in place of a kernel.
_DONE_BY_COPY_ENGINES = ("aten::copy_", "aten::zero_", "aten::fill_")


@dataclass(slots=True)
class OperatorCall:
    """One call of an operator, or one kernel that has none."""

    name: str
    # Its kernels; or, if it launched none, its copies within the GPU and its memsets.
    activities: list[Activity] = field(default_factory=list)
    category: WorkCategory = "other_kernels"
    count: Count = field(default_factory=Count)
    # Whether the user stated its work, with `gpufacts.annotate`.
    declared: DeclaredWork | None = None
    # The `OperatorTotal` that it was added to, once it is.
    total: object = None
    place: Place = NOWHERE

    @property
    def shape(self) -> str | None:
        return self.count.work.shape if self.count.work else None

    @property
    def duration(self) -> float:
        return sum(activity.duration for activity in self.activities)


class LinkedCalls(NamedTuple):
    # In the order that they ran.
    calls: list[OperatorCall]
    # What a reader must know of how replayed kernels got their operators, as sentences.
    notes: tuple[str, ...] = ()


def operator_calls(
    timeline: Timeline, places: Places, reference: ShapeReference | None = None
) -> LinkedCalls:
    """Find the operator call of each kernel. This also sets each activity's category."""
    calls = _Linker(timeline).calls()
    for call in calls:
        call.place = places.of(call.activities[0].launch)
    return LinkedCalls(calls)


class _Linker:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._host = timeline, timeline.host
        names = timeline.host.names
        self._declared = {name: work for name in names if (work := declared_work(name))}
        self._formulas = {name: formula for name in names if (formula := formula_of(name))}
        self._wrappers: set[str] = set()
        self._streaming: set[str] = set()
        # Matrix products, attention and convolutions that launch their own kernels.
        self._products: set[str] = set()
        for name, formula in self._formulas.items():
            if formula.is_wrapper:
                self._wrappers.add(name)
            elif formula.category == "memory_bound":
                self._streaming.add(name)
            else:
                self._products.add(name)
        # These tests must not refer to self: a cycle would keep the whole timeline in memory.
        declared, steps, products = self._declared, self._host.step_numbers, self._products
        self._annotation = EnclosingRange(lambda span: span.name in declared, outermost=True)
        self._operator = EnclosingRange(lambda span: span.is_operator and span.name not in steps)
        self._product = EnclosingRange(lambda span: span.name in products)
        self._counter = WorkCounter(timeline.host, self._formulas, timeline.recorded)

    def calls(self) -> list[OperatorCall]:
        calls: list[OperatorCall] = []
        owned: dict[HostRange, OperatorCall] = {}
        for activity in self._timeline.activities:
            if activity.kind == "kernel":
                activity.category = events.category_of(activity.name)
            if activity.category == "communication" or _leaves_the_gpu(activity):
                continue
            launch = activity.launch
            owner = self._owner(self._host.around(launch)) if launch else None
            is_replayed = launch is not None and launch.replays_graph
            if owner and (owner.name in self._declared or not is_replayed):
                if owner not in owned:
                    owned[owner] = OperatorCall(owner.name)
                    calls.append(owned[owner])
                owned[owner].activities.append(activity)
            elif activity.kind == "kernel":
                calls.append(_call_without_operator(activity))
        incomplete = dict(self._incomplete(owned))
        for owner, call in owned.items():
            self._describe(call, owner, incomplete.get(owner))
        return [call for call in calls if call.activities]

    def _owner(self, inner: HostRange | None) -> HostRange | None:
        # The user's count is for all that the range launched, so the outermost one decides.
        if self._declared and (annotation := self._annotation.of(inner)):
            return annotation
        if inner and (not inner.is_operator or inner.name in self._host.step_numbers):
            inner = self._operator.of(inner)
        if inner is None or inner.name in self._streaming:
            return inner
        # Any other operator may be a helper that launches the kernels of a product around it.
        return inner if inner.name in self._products else self._product.of(inner) or inner

    def _incomplete(
        self, owned: dict[HostRange, OperatorCall]
    ) -> Iterator[tuple[HostRange, Uncounted]]:
        """The calls whose kernels did only part of their work, and would seem too fast."""
        for launch in self._host.lost_launches:
            if owner := self._owner(self._host.around(launch)):
                yield owner, _LOST_KERNELS
        seen: set[HostRange] = set()
        for owner in owned:
            if owner.name in self._streaming:
                continue
            outer = owner.parent
            while outer and outer not in seen:
                if outer.name in self._wrappers or outer.name in self._products:
                    yield outer, _DONE_INSIDE
                seen.add(outer)
                outer = outer.parent

    def _describe(self, call: OperatorCall, owner: HostRange, incomplete: Uncounted | None) -> None:
        formula = self._formulas.get(owner.name)
        call.declared = self._declared.get(owner.name)
        kernels = [activity for activity in call.activities if activity.kind == "kernel"]
        if not call.declared and (kernels or owner.name not in _DONE_BY_COPY_ENGINES):
            call.activities = kernels
        if not call.activities:
            return
        if formula:
            call.category = formula.category
            for kernel in kernels:
                kernel.category = formula.category
        else:
            call.category = max(call.activities, key=lambda activity: activity.duration).category

        if call.declared:
            call.name, call.count = call.declared.name, Count(uncounted=incomplete)
        elif not self._timeline.may_have_shapes:
            call.count = Count(uncounted=_NO_SHAPES_IN_FORMAT)
        elif formula is None or incomplete:
            call.count = Count(uncounted=incomplete if formula else _NO_FORMULA)
        else:
            call.count = self._counter.count(owner, kernels)


def _call_without_operator(kernel: Activity) -> OperatorCall:
    why = _NO_LAUNCH
    if kernel.launch:
        why = _IN_GRAPH if kernel.launch.replays_graph else _NO_OPERATOR
    return OperatorCall(kernel.name, [kernel], kernel.category, Count(uncounted=why))


def _leaves_the_gpu(activity: Activity) -> bool:
    return activity.kind == "copy" and "DtoD" not in activity.name
