"""Operators that only memory can bound: each counts its inputs read and outputs written, once."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from math import ceil, prod

from gpufacts._trace.operators.arguments import (
    BOOL,
    FP32,
    INT64,
    Arguments,
    ElementType,
    NotCountedError,
    TensorShape,
    TypeKind,
    Work,
    broadcast,
    shape_text,
    traffic,
)


def elementwise(
    call: Arguments, *, in_place: bool, result: ElementType | None = None, is_real: bool = False
) -> Work:
    """`result` fixes the output's type. With `is_real`, integers give floating point."""
    inputs = call.tensors(*call.names)
    if not inputs:
        raise NotCountedError("the type of its input is not recorded")
    shape = broadcast(tensor.shape for tensor in inputs)
    out = inputs[0] if in_place else call.out(len(call.names))
    type_ = out.type if out else result or _promoted(inputs, call, is_real)
    large = [tensor for tensor in inputs if tensor.elements > 1] or inputs[:1]
    shapes = ", ".join(dict.fromkeys(str(tensor.unexpanded()) for tensor in large))
    return Work(
        shape=shapes + _layout(large),
        precision="+".join(dict.fromkeys(tensor.type.name for tensor in large)),
        bytes=sum(tensor.bytes for tensor in inputs) + prod(shape) * type_.bytes,
        repeated_bytes=max((x.bytes for x in large if large.count(x) > 1), default=0),
    )


def copy(call: Arguments) -> Work:
    target, source = call["self"], call["src"]
    return Work(
        shape=f"{target}{_layout([target, source])}",
        precision=">".join(dict.fromkeys((source.type.name, target.type.name))),
        bytes=source.bytes + target.bytes,
    )


def streamed(call: Arguments, writes: float = 1, *, like: str | None = None) -> Work:
    """It reads the named tensors, and writes `writes` times the size of `like`, or of the first."""
    main = call[like or call.names[0]]
    return traffic(main, call.read_bytes(*call.names) + writes * main.full_bytes)


def fill(call: Arguments) -> Work:
    return traffic(call["self"], call["self"].bytes)


def triangle(call: Arguments) -> Work:
    return streamed(call)._replace(upper_limit="it need not read the part that it zeroes")


def arange(call: Arguments) -> Work:
    """Its `out` is recorded before it is given its size."""
    try:
        start, end, step = (float(call.text(name)) for name in ("start", "end", "step"))
    except ValueError:
        raise NotCountedError("this version of PyTorch does not record its length") from None
    out = TensorShape((ceil((end - start) / step),), call["out"].type)
    return traffic(out, out.bytes)


def softmax(call: Arguments) -> Work:
    x = call["self"]
    type_ = FP32 if call.flag("half_to_float") else x.type
    return traffic(x, x.bytes + x.elements * type_.bytes, _along(call, x))


def softmax_backward(call: Arguments) -> Work:
    dy = call["grad_output"]
    type_ = call.dtype("input_dtype") or dy.type
    return traffic(dy, call.read_bytes("grad_output", "output") + dy.elements * type_.bytes)


def norm_backward(call: Arguments, gradient: str) -> Work:
    x, mask = call["input"], call.integers("output_mask")
    written = x.full_bytes if not mask or mask[0] else 0
    return traffic(x, call[gradient].bytes + x.bytes + written)


def dropout(call: Arguments) -> Work:
    x = call["input"]
    return traffic(x, x.bytes + x.full_bytes + x.elements * BOOL.bytes)


def reduction(call: Arguments, *, values: int = 1, indices: bool = False) -> Work:
    """It writes so many `values`, and perhaps an index, for each position that is kept."""
    x = call["self"]
    if "dim" in call.names and call.get("dim"):
        raise NotCountedError("it is the form that compares two tensors")
    dimensions = {d % max(len(x.shape), 1) for d in call.integers("dim") or ()}
    # Older traces do not say which dimensions are reduced; the output is then taken as small.
    kept = prod(n for d, n in enumerate(x.shape) if d not in dimensions) if dimensions else 1
    written = kept * (values * x.type.bytes + (INT64.bytes if indices else 0))
    return traffic(x, x.bytes + written, _along(call, x))


def scan(call: Arguments, *, indices: bool = False) -> Work:
    """A cumulative sum or a sort: the output has the input's shape."""
    x = call["self"]
    return traffic(x, x.bytes + x.full_bytes + (x.elements * INT64.bytes if indices else 0))


