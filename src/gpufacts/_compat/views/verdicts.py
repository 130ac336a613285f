"""Verdicts as text: a paragraph for each of a few GPUs, and a grid for more."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gpufacts._compat.environment import is_torch
from gpufacts._compat.libraries import is_cuda_library
from gpufacts._compat.result import Compatibility
from gpufacts._compat.torch_builds import install_command
from gpufacts._compat.verdict import CompatVerdict, PackageVerdict
from gpufacts._compat.views.wording import (
    MARK_MEANINGS,
    gpu_title,
    headline,
    mark,
    package_remark,
    short_cause,
    short_headline,
)
from gpufacts._render.text import counted, paragraph, some_of, table, terminal_width
from gpufacts._targets.drivers import driver_branch, drivers_for, last_cuda

_MOST_PARAGRAPHS = 2
_BAD_MARKS = frozenset(("NO", "PART", "PTX", "?"))
_BRAND = re.compile(r"^(NVIDIA )?(GeForce |Tesla )?")
# A grid's columns are two spaces apart, and this is the least room for its names.
_GAP, _NARROWEST_NAME = 2, 16


def verdict_block(verdict: CompatVerdict, among: Sequence[CompatVerdict]) -> str:
    title = paragraph(f"{gpu_title(verdict, among)}: {headline(verdict)}", rest="    ")
    return "\n".join([title, *_details([verdict])])


def file_verdicts(verdicts: Sequence[CompatVerdict]) -> Iterator[str]:
    if len(verdicts) <= _MOST_PARAGRAPHS:
        yield from (verdict_block(verdict, verdicts) for verdict in verdicts)
        return
    titles = (_BRAND.sub("", gpu_title(verdict, verdicts)) for verdict in verdicts)
    rows = [
        [title, short_headline(verdict), "" if verdict.runs else short_cause(verdict)]
        for title, verdict in zip(titles, verdicts, strict=True)
    ]
    yield table(["GPU", "Verdict", "Why"], rows, wrap=(0, 2))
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
            command = f"    {install_command(verdict.torch_build)}"
            # Windows' two shells each continue a line in another way.
            if len(command) > terminal_width() and verdict.host.os_name != "windows":
                command = " \\\n      ".join(command.rsplit(" ", 1))
            yield command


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
        summary = f"{failing} of {counted(len(verdict.packages), 'package')} "
        summary += "fails" if failing == 1 else "fail"
    else:
        summary = "the environment runs" if verdict.runs else headline(verdict)
    lines = [paragraph(f"{gpu_title(verdict, ())}: {summary}", rest="    ")]
    if verdict.runs:
        lines.append(_driver_needed(_counting(verdict), indent="  "))
        if unjudged := [j.package.name for j in rows if j.package.compiles_at_run_time]:
            sentence = f"The kernels that {some_of(unjudged)} compiles at run time are not judged."
            lines.append(paragraph(sentence, first="  "))
    else:
        lines += _details([verdict])
    yield "\n".join(filter(None, lines))
    cells = [
        [f"{j.package.name} {j.package.version}", short_headline(j.verdict), package_remark(j)]
        for j in rows
    ]
    if folded := len(verdict.packages) - len(rows):
        cells.insert(
            1, [counted(folded, "CUDA library package"), "as torch", "PyTorch installs them"]
        )
    is_cramped = max(len(row[0]) for row in cells) > terminal_width() // 2
    header = ["Package", "Verdict", "Why, and the way out"]
    yield table(header, cells, wrap=(0, 2) if is_cramped else (2,))


def _follows_torch(judged: PackageVerdict, whole: CompatVerdict) -> bool:
    """Whether it is a library that fails as PyTorch does, and that another build would replace."""
    torch = whole.packages[0]
    if not (is_torch(torch.package) and torch.verdict.runs is False) or is_torch(judged.package):
        return False
    files = judged.package.files
    is_library = judged.package.optional_for or any(is_cuda_library(file.name) for file in files)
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
            return f"{len(troubled)} of {counted(len(result.packages), 'wheel')} {verb} not pass."
        return f"Every wheel runs on {gpus}."
    if result.runs:
        return f"The environment runs on {gpus}."
    names = some_of(gpu_title(v, verdicts) for v in verdicts if v.runs is result.runs)
    if result.runs is None:
        return f"Whether the environment runs is unknown on {names}."
    return f"The environment fails on {names}."


def _grid(result: Compatibility) -> Iterator[str]:
    """A row for each package and a column for each GPU, in as many tables as the width takes."""
    verdicts = result.verdicts
    headings = [_heading(verdict, verdicts) for verdict in verdicts]
    columns = [{id(j.package): mark(j) for j in verdict.packages} for verdict in verdicts]
    rows = sorted(
        ([f"{p.name} {p.version}".strip(), *(c[id(p)] for c in columns)] for p in result.packages),
        key=lambda row: (_BAD_MARKS.isdisjoint(row[1:]), row[0].lower()),
    )
    widths = [max(map(len, heading.split("\n"))) + _GAP for heading in headings]
    parts: list[list[int]] = [[]]
    for column, width in enumerate(widths):
        used = _NARROWEST_NAME + sum(widths[other] for other in parts[-1])
        if parts[-1] and used + width > terminal_width():
            parts.append([])
        parts[-1].append(column)
    for part in parts:
        room = terminal_width() - sum(widths[column] for column in part)
        lines = []
        for name, *marks in rows:
            # A wheel's name is often too long to share its line, and is of no use in pieces.
            lines += [[name]] if len(name) > room else []
            lines.append(["" if len(name) > room else name, *(marks[column] for column in part)])
        title = "Wheel" if result.kind == "wheels" else "Package"
        yield table([title, *(headings[column] for column in part)], lines)
    used_marks = {cell for row in rows for cell in row[1:]}
    legend = [f"{cell}: {words}" for cell, words in MARK_MEANINGS.items() if cell in used_marks]
    yield paragraph("; ".join(legend))


def _heading(verdict: CompatVerdict, among: Sequence[CompatVerdict]) -> str:
    name, *details = gpu_title(verdict, among).split(", ")
    name = _BRAND.sub("", name.rpartition(" (")[0] or name)
    return "\n".join([name, f"({verdict.compute_capability})", *details])
