"""Offline pages: one file, no request, and users' text escaped.

A page's template extends base.html, and draws a `Table` with the macro in table.html.
"""

import re
from pathlib import Path
from typing import Any

from gpufacts._core.errors import missing_extra
from gpufacts._render.figures import PALETTE
from gpufacts._render.text import printable

_BACKTICKS = re.compile(r"`([^`]+)`")


def render_page(template: str, **context: Any) -> str:
    """Fill in a file of the templates folder. base.html needs `title`.

    Templates pass names through the filter `printable`, and sentences through `prose`.
    """
    try:
        import jinja2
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
    environment.filters["prose"] = _prose
    return environment.get_template(template).render(context, palette=PALETTE)


def _prose(text: str) -> str:
    """Escape a sentence, and show what it has between backticks as code."""
    from markupsafe import Markup, escape

    return Markup(_BACKTICKS.sub(r"<code>\1</code>", str(escape(printable(text)))))
