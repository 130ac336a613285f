"""What a profile says of a kernel, whichever profiler wrote it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gpufacts._core.estimate import Accuracy, Estimate
from gpufacts._core.frozen import FrozenMap, empty_map
from gpufacts._core.gpu import Gpu
from gpufacts._render.kernel_names import short_names
from gpufacts._render.text import some_of

# L2 can hold much of an operator's data up to this many times its size: some was left there by
# the operator before, and some is not yet written back at the end. On a V100, an operator on
# twice L2's size seems to run at 127% of the DRAM roof.
_CACHED_L2_SIZES = 3
# One that mostly reads leaves nothing to write back.
_CACHED_L2_SIZES_IF_READ = 2
# This stands in for an unknown L2 size. The largest are about this size.
_LARGEST_L2_BYTES = 128 * 2**20

# Where bytes come from: the user, the hardware's counters, or the sizes of an operator's
# arguments, which give the least traffic that it needs.
BytesSource = Literal["given", "counters", "shapes"]

LEVELS = ("l1", "l2", "dram")
WAVEFRONT_BYTES = 128
# The key of a table's FLOPs where it names no precision.
UNSPECIFIED = "unspecified"
# The fields of a Launch that count instructions and accesses.
COUNTERS = (
    *("warp_instructions", "thread_instructions", "active_thread_instructions"),
    *("global_instructions", "global_transactions", "shared_instructions", "shared_wavefronts"),
)
# The fields that give a launch's shape.
SHAPE = (
    *("threads_per_block", "blocks", "registers_per_thread", "shared_bytes_per_block"),
    "blocks_per_cluster",
)
# The fields that are rates or shares. Several launches combine them as a mean over time.
TIME_AVERAGED = ("sm_clock_mhz", "memory_clock_mhz", "achieved_occupancy", "theoretical_occupancy")
TIME_AVERAGED_BY_KEY = ("roofs", "throughput", "pipes", "stalls")
_MAPPINGS = ("flops", "bytes", "transactions", *TIME_AVERAGED_BY_KEY)
_NAMED = 3


def l2_bytes_to_hold(bytes_per_launch: float, *, mostly_reads: bool = False) -> float:
    """Give the size of L2 from which this data's size no longer tells its DRAM traffic."""
    return bytes_per_launch / (_CACHED_L2_SIZES_IF_READ if mostly_reads else _CACHED_L2_SIZES)


def most_l2_bytes(gpu: Gpu | None) -> int:
    sizes = [member.l2_bytes or _LARGEST_L2_BYTES for member in gpu.members] if gpu else []
    return max(sizes, default=_LARGEST_L2_BYTES)


