"""What all pictures share: the figure, the colours, safe labels and saving."""

import io
from typing import TYPE_CHECKING, Any

from gpufacts._core.errors import missing_extra
from gpufacts._render.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colour-blind-safe set, less its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Each colour that pictures and pages share, on white and in a page's dark theme.
PALETTE = {
    "blue": (COLOURS[0], "#4FA8E8"),
    "red": (COLOURS[1], "#F5863C"),
    "green": (COLOURS[2], "#2FC497"),
    "pink": (COLOURS[3], "#E09CC2"),
    "amber": (COLOURS[4], "#E6B23C"),
    "sky": (COLOURS[5], "#A5D8F5"),
    "ink": ("#1A1A1A", "#E6E8EB"),
    "grey": ("#5F5F5F", "#A3A9B1"),
    "faint": ("#B0B0B0", "#5C636C"),
    "grid": ("#E0E0E0", "#31363D"),
    "wash": ("#F3F4F5", "#1E2227"),
    "paper": ("#FFFFFF", "#14171B"),
    # These two are dark enough for text.
    "good": ("#00724F", "#4FD1A5"),
    "bad": ("#B93A00", "#FF9466"),
}
# The fonts that are tried for Chinese, Japanese and Korean names.
_WIDE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
)


def on_white(colour: str) -> str:
    return PALETTE[colour][0]


def new_figure(width_in: float, height_in: float) -> "Figure":
    """A figure that needs no display and leaves pyplot's state alone."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise missing_extra("plot", "Drawing a picture") from error
    return Figure(figsize=(width_in, height_in), layout="constrained")


def label(text: object) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    return printable(text).replace("$", r"\$")


def fonts_for(text: str) -> dict[str, Any]:
    """The keyword arguments with which matplotlib draws this text."""
    if text.isascii():
        return {}
    from matplotlib.font_manager import fontManager

    installed = fontManager.get_font_names()
    return {"fontfamily": ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]}


def escape_missing_glyphs(text: str) -> str:
    """Users' text, with an escape for each character that no installed font has."""
    if text.isascii():
        return printable(text)
    try:
        from matplotlib.font_manager import findfont, get_font
    except ImportError as error:
        raise missing_extra("plot", "Drawing a picture") from error
    fonts = [get_font(findfont(name)) for name in fonts_for(text)["fontfamily"]]
    return "".join(
        char
        if char.isascii() or any(font.get_char_index(ord(char)) for font in fonts)
        else ascii(char)[1:-1]
        for char in printable(text)
    )


def figure_bytes(figure: "Figure", form: str) -> bytes:
    """Render a figure as the content of a PNG, SVG or PDF file."""
    from matplotlib import rc_context

    image = io.BytesIO()
    # Publishers reject the default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=form, dpi=160)
    return image.getvalue()
