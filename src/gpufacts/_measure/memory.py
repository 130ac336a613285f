"""Bandwidth and latency of each level of memory."""

from dataclasses import dataclass
from typing import NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._measure.compiler import CudaKernel, SkippedError
from gpufacts._measure.recipe import KernelLoad, LoadRecipe
from gpufacts._measure.session import Session
from gpufacts._render.text import size_text

KIB, MIB, GIB = 2**10, 2**20, 2**30
VECTOR_BYTES = 16

# This much fits in every L1, and in every block's shared memory.
_ON_CHIP_BYTES = 16 * KIB
_LINE_BYTES = 128
_READ_SUMS = 256
_MOST_BYTES = 16 * GIB


def l2_bytes(session: Session) -> int:
    if not session.gpu.l2_bytes:
        raise SkippedError("the size of L2 is unknown")
    return session.gpu.l2_bytes


def beyond_l2(session: Session, wanted: int, least: int) -> int:
    """A size of `wanted` times L2 where the free memory allows, and at least `least` times."""
    cache, spare = l2_bytes(session), session.spare_bytes()
    if spare < least * cache:
        raise SkippedError(
            f"needs {size_text(2 * least * cache)} of free memory, to exceed the L2 cache"
        )
    return min(max(wanted * cache, GIB), spare, _MOST_BYTES)


class Block(NamedTuple):
    """A block's threads, and the vectors that each has in flight. Both are powers of two."""

    threads: int
    unroll: int
    # The smallest L1 holds fewer misses at once, which keeps the SMs in step.
    small_l1: bool = False
    # On Hopper, a block has the tile this far ahead fetched into L2.
    lead_bytes: int = 0

    @property
    def vectors(self) -> int:
        return self.threads * self.unroll


@dataclass(frozen=True)
class Stream(LoadRecipe):
    """Reads `inputs` arrays and writes `outputs`, which between them fill DRAM or part of L2."""

    name: str
    inputs: int
    outputs: int
    # Too few loads in flight leave DRAM idle, and too many scatter its pages. The balance differs
    # even between cards of one model, so the fastest of these is found by trial.
    blocks: tuple[Block, ...]
    in_l2: bool = False

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        return tuple(map(self._kernel, self.blocks))

    def load(self, session: Session, size: int | None = None) -> KernelLoad:
        if size is None:
            # A partitioned L2 holds a line once in each half.
            size = (
                l2_bytes(session) // 3 if self.in_l2 else beyond_l2(session, wanted=160, least=20)
            )
        arrays, tile = self.inputs + self.outputs, max(block.vectors for block in self.blocks)
        vectors = max(size // arrays // VECTOR_BYTES // tile, 1) * tile
        load = KernelLoad(session, self._kernel(self.blocks[0]))
        load.iterates_by_grid = True
        load.give_input(vectors, max(vectors * self.inputs, 1) * VECTOR_BYTES)
        if self.outputs:
            load.give_output(vectors, VECTOR_BYTES)
        else:
            load.give_output(_READ_SUMS, _LINE_BYTES)
        load.work = moved = arrays * vectors * VECTOR_BYTES
        if not self.in_l2:
            load.cached_fraction = min((session.gpu.l2_bytes or 0) / moved, 1)
        best = self._fastest(load) if len(self.blocks) > 1 else self.blocks[0]
        self._use_block(load, best)
        load.method = (
            f"{size_text(moved)} bypassing L1, {best.threads} threads x {best.unroll} x 16 bytes"
        )
        if arrays > 1:
            load.method += ", bytes read plus bytes written"
        return load

    def _kernel(self, block: Block) -> CudaKernel:
        macros = {"INPUTS": self.inputs, "OUTPUTS": self.outputs, "SUMS": _READ_SUMS}
        macros |= {"UNROLL": block.unroll, "LEAD_BYTES": block.lead_bytes}
        return CudaKernel(self.name, "stream.cu", block.threads, macros)

    def _use_block(self, load: KernelLoad, block: Block) -> None:
        load.use(self._kernel(block))
        load.blocks = load.job.count // block.vectors
        if block.small_l1:
            load.device.split_l1(load.function, shared_percent=100)

    def _fastest(self, load: KernelLoad) -> Block:
        trials = []
        # The first launches after an allocation are slow, so each block is tried twice and the
        # likeliest comes last.
        for block in self.blocks[::-1] * 2:
            self._use_block(load, block)
            trials += [(sample.seconds, block) for sample in load.run(1, 2)]
        return min(trials)[1]


@dataclass(frozen=True)
class OnChip(LoadRecipe):
    """Every SM reads the same data, from its L1 or its shared memory."""

    name: str
    shared: bool = False
    threads: int = 256
    unroll: int = 16
    in_step: bool = False

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        macros = {
            "UNROLL": self.unroll,
            "SHARED_BYTES": _ON_CHIP_BYTES if self.shared else 0,
            "IN_STEP": int(self.in_step),
        }
        return (CudaKernel(self.name, "on_chip.cu", self.threads, macros),)

    def load(
        self, session: Session, size: int = _ON_CHIP_BYTES, blocks: int | None = None
    ) -> KernelLoad:
        load = KernelLoad(session, *self.kernels(session.gpu))
        load.blocks = blocks or load.blocks
        if not self.shared:
            load.device.split_l1(load.function, shared_percent=0)
        tile_bytes = 32 * self.unroll * VECTOR_BYTES
        load.give_input(size // tile_bytes, size)
        load.give_output(load.threads, 4)
        load.work = load.threads * self.unroll * VECTOR_BYTES
        load.method = f"16-byte loads from {size_text(size)} in each SM"
        return load


@dataclass(frozen=True)
class Chase(LoadRecipe):
    """The time of a load that needs the one before it. `level` is shared, l1, l2 or dram."""

    level: str
    unroll: int = 64

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        macros = {
            "UNROLL": self.unroll,
            "SHARED_BYTES": _ON_CHIP_BYTES if self.level == "shared" else 0,
            "CACHING": "ca" if self.level == "l1" else "cg",
        }
        return (CudaKernel(f"{self.level}_latency", "chase.cu", 1024, macros),)

    def load(self, session: Session, size: int | None = None) -> KernelLoad:
        size = size or self._size(session)
        load = KernelLoad(session, *self.kernels(session.gpu))
        if self.level != "shared":
            load.device.split_l1(load.function, shared_percent=0)
        load.blocks, load.timed_inside = 1, True
        load.give_input(size // _LINE_BYTES, size)
        load.give_output(1, 8)
        load.work = self.unroll
        load.method = f"one thread on a random chain of 128-byte lines in {size_text(size)}"
        return load

    def _size(self, session: Session) -> int:
        if self.level == "dram":
            return min(beyond_l2(session, wanted=8, least=4), 8 * l2_bytes(session))
        return l2_bytes(session) // 8 if self.level == "l2" else _ON_CHIP_BYTES
