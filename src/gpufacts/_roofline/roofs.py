"""A GPU's roofs: theoretical, published or measured."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from gpufacts._core.architecture import TRANSACTION_BYTES
from gpufacts._core.errors import (
    AmbiguousGpuError,
    GpuFactsError,
    InputError,
    UnknownFigureError,
    UnsupportedPrecisionError,
)
from gpufacts._core.estimate import Estimate, at_most
from gpufacts._core.gpu import Gpu
from gpufacts._core.peaks import precision_name, rate_arguments
from gpufacts._profiles.launch import LEVELS, UNSPECIFIED, Launch

# What a roofline counts as work: floating-point operations, or warp instructions.
RooflineMode = Literal["flop", "instruction"]
# Where a roof comes from: `gpufacts measure`, the profiler, a paper or the GPU's specification.
RoofOrigin = Literal["measured", "profile", "published", "theoretical"]
# Which roofs to use. "best" is measured, else the profile's, else theoretical.
RoofChoice = Literal["best", "theoretical", "published"]

ISSUE = "issue"
SHARED = "shared"
MEMORY_ROOFS = (*LEVELS, SHARED)
# This launch has no clocks of its own, so it gets the roofs at the GPU's rated clocks.
RATED = Launch(name="")

# A roof's measurements, of which the highest counts, and the size of their unit.
_MEASUREMENTS = {
    "dram": (("dram_read", "dram_write", "dram_copy", "dram_triad"), 1e9),
    "l2": (("l2_read",), 1e9),
    "l1": (("l1_read",), 1e9),
    SHARED: (("shared_read",), 1e9),
    ISSUE: (("warp_issue",), 1e9),
    "fp64": (("fp64",), 1e12),
    "fp32": (("fp32",), 1e12),
    "fp16": (("fp16_fma",), 1e12),
    "tensor_fp64": (("fp64_tensor",), 1e12),
    **{f"tensor_{name}": ((name,), 1e12) for name in ("tf32", "fp16", "bf16", "fp8", "int8")},
}
# The Gpu field that holds a roof's amount per clock per SM.
_PER_CLOCK = {
    "l1": ("l1_bytes_per_clock", "SMs x L1 bytes per clock x clock"),
    SHARED: ("l1_bytes_per_clock", "SMs x shared-memory bytes per clock x clock"),
    ISSUE: ("schedulers_per_sm", "SMs x warp schedulers x clock"),
}
# Placeholder clock. The roof is rescaled to the launch's measured clock.
_ANY_CLOCK_MHZ = 1000.0
# Outside these shares of the rated memory clock, the profiler counts some other clock.
_LEAST_MEMORY_CLOCK, _MOST_MEMORY_CLOCK = 0.55, 1.3
_HOW_TO_MEASURE = "Run `gpufacts measure -o gpu.json` on that GPU, then pass --gpu gpu.json."
_HOW_TO_NAME = "with --gpu"


class PublishedCeilings(NamedTuple):
    source: str
    compute_capability: tuple[int, int]
    # The start of the catalog's name for the product that was measured.
    product: str
    sm_clock_mhz: float
    memory_clock_mhz: float
    # Keyed and counted as `Roof`.
    per_second: Mapping[str, float]

    def measured_on(self, gpu: Gpu) -> bool:
        return all((member.product or "").startswith(self.product) for member in gpu.members)


PUBLISHED = (
    PublishedCeilings(
        source="Ding and Williams, An Instruction Roofline Model for GPUs (2019), on a V100",
        compute_capability=(7, 0),
        product="Tesla V100-SXM2",
        sm_clock_mhz=1530,
        memory_clock_mhz=877,
        per_second={
            "issue": 489.6e9,
            "l1": 437.5e9 * TRANSACTION_BYTES,
            "shared": 437.5e9 * TRANSACTION_BYTES,
            "l2": 93.6e9 * TRANSACTION_BYTES,
            "dram": 25.9e9 * TRANSACTION_BYTES,
        },
    ),
)


def published_for(gpu: Gpu | None) -> PublishedCeilings | None:
    """The ceilings published for this GPU's architecture."""
    capability = gpu and gpu.compute_capability
    return next((row for row in PUBLISHED if row.compute_capability == capability), None)


def has_tensor_cores(gpu: Gpu | None) -> bool:
    """An unknown GPU may have them."""
    return gpu is None or gpu.rates.get("tensor_fp16") != 0


def rate_key(precision: str, gpu: Gpu | None) -> str:
    """The key of `Gpu.rates` for a key of `Launch.flops`. "bf16" is read as `Gpu.peak` reads it."""
    if precision == UNSPECIFIED:
        return precision
    if precision.startswith("ordinary_"):
        return precision_name(precision.removeprefix("ordinary_"))
    if precision.startswith("tensor_"):
        name, _, accumulator = rate_arguments(precision)
        return f"tensor_{precision_name(name)}{'_acc16' if accumulator else ''}"
    name = precision_name(precision)
    on_tensor_cores = name not in ("fp64", "fp32")
    if gpu:
        # Any one clock will do, and products that share a name may differ in nothing else.
        with suppress(UnknownFigureError, UnsupportedPrecisionError):
            on_tensor_cores = gpu.peak(name, clock_mhz=1000).unit == "tensor"
    return f"tensor_{name}" if on_tensor_cores else name


