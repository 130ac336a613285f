"""Turns a printed GPU into the replies that NVML would have given, in NVML's units."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from gpufacts._core import attributes, driver_errors
from gpufacts._core.attributes import ATTRIBUTES, Query
from gpufacts._core.errors import InputError
from gpufacts._machine.smi.printed import (
    CLOCK_REASONS,
    QUERIES,
    SAVE_ADVICE,
    PrintedGpu,
    PrintedValues,
    letters_of,
)
from gpufacts._machine.state import (
    ERR,
    FABRIC_MASK_SHIFTS,
    LINK_COUNTERS,
    READ_FAILURES,
    STATE_QUERIES,
    ClockReason,
)

# The words of nvmlErrorString, and of nvidia-smi's own complaints.
_ERROR_CODES = {
    "version mismatch": 18,
    "couldn't communicate with the nvidia driver": 9,
    "driver not loaded": 9,
    "couldn't find libnvidia-ml": 12,
    "blocked by the operating system": 17,
    "permission": 4,
    "gpu is lost": 15,
    "requires reset": 16,
    "unknown error": 999,
    "timeout": 10,
    "not supported": 3,
    "n/a": 3,
    "deprecated": 3,
}
_NOT_ASKED = (driver_errors.NVML_NOT_SUPPORTED, driver_errors.NVML_NO_PERMISSION)
_LOST_WORDS = {"GPU is lost", "GPU requires reset", "[GPU is lost]", "[GPU requires reset]"}
# The factor from each unit that may be printed to NVML's own. Old drivers wrote MB for MiB.
_SCALES = {
    "MiB": {"": 2**20, "mib": 2**20, "mb": 2**20, "gib": 2**30},
    "W": {"": 1000, "w": 1000},
    "C": {"": 1, "c": 1, "°c": 1},
    "number": {"": 1, "x": 1, "mhz": 1, "%": 1},
}
_QUANTITY = re.compile(r"(-?\d[\d,.' \u202f]{0,17}?)\s*([^\d\s,.']*)")
_THOUSANDS = re.compile(r"(\d{1,3})((?:[,.' \u202f]\d{3})+)(?:[,.](\d\d?))?")
_FLAGS = {
    **dict.fromkeys(("no", "false", "notactive", "disabled", "0"), 0),
    **dict.fromkeys(("yes", "true", "active", "enabled", "1"), 1),
}
# The value of each word, and under "" that of any other word. An unknown one is never healthy.
_WORDS = {
    STATE_QUERIES[name]: words
    for name, words in {
        "recovery_action": {
            "none": 0, "reset": 1, "reboot": 2, "drainp2p": 3, "drainandreset": 4, "": 99,
            "gpureset": 1, "nodereboot": 2,
        },
        "fabric_state": {"notstarted": 1, "inprogress": 2, "completed": 3, "": 99},
        "fabric_status": {"success": 0, "nvmlsuccess": 0, "": driver_errors.UNKNOWN},
        "fabric_health_summary": {"healthy": 1, "limitedcapacity": 3, "": 2},
        "inforom_valid": {"valid": 1, "": 0},
    }.items()
}  # fmt: skip
_WORDS |= {
    attribute.nvml: _FLAGS
    if attribute.meanings is attributes.SWITCH
    else {letters_of(str(word)): number for number, word in enumerate(attribute.meanings)}
    for attribute in ATTRIBUTES
    if attribute.nvml and attribute.meanings
}
_ECC_COLUMN = "ecc.errors.uncorrected.volatile."
_DRAM = ("dram", "device_memory")
# The columns of each group count the same errors as those of the other groups, or some of them.
_SRAM = (
    ("sram",),
    ("sram.parity", "sram.secded"),
    ("register_file", "l1_cache", "l2_cache", "texture_memory", "cbu"),
)
ECC_COLUMNS = [_ECC_COLUMN + memory for group in (_DRAM, *_SRAM) for memory in group]
_UNCORRECTABLE = re.compile(
    r"ecc_errors/volatile/(?:\w+_uncorrectable|double_bit/(?!total))"
    r"|ecc_error_count/volatile(?:_count)?/sram_uncorrectable"
)
_HEALTH_PATHS = {
    *(path for query in STATE_QUERIES.values() for path in query.smi),
    *(
        path
        for attribute in ATTRIBUTES
        if attribute.nvml and attribute.key in ("power_limit_w", "pcie_lanes_current")
        for path in attribute.nvml.smi
    ),
    *ECC_COLUMNS,
}
_HEALTH_SECTIONS = re.compile(
    r"clocks_(?:event|throttle)_reasons[./](?:active|.*slowdown)|fabric[./]health"
)


def device_replies(gpu: PrintedGpu, name: str) -> dict[str, Any]:
    """`name` is the file's, for messages."""
    device = _replies(gpu.values, QUERIES, name)
    device |= _clock_reasons(gpu.values) | _fabric_health(gpu.values)
    _add_up_ecc_errors(device, gpu)
    # A GPU in trouble gives these in place of any value, or of a whole section.
    for text in _LOST_WORDS.intersection(gpu.values.values()):
        device["errors"]["handle"] = error_code(text)
    if gpu.slices:
        parts = (_replies(part, attributes.NVML_SLICE, name) for part in gpu.slices)
        device["slices"] = {str(place): part for place, part in enumerate(parts)}
    if gpu.nvlinks is not None:
        # NVML lists the far end of each active link, which nvidia-smi does not print.
        device["nvlinks"] = [None] * sum(gpu.nvlinks.values())
    if recovered := gpu.values.get("nvlinks_recovered"):
        device["nvlinks_recovered"] = list(map(int, recovered.split()))
    if gpu.index is None:
        device["has_index"] = False
    if gpu.first and (then := gpu.first.time) and (now := gpu.time) and now > then:
        counts = _replies(gpu.first.values, (STATE_QUERIES[key] for key in LINK_COUNTERS), name)
        del counts["errors"]
        device["earlier"] = {"seconds": (now - then).total_seconds(), **counts}
    return device


