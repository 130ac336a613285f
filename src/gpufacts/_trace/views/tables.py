"""The tables and the bars of a trace, for the terminal, the picture and the page.

Times and calls are those of one step on one rank.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpufacts._core.estimate import Estimate, divided
from gpufacts._render.kernel_names import short_names
from gpufacts._render.table import Column, Table
from gpufacts._render.text import decimal_size, duration, format_estimate, three_digits
from gpufacts._roofline.views.wording import calls
from gpufacts._trace.records import (
    IDLE_PARTS,
    STEP_PARTS,
    ServingSteps,
    StepPart,
    TraceCollective,
    TraceRank,
)
from gpufacts._trace.result import Trace
from gpufacts._trace.views.wording import PART_LABELS, part_time, share, step_name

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

_NAME_WIDTH = 30
# A part with less of the step than this would show as 0.0%.
_LEAST_SHARE_SHOWN = 0.0005


class BarPart(NamedTuple):
    key: StepPart
    label: str
    seconds: float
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


def _own_work_s(rank: TraceRank) -> float:
    """Time in communication and idle time are largely waits for other ranks."""
    waits = ("communication", *IDLE_PARTS)
    return sum(seconds for part, seconds in rank.breakdown.items() if part not in waits)


def _bar(label: str, breakdown: Mapping[StepPart, float]) -> Bar:
    total = sum(breakdown.values())
    parts = []
    for part, seconds in breakdown.items():
        if seconds > 0:
            time = part_time(part, seconds)
            texts = format_estimate(time, duration), format_estimate(divided(time, total), share)
            parts.append(BarPart(part, PART_LABELS[part], seconds, *texts))
    return Bar(label, parts)


def breakdown_table(trace: Trace) -> Table[StepPart]:
    """List each part of a step. The first three columns are its name, time and share."""
    before = trace.comparable_baseline
    parts = [
        part
        for part in STEP_PARTS
        if any(
            run and run.breakdown[part] > _LEAST_SHARE_SHOWN * run.step_s for run in (trace, before)
        )
    ]

    def time_in(run: Trace) -> Callable[[StepPart], Estimate]:
        if run.untraced_breakdown:
            # Beside the time with the profiler off, the traced time no longer stands in for it.
            return lambda part: Estimate(part_time(part, run.breakdown[part]).value)
        return lambda part: part_time(part, run.breakdown[part])

    heading = f"Where a {step_name(trace)} goes" if trace.step_count else "Where the time goes"
    columns: list[Column[StepPart]] = [
        Column(heading, PART_LABELS.get, wraps=True, css_class=lambda part: f"word part {part}"),
        Column("Time", time_in(trace), duration),
        Column("Share", lambda part: divided(time_in(trace)(part), trace.step_s), share),
    ]
    if untraced := trace.untraced_breakdown:
        columns.append(
            Column("Profiler off", lambda part: part_time(part, untraced[part]).value, duration)
        )
    if before:
        columns.append(Column("Before", time_in(before), duration))
    if len(trace.ranks) > 1:
        columns += [
            _extreme_rank("Least (rank)", trace, min),
            _extreme_rank("Most (rank)", trace, max),
        ]
    return Table(columns, parts)


def _extreme_rank(heading: str, trace: Trace, choose: Callable[..., TraceRank]) -> Column[StepPart]:
    def rank_for(part: StepPart) -> TraceRank:
        return choose(trace.ranks, key=lambda rank: rank.breakdown[part])

    return Column(
        heading,
        lambda part: rank_for(part).breakdown[part],
        text=lambda part: f"{duration(rank_for(part).breakdown[part])} ({rank_for(part).rank})",
    )


def serving_table(trace: Trace) -> Table[ServingSteps]:
    """List a serving engine's kinds of step, each by its mean."""

    def kind(steps: ServingSteps) -> str:
        return steps.kind.capitalize() + (" (warm-up)" if steps.is_warm_up else "")

    def idle(steps: ServingSteps) -> Estimate | None:
        idle_s = sum(steps.breakdown[part] for part in IDLE_PARTS)
        return divided(part_time("idle_cpu", idle_s), steps.step_s)

    columns: list[Column[ServingSteps]] = [
        Column("Kind of step", kind, css_class="word"),
        Column("Steps", lambda row: row.step_count, calls),
        Column("Batch", lambda row: row.batch_size, calls),
        Column("Tokens", lambda row: row.tokens, calls),
        Column("Time", lambda row: row.step_s, duration),
        Column("Per token", lambda row: row.time_per_token_s, duration),
        Column("Idle", idle, share),
    ]
    return Table(columns, trace.serving)


def collective_table(trace: Trace, top: int | None = None) -> Table[TraceCollective]:
    collectives = trace._communication.collectives[:top]
    names = short_names([row.name for row in collectives], _NAME_WIDTH)
    steps = trace._communication.steps
    columns: list[Column[TraceCollective]] = [
        Column("Collective", lambda row: names[row.name], wraps=True, css_class="word"),
        Column("Size", lambda row: row.bytes or None, decimal_size, unknown=""),
        Column("Calls", lambda row: row.calls / steps, calls),
        Column("Time", lambda row: row.duration_s / steps, duration),
        Column("Transfer", lambda row: divided(row.transfer, steps), duration, unknown=""),
        Column("Waiting", lambda row: divided(row.waiting, steps), duration, unknown=""),
        Column("Bus GB/s", lambda row: row.bus_bandwidth_gbs, three_digits, unknown=""),
    ]
    return Table(columns, collectives).without_empty_columns()
