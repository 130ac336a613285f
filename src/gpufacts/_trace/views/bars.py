"""What a trace's picture and page both draw: steps as stacked bars, and the roofline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gpufacts._render.text import duration
from gpufacts._roofline.result import Roofline
from gpufacts._trace.records import IDLE_PARTS, StepPart, TraceRank
from gpufacts._trace.result import Trace
from gpufacts._trace.views.wording import PART_LABELS, part_share, part_time

# A colour of PALETTE, and a hatch in matplotlib's notation. Idle time is always pale.
PAINTS: dict[StepPart, tuple[str, str]] = {
    "products": ("blue", ""),
    "attention": ("sky", ""),
    "convolutions": ("pink", ""),
    "memory_bound": ("green", ""),
    "other_kernels": ("grey", ""),
    "communication": ("red", ""),
    "copies": ("amber", ""),
    "idle_cpu": ("grid", "////"),
    "idle_sync": ("grid", "xxxx"),
    "idle_data": ("grid", "||||"),
    "idle_other": ("grid", ""),
}
# With more ranks than this, a few stand for the spread.
_MOST_RANKS = 16
_QUANTILES = {
    1: "busiest",
    0.9: "90th percentile",
    0.5: "median",
    0.1: "10th percentile",
    0: "least busy",
}


class BarPart(NamedTuple):
    label: str
    seconds: float
    colour: str
    hatch: str
    # Its time and its share of the bar, as they are shown.
    time: str
    share: str


class Bar(NamedTuple):
    label: str
    parts: list[BarPart]
    is_straggler: bool = False

    @property
    def seconds(self) -> float:
        return sum(part.seconds for part in self.parts)

    @property
    def time(self) -> str:
        return duration(self.seconds)


def step_bars(trace: Trace) -> list[Bar]:
    """The mean step, after the baseline's if there is one."""
    if before := trace.comparable_baseline:
        return [_bar("Before", before.breakdown), _bar("After", trace.breakdown)]
    return [_bar("Step" if trace.step_count else "Trace", trace.breakdown)]


def rank_bars(trace: Trace) -> list[Bar]:
    """Each of a few ranks; of many, the straggler and those that span the range of work."""
    if len(trace.ranks) < 2:
        return []
    if len(trace.ranks) <= _MOST_RANKS:
        return [_rank_bar(trace, rank) for rank in trace.ranks]
    stragglers = [rank for rank in trace.ranks if rank.rank == trace.straggler]
    bars = [_rank_bar(trace, rank) for rank in stragglers[:1]]
    by_work = sorted(trace.ranks, key=_own_work_s)
    for quantile, role in _QUANTILES.items():
        rank = by_work[round(quantile * (len(by_work) - 1))]
        if rank.rank != trace.straggler:
            bars.append(_rank_bar(trace, rank, role))
    return bars


def _rank_bar(trace: Trace, rank: TraceRank, role: str = "") -> Bar:
    is_straggler = rank.rank == trace.straggler
    role = "straggler" if is_straggler else role
    label = f"Rank {rank.rank}, {role}" if role else f"Rank {rank.rank}"
    return _bar(label, rank.breakdown)._replace(is_straggler=is_straggler)


def shown_roofline(trace: Trace) -> Roofline:
    """Its figures are totals, which compare only where both runs have as many steps."""
    if not trace.baseline or trace.baseline.total_steps == trace.total_steps:
        return trace.roofline
    kernels = tuple(replace(kernel, before=None) for kernel in trace.roofline.kernels)
    return replace(trace.roofline, kernels=kernels, comparison=None)


def _own_work_s(rank: TraceRank) -> float:
    """Time in communication and idle time are largely waits for other ranks."""
    waits = ("communication", *IDLE_PARTS)
    return sum(seconds for part, seconds in rank.breakdown.items() if part not in waits)


def _bar(label: str, breakdown: Mapping[StepPart, float]) -> Bar:
    total = sum(breakdown.values())
    parts = []
    for part, seconds in breakdown.items():
        if seconds > 0:
            colour, hatch = PAINTS[part]
            time, share = part_time(part, seconds), part_share(part, seconds / total)
            parts.append(BarPart(PART_LABELS[part], seconds, colour, hatch, time, share))
    return Bar(label, parts)
