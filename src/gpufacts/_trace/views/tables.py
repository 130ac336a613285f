"""A trace's tables as headings and rows of text, for the terminal and the page.

Times and calls are those of one step on one rank. Bare times are in milliseconds.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpufacts._core.estimate import Estimate, divided
from gpufacts._render.kernel_names import short_names
from gpufacts._render.text import UNKNOWN, duration, number, percent, three_digits
from gpufacts._roofline.views import wording as roofline_words
from gpufacts._roofline.views.wording import limited
from gpufacts._trace.records import STEP_PARTS, StepPart, TraceOperator, TraceRank
from gpufacts._trace.result import Trace
from gpufacts._trace.views.wording import PART_LABELS, part_share, part_time, steps_per_rank

TextTable = tuple[list[str], list[list[str]]]

_NAME_WIDTH = 60
# These are decimal, as a bandwidth is.
_SIZE_UNITS = {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1}
# A lower limit on the share of a roof says nothing below this.
_LEAST_USEFUL_SHARE = 0.25
# A part with less of the step than this would show as 0.0%.
_LEAST_SHARE_SHOWN = 0.0005


class _Change(NamedTuple):
    name: str
    shape: str
    before_s: float
    now_s: float


def shown_parts(trace: Trace) -> list[StepPart]:
    runs = list(filter(None, (trace, trace.comparable_baseline)))
    return [
        part
        for part in STEP_PARTS
        if any(run.breakdown[part] > _LEAST_SHARE_SHOWN * run.step_s for run in runs)
    ]


def breakdown_table(trace: Trace) -> TextTable:
    parts, times = shown_parts(trace), trace.breakdown
    heading = "Where a step goes" if trace.step_count else "Where the time goes"
    columns = {
        heading: [PART_LABELS[part] for part in parts],
        "Time": [part_time(part, times[part]) for part in parts],
        "Share": [part_share(part, times[part] / trace.step_s) for part in parts],
    }
    if before := trace.comparable_baseline:
        columns["Before"] = [part_time(part, before.breakdown[part]) for part in parts]
    if len(trace.ranks) > 1:
        columns["Least (rank)"] = [_extreme_rank(trace, part, min) for part in parts]
        columns["Most (rank)"] = [_extreme_rank(trace, part, max) for part in parts]
    return _as_rows(columns)


def _extreme_rank(trace: Trace, part: StepPart, choose: Callable[..., TraceRank]) -> str:
    rank = choose(trace.ranks, key=lambda rank: rank.breakdown[part])
    return f"{duration(rank.breakdown[part])} ({rank.rank})"


def listed_operators(trace: Trace) -> list[TraceOperator]:
    """The operators that ran within the steps."""
    if not trace.step_count:
        return list(trace.operators)
    return [operator for operator in trace.operators if operator.uncounted_cause != "no_launch"]


def operator_table(trace: Trace, top: int, name_width: int = _NAME_WIDTH) -> TextTable:
    """Columns that no row has a figure for are left out."""
    operators = listed_operators(trace)[:top]
    names = _operator_names([operator.name for operator in operators], name_width)
    steps = trace.total_steps

    def rates(figure: str, unit: float) -> list[str]:
        return [_limited(divided(row.estimate(figure), unit), three_digits) for row in operators]

    def times(figure: str) -> list[str]:
        return [_limited(divided(_useful(row, figure), steps), _milliseconds) for row in operators]

    columns = {
        "Operator": [names[row.name] for row in operators],
        "Shape": [row.kernel.detail or "" for row in operators],
        "Calls": [_calls(row.calls / steps) for row in operators],
        "Time": [_milliseconds(row.duration_s / steps) for row in operators],
    }
    bounds = [_bound(row) for row in operators]
    if trace.projection:
        figures = {"Bound": bounds, "Least there": times("least_time_s")}
    else:
        figures = {
            "TFLOP/s": rates("flops_per_s", unit=1e12),
            "GB/s": rates("bandwidth_gbs", unit=1),
            "Bound": bounds,
            "Of roof": [_share(row) for row in operators],
            "Saving": times("saving_s"),
        }
    return _as_rows(columns | _without_empty(figures))


def change_table(trace: Trace, top: int, name_width: int = _NAME_WIDTH) -> TextTable:
    """The operators whose time differs most from the baseline's.

    An operator whose shapes or precisions changed is summed over them.
    """
    old, new = _times_by_shape(trace.baseline) if trace.baseline else {}, _times_by_shape(trace)
    changes: list[_Change] = []
    for name in old | new:
        before, now = old.get(name, {}), new.get(name, {})
        if before.keys() == now.keys():
            changes += [_Change(name, shape, before[shape], now[shape]) for shape in now]
        else:
            changes.append(_Change(name, "", sum(before.values()), sum(now.values())))
    changes = sorted(changes, key=lambda row: -abs(row.now_s - row.before_s))[:top]
    names = _operator_names([row.name for row in changes], name_width)
    columns = {
        "Operator": [names[row.name] for row in changes],
        "Shape": [row.shape for row in changes],
        "Before": [_milliseconds(row.before_s) for row in changes],
        "Now": [_milliseconds(row.now_s) for row in changes],
        "Change": [_signed_milliseconds(row.now_s - row.before_s) for row in changes],
    }
    return _as_rows(columns)


def _times_by_shape(trace: Trace) -> dict[str, dict[str, float]]:
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for row in listed_operators(trace):
        times[row.name][row.kernel.detail or ""] = row.duration_s / trace.total_steps
    return times


def collective_table(trace: Trace, top: int | None = None) -> TextTable:
    collectives = trace.collectives[:top]
    names = short_names([row.name for row in collectives], _NAME_WIDTH // 2)
    steps = steps_per_rank(trace)

    def per_step(seconds: Estimate | None) -> str:
        return _limited(divided(seconds, steps), _milliseconds)

    columns = {
        "Collective": [names[row.name] for row in collectives],
        "Size": [_size(row.bytes) if row.bytes else "" for row in collectives],
        "Calls": [_calls(row.calls / steps) for row in collectives],
        "Time": [per_step(Estimate(row.duration_s)) for row in collectives],
        "Transfer": [per_step(row.transfer) for row in collectives],
        "Waiting": [per_step(row.waiting) for row in collectives],
        "Bus GB/s": [_limited(row.bus_bandwidth_gbs, three_digits) for row in collectives],
    }
    return _as_rows(_without_empty(columns))


def _without_empty(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _as_rows(columns: dict[str, list[str]]) -> TextTable:
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _operator_names(names: Sequence[str], width: int) -> dict[str, str]:
    short = short_names([name.removeprefix("aten::") for name in names], width)
    return {name: short[name.removeprefix("aten::")] for name in names}


def _size(size: int) -> str:
    unit, scale = next((unit, scale) for unit, scale in _SIZE_UNITS.items() if size >= scale)
    return f"{three_digits(size / scale)} {unit}"


def _useful(operator: TraceOperator, figure: str) -> Estimate | None:
    """A figure about the roof, unless it is a lower limit that is too low to say anything."""
    least = operator.estimate("least_time_s")
    lower_limit_s = least.value if least and least.accuracy == "lower_limit" else math.inf
    is_too_low = lower_limit_s < _LEAST_USEFUL_SHARE * operator.duration_s
    return None if is_too_low and not operator.bounds(figure) else operator.estimate(figure)


def _share(operator: TraceOperator) -> str:
    if bounds := operator.bounds("fraction_of_roof"):
        return f"{bounds[0] * 100:.0f}-{bounds[1]:.0%}"
    return _limited(_useful(operator, "fraction_of_roof"), percent)


def _bound(operator: TraceOperator) -> str:
    bound = roofline_words.bound(operator.kernel).replace(" tensor", "")
    return "" if bound == UNKNOWN else bound


def _calls(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else number(count, 2)


def _milliseconds(seconds: float) -> str:
    ms = seconds * 1e3
    if ms < 0.0005:
        return f"{ms:.0e}" if ms else "0"
    for least_ms, decimals in ((99.95, 0), (9.995, 1), (0.0995, 2)):
        if ms >= least_ms:
            return f"{ms:.{decimals}f}"
    return f"{ms:.3f}"


def _signed_milliseconds(seconds: float) -> str:
    return ("+" if seconds >= 0 else "-") + _milliseconds(abs(seconds))


def _limited(estimate: Estimate | None, show: Callable[[float], str]) -> str:
    return limited(estimate, show) if estimate else ""
