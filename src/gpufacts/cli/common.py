"""What the commands share: options and output."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import click

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._core.jsonform import json_text
from gpufacts._render.result import Result
from gpufacts._render.text import paragraph, printable, terminal_width

NEGATIVE_VERDICT = 1
GPU_HELP = "A name, cloud instance type, PCI ID, sm_XY, local index or UUID, or a saved machine."

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
outputs_option = click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=click.Path(dir_okay=False),
    help="Also write a .png, .svg, .pdf, .html, .csv or .json file.",
)


def show_result(
    result: Result,
    *,
    as_json: bool,
    outputs: Iterable[StrPath | None] = (),
    text: str | None = None,
) -> None:
    """Save a result and then print it, so that a closed pipe cannot lose a file."""
    paths = list(filter(None, outputs))
    for path in paths:
        result.save(path)
    click.echo(json_text(result.to_dict()) if as_json else text or str(result))
    for path in paths:
        tell(f"Wrote {path}")


def check_one_format(*, as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv. -o writes either to a file as well.")


def tell(message: str) -> None:
    """A remark on standard error, such as the name of a file just written."""
    click.echo(paragraph(message), err=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A function that shows a line of progress, on a terminal only."""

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
