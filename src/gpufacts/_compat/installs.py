"""The packages installed in a Python or conda environment, and their files. Nothing is imported."""

import csv
import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from glob import escape
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from gpufacts._compat.binaries.containers import BINARY_NAME, files_below
from gpufacts._compat.code import CUDA_SOURCE_ENDINGS
from gpufacts._core.errors import InputError
from gpufacts._core.files import read_text
from gpufacts._core.version import Version

_SITE_FOLDERS = ("lib*/python*/site-packages", "lib/site-packages", "Lib/site-packages")
_SITE_NAMES = ("site-packages", "dist-packages")
# A process can load these, and run a file with no ending. It never loads a static library.
_LOADABLE = re.compile(r"\.(so(\.[\w.]+)?|dll|pyd|exe|cubin|fatbin|ptx|cuh?)$")
_TORCH_VERSION = re.compile(r"""^__version__\b[^=\n]*= *['"]([^'"]+)""", re.MULTILINE)
_TORCH_CUDA = re.compile(r"""^cuda\b[^=\n]*= *['"](\d+\.\d+)""", re.MULTILINE)
# An extension module is named like _C.cpython-310-x86_64-linux-gnu.so or _C.cp310-win_amd64.pyd.
_PYTHON_TAG = re.compile(r"(\.cpython-|\.cp)3(\d+)")
_PYTHON_VERSION = re.compile(r"^(?:python|version(?:_info)? *= *)(\d\.\d+)", re.MULTILINE)
# The import hook of an editable install has the paths of its code as Python strings.
_QUOTED_PATH = re.compile(r"""['"]((?:/|[A-Za-z]:\\)[^'"\n]+)['"]""")
_HEADER = re.compile(r"^(Name|Version): *(.*\S)", re.MULTILINE)
_NEVER_IMPORTED = ("build", "dist", "test", "tests", "node_modules")
_FILE_LISTS = ("top_level.txt", "RECORD")
_LARGEST_LIST_MB = 200


class Install(NamedTuple):
    """One installed package."""

    name: str
    version: str
    # The name and the path of each file that may be a binary or a CUDA source file.
    files: dict[str, Path]
    # Why some of its files could not be found.
    errors: tuple[str, ...] = ()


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
    # Folders on the import path, such as the standard library, in which only listed files count.
    other_folders: tuple[Path, ...] = ()

    def installs(self) -> list[Install]:
        """The packages, with the binaries that Python can import though no package lists them."""
        # Conda's packages come first, because they list their Python files too.
        records = sorted(self.prefix.glob("conda-meta/*.json")) if self.prefix else []
        installs = list(map(_conda_install, records))
        links = [link for site in self.site_folders for link in sorted(site.glob("*.egg-link"))]
        pointers = [*links, *(f for site in self.site_folders for f in sorted(site.glob("*.pth")))]
        added = (path for pointer in pointers for path in _paths_in(pointer))
        # Without easy-install.pth to say which eggs are in use, any of them may be.
        unmanaged = (s for s in self.site_folders if not (s / "easy-install.pth").exists())
        eggs = (egg for site in unmanaged for egg in sorted(site.glob("*.egg")))
        paths = [p for p in dict.fromkeys([*self.site_folders, *added, *eggs]) if os.path.exists(p)]
        folders = [path for path in paths if path.suffix != ".egg" and path.is_dir()]
        searched = dict.fromkeys(map(str, (*folders, *self.other_folders)))
        installs += map(_python_install, metadata.distributions(path=list(searched)))
        installs += (_egg_install(path) for path in paths if path.suffix == ".egg")
        installs += (
            Install(link.stem, "", {}, (_gone(link.name),))
            for link in links
            if not any(map(os.path.isdir, _paths_in(link)))
        )
        python = self.python()
        return [_for_python(install, python) for install in _with_unlisted(installs, folders)]

    def python(self) -> Version | None:
        if self.name == sys.prefix:
            return Version(*sys.version_info[:2])
        settings = _venv_settings(self.prefix) if self.prefix else ""
        texts = (*(site.absolute().parent.name for site in self.site_folders), settings)
        match = next(filter(None, map(_PYTHON_VERSION.search, texts)), None)
        return match and Version.parse(match[1])

    def torch(self) -> InstalledTorch | None:
        packages = (folder / "torch" for folder in (*self.site_folders, *self.other_folders))
        package = next((folder for folder in packages if (folder / "version.py").is_file()), None)
        if package is None:
            return None
        text = read_text(package / "version.py", limit_mb=1)
        version, cuda = _TORCH_VERSION.search(text), _TORCH_CUDA.search(text)
        python = _PYTHON_TAG.search(" ".join(path.name for path in package.glob("_C.*")))
        return InstalledTorch(
            version=version[1] if version else "",
            cuda=cuda and Version.parse(cuda[1]),
            python=python and Version(3, int(python[2])),
        )


