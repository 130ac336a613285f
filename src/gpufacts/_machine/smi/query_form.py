"""`nvidia-smi -q`, alone or inside a larger log."""

import re
from collections.abc import Iterator

from gpufacts._machine.smi.printed import (
    DEEPEST,
    PCI_ADDRESS,
    PrintedGpu,
    PrintedValues,
    cut_short,
    number_all,
    refuse_too_many_reports,
)

BANNER = "=NVSMI LOG="
GPU_HEADING = re.compile(rf"\n([ \t]*)GPU ({PCI_ADDRESS})[ \t]*(?=\n|$)")
_HEADER_LINE = re.compile(
    r"\n[ \t]*(Timestamp|(?:Driver|KMD|CUDA|CUDA UMD) Version|Attached GPUs) +: (.*)"
)
_LINE = re.compile(r"\n(.*)")
# People put such a mark where they have left lines out.
_ELISION = re.compile(r"(?i)\s*[\[<(]?\s*(?:\.{3,}|…|snip(?:ped)?)\s*[\]>)]?\s*")
# These sections are worth checking even without the heading of their GPU.
_HEALTH_SECTION = re.compile(
    r"\n([ \t]*)(Remapped Rows|Retired Pages|ECC Errors|Clocks (?:Event|Throttle) Reasons)"
    r"[ \t]*(?=\n)"
)
_ELIDED = "Lines have been left out of the output."
_NO_HEADING = "The output has sections of `nvidia-smi -q`, but does not say which GPU each is for."
# The header is the few lines before the first GPU.
_HEADER_CHARACTERS = 2000


def read_query(text: str, name: str) -> list[PrintedGpu]:
    """`text` starts with a newline."""
    text = _without_log_prefix(text)
    headings = list(GPU_HEADING.finditer(text))
    refuse_too_many_reports(len(headings), name)
    runs: list[list[PrintedGpu]] = []
    header: PrintedValues = {}
    end = 0
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        start = max(end, heading.start() - _HEADER_CHARACTERS)
        if (lines := _HEADER_LINE.findall(text, start, heading.start())) or not runs:
            header = {_key(label): value.strip() for label, value in lines}
            runs.append([])
        stop = following.start() if following else len(text)
        block = list(_block(text, heading.end(), stop, len(heading[1].expandtabs(4))))
        end = block[-1].end() if block else heading.end()
        gpu = _gpu([line[1] for line in block])
        # Every driver lists the processes last, or nearly. `-q -d SECTION` has no product name.
        is_whole = any(
            line[1].lstrip().startswith(("Processes", "Compute Processes")) for line in block
        )
        if not (gpu and gpu.values) or ("product_name" in gpu.values and not (is_whole or gpu.gap)):
            raise cut_short(name, f"in GPU {heading[2]}, or has lost its indentation")
        gpu.values = header | gpu.values | {"id": heading[2]}
        runs[-1].append(gpu)
    for run in runs:
        number_all(run, run[0].values.get("attached_gpus", ""))
    return [gpu for run in runs for gpu in run]


def read_sections(text: str, name: str) -> list[PrintedGpu]:
    """Read sections that were cut out of `-q`, as by grep. One that repeats is another GPU's."""
    headings = list(_HEALTH_SECTION.finditer(text))
    refuse_too_many_reports(len(headings), name)
    gpus: list[PrintedGpu] = []
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        stop = following.start() if following else len(text)
        block = _block(text, heading.end(), stop, len(heading[1].expandtabs(4)))
        section = _gpu([heading[1] + heading[2], *(line[1] for line in block)])
        if not (section and section.values):
            raise cut_short(name, f"under {heading[2]}, or has lost its indentation")
        if not gpus or gpus[-1].values.keys() & section.values.keys():
            gpus.append(PrintedGpu({}, gap=_NO_HEADING))
        gpus[-1].values |= section.values
    return gpus


def _without_log_prefix(text: str) -> str:
    """A CI or container log puts its time before each line, and an e-mail puts ">" there."""
    patterns = set()
    for banner in re.finditer(BANNER, text):
        line = text[max(banner.start() - 200, 0) : banner.start()].rpartition("\n")[2]
        prefix = re.escape(line.rstrip("=").rstrip())
        patterns.add(re.sub(r"\d", r"\\d", prefix) if re.search(r"\d:\d\d", prefix) else prefix)
    # Different prefixes are those of different hosts or programs.
    return (
        re.sub(rf"\n{patterns.pop()}", "\n", text) if len(patterns) == 1 and all(patterns) else text
    )


def _block(text: str, start: int, stop: int, indent: int) -> Iterator[re.Match[str]]:
    """A GPU's lines, which end at the first that is not indented under its heading."""
    for line in _LINE.finditer(text, start, stop):
        if line[1].strip():
            if _indent(line[1].expandtabs(4)) <= indent and not _is_elision(line[1]):
                return
            yield line


def _is_elision(line: str) -> bool:
    return bool(_ELISION.fullmatch(line.strip()[:20]))


def _gpu(lines: list[str]) -> PrintedGpu | None:
    """Return None if what was left out may hold the heading of another GPU or section."""
    gpu = PrintedGpu({})
    headings: list[tuple[int, str]] = []
    for line in lines:
        if ":" not in line and _is_elision(line):
            gpu.gap = _ELIDED
            continue
        label, colon, value = line.expandtabs(4).partition(":")
        indent, key = _indent(label), _key(label)
        while headings and headings[-1][0] >= indent:
            headings.pop()
        if colon:
            path = [heading for _, heading in headings]
            if path[:1] == ["mig_device"]:
                gpu.slices[-1]["/".join([*path[1:], key])] = value.strip()
            elif gpu.gap and path[:1] != ["processes"] and "/".join([*path, key]) in gpu.values:
                return None
            else:
                gpu.values["/".join([*path, key])] = value.strip()
        elif len(headings) < DEEPEST:
            headings.append((indent, key[:80]))
            if key == "mig_device":
                gpu.slices.append({})
    return gpu


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _key(label: str) -> str:
    return "_".join(label.lower().split())
