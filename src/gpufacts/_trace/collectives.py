"""Collectives matched across ranks.

The rank that joins one last does not wait, so the shortest of their times is the transfer, and the
rest of each rank's time is waiting.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from gpufacts._core.estimate import Estimate, at_least, at_most
from gpufacts._trace.breakdown import StepTimes
from gpufacts._trace.reading.events import Activity, Message
from gpufacts._trace.records import RankKey, TraceCollective

# How often each byte crosses the busiest link of a group of n, as a multiple of (n - 1) / n.
# These are the factors of nccl-tests' doc/PERFORMANCE.md; a broadcast or a reduce has 1 in all.
_CROSSINGS = {"allreduce": 2, "allgather": 1, "reducescatter": 1, "alltoall": 1}
_ROOTED = ("broadcast", "reduce")
_POINT_TO_POINT = ("send", "recv")
_NO_GROUP = "point to point"
# A straggler waits less than this share of what the median rank does.
_MOST_STRAGGLER_WAIT = 0.5
# And the median rank waits longer than it by at least this share of the run.
_LEAST_WAIT_FOR_IT = 0.02


class CollectiveSequence(NamedTuple):
    """One rank's collectives in one process group and one step, in the order of their launches.

    NCCL pairs calls by that order, so it is their identity.
    """

    messages: list[Message]
    seconds: list[float]


# The process group, and the step's number. Before step N, the first, the number is -1 - N.
SequenceKey = tuple[str, int]


def collective_sequences(
    collectives: Iterable[Activity], times: StepTimes
) -> dict[SequenceKey, CollectiveSequence]:
    """A kernel with no launch in the trace has no known place in any order, and is left out."""
    launched = [(kernel.launch.start, kernel) for kernel in collectives if kernel.launch]
    sequences: dict[SequenceKey, CollectiveSequence] = {}
    before_steps = -1 - times.steps[0].number if times.steps else -1
    for time, kernel in sorted(launched, key=lambda pair: pair[0]):
        message = kernel.message or Message(_kernel_label(kernel.name))
        index = bisect_right(times.launch_starts, time) - 1
        # Sends and receives have no place in the group's order.
        group = _NO_GROUP if message.name in _POINT_TO_POINT else message.group
        key = group, times.steps[index].number if index >= 0 else before_steps
        sequence = sequences.setdefault(key, CollectiveSequence([], []))
        sequence.messages.append(message)
        sequence.seconds.append(kernel.duration)
    return sequences


def _kernel_label(kernel: str) -> str:
    nccl = re.match(r"nccl(?:Dev)?Kernel_([A-Za-z]+)", kernel)
    return nccl[1] if nccl else kernel


@dataclass
class _Matched:
    """One sequence, over the ranks read so far."""

    messages: list[Message]
    shortest: list[float]
    summed: list[float]
    # Each rank's time in the whole sequence.
    of_rank: dict[RankKey, float] = field(default_factory=dict)

    def is_whole(self, world_size: int) -> bool:
        """Whether every rank that took part was read. Older traces give no group's size."""
        return len(self.of_rank) >= (self.messages[0].group_size or world_size)


@dataclass
class _Sums:
    """The calls of one kind and size, summed over ranks."""

    calls: int = 0
    duration_s: float = 0.0
    transfer_s: float = 0.0
    # The fewest ranks that any one call was seen on.
    fewest_ranks: float = math.inf
    # Whether each call was seen on all its ranks. One that is missing may have joined last.
    is_whole: bool = True

    def add(self, ranks: int, shortest_s: float, summed_s: float, *, is_whole: bool) -> None:
        self.is_whole &= is_whole
        self.calls += ranks
        self.duration_s += summed_s
        self.transfer_s += ranks * shortest_s
        self.fewest_ranks = min(self.fewest_ranks, ranks)


class _RankWait(NamedTuple):
    seconds: float
    # The collectives that it waited in.
    calls: int


