"""The notes under a roofline: what was assumed, and what the profile lacks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._profiles.collection.metrics import command_for_all, command_for_the_rest
from gpufacts._profiles.launch import LEVELS, Launch, Profile, some_kernels
from gpufacts._render.text import in_words
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.roofs import (
    GpuRoofs,
    RoofFinder,
    RooflineMode,
    has_tensor_cores,
    published_for,
    roof_name,
)
from gpufacts._roofline.totals import KernelTotal, is_blank
from gpufacts._roofline.work import has_uncounted_tensor_work

_Lacks = Callable[[Launch], bool]

RUNS_DO_NOT_COMPARE = "Only one of the two runs marks its steps, so their times do not compare."

# Two clocks differ if the lower is under this share of the higher.
_CLOCKS_DIFFER = 0.95
# A clock under this share of the rated one may have been locked by ncu.
_CLOCK_HELD_DOWN = 0.9


def _lacks(field: str, key: str) -> _Lacks:
    return lambda launch: key not in getattr(launch, field)


def _is_none(*fields: str) -> _Lacks:
    return lambda launch: None in [getattr(launch, field) for field in fields]


_TIME, _TENSOR_USE = "time", "tensor-core use"
# _profiles/collection/metrics.py has the metrics for each of these, under the same name.
_NEEDS: dict[RooflineMode, dict[str, _Lacks]] = {
    "flop": {
        _TIME: _is_none("duration_s"),
        "FP64 FLOPs": _lacks("flops", "fp64"),
        "FP32 FLOPs": _lacks("flops", "fp32"),
        "FP16 FLOPs": _lacks("flops", "ordinary_fp16"),
        _TENSOR_USE: _is_none("used_tensor_cores"),
        "tensor work": has_uncounted_tensor_work,
        **{f"{level.upper()} bytes": _lacks("bytes", level) for level in LEVELS},
        "L1 bytes": lambda launch: "l1" not in launch.bytes or launch.l1_lacks_bulk_copies,
    },
    "instruction": {
        _TIME: _is_none("duration_s"),
        "warp instructions": _is_none("warp_instructions"),
        "thread instructions": lambda launch: (
            launch.thread_instructions is None and launch.active_thread_instructions is None
        ),
        **{f"{level.upper()} transactions": _lacks("transactions", level) for level in LEVELS},
        "global accesses": _is_none("global_instructions", "global_transactions"),
        "shared accesses": _is_none("shared_instructions", "shared_wavefronts"),
    },
}
# L1's counters miss bulk copies, so a kernel can lack these however it was profiled.
_NOT_FOR_EVERY_KERNEL = ("L1 bytes", "L1 transactions")


class MissingMetrics(NamedTuple):
    names: tuple[str, ...] = ()
    command: str | None = None
    # Whether the command's file goes beside the profile, rather than in its place.
    collects_the_rest: bool = False


def missing_metrics(
    profile: Profile, launches: Sequence[Launch], gpu: Gpu | None, mode: RooflineMode
) -> MissingMetrics:
    """Find the metrics that the model needs and some of `launches` lack. They ran on `gpu`."""
    if not profile.from_counters:
        return MissingMetrics()
    tensor_cores = has_tensor_cores(gpu)

    def is_missing(name: str) -> bool:
        if name == _TENSOR_USE and not tensor_cores:
            return False
        lacking = map(_NEEDS[mode][name], launches)
        return all(lacking) if name in _NOT_FOR_EVERY_KERNEL else any(lacking)

    names = tuple(filter(is_missing, _NEEDS[mode]))
    if not names:
        return MissingMetrics()
    capability = gpu.compute_capability if gpu else None
    # Another run's time would not fit this one's rates, nor would ncu's launches fit nvprof's.
    if profile.takes_more_metrics and _TIME not in names:
        command = command_for_the_rest(capability, mode, names)
        return MissingMetrics(names, command, collects_the_rest=True)
    return MissingMetrics(names, command_for_all(capability, mode, tensor_cores=tensor_cores))


def on_absent_roofs(gpus: Iterable[GpuRoofs], keys: Iterable[str]) -> Iterator[str]:
    """Explain each missing roof among `keys`."""
    wanted = set(keys)
    names_by_reason: dict[str, list[str]] = {}
    for entry in gpus:
        for key, reason in entry.absent.items():
            if key in wanted:
                names_by_reason.setdefault(reason, []).append(roof_name(key))
    for reason, names in names_by_reason.items():
        yield f"No {in_words(names, 'or')} roof. {reason}"


def on_upper_limits(gpus: Iterable[GpuRoofs]) -> Iterator[str]:
    reasons = (roof.upper_limit_reason for entry in gpus for roof in entry.roofs.values())
    for reason in dict.fromkeys(filter(None, reasons)):
        yield f"Some roofs are upper bounds: {reason}. `gpufacts measure` measures the real roofs."


def on_laptop_clock(gpu: Gpu | None, kernels: Iterable[RooflineKernel]) -> Iterator[str]:
    if gpu and gpu.has_nominal_clock and not all(k.counts.sm_clock_mhz for k in kernels):
        yield (
            "The compute roofs assume the rated clock, and a laptop can run well below or above "
            "it. `gpufacts measure` measures the real roofs."
        )


def on_fp8_accumulation(kernels: Iterable[RooflineKernel]) -> Iterator[str]:
    doubted = (kernel for kernel in kernels if "tensor_fp8" in kernel.verdict.may_be_tighter)
    if names := [
        kernel.name for kernel in doubted if not kernel.roofs["tensor_fp8"].is_upper_limit
    ]:
        yield (
            f"This GPU's FP8 counter does not show the accumulator type of {some_kernels(names)}, "
            "so the share of the roof is a lower bound. With FP32 accumulation it is twice as "
            "high."
        )


def on_published_roofs(gpus: Sequence[GpuRoofs], mode: RooflineMode) -> Iterator[str]:
    gpu = gpus[0].gpu
    paper = published_for(gpu)
    is_used = any(roof.origin == "published" for entry in gpus for roof in entry.roofs.values())
    if paper and mode == "instruction" and not is_used:
        yield "For the V100 ceilings of Ding and Williams (2019), pass --roofs published."
    elif paper and gpu and is_used and not paper.measured_on(gpu):
        yield f"The published roofs are those of a {paper.product}."


def on_sums(totals: Sequence[KernelTotal]) -> Iterator[str]:
    if blank := sum(total.blank_launches for total in totals):
        yield f"Launches left out of the sums, since nothing was recorded for them: {blank:,}."
    if names := [total.counts.name for total in totals if is_blank(total.counts)]:
        yield f"Nothing that a roofline uses was recorded for {some_kernels(names)}."
    if names := [total.counts.name for total in totals if total.is_uneven]:
        yield (
            f"Only some launches of {some_kernels(names)} have certain metrics, so their sums are "
            "unknown. --per-launch shows the metrics of each launch."
        )
    if any(total.counts.count > 1 for total in totals):
        yield "The input holds averages over launches, so a row is a kernel's average launch."


def on_comparison(
    kernels: Sequence[RooflineKernel], gpu: Gpu | None, before_gpu: Gpu | None
) -> Iterator[str]:
    pairs = [(kernel.before, kernel) for kernel in kernels if kernel.before]
    if not pairs:
        yield "No kernel of the baseline has the name of one in this run."
    if before_gpu and gpu and before_gpu.name != gpu.name:
        yield f"The baseline is judged by the roofs of its own GPU, {before_gpu.name}."
    if changed := [new.name for old, new in pairs if old.name != new.name]:
        yield (
            "These kernels are compared although their parameters, sizes or data types changed: "
            f"{some_kernels(changed)}."
        )
    clocks = [(old.counts.sm_clock_mhz, new.counts.sm_clock_mhz) for old, new in pairs]
    if any(a and b and min(a, b) < max(a, b) * _CLOCKS_DIFFER for a, b in clocks):
        yield "The runs had different SM clocks, which accounts for some of the change in time."


def on_method(
    kernels: Sequence[RooflineKernel], roofs: GpuRoofs, finder: RoofFinder
) -> Iterator[str]:
    if any(kernel.verdict.judged_by == "percentages" for kernel in kernels):
        yield (
            "Where counts or roofs are missing, a kernel is judged by Nsight Compute's Speed Of "
            "Light percentages: its share is that of the busiest part of the GPU."
        )
    if finder.mode == "instruction" and any(
        kernel.counts.warp_instructions and kernel.active_lane_fraction is None
        for kernel in kernels
    ):
        yield "The profile has no thread instructions, so GIPS counts warp instructions."
    if not finder.is_projection:
        yield from _on_clocks(kernels, roofs)
        yield from _on_split_l2(kernels, roofs, finder)


def _on_clocks(kernels: Sequence[RooflineKernel], roofs: GpuRoofs) -> Iterator[str]:
    clocks = [clock for kernel in kernels if (clock := kernel.counts.sm_clock_mhz)]
    if not clocks:
        return
    low, high, rated = min(clocks), max(clocks), roofs.gpu and roofs.gpu.sm_clock_mhz
    if roofs.roofs and low < high * _CLOCKS_DIFFER:
        yield (
            f"The kernels ran at {low:.0f} to {high:.0f} MHz. Each is judged at its own clock; "
            "each roof is shown at its highest."
        )
    if rated and high < rated * _CLOCK_HELD_DOWN:
        yield (
            f"The roofs are at the profile's clock of {high:.0f} MHz, not the rated {rated:.0f} "
            "MHz. ncu can lock the clock unless it is given --clock-control none."
        )


def _on_split_l2(
    kernels: Sequence[RooflineKernel], roofs: GpuRoofs, finder: RoofFinder
) -> Iterator[str]:
    roof, gpu = roofs.roofs.get("l2"), roofs.gpu
    if not (roof and gpu and any(finder.overcounts_l2(kernel.counts) for kernel in kernels)):
        return
    cause = "L2's counters include up to 50% extra traffic between its two partitions"
    if roof.origin == "measured":
        yield f"{cause}, so the share of the measured L2 roof is known only within that range."
    elif "l2_read" in gpu.measurements:
        yield f"{cause}, so L2 is judged by the profile's roof and not the measured one."
