"""Verdicts as text, for one package or for a table of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from posixpath import basename

from gpufacts._compat.code import InstalledPackage
from gpufacts._compat.environment import is_torch
from gpufacts._compat.judge import older_builds
from gpufacts._compat.judge_environment import is_library_package
from gpufacts._compat.libraries import described, is_cuda_library
from gpufacts._compat.result import Compatibility
from gpufacts._compat.torch_builds import install_command
from gpufacts._compat.verdict import CompatVerdict, PackageVerdict
from gpufacts._render.table import Column, Table
from gpufacts._render.text import paragraph, pluralize, some_of, terminal_width
from gpufacts._targets.toolkits import (
    driver_branch,
    driver_number,
    drivers_for,
    first_cuda,
    last_cuda,
)

_HEADLINES = {
    "native": "runs natively",
    "jit": "runs after JIT compilation",
    "unknown": "unknown",
    "partial": "runs only in part",
    "none": "does not run",
}
_MARKS = {"unknown": "?", "partial": "PART", "none": "NO"}
_MARK_MEANINGS = {
    "jit": "runs after JIT compilation",
    "PTX": "has no SASS",
    "PART": "runs only in part",
    "?": "unknown",
    "-": "does not affect the verdict",
}
_CAUSES = {
    "dropped_gpu": "the driver no longer supports this GPU",
    "without_cuda": "built without CUDA",
    "wrong_host": "built for another platform",
    "no_library": "no library for PyTorch's CUDA",
    "unknown_code": "not all of its targets are known",
    "unread": "not all of it could be read",
    "no_cuda_code": "holds no CUDA code",
    "compiled_at_run_time": "compiles its kernels at run time",
    "contradicted": "the report shows otherwise",
}

_MOST_PARAGRAPHS = 2
_BAD_MARKS = frozenset(("NO", "PART", "PTX", "?"))
_BRAND = re.compile(r"^(NVIDIA )?(GeForce |Tesla )?")
# This is the least room for the names in a grid.
_NARROWEST_NAME = 16


def headline(verdict: CompatVerdict) -> str:
    if verdict.cause == "no_sass":
        return "has no SASS"
    return "runs" if verdict.outcome == "partial" and verdict.runs else _HEADLINES[verdict.outcome]


def short_headline(verdict: CompatVerdict) -> str:
    return headline(verdict).removesuffix(" compilation")


def mark(judged: PackageVerdict) -> str:
    """A verdict as a cell of a grid, in which only the failures have capitals."""
    verdict = judged.verdict
    if verdict.runs:
        return "jit" if verdict.outcome == "jit" else "yes"
    if not judged.counts:
        return "-"
    return "PTX" if verdict.cause == "no_sass" else _MARKS[verdict.outcome]


def gpu_title(verdict: CompatVerdict, among: Sequence[CompatVerdict]) -> str:
    """The GPU's name, with the driver or the host where those tell it from others."""
    title = f"{verdict.name} ({verdict.compute_capability})"
    alike = [other for other in among if other.name == verdict.name]
    if verdict.driver_cuda and len({other.driver_cuda for other in alike}) > 1:
        title += f", driver for CUDA {verdict.driver_cuda}"
    if any(verdict.host) and len({other.host for other in alike}) > 1:
        title += f", on {verdict.host}"
    return title


def _package_remark(judged: PackageVerdict) -> str:
    """Why a package runs or does not, and the way out."""
    package, verdict = judged.package, judged.verdict
    if verdict.cause is None:
        if package.optional_for:
            return f"CUDA code only for {package.optional_for}"
        if verdict.library_cuda:
            return f"with its CUDA {verdict.library_cuda} library"
        if verdict.outcome == "jit":
            return f"only PTX for {verdict.compute_capability.sm}"
        return f"built for CUDA {package.cuda.major}" if package.cuda else ""
    if verdict.cause == "compiled_at_run_time":
        return short_cause(verdict)
    if package.optional_for:
        return f"optional ({package.optional_for}): {short_cause(verdict)}"
    return f"{short_cause(verdict)}; {_short_remedy(verdict)}"


