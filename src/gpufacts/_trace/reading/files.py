"""Finds and opens the files of a run, and names those that are skipped."""

import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._core.files import (
    GZIP_MAGIC,
    StrPath,
    file_identity,
    is_report,
    natural_order,
    opened,
    text_encoding,
    unzipped,
)
from gpufacts._profiles.text.source import Progress
from gpufacts._render.text import pluralize, some_of

_FILES_NAMED = 3

MAX_UNPACKED_GB = 4
HOW_TO_RECORD = (
    'To record one, loop over `gpufacts.record(loader, "traces/")` in your training script, or '
    "export a run of torch.profiler that has record_shapes on."
)

# A trace's header is far shorter than this, and all the rest is events.
_MOST_MB_WITHOUT_EVENTS = 16
# Even the shortest event has more bytes than this for each object in it.
_LEAST_OBJECT_BYTES = 16
# Parts of a trace pack differently, so its first part gives its size only to within this factor.
_PACKING_SPREAD = 3
# Reading takes about this many times the unpacked size in memory.
_MEMORY_PER_BYTE = 2
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_RECORD_LESS = "Record fewer steps, or leave with_stack off."
_HEAD_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 22
# Adding 16 tells zlib to expect a gzip header.
_GZIP_WINDOW_BITS = zlib.MAX_WBITS + 16
_SQLITE = b"SQLite format 3\0"
_PYTORCH = re.compile(r'\s*[{\[].*?"(traceEvents|schemaVersion|deviceProperties|ph)"\s*:', re.S)
_TRACE_ENDINGS = (".json", ".gz", ".sqlite", ".sqlite3", ".db")


@dataclass(frozen=True, kw_only=True, slots=True)
class SkippedInput:
    """The parts of a run that were missing, or were read and left out."""

    # How many ranks have no trace, going by the world size, the process groups and rank numbers.
    missing_ranks: int = 0
    # Files in a folder that are named like traces, but hold something else.
    other_files: tuple[str, ...] = ()
    # Traces with no GPU kernel.
    files_without_kernels: tuple[str, ...] = ()
    # How many events have a missing or impossible time.
    damaged_events: int = 0
    # How many kernels were launched, but were not recorded although later ones were.
    lost_kernels: int = 0
    # How many kernels ran on a GPU that did next to nothing else, and so is not taken for a rank.
    stray_kernels: int = 0


def skipped_notes(skipped: SkippedInput) -> Iterator[str]:
    if skipped.missing_ranks:
        yield f"There is no trace of {pluralize(skipped.missing_ranks, 'other rank')} of this run."
    if files := skipped.other_files:
        names = some_of(files, _FILES_NAMED)
        yield f"Left out {pluralize(len(files), 'file')} with no trace: {names}."
    if files := skipped.files_without_kernels:
        yield f"Left out {pluralize(len(files), 'file')} with no GPU kernel, such as {files[0]}."
    if skipped.damaged_events:
        yield f"Left out {pluralize(skipped.damaged_events, 'event')} with no valid time."
    if skipped.lost_kernels:
        yield (
            f"The profiler lost {pluralize(skipped.lost_kernels, 'kernel')} whose launch it "
            "recorded, so the GPU was busier than the trace shows."
        )
    if skipped.stray_kernels:
        yield (
            f"Left out {pluralize(skipped.stray_kernels, 'stray kernel')} on another GPU, which "
            "was otherwise idle. A tensor may have been made before torch.cuda.set_device "
            "was called."
        )


class TraceFiles(NamedTuple):
    traces: list[str]
    # Files in a folder that are named like traces, but are intact and hold something else.
    others: list[str]


def trace_format(path: StrPath) -> Literal["pytorch", "nsys"] | None:
    """Which profiler wrote a regular file, if either did."""
    head = _head(path)
    if head.startswith(_SQLITE):
        return "nsys"
    return "pytorch" if _looks_like_pytorch(head) else None


def trace_files(paths: Iterable[StrPath]) -> TraceFiles:
    """Each file once, with a folder standing for the traces in it."""
    by_real_path: dict[str, str] = {}
    others = []
    for path in map(os.fsdecode, paths):
        found = _in_folder(path) if os.path.isdir(path) else TraceFiles([path], [])
        others += found.others
        for file in found.traces:
            by_real_path.setdefault(os.path.realpath(file), file)
    if not by_real_path:
        raise InputError(f"Give at least one trace. {HOW_TO_RECORD}")
    return TraceFiles(list(by_real_path.values()), others)


