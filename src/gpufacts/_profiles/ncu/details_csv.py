"""Reads the CSV of ncu's details page, which has a row for each metric.

These files reach a gigabyte, since every row repeats its launch's description. A launch whose rows
are laid out like an earlier launch's is cut apart in one step, four times as fast as row by row.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import NamedTuple

from gpufacts._profiles.counters import metrics
from gpufacts._profiles.counters.builder import MetricsAndUnits, Picker, TableBuilder, picker
from gpufacts._profiles.counters.columns import LaunchHeading, MetricTable
from gpufacts._profiles.counters.metric_names import column_name
from gpufacts._profiles.ncu.heading import HEADING_COLUMNS, launch_heading
from gpufacts._profiles.text.source import ProfileText, TableHeader, ends_table


class LongColumns:
    """Where things are in a row of the form with a metric to a row."""

    def __init__(self, header: TableHeader) -> None:
        self.id_at = header.find("id")
        self.metric_at, self.unit_at = header.at("metric name"), header.at("metric unit")
        self.value_at = header.at("metric value", "average")
        self._kernel_at = [header.find(*names) for names in HEADING_COLUMNS]
        # How many cells at the start of a row describe its launch, and how many a row needs.
        self.described = 1 + max(at for at in (self.id_at, *self._kernel_at) if at is not None)
        self.width = 1 + max(self.metric_at, self.unit_at, self.value_at, self.described - 1)

    def kernel(self, cells: Sequence[str]) -> LaunchHeading:
        return launch_heading(*["" if at is None else cells[at] for at in self._kernel_at])


class _Layout(NamedTuple):
    """Where the names, units and values lie, when a launch's rows are split at their quotes."""

    pick_names: Picker
    names: Sequence[str]
    # The metrics that some figure uses. The two functions pick only their units and values.
    wanted: tuple[str, ...]
    pick_units: Picker
    pick_values: Picker


class BulkReader:
    """Takes whole launches into a table."""

    def __init__(self, builder: TableBuilder, columns: LongColumns, separator: str) -> None:
        self._builder, self._columns, self._separator = builder, columns, separator
        cell = f'"[^"]*(?:""[^"]*)*"{re.escape(separator)}'
        has_id = columns.id_at == 0
        # The ID has a group to itself, so that the rest is the same from launch to launch.
        launch_id = rf'"(\d+)"{re.escape(separator)}' if has_id else "()"
        other_cells = columns.described - 1 if has_id else columns.described
        self._description = re.compile(f"{launch_id}({cell * other_cells})")
        self._kernels: dict[str, LaunchHeading] = {}
        self._layouts: dict[int, _Layout] = {}
        self._likely_rows = 1
        self._declined_until = 0

    @staticmethod
    def suits(columns: LongColumns) -> bool:
        """Whether the columns are in ncu's own order."""
        is_in_order = columns.described <= columns.metric_at < columns.unit_at < columns.value_at
        return is_in_order and columns.id_at in (0, None)

    def take(self, line_number: int, line: str) -> bool:
        """Take the launch that starts with this line, if its rows are as ncu writes them."""
        if line_number <= self._declined_until or not (start := self._description.match(line)):
            return False
        source = self._builder.source
        prefix, launch_id, description = start.group(0, 1, 2)
        rows = source.lines_starting(prefix, self._likely_rows)
        self._likely_rows = len(rows)
        self._declined_until = line_number + len(rows) - 1
        ends = list(map(str.removeprefix, rows, repeat(prefix)))
        pieces = "\n".join(ends).split('"')
        layout = self._layouts.get(len(pieces))
        if layout is None or layout.pick_names(pieces) != layout.names:
            is_one_launch = all(map(str.startswith, rows, repeat(prefix)))
            if not (is_one_launch and (layout := self._layout(ends))):
                return False
            self._layouts[len(pieces)] = layout
        if (kernel := self._kernels.get(description)) is None:
            cells = source.cells(line_number, prefix[:-1], self._separator)
            kernel = self._kernels[description] = self._columns.kernel(cells)
        if not kernel.name:
            return False
        launch = self._builder.launch(line_number, kernel, launch_id)
        wanted = _metrics_and_units(layout.wanted, layout.pick_units(pieces))
        self._builder.add_row(launch, wanted, layout.pick_values(pieces))
        source.pass_over(len(rows) - 1)
        return True

    def _layout(self, ends: list[str]) -> _Layout | None:
        """None unless every row is quoted as ncu does it, and all that we want are numbers."""
        columns = self._columns
        metric_at, unit_at, value_at = (
            2 * (at - columns.described) + 1
            for at in (columns.metric_at, columns.unit_at, columns.value_at)
        )
        names, wanted, offset = {}, {}, 0
        for end in ends:
            pieces = end.split('"')
            between = pieces[2:value_at:2]
            if pieces[0] or len(pieces) <= value_at + 1 or set(between) != {self._separator}:
                return None
            name = names[offset + metric_at] = pieces[metric_at]
            metric = column_name(name)
            if metric == metrics.GPU_NAME:
                return None
            if metric:
                wanted[offset] = name
            offset += len(pieces) - 1
        return _Layout(
            pick_names=picker(list(names)),
            names=tuple(names.values()),
            wanted=tuple(wanted.values()),
            pick_units=picker([offset + unit_at for offset in wanted]),
            pick_values=picker([offset + value_at for offset in wanted]),
        )


