"""A table of metrics while it is being read from text."""

import math
import operator
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import NamedTuple

from gpufacts._core.architecture import unrounded_shared_bytes
from gpufacts._profiles.counters.columns import Column, LaunchHeading, MetricTable, scaled
from gpufacts._profiles.counters.metrics import DURATION
from gpufacts._profiles.launch import some_kernels
from gpufacts._profiles.text.numbers import MISSING, NumberError, NumberReader, unit_scale
from gpufacts._profiles.text.source import ProfileText

# For each cell of a row: its metric, or None if no figure uses it, and its unit.
MetricsAndUnits = Sequence[tuple[str | None, str]]
Picker = Callable[[Sequence[str]], Sequence[str]]
# Rows become columns this many at a time, while they are still in the CPU's cache.
BATCH_ROWS = 128
# A column with no more values than this is parsed a value at a time, and not a cell at a time.
_FEW_VALUES = 1000


class MetricCells(NamedTuple):
    """The cells of one metric in one unit, and the launches that they belong to."""

    launches: "array[int]"
    # Each holds one cell or several, a line to a cell. A string for each would fill the memory.
    texts: list[str]

    def each(self) -> Iterator[str]:
        return chain.from_iterable(map(str.split, self.texts, repeat("\n")))

    def distinct(self) -> Sequence[str] | None:
        """The cells that differ, if they are few. Most counts repeat from launch to launch."""
        seen: set[str] = set()
        for text in set(self.texts):
            seen.update(text.split("\n"))
            if len(seen) > _FEW_VALUES:
                return None
        return sorted(seen)

    def spread(self, value_of: Mapping[str, float]) -> Column:
        """A value for each cell, from those of the distinct cells."""
        if len(value_of) == 1:
            return list(value_of.values()) * len(self.launches)
        return list(map(value_of.__getitem__, self.each()))


class TableBuilder:
    """A table being read. Its numbers stay text until all are in, to settle the decimal mark."""

    def __init__(self, source: ProfileText, profiler: str) -> None:
        self.source = source
        self.table = MetricTable(file=source.name, profiler=profiler)
        self.line_numbers: list[int] = []
        self.cells: dict[tuple[str, str], MetricCells] = {}
        self._indices: dict[tuple[str, LaunchHeading], int] = {}
        self._waiting_metrics: MetricsAndUnits = ()
        self._waiting_launches = array("i")
        self._waiting_rows: list[Sequence[str]] = []

    def launch(self, line_number: int, kernel: LaunchHeading, launch_id: str = "") -> int:
        """The index of a launch, which is added if it is new. So a repeated row counts once."""
        index = self._indices.setdefault((launch_id, kernel), len(self._indices))
        if index == len(self.line_numbers):
            self.line_numbers.append(line_number)
            self.table.kernels.append(kernel)
            self.table.ids.append(launch_id)
        return index

    def _cells_of(self, metric: str, unit: str) -> MetricCells:
        if (metric, unit) not in self.cells:
            self.cells[metric, unit] = MetricCells(array("i"), [])
        return self.cells[metric, unit]

    def add_row(self, launch: int, metrics: MetricsAndUnits, texts: Sequence[str]) -> None:
        """A launch's cells at once. Rows with the same `metrics` object become columns together."""
        if metrics is not self._waiting_metrics or len(self._waiting_rows) == BATCH_ROWS:
            self.flush()
            self._waiting_metrics = metrics
        self._waiting_launches.append(launch)
        self._waiting_rows.append(texts)

    def flush(self) -> None:
        """Move the rows of `add_row` into `cells`."""
        if not self._waiting_rows:
            return
        self.add_columns(
            self._waiting_launches, self._waiting_metrics, zip(*self._waiting_rows, strict=True)
        )
        self._waiting_launches, self._waiting_rows = array("i"), []

    def add_columns(
        self, launches: "array[int]", metrics: MetricsAndUnits, columns: Iterable[Sequence[str]]
    ) -> None:
        for (metric, unit), texts in zip(metrics, columns, strict=True):
            if metric:
                cells = self._cells_of(metric, unit)
                cells.launches.extend(launches)
                cells.texts.append("\n".join(texts))

    def add(self, launch: int, metric: str, unit: str, text: str) -> None:
        self.flush()
        cells = self._cells_of(metric, unit)
        cells.launches.append(launch)
        cells.texts.append(text)

    def finish(self, *, usual_mark: str | None) -> MetricTable:
        self.flush()
        distinct = [cells.distinct() for cells in self.cells.values()]
        texts = (few or c.texts for few, c in zip(distinct, self.cells.values(), strict=True))
        try:
            numbers = NumberReader(texts, usual_mark=usual_mark)
            for index, ((metric, unit), cells) in enumerate(self.cells.items()):
                values = numbers.column(index)
                if few := distinct[index]:
                    values = cells.spread(dict(zip(few, values, strict=True)))
                self._store(metric, unit, cells.launches, values)
        except NumberError as error:
            raise self._located(error) from error
        if numbers.rounded_by_spreadsheet:
            self.table.notes.append(
                f"{self.table.file} has values such as 1.2E+11, which a spreadsheet has probably "
                "rounded. The profiler's original file has every digit."
            )
        return self.table

    @cached_property
    def _all_launches(self) -> Sequence[int]:
        return array("i", range(len(self.line_numbers)))

    def _store(self, metric: str, unit: str, launches: Sequence[int], values: Column) -> None:
        scale = unit_scale(unit)
        if all(map(math.isnan, values)):
            return
        if scale is None:
            problem = (
                f"the unit {unit[:40]!r} of {metric} is unknown. Export it with ncu --print-units "
                "base."
            )
            raise self.source.error(self.line_numbers[launches[0]], problem)
        values = scaled(values, scale)
        if metric.startswith("launch__shared_mem") and scale > 1:
            values = list(map(_unrounded_shared_bytes, values))
        count = len(self.line_numbers)
        if metric not in self.table.columns and launches == self._all_launches:
            self.table.columns[metric] = values
            return
        column = self.table.columns.setdefault(metric, [MISSING] * count)
        for launch, value in zip(launches, values, strict=True):
            if math.isnan(column[launch]):
                column[launch] = value
            elif metric == DURATION and abs(value - column[launch]) > 0.01 * value:
                raise self.source.error(
                    self.line_numbers[launch],
                    "this launch has two different times, as if two runs were pasted together. "
                    "Give each its own header or file.",
                )

    def _located(self, error: NumberError) -> Exception:
        metric, launch = next(
            (metric, launch)
            for (metric, _), cells in self.cells.items()
            for launch, text in zip(cells.launches, cells.each(), strict=True)
            if text.strip() == error.text.strip() or text.startswith(f"{error.text} ")
        )
        kernel = some_kernels([self.table.kernels[launch].name])
        return self.source.error(self.line_numbers[launch], f"in {metric} of {kernel}, {error}")


def _unrounded_shared_bytes(size: float) -> float:
    """A size that ncu gave in Kbyte, to two decimals, is a multiple of ten."""
    return size if round(size) % 10 else unrounded_shared_bytes(size, most_error=5)


def picker(positions: Sequence[int]) -> Picker:
    """A fast function that takes the cells at these positions."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda cells: tuple(cells[at] for at in positions)
