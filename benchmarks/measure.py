"""Measured ceilings beside what PyTorch and CuPy reach on the same GPU, in one run.

    python -m benchmarks.measure

As a topic of the benchmark runner, it times the whole command. Both need a GPU.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.harness import Case, gpufacts_command
from gpufacts._machine.api import devices
from gpufacts._measure.api import measure_ceilings
from gpufacts._render.table import align
from gpufacts._render.text import number

SIDE = 8192
GEMM_TFLOP = 2 * SIDE**3 / 1e12
# A test's key, to the work in that test's unit and a call that does it.
Jobs = dict[str, tuple[float, Callable[[], object]]]


def cases(scratch: Path) -> Iterator[Case]:
    if devices():
        yield Case(name="measure --quick", ours=gpufacts_command("measure", "--quick"))
        yield Case(name="measure", ours=gpufacts_command("measure"))


def torch_jobs(elements: int) -> Jobs:
    import torch

    a, b, c = (torch.rand(elements, device="cuda") for _ in "abc")
    host = torch.rand(2**24).pin_memory()
    near = a[: len(host)]
    gb, host_gb = a.nbytes / 1e9, host.nbytes / 1e9

    def product(dtype: Any, precision: str = "highest") -> tuple[float, Callable[[], object]]:
        x, y = (torch.randn(SIDE, SIDE, device="cuda").to(dtype) for _ in "xy")

        def multiply() -> object:
            torch.set_float32_matmul_precision(precision)
            return x @ y.T

        return GEMM_TFLOP, multiply

    return {
        "dram_read": (gb, a.sum),
        "dram_write": (gb, lambda: c.fill_(0.7)),
        "dram_copy": (2 * gb, lambda: c.copy_(a)),
        "dram_triad": (3 * gb, lambda: torch.add(a, b, alpha=3, out=c)),
        "fp32": product(torch.float32),
        "fp64_tensor": product(torch.float64),
        "tf32": product(torch.float32, "high"),
        "fp16": product(torch.float16),
        "bf16": product(torch.bfloat16),
        "host_to_device": (host_gb, lambda: near.copy_(host, non_blocking=True)),
        "device_to_host": (host_gb, lambda: host.copy_(near, non_blocking=True)),
    }


def cupy_jobs(elements: int) -> Jobs:
    import cupy

    a, b, c = (cupy.random.rand(elements, dtype="float32") for _ in "abc")
    triad = cupy.ElementwiseKernel("T a, T b", "T c", "c = a + 3 * b", "triad")
    gb = a.nbytes / 1e9

    def product(dtype: str) -> tuple[float, Callable[[], object]]:
        x, y = (cupy.random.randn(SIDE, SIDE).astype(dtype) for _ in "xy")
        return GEMM_TFLOP, lambda: x @ y.T

    return {
        "dram_read": (gb, a.sum),
        "dram_write": (gb, lambda: c.fill(0.7)),
        "dram_copy": (2 * gb, lambda: cupy.copyto(c, a)),
        "dram_triad": (3 * gb, lambda: triad(a, b, c)),
        "fp32": product("float32"),
        "fp64_tensor": product("float64"),
        "fp16": product("float16"),
    }


def rate(work: float, job: Callable[[], object]) -> float:
    """The median of nine calls queued back to back, on a rested GPU. Both use the null stream."""
    import torch

    job()
    time.sleep(0.2)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(10)]
    for event in events:
        job()
        event.record()
    torch.cuda.synchronize()
    milliseconds: float = statistics.median(a.elapsed_time(b) for a, b in pairwise(events))
    return work / milliseconds * 1000


def main() -> None:
    gpu = measure_ceilings(0).gpus[0]
    elements = min(2**30, (gpu.memory_bytes or 0) // 64)
    peers = [
        {key: rate(*job) for key, job in jobs(elements).items()} for jobs in (torch_jobs, cupy_jobs)
    ]
    rows = [
        (
            key,
            ours.unit,
            number(ours.value),
            *(number(peer[key]) if key in peer else "" for peer in peers),
            number(ours.peak),
        )
        for key, ours in gpu.measurements.items()
        if key in peers[0]
    ]
    print(gpu.name)
    print(
        align(
            rows,
            headings=("Test", "Unit", "gpufacts", "PyTorch", "CuPy", "Peak"),
            right=(2, 3, 4, 5),
        )
    )
    print("For arithmetic, gpufacts times an instruction loop and the others a matrix product.")


if __name__ == "__main__":
    main()
