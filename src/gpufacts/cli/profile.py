"""gpufacts profile"""

import os
import shlex
from typing import Any, get_args

import click

from gpufacts._analyze.profile import ProfiledRun, files_named, profile
from gpufacts._core.errors import InputError
from gpufacts._core.files import check_outputs
from gpufacts._profiles.collection.metrics import CollectionMode
from gpufacts.cli import roofline
from gpufacts.cli.common import GPU_HELP, NEGATIVE_VERDICT, check_one_format, progress, tell

_ROOFLINE_OPTIONS = (
    "details",
    "per_launch",
    "top",
    "baseline",
    "levels",
    "outputs",
    "as_csv",
    "as_json",
)


@click.command(
    # Whatever follows the program is the program's, even without --.
    context_settings={"allow_interspersed_args": False},
    epilog="""\b
Examples:
  gpufacts profile -- ./app input.dat
  gpufacts profile --start-stop --precision bf16 -- python train.py
  gpufacts profile --nvtx-range step -o report.html -- python train.py
  gpufacts profile -k regex:gemm -s 10 -c 5 -- ./app
  gpufacts profile --export after.csv --baseline before.csv -- ./app""",
)
@click.argument("words", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, required=True)
@click.option(
    "--start-stop",
    is_flag=True,
    help="Profile only between cudaProfilerStart and cudaProfilerStop.",
)
@click.option("--nvtx-range", metavar="NAME", help="Profile only inside this NVTX range.")
@click.option(
    "-k",
    "--kernel-name",
    "--kernel",
    metavar="NAME",
    help="Profile only the kernel with this function name, or those that match regex:PATTERN.",
)
@click.option(
    "-c",
    "--launch-count",
    type=click.IntRange(min=1),
    metavar="N",
    help="Profile at most N kernel launches.",
)
@click.option(
    "-s",
    "--launch-skip",
    type=click.IntRange(min=0),
    metavar="N",
    help="Skip the first N kernel launches.",
)
@click.option(
    "--precision",
    multiple=True,
    help=(
        "Count tensor core FLOPs only in these precisions, such as bf16 or bf16,fp8. This needs "
        "fewer replay passes."
    ),
)
@click.option(
    "--two-runs",
    is_flag=True,
    help=(
        "Run the program a second time to count tensor core FLOPs, only for the kernels that use "
        "tensor cores."
    ),
)
@click.option(
    "--mode",
    type=click.Choice(get_args(CollectionMode), case_sensitive=False),
    default="flop",
    help="The roofline to collect metrics for. Default: flop.",
)
@click.option(
    "--export",
    type=click.Path(dir_okay=False),
    help="Where to save the profile. Default: PROGRAM-DATE-TIME.csv.",
)
@click.option("--gpu", metavar="GPU", help=f"{GPU_HELP} Default: this machine's.")
@click.option("--ncu", metavar="PATH", help="The ncu to use. Default: the one installed.")
@click.option(
    "--ncu-option",
    "ncu_options",
    metavar="OPTION",
    multiple=True,
    help="Pass one more argument to ncu. Repeat it for several.",
)
def command(words: tuple[str, ...], **options: Any) -> None:
    """Run a program under Nsight Compute, save the profile, and show its roofline.

    ncu replays each kernel several times, so profile only one step of a long program. The exit
    status is 1 if the program fails after some kernels were profiled.
    """
    shown = {name: options.pop(name) for name in _ROOFLINE_OPTIONS}
    _check_before_running(words, options, shown)
    try:
        with progress() as show:
            is_data = shown["as_json"] or shown["as_csv"]
            run = profile(words, output_to_stderr=is_data, progress=show, **options)
    except BaseException as error:
        for note in getattr(error, "__notes__", ()):
            tell(note)
        raise
    try:
        roofline.show_roofline([run.export], mode=run.mode, gpu=[run.gpu], **shown)
    finally:
        again = " --mode instruction" if options["mode"] == "both" else ""
        for note in (*run.notes, "The profile was saved. To look at it again:"):
            tell(note)
        tell(f"  gpufacts roofline {shlex.quote(str(run.export))}{again}")
    if run.exit_status:
        tell(f"The program failed with status {run.exit_status}, so kernels may be missing.")
        click.get_current_context().exit(NEGATIVE_VERDICT)


command.params += [param for param in roofline.command.params if param.name in _ROOFLINE_OPTIONS]


def _check_before_running(
    words: tuple[str, ...], options: dict[str, Any], shown: dict[str, Any]
) -> None:
    export, outputs, baseline = options["export"], shown["outputs"], shown["baseline"]
    check_outputs(outputs, files_named(words, options["gpu"], *baseline), ProfiledRun.formats)
    check_outputs([export], baseline)
    check_one_format(as_json=shown["as_json"], as_csv=shown["as_csv"])
    for path in baseline:
        if not os.path.exists(path):
            raise InputError(f"The baseline {path} does not exist.")
    if export and os.path.realpath(export) in map(os.path.realpath, outputs):
        raise InputError(f"-o would overwrite the profile, {export}. Choose another name.")
