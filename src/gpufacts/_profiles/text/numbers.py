"""Numbers as a locale or a spreadsheet writes them, and the units beside them."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache

MISSING = math.nan

_NO_VALUE = {"", "-", "n/a", "na", "#n/a", "nan", "-nan", "no data", "none", "null", "<overflow>"}
_NO_VALUE |= {"<invalid>", "(!) n/a", "(!) nan", "\N{EN DASH}", "\N{EM DASH}"}
# What follows a value: the GUI's {instances}, or ncu's (value; of; each).
_TRAILER = re.compile(r" (?:\{\d+\}|\((?:[-\d]|n/a|nan).*)$")
_SHAPE = str.maketrans("123456789", "000000000")
# These group digits in any locale.
_SPACES = " '_\u00a0\u202f\u2019"
_THOUSANDS_OR_DECIMALS = r"[1-9]\d{0,2}[.,]\d{3}"
# ncu's raw page writes the values that it scales in this form, whatever the locale of the rest.
_UNLOCALISED = r"(?m)^(\d+)\.(\d{6})\b"
_SPREADSHEET_EXPONENT = r"0([.,]0{1,5})?E\+00"
_DISAGREE = (
    "disagree on the decimal mark. Use one throughout, or the original file if a spreadsheet has "
    "changed it."
)

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_PREFIXES |= {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40}
_TIME_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "\u00b5": 1e-6, "\u03bc": 1e-6, "n": 1e-9}
_TIME = re.compile(f"({'|'.join(_TIME_PREFIXES)})s(?:ec|ecs|econd|econds)?")
_COUNTED = re.compile(
    f"({'|'.join(_PREFIXES)})"
    "(?:|%|b|hz|sm|(?:byte|inst|cycle|sector|thread|warp|block|cluster|register|request|op|flop)s?)"
)


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    # Indian locales group by two above the thousands.
    whole = rf"0{{1,3}}([{thousands}{_SPACES}]0{{2,3}})*[{thousands}{_SPACES}]000"
    # Nobody groups digits before an exponent: 8.246e11 has a decimal point in any locale.
    plain = rf"(0+([{decimal}]0*)?|[{decimal}]0+)([eE][-+]?0+)?"
    return re.compile(rf"\+?({plain}|{whole}([{decimal}]0*)?)")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class NumberError(ValueError):
    """`text` cannot be read; the message completes a sentence that starts with it."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(f"{text[:40]!r} {problem}")
        self.text = text


