"""The results of occupancy: one launch, the advice on it, and a table of several."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpufacts._core.architecture import WARP_SIZE
from gpufacts._core.estimate import Estimate, at_most, between
from gpufacts._core.gpu import Gpu
from gpufacts._occupancy.ptxas import CompiledKernel
from gpufacts._render.result import Result, views_in

_UNEVEN_GPCS = "cards of one product divide their SMs among GPCs differently"


class BlockResources(NamedTuple):
    """The resources that one block of a kernel uses."""

    threads: int
    # Registers per thread. None only if the launch cannot run with any number of registers.
    registers: int | None
    # Static and dynamic shared memory together.
    shared_bytes: int = 0
    # The part of `shared_bytes` that is known to be static.
    static_shared_bytes: int = 0
    # The named barriers in use; __syncthreads() is one.
    barriers: int = 1
    # The kernel's preferred shared memory carve-out, if it sets one.
    carveout_percent: int | None = None
    # The blocks in each thread block cluster.
    cluster_size: int = 1
    # The fields that a build log did not give: "barriers" or "shared_bytes". The kernel may use
    # more of these than is shown.
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Occupancy(Result):
    """A kernel's theoretical occupancy. If no block fits on an SM, `reason` says why."""

    _views = views_in(
        "gpufacts._occupancy.views",
        text="text:launch_text",
        data="data:launch_json",
        picture="plot:launch_picture",
    )

    gpu: Gpu
    # The resources that one block uses.
    kernel: BlockResources
    blocks_per_sm: int
    # The blocks that each resource alone would allow; None where it sets no limit.
    blocks_by_resource: Mapping[str, int | None] = field(compare=False)
    # The registers that a block really takes, after rounding.
    allocated_registers: int | None
    # The shared memory that a block really takes, after rounding and with the driver's reserve.
    allocated_shared_bytes: int
    # The shared memory that the SM is set up with.
    carveout_bytes: int
    # Why the launch cannot run; None if it can.
    reason: str | None
    # Whether the blocks, warps and occupancy may be lower, because of `kernel.unknown`.
    is_upper_bound: bool = False
    # Whether gpufacts chose the block size, since none was given.
    is_best_block_size: bool = field(default=False, compare=False)

    @property
    def warps_per_block(self) -> int:
        return (self.kernel.threads + WARP_SIZE - 1) // WARP_SIZE

    @property
    def warps_per_sm(self) -> int:
        return self.blocks_per_sm * self.warps_per_block

    @property
    def max_warps_per_sm(self) -> int:
        return int(self.gpu.require("max_warps_per_sm"))

    @property
    def occupancy(self) -> float:
        """Resident warps as a fraction of the most that an SM holds, from 0 to 1."""
        return self.warps_per_sm / self.max_warps_per_sm

    @property
    def limited_by(self) -> tuple[str, ...]:
        """The limiting resources, among warps, registers, shared_memory, barriers and blocks."""
        by_resource = self.blocks_by_resource.items()
        return tuple(name for name, blocks in by_resource if blocks == self.blocks_per_sm)

    @property
    def needs_opt_in(self) -> bool:
        """Whether the launch fails until the kernel's dynamic shared memory limit is raised."""
        over_default = self.kernel.shared_bytes > int(self.gpu.require("shared_bytes_per_block"))
        return over_default and self.blocks_by_resource["shared_memory"] != 0

    def estimate(self, figure: Literal["blocks_per_sm", "warps_per_sm", "occupancy"]) -> Estimate:
        """Return a figure, as an upper bound where `is_upper_bound` is set."""
        unknown = " and ".join(self.kernel.unknown)
        reason = f"the log does not give its {unknown}" if self.is_upper_bound else None
        return at_most(getattr(self, figure), reason)

    def __repr__(self) -> str:
        sign = "<=" if self.is_upper_bound else "="
        return (
            f"Occupancy(blocks_per_sm{sign}{self.blocks_per_sm}, "
            f"warps_per_sm{sign}{self.warps_per_sm}, occupancy{sign}{self.occupancy:.4g}, "
            f"limited_by={self.limited_by}, reason={self.reason!r})"
        )