def is_lost(gpu: PrintedGpu) -> bool:
    return not (_LOST_WORDS.isdisjoint(gpu.values.values()) or gpu.uuid)


def is_read_by_health(path: str, text: str) -> bool:
    return text in _LOST_WORDS or _is_health_path(path)


@lru_cache(maxsize=1024)
def _is_health_path(path: str) -> bool:
    return path in _HEALTH_PATHS or bool(_UNCORRECTABLE.match(path) or _HEALTH_SECTIONS.match(path))


def error_code(text: str) -> int | str | None:
    if ERR in text:
        return ERR
    text = text.lower()
    return next((code for words, code in _ERROR_CODES.items() if words in text), None)


def _replies(values: PrintedValues, queries: Iterable[Query], name: str) -> dict[str, Any]:
    replies: dict[str, Any] = {}
    errors = {}
    for query in queries:
        for text in filter(None, map(values.get, query.smi)):
            code = None if text[0].isdigit() else error_code(text)
            # The fabric's status is itself an error code, unless it could not be asked for.
            is_status = query is STATE_QUERIES["fabric_status"] and code not in _NOT_ASKED
            if code and not is_status:
                if query.key not in replies:
                    errors[query.key] = code
            elif (value := _value(query, text, name)) is not None:
                replies[query.key] = value
                errors.pop(query.key, None)
                # XML has two flags for a pending retirement, and either counts.
                if value or query.printed_as != "flag":
                    break
    return replies | {"errors": errors}


def _value(query: Query, text: str, name: str) -> object:
    # Both nvidia-smi and people who scrub a file put brackets around what is not a value.
    if text.startswith("["):
        return None
    words = _FLAGS if query.printed_as == "flag" else _WORDS.get(query)
    if words:
        return words.get(letters_of(text), words.get(""))
    if query.printed_as == "text":
        return " ".join(text.split())
    if query.printed_as == "hex":
        return int(text, 16) if re.fullmatch(r"(?i)(0x)?[0-9a-f]{8}", text) else None
    if not text.removeprefix("-" if query.printed_as == "C" else "")[:1].isdigit():
        return None
    if query.printed_as in ("major", "minor"):
        if match := re.fullmatch(r"(\d\d?)(?:[.,](\d)0*)?", text):
            return int(match[1] if query.printed_as == "major" else match[2] or 0)
    elif (quantity := _quantity(text, _SCALES[query.printed_as])) is not None:
        return quantity
    raise InputError(f'In {name}, "{text:.40}" is not a valid {query.smi[0]}. {SAVE_ADVICE}')


