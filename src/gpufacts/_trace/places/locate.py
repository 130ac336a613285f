"""Finds the place of a launch, or of any moment on a thread.

A thread that calls backward() waits while autograd's thread works, so the two count as one.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from gpufacts._trace.operators.marks import declared_work
from gpufacts._trace.places import names
from gpufacts._trace.places.backward import Autograd
from gpufacts._trace.places.frames import Stack, Stacks
from gpufacts._trace.places.place import NOWHERE, Path, Phase, Place, ScopeKind, deeper
from gpufacts._trace.places.track import Track
from gpufacts._trace.reading.events import (
    DATA_LOADER,
    OPTIMIZER,
    OPTIMIZER_STEP,
    CudaCall,
    EnclosingRange,
    HostRange,
    Timeline,
)
from gpufacts._trace.reading.stacks import Moment
from gpufacts._trace.records import SecondsBy

Token = TypeVar("Token")

# A pause is named after the innermost function that holds this much of it.
_MOST_OF_A_PAUSE = 0.9


class _Ranges(NamedTuple):
    names: Path = ()
    location: str | None = None
    # When the range that gives the location began.
    start: float = float("-inf")


class _Thread(NamedTuple):
    stack: Track[Stack]
    ranges: Track[_Ranges]
    phase: Track[Phase | None]


class Places:
    """The places of one timeline. Equal places are one object."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._host = timeline, timeline.host
        self._autograd = autograd = Autograd(timeline)
        self._callers = {worker: caller for caller, worker in autograd.workers.items()}
        self._stacks = Stacks()
        self._threads: dict[Hashable, _Thread] = {}
        self._places: dict[object, Place] = {}
        host, nodes = self._host, autograd.node_names
        hidden = {n for n in host.names if n in host.step_numbers or names.is_compilers(n)}
        self._range_names = _range_names(timeline, hidden)
        self._has_phases = bool(nodes) or any(name.startswith("aten::") for name in host.names)
        hidden |= nodes | set(filter(names.is_wrapper, host.names))
        hidden |= {name for name in self._range_names if not _is_operator(timeline, name)}
        # These tests must not refer to self: a cycle would keep the whole timeline in memory.
        self._operator = EnclosingRange(lambda span: span.name not in hidden, outermost=True)
        self._follow_stacks()

    @property
    def module_counts(self) -> dict[Path, int]:
        """How many instances ran, for each path of module classes."""
        return {path: len(frames) for path, frames in self._stacks.instances.items()}

    @property
    def modules_around(self) -> dict[str, set[str | None]]:
        """For each of the user's functions, the innermost modules that it was called in."""
        return self._stacks.callers

    def of(self, call: CudaCall | None) -> Place:
        """Find the place of a launch."""
        if not call:
            return NOWHERE
        place = self.at(call.thread, (call.start + call.end) / 2)
        # One graph can hold a whole training step.
        if place.phase == "forward" and call.replays_graph:
            return place if place.modules or self._autograd.nodes else self._without_phase(place)
        return place

    def at(self, thread: Hashable, time: float) -> Place:
        """Find the place that a thread was in at a moment."""
        tracks = self._threads.get(thread) or self._thread(thread)
        stack, ranges = tracks.stack.at(time), tracks.ranges.at(time)
        phase = tracks.phase.at(time)
        location = stack.location or self._location_without_stack(thread, time, ranges, phase)
        key = stack, ranges.names, phase, location
        if not (place := self._places.get(key)):
            place = Place(stack.modules, stack.functions, ranges.names, phase, location)
            self._places[key] = place
        return place

    def during(self, thread: Hashable, start: float, end: float) -> Place:
        """Find the place of a pause: the innermost function that holds nearly all of it."""
        stacks: SecondsBy[Stack] = SecondsBy()
        self._thread(thread).stack.split(start, end, stacks)
        longest = max(stacks, key=stacks.__getitem__)
        place = self.at(thread, (start + end) / 2)
        seconds: SecondsBy[str] = SecondsBy()
        for stack, part in stacks.items():
            for name in {*stack.functions, *stack.modules}:
                seconds[name] += part
        least = _MOST_OF_A_PAUSE * (end - start)
        functions = tuple(name for name in longest.functions if seconds[name] >= least)
        if location := next(filter(None, map(names.users_function, reversed(functions))), None):
            modules = tuple(name for name in longest.modules if seconds[name] >= least)
            return place._replace(modules=modules, functions=functions, location=location)
        return place

    def split(
        self, thread: Hashable, intervals: Iterable[tuple[float, float]]
    ) -> Iterator[tuple[ScopeKind, Path, float]]:
        """Divide some of a thread's time among the places that it was in, in each of four ways."""
        tracks = self._thread(thread)
        stacks: SecondsBy[Stack] = SecondsBy()
        ranges: SecondsBy[_Ranges] = SecondsBy()
        phases: SecondsBy[Phase | None] = SecondsBy()
        for start, end in intervals:
            tracks.stack.split(start, end, stacks)
            tracks.ranges.split(start, end, ranges)
            tracks.phase.split(start, end, phases)
        for stack, seconds in stacks.items():
            yield "module", stack.modules, seconds
            yield "function", stack.functions, seconds
        yield from (("range", each.names, seconds) for each, seconds in ranges.items())
        yield from (("phase", (each,) if each else (), seconds) for each, seconds in phases.items())

    def _without_phase(self, place: Place) -> Place:
        return self._places.setdefault(id(place), place._replace(phase=None))

    def _location_without_stack(
        self, thread: Hashable, time: float, ranges: _Ranges, phase: Phase | None
    ) -> str | None:
        if phase != "backward":
            return ranges.location or self._operator_at(self._callers.get(thread, thread), time)
        thread = self._autograd.workers.get(thread, thread)
        node = self._autograd.node_at(thread, time)
        if not node or ranges.start >= node.start:
            return ranges.location or self._operator_at(thread, time)
        if forward := self._autograd.forward.get(node):
            around = self._thread(forward.thread).ranges.at(forward.time)
            if location := around.location or self._operator_at(forward.thread, forward.time):
                return location
        name = names.operator_name(node.name)
        own = self._operator_at(thread, time) if names.is_compilers(name) else name
        # The range around backward() stands in only for a node that has no forward operator.
        return own if forward else ranges.location or own

    def _operator_at(self, thread: Hashable, time: float) -> str | None:
        span = self._operator.of(self._host.innermost(thread, time))
        return span.name if span else None

    def _with_worker(self, thread: Hashable) -> list[Hashable]:
        workers = self._autograd.workers
        return [thread, workers[thread]] if thread in workers else [thread]

    def _follow_stacks(self) -> None:
        frames, autograd, stacks = self._timeline.stacks.frames, self._autograd, self._stacks
        if not frames:
            return
        threads = {*self._timeline.launches, *(each.thread for each in autograd.forward.values())}
        callers = {self._callers.get(thread, thread) for thread in threads}
        # A backward function needs the track of its forward operator.
        for caller in sorted(callers, key=lambda thread: len(autograd.nodes.get(thread, ()))):
            track = Track(stacks.root)
            sources: list[Iterable[tuple[float, float, str | Moment]]] = []
            for thread in self._with_worker(caller):
                stacks.tracks[thread] = track
                if tied := [n for n in autograd.nodes.get(thread, ()) if n in autograd.forward]:
                    sources.append([(n.start, n.end, autograd.forward[n]) for n in tied])
                if thread in frames:
                    sources.append(frames[thread].in_order())
            track.follow(_merged(sources), stacks.enter)

    def _thread(self, thread: Hashable) -> _Thread:
        if tracks := self._threads.get(thread):
            return tracks
        caller = self._callers.get(thread, thread)
        threads, named = self._with_worker(caller), self._range_names
        spans = list(
            _merged(
                [(s.start, s.end, s) for s in self._host.named(named, each)] for each in threads
            )
        )
        phases = sorted(self._phases(caller, [span for _, _, span in spans]), key=_outer_first)
        outside: Phase | None = "forward" if self._has_phases else None
        tracks = _Thread(
            stack=self._stacks.tracks.get(caller) or Track(self._stacks.root),
            ranges=Track(_Ranges()).follow(spans, self._enter_range),
            phase=Track(outside).follow(phases, lambda _, phase: phase),
        )
        self._threads |= dict.fromkeys(threads, tracks)
        return tracks

    def _enter_range(self, outer: _Ranges, span: HostRange) -> _Ranges:
        name, is_location = self._range_names[span.name]
        path = deeper(outer.names, name)
        return _Ranges(path, name, span.start) if is_location else outer._replace(names=path)

    def _phases(
        self, thread: Hashable, ranges: Sequence[HostRange]
    ) -> Iterator[tuple[float, float, Phase | None]]:
        passes = self._autograd.passes(thread)
        yield from ((start, end, "backward") for start, end in passes)
        ends = [end for _, end in passes]
        for span in ranges:
            if span.name.startswith(DATA_LOADER):
                yield span.start, span.end, None
            elif span.name.startswith(OPTIMIZER):
                # Given a closure, as by Lightning, the step runs forward and backward first.
                first, last = bisect_right(ends, span.start), bisect_left(ends, span.end)
                yield ends[last - 1] if last > first else span.start, span.end, "optimizer"
        if ends and not any(span.name.startswith(OPTIMIZER_STEP) for span in ranges):
            # What ends the step is then likely an optimizer of the user's own, and is not forward.
            forwards = sorted(moment.time for moment in self._autograd.forward.values())
            for step in self._host.steps:
                last = bisect_left(ends, step.end)
                if last and (start := ends[last - 1]) > step.start:
                    is_last = bisect_left(forwards, start) == bisect_left(forwards, step.end)
                    yield from [(start, step.end, None)] if is_last else ()


def _range_names(timeline: Timeline, hidden: set[str]) -> dict[str, tuple[str, bool]]:
    """Map the name of each range to the name to show, and whether it can be a location."""
    host = timeline.host
    # NVTX has only ranges. Older PyTorch traces have only operators.
    found = set(host.names)
    if timeline.may_have_shapes:
        found = {name for name in found if name.startswith((OPTIMIZER, DATA_LOADER))}
        found |= host.user_names()
    return {
        name: (work.name, False)
        if (work := declared_work(name))
        else (name, not (names.is_wrapper(name) or _is_operator(timeline, name)))
        for name in found - hidden - {""}
    }


def _is_operator(timeline: Timeline, range_name: str) -> bool:
    return not timeline.may_have_shapes and names.is_nvtx_operator(range_name)


def _outer_first(span: tuple[float, float, object]) -> tuple[float, float]:
    return span[0], -span[1]


def _merged(
    sources: Iterable[Iterable[tuple[float, float, Token]]],
) -> Iterable[tuple[float, float, Token]]:
    return heapq.merge(*sources, key=_outer_first)