@dataclass(frozen=True, kw_only=True)
class LaunchChange:
    """A change that fits one more block per SM, and the occupancy that it gives."""

    # The most that a block may use, by field of `BlockResources`. All of these must hold.
    at_most: dict[str, int]
    # The occupancy after the change.
    result: Occupancy


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The registers and shared memory that a block may use if `blocks_per_sm` are to fit."""

    threads: int
    blocks_per_sm: int
    # Registers per thread.
    registers: int | None = None
    # Static and dynamic shared memory per block.
    shared_bytes: int | None = None
    # Why that many blocks can never fit; None if they can.
    reason: str | None = None

    @property
    def launch_bounds(self) -> str | None:
        """The CUDA C++ attribute that holds the compiler to this budget."""
        return None if self.reason else f"__launch_bounds__({self.threads}, {self.blocks_per_sm})"


@dataclass(frozen=True, kw_only=True)
class Waves:
    """How a grid divides into waves. A wave is as many blocks as the whole GPU holds at once."""

    grid_blocks: int
    blocks_per_wave: int
    # The grid size divided by the blocks per wave, as in Nsight Compute's Waves Per SM.
    waves: float
    full_waves: int
    # The blocks of the last, partial wave.
    tail_blocks: int
    # The share of block slots in use over all the waves, if blocks take equally long.
    efficiency: float


@dataclass(frozen=True, kw_only=True)
class Clusters:
    """The thread block clusters that a GPU holds at once.

    A cluster lies within one GPC, and cards of one product divide their SMs among GPCs
    differently, so the count is often a range. None is unknown.
    """

    # The largest cluster that every GPU of this compute capability launches.
    portable_size: int
    # Whether the launch fails without cudaFuncAttributeNonPortableClusterSizeAllowed.
    needs_opt_in: bool
    # The two ends of the range of clusters that the whole GPU holds.
    fewest_resident: int | None = None
    most_resident: int | None = None
    # The two ends of the range of waves that the grid takes, counting a partial wave as one.
    fewest_waves: int | None = None
    most_waves: int | None = None

    @property
    def resident(self) -> Estimate | None:
        """The clusters that the whole GPU holds at once."""
        return between(self.fewest_resident, self.most_resident, _UNEVEN_GPCS)

    @property
    def waves(self) -> Estimate | None:
        """The waves that the grid takes."""
        return between(self.fewest_waves, self.most_waves, _UNEVEN_GPCS)


@dataclass(frozen=True, kw_only=True, repr=False)
class LaunchAdvice(Result):
    """An occupancy, with the changes that would raise it, its launch bounds and its waves."""

    _views = Occupancy._views

    occupancy: Occupancy
    # Alternative ways to fit one more block per SM, each as small a change as possible.
    changes: tuple[LaunchChange, ...]
    # The block sizes that keep the most threads resident, smallest first.
    best_block_sizes: tuple[Occupancy, ...]
    # How much more shared memory a block could use without lowering the occupancy.
    spare_shared_bytes: int | None
    # What a block may use for the target, or else for the blocks that fit now.
    budget: Budget
    # None with no grid, with no SM count, or where the blocks in a wave are a range or a bound.
    waves: Waves | None
    # None for a launch without clusters, and for one that cannot run.
    clusters: Clusters | None
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"LaunchAdvice({self.occupancy!r}, {len(self.changes)} changes)"


@dataclass(frozen=True, kw_only=True, slots=True)
class KernelOccupancy:
    """One row of an `OccupancyTable`."""

    # The kernel's name, demangled where possible; empty for a launch that was typed in.
    name: str
    # What the build log says of the kernel, if it came from one.
    compiled: CompiledKernel | None
    occupancy: Occupancy


@dataclass(frozen=True, kw_only=True, repr=False)
class OccupancyTable(Result):
    """The occupancy of a build log's kernels, or of one launch on several architectures."""

    _views = views_in(
        "gpufacts._occupancy.views",
        text="text:table_text",
        data="data:table_json",
        picture="plot:table_picture",
    )

    kernels: tuple[KernelOccupancy, ...]
    # Which kernels or GPUs were left out, and why.
    notes: tuple[str, ...] = ()
    # Whether each kernel is printed as a full report instead of a row.
    detailed: bool = field(default=False, compare=False)
    # The log's path, or None.
    source: str | None = field(default=None, compare=False)
    # Advice is worked out when it is shown, since a log can have tens of thousands of kernels.
    _advise: Callable[[Occupancy], LaunchAdvice] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"OccupancyTable({len(self.kernels):,} kernels)"

    def _inputs(self) -> Iterable[object]:
        return (self.source,)
