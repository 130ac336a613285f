"""The one table model: columns over rows, rendered as text, for a page, or as CSV."""

import csv
import io
import math
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast
from unicodedata import east_asian_width

from gpufacts._core.estimate import Estimate
from gpufacts._render.text import UNKNOWN, format_estimate, printable, terminal_width

Row = TypeVar("Row")
Whole = TypeVar("Whole")

GAP = "  "
_NARROWEST_TEXT = 14


class Cell(NamedTuple):
    """What a page shows of one column in one row."""

    text: str
    # The number that the column sorts by.
    value: float | None
    css_class: str
    # The text in full, which the page's filter also searches.
    full: str | None


@dataclass(frozen=True, eq=False)
class Column(Generic[Row]):
    """A heading, how to get each row's value, and how to format that value.

    A value is a number, an `Estimate`, a text, or None for the unknown. A column with a `format`
    holds numbers, so it aligns right and sorts by value. A newline in the heading is where a
    terminal breaks it.
    """

    heading: str
    value: Callable[[Row], Any]
    format: Callable[[Any], str] | None = None
    _: KW_ONLY
    # The cell's text, where it says more than its value does, as in "3 to 4" or "1.2x slower".
    text: Callable[[Row], str] | None = None
    # The text for a value of None.
    unknown: str = UNKNOWN
    # Whether a terminal may fold the text to fit its width.
    wraps: bool = False
    # On a page, a "wide" column is hidden on phones, and an "extra" one until it is asked for.
    on_page: Literal["always", "wide", "extra"] = "always"
    css_class: str | Callable[[Row], str] = ""
    full_text: Callable[[Row], str] | None = None

    @property
    def is_numeric(self) -> bool:
        return self.format is not None or self.text is not None

    @property
    def title(self) -> str:
        """The heading on one line."""
        return self.heading.replace("-\n", "-").replace("\n", " ")

    def through(self, part_of: Callable[[Whole], Row]) -> "Column[Whole]":
        """Return this column for another kind of row, from which `part_of` gets its own kind."""
        readers: dict[str, Any] = {
            name: partial(_read_through, reader, part_of)
            for name in ("value", "text", "css_class", "full_text")
            if callable(reader := getattr(self, name))
        }
        return cast("Column[Whole]", replace(self, **readers))

    def text_of(self, row: Row) -> str:
        return self.text(row) if self.text else self.formatted(self.value(row))

    def formatted(self, value: Any) -> str:
        if value is None:
            return self.unknown
        show = self.format or str
        return format_estimate(value, show) if isinstance(value, Estimate) else show(value)

    def cell(self, row: Row) -> Cell:
        value = self.value(row)
        number = value.value if isinstance(value, Estimate) else value
        return Cell(
            text=self.text(row) if self.text else self.formatted(value),
            value=number if self.is_numeric else None,
            css_class=self.css_class if isinstance(self.css_class, str) else self.css_class(row),
            full=self.full_text(row) if self.full_text else None,
        )


def _read_through(read: Callable[[Row], Any], part_of: Callable[[Whole], Row], row: Whole) -> Any:
    return read(part_of(row))


