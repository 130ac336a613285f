"""The tensor cores' FLOPs, from the metrics that each architecture has."""

import math
import re
from collections.abc import Iterable
from itertools import compress, count, repeat
from typing import NamedTuple

from gpufacts._core.architecture import FIRST_WITH_SPARSITY, ComputeCapability
from gpufacts._profiles.counters import metrics
from gpufacts._profiles.counters.columns import (
    Column,
    Columns,
    added,
    figure,
    first,
    has_gaps,
    or_zero,
    peak,
    scaled,
    total,
)
from gpufacts._profiles.counters.metrics import TENSOR_OPS
from gpufacts._profiles.text.numbers import MISSING

# These counters do not overlap. A * adds a counter's sparse part, and a + takes that part alone.
_AMPERE = """src_fp64 src_tf32_dst_fp32* src_bf16_dst_fp32* src_fp16_dst_fp32* src_fp16_dst_fp16*
    src_int8* src_int4*"""
_BLACKWELL = """src_fp64 src_tf32_dst_fp32 src_bf16_dst_fp32 src_fp16_dst_fp32 src_fp16_dst_fp16
    src_int8"""
_SPARSE_16_BIT = "tf32_dst_fp32 bf16_dst_fp32 fp16_dst_fp32 fp16_dst_fp16"

# The operand types in a counter's name: the key of `Gpu.rates` for that work.
_RATE_KEYS = {
    "fp64": "tensor_fp64",
    "tf32_dst_fp32": "tensor_tf32",
    "bf16_dst_fp32": "tensor_bf16",
    "fp16": "tensor_fp16",
    "fp16_dst_fp32": "tensor_fp16",
    "fp16_bf16_tf32_dst_fp32": "tensor_fp16",
    "fp16_dst_fp16": "tensor_fp16_acc16",
    # This counter does not give the accumulator, which on Ada's GeForces decides the rate.
    "fp8": "tensor_fp8",
    "fp8_dst_fp32": "tensor_fp8",
    "fp8_dst_fp16": "tensor_fp8_acc16",
    "fp4_fp6_fp8_dst_fp32": "tensor_fp8",
    "fp4_fp6_fp8_dst_fp16": "tensor_fp8_acc16",
    "fp4_fp6_dst_fp32": "tensor_fp6",
    "fp4_fp6_dst_fp16": "tensor_fp6",
    "fp4_dst_fp32": "tensor_fp4",
    "int8": "tensor_int8",
    "int4": "tensor_int4",
}
_NAME = re.compile(rf"{metrics.TENSOR_OPS}(?:op_([a-z]+)_)?src_(\w+?)(?:_sparsity_(on|off))?")
# Volta alone has one shape of matrix instruction.
_VOLTA_FLOPS_PER_INSTRUCTION = {(7, 0): 512, (7, 2): 512}
_SHARES_TENSOR_PIPE = {*metrics.HFMA_ON_TENSOR_PIPE, None}
# HFMA2 alone is taken to keep the tensor pipe less busy than this.
_SURELY_BUSY_PERCENT = 5
# The fewest threads that a warp's HFMA2 is taken to have.
_FEW_LANES = 8
# With this many precisions counted, a launch with none is taken to have done no tensor work.
_KINDS_IN_A_FULL_SET = 4
# The counted work must explain the tensor pipe's cycles this closely to be all of its work.
_CYCLES_TOLERANCE = 0.005

# For each launch: True, False, or None where a metric cannot tell.
Answers = list[bool | None]


def _sparse(opcode: str, operands: str) -> str:
    return "".join(f" op_{opcode}_src_{types}+" for types in operands.split())


