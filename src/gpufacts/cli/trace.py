"""gpufacts trace"""

from functools import partial
from typing import get_args

import click

from gpufacts._core.files import check_outputs
from gpufacts._trace.api import trace
from gpufacts._trace.places.place import ScopeKind
from gpufacts._trace.reading.serving import STEP_KINDS, StepKind
from gpufacts._trace.result import Trace
from gpufacts.cli.common import (
    GPU_HELP,
    check_one_format,
    json_option,
    no_cycle_collection,
    outputs_option,
    progress,
    show_result,
)
from gpufacts.cli.gate import apply_gate, check_has_baseline, max_slowdown_option


@click.command(
    epilog="""\b
Examples:
  gpufacts trace trace.json.gz -o step.html
  gpufacts trace traces/                      # a folder of ranks
  gpufacts trace after.json --baseline before.json
  gpufacts trace after.json --baseline before.json --max-slowdown 5
  gpufacts trace trace.json --by module
  gpufacts trace trace.json --gpu B200        # the same step on another GPU"""
)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
@click.option("--gpu", metavar="GPU", help=f"{GPU_HELP} Default: the trace's.")
@click.option(
    "--baseline", multiple=True, type=click.Path(), help="An earlier run's file or folder."
)
@max_slowdown_option
@click.option(
    "--step-kind",
    type=click.Choice(STEP_KINDS, case_sensitive=False),
    help="For vLLM and SGLang, the steps to report. Default: decode.",
)
@click.option(
    "--shapes-from",
    type=click.Path(),
    help="A trace of the same model without CUDA graphs, which names the replayed kernels.",
)
@click.option(
    "--by",
    type=click.Choice(get_args(ScopeKind), case_sensitive=False),
    help="Show the step's time by place in the code.",
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    help="List N operators and collectives, and all the advice.",
)
@outputs_option(Trace)
@click.option("--csv", "as_csv", is_flag=True, help="Print the operators as CSV, and nothing else.")
@json_option
def command(
    files: tuple[str, ...],
    gpu: str | None,
    baseline: tuple[str, ...],
    max_slowdown: float | None,
    step_kind: StepKind | None,
    shapes_from: str | None,
    by: ScopeKind | None,
    top: int | None,
    outputs: tuple[str, ...],
    as_csv: bool,
    as_json: bool,
) -> None:
    """Show where a step's time goes, each operator against its roof, and what to fix first.

    The FILEs are one run: PyTorch profiler traces, plain or gzipped, Nsight Systems SQLite
    exports, or a folder with one for each rank. Record them with gpufacts.record, or with
    torch.profiler and record_shapes on. Warm-up is left out. No GPU and no hardware counters are
    needed.
    """
    check_one_format(as_json=as_json, as_csv=as_csv)
    check_has_baseline(max_slowdown, baseline)
    check_outputs(outputs, (*files, *baseline, shapes_from, gpu), Trace.formats)
    with no_cycle_collection(), progress() as show:
        result = trace(
            files,
            gpu=gpu,
            baseline=baseline or None,
            shapes_from=shapes_from,
            step_kind=step_kind,
            progress=show,
        )
    text = partial(result.text, top=top, by=by)
    show_result(result, as_json=as_json, as_csv=as_csv, outputs=outputs, text=text)
    if max_slowdown is not None and result.baseline:
        gpus = result.baseline.gpu, result.gpu
        apply_gate(max_slowdown, result.slowdown, result.why_not_comparable, gpus)
