"""Kernel time and idle time summed by place, over any number of ranks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, cast, get_args

from gpufacts._trace.breakdown import StepTimes
from gpufacts._trace.operators.linking import OperatorCall
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.place import Path, Place, ScopeKind, TraceScope
from gpufacts._trace.reading.events import Activity, Timeline
from gpufacts._trace.records import SecondsBy, Sums, TraceOperator

if TYPE_CHECKING:
    from gpufacts._trace.operators.totals import OperatorTotal

# An operator's name and detail.
OperatorKey = tuple[str, str | None]


@dataclass
class PlaceSums(Sums):
    """The seconds spent in one place itself, and not in the places inside it."""

    # These three are over the whole file.
    kernel_s: float = 0.0
    communication_s: float = 0.0
    idle_s: float = 0.0
    # These three are over the reported steps. Copies to and from the host have no operator.
    by_operator: SecondsBy[OperatorKey | None] = field(default_factory=SecondsBy)
    step_communication_s: float = 0.0
    step_idle_s: float = 0.0


class PlaceTotals:
    def __init__(self) -> None:
        self.sums: dict[tuple[ScopeKind, Path], PlaceSums] = defaultdict(PlaceSums)
        # How many instances of a module one rank ran.
        self.module_counts: dict[Path, int] = {}
        self._modules_around: dict[str, set[str | None]] = {}

    @property
    def module_of(self) -> dict[str, str]:
        """The module of each function that ran in only one class of module."""
        around = self._modules_around.items()
        return {
            name: one for name, modules in around if len(modules) == 1 for one in modules if one
        }

    @classmethod
    def of(
        cls, timeline: Timeline, calls: Sequence[OperatorCall], times: StepTimes, places: Places
    ) -> "PlaceTotals":
        """`calls` are all of the file's. Those of the reported steps have their `total` set."""
        totals = cls()
        totals.module_counts, totals._modules_around = places.module_counts, places.modules_around
        # Hashing a place would take as long as its stack is deep, so these go by identity.
        found: dict[int, tuple[Place, PlaceSums]] = {}
        for activities, place, is_reported, operator in _placed(timeline, calls, times, places):
            _, sums = found.get(id(place)) or found.setdefault(id(place), (place, PlaceSums()))
            for activity in activities:
                seconds = activity.duration
                if activity.kind == "kernel":
                    sums.kernel_s += seconds
                if activity.category == "communication":
                    sums.communication_s += seconds
                    sums.step_communication_s += seconds if is_reported else 0.0
                elif is_reported:
                    sums.by_operator[operator] += seconds
        for place, sums in found.values():
            totals.sums["module", place.modules].merge(sums)
            totals.sums["function", place.functions].merge(sums)
            totals.sums["range", place.ranges].merge(sums)
            totals.sums["phase", (place.phase,) if place.phase else ()].merge(sums)

        pauses = defaultdict(list)
        for pause in times.pauses:
            pauses[pause.thread, pause.is_in_reported_step].append((pause.start, pause.end))
        for (thread, is_reported), intervals in pauses.items():
            for kind, path, seconds in places.split(thread, intervals):
                sums = totals.sums[kind, path]
                sums.idle_s += seconds
                sums.step_idle_s += seconds if is_reported else 0.0
        return totals

    def merge(self, other: "PlaceTotals") -> None:
        """Add another rank's or cycle's."""
        for key, sums in other.sums.items():
            self.sums[key].merge(sums)
        for path, count in other.module_counts.items():
            self.module_counts[path] = max(count, self.module_counts.get(path, 0))
        for name, modules in other._modules_around.items():
            self._modules_around.setdefault(name, set()).update(modules)

    def finish(self, operators: Sequence[TraceOperator], steps: int) -> "StepPlaces":
        """`steps` is what a sum over the reported steps of all ranks is divided by."""
        by_key = {(operator.name, operator.kernel.detail): operator for operator in operators}
        return StepPlaces(dict(self.sums), self.module_counts, self.module_of, by_key, steps)


def _placed(
    timeline: Timeline, calls: Sequence[OperatorCall], times: StepTimes, places: Places
) -> Iterator[tuple[list[Activity], Place, bool, OperatorKey | None]]:
    """Give activities with their place, whether a reported step has them, and their operator."""
    keys: dict[object, OperatorKey | None] = {None: None}
    has_stacks = bool(timeline.stacks.frames)
    for call in calls:
        if call.total not in keys:
            total = cast("OperatorTotal", call.total)
            keys[total] = total.name, total.detail
        key, launch = keys[call.total], call.activities[0].launch
        # A custom operator or an annotated range can launch from several places.
        may_move = len(call.activities) > 1 and (has_stacks or not call.name.startswith("aten::"))
        if launch and (not may_move or launch.replays_graph):
            yield call.activities, call.place, key is not None, key
        else:
            # A kernel from before the recording has no names around its launch.
            for activity in call.activities:
                yield [activity], places.of(activity.launch), key is not None, key
    # Every kernel that computes is in a call, so only copies and collectives can be left.
    others = [a for a in timeline.activities if a.kind != "kernel" or a.category == "communication"]
    in_calls = {id(a) for call in calls for a in call.activities if a.kind != "kernel"}
    for activity in others:
        if id(activity) not in in_calls:
            yield [activity], places.of(activity.launch), times.reports(activity.start), None


@dataclass(frozen=True)
class StepPlaces:
    """What the result keeps, for its scopes and for the views by place."""

    sums: Mapping[tuple[ScopeKind, Path], PlaceSums]
    module_counts: Mapping[Path, int]
    module_of: Mapping[str, str]
    operators: Mapping[OperatorKey, TraceOperator]
    # The reported steps of all ranks together.
    steps: int

    @cached_property
    def scopes(self) -> tuple[TraceScope, ...]:
        """The totals of each name: by kind, and then longest first."""
        by_name: dict[tuple[ScopeKind, str], list[PlaceSums]] = defaultdict(list)
        for (kind, path), sums in self.sums.items():
            if sums.kernel_s or sums.idle_s:
                for name in dict.fromkeys(path):
                    by_name[kind, name].append(sums)
        scopes = (
            TraceScope(
                kind=kind,
                name=name,
                kernel_s=sum(part.kernel_s for part in parts),
                communication_s=sum(part.communication_s for part in parts),
                idle_s=sum(part.idle_s for part in parts),
            )
            for (kind, name), parts in by_name.items()
        )
        kinds = get_args(ScopeKind)
        return tuple(sorted(scopes, key=lambda s: (kinds.index(s.kind), -s.kernel_s - s.idle_s)))
