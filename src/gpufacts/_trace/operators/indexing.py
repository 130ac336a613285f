"""Formulas for the operators that index a tensor or take a list of them."""

import re
from collections.abc import Sequence
from math import prod

from gpufacts._trace.operators.arguments import (
    ELEMENTS_PER_BLOCK,
    Arguments,
    ElementType,
    NotCountedError,
    Shape,
    TensorShape,
    TypeKind,
    Work,
    blocks_for,
    element_type,
    shape_text,
    traffic,
)

_LONG_LIST = "PyTorch does not record a list of over 30 tensors"
# A list is recorded without its type, which the kernel's template arguments give.
_LIST_TYPE = re.compile(
    r"(?:Functor|CatArrayBatchedCopy\w*)<(?:[^<>]*OpaqueType<(\d+)u?>|([\w: ]+),)"
)
_SOURCE_TYPE = re.compile(r"CopyFunctor<[\w: ]+, ([\w: ]+),")


def gather(call: Arguments) -> Work:
    table, index = call["self"], call["index"]
    return _selection(table, [index], index.elements)


def index_select(call: Arguments) -> Work:
    table, index = call["self"], call["index"]
    rows = table.shape[call.sizes("dim", 1)[0]]
    return _selection(table, [index], table.elements // rows * index.elements)


def index(call: Arguments) -> Work:
    """`x[indices]`."""
    return _selection(call["self"], *_indexed(call))


def index_put(call: Arguments) -> Work:
    """`x[indices] = values`, or `+=`, which is the gradient of `x[indices]`."""
    target, values, adds = call["self"], call["values"], call.flag("accumulate")
    # To add, it sorts the indices and makes no view.
    indices, elements = ([], values.elements) if adds and values.shape else _indexed(call)
    touched = min(elements * target.type.bytes, target.bytes)
    moved = sum(tensor.bytes for tensor in indices) + values.bytes + (2 if adds else 1) * touched
    return traffic(target, moved, f" from {values}")


def _indexed(call: Arguments) -> tuple[list[TensorShape], int]:
    """The indices and how many elements they select. Neither is among the recorded arguments.

    The operator reshapes each index, and makes a view of the table that has the result's shape.
    """
    indices = [inner["self"] for inner in call.inner("aten::reshape")]
    shapes = [inner.integers("size") for inner in call.inner("aten::as_strided")]
    if not (indices and shapes and shapes[0]):
        raise NotCountedError("the shapes of its indices are not recorded")
    return indices, prod(shapes[0])


def embedding_bag(call: Arguments) -> Work:
    """It reads a row for each index, and writes one for each bag."""
    table, indices, offsets = call["weight"], call["indices"], call["offsets"]
    row = table.shape[-1] * table.type.bytes
    moved = min(indices.elements * row, table.bytes) + offsets.elements * row
    return traffic(table, moved + indices.bytes + offsets.bytes, f" at {indices}")


def scatter(call: Arguments, *, adds: bool) -> Work:
    """Each index selects one element. The source may be a scalar."""
    return _scattered(call, call.get("src"), call["index"].elements, adds=adds)


def scatter_slices(call: Arguments, *, adds: bool) -> Work:
    """`index_add` and `index_copy`, where each index selects a slice of the source."""
    source = call["source"]
    return _scattered(call, source, source.elements, adds=adds)


def _scattered(call: Arguments, source: TensorShape | None, elements: int, *, adds: bool) -> Work:
    target, index = call["self"], call["index"]
    touched = min(elements * target.type.bytes, target.bytes)
    read = min(source.bytes, elements * source.type.bytes) if source else 0
    moved = index.bytes + read + (2 if adds else 1) * touched
    return traffic(target, moved, f" at {index.unexpanded()}")


def embedding_backward(call: Arguments) -> Work:
    """The zeroing of the table is an operator of its own."""
    dy, indices = call["grad_output"], call["indices"]
    rows = min(indices.elements, call.integer("num_weights") or indices.elements)
    return traffic(dy, dy.bytes + indices.bytes + rows * dy.shape[-1] * dy.type.bytes)


def likelihood_loss(call: Arguments) -> Work:
    """It touches one element for each target, forward and backward."""
    x, target = call["self"], call["target"]
    return traffic(x, target.bytes + target.elements * x.type.bytes)


def _selection(table: TensorShape, indices: Sequence[TensorShape], elements: int) -> Work:
    """Only the elements that are selected are read, and never more than the table."""
    written = elements * table.type.bytes
    moved = sum(tensor.bytes for tensor in indices) + min(written, table.bytes) + written
    return traffic(table, moved, f" at {indices[0].unexpanded()}")


def concatenation(call: Arguments) -> Work:
    if not (shapes := call.tensor_list("tensors")):
        raise NotCountedError(_LONG_LIST)
    type_ = _list_type(call)
    written = sum(map(prod, shapes)) * type_.bytes
    is_pair = len(shapes) == 2 and shapes[0] == shapes[1]
    return Work(
        shape=_list_text(shapes),
        precision=type_.name,
        bytes=2 * written,
        repeated_bytes=written / 2 if is_pair else 0,
    )


def for_each(call: Arguments, *, reads: bool = True, writes: bool = True) -> Work:
    """One operation over lists of tensors. It reads every list, and writes one."""
    work = _first_list(call)
    lists = sum(call.tensor_list(name) == call.tensor_list(call.names[0]) for name in call.names)
    passes = (lists if reads else 0) + (1 if writes else 0)
    return work._replace(bytes=passes * work.bytes, repeated_bytes=work.bytes if lists > 1 else 0)


def copy_each(call: Arguments) -> Work:
    """A copy that may change the type, as FSDP's does before it gathers the parameters."""
    work, target = _first_list(call), _list_type(call)
    named = _SOURCE_TYPE.search(call.context.kernels[0])
    source = (named and element_type(named[1])) or target
    return work._replace(
        precision=">".join(dict.fromkeys((source.name, target.name))),
        bytes=work.bytes // target.bytes * (source.bytes + target.bytes),
    )


def fused_optimiser(call: Arguments) -> Work:
    """It reads the parameters, the gradients and each state, and writes all but the gradients."""
    work = _first_list(call)
    # A list that is too long to record looks like an empty one, but the kernel says how many.
    lists = int(re.findall(r"TensorListMetadata<(\d)>", call.context.kernels[0])[0])
    return work._replace(bytes=(2 * lists - 1) * work.bytes)


def _first_list(call: Arguments) -> Work:
    """One pass over the first list."""
    blocks, limit = call.context.blocks, None
    # An operator that takes a scalar asks for the result's type once for each tensor.
    inner_shapes = [x.shape for inner in call.inner("aten::result_type") for x in inner.tensors()]
    if sum(map(blocks_for, inner_shapes)) != blocks:
        inner_shapes = []
    if shapes := call.tensor_list(call.names[0]) or inner_shapes:
        elements, text = sum(map(prod, shapes)), _list_text(shapes)
    elif elements := call.context.parameters or 0:
        text = f"{_millions(elements)} parameters"
    elif blocks:
        elements, limit = blocks * ELEMENTS_PER_BLOCK, _LONG_LIST
        text = f"up to {_millions(elements)}"
    else:
        raise NotCountedError(_LONG_LIST)
    type_ = _list_type(call)
    return Work(shape=text, precision=type_.name, bytes=elements * type_.bytes, upper_limit=limit)


def _list_type(call: Arguments) -> ElementType:
    for match in filter(None, map(_LIST_TYPE.search, call.context.kernels)):
        if match[1]:
            return ElementType(f"{8 * int(match[1])}-bit", bytes=int(match[1]), kind=TypeKind.FLOAT)
        if type_ := element_type(match[2]):
            return type_
    raise NotCountedError("the type of its tensors is not recorded")


def _list_text(shapes: Sequence[Shape]) -> str:
    if len(shapes) <= 2:
        return ", ".join(map(shape_text, shapes))
    return f"{len(shapes)} tensors, {_millions(sum(map(prod, shapes)))}"


def _millions(elements: int) -> str:
    return f"{elements / 1e6:.1f}M" if elements >= 10**6 else str(elements)
