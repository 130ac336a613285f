"""One row of a roofline: a kernel, its figures and its verdict."""

from dataclasses import dataclass, field

from gpufacts._core.errors import InputError
from gpufacts._core.estimate import (
    Accuracy,
    Estimate,
    divided,
    exact,
    quotient,
    ratio,
    remainder,
    with_bounds,
)
from gpufacts._profiles.launch import LEVELS, Launch
from gpufacts._roofline import advice
from gpufacts._roofline.advice import theoretical_occupancy, why_above
from gpufacts._roofline.roofs import Roof, RoofFinder
from gpufacts._roofline.verdict import RoofVerdict, fits_in_l2
from gpufacts._roofline.work import (
    active_lanes_of,
    has_flop_count,
    has_uncounted_tensor_work,
    instructions_of,
    roof_times,
)

# The figures that can be bounds, under the names of their CSV columns.
ESTIMATED = (
    *("total_flops", "flops_per_s", "fraction_of_roof", "saving_s", "least_time_s"),
    *(
        f"{figure}_{level}"
        for figure in ("bytes", "intensity", "bandwidth_gbs")
        for level in LEVELS
    ),
)


@dataclass(frozen=True, kw_only=True, slots=True, repr=False)
class RooflineKernel:
    """The launches of one kernel summed, or one launch.

    A figure is None where it is unknown, and also where only a bound on it is known: `at_least`
    and `at_most` then hold the bound.
    """

    # What the input says of it, as totals over `launches`.
    counts: Launch
    # The reasoning behind `bound` and `least_time_s`.
    verdict: RoofVerdict
    # How many launches were summed.
    launches: float = 1
    # How many steps those launches cover, over all ranks, where the input is a trace.
    steps: int = 1
    # 1 for the kernel with the most time to save; in a projection, with the longest least time.
    rank: int = 1
    # Its place in the file, from 0, where launches are not summed.
    launch_index: int | None = None
    # The same kernel in the baseline.
    before: "RooflineKernel | None" = None
    # Figures are worked out on demand, since a listing of launches can have millions of rows.
    _finder: RoofFinder = field(compare=False)

    def __repr__(self) -> str:
        return (
            f"RooflineKernel({self.name!r:.60}, duration_s={self.duration_s}, "
            f"bound={self.bound!r}, fraction_of_roof={self.fraction_of_roof})"
        )

    @property
    def name(self) -> str:
        """The full name, as the input gives it."""
        return self.counts.name

    @property
    def detail(self) -> str | None:
        """What sets it apart from others of its name, such as an operator's shapes."""
        return self.counts.detail

    @property
    def nvtx_ranges(self) -> tuple[str, ...]:
        """The NVTX ranges around every one of its launches, outermost first."""
        return self.counts.nvtx_ranges

    @property
    def duration_s(self) -> float | None:
        """The time of all its launches."""
        return self.counts.duration_s

    @property
    def flops(self) -> dict[str, float]:
        """The exact FLOP counts by unit: "fp32", "fp16" (CUDA cores), "tensor_bf16"..."""
        by_unit, accuracy = self._finder.flops_by_unit(self.counts), self.counts.flops_accuracy
        # Uncounted tensor work leaves the other units' counts exact, and "at most zero" is zero.
        if accuracy == "exact" or self.has_uncounted_tensor_work:
            return by_unit
        return {unit: 0.0 for unit in by_unit if accuracy == "upper_limit" and not by_unit[unit]}

    @property
    def bytes(self) -> dict[str, float]:
        """The exact bytes moved, by level: "l1", "l2" and "dram"."""
        moved = dict(self.counts.bytes) if self.counts.bytes_accuracy == "exact" else {}
        if self.counts.l1_lacks_bulk_copies:
            moved.pop("l1", None)
        return moved

    @property
    def total_flops(self) -> float | None:
        """The FLOPs of all its launches, over the units in `flops`."""
        return exact(self._total_flops())

    @property
    def flops_per_s(self) -> float | None:
        """The FLOP/s that it achieved."""
        return exact(self._flops_per_s())

    @property
    def intensity(self) -> dict[str, float | None]:
        """FLOPs per byte at each level."""
        flops, moved = self.total_flops, self.bytes
        return {level: ratio(flops, moved.get(level)) for level in LEVELS}

    @property
    def bandwidth_gbs(self) -> dict[str, float | None]:
        """The GB/s that it achieved at each level."""
        moved, seconds = self.bytes, self.duration_s
        rates = {level: ratio(moved.get(level), seconds, 1e-9) for level in LEVELS}
        return rates | {"dram": None} if self.fits_in_l2 else rates

    @property
    def instructions(self) -> float | None:
        """Thread instructions / 32; warp instructions where the profile has only those."""
        return instructions_of(self.counts)

    @property
    def gips(self) -> float | None:
        """`instructions`, in 10^9 a second."""
        return ratio(self.instructions, self.duration_s, 1e-9)

    @property
    def issued_gips(self) -> float | None:
        """10^9 warp instructions a second, however few lanes each had."""
        return ratio(self.counts.warp_instructions, self.duration_s, 1e-9)

    @property
    def active_lane_fraction(self) -> float | None:
        """The share of a warp's 32 lanes that an instruction had, on average."""
        return active_lanes_of(self.counts)

    @property
    def instruction_intensity(self) -> dict[str, float | None]:
        """Instructions per 32-byte transaction at each level."""
        done = self.instructions
        return {level: ratio(done, self.counts.transactions.get(level)) for level in LEVELS}

    @property
    def transactions_per_global_access(self) -> float | None:
        """4 where a warp reads adjacent 4-byte words, and up to 32 where it does not."""
        return ratio(self.counts.global_transactions, self.counts.global_instructions)

    @property
    def wavefronts_per_shared_access(self) -> float | None:
        """1 for 4-byte words with no bank conflict, and up to 32 with conflicts."""
        return ratio(self.counts.shared_wavefronts, self.counts.shared_instructions)

    @property
    def occupancy(self) -> float | None:
        """The share of an SM's warp slots that its launch shape can fill."""
        return theoretical_occupancy(self.counts, self._finder).fraction

    @property
    def has_uncounted_tensor_work(self) -> bool:
        """Whether it used the tensor cores, and the profile does not count that work."""
        return has_uncounted_tensor_work(self.counts)

    @property
    def fits_in_l2(self) -> bool:
        """Whether L2 can hold so much of its data that its DRAM traffic is not known."""
        return fits_in_l2(self.counts, self._finder)

    @property
    def cached_bandwidth_gbs(self) -> Estimate | None:
        """Where it fits in L2: the GB/s at which its data moved, from L2 or from DRAM."""
        moved = self.counts.bytes_at("dram") if self.fits_in_l2 else None
        is_known = moved and moved.at_least is not None
        return divided(moved, self.duration_s, 1e-9) if is_known else None

    @property
    def roofs(self) -> dict[str, Roof]:
        """The roofs of the units and memory levels that it used, at the clocks that it ran at."""
        return {key: roof for key, (roof, _) in self.roofs_and_fractions().items()}

    @property
    def fractions(self) -> dict[str, float | None]:
        """The share of each of `roofs` that it reached."""
        return {key: share for key, (_, share) in self.roofs_and_fractions().items()}

    def roofs_and_fractions(self) -> dict[str, tuple[Roof, float | None]]:
        """Map each roof that the kernel used to that roof and the share of it that was reached."""
        seconds = None if self._finder.is_projection else self.duration_s
        hidden = "dram" if self.fits_in_l2 else None
        times = roof_times(self.counts, self._finder, self._finder.mode)
        return {
            key: (
                roof,
                shortest / seconds if seconds and shortest == longest and key != hidden else None,
            )
            for key, (roof, shortest, longest) in times.items()
            if roof
        }

    @property
    def bound(self) -> str | None:
        """Its bottleneck: the key of a roof, such as "dram" or "tensor_bf16".

        Far below every roof it is "too_short" or "latency". Nsight Compute's percentages can also
        give "compute" or "memory". It is None where the input cannot tell.
        """
        return self.verdict.bound

    @property
    def tightest_roof(self) -> str | None:
        """The key of the roof, of those known, that its share and its least time refer to."""
        return self.verdict.tightest

    @property
    def fraction_of_roof(self) -> float | None:
        """Achieved over attainable: the least time over the real time."""
        return exact(self._fraction_of_roof())

    @property
    def least_time_s(self) -> float | None:
        """The time that its work would take at the roof."""
        return exact(self.verdict.least_time_s)

    @property
    def attainable_flops_per_s(self) -> float | None:
        """The FLOP/s that it would reach at the roof."""
        return ratio(self.total_flops, self.least_time_s)

    @property
    def saving_s(self) -> float | None:
        """The time that reaching the roof would save."""
        return exact(saving(self.counts, self.verdict, self._finder))

    @property
    def not_judged(self) -> str | None:
        """Why its share of the roof is not known, as a clause."""
        return advice.why_not_judged(self.counts, self.launches, self.verdict, self._finder)

    @property
    def why_above_roof(self) -> str | None:
        """The causes that could put it above its roof, as a clause; None if it is not above."""
        return why_above(self.counts, self.launches, self.verdict, self._finder)

    @property
    def advice(self) -> str | None:
        """What to do next."""
        return advice.advise(self.counts, self.launches, self.verdict, self._finder)

    @property
    def speedup(self) -> float | None:
        """The baseline's time over this run's, over all their launches or, in traces, one step."""
        before = self.before
        if before is None:
            return None
        return ratio(before.duration_s, self.duration_s, self.steps / before.steps)

    @property
    def speedup_per_launch(self) -> float | None:
        """The same for the average launch."""
        before = self.before
        if before is None:
            return None
        return ratio(before.duration_s, self.duration_s, self.launches / before.launches)

    @property
    def at_least(self) -> dict[str, float]:
        """The figures of which only a lower bound is known, by the names that `estimate` takes."""
        return self._bounds("at_least")

    @property
    def at_most(self) -> dict[str, float]:
        """The figures of which only an upper bound is known."""
        return self._bounds("at_most")

    def estimate(self, figure: str) -> Estimate | None:
        """Return a figure, or its bound where only that is known, or else None.

        Args:
            figure: total_flops, flops_per_s, fraction_of_roof, saving_s or least_time_s; or bytes,
                intensity or bandwidth_gbs with a memory level, as in "intensity_dram".

        Raises:
            InputError: There is no figure of that name.

        Example:
            >>> import gpufacts
            >>> result = gpufacts.roofline("examples/h100-kernels.csv", kernel="triad")
            >>> share = result.kernels[0].estimate("fraction_of_roof")
            >>> round(share.value, 2), share.accuracy
            (0.83, 'exact')
        """
        quantity, _, level = figure.rpartition("_")
        match quantity if level in LEVELS else figure:
            case "total_flops":
                return self._total_flops()
            case "flops_per_s":
                return self._flops_per_s()
            case "fraction_of_roof":
                return self._fraction_of_roof()
            case "saving_s":
                return saving(self.counts, self.verdict, self._finder)
            case "least_time_s":
                return self.verdict.least_time_s
            case "bytes" if level in LEVELS:
                return self.counts.bytes_at(level)
            case "intensity" if level in LEVELS:
                return quotient(self._total_flops(), self.counts.bytes_at(level))
            case "bandwidth_gbs" if level in LEVELS:
                return self._bandwidth_gbs(level)
        raise InputError(f"Unknown figure {figure!r}. Use one of {', '.join(ESTIMATED)}.")

    def _bounds(self, side: str) -> dict[str, float]:
        counts_are_exact = self._flops_accuracy() == self.counts.bytes_accuracy == "exact"
        if counts_are_exact and self.least_time_s and not self.counts.l1_lacks_bulk_copies:
            # This is the usual case, and a long listing asks it of every launch.
            return {}
        return dict(with_bounds({figure: self.estimate(figure) for figure in ESTIMATED})[side])

    def _flops_accuracy(self) -> Accuracy:
        return "lower_limit" if self.has_uncounted_tensor_work else self.counts.flops_accuracy

    def _total_flops(self) -> Estimate | None:
        counts = self.counts
        if not (counts.flops and has_flop_count(counts)):
            return None
        accuracy = self._flops_accuracy()
        reason = None if accuracy == "exact" else counts.uncounted_reason
        return Estimate(sum(counts.flops.values()), accuracy, reason)

    def _flops_per_s(self) -> Estimate | None:
        rate = divided(self._total_flops(), self.duration_s)
        if rate and rate.accuracy == "upper_limit":
            return None if self._exceeds_roofs(*self._finder.flops_by_unit(self.counts)) else rate
        return rate

    def _bandwidth_gbs(self, level: str) -> Estimate | None:
        rate = divided(self.counts.bytes_at(level), self.duration_s, 1e-9)
        if rate and rate.accuracy == "upper_limit" and self._exceeds_roofs(level):
            return None
        return None if level == "dram" and self.fits_in_l2 else rate

    def _exceeds_roofs(self, *keys: str) -> bool:
        """Whether an upper bound is beyond what the GPU can do, and so says nothing."""
        times = roof_times(self.counts, self._finder, "flop").items()
        seconds = self.duration_s or 0
        return any(time.roof and time.longest_s > seconds for key, time in times if key in keys)

    def _fraction_of_roof(self) -> Estimate | None:
        if self._finder.is_projection:
            return None
        share = divided(self.verdict.least_time_s, self.duration_s)
        if share and share.accuracy != "exact" and not share.reason:
            return share._replace(reason=self.not_judged or "another roof may be tighter")
        return share


def saving(counts: Launch, verdict: RoofVerdict, finder: RoofFinder) -> Estimate | None:
    """The time that reaching the roof would save."""
    least = verdict.least_time_s
    if finder.is_projection or not (least and counts.duration_s):
        return None
    return remainder(counts.duration_s, least)
