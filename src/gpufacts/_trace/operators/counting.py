"""The work of one operator call, from its formula and what the trace records around it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from math import prod
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple, cast

import msgspec

from gpufacts._profiles.launch import UNSPECIFIED
from gpufacts._trace.operators.arguments import (
    SPARSE,
    Arguments,
    CallContext,
    NotCountedError,
    Shape,
    Work,
    blocks_for,
)
from gpufacts._trace.operators.kernel_source import kernel_parameters
from gpufacts._trace.operators.table import INNER_PARAMETERS, Formula
from gpufacts._trace.reading import events
from gpufacts._trace.reading.events import Activity, EnclosingRange, HostEvents, HostRange
from gpufacts._trace.reading.recording import RecordedFacts
from gpufacts._trace.reading.serving import BatchLengths, batch_lengths

_GRADIENT = "torch::autograd::AccumulateGrad"

# Why a call's work is not known exactly.
UncountedCause = Literal[
    "no_shapes",
    "no_shapes_in_format",
    "cuda_graph",
    "no_launch",
    "no_operator",
    "no_formula",
    "not_recorded",
    "upper_limit",
]


class _Shapes(msgspec.Struct):
    shapes: list[Shape] = msgspec.field(name="Input Dims")


class ModelParameters:
    """Recognizes a list of tensors that is too long to record as the model's parameters.

    A kernel over a list gives each tensor one block for each chunk of its elements. If the
    gradients of the backward passes need exactly as many blocks, the list is the parameters.
    """

    def __init__(self, host: HostEvents) -> None:
        # How many gradients of each shape there were, over all backward passes.
        gradients: Counter[Shape] = Counter()
        recorded = (span.arguments for span in host.all_named([_GRADIENT]))
        with suppress(msgspec.DecodeError, IndexError):
            gradients.update(
                msgspec.json.decode(raw, type=_Shapes).shapes[0] for raw in recorded if raw
            )
        # Weight decay usually splits an optimiser in two: the matrices, and the rest.
        matrices = Counter({shape: count for shape, count in gradients.items() if len(shape) > 1})
        self._groups = gradients, matrices

    def elements(self, blocks: int) -> int | None:
        """The elements of the group of parameters that takes this many blocks, if one does."""
        for group in self._groups:
            all_blocks = sum(blocks_for(shape) * count for shape, count in group.items())
            passes, rest = divmod(all_blocks, blocks)
            is_whole_passes = passes and not rest and all(n % passes == 0 for n in group.values())
            # One block for each tensor would also fit the optimiser's list of step counters.
            if is_whole_passes and all_blocks > group.total():
                return sum(prod(shape) * count for shape, count in group.items()) // passes
        return None


class Uncounted(NamedTuple):
    cause: UncountedCause
    # A clause about the operator.
    reason: str


class Count(NamedTuple):
    work: Work | None = None
    # The key of `Launch.flops` for its FLOPs.
    unit: str = UNSPECIFIED
    uncounted: Uncounted | None = None


class _RecordedArguments(msgspec.Struct, gc=False):
    """PyTorch's four parallel lists, still as JSON."""

    types: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Input type")
    shapes: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Input Dims")
    strides: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Input Strides")
    values: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Concrete Inputs")


class _CompiledKernel(msgspec.Struct, frozen=True, gc=False):
    """What Inductor adds to the event of one of its kernels."""

    kernel_file: str = ""
    kernel_kwargs: str = ""
    kernel_num_gb: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None


class _CallKey(msgspec.Struct, frozen=True, gc=False):
    """All that a call's count depends on."""

    name: str
    lists: tuple[bytes, ...]
    # The name and the lists of each operator directly inside it that its formula reads.
    inner: tuple[tuple[str, tuple[bytes, ...]], ...]
    kernels: tuple[str, ...]
    blocks: int
    # Whether it has no strides and is in a backward function that expands a tensor, as mean's does.
    may_read_expanded: bool
    batch: BatchLengths | None
    compiled: _CompiledKernel | None


_decode_recorded = msgspec.json.Decoder(_RecordedArguments).decode
_decode_compiled = msgspec.json.Decoder(_CompiledKernel, strict=False).decode
_name, _blocks = attrgetter("name"), attrgetter("blocks")
# The position of the strides among the four lists.
_STRIDES = 2
_SHAPES = list[list[int | list[int]]]
# In PyTorch's own code for these, only Adam's addcmul is passed one tensor twice: the gradient.
_KNOWN_OPERANDS = ("Optimizer.step#Adam", "Optimizer.step#SGD", "torch::autograd::AccumulateGrad")
_NO_SHAPES = Uncounted("no_shapes", "its shapes are not recorded")
_UNEXPECTED = Uncounted("not_recorded", "its arguments are not those that its formula expects")
_FEWER_FLOPS = "Winograd and FFT convolutions do fewer FLOPs than their shapes give"
_EXPANDED = "its input may be an expanded view, and this version of PyTorch records no strides"