@lru_cache(maxsize=256)
def _metrics_and_units(names: Sequence[str], units: Sequence[str]) -> MetricsAndUnits:
    return [(column_name(name, unit), unit) for name, unit in zip(names, units, strict=True)]


def read_long(source: ProfileText, header: TableHeader) -> MetricTable:
    builder, columns = TableBuilder(source, "ncu"), LongColumns(header)
    bulk = BulkReader(builder, columns, header.separator)
    is_bulk = BulkReader.suits(columns)
    # A row that starts with its ID cannot be mistaken for a header, so it needs no check.
    has_ids = columns.id_at is not None
    for line_number, line in source.lines:
        if is_bulk and has_ids and bulk.take(line_number, line):
            continue
        if ends_table(source, line_number, line):
            break
        if not (is_bulk and bulk.take(line_number, line)):
            _add_row(builder, columns, line_number, line, header.separator)
    builder.flush()
    _check_last_launch(builder)
    # ncu writes two decimals here, so its 1.234 is a whole number. A spreadsheet's may not be.
    return builder.finish(usual_mark="" if header.is_quoted else None)


def _add_row(
    builder: TableBuilder, columns: LongColumns, line_number: int, line: str, separator: str
) -> None:
    source, kernels = builder.source, builder.table.kernels
    cells = source.cells(line_number, line, separator)
    if len(cells) < columns.width:
        # ncu puts small tables of its own, such as NUMA affinity, among the rows.
        is_other_table = len(cells) > 3 and kernels and kernels[-1].process not in ("", *cells[:2])
        source.skip(line_number, line, 1 if is_other_table else len(cells))
        return
    launch_id = "" if columns.id_at is None else cells[columns.id_at]
    kernel = columns.kernel(cells)
    if not kernel.name or (columns.id_at is not None and not launch_id[:1].isdigit()):
        source.skip(line_number, line)
        return
    launch = builder.launch(line_number, kernel, launch_id)
    unit, value = cells[columns.unit_at], cells[columns.value_at]
    metric = column_name(cells[columns.metric_at], unit)
    if metric == metrics.GPU_NAME:
        kernels[launch] = kernel._replace(gpu_name=value)
    elif metric and (line.count('"') % 2 or (not value and line.endswith('",'))):
        raise source.cut_short(line_number)
    elif metric:
        builder.add(launch, metric, unit, value)


def _check_last_launch(builder: TableBuilder) -> None:
    """A file cut at a line end shows only in a last launch with fewer metrics than any."""
    kernels, all_cells = builder.table.kernels, builder.cells.values()
    last = len(kernels) - 1
    if last < 1 or all(cells.launches[-1] == last for cells in all_cells):
        return
    sizes = Counter(chain.from_iterable(cells.launches for cells in all_cells))
    if (
        sizes[last] < min(sizes[launch] for launch in range(last))
        and kernels[last].capability == kernels[last - 1].capability
    ):
        raise builder.source.cut_short(
            builder.line_numbers[last], "the last launch lacks metrics that the others have"
        )
