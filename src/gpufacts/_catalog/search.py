"""Filtering and sorting the catalog."""

import operator
import re
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from gpufacts._catalog.architectures import architectures
from gpufacts._catalog.driver_names import NAME_COLUMNS
from gpufacts._catalog.products import products
from gpufacts._catalog.result import SearchResult
from gpufacts._catalog.tables import SEGMENTS
from gpufacts._catalog.words import words_of
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import known_peak
from gpufacts._core.peaks import PRECISIONS

# What a condition or a sort can name besides a precision, and the Gpu field of each.
_KEYS = {
    "cc": "compute_capability",
    "sms": "sm_count",
    "clock": "sm_clock_mhz",
    "memory": "memory_gib",
    "bandwidth": "memory_bandwidth_gbs",
    "power": "power_w",
    "nvlink": "nvlink_gbs",
}
# A larger number is a compute capability typed without its dot, such as 89.
_LARGEST_MAJOR = 50
_MAIN_COLUMNS = ("compute_capability", "sm_count", "memory_gib", "memory_bandwidth_gbs")
_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(rf"\s*(\w+)\s*({'|'.join(_COMPARISONS)})\s*(\S+)\s*")


def search(
    words: str = "",
    *,
    generation: str | None = None,
    segment: str | None = None,
    where: Iterable[str] = (),
    sort: str | None = None,
    ascending: bool = False,
    limit: int | None = None,
    columns: Iterable[str] | None = None,
) -> SearchResult:
    """Filter and sort the GPUs in the catalog.

    Args:
        words: Words that must all match a product's name, chip, generation or memory type.
        generation: An architecture name, such as "Hopper".
        segment: "desktop", "laptop", "workstation", "datacenter" or "embedded".
        where: Conditions that must all hold, such as "memory>=48", "cc=8.9" or "bf16>300". The keys
            are cc, sms, clock (MHz), memory (GiB), bandwidth (GB/s), power (W), nvlink (GB/s) and
            the precisions (dense TFLOP/s). A product whose figure is unknown does not match.
        sort: A key to sort by, largest first and unknown last, or "name".
        ascending: Sort the smallest first.
        limit: Keep only this many products.
        columns: The columns of the table and the CSV: keys as in `where`, or fields of `Gpu`.

    Raises:
        InputError: A condition cannot be read, the limit is below 1, or a key, column, generation
            or segment is unknown.

    Example:
        >>> import gpufacts
        >>> found = gpufacts.search(generation="Ada", where=["memory>=48", "bf16>300"])
        >>> "NVIDIA L40S" in [gpu.name for gpu in found]
        True
    """
    conditions = [where] if isinstance(where, str) else list(where)
    tests = list(map(_condition, conditions))
    if limit is not None and not (isinstance(limit, int) and limit >= 1):
        raise InputError(f"The limit must be a whole number of 1 or more, not {limit!r}.")
    wanted = words_of(words)
    if generation:
        wanted |= _one_of("generation", generation, [a.generation for a in architectures()])
    segment_words = _one_of("segment", segment, SEGMENTS) if segment else None
    gpus = [
        product.gpu
        for product in products()
        if (not wanted or wanted <= product.allowed_words)
        and segment_words in (None, {product.row["segment"]})
        and all(test(product.gpu) for test in tests)
    ]
    keys = list(map(_key, conditions))
    if sort and sort.lower() == "name":
        gpus.sort(key=lambda gpu: gpu.name.removeprefix("NVIDIA "))
    elif sort:
        keys.append(_key(sort))
        gpus = _sorted_by(gpus, keys[-1], ascending)
    chosen = _chosen_columns(columns or ())
    shown = chosen or _usual_columns(keys)
    options = {"generation": generation, "segment": segment, "sort": sort, "limit": limit}
    arguments = [*words.split(), *conditions, *(["--ascending"] if ascending else [])]
    arguments += [f"--{option}={value}" for option, value in options.items() if value]
    return SearchResult(gpus[:limit], shown, bool(chosen), arguments)


