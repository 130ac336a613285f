"""The arithmetic benchmarks: instruction rates, and matmuls through cuBLAS."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from gpufacts._core.architecture import WARP_SIZE
from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement
from gpufacts._machine.child_main import on_stop
from gpufacts._measure.compiler import CudaKernel, SkippedError, WrongResultError
from gpufacts._measure.recipe import START_ALLOWANCE, KernelLoad, LoadRecipe, Recipe
from gpufacts._measure.session import Session
from gpufacts._measure.timing import Effort, Load, Sample, idle, measure_load

_TYPES = {"tf32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
# This is well above 2^-9, the rounding of a 16-bit result.
_MOST_ERROR = 0.02
_BYTES_PER_ELEMENT = 16


@dataclass(frozen=True)
class Fma(LoadRecipe):
    """A loop of multiply-adds. `with_integers` adds as many shifts, and counts instructions."""

    name: str
    bits: int
    with_integers: bool = False
    threads: int = 256
    chains: int = 8
    unroll: int = 512

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        macros = {
            "BITS": self.bits,
            "WITH_INTEGERS": int(self.with_integers),
            "CHAINS": self.chains,
            "UNROLL": self.unroll,
        }
        return (CudaKernel(self.name, "fma.cu", self.threads, macros),)

    def load(self, session: Session) -> KernelLoad:
        load = KernelLoad(session, *self.kernels(session.gpu))
        load.give_output(load.threads, 4)
        instructions = load.threads * self.unroll
        if self.with_integers:
            load.work = instructions / WARP_SIZE
            load.method = "FP32 FMAs alternating with integer shifts, random data"
        else:
            load.work = instructions * (4 if self.bits == 16 else 2)
            load.method = f"{self.chains} FMA chains per thread, random data"
        return load


class Shape(NamedTuple):
    """One tensor instruction. Volta's computes four separate products."""

    m: int
    n: int
    k: int
    products: int = 1

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k * self.products


class _Format(NamedTuple):
    ptx: str
    sums: str
    bits: int
    # The widest mma.sync, by the first compute capability that has it.
    shapes: dict[tuple[int, int], Shape]


_FORMATS = {
    "fp64": _Format("f64", "f64", 64, {(8, 0): Shape(8, 8, 4), (9, 0): Shape(16, 8, 8)}),
    "tf32": _Format("tf32", "f32", 32, {(8, 0): Shape(16, 8, 8)}),
    "fp16": _Format(
        "f16",
        "f32",
        16,
        {(7, 0): Shape(8, 8, 4, products=4), (7, 5): Shape(16, 8, 8), (8, 0): Shape(16, 8, 16)},
    ),
    "bf16": _Format("bf16", "f32", 16, {(8, 0): Shape(16, 8, 16)}),
    "fp8": _Format("e4m3", "f32", 8, {(8, 9): Shape(16, 8, 32)}),
    "int8": _Format("s8", "s32", 8, {(7, 5): Shape(8, 8, 16), (8, 0): Shape(16, 8, 32)}),
}
_HOPPER = (9, 0)
_RTX_BLACKWELL = 12
# Major versions on which mma.sync is the fastest way to the tensor cores.
_NATIVE_MMA = (7, 8, 12)
# All operands are drawn from this many registers' worth of random data.
_OPERANDS = 2**19
_MMA_TILE = {"OPERANDS": _OPERANDS, "ROWS": 2, "COLUMNS": 4, "ROUNDS": 64, "UNROLL": 4}
_WGMMA_TILE = {"OPERANDS": _OPERANDS, "SLICES": 4, "ROUNDS": 16}


def require_tensor_cores(gpu: Gpu, precision: str) -> None:
    if gpu.rates.get(f"tensor_{precision}") == 0:
        raise SkippedError("this GPU has no tensor cores for that precision")


class Plan(NamedTuple):
    kernel: CudaKernel
    # These two are for one thread, and the operations are those of one iteration.
    operations: float
    output_bytes: int

    def set_up(self, load: KernelLoad) -> None:
        load.give_input(_OPERANDS, _OPERANDS * 8)
        load.give_output(load.threads, self.output_bytes)
        load.work = load.threads * self.operations
        load.method = f"{self.kernel.macros['INSTRUCTION']} loop, dense, random data"


