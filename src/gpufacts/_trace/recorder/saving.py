"""Adds the recorded facts to PyTorch's trace, and writes it where nothing is overwritten."""

import gzip
import io
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from gpufacts._core.errors import GpuFactsError, InputError
from gpufacts._core.files import write_atomically
from gpufacts._trace.operators.kernel_source import kernel_parameters
from gpufacts._trace.reading.files import trace_files
from gpufacts._trace.reading.recording import KEY, RecordedFacts
from gpufacts._trace.recorder.ranks import Ranks

_KERNEL_FILE = re.compile(rb'"kernel_file": ?("(?:[^"\\]|\\.)+")')
_KERNEL = re.compile(rb'"cat": ?"kernel"')
# The job waits while the file is compressed, so speed matters more than size.
_COMPRESSION_LEVEL = 1


class SavedTrace(NamedTuple):
    path: Path
    has_kernels: bool


def first_free_run(folder: Path, ranks: Ranks) -> int:
    """Number this run. `gpufacts trace` reads one run from a folder, so each needs its own."""
    if not ranks.can_agree:
        # The traces there may be this run's, from faster ranks.
        return 1
    return next(run for run in count(1) if not _holds_a_trace(_run_folder(folder, run)))


def save_trace(
    export: Callable[[str], None],
    folder: Path,
    run: int,
    rank: int,
    untraced_steps_s: tuple[float, ...],
) -> SavedTrace:
    """Write the trace that `export` gives, into the folder of this run or else of a later one."""
    try:
        trace = _exported(export)
        facts = RecordedFacts(
            untraced_steps_s=untraced_steps_s, kernel_parameters=_inductor_parameters(trace)
        )
        content = _compressed(trace, facts)
        path = _claim(folder, run, f"rank{rank}.json.gz")
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or folder}: {error.strerror}.") from error
    try:
        write_atomically(path, content)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return SavedTrace(path, has_kernels=bool(_KERNEL.search(trace)))


def _run_folder(folder: Path, run: int) -> Path:
    return folder if run == 1 else folder / f"run{run}"


def _holds_a_trace(folder: Path) -> bool:
    # Thousands of ranks ask at once, so the usual case must not open every file.
    if any(folder.glob("rank*.json.gz")):
        return True
    with suppress(InputError):
        return folder.is_dir() and bool(trace_files([folder]).traces)
    return False


def _claim(folder: Path, run: int, name: str) -> Path:
    """Create an empty file, which fails if another job has taken the name since the run began."""
    while True:
        path = _run_folder(folder, run) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path
        run += 1


def _exported(export: Callable[[str], None]) -> bytes:
    """PyTorch's exporter does not raise on a full disk. It leaves no file, or part of one."""
    with tempfile.TemporaryDirectory(prefix="gpufacts-") as scratch:
        path = Path(scratch, "trace.json")
        export(str(path))
        trace = path.read_bytes() if path.exists() else b""
    if not _is_whole(trace):
        raise GpuFactsError(
            f"PyTorch could not write all of it to {tempfile.gettempdir()}, which may be full. "
            "Set TMPDIR to a folder with more room."
        )
    return trace


def _is_whole(trace: bytes) -> bool:
    try:
        msgspec.json.decode(trace, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        # A name that PyTorch failed to escape can be corrected, and `trace` says how.
        return "truncated" not in str(error) and trace[-100:].rstrip().endswith(b"}")
    return True


def _inductor_parameters(trace: bytes) -> dict[str, tuple[str, ...]]:
    found = {}
    for quoted in sorted(set(_KERNEL_FILE.findall(trace))):
        with suppress(ValueError, msgspec.DecodeError):
            file = msgspec.json.decode(quoted, type=str)
            if parameters := kernel_parameters(file):
                found[file] = parameters
    return found


def _compressed(trace: bytes, facts: RecordedFacts) -> bytes:
    """The facts go last, since tools recognize a trace by the keys at its start."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=_COMPRESSION_LEVEL) as file:
        file.write(memoryview(trace)[: trace.rindex(b"}")])
        file.write(b',\n"%s": %s\n}\n' % (KEY.encode(), msgspec.json.encode(facts)))
    return packed.getvalue()