def figure_of(gpu: Gpu, key: str) -> Any:
    """The peak for a precision, or else the field of that name. None is unknown."""
    if key in NAME_COLUMNS:
        value = NAME_COLUMNS[key](gpu)
        return "|".join(value) if isinstance(value, tuple) else str(value).lower()
    return known_peak(gpu, key) if key in PRECISIONS else getattr(gpu, key)


def _sorted_by(gpus: list[Gpu], key: str, ascending: bool) -> list[Gpu]:
    figures = [(figure_of(gpu, key), gpu) for gpu in gpus]
    known = [(figure, gpu) for figure, gpu in figures if figure is not None]
    known.sort(key=operator.itemgetter(0), reverse=not ascending)
    return [gpu for _, gpu in known] + [gpu for figure, gpu in figures if figure is None]


def _key(name: str) -> str:
    """The precision or the Gpu field that a condition or a sort names."""
    match = _CONDITION.fullmatch(name)
    key = (match[1] if match else name).lower()
    key = _KEYS.get(key, key)
    if key not in (*_KEYS.values(), *PRECISIONS):
        raise InputError(
            f"Cannot search by {name!r}. Use one of {', '.join((*_KEYS, *PRECISIONS))}."
        )
    return key


def _usual_columns(keys: list[str]) -> list[str]:
    """The main figures, and whatever the search asked about."""
    fields = [field for field in _KEYS.values() if field in keys and field not in _MAIN_COLUMNS]
    precisions = [precision for precision in PRECISIONS if precision in keys]
    return [*_MAIN_COLUMNS, *fields, *(precisions or ["fp32", "bf16"])]


def _chosen_columns(columns: Iterable[str]) -> list[str]:
    text = columns if isinstance(columns, str) else ",".join(columns)
    # The name is always the first column.
    names = [name for name in re.findall(r"[^,\s]+", text.lower()) if name != "name"]
    # A field can be shown if some product has a plain value for it.
    for name in set(names) - {*_KEYS, *PRECISIONS, *NAME_COLUMNS}:
        values = (getattr(product.gpu, name, None) for product in products())
        is_plain = any(isinstance(value, str | Real | ComputeCapability) for value in values)
        if name.startswith("_") or not is_plain:
            raise InputError(
                f"There is no column {name!r}. Use one of {', '.join((*_KEYS, *PRECISIONS))}, or "
                "another field such as chip, memory_type or l2_bytes."
            )
    return list(dict.fromkeys(_KEYS.get(name, name) for name in names))


def _one_of(what: str, text: str, choices: Iterable[str]) -> frozenset[str]:
    known = {words_of(choice): choice for choice in choices}
    if words_of(text) not in known:
        raise InputError(f"Unknown {what} {text!r}. Use one of {', '.join(known.values())}.")
    return words_of(text)


def _condition(text: str) -> Callable[[Gpu], bool]:
    match = _CONDITION.fullmatch(text)
    if match is None:
        raise InputError(f"Cannot read the condition {text!r}. Write one like 'memory>=48'.")
    key, compare = _key(text), _COMPARISONS[match[2]]
    bound: Any = None
    if key == "compute_capability":
        bound = ComputeCapability.parse(match[3]) or ComputeCapability.parse(f"{match[3]}.0")
    elif re.fullmatch(r"\d+\.?\d*|\.\d+", match[3]):
        bound = float(match[3])
    if bound is None or (key == "compute_capability" and bound.major > _LARGEST_MAJOR):
        raise InputError(f"In {text!r}, give a plain number such as 8.9 or 48, with no unit.")
    # "bandwidth=1008" compares only as many digits as were typed.
    is_rounded = isinstance(bound, float) and compare in (operator.eq, operator.ne)
    digits = len(match[3].partition(".")[2])

    def holds(gpu: Gpu) -> bool:
        if (figure := figure_of(gpu, key)) is None:
            return False
        return bool(compare(round(figure, digits) if is_rounded else figure, bound))

    return holds
