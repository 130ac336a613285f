"""Compiler targets for a set of GPUs."""

import dataclasses
import re
import subprocess
from collections.abc import Iterator, Sequence

from gpufacts._core.errors import InputError
from gpufacts._core.version import Version
from gpufacts._resolve.find import GpuSpecs, NamedGpu, files_read, local_problems, named_gpus
from gpufacts._targets.plan import WantedGpu, best_toolkit, capabilities_of, plan, toolkit_needs
from gpufacts._targets.result import Targets
from gpufacts._targets.toolkits import (
    CudaVersion,
    Toolkit,
    cuda_for_machine_code,
    driver_of,
    parse_cuda,
    released_toolkits,
    toolkits_named,
)

_NVCC_TIMEOUT_S = 5


def targets(
    gpu: GpuSpecs = None,
    *,
    cuda: CudaVersion | None = None,
    suffix: str | None = None,
    ptx: bool = True,
    each: bool = False,
    allow_jit: bool = False,
    ask_nvcc: bool = False,
) -> Targets:
    """Choose the fewest compiler targets whose SASS runs on all the given GPUs.

    The result gives them as nvcc flags, as CMAKE_CUDA_ARCHITECTURES and as TORCH_CUDA_ARCH_LIST.

    Args:
        gpu: Anything that `find_gpus` takes. None means this machine's GPUs.
        cuda: The CUDA toolkit version, such as "12.8". The default is the newest toolkit that can
            build for all the GPUs and, where their drivers are known, is not newer than those.
        suffix: "a" for architecture-specific or "f" for family-specific targets, on the GPUs that
            have them. A GPU given as "sm_90a" keeps its own suffix.
        ptx: Also embed PTX, so that the code runs on later GPUs.
        each: Give every compute capability its own target, for full speed.
        allow_jit: Accept PTX alone for a GPU that is newer than the toolkit.
        ask_nvcc: Run the nvcc on PATH, and default to its version if it can build for the GPUs.

    Raises:
        InputError: The toolkit is unknown or cannot build for every GPU, or the suffix is not
            valid.
        GpuFactsError: A GPU cannot be found, or its compute capability is unknown.

    Example:
        >>> import gpufacts
        >>> found = gpufacts.targets(["A100", "H100"], cuda="12.8")
        >>> found.torch, found.cmake
        ('8.0;9.0+PTX', '80-real;90')
    """
    if suffix and suffix not in ("a", "f"):
        raise InputError(
            f"The suffix must be a (architecture-specific) or f (family-specific), not {suffix!r}."
        )
    named = named_gpus(gpu)
    wanted = list(dict.fromkeys(_wanted_gpus(named, suffix or "")))
    oldest, where = _oldest_driver(named)
    nvcc = _nvcc_toolkit() if ask_nvcc and cuda is None else None
    toolkit, notes = _choose_toolkit(wanted, cuda, nvcc, allow_jit=allow_jit, driver=oldest)
    if oldest and oldest < cuda_for_machine_code(toolkit.version):
        notes.append(
            f"Code built with CUDA {toolkit.version} does not run on {where}, whose driver "
            f"supports only up to CUDA {oldest}. Update that driver, or build with CUDA {oldest}."
        )
    result = plan(wanted, toolkit, ptx=ptx, each=each, allow_jit=allow_jit)
    if suffix and not any(target.suffix == suffix for target in result.machine_code):
        notes.append(f"None of these GPUs has a target with the suffix {suffix}.")
    return dataclasses.replace(
        result,
        notes=(*local_problems(named), *notes, *result.notes),
        files=files_read(named),
    )


def _wanted_gpus(named: Sequence[NamedGpu], suffix: str) -> Iterator[WantedGpu]:
    first_with_suffix = min(
        target.capability for target in released_toolkits()[-1].targets if target.suffix == suffix
    )
    for entry in named:
        named_suffix = entry.target.suffix if entry.target else ""
        for capability, name in capabilities_of(entry.gpu).items():
            # A GPU from before the suffix existed gets its plain target.
            default_suffix = suffix if capability >= first_with_suffix else ""
            yield WantedGpu(
                capability, named_suffix or default_suffix, str(entry.target or name), ptx=entry.ptx
            )


def _oldest_driver(named: Sequence[NamedGpu]) -> tuple[Version | None, str]:
    """The CUDA version of the oldest known driver, and a GPU that it drives."""
    drivers = (
        (driver.cuda, f"{entry.gpu.name} ({entry.file})" if entry.file else entry.gpu.name)
        for entry in named
        if (driver := driver_of(entry.gpu)) and not driver.or_later
    )
    return min(drivers, default=(None, ""))


def _choose_toolkit(
    wanted: list[WantedGpu],
    cuda: CudaVersion | None,
    nvcc: Toolkit | None,
    *,
    allow_jit: bool,
    driver: Version | None,
) -> tuple[Toolkit, list[str]]:
    """The toolkit, and a note on why it was chosen."""
    if cuda is not None:
        choices = toolkits_named(cuda)
        toolkit = best_toolkit(wanted, choices) or choices[-1]
        exact = parse_cuda(cuda) == toolkit.version
        return toolkit, [] if exact else [f"Treating CUDA {cuda} as CUDA {toolkit.version}."]
    released = released_toolkits()
    if nvcc and (allow_jit or best_toolkit(wanted, [nvcc])):
        return nvcc, [f"Assuming CUDA {nvcc.version}, the version of the nvcc on PATH."]
    reached = best_toolkit(wanted, [t for t in released if driver and t.version <= driver])
    newest = reached or best_toolkit(wanted, released)
    if newest is None:
        raise InputError(
            f"No single CUDA toolkit can build for all of these GPUs: {toolkit_needs(wanted)}"
        )
    also = " and that their drivers support" if reached else ""
    note = f"Assuming CUDA {newest.version}, the newest toolkit that builds for these GPUs{also}."
    if nvcc:
        note += f" The nvcc on PATH is {nvcc.version}, and will refuse these targets."
    return newest, [note]


def _nvcc_toolkit() -> Toolkit | None:
    try:
        reply = subprocess.run(
            ["nvcc", "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_NVCC_TIMEOUT_S,
            check=False,
        )
        release = re.search(rb"release (\d+\.\d+)", reply.stdout)
        return release and toolkits_named(release[1].decode())[0]
    except (OSError, subprocess.TimeoutExpired, InputError):
        return None