class WorkCounter:
    """Counts the calls of one process. A model repeats a few calls, so each is counted once."""

    def __init__(
        self,
        host: HostEvents,
        formulas: Mapping[str, Formula],
        recorded: RecordedFacts | None = None,
    ) -> None:
        self._host, self._formulas = host, formulas
        self._recorded_parameters = recorded.kernel_parameters if recorded else {}
        self._read_parameters = cache(kernel_parameters)
        batches = {name for name in host.names if batch_lengths(name)}
        self._batch = EnclosingRange(lambda span: span.name in batches) if batches else None
        self._counts: dict[_CallKey, Count] = {}
        self._inner: dict[HostRange, list[HostRange]] = defaultdict(list)
        reads_inner = {name for name, formula in formulas.items() if formula.reads_inner}
        for span in host.all_named(INNER_PARAMETERS):
            if span.parent and span.parent.name in reads_inner:
                self._inner[span.parent].append(span)
        parents = (span.parent for span in host.all_named(["aten::expand"]))
        expanding = {parent for parent in parents if parent and "Backward" in parent.name}
        self._expanding = EnclosingRange(expanding.__contains__)
        known = {name for name in host.names if name.startswith(_KNOWN_OPERANDS)}
        self._known = EnclosingRange(lambda span: span.name in known)

    @cached_property
    def _parameters(self) -> ModelParameters:
        return ModelParameters(self._host)

    def count(self, operator: HostRange, kernels: Sequence[Activity]) -> Count:
        formula = self._formulas[operator.name]
        inner = self._inner.get(operator)
        lists = _lists(operator.parent if formula.reads_parent and operator.parent else operator)
        step = self._batch and formula.category == "attention" and self._batch.of(operator)
        has_strides = lists[_STRIDES] != b"[]"
        call = _CallKey(
            name=operator.name,
            lists=lists,
            inner=tuple([(span.name, _lists(span)) for span in inner]) if inner else (),
            kernels=tuple(map(_name, kernels)),
            blocks=sum(map(_blocks, kernels)),
            may_read_expanded=not has_strides and bool(self._expanding.of(operator)),
            batch=batch_lengths(step.name) if step else None,
            compiled=_compiled_kernel(operator) if formula.is_compiled else None,
        )
        count = self._counts.get(call) or self._counts.setdefault(call, self._count(call))
        if count.work and count.work.repeated_bytes and self._known.of(operator):
            return _with_known_operands(count, squares="addcmul" in operator.name)
        return count

    def _count(self, call: _CallKey) -> Count:
        formula = self._formulas[call.name]
        if formula.category == "products" and events.is_sparse(call.kernels):
            return Count(uncounted=Uncounted("not_recorded", SPARSE))
        try:
            inner = [
                (name, _arguments(INNER_PARAMETERS[name], lists)) for name, lists in call.inner
            ]
            context = CallContext(
                name=call.name,
                kernels=call.kernels,
                blocks=call.blocks,
                parameters=self._parameters.elements(call.blocks) if call.blocks else None,
                inner=inner,
                batch=call.batch,
            )
            if call.compiled:
                context = self._with_kernel(context, call.compiled)
            arguments = _arguments(formula.parameters, call.lists, context)
            if not (arguments.types and arguments.shapes):
                return Count(uncounted=_NO_SHAPES)
            work = formula.work_of(arguments)
            if formula.category == "memory_bound":
                sizes = frozenset(tensor.elements for tensor in arguments.tensors())
                work = work._replace(streamed_elements=sizes)
            # This also rejects sizes that a float cannot hold.
            if min(float(work.flops), float(work.bytes)) < 0:
                return Count(uncounted=_UNEXPECTED)
        except NotCountedError as error:
            return Count(uncounted=Uncounted("not_recorded", str(error)))
        except (ValueError, TypeError, IndexError, ArithmeticError):
            # The call is of another overload, or has another version's schema.
            return Count(uncounted=_UNEXPECTED)

        limit = work.upper_limit
        if formula.category == "convolutions" and events.saves_multiplications(call.kernels):
            limit = _FEWER_FLOPS
        elif call.may_read_expanded and not work.flops:
            limit = _EXPANDED
        if limit != work.upper_limit:
            work = work._replace(upper_limit=limit, least_bytes=0)
        return Count(
            work=work,
            unit=events.unit_of(work.precision, call.kernels) if work.flops else UNSPECIFIED,
            uncounted=Uncounted("upper_limit", limit) if limit else None,
        )

    def _with_kernel(self, context: CallContext, kernel: _CompiledKernel) -> CallContext:
        path = kernel.kernel_file
        names = self._recorded_parameters.get(path) or self._read_parameters(path, context.name)
        return context._replace(
            kernel_parameters=names or (),
            kernel_blocks=kernel.kernel_kwargs,
            kernel_bytes=kernel.kernel_num_gb and kernel.kernel_num_gb * 1e9,
        )


@lru_cache(maxsize=1 << 12)
def _with_known_operands(count: Count, *, squares: bool) -> Count:
    work = cast(Work, count.work)
    work = work.with_one_tensor_twice() if squares else work._replace(repeated_bytes=0)
    return count._replace(work=work)


def _compiled_kernel(operator: HostRange) -> _CompiledKernel:
    try:
        return _decode_compiled(operator.arguments or b"{}")
    except (msgspec.ValidationError, UnicodeDecodeError):
        return _CompiledKernel()


def _lists(operator: HostRange) -> tuple[bytes, ...]:
    try:
        recorded = _decode_recorded(operator.arguments or b"{}")
    except msgspec.ValidationError:
        recorded = _RecordedArguments()
    return (
        bytes(recorded.types),
        bytes(recorded.shapes),
        bytes(recorded.strides),
        bytes(recorded.values),
    )


def _arguments(
    names: Sequence[str], lists: tuple[bytes, ...], context: CallContext | None = None
) -> Arguments:
    types, shapes, strides, values = (
        msgspec.json.decode(text, type=type_)
        for text, type_ in zip(lists, (list[str], _SHAPES, _SHAPES, list[str]), strict=True)
    )
    return Arguments(names, types, shapes, strides, values, context or CallContext())