def running_environment() -> Environment:
    folders = [Path(entry) for entry in dict.fromkeys(sys.path) if os.path.isdir(entry)]
    python_path = os.getenv("PYTHONPATH", "").split(os.pathsep)
    asked_for = {os.path.abspath(entry) for entry in python_path if entry}
    sites = [f for f in folders if f.name in _SITE_NAMES or os.path.abspath(f) in asked_for]
    others = tuple(folder for folder in folders if folder not in sites)
    return Environment(sys.prefix, sites, Path(sys.prefix), others)


def environment_at(path: Path) -> Environment | None:
    """The environment of a venv, a conda prefix, site-packages or a Python program in one."""
    if path.is_file() and re.fullmatch(r"python[\d.]*(\.exe)?", path.name):
        prefixes = (path.absolute().parent, path.absolute().parent.parent)
        return next((environment_at(prefix) for prefix in prefixes if _is_prefix(prefix)), None)
    if _is_prefix(path):
        return Environment(str(path), [*_site_folders(path), *_base_site_folders(path)], path)
    # An unpacked wheel has one .dist-info too, but is not an environment.
    is_site = path.resolve().name in _SITE_NAMES
    if (is_site and path.is_dir()) or len(list(path.glob("*.*-info"))) > 1:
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


def _normal_name(package: str) -> str:
    return re.sub("[-_.]", "_", package.lower())


def _python_install(distribution: metadata.Distribution) -> Install:
    root = Path(str(distribution.locate_file("")))
    try:
        # Distribution.files makes an object of each line, and takes ten times as long.
        record = (distribution.read_text("RECORD") or "").splitlines()
        names = [row[0] for row in csv.reader(record) if row]
        tops = (distribution.read_text("top_level.txt") or "").split()
        origin = distribution.read_text("direct_url.json") or ""
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(
            f"Cannot read the list of a package's files in {root}: {error}."
        ) from error
    about = dict(reversed(_HEADER.findall(text.partition("\n\n")[0])))
    name = about.get("Name", "an unnamed package")
    install = Install(name, about.get("Version", ""), _loadable(names, root))
    if not names:
        # setup.py and Linux distributions leave out RECORD, and may list no folder either.
        return _with_binaries(install, [root / top for top in tops or {name, _normal_name(name)}])
    if not re.search(r'"editable": *true', origin):
        return install
    places = _editable_places(root / n for n in names if "/" not in n) or _project(origin)
    if not any(map(_module_paths, places)):
        return install._replace(errors=(_gone(name),))
    return _with_binaries(install, places)


def _egg_install(egg: Path) -> Install:
    """What `setup.py install` leaves: a folder or a zip named like kernels-1.0-py3.11.egg."""
    name, version, *_ = *egg.stem.split("-"), ""
    return _with_binaries(Install(name, version, {}), [egg])


def _with_binaries(install: Install, places: Iterable[Path]) -> Install:
    """A package, with the binaries of some folders and modules."""
    files, errors = dict(install.files), []
    for path in (path for place in places for path in _module_paths(place)):
        if not path.is_dir():
            files |= {path.name: path} if BINARY_NAME.search(path.name) else {}
            continue
        try:
            files |= {f"{path.name}/{name}": file for name, file in _binaries_in(path).items()}
        except InputError as error:
            errors.append(str(error))
    return install._replace(files=files, errors=tuple(errors))


def _with_unlisted(installs: list[Install], folders: Iterable[Path]) -> list[Install]:
    """Add what was copied in or built in place, to the package that its folder is named after."""
    listed = {path for install in installs for path in install.files.values()}
    by_name = {_normal_name(install.name): install for install in reversed(installs)}
    for folder in folders:
        try:
            unlisted = {n: path for n, path in _binaries_in(folder).items() if path not in listed}
        except InputError as error:
            installs.append(Install(folder.name, "", {}, (str(error),)))
            continue
        for name, path in unlisted.items():
            top = re.split("[/.]", name)[0]
            if _normal_name(top) not in by_name:
                installs.append(by_name.setdefault(_normal_name(top), Install(top, "", {})))
            files = by_name[_normal_name(top)].files
            files[path.as_posix() if name in files else name] = path
    return installs


