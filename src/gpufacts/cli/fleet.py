"""`gpufacts fleet`."""

import click

from gpufacts._core.files import check_outputs
from gpufacts._core.workers import worker_count
from gpufacts._health.fleet.api import fleet
from gpufacts._health.fleet.result import Fleet
from gpufacts._health.fleet.views.data import fleet_csv
from gpufacts._health.fleet.views.text import remarks
from gpufacts.cli.common import NEGATIVE_VERDICT, json_option, progress, show_result, tell


@click.command()
@click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True)
@click.option(
    "--cuda", metavar="VERSION", help="CUDA for the targets. Default: the oldest driver's."
)
@click.option("-o", "--output", metavar="FILE", help="Also write a page (.html), .csv or .json.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a row for each GPU.")
@json_option
def command(
    paths: tuple[str, ...], cuda: str | None, output: str | None, as_csv: bool, as_json: bool
) -> None:
    """Group like machines, and name each one that is sick or differs from its peers.

    Reads what `gpufacts snapshot` and `gpufacts measure` save, and saved nvidia-smi output. Two
    files of one machine give what changed. Exits 1 if a machine stands out, a group is slow, or a
    file cannot be read.

    \b
    Examples:
      srun --ntasks-per-node=1 gpufacts measure -o results/
      gpufacts fleet results/
      gpufacts fleet results/ -o fleet.html
      gpufacts fleet before.json after.json
    """
    if as_csv and as_json:
        raise click.UsageError("Choose one of --csv and --json.")
    check_outputs([output], paths, Fleet.formats)
    with progress() as show:
        result = fleet(paths, cuda=cuda, workers=worker_count(), progress=show)
    if as_csv:
        if output:
            result.save(output)
        click.echo(fleet_csv(result), nl=False)
        for remark in remarks(result):
            tell(remark)
    else:
        show_result(result, as_json=as_json, outputs=[output])
    if result.healthy is False:
        click.get_current_context().exit(NEGATIVE_VERDICT)
