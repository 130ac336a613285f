"""Chooses where kernels with no operators get theirs: a capture, a reference, or other steps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gpufacts._trace.operators.alignment import Budget, OutOfStepsError
from gpufacts._trace.operators.captures import Capture, find_captures
from gpufacts._trace.operators.matching import Loan, Matcher, common_place, no_loans
from gpufacts._trace.operators.replays import Graph, Replay, distinct_graphs, typical_seconds
from gpufacts._trace.operators.sequences import KernelSequence, ShapeReference, kernel_keys
from gpufacts._trace.reading.events import Activity, Timeline

# The budget of one timeline: a second or two, and a little for each kernel.
_STEPS = 3_000_000
_STEPS_PER_KERNEL = 4
# With no reference named, fewer kernels than this may match other code by chance.
_LEAST_KERNELS = 8
# A reason for absence gets a note if it covers this share of the replayed time.
_LEAST_SHARE_NOTED = 0.05
_GPU_IDENTITY = ("name", "compute_capability", "sm_count")

_OTHER_GPU = "the reference ran on another GPU, where the same kernel may serve other shapes"
_FROM_CAPTURE = "Kernels replayed in CUDA graphs have the operators of their capture in this trace."
_FROM_EAGER_STEPS = (
    "Kernels replayed in CUDA graphs have the operators of the same kernels where this trace ran "
    "them without a graph."
)
_UNCLEAR_CAPTURE = (
    "The CUDA graph captures in this trace cannot be paired with all of its replays. Give a trace "
    "without graphs to --shapes-from."
)


class _Offer(NamedTuple):
    loans: list[Loan]
    # Says where they came from.
    note: str


class Lender:
    """Finds operators for the replays of one timeline, and for the kernels before its launches."""

    def __init__(
        self,
        timeline: Timeline,
        reference: ShapeReference | None,
        eager: Callable[[], KernelSequence],
        captured: Callable[[Capture, Replay], list[Loan] | None],
    ) -> None:
        """`eager` gives the timeline's own operators; `captured` pairs a capture by position."""
        self._timeline, self._reference = timeline, reference
        self._eager, self._captured = eager, captured
        self._budget = Budget(_STEPS + _STEPS_PER_KERNEL * len(timeline.activities))
        self.notes: list[str] = []

    def to_replays(
        self, replays: Sequence[Replay], eager_names: set[str]
    ) -> Iterator[tuple[Sequence[Replay], list[Loan] | None]]:
        """Give each set of like replays its loans, or None if nothing can lend to it."""
        captures = find_captures(self._timeline) if replays else []
        if self._reference:
            self._note_if(
                not replays, f"No CUDA graph needed the shapes of {self._reference.name}."
            )
        elif not captures and not any(_may_be_among(each, eager_names) for each in replays):
            yield replays, None
            return
        graphs = distinct_graphs(replays)
        # If the budget runs out, it has gone to the graphs that matter most.
        graphs.sort(key=lambda graph: len(graph.keys) * len(graph.replays), reverse=True)
        from_captures = self._from_captures(graphs, captures)
        replayed_s: dict[str | None, float] = defaultdict(float)
        for graph in graphs:
            for alike in graph.by_length():
                seconds = typical_seconds(alike)
                offers = (
                    [_Offer(from_captures[graph], _FROM_CAPTURE)] if graph in from_captures else []
                )
                offers += self._aligned_offers(graph, seconds, eager_names)
                offer = max(offers, key=lambda offer: _worth(offer.loans, seconds), default=None)
                self._note_if(bool(captures) and not offer, _UNCLEAR_CAPTURE)
                yield alike, offer.loans if offer else None
                if not offer:
                    replayed_s[None] += len(alike) * sum(seconds)
                    continue
                self._note_if(any(loan.operator for loan in offer.loans), offer.note)
                for loan in offer.loans:
                    replayed_s[loan.doubt] += len(alike) * _seconds_of(loan, seconds)
        for reason, absent_s in replayed_s.items():
            is_large = absent_s >= _LEAST_SHARE_NOTED * sum(replayed_s.values())
            self._note_if(
                bool(reason) and is_large, f"Replayed work is not counted where {reason}."
            )

    def to_earlier_kernels(
        self, kernels: list[Activity], later: KernelSequence
    ) -> Iterator[tuple[list[Activity], list[Loan]]]:
        """Match the kernels that were queued before the recording began with the later steps."""
        if min(len(kernels), len(later.keys)) < _LEAST_KERNELS:
            return
        matcher = Matcher(later, self._budget)
        # They end where a step ends, and may be more steps than the trace has after them.
        for end in range(len(kernels), _LEAST_KERNELS - 1, -len(later.keys)):
            part = kernels[max(end - len(later.keys), 0) : end]
            yield part, matcher.loans(tuple(kernel_keys(part)), typical_seconds([part]))

    def _note_if(self, holds: bool, note: str) -> None:
        if holds and note not in self.notes:
            self.notes.append(note)

    def _aligned_offers(
        self, graph: Graph, seconds: Sequence[float], eager_names: set[str]
    ) -> Iterator[_Offer]:
        if self._reference:
            matcher = self._reference_matcher
            loans = matcher.loans(graph.keys, seconds) if matcher else None
            yield _Offer(
                loans or no_loans(len(seconds), _OTHER_GPU),
                f"Kernels replayed in CUDA graphs have the operators of {self._reference.name}, "
                "and their own times.",
            )
        if _may_be_among(graph.replays[0], eager_names):
            loans = self._eager_matcher.loans(graph.keys, seconds)
            if any(loan.operator and not loan.doubt for loan in loans):
                yield _Offer(loans, _FROM_EAGER_STEPS)

    @cached_property
    def _eager_matcher(self) -> Matcher:
        return Matcher(self._eager(), self._budget, exact=True)

    @cached_property
    def _reference_matcher(self) -> Matcher | None:
        """Of this rank in the reference; or else of all its ranks, which then have to agree."""
        device = self._timeline.device
        ranks = [
            rank
            for rank in (self._reference.ranks if self._reference else ())
            if all(
                rank.device[k] == device[k]
                for k in _GPU_IDENTITY
                if k in rank.device and k in device
            )
        ]
        if not ranks:
            return None
        own = [rank for rank in ranks if rank.rank == self._timeline.origin.rank]
        distinct = {id(rank.sequence.keys): rank.sequence for rank in own or ranks}
        return Matcher(KernelSequence.joined(distinct.values()), self._budget)

    def _from_captures(
        self, graphs: Sequence[Graph], captures: Sequence[Capture]
    ) -> dict[Graph, list[Loan]]:
        """A trace does not say which capture made which graph, so all that fit have to agree."""
        claims: dict[Graph, dict[int, list[Loan]]] = {}
        for graph in graphs if captures else ():
            try:
                if fitting := self._fitting_captures(graph, captures):
                    claims[graph] = fitting
            except OutOfStepsError:
                return {}
        # Graphs with other grids cannot both be of one capture.
        claimants = Counter(
            index for _, index in {(graph.keys, i) for graph in claims for i in claims[graph]}
        )
        return {
            graph: [
                loans[0]._replace(place=common_place({loan.place for loan in loans}))
                for loans in zip(*fitting.values(), strict=True)
            ]
            for graph, fitting in claims.items()
            if all(claimants[index] == 1 for index in fitting)
        }

    def _fitting_captures(self, graph: Graph, captures: Sequence[Capture]) -> dict[int, list[Loan]]:
        """The loans of each capture that may have made this graph, unless they leave a doubt."""
        if graph.has_branches:
            return {}
        launched = [replay[0].launch.start for replay in graph.replays if replay[0].launch]
        first, last = min(launched), max(launched)
        fitting: dict[int, list[Loan]] = {}
        self._budget.spend(len(captures))
        for index, capture in enumerate(captures):
            if capture.end > last or len(capture.launches) < len(graph.keys):
                continue
            self._budget.spend(len(capture.launches))
            loans = self._captured(capture, graph.replays[0])
            if loans is None:
                continue
            agreed = next(iter(fitting.values()), loans)
            is_same = [loan[:2] for loan in loans] == [loan[:2] for loan in agreed]
            # A graph that ran before its first capture was made before the recording.
            if not (is_same and capture.is_in_order and (fitting or capture.end <= first)):
                return {}
            fitting[index] = loans
        return fitting


def _may_be_among(replay: Replay, names: set[str]) -> bool:
    return len(replay) >= _LEAST_KERNELS and all(kernel.name in names for kernel in replay)


def _seconds_of(loan: Loan, seconds: Sequence[float]) -> float:
    return sum(map(seconds.__getitem__, loan.positions))


def _worth(loans: Sequence[Loan], seconds: Sequence[float]) -> tuple[float, int]:
    """The time that these loans count, and the kernels that they name."""
    named = [loan for loan in loans if loan.operator]
    counted = (loan for loan in named if loan.operator and loan.operator.is_counted)
    return (
        sum(_seconds_of(loan, seconds) for loan in counted if not loan.doubt),
        sum(len(loan.positions) for loan in named),
    )
