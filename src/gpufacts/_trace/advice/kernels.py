"""Advice on the kernels that run."""

import math
from collections.abc import Iterator

from gpufacts._render.text import duration, format_estimate, percent
from gpufacts._trace.advice.evidence import (
    StepEvidence,
    location_of,
    names_of,
    short_name,
    with_most_time,
)
from gpufacts._trace.operators.totals import total_of
from gpufacts._trace.records import TraceAdvice, TraceOperator

# Libraries seldom pass 80% of a roof, and an operator below this share is worth tuning.
_FAR_FROM_THE_ROOF = 0.5
# A matmul that would take longer than this at its roof has enough work to fill the GPU.
_SMALL_PRODUCT_S = 50e-6
_SLOW_OPERATOR_REMEDIES = {
    "attention": "Try another attention backend, with torch.nn.attention.sdpa_kernel.",
    "convolutions": "Try channels_last, and torch.backends.cudnn.benchmark = True.",
    "products": "Batch small matmuls together, so that they fill the GPU.",
}


def tf32(step: StepEvidence) -> Iterator[TraceAdvice]:
    gpu = step.gpu
    if gpu is None or not gpu.rates.get("fp32"):
        return
    if faster := gpu.rates.get("tensor_tf32"):
        finding = "FP32 matmuls and convolutions run on the CUDA cores because TF32 is off"
        remedy = (
            'Use BF16 autocast, or turn TF32 on with torch.set_float32_matmul_precision("high") '
            "and torch.backends.cudnn.allow_tf32 = True."
        )
        if faster <= gpu.rates["fp32"]:
            faster, remedy = gpu.rates.get("tensor_bf16"), "Use torch.autocast with BF16."
    else:
        faster = gpu.rates.get("tensor_fp16")
        finding = "FP32 matmuls and convolutions run on the CUDA cores, with the tensor cores idle"
        remedy = "Use torch.autocast with FP16."
    if not faster:
        return
    speedup = faster / gpu.rates["fp32"]
    savings = [
        (operator, saved)
        for operator in step.operators
        if (seconds := step.run.patterns.fp32_products.get((operator.name, operator.shape)))
        and (saved := _saved_by_tensor_cores(operator, seconds, speedup)) > 0
    ]
    location = with_most_time((operator.location, saved) for operator, saved in savings)
    yield TraceAdvice(
        topic="tf32",
        at_stake_s=step.per_step(sum(saved for _, saved in savings)),
        finding=f"{finding}{step.mostly(location)}.",
        remedy=remedy,
        location=location,
        operators=tuple(dict.fromkeys(operator.name for operator, _ in savings)),
    )


def _saved_by_tensor_cores(operator: TraceOperator, seconds: float, speedup: float) -> float:
    """Faster arithmetic does not help a matmul that memory bounds."""
    total, roofs = total_of(operator.kernel), operator.kernel.roofs
    memory_s = 0.0
    if total.flops and total.bytes and {"dram", total.unit} <= roofs.keys():
        memory_s = total.bytes / roofs["dram"].per_second
        if memory_s >= total.flops / roofs[total.unit].per_second:
            return 0.0
    return seconds - max(seconds / speedup, memory_s * seconds / (operator.duration_s or 1))


def _misaligned(step: StepEvidence) -> list[tuple[TraceOperator, int | None]]:
    """Matmuls that ran a kernel for unaligned rows, or that have such rows and are slow."""
    products = []
    for operator in step.operators:
        if _is_unfused_attention(step, operator):
            continue
        size = total_of(operator.kernel).misaligned_size
        is_slow = (operator.fraction_of_roof or 1) < _FAR_FROM_THE_ROOF
        on_tensor_cores = (operator.kernel.tightest_roof or "").startswith("tensor_")
        ran_slow_kernel = (operator.name, operator.shape) in step.run.patterns.misaligned
        if ran_slow_kernel or (size and is_slow and on_tensor_cores):
            products.append((operator, size))
    return products


def _is_unfused_attention(step: StepEvidence, operator: TraceOperator) -> bool:
    """Fusing replaces these operators, so tuning them would be wasted."""
    is_part = operator.name in ("aten::_softmax", "aten::bmm", "aten::baddbmm")
    return is_part and bool(step.run.patterns.unfused_attention)


def alignment(step: StepEvidence) -> Iterator[TraceAdvice]:
    def at_stake(operator: TraceOperator) -> float:
        in_slow_kernels = step.run.patterns.misaligned.get((operator.name, operator.shape))
        return min(operator.saving_s or operator.duration_s, in_slow_kernels or math.inf)

    if products := _misaligned(step):
        worst, size = max(products, key=lambda pair: at_stake(pair[0]))
        cause, remedy = "A size that is not a multiple of 16 bytes", "Pad sizes to multiples of 64."
        if size:
            cause, remedy = f"A size of {size}", f"Pad the size {size} to {(size + 63) // 64 * 64}."
        yield TraceAdvice(
            topic="alignment",
            at_stake_s=step.per_step(sum(at_stake(operator) for operator, _ in products)),
            finding=f"{cause} keeps {_named(step, worst)} off the fast kernels.",
            remedy=remedy,
            location=worst.location,
            operators=tuple(dict.fromkeys(operator.name for operator, _ in products)),
        )


