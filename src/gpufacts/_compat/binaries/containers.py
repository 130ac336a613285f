"""The binaries in a wheel or a folder."""

import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import IO

from gpufacts._compat.binaries.code_file import BINARY_MAGICS, read_code_file
from gpufacts._compat.binaries.sections import DamagedError, Window
from gpufacts._compat.code import CUDA_SOURCE_ENDINGS, CodeFile, wheel_platform
from gpufacts._core.errors import InputError
from gpufacts._render.text import some_of

MAX_NESTING = 3
MAX_FILES = 500_000
# A zip may unpack to this much, or to _MAX_RATIO times its own size, but never past MAX_UNPACKED.
ALWAYS_UNPACKED_BYTES = 10**9
_MAX_RATIO = 50
_MAX_UNPACKED_BYTES = 50 * 10**9

_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_ENDINGS = (".whl", ".zip", ".jar", ".egg", ".nupkg")
# These are most of a large package, and are not worth opening.
_SOURCE_ENDINGS = (".py", ".pyc", ".pyi", ".h", ".hpp", ".inl", ".cpp", ".cmake")
# A file with such a name is meant to be loaded, so it has to be there and be readable.
BINARY_NAME = re.compile(r"\.(?:so(?:\.\d+)*|dll|pyd|cubin|fatbin|ptx|whl|egg)$", re.IGNORECASE)
# Such a name may also be on a macOS library, a linker script, or a link that a zip kept as text.
_NO_GPU_BINARY = re.compile(
    rb"[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe|\s*(/\*|INPUT|GROUP|OUTPUT_FORMAT)"
    rb"|[\w./+-]+\.so[.\d]*\s*\Z"
)
_UNREAD_ARCHIVES = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_UNREAD_ENDINGS = (".tar", ".conda", ".deb", ".rpm")
_UNREAD_FILES = {
    b"!<thin>\n": "a thin archive, which only points to its objects. Give their folder instead",
    b"\xed\x43\x4e\x7f": "LTO IR, which no driver loads. Link it first, with nvcc -dlto",
}
_HEAD_BYTES = 128
_IN_MEMORY_BYTES = 8 << 20
_COPY_BYTES = 1 << 20


class Scanner:
    """Reads binaries, each only once, and leaves out those that match a pattern.

    It also returns a file with no modules for each wheel, CUDA source file and unreadable binary.
    """

    def __init__(
        self, ignore: Sequence[str] = (), progress: Callable[[str], None] | None = None
    ) -> None:
        # These are the names that each pattern has matched.
        self.ignored: dict[str, dict[str, None]] = {pattern: {} for pattern in ignore}
        self._progress = progress
        self._seen: set[str] = set()

    def read_path(self, path: Path) -> list[CodeFile]:
        """The binaries in a file, a zip or a folder."""
        if path.is_dir():
            members = ((name, path / name) for name in files_below(path))
            return [file for member in members for file in self.read_member(*member)]
        if not path.is_file():
            raise InputError(
                f"{path} is not a regular file. Save its content to one, and give that."
            )
        if self.ignores(path.name):
            return []
        with _open(path) as file:
            head = file.read(_HEAD_BYTES)
            if head.startswith(_UNREAD_ARCHIVES) or path.name.lower().endswith(_UNREAD_ENDINGS):
                raise InputError(
                    f"{path} is an archive, but not a zip. Unpack it, and give the folder."
                )
            for magic, what in _UNREAD_FILES.items():
                if head.startswith(magic):
                    raise InputError(f"{path} is {what}.")
            return list(_FileReader(self).read(file, path.name, depth=0, prefix=""))

    def read_member(self, name: str, path: Path) -> list[CodeFile]:
        """The binaries in one file of a folder or a package, which may be of any kind."""
        if name.endswith(CUDA_SOURCE_ENDINGS):
            return [_named(name)]
        if name.endswith(_SOURCE_ENDINGS):
            return []
        try:
            return self._read_member(name, path)
        except InputError as error:
            # One damaged file must not hide the rest.
            return [] if self.ignores(name) else [replace(_named(name), error=str(error))]

    def _read_member(self, name: str, path: Path) -> list[CodeFile]:
        if not os.path.isfile(path):
            if BINARY_NAME.search(name) and not os.path.isdir(path):
                raise InputError(f"{name} is missing.")
            return []
        # A library usually has two links beside it.
        if (real := os.path.realpath(path)) in self._seen:
            return []
        self._seen.add(real)
        with _open(path) as file:
            if not _may_hold_code(name, file.read(_HEAD_BYTES)) or self.ignores(name):
                return []
            return list(_FileReader(self).read(file, name, depth=0, prefix=f"{name}/"))

    def ignores(self, name: str) -> bool:
        """Whether a pattern matches the file's path, its name, or any of its folders."""
        return self._matches(name, lambda glob: fnmatch(f"/{name}/", f"*/{glob.strip('/')}/*"))

    def ignores_package(self, name: str) -> bool:
        def normal(text: str) -> str:
            return re.sub("[-_]", "-", text.lower())

        return self._matches(name, lambda glob: fnmatch(normal(name), normal(glob)))

    def ignored_any(self, matches: Callable[[str], bool]) -> bool:
        return any(matches(name) for names in self.ignored.values() for name in names)

    def notes(self) -> list[str]:
        """What each pattern has left out."""
        return [
            f"Ignored by {glob}: {some_of(names)}."
            if names
            else f"Nothing matches {glob}, so it ignores nothing."
            for glob, names in self.ignored.items()
        ]

    def announce(self, name: str) -> None:
        if self._progress:
            self._progress(f"Reading {name}")

    def _matches(self, name: str, matches: Callable[[str], bool]) -> bool:
        globs = list(filter(matches, self.ignored))
        for glob in globs:
            self.ignored[glob][name] = None
        return bool(globs)


