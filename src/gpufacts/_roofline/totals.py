"""The totals of each kernel's launches, and their pairing with a baseline's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, takewhile
from operator import attrgetter, mul
from typing import Any, NamedTuple

from gpufacts._core.estimate import combined
from gpufacts._profiles.launch import COUNTERS, SHAPE, TIME_AVERAGED, TIME_AVERAGED_BY_KEY, Launch
from gpufacts._roofline.work import has_uncounted_tensor_work

# A kernel's name, and what sets it apart from others of that name.
Identity = tuple[str, str | None]

# A template argument that tuning changes: a number, or a floating-point type.
_TUNED_ARGUMENT = re.compile(
    r"(?<=[<,]) ?(?:(?:\([\w ]{1,20}\)|int=)?\d+[uUlL]{0,3}"
    r"|float|double|__half|__nv_bfloat16|c10::Half|c10::BFloat16) ?(?=[,>])"
)
# A pointer tells a list of parameters from the brackets of a label, such as "gemm(m=64, n=64)".
_PARAMETERS = re.compile(r"(?<=[\w>])\((?=[^()]*\*[,)])[A-Za-z_][^()=]*\)$")

_ADDED = ("duration_s", *COUNTERS)
_ADDED_BY_KEY = ("flops", "bytes", "transactions")


def pair_up(before: Sequence[Identity], after: Sequence[Identity]) -> dict[int, int]:
    """For places in `after`, the place in `before` of the same kernel. Repeats pair in order.

    Kernels pair by name. A C++ kernel also pairs across a change of its parameters, or of a size or
    a floating-point type in its template, if each run has only one form of it.
    """
    earlier, later = _places(before), _places(after)
    same = {identity: identity for identity in later if identity in earlier}
    if len(same) < min(len(earlier), len(later)):
        old_forms, new_forms = _only_forms(list(earlier)), _only_forms(list(later))
        same |= {new: old_forms[key] for key, new in new_forms.items() if key in old_forms}
    return {
        new_place: old_place
        for new, old in same.items()
        for new_place, old_place in zip(later[new], earlier[old], strict=False)
    }


def _places(identities: Sequence[Identity]) -> dict[Identity, list[int]]:
    places: dict[Identity, list[int]] = {}
    for place, identity in enumerate(identities):
        places.setdefault(identity, []).append(place)
    return places


def _only_forms(identities: Sequence[Identity]) -> dict[Identity, Identity]:
    """The kernels that are the only form of their function, by that function."""
    functions = [
        (_TUNED_ARGUMENT.sub("", _PARAMETERS.sub("", name)), detail) for name, detail in identities
    ]
    return {key: identities[at[0]] for key, at in _places(functions).items() if len(at) == 1}


class KernelTotal(NamedTuple):
    """The counts of one row of a roofline, before it is judged."""

    counts: Launch
    launches: int = 1
    launch_index: int | None = None
    # Launches left out because the profiler recorded nothing for them.
    blank_launches: int = 0
    # Whether some figure was dropped because only some launches have it.
    is_uneven: bool = False


def identity(launch: Launch) -> Identity:
    return launch.name, launch.detail


def is_blank(launch: Launch) -> bool:
    """Whether nothing was recorded for it, as when it failed."""
    return not (launch.duration_s or launch.flops or launch.bytes or launch.throughput) and all(
        getattr(launch, field) is None for field in _ADDED
    )


def sum_by_kernel(launches: Iterable[Launch]) -> list[KernelTotal]:
    """One total for each name and detail, in order of first launch."""
    groups: dict[Identity, list[Launch]] = {}
    for launch in launches:
        groups.setdefault(identity(launch), []).append(launch)
    return [_total(group) for group in groups.values()]


def _total(group: Sequence[Launch]) -> KernelTotal:
    if len(group) == 1 and group[0].count == 1:
        return KernelTotal(counts=group[0])
    launches = [launch for launch in group if not is_blank(launch)] or group
    counts = _column(launches, "count")
    sums, is_uneven = _sums(launches, counts)
    # Weighted by time, the mean clock gives the cycles that the launches really had.
    weights = (
        list(map(mul, _column(launches, "duration_s"), counts)) if sums["duration_s"] else counts
    )
    whole = sum(weights)
    shares = [weight / whole for weight in weights]
    means: dict[str, Any] = {
        field: _weighted(_column(launches, field), shares) for field in TIME_AVERAGED
    }
    for field in TIME_AVERAGED_BY_KEY:
        means[field], _ = _weighted_by_key(_column(launches, field), shares, default=None)
    return KernelTotal(
        counts=Launch(**sums, **means, **_in_common(launches)),
        launches=sum(counts),
        blank_launches=sum(launch.count for launch in group) - sum(counts),
        is_uneven=is_uneven,
    )


def _sums(launches: Sequence[Launch], counts: Sequence[int]) -> tuple[dict[str, Any], bool]:
    """The fields that add up, and whether any had to be dropped."""
    sums: dict[str, Any] = {}
    is_uneven = False
    # A profiler may leave a precision uncounted. Any other source lists all of a launch's FLOPs.
    lists_all_flops = launches[0].bytes_source != "counters"
    for field in _ADDED:
        values = _column(launches, field)
        sums[field] = _weighted(values, counts)
        is_uneven |= sums[field] is None and any(values)
    for field in _ADDED_BY_KEY:
        maps = _column(launches, field)
        default = 0.0 if field == "flops" and lists_all_flops and all(maps) else None
        sums[field], dropped = _weighted_by_key(maps, counts, default)
        is_uneven |= dropped
        if dropped and field == "flops":
            # The rest would pass for the kernel's whole arithmetic.
            sums[field] = {}
    for field in ("flops", "bytes"):
        accuracies = _column(launches, f"{field}_accuracy")
        if field == "flops" and any(map(has_uncounted_tensor_work, launches)):
            accuracies.append("lower_limit")
        if accuracy := combined(accuracies):
            sums[f"{field}_accuracy"] = accuracy
        else:
            sums[field] = {}
    return sums, is_uneven


def _in_common(launches: Sequence[Launch]) -> dict[str, Any]:
    """The fields that describe the kernel, where its launches agree on them."""
    fields: dict[str, Any] = {}
    for field in ("name", "detail", "bytes_spread", "l2_bytes_to_hold", *SHAPE):
        values = set(_column(launches, field))
        fields[field] = values.pop() if len(values) == 1 else None
    used = set(_column(launches, "used_tensor_cores"))
    is_open = None in used and True not in used
    return fields | {
        "used_tensor_cores": None if is_open else True in used,
        "nvtx_ranges": _shared_ranges(launches),
        "bytes_source": launches[0].bytes_source,
        "l1_lacks_bulk_copies": any(_column(launches, "l1_lacks_bulk_copies")),
        "has_negligible_flops": all(_column(launches, "has_negligible_flops")),
        "has_loose_bounds": any(_column(launches, "has_loose_bounds")),
        "origin": launches[0].origin,
        "uncounted_reason": next(filter(None, _column(launches, "uncounted_reason")), None),
    }


def _shared_ranges(launches: Sequence[Launch]) -> tuple[str, ...]:
    """The outer NVTX ranges that every launch is in."""
    stacks = set(_column(launches, "nvtx_ranges"))
    names_by_depth = map(set, zip(*stacks, strict=False))
    return tuple(name for (name,) in takewhile(lambda names: len(names) == 1, names_by_depth))


def _column(launches: Sequence[Launch], field: str) -> list[Any]:
    return list(map(attrgetter(field), launches))


def _weighted(values: Sequence[Any], weights: Sequence[float]) -> float | None:
    return None if None in values else sum(map(mul, values, weights))


def _weighted_by_key(
    maps: Sequence[Mapping[str, float]], weights: Sequence[float], default: float | None
) -> tuple[dict[str, float], bool]:
    """The sums of the keys that every launch has, and whether any work was dropped."""
    sums, dropped = {}, False
    key_lists = dict.fromkeys(map(tuple, maps))
    for key in dict.fromkeys(chain.from_iterable(key_lists)):
        values = [entry.get(key, default) for entry in maps]
        total = _weighted(values, weights)
        if total is None:
            dropped |= any(values)
        else:
            sums[key] = total
    return sums, dropped
