"""The kernels that torch.compile generates: fused elementwise work and reductions, and matmuls.

A kernel's recorded arguments are whole buffers, outputs included, and then its sizes. They do not
say which buffers it writes, or how much of each it touches.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile
from math import isqrt, prod
from operator import mul
from typing import NamedTuple

from gpufacts._trace.operators import matmuls
from gpufacts._trace.operators.arguments import (
    Arguments,
    NotCountedError,
    TensorShape,
    Work,
    traffic,
)

# kernel_num_gb is a float, which may have been rounded to six digits.
_ROUNDING = 1e-5
# Less of a kernel's bytes than this cannot move a percentage.
_NEGLIGIBLE = 0.005
_PARTLY_TOUCHED = "a compiled kernel may touch only part of an argument"
_NO_ROLES = "the trace does not say which of its arguments it both reads and writes"
_NO_OPERANDS = "its arguments do not show the sizes of its matmul"
_POINTER = re.compile(r"(in_out|in|out|ws|sem)_ptr|arg_")
_TEMPLATE_MATMUL = re.compile(r"_(?:addmm|baddbmm|bmm|mm|linear|matmul)_")
_OTHER_TEMPLATES = re.compile(r"flex_|convolution|grouped_mm")
_BATCHED = re.compile(r"bmm|matmul")
_UNBATCHED = re.compile(r"_(?:addmm|mm|linear|matmul)_")
_BROADCASTS = re.compile(r"expand|repeat")


class _Buffer(NamedTuple):
    tensor: TensorShape
    # The name of its parameter, such as in_ptr0, if the kernel's source was read.
    name: str | None

    @property
    def passes(self) -> int:
        """How many times a kernel that covers the buffer must move it, at least."""
        return 2 if self.name and self.name.startswith("in_out_ptr") else 1

    @property
    def is_written(self) -> bool:
        return bool(self.name and "out_ptr" in self.name)


def fused_kernel(call: Arguments) -> Work:
    """Count a pointwise kernel or a reduction, exactly or from both sides.

    A buffer is touched whole if it fills the iteration space or is broadcast over it. Any other may
    be sliced, gathered from or read whole.
    """
    buffers = _buffers(call)
    space, outputs = _iteration_space(call, buffers)
    whole = [buffer for buffer in buffers if buffer.tensor.elements <= space]
    larger = [buffer for buffer in buffers if buffer.tensor.elements > space]
    tables = _smaller_tables(whole, space, outputs)
    least, most = _bytes(whole) - _bytes(tables), _bytes(buffers)
    in_place: tuple[int, ...] = ()
    if buffers[0].name is None:
        # Buffers that are updated in place come first, and each has the size of an output.
        first = takewhile(lambda x: not space or x.tensor.elements in outputs | {1}, buffers)
        in_place = tuple(buffer.tensor.bytes for buffer in first)
        most += sum(in_place)
    if stated := _stated_bytes(call, buffers, space, min(outputs, default=0)):
        least += _read_of_larger(call, whole, larger, space, stated)
        most = min(most, stated)
    largest = max((buffer.tensor for buffer in buffers), key=lambda tensor: tensor.bytes)
    if most <= least * (1 + _ROUNDING):
        return traffic(largest, least)
    return traffic(largest, most)._replace(
        least_bytes=least,
        in_place_bytes=() if larger or tables else in_place,
        upper_limit=_PARTLY_TOUCHED if larger or tables else _NO_ROLES,
    )


def is_matmul_template(kernel: str) -> bool:
    is_template = kernel.startswith("triton_tem_") and not _OTHER_TEMPLATES.search(kernel)
    return is_template and bool(_TEMPLATE_MATMUL.search(kernel))


def matmul_template(call: Arguments) -> Work:
    """Count a matmul that max-autotune generated, with whatever was fused after it."""
    buffers = _buffers(call)
    # A template that uses TMA gets a workspace of bytes for its descriptors, after its output.
    if buffers[-1].tensor.type.name == "uint8" and len(buffers[-1].tensor.shape) == 1:
        buffers.pop()
    found = {
        (a.elements * b.shape[-1], frozenset((a.elements, b.elements))): (a, b)
        for a, b in _possible_operands(call, buffers)
    }
    if len(found) != 1:
        raise NotCountedError(_NO_OPERANDS)
    ((a, b),) = found.values()
    work = matmuls.matmul_work(a, b, _bytes(buffers))
    largest = max(a.elements, b.elements, a.elements // a.shape[-1] * b.shape[-1])
    is_sliced = any(buffer.tensor.elements > largest for buffer in buffers)
    return work._replace(upper_limit=_PARTLY_TOUCHED if is_sliced else None)


def _buffers(call: Arguments) -> list[_Buffer]:
    tensors, names = call.positional_tensors(), call.context.kernel_parameters
    # Parameters such as XBLOCK follow those that are recorded.
    fits = len(names) >= len(tensors) and all(
        (tensor is not None) == bool(_POINTER.match(name))
        # A tensor on the CPU with one element is passed as a number.
        or (tensor is None and name.startswith("in_ptr"))
        for tensor, name in zip(tensors, names, strict=False)
    )
    fits = fits and not any(map(_POINTER.match, names[len(tensors) :]))
    buffers = [_Buffer(x, names[i] if fits else None) for i, x in enumerate(tensors) if x]
    if not buffers:
        raise NotCountedError("the shapes of its arguments are not recorded")
    if any(call.shapes[i] and not tensor for i, tensor in enumerate(tensors)):
        raise NotCountedError("one of its arguments has an unknown type")
    return buffers


def _bytes(buffers: Sequence[_Buffer]) -> int:
    return sum(buffer.passes * buffer.tensor.bytes for buffer in buffers)


def _iteration_space(call: Arguments, buffers: Sequence[_Buffer]) -> tuple[int, set[int]]:
    """Find how many points the kernel visits, or 0, and the sizes that its outputs can have."""
    elements = [buffer.tensor.elements for buffer in buffers]
    if call.context.name.startswith("triton_for_"):
        # It maps each tensor of a list to one of the same size, and records no sizes.
        is_paired = all(elements.count(n) > 1 or n == 1 for n in set(elements))
        return max(elements) if is_paired else 0, set(elements)
    # The last arguments are the lengths of its loops, outermost first. Dynamic sizes precede them.
    lengths = [int(text) for text in takewhile(str.isdecimal, reversed(call.values))][::-1]
    loops = 1 if call.context.name.startswith("triton_poi_") else 2
    if buffers[0].name is not None:
        loops = sum(name.endswith("numel") for name in call.context.kernel_parameters)
    elif blocks := call.context.kernel_blocks:
        loops += len(re.findall(r"\b(?:[YZ]|R1_)BLOCK=", blocks))
    else:
        spanned = (n for n in (loops + 2, loops + 1) if prod(lengths[-n:]) in elements)
        loops = min(next(spanned, loops), max(len(lengths), loops))
    if not 0 < loops <= len(lengths):
        return 0, set()
    return prod(lengths[-loops:]), set(accumulate(lengths[-loops:], mul))


def _smaller_tables(buffers: Sequence[_Buffer], space: int, outputs: set[int]) -> list[_Buffer]:
    """Find the buffers that may be sliced before they are broadcast, as rotary angles are.

    One that is broadcast whole, such as a bias or a mask, has only sizes of a buffer that fills
    the iteration space.
    """

    def sizes(buffer: _Buffer) -> Counter[int]:
        return Counter(size for size in buffer.tensor.shape if size > 1)

    filling = [sizes(buffer) for buffer in buffers if buffer.tensor.elements == space]
    tables = [
        buffer
        for buffer in buffers
        if buffer.tensor.elements not in outputs and not any(sizes(buffer) <= x for x in filling)
    ]
    return tables if _bytes(tables) > _NEGLIGIBLE * _bytes(buffers) else []


def _stated_bytes(call: Arguments, buffers: Sequence[_Buffer], space: int, rows: int) -> int | None:
    """Give kernel_num_gb in bytes, which is an upper bound, if it is about this call.

    Inductor counts a larger buffer as one iteration space for each index expression, and may count
    any buffer twice. With dynamic shapes it states the sizes that the kernel was compiled at.
    """
    if not (space and rows and (stated := call.context.kernel_bytes)):
        return None
    once = sum(min(x.tensor.bytes, space * x.tensor.type.bytes) for x in buffers)
    # Whatever it counts again is a whole number of bytes for each step of the outer loop.
    nearest = once + max(round((stated - once) / rows), 0) * rows
    return nearest if abs(stated - nearest) <= _ROUNDING * stated else None


def _read_of_larger(
    call: Arguments, whole: Sequence[_Buffer], larger: Sequence[_Buffer], space: int, stated: int
) -> int:
    """Give the bytes read from the one larger buffer if kernel_num_gb settles them, or else 0.

    It is too high for a slice that is broadcast, as a table of rotary angles is over heads. So
    that buffer must be the only input that can fill the iteration space.
    """
    if len(larger) != 1 or larger[0].is_written or _BROADCASTS.search(call.context.name):
        return 0
    filling = [buffer for buffer in whole if buffer.tensor.elements == space]
    if larger[0].name is None:
        # Outputs come last, and a pointwise kernel has one.
        has_other_input = len(filling) > 1 or any(x is not whole[-1] for x in filling)
    else:
        has_other_input = any(not x.is_written or x.passes > 1 for x in filling)
    table = larger[0].tensor
    # One index expression reads one iteration space. More may overlap, unless they cover it.
    for read in (space * table.type.bytes, table.bytes):
        if abs(stated - _bytes(whole) - read) <= _ROUNDING * stated and not has_other_input:
            return read
    return 0


def _possible_operands(
    call: Arguments, buffers: Sequence[_Buffer]
) -> Iterator[tuple[TensorShape, TensorShape]]:
    """Find each matmul that fits the buffers, whose shapes are those from before any view."""
    tensors, names = [buffer.tensor for buffer in buffers], [buffer.name for buffer in buffers]
    if names[0] is None:
        # An added term comes before the two operands, and the output comes last.
        firsts = [0, 1] if re.search("addmm|baddbmm|linear", call.context.name) else [0]
        pairs = [(tensors[i], tensors[i + 1]) for i in firsts if i + 2 < len(tensors)]
        # The template for a @ b + c @ d has the same name as a matmul with an addition after it.
        sizes = [tensor.elements for tensor in tensors]
        if "_add_" in call.context.name and len(sizes) > 4 and sizes[:2] == sizes[2:4]:
            return
    elif "arg_A" in names and "arg_B" in names and "arg_C" not in names:
        pairs = [(tensors[names.index("arg_A")], tensors[names.index("arg_B")])]
    else:
        return
    outputs = next((x for x in buffers if x.is_written), buffers[-1]).tensor.elements
    for a, b in pairs:
        if a.type != b.type:
            continue
        batches = {1} if _UNBATCHED.search(call.context.name) else set()
        if _BATCHED.search(call.context.name):
            leading = (set(accumulate(x.shape[:-2], mul)) for x in (a, b))
            batches |= {max(set.intersection(*leading), default=1)}
        for batch in batches:
            # A has BMK elements, B has BKN and the output has BMN.
            depth = isqrt(a.elements * b.elements // (batch * outputs))
            if not (depth and _has_side(a, depth) and _has_side(b, depth)):
                continue
            rows, columns = (x.elements // (batch * depth) for x in (a, b))
            if batch * rows * columns == outputs and batch * rows * depth == a.elements:
                lead = (batch,) if batch > 1 else ()
                yield (
                    TensorShape((*lead, rows, depth), a.type),
                    TensorShape((*lead, depth, columns), b.type),
                )


def _has_side(tensor: TensorShape, length: int) -> bool:
    """Check whether some adjacent dimensions of the tensor multiply to this length."""
    shape = tensor.shape
    return any(length in accumulate(shape[start:], mul) for start in range(len(shape)))
