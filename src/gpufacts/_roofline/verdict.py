"""What bounds a kernel, and the least time that the roofs allow."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from gpufacts._core.estimate import Estimate, between, divided, exact
from gpufacts._profiles.launch import LEVELS, UNSPECIFIED, Launch, most_l2_bytes
from gpufacts._roofline.roofs import MEMORY_ROOFS, RoofFinder, RooflineMode, has_tensor_cores
from gpufacts._roofline.work import (
    ABOVE_THE_ROOF,
    RoofTime,
    has_flop_count,
    has_uncounted_tensor_work,
    instructions_of,
    roof_times,
    uncounted_precisions,
)

# The bounds that are not the key of a roof. Nsight Compute's percentages give the last two.
TOO_SHORT, LATENCY, COMPUTE, MEMORY = "too_short", "latency", "compute", "memory"

# Why a kernel's share of its roof is not known.
VerdictGap = Literal[
    "no_time",
    "no_flops",
    "no_instructions",
    "no_dram_bytes",
    "no_precision",
    "no_roof",
    "no_work",
    "uncounted_tensor_work",
    "uncounted_precisions",
    "inexact_counts",
    "fits_in_l2",
    "above_rated_roof",
]

# Starting and draining a grid takes 2 to 3 us, which is much of a launch shorter than this.
SHORT_LAUNCH_S = 10e-6
# Below these shares of every roof, no roof explains the time of a short or a long launch.
_FAR_BELOW_IF_SHORT, _FAR_BELOW = 0.25, 0.1
# The same for counts that were typed or taken from shapes, which are the least that the work needs.
_FAR_BELOW_IF_NOT_PROFILED = 0.05
# From this share of its roof, a kernel gains much only by doing less work.
NEAR_THE_ROOF = 0.7
# Nsight Compute's own Speed Of Light rule blames latency when nothing is this busy.
BUSY = 0.6
# Its memory percentage is that of the busiest part, so a level this close to it is that part.
_SAME_PERCENTAGE = 0.03
# A share from counts agrees with Nsight Compute's percentage if it is at most this much lower.
_SAME_SHARE = 0.05
# Arithmetic that takes this many times as long as the traffic is the bound beyond doubt.
_CLEARLY_LONGER = 2


class RoofVerdict(NamedTuple):
    """What bounds a kernel, and how sure that is."""

    # What limits the kernel, where that is known. `RooflineKernel.bound` lists the values.
    bound: str | None
    # The key of the roof, of those known, at which the work would take longest.
    tightest: str | None
    # The time that the work would take at the roofs.
    least_time_s: Estimate | None
    # What is missing for a full verdict.
    gap: VerdictGap | None = None
    # The roofs that may be tighter still, since the time at them is not known well enough.
    may_be_tighter: tuple[str, ...] = ()
    # Whether it rests on counts of work and traffic, or on Nsight Compute's percentages.
    judged_by: Literal["counts", "percentages"] = "counts"

    @property
    def is_judged(self) -> bool:
        """Whether nothing is missing, or the share is at least known from both sides."""
        return self.gap is None or bool(self.least_time_s and self.least_time_s.upper)


def judge(counts: Launch, launches: float, finder: RoofFinder) -> RoofVerdict:
    """The verdict on the totals of `launches` launches."""
    verdict, longest_s = _by_counts(counts, finder, finder.mode)
    duration_s = counts.duration_s
    if finder.is_projection:
        return verdict
    if not duration_s:
        return verdict._replace(gap=verdict.gap or "no_time")
    if _is_impossible(counts, duration_s, verdict, finder):
        return verdict._replace(least_time_s=None, gap="above_rated_roof")
    if longest_s < duration_s * BUSY and _may_hide_arithmetic(counts, finder):
        least = verdict.least_time_s and Estimate(verdict.least_time_s.value, "lower_limit")
        return RoofVerdict(None, verdict.tightest, least, verdict.gap or "uncounted_precisions")

    is_short = duration_s < SHORT_LAUNCH_S * launches
    highest_share = longest_s / duration_s
    if by_percentages := _by_percentages(counts, duration_s, verdict, is_short=is_short):
        return by_percentages
    if not 0 < highest_share < BUSY:
        return verdict
    if is_short and highest_share < _FAR_BELOW_IF_SHORT:
        return verdict._replace(bound=TOO_SHORT)
    if counts.bytes_source == "counters" and highest_share < _FAR_BELOW:
        return verdict._replace(bound=_bound_beyond_the_model(counts, finder))
    if highest_share < _FAR_BELOW_IF_NOT_PROFILED:
        # The limit may be latency, or traffic that these counts leave out.
        return verdict._replace(bound=None)
    return verdict


def _is_impossible(
    counts: Launch, duration_s: float, verdict: RoofVerdict, finder: RoofFinder
) -> bool:
    """Whether its speed shows that the rated peak was not its roof, or that a count is wrong."""
    least = verdict.least_time_s
    if not (finder.withholds_impossible_shares and least and verdict.tightest):
        return False
    roof = finder.at(verdict.tightest, counts)
    return least.value > duration_s * ABOVE_THE_ROOF and bool(roof and roof.origin == "theoretical")


def _may_hide_arithmetic(counts: Launch, finder: RoofFinder) -> bool:
    """Whether the profiler left a unit uncounted, with no percentage to show that it was idle."""
    if finder.mode != "flop" or counts.bytes_source != "counters" or "sm" in counts.throughput:
        return False
    may_use_tensor_cores = counts.used_tensor_cores is None and has_tensor_cores(finder.gpu)
    return may_use_tensor_cores or bool(uncounted_precisions(counts))


def _by_percentages(
    counts: Launch, duration_s: float, by_counts: RoofVerdict, *, is_short: bool
) -> RoofVerdict | None:
    """Judge by Nsight Compute's Speed Of Light, where the counts cannot or would contradict it.

    The percentages see pipes and queues that no roof stands for. A kernel cannot take less time
    than its busiest part was busy, however far below the roofs its counts put it.
    """
    shares = counts.throughput
    # L1's percentage covers only the cycles in which an SM was active, so it can be too high.
    parts = [part for part in (MEMORY, "dram", "l2", "sm") if part in shares]
    is_complete = "sm" in shares and MEMORY in shares
    if not parts:
        return None
    part = max((MEMORY, "sm") if is_complete else parts, key=shares.__getitem__)
    busy, least = shares[part], by_counts.least_time_s
    if by_counts.bound is None:
        is_needed = is_complete
    else:
        is_needed = least is not None and busy > least.value / duration_s + _SAME_SHARE
    if not is_needed:
        return None

    busiest = COMPUTE if part == "sm" else part
    if part == MEMORY:
        distance = {level: abs(shares[level] - busy) for level in LEVELS if level in shares}
        nearest = min(distance, key=distance.__getitem__, default=None)
        busiest = nearest if nearest and distance[nearest] <= _SAME_PERCENTAGE else MEMORY
    if_idle = (TOO_SHORT if is_short else LATENCY) if is_complete else None
    least_time_s = Estimate(busy * duration_s, "exact" if is_complete else "lower_limit")
    bound = busiest if busy >= BUSY else if_idle
    return RoofVerdict(bound, busiest, least_time_s, judged_by="percentages")


def in_the_other_model(counts: Launch, finder: RoofFinder) -> RoofVerdict:
    mode: RooflineMode = "instruction" if finder.mode == "flop" else "flop"
    return _by_counts(counts, finder, mode)[0]


def fits_in_l2(counts: Launch, finder: RoofFinder) -> bool:
    """Whether much of its data may never have reached DRAM."""
    return bool(counts.l2_bytes_to_hold and counts.l2_bytes_to_hold < most_l2_bytes(finder.gpu))


def _may_outgrow_l2(counts: Launch, finder: RoofFinder) -> bool:
    """Whether the upper bound on its bytes is too much for L2, whatever the lower bound is."""
    most = (counts.l2_bytes_to_hold or 0) * (counts.bytes_spread or 1)
    return most >= most_l2_bytes(finder.gpu)


def _by_counts(counts: Launch, finder: RoofFinder, mode: RooflineMode) -> tuple[RoofVerdict, float]:
    """The verdict of one model, and the longest that the time at its roofs could be."""
    times = roof_times(counts, finder, mode)
    is_cached = "dram" in times and fits_in_l2(counts, finder)
    if is_cached:
        times["dram"] = times["dram"]._replace(shortest_s=0.0)
    tightest, shortest_s = _tightest({key: time.shortest_s for key, time in times.items()})
    at_least = Estimate(shortest_s, "lower_limit") if shortest_s else None
    if gap := _missing(counts, times, mode):
        return RoofVerdict(None, tightest, at_least, gap), math.inf
    tightest_at_most, longest_s = _tightest({key: time.longest_s for key, time in times.items()})
    doubted = tuple(key for key, time in times.items() if time.longest_s > shortest_s)
    # The cache does not matter to a kernel whose arithmetic takes far longer than all its traffic.
    is_compute_heavy = is_cached and times["dram"].longest_s * _CLEARLY_LONGER < longest_s
    cache_matters = is_cached and not is_compute_heavy
    gap = _doubtful_count(counts, doubted, cache_matters) if longest_s > shortest_s else None

    # A projection's least time stays true if a cache or a lower clock adds to it.
    if longest_s == shortest_s or (finder.is_projection and not gap):
        return RoofVerdict(tightest, tightest, Estimate(shortest_s)), longest_s
    if not gap:
        bound = tightest if doubted == (tightest,) else None
        return RoofVerdict(bound, tightest, at_least, may_be_tighter=doubted), longest_s

    # From here on, a count is only a bound.
    duration_s = 0 if finder.is_projection else counts.duration_s or 0
    if gap == "fits_in_l2" and _may_outgrow_l2(counts, finder):
        gap = "inexact_counts"
    elif counts.bytes_spread and gap == "inexact_counts":
        most_s = min(longest_s, max(duration_s, shortest_s)) if duration_s else longest_s
        least = between(shortest_s, most_s, counts.uncounted_reason)
        return RoofVerdict(tightest, tightest, least, gap), longest_s
    has_open_flops = counts.has_loose_bounds and counts.flops_accuracy != "exact"
    if has_open_flops and tightest_at_most == "dram":
        # Attention over unknown lengths has no known intensity, so DRAM is no target for it.
        return RoofVerdict(bound=None, tightest=None, least_time_s=None, gap=gap), math.inf
    # An upper bound says something only if it is below the real time. A loose one
    # must not look like a share near the roof.
    most_s = duration_s * (NEAR_THE_ROOF if counts.has_loose_bounds else 1)
    if gap == "inexact_counts" and longest_s <= duration_s:
        # Even its most traffic would take under half of its time, so memory does not bound it.
        bound = tightest_at_most if is_compute_heavy else None
        at_most = Estimate(longest_s, "upper_limit") if longest_s <= most_s else None
        if bound or at_most:
            return RoofVerdict(bound, tightest_at_most, at_most or at_least, gap), longest_s
    # The arithmetic of a streaming operator gives a limit too low to be of use.
    if gap == "fits_in_l2" and shortest_s < duration_s * _FAR_BELOW:
        at_least = None
    return RoofVerdict(None, tightest, at_least, gap), longest_s


def _doubtful_count(counts: Launch, doubted: Sequence[str], is_cached: bool) -> VerdictGap | None:
    """The count that leaves a verdict open. None means that only roofs do."""
    if UNSPECIFIED in doubted:
        return "no_precision"
    if is_cached and "dram" in doubted:
        return "fits_in_l2"
    if counts.l1_lacks_bulk_copies and "l1" in doubted:
        return "inexact_counts"
    return None if counts.flops_accuracy == counts.bytes_accuracy == "exact" else "inexact_counts"


def _tightest(seconds: Mapping[str, float]) -> tuple[str | None, float]:
    """Units and memory levels work side by side, but tensor precisions take turns on one unit."""
    tightest, longest = None, 0.0
    tensor = {}
    for key, time in seconds.items():
        if time > longest:
            tightest, longest = key, time
        if key.startswith("tensor_"):
            tensor[key] = time
    if len(tensor) > 1 and sum(tensor.values()) > longest:
        return max(tensor, key=tensor.__getitem__), sum(tensor.values())
    return tightest, longest


def _missing(
    counts: Launch, times: Mapping[str, RoofTime], mode: RooflineMode
) -> VerdictGap | None:
    """The count or roof that is missing, so that the work could take any time at all."""
    if mode == "instruction":
        if instructions_of(counts) is None:
            return "no_instructions"
    elif has_uncounted_tensor_work(counts):
        return "uncounted_tensor_work"
    elif not has_flop_count(counts):
        return "no_flops"
    if "dram" not in (counts.bytes if mode == "flop" else counts.transactions):
        return "no_dram_bytes"
    if absent_roofs(times):
        return "no_roof"
    if "lower_limit" in (counts.flops_accuracy, counts.bytes_accuracy) and not counts.bytes_spread:
        return "inexact_counts"
    return None if times else "no_work"


def absent_roofs(times: Mapping[str, RoofTime]) -> list[str]:
    """The roofs that a verdict needs and lacks. It can do without those of the caches."""
    optional = ("l1", "l2", UNSPECIFIED)
    return [key for key, time in times.items() if not time.roof and key not in optional]


def _bound_beyond_the_model(counts: Launch, finder: RoofFinder) -> str:
    """Latency is to blame for a kernel far below the roofs, unless something else was busy."""
    other = in_the_other_model(counts, finder)
    if (exact(divided(other.least_time_s, counts.duration_s)) or 0) >= BUSY:
        return MEMORY if other.tightest in MEMORY_ROOFS else COMPUTE
    part = max(counts.throughput, key=counts.throughput.__getitem__, default=None)
    if part and counts.throughput[part] >= BUSY:
        return COMPUTE if part == "sm" else MEMORY
    return LATENCY