def short_cause(verdict: CompatVerdict) -> str:
    target = verdict.compute_capability.sm
    if verdict.cause == "old_driver":
        if verdict.flag:
            return f"its PTX needs CUDA {verdict.cuda_needed}"
        if _driver_predates_gpu(verdict):
            return "the driver is older than the GPU"
        return f"needs CUDA {verdict.cuda_needed}"
    if verdict.cause == "no_code":
        if verdict.outcome == "partial":
            files = some_of(map(basename, map(described, verdict.files_not_covered)), most=1)
            return f"no {target} code in {files}"
        return f"no code for {target}"
    if verdict.cause == "no_sass":
        return f"only PTX for {target}"
    if verdict.cause == "old_nvrtc":
        return f"its NVRTC lacks {target}"
    if verdict.cause == "missing_library":
        return f"lacks {some_of(verdict.missing_libraries)}"
    return _CAUSES[verdict.cause or "unknown_code"]


def _short_remedy(verdict: CompatVerdict) -> str:
    has_other_torch = verdict.torch_build or verdict.library_cudas_that_run
    if has_other_torch and verdict.cause != "missing_library":
        other = verdict.torch_build or f"a PyTorch for CUDA {verdict.library_cudas_that_run[-1]}"
        if verdict.cause == "old_driver":
            return f"{_update(verdict)} or {other}"
        return f"install {other}"
    if verdict.cause == "old_driver" and verdict.cuda_needed and verdict.driver_cuda:
        if verdict.flag:
            return f"{_update(verdict)}, or build for {verdict.compute_capability.sm}"
        if _driver_predates_gpu(verdict):
            return _update(verdict)
        older = older_builds(verdict.driver_cuda, verdict.cuda_needed)
        return f"{_update(verdict)} or a {older} build"
    if verdict.cause in ("no_code", "no_sass", "old_nvrtc"):
        is_needed = any(map(is_cuda_library, verdict.files_not_covered))
        may_ignore = verdict.outcome == "partial" and verdict.flag and not is_needed
        return "get a build for this GPU" + (", or --ignore that file" if may_ignore else "")
    if verdict.cause == "without_cuda":
        return "build it from source"
    if verdict.cause == "unread":
        return "install it again"
    if verdict.cause == "unknown_code":
        return "--json has the reason"
    remedy = verdict.remedy or ""
    return remedy[:1].lower() + remedy[1:].removesuffix(".")


def _driver_predates_gpu(verdict: CompatVerdict) -> bool:
    first = first_cuda(verdict.compute_capability)
    return bool(first and verdict.driver_cuda and verdict.driver_cuda < first)


def _update(verdict: CompatVerdict) -> str:
    number = verdict.cuda_needed and driver_number(verdict.cuda_needed)
    return f"install driver {number}" if number else "install a newer driver"


def verdict_block(verdict: CompatVerdict, among: Sequence[CompatVerdict]) -> str:
    title = paragraph(f"{gpu_title(verdict, among)}: {headline(verdict)}", rest="    ")
    return "\n".join([title, *_details([verdict])])


def command_text(command: str, verdicts: Sequence[CompatVerdict]) -> str:
    """Indent a command to paste, and continue it on a second line if the host's shell can."""
    line = f"    {command}"
    # cmd.exe and PowerShell each continue a line in a different way, and neither with a backslash.
    is_posix = verdicts and all(verdict.host.os_name != "windows" for verdict in verdicts)
    if is_posix and len(line) > terminal_width():
        return " \\\n      ".join(line.rsplit(" ", 1))
    return line


def file_verdicts(verdicts: Sequence[CompatVerdict]) -> Iterator[str]:
    if len(verdicts) <= _MOST_PARAGRAPHS:
        yield from (verdict_block(verdict, verdicts) for verdict in verdicts)
        return
    columns: list[Column[CompatVerdict]] = [
        Column("GPU", lambda verdict: _BRAND.sub("", gpu_title(verdict, verdicts)), wraps=True),
        Column("Verdict", short_headline),
        Column("Why", lambda verdict: "" if verdict.runs else short_cause(verdict), wraps=True),
    ]
    yield Table(columns, verdicts).text()
    yield from _problems([("", v, gpu_title(v, verdicts)) for v in verdicts if not v.runs])
    yield _driver_needed([verdict for verdict in verdicts if verdict.runs])


