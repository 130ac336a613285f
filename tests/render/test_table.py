"""One table, as text, as a page's cells and as CSV."""

import csv
import io
from operator import itemgetter

from hypothesis import given
from hypothesis import strategies as st

from gpufacts._core.estimate import between
from gpufacts._render.table import Column, Table
from gpufacts._render.text import duration

COLUMNS = [Column("Name", itemgetter(0), wraps=True), Column("Time", itemgetter(1), duration)]
ROWS = st.lists(st.tuples(st.text(max_size=200), st.floats(1e-9, 1e3)), min_size=1, max_size=6)


def test_numbers_align_right_and_sort_by_value_whatever_their_unit():
    table = Table(COLUMNS, [("a", 0.9e-3), ("bb", between(None, 2e-3)), ("c", None)])
    assert table.text().splitlines() == [
        "Name    Time",
        "----  ------",
        "a     900 us",
        "bb     <2 ms",
        "c          ?",
    ]
    assert [COLUMNS[1].cell(row).value for row in table.rows] == [0.9e-3, 2e-3, None]


@given(ROWS)
def test_any_names_stay_text_and_cut_no_figure(rows):
    text = Table(COLUMNS, rows).text()
    assert all(line.isprintable() for line in text.split("\n"))
    assert all(duration(seconds) in text for _, seconds in rows)


@given(ROWS)
def test_csv_holds_the_values_and_no_formula(rows):
    heading, *read = csv.reader(io.StringIO(Table(COLUMNS, rows).csv()))
    assert heading == ["Name", "Time"]
    assert [float(seconds) for _, seconds in read] == [seconds for _, seconds in rows]
    assert not any(name.lstrip().startswith(("=", "+", "-", "@")) for name, _ in read)
