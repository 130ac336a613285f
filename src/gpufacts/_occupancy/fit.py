"""How many blocks and clusters of a launch fit on a GPU, and what limits them."""

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from gpufacts._catalog.architectures import architectures
from gpufacts._core.architecture import WARP_SIZE, Architecture, ComputeCapability
from gpufacts._core.errors import UnknownFigureError
from gpufacts._core.gpu import Gpu
from gpufacts._occupancy.result import BlockResources, Clusters, Occupancy

MAX_BARRIERS_PER_BLOCK = 16
# NVIDIA does not say whether clusters can fill every block slot of an SM, so the low end of the
# range of resident clusters counts only this many slots.
SURE_BLOCKS_PER_SM = 8

_FIRST_MODELLED = (3, 0)
_LAUNCH_PARTITIONS = 4
_SMS_PER_TPC = 2


class _Limits(NamedTuple):
    """The fields of a Gpu that occupancy depends on. All of them are known."""

    compute_capability: ComputeCapability
    max_threads_per_block: int
    max_threads_per_sm: int
    max_blocks_per_sm: int
    max_registers_per_thread: int
    registers_per_block: int
    registers_per_sm: int
    shared_bytes_per_block: int
    shared_bytes_per_block_optin: int
    shared_bytes_per_sm: int
    reserved_shared_bytes_per_block: int


_read_limits = attrgetter(*_Limits._fields)


