"""Compute capabilities, and the facts that follow from each."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufacts._core.frozen import empty_map

WARP_SIZE = 32
# No GPU allocates shared memory more finely than this.
SHARED_GRANULE_BYTES = 128
FIRST_WITH_SPARSITY = (8, 0)
TRANSACTION_BYTES = 32

_DOTTED = re.compile(r"(?:cc|sm|compute)?[ _-]?([1-9]\d?)[._](\d)[af]?")
_JOINED = re.compile(r"(?:cc|sm|compute)[ _-]?([1-9]\d?)(\d)[af]?")


class ComputeCapability(NamedTuple):
    """A compute capability, such as 9.0. It compares with tuples, as in `>= (8, 0)`."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def sm(self) -> str:
        """The compiler's name, such as sm_90."""
        return f"sm_{self.major}{self.minor}"

    @classmethod
    def parse(cls, text: str) -> "ComputeCapability | None":
        """Read 9.0, sm_90, sm_90a or compute_90. None for any other text."""
        text = text.strip().lower()
        match = _DOTTED.fullmatch(text) or _JOINED.fullmatch(text)
        return cls(int(match[1]), int(match[2])) if match else None


THOR = ComputeCapability(11, 0)
THOR_BEFORE_CUDA_13 = ComputeCapability(10, 1)


def current_number(capability: ComputeCapability) -> ComputeCapability:
    """Return a compute capability as CUDA 13 numbers it: Thor's 10.1 became 11.0."""
    return THOR if capability == THOR_BEFORE_CUDA_13 else capability


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """What all GPUs of one compute capability have in common. None is unknown.

    The fields that `Gpu` has too are described there.
    """

    compute_capability: ComputeCapability
    generation: str
    cores_per_sm: int | None = None
    tensor_cores_per_sm: int | None = None
    schedulers_per_sm: int | None = None
    l1_bytes_per_clock: int | None = None
    max_threads_per_block: int | None = None
    max_threads_per_sm: int | None = None
    max_blocks_per_sm: int | None = None
    max_registers_per_thread: int | None = None
    registers_per_block: int | None = None
    registers_per_sm: int | None = None
    shared_bytes_per_block: int | None = None
    shared_bytes_per_block_optin: int | None = None
    shared_bytes_per_sm: int | None = None
    reserved_shared_bytes_per_block: int | None = None

    # The sizes that an SM's shared memory can be set to; L1 gets the rest.
    shared_carveouts_kib: tuple[int, ...] = ()
    # The parts of an SM's register file. A warp takes all its registers from one.
    register_partitions: int | None = None
    # A warp's registers are rounded up to a multiple of this.
    registers_per_allocation: int | None = None
    # A block's shared memory is rounded up to a multiple of this.
    shared_bytes_per_allocation: int | None = None
    # The barriers that an SM's blocks share. None before Hopper, where they limit nothing.
    barriers_per_sm: int | None = None
    # The largest portable thread block cluster; 0 where there are no clusters.
    max_blocks_per_cluster: int | None = None
    # The largest cluster with cudaFuncAttributeNonPortableClusterSizeAllowed.
    max_blocks_per_cluster_optin: int | None = None
    # The GPCs of the largest chip. A cluster runs within one.
    max_gpcs: int | None = None

    # The features that SASS built for an earlier minor version cannot use, according to the PTX ISA
    # manual and the tuning guides.
    own_target_adds: str | None = None

    # Whether it is a Tegra (Jetson) chip, which does not share cubins with any other GPU.
    is_tegra: bool = False
    # Whether the GPU shares the system's memory. Nsight Compute then has no dram__ counters.
    is_integrated: bool = False
    # Whether L2 has two partitions. Its counters then count a request again when it crosses between
    # them.
    has_split_l2: bool = False
    # Whether it has instructions that work on two FP32 values at once.
    has_packed_fp32: bool = False
    # Whether NVIDIA has published the arithmetic rates in full, and others have measured them.
    has_confirmed_rates: bool = False
    # Whether measurements confirm `l1_bytes_per_clock`.
    has_confirmed_l1_rate: bool = False

    # The rates of a product that is not cut down: see `Gpu.rates`.
    rates: Mapping[str, float] = field(default_factory=empty_map)
    # The rates that some products cut, so that the compute capability alone does not give them.
    product_dependent_rates: frozenset[str] = frozenset()
    # The rates that NVIDIA has not published, and that are inferred from measurements.
    inferred_rates: frozenset[str] = frozenset()
    # Where the figures come from.
    source: str = ""


def unrounded_shared_bytes(shown: float, most_error: float) -> float:
    """Undo ncu's rounding: it prints 32,768 bytes as 32.77 Kbyte, which would cost a block."""
    excess = math.remainder(shown, SHARED_GRANULE_BYTES)
    return shown - excess if abs(excess) <= most_error else shown
