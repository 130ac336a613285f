"""The occupancy of a launch shape, and advice on it."""

import operator
import re
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, overload

from gpufacts._catalog.lookup import lookup
from gpufacts._core.architecture import WARP_SIZE, unrounded_shared_bytes
from gpufacts._core.errors import AmbiguousGpuError, InputError, UnknownFigureError
from gpufacts._core.gpu import Gpu
from gpufacts._occupancy.advice import advise, with_best_block_size
from gpufacts._occupancy.fit import fit, needs_cluster_opt_in
from gpufacts._occupancy.result import (
    BlockResources,
    KernelOccupancy,
    LaunchAdvice,
    Occupancy,
    OccupancyTable,
)
from gpufacts._resolve.find import GpuSpecs, find_gpus

_SIZE = re.compile(
    r"(?P<number>\d{1,3}(?:[,_]\d{3}){1,4}|\d{1,15}(?:\.\d{1,12})?) *"
    r"(?:(?P<nsight>[km])byte|(?P<binary>[km])(?:i?b)?|b|bytes?)?(?:/block)?"
)
_LARGEST = 2**62
_POWERS = {"k": 1, "m": 2}

_MOST_GRID_BLOCKS = (2**31 - 1) * 65535**2


def occupancy(
    gpu: GpuSpecs,
    *,
    threads: int | None = None,
    registers: int | None = None,
    shared_bytes: int | str = 0,
    static_shared_bytes: int | str = 0,
    barriers: int = 1,
    carveout_percent: int | None = None,
    cluster_size: int = 1,
) -> Occupancy:
    """Calculate a kernel's theoretical occupancy: how many of its blocks one SM holds at once.

    A launch that cannot run gives 0 blocks and a `reason`. The result assumes that the kernel opts
    in to large shared memory where it has to, and `needs_opt_in` says whether it does.

    Args:
        gpu: Anything that `find_gpus` takes, such as "H100 SXM" or "sm_90".
        threads: Threads per block. None picks the block size with the highest occupancy.
        registers: Registers per thread. It can be left out only to learn that a launch cannot run.
        shared_bytes: Dynamic shared memory per block, in bytes or as text such as "48K".
        static_shared_bytes: Static shared memory per block, which is added to `shared_bytes`.
        barriers: The named barriers that a block uses. `__syncthreads()` alone is 1.
        carveout_percent: The kernel's cudaFuncAttributePreferredSharedMemoryCarveout, if any.
        cluster_size: The blocks in each thread block cluster.

    Raises:
        InputError: An argument is not valid, or `registers` is missing for a launch that can run.
        AmbiguousGpuError: `gpu` covers several GPUs, as "Ampere" does, and their answers differ.
        UnknownFigureError: A hardware limit of this GPU is unknown.
        UnknownGpuError: The name matches no GPU.

    Example:
        >>> import gpufacts
        >>> result = gpufacts.occupancy("sm_90", threads=256, registers=72, shared_bytes="16K")
        >>> result.blocks_per_sm, result.occupancy, result.limited_by
        (3, 0.375, ('registers',))
    """
    if carveout_percent is not None:
        carveout_percent = whole_number(carveout_percent, "the carve-out", least=0, most=100)
    static = parse_bytes(static_shared_bytes)
    kernel = BlockResources(
        threads=WARP_SIZE if threads is None else whole_number(threads, "threads", least=1),
        registers=None if registers is None else whole_number(registers, "registers", least=0),
        shared_bytes=parse_bytes(shared_bytes) + static,
        static_shared_bytes=static,
        barriers=whole_number(barriers, "barriers", least=0),
        carveout_percent=carveout_percent,
        cluster_size=whole_number(cluster_size, "the cluster size", least=1),
    )
    results = [fit(kind, kernel) for kind in kinds_of_gpu(gpu)]
    if registers is None and (fits := [result for result in results if result.blocks_per_sm]):
        opt_in = fits[0].needs_opt_in or needs_cluster_opt_in(fits[0])
        raise InputError(
            "Occupancy depends on registers per thread. Pass --registers N, or the log of nvcc "
            "--resource-usage. The launch is within the other limits of "
            f"{fits[0].gpu.name}{', with the opt-in' if opt_in else ''}."
        )
    if threads is None:
        results = [with_best_block_size(result) for result in results]
    if len(results) > 1 and len({(r.blocks_per_sm, r.occupancy) for r in results}) > 1:
        listing = "; ".join(f"{result.gpu.name} holds {result.blocks_per_sm}" for result in results)
        raise AmbiguousGpuError(
            f"The occupancy differs between these GPUs. In blocks per SM, {listing}. Name one "
            "GPU, or use compare_occupancy.",
            tuple(result.gpu.name for result in results),
        )
    return results[0]


def compare_occupancy(gpu: GpuSpecs, **launch: Any) -> OccupancyTable:
    """Calculate the occupancy of one launch on several GPUs, with a row for each kind.

    A GPU that has no answer is left out, and the table's `notes` say why.

    Args:
        gpu: Anything that `find_gpus` takes, such as a list of names or "Ampere".
        **launch: The keyword arguments of `occupancy`.

    Raises:
        GpuFactsError: A GPU cannot be found, or none has an answer. `occupancy` lists the
            subclasses.

    Example:
        >>> import gpufacts
        >>> table = gpufacts.compare_occupancy(["T4", "A100"], threads=256, registers=32)
        >>> [row.occupancy.blocks_per_sm for row in table.kernels]
        [4, 8]
    """
    rows, notes = [], []
    for kind in kinds_of_gpu(gpu):
        try:
            rows.append(
                KernelOccupancy(name="", compiled=None, occupancy=occupancy(kind, **launch))
            )
        except (UnknownFigureError, InputError) as error:
            # One GPU with no answer must not hide that the launch cannot run on another.
            notes.append(f"Left out {kind.name}. {error}")
            last_error = error
    if not rows:
        raise last_error
    return OccupancyTable(kernels=tuple(rows), notes=tuple(notes))


