"""Advice on the kernels that run."""

import math
from collections.abc import Iterator

from gpufacts._render.text import duration, format_estimate, percent
from gpufacts._trace.advice.evidence import StepEvidence, short_name
from gpufacts._trace.operators.totals import total_of
from gpufacts._trace.records import TraceAdvice, TraceOperator

# Libraries seldom pass 80% of a roof, and an operator below this share is worth tuning.
_FAR_FROM_THE_ROOF = 0.5
# A product that would take longer than this at its roof has enough work to fill the GPU.
_SMALL_PRODUCT_S = 50e-6
_SLOW_OPERATOR_REMEDIES = {
    "attention": "Try another attention back end, with torch.nn.attention.sdpa_kernel.",
    "convolutions": "Try channels_last, and torch.backends.cudnn.benchmark = True.",
    "products": "Batch small products together, so that they fill the GPU.",
}


def tf32(step: StepEvidence) -> Iterator[TraceAdvice]:
    gpu = step.gpu
    if gpu is None or not gpu.rates.get("fp32"):
        return
    if faster := gpu.rates.get("tensor_tf32"):
        finding = "FP32 products run with TF32 off, on the ordinary cores."
        remedy = (
            'Use BF16 autocast, or turn TF32 on with torch.set_float32_matmul_precision("high") '
            "and torch.backends.cudnn.allow_tf32 = True."
        )
        if faster <= gpu.rates["fp32"]:
            faster, remedy = gpu.rates.get("tensor_bf16"), "Use torch.autocast with BF16."
    else:
        faster = gpu.rates.get("tensor_fp16")
        finding = "FP32 products run on the ordinary cores, and the tensor cores are idle."
        remedy = "Use torch.autocast with FP16."
    if faster:
        saved = step.per_step(step.run.patterns.fp32_products) * (1 - gpu.rates["fp32"] / faster)
        yield TraceAdvice(topic="tf32", at_stake_s=saved, finding=finding, remedy=remedy)


def _misaligned(step: StepEvidence) -> list[tuple[TraceOperator, int | None]]:
    """Products that ran a kernel for unaligned rows, or that have such rows and are slow."""
    products = []
    for operator in step.operators:
        size = total_of(operator.kernel).misaligned_size
        is_slow = (operator.fraction_of_roof or 1) < _FAR_FROM_THE_ROOF
        on_tensor_cores = (operator.kernel.tightest_roof or "").startswith("tensor_")
        ran_slow_kernel = (operator.name, operator.shape) in step.run.patterns.misaligned
        if ran_slow_kernel or (size and is_slow and on_tensor_cores):
            products.append((operator, size))
    return products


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
            finding=f"{cause} keeps {_named(worst)} off the fast kernels.",
            remedy=remedy,
        )


def unfused_attention(step: StepEvidence) -> Iterator[TraceAdvice]:
    yield TraceAdvice(
        topic="unfused_attention",
        at_stake_s=step.per_step(step.run.patterns.unfused_attention),
        finding="Attention runs unfused, as bmm, softmax and bmm, with its scores in memory.",
        remedy="Fuse attention with F.scaled_dot_product_attention, on FP16 or BF16 inputs.",
    )


def elementwise(step: StepEvidence) -> Iterator[TraceAdvice]:
    patterns = step.run.patterns
    if costliest := patterns.runs.longest():
        run, seconds = costliest
        yield TraceAdvice(
            topic="elementwise",
            at_stake_s=step.per_step(patterns.fusible),
            finding=f"The GPU runs {step.per_step(patterns.calls_in_runs):,.0f} operators back to "
            f"back, each a pass over memory. Those around {run.removeprefix('aten::')} take "
            f"longest, {duration(step.per_step(seconds))}.",
            remedy="Fuse the memory-bound operators with torch.compile.",
        )


def optimiser(step: StepEvidence) -> Iterator[TraceAdvice]:
    yield TraceAdvice(
        topic="optimiser",
        at_stake_s=step.per_step(step.run.patterns.foreach_optimiser),
        finding="Each _foreach operator is a pass over all parameters.",
        remedy="Give the optimiser fused=True.",
    )


def slow_operator(step: StepEvidence) -> Iterator[TraceAdvice]:
    """The operator with the most to save, of those far from the roof for no cause named above."""
    explained = {id(operator) for operator, _ in _misaligned(step)}
    for operator in step.operators:
        share, saving = operator.estimate("fraction_of_roof"), operator.estimate("saving_s")
        if not (share and share.at_most and saving and saving.at_most):
            continue
        if operator.name == "aten::_softmax" and step.run.patterns.unfused_attention:
            continue
        if share.at_most < _FAR_FROM_THE_ROOF and id(operator) not in explained:
            yield TraceAdvice(
                topic="slow_operator",
                at_stake_s=step.per_step(saving.at_most),
                finding=f"The operator {_named(operator)} reaches "
                f"{format_estimate(share, percent, words=True)} of its roof.",
                remedy=_slow_operator_remedy(operator),
            )
            return


def _slow_operator_remedy(operator: TraceOperator) -> str:
    name = short_name(operator.name).removeprefix("aten::")
    at_roof_s = (operator.fraction_of_roof or 0) * operator.duration_s / operator.calls
    is_large_product = operator.category == "products" and at_roof_s > _SMALL_PRODUCT_S
    if is_large_product or not operator.name.startswith("aten::"):
        return f"Find what holds {name} back, with `gpufacts profile`."
    general = f"Try {name} under torch.compile, or on contiguous operands."
    return _SLOW_OPERATOR_REMEDIES.get(operator.category, general)


def _named(operator: TraceOperator) -> str:
    name = short_name(operator.name).removeprefix("aten::")
    return f"{name} on {operator.shape}" if operator.shape else name