def fit(gpu: Gpu, kernel: BlockResources) -> Occupancy:
    """The occupancy of a kernel whose figures are whole numbers, with at least one thread."""
    limits = _limits_of(gpu)
    # For a GPU that is newer than the table, assume the allocation units of the newest one in it.
    rules: Any = gpu.architecture or architectures()[-1]
    warps = (kernel.threads + WARP_SIZE - 1) // WARP_SIZE
    warp_registers = round_up((kernel.registers or 0) * WARP_SIZE, rules.registers_per_allocation)
    shared_bytes = round_up(
        kernel.shared_bytes + limits.reserved_shared_bytes_per_block,
        rules.shared_bytes_per_allocation,
    )
    refusals = dict(_refusals(kernel, limits, warps, warp_registers))
    carveout = limits.shared_bytes_per_sm
    if kernel.carveout_percent is not None and "shared_memory" not in refusals:
        carveout = _carveout(gpu, max(carveout * kernel.carveout_percent // 100, shared_bytes))

    by_resource: dict[str, int | None] = {
        "warps": limits.max_threads_per_sm // WARP_SIZE // warps,
        "registers": None,
        "shared_memory": carveout // shared_bytes if shared_bytes else None,
        "barriers": None,
        "blocks": limits.max_blocks_per_sm,
    }
    if warp_registers:
        partitions = rules.register_partitions
        warps_per_partition = limits.registers_per_sm // partitions // warp_registers
        by_resource["registers"] = warps_per_partition * partitions // warps
    # Every block slot comes with a barrier, so one alone is never the limit.
    if 1 < kernel.barriers <= MAX_BARRIERS_PER_BLOCK and rules.barriers_per_sm:
        if gpu.architecture is None:
            target = limits.compute_capability.sm
            raise UnknownFigureError(f"The barriers per SM of {target} are unknown.")
        by_resource["barriers"] = rules.barriers_per_sm // kernel.barriers
    by_resource |= dict.fromkeys(refusals, 0)

    blocks = min(allowed for allowed in by_resource.values() if allowed is not None)
    if kernel.cluster_size > 1 and (refusal := _cluster_refusal(gpu, kernel.cluster_size)):
        refusals["clusters"], blocks = refusal, 0
    return Occupancy(
        gpu=gpu,
        kernel=kernel,
        blocks_per_sm=blocks,
        blocks_by_resource=by_resource,
        allocated_registers=None if kernel.registers is None else warp_registers * warps,
        allocated_shared_bytes=shared_bytes,
        carveout_bytes=carveout,
        reason=" ".join(refusals.values()) or None,
        is_upper_bound=bool(kernel.unknown)
        and _may_hold_fewer(kernel, rules.barriers_per_sm, blocks),
    )


def refit(current: Occupancy, **changes: Any) -> Occupancy:
    """The occupancy with some of the block's resources changed."""
    kernel = current.kernel._replace(**changes)
    if kernel.static_shared_bytes > kernel.shared_bytes:
        kernel = kernel._replace(static_shared_bytes=kernel.shared_bytes)
    return fit(current.gpu, kernel)


def most_shared_bytes(gpu: Gpu) -> int:
    """The most shared memory that a block can have, with the opt-in where there is one."""
    default, optin = map(gpu.require, ("shared_bytes_per_block", "shared_bytes_per_block_optin"))
    return int(max(default, optin))


def barriers_per_sm(gpu: Gpu) -> int | None:
    """None before Hopper, where barriers limit nothing."""
    return gpu.architecture.barriers_per_sm if gpu.architecture else None


def round_up(count: int, unit: int) -> int:
    return (count + unit - 1) // unit * unit


def _limits_of(gpu: Gpu) -> _Limits:
    capability = gpu.compute_capability or gpu.require("compute_capability")
    if capability < _FIRST_MODELLED:
        raise UnknownFigureError(
            f"gpufacts calculates occupancy for compute capability 3.0 and later, and {gpu.name} "
            f"has {capability}."
        )
    values = _read_limits(gpu)
    # `require` says why a figure is missing, or finds the one that a family agrees on.
    return _Limits._make(map(gpu.require, _Limits._fields) if None in values else values)


def _refusals(
    kernel: BlockResources, limits: _Limits, warps: int, warp_registers: int
) -> Iterator[tuple[str, str]]:
    """Each resource of which a block asks for more than it may have, with the reason."""
    threads, registers = kernel.threads, kernel.registers or 0
    if threads > (most := limits.max_threads_per_block):
        yield "warps", f"A block has at most {most} threads, not {threads}."

    # At launch a block is charged for the same number of warps in each of four partitions.
    charged = warp_registers * round_up(warps, _LAUNCH_PARTITIONS)
    if registers > (most := limits.max_registers_per_thread):
        yield "registers", f"A thread has at most {most} registers, not {registers}."
    elif charged > (most := limits.registers_per_block):
        taken = f"{threads} threads of {registers} registers take {charged:,} registers"
        yield "registers", f"{taken} after rounding, and a block has at most {most:,}."

    default = limits.shared_bytes_per_block
    # Drivers report an opt-in limit of 0 for some GPUs that have no opt-in.
    if kernel.shared_bytes > (most := max(limits.shared_bytes_per_block_optin, default)):
        how = ", even with the opt-in" if most > default else ""
        limit = f"A block has at most {most:,} B of shared memory{how}"
        yield "shared_memory", f"{limit}, not {kernel.shared_bytes:,}."
    elif (static := kernel.static_shared_bytes) > default:
        limit = f"A block has at most {default:,} B of static shared memory, not {static:,}"
        yield "shared_memory", f"{limit}; only dynamic shared memory can exceed that."

    if kernel.barriers > (most := MAX_BARRIERS_PER_BLOCK):
        yield "barriers", f"A block has at most {most} barriers, not {kernel.barriers}."


def _carveout(gpu: Gpu, wanted_bytes: int) -> int:
    """The smallest split of L1 and shared memory that gives `wanted_bytes`."""
    sizes = gpu.require("architecture").shared_carveouts_kib
    fitting = (kib * 1024 for kib in sizes if kib * 1024 >= wanted_bytes)
    return min(fitting, default=int(gpu.require("shared_bytes_per_sm")))


def _may_hold_fewer(kernel: BlockResources, sm_barriers: int | None, blocks: int) -> bool:
    """Whether the resources that are unknown could limit an SM to fewer than `blocks`."""
    if "shared_bytes" in kernel.unknown:
        return blocks > 0
    return sm_barriers is not None and sm_barriers // MAX_BARRIERS_PER_BLOCK < blocks


def needs_cluster_opt_in(current: Occupancy) -> bool:
    """Whether a launch that can run has clusters that are not portable."""
    size = current.kernel.cluster_size
    return size > 1 and size > (current.gpu.require("architecture").max_blocks_per_cluster or 0)


def resident_clusters(current: Occupancy, grid_blocks: int | None) -> Clusters:
    """The range over every way in which the GPU's SMs could be divided among its GPCs."""
    architecture: Architecture = current.gpu.require("architecture")
    size, sms = current.kernel.cluster_size, current.gpu.sm_count
    portable = architecture.max_blocks_per_cluster or 0
    most = sms and sms * current.blocks_per_sm // size
    # A GPC is made of whole TPCs, so clusters of two leave no SM over.
    stranded_per_gpc = size - math.gcd(size, _SMS_PER_TPC)
    fewest = None
    if sms and not current.is_upper_bound and (architecture.max_gpcs or not stranded_per_gpc):
        usable = max(sms - stranded_per_gpc * (architecture.max_gpcs or 0), 0)
        fewest = math.ceil(usable / size) * min(current.blocks_per_sm, SURE_BLOCKS_PER_SM)
        fewest = min(fewest, most or 0)

    def waves(resident: int | None) -> int | None:
        if not (grid_blocks and resident):
            return None
        return (grid_blocks // size + resident - 1) // resident

    return Clusters(
        portable_size=portable,
        needs_opt_in=needs_cluster_opt_in(current),
        fewest_resident=fewest,
        most_resident=most,
        fewest_waves=waves(most),
        most_waves=waves(fewest),
    )


def _cluster_refusal(gpu: Gpu, size: int) -> str | None:
    """Why clusters of `size` blocks cannot launch, or None if they can."""
    architecture: Architecture = gpu.require("architecture")
    portable = architecture.max_blocks_per_cluster
    opt_in = architecture.max_blocks_per_cluster_optin
    if portable == 0:
        return "Thread block clusters need compute capability 9.0 or later."
    if portable and size <= portable:
        return None
    if opt_in is None:
        known = f" Sizes up to {portable} are portable." if portable else ""
        raise UnknownFigureError(
            f"The largest cluster size of {architecture.compute_capability.sm} is unknown.{known} "
            "On the GPU itself, cudaOccupancyMaxPotentialClusterSize gives it."
        )
    if size > opt_in:
        return f"A cluster has at most {opt_in} blocks, even with the opt-in, not {size}."
    return None
