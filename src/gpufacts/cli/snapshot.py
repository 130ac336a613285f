"""`gpufacts snapshot`."""

import click

from gpufacts._core.errors import InputError
from gpufacts._core.jsonform import json_text
from gpufacts._machine.api import save_snapshot, this_machine
from gpufacts._machine.snapshot.write import snapshot_json
from gpufacts._render.text import pluralize
from gpufacts.cli.common import json_option, tell

_OTHER_FORMATS = (".csv", ".html", ".pdf", ".png", ".svg", ".xml")


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    help="A file, or a folder (existing, or ending in /) in which to write HOST.json.",
)
@json_option
def command(output: str | None, as_json: bool) -> None:
    """Save this machine, so that any command can read it elsewhere.

    The snapshot holds the driver's raw replies, the host name and the GPUs' UUIDs, and no user
    names, processes or serial numbers. A broken machine is saved too, with its problems. Without
    -o it goes to standard output.

    \b
    Examples:
      gpufacts snapshot -o node07.json
      srun --ntasks-per-node=1 gpufacts snapshot -o results/
      ssh node07 gpufacts snapshot > node07.json
    """
    if output and output.lower().endswith(_OTHER_FORMATS):
        raise InputError(f"A snapshot is JSON, which {output} does not suggest. End it with .json.")
    machine = this_machine()
    if output not in (None, "-"):
        path = save_snapshot(machine, output)
        tell(f"Wrote {path}, with {pluralize(len(machine.gpus), 'GPU')}")
        for finding in machine.health.findings:
            tell(f"{finding}.")
    if as_json or output in (None, "-"):
        click.echo(json_text(snapshot_json(machine)))
