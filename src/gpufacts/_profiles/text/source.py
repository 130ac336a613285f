"""A text file or pipe, streamed as numbered lines, header rows and rows of cells."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._core.files import text_encoding, unzipped

MAX_LINE_MB = 16
_CHUNK = 1 << 18
_PROGRESS_STEP = 10**7
_ROW_START = re.compile(r'["\d]')

Progress = Callable[[str], None]

TableForm = Literal["long", "wide", "gui", "counters", "trace", "summary", "table"]

# The rows of a table, as their line numbers and cells.
Rows = Iterator[tuple[int, list[str]]]

SEPARATORS = ",;\t|"
KERNEL_NAME = ("kernel name", "demangled name", "function name")
# A profiler's table is of the first form whose columns it has.
_FORMS: tuple[tuple[TableForm, set[str]], ...] = (
    ("long", {"kernel name", "metric name", "metric unit", "metric value"}),
    ("long", {"kernel name", "metric name", "metric unit", "average"}),
    ("counters", {"kernel", "invocations", "metric name", "avg"}),
    ("counters", {"kernel", "invocations", "event name", "avg"}),
    ("trace", {"start", "duration", "name", "device"}),
    ("trace", {"device", "context", "stream", "kernel"}),
    ("summary", {"time(%)", "calls", "avg", "name"}),
    *(("wide", {"id", name}) for name in KERNEL_NAME),
)
_MAY_BE_HEADER = re.compile(
    r'\W*(id|process id|device|kernel name|type|time\(%\)|start|domain)\s*"?\s*[,;\t|]', re.I
)
_NCU_HEADER_START = '"ID","Process ID"'


class ProfileText:
    """The lines of one file, which its tables take in turn."""

    def __init__(self, name: str, file: io.BufferedReader, progress: Progress | None) -> None:
        self.name = name
        self._unread = self._chunks(file, progress)
        self._buffer: list[str] = []
        self._position = self._lines_dropped = 0
        self.lines: Iterator[tuple[int, str]] = iter(self._next_line, None)
        # Set once the last line is in hand, if it has no line end.
        self.open_line: tuple[int, str] | None = None
        self.profiler_errors: list[str] = []
        # After a profiler's messages, a plain table is only the program's output.
        self.saw_profiler = False
        # nvprof ends a process's results by listing its kernels again for each NVTX range.
        self.is_in_nvtx_result = False
        # The process whose results nvprof is listing.
        self.nvprof_process = ""

    def put_back(self) -> None:
        """Make the line just taken the next one."""
        self._position -= 1

    def lines_starting(self, prefix: str, likely_length: int) -> list[str]:
        """The line just taken and those after it, up to the last that starts with `prefix`.

        If the line at `likely_length` starts so, the lines before it are not checked.
        """
        if len(self._buffer) - self._position < likely_length:
            self._refill()
        lines, start = self._buffer, self._position - 1
        end = start + likely_length
        if not (end <= len(lines) and lines[end - 1].startswith(prefix)):
            end = start + 1
        while end < len(lines) and lines[end].startswith(prefix):
            end += 1
        return lines[start:end]

    def lines_ahead(self, most: int) -> tuple[int, list[str]]:
        """The number of the next line, and some lines from there on. They are not taken."""
        start = self._position
        return self._lines_dropped + start + 1, self._buffer[start : start + most]

    def pass_over(self, line_count: int) -> None:
        self._position += line_count

    def _next_line(self) -> tuple[int, str] | None:
        if self._position == len(self._buffer):
            self._refill()
            if self._position == len(self._buffer):
                return None
        self._position += 1
        return self._lines_dropped + self._position, self._buffer[self._position - 1]

    def _refill(self) -> None:
        dropped = max(self._position - 1, 0)
        self._buffer = self._buffer[dropped:] + next(self._unread, [])
        self._position -= dropped
        self._lines_dropped += dropped

    def error(self, line_number: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line_number}: {problem}")

    def cut_short(self, line_number: int, what: str = "the row is incomplete") -> InputError:
        return self.error(
            line_number, f"{what}, so the file is truncated or damaged. Copy or export it again."
        )

    def cells(self, line_number: int, line: str, separator: str) -> list[str]:
        if line.startswith('"') and line.endswith('"'):
            # Profilers quote every cell, and splitting is several times faster than parsing.
            cells = line[1:-1].split(f'"{separator}"')
            if line.count('"') == 2 * len(cells):
                return cells
        return self._parsed(line_number, [line], separator)

    def cells_over_lines(self, line_number: int, line: str, separator: str) -> list[str]:
        """A row's cells, taking further lines while a quoted cell stays open."""
        more = (f"\n{text}" for _, text in self.lines)
        return self._parsed(line_number, chain([line], more), separator)

    def _parsed(self, line_number: int, lines: Iterable[str], separator: str) -> list[str]:
        try:
            parsed = next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
        except csv.Error as error:
            raise self.error(line_number, f"not readable as CSV ({error}).") from error
        return list(map(str.strip, parsed))

    def skip(self, line_number: int, line: str, cell_count: int = 0) -> None:
        """Pass over program output, but refuse a row that was cut short."""
        is_open = self.open_line is not None and self.open_line[0] == line_number
        if _ROW_START.match(line) and (cell_count > 3 or (cell_count and is_open)):
            raise self.cut_short(line_number)
        self.saw_profiler |= line.startswith("==PROF==") or "== NVPROF is" in line
        if line.endswith(" result:"):
            self.is_in_nvtx_result = line.endswith("NVTX result:")
            self.nvprof_process = line.strip(' "=').partition("=")[0]
        if "==ERROR==" in line and len(self.profiler_errors) < 3:
            self.profiler_errors.append(line.partition("==ERROR==")[2].strip()[:300])

    def _chunks(self, file: io.BufferedReader, progress: Progress | None) -> Iterator[list[str]]:
        packed, file = file, unzipped(file)
        is_plain_file = file is packed and os.path.isfile(self.name)
        size_mb = os.path.getsize(self.name) // 10**6 if is_plain_file else 0
        text = io.TextIOWrapper(file, text_encoding(file.peek(4)[:4]), errors="replace")
        line_count = done = 0
        try:
            while chunk := text.read(_CHUNK):
                if not line_count and chunk[:1024].count("\0") > 2:
                    raise InputError(
                        f"{self.name} is a binary file, not a profile in text or .ncu-rep form. "
                        "Unpack an archive first, or save a spreadsheet as CSV."
                    )
                rest = text.readline(MAX_LINE_MB * 10**6)
                # Text that was copied from a web page has no-break spaces.
                lines = (chunk + rest).replace("\N{NO-BREAK SPACE}", " ").split("\n")
                if len(rest) == MAX_LINE_MB * 10**6:
                    problem = f"longer than the limit of {MAX_LINE_MB} MB."
                    raise self.error(line_count + len(lines), problem)
                if lines[-1]:
                    self.open_line = line_count + len(lines), lines[-1]
                else:
                    lines.pop()
                line_count += len(lines)
                before, done = done, done + len(chunk) + len(rest)
                if progress and before // _PROGRESS_STEP != done // _PROGRESS_STEP:
                    whole = f" of {size_mb}" if size_mb else ""
                    progress(f"Reading {done // 10**6}{whole} MB: {os.path.basename(self.name)}")
                yield lines
        finally:
            # The file belongs to the caller, who may have closed it after an error.
            if file.raw is not None and not file.closed:
                text.detach()


