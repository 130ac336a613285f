"""Sorts the replays of a trace by the CUDA graph that they ran."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from statistics import median

from gpufacts._trace.operators.sequences import (
    KernelKey,
    LaunchConfig,
    kernel_keys,
    launch_configs,
)
from gpufacts._trace.reading.events import Activity

# The kernels of one launch of a graph, without those that communicate.
Replay = list[Activity]

# Two graphs can have the same kernels and grids on other shapes. So replays are timed together
# only if their lengths are within this share of each other, or within this many seconds.
_SAME_LENGTH = 0.05
_SAME_LENGTH_S = 2e-6
_MOST_SAMPLES = 15
# A kernel stalled if it took this much longer than usual while those around it did not. In a
# graph of fewer kernels there are too few of those.
_STALL = 0.08
_LEAST_KERNELS_FOR_STALLS = 8
_KERNELS_PER_STALL = 50
# One kernel stalls in at most one of this many replays.
_RARELY = 4

_name, _duration, _stream = attrgetter("name"), attrgetter("duration"), attrgetter("stream")


@dataclass(eq=False)
class Graph:
    """The replays that ran the same kernels on the same grids, each in the order of the first."""

    keys: tuple[KernelKey, ...]
    has_branches: bool
    replays: list[Replay] = field(default_factory=list)

    def by_length(self) -> list[list[Replay]]:
        """Divide the replays into sets that took about the same time, but for stalls."""
        usual, *others = sorted(self._of_one_length(), key=len, reverse=True)
        if not others or len(self.keys) < _LEAST_KERNELS_FOR_STALLS:
            return [usual, *others]
        margins = [(each, max(_STALL * each, _SAME_LENGTH_S)) for each in typical_seconds(usual)]
        stalls = {id(replay): _stalls(replay, margins) for alike in others for replay in alike}
        # A kernel that is often slow may be doing more work, in another graph.
        times = Counter(chain.from_iterable(filter(None, stalls.values())))
        often = {kernel for kernel, n in times.items() if n > max(len(usual) // _RARELY, 1)}
        rest: list[list[Replay]] = []
        for alike in others:
            rest.append([])
            for replay in alike:
                stalled = stalls[id(replay)]
                (usual if stalled and often.isdisjoint(stalled) else rest[-1]).append(replay)
        return [usual, *filter(None, rest)]

    def _of_one_length(self) -> Iterator[list[Replay]]:
        lengths = [sum(map(_duration, replay)) for replay in self.replays]
        alike: list[Replay] = []
        longest = 0.0
        for index in sorted(range(len(lengths)), key=lengths.__getitem__):
            if alike and lengths[index] > longest:
                yield alike
                alike = []
            if not alike:
                longest = lengths[index] + max(_SAME_LENGTH * lengths[index], _SAME_LENGTH_S)
            alike.append(self.replays[index])
        yield alike


def _stalls(replay: Replay, margins: list[tuple[float, float]]) -> list[int] | None:
    """The few kernels that were held up, as by another process; or None if more differs."""
    stalled = []
    for position, (kernel, (typical, margin)) in enumerate(zip(replay, margins, strict=True)):
        if abs(kernel.duration - typical) > margin:
            stalled.append(position)
            if kernel.duration < typical or len(stalled) > 1 + len(replay) // _KERNELS_PER_STALL:
                return None
    return stalled


def typical_seconds(replays: list[Replay]) -> list[float]:
    """Return the median time of each kernel."""
    samples = replays[:: 1 + (len(replays) - 1) // _MOST_SAMPLES]
    return [median(map(_duration, kernels)) for kernels in zip(*samples, strict=True)]


def distinct_graphs(replays: Iterable[Replay]) -> list[Graph]:
    """Find the graph of each replay."""
    graphs: dict[tuple[tuple[str, ...], tuple[LaunchConfig, ...]], tuple[Graph, list[int]]] = {}
    previous = known = None
    for replay in replays:
        configs = launch_configs(replay)
        order: list[int] = []
        by_stream = replay
        if len(set(map(_stream, configs))) > 1:
            # Branches interleave differently each time, but each stream keeps its order.
            streams = defaultdict(list)
            for position, config in enumerate(configs):
                streams[config.stream].append(position)
            order = [position for stream in sorted(streams) for position in streams[stream]]
            by_stream = [replay[position] for position in order]
            configs = [configs[position] for position in order]
        identity = tuple(map(_name, by_stream)), tuple(configs)
        # Most replays are of the graph before, and comparing is quicker than hashing.
        if identity != previous:
            previous, known = identity, graphs.get(identity)
        if not known:
            graph = Graph(tuple(kernel_keys(replay)), has_branches=bool(order))
            known = graphs[identity] = graph, sorted(range(len(order)), key=order.__getitem__)
        graph, first_order = known
        graph.replays.append([by_stream[index] for index in first_order] if order else replay)
    return [graph for graph, _ in graphs.values()]