class NumberReader:
    """Reads the numbers of one table, all with the same decimal mark."""

    def __init__(self, columns: Iterable[Sequence[str]], *, usual_mark: str | None) -> None:
        """`usual_mark` is the decimal mark to assume where no value proves one.

        With "", no value has three decimals, so 1.234 and 1,234 are both whole numbers.
        """
        self._texts = ["\n".join(column) for column in columns]
        # A value's shape has every digit as 0. Even a huge table has few shapes to check.
        self._shapes = [set(text.translate(_SHAPE).split("\n")) for text in self._texts]
        self._mark = self._decimal_mark(usual_mark)

    @property
    def rounded_by_spreadsheet(self) -> bool:
        return any(
            "E" in s and re.fullmatch(_SPREADSHEET_EXPONENT, s) for s in set().union(*self._shapes)
        )

    def column(self, index: int) -> list[float]:
        """The values of a column, MISSING where it has none."""
        text, shapes = self._texts[index], self._shapes[index]
        is_plain = all(map(_GRAMMARS[self._mark].fullmatch, shapes))
        if not is_plain:
            text = re.sub(_UNLOCALISED, rf"\1{self._mark}\2", text)
            text = "\n".join(_bare(cell) or "nan" for cell in text.split("\n"))
        thousands = "," if self._mark == "." else "."
        if (at := f"\n{text}".find(f"\n0{thousands}")) >= 0:
            cell = self._texts[index].split("\n")[text.count("\n", 0, at)]
            raise NumberError(cell, f"and other values {_DISAGREE}")
        for separator in thousands + _SPACES:
            text = text.replace(separator, "")
        values = list(map(float, text.replace(",", ".").split("\n")))
        if not is_plain or any(len(s) > 30 or "e" in s.lower() for s in shapes):
            for value, cell in zip(values, self._texts[index].split("\n"), strict=True):
                if not _is_in_range(value):
                    raise NumberError(cell, "is out of range: the limits are 1e-30 and 1e30.")
        return values

    def _decimal_mark(self, usual_mark: str | None) -> str:
        proof: dict[str, str] = {}
        doubtful = False
        shapes = sorted(set().union(*self._shapes))
        unlocalised = [shape for shape in shapes if re.fullmatch(_UNLOCALISED, _bare(shape))]
        for shape in (shape for shape in shapes if shape not in unlocalised):
            bare = _bare(shape)
            fits = [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(bare)]
            if bare and not fits:
                raise NumberError(self._example(shape), "is not a number of zero or more.")
            if len(fits) == 1:
                proof.setdefault(fits[0], shape)
            doubtful |= len(fits) == 2 and ("." in bare or "," in bare)
        if len(proof) == 2:
            raise NumberError(
                self._example(proof[","]),
                f"and {self._example(proof['.'])!r} {_DISAGREE}",
            )
        if proof or unlocalised or not doubtful:
            return next(iter(proof), ".")
        marked = [c for c in map(_bare, self._cells()) if "." in c or "," in c]
        for cell in marked:
            if not re.fullmatch(_THOUSANDS_OR_DECIMALS, cell):
                # As in 0.125.
                return "." if "." in cell else ","
        marks = {cell[-4] for cell in marked}
        if usual_mark == "" and len(marks) == 1:
            return "," if "." in marks else "."
        if usual_mark and usual_mark in marks:
            return usual_mark
        raise NumberError(
            marked[0],
            "could have a decimal mark or a thousands separator, and no other value shows which. "
            "Write it with no separator, or with a fourth decimal.",
        )

    def _cells(self) -> Iterable[str]:
        return (cell for text in self._texts for cell in text.split("\n"))

    def _example(self, shape: str) -> str:
        return next(cell for cell in self._cells() if cell.translate(_SHAPE) == shape)


def _is_in_range(value: float) -> bool:
    """Within these limits, no product or quotient of a roofline overflows. MISSING passes."""
    return not (value < 0 or value > 1e30 or 0 < value < 1e-30)


def _bare(cell: str) -> str:
    """A cell's number alone, or nothing if it says that there is none."""
    cell = _TRAILER.sub("", cell.strip())
    return "" if is_empty(cell) else cell


def is_empty(cell: str) -> bool:
    return cell.strip().lower() in _NO_VALUE


def whole_number(text: str) -> int | None:
    """A count such as 1,024, or what a spreadsheet or data frame makes of it: 1024.0."""
    plain = re.sub(r"[., ](?=\d{3}(?!\d|[eE]))", "", text.strip()).replace(",", ".")
    is_number = re.fullmatch(r"\d{1,15}(\.\d*)?([eE]\+?0?\d)?", plain, re.ASCII)
    return int(float(plain)) if is_number and float(plain).is_integer() else None


@cache
def unit_scale(unit: str) -> float | None:
    """What turns a value in Gbyte/s, usecond or cycle/ns into base units. None if unknown."""
    above, _, below = unit.strip().lower().partition("/")
    top, bottom = _part_scale(above), _part_scale(below)
    return top / bottom if top and bottom else None


def _part_scale(part: str) -> float | None:
    if time := _TIME.fullmatch(part):
        return _TIME_PREFIXES[time[1]]
    counted = _COUNTED.fullmatch(part)
    return _PREFIXES[counted[1]] if counted else None
