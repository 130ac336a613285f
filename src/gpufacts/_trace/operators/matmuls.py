"""Matmuls and convolutions."""

from math import prod

from gpufacts._trace.operators.arguments import (
    MOSTLY_READ,
    Arguments,
    NotCountedError,
    Shape,
    TensorShape,
    Weight,
    Work,
    broadcast,
    shape_text,
)

_PRECISIONS = ("fp64", "fp32", "fp16", "bf16", "fp8", "fp4", "int8")
_INT32_BYTES = 4
# The fast kernels load this much at a time, and so need rows that are a multiple of it.
_ALIGNMENT_BYTES = 16
# PyTorch's, vLLM's and SGLang's names for the scales of 8-bit operands.
_SCALES = ("scale_a", "scale_b", "a_scales", "b_scales", "scales_a", "scales_b")
# Marlin packs its weights in tiles of this many rows, and its output is FP16 or BF16.
_MARLIN_TILE, _MARLIN_OUTPUT_BYTES = 16, 2
_UNKNOWN_GRADIENTS = "this version of PyTorch does not say which gradients it took"


def product(call: Arguments, left: str, right: str, *, sums_batches: bool = False) -> Work:
    """A product of matrices, batches of them, or vectors, with or without an added term."""
    a, b = call[left], call[right]
    if right == "weight":
        # A linear layer keeps a row of weights for each output.
        b = b.transposed()
    batches, rows, columns = _output_sizes(a, b)
    outputs = rows * columns * (1 if sums_batches else batches)
    size = _INT32_BYTES if a.type.name == "int8" else a.type.bytes
    if wanted := call.dtype("out_dtype"):
        size = wanted.bytes
    elif out := call.get("out") or call.get("output") or call.out(len(call.names)):
        size = out.type.bytes
    others = call.read_bytes("bias", *_SCALES)
    # Where `self` is not an operand, it is the added term. With beta = 0 that is not read.
    if "self" not in (left, right) and call.text("beta") not in ("0", "0."):
        others += call.read_bytes("self")
    work = matmul_work(a, b, a.bytes + b.bytes + others + outputs * size)
    return work._replace(misaligned_size=_misaligned_size(a, b))


def matmul_work(a: TensorShape, b: TensorShape, moved: float) -> Work:
    # A weight is the matrix on the right, or the one that multiplies a vector.
    matrix = a if b.shape[1:] in ((), (1,)) else b
    return Work(
        shape=f"{a} @ {b}",
        precision=_precision(a),
        flops=2 * prod(_output_sizes(a, b)) * a.shape[-1] * _packing(a),
        bytes=moved,
        mostly_reads=max(a.bytes, b.bytes) >= MOSTLY_READ * moved,
        weight=_weight(matrix, moved) if prod(matrix.unexpanded().shape[:-2]) == 1 else None,
    )


def _output_sizes(a: TensorShape, b: TensorShape) -> tuple[int, int, int]:
    """The batches, rows and columns of a @ b."""
    batches = prod(broadcast((a.shape[:-2], b.shape[:-2])))
    rows = a.shape[-2] if len(a.shape) > 1 else 1
    return batches, rows, b.shape[-1] if len(b.shape) > 1 else 1


def _weight(matrix: TensorShape, moved: float, scale_bytes: int = 0) -> Weight | None:
    return Weight.of(matrix) if matrix.bytes + scale_bytes >= MOSTLY_READ * moved else None


def grouped_product(call: Arguments) -> Work:
    """The products of a mixture of experts. A 2-D operand is split at offsets held on the GPU."""
    a, b, offsets = call["self"], call["mat2"], call.get("offs")
    rows, depth, columns = a.shape[-2], a.shape[-1], b.shape[-1]
    batches = a.shape[0] if len(a.shape) == len(b.shape) == 3 else 1
    # Splitting the inner dimension gives each group an output of its own.
    outputs = offsets.elements if offsets and len(a.shape) == len(b.shape) == 2 else batches
    size = (call.dtype("out_dtype") or a.type).bytes
    return Work(
        shape=f"{a} @ {b}",
        precision=_precision(a),
        flops=2 * batches * rows * depth * columns * _packing(a),
        bytes=a.bytes + b.bytes + outputs * rows * columns * size,
        upper_limit="its groups may be empty, or end before the last row" if offsets else None,
    )


def quantised_product(call: Arguments, scales: str, columns_at: int) -> Work:
    """Activations times packed integer weights, which are widened before they are multiplied."""
    a, columns = call["self"], call[scales].shape[columns_at]
    moved = call.read_bytes() + a.shape[0] * columns * a.type.bytes
    return _packed_product(a, call["mat2"], call[scales].bytes, columns, moved)


def marlin_product(call: Arguments) -> Work:
    """vLLM's kernel for 4-bit and 8-bit weights. The scales have a column for each output."""
    a, packed, columns = call["a"], call["b_q_weight"], call["b_scales"].shape[-1]
    if packed.shape[0] * _MARLIN_TILE != a.shape[-1]:
        raise NotCountedError("its weights are packed in an unknown way")
    # Which scales and zero points follow depends on the version. The last tensor is a workspace.
    scales = list(filter(None, call.positional_tensors()[call.names.index("b_scales") :]))[:-1]
    scale_bytes = sum(tensor.bytes for tensor in scales)
    output_bytes = prod(a.shape[:-1]) * columns * _MARLIN_OUTPUT_BYTES
    moved = call.read_bytes("a", "b_q_weight", "b_bias_or_none") + scale_bytes + output_bytes
    return _packed_product(a, packed, scale_bytes, columns, moved)


