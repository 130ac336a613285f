"""Figures, lists and paragraphs as text for a terminal or a page."""

import math
import re
import shutil
import textwrap
from collections.abc import Callable, Iterable
from itertools import groupby

from gpufacts._core.estimate import Estimate

UNKNOWN = "?"
_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))
AT_MOST = "<"
_BOUND_PREFIXES = {
    "exact": ("", ""),
    "lower_limit": (">", "at least "),
    "upper_limit": (AT_MOST, "at most "),
}
_COMMAND = re.compile(r'`[^`]{1,60}`|pip install "\S+"')


def terminal_width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def printable(text: object) -> str:
    """Escape the control characters in users' text, so that a terminal does not obey them."""
    shown = str(text)
    if shown.isprintable():
        return shown
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)


def number(value: float | None, digits: int = 4) -> str:
    """Format a figure to about `digits` significant digits, with no exponent at everyday sizes."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if isinstance(value, int) or 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def duration(seconds: float | None) -> str:
    if not seconds:
        return UNKNOWN if seconds is None else "0"
    # A time that rounds up to 1000 takes the next unit.
    unit, size = next((row for row in _TIME_UNITS if seconds >= row[1] * 0.9995), _TIME_UNITS[-1])
    return f"{number(seconds / size, 3)} {unit}"


def percent(fraction: float | None) -> str:
    if fraction is None:
        return UNKNOWN
    return f"{fraction:.1%}" if 0 < fraction < 0.0995 else f"{fraction:.0%}"


def three_digits(value: float | None) -> str:
    return number(value, 3)


def format_estimate(
    estimate: Estimate | None, show: Callable[[float], str] = three_digits, *, words: bool = False
) -> str:
    """Print a figure or its bound: ">5" in a table, or with `words`, "at least 5"."""
    if estimate is None:
        return UNKNOWN
    if estimate.upper is not None:
        low, high = show(estimate.value), show(estimate.upper)
        if words:
            return high if low == high else f"{low} to {high}"
        # A unit that both ends share is written once, as in 50-75%.
        unit = high.lstrip("0123456789.,")
        return high if low == high else f"{low.removesuffix(unit)}-{high}"
    sign, phrase = _BOUND_PREFIXES[estimate.accuracy]
    return (phrase if words else sign) + show(estimate.value)


def size_text(size: float) -> str:
    """Format a number of bytes in KiB, MiB or GiB."""
    units = ((2**30, "GiB"), (2**20, "MiB"))
    scale, unit = next((pair for pair in units if size >= pair[0]), (2**10, "KiB"))
    return f"{size / scale:.4g} {unit}"


def decimal_size(size: float) -> str:
    """Format a number of bytes in kB, MB or GB, to stand beside a bandwidth in GB/s."""
    units = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    scale, unit = next((pair for pair in units if size >= pair[0]), (1, "B"))
    return f"{three_digits(size / scale)} {unit}"


def plural(count: int, noun: str) -> str:
    return noun if count == 1 else f"{noun}s"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {plural(count, noun)}"


def in_words(names: Iterable[object], conjunction: str = "and") -> str:
    """Join the distinct names, as in "a, b and c"."""
    words = list(dict.fromkeys(map(str, names)))
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def some_of(names: Iterable[object], most: int = 3) -> str:
    """Join the first few distinct names, as in "a, b, c and 4 more". It never says "1 more"."""
    words = list(dict.fromkeys(map(str, names)))
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return in_words(words)


def number_ranges(numbers: Iterable[int], prefix: str = "") -> str:
    """List numbers with their runs folded, as in "1, 2, 5 to 9"."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    names = ([f"{prefix}{number}" for _, number in run] for _, run in runs)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 3 else ", ".join(run) for run in names)


def sections(blocks: Iterable[str | None]) -> str:
    """Join the blocks that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, blocks))


def shorten(text: str, width: int) -> str:
    """Cut text to at most `width` characters by dropping its middle."""
    if len(text) <= width:
        return text
    tail = (width - 3) // 3
    # A short kernel name may already have dots where it was cut.
    return f"{text[: width - 3 - tail].rstrip('.')}...{text[len(text) - tail :].lstrip('.')}"


def paragraph(text: str, *, first: str = "", rest: str | None = None) -> str:
    """Wrap text to the terminal. It starts with `first`, and later lines line up under it.

    Indented text is a command to copy, and stays on one line.
    """
    if text.startswith(" "):
        return first + printable(text)
    # NUL holds a command's words together; `printable` has left no other.
    return textwrap.fill(
        _COMMAND.sub(lambda command: command[0].replace(" ", "\0"), printable(text)),
        terminal_width(),
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")
