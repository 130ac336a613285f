"""What to do about an occupancy: changes, block sizes, budgets and waves."""

import math
from bisect import bisect_left
from dataclasses import replace

from gpufacts._core.architecture import WARP_SIZE
from gpufacts._core.errors import InputError, UnknownFigureError
from gpufacts._occupancy.fit import (
    MAX_BARRIERS_PER_BLOCK,
    most_shared_bytes,
    refit,
    resident_clusters,
    round_up,
)
from gpufacts._occupancy.result import (
    Budget,
    Clusters,
    LaunchAdvice,
    LaunchChange,
    Occupancy,
    Waves,
)

# For each resource that a kernel can use less of, the field of BlockResources that sets its use.
_FIELD_OF_RESOURCE = {
    "warps": "threads",
    "registers": "registers",
    "shared_memory": "shared_bytes",
    "barriers": "barriers",
}
# Where block sizes tie, the Best Practices Guide advises starting at 128 to 256 threads.
_USUAL_THREADS = 256


def advise(
    current: Occupancy,
    *,
    target_blocks: int | None = None,
    target_occupancy: float | None = None,
    grid_blocks: int | None = None,
) -> LaunchAdvice:
    """Work out the advice. The budget is for the target, or else for the blocks that fit now."""
    if target_occupancy:
        # The rounding keeps 2/3 of 48 warps from coming out above 32.
        warps = round(target_occupancy * current.max_warps_per_sm, 6)
        target_blocks = max(math.ceil(warps / current.warps_per_block), 1)
    size = current.kernel.cluster_size
    if grid_blocks and grid_blocks % size:
        raise InputError(
            f"A grid of {grid_blocks:,} blocks is not a multiple of the cluster size, {size}, so "
            f"CUDA rejects it. Round the grid up to {round_up(grid_blocks, size):,}."
        )
    notes, waves, clusters, spare = [], None, None, None
    if current.blocks_per_sm:
        most = _largest_use(current, "shared_memory", current.blocks_per_sm)
        if most is not None and not current.is_upper_bound:
            spare = most - current.kernel.shared_bytes
        clusters = resident_clusters(current, grid_blocks) if size > 1 else None
        try:
            per_wave = _blocks_per_wave(current, clusters) if grid_blocks or clusters else None
            waves = _waves(grid_blocks, per_wave) if grid_blocks and per_wave else None
        except UnknownFigureError as error:
            notes.append(f"Waves cannot be counted. {error}")
    if current.is_upper_bound:
        notes.append(why_upper_bound(current))
    if idle := -current.kernel.threads % WARP_SIZE:
        notes.append(f"The last warp of each block has {idle} of its {WARP_SIZE} lanes idle.")
    # What a change would give depends on the registers.
    has_registers = current.kernel.registers is not None
    return LaunchAdvice(
        occupancy=current,
        changes=_changes(current) if has_registers else (),
        best_block_sizes=best_block_sizes(current) if has_registers else (),
        spare_shared_bytes=spare,
        budget=_budget(current, target_blocks or current.blocks_per_sm or 1),
        waves=waves,
        clusters=clusters,
        notes=tuple(notes),
    )


def advice_on(launch: Occupancy | LaunchAdvice) -> LaunchAdvice:
    return launch if isinstance(launch, LaunchAdvice) else advise(launch)


def why_upper_bound(current: Occupancy) -> str:
    if "shared_bytes" in current.kernel.unknown:
        return (
            "The log ends in the middle of a line, so the last kernel's static shared memory may "
            "have been cut off, and its figures are upper bounds. Pass the whole log."
        )
    return (
        "The log does not give the barrier count, and barriers could lower the blocks per SM, so "
        "these are upper bounds. Pass --barriers N (1 if the kernel uses only __syncthreads), or "
        "the log of a recent nvcc."
    )


def by_block_size(current: Occupancy) -> list[Occupancy]:
    most = current.gpu.require("max_threads_per_block")
    return [refit(current, threads=threads) for threads in range(WARP_SIZE, most + 1, WARP_SIZE)]


def best_block_sizes(current: Occupancy) -> tuple[Occupancy, ...]:
    results = by_block_size(current)
    most = max(result.warps_per_sm for result in results)
    return tuple(result for result in results if most and result.warps_per_sm == most)


