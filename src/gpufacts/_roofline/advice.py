"""What to do next about a kernel, and why one may be above its roof."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from gpufacts._core.architecture import FIRST_WITH_SPARSITY
from gpufacts._core.errors import InputError, UnknownFigureError
from gpufacts._core.estimate import divided, ratio
from gpufacts._core.gpu import Gpu
from gpufacts._core.utilisation import BOOST_HEADROOM
from gpufacts._profiles.launch import LEVELS, Launch, l2_bytes_to_hold, most_l2_bytes
from gpufacts._roofline.roofs import ISSUE, MEMORY_ROOFS, Roof, RoofFinder, roof_name
from gpufacts._roofline.verdict import (
    BUSY,
    COMPUTE,
    LATENCY,
    MEMORY,
    NEAR_THE_ROOF,
    SHORT_LAUNCH_S,
    TOO_SHORT,
    RoofVerdict,
    VerdictGap,
    absent_roofs,
    in_the_other_model,
)
from gpufacts._roofline.work import ABOVE_THE_ROOF, active_lanes_of, roof_times

if TYPE_CHECKING:
    from gpufacts._occupancy.result import Occupancy

# Data-center parts never pass their boost clock, but some rate the tensor cores below it.
_MOST_TENSOR_CLOCK_GAIN = 1.15
# One benchmark's result is seldom further than this from what another access pattern reaches.
_MOST_GAIN_ON_A_BENCHMARK = 1.3
# The faster unit that work given under each precision may really have run on.
_FASTER_UNITS = {
    "fp32": ("tensor_tf32", "it ran as TF32 on the tensor cores"),
    "fp64": ("tensor_fp64", "it ran on the FP64 tensor cores"),
    "tensor_fp16": ("tensor_fp16_acc16", "it accumulated in FP16"),
    "tensor_fp8": ("tensor_fp8_acc16", "it accumulated in FP16"),
}

# Coalesced, conflict-free 16-byte accesses take 16 transactions or 4 wavefronts. The word size
# is not in a profile, so only more than that proves a fault.
_MOST_TRANSACTIONS, _MOST_WAVEFRONTS = 16.5, 4.5
_FEW_LANES = 0.7
# Both models count much the same traffic, so the other is named only if this many times higher.
_CLEARLY_HIGHER = 1.1
# More warps seldom help a kernel that already has more than this share of an SM's.
_LOW_OCCUPANCY = 0.5
# Achieved occupancy under this share of the theoretical is a sign of uneven work.
_UNEVEN_OCCUPANCY = 0.6
# Nsight Compute's own rule names a stall reason from this share of the warps' cycles.
_MAIN_STALL = 0.3

_SHORT_LAUNCH = (
    "Too short to fill the GPU: fuse it with neighboring kernels, or give each launch more work."
)
_GAPS: dict[VerdictGap, str] = {
    "no_time": "its time was not recorded",
    "no_flops": "its FLOPs were not counted",
    "no_instructions": "its instructions were not counted",
    "no_dram_bytes": "its DRAM traffic was not counted",
    "no_precision": "the precision of its FLOPs is unknown. Add a precision column, or pass "
    "--precision",
    "no_work": "it did no work that this roofline counts",
    "uncounted_tensor_work": "it used the tensor cores, whose work this profile does not count",
    "uncounted_precisions": "it may be bound by a precision that this profile does not count",
    "inexact_counts": "only a bound on its FLOPs or bytes is known",
    "fits_in_l2": "L2 can hold much of its data, so its DRAM traffic is not known",
}
# What to do when a unit or a memory level is the limit.
_REMEDIES = {
    "dram": "move fewer bytes: fuse kernels, reuse data on chip or use narrower types",
    "l2": "reuse more data in shared memory or registers",
    "l1": "issue fewer and wider loads, and keep more data in registers",
    MEMORY: "move less data, and check that accesses are coalesced",
    ISSUE: "execute fewer instructions: wider loads, less index arithmetic",
    "fp64": "do less arithmetic, or do part of it in FP32",
    "fp32": "do less arithmetic, or run matmuls in a lower precision",
}
_TENSOR_REMEDY = "only fewer FLOPs or a lower precision will make it much faster"
_PIPE_REMEDIES = {
    "lsu": _REMEDIES["l1"],
    "fma": _REMEDIES["fp32"],
    "fp64": _REMEDIES["fp64"],
    "tensor": _TENSOR_REMEDY,
    "alu": "do less integer and index arithmetic",
    "xu": "use fewer transcendental functions and type conversions",
}
# What warps wait for under each of Nsight Compute's stall reasons, and what helps.
_STALLS = {
    "long_scoreboard": ("global loads", "keep more loads in flight, or prefetch the data"),
    "short_scoreboard": ("shared memory or special functions", "check for bank conflicts"),
    "barrier": ("barriers", "balance the work before each __syncthreads(), or use smaller blocks"),
    "membar": ("memory fences", "use fewer fences, or narrow their scope"),
    "lg_throttle": ("the global memory queue", "use fewer and wider loads and stores"),
    "mio_throttle": ("the shared memory queue", "use fewer and wider loads and stores"),
    "tex_throttle": ("the texture queue", "use fewer and wider fetches"),
    "math_pipe_throttle": ("a busy arithmetic pipe", "change the mix of instructions"),
    "wait": ("dependent instructions", "give each thread independent work"),
    "no_instruction": ("instruction fetches", "unroll less, or give each launch more work"),
    "imc_miss": ("constant memory", "have each warp read one address, or give it more work"),
    "branch_resolving": ("branches", "use fewer branches"),
    "drain": ("their last stores", "spread stores through the kernel"),
}
_PARTS = {"sm": "the SMs are", MEMORY: "the memory system is"}
_RESOURCES = {"warps": "block size", "blocks": "block size", "shared_memory": "shared memory"}


class ShapeOccupancy(NamedTuple):
    fraction: float | None
    # The resources that allow no more blocks, as in `Occupancy.limited_by`.
    limited_by: tuple[str, ...] = ()


def theoretical_occupancy(counts: Launch, finder: RoofFinder) -> ShapeOccupancy:
    """Prefer the profiler's occupancy, which also covers the kernel's barriers and carve-out."""
    stated = counts.theoretical_occupancy
    shape = counts.threads_per_block, counts.registers_per_thread, counts.shared_bytes_per_block
    if finder.gpu is None or finder.is_projection or None in shape:
        return ShapeOccupancy(stated)
    if (fit := _of_shape(finder.gpu, *shape)) is None:
        return ShapeOccupancy(stated)
    if stated is None:
        is_certain = not fit.is_upper_bound
    else:
        is_certain = math.isclose(fit.occupancy, stated, abs_tol=0.005)
    return ShapeOccupancy(fit.occupancy, fit.limited_by) if is_certain else ShapeOccupancy(stated)


@lru_cache(maxsize=1024)
def _of_shape(gpu: Gpu, threads: int, registers: int, shared_bytes: int) -> "Occupancy | None":
    from gpufacts._occupancy.api import occupancy
    from gpufacts._occupancy.fit import refit

    with suppress(UnknownFigureError, InputError):
        fit = occupancy(gpu, threads=threads, registers=registers, shared_bytes=shared_bytes)
        # The kernel did run, so a shape that cannot is a sign of a wrong GPU.
        if fit.blocks_per_sm:
            # A launch's shape does not give its barriers, which may hold it to fewer blocks.
            return refit(fit, unknown=("barriers",))
    return None


def why_above(
    counts: Launch, launches: float, verdict: RoofVerdict, finder: RoofFinder
) -> str | None:
    """List the possible causes as a clause, or return None if the kernel is not above its roof."""
    least, key = verdict.least_time_s, verdict.tightest
    if finder.is_projection or verdict.judged_by != "counts" or not key:
        return None
    least_s = least.value if least else 0.0
    if verdict.gap == "above_rated_roof":
        least_s = roof_times(counts, finder, finder.mode)[key].shortest_s
    share = ratio(least_s, counts.duration_s) or 0
    if share <= ABOVE_THE_ROOF:
        return None
    roof = finder.at(key, counts)
    causes = list(_causes(counts, launches, roof, share, finder)) if roof else []
    if not causes and counts.bytes_source == "counters":
        causes = ["its time and counters come from replays that differ", "it ran on another GPU"]
    elif not causes:
        wrong = "bytes" if key in MEMORY_ROOFS else "FLOPs, the precision"
        causes = [f"the {wrong} or the GPU are wrong"]
        if counts.bytes_source == "given":
            causes.insert(0, "the timing did not wait for the kernel to finish")
    return "; or ".join(causes)


def _causes(
    counts: Launch, launches: float, roof: Roof, share: float, finder: RoofFinder
) -> Iterator[str]:
    gpu, is_counted = finder.gpu, counts.bytes_source == "counters"
    if roof.origin in ("measured", "published") and share <= _MOST_GAIN_ON_A_BENCHMARK:
        yield "that roof is what one benchmark reached, and other code can exceed it"
    if gpu is None:
        return
    if roof.key == "dram":
        needed = l2_bytes_to_hold(counts.bytes.get("dram", 0) / launches)
        if not is_counted and needed < most_l2_bytes(gpu):
            yield "much of its data came from L2, which can hold it"
        return

    is_tensor = roof.key.startswith("tensor_")
    headroom = 1.0
    if counts.sm_clock_mhz is None and gpu.segment not in ("datacenter", "embedded"):
        headroom = BOOST_HEADROOM
    elif counts.sm_clock_mhz is None and is_tensor and gpu.tensor_clock_mhz:
        headroom = _MOST_TENSOR_CLOCK_GAIN
    if share <= headroom and roof.origin == "theoretical" and roof.clock_mhz:
        yield (
            f"the GPU boosted past its rated {roof.clock_mhz:.0f} MHz, to "
            f"{roof.clock_mhz * share:.0f} or more"
        )
    # Counters name the unit that did the work, and leave out the zeros that sparsity skips.
    if is_counted:
        return
    unit, cause = _FASTER_UNITS.get(roof.key, ("", ""))
    faster = finder.at(unit, counts) if unit else None
    gain = faster.per_second / roof.per_second if faster else 1
    if gain > 1 and gain >= share / headroom:
        yield cause
    has_sparsity = (gpu.compute_capability or (0, 0)) >= FIRST_WITH_SPARSITY
    # A trace's formulas already leave out what a causal mask hides.
    may_skip_work = is_tensor and has_sparsity and counts.bytes_source == "given"
    if may_skip_work and headroom < share <= 2 * headroom:
        yield "the FLOPs include work that it skipped, as with 2:4 sparsity or a causal mask"


def why_not_judged(
    counts: Launch, launches: float, verdict: RoofVerdict, finder: RoofFinder
) -> str | None:
    if verdict.gap == "above_rated_roof":
        return why_above(counts, launches, verdict, finder)
    if verdict.gap == "no_roof":
        key = absent_roofs(roof_times(counts, finder, finder.mode))[0]
        return f"there is no {roof_name(key)} roof to judge it by"
    if verdict.gap not in (None, "fits_in_l2") and counts.uncounted_reason:
        return counts.uncounted_reason
    return _GAPS[verdict.gap] if verdict.gap else None


def advise(counts: Launch, launches: float, verdict: RoofVerdict, finder: RoofFinder) -> str | None:
    share = None if finder.is_projection else divided(verdict.least_time_s, counts.duration_s)
    if causes := why_above(counts, launches, verdict, finder):
        return f"Above the {roof_name(verdict.tightest or '')} roof: {causes}."
    if verdict.bound == TOO_SHORT:
        return _SHORT_LAUNCH
    if share and share.accuracy == "upper_limit" and share.value < NEAR_THE_ROOF:
        return "Well below the roofline, even using the upper bound on its FLOPs and bytes."
    if share and share.upper and share.value < NEAR_THE_ROOF <= share.upper:
        return f"It may or may not be near the roof, since {share.reason}."
    if not verdict.is_judged:
        # A wasteful access pattern or a busy unit shows in the counters, whatever the bound is.
        fault = _access_fault(counts, tightest=MEMORY, reached=0)
        if not (fault or finder.is_projection):
            fault = _busy_part(counts, verdict, finder)
        return fault or f"Not judged: {why_not_judged(counts, launches, verdict, finder)}."
    if finder.is_projection:
        return None
    tightest, reached = verdict.tightest or "", share.value if share else 0.0
    if fault := _access_fault(counts, tightest, reached):
        return fault
    if reached >= NEAR_THE_ROOF and verdict.judged_by == "counts":
        return f"Near the {roof_name(tightest)} roof, so {_REMEDIES.get(tightest, _TENSOR_REMEDY)}."
    return _busy_part(counts, verdict, finder) or _why_short(counts, launches, verdict, finder)


def _access_fault(counts: Launch, tightest: str, reached: float) -> str | None:
    transactions = ratio(counts.global_transactions, counts.global_instructions) or 0
    wavefronts = ratio(counts.shared_wavefronts, counts.shared_instructions) or 0
    lanes = active_lanes_of(counts)
    if transactions > _MOST_TRANSACTIONS and tightest in (*LEVELS, MEMORY):
        return (
            f"Coalesce its global memory accesses: each takes {transactions:.0f} transactions, "
            "and a coalesced 4-byte access takes 4."
        )
    # Whatever the SMs waste is hidden while they wait for memory.
    if tightest in ("l2", "dram") and reached >= NEAR_THE_ROOF:
        return None
    if wavefronts > _MOST_WAVEFRONTS:
        return (
            "Remove its bank conflicts by padding or swizzling: each shared memory access takes "
            f"{wavefronts:.0f} wavefronts, and a conflict-free 4-byte access takes 1."
        )
    # Kernels that feed the tensor cores leave lanes idle by design.
    if lanes and lanes < _FEW_LANES and not counts.used_tensor_cores:
        return f"Reduce warp divergence: only {lanes:.0%} of a warp's threads are active."
    return None


def _busy_part(counts: Launch, verdict: RoofVerdict, finder: RoofFinder) -> str | None:
    """Nsight Compute's percentages also see the pipes and queues that no roof stands for."""
    shares = counts.throughput
    if verdict.judged_by == "percentages" and MEMORY in shares:
        part = "sm" if verdict.tightest == COMPUTE else verdict.tightest
    else:
        # A level says more than the memory system as a whole, so it wins a tie.
        part = max(shares, key=lambda key: (shares[key], key in LEVELS), default=None)
    if not part or shares[part] < BUSY:
        return None
    subject = _PARTS.get(part, f"{part.upper()} is")
    text = f"{subject[0].upper()}{subject[1:]} {shares[part]:.0%} busy"
    remedy = _REMEDIES.get(part, _REMEDIES[ISSUE])
    if part == "sm" and (pipe := counts.busiest_pipe):
        name = pipe if pipe == "tensor" else pipe.upper()
        text += f", most of all the {name} pipe ({counts.pipes[pipe]:.0%})"
        remedy = _PIPE_REMEDIES.get(pipe, remedy) if counts.pipes[pipe] >= BUSY else remedy
    if occupancy := counts.achieved_occupancy or theoretical_occupancy(counts, finder).fraction:
        text += f", at {occupancy:.0%} occupancy"
    return f"{text}, so {remedy}."


