"""`gpufacts occupancy`."""

import math
import os
import re
from itertools import zip_longest
from typing import Any

import click

from gpufacts._core.files import check_outputs
from gpufacts._occupancy.api import compare_occupancy, launch_advice
from gpufacts._occupancy.build_log import log_occupancy
from gpufacts._occupancy.result import LaunchAdvice, OccupancyTable
from gpufacts.cli.common import GPU_HELP, NEGATIVE_VERDICT, json_option, outputs_option, show_result

_SHAPE = re.compile(r"\d{1,19}( *[x*\u00d7] *\d{1,19}){0,2}")
_TARGET = re.compile(r"(\d{1,9})|(\d{1,9}(?:[.,]\d+)?) *%")
# Beside the limit on their product, CUDA limits each dimension.
_MOST_EXTENTS = {"threads": (math.inf, math.inf, 64), "grid": (2**31 - 1, 65535, 65535)}

Shape = tuple[int, ...]


def _shape(_ctx: click.Context, option: click.Parameter, text: str | None) -> Shape:
    if text is None:
        return ()
    if not _SHAPE.fullmatch(text.strip().lower()):
        raise click.BadParameter(
            f"write a count such as 1024 or a shape such as 32x8, not {text!r}."
        )
    extents = tuple(map(int, re.findall(r"\d+", text)))
    limits = _MOST_EXTENTS.get(str(option.name), ())
    for axis, extent, most in zip("xyz", extents, limits, strict=False):
        if extent > most:
            raise click.BadParameter(f"CUDA allows at most {most:,} in {axis}, not {extent:,}.")
    return extents


def _target(_ctx: click.Context, _option: click.Parameter, text: str | None) -> dict[str, float]:
    """The keyword of `launch_advice` that --target stands for."""
    if text is None:
        return {}
    match = _TARGET.fullmatch(text.strip())
    if not match:
        raise click.BadParameter(f"write blocks per SM (4) or an occupancy (75%), not {text!r}.")
    if match[1]:
        return {"target_blocks": int(match[1])}
    # 66.7% and 67% both mean two thirds.
    number = match[2].replace(",", ".")
    percent, decimals = float(number), len(number.partition(".")[2])
    if 1 <= percent <= 100:
        percent -= 0.5 / 10**decimals
    return {"target_occupancy": percent / 100}


@click.command()
@click.argument("subject", metavar="[GPU]", required=False)
@click.option("--gpu", metavar="GPU", help=f"{GPU_HELP} The same as the argument.")
@click.option(
    "-t",
    "--threads",
    metavar="N",
    callback=_shape,
    help="Threads per block, such as 256 or 16x16. Default: the best size.",
)
@click.option("-r", "--registers", "--regs", type=int, metavar="N", help="Registers per thread.")
@click.option(
    "-s",
    "--shared",
    "--shared-bytes",
    "--smem",
    "shared_bytes",
    metavar="SIZE",
    default="0",
    help="Shared memory per block, such as 49152 or 48K. With a log, give only the dynamic part.",
)
@click.option(
    "--barriers",
    type=int,
    metavar="N",
    help="Named barriers per block, if no log gives them. Default without a log: 1.",
)
@click.option(
    "--carveout",
    "carveout_percent",
    type=int,
    metavar="PERCENT",
    help="The kernel's preferred shared memory carve-out.",
)
@click.option(
    "--ptxas",
    "log",
    metavar="LOG",
    help="Read the kernels from the output of nvcc --resource-usage, ptxas -v or cuobjdump "
    "-res-usage. Use - for standard input.",
)
@click.option(
    "-k", "--kernel", metavar="TEXT", help="Show only the log's kernels whose name contains TEXT."
)
@click.option(
    "--target",
    metavar="N|N%",
    callback=_target,
    help="Show the launch bounds for N blocks per SM, or N% occupancy.",
)
@click.option(
    "--grid", metavar="N", callback=_shape, help="Blocks in the grid, to count its waves."
)
@click.option(
    "--cluster",
    "--cluster-size",
    metavar="N",
    callback=_shape,
    help="Blocks in each thread block cluster, such as 4 or 2x2.",
)
@outputs_option(OccupancyTable)
@json_option
@click.pass_context
def command(
    ctx: click.Context,
    /,
    subject: str | None,
    gpu: str | None,
    threads: Shape,
    registers: int | None,
    barriers: int | None,
    log: str | None,
    kernel: str | None,
    target: dict[str, Any],
    grid: Shape,
    cluster: Shape,
    outputs: tuple[str, ...],
    as_json: bool,
    **launch: Any,
) -> None:
    """Calculate a kernel's occupancy, and show how to raise it.

    The default GPU is this machine's or, for a build log, the architecture that each kernel was
    compiled for. The exit status is 1 if a launch cannot run.

    \b
    Examples:
      gpufacts occupancy sm_90 --threads 256 --registers 72 --shared 16K
      gpufacts occupancy "RTX 4090" -t 16x16 -r 72 --target 100% --grid 2000
      gpufacts occupancy A100 -t 256 -r 72 -o curves.png
      gpufacts occupancy "H100 SXM" -t 384 -r 168 -s 200K --cluster 4
      nvcc -c --resource-usage kernels.cu 2>&1 | gpufacts occupancy --ptxas -
    """
    is_file = subject and (subject == "-" or os.path.isfile(subject))
    if is_file and not log and registers is None and not str(subject).endswith(".json"):
        # Nothing but a log could supply the registers.
        log, subject = subject, None
    if subject and gpu:
        raise click.UsageError("Name one GPU, as the argument or with --gpu.")
    if log and registers is not None:
        raise click.UsageError("The log already gives the registers, so leave out --registers.")
    if kernel and not log:
        raise click.UsageError("--kernel selects kernels from a build log. Pass one with --ptxas.")
    extents = zip_longest(grid, cluster, fillvalue=1)
    if len(grid) > 1 and any(size and blocks % size for blocks, size in extents):
        raise click.UsageError("Each dimension of the grid must be a multiple of the cluster's.")
    gpu = subject or gpu
    check_outputs(outputs, [log, gpu], OccupancyTable.formats)
    launch |= {
        "threads": math.prod(threads) if threads else None,
        "cluster_size": math.prod(cluster),
    }
    if barriers is not None:
        launch["barriers"] = barriers
    goals = target | ({"grid_blocks": math.prod(grid)} if grid else {})
    if log:
        table = log_occupancy(log, gpu, kernel=kernel or "", **launch)
    else:
        table = compare_occupancy(gpu, registers=registers, **launch)
    result: LaunchAdvice | OccupancyTable
    if not log and len(table.kernels) == 1 and not table.notes:
        result = launch_advice(table.kernels[0].occupancy, **goals)
    else:
        result = launch_advice(table, **goals) if goals else table
    show_result(result, as_json=as_json, outputs=outputs)
    if not all(row.occupancy.blocks_per_sm for row in table.kernels):
        ctx.exit(NEGATIVE_VERDICT)
