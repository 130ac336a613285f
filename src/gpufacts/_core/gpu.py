"""The one record of a GPU, whether looked up, probed or loaded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, overload

from gpufacts._core.architecture import (
    TRANSACTION_BYTES,
    WARP_SIZE,
    Architecture,
    ComputeCapability,
)
from gpufacts._core.errors import (
    AmbiguousGpuError,
    InputError,
    UnknownFigureError,
    UnsupportedPrecisionError,
)
from gpufacts._core.evidence import Evidence
from gpufacts._core.frozen import empty_map
from gpufacts._core.measurement import Measurement
from gpufacts._core.peaks import (
    Clock,
    Peak,
    Unit,
    derive_peak,
    has_default_unit,
    lacks_block_scaling,
    precision_name,
    rate_arguments,
)
from gpufacts._core.utilisation import bandwidth_utilisation, flops_utilisation

Answer = TypeVar("Answer")
# The market that a product is sold in.
Segment = Literal["desktop", "laptop", "workstation", "datacenter", "embedded"]

# The fields and properties of each type, for the overloads of `Gpu.require`.
_IntField = Literal[
    "gpu_count", "sm_count", "memory_bus_bits", "l2_bytes", "pcie_generation", "pcie_lanes",
    "nvlink_links", "cores_per_sm", "tensor_cores_per_sm", "schedulers_per_sm",
    "l1_bytes_per_clock", "max_threads_per_block", "max_threads_per_sm", "max_blocks_per_sm",
    "max_registers_per_thread", "registers_per_block", "registers_per_sm", "shared_bytes_per_block",
    "shared_bytes_per_block_optin", "shared_bytes_per_sm", "reserved_shared_bytes_per_block",
    "index", "memory_bytes", "memory_free_bytes", "cuda_cores", "tensor_cores", "max_warps_per_sm",
]  # fmt: skip
_FloatField = Literal[
    "base_clock_mhz", "sm_clock_mhz", "tensor_clock_mhz", "memory_gib", "memory_clock_mhz",
    "memory_bandwidth_gbs", "power_w", "nvlink_gbs", "warp_gips", "l1_bandwidth_gbs", "l1_gtxns",
    "dram_gtxns",
]  # fmt: skip
_TextField = Literal[
    "name", "segment", "confirmed_by", "product", "form_factor", "chip", "generation",
    "memory_type", "mig_profile", "vgpu_profile", "uuid", "pci_address", "pci_id",
]  # fmt: skip

# The figures that are computed from others, and the formula of each.
_FORMULAS = {
    "cuda_cores": "SMs x cores per SM",
    "tensor_cores": "SMs x tensor cores per SM",
    "max_warps_per_sm": "threads per SM / 32",
    "warp_gips": "SMs x warp schedulers x SM clock",
    "l1_bandwidth_gbs": "SMs x L1 bytes per clock x SM clock",
    "l1_gtxns": "L1 bandwidth / 32 bytes",
    "dram_gtxns": "memory bandwidth / 32 bytes",
}
# These fields come from matching a name or a PCI ID with the catalog.
_MATCHED = ("name", "product", "mig_profile", "vgpu_profile", "parent", "candidates")
# If a key here is only an upper bound, so are the figures that are derived from it.
_DERIVED_FROM = {
    "sm_clock_mhz": ("peak_tflops", "warp_gips", "l1_bandwidth_gbs", "l1_gtxns"),
    "memory_bandwidth_gbs": ("memory_bandwidth_gbs", "dram_gtxns"),
}
# What messages call the fields that users most often find missing.
_FIELD_WORDS = {
    "compute_capability": "compute capability",
    "sm_count": "SM count",
    "sm_clock_mhz": "boost clock",
    "base_clock_mhz": "base clock",
    "memory_bandwidth_gbs": "memory bandwidth",
    "shared_bytes_per_sm": "shared memory per SM",
    "shared_bytes_per_block_optin": "opt-in shared memory per block",
}
_TIME_SHARED = "a vGPU is time-sliced with the other vGPUs on the physical GPU"


@dataclass(frozen=True, kw_only=True, repr=False)
class Gpu:
    """An NVIDIA GPU, whether it was looked up, probed on this machine or loaded from a file.

    A field is None where it is unknown, and `explain(field)` says why. A name that covers several
    products gives a family, which has the figures that they all agree on and lists the products in
    `candidates`.
    """

    # The driver's name for a device; otherwise the product's, or the name that was asked for.
    name: str
    # The catalog's name, where exactly one product fits.
    product: str | None = None
    # The market segment. An embedded GPU, such as a Jetson's, shares the system's memory.
    segment: Segment | None = None
    # How a data-center GPU is mounted: SXM5, PCIe and so on.
    form_factor: str | None = None
    # The die, such as GH100.
    chip: str | None = None
    # The architecture's name, such as Hopper.
    generation: str | None = None
    # The compute capability, such as 9.0.
    compute_capability: ComputeCapability | None = None
    # Who has confirmed the product's SM count: a real device, NVIDIA, or neither (None).
    confirmed_by: Literal["device", "nvidia"] | None = field(default=None, compare=False)
    # How many of these GPUs the name stood for, as 8 for "p5.48xlarge" or "8x H100". Every other
    # figure is that of one GPU.
    gpu_count: int | None = field(default=None, compare=False)

    # The number of streaming multiprocessors.
    sm_count: int | None = None
    # The rated base clock of the SMs.
    base_clock_mhz: float | None = None
    # The rated boost clock of the SMs.
    sm_clock_mhz: float | None = None
    # The clock that the tensor core peaks use, where NVIDIA rates those below the boost clock.
    tensor_clock_mhz: float | None = None
    # The memory size: as sold for a catalog product, and as the driver reports it for a device.
    memory_gib: float | None = None
    # HBM3, GDDR6X and so on.
    memory_type: str | None = None
    # The memory clock as CUDA reports it, which is half the data rate per pin.
    memory_clock_mhz: float | None = None
    # The width of the memory bus.
    memory_bus_bits: int | None = None
    # The peak bandwidth of the memory, in 10^9 bytes a second.
    memory_bandwidth_gbs: float | None = None
    # The size of the L2 cache.
    l2_bytes: int | None = None
    # The rated board power. A device's current limit is among its attributes.
    power_w: float | None = None
    # The newest PCIe generation that the board supports.
    pcie_generation: int | None = None
    # The PCIe lanes that the board is wired for.
    pcie_lanes: int | None = None
    # The number of NVLinks; 0 for a board with none.
    nvlink_links: int | None = None
    # The bandwidth of all NVLinks, both directions added up.
    nvlink_gbs: float | None = None

    # The CUDA cores (FP32 units) of one SM.
    cores_per_sm: int | None = None
    # The tensor cores of one SM.
    tensor_cores_per_sm: int | None = None
    # The warp schedulers of one SM. Each issues one instruction a clock.
    schedulers_per_sm: int | None = None
    # The bytes that one SM's L1 cache and shared memory can deliver in a clock.
    l1_bytes_per_clock: int | None = None
    # The most threads that a block can have.
    max_threads_per_block: int | None = None
    # The most threads that an SM holds at once.
    max_threads_per_sm: int | None = None
    # The most blocks that an SM holds at once.
    max_blocks_per_sm: int | None = None
    # The most 32-bit registers that a thread can have.
    max_registers_per_thread: int | None = None
    # The most 32-bit registers that a block can have.
    registers_per_block: int | None = None
    # The 32-bit registers of one SM.
    registers_per_sm: int | None = None
    # The most shared memory that a block can have by default.
    shared_bytes_per_block: int | None = None
    # The most shared memory that a block can have after opting in with
    # cudaFuncAttributeMaxDynamicSharedMemorySize.
    shared_bytes_per_block_optin: int | None = None
    # The most shared memory that an SM can be set up with.
    shared_bytes_per_sm: int | None = None
    # The shared memory that the driver takes for itself in each block.
    reserved_shared_bytes_per_block: int | None = None
    # The limits and features that all GPUs of this compute capability share.
    architecture: Architecture | None = None

    # Dense operations per clock per SM, where a multiply-add counts as two. The keys are fp32,
    # tensor_bf16, tensor_fp16_acc16 and so on. 0 means that the GPU has no such unit, and a missing
    # key means that the rate is unknown.
    rates: Mapping[str, float] = field(default_factory=empty_map)
    # The published peaks of a throttled product such as the H20, divided by its SMs.
    capped_tflops_per_sm: Mapping[str, float] = field(default_factory=empty_map)

    # The profile of a MIG slice, such as 1g.10gb.
    mig_profile: str | None = None
    # The profile of a vGPU, such as GRID T4-4Q.
    vgpu_profile: str | None = None
    # The physical GPU of a MIG slice or a vGPU.
    parent: "Gpu | None" = None

    # A device's CUDA index, if it is visible to CUDA.
    index: int | None = None
    # A device's UUID, as nvidia-smi prints it.
    uuid: str | None = None
    # A device's address on the PCI bus.
    pci_address: str | None = None
    # A device's vendor and device ID, such as 10de:2330.
    pci_id: str | None = None
    # A device's total memory, as the driver reports it.
    memory_bytes: int | None = None
    # The memory that was free when the device was probed.
    memory_free_bytes: int | None = field(default=None, compare=False)
    # The device's other attributes, by name. `gpufacts info --all` lists them.
    attributes: Mapping[str, Any] = field(default_factory=empty_map, compare=False)
    # The results of `measure` on this device, by benchmark.
    measurements: Mapping[str, Measurement] = field(default_factory=empty_map, hash=False)

    # The products of a family; empty where the GPU is one product.
    candidates: tuple["Gpu", ...] = field(default=(), hash=False)
    # Notes on what the catalog's figures assume.
    notes: tuple[str, ...] = field(default=(), compare=False)
    # The source of each figure, by field. Use `explain` to read it.
    evidence: Mapping[str, Evidence] = field(default_factory=empty_map, compare=False)

    def __str__(self) -> str:
        """The name, with the socket where the driver's name leaves it out."""
        socket = self.form_factor or ""
        is_left_out = socket.startswith("SXM") and "SXM" not in self.name.upper()
        return f"{self.name} ({socket})" if is_left_out and self.name == self.product else self.name

    def __repr__(self) -> str:
        among = f", {len(self.candidates)} candidates" if self.candidates else ""
        return (
            f"Gpu({self.name!r}, compute_capability={self.compute_capability}, "
            f"sm_count={self.sm_count}{among})"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the GPU as it appears in the `gpus` list of a command's --json output."""
        from gpufacts._core.jsonform import gpu_json

        return gpu_json(self)

    @property
    def members(self) -> tuple["Gpu", ...]:
        """Every product that this GPU may be: a family's `candidates`, or else itself alone."""
        return self.candidates or (self,)

    @property
    def upper_limits(self) -> dict[str, str]:
        """The figures that are only upper bounds, such as a vGPU's peaks, each with the reason.

        The keys are the names of fields and properties, and "peak_tflops" stands for every peak.
        """
        limits = {key: e.upper_limit for key, e in self.evidence.items() if e.upper_limit}
        for source, derived in _DERIVED_FROM.items():
            why = _TIME_SHARED if self.vgpu_profile else limits.get(source)
            if why:
                limits |= dict.fromkeys(derived, why)
        return limits

    @property
    def has_nominal_clock(self) -> bool:
        """Whether `sm_clock_mhz` is a laptop's rating, which its real clock may be far from."""
        return self.segment == "laptop" and self.explain("sm_clock_mhz").kind == "published"

    @property
    def cuda_cores(self) -> int | None:
        """The CUDA cores (FP32 units) of all SMs."""
        return _times(self.sm_count, self.cores_per_sm)

    @property
    def tensor_cores(self) -> int | None:
        """The tensor cores of all SMs."""
        return _times(self.sm_count, self.tensor_cores_per_sm)

    @property
    def max_warps_per_sm(self) -> int | None:
        """The most warps that an SM holds at once."""
        return self.max_threads_per_sm and self.max_threads_per_sm // WARP_SIZE

    @property
    def warp_gips(self) -> float | None:
        """The peak rate of warp instructions, in 10^9 a second."""
        return self._giga_per_second(self.schedulers_per_sm)

    @property
    def l1_bandwidth_gbs(self) -> float | None:
        """The peak bandwidth of all L1 caches together, in 10^9 bytes a second."""
        return self._giga_per_second(self.l1_bytes_per_clock)

    @property
    def l1_gtxns(self) -> float | None:
        """The peak rate of 32-byte L1 transactions, in 10^9 a second."""
        return self.l1_bandwidth_gbs and self.l1_bandwidth_gbs / TRANSACTION_BYTES

    @property
    def dram_gtxns(self) -> float | None:
        """The peak rate of 32-byte DRAM transactions, in 10^9 a second."""
        return self.memory_bandwidth_gbs and self.memory_bandwidth_gbs / TRANSACTION_BYTES

    def peak(
        self,
        precision: object,
        *,
        unit: Unit | None = None,
        accumulate: str | None = None,
        sparse: bool = False,
        clock_mhz: Clock = "boost",
    ) -> Peak:
        """Return a theoretical peak, together with the formula that gives it.

        Args:
            precision: A name such as "bf16", "tf32" or "fp8", or a dtype such as `torch.bfloat16`.
            unit: "tensor" for tensor cores, or "ordinary" for CUDA cores. By default, FP64 and FP32
                use CUDA cores, and the other precisions use tensor cores if the GPU has them.
            accumulate: "fp16" for FP16 accumulation. By default, tensor cores accumulate in FP32,
                or in INT32 for integers.
            sparse: Give the peak with 2:4 structured sparsity instead of the dense one.
            clock_mhz: "boost", "base" or a clock in MHz.

        Raises:
            UnsupportedPrecisionError: The GPU has no hardware for this combination.
            AmbiguousGpuError: The GPU is a family whose products have different peaks.
            UnknownFigureError: The rate, the SM count or the clock is unknown.
            InputError: The precision, unit or clock is not valid.

        Example:
            >>> import gpufacts
            >>> peak = gpufacts.lookup("H100 SXM").peak("bf16")
            >>> round(peak.tflops, 1), peak.evidence.detail
            (989.4, '132 SMs x 4096 ops/clock x 1830 MHz')
        """
        name = precision_name(precision)
        if lacks_block_scaling(self, precision):
            raise UnsupportedPrecisionError(
                f"{self.name} cannot compute {precision}: block scaling starts with Blackwell."
            )
        return self._agreed(
            f"{name.upper()} peak in TFLOP/s",
            lambda gpu: derive_peak(gpu, name, unit, accumulate, sparse, clock_mhz),
            lambda peak: peak.tflops,
        )

    def peak_tflops(
        self,
        precision: object,
        *,
        unit: Unit | None = None,
        accumulate: str | None = None,
        sparse: bool = False,
        clock_mhz: Clock = "boost",
    ) -> float:
        """Return a theoretical peak in TFLOP/s. The arguments and errors are those of `peak`.

        Example:
            >>> import gpufacts
            >>> round(gpufacts.lookup("H100 SXM").peak_tflops("bf16", sparse=True), 1)
            1978.9
        """
        return self.peak(
            precision, unit=unit, accumulate=accumulate, sparse=sparse, clock_mhz=clock_mhz
        ).tflops

    def peak_of(self, rate_key: str, clock_mhz: Clock = "boost") -> Peak:
        """Return the dense peak for a key of `rates`, such as "tensor_fp16_acc16"."""
        precision, unit, accumulate = rate_arguments(rate_key)
        return self.peak(precision, unit=unit, accumulate=accumulate, clock_mhz=clock_mhz)

    def supports(self, precision: object) -> bool | None:
        """Return whether the GPU has hardware for a precision, or None if that is unknown.

        Args:
            precision: A name or a dtype. It refers to the cores that `peak` uses by default.

        Raises:
            InputError: The precision is not one that gpufacts knows.

        Example:
            >>> import gpufacts
            >>> gpufacts.lookup("A100").supports("fp8"), gpufacts.lookup("L4").supports("fp8")
            (False, True)
        """
        if lacks_block_scaling(self, precision):
            return False
        answers = {has_default_unit(gpu, precision_name(precision)) for gpu in self.members}
        return answers.pop() if len(answers) == 1 else None

    def ridge_point(self, precision: object, **which_peak: Any) -> float:
        """Return the arithmetic intensity, in FLOPs per DRAM byte, of the roofline's ridge.

        A kernel below it is memory-bound, and one above it is compute-bound. The arguments and
        errors are those of `peak`, and the memory bandwidth must be known too.

        Example:
            >>> import gpufacts
            >>> round(gpufacts.lookup("H100 SXM").ridge_point("bf16"))
            295
        """
        tflops = self.peak_tflops(precision, **which_peak)
        return tflops * 1000 / self.require("memory_bandwidth_gbs")

    def mfu(
        self,
        flops: float | Mapping[Any, float],
        seconds: float,
        precision: object = "bf16",
        *,
        gpu_count: int | None = None,
        **which_peak: Any,
    ) -> float:
        """Return the model FLOPs utilization (MFU): achieved FLOP/s as a fraction of the peak.

        A result that the GPU could not reach at any clock is NaN, with a RuntimeWarning that names
        the likely cause. There is also a warning if the peak is uncertain, as on a vGPU or a
        laptop.

        Args:
            flops: The FLOPs done by all the GPUs together. For mixed precisions, a mapping such as
                {"fp8": 9e14, "bf16": 1e14}.
            seconds: The time that the work took.
            precision: The precision of the matmuls, as a name or a dtype.
            gpu_count: The number of GPUs that shared the work. The default is the count in the
                GPU's name, such as 8 for "p5.48xlarge", or else 1.
            **which_peak: `unit`, `accumulate`, `sparse` and `clock_mhz`, as in `peak`.

        Raises:
            InputError: `flops` is negative, `seconds` is not positive, or `gpu_count` is below 1.
            GpuFactsError: The peak is not available; `peak` lists the subclasses.

        Example:
            >>> import gpufacts
            >>> round(gpufacts.lookup("H100 SXM").mfu(3.4e15, 1.0, gpu_count=8), 2)
            0.43
        """
        return flops_utilisation(self, flops, seconds, precision, gpu_count, which_peak)

    def mbu(self, bytes: float, seconds: float, *, gpu_count: int | None = None) -> float:
        """Return the memory bandwidth utilization (MBU): achieved bytes/s over the peak.

        A result that the memory could not reach is NaN, with a RuntimeWarning. There is also a
        warning if the result is only a lower bound, as on a vGPU.

        Args:
            bytes: The bytes read and written by all the GPUs together.
            seconds: The time that the work took.
            gpu_count: The number of GPUs that shared the work. The default is the count in the
                GPU's name, such as 8 for "p5.48xlarge", or else 1.

        Raises:
            InputError: `bytes` is negative, `seconds` is not positive, or `gpu_count` is below 1.
            UnknownFigureError: The memory bandwidth is unknown, or differs within a family.

        Example:
            >>> import gpufacts
            >>> round(gpufacts.lookup("H100 SXM").mbu(20e9, 0.008), 2)
            0.75
        """
        return bandwidth_utilisation(self, bytes, seconds, gpu_count)

    @overload
    def require(self, field: _IntField) -> int: ...
    @overload
    def require(self, field: _FloatField) -> float: ...
    @overload
    def require(self, field: _TextField) -> str: ...
    @overload
    def require(self, field: Literal["compute_capability"]) -> ComputeCapability: ...
    @overload
    def require(self, field: Literal["architecture"]) -> Architecture: ...
    @overload
    def require(self, field: Literal["parent"]) -> "Gpu": ...
    @overload
    def require(self, field: str) -> Any: ...
    def require(self, field: str) -> Any:
        """Return a field's value, and raise instead of returning None.

        Args:
            field: The name of a field or property, or a key of `attributes`.

        Raises:
            AmbiguousGpuError: The GPU is a family whose products differ in this field.
            UnknownFigureError: The value is unknown. The message says why.
            InputError: There is no such field.

        Example:
            >>> import gpufacts
            >>> gpufacts.lookup("L4").require("sm_count")
            58
        """
        value = self.attributes.get(field, getattr(self, field, None))
        if value is not None:
            return value
        words = _FIELD_WORDS.get(field, field)
        if self.candidates:
            return self._agreed(words, lambda gpu: gpu.require(field), lambda answer: answer)
        why = self.explain(field).detail
        raise UnknownFigureError(
            f"The {words} of {self.name} is unknown: {why}.", f"the {words} is unknown: {why}"
        )

    def explain(self, field: str) -> Evidence:
        """Return where a field's value came from, or why it is None.

        Args:
            field: The name of a field or property, or a key of `attributes`.

        Raises:
            InputError: There is no such field.

        Example:
            >>> import gpufacts
            >>> print(gpufacts.lookup("H100 SXM").explain("memory_bandwidth_gbs"))
            derived: 2 x 2619 MHz x 5120 bits / 8
        """
        if field in self.evidence:
            return self.evidence[field]
        if field not in self.attributes and not hasattr(self, field):
            raise InputError(f"A Gpu has no field {field!r}. For a peak, use peak(...).evidence.")
        if self.attributes.get(field, getattr(self, field, None)) is not None:
            if field in _FORMULAS:
                return Evidence("derived", _FORMULAS[field])
            if field in _MATCHED:
                return Evidence("derived", "from the name or the PCI ID")
            return Evidence("reported", "the driver")
        if field in _FORMULAS:
            return Evidence("absent", f"it needs {_FORMULAS[field]}, and one of them is unknown")
        return Evidence("absent", "no source gives it")

    def _giga_per_second(self, per_clock_per_sm: int | None) -> float | None:
        per_clock = _times(self.sm_count, per_clock_per_sm)
        return per_clock and self.sm_clock_mhz and per_clock * self.sm_clock_mhz / 1000

    def _agreed(
        self, what: str, ask: Callable[["Gpu"], Answer], figure: Callable[[Answer], Any]
    ) -> Answer:
        """The answer that every candidate gives."""
        if not self.candidates:
            return ask(self)
        answers, shown, errors = [], {}, []
        for candidate in self.candidates:
            try:
                answers.append(ask(candidate))
                value = figure(answers[-1])
                text = f"{value:.5g}" if isinstance(value, float) else str(value)
            except (UnknownFigureError, UnsupportedPrecisionError) as error:
                errors.append(error)
                text = "unknown" if isinstance(error, UnknownFigureError) else "none"
            shown[str(candidate)] = text
        if len(set(shown.values())) == 1:
            if errors:
                errors[0].args = (str(errors[0]).replace(self.candidates[0].name, self.name),)
                raise errors[0]
            return answers[0]
        listing = "; ".join(f"{name} has {text}" for name, text in shown.items())
        raise AmbiguousGpuError(
            f"{self.name} matches several products, whose {what} differs: {listing}. Name one of "
            "them.",
            tuple(shown),
        )


def _times(count: int | None, each: int | None) -> int | None:
    return None if count is None or each is None else count * each