@dataclass(frozen=True)
class Tensor(LoadRecipe):
    """A loop of tensor instructions whose operands never leave the SM. It is not a GEMM."""

    precision: str

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        return (self.plan(gpu).kernel,)

    def load(self, session: Session) -> KernelLoad:
        plan = self.plan(session.gpu)
        load = KernelLoad(session, plan.kernel)
        plan.set_up(load)
        load.in_bursts = True
        load.native = self._is_fastest_instruction(session.gpu)
        return load

    def _is_fastest_instruction(self, gpu: Gpu) -> bool:
        capability = gpu.require("compute_capability")
        if capability == _HOPPER or self.precision == "fp64":
            return True
        if self.precision == "fp8" and capability.major == _RTX_BLACKWELL:
            # Plain mma.sync reaches twice the FP16 rate. GeForce halves that, but not block-scaled.
            return gpu.rates.get("tensor_fp8", math.inf) <= 2 * gpu.rates.get("tensor_fp16", 0)
        return capability.major in _NATIVE_MMA

    def plan(self, gpu: Gpu) -> Plan:
        capability, form = gpu.require("compute_capability"), _FORMATS[self.precision]
        require_tensor_cores(gpu, self.precision)
        shapes = [shape for first, shape in form.shapes.items() if first <= capability]
        if not shapes:
            raise SkippedError(f"{capability.sm} has no mma.sync for this precision")
        if capability == _HOPPER and self.precision != "fp64":
            return self._wgmma(form)
        if self.precision == "fp8" and capability.major not in _NATIVE_MMA:
            raise SkippedError(f"{capability.sm} only emulates FP8 mma.sync, through FP16")
        return self._mma(form, shapes[-1])

    def _wgmma(self, form: _Format) -> Plan:
        shape, threads = Shape(64, 256, 256 // form.bits), 4 * WARP_SIZE
        types = f"{form.sums}.{form.ptx}.{form.ptx}"
        macros = {
            "FORMAT": form.ptx,
            "INSTRUCTION": f"wgmma.mma_async.sync.aligned.m64n256k{shape.k}.{types}",
            "INTEGER": int(form.sums == "s32"),
            "ELEMENT_BITS": form.bits,
            **_WGMMA_TILE,
        }
        instructions = _WGMMA_TILE["SLICES"] * _WGMMA_TILE["ROUNDS"]
        return Plan(
            CudaKernel(f"tensor_{self.precision}", "wgmma.cu", threads, macros, target_suffix="a"),
            instructions * shape.operations / threads,
            (shape.m * shape.n // threads + 1) * 4,
        )

    def _mma(self, form: _Format, shape: Shape) -> Plan:
        m, n, k, products = shape
        register_bytes = 8 if form.bits == 64 else 4
        elements_per_warp_register = WARP_SIZE * register_bytes * 8 // form.bits
        sums = m * n * products // WARP_SIZE
        types = f"{form.sums}.{form.ptx}.{form.ptx}.{form.sums}"
        macros = {
            "FORMAT": form.ptx,
            "INSTRUCTION": f"mma.sync.aligned.m{m}n{n}k{k}.row.col.{types}",
            "REGISTER_BYTES": register_bytes,
            "A_REGISTERS": m * k * products // elements_per_warp_register,
            "B_REGISTERS": n * k * products // elements_per_warp_register,
            "D_REGISTERS": sums,
            **_MMA_TILE,
        }
        fragments = _MMA_TILE["ROWS"] * _MMA_TILE["COLUMNS"]
        return Plan(
            CudaKernel(f"tensor_{self.precision}", "mma.cu", 4 * WARP_SIZE, macros),
            fragments * _MMA_TILE["ROUNDS"] * shape.operations / WARP_SIZE,
            (fragments * sums + 1) * register_bytes,
        )


class _Product(Load):
    in_bursts = True

    def __init__(self, session: Session, precision: str) -> None:
        import torch

        if not torch.version.cuda:
            raise SkippedError("this PyTorch was built without CUDA")
        torch.cuda.set_device(session.gpu.index)
        on_stop(torch.cuda.synchronize)
        torch.cuda.empty_cache()
        # A small GPU gets a small product, which keeps a launch clear of the display watchdog.
        side = 8192 if session.sm_count >= 64 else 4096
        if torch.cuda.mem_get_info()[0] // 2 < side * side * _BYTES_PER_ELEMENT:
            raise SkippedError("too little free memory")
        torch.set_float32_matmul_precision("high")
        torch.manual_seed(0)
        dtype = getattr(torch, _TYPES[precision])
        a, b = (torch.randn(side, side, device="cuda").to(dtype) for _ in "ab")
        self._a, self._b, self._is_scaled = a, b.T, precision == "fp8"
        self._c = torch.empty_like(a, dtype=torch.bfloat16 if self._is_scaled else dtype)
        self._one = torch.ones((), device="cuda")
        self._torch: Any = torch
        self.work = 2 * side**3
        self.method = f"PyTorch {torch.__version__}, {side} x {side} x {side}, random data"

    def run(
        self, iterations: int, launches: int, meanwhile: Callable[[], object] = idle
    ) -> list[Sample]:
        events = [self._torch.cuda.Event(enable_timing=True) for _ in range(launches + 1)]
        events[0].record()
        for event in events[1:]:
            for _ in range(iterations):
                self._multiply()
            event.record()
        meanwhile()
        events[-1].synchronize()
        return [Sample(start.elapsed_time(end) / 1000) for start, end in pairwise(events)]

    def run_checked(self, iterations: int) -> Sample:
        self._c.zero_()
        (sample,) = self.run(iterations, 1)
        some = slice(None, None, 61)
        expected = self._a[some].double() @ self._b[:, some].double()
        error = float((self._c[some, some] - expected).norm() / expected.norm())
        if not error < _MOST_ERROR:
            raise WrongResultError(f"the matmul's result was off by {error:.1%}")
        return sample

    def _multiply(self) -> None:
        a, b, c = self._a, self._b, self._c
        if self._is_scaled:
            self._torch._scaled_mm(a, b, self._one, self._one, out_dtype=c.dtype, out=c)
        else:
            self._torch.mm(a, b, out=c)


@dataclass(frozen=True)
class Gemm(Recipe):
    phase = "torch"
    patience = START_ALLOWANCE

    precision: str

    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        require_tensor_cores(session.gpu, self.precision)
        try:
            return measure_load(_Product(session, self.precision), unit, effort, session.telemetry)
        except (RuntimeError, AttributeError, TypeError, ValueError) as error:
            # Most often the build does not fit this GPU or driver, which is no fault of the GPU.
            first_line = str(error).strip().partition("\n")[0]
            raise SkippedError(f"PyTorch could not run it: {first_line[:200]}") from error
