"""Which of a GPU's roofs a result lists."""

from collections import defaultdict
from collections.abc import Sequence

from gpufacts._core.gpu import Gpu
from gpufacts._profiles.launch import LEVELS, UNSPECIFIED, Launch
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.roofs import ISSUE, RATED, SHARED, GpuRoofs, RoofFinder, rate_key

_INSTRUCTION_ROOFS = (ISSUE, *LEVELS, SHARED)
# A unit with less of a kernel's FLOPs than this gets no line on the chart.
_MINOR_SHARE = 0.01
_USUAL_UNITS = (
    *("fp64", "fp32"),
    *(f"tensor_{name}" for name in ("fp64", "tf32", "fp16", "bf16", "fp8", "int8", "fp4")),
)
_COMMON_UNITS = {"fp32", "tensor_tf32", "tensor_fp16", "tensor_fp8"}


def usual_roofs(finder: RoofFinder, precision: str | None) -> GpuRoofs:
    """The roofs of a GPU alone, at its rated clocks: those of one precision, or of all."""
    gpu = finder.gpu
    keys: Sequence[str] = _INSTRUCTION_ROOFS
    if finder.mode == "flop" and precision:
        keys = (rate_key(precision, gpu), *LEVELS)
    elif finder.mode == "flop":
        keys = (*_usual_units(gpu), *LEVELS)
    return finder.all_of(dict.fromkeys(keys, RATED))


def roofs_of(
    kernels: Sequence[RooflineKernel], levels: Sequence[str], finder: RoofFinder
) -> GpuRoofs:
    """The roofs that matter to these kernels, each at the highest clock of one that used it."""
    users: dict[str, list[Launch]] = defaultdict(list)
    all_counts = [kernel.counts for kernel in kernels]
    keys: Sequence[str] = _INSTRUCTION_ROOFS
    if finder.mode == "flop":
        for kernel in kernels:
            for unit in _units_that_matter(kernel, finder):
                users[unit].append(kernel.counts)
        uses_tensor_cores = any(launch.used_tensor_cores for launch in all_counts)
        keys = (*_units_to_list(set(users), uses_tensor_cores, finder.gpu), *levels)

    def fastest(key: str) -> Launch:
        clock = "memory_clock_mhz" if key == "dram" else "sm_clock_mhz"
        launches = users.get(key, all_counts)
        return max(
            launches, key=lambda launch: (launch.roofs.get(key, 0), getattr(launch, clock) or 0)
        )

    return finder.all_of({key: fastest(key) for key in keys})


def _units_to_list(used: set[str], uses_tensor_cores: bool, gpu: Gpu | None) -> list[str]:
    units = used - {UNSPECIFIED}
    if UNSPECIFIED in used:
        # One roof alone would pass for the roof of these FLOPs.
        units |= _COMMON_UNITS.intersection(_usual_units(gpu))
    if uses_tensor_cores and not any(unit.startswith("tensor_") for unit in units):
        units.add("tensor_fp16")
    return sorted(units or {"fp32"}, key=_unit_order)


def _unit_order(unit: str) -> tuple[bool, int, str]:
    """The CUDA cores come before the tensor cores, and the usual units before the rest."""
    place = _USUAL_UNITS.index(unit) if unit in _USUAL_UNITS else len(_USUAL_UNITS)
    return unit.startswith("tensor_"), place, unit


def _units_that_matter(kernel: RooflineKernel, finder: RoofFinder) -> set[str]:
    by_unit, verdict = finder.flops_by_unit(kernel.counts), kernel.verdict
    least = 0 if verdict.gap == "no_roof" else sum(by_unit.values()) * _MINOR_SHARE
    units = {unit for unit, flops in by_unit.items() if flops > least}
    if verdict.judged_by == "counts" and verdict.tightest and verdict.tightest not in LEVELS:
        units.add(verdict.tightest)
    return units


def absent_and_needed(kernels: Sequence[RooflineKernel], roofs: GpuRoofs) -> set[str]:
    """The absent roofs without which some kernel has no verdict."""
    needed = {
        key for kernel in kernels if not kernel.bound for key in kernel.verdict.may_be_tighter
    }
    if any(kernel.verdict.gap == "no_roof" for kernel in kernels):
        needed |= roofs.absent.keys() - {"l1", "l2"}
    return needed


def _usual_units(gpu: Gpu | None) -> list[str]:
    units = dict.fromkeys((*_USUAL_UNITS, rate_key("fp16", gpu)))
    return [key for key in units if gpu is None or gpu.rates.get(key) != 0]
