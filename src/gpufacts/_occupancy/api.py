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
            f"{size!r} is {exact:,.0f} B if a K is 1024 B, and {number * 1000**power:,.0f} B if it "
            "is 1000 B, as in Nsight Compute's Kbyte. Give the bytes, or a size such as 48K."
        )
    return int(exact)


def whole_number(value: Any, what: str, *, least: int, most: int = _LARGEST) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = int(value) if isinstance(value, float) and value.is_integer() else least - 1
    if least <= number <= most:
        return number
    upper = f" to {most:,}" if most != _LARGEST or number > most else " up"
    raise InputError(f"Give {what} as a whole number from {least}{upper}, not {value!r}.")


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
    """The blocks that one SM holds. A launch that cannot run gives 0, and a `reason`.

    `threads=None` picks the best block size. A block's shared memory is `shared_bytes` plus
    `static_shared_bytes`, each a number or text such as "48K"; the opt-in for large sizes is taken
    as made, and `needs_opt_in` says when it must be. Without `registers`, only a launch that
    cannot run has an answer. A family, such as "Ampere", has one only where its members agree.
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
            f"The launch can run on {fits[0].gpu.name}{', with the opt-in,' if opt_in else ''} if "
            "its registers fit, and they decide its occupancy. Give them (--registers), or the "
            "log of nvcc --resource-usage."
        )
    if threads is None:
        results = [with_best_block_size(result) for result in results]
    if len(results) > 1 and len({(r.blocks_per_sm, r.occupancy) for r in results}) > 1:
        listing = "; ".join(f"{result.gpu.name} holds {result.blocks_per_sm}" for result in results)
        raise AmbiguousGpuError(
            f"The blocks per SM or the occupancy differ: {listing}. Name one GPU, or use "
            "compare_occupancy.",
            tuple(result.gpu.name for result in results),
        )
    return results[0]


def compare_occupancy(gpu: GpuSpecs, **launch: Any) -> OccupancyTable:
    """One launch on each kind of GPU that `gpu` stands for. The keywords are `occupancy`'s."""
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
    """Changes that gain a block, the best block sizes, a target's budget and a grid's waves.

    The target is blocks per SM, or an occupancy above 0 and up to 1. Given a table, it returns one
    that shows this advice for each kernel.
    """
    if target_occupancy is not None:
        if target_blocks is not None:
            raise InputError("Give target_blocks or target_occupancy, not both.")
        if not 0 < target_occupancy <= 1:
            raise InputError(
                f"A target occupancy is above 0 and at most 1 (100%), not {target_occupancy:g}."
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
    """One GPU of each kind, with a family of several compute capabilities taken apart."""
    if isinstance(spec, Gpu) and spec.compute_capability:
        return [spec]
    kinds: dict[object, Gpu] = {}
    for gpu in find_gpus(spec):
        capabilities = sorted({member.require("compute_capability") for member in gpu.members})
        for kind in [gpu] if len(capabilities) == 1 else (lookup(c.sm) for c in capabilities):
            kinds.setdefault((kind.name, kind.sm_count), kind)
    return list(kinds.values())
