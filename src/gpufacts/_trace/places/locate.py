"""Finds the place of a launch, or of any moment on a thread."""

from collections.abc import Hashable

from gpufacts._trace.places.place import NOWHERE, Place
from gpufacts._trace.reading.events import CudaCall, EnclosingRange, Timeline


class Places:
    def __init__(self, timeline: Timeline) -> None:
        self._host, steps = timeline.host, timeline.host.step_numbers
        self._outermost = EnclosingRange(lambda span: span.name not in steps, outermost=True)

    def at(self, thread: Hashable, time: float) -> Place:
        span = self._outermost.of(self._host.innermost(thread, time))
        return Place(location=span.name) if span else NOWHERE

    def of(self, call: CudaCall | None) -> Place:
        return self.at(call.thread, (call.start + call.end) / 2) if call else NOWHERE
