"""`gpufacts measure`."""

import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path

import click

from gpufacts._core.errors import GpuFactsError, InputError, missing_extra
from gpufacts._core.files import check_outputs
from gpufacts._machine.api import save_snapshot
from gpufacts._machine.snapshot.write import is_folder
from gpufacts._measure.api import measure_ceilings
from gpufacts._measure.result import MeasuredMachine, is_snapshot_path
from gpufacts._render.result import PICTURE_FORMATS
from gpufacts.cli.common import NEGATIVE_VERDICT, json_option, progress, show_result, tell


@click.command()
@click.option(
    "--gpu",
    "gpus",
    multiple=True,
    metavar="INDEX,...",
    help="The GPUs to measure, by index or UUID. Default: all.",
)
@click.option("--quick", is_flag=True, help="Run only the main tests, in about 3 seconds.")
@click.option(
    "--only", multiple=True, metavar="TEST,...", help="Run only these tests, such as 'dram_*,bf16'."
)
@click.option("--sweep", is_flag=True, help="Add bandwidth and latency for each buffer size.")
@click.option(
    "--sustain",
    type=float,
    metavar="SECONDS",
    help="Add a stress test that checks its results and records clock, power and temperature.",
)
@click.option("--memtest", is_flag=True, help="Add a pattern test of an idle GPU's free memory.")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=click.Path(),
    help="Save a snapshot (FILE.json or FOLDER/) or a plot (.png, .svg or .pdf). "
    "Repeat it for several.",
)
@json_option
def command(
    gpus: tuple[str, ...],
    quick: bool,
    only: tuple[str, ...],
    sweep: bool,
    sustain: float | None,
    memtest: bool,
    outputs: tuple[str, ...],
    as_json: bool,
) -> None:
    """Benchmark each GPU in this machine, and say whether it is healthy.

    It measures memory bandwidth and latency, FLOP/s on CUDA cores and tensor cores, and PCIe and
    NVLink copies, and shows each beside its theoretical peak. It takes about 10 seconds and
    changes no setting. It needs the cu12 or cu13 extra, but no CUDA toolkit.

    The exit status is 1 if a result is low or invalid, a test fails, or `gpufacts check` finds a
    fault in the machine or in a measured GPU. The files given with -o are still written.

    \b
    Examples:
      gpufacts measure
      gpufacts measure --quick --gpu 0
      gpufacts measure -o h100.json && gpufacts roofline --gpu h100.json
      gpufacts measure --only memtest
      gpufacts measure --sweep -o sweep.png
      gpufacts measure --sustain 120 -o heat.png -o heat.json
      srun --ntasks-per-node=1 gpufacts measure -o results/
    """
    files = [output for output in outputs if output != "-"]
    for file in files:
        _check_output(file)
    with progress() as show:
        machine = measure_ceilings(
            _words(gpus) if gpus else None,
            quick=quick,
            only=_words(only),
            sweep=sweep,
            sustain_s=sustain,
            memtest=memtest,
            progress=show,
        )
    # Measuring again is costly, so an output that fails loses neither the others nor the table.
    written, errors = [], []
    for file in files:
        try:
            written.append(_save(machine, file))
        except GpuFactsError as error:
            errors.append(error)
    show_result(machine, as_json=as_json or "-" in outputs)
    for path in written:
        tell(f"Wrote {path}")
    if (sweep or sustain) and not as_json and all(map(is_snapshot_path, files)):
        tell("To plot the curves, add -o FILE.png.")
    if errors:
        raise errors[0]
    if machine.failed:
        click.get_current_context().exit(NEGATIVE_VERDICT)


def _words(values: Iterable[str]) -> list[str]:
    return [word for value in values for word in value.replace(",", " ").split()]


def _save(machine: MeasuredMachine, output: str) -> Path:
    """Return the file's path. A file in a folder is named after the host."""
    if is_folder(output):
        return save_snapshot(machine, output)
    machine.save(output)
    return Path(output)


def _check_output(output: str) -> None:
    """Refuse now what would fail after the measuring."""
    path = Path(output).resolve()
    if is_folder(output):
        # Saving makes the folders that are missing.
        folder = next(parent for parent in (path, *path.parents) if parent.exists())
    else:
        check_outputs([output], [], () if is_snapshot_path(output) else MeasuredMachine.formats)
        folder = path.parent
    is_stream = os.path.exists(output) and not (path.is_file() or path.is_dir())
    if not (is_stream or (folder.is_dir() and os.access(folder, os.W_OK))):
        raise InputError(f"Cannot write {output}: {folder} is not a writable folder.")
    if path.suffix.lower()[1:] in PICTURE_FORMATS and not importlib.util.find_spec("matplotlib"):
        raise missing_extra("plot", "Drawing a picture")
