"""Read what a user asks about: files, a package, an environment, a list of targets, a PyTorch."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpufacts._compat.binaries.containers import Scanner
from gpufacts._compat.code import (
    Alternatives,
    CodeFile,
    InstalledPackage,
    compiles_at_run_time,
    errors_of,
    listed_module,
    with_code,
)
from gpufacts._compat.collect_env import BugReport, read_report
from gpufacts._compat.environment import package_of, read_environment, read_install
from gpufacts._compat.installs import (
    Environment,
    environment_at,
    installs_named,
    running_environment,
)
from gpufacts._compat.judge import essential_files
from gpufacts._compat.result import DeviceCode
from gpufacts._compat.torch_builds import AUTO, builds_named, is_torch_requirement, reported_build
from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._core.target import parse_target_list
from gpufacts._machine.folders import SAVED_ENDINGS
from gpufacts._render.text import some_of
from gpufacts._targets.plan import WantedGpu, toolkit_needs
from gpufacts._targets.toolkits import CudaVersion, toolkits_named

# A binary, wheel, folder or environment; an installed package's name; a list of targets; a PyTorch
# build such as "torch==2.7.1+cu128"; a file with the output of PyTorch's collect_env; or several
# files. None is the running Python's environment.
CodeSource = StrPath | Iterable[StrPath] | None
# The parts of a source, the bug report that it is, or None for the running Python's environment.
OpenedSource = list[StrPath] | BugReport | None

_WHEEL = re.compile(r".*?\.whl(?=/|$)", re.IGNORECASE)


def open_source(source: CodeSource) -> OpenedSource:
    """A report names the GPUs too, and may come through a pipe, so it is read first and once."""
    if source is None:
        return None
    parts = [source] if isinstance(source, str | os.PathLike) else list(source)
    report = next(filter(None, map(read_report, parts)), None)
    if report and len(parts) > 1:
        raise InputError(
            f"{report.name} is a collect_env report, so it cannot be combined with other sources."
        )
    return report or parts


def read_source(
    parts: OpenedSource,
    cuda: CudaVersion | None,
    ignore: Sequence[str],
    progress: Callable[[str], None] | None,
) -> DeviceCode:
    scanner = Scanner(ignore, progress)
    if parts is None:
        return _environment_code(running_environment(), cuda, scanner)
    if isinstance(parts, BugReport):
        return _reported_code(parts, cuda)
    if text := _typed_text(parts):
        if is_torch_requirement(text):
            return _published_code(text, cuda)
        if listed := _listed_code(text, cuda):
            return listed
    for part in filter(os.path.exists, parts):
        if environment := environment_at(Path(part)):
            if len(parts) > 1:
                raise InputError(
                    f"{part} is an environment, so it cannot be combined with other sources."
                )
            return _environment_code(environment, cuda, scanner)
    return _file_code(parts, cuda, scanner)


def has_answer_without_gpu(parts: OpenedSource, *, driver_known: bool) -> bool:
    """A driver is enough to choose a PyTorch build, and one version's variants can be listed."""
    text = _typed_text(parts) if isinstance(parts, list) else ""
    if not (is_torch_requirement(text) and builds_named(text)[0].architectures):
        return False
    return driver_known or ("+" not in text and text != AUTO)


def _typed_text(parts: Sequence[StrPath]) -> str:
    """The arguments as one text, or nothing if any of them is a path."""
    is_path = (not isinstance(part, str) or "/" in part or os.path.exists(part) for part in parts)
    return "" if any(is_path) else " ".join(map(str, parts))


def _published_code(requirement: str, cuda: CudaVersion | None) -> DeviceCode:
    if cuda is not None:
        raise InputError(
            "--cuda does not apply to a PyTorch build. Put the CUDA version in its name instead, "
            "as in torch==2.7.1+cu128."
        )
    builds = tuple(builds_named(requirement))
    return DeviceCode(source=requirement, kind="builds", files=(), builds=builds)


def _reported_code(report: BugReport, cuda: CudaVersion | None) -> DeviceCode:
    if cuda is not None:
        raise InputError(f"{report.name} states its own CUDA version, so --cuda does not apply.")
    build = report.cuda and reported_build(report.torch, report.cuda)
    notes = []
    if build and build.architectures and not build.is_wheel:
        notes.append(
            "This PyTorch's version has no suffix such as +cu128, so it may be a conda build. "
            f"gpufacts assumes that it has at least the targets of {build}."
        )
    return DeviceCode(
        source=report.name,
        kind="report",
        files=(),
        builds=(build,) if build else (),
        packages=() if build else (InstalledPackage(name="torch", version=report.torch, files=()),),
        torch_cuda=report.cuda,
        python=report.python,
        system=report.system,
        torch_version=report.torch,
        notes=tuple(notes),
        paths=(report.name,),
    )


