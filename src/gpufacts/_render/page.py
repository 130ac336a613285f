"""Offline pages: one file, no request, and users' text escaped.

A page's template extends base.html, and draws a `Table` with the macro in table.html.
"""

from pathlib import Path
from typing import Any

from gpufacts._core.errors import missing_extra
from gpufacts._render.figures import PALETTE
from gpufacts._render.text import printable


def render_page(template: str, **context: Any) -> str:
    """A file of the templates folder, filled in. base.html needs `title`."""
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
    return environment.get_template(template).render(context, palette=PALETTE)
