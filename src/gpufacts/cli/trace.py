"""gpufacts trace"""

import click

from gpufacts._core.files import check_outputs
from gpufacts._core.jsonform import json_text
from gpufacts._trace.api import trace
from gpufacts._trace.result import Trace
from gpufacts._trace.views.data import trace_csv
from gpufacts.cli.common import (
    GPU_HELP,
    check_one_format,
    json_option,
    no_cycle_collection,
    outputs_option,
    progress,
    tell,
)


@click.command(
    epilog="""\b
Examples:
  gpufacts trace trace.json.gz -o step.html
  gpufacts trace traces/                      # a folder of ranks
  gpufacts trace after.json --baseline before.json
  gpufacts trace trace.json --gpu B200        # the same step on another GPU"""
)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
@click.option("--gpu", metavar="GPU", help=f"{GPU_HELP} Default: the trace's.")
@click.option(
    "--baseline", multiple=True, type=click.Path(), help="An earlier run's file or folder."
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    help="List N operators and collectives, and all the advice.",
)
@outputs_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the operators as CSV, and nothing else.")
@json_option
def command(
    files: tuple[str, ...],
    gpu: str | None,
    baseline: tuple[str, ...],
    top: int | None,
    outputs: tuple[str, ...],
    as_csv: bool,
    as_json: bool,
) -> None:
    """Show where a step's time goes, each operator against its roof, and what to fix first.

    The FILEs are one run: PyTorch profiler traces, plain or gzipped, Nsight Systems SQLite
    exports, or a folder with one for each rank. Record with record_shapes=True to get the roofs.
    No GPU and no hardware counters are needed.
    """
    check_one_format(as_json=as_json, as_csv=as_csv)
    if outputs:
        check_outputs(outputs, (*files, *baseline, gpu), Trace.formats)
    with no_cycle_collection(), progress() as show:
        result = trace(files, gpu=gpu, baseline=baseline or None, progress=show)
    for path in outputs:
        result.save(path)
    if as_csv:
        click.echo(trace_csv(result), nl=False)
    else:
        click.echo(json_text(result.to_dict()) if as_json else result.text(top=top))
    for remark in (*(result.notes if as_csv else ()), *(f"Wrote {path}" for path in outputs)):
        tell(remark)
