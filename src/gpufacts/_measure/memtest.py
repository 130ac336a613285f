"""The memory test: write patterns over nearly all the free memory, and read them back."""

import ctypes
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement, MemoryTest, WrongWord
from gpufacts._measure.compiler import CudaKernel, FailedError, SkippedError
from gpufacts._measure.families import HEALTHY, Judgement
from gpufacts._measure.limits import is_integrated
from gpufacts._measure.memory import GIB, MIB, VECTOR_BYTES, l2_bytes
from gpufacts._measure.recipe import Recipe
from gpufacts._measure.session import Session
from gpufacts._measure.telemetry import BUSY_PERCENT
from gpufacts._measure.timing import Effort
from gpufacts._render.text import pluralize, size_text

# These are shares of the free memory. What is left keeps the driver and a desktop going.
_WANTED_SHARE, _LEAST_SHARE = 0.96, 0.95
# Windows refuses or pages out allocations well before the free memory is used up.
_WANTED_SHARE_IF_PAGED = 0.75
# An integrated GPU's memory is the system's, which can freeze when it runs out. The test leaves
# the larger of this size and this share of all the memory.
_RESERVE_BYTES, _RESERVE_SHARE = 2 * GIB, 0.1
_PAGED = "Windows and WSL can page GPU memory, so system memory may have been tested in its place"
# This is a share of all the memory. DCGM's memory test asks for the same.
_LEAST_SHARE_OF_ALL = 0.75
# With less than this many times L2, too much of what is read back would come from the cache.
_LEAST_TIMES_L2 = 4
# The driver hands out memory in pages of the smaller size.
_LARGEST_CHUNK, _SMALLEST_CHUNK = GIB, 2 * MIB
_MOST_PLACES = 16

_THREADS, _UNROLL, _LOG_ENTRIES = 256, 4, 1024
_KERNEL = CudaKernel(
    "memtest", "memtest.cu", _THREADS, {"UNROLL": _UNROLL, "LOG_ENTRIES": _LOG_ENTRIES}
)
_TILE_BYTES = _THREADS * _UNROLL * VECTOR_BYTES
# The error log is a count, then the offset and the expected and found value of each wrong word.
_COUNT, _ENTRY = struct.Struct("Q"), struct.Struct("3Q")
_LOG_BYTES = _COUNT.size + _LOG_ENTRIES * _ENTRY.size
_WORD_BYTES = 8
_ADDRESS, _WALKING_BIT, _RANDOM = range(3)


class _Chunk(ctypes.Structure):
    """The kernels' one argument: see kernels/memtest.cu."""

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("memory", "log", "offset", "invert")),
        *((name, ctypes.c_uint32) for name in ("pattern", "step")),
    )


class _Pass(NamedTuple):
    name: str
    pattern: int
    step: int
    inverted: bool


# Each pattern is followed by its complement, so that every bit holds both values.
_PASSES = tuple(
    _Pass(name, pattern, step, inverted)
    for names, pattern, steps in (
        (("address", "address"), _ADDRESS, 1),
        (("random", "random"), _RANDOM, 4),
        (("walking one", "walking zero"), _WALKING_BIT, 32),
    )
    for step in range(steps)
    for inverted, name in zip((False, True), names, strict=True)
)