class CollectiveMatcher:
    """Takes one rank at a time, and keeps a number for each of its sequences."""

    def __init__(self) -> None:
        self._matched: dict[tuple[SequenceKey, object], _Matched] = {}
        # The length of each send and receive, by its step's number and its message.
        self._point_to_point: dict[tuple[int, Message], list[float]] = defaultdict(list)

    def within(self, steps: Container[int]) -> "CollectiveMatcher":
        """Return the collectives of the steps with these numbers."""
        part = CollectiveMatcher()
        part._matched = {key: each for key, each in self._matched.items() if key[0][1] in steps}
        part._point_to_point = {
            k: each for k, each in self._point_to_point.items() if k[0] in steps
        }
        return part

    def add(self, rank: RankKey, sequences: Mapping[SequenceKey, CollectiveSequence]) -> None:
        for key, (messages, seconds) in sequences.items():
            if key[0] == _NO_GROUP:
                for message, time in zip(messages, seconds, strict=True):
                    self._point_to_point[key[1], _of_any_group(message)].append(time)
                continue
            # Ranks whose calls differ were not recorded over the same span, and stay apart.
            identity = key, tuple(map(_same_on_every_rank, messages))
            if identity not in self._matched:
                self._matched[identity] = _Matched(messages, seconds, summed=[0.0] * len(seconds))
            matched = self._matched[identity]
            matched.shortest = list(map(min, matched.shortest, seconds))
            matched.summed = [a + b for a, b in zip(matched.summed, seconds, strict=True)]
            matched.of_rank[rank] = sum(seconds)

    def waiting(self, world_size: int) -> dict[RankKey, Estimate]:
        """For each rank that has a matched collective."""
        partial = self._in_partial_groups(world_size)
        return {
            rank: Estimate(wait.seconds, "lower_limit" if rank in partial else "exact")
            for rank, wait in _waits(self._matched.values()).items()
        }

    def stragglers(self, world_size: int, run_s: float) -> list[RankKey]:
        """Only whole groups show who is last, and every rank must be in one."""
        waits = _waits(each for each in self._matched.values() if each.is_whole(world_size))
        is_known = self._in_partial_groups(world_size) <= waits.keys()
        return _stragglers_among(waits, run_s) if is_known else []

    def _in_partial_groups(self, world_size: int) -> set[RankKey]:
        partial = (each for each in self._matched.values() if not each.is_whole(world_size))
        return {rank for matched in partial for rank in matched.of_rank}

    def collectives(self, ranks: int, world_size: int) -> tuple[TraceCollective, ...]:
        """Longest first."""
        sums: dict[Message, _Sums] = defaultdict(_Sums)
        for (_, message), times in self._point_to_point.items():
            for time in times:
                sums[message].add(ranks=1, shortest_s=time, summed_s=time, is_whole=False)
        for matched in self._matched.values():
            calls = zip(matched.messages, matched.shortest, matched.summed, strict=True)
            seen_on, is_whole = len(matched.of_rank), matched.is_whole(world_size)
            for message, shortest, summed in calls:
                sums[_of_any_group(message)].add(seen_on, shortest, summed, is_whole=is_whole)
        collectives = [_collective(message, total, ranks) for message, total in sums.items()]
        return tuple(sorted(collectives, key=lambda collective: -collective.duration_s))


def _waits(sequences: Iterable[_Matched]) -> dict[RankKey, _RankWait]:
    waits: dict[RankKey, _RankWait] = {}
    for matched in sequences:
        if len(matched.of_rank) < 2:
            continue
        transfer = sum(matched.shortest)
        for rank, seconds in matched.of_rank.items():
            so_far, calls = waits.get(rank, (0.0, 0))
            waits[rank] = _RankWait(so_far + seconds - transfer, calls + len(matched.messages))
    return waits


def _same_on_every_rank(message: Message) -> tuple[str, int | None]:
    """The ranks of an all-to-all may each send a different size."""
    return message.name, None if _kind(message) == "alltoall" else message.bytes


def _of_any_group(message: Message) -> Message:
    return Message(message.name, message.bytes, group_size=message.group_size)


def _collective(message: Message, sums: _Sums, ranks: int) -> TraceCollective:
    is_split = sums.fewest_ranks > 1
    # A rank whose trace is missing may have joined later still.
    doubt = None if is_split and sums.is_whole else "not every rank of its group was read"
    waiting_s = max(sums.duration_s - sums.transfer_s, 0.0)
    bandwidth = None
    if message.bytes and sums.transfer_s and (factor := _bus_factor(message)):
        gbs = message.bytes * factor * sums.calls / sums.transfer_s / 1e9
        bandwidth = at_least(gbs, doubt)
    return TraceCollective(
        name=message.name,
        bytes=message.bytes,
        group_size=message.group_size or None,
        calls=sums.calls / ranks,
        duration_s=sums.duration_s / ranks,
        transfer=at_most(sums.transfer_s / ranks, doubt) if is_split else None,
        waiting=at_least(waiting_s / ranks, doubt) if is_split else None,
        bus_bandwidth_gbs=bandwidth,
    )


def _kind(message: Message) -> str:
    """PyTorch has many spellings, such as _allgather_base and all_to_allv."""
    letters = message.name.replace("_", "").lower()
    return next((kind for kind in (*_CROSSINGS, *_ROOTED) if letters.startswith(kind)), letters)


def _bus_factor(message: Message) -> float | None:
    kind, size = _kind(message), message.group_size
    if kind in _ROOTED or kind in _POINT_TO_POINT:
        return 1.0
    return _CROSSINGS[kind] * (size - 1) / size if kind in _CROSSINGS and size else None


def _stragglers_among(waits: Mapping[RankKey, _RankWait], run_s: float) -> list[RankKey]:
    """The ranks that the others wait for, latest first. They hardly wait themselves."""
    if len(waits) < 2:
        return []
    # A rank whose trace has fewer of the collectives waits less for that reason alone.
    usual_calls = median(wait.calls for wait in waits.values())
    waiting = {rank: wait.seconds / wait.calls * usual_calls for rank, wait in waits.items()}
    latest_first = sorted(waiting, key=waiting.__getitem__)
    usual_s = median(waiting[rank] for rank in latest_first[1:])
    most_s = min(_MOST_STRAGGLER_WAIT * usual_s, usual_s - _LEAST_WAIT_FOR_IT * run_s)
    return [rank for rank in latest_first if waiting[rank] < most_s]
