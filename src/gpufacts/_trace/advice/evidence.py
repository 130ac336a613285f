"""What the rules of advice read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._render.kernel_names import short_names
from gpufacts._render.text import shorten
from gpufacts._trace.culprits import Culprit
from gpufacts._trace.places.place import with_module
from gpufacts._trace.records import (
    RankKey,
    SecondsBy,
    StepCommunication,
    StepPart,
    TraceOperator,
    TraceRank,
)
from gpufacts._trace.run import TracedRun

# Less of a step than this is not worth a line.
LEAST_AT_STAKE = 0.02
_NAME_WIDTH, _PLACE_WIDTH = 40, 72


class StepEvidence(NamedTuple):
    run: TracedRun
    module_of: Mapping[str, str]
    operators: Sequence[TraceOperator]
    gpu: Gpu | None
    # With the profiler off, where the recording timed that.
    breakdown: Mapping[StepPart, float]
    ranks: Mapping[RankKey, TraceRank]
    # The ranks that the others wait for, latest first.
    stragglers: Sequence[RankKey]
    communication: StepCommunication

    @property
    def step_s(self) -> float:
        return sum(self.breakdown.values())

    def per_step(self, total: float) -> float:
        """Return the part of a sum over all steps and ranks that falls to one step of one rank."""
        return total / self.run.periods

    @property
    def span(self) -> str:
        return "in a step" if self.run.step_count else "in the trace"

    def where(self, location: str | None, lead: str = " in ") -> str:
        """Name a location within a sentence, or give nothing if it is unknown."""
        return f"{lead}{place_name(location, self.module_of)}" if location else ""

    def mostly(self, location: str | None) -> str:
        return self.where(location, ", most of all in ")


def short_name(name: str) -> str:
    return short_names([name], _NAME_WIDTH)[name]


def place_name(location: str, module_of: Mapping[str, str]) -> str:
    return with_module(shorten(location, _PLACE_WIDTH), module_of)


def with_most_time(seconds: Iterable[tuple[str | None, float]]) -> str | None:
    """Sum the seconds by name, and return the name with the most. None is a name too."""
    totals: SecondsBy[str | None] = SecondsBy()
    for location, time in seconds:
        totals[location] += time
    return max(totals, key=totals.__getitem__, default=None)


def location_of(culprits: SecondsBy[Culprit]) -> str | None:
    return with_most_time((culprit.location, seconds) for culprit, seconds in culprits.items())


def names_of(culprits: SecondsBy[Culprit]) -> tuple[str, ...]:
    """List the culprits' names, longest first."""
    in_order = sorted(culprits, key=culprits.__getitem__, reverse=True)
    return tuple(dict.fromkeys(culprit.name for culprit in in_order if culprit.name))
