"""`gpufacts topology`."""

import click

from gpufacts._core.files import check_outputs
from gpufacts._machine.api import topology
from gpufacts._machine.result import Topology
from gpufacts.cli.common import json_option, outputs_option, show_result


@click.command()
@click.argument("file", required=False, type=click.Path())
@outputs_option(Topology)
@json_option
def command(file: str | None, outputs: tuple[str, ...], as_json: bool) -> None:
    """Show how the GPUs in this machine, or in the snapshot FILE, are connected.

    It prints each GPU's NUMA node and, for each pair of GPUs, the link type (as in
    `nvidia-smi topo -m`), peer-to-peer access, native atomics and CUDA's performance rank.

    \b
    Examples:
      gpufacts topology
      gpufacts topology node07.json
      gpufacts topology --json | jq .can_access
    """
    check_outputs(outputs, [file], Topology.formats)
    show_result(topology(file), as_json=as_json, outputs=outputs)
