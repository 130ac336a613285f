"""The packages installed in a Python or conda environment, and their files. Nothing is imported."""

import csv
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._core.files import read_text
from gpufacts._core.version import Version

_SITE_FOLDERS = ("lib*/python*/site-packages", "lib/site-packages", "Lib/site-packages")
# A process can load these, and run a file with no ending. It never loads a static library.
_LOADABLE = re.compile(r"(\.so(\.[\w.]+)?|\.(dll|pyd|exe|cubin|fatbin|ptx)|(^|/)[^./]+)$")
_TORCH_VERSION = re.compile(r"""^__version__\b[^=\n]*= *['"]([^'"]+)""", re.MULTILINE)
_TORCH_CUDA = re.compile(r"""^cuda\b[^=\n]*= *['"](\d+\.\d+)""", re.MULTILINE)
# An extension module is named like _C.cpython-310-x86_64-linux-gnu.so or _C.cp310-win_amd64.pyd.
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)3(\d+)")
_FILE_LISTS = ("top_level.txt", "RECORD")
_LARGEST_LIST_MB = 200


class Install(NamedTuple):
    """One installed package."""

    name: str
    version: str
    # The names of its files that may be binaries, as paths below `root`.
    files: list[str]
    root: Path
    # Its files are elsewhere, as in an editable install, or it does not list them.
    is_unlisted: bool = False


class InstalledTorch(NamedTuple):
    """The PyTorch of an environment."""

    version: str
    # This is None in a build without CUDA.
    cuda: Version | None
    # The Python that it was built for.
    python: Version | None


class Environment(NamedTuple):
    """Where an environment keeps its packages."""

    name: str
    site_folders: list[Path]
    # This is the folder that holds conda-meta, in a conda environment.
    prefix: Path | None = None

    def installs(self) -> Iterator[Install]:
        """Conda's packages come first, because they list their Python files too."""
        records = sorted(self.prefix.glob("conda-meta/*.json")) if self.prefix else []
        yield from map(_conda_install, records)
        for distribution in metadata.distributions(path=list(map(str, self.site_folders))):
            yield _python_install(distribution)

    def torch(self) -> InstalledTorch | None:
        packages = (folder / "torch" for folder in self.site_folders)
        package = next((folder for folder in packages if (folder / "version.py").is_file()), None)
        if package is None:
            return None
        text = read_text(package / "version.py", limit_mb=1)
        version, cuda = _TORCH_VERSION.search(text), _TORCH_CUDA.search(text)
        python = _PYTHON_TAG.search(" ".join(path.name for path in package.glob("_C.*")))
        return InstalledTorch(
            version=version[1] if version else "",
            cuda=cuda and Version.parse(cuda[1]),
            python=python and Version(3, int(python[1])),
        )


def running_environment() -> Environment:
    folders = [Path(entry) for entry in dict.fromkeys(sys.path) if os.path.isdir(entry)]
    return Environment(sys.prefix, folders, Path(sys.prefix))


def environment_at(path: Path) -> Environment | None:
    """The environment of a venv, a conda prefix, site-packages or a Python program in one."""
    if path.is_file() and re.fullmatch(r"python[\d.]*(\.exe)?", path.name):
        prefixes = (path.absolute().parent, path.absolute().parent.parent)
        return next((environment_at(prefix) for prefix in prefixes if _is_prefix(prefix)), None)
    if _is_prefix(path):
        return Environment(str(path), [*_site_folders(path), *_base_site_folders(path)], path)
    # An unpacked wheel has one .dist-info too, and is no environment.
    is_site = path.resolve().name in ("site-packages", "dist-packages")
    if len(list(path.glob("*.*-info"))) >= (1 if is_site else 2):
        # Conda keeps the libraries of its Python packages two or three folders up.
        parents = path.resolve().parents[:3]
        prefix = next((parent for parent in parents if (parent / "conda-meta").is_dir()), None)
        return Environment(str(path), [path], prefix if is_site else None)
    return None


def installs_named(name: str) -> list[Install]:
    """A distribution of the running Python, or those that provide a module of that name."""
    with suppress(metadata.PackageNotFoundError, ValueError):
        # Python 3.10 finds some distribution for an empty name.
        return [_python_install(metadata.distribution(name))] if name else []
    if not name.isidentifier():
        return []
    # packages_distributions() would parse every file list of the environment.
    top_level = re.compile(rf"^{re.escape(name)}(/|\.[^/\n]*$|$)", re.MULTILINE)
    return [
        _python_install(distribution)
        for distribution in metadata.distributions()
        if any(top_level.search(distribution.read_text(file) or "") for file in _FILE_LISTS)
    ]


def _python_install(distribution: metadata.Distribution) -> Install:
    root = Path(str(distribution.locate_file("")))
    try:
        # Distribution.files makes an object of each line, and takes ten times as long.
        record = (distribution.read_text("RECORD") or "").splitlines()
        names = [row[0] for row in csv.reader(record) if row]
        folders = (distribution.read_text("top_level.txt") or "").split()
        editable = '"editable"' in (distribution.read_text("direct_url.json") or "")
        about: dict[str, Any] = distribution.metadata.json
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(
            f"Cannot read the list of a package's files in {root}: {error}."
        ) from error
    name = about.get("name") or "an unnamed package"
    if not names:
        # Older tools and Linux distributions leave out RECORD, and may list no folder either.
        folder = re.sub(r"\W", "_", name)
        paths = (p for top in folders or {folder, folder.lower()} for p in (root / top).rglob("*"))
        names = sorted(path.relative_to(root).as_posix() for path in paths)
    return Install(
        name=name,
        version=about.get("version", ""),
        files=list(filter(_LOADABLE.search, names)),
        root=root,
        is_unlisted=editable or not names,
    )


def _conda_install(path: Path) -> Install:
    try:
        record = json.loads(read_text(path, limit_mb=_LARGEST_LIST_MB))
        files = list(filter(_LOADABLE.search, record["files"]))
        return Install(str(record["name"]), str(record["version"]), files, path.parent.parent)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is no record of a conda package. Install it again.") from error


def _is_prefix(path: Path) -> bool:
    return os.path.isfile(path / "pyvenv.cfg") or os.path.isdir(path / "conda-meta")


def _site_folders(prefix: Path) -> list[Path]:
    # lib64 and lib/python3.1 are often links to the real folder.
    folders = (folder for pattern in _SITE_FOLDERS for folder in sorted(prefix.glob(pattern)))
    return list(dict.fromkeys(folder.resolve() for folder in folders))


def _base_site_folders(venv: Path) -> list[Path]:
    """The packages that a venv made with --system-site-packages also sees."""
    settings = venv / "pyvenv.cfg"
    text = read_text(settings, limit_mb=1) if settings.is_file() else ""
    home = re.search(r"^home *= *(.*\S)", text, re.MULTILINE)
    if not (home and re.search(r"include-system-site-packages *= *true", text)):
        return []
    return [*_site_folders(Path(home[1]).parent), *_site_folders(Path(home[1]))]