def _listed_code(text: str, cuda: CudaVersion | None) -> DeviceCode | None:
    entries = parse_target_list(text)
    targets = [entry.target for entry in entries if entry.target]
    if not targets:
        return None
    if unread := [entry.word for entry in entries if not entry.target]:
        # Dropping a word would change the verdict without a sign.
        raise InputError(
            f"{unread[0]!r} in the architecture list is not a valid target. Write the list as in "
            "8.0;9.0a+PTX (PyTorch), 80-real;90 (CMake) or sm_80,compute_80."
        )
    toolkit = None if cuda is None else toolkits_named(cuda)[-1]
    if toolkit and (unbuilt := [t for t in targets if t not in toolkit.targets]):
        needs = toolkit_needs(WantedGpu(*target, str(target)) for target in unbuilt)
        names = some_of(f"{target.capability}{target.suffix}" for target in unbuilt)
        raise InputError(f"CUDA {toolkit.version} cannot build {names}: {needs}")
    module = listed_module(entries, toolkit.ptx_isa if toolkit else None)
    file = CodeFile(
        name=text, kind="list", modules=(module,), cuda=toolkit.version if toolkit else None
    )
    return DeviceCode(source=text, files=(file,), notes=tuple(_file_notes([file])))


def _environment_code(
    environment: Environment, cuda: CudaVersion | None, scanner: Scanner
) -> DeviceCode:
    packages, nvrtc, notes = read_environment(environment, scanner)
    torch = environment.torch()
    notes += scanner.notes()
    if all(package.optional_for for package in packages):
        if packages:
            uses = some_of(f"{p.name} (for {p.optional_for})" for p in packages)
            notes.insert(0, f"It has only optional libraries: {uses}.")
        message = f"The environment {environment.name} holds no CUDA code to check."
        raise InputError(
            " ".join([message, *notes, "To check another environment, give its folder."])
        )
    files = tuple(file for package in packages for file in package.files)
    return DeviceCode(
        source=environment.name,
        kind="environment",
        files=files,
        packages=tuple(packages),
        torch_cuda=toolkits_named(cuda)[-1].version if cuda is not None else torch and torch.cuda,
        python=(torch and torch.python) or environment.python(),
        system=some_of(file.platform for file in files if file.platform) or None,
        torch_version=torch and torch.version,
        nvrtc=nvrtc,
        unread=tuple(error for package in packages for error in package.errors),
        notes=tuple(notes),
        paths=(environment.name,),
    )


def _file_code(parts: Sequence[StrPath], cuda: CudaVersion | None, scanner: Scanner) -> DeviceCode:
    name = " ".join(map(str, parts))
    binaries = [file for part in parts for file in _read_part(part, parts, scanner)]
    files, unread = with_code(binaries), errors_of(binaries)
    is_one_wheel = len(parts) == 1 and bool(_WHEEL.fullmatch(name))
    is_installed = not any(map(os.path.exists, parts))
    wheels = () if is_one_wheel or is_installed else _wheels(binaries)
    if not (files or wheels):
        raise InputError(" ".join([*(unread[:3] or [_no_code(name, parts)]), *scanner.notes()]))
    # An installed package runs beside this Python's PyTorch.
    torch = running_environment().torch() if is_installed else None
    torch_cuda = torch and torch.cuda
    if cuda is not None:
        if not Alternatives(files).versions:
            raise InputError(
                "These files state their own CUDA version. --cuda applies only to an "
                "architecture list, or to a package that ships one library per CUDA version."
            )
        torch_cuda = toolkits_named(cuda)[-1].version
    # A build folder has sources beside its cubins too, and compiles nothing at run time.
    is_package = is_one_wheel or is_installed or any(map(_holds_python_package, parts))
    return DeviceCode(
        source=name,
        kind="wheels" if wheels else "files",
        files=files,
        packages=wheels,
        torch_cuda=torch_cuda,
        torch_version=torch and torch.version,
        unread=unread,
        compiles_at_run_time=is_package and not wheels and compiles_at_run_time(binaries),
        notes=(*scanner.notes(), *_file_notes(binaries)),
        paths=tuple(map(str, parts)),
    )


