"""The shapes of a chart. Lengths are in points, and colours are keys of PALETTE."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

Point = tuple[float, float]
# A limit is hollow, and a point beyond the axes is a cross on the frame.
MarkKind = Literal["exact", "limit", "beyond"]

# Each level has a marker as well as a colour, for print in grey. The letters are matplotlib's.
SYMBOLS = {
    "l1": ("green", "^"),
    "l2": ("red", "s"),
    "dram": ("blue", "o"),
    "global": ("green", "D"),
    "shared": ("pink", "D"),
    "other": ("grey", "D"),
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Scale:
    """An axis. One that starts at zero is linear and shows shares; any other is logarithmic."""

    label: str
    low: float
    high: float
    length: float
    # How a tick is written, if not as a plain number.
    show: Callable[[float], str] | None = None

    def place(self, value: float) -> float:
        if not self.low:
            return value / self.high * self.length
        return math.log(value / self.low) / math.log(self.high / self.low) * self.length

    def value(self, place: float) -> float:
        if not self.low:
            return place / self.length * self.high
        return float(self.low * (self.high / self.low) ** (place / self.length))

    def clamp(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    @property
    def decades_per_tick(self) -> int:
        least_gap = 16 if self.show else 28
        return math.ceil(math.log10(self.high / self.low) * least_gap / self.length)

    @property
    def ticks(self) -> dict[float, str]:
        if not self.low:
            step = math.ceil(self.high / 1.5) / 4
            values = [step * count for count in range(int(self.high / step) + 1)]
        else:
            low, high = math.log10(self.low), math.log10(self.high)
            powers = range(math.ceil(low), math.floor(high) + 1)
            values = [10.0**power for power in powers if power % self.decades_per_tick == 0]
        return {value: self.tick_text(value) for value in values}

    @property
    def minor_ticks(self) -> list[float]:
        """2 to 9 in each decade, where there is room for them."""
        if not self.low or self.place(self.low * 10) < 45:
            return []
        low, high = math.floor(math.log10(self.low)), math.ceil(math.log10(self.high))
        values = (digit * 10.0**power for power in range(low, high) for digit in range(2, 10))
        return [value for value in values if self.low < value < self.high]

    def tick_text(self, value: float, _position: object = None) -> str:
        if self.show:
            return self.show(value)
        if 1e-4 < self.low < self.high < 1e4:
            return f"{value:g}"
        return f"10{str(round(math.log10(value))).translate(_SUPERSCRIPTS)}"


@dataclass(frozen=True, kw_only=True, slots=True)
class Line:
    points: tuple[Point, ...]
    colour: str
    width: float
    dashed: bool = False
    # The kernel that it belongs to, if any.
    rank: int | None = None
    hover: str | None = None

    @property
    def shows_change(self) -> bool:
        """Whether it is the arrow of a kernel that got faster or slower, drawn over the marks."""
        return self.colour in ("good", "bad")


@dataclass(frozen=True, kw_only=True, slots=True)
class Mark:
    """A kernel at one memory level."""

    at: Point
    # A key of SYMBOLS.
    level: str
    rank: int
    size: float
    kind: MarkKind
    # A kernel's main mark is at its deepest level. The others are drawn small.
    minor: bool = False

    @property
    def colour(self) -> str:
        return SYMBOLS[self.level][0]

    @property
    def marker(self) -> str:
        return "x" if self.kind == "beyond" else SYMBOLS[self.level][1]


@dataclass(frozen=True, kw_only=True)
class Label:
    """`at` is halfway up the text at its anchor, in points from the panel's lower left."""

    text: str
    at: Point = (0, 0)
    colour: str = "ink"
    size: float = 7.5
    angle: float = 0
    anchor: Literal["start", "middle", "end"] = "start"
    bold: bool = False
    rank: int | None = None


@dataclass(frozen=True)
class Layer:
    """The roofs, arrows and labels that go with one choice of memory levels."""

    levels: Sequence[str]
    lines: list[Line] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Panel:
    """Lines and marks are in the units of the axes."""

    name: str
    title: str | None
    x: Scale
    y: Scale
    # In the order of drawing.
    marks: list[Mark] = field(default_factory=list)
    # The first is for all levels. A page has one for each setting of its switches.
    layers: list[Layer] = field(default_factory=list)

    def place(self, point: Point) -> Point:
        return self.x.place(point[0]), self.y.place(point[1])

    def values(self, places: Iterable[Point]) -> tuple[Point, ...]:
        return tuple((self.x.value(x), self.y.value(y)) for x, y in places)

    def clamp(self, point: Point) -> Point:
        return self.x.clamp(point[0]), self.y.clamp(point[1])


@dataclass(frozen=True, kw_only=True)
class KeyRow:
    """A line under the chart that says what a number on it stands for."""

    tag: str = ""
    name: str
    figures: str = ""
    colour: str = "ink"


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    # The answer in a sentence or two.
    summary: tuple[str, ...]
    panels: tuple[Panel, ...]
    key: tuple[KeyRow, ...]
    # What the shapes mean, and what could not be drawn.
    caption: str
    # Where the roofs come from.
    origins: str
