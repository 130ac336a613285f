"""`gpufacts check`."""

from functools import partial

import click

from gpufacts._core.files import check_outputs
from gpufacts._health.check import check
from gpufacts._health.result import HealthReport
from gpufacts._machine.api import TIMEOUT_S
from gpufacts.cli.common import NEGATIVE_VERDICT, json_option, outputs_option, show_result
from gpufacts.cli.exits import BAD_INPUT, NO_GPU

ignore_option = click.option(
    "--ignore",
    multiple=True,
    metavar="RULE",
    help="Skip this rule, such as power_limit, and list it as ignored. Repeat it for several.",
)
since_option = click.option(
    "--since",
    metavar="TIME",
    help="Skip kernel log lines from before TIME, such as 2026-07-03T14:00 or 24h (ago).",
)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True), metavar="[FILE]...")
@click.option("--expect-gpus", type=int, metavar="N", help="Fail unless there are N physical GPUs.")
@click.option(
    "--interval",
    "interval_s",
    type=float,
    metavar="SECONDS",
    help="Take a second sample this much later, to see if PCIe and NVLink errors are growing.",
)
@ignore_option
@since_option
@click.option(
    "--timeout",
    "timeout_s",
    type=float,
    default=TIMEOUT_S,
    metavar="SECONDS",
    help=f"Report a hung driver if it has not answered in this time. Default: {TIMEOUT_S:g}.",
)
@click.option("--details", is_flag=True, help="List every check that was not made, and why.")
@outputs_option(HealthReport)
@json_option
def command(
    files: tuple[str, ...],
    expect_gpus: int | None,
    interval_s: float | None,
    ignore: tuple[str, ...],
    since: str | None,
    timeout_s: float,
    details: bool,
    outputs: tuple[str, ...],
    as_json: bool,
) -> None:
    """Check the health of the GPUs in this machine, or in each FILE.

    It looks at ECC errors, throttling, temperatures, PCIe, NVLink and the Xid errors in the kernel
    log, which usually needs root. It puts no load on a GPU, so it is safe beside a running job.

    FILE is a snapshot, saved nvidia-smi output, a kernel log, a folder of such files, or - for
    standard input.

    \b
    Exit status:
      0  No fault was found. There may be warnings.
      1  A fault. The first line names the GPU and the cause.
      2  Bad input, or no fault was found but a file could not be read.
      3  This machine has no GPU. With --expect-gpus, that is a fault.

    \b
    Examples:
      gpufacts check --expect-gpus 8
      gpufacts check --ignore power_limit --since 24h
      gpufacts check nvidia-bug-report.log.gz
      dmesg | gpufacts check -
      gpufacts check -o /var/lib/node_exporter/gpufacts.prom
    """
    check_outputs(outputs, files, HealthReport.formats)
    report = check(
        files or None,
        expect_gpus=expect_gpus,
        interval_s=interval_s,
        ignore=ignore,
        since=since,
        timeout_s=timeout_s,
    )
    text = partial(report.text, details=details)
    show_result(report, as_json=as_json, outputs=outputs, text=text)
    if not files and [fault.rule for fault in report.faults] == ["no_gpu"]:
        raise click.exceptions.Exit(NO_GPU)
    if report.faults:
        raise click.exceptions.Exit(NEGATIVE_VERDICT)
    if report.unreadable:
        raise click.exceptions.Exit(BAD_INPUT)
