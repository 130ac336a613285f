"""What a source holds and where it runs, as text."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from gpufacts import __version__
from gpufacts._compat.code import CodeFile, ImageKind, InstalledPackage
from gpufacts._compat.result import Compatibility, DeviceCode
from gpufacts._compat.torch_builds import TorchBuild
from gpufacts._compat.torch_choice import BuildVerdict
from gpufacts._compat.verdict import CompatVerdict
from gpufacts._compat.views.verdicts import (
    command_text,
    file_verdicts,
    gpu_title,
    package_verdicts,
    short_cause,
    short_headline,
    verdict_block,
)
from gpufacts._render.table import Column, Row, Table
from gpufacts._render.text import paragraph, pluralize, sections, some_of
from gpufacts._targets.toolkits import cuda_for_machine_code, driver_branch

_LABELS: dict[ImageKind, str] = {
    "machine_code": "SASS",
    "ptx": "PTX",
    "tile_ir": "Tile IR",
    "lto_ir": "LTO IR",
    "other": "Other",
}
_ALWAYS_LISTED: tuple[ImageKind, ...] = ("machine_code", "ptx")
_GROUPS_SHOWN = 12


def code_text(code: DeviceCode) -> str:
    if code.builds:
        blocks = [_builds_table(code.builds)]
    elif code.kind == "environment":
        blocks = [_packages_table(code)]
    else:
        blocks = list(_file_listings(code.files))
    empty = [f"{p.name} holds no CUDA code." for p in code.packages if not (p.files or p.errors)]
    return sections([_opening(code), *blocks, _sentences([*empty, *code.unread, *code.notes])])


def compat_text(result: Compatibility) -> str:
    if result.kind == "builds":
        return sections([_sentences(result.notes), *_build_choice(result)])
    if result.kind == "report":
        blocks = [verdict_block(verdict, result.verdicts) for verdict in result.verdicts]
    elif result.packages:
        blocks = list(package_verdicts(result))
    else:
        blocks = [*file_verdicts(result.verdicts), *_file_listings(result.files)]
    # A package that fails may have unread files too, which its verdict does not name.
    reasons = " ".join(verdict.reason for verdict in result.verdicts)
    unread = [error for error in result.unread[:_GROUPS_SHOWN] if error not in reasons]
    if len(result.unread) > _GROUPS_SHOWN:
        unread.append(f"{len(result.unread):,} files were not read; --json lists them all.")
    opening = _opening(result, some_of(result.drivers) or "not known")
    return sections([opening, *blocks, _sentences([*unread, *result.notes])])


def _opening(code: DeviceCode, drivers: str | None = None) -> str:
    """What a bug report needs to say about where the verdict came from."""
    if code.kind not in ("environment", "report"):
        return ""
    facts = (
        code.torch_version and f"PyTorch {code.torch_version}",
        code.python and f"Python {code.python}",
        code.system,
        drivers and f"driver {drivers}",
    )
    title = paragraph(f"gpufacts {__version__} read the {code.kind} in {code.source}", rest="  ")
    return f"{title}\n{paragraph(', '.join(filter(None, facts)), first='  ')}"


def _sentences(sentences: Sequence[str]) -> str:
    return "\n".join(map(paragraph, sentences))


def _file_listings(files: Sequence[CodeFile]) -> Iterator[str]:
    """A block for each group of files that hold the same targets, largest first."""
    groups: dict[object, list[CodeFile]] = {}
    for file in files:
        groups.setdefault((file.cuda, file.platform, *map(file.images, _LABELS)), []).append(file)
    shown = sorted(groups.values(), key=_module_count, reverse=True)
    yield from ("\n".join(_listing(group)) for group in shown[:_GROUPS_SHOWN])
    if rest := sum(map(len, shown[_GROUPS_SHOWN:])):
        yield f"And {pluralize(rest, 'more file')}; --json lists them all."


def _module_count(files: Sequence[CodeFile]) -> int:
    return sum(file.distinct_modules.total() for file in files)


def _listing(files: Sequence[CodeFile]) -> Iterator[str]:
    first = files[0]
    title = first.name.strip()
    if len(files) > 1:
        title += f" and {pluralize(len(files) - 1, 'more file')}"
    if first.kind != "list":
        title += f": {pluralize(_module_count(files), 'module')}"
    facts = (title, first.cuda and f"CUDA {first.cuda}", first.platform and str(first.platform))
    yield paragraph(", ".join(filter(None, facts)), rest="    ")
    for kind, label in _LABELS.items():
        names = " ".join(first.images(kind))
        if kind == "ptx" and (isas := [file.ptx_isa for file in files if file.ptx_isa]):
            names += f" (ISA {max(isas)})"
        if names or kind in _ALWAYS_LISTED:
            yield paragraph(names or "none", first=f"  {label:<9}")


def _packages_table(code: DeviceCode) -> str:
    columns: list[Column[InstalledPackage]] = [
        Column("Package", lambda package: f"{package.name} {package.version}"),
        Column("CUDA", lambda package: package.cuda and package.cuda.major, unknown=""),
        Column("SASS", partial(_target_numbers, "machine_code"), wraps=True),
        Column("PTX", partial(_target_numbers, "ptx"), wraps=True),
    ]
    return Table(columns, sorted(code.packages, key=lambda package: package.name.lower())).text()


def _target_numbers(kind: ImageKind, package: InstalledPackage) -> str:
    images = (image for file in package.files for image in file.distinct_images)
    targets = sorted({image.target for image in images if image.kind == kind})
    return " ".join(target.number for target in targets)


def _builds_table(builds: Sequence[TorchBuild]) -> str:
    def architectures(row: tuple[TorchBuild, str]) -> str:
        build, platform = row
        return (build.architectures[platform] or "unknown").replace(";", " ")

    columns: list[Column[tuple[TorchBuild, str]]] = [
        Column("PyTorch", lambda row: _build_label(row[0], [row[1]])),
        Column("Platform", lambda row: row[1]),
        Column("Driver", lambda row: f"{driver_branch(cuda_for_machine_code(row[0].cuda))}+"),
        Column("Architectures", architectures, wraps=True),
    ]
    rows = [(build, platform) for build in builds for platform in build.architectures]
    return _with_pypi_footnote(Table(columns, rows))


def _with_pypi_footnote(table: Table[Row]) -> str:
    is_marked = any(table.columns[0].text_of(row).endswith("*") for row in table.rows)
    footnote = "\n* A plain `pip install` of this version gives this build."
    return table.text() + (footnote if is_marked else "")


def _build_choice(result: Compatibility) -> Iterator[str]:
    is_one_build = "+" in result.source and len(result.builds) == 1
    yield _build_headline(result, is_one_build)
    yield from file_verdicts(result.verdicts)
    if is_one_build or not result.verdicts:
        yield _builds_table(result.builds)
        return
    hosts = {verdict.host.tag for verdict in result.verdicts}
    columns: list[Column[BuildVerdict]] = [
        Column("PyTorch", lambda variant: _build_label(variant.build, hosts)),
        Column("Verdict", lambda variant: _variant_summary(variant.verdicts), wraps=True),
    ]
    yield _with_pypi_footnote(Table(columns, result.build_verdicts))


def _build_headline(result: Compatibility, is_one_build: bool) -> str:
    build = result.build
    if build is None:
        too_old = f"The driver is too old for {result.source}, on any GPU."
        return paragraph(too_old) if result.driver_too_old else ""
    hosts = some_of(verdict.host for verdict in result.verdicts)
    where = f"on {hosts}" if hosts else "with this driver"
    if result.install_command:
        sentence = f"{build} runs {where}" if is_one_build else f"Best build {where}: {build}"
        commands = (result.install_command, f"uv {result.install_command}")
        title = paragraph(f"{sentence}, for Python {build.python}")
        return "\n".join([title, *(command_text(command, result.verdicts) for command in commands)])
    where = "on every GPU" if len(result.verdicts) > 1 else "here"
    if result.runs is None:
        return paragraph(f"Whether {build} runs {where} is unknown.")
    if is_one_build:
        return paragraph(f"{build} does not run {where}.")
    among = "" if "auto" in result.source else f" of {result.source}"
    return paragraph(f"No build{among} runs {where}. These verdicts are for {build}.")


def _build_label(build: TorchBuild, platforms: Collection[str]) -> str:
    is_default = any(platform in build.pypi_platforms for platform in platforms)
    return str(build).removeprefix("torch==") + ("*" if is_default else "")


def _variant_summary(verdicts: Sequence[CompatVerdict]) -> str:
    gpus: dict[str, list[str]] = {}
    for verdict in verdicts:
        words = short_headline(verdict) + ("" if verdict.runs else f" ({short_cause(verdict)})")
        gpus.setdefault(words, []).append(gpu_title(verdict, verdicts))
    if len(gpus) == 1:
        return next(iter(gpus))
    return "; ".join(f"{words} on {some_of(names)}" for words, names in gpus.items())
