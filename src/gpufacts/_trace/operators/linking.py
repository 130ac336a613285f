"""From kernels to the operator calls that launched them, each with its work.

A kernel shares its correlation with a launch on the CPU, and belongs to the innermost operator
around that launch. A kernel that a CUDA graph replayed, or that was queued before the recording
began, has no such launch, and borrows its operator from another run of the same kernels.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice, takewhile
from operator import attrgetter
from typing import NamedTuple

import msgspec

from gpufacts._trace.operators.borrowing import Lender
from gpufacts._trace.operators.captures import Capture, could_launch
from gpufacts._trace.operators.counting import Count, Uncounted, WorkCounter
from gpufacts._trace.operators.marks import DeclaredWork, declared_work
from gpufacts._trace.operators.matching import Loan
from gpufacts._trace.operators.replays import Replay
from gpufacts._trace.operators.sequences import (
    MOST_REFERENCE_KERNELS,
    KernelSequence,
    Operator,
    ShapeReference,
    kernel_keys,
)
from gpufacts._trace.operators.table import formula_of
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.place import NOWHERE, Place
from gpufacts._trace.reading import events
from gpufacts._trace.reading.events import (
    Activity,
    CudaCall,
    EnclosingRange,
    HostRange,
    Timeline,
    WorkCategory,
)

_NO_SHAPES_IN_FORMAT = Uncounted("no_shapes_in_format", "Nsight Systems records no tensor types")
IN_GRAPH = Uncounted("cuda_graph", "it ran in a CUDA graph, whose replay records no operators")
_NO_LAUNCH = Uncounted("no_launch", "its launch is not in the trace")
_NO_OPERATOR = Uncounted("no_operator", "it was launched outside any operator")
_NO_FORMULA = Uncounted("no_formula", "there is no formula for it")
_LOST_KERNELS = Uncounted("not_recorded", "some of its kernels are missing from the trace")
_DONE_INSIDE = Uncounted("not_recorded", "the operators inside it did its products")
_DEPENDS_ON_DATA = Uncounted(
    "not_recorded", "its work depends on the data, so another run's count does not hold for it"
)
# The kernels before the first launch are compared with this many times as many after it, or more.
_LATER_CALLS_PER_KERNEL = 4
_LEAST_LATER_CALLS = 10_000
# These may launch a copy or a memset in place of a kernel.
_DONE_BY_COPY_ENGINES = ("aten::copy_", "aten::zero_", "aten::fill_")
_duration = attrgetter("duration")


class OperatorCall(msgspec.Struct, gc=False):
    """One call of an operator, or one kernel that has none."""

    name: str
    # Its kernels; or, if it launched none, its copies within the GPU and its memsets.
    activities: list[Activity] = []
    category: WorkCategory = "other_kernels"
    count: Count = Count()
    # Whether the user stated its work, with `gpufacts.annotate`.
    declared: DeclaredWork | None = None
    # The `OperatorTotal` that it was added to, once it is.
    total: object = None
    place: Place = NOWHERE
    # The sum of its activities' lengths.
    duration: float = 0.0

    @property
    def shape(self) -> str | None:
        return self.count.work.shape if self.count.work else None


class LinkedCalls(NamedTuple):
    # In the order that they ran.
    calls: list[OperatorCall]
    # What a reader must know of how replayed kernels got their operators, as sentences.
    notes: tuple[str, ...] = ()


def operator_calls(
    timeline: Timeline, places: Places, reference: ShapeReference | None = None
) -> LinkedCalls:
    """Find the operator call of each kernel. This also sets each activity's category."""
    linker = _Linker(timeline, places)
    calls = linker.calls()
    lender = Lender(timeline, reference, lambda: _sequence_of(calls), linker.captured)
    replays = [replay for replay in linker.replays.values() if replay]
    names = {each.name for call in calls for each in call.activities} if replays else set()
    replayed: list[OperatorCall] = []
    for alike, loans in lender.to_replays(replays, names):
        replayed += _borrowed_calls(alike, loans, places, IN_GRAPH)
    if replayed:
        calls = sorted(calls + replayed, key=_start)

    if earlier := list(takewhile(lambda call: not call.activities[0].launch, calls)):
        most = max(_LATER_CALLS_PER_KERNEL * len(earlier), _LEAST_LATER_CALLS)
        later = _sequence_of(islice(calls, len(earlier), len(earlier) + most))
        kernels = [call.activities[0] for call in earlier]
        for part, loans in lender.to_earlier_kernels(kernels, later):
            # The parts come last first, so those still to come keep their indices.
            end, kernels = len(kernels), kernels[: -len(part)]
            calls[len(kernels) : end] = _borrowed_calls([part], loans, places, _NO_LAUNCH)
    return LinkedCalls(calls, tuple(lender.notes))


