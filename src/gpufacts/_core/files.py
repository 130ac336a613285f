"""Reading and writing whole files, with errors that a user can act on."""

import errno
import gzip
import io
import json
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpufacts._core.errors import InputError

StrPath = str | os.PathLike[str]

GZIP_MAGIC = b"\x1f\x8b"
# Pictures, pages and Prometheus files are written and never read.
_WRITE_ONLY_ENDINGS = (".png", ".svg", ".pdf", ".html", ".prom")
# How the JSON, CSV and text reports begin, for each command that reads a folder.
_REPORT_START = re.compile(
    rb"\W*(format\W+\d+\W+(healthy|verdict|name|mode|source|cuda\W+[\d.]+\W+nvcc)\W|"
    rb"machine\W+file\W+group\W+stands_out|name\W+rank\W+launches\W|"
    rb"name\W+shape\W+precision\W+category\W|[\d,]+ machines?, (at most )?[\d,]+ GPUs?: )"
)


def text_encoding(head: bytes) -> str:
    """Detect UTF-8, or the UTF-16 that PowerShell writes, from a file's first bytes."""
    return json.detect_encoding(head)


@contextmanager
def opened(path: StrPath) -> Iterator[io.BufferedReader]:
    """A file's bytes; `-` is standard input."""
    try:
        if path == "-":
            if sys.stdin is None:
                raise InputError("Cannot read standard input, which is closed. Name a file.")
            reader = _buffered(sys.stdin.buffer)
            try:
                yield reader
            finally:
                reader.detach()
        else:
            with open(path, "rb") as file:
                yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def unzipped(file: io.BufferedReader) -> io.BufferedReader:
    """The content of a gzipped file, or any other file as it is."""
    is_gzip = file.peek(2).startswith(GZIP_MAGIC)
    return _buffered(gzip.GzipFile(fileobj=file)) if is_gzip else file


def _buffered(stream: Any) -> io.BufferedReader:
    """The stream with a `peek`, by which the readers tell a format."""
    return io.BufferedReader(stream)


def read_text(path: StrPath, *, limit_mb: int) -> str:
    """Read a file's text, gzipped or not, and refuse more than `limit_mb`."""
    limit = limit_mb * 10**6
    with opened(path) as file:
        data = unzipped(file).read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit_mb} MB for this kind of file.")
    return data.decode(text_encoding(data), errors="replace")


def natural_order(name: str) -> str:
    """Make a sort key that puts node2 before node10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def write_atomically(path: StrPath, content: str | bytes | Iterable[str]) -> None:
    """Replace `path` whole or not at all, even with other writers on a shared file system."""
    pieces = [content] if isinstance(content, str | bytes) else content
    data = (p.encode(errors="replace") if isinstance(p, str) else p for p in pieces)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # Renaming over /dev/stdout or a pipe would replace it.
            Path(path).write_bytes(b"".join(data))
            return
        target = Path(os.path.realpath(path))
        _refuse_read_only(target)
        draft = target.with_name(f".gpufacts-{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                if target.exists():
                    # A private file stays private.
                    draft.chmod(target.stat().st_mode & 0o777)
                file.writelines(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def output_format(path: StrPath, formats: Sequence[str]) -> str:
    """The format that a file name asks for."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in formats:
        endings = ", ".join(f".{name}" for name in formats)
        raise InputError(f"Cannot tell the format of {path}. End the name with one of {endings}.")
    return suffix


def check_outputs(
    outputs: Iterable[StrPath | None], inputs: Iterable[object], formats: Sequence[str] = ()
) -> None:
    """Refuse an output that cannot be written or is also an input. Call it before any long work.

    `inputs` are the arguments as the user gave them: paths, "-", GPU names, FILE#2 or None. A
    folder stands for every file under it, except for the reports that gpufacts wrote there.
    """
    names = list(_input_files(inputs))
    folders = [name for name in names if isinstance(name, str) and os.path.isdir(name)]
    read = set(map(file_identity, names)) - {None}
    for path in filter(None, outputs):
        if formats:
            output_format(path, formats)
        if file_identity(path) in read or any(_is_input_in(folder, path) for folder in folders):
            raise InputError(f"{path} is an input, and would be overwritten. Choose another name.")
        try:
            os.stat(os.path.join(os.path.dirname(os.path.realpath(path)), "."))
            _refuse_read_only(Path(path))
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _input_files(inputs: Iterable[object]) -> Iterable[str | int]:
    for given in inputs:
        if isinstance(given, str | os.PathLike):
            name = os.fsdecode(given)
            # Descriptor 0 is standard input, and FILE#2 is one GPU of FILE.
            yield from (0 if name == "-" else name, name.rpartition("#")[0])


def _is_input_in(folder: str, path: StrPath) -> bool:
    identity = file_identity(path)
    if identity is None or is_report(path):
        return False
    # The folder may reach the file through a link, so the names alone do not settle it.
    files = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return identity in map(file_identity, files)


def is_report(path: StrPath) -> bool:
    """Whether a file is a report that gpufacts wrote, which a folder of inputs may also hold."""
    if os.fsdecode(path).lower().endswith(_WRITE_ONLY_ENDINGS):
        return True
    # A pipe can be read only once.
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(_REPORT_START.match(file.read(100)))
    return False


def file_identity(file: StrPath | int) -> tuple[int, int] | None:
    """What every name of one regular file shares, links included."""
    with suppress(OSError, ValueError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _refuse_read_only(path: Path) -> None:
    # A rename needs only the folder's permission, and would replace a protected file.
    if path.is_file() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "the file is read-only")
