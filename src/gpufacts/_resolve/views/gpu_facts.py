"""The facts that `info` shows: one list, for every layout."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpufacts._catalog.views.search import NO_SUCH_UNIT, marked, peak_text
from gpufacts._core.attributes import ATTRIBUTES
from gpufacts._core.errors import AmbiguousGpuError, UnknownFigureError, UnsupportedPrecisionError
from gpufacts._core.evidence import Evidence
from gpufacts._core.gpu import Gpu
from gpufacts._core.peaks import rate_arguments
from gpufacts._render.text import UNKNOWN, number

_VARIES = "varies"


class Fact(NamedTuple):
    # A field of Gpu, or a key of its attributes.
    key: str
    label: str
    group: str
    unit: str = ""
    default_view: bool = True
    # Whether a ratio of two GPUs' values means something.
    comparable: bool = False


class PeakFact(NamedTuple):
    rate_key: str
    label: str
    default_view: bool = True


class PeakCell(NamedTuple):
    """A peak, or the word that stands in for it."""

    tflops: float | str
    evidence: Evidence


_CHIP, _COMPUTE, _MEMORY = "Chip", "Compute", "Memory"
_LIMITS, _BOARD, _RATES = "Limits", "Board ratings", "Other peaks"

FACTS = (
    Fact("chip", "Chip", _CHIP),
    Fact("generation", "Generation", _CHIP),
    Fact("compute_capability", "Compute capability", _CHIP),
    Fact("segment", "Segment", _CHIP),
    Fact("product", "Catalog name", _CHIP, default_view=False),
    Fact("form_factor", "Form factor", _CHIP, default_view=False),
    Fact("gpu_count", "GPUs (figures are for one)", _CHIP),
    Fact("mig_profile", "MIG profile", _CHIP),
    Fact("parent", "Part of", _CHIP),
    Fact("sm_count", "SMs", _COMPUTE, comparable=True),
    Fact("sm_clock_mhz", "Boost clock", _COMPUTE, "MHz", comparable=True),
    Fact("cuda_cores", "CUDA cores", _COMPUTE, comparable=True),
    Fact("tensor_cores", "Tensor cores", _COMPUTE),
    Fact("tensor_clock_mhz", "Tensor clock", _COMPUTE, "MHz", default_view=False),
    Fact("base_clock_mhz", "Base clock", _COMPUTE, "MHz", default_view=False),
    Fact("cores_per_sm", "CUDA cores per SM", _COMPUTE, default_view=False),
    Fact("tensor_cores_per_sm", "Tensor cores per SM", _COMPUTE, default_view=False),
    Fact("schedulers_per_sm", "Warp schedulers per SM", _COMPUTE, default_view=False),
    Fact("memory_gib", "Memory", _MEMORY, "GiB", comparable=True),
    Fact("memory_free_bytes", "Free memory", _MEMORY, "bytes"),
    Fact("memory_type", "Memory type", _MEMORY),
    Fact("memory_clock_mhz", "Memory clock", _MEMORY, "MHz"),
    Fact("memory_bus_bits", "Bus width", _MEMORY, "bits"),
    Fact("memory_bandwidth_gbs", "Bandwidth", _MEMORY, "GB/s", comparable=True),
    Fact("l2_bytes", "L2 cache", _MEMORY, "bytes", comparable=True),
    Fact("max_threads_per_sm", "Threads per SM", _LIMITS),
    Fact("max_blocks_per_sm", "Blocks per SM", _LIMITS),
    Fact("shared_bytes_per_sm", "Shared per SM", _LIMITS, "bytes"),
    Fact("shared_bytes_per_block_optin", "Shared per block, opt-in", _LIMITS, "bytes"),
    Fact("shared_bytes_per_block", "Shared per block", _LIMITS, "bytes", default_view=False),
    Fact(
        "reserved_shared_bytes_per_block",
        "Shared reserved per block",
        _LIMITS,
        "bytes",
        default_view=False,
    ),
    Fact("max_warps_per_sm", "Warps per SM", _LIMITS, default_view=False),
    Fact("max_threads_per_block", "Threads per block", _LIMITS, default_view=False),
    Fact("registers_per_sm", "Registers per SM", _LIMITS, default_view=False),
    Fact("registers_per_block", "Registers per block", _LIMITS, default_view=False),
    Fact("max_registers_per_thread", "Registers per thread", _LIMITS, default_view=False),
    Fact("power_w", "Rated power", _BOARD, "W", comparable=True),
    Fact("nvlink_gbs", "NVLink, both ways", _BOARD, "GB/s", comparable=True),
    Fact("nvlink_links", "NVLinks", _BOARD, default_view=False),
    Fact("pcie_generation", "PCIe generation", _BOARD, default_view=False),
    Fact("pcie_lanes", "PCIe lanes", _BOARD, default_view=False),
    Fact("warp_gips", "Warp instructions", _RATES, "GIPS", default_view=False, comparable=True),
    Fact("l1_bandwidth_gbs", "L1 bandwidth", _RATES, "GB/s", default_view=False, comparable=True),
    Fact("l1_gtxns", "L1 transactions", _RATES, "GTXN/s", default_view=False, comparable=True),
    Fact("dram_gtxns", "DRAM transactions", _RATES, "GTXN/s", default_view=False, comparable=True),
    Fact("index", "CUDA index", "System", default_view=False),
    Fact("pci_address", "PCI address", "System"),
    Fact("pci_id", "PCI ID", "System", default_view=False),
    Fact("uuid", "UUID", "System", default_view=False),
    *(Fact(a.key, a.label, a.group, a.unit, a.default_view) for a in ATTRIBUTES),
)

PEAKS = (
    PeakFact("fp64", "FP64"),
    PeakFact("fp32", "FP32"),
    PeakFact("fp16", "FP16 non-tensor", default_view=False),
    PeakFact("bf16", "BF16 non-tensor", default_view=False),
    PeakFact("tensor_fp64", "FP64 tensor"),
    PeakFact("tensor_tf32", "TF32 tensor"),
    PeakFact("tensor_fp16", "FP16 tensor"),
    PeakFact("tensor_fp16_acc16", "FP16, FP16 acc.", default_view=False),
    PeakFact("tensor_bf16", "BF16 tensor"),
    PeakFact("tensor_fp8", "FP8 tensor"),
    PeakFact("tensor_fp8_acc16", "FP8, FP16 acc.", default_view=False),
    PeakFact("tensor_fp6", "FP6 tensor", default_view=False),
    PeakFact("tensor_fp4", "FP4 tensor"),
    PeakFact("tensor_int8", "INT8 tensor"),
    PeakFact("tensor_int4", "INT4 tensor", default_view=False),
)

# Their absence is worth a question mark; any other absent fact is left out of the default view.
_EXPECTED = {"compute_capability", "sm_count", "sm_clock_mhz", "memory_gib", "memory_bandwidth_gbs"}


def value_of(gpu: Gpu, key: str) -> Any:
    return gpu.attributes.get(key, getattr(gpu, key, None))


def shown_facts(gpus: list[Gpu], everything: bool) -> Iterator[Fact]:
    """The facts worth a line, group by group."""
    members = [member for gpu in gpus for member in (gpu, *gpu.candidates)]
    groups = list(dict.fromkeys(fact.group for fact in FACTS))
    for fact in sorted(FACTS, key=lambda fact: groups.index(fact.group)):
        is_known = any(value_of(member, fact.key) is not None for member in members)
        is_wanted = is_known or fact.key in _EXPECTED
        if everything:
            # An attribute that the driver rejected has a line, and its error as the reason.
            is_shown = is_wanted or any(fact.key in gpu.evidence for gpu in gpus)
        else:
            is_shown = is_wanted and fact.default_view
        if is_shown:
            yield fact


def shown_peaks(gpus: list[Gpu], everything: bool) -> Iterator[PeakFact]:
    """The peaks of the units that some of `gpus` may have."""
    for fact in PEAKS:
        in_place_of_tensor = fact.rate_key == "fp16" and any(
            gpu.rates.get("tensor_fp16") == 0 for gpu in gpus
        )
        if (everything or fact.default_view or in_place_of_tensor) and any(
            peak_cell(gpu, fact.rate_key).tflops != NO_SUCH_UNIT for gpu in gpus
        ):
            yield fact


def peak_cell(gpu: Gpu, rate_key: str, *, sparse: bool = False) -> PeakCell:
    precision, unit, accumulate = rate_arguments(rate_key)
    try:
        peak = gpu.peak(precision, unit=unit, accumulate=accumulate, sparse=sparse)
    except UnsupportedPrecisionError as error:
        return PeakCell(NO_SUCH_UNIT, Evidence("absent", str(error)))
    except UnknownFigureError as error:
        word = _VARIES if isinstance(error, AmbiguousGpuError) else UNKNOWN
        return PeakCell(word, Evidence("absent", error.reason))
    return PeakCell(peak.tflops, peak.evidence)


def marked_peak(gpu: Gpu, tflops: float | str) -> str:
    return marked(peak_text(tflops), gpu, "peak_tflops")


def fact_text(gpu: Gpu, fact: Fact) -> str:
    value = value_of(gpu, fact.key)
    if value is None and any(value_of(member, fact.key) is not None for member in gpu.candidates):
        return _VARIES
    if value is None and fact.key == "gpu_count":
        return "1"
    if value is None and fact.key in ("mig_profile", "parent"):
        return "none"
    return marked(value_text(value, fact.unit), gpu, fact.key)


def value_text(value: Any, unit: str) -> str:
    if value is None:
        return UNKNOWN
    if isinstance(value, bool):
        return "yes" if value else "no"
    if type(value) is tuple:
        return " x ".join(map(str, value))
    if not isinstance(value, int | float):
        return str(value)
    if unit == "bytes":
        return _size(value)
    return f"{number(value, 3 if unit == 'GiB' else 5)} {unit}".strip()


def _size(size: float) -> str:
    if size > 2**32:
        return f"{number(size / 2**30, 3)} GiB"
    for unit, factor in (("MiB", 2**20), ("KiB", 2**10)):
        # Only where it is exact: a kernel's limits matter to the byte.
        if size >= factor and size * 8 % factor == 0:
            return f"{size / factor:.10g} {unit}"
    return f"{size:.0f} bytes"
