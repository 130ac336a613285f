"""Nsight Compute's CSV: the raw page, with a launch to a row, and the GUI's export."""

import re
import sys
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, count, repeat, takewhile

from gpufacts._profiles.counters.builder import BATCH_ROWS, TableBuilder, picker
from gpufacts._profiles.counters.columns import LaunchHeading, MetricTable
from gpufacts._profiles.counters.metric_names import column_name
from gpufacts._profiles.ncu.heading import HEADING_COLUMNS, launch_heading
from gpufacts._profiles.text.source import ProfileText, Rows, TableHeader

# A repeat that never backtracks matches the same here, and faster. Python 3.10 has none.
_ANY = "*+" if sys.version_info >= (3, 11) else "*"
# A cell's text between its quotes, in which a quote is doubled.
_QUOTED_TEXT = f'[^"]{_ANY}(?:""[^"]{_ANY}){_ANY}'


def read_wide(source: ProfileText, header: TableHeader, rows: Rows) -> MetricTable:
    """The raw page."""
    builder = TableBuilder(source, "ncu")
    names, units = zip(*map(_name_and_unit, header.columns), strict=True)
    id_at = header.at("id")
    reader = None
    for line_number, cells in rows:
        if not cells[id_at]:
            units, reader = tuple(cells[: len(names)]), None
        elif cells[id_at][0].isdigit():
            if any(cells[len(names) :]):
                raise source.cut_short(line_number, "the row has more cells than the header")
            if not any(units):
                raise source.cut_short(line_number, "the row of units is missing")
            reader = reader or _RowReader(builder, header, names, units)
            reader.add_row(line_number, cells)
            reader.add_quoted_rows()
    return builder.finish(usual_mark=None)


class _RowReader:
    """Takes the cells that some figure uses, which are few of the raw page's hundreds."""

    def __init__(
        self, builder: TableBuilder, header: TableHeader, names: Sequence[str], units: Sequence[str]
    ) -> None:
        without_units = header._replace(columns=list(names))
        heading_at = [without_units.find(*titles) for titles in HEADING_COLUMNS]
        metrics = list(map(column_name, names, units))
        metric_at = [at for at, metric in enumerate(metrics) if metric and at not in heading_at]
        groups = dict.fromkeys(metric_at, f'([^"]{_ANY})') | {header.at("id"): r"(\d+)"}
        groups |= {at: f"({_QUOTED_TEXT})" for at in heading_at if at is not None}
        row = '","'.join(groups.get(at, f'[^"]{_ANY}') for at in range(len(names)))
        self._quoted_row = re.compile(f'"{row}"')
        self._builder = builder
        self._metrics = [(metrics[at], units[at]) for at in metric_at]
        # The positions from here on are among the kept cells.
        kept = sorted(groups)
        self._keep = picker(kept)
        self._id_at = kept.index(header.at("id"))
        self._heading_at = [None if at is None else kept.index(at) for at in heading_at]
        self._metric_at = list(map(kept.index, metric_at))

    def add_row(self, line_number: int, cells: Sequence[str]) -> None:
        self._add(line_number, [self._keep(cells)], launch_heading)

    def add_quoted_rows(self) -> None:
        """Add the next rows while they are as ncu writes them, which is far faster in bulk."""
        source = self._builder.source
        while True:
            line_number, lines = source.lines_ahead(BATCH_ROWS)
            matches = filter(None, takewhile(bool, map(self._quoted_row.fullmatch, lines)))
            if not (rows := [match.groups() for match in matches]):
                return
            self._add(line_number, rows, _heading_of_quoted)
            source.pass_over(len(rows))

    def _add(
        self, line_number: int, rows: Sequence[Sequence[str]], heading: Callable[..., LaunchHeading]
    ) -> None:
        columns = list(zip(*rows, strict=True))
        described = [repeat("") if at is None else columns[at] for at in self._heading_at]
        headings = map(heading, *described)
        launches = map(self._builder.launch, count(line_number), headings, columns[self._id_at])
        metric_columns = [columns[at] for at in self._metric_at]
        self._builder.add_columns(array("i", launches), self._metrics, metric_columns)


@lru_cache(maxsize=4096)
def _heading_of_quoted(*cells: str) -> LaunchHeading:
    return launch_heading(*(cell.replace('""', '"') for cell in cells))


def read_gui(source: ProfileText, header: TableHeader, rows: Rows) -> MetricTable:
    """Rows of `name [unit],value`, with a column for each launch."""
    builder = TableBuilder(source, "ncu")
    ids = header.columns[1:]
    launches = [
        builder.launch(header.line_number, LaunchHeading(""), str(at)) for at in range(len(ids))
    ]
    builder.table.ids = ids
    wanted = set(chain.from_iterable(HEADING_COLUMNS))
    described: dict[str, list[str]] = {}
    for _, (title, *values) in rows:
        name, unit = _name_and_unit(title.lower())
        if name in wanted:
            described.setdefault(name, values)
        elif metric := column_name(name, unit):
            for launch in launches:
                builder.add(launch, metric, unit, values[launch])
    fields = [
        next((described[name] for name in names if name in described), [""] * len(ids))
        for names in HEADING_COLUMNS
    ]
    if not all(fields[0][: len(ids)]):
        raise source.cut_short(header.line_number, "no Function Name follows this ID")
    builder.table.kernels = [launch_heading(*(values[at] for values in fields)) for at in launches]
    return builder.finish(usual_mark=None)


def _name_and_unit(title: str) -> tuple[str, str]:
    name, bracket, unit = title.rpartition(" [")
    return (name, unit[:-1]) if bracket and unit.endswith("]") else (title, "")