def eager_sequence(timeline: Timeline, places: Places) -> KernelSequence:
    """List the kernels that have launches of their own, with their operators."""
    return _sequence_of(_Linker(timeline, places).calls())


class _Linker:
    def __init__(self, timeline: Timeline, places: Places) -> None:
        self._timeline, self._host, self._places = timeline, timeline.host, places
        # By the identity of a graph's launch, the kernels that compute and those that communicate.
        self.replays: dict[int, Replay] = {}
        self._collectives: dict[int, list[Activity]] = defaultdict(list)
        names = timeline.host.names
        self._declared = {name: work for name in names if (work := declared_work(name))}
        self._formulas = {name: formula for name in names if (formula := formula_of(name))}
        self._wrappers: set[str] = set()
        self._streaming: set[str] = set()
        # Matmuls, attention and convolutions that launch their own kernels.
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
        """The calls of all kernels but those of replays, which this puts in `replays`."""
        calls: list[OperatorCall] = []
        owned: dict[HostRange, OperatorCall] = {}
        for activity in self._timeline.activities:
            launch, is_kernel = activity.launch, activity.kind == "kernel"
            if is_kernel:
                activity.category = events.category_of(activity.name)
            if activity.category == "communication":
                self._collectives[id(launch)].append(activity)
                continue
            if (replay := self.replays.get(id(launch))) is None:
                if not is_kernel and _leaves_the_gpu(activity):
                    continue
                owner = self._owner(self._host.around(launch)) if launch else None
                is_replayed = launch is not None and launch.replays_graph
                if owner and (owner.name in self._declared or not is_replayed):
                    if call := owned.get(owner):
                        call.activities.append(activity)
                    else:
                        call = owned[owner] = OperatorCall(owner.name, [activity])
                        calls.append(call)
                elif is_replayed:
                    self.replays[id(launch)] = [activity] if is_kernel else []
                elif is_kernel:
                    calls.append(_call_without_operator(activity))
            elif is_kernel:
                replay.append(activity)
        incomplete = dict(self._incomplete(owned, self._host.lost_launches))
        for owner, call in owned.items():
            self._describe(call, owner, incomplete.get(owner))
        calls = [call for call in calls if call.activities]
        for call in calls:
            # A custom operator may launch from several places.
            own = call.activities
            call.place = self._places.of((max(own, key=_duration) if own[1:] else own[0]).launch)
        return calls

    def captured(self, capture: Capture, replay: Replay) -> list[Loan] | None:
        """Pair a capture's launches with a replay's kernels by position, if they fit."""
        collectives = self._collectives.get(id(replay[0].launch), [])
        if len(capture.launches) != len(replay) + len(collectives):
            return None
        kernels = sorted(replay + collectives, key=lambda kernel: kernel.start)
        launches = [
            launch
            for launch, kernel in zip(capture.launches, kernels, strict=True)
            if kernel.category != "communication"
        ]
        loans: list[Loan] = []
        owned: dict[HostRange, list[int]] = defaultdict(list)
        for position, launch in enumerate(launches):
            if owner := self._owner(self._host.around(launch)):
                owned[owner].append(position)
            else:
                loans.append(Loan([position], None, self._places.of(launch), _NO_OPERATOR.reason))
        incomplete = dict(self._incomplete(owned, ()))
        for owner, positions in owned.items():
            # These are copies, since the capture may turn out to be of another graph.
            call = OperatorCall(owner.name, [copy(replay[position]) for position in positions])
            self._describe(call, owner, incomplete.get(owner))
            operator = _operator_of(call, call.activities)
            if not could_launch(operator, (kernel.name for kernel in call.activities)):
                return None
            loans.append(Loan(positions, operator, self._places.of(launches[positions[0]])))
        return sorted(loans, key=lambda loan: loan.positions[0])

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
        self, owned: Iterable[HostRange], lost_launches: Iterable[CudaCall]
    ) -> Iterator[tuple[HostRange, Uncounted]]:
        """The calls whose kernels did only part of their work, and would seem too fast."""
        for launch in lost_launches:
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
        call.duration = sum(map(_duration, call.activities))
        if formula:
            call.category = formula.category
            for kernel in kernels:
                kernel.category = formula.category
        else:
            call.category = max(call.activities, key=_duration).category

        if call.declared:
            call.name, call.count = call.declared.name, Count(uncounted=incomplete)
        elif not self._timeline.may_have_shapes:
            call.count = Count(uncounted=_NO_SHAPES_IN_FORMAT)
        elif formula is None or incomplete:
            call.count = Count(uncounted=incomplete if formula else _NO_FORMULA)
        else:
            call.count = self._counter.count(owner, kernels)