class _Memory:
    """As much of the free memory of a GPU as can safely be taken, in chunks."""

    def __init__(self, session: Session) -> None:
        self._device = device = session.device
        module = device.load(session.image(_KERNEL))
        self._write, self._check = (
            device.function(module, f"{_KERNEL.name}_{role}") for role in ("write", "check")
        )
        self._log = device.allocate(_LOG_BYTES)
        self.free_bytes, self.size = device.free_bytes(), 0
        # Each is an address and a size.
        self._chunks: list[tuple[int, int]] = []
        wanted = _wanted_bytes(session, self.free_bytes)
        size = _LARGEST_CHUNK
        while size >= _SMALLEST_CHUNK and self.size < wanted:
            # The chunks shrink towards the end, and where the free memory is fragmented.
            if size > _SMALLEST_CHUNK and self.size + size > wanted:
                size //= 2
                continue
            try:
                self._chunks.append((device.allocate(size), size))
                self.size += size
            except SkippedError:
                size //= 2

    def write(self, test: _Pass) -> None:
        self._launch(self._write, test)

    def check(self, test: _Pass) -> tuple[int, list[WrongWord]]:
        """How many words are wrong, and as many of them as the log holds."""
        self._device.clear(self._log, _COUNT.size)
        self._launch(self._check, test)
        log = self._device.read(self._log, _LOG_BYTES)
        (count,) = _COUNT.unpack_from(log)
        entries = _ENTRY.iter_unpack(log[_COUNT.size : _COUNT.size + count * _ENTRY.size])
        return count, [
            WrongWord(
                offset=offset, pattern=test.name, expected=f"{wanted:#018x}", found=f"{got:#018x}"
            )
            for offset, wanted, got in entries
        ]

    def check_with_planted_word(self, test: _Pass) -> tuple[int, list[WrongWord]]:
        """Zero the very last word, and require `check` to find it. Return the other wrong words."""
        address, size = self._chunks[-1]
        self._device.clear(address + size - _WORD_BYTES, _WORD_BYTES)
        count, words = self.check(test)
        others = [word for word in words if word.offset != self.size - _WORD_BYTES]
        # A log that overflowed may have had no room for it.
        if count == len(others):
            raise FailedError("the test's self-check did not find a wrong word that it had planted")
        return count - 1, others

    def _launch(self, function: object, test: _Pass) -> None:
        invert = 2**64 - 1 if test.inverted else 0
        chunk = _Chunk(log=self._log, invert=invert, pattern=test.pattern, step=test.step)
        for address, size in self._chunks:
            chunk.memory = address
            self._device.launch(function, (size // _TILE_BYTES, 1), _THREADS, chunk)
            chunk.offset += size


@dataclass(frozen=True)
class Memtest(Recipe):
    """All the memory is written before any is read, so that the words come back from DRAM."""

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        return (_KERNEL,)

    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        start, ecc_before = time.monotonic(), session.telemetry.ecc_errors()
        memory = _take_memory(session)
        report, error = _run_passes(memory, progress)
        corrected, uncorrected = (
            None if before is None or after is None else after - before
            for before, after in zip(ecc_before, session.telemetry.ecc_errors(), strict=True)
        )
        report = replace(report, corrected_ecc_errors=corrected, uncorrected_ecc_errors=uncorrected)
        judgement = _judgement(report, error, session)
        return Measurement(
            value=None if judgement.verdict == "failed" else memory.size / GIB,
            unit=unit,
            verdict=judgement.verdict,
            reason=judgement.reason,
            method="address, random and walking-bit patterns, each with its complement",
            duration_s=time.monotonic() - start,
            memory_test=report,
        )


def _take_memory(session: Session) -> _Memory:
    if sign := _sign_of_a_job(session):
        raise SkippedError(
            f"{sign}; the test could starve a job of memory, so it needs an idle GPU"
        )
    try:
        memory = _Memory(session)
    except FailedError as error:
        if session.telemetry.memory_may_be_paged:
            raise SkippedError(f"Windows did not provide the memory: {error}") from error
        raise
    if memory.size < (least := _LEAST_TIMES_L2 * l2_bytes(session)):
        reason = f"needs {size_text(least)} of free memory, to exceed the L2 cache"
        if reserve := _reserve_bytes(session.gpu):
            reason += f", beyond the {size_text(reserve)} that it leaves to the system"
        raise SkippedError(reason)
    return memory


def _sign_of_a_job(session: Session) -> str | None:
    """A container, Windows or a Jetson can hide other processes, so load and memory count too."""
    gpu, telemetry = session.gpu, session.telemetry
    if others := telemetry.other_processes():
        return f"the GPU is in use by {others} other process{'es' if others > 1 else ''}"
    if (busy := telemetry.busy_percent or 0) >= BUSY_PERCENT:
        return f"the GPU was {busy:.0f}% busy"
    # On an integrated GPU, CUDA counts the file cache as used, and the system's figure does not.
    free = gpu.memory_free_bytes if is_integrated(gpu) else session.device.free_bytes()
    if free and gpu.memory_bytes and free < gpu.memory_bytes * _LEAST_SHARE_OF_ALL:
        return f"only {size_text(free)} of {size_text(gpu.memory_bytes)} is free"
    return None


def _reserve_bytes(gpu: Gpu) -> float:
    return (
        max(_RESERVE_BYTES, (gpu.memory_bytes or 0) * _RESERVE_SHARE) if is_integrated(gpu) else 0
    )


def _wanted_bytes(session: Session, free_bytes: int) -> float:
    share = _WANTED_SHARE_IF_PAGED if session.telemetry.memory_may_be_paged else _WANTED_SHARE
    return min(free_bytes * share, free_bytes - _reserve_bytes(session.gpu))


def _run_passes(
    memory: _Memory, progress: Callable[[str], None]
) -> tuple[MemoryTest, FailedError | None]:
    """What was found, and the error that ended the test early, as uncorrectable ECC does."""
    places: dict[int, WrongWord] = {}
    passes = wrong_reads = 0
    log_is_full, error = False, None
    try:
        for test in _PASSES:
            progress(f"pass {passes + 1} of {len(_PASSES)}")
            memory.write(test)
            # The first pass shows that the test can fail. The others cover the planted word.
            count, words = memory.check(test) if passes else memory.check_with_planted_word(test)
            passes, wrong_reads = passes + 1, wrong_reads + count
            for word in words:
                places.setdefault(word.offset, word)
            if log_is_full := count >= _LOG_ENTRIES:
                break
    except FailedError as failure:
        error = failure
    report = MemoryTest(
        tested_bytes=memory.size,
        free_bytes=memory.free_bytes,
        passes=passes,
        wrong_words=None if log_is_full else len(places),
        wrong_reads=wrong_reads,
        places=tuple(places[offset] for offset in sorted(places)[:_MOST_PLACES]),
    )
    return report, error


def _judgement(report: MemoryTest, error: FailedError | None, session: Session) -> Judgement:
    gpu, is_paged = session.gpu, session.telemetry.memory_may_be_paged
    faults = []
    if report.wrong_reads:
        words = pluralize(report.wrong_words or _LOG_ENTRIES, "wrong word")
        faults.append(words if report.wrong_words else f"at least {words}")
    if report.uncorrected_ecc_errors:
        faults.append(pluralize(report.uncorrected_ecc_errors, "uncorrected ECC error"))
    # Under paging, a CUDA error alone may only mean that Windows took the memory back.
    if error and (faults or not is_paged):
        faults.append(str(error))
    if faults:
        return Judgement("failed", "; ".join(faults))
    if report.corrected_ecc_errors:
        errors = pluralize(report.corrected_ecc_errors, "error")
        return Judgement("inconclusive", f"every word was right, but ECC corrected {errors}")
    if is_paged:
        outcome = f"the test ended early ({error})" if error else "every word was right"
        return Judgement("inconclusive", f"{outcome}; {_PAGED}")
    reserve = _reserve_bytes(gpu)
    if report.tested_bytes < (report.free_bytes - reserve) * _LEAST_SHARE:
        reason = f"less than {_LEAST_SHARE:.0%} of the free memory could be allocated"
        return Judgement("inconclusive", reason)
    if gpu.memory_bytes and report.tested_bytes < gpu.memory_bytes * _LEAST_SHARE_OF_ALL:
        reason = (
            f"only {size_text(report.tested_bytes)} of {size_text(gpu.memory_bytes)} was tested"
        )
        why = (
            f"the GPU shares its memory with the system, so the test leaves {size_text(reserve)} "
            "free and does not touch what programs and the file cache hold"
            if reserve
            else "stop the programs that hold the rest"
        )
        return Judgement("inconclusive", f"{reason}; {why}")
    return HEALTHY
