"""Kernel time and idle time summed by place, over any number of ranks."""

from collections.abc import Sequence

from gpufacts._trace.breakdown import StepTimes
from gpufacts._trace.operators.linking import OperatorCall
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.place import TraceScope
from gpufacts._trace.reading.events import Timeline
from gpufacts._trace.records import TraceOperator


class PlaceTotals:
    @classmethod
    def of(
        cls, timeline: Timeline, calls: Sequence[OperatorCall], times: StepTimes, places: Places
    ) -> "PlaceTotals":
        """`calls` are all of the file's. Those of the reported steps have their `total` set."""
        return cls()

    def merge(self, other: "PlaceTotals") -> None:
        """Add another rank's or cycle's."""

    def finish(self, operators: Sequence[TraceOperator], steps: int) -> "StepPlaces":
        """`steps` is what a sum over the reported steps of all ranks is divided by."""
        return StepPlaces()


class StepPlaces:
    """What the result keeps, for its scopes and for the views by place."""

    scopes: tuple[TraceScope, ...] = ()