def unfused_attention(step: StepEvidence) -> Iterator[TraceAdvice]:
    between = step.run.patterns.unfused_attention
    location = location_of(between)
    yield TraceAdvice(
        topic="unfused_attention",
        at_stake_s=step.per_step(sum(between.values())),
        finding=f"Attention runs unfused{step.where(location)}, as bmm, softmax and bmm, and "
        "writes its scores to memory.",
        remedy="Fuse attention with F.scaled_dot_product_attention, on FP16 or BF16 inputs.",
        location=location,
        operators=(*names_of(between), "aten::bmm", "aten::baddbmm"),
    )


def elementwise(step: StepEvidence) -> Iterator[TraceAdvice]:
    patterns = step.run.patterns
    # An engine compiles its own model, and its users cannot compile the rest.
    if not patterns.runs or step.run.engine:
        return
    optimizer = with_most_time((run.optimizer, seconds) for run, seconds in patterns.runs.items())
    runs = {run: seconds for run, seconds in patterns.runs.items() if run.optimizer == optimizer}
    worst = max(runs, key=runs.__getitem__)
    around = _described(step, worst.operator, worst.shape, worst.location)
    finding = (
        f"{step.per_step(patterns.calls_in_runs):,.0f} eager operators run back to back, and each "
        f"is a pass over memory. Those around {around} "
        f"take longest, {duration(step.per_step(runs[worst]))}."
    )
    remedy = "Fuse the memory-bound operators with torch.compile."
    if optimizer:
        remedy = f"Compile the optimizer's step, {short_name(optimizer)}, to fuse its operators."
    elif patterns.is_compiled:
        remedy = "Compile the code that still runs eagerly, to fuse its memory-bound operators."
    yield TraceAdvice(
        topic="elementwise",
        at_stake_s=step.per_step(patterns.fusible),
        finding=finding,
        remedy=remedy,
        location=worst.location or optimizer,
        operators=tuple(sorted(patterns.in_runs, key=patterns.in_runs.__getitem__, reverse=True)),
    )


def optimiser(step: StepEvidence) -> Iterator[TraceAdvice]:
    passes = step.run.patterns.foreach_optimiser
    location = location_of(passes)
    yield TraceAdvice(
        topic="optimiser",
        at_stake_s=step.per_step(sum(passes.values())),
        finding=f"Each _foreach operator{step.where(location)} is a pass over all parameters.",
        remedy="Give the optimizer fused=True.",
        location=location,
        operators=names_of(passes),
    )


def slow_operator(step: StepEvidence) -> Iterator[TraceAdvice]:
    """The operator with the most to save, of those far from the roof for no cause named above."""
    explained = {id(operator) for operator, _ in _misaligned(step)}
    for operator in step.operators:
        share, saving = operator.estimate("fraction_of_roof"), operator.estimate("saving_s")
        if not (share and share.at_most and saving and saving.at_most):
            continue
        if _is_unfused_attention(step, operator):
            continue
        if share.at_most < _FAR_FROM_THE_ROOF and id(operator) not in explained:
            yield TraceAdvice(
                topic="slow_operator",
                at_stake_s=step.per_step(saving.at_most),
                finding=f"The operator {_named(step, operator)} reaches "
                f"{format_estimate(share, percent, words=True)} of its roof.",
                remedy=_slow_operator_remedy(step, operator),
                location=operator.location,
                operators=(operator.name,),
            )
            return


def _slow_operator_remedy(step: StepEvidence, operator: TraceOperator) -> str:
    name = short_name(operator.name).removeprefix("aten::")
    at_roof_s = (operator.fraction_of_roof or 0) * operator.duration_s / operator.calls
    is_large_product = operator.category == "products" and at_roof_s > _SMALL_PRODUCT_S
    if step.run.engine or is_large_product or not operator.name.startswith("aten::"):
        return f"Find what holds {name} back, with `gpufacts profile`."
    general = f"Try {name} under torch.compile, or on contiguous operands."
    return _SLOW_OPERATOR_REMEDIES.get(operator.category, general)


def _named(step: StepEvidence, operator: TraceOperator) -> str:
    return _described(step, operator.name, operator.shape, operator.location)


def _described(step: StepEvidence, name: str, shape: str | None, location: str | None) -> str:
    text = short_name(name).removeprefix("aten::") + (f" on {shape}" if shape else "")
    return text if location == name else text + step.where(location)
