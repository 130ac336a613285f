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
    help="The file to write. For a folder (one that exists, or ends in /), it is HOST.json.",
)
@json_option
def command(output: str | None, as_json: bool) -> None:
    """Save a description of this machine, which other commands can read anywhere.

    A snapshot holds the driver's raw replies, the host name, the GPUs' UUIDs and the driver's
    errors in the kernel log. It holds no user names, processes or serial numbers. A broken machine
    is saved too, with its problems. Without -o, the snapshot goes to standard output.

    \b
    Examples:
      gpufacts snapshot -o node07.json
      srun --ntasks-per-node=1 gpufacts snapshot -o results/
      ssh node07 gpufacts snapshot > node07.json
    """
    if output and output.lower().endswith(_OTHER_FORMATS):
        raise InputError(f"Cannot write {output}: a snapshot is JSON. End the name with .json.")
    machine = this_machine()
    if output not in (None, "-"):
        path = save_snapshot(machine, output)
        tell(f"Wrote {path}, with {pluralize(len(machine.gpus), 'GPU')}")
        for finding in machine.health.findings:
            tell(f"{finding}.")
    if as_json or output in (None, "-"):
        click.echo(json_text(snapshot_json(machine)))