def _quantity(text: str, scales: dict[str, int]) -> int | None:
    match = _QUANTITY.fullmatch(text)
    if not match or not (scale := scales.get(match[2].lower())):
        return None
    digits = match[1]
    if grouped := _THOUSANDS.fullmatch(digits):
        # Three digits after a mark are thousands, but not in 72.500 W or 79.647 GiB.
        is_gib, is_watts = scale == _SCALES["MiB"]["gib"], scales is _SCALES["W"]
        if not (is_gib or (is_watts and len(grouped[1]) > 1)):
            digits = grouped[1] + re.sub(r"\D", "", grouped[2]) + f".{grouped[3] or 0}"
    if not re.fullmatch(r"-?\d+(?:[,.]\d+)?", digits):
        return None
    quantity = round(float(digits.replace(",", ".")) * scale)
    return quantity if quantity < 2**63 else None


def _clock_reasons(values: PrintedValues) -> dict[str, int]:
    """nvidia-smi prints a line or a column for each bit, under a heading that has been renamed."""
    active = known = 0
    for path, text in values.items():
        if not path.startswith(("clocks_event_reasons", "clocks_throttle_reasons")):
            continue
        if path.endswith("reasons.active") and re.fullmatch("0x[0-9a-fA-F]{1,16}", text):
            known = sum(ClockReason)
            active |= int(text, 16) & known
        for ending, reason in CLOCK_REASONS.items():
            flag = _FLAGS.get(letters_of(text)) if path.endswith(ending) else None
            if flag is not None and "counters" not in path:
                known |= reason
                active |= reason if flag else 0
    keys = (STATE_QUERIES[name].key for name in ("clock_reasons", "known_clock_reasons"))
    return dict(zip(keys, (active, known), strict=True)) if known else {}


def _fabric_health(values: PrintedValues) -> dict[str, int]:
    mask = 0
    for part, shift in FABRIC_MASK_SHIFTS.items():
        text = values.get(f"fabric/health/{part}") or values.get(f"fabric.health.{part}")
        if text and not error_code(text):
            is_bad = letters_of(text) not in ("full", "false", "none")
            bad, good = (2, 1) if part == "incorrect_configuration" else (1, 2)
            mask |= (bad if is_bad else good) << shift
    return {STATE_QUERIES["fabric_health_mask"].key: mask} if mask else {}


def _add_up_ecc_errors(device: dict[str, Any], gpu: PrintedGpu) -> None:
    """Since Turing, `-q` prints a count for each kind of memory and MIG slice, and no total."""
    key = STATE_QUERIES["uncorrectable_ecc_errors"].key
    whole, *slices = map(_uncorrectable_errors, (gpu.values, *gpu.slices))
    dram = _counts(gpu.values.get(_ECC_COLUMN + memory, "") for memory in _DRAM)
    sram = max(
        sum(_counts(gpu.values.get(_ECC_COLUMN + memory, "") for memory in group))
        for group in _SRAM
    )
    in_slices = sum(map(sum, slices))
    total = max(device.get(key, 0), sum(whole), in_slices, max(dram, default=0) + sram)
    texts = (
        text
        for path, text in gpu.values.items()
        if _UNCORRECTABLE.match(path) or path.startswith(_ECC_COLUMN)
    )
    failure = next((code for code in map(error_code, texts) if code in READ_FAILURES), None)
    if failure:
        device["errors"][key] = failure
        device.pop(key, None)
    # A zero for a slice or for SRAM alone says nothing of DRAM, so it does not pass the GPU.
    if total or ((whole or dram) and not failure):
        device[key] = total
        device["errors"].pop(key, None)


def _uncorrectable_errors(values: PrintedValues) -> list[int]:
    return _counts(text for path, text in values.items() if _UNCORRECTABLE.match(path))


def _counts(texts: Iterable[str]) -> list[int]:
    return [n for text in texts if (n := _quantity(text, _SCALES["number"])) is not None]
