"""Offline pages: one file, no request, and users' text escaped.

A page's template extends base.html, and draws a `Table` with the macro in table.html.
"""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from gpufacts._core.errors import missing_extra
from gpufacts._render.figures import PALETTE
from gpufacts._render.table import Cell, Column, Row
from gpufacts._render.text import printable

_BACKTICKS = re.compile(r"`([^`]+)`")


def render_page(template: str, **context: Any) -> str:
    """Fill in a file of the templates folder. base.html needs `title`.

    Templates pass names through the filter `printable`, and sentences through `prose`.
    """
    try:
        import jinja2
        from markupsafe import Markup
    except ImportError as error:
        raise missing_extra("plot", "Writing a page") from error
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.filters["prose"] = lambda text: Markup(_prose(text))
    environment.filters["cells"] = _cells
    return environment.get_template(template).render(context, palette=PALETTE)


def _escaped(text: str) -> str:
    return escape(printable(text))


def _prose(text: str) -> str:
    """Write a sentence as HTML, with what it has between backticks as code."""
    return _BACKTICKS.sub(r"<code>\1</code>", _escaped(text))


def _cells(row: Row, columns: Sequence[Column[Row]], classes: Sequence[str]) -> str:
    """Write one row's cells as HTML. A loop in the template is too slow for large tables."""
    return "".join(map(_cell, (column.cell(row) for column in columns), classes))


def _cell(cell: Cell, column_class: str) -> str:
    tag, own_classes = "td", cell.css_class.split()
    if column_class or own_classes:
        tag += f' class="{column_class} {escape(cell.css_class)}"'
    if cell.full:
        tag += f' data-full="{_escaped(cell.full)}"'
    if cell.value is not None:
        tag += f' data-value="{cell.value:.9g}"'
        if "share" in own_classes:
            tag += f' style="--bar: {cell.value:.0%}"'
    text = _prose(cell.text) if "prose" in own_classes else _escaped(cell.text)
    if "name" in own_classes:
        # A kernel's name has no spaces to wrap at.
        text = text.replace("&lt;", "<wbr>&lt;").replace(",", ",<wbr>").replace("_", "_<wbr>")
    return f"<{tag}>{text}</td>"
