"""An environment, package by package: what each holds, and which libraries it lacks."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from posixpath import basename
from typing import NamedTuple

from gpufacts._compat.binaries.containers import Scanner
from gpufacts._compat.code import (
    Alternatives,
    CodeFile,
    InstalledPackage,
    compiles_at_run_time,
    errors_of,
    with_code,
)
from gpufacts._compat.installs import Environment, Install, InstalledTorch
from gpufacts._compat.judge import essential_files
from gpufacts._compat.libraries import is_cuda_library, is_torch_core, optional_for
from gpufacts._core.version import Version
from gpufacts._render.text import in_words, some_of

# NVRTC's own file names only its major version.
_NVRTC_BUILTINS = re.compile(r"nvrtc-builtins(?:\.so\.|64_)(1\d)\.?(\d)\b")


class EnvironmentContent(NamedTuple):
    """What was read from an environment."""

    # The packages that hold CUDA code, or have files that could not be read.
    packages: list[InstalledPackage]
    # The newest NVRTC of PyTorch's CUDA major version.
    nvrtc: Version | None
    notes: list[str]


def read_environment(environment: Environment, scanner: Scanner) -> EnvironmentContent:
    installs = environment.installs()
    present = {
        basename(name).lower()
        for install in installs
        for name, path in install.files.items()
        if (is_cuda_library(name) or _NVRTC_BUILTINS.search(name)) and path.exists()
    }
    packages = []
    notes: list[str] = []
    from_system: set[str] = set()
    for install in installs:
        if scanner.ignores_package(install.name):
            continue
        binaries = read_install(install, scanner)
        by_name = {basename(file.name): file for file in binaries if file.links}
        absent = {f.name: _absent_libraries(f, by_name, present) for f in binaries if f.links}
        binaries = [
            replace(file, missing_libraries=_not_on_system(absent[file.name], file))
            if absent.get(file.name)
            else file
            for file in binaries
        ]
        always_loaded = Alternatives([file for file in binaries if file.links]).always_loaded
        needed = {name for file in always_loaded for name in absent[file.name]}
        missing = {name for file in always_loaded for name in file.missing_libraries}
        from_system |= needed - missing
        notes += _plugin_notes(install, always_loaded)
        if errors_of(binaries) or with_code(binaries):
            packages.append(package_of(install.name, install.version, binaries))
    torch = environment.torch()
    if torch and not (scanner.ignores_package("torch") or scanner.ignored_any(is_torch_core)):
        packages = _with_torch(packages, torch)
    if from_system:
        notes.append(
            f"The environment does not include {in_words(sorted(from_system))}, and uses this "
            "machine's system-wide copies. Any other machine needs them too."
        )
    nvrtc = _nvrtc_version(present, torch.cuda) if torch and torch.cuda else None
    return EnvironmentContent(packages, nvrtc, [*_mixed_versions(packages), *notes])


def read_install(install: Install, scanner: Scanner) -> list[CodeFile]:
    lost = (CodeFile(name=install.name, kind="host", modules=(), error=e) for e in install.errors)
    return [*lost, *(f for member in install.files.items() for f in scanner.read_member(*member))]


def package_of(name: str, version: str, binaries: Sequence[CodeFile]) -> InstalledPackage:
    files, errors = with_code(binaries), errors_of(binaries)
    essential = Alternatives(essential_files(files)).always_loaded
    return InstalledPackage(
        name=name,
        version=version,
        files=files,
        cuda=max(filter(None, (file.cuda for file in essential)), default=None),
        # PyTorch links the optional libraries, so it needs them to be intact on any GPU.
        optional_for=optional_for(essential[0].name) if essential and not errors else None,
        errors=errors,
        compiles_at_run_time=compiles_at_run_time(binaries),
    )


def _holds_torch(files: Sequence[CodeFile]) -> bool:
    return any(is_torch_core(file.name) for file in files)


def is_torch(package: InstalledPackage) -> bool:
    # Conda has PyTorch's libraries in a package named libtorch.
    return package.name == "torch" or _holds_torch(package.files)


def _with_torch(packages: list[InstalledPackage], torch: InstalledTorch) -> list[InstalledPackage]:
    """Account for a PyTorch whose kernels were not found: it has none, or it has lost them."""
    if any(_holds_torch(p.files) or (p.name.endswith("torch") and p.errors) for p in packages):
        return packages
    empty = InstalledPackage(name="torch", version=torch.version, files=())
    package = next(filter(is_torch, packages), empty)
    if torch.cuda:
        lost = "Its kernels were not found: libtorch_cuda is missing, or holds no GPU code."
        package = replace(package, errors=(lost,), optional_for=None)
    return [*(other for other in packages if not is_torch(other)), package]


def _nvrtc_version(libraries: Collection[str], torch_cuda: Version) -> Version:
    matches = filter(None, map(_NVRTC_BUILTINS.search, libraries))
    versions = (Version(int(match[1]), int(match[2])) for match in matches)
    return max((v for v in versions if v.major == torch_cuda.major), default=torch_cuda)


def _absent_libraries(
    file: CodeFile, siblings: Mapping[str, CodeFile], present: Collection[str]
) -> list[str]:
    """The CUDA libraries that a file links, itself or through its package, and that are absent."""
    links = list(dict.fromkeys(file.links))
    # The list grows as the loop runs, and each sibling is followed once.
    for link in links:
        if sibling := siblings.get(link):
            links += (name for name in sibling.links if name not in links)
    return [name for name in links if is_cuda_library(name) and name.lower() not in present]


def _not_on_system(names: Sequence[str], file: CodeFile) -> tuple[str, ...]:
    """The libraries that this machine's dynamic loader would not find either."""
    variable = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    folders = [*file.library_folders, *os.environ.get(variable, "").split(os.pathsep)]
    return tuple(
        name
        for name in names
        if os.fsencode(f"/{name}\0") not in _loader_cache()
        and not any(os.path.isfile(os.path.join(folder, name)) for folder in folders if folder)
    )


@cache
def _loader_cache() -> bytes:
    with suppress(OSError):
        return Path("/etc/ld.so.cache").read_bytes()
    return b""


def _plugin_notes(install: Install, files: Sequence[CodeFile]) -> Iterator[str]:
    """Files with no CUDA code are often plug-ins, such as ONNX Runtime's for TensorRT."""
    in_verdict = {name for f in files if f.distinct_modules for name in f.missing_libraries}
    plugins = [file for file in files if set(file.missing_libraries) - in_verdict]
    if plugins:
        missing = sorted({name for file in plugins for name in file.missing_libraries} - in_verdict)
        yield (
            f"{install.name} cannot load {some_of(basename(file.name) for file in plugins)} "
            f"without {in_words(missing)}, which the environment lacks."
        )


def _mixed_versions(packages: Sequence[InstalledPackage]) -> Iterator[str]:
    names: dict[int, list[str]] = {}
    for package in sorted(packages, key=lambda p: (not is_torch(p), "nvidia" in p.name)):
        if package.cuda and not package.optional_for:
            names.setdefault(package.cuda.major, []).append(package.name)
    if len(names) > 1:
        parts = (f"{some_of(names[major], most=6)} for CUDA {major}" for major in sorted(names))
        yield f"The packages were built for different CUDA major versions: {'; '.join(parts)}."
