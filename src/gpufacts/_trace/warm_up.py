"""Work that a program does only once: compiling, capturing graphs, loading kernels."""

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

from gpufacts._trace.reading.events import Timeline
from gpufacts._trace.records import WarmUpCause

# Dynamo, AOTAutograd and Inductor time their passes with ranges of these names.
_COMPILING = re.compile(r"\(dynamo_timed\)$|^_compile\.(<locals>\.)?compile_inner")
_SHORTEST_COMPILATION_S = 1e-3
_CAPTURING = re.compile(r"StreamBeginCapture|GraphInstantiate")
# CUPTI's names for this overhead, and the driver's calls.
_LOADING = re.compile(r"Module Loading|Lazy Function Loading|^cu(da)?(Module|Library)Load")
# The first such call of a library also sets it up. Later ones take a few milliseconds at most.
_ALLOCATING = re.compile(r"^cuda(Malloc|Free|HostAlloc)(_v\d+)?$")
_SHORTEST_SETUP_S = 0.1
# These slow down all the code around them. The others account only for a pause that they fill.
ALWAYS_WARM_UP: tuple[WarmUpCause, ...] = ("compilation", "graph_capture")
_LEAST_SHARE_OF_PAUSE = 0.25


class WarmUpEvent(NamedTuple):
    start: float
    end: float
    cause: WarmUpCause


class WarmUp:
    """The warm-up events of one timeline."""

    def __init__(self, timeline: Timeline) -> None:
        self.events = sorted(_events(timeline))
        self._starts = [event.start for event in self.events]
        self._reached = list(accumulate((event.end for event in self.events), max))

    def cause_of(self, start: float, end: float) -> WarmUpCause | None:
        """Return the warm-up that explains a pause, if any does."""
        first, last = bisect_right(self._reached, start), bisect_left(self._starts, end)
        seconds = 0.0
        for index in range(first, last):
            event = self.events[index]
            if event.end > start:
                seconds += min(event.end, end) - max(event.start, start)
                if event.cause in ALWAYS_WARM_UP or seconds > _LEAST_SHARE_OF_PAUSE * (end - start):
                    return event.cause
        return None


def _events(timeline: Timeline) -> list[WarmUpEvent]:
    host = timeline.host
    events = [
        WarmUpEvent(span.start, span.end, "module_loading")
        for span in timeline.overheads
        if _LOADING.search(span.name)
    ]
    if compiling := set(filter(_COMPILING.search, host.names)):
        events += (
            WarmUpEvent(span.start, span.end, "compilation")
            for span in host.all_named(compiling)
            if span.end - span.start >= _SHORTEST_COMPILATION_S
        )
    causes = {name: _cause_of_call(name) for name in {call.name for call in host.calls.values()}}
    for call in host.calls.values():
        cause = causes[call.name]
        if cause and (cause != "initialization" or call.end - call.start >= _SHORTEST_SETUP_S):
            events.append(WarmUpEvent(call.start, call.end, cause))
    return events


def _cause_of_call(name: str) -> WarmUpCause | None:
    if _CAPTURING.search(name):
        return "graph_capture"
    if _LOADING.search(name):
        return "module_loading"
    return "initialization" if _ALLOCATING.search(name) else None
