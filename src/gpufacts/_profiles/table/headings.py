"""Which column of a plain table is which."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._profiles.text.source import SEPARATORS, ProfileText, TableHeader

REQUIRED = ("name", "flops", "bytes", "seconds")
LEVEL_OF = {"l1_bytes": "l1", "l2_bytes": "l2", "bytes": "dram"}

_BYTE_UNIT = r"(?:[kmgt]i?)?(?:b|bytes?)"
_TIME_UNIT = r"[mun\u00b5\u03bc]?s(?:ecs?|econds?)?"
# GFLOPS is left out, since it may be a count or a rate.
UNITS = {"flops": r"[kmgtp]?flop", "seconds": _TIME_UNIT, **dict.fromkeys(LEVEL_OF, _BYTE_UNIT)}
_BYTES = rf"(?:bytes ?)?({_BYTE_UNIT})"
_TIME = "time|duration|runtime|elapsed|latency"
_AVERAGE = "avg|average|mean|median"
# The headings of each column, as `_words` gives them. A group holds the unit. A heading counts
# only if the table has none from an earlier tier: beside "bytes", "MB" may be a micro-batch.
# A single letter never counts, since B and S are usually a batch and a sequence length.
_TIERS = (
    {
        "name": r"name|kernel name",
        "flops": rf"(?:total |num )?(?:flops|flop count|(?:flops )?({UNITS['flops']}))",
        "bytes": rf"(?:(?:dram|hbm|total|num) |(?=\w*byte|.* moved)){_BYTES}(?: moved)?",
        "l2_bytes": rf"l2 {_BYTES}",
        "l1_bytes": rf"l1 {_BYTES}",
        "seconds": rf"(?:(?:{_TIME}) |(?=\w*sec))({_TIME_UNIT})",
        "precision": r"precision|dtype|data ?type",
    },
    {
        "name": r"kernel|function",
        # "Memory (MB)" is left out, since it may be what a kernel allocates.
        "bytes": rf"(?:(?:(?:dram|hbm|mem|memory) )?traffic {_BYTES}|(?:mem|memory) bytes"
        r"|bytes (?:accessed|transferred))",
        "seconds": rf"(?:(?:{_AVERAGE}|gpu|cuda|kernel|exec|execution|measured|{_TIME}) )+"
        rf"({_TIME_UNIT})",
        "precision": r"prec",
    },
    {
        "name": r"label|op|operation|operator|layer",
        "bytes": rf"(?=..)({_BYTE_UNIT})",
        "seconds": rf"(?=..)({_TIME_UNIT})|{_TIME}",
    },
)
_SPELLED_OUT = {"millisec": "msec", "microsec": "usec", "nanosec": "nsec", " in ": " "}


class TableColumn(NamedTuple):
    position: int
    title: str
    unit: str


def table_header(source: ProfileText, line_number: int, line: str) -> TableHeader | None:
    """The header of a plain table, even if a column is missing."""
    start = line[:1000].lower()
    if "flop" not in start and "byte" not in start:
        return None
    for separator in filter(line.__contains__, f"{SEPARATORS} "):
        titles = source.cells(line_number, line.strip(" "), separator)
        missing = _missing_columns(titles)
        # Any sentence has spaces, so only a whole header counts with that separator.
        most_missing = 0 if separator == " " else 2
        if len(missing) <= most_missing and not {"name", "flops"} <= set(missing):
            return TableHeader(
                form="table", line_number=line_number, separator=separator, columns=titles
            )
    return None


def header_problem(titles: Sequence[str]) -> str | None:
    if not (missing := _missing_columns(titles)):
        return None
    rates = [title for title in titles if re.fullmatch(r"(total )?[kmgtp] ?flop ?s", _words(title))]
    if "flops" in missing and rates:
        return (
            f"{rates[0]!r} may be a count or a rate. If this column is a total, rename it to "
            "GFLOP or TFLOP, with no S. If it is a rate, add a flops column."
        )
    return (
        f"the table has no column for {' or '.join(missing)}. Name its columns "
        f"{', '.join(REQUIRED)}, or give a unit, as in GFLOP, MB and time_ms."
        " Cells may be empty."
    )


def _words(title: str) -> str:
    """A title in lower case, with single spaces for its punctuation and its camel case."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", title).lower()
    # pandas adds .1 to the second of two equal titles.
    text = " ".join(re.split(r"[\s_()\[\]*`#-]+|(?<=time)/|\.\d$", text)).strip()
    for word, short in _SPELLED_OUT.items():
        text = text.replace(word, short)
    return text


@lru_cache(maxsize=1024)
def _heading(title: str) -> tuple[str, int, str] | None:
    """The column that a title stands for, its tier, and its unit."""
    words = _words(title)
    for tier, headings in enumerate(_TIERS):
        for column, pattern in headings.items():
            if match := re.fullmatch(pattern, words):
                return column, tier, "".join(match.groups(""))
    return None


def _missing_columns(titles: Iterable[str]) -> list[str]:
    present = {heading[0] for heading in map(_heading, titles) if heading}
    return [column for column in REQUIRED if column not in present]


def table_columns(place: str, titles: Sequence[str]) -> dict[str, TableColumn]:
    headings = [(at, heading) for at, heading in enumerate(map(_heading, titles)) if heading]
    columns: dict[str, TableColumn] = {}
    for position, (name, tier, unit) in headings:
        if not any(other[0] == name and other[1] < tier for _, other in headings):
            if name in columns:
                raise InputError(
                    f"{place}: the columns {columns[name].title!r} and {titles[position]!r} could "
                    f"each be the kernel's {name}. Remove or rename one."
                )
            columns[name] = TableColumn(position, titles[position], unit)
    words = {word for column in columns.values() for word in _words(column.title).split()}
    has_calls = {"calls", "count", "launches", "invocations"} & set(map(_words, titles))
    if has_calls and "total" in words and words & set(_AVERAGE.split("|")):
        raise InputError(
            f"{place}: the FLOPs and bytes may be totals over all calls, while the time is for "
            "one call. Give all three for one call, in the columns flops, bytes and seconds."
        )
    return columns
