"""gpufacts info"""

import re

import click

from gpufacts._catalog.lookup import lookup
from gpufacts._core.errors import UnknownGpuError
from gpufacts._core.files import check_outputs
from gpufacts._resolve.info import GpuInfo, info
from gpufacts.cli.common import json_option, outputs_option, show_result, tell


@click.command()
@click.argument("specs", nargs=-1, metavar="[GPU]...")
@click.option("--all", "everything", is_flag=True, help="Show every limit, attribute and peak.")
@click.option("--explain", is_flag=True, help="Show each figure's source or formula.")
@outputs_option(GpuInfo)
@json_option
def command(
    specs: tuple[str, ...], everything: bool, explain: bool, outputs: tuple[str, ...], as_json: bool
) -> None:
    """Show a GPU's specifications and theoretical peaks.

    GPU is a name, a cloud instance type, a PCI ID, sm_XY, a local index or UUID, a snapshot or
    saved nvidia-smi output. The default is this machine's GPUs. Several GPUs, or a name that
    matches several products, are shown side by side.

    \b
    Examples:
      gpufacts info "NVIDIA H100 80GB HBM3" --explain
      gpufacts info H100
      gpufacts info a100-sxm4-80gb h100-sxm b200
      gpufacts info p5.48xlarge
      gpufacts info 0 --all
    """
    check_outputs(outputs, specs, GpuInfo.formats)
    result = info(_regrouped(specs) or None, everything=everything, explain=explain)
    show_result(result, as_json=as_json, outputs=outputs)
    if not as_json:
        for problem in result.problems:
            tell(f"Problem: {problem}")


def _regrouped(specs: tuple[str, ...]) -> list[str]:
    """`info rtx 4090`, typed without quotes, is one name."""
    whole = " ".join(specs)
    # A PCI ID or an lspci description is found amid any other words, and would swallow them.
    are_words = len(specs) > 1 and not re.search(r"[:\[]|\b0x", whole)
    if are_words and _is_name(whole) and not all(map(_is_name, specs)):
        return [whole]
    return list(specs)


def _is_name(text: str) -> bool:
    try:
        lookup(text)
    except UnknownGpuError:
        return False
    return True
