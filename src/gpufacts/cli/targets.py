"""gpufacts targets"""

from functools import partial
from typing import get_args

import click

from gpufacts._core.files import check_outputs
from gpufacts._targets.api import targets
from gpufacts._targets.result import TargetFormat, Targets
from gpufacts.cli.common import json_option, outputs_option, show_result, tell


@click.command()
@click.argument("gpus", metavar="[GPU]...", nargs=-1)
@click.option(
    "--gpu", "option_gpus", metavar="GPU", multiple=True, help="The same as the argument."
)
@click.option(
    "--cuda",
    metavar="VERSION",
    help="The CUDA toolkit, such as 12.8. Default: the nvcc on PATH if it can build for the GPUs, "
    "or else the newest toolkit that can and that their drivers support.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(get_args(TargetFormat), case_sensitive=False),
    default="nvcc",
    show_default=True,
    help="Print -gencode flags, or the value of CMAKE_CUDA_ARCHITECTURES or TORCH_CUDA_ARCH_LIST.",
)
@click.option(
    "--suffix",
    type=click.Choice(["a", "f"], case_sensitive=False),
    help="Use architecture-specific (a) or family-specific (f) targets where they exist.",
)
@click.option("--ptx/--no-ptx", default=True, help="Add PTX for later GPUs. On by default.")
@click.option(
    "--each", is_flag=True, help="Give each compute capability its own target, for full speed."
)
@click.option("--allow-jit", is_flag=True, help="Accept PTX for a GPU newer than the toolkit.")
@outputs_option(Targets)
@json_option
def command(
    gpus: tuple[str, ...],
    option_gpus: tuple[str, ...],
    cuda: str | None,
    form: TargetFormat,
    suffix: str | None,
    ptx: bool,
    each: bool,
    allow_jit: bool,
    outputs: tuple[str, ...],
    as_json: bool,
) -> None:
    """Print the nvcc, CMake or PyTorch targets for a set of GPUs.

    These are the fewest targets whose SASS runs on every GPU. Only the targets go to standard
    output, so the command can be used inside $(...).

    GPU is a name, generation, PCI ID, target or list of targets, local index or UUID, snapshot,
    saved nvidia-smi output, or a folder of such files. The default is this machine's GPUs.

    \b
    Examples:
      nvcc $(gpufacts targets A100 H100) kernel.cu
      nvcc $(gpufacts targets sm_90a sm_100f --no-ptx) kernel.cu
      export CUDAARCHS=$(gpufacts targets T4 L4 --format cmake)
      export TORCH_CUDA_ARCH_LIST=$(gpufacts targets --format torch)
      gpufacts targets results/
      gpufacts targets V100 "RTX 5090" --cuda 12.9 --json
    """
    check_outputs(outputs, gpus + option_gpus, Targets.formats)
    result = targets(
        gpus + option_gpus or None,
        cuda=cuda,
        suffix=suffix,
        ptx=ptx,
        each=each,
        allow_jit=allow_jit,
        ask_nvcc=True,
    )
    # PyTorch has no format for some targets, and that error must come before any file is written.
    text = partial(result.text, form)
    if not as_json:
        text()
    show_result(result, as_json=as_json, outputs=outputs, text=text)
    for remark in () if as_json else result.remarks(form):
        tell(remark)
