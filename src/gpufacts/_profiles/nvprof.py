"""Reads the tables of nvprof, as CSV or as text."""

import math
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from gpufacts._profiles.counters import metrics
from gpufacts._profiles.counters.builder import TableBuilder
from gpufacts._profiles.counters.columns import GREATEST, LEAST, LaunchHeading, MetricTable
from gpufacts._profiles.counters.metric_names import column_name
from gpufacts._profiles.text.numbers import whole_number
from gpufacts._profiles.text.source import ProfileText, Rows, TableForm, TableHeader, ends_table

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
_DEVICE_LINE = re.compile(r'Device "(.*)"')

_RowsOfLines = Callable[[ProfileText, Iterator[tuple[int, str]]], Rows]

_DEVICE = re.compile(r"(.*?)(?: \((\d+)\))?")
_CORRELATION_ID = re.compile(r" \[\d+\]$")
_UTILIZATION = re.compile(r"[A-Za-z]+ \((\d+)\)")
_VALUE_AND_UNIT = re.compile(r"(.*\d)([num]?s|[KM]?B)")
_TRACE_COLUMNS = {
    "static smem": "launch__shared_mem_per_block_static",
    "dynamic smem": "launch__shared_mem_per_block_dynamic",
}
# Unlike ncu's, these are powers of 1024.
_SIZE_UNITS = {"B": "byte", "KB": "kibyte", "MB": "mibyte"}
# The text form rounds a large count to five digits.
_ROUNDING = 1e-4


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
            if named := _DEVICE_LINE.fullmatch(text):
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


def read_counters(source: ProfileText, header: TableHeader, rows: Rows) -> MetricTable:
    """Metrics or events, averaged over the launches of each kernel."""
    builder = TableBuilder(source, "nvprof")
    name_at = header.at("metric name", "event name")
    for line_number, cells in rows:
        calls = _calls(source, line_number, cells[header.at("invocations")])
        kernel = _kernel(cells[header.at("kernel")], _cell(header, cells, "device"), calls)
        launch = builder.launch(line_number, kernel)
        if metric := column_name(cells[name_at]):
            average, least, greatest = (_cell(header, cells, c) for c in ("avg", "min", "max"))
            if not average or _is_outside(average, least, greatest):
                raise source.cut_short(
                    line_number, "the average is not between the minimum and the maximum"
                )
            for suffix, cell in (("", average), (LEAST, least), (GREATEST, greatest)):
                utilization = _UTILIZATION.fullmatch(cell)
                builder.add(launch, metric + suffix, "", utilization[1] if utilization else cell)
    # Every counter that we read is a whole number.
    return builder.finish(usual_mark="")


def _is_outside(*average_and_extremes: str) -> bool:
    """Whether the average is beyond the extremes, as it is when its last digits were cut off."""
    if not all(re.fullmatch(r"\d+(\.\d*)?(e\+\d+)?|\d+\.\d*e\+?", c) for c in average_and_extremes):
        return False
    average, least, greatest = (float(cell.rstrip("e+")) for cell in average_and_extremes)
    return not least * (1 - _ROUNDING) <= average <= greatest * (1 + _ROUNDING)


def read_summary(source: ProfileText, header: TableHeader, rows: Rows) -> MetricTable:
    """The average time of each kernel."""
    builder = TableBuilder(source, "nvprof")
    time_at, unit, is_of_range = header.at("avg"), "", source.is_in_nvtx_result
    process = f"{source.nvprof_process} "
    for line_number, cells in rows:
        name, kind = cells[header.at("name")], _cell(header, cells, "type").lower()
        is_of_range |= kind.startswith("range")
        if not name:
            unit = cells[time_at]
        elif is_of_range:
            continue
        elif _is_kernel(name) and kind in ("gpu activities", "") and not _is_api_call(name):
            calls = _calls(source, line_number, cells[header.at("calls")])
            # Two processes may have the same average, and then both count.
            launch = builder.launch(line_number, _kernel(name, "", calls), process + cells[time_at])
            _add(builder, line_number, launch, metrics.DURATION, cells[time_at], unit)
    return builder.finish(usual_mark=header.usual_mark)


def read_trace(source: ProfileText, header: TableHeader, rows: Rows) -> MetricTable:
    """A row to a launch, with its time and shape, or with its metrics."""
    builder = TableBuilder(source, "nvprof")
    wanted = {
        at: metric
        for at, column in enumerate(header.columns)
        if (metric := _TRACE_COLUMNS.get(column) or column_name(column))
    }
    name_at = header.at("name", "kernel")
    device_at, start_at = header.find("device"), header.find("start")
    shape_at = [header.find(f"{part} {axis}") for part in ("block", "grid") for axis in "xyz"]
    units = [""] * len(header.columns)
    for line_number, cells in rows:
        name = cells[name_at]
        if not name:
            units = cells
        elif _is_kernel(name):
            device, start, *shape = [
                "" if at is None else cells[at] for at in (device_at, start_at, *shape_at)
            ]
            bare_name = _CORRELATION_ID.sub("", name)
            # A row that has a start is one launch, however often it is repeated.
            launch_id = " ".join(cells[:2]) + name[len(bare_name) :] if start else str(line_number)
            launch = builder.launch(line_number, _kernel(bare_name, device, 1, *shape), launch_id)
            for at, metric in wanted.items():
                _add(builder, line_number, launch, metric, cells[at], units[at])
    return builder.finish(usual_mark=header.usual_mark)


def _add(
    builder: TableBuilder, line_number: int, launch: int, metric: str, cell: str, unit: str
) -> None:
    """The CSV gives a column's unit under its header, and the text form in each cell."""
    if not unit and (written := _VALUE_AND_UNIT.fullmatch(cell)):
        cell, unit = written.groups()
    elif utilization := _UTILIZATION.fullmatch(cell):
        cell = utilization[1]
    if metric == metrics.DURATION and not unit:
        raise builder.source.cut_short(line_number, "the row of units is missing")
    builder.add(launch, metric, _SIZE_UNITS.get(unit, unit), sys.intern(cell))


def _cell(header: TableHeader, cells: list[str], column: str) -> str:
    at = header.find(column)
    return "" if at is None else cells[at]


@lru_cache(maxsize=4096)
def _kernel(name: str, device: str, calls: int, *block_and_grid: str) -> LaunchHeading:
    match = _DEVICE.fullmatch(device)
    gpu_name, index = match.groups("") if match else (device, "")
    sizes = [whole_number(text) or 0 for text in block_and_grid] or [0] * 6
    return LaunchHeading(
        name=sys.intern(name),
        invocations=calls,
        device=index,
        gpu_name=gpu_name,
        threads_per_block=math.prod(sizes[:3]) or None,
        blocks=math.prod(sizes[3:]) or None,
    )


def _is_kernel(name: str) -> bool:
    """Copies, page faults and markers have names such as [CUDA memcpy HtoD]."""
    return not name.startswith("[")


def _is_api_call(name: str) -> bool:
    """Before CUDA 9, nothing in its row but its name marks a call on the host."""
    return bool(re.fullmatch(r"cu(da)?[A-Z]\w+", name))


def _calls(source: ProfileText, line_number: int, text: str) -> int:
    if not (calls := whole_number(text)):
        raise source.error(line_number, f"{text[:40]!r} is not a number of launches.")
    return calls
