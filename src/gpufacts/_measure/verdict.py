"""Verdicts on measurements.

A figure is called low only where the cause cannot be our kernel or a wrongly assumed limit. In
doubt it is inconclusive, or not judged.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import (
    FAILING_VERDICTS,
    Conditions,
    Measurement,
    MeasurementVerdict,
)
from gpufacts._machine.result import Link
from gpufacts._measure.benchmarks import BENCHMARKS
from gpufacts._measure.families import (
    HEALTHY,
    LOW_WITH_NO_PEER_MARK,
    Band,
    Family,
    Judgement,
    check_memory_clock,
    family_of,
    slowdown_cause,
)
from gpufacts._measure.limits import PER_SECOND, is_integrated, is_slice, no_limits
from gpufacts._measure.telemetry import BUSY_PERCENT

LATENCY_UNITS = ("ns", "us", "ms", "cycles")

_TIMING_ERROR = 1.01
_MOST_SPREAD = 0.10
# A figure that comes with no clock is low under this share of the peak.
_LOW_WITH_NO_CLOCK = 0.6
_IMPOSSIBLE = 1e18
_ANOTHER_PROCESS = "another process is using the GPU"
_BENCHMARKS_BY_KEY = {benchmark.key: benchmark for benchmark in BENCHMARKS}
_WORST_FIRST = ("low", "inconclusive", None, "healthy")


def judge(gpu: Gpu, measured: Measurement, links: Sequence[Link] = ()) -> Measurement:
    """The measurement with its peak and its verdict.

    An impossible figure loses its value, and one that the GPU can beat becomes a bound.
    """
    value = measured.value
    if value is None or measured.memory_test:
        return measured
    family = family_of(measured.family)
    find_limits = family.find_limits if measured.unit == family.unit else no_limits
    peak, limit, physical = find_limits(gpu, measured, links)
    if physical and value > physical * _TIMING_ERROR:
        reason = f"it read {value:.5g} {measured.unit}, above the physical limit of {physical:.5g}"
        return replace(_without_value(measured), peak=peak, verdict="invalid", reason=reason)
    measured = replace(
        measured,
        peak=peak,
        fraction_of_peak=value / peak if peak else None,
        fraction_of_limit=value / limit if limit else None,
        per_clock=_per_clock(gpu, measured, family),
    )
    judgement = _judgement(gpu, measured, family, measured.conditions or Conditions())
    if limit and value > limit * _TIMING_ERROR:
        # The figure has disproved the peak.
        measured = replace(measured, peak=None, fraction_of_peak=None, fraction_of_limit=None)
    if judgement.is_limit or not measured.native:
        is_latency = measured.unit in LATENCY_UNITS
        measured = _without_value(measured, keep_as="at_most" if is_latency else "at_least")
    return replace(measured, verdict=judgement.verdict, reason=judgement.reason)


def judge_saved(gpu: Gpu, key: str, saved: Measurement, links: Sequence[Link]) -> Measurement:
    """A measurement from a file, which may be old or edited, with this version's verdict.

    Judging takes far longer than reading, so a figure that is in no doubt is returned as it is.
    """
    # `measure` gives every test a title. A file made by hand may give only the value and the unit.
    value, is_hand_made = saved.value, saved.title is None
    if is_hand_made and key in _BENCHMARKS_BY_KEY:
        saved = _BENCHMARKS_BY_KEY[key].label(saved)
    if not (0 <= (value or 0) < _IMPOSSIBLE and 0 <= (saved.at_least or 0) < _IMPOSSIBLE):
        reason = "the file holds an impossible figure"
        return replace(saved, value=None, verdict="invalid", reason=reason)
    if value is None:
        return saved
    if saved.verdict in FAILING_VERDICTS:
        if not is_hand_made:
            return saved
        return replace(judge(gpu, saved, links), verdict=saved.verdict, reason=saved.reason)
    if is_hand_made or saved.verdict == "inconclusive":
        return judge(gpu, saved, links)
    family = family_of(saved.family)
    if saved.peak:
        is_sure = family.highest_low_mark <= value / saved.peak <= 1
    else:
        # A reason says why `measure` found no peak.
        is_sure = bool(saved.reason) or not family.bands
    return saved if is_sure else judge(gpu, saved, links)


def overall_verdict(measurements: Iterable[Measurement]) -> MeasurementVerdict:
    """The worst verdict; inconclusive too where nothing could be judged."""
    verdicts = {measured.verdict for measured in measurements}
    for verdict in (*reversed(FAILING_VERDICTS), "inconclusive", "healthy"):
        if verdict in verdicts:
            return verdict
    return "inconclusive"


def _without_value(measured: Measurement, keep_as: str | None = None) -> Measurement:
    """Take out the figure and all that follows from it. `keep_as` names a bound to move it to."""

    def moved(value: float | None) -> dict[str, Any]:
        return {"value": None, keep_as: value} if keep_as else {"value": None}

    return replace(
        measured,
        fraction_of_peak=None,
        fraction_of_limit=None,
        per_clock=None,
        curve=tuple({**point, **moved(point.get("value"))} for point in measured.curve),
        **moved(measured.value),
    )


def _per_clock(gpu: Gpu, measured: Measurement, family: Family) -> float | None:
    """Cycles for a latency; for work inside the SMs, the amount per clock per SM."""
    if not (measured.value and measured.sm_clock_mhz):
        return None
    cycles_per_s = measured.sm_clock_mhz * 1e6
    if measured.unit == "ns":
        return measured.value / 1e9 * cycles_per_s
    if family.is_per_sm and gpu.sm_count and measured.unit in PER_SECOND:
        return measured.value * PER_SECOND[measured.unit] / cycles_per_s / gpu.sm_count
    return None


def _judgement(
    gpu: Gpu, measured: Measurement, family: Family, conditions: Conditions
) -> Judgement:
    is_busy = (conditions.busy_percent or 0) >= BUSY_PERCENT
    if not (band := family.band(gpu)):
        if is_busy and conditions.other_processes != 0:
            return Judgement("inconclusive", _ANOTHER_PROCESS, is_limit=True)
        return Judgement(None)

    worst = min(
        family.check(gpu, measured, conditions),
        _against_band(measured, family, band, conditions),
        key=lambda judgement: (_WORST_FIRST.index(judgement.verdict), judgement.reason is None),
    )
    if worst.verdict == "healthy":
        return worst
    if is_busy or conditions.other_processes:
        return Judgement("inconclusive", f"{_ANOTHER_PROCESS}; {worst.reason}", is_limit=True)
    if worst.verdict != "low":
        return worst
    if is_slice(gpu):
        return Judgement("inconclusive", f"{worst.reason}; this is a slice of a shared GPU")
    if gpu.segment == "laptop" or is_integrated(gpu):
        return Judgement("inconclusive", f"{worst.reason}; the power mode may be the cause")
    if (all_sms := _sms_of_product(gpu)) > (gpu.sm_count or 0):
        share = f"CUDA offers {gpu.sm_count} of the GPU's {all_sms} SMs, as under an MPS limit"
        return Judgement("inconclusive", f"{share}; {worst.reason}", is_limit=True)
    return worst


def _against_band(
    measured: Measurement, family: Family, band: Band, conditions: Conditions
) -> Judgement:
    share = measured.fraction_of_limit
    if not measured.native:
        return Judgement(None, "this GPU has a faster instruction than the mma.sync that was timed")
    if share is None:
        of_peak = None if measured.sm_clock_mhz else measured.fraction_of_peak
        if band.is_proven and of_peak is not None and of_peak < _LOW_WITH_NO_CLOCK:
            return Judgement("low", "far below the theoretical peak")
        return Judgement(None, "there is no known peak to compare it with")
    if share > _TIMING_ERROR:
        return Judgement(None, "it exceeds the peak assumed for this GPU, so no peak is shown")
    if share >= band.healthy:
        return HEALTHY
    reason = family.shortfall
    # A slow SM clock is already in the limit of the SMs' own work, and does not slow a copy.
    if family.check is check_memory_clock and (cause := slowdown_cause(conditions)):
        reason += f", because of {cause}"
    if (measured.spread or 0) > _MOST_SPREAD:
        return Judgement("inconclusive", f"{reason}; the timings vary too much to be sure")
    if share < (LOW_WITH_NO_PEER_MARK if measured.both_ways else band.low):
        return Judgement("low", reason)
    if band.is_proven:
        return Judgement("inconclusive", reason)
    return Judgement(None, f"{reason}; there is no reference result for this GPU model")


def _sms_of_product(gpu: Gpu) -> int:
    """The catalog's SM count where the driver gave another, or else 0."""
    return min(int(member.explain("sm_count").catalog_value or 0) for member in gpu.members)
