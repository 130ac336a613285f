"""gpufacts roofline"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, get_args

import click

from gpufacts._analyze.roofline import roofline
from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath, check_outputs
from gpufacts._profiles.launch import LEVELS
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import RoofChoice, RooflineMode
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

_TIME = re.compile(r"(.+?) ?(s|ms|us|ns)")
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def _count(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise click.BadParameter(f"Write {text!r} as a plain number of zero or more, such as 2e12.")


def _seconds(text: str) -> float:
    """A bare number is refused, since timers differ: do_bench gives ms, and perf_counter s."""
    if match := _TIME.fullmatch(text.strip().casefold().replace("\N{GREEK SMALL LETTER MU}", "u")):
        with suppress(ValueError):
            if 0 < float(match[1]) < math.inf:
                return float(match[1]) * _SECONDS[match[2]]
    raise click.BadParameter(f"Write {text!r} as a time above zero with its unit: 3.1ms or 450us.")


@click.command(
    epilog="""\b
Examples:
  gpufacts roofline profile.csv -o roofline.png -o report.html
  gpufacts roofline profile.ncu-rep --mode instruction --top 10
  gpufacts roofline after.csv --baseline before.csv --max-slowdown 5
  gpufacts roofline --gpu H100-SXM --flops 2e12 --precision bf16 \\
      --bytes 1e9 --time 3.1ms
  gpufacts roofline --gpu A100-SXM4-80GB --gpu H100-SXM -o roofs.pdf"""
)
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path())
@click.option(
    "--gpu",
    metavar="GPU",
    multiple=True,
    help=f"{GPU_HELP} Default: the profile's. Another gives a projection onto it.",
)
@click.option("--details", is_flag=True, help="Show every kernel, memory level, roof and note.")
@click.option(
    "--mode",
    type=click.Choice(get_args(RooflineMode), case_sensitive=False),
    help="The model. Default: flop, unless the profile counts instructions only.",
)
@click.option("--per-launch", is_flag=True, help="List launches instead of summing them by kernel.")
@click.option(
    "-k",
    "--kernel",
    "--filter",
    metavar="TEXT",
    multiple=True,
    help="Keep names that contain TEXT, or else match it as a regular expression.",
)
@click.option(
    "--nvtx", metavar="TEXT", multiple=True, help="Keep launches inside a matching NVTX range."
)
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="Keep the N longest by time.")
@click.option(
    "--baseline",
    multiple=True,
    type=click.Path(),
    help="An earlier run to compare with; once per file.",
)
@max_slowdown_option
@click.option("--flops", type=_count, metavar="N", help="The FLOPs of one kernel timed by hand.")
@click.option("--bytes", "moved", type=_count, metavar="N", help="The bytes it reads and writes.")
@click.option("--time", "seconds", type=_seconds, metavar="TIME", help="Its time, such as 3.1ms.")
@click.option(
    "--precision", help="Of FLOPs given without one, or of the roofs alone: fp32, bf16..."
)
@click.option(
    "--roofs",
    type=click.Choice(get_args(RoofChoice), case_sensitive=False),
    default="best",
    help="best: measured, else the profile's, else theoretical. "
    "published: the V100 ceilings of Ding and Williams.",
)
@click.option(
    "--level",
    "levels",
    multiple=True,
    type=click.Choice(LEVELS, case_sensitive=False),
    help="Draw only this memory level.",
)
@outputs_option(Roofline)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV. Notes go to standard error.")
@json_option
def command(
    files: tuple[str, ...],
    flops: float | None,
    moved: float | None,
    seconds: float | None,
    **options: Any,
) -> None:
    """Show what bounds each kernel, and the time that reaching the roof would save.

    The FILEs are one run: the output of Nsight Compute or nvprof, a PyTorch trace, or a table of
    name, flops, bytes and seconds. One kernel timed by hand needs only --flops, --bytes and
    --time. With neither, shows the roofs alone, of each --gpu or of this machine.
    """
    if (flops, moved, seconds) == (None, None, None):
        show_roofline(files, **options)
    elif files or None in (flops, moved, seconds):
        raise InputError("Give all of --flops (0 for a copy), --bytes and --time, or else a FILE.")
    else:
        row = {"name": "kernel", "flops": flops, "bytes": moved, "seconds": seconds}
        show_roofline([row], **options)


@no_cycle_collection()
def show_roofline(
    source: Sequence[Any],
    *,
    outputs: Sequence[StrPath] = (),
    as_json: bool = False,
    as_csv: bool = False,
    details: bool = False,
    levels: Sequence[str] = (),
    baseline: Sequence[StrPath] = (),
    max_slowdown: float | None = None,
    **options: Any,
) -> None:
    """Print a roofline and write its `outputs`. `options` are those of `gpufacts.roofline`."""
    check_one_format(as_json=as_json, as_csv=as_csv)
    check_has_baseline(max_slowdown, baseline)
    check_outputs(outputs, (*source, *baseline, *(options.get("gpu") or ())), Roofline.formats)
    with progress() as show:
        result = roofline(source or None, baseline=baseline or None, progress=show, **options)
    show_result(
        result,
        as_json=as_json,
        as_csv=as_csv,
        outputs=outputs,
        text=partial(result.text, details=details),
        save=partial(result.save, levels=levels or LEVELS),
    )
    if max_slowdown is not None:
        runs = result.comparison
        gpus = runs.before_gpu if runs else None, result.gpu
        apply_gate(max_slowdown, runs.slowdown if runs else None, result.why_not_comparable, gpus)