_GB100 = (
    f"{_BLACKWELL} src_fp4_dst_fp32 src_fp4_fp6_fp8_dst_fp32 src_fp4_fp6_fp8_dst_fp16"
    + _sparse("utchmma", _SPARSE_16_BIT)
    + _sparse("utcimma", "int8")
    + _sparse("utcomma", "fp4_dst_fp32")
    + _sparse("utcqmma", "fp4_fp6_fp8_dst_fp32 fp4_fp6_fp8_dst_fp16")
)
_GB202 = (
    f"{_BLACKWELL} src_fp4_dst_fp32* src_fp8_dst_fp32* src_fp8_dst_fp16*"
    " src_fp4_fp6_dst_fp32* src_fp4_fp6_dst_fp16*"
    + _sparse("hmma", _SPARSE_16_BIT)
    + _sparse("imma", "int8")
)
_TENSOR_COUNTERS: dict[tuple[int, int], str] = {
    # On Volta, the count of tensor instructions is enough.
    (7, 0): "",
    (7, 2): "",
    (7, 5): "src_fp16_bf16_tf32_dst_fp32 src_fp16_dst_fp16 src_int8 src_int4",
    (8, 0): _AMPERE,
    (8, 6): _AMPERE,
    (8, 7): _AMPERE,
    (8, 9): f"{_AMPERE} src_fp8*",
    (9, 0): "src_fp64 src_tf32_dst_fp32 src_bf16_dst_fp32 src_fp16 src_fp8* src_int8"
    + _sparse("hgmma", "tf32_dst_fp32 bf16_dst_fp32 fp16")
    + _sparse("hmma", _SPARSE_16_BIT)
    + _sparse("igmma", "int8")
    + _sparse("imma", "int8"),
    (10, 0): _GB100,
    (10, 3): f"{_BLACKWELL} src_fp4_dst_fp32 src_fp8_dst_fp32 src_fp8_dst_fp16 src_fp4_fp6_dst_fp32"
    " src_fp4_fp6_dst_fp16"
    + _sparse("utchmma", _SPARSE_16_BIT)
    + _sparse("utcomma", "fp4_dst_fp32")
    + _sparse("utcqmma", "fp8_dst_fp32 fp8_dst_fp16 fp4_fp6_dst_fp32 fp4_fp6_dst_fp16"),
    (11, 0): _GB100,
    (12, 0): _GB202,
    (12, 1): _GB202,
}


def tensor_metrics(capability: tuple[int, int] | None) -> list[str] | None:
    """Their names, without .sum. None for an architecture that the table lacks."""
    if capability is None or capability not in _TENSOR_COUNTERS:
        return None
    names = []
    for entry in _TENSOR_COUNTERS[capability].split():
        counter = TENSOR_OPS + entry.rstrip("*+")
        if not entry.endswith("+"):
            names.append(counter)
        if entry.endswith(("*", "+")):
            names.append(f"{counter}_sparsity_on")
    return names


class _TensorCounter(NamedTuple):
    name: str
    opcode: str | None
    operands: str
    sparsity: str | None

    def includes(self, other: "_TensorCounter") -> bool:
        return (
            self != other
            and self.opcode in (None, other.opcode)
            and self.sparsity in (None, other.sparsity)
            and (other.operands + "_dst").startswith(self.operands + "_dst")
        )


class TensorWork(NamedTuple):
    flops: dict[str, Column]
    roofs: dict[str, Column]
    used: Answers | None
    # The launches that used tensor cores, and have no count of that work.
    uncounted: list[int]
    # The launches whose count does not explain the tensor pipe's cycles.
    partly_counted: list[int]
    any_sparse: bool


def tensor_work(columns: Columns, capability: ComputeCapability | None) -> TensorWork:
    names = dict.fromkeys(name.partition(".")[0] for name in columns)
    counters = [
        _TensorCounter(name=match[0], opcode=match[1], operands=match[2], sparsity=match[3])
        for match in map(_NAME.fullmatch, names)
        if match and match[2] in _RATE_KEYS
    ]
    totals = {counter: column for counter in counters if (column := total(columns, counter.name))}
    sparse = _outermost(counter for counter in totals if counter.sparsity == "on")
    dense_counts = {counter: _dense(counter, totals, sparse) for counter in _outermost(totals)}
    flops: dict[str, Column] = {}
    for counter, dense in dense_counts.items():
        key = _RATE_KEYS[counter.operands]
        flops[key] = added(dense, flops[key]) if key in flops else dense
    instructions = figure(columns, "tensor_instructions")
    if instructions and not flops and capability in _VOLTA_FLOPS_PER_INSTRUCTION:
        flops["tensor_fp16"] = scaled(instructions, _VOLTA_FLOPS_PER_INSTRUCTION[capability])
    used = _tensor_use(columns, flops, capability)
    for key, column in flops.items():
        if used and has_gaps(column):
            # A launch with no tensor instruction did no tensor work, whether or not it was counted.
            flops[key] = [
                0.0 if is_used is False else n for n, is_used in zip(column, used, strict=True)
            ]
    counted = added(*map(or_zero, flops.values())) if flops else None
    users = compress(count(), used or ())
    uncounted = [index for index in users if not (counted and counted[index])]
    unexplained = _unexplained(columns, dense_counts, capability)
    partly_counted = [index for index in unexplained if counted and counted[index]]
    return TensorWork(
        flops=flops,
        roofs=_dense_roofs(columns, counters, capability),
        used=used,
        uncounted=uncounted,
        partly_counted=partly_counted,
        any_sparse=any(sum(or_zero(totals[part])) for part in sparse),
    )


def _dense(
    counter: _TensorCounter, totals: dict[_TensorCounter, Column], sparse: list[_TensorCounter]
) -> Column:
    """The counters include the zeros that 2:4 sparsity skips; the dense roof does not."""
    skipped = [
        scaled(or_zero(totals[part]), -0.5)
        for part in sparse
        if part == counter or counter.includes(part)
    ]
    dense = added(totals[counter], *skipped)
    return [MISSING if done < 0 else done for done in dense] if any(map(any, skipped)) else dense


