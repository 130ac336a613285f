"""The product table: the shipped rows, and the user's own."""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from gpufacts._catalog.architectures import architecture
from gpufacts._catalog.build import architecture_gpu, with_figures
from gpufacts._catalog.columns import LIST_COLUMNS, NUMBER_COLUMNS, parse_number
from gpufacts._catalog.own_rows import own_catalog_path, own_rows
from gpufacts._catalog.rates import capped_tflops_per_sm
from gpufacts._catalog.tables import data_rows, listed
from gpufacts._catalog.words import identifying, search_word, words_of
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.evidence import Evidence
from gpufacts._core.gpu import Gpu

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
    "The rated clock is no bound on a laptop: a thin one can run at half of it, and a well-cooled "
    "one above it. The peaks scale with the clock."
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
        own_file = Evidence("published", f"your catalogue file, {own_catalog_path()}")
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
    for own_row in own_rows():
        # A row corrects each product that its name finds, and otherwise adds one.
        words = words_of(own_row["name"])
        text = search_word(words)
        near = [product for product in table.values() if text in product.search_text]
        matches = [product for product in near if words in product.spellings]
        matches = matches or [product for product in near if product.is_covered_by(words)]
        if not matches and "compute_capability" not in own_row:
            raise InputError(
                f"In your catalogue file {own_catalog_path()}, no product is called "
                f"{own_row['name']!r}. Correct the name, or give a new product a "
                "compute_capability."
            )
        for base in matches or [Product(dict.fromkeys(rows[0], ""))]:
            row = _corrected(base.row, own_row)
            table[row["name"]] = Product(row, base.own_columns | frozenset(own_row))
    return tuple(table.values())


def cite(keys: str) -> str:
    """The citations for a `sources` cell."""
    return "; ".join(_citations()[key] for key in listed(keys))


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


@cache
def _citations() -> dict[str, str]:
    return {row["key"]: row["citation"] for row in data_rows("sources.csv")}
