"""Stating the work of one's own kernels, so that a trace can judge them."""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from gpufacts._core.errors import InputError
from gpufacts._core.peaks import as_number, precision_name
from gpufacts._trace.operators.marks import DeclaredWork

_MOST_WORK = 1e30
# Most versions of PyTorch write these into a trace unescaped, which makes it invalid JSON.
_UNSAFE = str.maketrans({'"': "'", "\\": "/", **dict.fromkeys(map(chr, range(32)), " ")})


@contextmanager
def annotate(
    name: str, *, flops: float | None = None, bytes: float | None = None, precision: object = None
) -> Iterator[None]:
    """State the FLOPs and bytes of your own kernels, so that `trace` can compare them to a roof.

    Use it in a `with` statement or as a decorator. While PyTorch's profiler records, all that this
    thread launches inside becomes one operator of the trace, with this much work.

    Under `torch.compile`, put it in the body of a `torch.library.custom_op`, or of a function
    decorated with `torch.compiler.disable`. Anywhere else the compiler drops the range and may fuse
    kernels across it, and `annotate` gives a `RuntimeWarning`.

    Args:
        name: The operator's name in reports.
        flops: The floating-point operations of one call. Leave it out for a memory-bound kernel.
        bytes: The least that one call must read and write.
        precision: The precision of `flops`, such as "bf16" or `torch.bfloat16`.

    Raises:
        InputError: Neither count is given, a count is negative or not a number, or `flops` has no
            known precision.

    Example:
        >>> import gpufacts
        >>> with gpufacts.annotate("my matmul", flops=2 * 4096**3, precision="bf16"):
        ...     pass  # Launch the kernel here.
    """
    # A program that has not imported PyTorch is not being profiled by it.
    torch = sys.modules.get("torch")
    if torch and _is_being_compiled(torch):
        # The counts may be symbolic here, and checking them would make the compiler specialize.
        _warn_of_compilation()
        yield
        return
    if flops is None and bytes is None:
        raise InputError(f"annotate({name!r}) needs flops, bytes or both.")
    work = DeclaredWork(
        name=str(name).translate(_UNSAFE),
        flops=_count("flops", flops),
        bytes=_count("bytes", bytes),
        precision=None if precision is None else precision_name(precision),
    )
    if work.flops and work.precision is None:
        raise InputError(f'The flops of {name!r} need a precision, such as precision="bf16".')
    with torch.profiler.record_function(work.range_name()) if torch else nullcontext():
        yield


def _is_being_compiled(torch: Any) -> bool:
    """Whether Dynamo is tracing this code, or AOTAutograd is, as in a triton_op or a backward."""
    compiler = getattr(torch, "compiler", None)
    # PyTorch added this in 2.3. Before then, `annotate` broke the graph and so kept its range.
    if not hasattr(compiler, "is_dynamo_compiling"):
        return False
    if torch.compiler.is_dynamo_compiling():
        return True
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def _warn_of_compilation() -> None:
    warnings.warn(
        "gpufacts.annotate has no effect in code that torch.compile traces. Move it into the body "
        "of a torch.library.custom_op or of a function decorated with torch.compiler.disable, or "
        "put it around the call of the compiled function.",
        RuntimeWarning,
        stacklevel=1,
    )


# This is all that torch.compiler.assume_constant_result does, and it needs no import of PyTorch.
# Dynamo then calls the function while it compiles. Tracing it would break the job's graph.
_warn_of_compilation._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _count(argument: str, value: float | None) -> float | None:
    if value is None:
        return None
    if not 0 <= (count := as_number(value)) < _MOST_WORK:
        raise InputError(f"{argument} must be a number, zero or more, not {value!r}.")
    return math.ceil(count)