@overload
def launch_advice(
    result: Occupancy,
    *,
    target_blocks: int | None = None,
    target_occupancy: float | None = None,
    grid_blocks: int | None = None,
) -> LaunchAdvice: ...
@overload
def launch_advice(
    result: OccupancyTable,
    *,
    target_blocks: int | None = None,
    target_occupancy: float | None = None,
    grid_blocks: int | None = None,
) -> OccupancyTable: ...
def launch_advice(
    result: Occupancy | OccupancyTable,
    *,
    target_blocks: int | None = None,
    target_occupancy: float | None = None,
    grid_blocks: int | None = None,
) -> LaunchAdvice | OccupancyTable:
    """Suggest how to raise a launch's occupancy, and work out its launch bounds and waves.

    Args:
        result: The result of `occupancy`. For a table, the return value is a table that shows the
            advice for each kernel.
        target_blocks: The blocks per SM to give a register and shared memory budget for. The
            default is the number that fit now.
        target_occupancy: The same target as an occupancy, above 0 and at most 1.
        grid_blocks: The blocks in the grid, to count its waves.

    Raises:
        InputError: Both targets were given, a number is out of range, or the grid is not a multiple
            of the cluster size.

    Example:
        >>> import gpufacts
        >>> result = gpufacts.occupancy("sm_90", threads=256, registers=72)
        >>> advice = gpufacts.launch_advice(result, target_occupancy=0.5)
        >>> advice.changes[0].at_most, advice.budget.launch_bounds
        ({'registers': 64}, '__launch_bounds__(256, 4)')
    """
    if target_occupancy is not None:
        if target_blocks is not None:
            raise InputError("Give target_blocks or target_occupancy, not both.")
        if not 0 < target_occupancy <= 1:
            raise InputError(
                "The target occupancy must be above 0% and at most 100%, not "
                f"{target_occupancy * 100:g}%."
            )
    if target_blocks is not None:
        target_blocks = whole_number(target_blocks, "the target's blocks per SM", least=1)
    if grid_blocks is not None:
        grid_blocks = whole_number(
            grid_blocks, "the grid's blocks", least=1, most=_MOST_GRID_BLOCKS
        )
    with_goals = partial(
        advise,
        target_blocks=target_blocks,
        target_occupancy=target_occupancy,
        grid_blocks=grid_blocks,
    )
    if isinstance(result, Occupancy):
        return with_goals(result)
    return replace(result, detailed=True, _advise=with_goals)


def kinds_of_gpu(spec: GpuSpecs) -> list[Gpu]:
    """Return one GPU of each kind. A family is split into its compute capabilities."""
    if isinstance(spec, Gpu) and spec.compute_capability:
        return [spec]
    kinds: dict[object, Gpu] = {}
    for gpu in find_gpus(spec):
        capabilities = sorted({member.require("compute_capability") for member in gpu.members})
        for kind in [gpu] if len(capabilities) == 1 else (lookup(c.sm) for c in capabilities):
            kinds.setdefault((kind.name, kind.sm_count), kind)
    return list(kinds.values())


def parse_bytes(size: int | str) -> int:
    """49152 from 49152, "49,152", "48K", "48 KB", "48KiB" or Nsight Compute's "49.15 Kbyte"."""
    if not isinstance(size, str):
        return whole_number(size, "shared memory in bytes", least=0)
    match = _SIZE.fullmatch(size.strip().lower())
    unit = match and (match["nsight"] or match["binary"])
    # 49.152 and 1,500K mean one thing in English and another in German.
    if not match or ("," if unit else ".") in match["number"]:
        raise InputError(f"Cannot read {size!r} as a size. Write it as 49152, 48K, 48KiB or 47.5K.")
    number, power = Decimal(match["number"].replace(",", "")), _POWERS.get(unit or "", 0)
    if match["nsight"]:
        # Nsight Compute rounds to two decimals.
        return int(unrounded_shared_bytes(float(number * 1000**power), 1000**power / 200))
    # CUDA's documents, like its users, mean 1024 bytes by KB.
    exact = number * 1024**power
    if exact % 1:
        raise InputError(
            f"{size!r} is ambiguous: it is {exact:,.0f} B if K means 1024, and "
            f"{number * 1000**power:,.0f} B if K means 1000, as in Nsight Compute's Kbyte. Give "
            "the size in bytes, or a whole size such as 48K."
        )
    return int(exact)


def whole_number(value: Any, what: str, *, least: int, most: int = _LARGEST) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = int(value) if isinstance(value, float) and value.is_integer() else least - 1
    if least <= number <= most:
        return number
    has_most = most != _LARGEST or number > most
    allowed = f"from {least} to {most:,}" if has_most else f"of {least} or more"
    raise InputError(f"Give {what} as a whole number {allowed}, not {value!r}.")
