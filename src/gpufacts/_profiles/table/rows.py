"""A plain table of name, FLOPs, bytes and seconds, from a file or from Python."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._core.peaks import precision_name
from gpufacts._profiles.launch import UNSPECIFIED, Launch, Profile
from gpufacts._profiles.table.headings import (
    LEVEL_OF,
    REQUIRED,
    UNITS,
    TableColumn,
    header_problem,
    table_columns,
    table_header,
)
from gpufacts._profiles.text.numbers import NumberError, NumberReader, is_empty, unit_scale
from gpufacts._profiles.text.source import ProfileText, TableHeader

_Figures = Mapping[str, float]

# A kernel may also have one of these words in its name, as all-reduce does.
_MAY_BE_TOTAL = re.compile(
    r"\b(?:(?:sub)?totals?|totale|sum|summe|somme|gesamt|overall|all|合计|总计)\b", re.I
)
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?", re.I)
_AVERAGE = re.compile(r"(?:average|avg|mean)[.:]?", re.I)
# Such a row may be rounded to three digits.
_TOLERANCE = 0.005

_VALUE_AND_UNIT = re.compile(r"(.*\d)\s*[(\[]?([^\W\d]+)[)\]]?")
# The line under a header, in Markdown or as tabulate draws it.
_RULE = re.compile(r"[|:+ ]*[-=][-=|:+ ]*")


def summary_rows(
    names: Sequence[str], figures: Sequence[_Figures], error_at: Callable[[int, str], Exception]
) -> dict[int, str]:
    """The position of each such row, and whether it is a "sum" or a "mean".

    A row must be named as one, and must match the others in every column that it fills.
    """
    totals = {at for at, name in enumerate(names) if _TOTAL.fullmatch(name)}
    averages = {at for at, name in enumerate(names) if _AVERAGE.fullmatch(name)}
    kernels = set(range(len(names))) - totals
    kinds = {}
    if len(others := kernels - averages) > 1:
        means = {key: n / len(others) for key, n in _sums(figures[at] for at in others).items()}
        kinds = {at: "mean" for at in averages if all(_matches(figures[at], means))}
    kernels -= kinds.keys()
    whole = _sums(figures[at] for at in kernels)
    for at, (name, given) in enumerate(zip(names, figures, strict=True)):
        if given and at in totals:
            # A subtotal sums the rows since the total before it.
            section = takewhile(kernels.__contains__, range(at - 1, -1, -1))
            matches = _matches(given, whole)
            if all(matches) or all(_matches(given, _sums(figures[row] for row in section))):
                kinds[at] = "sum"
            elif len(kernels) > 1 and (any(matches) or len(given) == 1):
                raise error_at(
                    at,
                    f"{name!r} is not the sum of the other rows in every column, so it may be a "
                    "total or a kernel. Delete the row, or rename it.",
                )
        elif given and len(kernels) > 2 and _is_named_as_sum(names, at):
            rest = {key: whole[key] - value for key, value in given.items()}
            if all(_matches(given, rest)):
                kinds[at] = "sum"
    return dict(sorted(kinds.items()))


def _is_named_as_sum(names: Sequence[str], at: int) -> bool:
    # Summing a data frame joins its names.
    is_joined = at == len(names) - 1 and names[at] == "".join(names[:at])
    return is_joined or bool(_MAY_BE_TOTAL.search(names[at]))


def _sums(figures: Iterable[_Figures]) -> dict[str, float]:
    listed = list(figures)
    return {name: sum(row.get(name, 0) for row in listed) for name in UNITS}


def _matches(figures: _Figures, expected: _Figures) -> list[bool]:
    return [math.isclose(n, expected[name], rel_tol=_TOLERANCE) for name, n in figures.items()]


class _Row(NamedTuple):
    # How a message names the row: "runs.csv, line 3" or "Row 2".
    place: str
    columns: Mapping[str, TableColumn]
    cells: Sequence[str]

    def cell(self, column: str) -> str:
        return self.cells[self.columns[column].position] if column in self.columns else ""

    def error(self, problem: object) -> InputError:
        return InputError(f"{self.place}: {problem}")


def read_table(source: ProfileText, header: TableHeader) -> Profile:
    """The table under this header, which takes the rest of the file."""
    return _profile(list(_rows_of_file(source, header)), header.usual_mark)


def launches_from_rows(rows: Iterable[Mapping[str, Any]]) -> Profile:
    """Launches from mappings with name, flops, bytes, seconds and, if known, precision."""
    return _profile([_row_of_mapping(f"Row {n}", row) for n, row in enumerate(rows, 1)], ".")


def _rows_of_file(source: ProfileText, header: TableHeader) -> Iterator[_Row]:
    columns = table_columns(f"{source.name}, line {header.line_number}", header.columns)
    is_markdown = False
    for line_number, line in source.lines:
        place = f"{source.name}, line {line_number}"
        if (again := table_header(source, line_number, line)) and not header_problem(again.columns):
            # Tables that were pasted together may differ in their units or their order.
            header, columns = again, table_columns(place, again.columns)
        elif _RULE.fullmatch(line):
            is_markdown = header.separator == "|"
        elif ("|" in line or not is_markdown) and not line.startswith("```"):
            cells = source.cells_over_lines(line_number, line.strip(" "), header.separator)
            cells = [cell.strip("*`") for cell in cells] if is_markdown else cells
            # Only a separator that marks empty cells lets the last ones be left off.
            can_be_short = not is_markdown and header.separator != " "
            last = max(columns[name].position for name in REQUIRED)
            is_short = len(cells) <= (last if can_be_short else len(header.columns) - 1)
            if not any(cells) or (is_short and line.startswith("#")):
                continue
            if is_short or any(cells[len(header.columns) :]):
                raise InputError(
                    f"{place}: the row has {len(cells)} cells but the header has "
                    f"{len(header.columns)}. Complete it, and put any cell that contains "
                    f"{header.separator!r} in double quotes."
                )
            yield _Row(place, columns, cells + [""] * (len(header.columns) - len(cells)))


def _row_of_mapping(place: str, row: object) -> _Row:
    if not isinstance(row, Mapping):
        kind = type(row).__name__
        raise InputError(f"{place}: give a mapping with {', '.join(REQUIRED)}, not {kind}.")
    titles = list(map(str, row))
    if problem := header_problem(titles):
        raise InputError(f"{place}: {problem} None stands for unknown.")
    columns, values = table_columns(place, titles), list(row.values())
    cells = [""] * len(values)
    for name, column in columns.items():
        cells[column.position] = _text(values[column.position], is_figure=name in UNITS)
    return _Row(place, columns, cells)


def _text(value: Any, *, is_figure: bool) -> str:
    """A Python value as a file would hold it. A data frame has NaN or NA for an empty cell."""
    if isinstance(value, str):
        return value
    if value is None or str(value) in ("nan", "<NA>"):
        return ""
    if not is_figure or str(value).endswith("seconds"):
        # NumPy's timedelta would lose its unit as a float.
        return str(value)
    try:
        # The exponent keeps 1.234 from being taken for a thousand beside a decimal comma.
        return f"{float(value):z.17e}"
    except (TypeError, ValueError, OverflowError):
        return str(value)


def _profile(rows: Sequence[_Row], usual_mark: str | None) -> Profile:
    figures = _figures(rows, usual_mark)
    names = [row.cell("name") for row in rows]
    dropped = summary_rows(names, figures, lambda at, problem: rows[at].error(problem))
    return Profile(
        launches=tuple(
            _launch(row, figures[at]) for at, row in enumerate(rows) if at not in dropped
        ),
        notes=tuple(
            f"{rows[at].place}: {names[at][:40]!r} is the {kind} of other rows, so it is left out."
            for at, kind in dropped.items()
        ),
    )


def _figures(rows: Sequence[_Row], usual_mark: str | None) -> list[dict[str, float]]:
    """The figures that each row gives, in base units."""
    figures: list[dict[str, float]] = [{} for _ in rows]
    cells = {name: [_number_and_scale(row, name) for row in rows] for name in UNITS if rows}
    try:
        texts = ([text for text, _ in column] for column in cells.values())
        numbers = NumberReader(texts, usual_mark=usual_mark)
        for index, (name, column) in enumerate(cells.items()):
            for row, value, (_, scale) in zip(figures, numbers.column(index), column, strict=True):
                if not math.isnan(value):
                    row[name] = value * scale
    except NumberError as error:
        name, at = next(
            (name, at)
            for name, column in cells.items()
            for at, (text, _) in enumerate(column)
            if text == error.text
        )
        raise rows[at].error(f"under {rows[at].columns[name].title}, {error}") from error
    return figures


def _number_and_scale(row: _Row, name: str) -> tuple[str, float]:
    """A cell's number, as text, and the size of its unit."""
    cell = row.cell(name).strip().replace("\n", r"\n")
    if is_empty(cell):
        return "", 1
    _, title, unit = row.columns[name]
    written = _VALUE_AND_UNIT.fullmatch(cell) if not cell[-1].isdigit() else None
    if written and re.fullmatch(UNITS[name], written[2].lower()):
        if unit_scale(unit) not in (1, unit_scale(written[2])):
            raise row.error(
                f"{cell[:40]!r} has a different unit from its heading, {title!r}. Give only one."
            )
        cell, unit = written[1], written[2]
    elif name == "seconds" and not unit:
        raise row.error(
            f"{cell[:40]!r} under {title!r} has no unit. Name the column seconds or time_ms."
        )
    if "(" in cell or "{" in cell:
        raise row.error(f"under {title}, {cell[:40]!r} is not a number in a known unit.")
    return cell, unit_scale(unit) or 1


def _launch(row: _Row, figures: Mapping[str, float]) -> Launch:
    if not row.cell("name").strip():
        raise row.error("the name is empty.")
    if figures.get("seconds") == 0:
        raise row.error("seconds must be above 0. Leave it empty if it is unknown.")
    written = row.cell("precision")
    try:
        precision = UNSPECIFIED if is_empty(written) else precision_name(written)
    except InputError as error:
        raise row.error(error) from error
    return Launch(
        name=row.cell("name"),
        duration_s=figures.get("seconds"),
        flops={precision: figures["flops"]} if "flops" in figures else {},
        bytes={level: figures[name] for name, level in LEVEL_OF.items() if name in figures},
    )