@dataclass(frozen=True)
class Table(Generic[Row]):
    """The macro in table.html draws one on a page."""

    columns: Sequence[Column[Row]]
    rows: Sequence[Row]
    # Fitting a table to a terminal reads each column several times.
    _texts: dict[Column[Row], list[str]] = field(default_factory=dict, compare=False, repr=False)

    def with_columns(self, columns: Sequence[Column[Row]]) -> "Table[Row]":
        return Table(columns, self.rows, self._texts)

    def _texts_of(self, column: Column[Row]) -> list[str]:
        if column not in self._texts:
            self._texts[column] = list(map(column.text_of, self.rows))
        return self._texts[column]

    def without_empty_columns(self) -> "Table[Row]":
        """Drop the columns in which no row has a value."""

        def has_values(column: Column[Row]) -> bool:
            return any(column.value(row) not in (None, "") for row in self.rows)

        return Table(list(filter(has_values, self.columns)), self.rows)

    def text(
        self,
        *,
        above: Callable[[Row], Iterable[str]] = lambda _: (),
        below: Callable[[Row], Iterable[str]] = lambda _: (),
        footer: Mapping[str, str] | None = None,
    ) -> str:
        """Align the table for a terminal. A figure is never cut short.

        `above` and `below` give a row lines that span the table. `footer` is a last row, by
        heading. A table with no rows or no columns has no text.
        """
        columns = self.columns
        lines: list[Sequence[str] | str] = []
        for row, *cells in zip(self.rows, *map(self._texts_of, columns), strict=True):
            lines += [*above(row), cells, *below(row)] if cells else []
        if not lines:
            return ""
        if footer:
            lines.append([footer.get(column.heading, "") for column in columns])
        return align(
            lines,
            headings=[column.heading for column in columns],
            right=[at for at, column in enumerate(columns) if column.is_numeric],
            wrap=[at for at, column in enumerate(columns) if column.wraps],
        )

    def text_width(self, footer: Mapping[str, str] | None = None) -> int:
        """Return the width that the columns take in a terminal, with a gap after each."""
        width = 0
        for column in self.columns:
            texts = [*column.heading.split("\n"), (footer or {}).get(column.heading, "")]
            width += max(map(len, [*texts, *self._texts_of(column)])) + len(GAP)
        return width

    def split_to_fit(self) -> "list[Table[Row]]":
        """Split a wide table into several that fit the terminal, each with its first column."""
        first, *others = self.columns
        parts: list[Table[Row]] = []
        for column in others:
            wider = parts and self.with_columns([*parts[-1].columns, column])
            if wider and wider.text_width() - len(GAP) <= terminal_width():
                parts[-1] = wider
            else:
                parts.append(self.with_columns([first, column]))
        return parts

    def csv(self) -> str:
        """Write the values themselves, unformatted."""
        values = ([column.value(row) for column in self.columns] for row in self.rows)
        return csv_text([[column.title for column in self.columns], *values])


def align(
    rows: Iterable[Sequence[object] | str],
    *,
    headings: Sequence[str] = (),
    right: Collection[int] = (),
    wrap: Collection[int] = (),
) -> str:
    """Lay out cells in columns, as for a list of labels and facts. A text spans all columns.

    The columns in `right` align right, and those in `wrap` fold to fit the terminal.
    """
    body = [printable(row) if isinstance(row, str) else list(map(printable, row)) for row in rows]
    heading_lines = [[printable(line) for line in text.split("\n")] for text in headings]
    widths = [max(map(len, lines)) for lines in heading_lines]
    for row in body:
        if not isinstance(row, str):
            widths += [0] * (len(row) - len(widths))
            widths[: len(row)] = map(max, widths, (len(cell) + _overhang(cell) for cell in row))
    _narrow(widths, [column for column in wrap if column < len(widths)])

    def line_of(texts: Iterable[str]) -> str:
        return GAP.join(
            (text.rjust if column in right else text.ljust)(widths[column] - _overhang(text))
            for column, text in enumerate(texts)
        ).rstrip()

    def lines_of(cells: Iterable[Sequence[str]]) -> Iterable[str]:
        folded = [_folded(cell, width) for cell, width in zip(cells, widths, strict=False)]
        for line in range(max(map(len, folded))):
            yield line_of(cell[line] if line < len(cell) else "" for cell in folded)

    lines: list[str] = []
    if headings:
        pairs = zip(headings, widths, strict=False)
        rules = (("-" if heading else " ") * width for heading, width in pairs)
        lines += [*lines_of(heading_lines), GAP.join(rules).rstrip()]
    for row in body:
        if isinstance(row, str):
            lines.append(row)
        else:
            lines += lines_of([cell] for cell in row) if wrap else [line_of(row)]
    return "\n".join(lines)


def _overhang(text: str) -> int:
    """East Asian characters take two columns each."""
    return 0 if text.isascii() else sum(east_asian_width(char) in "WF" for char in text)


def _narrow(widths: list[int], foldable: Sequence[int]) -> None:
    excess = sum(widths) + len(GAP) * (len(widths) - 1) - terminal_width()
    while excess > 0 and foldable:
        widest = max(foldable, key=widths.__getitem__)
        step = min(max(excess // 2 // len(foldable), 1), widths[widest] - _NARROWEST_TEXT)
        if step <= 0:
            return
        widths[widest] -= step
        excess -= step


def _folded(lines: Sequence[str], width: int) -> list[str]:
    return [
        part
        for line in lines
        for part in ([line] if len(line) <= width else textwrap.wrap(line, width))
    ]


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Write CSV with empty cells for the unknown, in which no text is a spreadsheet formula."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    return out.getvalue()


def _csv_cell(cell: object) -> object:
    if isinstance(cell, float) and not math.isfinite(cell):
        return None
    if isinstance(cell, str):
        text = printable(cell)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return cell
