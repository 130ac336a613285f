"""The user's own catalogue file, which adds products and corrects ours."""

import os
import re
import sys
from typing import Any

from gpufacts._catalog.columns import LIST_COLUMNS, NUMBER_COLUMNS, SEGMENTS, TEXT_COLUMNS
from gpufacts._catalog.rates import rate_exceptions
from gpufacts._catalog.words import words_of
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError

_VARIABLE = "GPUFACTS_CATALOG"
_MAX_GPUS = 1000
# tomllib's time and memory grow with the square of a dotted key's length. No key here has a dot.
_MAX_DOTS_IN_A_LINE = 30


def own_catalog_path() -> str:
    default = os.path.expanduser(os.path.join("~", ".config", "gpufacts", "catalog.toml"))
    return os.environ.get(_VARIABLE) or default


def own_rows() -> list[dict[str, str]]:
    """The file's `[[gpu]]` tables, checked, as cells like those of the shipped table."""
    path = own_catalog_path()
    if not os.environ.get(_VARIABLE) and not os.path.exists(path):
        return []
    rows = []
    for position, entry in enumerate(_read_entries(path), 1):
        try:
            row = {key.lower(): _cell(key.lower(), value) for key, value in entry.items()}
            if not words_of(row.get("name", "")):
                raise ValueError("it needs a name")
        except ValueError as error:
            raise InputError(f"In your catalogue file {path}, GPU {position}: {error}.") from error
        rows.append(row)
    return rows


def _read_entries(path: str) -> list[dict[str, Any]]:
    # Few users have this file, and these imports would slow everyone's first look-up.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    from gpufacts._core.files import read_text

    text = read_text(path, limit_mb=1)
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > _MAX_DOTS_IN_A_LINE:
            raise InputError(
                f"Line {number} of your catalogue file {path} is over the limit of "
                f"{_MAX_DOTS_IN_A_LINE} dots. Split it."
            )
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Your catalogue file {path} is not valid TOML: {error}.") from error
    entries = document.pop("gpu", [])
    if document or not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
        raise InputError(f"In your catalogue file {path}, start each GPU with a line [[gpu]].")
    if len(entries) > _MAX_GPUS:
        raise InputError(f"Your catalogue file {path} is over the limit of {_MAX_GPUS:,} GPUs.")
    return entries


def _cell(key: str, value: Any) -> str:
    if key in NUMBER_COLUMNS:
        low, high = NUMBER_COLUMNS[key]
        kinds = (int,) if isinstance(low, int) else (int, float)
        if type(value) not in kinds or not low <= value <= high:
            kind = "a whole number" if isinstance(low, int) else "a number"
            raise ValueError(f"{key} must be {kind} from {low:g} to {high:.0f}, not {value!r}")
        return str(value)
    if key in LIST_COLUMNS:
        items = [str(item) for item in (value if isinstance(value, list) else [value])]
        return "|".join(map(_device_id, items) if key == "pci_ids" else items)
    if key not in TEXT_COLUMNS:
        keys = ", ".join((*TEXT_COLUMNS, *LIST_COLUMNS, *NUMBER_COLUMNS))
        raise ValueError(f"{key!r} is no key; the keys are {keys}")
    text = str(value).strip()
    choices = {"segment": SEGMENTS, "rates": ("full", *rate_exceptions())}.get(key)
    if choices and text.lower() not in choices:
        raise ValueError(f"{key} must be one of {', '.join(choices)}, not {text!r}")
    if key == "compute_capability" and ComputeCapability.parse(text) is None:
        raise ValueError(f'compute_capability must be like "9.0", not {text!r}')
    if key == "rates" and text.lower() == "full":
        # The table leaves the cell empty for a product at full rate.
        return ""
    return text.lower() if choices else text


def _device_id(text: str) -> str:
    match = re.fullmatch(r"(?:10de:|0x)([0-9a-f]{4})", text.lower())
    if match is None:
        raise ValueError(f'each of pci_ids must be text like "10de:2330", not {text!r}')
    return match[1]