def unpacked(path: str, progress: Progress | None) -> bytes | bytearray:
    """The UTF-8 JSON of a PyTorch trace, gzipped or not. `-` is standard input."""
    data, encoding, without_events = bytearray(), "utf-8", 0
    size = os.path.getsize(path) if os.path.isfile(path) else 0
    memory = _container_memory()
    with opened(path) as file:
        stream = unzipped(file)
        while chunk := stream.read(_CHUNK_BYTES):
            if not data:
                if not _looks_like_pytorch(chunk[:_HEAD_BYTES]):
                    raise _not_a_trace(path, chunk)
                encoding = text_encoding(chunk)
            data += chunk
            without_events += 0 if _holds_events(chunk, encoding) else len(chunk)
            if without_events > _MOST_MB_WITHOUT_EVENTS * 10**6:
                raise InputError(
                    f"{path} is damaged, or is not a trace: over {_MOST_MB_WITHOUT_EVENTS} MB of "
                    "it holds no profiler events. Copy or record it again."
                )
            likely_size = size and len(data) * size // file.tell()
            least_size = max(size, len(data), likely_size // _PACKING_SPREAD)
            if least_size > MAX_UNPACKED_GB * 10**9:
                raise InputError(
                    f"{path} is over the limit of {MAX_UNPACKED_GB} GB, unpacked. {_RECORD_LESS}"
                )
            if memory and least_size > memory / _MEMORY_PER_BYTE:
                raise too_large_for_memory(path)
            if progress:
                progress(f"Reading {path}: {len(data) / 1e6:,.0f} MB")
    if not data:
        raise InputError(f"{path} is empty. {HOW_TO_RECORD}")
    return data if encoding == "utf-8" else data.decode(encoding, errors="replace").encode()


def too_large_for_memory(path: str) -> InputError:
    return InputError(
        f"{path} does not fit in the memory that this process may use. Reading takes about "
        f"{_MEMORY_PER_BYTE} times its unpacked size. {_RECORD_LESS}"
    )


def _container_memory() -> int | None:
    """Past a container's limit a process is killed, and gets no MemoryError to report."""
    for file in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            return int(Path(file).read_bytes())
    return None


def _holds_events(chunk: bytes, encoding: str) -> bool:
    if not encoding.startswith("utf-8"):
        chunk = chunk.replace(b"\0", b"")
    # Counting in a sample costs nothing beside the parsing.
    sample = chunk[-_HEAD_BYTES:]
    return b'"ts"' in chunk and sample.count(b"{") * _LEAST_OBJECT_BYTES < len(sample)


def _head(path: StrPath) -> bytes:
    """The start of a file, unpacked. It is empty if that cannot be read."""
    # Looking into a pipe would use up what it holds.
    if os.path.isfile(path):
        with suppress(OSError, zlib.error), open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
            if not head.startswith(GZIP_MAGIC):
                return head
            head = zlib.decompressobj(wbits=_GZIP_WINDOW_BITS).decompress(head, _HEAD_BYTES)
            # SQLite reads only plain files.
            return b"" if head.startswith(_SQLITE) else head
    return b""


def _looks_like_pytorch(head: bytes) -> bool:
    return bool(_PYTORCH.match(head.decode(text_encoding(head), errors="replace")))


def _in_folder(folder: str) -> TraceFiles:
    try:
        names = sorted(os.listdir(folder), key=natural_order)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
    found = TraceFiles([], [])
    # In `trace DIR --json > DIR/report.json`, the shell has already made an empty file.
    standard_output = file_identity(1)
    for name in names:
        file = os.path.join(folder, name)
        # macOS puts a ._ file of attributes beside each one that it copies.
        if not name.lower().endswith(_TRACE_ENDINGS) or name.startswith("._"):
            continue
        if is_report(file) or (standard_output and file_identity(file) == standard_output):
            continue
        # A damaged file may be the straggler's. Reading it gives the reason for refusing it.
        may_be_trace = trace_format(file) or not _is_something_else(file)
        (found.traces if may_be_trace else found.others).append(file)
    if not found.traces:
        raise InputError(f"{folder} holds no trace. {HOW_TO_RECORD}")
    return found


def _is_something_else(file: str) -> bool:
    """Whether a file that does not start as a trace does is intact, as a config.json is."""
    if os.path.exists(file) and not os.path.isfile(file):
        return True
    head, name = _head(file), file.lower().removesuffix(".gz")
    if not name.endswith(".json"):
        return bool(head.strip(b"\0")) and not name.endswith((".sqlite", ".sqlite3"))
    text = head.decode(text_encoding(head), errors="replace").lstrip()
    if len(head) == _HEAD_BYTES:
        return text.startswith(("{", "[")) and "\0" not in text
    with suppress(ValueError, RecursionError):
        # This reads only the first value, and so also accepts JSON Lines.
        json.JSONDecoder().raw_decode(text)
        return True
    return False


def _not_a_trace(path: str, head: bytes) -> InputError:
    if path.endswith((".nsys-rep", ".qdrep")):
        return InputError(
            f"{path} is an Nsight Systems report, which only NVIDIA's tools read. Give its "
            f"export: nsys export --type sqlite {path}"
        )
    if head.startswith(_SQLITE):
        return InputError(f"{path} is an SQLite database, which must be a plain file. Unpack it.")
    if path.lower().endswith(_TRACE_ENDINGS) and not _is_something_else(path):
        return InputError(f"{path} is truncated or damaged at its start. Copy or record it again.")
    return InputError(
        f"{path} is neither a PyTorch profiler trace nor an Nsight Systems SQLite export. "
        f"{HOW_TO_RECORD} For a profile from Nsight Compute, use `gpufacts roofline`."
    )
