"""--max-slowdown, which turns a comparison with a baseline into an exit status."""

import math
from collections.abc import Sequence
from contextlib import suppress

import click

from gpufacts._core.errors import InputError
from gpufacts._core.gpu import Gpu
from gpufacts._render.text import paragraph
from gpufacts.cli.color import echo
from gpufacts.cli.common import NEGATIVE_VERDICT

# A run that is slower by exactly the limit must not fail for a rounding error.
_ROUNDING = 1e-9


def _percent(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    raise click.BadParameter(f"Write {text!r} as a percentage of zero or more, such as 5.")


max_slowdown_option = click.option(
    "--max-slowdown",
    type=_percent,
    metavar="PERCENT",
    help="Exit 1 if the run is slower than the baseline by more than this, and 2 if the two do "
    "not compare.",
)


def check_has_baseline(limit: float | None, baseline: Sequence[object]) -> None:
    if limit is not None and not baseline:
        raise InputError("--max-slowdown needs an earlier run. Give it with --baseline FILE.")


def apply_gate(
    limit: float, slowdown: float | None, why_not: str | None, gpus: tuple[Gpu | None, Gpu | None]
) -> None:
    """Print the verdict to standard error, which keeps JSON and CSV clean, and set the status."""
    before, after = gpus
    if not why_not and before and after and not _models(before) & _models(after):
        why_not = f"The baseline ran on {before} and this run on {after}. Record both on one model."
    if why_not or slowdown is None:
        why_not = why_not or "The time of one of the runs is unknown, or zero."
        raise InputError(f"--max-slowdown has no verdict. {why_not}")
    change = f"{abs(slowdown):.2%} {'more' if slowdown >= 0 else 'less'} time than the baseline"
    fails = slowdown * 100 > limit + _ROUNDING
    verdict = f"{'Failed' if fails else 'Passed'}: this run takes {change}."
    echo(paragraph(f"{verdict} The limit is {limit:g}% more."), err=True)
    if fails:
        raise click.exceptions.Exit(NEGATIVE_VERDICT)


def _models(gpu: Gpu) -> set[str]:
    return {member.product or member.name for member in gpu.members}