class Roof(NamedTuple):
    """The most that one unit or memory level of a GPU can do."""

    # A key of `Gpu.rates`, such as "tensor_bf16"; "l1", "l2", "dram" or "shared"; or "issue".
    key: str
    # FLOPs, bytes or warp instructions a second.
    per_second: float
    # Where the figure comes from.
    origin: RoofOrigin
    # The memory clock for DRAM, and the SM clock for the rest.
    clock_mhz: float | None
    # The formula, test or paper behind it.
    detail: str
    # Why the GPU may be held below it, as a vGPU is by the others that share its GPU.
    upper_limit_reason: str | None = None

    @property
    def is_upper_limit(self) -> bool:
        """Whether the GPU may be held below it."""
        return self.upper_limit_reason is not None

    @property
    def estimate(self) -> Estimate:
        """`per_second`, as an upper bound where the GPU may be held below it."""
        return at_most(self.per_second, self.upper_limit_reason)


class GpuRoofs(NamedTuple):
    """The roofs of one GPU."""

    # None where the input does not name it.
    gpu: Gpu | None
    # By `Roof.key`.
    roofs: Mapping[str, Roof]
    # Why each missing roof is missing.
    absent: Mapping[str, str]


def roof_name(key: str) -> str:
    """DRAM, FP32, BF16 tensor and so on."""
    if key in (ISSUE, SHARED):
        return key.capitalize()
    precision, _, accumulator = key.removeprefix("tensor_").partition("_acc")
    name = precision.upper().replace("_", "/") + (" tensor" if key.startswith("tensor_") else "")
    return f"{name} acc{accumulator}" if accumulator else name


class RoofFinder:
    """The roofs of one GPU, at each launch's clocks.

    `precision` is that of FLOPs given without one. In a projection the launches ran on another
    GPU, so their clocks and the profiler's own peaks do not apply.
    """

    def __init__(
        self,
        gpu: Gpu | None,
        mode: RooflineMode,
        choice: RoofChoice = "best",
        *,
        precision: str | None = None,
        is_projection: bool = False,
        withholds_impossible_shares: bool = False,
    ) -> None:
        self.withholds_impossible_shares = withholds_impossible_shares
        self.gpu, self.mode, self.choice, self.is_projection = gpu, mode, choice, is_projection
        self._paper = published_for(gpu)
        if choice == "published" and self._paper is None:
            raise InputError(
                f"No ceilings are published for {gpu or 'an unnamed GPU'}. They exist only for "
                "the V100. Pass --gpu V100, or leave out --roofs."
            )
        self._has_split_l2 = bool(gpu and gpu.architecture and gpu.architecture.has_split_l2)
        self._absent: dict[str, str] = {}
        self._sources: dict[tuple[str, bool], tuple[Roof | None, Roof | None]] = {}
        self._units = {UNSPECIFIED: rate_key(precision or UNSPECIFIED, gpu)}

    def flops_by_unit(self, launch: Launch) -> dict[str, float]:
        """A launch's FLOPs under the keys of their roofs."""
        by_unit: dict[str, float] = {}
        for precision, flops in launch.flops.items():
            if precision not in self._units:
                self._units[precision] = rate_key(precision, self.gpu)
            unit = self._units[precision]
            by_unit[unit] = by_unit.get(unit, 0) + flops
        return by_unit

    def at(self, key: str, launch: Launch) -> Roof | None:
        """The roof at the clock that the launch ran at."""
        counts = RATED if self.is_projection else launch
        clock = counts.memory_clock_mhz if key == "dram" else counts.sm_clock_mhz
        wanted = key, bool(clock)
        if wanted not in self._sources:
            self._sources[wanted] = self._find_sources(*wanted)
        measured, fallback = self._sources[wanted]
        profiled_peak = counts.roofs.get(key) if self.choice == "best" else None
        if profiled_peak and (not measured or (key == "l2" and self.overcounts_l2(launch))):
            return Roof(key, profiled_peak, "profile", clock, "the profiler's peak rate")
        roof = measured or fallback
        return roof and _at_clock(roof, clock)

    def overcounts_l2(self, launch: Launch) -> bool:
        """Whether the L2 count includes requests that crossed between the cache's two halves."""
        return (self._has_split_l2 or self.is_projection) and "l2" in launch.transactions

    def all_of(self, launch_for: Mapping[str, Launch]) -> GpuRoofs:
        """Each key's roof, at the clock of its launch."""
        roofs = {key: roof for key, launch in launch_for.items() if (roof := self.at(key, launch))}
        absent = {key: self._absent[key] for key in launch_for if key not in roofs}
        return GpuRoofs(gpu=self.gpu, roofs=roofs, absent=absent)

    def _find_sources(self, key: str, clock_known: bool) -> tuple[Roof | None, Roof | None]:
        """The roof that outranks the profile's own, and the one to use if it has none."""
        if self.gpu is None:
            self._absent[key] = f"The input does not name its GPU. Name it {_HOW_TO_NAME}."
            return None, None
        try:
            theoretical = _theoretical(self.gpu, key, clock_known)
        except (UnknownFigureError, UnsupportedPrecisionError, InputError) as error:
            theoretical, self._absent[key] = None, _why_absent(self.gpu, key, error)
        if self.choice == "theoretical":
            return None, theoretical
        published = self._published(self.gpu, key)
        if self.choice == "published":
            return None, published or theoretical
        # The published ceilings are those of the instruction model; in the other they fill gaps.
        if self.mode == "instruction":
            return _measured(self.gpu, key), published or theoretical
        return _measured(self.gpu, key), theoretical or published

    def _published(self, gpu: Gpu, key: str) -> Roof | None:
        paper = self._paper
        if not paper or key not in paper.per_second:
            return None
        if self.choice != "published" and not paper.measured_on(gpu):
            return None
        clock = paper.memory_clock_mhz if key == "dram" else paper.sm_clock_mhz
        return Roof(key, paper.per_second[key], "published", clock, paper.source)


