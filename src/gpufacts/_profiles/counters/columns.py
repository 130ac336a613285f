"""A profile's counters as columns over its launches, and the totals that they give.

A value that one launch lacks is NaN, which spreads through arithmetic; a column that all lack
is None. Working by column keeps the cost per launch to a few microseconds.
"""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufacts._profiles.counters import metrics
from gpufacts._profiles.text.numbers import MISSING

Column = list[float]
# Beside an average, the columns with these endings hold the least and the greatest launch.
LEAST, GREATEST = ".min", ".max"

Columns = Mapping[str, Column]
# Marks a total that was worked out from a rate, and so carries the rounding of three values.
FROM_RATE = ".from_rate"


class LaunchHeading(NamedTuple):
    """What a row says of a launch besides its metrics."""

    name: str
    invocations: int = 1
    process: str = ""
    device: str = ""
    gpu_name: str = ""
    capability: str = ""
    threads_per_block: int | None = None
    blocks: int | None = None
    nvtx_ranges: tuple[str, ...] = ()


@dataclass(kw_only=True)
class MetricTable:
    file: str
    profiler: str
    kernels: list[LaunchHeading] = field(default_factory=list)
    # The profiler's own number for each launch, where it gives one.
    ids: list[str] = field(default_factory=list)
    # In base units, keyed as `metric_names.column_name` gives.
    columns: dict[str, Column] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    counter_notes: list[str] = field(default_factory=list)


def has_gaps(column: Column) -> bool:
    return math.isnan(sum(column))


def scaled(column: Column, factor: float) -> Column:
    return column if factor == 1 or not any(column) else [value * factor for value in column]


def added(*columns: Column) -> Column:
    total, *others = columns
    for column in filter(any, others):
        total = list(map(operator.add, total, column))
    return total


def product(left: Column | None, right: Column | None, factor: float = 1) -> Column | None:
    if left is None or right is None:
        return None
    return scaled(list(map(operator.mul, left, right)), factor)


def or_zero(column: Column) -> Column:
    return [0.0 if math.isnan(v) else v for v in column] if has_gaps(column) else column


def first(*columns: Column | None) -> Column | None:
    """For each launch, the first of these values that it has."""
    best = None
    for column in columns:
        if best is None:
            best = column
        elif column is not None and has_gaps(best):
            best = [b if math.isnan(a) else a for a, b in zip(best, column, strict=True)]
    return best


def clock_hz(columns: Columns, metric: str) -> Column | None:
    """The clock of the unit that a metric belongs to."""
    return first(*map(columns.get, metrics.CLOCKS.get(metric.partition("__")[0], ())))


def add_totals(columns: dict[str, Column]) -> None:
    """Add the duration where only cycles give it, and the total behind each rate."""
    cycles, clock = first(*map(columns.get, metrics.CYCLES)), clock_hz(columns, "sm")
    seconds = columns.get(metrics.DURATION)
    if cycles and clock and (seconds is None or has_gaps(seconds)):
        counted = [n / hz if hz else MISSING for n, hz in zip(cycles, clock, strict=True)]
        seconds = first(seconds, counted)
    seconds = first(seconds, columns.get(metrics.ACTIVE_TIME))
    if seconds is None:
        return
    columns[metrics.DURATION] = seconds
    for name, rate in list(columns.items()):
        counter, _, suffix = name.partition(".")
        if suffix in ("per_second", "per_cycle_elapsed"):
            per_second = rate if suffix == "per_second" else product(rate, clock_hz(columns, name))
            if from_rate := first(columns.get(counter + FROM_RATE), product(per_second, seconds)):
                columns[counter + FROM_RATE] = from_rate


def total(columns: Columns, counter: str) -> Column | None:
    return first(columns.get(counter), columns.get(counter + FROM_RATE))


def figure(columns: Columns, name: str) -> Column | None:
    """A figure of `metrics.FIGURES`, by the best way open to each launch."""
    best = None
    for use_rates in (False, True):
        for way in metrics.FIGURES[name]:
            best = first(best, _weighted_sum(columns, way, use_rates))
            if best and not has_gaps(best):
                return best
    return best


def _weighted_sum(columns: Columns, way: metrics.CounterSum, use_rates: bool) -> Column | None:
    parts = []
    for counter, weight in way.needed.items():
        column = total(columns, counter) if use_rates else columns.get(counter)
        if column is None:
            return None
        parts.append(scaled(column, weight))
    for counter, weight in way.optional.items():
        if column := total(columns, counter):
            parts.append(scaled(column, weight))
    return added(*parts)


def peak(columns: Columns, counter: str, weight: float = 1) -> Column | None:
    """The most that a counter can count in a second, at each launch's clock."""
    per_second = product(
        columns.get(f"{counter}.peak_sustained"), clock_hz(columns, counter), weight
    )
    return positive(per_second)


def positive(column: Column | None) -> Column | None:
    """For times, clocks and roofs, where zero means that the profiler failed."""
    if column and 0 in column:
        column = [value or MISSING for value in column]
    return None if column is None or all(map(math.isnan, column)) else column
