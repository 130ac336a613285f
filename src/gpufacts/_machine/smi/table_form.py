"""The table that nvidia-smi prints with no options."""

import re
from itertools import pairwise

from gpufacts._machine.smi.printed import (
    PCI_ADDRESS,
    PrintedGpu,
    PrintedValues,
    cut_short,
    refuse_too_many_reports,
)

# The summary at the top of a bug report has "| NVIDIA-SMI version", and is no such table.
TITLE = re.compile(r"\| NVIDIA-SMI (?!version)")
_VERSION = re.compile(r"(Driver|KMD|CUDA|CUDA UMD) Version: *(\S+)")
_BORDER = re.compile(r"[+|][-=+]{20,}[+|]$")
_PART_OF_A_TABLE = re.compile(r"^\s*(?:\||\+-)|(?:\||-\+)$")
_NAME_CELL = re.compile(r"(\d{1,3}) (.+) (On|Off|TCC|WDDM|MCDM|N/A|ERR!)\*?")
_STATE_CELL = re.compile(r"\S+ \S+ \S+ .+ / .+")
_MEMORY = re.compile(r"\d+MiB / (\d+MiB)")
_SWITCHES = {"On": "Enabled", "Off": "Disabled"}
_COMPUTE_MODES = {"E. Process": "Exclusive Process", "E. Thread": "Exclusive Thread"}
_MOST_CHARACTERS = 200_000


def read_tables(text: str, name: str) -> list[PrintedGpu]:
    parts = TITLE.split(text)
    refuse_too_many_reports(len(parts), name)
    gpus = []
    for before, table in pairwise(parts):
        title, *lines = table[:_MOST_CHARACTERS].split("\n")
        header = {
            f"{label.lower().replace(' ', '_')}_version": version
            for label, version in _VERSION.findall(title)
        }
        # The time stands above the top border.
        header["timestamp"] = " ".join(before[-400:].split("\n")[-3:-2])
        listed = [_gpu(rows, header) for rows in _rows_by_gpu(lines, name)]
        _add_slices(listed, lines)
        gpus += listed
    return gpus


def _cells(line: str) -> list[str]:
    """Whatever a logger has put before the first bar is dropped."""
    return [" ".join(cell.split()) for cell in line.split("|")[1:-1]]


def _rows_by_gpu(lines: list[str], name: str) -> list[list[list[str]]]:
    gpus: list[list[list[str]]] = []
    after_border = False
    for line in map(str.rstrip, lines):
        cells = _cells(line)
        if _BORDER.search(line[-200:]):
            after_border = True
        elif len(cells) == 3 and line.endswith("|"):
            if after_border and _NAME_CELL.fullmatch(cells[0][:100]):
                gpus.append([])
            if gpus:
                gpus[-1].append(cells)
            after_border = False
        elif "MIG devices" in line or "rocesses" in line or not _PART_OF_A_TABLE.search(line):
            break
        elif line.strip("| "):
            raise cut_short(name, "in nvidia-smi's table")
    whole = all(len(rows) in (2, 3) and _STATE_CELL.fullmatch(rows[1][0][:100]) for rows in gpus)
    if not (gpus and after_border and whole):
        raise cut_short(name, "in nvidia-smi's table")
    return gpus


def _gpu(rows: list[list[str]], header: PrintedValues) -> PrintedGpu:
    (naming, bus, ecc), (state, memory, use) = rows[:2]
    index, *words, mode = naming.split()
    fan, temperature, _, power = state.split(maxsplit=3)
    draw, _, limit = power.partition(" / ")
    compute_mode = use.partition(" ")[2]
    values = {
        "index": index,
        "name": " ".join(words),
        "persistence_mode": _SWITCHES.get(mode, ""),
        "pci.bus_id": match[0] if (match := re.match(PCI_ADDRESS, bus)) else "",
        "ecc.mode.current": "Enabled" if ecc[:1].isdigit() else _SWITCHES.get(ecc, ""),
        "ecc.errors.uncorrected.volatile.total": ecc.rstrip("*"),
        "fan.speed": fan,
        "temperature.gpu": temperature,
        "power.draw": draw,
        "power.limit": limit,
        "memory.total": match[1] if (match := _MEMORY.fullmatch(memory)) else "",
        "compute_mode": _COMPUTE_MODES.get(compute_mode, compute_mode),
        "mig.mode.current": rows[2][2] if len(rows) > 2 else "",
    }
    return PrintedGpu(header | {key: value for key, value in values.items() if value})


def _add_slices(gpus: list[PrintedGpu], lines: list[str]) -> None:
    by_index = {gpu.values["index"]: gpu for gpu in gpus}
    for line in lines:
        if "Processes" in line:
            return
        if len(cells := _cells(line)) == 4 and (memory := _MEMORY.fullmatch(cells[1])):
            index, sm_count, engines = (cells[at].partition(" ")[0] for at in (0, 2, 3))
            shared = {"multiprocessor_count": sm_count, "copy_engine_count": engines}
            if index in by_index:
                values = {f"device_attributes/shared/{key}": n for key, n in shared.items()}
                by_index[index].slices.append(values | {"memory.total": memory[1]})
