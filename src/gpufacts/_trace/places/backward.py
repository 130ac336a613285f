"""The backward pass: when it ran, who called it, and the forward operator of each function."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from operator import attrgetter

from gpufacts._trace.places.names import backward_nodes
from gpufacts._trace.reading.events import EnclosingRange, HostRange, Timeline
from gpufacts._trace.reading.stacks import Moment

_SEQUENCE_NUMBER = re.compile(rb'"Sequence number"\s*:\s*"?(\d+)')
_FROM_FORWARD_THREAD = re.compile(rb'"Fwd thread id"\s*:\s*"?[1-9]')
_start = attrgetter("start")


class Autograd:
    """What autograd did in one timeline. A node is the range of one backward function."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._ranges = timeline, timeline.host.ranges
        self.node_names = names = backward_nodes(timeline.host.names)
        # By thread, in order.
        named = ((thread, timeline.host.named(names, thread)) for thread in self._ranges)
        self.nodes = {thread: nodes for thread, nodes in named if nodes}
        self._starts = {thread: list(map(_start, nodes)) for thread, nodes in self.nodes.items()}
        self._enclosing = EnclosingRange(lambda span: span.name in names)
        # When each node's forward operator began, if that is in the trace.
        self.forward = dict(self._by_flow() if timeline.stacks.flows else self._by_number())
        # The autograd thread that each thread waits for while it is in backward().
        self.workers = dict(self._workers())

    def node_at(self, thread: Hashable, time: float) -> HostRange | None:
        """Find the innermost node that a thread was in."""
        if not (index := bisect_right(self._starts.get(thread, ()), time)):
            return None
        node = self.nodes[thread][index - 1]
        if time <= node.end:
            return node
        # Nodes nest where a backward function calls backward() itself.
        return self._enclosing.of(self._timeline.host.innermost(thread, time))

    def passes(self, thread: Hashable) -> list[tuple[float, float]]:
        """List the start and the end of each backward pass that a thread ran or waited for."""
        spans = self.nodes.get(thread, [])
        if thread in self.workers:
            spans = sorted([*spans, *self._outermost(self.workers[thread])], key=_start)
        starts = self._timeline.host.starts.get(thread, [])
        passes: list[tuple[float, float]] = []
        # The next range on the thread itself shows that backward() has returned.
        first = last = resumed = -math.inf
        for span in spans:
            if span.start > resumed:
                passes.append((first := span.start, span.end))
            if span.end > last:
                last = span.end
                passes[-1] = first, last
                if last > resumed:
                    index = bisect_left(starts, last)
                    resumed = starts[index] if index < len(starts) else math.inf
        return passes

    def _outermost(self, thread: Hashable) -> list[HostRange]:
        return [span for span in self._ranges[thread] if span.parent is None]

    def _by_flow(self) -> Iterator[tuple[HostRange, Moment]]:
        for forward, backward in self._timeline.stacks.flows:
            if node := self.node_at(backward.thread, backward.time):
                yield node, forward

    def _by_number(self) -> Iterator[tuple[HostRange, Moment]]:
        """Older traces have no flows, but a node has its forward operator's sequence number."""
        if not self.nodes:
            return
        made: dict[bytes, dict[Hashable, float]] = defaultdict(dict)
        numbered = []
        for thread, spans in self._ranges.items():
            for span in spans:
                arguments = memoryview(span.arguments or b"")
                if not (number := _SEQUENCE_NUMBER.search(arguments)):
                    continue
                if span.name in self.node_names:
                    numbered.append((span, number[1]))
                elif not _FROM_FORWARD_THREAD.search(arguments):
                    # The number moves on when a node is made, so the last to have it made it.
                    made[number[1]][thread] = span.start
        for node, key in numbered:
            # Each thread counts on its own, so a number that two have used settles nothing.
            if len(made[key]) == 1:
                (forward,) = made[key].items()
                if forward[1] <= node.start:
                    yield node, Moment(*forward)

    def _workers(self) -> Iterator[tuple[Hashable, Hashable]]:
        if not self.nodes:
            return
        launches = self._timeline.launches
        # PyTorch has one autograd thread for each GPU.
        workers = [thread for thread in launches if self._is_worker(thread)]
        if len(workers) != 1:
            return
        worker = workers[0]
        tied = Counter(self.forward[n].thread for n in self.nodes[worker] if n in self.forward)
        callers = [thread for thread, _ in tied.most_common() if thread != worker][:1]
        callers = callers or [thread for thread in launches if thread != worker]
        if len(callers) != 1:
            return
        # A thread that launches kernels meanwhile is not the one that waits.
        if not any(self._is_busy(worker, time) for time in launches.get(callers[0], ())):
            yield callers[0], worker

    def _is_busy(self, thread: Hashable, time: float) -> bool:
        # Older traces round to a microsecond, so a node's own start and end do not count.
        node = self.node_at(thread, time)
        return node is not None and node.start < time < node.end

    def _is_worker(self, thread: Hashable) -> bool:
        """Tell whether a thread runs the nodes of another's forward pass."""
        nodes = self.nodes.get(thread)
        if not nodes:
            return False
        ties = filter(None, map(self.forward.get, nodes))
        return nodes[0] is self._ranges[thread][0] or any(tie.thread != thread for tie in ties)