def _call_without_operator(kernel: Activity) -> OperatorCall:
    why = _NO_OPERATOR if kernel.launch else _NO_LAUNCH
    return _bare_call(kernel, Count(uncounted=why), NOWHERE)


def _bare_call(kernel: Activity, count: Count, place: Place) -> OperatorCall:
    return OperatorCall(
        kernel.name, [kernel], kernel.category, count, place=place, duration=kernel.duration
    )


def _start(call: OperatorCall) -> float:
    return call.activities[0].start


def _operator_of(call: OperatorCall, kernels: Sequence[Activity]) -> Operator:
    """What this call can lend."""
    count = call.count
    if count.work and count.work.depends_on_data:
        count = Count(uncounted=_DEPENDS_ON_DATA)
    declared = None if count.uncounted else call.declared
    categories = tuple(kernel.category for kernel in kernels)
    return Operator(call.name, call.category, count, declared, categories)


def _sequence_of(calls: Iterable[OperatorCall]) -> KernelSequence:
    known: dict[Operator, Operator] = {}
    lent: list[tuple[Activity, Operator, OperatorCall]] = []
    for call in calls:
        uncounted, launch = call.count.uncounted, call.activities[0].launch
        is_unnamed = uncounted and uncounted.cause == "cuda_graph" and _is_bare_kernel(call)
        if launch and not is_unnamed:
            kernels = [activity for activity in call.activities if activity.kind == "kernel"]
            operator = _operator_of(call, kernels)
            operator = known.setdefault(operator, operator)
            lent += [(kernel, operator, call) for kernel in kernels]
        if len(lent) >= MOST_REFERENCE_KERNELS:
            break
    lent.sort(key=lambda each: each[0].start)
    firsts: dict[int, int] = {}
    return KernelSequence(
        keys=kernel_keys([kernel for kernel, _, _ in lent]),
        operators=[operator for _, operator, _ in lent],
        places=[call.place for _, _, call in lent],
        offsets=[n - firsts.setdefault(id(call), n) for n, (_, _, call) in enumerate(lent)],
        seconds=array("d", [kernel.duration for kernel, _, _ in lent]),
    )


def _is_bare_kernel(call: OperatorCall) -> bool:
    return call.name == call.activities[0].name


def _borrowed_calls(
    runs: Sequence[list[Activity]], loans: Sequence[Loan] | None, places: Places, why: Uncounted
) -> list[OperatorCall]:
    """Make the calls of each run of the same kernels. `why` is for those that get no count."""
    calls = []
    unknown = Count(uncounted=why)
    terms = [_terms(loan, runs[0], why) for loan in loans or ()]
    for kernels in runs:
        around = places.of(kernels[0].launch)
        if loans is None:
            calls += [_bare_call(kernel, unknown, around) for kernel in kernels]
        for positions, (name, category, count, declared, categories), place in terms:
            if len(positions) == 1:
                own = [kernels[positions[0]]]
                seconds = own[0].duration
            else:
                own = [kernels[position] for position in positions]
                seconds = sum(map(_duration, own))
            if categories:
                for kernel, its_category in zip(own, categories, strict=True):
                    kernel.category = its_category
            calls.append(
                OperatorCall(name, own, category, count, declared, None, place or around, seconds)
            )
    return calls


def _terms(
    loan: Loan, kernels: Sequence[Activity], why: Uncounted
) -> tuple[Sequence[int], Operator, Place | None]:
    """A loan as it is applied. The categories of its kernels are left empty if none changes."""
    positions, operator, place, doubt = loan
    first = kernels[positions[0]]
    operator = operator or Operator(first.name, first.category, Count(), None, ())
    uncounted = operator.work_count.uncounted
    if (
        doubt
        or not (operator.is_counted or uncounted)
        or (uncounted and uncounted.cause == "cuda_graph")
    ):
        reason = f"it ran in a CUDA graph, and {doubt}" if doubt and why is IN_GRAPH else why.reason
        operator = operator._replace(
            work_count=Count(uncounted=why._replace(reason=reason)), declared=None
        )
    if operator.kernels == tuple(kernels[position].category for position in positions):
        operator = operator._replace(kernels=())
    return positions, operator, None if place == NOWHERE else place


def _leaves_the_gpu(activity: Activity) -> bool:
    return activity.kind == "copy" and "DtoD" not in activity.name