def _no_code(name: str, parts: Sequence[StrPath]) -> str:
    if parts == ["torch"] and not os.path.exists("torch"):
        return (
            "This PyTorch holds no CUDA code. To choose a build that does, run `gpufacts compat "
            f"{AUTO}`."
        )
    return (
        f"{name or 'The empty list'} holds no CUDA code: no SASS and no PTX. gpufacts cannot see "
        "kernels that it compiles at run time or calls in another library."
    )


def _holds_python_package(folder: StrPath) -> bool:
    return any(any(Path(folder).glob(f"{above}__init__.py")) for above in ("", "*/"))


def _wheels(binaries: Sequence[CodeFile]) -> tuple[InstalledPackage, ...]:
    """Each wheel among some files, and the other files as one more. Empty if there is no wheel."""
    groups: dict[str | None, list[CodeFile]] = {}
    for file in binaries:
        wheel = _WHEEL.match(file.name)
        groups.setdefault(wheel and wheel[0], []).append(file)
    others = package_of("the other files", "", groups.pop(None, []))
    wheels = [package_of(str(name), "", files) for name, files in groups.items()]
    if others.files:
        # A package may carry a wheel such as pip's along, which is not part of the release.
        wheels = [wheel for wheel in wheels if wheel.files or wheel.errors or "/" not in wheel.name]
    return (*wheels, others) if wheels and (others.files or others.errors) else tuple(wheels)


def _read_part(source: StrPath, parts: Sequence[StrPath], scanner: Scanner) -> list[CodeFile]:
    if os.path.exists(source):
        _refuse_saved_machine(source)
        path = Path(source)
        if len(parts) == 1:
            return scanner.read_path(path)
        # The builds for two CUDA versions may be wheels of one name, in two folders.
        is_unique = sum(os.path.basename(part) == path.name for part in parts) == 1
        if _WHEEL.fullmatch(path.name):
            return scanner.read_member(path.name if is_unique else path.as_posix(), path)
        return [
            replace(file, name=f"{path.as_posix()}/{file.name}")
            if _WHEEL.match(file.name)
            else file
            for file in scanner.read_path(path)
        ]
    if not isinstance(source, str) or "/" in source or os.sep in source:
        raise InputError(f"Cannot read {source}: no such file or folder.")
    if is_torch_requirement(source):
        raise InputError(
            f"{source} is a published PyTorch build, so it cannot be combined with other sources."
        )
    installs = installs_named(source)
    if not installs and source == "torch":
        raise InputError(
            "PyTorch is not installed in this Python. To choose a build, run `gpufacts compat "
            f"{AUTO}`."
        )
    if not installs:
        raise InputError(
            f"{source!r} is not a file, an architecture list or an installed package. If it is a "
            "GPU, pass it with --gpu. If it is a package in another environment, give its wheel "
            "or that environment's folder. Only PyTorch can be named by version."
        )
    return [file for install in installs for file in read_install(install, scanner)]


def _refuse_saved_machine(path: StrPath) -> None:
    """Catch `--gpu nodes/*.json`, where the shell turns all but the first file into sources."""
    if not (os.path.isfile(path) and os.fspath(path).lower().endswith(SAVED_ENDINGS)):
        return
    # The readers of saved machines load slowly, and this mistake is rare.
    from gpufacts._machine.api import load_machine

    try:
        load_machine(path)
    except InputError:
        return
    raise InputError(
        f"{path} is a saved machine, not code. Put --gpu before each such file, or pass their "
        "folder to --gpu."
    )


def _file_notes(files: Sequence[CodeFile]) -> Iterator[str]:
    """What a reader should know about the files, whatever the GPU."""
    held = {image for file in files for image in file.distinct_images}
    idle = {image for file in files for m in file.modules if m.empty for image in m.images}
    if unused := set(map(str, idle)) - set(map(str, held)):
        yield f"Left out {' '.join(sorted(unused))}, found only in modules that have no kernels."
    essential = {file.name for file in essential_files(with_code(files))}
    if optional := [file.name for file in with_code(files) if file.name not in essential]:
        yield f"These optional libraries were not checked: {some_of(optional)}."
    if any(file.kind == "relocatable" for file in files):
        yield (
            "Relocatable device code (-rdc) is not linked yet. The verdict holds if the final "
            "link keeps the same targets."
        )
    if any(image.kind == "lto_ir" for image in held):
        yield (
            "LTO IR is not counted: it can run only after nvcc -dlto or nvJitLink has compiled it."
        )
