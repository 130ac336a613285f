"""An operator's arguments as PyTorch records them, and the work that a formula makes of them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple

from gpufacts._trace.reading.serving import BatchLengths

Shape = tuple[int, ...]

# kChunkSize in PyTorch's MultiTensorApply.cuh. The last block of each tensor has fewer.
ELEMENTS_PER_BLOCK = 65536
# A call mostly reads if weights or a KV cache are at least this share of its bytes.
MOSTLY_READ = 0.9
SPARSE = "an operand is sparse, and its number of nonzeros is not recorded"


class NotCountedError(Exception):
    """The trace does not hold enough to count this call. The message is a clause that says why."""


class TypeKind(IntEnum):
    """Type promotion takes the highest kind among the operands."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class ElementType(NamedTuple):
    name: str
    bytes: int
    kind: TypeKind


BOOL = ElementType("bool", 1, TypeKind.BOOL)
INT64 = ElementType("int64", 8, TypeKind.INTEGER)
FP32 = ElementType("fp32", 4, TypeKind.FLOAT)
# Each type's C++ names in an operator's arguments, and its name in a collective's.
_SPELLINGS = {
    BOOL: "bool",
    ElementType("uint8", 1, TypeKind.INTEGER): "unsigned char|byte",
    ElementType("int8", 1, TypeKind.INTEGER): "signed char|char",
    ElementType("int16", 2, TypeKind.INTEGER): (
        "short|short int|short unsigned int|unsigned short|uint16"
    ),
    ElementType("int32", 4, TypeKind.INTEGER): "int|unsigned int|uint32",
    INT64: "long|long int|long long|__int64|long unsigned int|unsigned long|uint64",
    # Two FP4 values are packed into one element.
    ElementType("fp4", 1, TypeKind.FLOAT): "float4_e2m1fn_x2",
    ElementType("fp8", 1, TypeKind.FLOAT): (
        "float8_e4m3fn|float8_e5m2|float8_e8m0fnu|float8_e4m3fnuz"
    ),
    ElementType("fp16", 2, TypeKind.FLOAT): "half",
    ElementType("bf16", 2, TypeKind.FLOAT): "bfloat16",
    FP32: "float",
    ElementType("fp64", 8, TypeKind.FLOAT): "double",
    ElementType("complex64", 8, TypeKind.COMPLEX): "complex<float>|complexfloat",
    ElementType("complex128", 16, TypeKind.COMPLEX): "complex<double>|complexdouble",
}
_TYPES = {name: type_ for type_, names in _SPELLINGS.items() for name in names.split("|")}
# The values of c10::ScalarType, which is how a dtype argument is recorded.
_SCALAR_TYPES = {
    **dict(enumerate(("byte", "char", "short", "int", "long", "half", "float", "double"))),
    11: "bool",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
}


def element_type(name: str) -> ElementType | None:
    return _TYPES.get(name.lower().removeprefix("struct ").removeprefix("c10::"))


def blocks_for(shape: Shape) -> int:
    """How many blocks a kernel over a list of tensors gives to one of this shape."""
    return (prod(shape) + ELEMENTS_PER_BLOCK - 1) // ELEMENTS_PER_BLOCK


class TensorShape(NamedTuple):
    shape: Shape
    type: ElementType
    # None in older traces.
    strides: Shape | None = None

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def full_bytes(self) -> int:
        """The size of a new tensor of this shape and type."""
        return self.elements * self.type.bytes

    @property
    def bytes(self) -> int:
        """The memory that it covers. An expanded or overlapping view covers less than its shape."""
        if self.strides is None or not self.elements:
            return self.full_bytes
        dimensions = list(zip(self.shape, self.strides, strict=True))
        distinct = prod(size for size, stride in dimensions if stride)
        extent = 1 + sum((size - 1) * abs(stride) for size, stride in dimensions)
        return min(distinct, extent) * self.type.bytes

    def transposed(self) -> "TensorShape":
        return self._replace(shape=self.shape[::-1], strides=self.strides and self.strides[::-1])

    def unexpanded(self) -> "TensorShape":
        """The tensor before it was expanded. An expanded dimension has a stride of 0."""
        if self.strides is None:
            return self
        dimensions = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(size if stride else 1 for size, stride in dimensions))

    def __str__(self) -> str:
        return shape_text(self.shape)


def broadcast(shapes: Iterable[Shape]) -> Shape:
    sizes = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(max(each) if all(each) else 0 for each in sizes)[::-1]


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


class Weight(NamedTuple):
    """An operand that is nearly all of a matmul's bytes. Two that differ here are two tensors."""

    # Its dimensions in the order that they have in memory, which a transposed view shares.
    shape: Shape
    bytes: int

    @classmethod
    def of(cls, tensor: TensorShape) -> "Weight":
        shape = tensor.shape
        if tensor.strides:
            by_stride = sorted(zip(tensor.strides, shape, strict=True), reverse=True)
            shape = tuple(size for _, size in by_stride)
        return cls(shape, tensor.bytes)

    @property
    def elements(self) -> int:
        return prod(self.shape)


