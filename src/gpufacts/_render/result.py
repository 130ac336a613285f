"""What every result can do: print, give its JSON, save itself, and show in a notebook."""

import base64
import html
import importlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from gpufacts._core.errors import GpuFactsError
from gpufacts._core.files import StrPath, check_outputs, output_format, write_atomically
from gpufacts._core.jsonform import json_text

PICTURE_FORMATS = ("png", "svg", "pdf")
_NOT_ENDINGS = ("text", "data", "picture", "snapshot")

# A file's content, whole or in pieces.
Content = str | bytes | Iterable[str]


def views_in(package: str, **views: str) -> dict[str, str]:
    """Name a result's views, each as "module:function" within `package`.

    A view is a function of the result. `text` gives what the command prints, `data` the JSON
    document, `picture` a matplotlib figure, and `snapshot` a saved .json that holds more than the
    printed one. Any other gives the content of a file with that ending. Views are named, and not
    imported, so that a result does not depend on them and a caller loads only the one it uses.
    """
    return {kind: f"{package}.{view}" for kind, view in views.items()}


class Result:
    """The answer of one command. `print(result)` gives the command's text."""

    __slots__ = ()

    # The endings of the files that `save` writes.
    formats: ClassVar[tuple[str, ...]] = ("json", "txt")
    _views: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls) -> None:
        if "_views" in vars(cls):
            pictures = PICTURE_FORMATS if "picture" in cls._views else ()
            files = (kind for kind in cls._views if kind not in _NOT_ENDINGS)
            cls.formats = tuple(dict.fromkeys((*pictures, *files, "json", "txt")))

    def __str__(self) -> str:
        return str(self._view("text"))

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with --json."""
        return dict(self._view("data"))

    def save(self, path: StrPath) -> None:
        """Write the result to a file, atomically. The file's extension must be in `formats`."""
        self._save(path)

    def _save(self, path: StrPath, **options: object) -> None:
        check_outputs([path], self._inputs())
        form = output_format(path, self.formats)
        if form == "json" and "snapshot" in self._views:
            form = "snapshot"
        write_atomically(path, content_of(self, form, **options))

    def _view(self, kind: str, **options: object) -> Any:
        module, _, function = self._views[kind].partition(":")
        return getattr(importlib.import_module(module), function)(self, **options)

    def _inputs(self) -> Iterable[object]:
        """Return what the result was read from, so that `save` never replaces it."""
        return ()

    def _repr_html_(self) -> str:
        """A notebook shows the text, and the picture if there is one to draw."""
        shown = f"<pre>{html.escape(str(self))}</pre>"
        with suppress(GpuFactsError):
            if "png" in self.formats and isinstance(image := content_of(self, "png"), bytes):
                source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
                shown += f'<img alt="" style="max-width:min(100%,60rem)" src="{source}">'
        return shown


def content_of(result: Result, form: str, **options: object) -> Content:
    """Render a result in one of its `formats`. Only pictures and pages take `options`."""
    if form in PICTURE_FORMATS:
        from gpufacts._render.figures import figure_bytes

        return figure_bytes(result._view("picture", **options), form)
    if form not in result._views:
        return (json_text(result.to_dict()) if form == "json" else str(result)) + "\n"
    content: Content = result._view(form, **(options if form == "html" else {}))
    return content