class TableHeader(NamedTuple):
    form: TableForm
    line_number: int
    separator: str
    # A profiler's headings are in lower case here.
    columns: list[str]
    # Whether the headings are in quotes, as a profiler writes them and a spreadsheet does not.
    is_quoted: bool = False

    @property
    def usual_mark(self) -> str | None:
        """Commas between the cells go with a decimal point."""
        return "." if self.separator == "," else None

    def find(self, *names: str) -> int | None:
        """The position of the first of these columns that the table has."""
        return next((self.columns.index(name) for name in names if name in self.columns), None)

    def at(self, *names: str) -> int:
        """The same as `find`, for a column that every table of this form has."""
        return next(self.columns.index(name) for name in names if name in self.columns)


def profiler_header(source: ProfileText, line_number: int, line: str) -> TableHeader | None:
    # A program's last words may lack a line end, and so precede the header.
    line = line[max(line.find(_NCU_HEADER_START), 0) :].lstrip("\ufeff")
    for separator in SEPARATORS:
        if separator not in line:
            continue
        columns = [cell.strip().lower() for cell in source.cells(line_number, line, separator)]
        form = _form(columns)
        if form:
            while not columns[-1]:
                columns.pop()
            return TableHeader(
                form=form,
                line_number=line_number,
                separator=separator,
                columns=columns,
                is_quoted=line.startswith('"'),
            )
    return None


def _form(columns: list[str]) -> TableForm | None:
    if len(columns) > 1 and columns[0] == "id" and columns[1].isdecimal():
        return "gui"
    present = set(columns)
    form = next((form for form, needed in _FORMS if needed <= present), None)
    if form == "wide" and not any("__" in column or "[" in column for column in columns):
        return None
    return form


def ends_table(source: ProfileText, line_number: int, line: str) -> bool:
    """Whether another table starts here. If so, the line is kept for its reader."""
    if _MAY_BE_HEADER.match(line) and profiler_header(source, line_number, line):
        source.put_back()
        return True
    return False


def csv_rows(source: ProfileText, header: TableHeader) -> Rows:
    """The rows that fill the header's columns, up to the next header."""
    width = len(header.columns)
    for line_number, line in source.lines:
        if ends_table(source, line_number, line):
            return
        cells = source.cells(line_number, line, header.separator)
        if len(cells) < width or line.startswith(("==", '"==')):
            source.skip(line_number, line, len(cells))
        elif line.startswith(',"') and header.columns[0] == "device":
            raise source.cut_short(line_number, "the row has lost its first cell")
        elif any(cells):
            yield line_number, cells