def files_below(folder: Path, skip: Callable[[str, str], bool] | None = None) -> Iterator[str]:
    """The paths of a folder's files, within it. `skip` gets each subfolder's parent and name."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    count = 0
    top = os.path.join(folder, "")
    for parent, folders, names in os.walk(top, onerror=refuse):
        folders[:] = sorted(name for name in folders if not (skip and skip(parent, name)))
        count += len(names)
        if count > MAX_FILES:
            raise InputError(
                f"{folder} is over the limit of {MAX_FILES:,} files. Give a subfolder."
            )
        prefix = os.path.join(parent, "").removeprefix(top).replace(os.sep, "/")
        yield from (prefix + name for name in sorted(names))


def _open(path: Path) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _may_hold_code(name: str, head: bytes) -> bool:
    if head.startswith(_ZIP_MAGICS):
        return name.lower().endswith(_ZIP_ENDINGS)
    if head.startswith(BINARY_MAGICS) or name.lower().endswith(".ptx"):
        return True
    return bool(BINARY_NAME.search(name)) and not _NO_GPU_BINARY.match(head)


def _named(name: str) -> CodeFile:
    return CodeFile(name=name, kind="loose", modules=())


class _FileReader:
    """Reads one file and the zips within it, all under one limit on unpacked bytes."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._limit = 0
        self._unpacked = 0
        self._members = 0

    def read(self, file: IO[bytes], name: str, *, depth: int, prefix: str) -> Iterator[CodeFile]:
        self._scanner.announce(name)
        window = Window(file, 0, file.seek(0, os.SEEK_END))
        if window.read(0, 4) in _ZIP_MAGICS:
            by_ratio = min(window.size * _MAX_RATIO, _MAX_UNPACKED_BYTES)
            self._limit = self._limit or max(by_ratio, ALWAYS_UNPACKED_BYTES)
            yield from _with_wheel_platform(name, [*self._read_zip(file, name, depth + 1, prefix)])
            yield _named(name)
            return
        try:
            code = read_code_file(window, name)
        except DamagedError as error:
            raise _damaged(name, error) from error
        except (InputError, OSError) as error:
            raise InputError(f"Cannot read {name}: {error}.") from error
        head = window.read(0, _HEAD_BYTES)
        if BINARY_NAME.search(name) and not (code.modules or head.startswith(BINARY_MAGICS)):
            raise _damaged(
                name, "its content does not match its file extension" if head else "it is empty"
            )
        yield code

    def _read_zip(self, file: IO[bytes], name: str, depth: int, prefix: str) -> Iterator[CodeFile]:
        if depth > MAX_NESTING:
            raise InputError(
                f"{name} has zips nested more than {MAX_NESTING} deep, which is the limit."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                sources = (m for m in archive.namelist() if m.endswith(CUDA_SOURCE_ENDINGS))
                yield from (_named(prefix + source) for source in sources)
                for member in self._wanted(archive, name, prefix):
                    # The copy has no name, so a member's path never reaches the file system.
                    with (
                        archive.open(member) as packed,
                        tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as copy,
                    ):
                        shutil.copyfileobj(packed, copy, _COPY_BYTES)
                        inner = prefix + member.filename
                        # Before Python 3.11 only the file inside says that it is seekable.
                        yield from self.read(copy._file, inner, depth=depth, prefix=f"{inner}/")
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
            raise _damaged(name, f"it is not a readable zip ({error})") from error
        except OSError as error:
            raise InputError(
                f"Cannot unpack {name}: {error}. If the temporary folder is full, set TMPDIR."
            ) from error

    def _wanted(self, archive: zipfile.ZipFile, name: str, prefix: str) -> list[zipfile.ZipInfo]:
        """The members to unpack, once they are known to be within the limits."""
        self._members += len(archive.infolist())
        if self._members > MAX_FILES:
            raise InputError(f"{name} is over the limit of {MAX_FILES:,} files.")
        wanted = []
        for member in archive.infolist():
            if member.filename.endswith(("/", *_SOURCE_ENDINGS, *CUDA_SOURCE_ENDINGS)):
                continue
            # zipfile bounds the output of no other method.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(
                    f"{name} is not compressed with deflate. Unpack it, and give the folder."
                )
            with archive.open(member) as packed:
                is_binary = _may_hold_code(member.filename, packed.read(_HEAD_BYTES))
            if is_binary and not self._scanner.ignores(prefix + member.filename):
                wanted.append(member)
        self._unpacked += sum(member.file_size for member in wanted)
        if self._unpacked > self._limit:
            raise InputError(
                f"{name} would unpack to over {self._limit // 10**6:,} MB, the limit for a zip of "
                "its size. If you trust it, unpack it and give the folder."
            )
        return wanted


def _with_wheel_platform(zip_name: str, files: list[CodeFile]) -> list[CodeFile]:
    """Cubins and PTX suit any host, but pip installs their wheel only on the one that it names."""
    platform = wheel_platform(zip_name)
    if platform is None or any(file.platform and file.distinct_modules for file in files):
        return files
    return [replace(file, platform=file.platform or platform) for file in files]


def _damaged(name: str, why: object) -> InputError:
    return InputError(f"{name} is damaged: {why}. Download or build it again.")
