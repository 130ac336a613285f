"""Reads profiles: finds each table in a file, and hands it to its reader."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath, opened
from gpufacts._profiles.counters.columns import MetricTable, add_totals
from gpufacts._profiles.counters.formulas import figures_of
from gpufacts._profiles.counters.join import device_of, joined, several_devices_note
from gpufacts._profiles.launch import Launch, Profile
from gpufacts._profiles.ncu.details_csv import read_long
from gpufacts._profiles.ncu.raw_csv import read_gui, read_wide
from gpufacts._profiles.ncu.report import is_report, read_report
from gpufacts._profiles.ncu.text import NcuTextReader
from gpufacts._profiles.nvprof import read_counters, read_summary, read_trace, text_table
from gpufacts._profiles.table.headings import REQUIRED, header_problem, table_header
from gpufacts._profiles.table.rows import read_table
from gpufacts._profiles.text.source import (
    ProfileText,
    Progress,
    Rows,
    TableForm,
    TableHeader,
    csv_rows,
    profiler_header,
)

MAX_LINES_BEFORE_TABLE = 5_000_000
_LINES_DIAGNOSED = 10_000
_READERS: dict[TableForm, Callable[[ProfileText, TableHeader, Rows], MetricTable]] = {
    # This one takes its lines in bulk, and not as rows.
    "long": lambda source, header, _: read_long(source, header),
    "wide": read_wide,
    "gui": read_gui,
    "counters": read_counters,
    "summary": read_summary,
    "trace": read_trace,
}
_STARTS_WITH_ID = re.compile(r"\W*id\W")
# What a file with no table may be instead, by a line in it.
_NEAR_MISSES = {
    r'^"(Address|Launch Attribute|Line No)",': (
        "is ncu's source or session page. Export it with --page raw."
    ),
    r"Total Time \(ns\)|Start \(ns\)": (
        "is an Nsight Systems report, which has no FLOP or byte counts. To collect them, run: "
        "gpufacts profile -- COMMAND"
    ),
    r'^"ID","Process ID"|^"Device","Kernel"': (
        "has a header that is truncated or lacks a column. Copy or export it again."
    ),
    r"^\s*Section: |Metric Name\s+Metric Unit|^\s*Duration\s+\w+\s+\d": (
        "is ncu's text output, but has no table of known metrics whose columns line up under its "
        "dashes. Copy it again, whole and with its spaces, or run ncu with --csv."
    ),
    r"Device +Context +Stream +Kernel": (
        "is nvprof's per-launch text output, which truncates kernel names. Run nvprof again "
        "with --csv."
    ),
    r"Time\(%\) +Time +Calls|Invocations +(Metric|Event)|Start +Duration": (
        "is nvprof's text output, but its header is cut or wrapped. Copy it again, or run nvprof "
        "with --csv."
    ),
    r"No kernels were profiled": (
        "says that no kernels were profiled. Check that the program launches one, and that the "
        "filters match it."
    ),
    r"==PROF== Report:": "holds only ncu's messages. Pass the .ncu-rep file that they name.",
}

_FEW_LAUNCHES = 1000


class FileContents(NamedTuple):
    tables: list[MetricTable]
    # The launches of a plain table, which need no formulas.
    plain_rows: list[Launch]
    notes: list[str]


def scan_text(source: ProfileText) -> FileContents:
    """Every table in a file. The lines between them are passed over."""
    tables: list[MetricTable] = []
    rows: list[Launch] = []
    notes: list[str] = []
    ncu_text = NcuTextReader(source)
    problem = None
    first_lines = []
    for line_number, line in source.lines:
        if line_number <= _LINES_DIAGNOSED and not line.startswith("==PROF== Prof"):
            first_lines.append(line[:200])
        if ncu_text.take(line_number, line):
            continue
        if line_number > MAX_LINES_BEFORE_TABLE and not (tables or ncu_text.has_launches):
            raise source.error(
                line_number,
                "no table was found up to this line. Remove the program's output from the file.",
            )
        if table := _profiler_table(source, line_number, line):
            tables += [table] if table.kernels else []
            problem = source.error(line_number, "no kernel follows this header. Export it again.")
        elif source.saw_profiler or not (header := table_header(source, line_number, line)):
            source.skip(line_number, line)
        elif lacking := header_problem(header.columns):
            problem = source.error(line_number, lacking)
        else:
            plain = read_table(source, header)
            rows += plain.launches
            notes += plain.notes
            problem = source.error(line_number, "no row follows this header.")
    tables += ncu_text.tables()
    errors = " ".join(error.rstrip(".") + "." for error in source.profiler_errors)
    if not (tables or rows):
        if errors:
            raise InputError(f"{source.name} has no launches, because ncu failed: {errors}")
        raise problem or _not_a_profile(source.name, first_lines)
    if errors:
        notes.append(f"ncu reported errors in {source.name}: {errors}")
    return FileContents(tables, rows, notes + _check_ending(source))


def _profiler_table(source: ProfileText, line_number: int, line: str) -> MetricTable | None:
    """The table that this line heads, if it is a profiler's CSV or nvprof's text."""
    # This quick test spares most of a program's output the parsing below.
    text = line.lower()
    if not (
        "name" in text
        or "kernel" in text
        or "gpu activities" in text
        or _STARTS_WITH_ID.match(text)
    ):
        return None
    if header := profiler_header(source, line_number, line):
        return _READERS[header.form](source, header, csv_rows(source, header))
    if header_and_rows := text_table(source, line_number, line):
        header, rows = header_and_rows
        return _READERS[header.form](source, header, rows)
    return None


def _not_a_profile(name: str, lines: list[str]) -> InputError:
    for pattern, problem in _NEAR_MISSES.items():
        if any(map(re.compile(pattern).search, lines)):
            return InputError(f"{name} {problem}")
    return InputError(
        f"{name} is not a profile: it has no table from ncu or nvprof, and no table with the "
        f"columns {', '.join(REQUIRED)}. To make one: gpufacts profile -- COMMAND"
    )


def _check_ending(source: ProfileText) -> list[str]:
    if source.open_line is None:
        return []
    line_number, line = source.open_line
    if line.count('"') % 2 and re.search(r'(^|[,;\t|])"[^"]*$', line):
        raise source.cut_short(line_number)
    if re.search(r"[,;\t|][\d.eE+-]+$", line[-40:]):
        return [
            f"The last line of {source.name} has no line ending. If the file was cut "
            "short, its last number may be too."
        ]
    return []


def read_profile(
    paths: Sequence[StrPath], *, progress: Progress | None = None, average: bool = False
) -> Profile:
    """The launches in the files of one run. `-` is standard input.

    `average` is for callers who will sum by kernel: in a long profile, like launches then come
    as one `Launch` with a count, which saves most of the time and memory after reading. And an
    average in one file may then stand for each launch in another.
    """
    if not paths:
        raise InputError("Give at least one profile.")
    names = dict.fromkeys(os.fspath(path) for path in paths)
    files = [_read_file(name, progress) for name in names]
    tables = [table for file in files for table in file.tables]
    plain_rows = tuple(row for file in files for row in file.plain_rows)
    notes = [note for file in files for note in file.notes]
    kinds = {table.profiler for table in tables} | ({"table"} if plain_rows else set())
    if len(kinds) > 1:
        raise InputError(
            f"The files are of different kinds ({' and '.join(sorted(kinds))}), so they are not "
            "one run. Pass them one at a time."
        )
    if plain_rows:
        return Profile(launches=plain_rows, notes=tuple(notes))
    return _from_counters(tables, notes, average=average)


def _read_file(path: str, progress: Progress | None) -> FileContents:
    name = "standard input" if path == "-" else path
    with opened(path) as file:
        if is_report(name, file):
            return FileContents(tables=[read_report(name, file, progress)], plain_rows=[], notes=[])
        return scan_text(ProfileText(name, file, progress))


def _from_counters(tables: list[MetricTable], file_notes: list[str], *, average: bool) -> Profile:
    device = device_of(tables)
    notes = file_notes + several_devices_note(tables)
    for table in tables:
        add_totals(table.columns)
    whole = joined(tables, will_sum=average)
    if len(tables) > 1:
        # One file's rates may have waited for another's times.
        add_totals(whole.columns)
    figures = figures_of(whole, device.get("compute_capability"))
    for table in tables:
        # The launches reuse this memory.
        table.columns.clear()
    is_long = len(whole.kernels) > _FEW_LAUNCHES
    launches = (figures.averaged() if average and is_long else figures).launches()
    notes += [note for table in tables for note in table.notes]
    return Profile(
        launches=launches,
        device=device,
        from_counters=True,
        takes_more_metrics=whole.profiler == "ncu",
        notes=tuple(dict.fromkeys(notes)),
        counter_notes=tuple(dict.fromkeys(whole.counter_notes)),
    )
