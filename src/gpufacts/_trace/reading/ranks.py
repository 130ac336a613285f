"""Which rank each file is, and whether the files are of one run at all."""

import os
import re
from itertools import pairwise
from typing import NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._trace.reading.events import Origin

# The ranks of a run record together. This allows for hosts whose clocks differ.
_MOST_APART_S = 2 * 3600
# The steps between two cycles of a schedule take at most this many times as long as those recorded.
_MOST_SLOWDOWN = 10
_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_]?(\d{1,9})", re.IGNORECASE)
_WAY_OUT = "Give the files of one run. To compare two runs, give one of them as the baseline."


class Recording(NamedTuple):
    """What one file shows of its place in a run."""

    file: str
    origin: Origin
    step_numbers: frozenset[int]
    longest_step_s: float
    # Whether it holds one process, and that process communicates with others.
    may_be_a_rank: bool
    # How many GPUs worked, counted once for each process that used them.
    gpus: int
    # The size of the largest process group that its collectives name.
    largest_group: int

    @property
    def rank(self) -> int | None:
        if self.origin.rank is None and self.may_be_a_rank:
            named = _RANK_IN_NAME.search(os.path.basename(self.file))
            return int(named[1]) if named else None
        return self.origin.rank

    def continues(self, other: "Recording") -> bool:
        """Whether both are cycles of one profiler's schedule: one process, and different steps."""
        ours, theirs = self.step_numbers, other.step_numbers
        is_same_process = self.origin.process_id == other.origin.process_id
        return is_same_process and bool(ours and theirs) and ours.isdisjoint(theirs)


class RunCheck:
    """Takes the files one at a time, and refuses any that are not ranks or cycles of one run."""

    def __init__(self) -> None:
        # The first file of each rank, with the steps and the earliest start of all its cycles.
        self._ranks: dict[int | None, Recording] = {}
        self._files: dict[int | None, list[Recording]] = {}

    def add(self, new: Recording) -> None:
        first = next(iter(self._ranks.values()), new)
        known = self._ranks.get(new.rank)
        is_repeated = known is not None and not new.continues(known)
        if None in (new.rank, first.rank) and (is_repeated or new.rank != first.rank):
            unranked, other = (new, first) if new.rank is None else (first, new)
            raise InputError(
                f"{unranked.file} states no rank, so it may be of another run than {other.file}. "
                f"{_WAY_OUT} Ranks that communicate can also be named rank0, rank1 and so on."
            )
        if known and is_repeated:
            raise InputError(
                f"{known.file} and {new.file} are both rank {new.rank}, and the second is not "
                f"further steps of the same process. {_WAY_OUT}"
            )
        sizes = first.origin.world_size, new.origin.world_size
        if all(sizes) and sizes[0] != sizes[1]:
            raise InputError(
                f"{first.file} is of a run with {sizes[0]} ranks, and {new.file} of one with "
                f"{sizes[1]}. {_WAY_OUT}"
            )
        self._files.setdefault(new.rank, []).append(new)
        if known:
            earliest = min(known, new, key=lambda cycle: cycle.origin.start_s or 0)
            new = earliest._replace(step_numbers=known.step_numbers | new.step_numbers)
        self._ranks[new.rank] = new

    def missing_ranks(self) -> int:
        """How many more ranks the run had, at least."""
        files = [file for cycles in self._files.values() for file in cycles]
        processes = max(max(file.origin.world_size or 0, (file.rank or 0) + 1) for file in files)
        gpus = sum(rank.gpus for rank in self._ranks.values())
        largest_group = max(file.largest_group for file in files)
        return max(processes - len(self._ranks), largest_group - gpus, 0)

    def check_times(self) -> None:
        """Call this once every file is added."""
        for cycles in self._files.values():
            cycles.sort(key=lambda cycle: min(cycle.step_numbers, default=0))
            for earlier, later in pairwise(cycles):
                _check_cycles(earlier, later)
        starts = sorted(
            (rank.origin.start_s, rank.file) for rank in self._ranks.values() if rank.origin.start_s
        )
        if not starts:
            return
        (first_s, first_file), (last_s, last_file) = starts[0], starts[-1]
        if (apart_s := last_s - first_s) > _MOST_APART_S:
            raise InputError(
                f"{last_file} was recorded {apart_s / 3600:,.0f} hours after {first_file}, "
                f"so they are of different runs. {_WAY_OUT}"
            )


def _check_cycles(earlier: Recording, later: Recording) -> None:
    """A process ID proves little, since every run in a container gets the same one."""
    apart_s = (later.origin.start_s or 0) - (earlier.origin.start_s or 0)
    first, second = min(earlier.step_numbers), min(later.step_numbers)
    steps_s = (second - first) * max(earlier.longest_step_s, later.longest_step_s)
    if not 0 <= apart_s <= _MOST_APART_S + _MOST_SLOWDOWN * steps_s:
        when = f"{apart_s / 3600:,.0f} hours after" if apart_s > 0 else "before"
        raise InputError(
            f"Step {second} in {later.file} was recorded {when} step {first} in {earlier.file}, "
            f"so they are of different runs. {_WAY_OUT}"
        )
