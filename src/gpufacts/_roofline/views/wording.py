"""How every view of a roofline words names, figures and verdicts."""

from collections.abc import Iterable, Sequence
from itertools import islice

from gpufacts._core.architecture import TRANSACTION_BYTES
from gpufacts._core.estimate import divided
from gpufacts._profiles.launch import LEVELS, WAVEFRONT_BYTES
from gpufacts._render.kernel_names import short_names
from gpufacts._render.text import (
    UNKNOWN,
    duration,
    format_estimate,
    number,
    percent,
    pluralize,
    printable,
    shorten,
    three_digits,
)
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import ISSUE, MEMORY_ROOFS, SHARED, Roof, RooflineMode, roof_name
from gpufacts._roofline.verdict import COMPUTE, LATENCY, MEMORY, TOO_SHORT
from gpufacts._roofline.views.changes import speed_change
from gpufacts._roofline.work import uncounted_precisions

_BOUNDS = {TOO_SHORT: "too short", LATENCY: "latency", COMPUTE: "compute", MEMORY: "memory"}
_GAPS_WITH_A_SHARE = (None, "inexact_counts", "uncounted_precisions")
_GPU_NAME_WIDTH = 60
_DETAIL_WIDTH = 60
# Comparing more long names than this makes a reader wait.
_MOST_NAMES_COMPARED = 1000


def kernel_names(result: Roofline, kernels: Sequence[RooflineKernel], width: int) -> dict[str, str]:
    """Map these kernels' names to short ones, of at most `width` characters."""

    def name_of(kernel: RooflineKernel) -> str:
        # Nearly every operator of a trace has this prefix, and its shapes need the room.
        return kernel.name.removeprefix("aten::")

    # The result's other kernels count too, so that a name means the same in every view.
    others = dict.fromkeys(map(name_of, (*result.kernels, *result.only_before)))
    short = short_names(map(name_of, kernels), width, among=islice(others, _MOST_NAMES_COMPARED))
    return {kernel.name: short[name_of(kernel)] for kernel in kernels}


def label(name: str, detail: str | None) -> str:
    return f"{name} {shorten(printable(detail or ''), _DETAIL_WIDTH)}".strip()


def kernel_labels(result: Roofline, kernels: Sequence[RooflineKernel], width: int) -> list[str]:
    names = kernel_names(result, kernels, width)
    return [label(names[kernel.name], kernel.detail) for kernel in kernels]


def calls(count: float) -> str:
    """One step of several can have a fraction of a call."""
    return f"{count:.0f}" if count >= 10 else number(count, 2)


def arithmetic_rate(kernel: RooflineKernel) -> str:
    """Format the rate in FLOP/s, or in OP/s for a kernel that does mostly integer matmuls."""
    by_unit = kernel.flops
    unit = "OP/s" if "int" in max(by_unit, key=by_unit.__getitem__, default="") else "FLOP/s"

    def show(per_second: float) -> str:
        prefix, size = ("T", 1e12) if per_second >= 0.9995e12 else ("G", 1e9)
        return _rate(per_second / size, prefix + unit)

    return format_estimate(kernel.estimate("flops_per_s"), show)


def byte_rate(gbs: float) -> str:
    return _rate(gbs, "GB/s")


def _rate(value: float, unit: str) -> str:
    return f"{three_digits(value)} {unit}" if value >= 1 else f"{value:.2f} {unit}"


def rate(kernel: RooflineKernel) -> tuple[float | None, str]:
    """Give the GB/s of a kernel that memory holds back, or else its GFLOP/s, with its text."""
    flops = kernel.estimate("flops_per_s")
    level = kernel.bound or kernel.tightest_roof
    bandwidth = kernel.estimate(f"bandwidth_gbs_{level if level in LEVELS else 'dram'}")
    if kernel.verdict.gap == "fits_in_l2":
        bandwidth = kernel.cached_bandwidth_gbs
    if flops and flops.value and not (bandwidth and _is_held_by_memory(kernel)):
        return flops.value / 1e9, arithmetic_rate(kernel)
    return bandwidth.value if bandwidth else None, format_estimate(bandwidth, byte_rate)


def _is_held_by_memory(kernel: RooflineKernel) -> bool:
    if kernel.bound in (*LEVELS, MEMORY, COMPUTE):
        return kernel.bound != COMPUTE
    if kernel.verdict.gap == "fits_in_l2":
        return True
    is_counted = kernel.verdict.gap in _GAPS_WITH_A_SHARE and not kernel.has_uncounted_tensor_work
    return is_counted and kernel.tightest_roof in LEVELS


def bound(kernel: RooflineKernel, *, brief: bool = False) -> str:
    """A question mark follows the tightest roof known, where another could be tighter.

    `brief` leaves out the precision of a tensor roof.
    """

    def name(key: str) -> str:
        return "tensor" if brief and key.startswith("tensor_") else roof_name(key)

    if kernel.bound:
        return _BOUNDS.get(kernel.bound) or name(kernel.bound)
    if kernel.fraction_of_roof:
        # Its share is known, and is too low for that roof to be its bottleneck.
        return "latency?"
    if kernel.verdict.gap == "uncounted_tensor_work":
        return "tensor?"
    if kernel.verdict.gap == "fits_in_l2":
        return "L2/DRAM"
    if kernel.verdict.gap == "no_precision" or kernel.tightest_roof is None:
        return UNKNOWN
    return name(kernel.tightest_roof) + UNKNOWN


def of_roof(kernel: RooflineKernel) -> str:
    return format_estimate(kernel.estimate("fraction_of_roof"), percent)