def package_verdicts(result: Compatibility) -> Iterator[str]:
    """The verdicts on the packages of an environment, or on several wheels."""
    verdicts = result.verdicts
    if result.kind == "environment" and len(verdicts) == 1:
        yield from _environment_report(verdicts[0])
        return
    yield paragraph(_summary(result))
    yield from _grid(result)
    yield from _problems(
        (judged.package.name, judged.verdict, gpu_title(verdict, verdicts))
        for verdict in verdicts
        for judged in verdict.packages
        if judged.counts and not judged.verdict.runs and not _follows_torch(judged, verdict)
    )
    yield _driver_needed([each for v in verdicts if v.runs for each in _counting(v)])


def _details(verdicts: Sequence[CompatVerdict]) -> Iterator[str]:
    """The reason that some verdicts share, and their remedies."""
    yield paragraph(verdicts[0].reason, first="  ")
    flags = dict.fromkeys(v.flag for v in verdicts if v.cause in ("no_code", "no_sass"))
    if len(flags) > 1 and None not in flags:
        yield "  Get a build for these GPUs, or rebuild with:"
        yield from (f"    {flag}" for flag in flags)
        return
    for verdict in {verdict.remedy: verdict for verdict in verdicts}.values():
        if verdict.remedy:
            yield paragraph(verdict.remedy, first="  ")
        if verdict.torch_build:
            yield command_text(install_command(verdict.torch_build), [verdict])


def _problems(failures: Iterable[tuple[str, CompatVerdict, str]]) -> Iterator[str]:
    """One paragraph for each reason, from the package, verdict and GPU of each failure."""
    by_package: dict[tuple[str, str], dict[str, CompatVerdict]] = {}
    for package, verdict, gpu in failures:
        by_package.setdefault((package, verdict.reason), {})[gpu] = verdict
    alike: dict[object, tuple[list[str], dict[str, CompatVerdict]]] = {}
    for (package, reason), on_gpu in by_package.items():
        key = reason, *((gpu, verdict.remedy) for gpu, verdict in on_gpu.items())
        alike.setdefault(key, ([], on_gpu))[0].append(package)
    for packages, on_gpu in alike.values():
        where = " on ".join(filter(None, (some_of(packages), some_of(on_gpu, most=6))))
        verdicts = list(on_gpu.values())
        title = paragraph(f"{where}: {headline(verdicts[0])}", rest="    ")
        yield "\n".join([title, *_details(verdicts)])


def _counting(verdict: CompatVerdict) -> list[CompatVerdict]:
    return [judged.verdict for judged in verdict.packages if judged.counts]


def _driver_needed(running: Sequence[CompatVerdict], indent: str = "") -> str:
    """What verdicts assume where they do not know the driver."""
    assuming = [verdict for verdict in running if verdict.driver_cuda is None]
    needed = max(filter(None, (verdict.cuda_needed for verdict in assuming)), default=None)
    if not needed:
        return ""
    last = min(filter(None, (last_cuda(v.compute_capability) for v in assuming)), default=None)
    until = f", up to branch {driver_branch(last)}" if last else ""
    subject = "It needs" if indent else "Where it runs, it needs"
    return paragraph(f"{subject} {drivers_for(needed)}{until}.", first=indent)


def _environment_report(verdict: CompatVerdict) -> Iterator[str]:
    rows = [judged for judged in verdict.packages if not _follows_torch(judged, verdict)]
    if failing := sum(package.runs is False for package in _counting(verdict)):
        summary = f"{failing} of {pluralize(len(verdict.packages), 'package')} "
        summary += "fails" if failing == 1 else "fail"
    else:
        summary = "the environment runs" if verdict.runs else headline(verdict)
    lines = [paragraph(f"{gpu_title(verdict, ())}: {summary}", rest="    ")]
    if verdict.runs:
        lines.append(_driver_needed(_counting(verdict), indent="  "))
        if unjudged := [j.package.name for j in rows if j.package.compiles_at_run_time]:
            sentence = f"The kernels that {some_of(unjudged)} compiles at run time are not checked."
            lines.append(paragraph(sentence, first="  "))
    else:
        lines += _details([verdict])
    yield "\n".join(filter(None, lines))
    cells = [
        [f"{j.package.name} {j.package.version}", short_headline(j.verdict), _package_remark(j)]
        for j in rows
    ]
    if folded := [judged for judged in verdict.packages if _follows_torch(judged, verdict)]:
        # The optional ones are not among the failures that the summary counts.
        optional = sum(not judged.counts for judged in folded)
        remark = "installed with PyTorch" + (f"; {optional} optional" if optional else "")
        cells.insert(1, [pluralize(len(folded), "CUDA library package"), "same as torch", remark])
    is_cramped = max(len(row[0]) for row in cells) > terminal_width() // 2
    columns: list[Column[list[str]]] = [
        Column("Package", itemgetter(0), wraps=is_cramped),
        Column("Verdict", itemgetter(1)),
        Column("Cause and fix", itemgetter(2), wraps=True),
    ]
    yield Table(columns, cells).text()


