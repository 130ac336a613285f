"""`gpufacts fleet`."""

from functools import partial

import click

from gpufacts._core.files import check_outputs
from gpufacts._core.workers import worker_count
from gpufacts._health.fleet.api import fleet
from gpufacts._health.fleet.result import Fleet
from gpufacts._health.fleet.views.text import remarks
from gpufacts.cli.check import ignore_option, since_option
from gpufacts.cli.common import (
    NEGATIVE_VERDICT,
    check_one_format,
    json_option,
    no_cycle_collection,
    outputs_option,
    progress,
    show_result,
    tell,
)
from gpufacts.cli.exits import BAD_INPUT


@click.command()
@click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True)
@ignore_option
@since_option
@click.option(
    "--details",
    is_flag=True,
    help="Add the checks that were not made, the fleet's totals and its nvcc flags.",
)
@click.option("--cuda", metavar="VERSION", help="Show the details, with nvcc flags for this CUDA.")
@outputs_option(Fleet)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a row for each GPU.")
@json_option
def command(
    paths: tuple[str, ...],
    ignore: tuple[str, ...],
    since: str | None,
    details: bool,
    cuda: str | None,
    outputs: tuple[str, ...],
    as_csv: bool,
    as_json: bool,
) -> None:
    """Check many machines, and name each one that has a fault or differs from its peers.

    It reads the files that `gpufacts snapshot` and `gpufacts measure` save, saved nvidia-smi output
    and kernel logs. A machine's peers are the machines with the same GPUs. Given two files of one
    machine, it also lists what changed.

    The exit status is 1 if a machine stands out or a whole group of peers is slow. Otherwise it is
    2 if a file cannot be read.

    \b
    Examples:
      srun --ntasks-per-node=1 gpufacts measure -o results/
      gpufacts fleet results/
      gpufacts fleet results/ -o fleet.html
      gpufacts fleet before.json after.json
    """
    check_one_format(as_json=as_json, as_csv=as_csv)
    check_outputs(outputs, paths, Fleet.formats)
    with progress() as show, no_cycle_collection():
        result = fleet(
            paths, cuda=cuda, ignore=ignore, since=since, workers=worker_count(), progress=show
        )
    text = partial(result.text, details=details or bool(cuda))
    show_result(result, as_json=as_json, as_csv=as_csv, outputs=outputs, text=text)
    for remark in remarks(result) if as_csv else ():
        tell(remark)
    if result.findings or any(group.slow for group in result.groups):
        raise click.exceptions.Exit(NEGATIVE_VERDICT)
    if result.unreadable:
        raise click.exceptions.Exit(BAD_INPUT)
