"""Stating the work of one's own kernels, so that a trace can judge them."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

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
    """Make the kernels launched inside one operator of a trace, with this much work.

    Use it in a `with` statement or as a decorator, while PyTorch's profiler records. `bytes` is
    the least that they must read and write. `precision` is that of the `flops`, such as "bf16" or
    `torch.bfloat16`. Leave `flops` out for a kernel that only memory can bound.
    """
    if flops is None and bytes is None:
        raise InputError(f"Give the flops or the bytes of {name!r}, or both.")
    work = DeclaredWork(
        name=str(name).translate(_UNSAFE),
        flops=_count("flops", flops),
        bytes=_count("bytes", bytes),
        precision=None if precision is None else precision_name(precision),
    )
    if work.flops and work.precision is None:
        raise InputError(f'The flops of {name!r} need a precision, such as precision="bf16".')
    # A program that has not imported PyTorch is not being profiled by it.
    torch = sys.modules.get("torch")
    with torch.profiler.record_function(work.range_name()) if torch else nullcontext():
        yield


def _count(argument: str, value: float | None) -> float | None:
    if value is None:
        return None
    if not 0 <= (count := as_number(value)) < _MOST_WORK:
        raise InputError(f"{argument} is a count of zero or more, not {value!r}.")
    return math.ceil(count)
