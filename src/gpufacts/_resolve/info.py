"""`info`: everything about a GPU, be it a product, a device or a saved one."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpufacts._core.gpu import Gpu
from gpufacts._machine.problems import Problem
from gpufacts._render.result import Result, views_in
from gpufacts._render.text import some_of
from gpufacts._resolve.find import GpuSpecs, files_read, named_gpus


@dataclass(frozen=True, kw_only=True, repr=False)
class GpuInfo(Result):
    """The facts and peaks of one or more GPUs."""

    _views = views_in("gpufacts._resolve.views", text="text:info_text", data="text:info_json")

    gpus: tuple[Gpu, ...]
    # What is wrong with the machines that the GPUs are in.
    problems: tuple[Problem, ...] = ()
    # Whether every limit, attribute and peak is shown.
    everything: bool = False
    # Whether each figure's source is shown.
    explain: bool = False
    # Whether the GPUs were named one by one, and so are shown with ratios to the first.
    is_comparison: bool = False
    # The saved machines that were read.
    files: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"GpuInfo({some_of(repr(gpu.name) for gpu in self.gpus)})"

    def _inputs(self) -> Iterable[object]:
        return self.files


def info(gpu: GpuSpecs = None, *, everything: bool = False, explain: bool = False) -> GpuInfo:
    """Report a GPU's specifications and theoretical peaks, or compare several GPUs side by side.

    Args:
        gpu: Anything that `find_gpus` takes. None means this machine's GPUs.
        everything: Also show every hardware limit, device attribute and peak.
        explain: Also show each figure's source or formula.

    Raises:
        UnknownGpuError: A name, device index or UUID matches no GPU.
        NoGpuError: A local GPU was asked for, and this machine has no usable one.
        InputError: A file cannot be read or has no GPU in it.

    Example:
        >>> import gpufacts
        >>> report = gpufacts.info("H100 SXM")
        >>> str(report).splitlines()[0]
        'NVIDIA H100 80GB HBM3 (SXM5)'
        >>> report.to_dict()["gpus"][0]["sm_count"]
        132
    """
    named = named_gpus(gpu)
    machines = {id(entry.machine): entry.machine for entry in named if entry.machine}
    # The GPUs of one machine or folder are listed; those named one by one are compared.
    is_list = isinstance(gpu, list | tuple) and len(gpu) > 1
    return GpuInfo(
        gpus=tuple(entry.gpu for entry in named),
        problems=tuple(problem for machine in machines.values() for problem in machine.problems),
        everything=everything,
        explain=explain,
        is_comparison=len(named) > 1 and (is_list or not machines),
        files=files_read(named),
    )
