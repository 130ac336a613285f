"""What one thread was in at each moment, from spans that nest."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from gpufacts._trace.records import SecondsBy

State = TypeVar("State")
Token = TypeVar("Token")


class Track(Generic[State]):
    """A state for every moment. A look-up is one bisection, however deep the spans nest."""

    def __init__(self, outside: State) -> None:
        # Each state lasts from its edge to the next.
        self._edges, self._states = array("d", [-math.inf]), [outside]

    def follow(
        self, spans: Iterable[tuple[float, float, Token]], enter: Callable[[State, Token], State]
    ) -> "Track[State]":
        """Fill the track from spans in order of start, the longer first.

        `enter` gives the state inside a span from the state around it. It may look up an earlier
        moment of this track. A span is inside another if its middle is, as in `HostEvents`.
        """
        add_edge, add_state = self._edges.append, self._states.append
        state, state_end, edge = self._states[0], math.inf, -math.inf
        outer: list[tuple[State, float]] = []
        for start, end, token in spans:
            middle = (start + end) / 2
            while state_end <= middle and outer:
                # Rounding can make a span outlast its parent, or overlap the next one.
                if state_end > edge:
                    edge = state_end if state_end < start else start
                state, state_end = outer.pop()
                add_edge(edge)
                add_state(state)
            outer.append((state, state_end))
            state, state_end, edge = enter(state, token), end, start
            add_edge(edge)
            add_state(state)
        while outer:
            edge = max(edge, state_end)
            state, state_end = outer.pop()
            add_edge(edge)
            add_state(state)
        return self

    def at(self, time: float) -> State:
        return self._states[bisect_right(self._edges, time) - 1]

    def split(self, start: float, end: float, seconds: SecondsBy[State]) -> None:
        """Add the time from `start` to `end` to the states that it passes through."""
        edges, states = self._edges, self._states
        index = bisect_right(edges, start)
        while index < len(edges) and (edge := edges[index]) < end:
            seconds[states[index - 1]] += edge - start
            start, index = edge, index + 1
        seconds[states[index - 1]] += end - start
