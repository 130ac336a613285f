"""The products of the catalog, with any rows that the user has added."""

import os
import re
import sys
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from gpufacts._catalog.architectures import architecture, capped_tflops_per_sm, rate_exceptions
from gpufacts._catalog.build import architecture_gpu, with_figures
from gpufacts._catalog.tables import (
    LIST_COLUMNS,
    NUMBER_COLUMNS,
    SEGMENTS,
    TEXT_COLUMNS,
    data_rows,
    listed,
    parse_number,
)
from gpufacts._catalog.words import identifying, search_word, words_of
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.evidence import Evidence
from gpufacts._core.gpu import Gpu

_VARIABLE = "GPUFACTS_CATALOG"
_MAX_GPUS = 1000
# tomllib's time and memory grow with the square of a dotted key's length, so the dots in a line are
# capped. No valid key has a dot.
_MAX_DOTS_IN_A_LINE = 30

# People put these words with any product of a segment, as in "Tesla A100".
_SEGMENT_WORDS = {
    "datacenter": {"tesla"},
    "workstation": {"quadro", "desktop", "workstation"},
    "desktop": {"desktop"},
    "laptop": {"laptop"},
}
_TEXT_FIELDS = ("segment", "memory_type", "confirmed_by")
_LAPTOP_LIMIT = "a laptop's maker sets the power limit, and with it the clocks"
_LAPTOP_CLOCK = (
    "A laptop's real clock can be far from the rated one: a thin laptop may run at half of it, "
    "and a well-cooled one above it. The peaks scale with the clock."
)
_RATES_NOT_GIVEN = "?"
_FORM_FACTOR = re.compile(r"SXM\d?|PCIe", re.IGNORECASE)


class Product:
    """One row of the table. Everything but its names is worked out on first use."""

    def __init__(self, row: Mapping[str, str], own_columns: frozenset[str] = frozenset()) -> None:
        self.row = row
        self.name = row["name"]
        self.own_columns = own_columns
        self.names = (self.name, *listed(row["driver_names"]), *listed(row["aliases"]))
        self.chips = listed(row["chip"])
        self.search_text = " ".join((*self.names, *self.chips, row["more_words"])).casefold()

    def is_covered_by(self, words: frozenset[str]) -> bool:
        return any(needed <= words for needed in self.needed_words) and words <= self.allowed_words

    @cached_property
    def spellings(self) -> frozenset[frozenset[str]]:
        return frozenset(map(words_of, self.names))

    @cached_property
    def needed_words(self) -> frozenset[frozenset[str]]:
        """A query that means this product holds all the words of one of these sets."""
        if self.row["rare"]:
            return frozenset(words - {"tesla"} for words in self.spellings)
        # On a desktop card, Max-Q is an edition and not another product line.
        optional = set() if self.row["segment"] == "laptop" else {"maxq"}
        return frozenset(identifying(words) - optional for words in self.spellings)

    @cached_property
    def allowed_words(self) -> frozenset[str]:
        """A query that means this product holds no other word."""
        row = self.row
        table = architecture(ComputeCapability.parse(row["compute_capability"]))
        facts = [row["memory_type"], *self.chips, row["more_words"]]
        facts += [table.generation] if table else []
        facts += ["nvlink"] if row["nvlink_gbs"] else []
        facts += ["pcie"] if row["segment"] in ("desktop", "workstation") else []
        words = words_of(" ".join(facts)).union(*self.spellings)
        size = {row["memory_gib"], f"{row['memory_gib']}gb"}
        socket = {"sxm", "dgx"} if any(word.startswith("sxm") for word in words) else set()
        return words | size | socket | _SEGMENT_WORDS.get(row["segment"], set())

    @cached_property
    def gpu(self) -> Gpu:
        row = self.row
        capability = ComputeCapability.parse(row["compute_capability"])
        figures: dict[str, Any] = {
            column: parse_number(row[column]) for column in NUMBER_COLUMNS if row[column]
        }
        figures |= {column: row[column] for column in _TEXT_FIELDS if row[column]}
        if capability:
            figures["compute_capability"] = capability
        if row["segment"] == "datacenter" and (form := _FORM_FACTOR.search(" ".join(self.names))):
            figures["form_factor"] = form[0].upper().replace("PCIE", "PCIe")
        chip = self.chips[0] if len(self.chips) == 1 else None
        if chip:
            figures["chip"] = chip
        shipped = Evidence("published", cite(row["sources"]))
        own_file = Evidence("published", f"your catalog file, {_own_catalog_path()}")
        evidence = {name: own_file if name in self.own_columns else shipped for name in figures}
        for name in set(listed(row["upper_limits"])) - self.own_columns:
            evidence[name] = Evidence("published", shipped.detail, upper_limit=_LAPTOP_LIMIT)
        notes = [row["note"]] if row["note"] else []
        if row["segment"] == "laptop" and "sm_clock_mhz" in figures:
            notes.append(_LAPTOP_CLOCK)
        elif row["segment"] == "laptop":
            evidence["sm_clock_mhz"] = Evidence("absent", _LAPTOP_LIMIT)
        if len(self.chips) > 1:
            evidence["chip"] = Evidence("absent", f"boards use {' or '.join(self.chips)}")
        if "l2_kib" in figures:
            figures["l2_bytes"] = round(figures.pop("l2_kib") * 1024)
            evidence["l2_bytes"] = evidence.pop("l2_kib")
        exception = None if row["rates"] == _RATES_NOT_GIVEN else row["rates"]
        return with_figures(
            architecture_gpu(self.name, capability, chip=chip, rate_exception=exception),
            figures,
            evidence,
            product=self.name,
            capped_tflops_per_sm=capped_tflops_per_sm(
                exception, figures.get("sm_count"), figures.get("sm_clock_mhz")
            ),
            notes=tuple(notes),
        )