def _follows_torch(judged: PackageVerdict, whole: CompatVerdict) -> bool:
    """Whether it is a library that fails as PyTorch does, and that another build would replace."""
    torch = whole.packages[0]
    if not (is_torch(torch.package) and torch.verdict.runs is False) or is_torch(judged.package):
        return False
    is_library = judged.package.optional_for or is_library_package(judged.package)
    has_same_cause = judged.verdict.runs is False and judged.verdict.cause == torch.verdict.cause
    return bool(is_library) and has_same_cause


def _summary(result: Compatibility) -> str:
    verdicts = result.verdicts
    gpus = "this GPU" if len(verdicts) == 1 else f"all {len(verdicts)} GPUs"
    if result.kind == "wheels":
        troubled = {j.package.name for v in verdicts for j in v.packages if mark(j) in _BAD_MARKS}
        if len(result.packages) == 1:
            return "The wheel does not pass." if troubled else f"The wheel runs on {gpus}."
        if troubled:
            verb = "does" if len(troubled) == 1 else "do"
            return f"{len(troubled)} of {pluralize(len(result.packages), 'wheel')} {verb} not pass."
        return f"Every wheel runs on {gpus}."
    if result.runs:
        return f"The environment runs on {gpus}."
    names = some_of(gpu_title(v, verdicts) for v in verdicts if v.runs is result.runs)
    if result.runs is None:
        return f"It is unknown whether the environment runs on {names}."
    return f"The environment fails on {names}."


def _grid(result: Compatibility) -> Iterator[str]:
    """A row for each package and a column for each GPU, in as many tables as the width takes."""
    verdicts = result.verdicts
    marks = [{id(j.package): mark(j) for j in verdict.packages} for verdict in verdicts]
    by_gpu: list[Column[InstalledPackage]] = [
        Column(_heading(verdict, verdicts), of_gpu.get).through(id)
        for verdict, of_gpu in zip(verdicts, marks, strict=True)
    ]

    def name(package: InstalledPackage) -> str:
        return f"{package.name} {package.version}".strip()

    def order(package: InstalledPackage) -> tuple[bool, str]:
        return _BAD_MARKS.isdisjoint(of_gpu[id(package)] for of_gpu in marks), name(package).lower()

    rows = sorted(result.packages, key=order)
    # A wheel's name is often too long to share its line, and is of no use in pieces.
    room = max(terminal_width() - Table(by_gpu, rows).text_width(), _NARROWEST_NAME)
    title = "Wheel" if result.kind == "wheels" else "Package"
    names: Column[InstalledPackage] = Column(
        title, lambda package: "" if len(name(package)) > room else name(package)
    )
    for table in Table([names, *by_gpu], rows).split_to_fit():
        yield table.text(above=lambda package: [] if names.value(package) else [name(package)])
    used_marks = {cell for of_gpu in marks for cell in of_gpu.values()}
    legend = [f"{cell}: {words}" for cell, words in _MARK_MEANINGS.items() if cell in used_marks]
    yield paragraph("; ".join(legend))


def _heading(verdict: CompatVerdict, among: Sequence[CompatVerdict]) -> str:
    name, *details = gpu_title(verdict, among).split(", ")
    name = _BRAND.sub("", name.rpartition(" (")[0] or name)
    return "\n".join([name, f"({verdict.compute_capability})", *details])