def _packed_product(
    a: TensorShape, packed: TensorShape, scale_bytes: int, columns: int, moved: int
) -> Work:
    return Work(
        shape=f"{a} @ {a.shape[-1]}x{columns}",
        precision=_precision(a),
        flops=2 * a.elements * columns,
        bytes=moved,
        mostly_reads=packed.bytes + scale_bytes >= MOSTLY_READ * moved,
        weight=_weight(packed, moved, scale_bytes),
    )


def recurrence(call: Arguments, *, backward: bool = False) -> Work:
    """cuDNN's RNN, LSTM or GRU. It applies every weight matrix once to each token."""
    x, weights = call["input"], call.tensor_list("weight")
    if not weights:
        raise NotCountedError("PyTorch does not record a list of over 30 weights")
    tokens, parameters = prod(x.shape[:-1]), sum(map(prod, weights))
    width = call.integer("proj_size") or call.sizes("hidden_size", 1)[0]
    outputs = tokens * width * (2 if call.flag("bidirectional") else 1)
    # Backward is one pass for the input's gradient, and one more if the weights need theirs.
    passes = 1 + call.sizes("output_mask", 1)[-1] if backward else 1
    tensors = (x.elements + outputs) * (2 if backward else 1) + passes * parameters
    return Work(
        shape=f"{x} -> {width}, {parameters:,} weights",
        precision=_precision(x),
        flops=2 * passes * tokens * sum(prod(shape) for shape in weights if len(shape) == 2),
        bytes=tensors * x.type.bytes,
    )


def convolution(call: Arguments, *, transposed: bool = False) -> Work:
    x, weight = call[call.names[0]], call["weight"]
    transposed = transposed or bool(call.flag("transposed"))
    sizes, taps = x.shape[2:], weight.shape[2:]
    stride, padding, dilation = (
        call.sizes(name, len(taps)) for name in ("stride", "padding", "dilation")
    )
    spans = [d * (k - 1) + 1 - 2 * p for d, k, p in zip(dilation, taps, padding, strict=True)]
    dimensions = list(zip(sizes, stride, spans, strict=True))
    if transposed:
        extra = call.sizes("output_padding", len(taps))
        channels = weight.shape[1] * call.sizes("groups", 1)[0]
        out = [(n - 1) * s + span + e for (n, s, span), e in zip(dimensions, extra, strict=True)]
    else:
        channels = weight.shape[0]
        out = [(n - span) // s + 1 for n, s, span in dimensions]
    y = TensorShape((x.shape[0], channels, *out), x.type)
    return Work(
        shape=f"{x} * {weight}{_strided(stride)}",
        precision=_precision(x),
        flops=_convolution_flops(x if transposed else y, weight),
        bytes=(x.bytes if transposed else _sampled_bytes(x, y, weight))
        + call.read_bytes("weight", "bias", "z")
        + y.bytes,
    )


def convolution_backward(call: Arguments, gradients: Shape | None = None) -> Work:
    """The gradient of the input and that of the weight each cost one forward pass."""
    x, dy, weight = call["input"], call["grad_output"], call["weight"]
    mask = gradients or call.integers("output_mask")
    of_input, of_weight = mask[:2] if mask else (1, 1)
    transposed = call.flag("transposed")
    if transposed is None:
        # The weight of a transposed convolution lists the input's channels first.
        transposed = weight.shape[0] != dy.shape[1] or prod(dy.shape[2:]) > prod(x.shape[2:])
    read_input = x.bytes if transposed else _sampled_bytes(x, dy, weight)
    only = {(1, 0): ", dx", (0, 1): ", dw"}.get((of_input, of_weight), "")
    return Work(
        shape=f"{x} * {weight} -> {shape_text(dy.shape[2:])}{only}",
        precision=_precision(x),
        flops=(of_input + of_weight) * _convolution_flops(x if transposed else dy, weight),
        bytes=dy.bytes
        + of_input * (weight.bytes + x.full_bytes)
        + of_weight * (read_input + weight.full_bytes),
        upper_limit=None if mask else _UNKNOWN_GRADIENTS,
    )


def _convolution_flops(y: TensorShape, weight: TensorShape) -> int:
    """Every weight is applied once at each position of the output, in each image."""
    return 2 * y.shape[0] * prod(y.shape[2:]) * weight.elements


def _sampled_bytes(x: TensorShape, y: TensorShape, weight: TensorShape) -> int:
    """A stride that is longer than the filter skips some of the input."""
    dimensions = zip(x.shape[2:], y.shape[2:], weight.shape[2:], strict=True)
    positions = prod(min(size, outputs * taps) for size, outputs, taps in dimensions)
    return min(x.bytes, prod(x.shape[:2]) * positions * x.type.bytes)


def _strided(stride: Shape) -> str:
    return "" if set(stride) == {1} else f", stride {shape_text(dict.fromkeys(stride))}"


def _precision(operand: TensorShape) -> str:
    if operand.type.name not in _PRECISIONS:
        raise NotCountedError(f"products of {operand.type.name} have no roof")
    return operand.type.name


def _packing(operand: TensorShape) -> int:
    return 2 if operand.type.name == "fp4" else 1


def _misaligned_size(a: TensorShape, b: TensorShape) -> int | None:
    """The length of a row in memory, of an operand or the output, that is not aligned."""
    if min(len(a.shape), len(b.shape)) < 2:
        return None
    # Without strides, take the layout of a linear layer, where both operands run along K.
    rows = [max(x.strides[-2:]) if x.strides else a.shape[-1] for x in (a, b)]
    odd = (size for size in (*rows, b.shape[-1]) if size * a.type.bytes % _ALIGNMENT_BYTES)
    return next((size for size in odd if size > 1), None)