def _why_short(counts: Launch, launches: float, verdict: RoofVerdict, finder: RoofFinder) -> str:
    """Advise on a kernel that is below its roof while no part of the GPU is busy."""
    gpu, seconds = finder.gpu, counts.duration_s or 0
    other_mode = "instruction" if finder.mode == "flop" else "flop"
    other = in_the_other_model(counts, finder)
    share = divided(other.least_time_s, seconds)
    share_here = divided(verdict.least_time_s, seconds)
    least = max(BUSY, share_here.value * _CLEARLY_HIGHER if share_here else 0)
    if other.tightest and share and share.accuracy != "upper_limit" and share.value >= least:
        return (
            f"This roofline does not show the kernel's bottleneck. With `--mode {other_mode}` it "
            f"is at {share.value:.0%} of the {roof_name(other.tightest)} roof."
        )
    if seconds < SHORT_LAUNCH_S * launches:
        return _SHORT_LAUNCH
    if gpu and gpu.sm_count and counts.blocks and counts.blocks < gpu.sm_count:
        return f"Launch more blocks: {counts.blocks} cannot fill {gpu.sm_count} SMs."
    if counts.bytes_source != "counters" or (verdict.may_be_tighter and not counts.stalls):
        return _short_of_known_roofs(counts, verdict)
    occupancy, step = _occupancy_and_step(counts, verdict, finder)
    stall = max(_STALLS, key=lambda reason: counts.stalls.get(reason, 0))
    if (stalled := counts.stalls.get(stall, 0)) >= _MAIN_STALL:
        cause, step = _STALLS[stall]
        return f"Warps stall on {cause} {stalled:.0%} of the time{occupancy}: {step}."
    if verdict.bound == LATENCY:
        return f"Bound by latency{occupancy}: {step}."
    # With nothing that shows how busy the SMs were, they may be the limit.
    if other.gap and not counts.throughput:
        step += ", or execute fewer instructions"
    elif not counts.throughput:
        step += ", or look for a busy pipe with `ncu --set full`"
    return f"Below the {roof_name(verdict.tightest or '')} roof{occupancy}: {step}."