def _for_python(install: Install, python: Version | None) -> Install:
    """A project that is built in place may have each extension for several versions of Python."""

    def is_for_another(name: str) -> bool:
        own = _PYTHON_TAG.sub(rf"\g<1>3{python.minor}", name) if python else name
        return own != name and own in install.files

    return install._replace(files={n: p for n, p in install.files.items() if not is_for_another(n)})


def _paths_in(pointer: Path) -> list[Path]:
    """The paths that a .pth or .egg-link file adds to Python's import path."""
    lines = map(str.strip, read_text(pointer, limit_mb=1).splitlines() if pointer.is_file() else ())
    paths = (line for line in lines if line and not line.startswith(("#", "import ", "import\t")))
    # The second line of an .egg-link is not an import path.
    most = 1 if pointer.suffix == ".egg-link" else None
    return [Path(os.path.normpath(pointer.parent / path)) for path in paths][:most]


def _editable_places(top_files: Iterable[Path]) -> list[Path]:
    """Where an editable install's .pth files or import hook point."""
    places = []
    for file in top_files:
        if file.suffix == ".pth":
            places += _paths_in(file)
        elif file.suffix == ".py" and file.is_file():
            places += map(Path, _QUOTED_PATH.findall(read_text(file, limit_mb=_LARGEST_LIST_MB)))
    return places


def _project(origin: str) -> list[Path]:
    """The folder that direct_url.json names."""
    # urllib.request loads slowly, and few installs get here.
    from urllib.request import url2pathname

    return [Path(url2pathname(url)) for url in re.findall(r'"file://([^"]+)"', origin)]


def _gone(name: str) -> str:
    return f"{name} is an editable install, and the folder that it points to is missing."


def _loadable(names: Iterable[str], root: Path) -> dict[str, Path]:
    wanted = (n for n in names if _LOADABLE.search(n) or "." not in n.rpartition("/")[2])
    return {name: root / name for name in wanted}


def _module_paths(place: Path) -> list[Path]:
    """A folder or file, or else the files of the module that has that path without an ending."""
    if os.path.exists(place):
        return [place]
    return (
        sorted(place.parent.glob(f"{escape(place.name)}.*")) if os.path.isdir(place.parent) else []
    )


def _binaries_in(folder: Path) -> dict[str, Path]:
    """The binaries and CUDA source files below a folder, where Python could import them."""
    top = os.path.join(folder, "")

    def skip(parent: str, name: str) -> bool:
        if name == "__pycache__" or name.startswith(".") or name.endswith(("-info", ".egg")):
            return True
        # A project's folder may also hold old builds, tests and other environments.
        return parent == top and (name in _NEVER_IMPORTED or _is_prefix(folder / name))

    def is_wanted(name: str) -> bool:
        if not name.endswith((*CUDA_SOURCE_ENDINGS, ".cubin", ".fatbin", ".ptx")):
            return bool(BINARY_NAME.search(name))
        # Outside a package, such a file is only what a compiler left behind.
        return is_package(name.partition("/")[0])

    @cache
    def is_package(top_name: str) -> bool:
        return any((path / "__init__.py").exists() for path in (folder, folder / top_name))

    names = filter(_LOADABLE.search, files_below(folder, skip))
    return {name: folder / name for name in names if is_wanted(name)}


def _conda_install(path: Path) -> Install:
    try:
        record = json.loads(read_text(path, limit_mb=_LARGEST_LIST_MB))
        files = _loadable(record["files"], path.parent.parent)
        return Install(str(record["name"]), str(record["version"]), files)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is not a valid conda package record. Reinstall that package."
        ) from error


def _is_prefix(path: Path) -> bool:
    return os.path.isfile(path / "pyvenv.cfg") or os.path.isdir(path / "conda-meta")


def _site_folders(prefix: Path) -> list[Path]:
    # lib64 and lib/python3.1 are often links to the real folder.
    folders = (folder for pattern in _SITE_FOLDERS for folder in sorted(prefix.glob(pattern)))
    return list(dict.fromkeys(folder.resolve() for folder in folders))


def _venv_settings(prefix: Path) -> str:
    settings = prefix / "pyvenv.cfg"
    return read_text(settings, limit_mb=1) if settings.is_file() else ""


def _base_site_folders(venv: Path) -> list[Path]:
    """The packages that a venv made with --system-site-packages also sees."""
    text = _venv_settings(venv)
    home = re.search(r"^home *= *(.*\S)", text, re.MULTILINE)
    if not (home and re.search(r"include-system-site-packages *= *true", text)):
        return []
    return [*_site_folders(Path(home[1]).parent), *_site_folders(Path(home[1]))]