def verdict(kernel: RooflineKernel) -> str:
    """Give the bottleneck and the share of the roof in a few words, as in a chart's key."""
    if kernel.verdict.gap == "uncounted_tensor_work":
        return "tensor work not counted"
    if kernel.bound == TOO_SHORT:
        return "too short"
    if kernel.verdict.judged_by == "percentages" and kernel.bound != LATENCY:
        return f"{bound(kernel)} {of_roof(kernel)} busy"
    if kernel.bound in _BOUNDS:
        return f"bound by {kernel.bound}"
    roof = roof_name(kernel.tightest_roof or "")
    if kernel.estimate("fraction_of_roof") and kernel.verdict.gap in _GAPS_WITH_A_SHARE:
        return f"{of_roof(kernel)} of {roof} roof"
    if kernel.bound and kernel.duration_s and kernel.least_time_s:
        return f"at least {duration(kernel.least_time_s)} at the {roof} roof"
    return "not judged"


def roof_figure(roof: Roof, mode: RooflineMode) -> tuple[float, str]:
    """Convert a roof to the units of its chart."""
    giga = roof.per_second / 1e9
    if roof.key == ISSUE:
        return giga, "GIPS"
    if roof.key not in MEMORY_ROOFS:
        return giga, "GOP/s" if "int" in roof.key else "GFLOP/s"
    if mode == "flop":
        return giga, "GB/s"
    return giga / (WAVEFRONT_BYTES if roof.key == SHARED else TRANSACTION_BYTES), "GTXN/s"


def roof_value(roof: Roof, mode: RooflineMode) -> str:
    value, unit = roof_figure(roof, mode)
    if roof.key not in (ISSUE, *MEMORY_ROOFS) and value >= 1000:
        value, unit = value / 1000, f"T{unit[1:]}"
    return f"{format_estimate(roof.estimate._replace(value=value), number)} {unit}"


def roof_origin(roof: Roof) -> str:
    origin = "from the profile" if roof.origin == "profile" else roof.origin
    return f"{origin}, {roof.clock_mhz:.0f} MHz" if roof.clock_mhz else origin


def roof_origins(roofs: Iterable[Roof]) -> str:
    """Such as "FP32, L1: theoretical, 1980 MHz; DRAM: measured, 2619 MHz"."""
    names: dict[str, list[str]] = {}
    for roof in roofs:
        names.setdefault(roof_origin(roof), []).append(roof_name(roof.key))
    return "; ".join(f"{', '.join(which)}: {origin}" for origin, which in names.items())


def title(result: Roofline) -> str:
    model = "FLOP roofline" if result.mode == "flop" else "Instruction roofline"
    if result.mode == "flop" and (precisions := _only_precisions(result)):
        model += f" ({precisions} only)"
    if len(result.gpus) > 1:
        return f"{model}s of {len(result.gpus)} GPUs"
    gpu = shorten(result.gpu.name, _GPU_NAME_WIDTH) if result.gpu else "GPU not named"
    return f"{model}: projected onto {gpu}" if result.what_if_from else f"{model}: {gpu}"


def _only_precisions(result: Roofline) -> str | None:
    """The precisions that the FLOPs cover, where the profiler left out FP32 or FP64."""
    with_flops = [kernel for kernel in result.kernels if kernel.counts.flops]
    if not all(uncounted_precisions(kernel.counts) for kernel in with_flops):
        return None
    units = dict.fromkeys(unit for kernel in with_flops for unit in kernel.flops)
    names = ("tensor" if unit.startswith("tensor_") else unit.upper() for unit in units)
    return ", ".join(dict.fromkeys(names))


def headline(result: Roofline) -> tuple[str, ...]:
    """Give the answer in a few sentences, to go under the title."""
    return tuple(filter(None, (_comparison(result), _projection(result), _summary(result))))


def _projection(result: Roofline) -> str | None:
    if not result.what_if_from:
        return None
    return (
        "The kernels were profiled on another GPU, "
        f"{shorten(result.what_if_from, _GPU_NAME_WIDTH)}. The least time is what the same FLOPs "
        "and bytes would take at this GPU's roofs."
    )


def _summary(result: Roofline) -> str | None:
    """The total time, and what could be saved or what a projection gives."""
    totals = result.totals
    if not totals.launches:
        return None
    what = pluralize(totals.kernels, result.row_name)
    if totals.launches > totals.kernels:
        runs = "launches" if result.row_name == "kernel" else "calls"
        what = f"{totals.launches:,.0f} {runs} of {what}"
    if result.marks_steps:
        what = f"In one step, {what}"
    if not totals.duration_s:
        return f"{what}. The total time is not known."
    text = f"{what} took {duration(totals.duration_s)}."
    if result.what_if_from:
        least = totals.least_time_s
        return (
            f"{text} On this GPU that work takes at least {duration(least.value)}."
            if least
            else text
        )
    if totals.saving_s and totals.saving_s.value:
        saving = format_estimate(totals.saving_s, duration, words=True)
        share = format_estimate(divided(totals.saving_s, totals.duration_s), percent).lstrip("<>")
        text += f" Reaching the roofs would save {saving} ({share})."
    unjudged = 1 - totals.judged_s / totals.duration_s
    return f"{text} {percent(unjudged)} of the time is not judged." if 0.01 < unjudged < 1 else text


def _comparison(result: Roofline) -> str | None:
    """Both runs' names and total times."""
    runs = result.comparison
    if runs is None:
        return None
    return (
        f"From {runs.before_name} to {runs.after_name}: {duration(runs.before_s)} to "
        f"{duration(runs.after_s)}, {speed_change(runs.speedup)}."
    )


def missing(result: Roofline) -> str:
    how = "To collect everything:"
    if result.collects_the_rest:
        how = "Run this on the same launches, then pass both files:"
    return f"Not in this profile: {', '.join(result.missing)}. {how}"
