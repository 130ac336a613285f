"""`gpufacts list`."""

import click

from gpufacts._machine.api import load_machine, machine_to_list, this_machine
from gpufacts.cli.common import json_option, show_result


@click.command()
@click.argument("file", required=False, type=click.Path())
@json_option
def command(file: str | None, as_json: bool) -> None:
    """One line per GPU and MIG slice here, or in FILE, and what is wrong if something is.

    FILE is a snapshot, or saved output of nvidia-smi. GPUs are numbered as CUDA and PyTorch number
    them; those that CUDA cannot use follow, in brackets. The exit status is 0 even with no GPU or
    a sick one: for a verdict, use check.

    \b
    Examples:
      gpufacts list
      gpufacts list node07.json
      gpufacts list --json | jq '.problems[].kind'
    """
    # The JSON can be saved for `check` and `fleet`, so it holds every reading.
    probe = this_machine if as_json else machine_to_list
    show_result(probe() if file is None else load_machine(file), as_json=as_json)