def _measured(gpu: Gpu, key: str) -> Roof | None:
    names, unit = _MEASUREMENTS.get(key, ((), 0))
    values = {}
    for name in names:
        test = gpu.measurements.get(name)
        # A disturbed test understates a roof.
        if test and test.value and test.native and test.verdict != "inconclusive":
            values[name] = test.value
    if not values:
        return None
    best = max(values, key=values.__getitem__)
    sm_clock = gpu.measurements[best].sm_clock_mhz or gpu.sm_clock_mhz
    clock = gpu.memory_clock_mhz if key == "dram" else sm_clock
    detail = f"the {best} test" + (f" at {clock:.0f} MHz" if clock else "")
    return Roof(key, values[best] * unit, "measured", clock, detail)


def _theoretical(gpu: Gpu, key: str, clock_known: bool) -> Roof:
    """A roof that will be scaled to a known clock needs no rated one, which a family may lack."""

    def roof(per_second: float, clock_mhz: float | None, detail: str) -> Roof:
        figure = "memory_bandwidth_gbs" if key == "dram" else "peak_tflops"
        reason = None if clock_known else gpu.upper_limits.get(figure)
        return Roof(key, per_second, "theoretical", clock_mhz, detail, reason)

    if key == "l2":
        raise UnknownFigureError(f"NVIDIA publishes no L2 bandwidth. {_HOW_TO_MEASURE}")
    if key == "dram":
        bandwidth = gpu.require("memory_bandwidth_gbs") * 1e9
        return roof(bandwidth, gpu.memory_clock_mhz, "2 x memory clock x bus width / 8")
    if key in _PER_CLOCK:
        field, formula = _PER_CLOCK[key]
        per_clock = gpu.require("sm_count") * gpu.require(field)
        clock = _ANY_CLOCK_MHZ if clock_known else gpu.require("sm_clock_mhz")
        return roof(per_clock * clock * 1e6, clock, formula)
    with suppress(UnknownFigureError):
        per_mhz = gpu.peak_of(key, _ANY_CLOCK_MHZ).tflops * 1e12 / _ANY_CLOCK_MHZ
        clock = _ANY_CLOCK_MHZ if clock_known else gpu.peak_of(key).tflops * 1e12 / per_mhz
        return roof(per_mhz * clock, round(clock, 3), "SMs x operations per clock x clock")
    # A capped part has one published figure, and no rate per clock.
    peak = gpu.peak_of(key)
    return roof(peak.tflops * 1e12, None, peak.evidence.detail)


def _why_absent(gpu: Gpu, key: str, error: GpuFactsError) -> str:
    """Roofs with the same cause get the same words, so that one note can name them all."""
    if key == "l2" or not isinstance(error, UnknownFigureError):
        return str(error)
    if not any(member.product or member.memory_bandwidth_gbs for member in gpu.members):
        return f"{gpu.name} does not identify a GPU model. Name it {_HOW_TO_NAME}."
    if isinstance(error, AmbiguousGpuError):
        products = "; ".join(error.candidates)
        return f"{gpu.name} matches several GPU models. Name one {_HOW_TO_NAME}: {products}."
    return f"The catalog has no peak rate for {gpu.name}. {_HOW_TO_MEASURE}"


def _at_clock(roof: Roof, clock_mhz: float | None) -> Roof:
    if not (clock_mhz and roof.clock_mhz):
        return roof
    scale = clock_mhz / roof.clock_mhz
    if roof.key == "dram" and not _LEAST_MEMORY_CLOCK < scale < _MOST_MEMORY_CLOCK:
        return roof
    # L2 has a clock of its own: slower SMs draw less from it, but faster ones need not draw more.
    if roof.key == "l2" and scale > 1:
        return roof
    return Roof(roof.key, roof.per_second * scale, roof.origin, clock_mhz, roof.detail)