def _outermost(counters: Iterable[_TensorCounter]) -> list[_TensorCounter]:
    """The counters that no other includes."""
    listed = list(counters)
    return [counter for counter in listed if not any(other.includes(counter) for other in listed)]


def _unexplained(
    columns: Columns,
    dense_counts: dict[_TensorCounter, Column],
    capability: ComputeCapability | None,
) -> list[int]:
    """The launches whose tensor cores were busy for longer than the counted precisions need.

    The pipe is busy for a kernel's operations divided by their peak rate: on an H100, both came to
    4.49% of a WMMA GEMM's cycles. So work in a precision that was left out shows as more cycles.
    Hopper's slower `mma` instructions do too, and then the count is only known to be a limit.
    """
    cycles = columns.get(metrics.TENSOR_CYCLES)
    pipes = columns.get(f"{metrics.TENSOR_CYCLES}.peak_sustained")
    has_every_precision = all(map(columns.get, tensor_metrics(capability) or ()))
    if not (cycles and pipes) or has_every_precision:
        return []
    needed = [0.0] * len(cycles)
    for counter, operations in dense_counts.items():
        rates = columns.get(f"{counter.name}.peak_sustained") or [MISSING] * len(cycles)
        slowdown = 1 if _has_dense_peak(counter, capability) else 2
        for index in compress(count(), operations):
            needed[index] += operations[index] * slowdown * pipes[index] / (rates[index] or MISSING)
    on_fp64_pipe = columns.get(metrics.FP64_PIPE_MATRICES)
    return [
        index
        for index, busy in enumerate(cycles)
        if not math.isclose(busy, needed[index], rel_tol=_CYCLES_TOLERANCE)
        or (on_fp64_pipe and on_fp64_pipe[index])
    ]


def _has_dense_peak(counter: _TensorCounter, capability: ComputeCapability | None) -> bool:
    """The peak of a counter that includes sparse work is the sparse one, which is twice as high."""
    has_sparsity = capability is None or capability >= FIRST_WITH_SPARSITY
    return counter.sparsity == "off" or counter.operands == "fp64" or not has_sparsity


def _dense_roofs(
    columns: Columns, counters: list[_TensorCounter], capability: ComputeCapability | None
) -> dict[str, Column]:
    """The peak of the fastest dense instruction."""
    roofs: dict[str, Column] = {}
    for counter in counters:
        if _has_dense_peak(counter, capability) and (roof := peak(columns, counter.name)):
            key = _RATE_KEYS[counter.operands]
            roofs[key] = list(map(max, roof, roofs.get(key, roof)))
    return roofs


def _tensor_use(
    columns: Columns, flops: dict[str, Column], capability: ComputeCapability | None
) -> Answers | None:
    """Whether each launch used the tensor cores, from the most direct metric that it has."""
    answers: list[Answers] = []
    if flops:
        answers.append([True if ops else None for ops in added(*map(or_zero, flops.values()))])
    instructions = figure(columns, "tensor_instructions")
    if instructions and capability in _SHARES_TENSOR_PIPE:
        hfmas = figure(columns, "hfma_on_tensor_pipe")
        exact = hfmas and added(instructions, scaled(hfmas, -1))
    else:
        exact = first(instructions, figure(columns, "tensor_utilization"))
    if exact:
        answers.append([None if math.isnan(n) else n > 0 for n in exact])
    if len(flops) >= _KINDS_IN_A_FULL_SET:
        answers.append([False if ops == 0 else None for ops in added(*flops.values())])
    if instructions and not exact:
        hfma_threads = or_zero(total(columns, metrics.op("hfma")) or [0.0] * len(instructions))
        answers.append(list(map(_above, instructions, scaled(hfma_threads, 1 / _FEW_LANES))))
    if busy := [column for name, column in columns.items() if metrics.TENSOR_BUSY.fullmatch(name)]:
        floor = _SURELY_BUSY_PERCENT if capability in _SHARES_TENSOR_PIPE else 0
        hfmas = total(columns, metrics.op("hfma"))
        floors = [floor if n else 0 for n in hfmas] if hfmas else repeat(floor)
        answers.append(list(map(_above, map(max, zip(*busy, strict=True)), floors)))
    used = answers[0] if answers else None
    for answer in answers[1:]:
        used = [new if old is None else old for old, new in zip(used or (), answer, strict=True)]
    return used


def _above(activity: float, explained_by_hfma: float) -> bool | None:
    if activity > explained_by_hfma:
        return True
    return False if activity == 0 else None