def top_k(call: Arguments) -> Work:
    x, (k,) = call["self"], call.sizes("k", 1)
    kept = x.elements // x.shape[call.sizes("dim", 1)[0]] * k
    return traffic(x, x.bytes + kept * (x.type.bytes + INT64.bytes), f", top {k}")


def pooling(call: Arguments, dimensions: int, *, indices: bool = False) -> Work:
    x = call["self"]
    taps, padding = (call.sizes(name, dimensions) for name in ("kernel_size", "padding"))
    stride = call.sizes("stride", dimensions) if call.integers("stride") else taps
    dilation = call.sizes("dilation", dimensions) if indices else (1,) * dimensions
    outputs = prod(x.shape[:-dimensions])
    for n, k, s, p, d in zip(x.shape[-dimensions:], taps, stride, padding, dilation, strict=True):
        rounding = s - 1 if call.flag("ceil_mode") else 0
        outputs *= (n + 2 * p - d * (k - 1) - 1 + rounding) // s + 1
    read = min(x.bytes, outputs * prod(taps) * x.type.bytes)
    written = outputs * (x.type.bytes + (INT64.bytes if indices else 0))
    return traffic(x, read + written, f", window {shape_text(taps)}, stride {stride[0]}")


def pooling_backward(call: Arguments) -> Work:
    """The gradient of pooling or padding, which needs only the shape of `self`."""
    x = call["self"]
    return traffic(x, call.read_bytes("grad_output", "indices") + x.full_bytes)


def resampling(call: Arguments, size: str) -> Work:
    """Interpolation to the last dimensions that the argument `size` gives."""
    x = call[call.names[0]]
    sizes = call.sizes(size, 1)
    y = TensorShape((*x.shape[: -len(sizes)], *sizes), x.type)
    # Shrinking by interpolation skips some of the input.
    skips = "it may skip some of its input" if y.elements < x.elements else None
    return traffic(x, x.bytes + y.bytes, f" -> {y}")._replace(upper_limit=skips)


def averaging(call: Arguments, size: str) -> Work:
    """Adaptive pooling, antialiasing and the gradient of upsampling read all of their input."""
    return resampling(call, size)._replace(upper_limit=None)


def padding(call: Arguments) -> Work:
    x, pads = call["self"], call.sizes("padding", 1)
    added = [before + after for before, after in zip(pads[::2], pads[1::2], strict=True)]
    sizes = (n + more for n, more in zip_longest(reversed(x.shape), added, fillvalue=0))
    return traffic(x, x.bytes + prod(sizes) * x.type.bytes)


def _along(call: Arguments, x: TensorShape) -> str:
    """The dimensions that are reduced, as text. The last is the usual one, and is left out."""
    dimensions = call.integers("dim")
    if not dimensions or dimensions in ((-1,), (len(x.shape) - 1,)):
        return ""
    return f", dim {' '.join(map(str, dimensions))}"


def _promoted(inputs: Sequence[TensorShape], call: Arguments, is_real: bool) -> ElementType:
    """PyTorch's rule: a scalar widens the result only if it is of a higher kind."""
    types = {x.type for x in inputs if x.shape} or {x.type for x in inputs}
    widest = max(types, key=lambda type_: (type_.kind, type_.bytes))
    if {"fp16", "bf16"} <= {type_.name for type_ in types} and widest.bytes < FP32.bytes:
        return FP32
    kind = max(x.type.kind for x in inputs)
    if is_real or any("." in call.text(name) for name in call.names):
        kind = max(kind, TypeKind.FLOAT)
    if kind <= widest.kind:
        return widest
    return INT64 if kind == TypeKind.INTEGER else FP32


def _layout(tensors: Iterable[TensorShape]) -> str:
    """Operands that differ in the order of their dimensions in memory make a slower kernel."""
    orders = set()
    for x in tensors:
        if x.strides and x.bytes == x.full_bytes:
            # Dimensions are numbered from the last, as broadcasting aligns them.
            dimensions = [d for d in range(-len(x.shape), 0) if x.shape[d] > 1]
            orders.add(tuple(sorted(dimensions, key=x.strides.__getitem__)))
    longest = max(map(len, orders), default=0)
    return ", transposed" if sum(len(order) == longest for order in orders) > 1 else ""