def _short_of_known_roofs(counts: Launch, verdict: RoofVerdict) -> str:
    roof = roof_name(verdict.tightest or "")
    if others := [roof_name(key) for key in verdict.may_be_tighter if key != verdict.tightest]:
        return f"Below the roofs that are known, but {' or '.join(others)} may be its bottleneck."
    if verdict.may_be_tighter:
        return (
            f"It may be nearer to the {roof} roof than this, since that roof is not known exactly."
        )
    if verdict.bound is None:
        return (
            f"Far below the {roof} roof: it is latency-bound, or does work that its FLOP and byte "
            "counts leave out."
        )
    if verdict.tightest == "dram":
        return (
            "Below the DRAM roof: it moves its data more than once, or is latency-bound. "
            "`gpufacts profile` shows which."
        )
    return (
        f"Below the {roof} roof: another backend or other shapes may be faster. "
        "`gpufacts profile` shows what it really executes."
    )


def _occupancy_and_step(
    counts: Launch, verdict: RoofVerdict, finder: RoofFinder
) -> tuple[str, str]:
    """Return a clause on the kernel's occupancy, and what would hide more latency there."""
    most, limited_by = theoretical_occupancy(counts, finder)
    achieved = counts.achieved_occupancy
    if most and achieved and achieved < most * _UNEVEN_OCCUPANCY:
        clause = f", at {achieved:.0%} occupancy (theoretical: {most:.0%})"
        return clause, "balance the work between blocks, or launch more blocks"
    step = "give each thread more independent work"
    if verdict.tightest == "dram":
        step = "use wider loads, to keep more bytes in flight"
    occupancy = most or achieved
    if not occupancy:
        return "", step
    clause = f", at {occupancy:.0%} occupancy"
    if occupancy > _LOW_OCCUPANCY:
        return clause, step
    if resources := dict.fromkeys(_RESOURCES.get(name, name) for name in limited_by):
        clause += f" (limited by {' and '.join(resources)})"
    # Kernels that feed the tensor cores give up occupancy for large tiles by design.
    if counts.used_tensor_cores:
        return clause, "overlap its loads and other arithmetic with the tensor cores' work"
    return clause, "fit more warps on an SM"
