"""Why a kernel is above a roof. Only causes that can give its figure are named."""

from collections.abc import Iterator

from gpufacts._core.estimate import ratio
from gpufacts._profiles.cached import l2_can_hold
from gpufacts._profiles.launch import Launch
from gpufacts._roofline.roofs import MEMORY_ROOFS, Roof, RoofFinder
from gpufacts._roofline.verdict import RoofVerdict
from gpufacts._roofline.work import ABOVE_THE_ROOF

# A GeForce runs past its rated boost when cool. Beyond this many times, that is no likely cause.
_MOST_BOOST = 1.3
# Data-centre parts never pass their boost clock, but some rate the tensor cores below it.
_MOST_TENSOR_CLOCK_GAIN = 1.15
# One benchmark's result is seldom further than this from what another access pattern reaches.
_MOST_GAIN_ON_A_BENCHMARK = 1.3
_FIRST_WITH_SPARSITY = (8, 0)
# The faster unit that work given under each precision may really have run on.
_FASTER_UNITS = {
    "fp32": ("tensor_tf32", "it ran as TF32 on the tensor cores"),
    "fp64": ("tensor_fp64", "it ran on the FP64 tensor cores"),
    "tensor_fp16": ("tensor_fp16_acc16", "it accumulated in FP16"),
    "tensor_fp8": ("tensor_fp8_acc16", "it accumulated in FP16"),
}


def why_above(
    counts: Launch, launches: int, verdict: RoofVerdict, finder: RoofFinder
) -> str | None:
    """The causes as a clause, or None for a kernel that is not above its roof."""
    least, key = verdict.least_time_s, verdict.tightest
    if finder.is_projection or verdict.judged_by != "counts" or not (least and key):
        return None
    share = ratio(least.value, counts.duration_s) or 0
    if share <= ABOVE_THE_ROOF:
        return None
    roof = finder.at(key, counts)
    causes = list(_causes(counts, launches, roof, share, finder)) if roof else []
    if not causes and counts.bytes_source == "counters":
        causes = ["its time and its counts come from replays that differ", "the GPU is another"]
    elif not causes:
        wrong = "bytes" if key in MEMORY_ROOFS else "FLOPs, the precision"
        causes = [f"the {wrong} or the GPU are wrong"]
        if counts.bytes_source != "shapes":
            causes.insert(0, "the timing did not wait for the kernel")
    return "; or ".join(causes)


def _causes(
    counts: Launch, launches: int, roof: Roof, share: float, finder: RoofFinder
) -> Iterator[str]:
    gpu, is_counted = finder.gpu, counts.bytes_source == "counters"
    if roof.origin in ("measured", "published") and share <= _MOST_GAIN_ON_A_BENCHMARK:
        yield "that roof is what one benchmark reached, and other code can pass it"
    if gpu is None:
        return
    if roof.key == "dram":
        if not is_counted and l2_can_hold(counts.bytes.get("dram", 0) / launches, gpu):
            yield "much of its data came from L2, which can hold it"
        return

    is_tensor = roof.key.startswith("tensor_")
    headroom = 1.0
    if counts.sm_clock_mhz is None and gpu.segment not in ("datacenter", "embedded"):
        headroom = _MOST_BOOST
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
    has_sparsity = (gpu.compute_capability or (0, 0)) >= _FIRST_WITH_SPARSITY
    # A trace's formulas already leave out what a causal mask hides.
    may_skip_work = is_tensor and has_sparsity and counts.bytes_source != "shapes"
    if may_skip_work and headroom < share <= 2 * headroom:
        yield "the FLOPs include work that it skipped, as with 2:4 sparsity or a causal mask"