class Work(NamedTuple):
    """What one call must do. Only matmuls, attention and convolutions have their FLOPs counted."""

    shape: str
    # Of the operands, as a name of ElementType.
    precision: str
    # Each input read once, and each output written once.
    bytes: float
    flops: float = 0
    # Why the counts are only upper bounds, as a clause.
    upper_limit: str | None = None
    # The part of `bytes` that is not moved if two inputs that look alike are one, as in x * x.
    repeated_bytes: float = 0
    # A size of a product that is not a multiple of 16 bytes.
    misaligned_size: int | None = None
    # Whether nearly all of `bytes` is weights or a KV cache, which it only reads.
    mostly_reads: bool = False
    # With `upper_limit`: the lower bound on its bytes, if there is one.
    least_bytes: float = 0
    # Where the two bounds differ only by buffers that may be updated in place: their sizes.
    in_place_bytes: tuple[int, ...] = ()
    # Whether a count comes from a step's lengths or other data. Another call with the same shapes
    # may then do other work.
    depends_on_data: bool = False
    # The weight, if it mostly reads one.
    weight: Weight | None = None
    # The lengths of the serving step, if it reads a paged KV cache.
    batch: BatchLengths | None = None
    # The number of elements in each argument of a memory-bound call, or in a matmul's activations.
    streamed_elements: frozenset[int] = frozenset()

    @property
    def sure_bytes(self) -> float:
        """The bytes that it is known to move."""
        return self.least_bytes if self.upper_limit else self.bytes - self.repeated_bytes

    def with_one_tensor_twice(self) -> "Work":
        return self._replace(
            shape=f"{self.shape}, same tensor twice",
            bytes=self.bytes - self.repeated_bytes,
            repeated_bytes=0,
        )


def traffic(main: TensorShape, moved: float, suffix: str = "") -> Work:
    """The work of a memory-bound call, described by its main tensor."""
    return Work(shape=f"{main}{suffix}", precision=main.type.name, bytes=moved)


class CallContext(NamedTuple):
    """What the rest of the trace adds to a call's arguments."""

    # The operator's name.
    name: str = ""
    kernels: tuple[str, ...] = ()
    # For a call over lists of tensors, the sum of its kernels' grids.
    blocks: int = 0
    # The number of the model's parameters, if those grids cover exactly them.
    parameters: int | None = None
    # The name and the arguments of each operator directly inside it, if its formula reads them.
    inner: Sequence[tuple[str, "Arguments"]] = ()
    # For attention, the lengths that a serving engine's range around it gives.
    batch: BatchLengths | None = None
    # For a kernel of Inductor's: its parameters' names, if they are known; its block sizes, as in
    # "XBLOCK=32,YBLOCK=32"; and Inductor's own estimate of its traffic, if that is recorded.
    kernel_parameters: tuple[str, ...] = ()
    kernel_blocks: str = ""
    kernel_bytes: float | None = None


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call, by the names of PyTorch's schema."""

    names: Sequence[str]
    # PyTorch's four parallel lists. Older versions leave the last two out.
    types: Sequence[str]
    shapes: Sequence[Any]
    strides: Sequence[Any]
    values: Sequence[str]
    context: CallContext

    def __getitem__(self, name: str) -> TensorShape:
        if tensor := self.get(name):
            return tensor
        raise NotCountedError(f"the shape or type of its {name} is not recorded")

    def get(self, name: str) -> TensorShape | None:
        return self._tensor(self.names.index(name)) if name in self.names else None

    def tensors(self, *names: str) -> list[TensorShape]:
        """Those of the named arguments that are tensors; with no names, all that are."""
        return list(filter(None, map(self.get, names) if names else self.positional_tensors()))

    def positional_tensors(self) -> list[TensorShape | None]:
        """Every argument in order, with None for one that is not a tensor."""
        return list(map(self._tensor, range(len(self.types))))

    def read_bytes(self, *names: str) -> int:
        return sum(tensor.bytes for tensor in self.tensors(*names))

    def out(self, position: int) -> TensorShape | None:
        """The last argument, if it is a tensor at or after this position: an `out=`."""
        last = len(self.types) - 1
        return self._tensor(last) if last >= position else None

    def tensor_list(self, name: str) -> list[Shape] | None:
        """The shapes in a list of tensors; None if the argument is something else."""
        if self._item(self.types, name) != "TensorList":
            return None
        return [tuple(shape) for shape in self._item(self.shapes, name) or ()]

    def inner(self, operator: str) -> list["Arguments"]:
        return [arguments for name, arguments in self.context.inner if name == operator]

    def text(self, name: str) -> str:
        return self._item(self.values, name) or ""

    def flag(self, name: str) -> bool | None:
        return {"True": True, "False": False}.get(self.text(name))

    def integer(self, name: str) -> int | None:
        with suppress(ValueError):
            return int(self.text(name))
        return None

    def integers(self, name: str) -> Shape | None:
        """A list of integers, or one alone. A list of flags gives ones and zeros."""
        text = self.text(name).replace("True", "1").replace("False", "0")
        return tuple(map(int, re.findall(r"-?\d+", text))) if text else None

    def sizes(self, name: str, count: int) -> Shape:
        """A stride, a padding or the like, with one value for each of `count` dimensions."""
        if not (sizes := self.integers(name)):
            raise NotCountedError(f"this version of PyTorch does not record its {name}")
        return sizes * count if len(sizes) == 1 else sizes

    def dtype(self, name: str) -> ElementType | None:
        code = self.integer(name)
        return None if code is None else element_type(_SCALAR_TYPES.get(code, ""))

    def _item(self, column: Sequence[Any], name: str) -> Any:
        position = self.names.index(name) if name in self.names else len(column)
        return column[position] if position < len(column) else None

    def _tensor(self, position: int) -> TensorShape | None:
        # Traces of 2021 give scalars these types.
        if position >= len(self.types) or self.types[position] in ("Int", "Bool", "Double"):
            return None
        if not (type_ := element_type(self.types[position])):
            return None
        shape = tuple(self.shapes[position])
        strides = tuple(self.strides[position]) if self.strides else None
        # PyTorch records strides for every dense tensor, and none for any other layout.
        if shape and strides == ():
            raise NotCountedError(SPARSE)
        is_usable = strides is not None and len(strides) == len(shape)
        return TensorShape(shape, type_, strides if is_usable else None)