@cache
def products() -> tuple[Product, ...]:
    rows = data_rows("products.csv")
    table = {row["name"]: Product(row) for row in rows}
    for own_row in _own_rows():
        # A row corrects each product that its name finds, and otherwise adds one.
        words = words_of(own_row["name"])
        text = search_word(words)
        near = [product for product in table.values() if text in product.search_text]
        matches = [product for product in near if words in product.spellings]
        matches = matches or [product for product in near if product.is_covered_by(words)]
        if not matches and "compute_capability" not in own_row:
            raise InputError(
                f"In your catalog file {_own_catalog_path()}, no product is called "
                f"{own_row['name']!r}. Correct the name or, if this is a new product, add its "
                "compute_capability."
            )
        for base in matches or [Product(dict.fromkeys(rows[0], ""))]:
            row = _corrected(base.row, own_row)
            table[row["name"]] = Product(row, base.own_columns | frozenset(own_row))
    return tuple(table.values())


def cite(keys: str) -> str:
    """The citations for a `sources` cell."""
    return "; ".join(_citations()[key] for key in listed(keys))


@cache
def _citations() -> dict[str, str]:
    return {row["key"]: row["citation"] for row in data_rows("sources.csv")}


def _corrected(base: Mapping[str, str], own_row: Mapping[str, str]) -> dict[str, str]:
    row = {**base, **own_row, "name": base["name"] or own_row["name"]}
    for column in LIST_COLUMNS:
        row[column] = "|".join(listed(base[column]) + listed(own_row.get(column, "")))
    if own_row.get("sm_count", base["sm_count"]) != base["sm_count"]:
        row["confirmed_by"] = ""
    if own_row.keys() & {"memory_clock_mhz", "memory_bus_bits"}:
        row["memory_bandwidth_gbs"] = own_row.get("memory_bandwidth_gbs", "")
    if not base["name"] and "rates" not in own_row:
        row["rates"] = _RATES_NOT_GIVEN
    return row


def _own_catalog_path() -> str:
    default = os.path.expanduser(os.path.join("~", ".config", "gpufacts", "catalog.toml"))
    return os.environ.get(_VARIABLE) or default


def _own_rows() -> list[dict[str, str]]:
    """The file's `[[gpu]]` tables, checked, as cells like those of the shipped table."""
    path = _own_catalog_path()
    if not os.environ.get(_VARIABLE) and not os.path.exists(path):
        return []
    rows = []
    for position, entry in enumerate(_read_entries(path), 1):
        try:
            row = {key.lower(): _cell(key.lower(), value) for key, value in entry.items()}
            if not words_of(row.get("name", "")):
                raise ValueError("it needs a name")
        except ValueError as error:
            raise InputError(f"In your catalog file {path}, GPU {position}: {error}.") from error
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
                f"Line {number} of your catalog file {path} has more than {_MAX_DOTS_IN_A_LINE} "
                "'.' characters, which is the limit for one line. Split it over several lines."
            )
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Your catalog file {path} is not valid TOML: {error}.") from error
    entries = document.pop("gpu", [])
    if document or not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
        raise InputError(f"In your catalog file {path}, start each GPU with a line [[gpu]].")
    if len(entries) > _MAX_GPUS:
        raise InputError(f"Your catalog file {path} is over the limit of {_MAX_GPUS:,} GPUs.")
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
        raise ValueError(f"{key!r} is not a valid key; the keys are {keys}")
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
