"""gpufacts compat"""

from typing import Any

import click

from gpufacts._compat.api import compat, device_code
from gpufacts._compat.result import DeviceCode
from gpufacts._core.errors import NoGpuError
from gpufacts._core.files import check_outputs
from gpufacts.cli.common import (
    GPU_HELP,
    NEGATIVE_VERDICT,
    json_option,
    outputs_option,
    progress,
    show_result,
)
from gpufacts.cli.exits import BAD_INPUT


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option(
    "--gpu",
    "gpus",
    metavar="GPU",
    multiple=True,
    help=f"{GPU_HELP} For several, write T4,A100, repeat the option, or give a folder of "
    "snapshots. Default: this machine's.",
)
@click.option(
    "--driver",
    metavar="VERSION",
    help="The driver version, such as 550.54, or the CUDA version that it supports, such as 12.4 "
    "or 12040. Default: the machine's own.",
)
@click.option(
    "--platform",
    metavar="NAME",
    help="The host: linux-x86_64, linux-aarch64 or windows-x86_64. Default: the machine's own.",
)
@click.option(
    "--cuda",
    metavar="VERSION",
    help="The toolkit that builds an architecture list. For a package that ships one library per "
    "CUDA version, the version to check.",
)
@click.option(
    "--ignore",
    metavar="GLOB",
    multiple=True,
    help="Leave out the files, folders or packages that match. Repeat it for several.",
)
@click.option(
    "--python",
    metavar="VERSION",
    help="The Python version that a chosen PyTorch build must support, such as 3.10.",
)
@click.option(
    "--require-sass",
    is_flag=True,
    help="Fail code that has only PTX for a GPU, and so needs JIT compilation.",
)
@click.option(
    "--list", "only_list", is_flag=True, help="List the SASS and PTX without checking any GPU."
)
@outputs_option(DeviceCode)
@json_option
@click.pass_context
def command(
    ctx: click.Context,
    /,
    sources: tuple[str, ...],
    gpus: tuple[str, ...],
    driver: str | None,
    platform: str | None,
    python: str | None,
    require_sass: bool,
    only_list: bool,
    outputs: tuple[str, ...],
    as_json: bool,
    **reading: Any,
) -> None:
    """Say whether a wheel, an environment or a PyTorch build runs on a GPU.

    SOURCE is a venv, a conda environment or site-packages; wheels, a binary or a folder; an
    installed package's name; an architecture list; a PyTorch build such as torch==2.7.1+cu128; or
    the output of PyTorch's collect_env, in a file or on standard input (-). The default is the
    environment that gpufacts runs in. The code is read, never loaded or imported.

    The exit status is 1 if the code, or part of it, does not run on some GPU, and 2 if that cannot
    be determined.

    \b
    Examples:
      gpufacts compat
      gpufacts compat .venv --gpu H100 --driver 550.163.01
      gpufacts compat dist/*.whl --gpu T4,A100,H100,B200 --require-sass
      python -m torch.utils.collect_env | gpufacts compat -
      gpufacts compat torch==2.7.1+cu128 --gpu "RTX 5090"
      gpufacts compat torch==auto --gpu 10de:1b80   # the newest build that runs
      gpufacts compat "8.0;9.0a;9.0+PTX" --gpu results/
      gpufacts compat --list kernel.cubin
    """
    check_outputs(outputs, (*sources, *gpus), DeviceCode.formats)

    def show_code() -> None:
        with progress() as show:
            code = device_code(sources or None, progress=show, **reading)
        show_result(code, as_json=as_json, outputs=outputs)

    if only_list:
        show_code()
        return
    try:
        with progress() as show:
            result = compat(
                sources or None,
                gpus or None,
                driver=driver,
                platform=platform,
                python=python,
                require_sass=require_sass,
                progress=show,
                **reading,
            )
    except NoGpuError as error:
        show_code()
        raise NoGpuError(f"{error} Give it with --gpu.") from error
    show_result(result, as_json=as_json, outputs=outputs)
    if result.runs is False:
        ctx.exit(NEGATIVE_VERDICT)
    if result.runs is None and result.verdicts:
        ctx.exit(BAD_INPUT)
