"""`nvidia-smi -L`, and `nvidia-smi nvlink -s` or `-e`, which list links under the same lines."""

import re

from gpufacts._machine.smi.printed import PrintedGpu, cut_short, refuse_too_many_reports

GPU_LINE = re.compile(r"\n[ \t]*GPU (\d{1,3}): (.{1,100}?) \(UUID: ([^)\n]{1,60})\)")
# This matches a GPU's line that has been cut or wrapped.
_BROKEN_LINE = re.compile(r"\n[ \t]*GPU (\d{1,3}):(?! .{1,100}? \(UUID: [^)\n]{1,60}\))")
_LINE = re.compile(r"\n(.*)")
_SLICE = re.compile(r"\s*MIG (\S+) +Device +\d+: \(UUID: ([^)]+)\)\s*")
_LINK = re.compile(r"\s*Link (\d{1,3}): (?:(<inactive>)|[\d.,]+ GB/s)\s*")
_COUNTER = re.compile(r"\s*Link (\d{1,3}): ([^:]{1,60}): (?:(\d{1,18})\s*|.*)")
# Blackwell prints other counters than the GPUs before it.
_COUNTERS = {
    "replay errors": "nvlink/replay",
    "recovery errors": "nvlink/recovery",
    "total link recovery events": "nvlink/recovery",
    "link recovery failed events": "nvlink/failed_recovery",
    "crc errors": "nvlink/crc",
}


def read_list(text: str, name: str) -> list[PrintedGpu]:
    """`text` starts with a newline."""
    matches = list(GPU_LINE.finditer(text))
    refuse_too_many_reports(len(matches), name)
    gpus = [_gpu(text, match, name) for match in matches]
    if gpus and (broken := {*_BROKEN_LINE.findall(text)} - {gpu.values["index"] for gpu in gpus}):
        raise cut_short(name, f"at GPU {min(broken)}")
    return gpus


def _gpu(text: str, match: re.Match[str], name: str) -> PrintedGpu:
    index, product, uuid = match.groups()
    gpu = PrintedGpu({"index": index, "name": product, "uuid": uuid})
    counts: dict[str, dict[str, int]] = {}
    for line in (following[1] for following in _LINE.finditer(text, match.end())):
        if part := _SLICE.fullmatch(line):
            values = {"name": f"{product} MIG {part[1]}", "uuid": part[2]}
            if gpu.slices[-1:] != [values]:
                gpu.slices.append(values)
        elif link := _LINK.fullmatch(line):
            gpu.nvlinks = (gpu.nvlinks or {}) | {int(link[1]): not link[2]}
        elif counter := _COUNTER.fullmatch(line):
            if counter[3] and (path := _COUNTERS.get(counter[2].lower())):
                counts.setdefault(path, {})[counter[1]] = int(counter[3])
        elif counts and not line.strip():
            # An empty line follows the counters of each link.
            continue
        elif "all links are inactive" in line.lower():
            gpu.nvlinks = {}
        elif line.lstrip().startswith("MIG"):
            raise cut_short(name, f"under GPU {index}")
        else:
            # Other options of `nvidia-smi nvlink` print other things here, so nothing is counted.
            if line[:1].isspace() and line.strip():
                gpu.nvlinks = None
            break
    gpu.values |= {path: str(sum(by_link.values())) for path, by_link in counts.items()}
    if recovered := [link for link, count in counts.get("nvlink/recovery", {}).items() if count]:
        gpu.values["nvlinks_recovered"] = " ".join(recovered)
    return gpu
