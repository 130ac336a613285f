"""What nvprof prints without --csv, turned into the rows of its CSV."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpufacts._profiles.text.headers import Rows, TableForm, TableHeader, ends_table
from gpufacts._profiles.text.source import ProfileText

_TIME = r"[\d.e+]{1,12}[num]?s"
# A utilisation reads "Low (1)".
_VALUE = r"(?:[A-Z]\w+ \(\d+\)|\S+)"
_SIZES = r"\((\d+) (\d+) (\d+)\)"
_SUMMARY_ROW = re.compile(
    rf"(?:(.+): +)?[\d.]+% +{_TIME} +(\d+) +({_TIME}) +{_TIME} +{_TIME} +(\S.*)"
)
_METRIC_ROW = re.compile(
    rf"(\d+) +(\w+) +(?! ).{{0,200}}?[^\d\s] +({_VALUE}) +({_VALUE}) +({_VALUE})"
)
_EVENT_ROW = re.compile(r"(\d+) +(\w+) +(\S+) +(\S+) +(\S+)(?: +\S+)?")
_TRACE_ROW = re.compile(
    rf"({_TIME}) +({_TIME}) +{_SIZES} +{_SIZES} +(\d+) +(\S+B) +(\S+B) +(?:- +)*"
    r"(\S.{0,80}?) +\d+ +\d+ +(?:- +)*(\S.*)"
)
_DEVICE = re.compile(r'Device "(.*)"')

_RowsOfLines = Callable[[ProfileText, Iterator[tuple[int, str]]], Rows]


def _summary_rows(source: ProfileText, lines: Iterator[tuple[int, str]]) -> Rows:
    kind = ""
    for line_number, text in lines:
        if row := _SUMMARY_ROW.fullmatch(text):
            # Only the first row of each kind names it.
            kind = row[1] or kind
            yield line_number, [kind, *row.groups()[1:]]
        elif re.search(rf"\d% +{_TIME}|{_TIME} +\d+ +{_TIME}", text):
            raise source.cut_short(line_number)


def _counter_rows(row_pattern: re.Pattern[str]) -> _RowsOfLines:
    def read(source: ProfileText, lines: Iterator[tuple[int, str]]) -> Rows:
        device = kernel = ""
        names: dict[str, str] = {}
        for line_number, text in lines:
            if named := _DEVICE.fullmatch(text):
                device = named[1]
            elif text.startswith("Kernel: "):
                kernel, names = text.removeprefix("Kernel: "), {}
            elif row := row_pattern.fullmatch(text):
                if not kernel or names.setdefault(row[2], text) != text:
                    raise source.cut_short(line_number, "the line that names the kernel is missing")
                yield line_number, [device, kernel, *row.groups()]
            elif re.match(r"\d+ +\w+_|\d+$|\w+_\w+  ", text):
                raise source.cut_short(line_number)

    return read


def _trace_rows(source: ProfileText, lines: Iterator[tuple[int, str]]) -> Rows:
    for line_number, text in lines:
        if row := _TRACE_ROW.fullmatch(text):
            *cells, device, name = row.groups()
            # nvprof cuts this column to 15 characters, so a name is whole only with its index.
            yield line_number, [*cells, device if device.endswith(")") else "", name]
        elif re.search(_SIZES, text) or (re.match(f"{_TIME} ", text) and "  [" not in text):
            raise source.cut_short(line_number)


class _TextForm(NamedTuple):
    form: TableForm
    # The CSV's headings for the cells that `read` gives.
    columns: str
    read: _RowsOfLines


_COUNTER_COLUMNS = "device,kernel,invocations,metric name,min,max,avg"
_SUMMARY = _TextForm("summary", "type,calls,avg,name", _summary_rows)
_FORMS = {
    re.compile(r"(Type +)?Time\(%\) +Time +Calls +Avg +Min +Max +Name"): _SUMMARY,
    re.compile(r"Invocations +Metric Name +Metric Description +Min +Max +Avg"): _TextForm(
        "counters", _COUNTER_COLUMNS, _counter_rows(_METRIC_ROW)
    ),
    re.compile(r"Invocations +Event Name +Min +Max +Avg( +Total)?"): _TextForm(
        "counters", _COUNTER_COLUMNS, _counter_rows(_EVENT_ROW)
    ),
    re.compile(r"Start +Duration +Grid Size +Block Size +Regs\* +SSMem\* .*Name"): _TextForm(
        "trace",
        "start,duration,grid x,grid y,grid z,block x,block y,block z,registers per thread,"
        "static smem,dynamic smem,device,name",
        _trace_rows,
    ),
}


def text_table(source: ProfileText, line_number: int, line: str) -> tuple[TableHeader, Rows] | None:
    """The header and rows of the table that this line heads, if it heads one."""
    form = _form_of(line.strip())
    if line.lstrip().startswith("GPU activities:") and _SUMMARY_ROW.fullmatch(line.strip()):
        # People often paste a summary without its header.
        form = _SUMMARY
        source.put_back()
    if not form:
        return None
    header = TableHeader(
        form=form.form, line_number=line_number, separator=",", columns=form.columns.split(",")
    )
    return header, form.read(source, _lines_of_table(source))


def _form_of(text: str) -> _TextForm | None:
    if not text.startswith(("Type", "Time(%)", "Invocations", "Start")):
        return None
    return next((form for pattern, form in _FORMS.items() if pattern.fullmatch(text)), None)


def _lines_of_table(source: ProfileText) -> Iterator[tuple[int, str]]:
    for line_number, line in source.lines:
        text = line.strip()
        if text.startswith(("==", "```")) or _form_of(text):
            source.put_back()
            return
        if ends_table(source, line_number, line):
            return
        yield line_number, text
