"""What the commands share: options and output."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath, check_outputs, output_format, write_atomically
from gpufacts._render.result import Result, content_of
from gpufacts._render.text import in_words, paragraph, printable, terminal_width
from gpufacts.cli.color import echo

Command = TypeVar("Command", bound=Callable[..., Any])

NEGATIVE_VERDICT = 1
GPU_HELP = "A GPU name, cloud instance type, PCI ID, sm_XY, local index or UUID, or a snapshot."

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")


def outputs_option(kind: type[Result]) -> Callable[[Command], Command]:
    """Declare -o, which gives the command the paths to save its result to."""
    endings = in_words((f".{form}" for form in kind.formats), "or")
    return click.option(
        "-o",
        "--output",
        "outputs",
        multiple=True,
        type=click.Path(dir_okay=False),
        help=f"Also write a {endings} file. Repeat it for several.",
    )


def show_result(
    result: Result,
    *,
    as_json: bool,
    as_csv: bool = False,
    outputs: Iterable[StrPath | None] = (),
    text: Callable[[], str | None] | None = None,
    save: Callable[[StrPath], None] | None = None,
) -> None:
    """Save a result and then print it, so that a closed pipe cannot lose a file.

    `text` and `save` stand in for the result's own, where the command gives them options.
    """
    paths = list(filter(None, outputs))
    for path in paths:
        if text and output_format(path, result.formats) == "txt" and (shown := text()):
            # The file says what the terminal does, with options such as --top.
            check_outputs([path], result._inputs())
            write_atomically(path, f"{shown}\n")
        else:
            (save or result.save)(path)
    if as_json or as_csv:
        content = content_of(result, "csv" if as_csv else "json")
        for piece in [content] if isinstance(content, str | bytes) else content:
            click.echo(piece, nl=False)
    elif (shown := text() if text else str(result)) is not None:
        echo(shown)
    # CSV has no place for the notes.
    for note in getattr(result, "notes", ()) if as_csv else ():
        tell(note)
    for path in paths:
        tell(f"Wrote {path}")


def check_one_format(*, as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv. To get both, save one with -o FILE.")


def tell(message: str) -> None:
    """Print a remark on standard error, such as the name of a file just written."""
    echo(paragraph(message), err=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a line of progress, on a terminal only."""

    def show(message: str) -> None:
        if sys.stderr and sys.stderr.isatty():
            line = printable(message)[: terminal_width() - 1]
            click.echo(f"\r{line:<{terminal_width() - 1}}\r", err=True, nl=False)

    try:
        yield show
    finally:
        show("")


@contextmanager
def no_cycle_collection() -> Iterator[None]:
    """A long profile makes millions of objects and no cycles; looking for them only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