def with_best_block_size(current: Occupancy) -> Occupancy:
    """Refit at the best block size that is nearest to 256. An exact result beats a bound."""
    best = min(
        best_block_sizes(current),
        key=lambda result: (result.is_upper_bound, abs(result.kernel.threads - _USUAL_THREADS)),
        default=current,
    )
    return replace(best, is_best_block_size=True)


def _changes(current: Occupancy) -> tuple[LaunchChange, ...]:
    wanted = current.blocks_per_sm + 1
    if "blocks" in current.limited_by:
        return ()
    # Fewer threads need fewer registers, so each cut is made before the next is sized.
    together, result = {}, current
    for resource, field in _FIELD_OF_RESOURCE.items():
        if not _allows(result, resource, wanted):
            most = _largest_use(result, resource, wanted)
            if most is None:
                return ()
            together[field] = most
            result = refit(result, **{field: most})
    changes = [LaunchChange(at_most=together, result=result)]
    smaller = [
        result
        for result in by_block_size(current)
        if result.kernel.threads < current.kernel.threads and result.blocks_per_sm >= wanted
    ]
    if smaller and list(together) != ["threads"]:
        changes.append(
            LaunchChange(at_most={"threads": smaller[-1].kernel.threads}, result=smaller[-1])
        )
    # More blocks with no more warps are no gain.
    return tuple(change for change in changes if change.result.warps_per_sm > current.warps_per_sm)


def _budget(current: Occupancy, blocks: int) -> Budget:
    threads, by_resource = current.kernel.threads, current.blocks_by_resource
    reason = None
    if by_resource["warps"] == 0:
        reason = f"a block has at most {current.gpu.max_threads_per_block} threads"
    elif not _allows(current, "warps", blocks):
        reason = (
            f"that takes {blocks * current.warps_per_block} warps, and an SM holds "
            f"{current.max_warps_per_sm}"
        )
    elif not _allows(current, "blocks", blocks):
        reason = f"an SM holds at most {by_resource['blocks']} blocks"
    elif not _allows(current, "barriers", blocks):
        reason = (
            f"with {current.kernel.barriers} barriers per block, an SM holds only "
            f"{by_resource['barriers']}"
        )
    elif (shared_bytes := _largest_use(current, "shared_memory", blocks)) is None:
        reason = "the carve-out is too small for the shared memory that the driver reserves"
    if reason:
        return Budget(threads=threads, blocks_per_sm=blocks, reason=reason)
    return Budget(
        threads=threads,
        blocks_per_sm=blocks,
        registers=_largest_use(current, "registers", blocks),
        shared_bytes=shared_bytes,
    )


def _allows(result: Occupancy, resource: str, blocks: int) -> bool:
    allowed = result.blocks_by_resource[resource]
    return allowed is None or allowed >= blocks


def _largest_use(current: Occupancy, resource: str, blocks: int) -> int | None:
    """The most of a resource that a block can use while that resource allows `blocks`."""
    values = {
        "warps": range(WARP_SIZE, current.gpu.require("max_threads_per_block") + 1, WARP_SIZE),
        "registers": range(1, current.gpu.require("max_registers_per_thread") + 1),
        "shared_memory": range(most_shared_bytes(current.gpu) + 1),
        "barriers": range(1, MAX_BARRIERS_PER_BLOCK + 1),
    }[resource]

    def too_much(value: int) -> bool:
        return not _allows(
            refit(current, **{_FIELD_OF_RESOURCE[resource]: value}), resource, blocks
        )

    fitting = bisect_left(values, True, key=too_much)
    return values[fitting - 1] if fitting else None


def _blocks_per_wave(current: Occupancy, clusters: Clusters | None) -> int | None:
    """The blocks that the whole GPU holds. None where that is a range or a bound."""
    sm_count: int = current.gpu.require("sm_count")
    if current.is_upper_bound:
        return None
    if clusters is None:
        return current.blocks_per_sm * sm_count
    if clusters.most_resident and clusters.fewest_resident == clusters.most_resident:
        return clusters.most_resident * current.kernel.cluster_size
    return None


def _waves(grid_blocks: int, blocks_per_wave: int) -> Waves:
    full_waves, tail_blocks = divmod(grid_blocks, blocks_per_wave)
    return Waves(
        grid_blocks=grid_blocks,
        blocks_per_wave=blocks_per_wave,
        waves=grid_blocks / blocks_per_wave,
        full_waves=full_waves,
        tail_blocks=tail_blocks,
        efficiency=grid_blocks / round_up(grid_blocks, blocks_per_wave),
    )
