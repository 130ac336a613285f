"""`gpufacts list`."""

import click

from gpufacts._core.files import check_outputs
from gpufacts._machine.api import load_machine, machine_to_list, this_machine
from gpufacts._machine.result import Machine
from gpufacts.cli.common import json_option, outputs_option, show_result


@click.command()
@click.argument("file", required=False, type=click.Path())
@outputs_option(Machine)
@json_option
def command(file: str | None, outputs: tuple[str, ...], as_json: bool) -> None:
    """List the GPUs and MIG slices in this machine, or in FILE, and any problem with them.

    FILE is a snapshot, or saved output of nvidia-smi. GPUs are numbered as CUDA and PyTorch number
    them. Those that CUDA cannot use come last, with their numbers in parentheses. A .json file
    written with -o is a snapshot.

    The exit status is 0 even with no GPU or a faulty one. For a verdict, use `gpufacts check`.

    \b
    Examples:
      gpufacts list
      gpufacts list node07.json
      gpufacts list --json | jq '.problems[].kind'
    """
    check_outputs(outputs, [file], Machine.formats)
    # `check` and `fleet` can read the JSON later, so it holds every reading.
    probe = this_machine if as_json or outputs else machine_to_list
    show_result(probe() if file is None else load_machine(file), as_json=as_json, outputs=outputs)