@dataclass(frozen=True, kw_only=True, slots=True)
class Launch:
    """One launch of a kernel, or the average of `count` like launches.

    What was not collected is None, or a missing key; never zero.
    """

    name: str
    # What sets this launch apart from others of its name, such as an operator's shapes.
    detail: str | None = None
    # The NVTX ranges that were open at the launch, outermost first.
    nvtx_ranges: tuple[str, ...] = ()
    # How many launches this record stands for. Its figures are those of one.
    count: int = 1
    duration_s: float | None = None
    # FLOPs by precision. "bf16" runs on the unit that `Gpu.peak("bf16")` stands for: tensor cores
    # below FP32. "tensor_fp64" or "ordinary_fp16" names the unit.
    flops: Mapping[str, float] = field(default_factory=empty_map)
    # A lower bound where tensor work went uncounted; an upper bound where some may not be work.
    flops_accuracy: Accuracy = "exact"
    # Why the work is missing or only a bound, as a clause: "its weights are not recorded".
    uncounted_reason: str | None = None
    # Whether `flops` is empty because the kernel has too little arithmetic for that to bound it.
    has_negligible_flops: bool = False
    # Whether an upper bound on its work can be many times too high.
    has_loose_bounds: bool = False
    # Whether the tensor cores worked, counted or not.
    used_tensor_cores: bool | None = None
    # Bytes moved at "l1", "l2" and "dram". L1 bytes leave shared memory out.
    bytes: Mapping[str, float] = field(default_factory=empty_map)
    # Whether `bytes` is exact, as `bytes_source` defines it, or a limit.
    bytes_accuracy: Accuracy = "exact"
    # Where `bytes` is a lower bound: the true count is at most this many times as large.
    bytes_spread: float | None = None
    # Whether L1's bytes alone are a lower bound, since bulk copies (TMA) may have gone uncounted.
    l1_lacks_bulk_copies: bool = False
    # Whether `bytes` was given, counted by the hardware, or is the least that the shapes need.
    bytes_source: BytesSource = "given"
    # From this size of L2 on, so much of a launch's data may stay there that `bytes` does not give
    # its DRAM traffic. None where `bytes` is that traffic itself.
    l2_bytes_to_hold: float | None = None
    # 32-byte transactions at each level. L1's are those of loads and stores, without bulk copies,
    # and count a shared-memory wavefront as four.
    transactions: Mapping[str, float] = field(default_factory=empty_map)
    # Instructions executed, counted once a warp.
    warp_instructions: float | None = None
    # Instructions executed, counted once a thread.
    thread_instructions: float | None = None
    # The same, for only the threads whose predicate was true.
    active_thread_instructions: float | None = None
    # Warp instructions that load or store global memory.
    global_instructions: float | None = None
    # The 32-byte sectors that those instructions asked for.
    global_transactions: float | None = None
    # Warp instructions that load or store shared memory.
    shared_instructions: float | None = None
    # The passes through shared memory that those instructions took.
    shared_wavefronts: float | None = None
    # The SM clock during this launch.
    sm_clock_mhz: float | None = None
    # The memory clock during this launch.
    memory_clock_mhz: float | None = None
    # The profile's own ceilings at those clocks: dense FLOP/s keyed as `Gpu.rates`, and bytes/s
    # by level.
    roofs: Mapping[str, float] = field(default_factory=empty_map)
    # Nsight Compute's Speed Of Light section, from 0 to 1: how busy the busiest part was of "sm",
    # "memory" (the whole memory system), "l1", "l2" and "dram".
    throughput: Mapping[str, float] = field(default_factory=empty_map)
    # How busy each of the SM's pipes was, from 0 to 1: "fma", "alu", "fp64", "tensor", "lsu"...
    pipes: Mapping[str, float] = field(default_factory=empty_map)
    # The share of the warps' cycles spent on each stall reason, under Nsight Compute's names:
    # "long_scoreboard", "barrier", "lg_throttle"...
    stalls: Mapping[str, float] = field(default_factory=empty_map)
    # The warps that were resident, as a share of the most that an SM holds.
    achieved_occupancy: float | None = None
    # The most that the launch's shape allows, as the profiler gives it.
    theoretical_occupancy: float | None = None
    threads_per_block: int | None = None
    # Blocks in the grid.
    blocks: int | None = None
    registers_per_thread: int | None = None
    # Static and dynamic shared memory, without what the driver reserves.
    shared_bytes_per_block: int | None = None
    # The cluster size; None for a launch without clusters.
    blocks_per_cluster: int | None = None
    # The reader's own record of it, which a roofline hands back in `RooflineKernel.counts`.
    origin: object = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        # A caller's dict or list is copied, so that the record can be hashed and cannot change.
        for name in _MAPPINGS:
            if type(mapping := getattr(self, name)) is not FrozenMap:
                object.__setattr__(self, name, FrozenMap(mapping))
        if type(ranges := self.nvtx_ranges) is not tuple:
            names = (ranges,) if isinstance(ranges, str) else tuple(ranges)
            object.__setattr__(self, "nvtx_ranges", names)

    def bytes_at(self, level: str) -> Estimate | None:
        """Return the bytes moved at one level, or what is known of them."""
        if (moved := self.bytes.get(level)) is None:
            return None
        if level == "l1" and self.l1_lacks_bulk_copies:
            return Estimate(moved, "lower_limit", "bulk copies (TMA) were not counted")
        if self.bytes_accuracy == "exact":
            return Estimate(moved)
        most = self.bytes_spread and moved * self.bytes_spread
        return Estimate(moved, self.bytes_accuracy, self.uncounted_reason, most)

    @property
    def busiest_pipe(self) -> str | None:
        """The key of `pipes` with the highest share."""
        return max(self.pipes, key=self.pipes.__getitem__, default=None)


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The launches of one run, in file order."""

    launches: tuple[Launch, ...]
    # What the files say of the GPU, keyed by Gpu field names.
    device: Mapping[str, Any] = field(default_factory=empty_map)
    # Whether a profiler counted the work. Then a precision that a launch does not list is
    # unknown, and more metrics can be collected. Otherwise a launch lists all of its FLOPs.
    from_counters: bool = False
    # Whether a further ncu run, of the missing metrics alone, can be joined to these files.
    takes_more_metrics: bool = False
    # What a reader must see, such as a row that was dropped or an error of the profiler.
    notes: tuple[str, ...] = ()
    # How counters were interpreted. A terminal shows these only on request.
    counter_notes: tuple[str, ...] = ()
    # What a launch stands for. A trace's "operator" may be several kernels.
    row_name: str = "kernel"
    # The memory levels whose traffic this kind of input can give.
    levels: tuple[str, ...] = LEVELS
    # How many steps the launches add up to, over all ranks.
    steps: int = 1
    # Whether the input marks its steps. If not, a "step" is the whole of one rank's recording.
    marks_steps: bool = False
    # Whether a share above 100% of a rated roof is left out. The user can check counts that were
    # typed or measured, but not those of a formula.
    withholds_impossible_shares: bool = False


def some_kernels(names: Iterable[str]) -> str:
    """The first few of these kernels, briefly, for a note."""
    distinct = list(dict.fromkeys(names))
    # Only the names that can be shown are shortened, since there may be thousands.
    short = short_names(distinct[: _NAMED + 1], width=40)
    return some_of((short.get(name, name) for name in distinct), _NAMED)
