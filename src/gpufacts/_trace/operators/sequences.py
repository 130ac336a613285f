"""Kernels in the order that they ran, as they are compared between two runs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple, cast

import msgspec

from gpufacts._trace.operators.counting import Count
from gpufacts._trace.operators.marks import DeclaredWork
from gpufacts._trace.places.place import Place
from gpufacts._trace.reading.events import Activity, WorkCategory

# A reference repeats its steps, so the kernels after this many add nothing.
MOST_REFERENCE_KERNELS = 500_000


class LaunchConfig(msgspec.Struct, frozen=True, gc=False):
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    registers: int = msgspec.field(default=0, name="registers per thread")
    shared_memory: int = msgspec.field(default=0, name="shared memory")
    stream: int = 0
    # PyTorch records this since 2026.
    graph: int = msgspec.field(default=0, name="graph id")


class KernelKey(NamedTuple):
    """What two runs of one kernel on the same shapes have in common."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    registers: int
    shared_memory: int


class Operator(NamedTuple):
    """An operator call without its kernels: what one run can lend to another."""

    name: str
    category: WorkCategory
    work_count: Count
    declared: DeclaredWork | None
    # The category of each of its kernels.
    kernels: tuple[WorkCategory, ...]

    @property
    def is_counted(self) -> bool:
        return bool(self.work_count.work or self.declared)

    @property
    def has_flops(self) -> bool:
        work = self.work_count.work or self.declared
        return bool(work and work.flops)


class KernelSequence(NamedTuple):
    """Kernels whose operators are known. Each list has one item for each kernel."""

    keys: list[KernelKey]
    operators: list[Operator]
    places: list[Place]
    # How many kernels back its operator call began.
    offsets: list[int]
    seconds: Sequence[float]

    @classmethod
    def joined(cls, parts: Iterable["KernelSequence"]) -> "KernelSequence":
        columns: list[list[Any]] = [[] for _ in cls._fields]
        for part in parts:
            for column, items in zip(columns, cast("Iterable[Any]", part), strict=True):
                column += islice(items, MOST_REFERENCE_KERNELS - len(column))
        return cls._make(columns)


class ReferenceRank(NamedTuple):
    rank: int | None
    # What its file says of the GPU, keyed by Gpu field names.
    device: Mapping[str, Any]
    sequence: KernelSequence


class ShapeReference(NamedTuple):
    """What is kept of the run without graphs. It is pickled to each worker."""

    name: str
    ranks: list[ReferenceRank]


_decode_config = msgspec.json.Decoder(LaunchConfig, strict=False).decode
_decode_configs = msgspec.json.Decoder(list[LaunchConfig], strict=False).decode


def launch_configs(kernels: Sequence[Activity]) -> list[LaunchConfig]:
    """Read each kernel's launch configuration. One that is missing or damaged has no grid."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, TypeError):
        return _decode_configs(b"[%b]" % b",".join(map(attrgetter("arguments"), kernels)))
    configs = [LaunchConfig()] * len(kernels)
    for index, kernel in enumerate(kernels):
        if kernel.arguments:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                configs[index] = _decode_config(kernel.arguments)
    return configs


def kernel_keys(kernels: Sequence[Activity]) -> list[KernelKey]:
    """Identify each kernel. Equal keys are one object, which keeps a pickled sequence small."""
    known: dict[tuple[str, LaunchConfig], KernelKey] = {}
    keys = []
    for kernel, config in zip(kernels, launch_configs(kernels), strict=True):
        if not (key := known.get((kernel.name, config))):
            key = known[kernel.name, config] = KernelKey(
                kernel.name, config.grid, config.block, config.registers, config.shared_memory
            )
        keys.append(key)
    return keys
