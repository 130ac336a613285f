"""The time that a kernel's work would take at each roof."""

import math
from typing import NamedTuple

from gpufacts._core.architecture import TRANSACTION_BYTES, WARP_SIZE
from gpufacts._core.estimate import Accuracy, ratio
from gpufacts._profiles.launch import UNSPECIFIED, Launch
from gpufacts._roofline.roofs import ISSUE, Roof, RoofFinder, RooflineMode

# Clocks and times are rounded, so a kernel is above a roof only past this share of it.
ABOVE_THE_ROOF = 1.005
# A unit with a smaller share of the FLOPs than this cannot bound a kernel, whatever its rate.
_STRAY_SHARE = 1e-4
# A cache is taken to be at least this many times as fast as DRAM. Nsight Compute's L2 peaks for
# the RTX A4500, A100 and H100 are 2.3, 2.5 and 3.9 times theirs, and the slowest L1 is 4.1 times.
_LEAST_CACHE_SPEED = {"l1": 4, "l2": 2}
# Where a roof is only an upper bound, the real one is taken to be at most this many times lower.
_MOST_HELD_BACK = 2
# Half of the requests to a split L2 can cross to its other half, and count twice.
_MOST_L2_OVERCOUNT = 1.5


class RoofTime(NamedTuple):
    """The range in which the time at one roof lies. Its ends are equal where it is known."""

    roof: Roof | None
    shortest_s: float
    longest_s: float


def roof_times(counts: Launch, finder: RoofFinder, mode: RooflineMode) -> dict[str, RoofTime]:
    """An entry for each roof that the kernel gave work to."""
    if mode == "flop":
        times, traffic = _compute_times(counts, finder), counts.bytes
    else:
        traffic = {level: count * TRANSACTION_BYTES for level, count in counts.transactions.items()}
        instructions = instructions_of(counts)
        times = {ISSUE: _time(instructions, finder.at(ISSUE, counts))} if instructions else {}
    for level, moved in traffic.items():
        if moved:
            times[level] = _memory_time(level, moved, counts, finder)
    if mode == "flop" and counts.l1_lacks_bulk_copies and "l1" in times:
        # The uncounted bulk copies are part of the traffic of the next level down.
        most = traffic["l1"] + traffic.get("l2", traffic.get("dram", math.inf))
        longest = _memory_time("l1", most, counts, finder).longest_s
        times["l1"] = times["l1"]._replace(longest_s=longest)
    return times


def instructions_of(counts: Launch) -> float | None:
    """Thread instructions / 32; warp instructions where the profile has only those."""
    threads = counts.thread_instructions or counts.active_thread_instructions
    return threads / WARP_SIZE if threads else counts.warp_instructions


def active_lanes_of(counts: Launch) -> float | None:
    threads = counts.active_thread_instructions or counts.thread_instructions
    return ratio(threads, counts.warp_instructions, 1 / WARP_SIZE)


def has_flop_count(counts: Launch) -> bool:
    """Zero in one precision is no count, if the profiler did not look at the other."""
    if counts.has_negligible_flops or any(counts.flops.values()):
        return True
    return bool(counts.flops) and not uncounted_precisions(counts)


def uncounted_precisions(counts: Launch) -> list[str]:
    """Which of FP32 and FP64 the profiler did not count."""
    is_profiled = counts.bytes_source == "counters"
    return [unit for unit in ("fp32", "fp64") if is_profiled and unit not in counts.flops]


def has_uncounted_tensor_work(counts: Launch) -> bool:
    if not counts.used_tensor_cores:
        return False
    on_ordinary_cores = ("fp64", "fp32", "ordinary_")
    return all(key.startswith(on_ordinary_cores) for key, done in counts.flops.items() if done)


def _time(work: float, roof: Roof | None, accuracy: Accuracy = "exact") -> RoofTime:
    if roof is None:
        return RoofTime(None, 0.0, math.inf)
    seconds = work / roof.per_second
    longest = seconds * _MOST_HELD_BACK if roof.is_upper_limit else seconds
    if accuracy == "exact":
        return RoofTime(roof, seconds, longest)
    if accuracy == "upper_limit":
        return RoofTime(roof, 0.0, longest)
    return RoofTime(roof, seconds, math.inf)


def _compute_times(counts: Launch, finder: RoofFinder) -> dict[str, RoofTime]:
    by_unit = finder.flops_by_unit(counts)
    # Where the FLOPs fall short by uncounted tensor work, each unit's own count is still exact.
    accuracy = "exact" if has_uncounted_tensor_work(counts) else counts.flops_accuracy
    times = {}
    for unit, flops in by_unit.items():
        if not flops:
            continue
        if unit == UNSPECIFIED:
            # No precision is slower than FP64, so its roof gives the longest possible time.
            slowest = _time(flops, finder.at("fp64", counts), accuracy)
            times[unit] = RoofTime(None, 0.0, slowest.longest_s)
        elif (roof := finder.at(unit, counts)) or flops > sum(by_unit.values()) * _STRAY_SHARE:
            times[unit] = _time(flops, roof, accuracy)
    if "tensor_fp8" in times and "tensor_fp8_acc16" not in by_unit:
        _allow_for_fp16_accumulation(times, by_unit["tensor_fp8"], counts, finder)
    return times


def _allow_for_fp16_accumulation(
    times: dict[str, RoofTime], flops: float, counts: Launch, finder: RoofFinder
) -> None:
    """Ada's one FP8 counter does not give the accumulator, on which a GeForce's rate depends."""
    if counts.bytes_source != "counters" or finder.is_projection:
        return
    slow, fast = times["tensor_fp8"], _time(flops, finder.at("tensor_fp8_acc16", counts))
    if not fast.roof or fast.shortest_s * ABOVE_THE_ROOF >= slow.shortest_s:
        return
    if counts.duration_s and slow.shortest_s > counts.duration_s * ABOVE_THE_ROOF:
        # FP32 accumulation could not have finished in this time.
        del times["tensor_fp8"]
        times["tensor_fp8_acc16"] = fast
    else:
        times["tensor_fp8"] = slow._replace(shortest_s=fast.shortest_s)


def _memory_time(level: str, moved: float, counts: Launch, finder: RoofFinder) -> RoofTime:
    roof = finder.at(level, counts)
    time = _time(moved, roof, counts.bytes_accuracy)
    if counts.bytes_spread:
        time = time._replace(longest_s=_time(moved * counts.bytes_spread, roof).longest_s)
    if level == "l2" and roof and roof.origin == "measured" and finder.overcounts_l2(counts):
        time = time._replace(shortest_s=time.shortest_s / _MOST_L2_OVERCOUNT)
    if roof is None and level != "dram":
        dram = _time(
            moved / _LEAST_CACHE_SPEED[level], finder.at("dram", counts), counts.bytes_accuracy
        )
        # A cache cannot have been at its roof for longer than the profiler saw it busy.
        busy = counts.throughput.get(level, math.inf) * (counts.duration_s or math.inf)
        return RoofTime(None, 0.0, busy if busy < dram.longest_s else dram.longest_s)
    return time
