"""`nvidia-smi --query-gpu=... --format=csv`, also as a spreadsheet saves it again."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice

from gpufacts._core.errors import InputError
from gpufacts._machine.smi.printed import (
    CLOCK_REASONS,
    PCI_ADDRESS,
    QUERIES,
    SAVE_ADVICE,
    PrintedGpu,
    cut_short,
    letters_of,
)
from gpufacts._machine.smi.replies import ECC_COLUMNS

MOST_ROWS = 200_000
# A header with every column that there is takes about 8,000 characters.
_LONGEST_LINE = 50_000
_MOST_LINES_ABOVE_THE_HEADER = 50
_SEPARATORS = ",;\t|"
_COLUMNS = {
    *(path for query in QUERIES for path in query.smi if "/" not in path),
    *ECC_COLUMNS,
    *("index", "driver_version", "memory.used", "timestamp", "utilization.gpu"),
    *(
        f"clocks_{word}_reasons.{reason}"
        for word in ("event", "throttle")
        for reason in ("active", *CLOCK_REASONS)
    ),
} - {"id"}
# A spreadsheet's "Memory Total" is memory.total.
_BY_LETTERS = {
    **{letters_of(column): column for column in _COLUMNS},
    **dict.fromkeys(("host", "hostname", "node", "nodename", "machine", "server"), "host"),
    "gpuname": "name",
    "gpubusid": "pci.bus_id",
}
_HEADING = re.compile(r"([^\[(]*)(?:[\[(](.*)[\])])?\s*")
# The columns that stay the same while a GPU runs.
_FIXED_COLUMN = re.compile(
    r"host|run|name|serial|count|compute_cap|memory\.(total|reserved)|pci\..*|inforom\..*"
    r"|.*(uuid|version|mode|[._ ]limit|max).*"
)
# With no header, only these cells say what they are.
_SELF_EVIDENT = {
    "name": r"(?i)(?:(?:NVIDIA|GeForce|Tesla|Quadro|GRID|TITAN|Orin) (?!.*\.$)|A100-)"
    r"[\w .()+/-]{1,60}|Graphics Device",
    "uuid": r"(?i)GPU-[0-9a-f-]{36}",
    "pci.bus_id": PCI_ADDRESS,
    "driver_version": r"[3-9]\d\d\.\d\d\d?\.\d\d",
    "timestamp": r"\d{4}/\d\d/\d\d [\d:.]{8,12}",
}
# In equal rows, these are the total memory, the compute capability or the driver, and no samples.
_FIXED_CELL = re.compile(r"\d{4,6}( MiB)?|\d\d?\.\d|\d{3}\.\d\d")
# A pasted command line names columns too, and a Markdown table has a rule under its header.
_NOT_A_ROW = re.compile(rf"\s*[#$`]|.*--query|[{_SEPARATORS}\s\":-]*$")

_NO_HEADER = (
    "The CSV has no header (noheader), so its numeric columns are unknown and were skipped."
)

_Line = tuple[int, str]


def read_csv(text: str, name: str) -> list[PrintedGpu]:
    """No GPUs if the text is not such a CSV."""
    lines = _lines(text, name)
    top = list(islice(lines, _MOST_LINES_ABOVE_THE_HEADER))
    try:
        for at, (_, line) in enumerate(top):
            separator = max(_SEPARATORS, key=line.count)
            headings = _cells(line, separator)
            if _is_header(headings, top[at + 1 :]):
                rows = _rows(headings, chain(top[at + 1 :], lines), separator, name)
                if not text.endswith("\n"):
                    _refuse_a_cut_cell(rows, headings, name)
                return _gpus(rows, headings)
        return _without_header(chain(top, lines), name)
    except csv.Error as error:
        raise InputError(f"{name} cannot be read as CSV: {error}. {SAVE_ADVICE}") from error


def _lines(text: str, name: str) -> Iterator[_Line]:
    rows = 0
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip() and not _NOT_A_ROW.match(line := line[:_LONGEST_LINE]):
            if (rows := rows + 1) > MOST_ROWS:
                raise InputError(f"{name} is over the limit of {MOST_ROWS:,} rows.")
            yield number, line


def _cells(line: str, separator: str) -> list[str]:
    (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def _column_and_unit(heading: str) -> tuple[str, str]:
    match = _HEADING.fullmatch(heading)
    column, unit = match.groups("") if match else (heading, "")
    return _BY_LETTERS.get(letters_of(column), column.strip().lower()), unit


def _is_header(headings: list[str], below: list[_Line]) -> bool:
    known = _COLUMNS.intersection(_column_and_unit(heading)[0] for heading in headings)
    if not known <= {"name", "index", "timestamp"}:
        return True
    # Any table can have these columns, so then a GPU's name must stand under them.
    cells = (cell for _, line in below for cell in re.split(f'[{_SEPARATORS}"]', line))
    return bool(known) and any(re.fullmatch(_SELF_EVIDENT["name"], c.strip()) for c in cells)


def _rows(
    headings: list[str], lines: Iterator[_Line], separator: str, name: str
) -> list[list[str]]:
    rows: list[list[str]] = []
    width = max(place for place, heading in enumerate(headings, 1) if heading)
    for number, line in lines:
        cells = _cells(line, separator)
        if cells == headings:
            # Appending a second run repeats the header. An empty row keeps its place.
            rows.append([])
        elif len(cells) < width or any(cells[len(headings) :]):
            raise InputError(
                f"{name} is cut short or damaged: line {number} has {len(cells)} columns, and the "
                f"header has {width}. {SAVE_ADVICE}"
            )
        else:
            rows.append(cells)
    if not any(rows):
        raise cut_short(name, "after its header")
    return rows


def _gpus(rows: list[list[str]], headings: list[str]) -> list[PrintedGpu]:
    columns = [(at, *_column_and_unit(heading)) for at, heading in enumerate(headings) if heading]
    is_changing = not all(_FIXED_COLUMN.fullmatch(column) for _, column, _ in columns)
    gpus, run = [], 0
    for cells in rows:
        if not cells:
            run += 1
            continue
        values = {"run": str(run)}
        for at, column, unit in columns:
            # nvidia-smi has a hostname column of its own, which is mostly [N/A].
            if (cell := cells[at]) and not (column == "host" and "N/A" in cell):
                values[column] = f"{cell} {unit}" if unit and cell[-1].isdigit() else cell
        gpus.append(PrintedGpu(values, has_changing_values=is_changing))
    return gpus


def _refuse_a_cut_cell(rows: list[list[str]], headings: list[str], name: str) -> None:
    """nvidia-smi prints units in all cells or in none."""
    units = [_column_and_unit(heading)[1] for heading in headings]
    pairs = [pair for row in rows[-2:] for pair in zip(row, units, strict=False)]
    last, unit = pairs[-1] if pairs else ("", "")
    has_units = any(cell.endswith(cell_unit) for cell, cell_unit in pairs if cell_unit)
    if unit and has_units and last[-1:] in "0123456789.":
        raise cut_short(name, "at its end")


def _without_header(lines: Iterator[_Line], name: str) -> list[PrintedGpu]:
    gpus = []
    unexplained: list[tuple[str, ...]] = []
    for _, line in lines:
        cells = _cells(line, max(_SEPARATORS, key=line.count))
        values = {
            column: cell
            for cell in cells
            for column, pattern in _SELF_EVIDENT.items()
            if re.fullmatch(pattern, cell)
        }
        if "name" not in values:
            return []
        unexplained.append(tuple(cell for cell in cells if cell not in values.values()))
        gpus.append(PrintedGpu(values, gap=_NO_HEADER if unexplained[-1] else None))
    firsts = [cells[0] for cells in unexplained if cells]
    if firsts == list(map(str, range(len(gpus)))):
        # They start with their index, so each row is a GPU.
        return gpus
    if len(set(firsts)) > 1 and all(cell[:1].isalpha() for cell in firsts):
        raise InputError(
            f"{name} has no header, so its rows may be GPUs of one machine, or of several. Add the "
            "header line, or save it without noheader."
        )
    is_fixed = len(set(unexplained)) == 1 and all(map(_FIXED_CELL.fullmatch, unexplained[0]))
    for gpu in gpus:
        gpu.has_changing_values = not is_fixed
    return gpus
