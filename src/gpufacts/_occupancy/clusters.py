"""Thread block clusters: the sizes that launch, and how many clusters a GPU holds at once."""

import math

from gpufacts._core.architecture import Architecture
from gpufacts._core.errors import UnknownFigureError
from gpufacts._core.gpu import Gpu
from gpufacts._occupancy.result import Clusters, Occupancy

_SMS_PER_TPC = 2
# NVIDIA does not say whether clusters can fill every block slot, so the low end counts only these.
SURE_BLOCKS_PER_SM = 8


def cluster_refusal(gpu: Gpu, size: int) -> str | None:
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
            f"No source gives the largest cluster of {architecture.compute_capability.sm}.{known} "
            "On the GPU, cudaOccupancyMaxPotentialClusterSize gives it."
        )
    if size > opt_in:
        return f"A cluster has at most {opt_in} blocks, even with the opt-in, not {size}."
    return None


def needs_cluster_opt_in(current: Occupancy) -> bool:
    """Whether a launch that can run has clusters that are not portable."""
    size = current.kernel.cluster_size
    return size > 1 and size > current.gpu.require("architecture").max_blocks_per_cluster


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
