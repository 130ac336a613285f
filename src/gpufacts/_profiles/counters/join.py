"""Joins the tables of several profiles, launch by launch, for one GPU.

Tables with the same metrics hold different launches, and follow one another. Tables with
different metrics hold the same launches, and complete one another.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.frozen import FrozenMap
from gpufacts._profiles.counters import metrics
from gpufacts._profiles.counters.columns import (
    GREATEST,
    LEAST,
    Column,
    LaunchHeading,
    MetricTable,
    first,
)
from gpufacts._profiles.launch import some_kernels
from gpufacts._profiles.text.numbers import MISSING

# Two launches that differ in one of these ran on different kinds of GPU.
_IDENTITY = ("name", "compute_capability", "sm_count")
# A spreadsheet turns 8.0 into 8, and 8.6 into 8,6.
_CAPABILITY = r"([1-9]\d?)(?:[.,](\d)0*)?"

# Two exports of one launch differ by their rounding.
_SAME_TIME = 0.006
# Counts this close are taken as equal: a kernel's extremes, or one launch's count in two runs.
_SAME_COUNT = 0.01


def device_of(tables: Sequence[MetricTable]) -> FrozenMap[str, Any]:
    """What the tables say of their GPU, keyed by Gpu field names. They must agree."""
    device: dict[str, Any] = {}
    first_file = tables[0].file
    for table in tables:
        for seen in _devices(table):
            if any(device.get(key, seen[key]) != seen[key] for key in _IDENTITY if key in seen):
                raise _mixed(device, first_file, seen, table.file)
            if not device:
                first_file = table.file
            device = seen | device
    return FrozenMap(device)


def several_devices_note(tables: Sequence[MetricTable]) -> list[str]:
    indices = sorted({kernel.device for table in tables for kernel in table.kernels} - {""})
    if len(indices) < 2:
        return []
    return [
        f"The launches ran on devices {', '.join(indices)}, which look identical in the profile. "
        "Their times are added, and are judged against the roofs of one GPU."
    ]


def _devices(table: MetricTable) -> list[dict[str, Any]]:
    """One description for each distinct GPU in a table."""
    columns = {
        field: column
        for field, (names, _) in metrics.DEVICE_FIELDS.items()
        if (column := first(*map(table.columns.get, names)))
    }
    # One launch on each device is enough to describe it.
    samples = {
        (kernel.process, kernel.device, kernel.gpu_name, kernel.capability): index
        for kernel, index in dict(zip(table.kernels, count())).items()
    }
    devices = []
    for (_, _, name, capability), index in samples.items():
        version = [table.columns[m][index] for m in metrics.CAPABILITY if m in table.columns]
        device: dict[str, Any] = {"name": name} if name else {}
        if len(version) == 2 and not math.isnan(sum(version)):
            device["compute_capability"] = ComputeCapability(*map(int, version))
        elif match := re.fullmatch(_CAPABILITY, capability):
            device["compute_capability"] = ComputeCapability(int(match[1]), int(match[2] or 0))
        for field, column in columns.items():
            divisor = metrics.DEVICE_FIELDS[field][1]
            if column[index] > 0:
                device[field] = column[index] / divisor if divisor > 1 else round(column[index])
        if "integrated" in device:
            device["integrated"] = True
        devices.append(device)
    return devices


def _mixed(device: dict[str, Any], file: str, other: dict[str, Any], other_file: str) -> InputError:
    if file == other_file:
        return InputError(
            f"{file} has launches on different GPUs ({_describe(device)}; {_describe(other)}), "
            "and a roofline is for one GPU. Profile them one at a time, with ncu --devices N."
        )
    return InputError(
        f"{file} ({_describe(device)}) and {other_file} ({_describe(other)}) come from different "
        "GPUs, so they are not one run. Pass them one at a time."
    )


def _describe(device: dict[str, Any]) -> str:
    forms = {"name": "{}", "compute_capability": "compute capability {}", "sm_count": "{} SMs"}
    return ", ".join(form.format(device[key]) for key, form in forms.items() if key in device)


def joined(tables: Sequence[MetricTable], *, will_sum: bool) -> MetricTable:
    """With `will_sum`, an average may be spread over its launches, since their sum is right."""
    by_metrics: dict[frozenset[str], list[MetricTable]] = defaultdict(list)
    for table in tables:
        by_metrics[frozenset(table.columns)].append(table)
    whole, *others = sorted(map(_in_sequence, by_metrics.values()), key=_precedence)
    for other in others:
        _complete(whole, other, will_sum)
    return whole


def _precedence(table: MetricTable) -> tuple[bool, bool, int]:
    """The table that leads lists single launches, has times, and is the longest."""
    has_averages = any(kernel.invocations > 1 for kernel in table.kernels)
    return has_averages, metrics.DURATION not in table.columns, -len(table.kernels)


def _in_sequence(tables: list[MetricTable]) -> MetricTable:
    whole, *others = tables
    seen = _times_by_identity(whole) if others else {}
    new = []
    for table in others:
        times = _times_by_identity(table)
        # A few launches may agree by chance, but not all.
        if not all(
            key in seen and math.isclose(time, seen[key], rel_tol=_SAME_TIME)
            for key, time in times.items()
        ):
            new.append(table)
            seen |= times
        elif table.columns:
            whole.notes.append(f"{table.file} repeats launches already read; they count once.")
    for name, column in whole.columns.items():
        # This makes a new list, since two names may share a column.
        whole.columns[name] = column + [value for table in new for value in table.columns[name]]
    for table in new:
        whole.kernels += table.kernels
        whole.ids += table.ids
    return whole


def _times_by_identity(table: MetricTable) -> dict[tuple[object, ...], float]:
    """Each launch's time or, without times, its first metric."""
    column = table.columns.get(metrics.DURATION) or next(iter(table.columns.values()), None)
    values = column or [0.0] * len(table.kernels)
    return {
        (launch_id, kernel): -1 if math.isnan(value) else value
        for launch_id, kernel, value in zip(table.ids, table.kernels, values, strict=True)
    }


def _complete(whole: MetricTable, other: MetricTable, will_sum: bool) -> None:
    """Give each launch of `whole` what `other` knows of it."""
    partners: dict[int, int] = {}
    rows_by_name = _by_name(whole)
    only_in_other: list[int] = []
    unpaired = []
    for name, other_rows in _by_name(other).items():
        if name not in rows_by_name:
            only_in_other += other_rows
        elif pairs := _pairs(whole, rows_by_name[name], other, other_rows):
            partners |= pairs
        else:
            unpaired.append(name)
    inexact = _inexact_averages(whole, other, partners, will_sum)
    uneven = _fill_columns(whole, other, partners, inexact)
    _append_rows(whole, other, sorted(only_in_other))

    if len(only_in_other) == len(other.kernels):
        whole.notes.append(f"{whole.file} and {other.file} have no kernel in common.")
    if unpaired:
        whole.notes.append(
            f"The additional metrics of {some_kernels(unpaired)} in {other.file} are left out: the "
            "number of launches or their work differs between the runs."
        )
    if uneven:
        names = some_kernels(other.kernels[at].name for at in sorted(uneven))
        whole.notes.append(
            f"{other.file} has only averages for {names}. Those that may vary from launch to "
            "launch are left out."
        )
    whole.notes += other.notes


def _fill_columns(
    whole: MetricTable, other: MetricTable, partners: dict[int, int], inexact: set[int]
) -> set[int]:
    """Fill the gaps of `whole` from each row's partner. Returns the partners that lost values."""
    uneven: set[int] = set()
    for name, column in other.columns.items():
        varying = {at for at in inexact if not _is_constant(other, name, at)}
        if not name.endswith((LEAST, GREATEST)):
            uneven |= varying
        moved: Column = [MISSING] * len(whole.kernels)
        for row, partner in partners.items():
            moved[row] = MISSING if partner in varying else column[partner]
        whole.columns[name] = first(whole.columns.get(name), moved) or moved
    return uneven


def _append_rows(whole: MetricTable, other: MetricTable, rows: list[int]) -> None:
    for name, column in whole.columns.items():
        values = other.columns.get(name)
        whole.columns[name] = column + [values[at] if values else MISSING for at in rows]
    whole.kernels += [other.kernels[at] for at in rows]
    whole.ids += [other.ids[at] for at in rows]


def _pairs(
    whole: MetricTable, rows: list[int], other: MetricTable, other_rows: list[int]
) -> dict[int, int]:
    """For each row of one kernel in `whole`, the row of `other` that describes the same launch."""
    if any(other.kernels[at].invocations > 1 for at in other_rows):
        # An average describes all the launches of its device and shape.
        choices = {
            kernel: [at for at in other_rows if _is_same_shape(kernel, other.kernels[at])]
            for kernel in {whole.kernels[row] for row in rows}
        }
        pairs = {}
        for row in rows:
            kernel = whole.kernels[row]
            on_device = [at for at in choices[kernel] if other.kernels[at].device == kernel.device]
            if len(fitting := on_device or choices[kernel]) == 1:
                pairs[row] = fitting[0]
        return pairs
    if len(rows) != len(other_rows) or any(whole.kernels[row].invocations > 1 for row in rows):
        return {}
    pairs = dict(zip(rows, other_rows, strict=True))
    if not all(_is_same_shape(whole.kernels[a], other.kernels[b]) for a, b in pairs.items()):
        raise InputError(
            f"{whole.file} and {other.file} launch {some_kernels([whole.kernels[rows[0]].name])} "
            "with different grids or blocks, so they are not one run. Pass them one at a time."
        )
    # A persistent kernel has one grid for every problem size, so its work is compared too.
    for name in metrics.REPEATABLE & whole.columns.keys() & other.columns.keys():
        ours, theirs = whole.columns[name], other.columns[name]
        if any(abs(ours[a] - theirs[b]) > _SAME_COUNT * ours[a] for a, b in pairs.items()):
            return {}
    return pairs


def _inexact_averages(
    whole: MetricTable, other: MetricTable, partners: dict[int, int], will_sum: bool
) -> set[int]:
    """The rows of `other` whose averages are over other launches than those that get them."""
    launches: Counter[int] = Counter()
    for row, partner in partners.items():
        launches[partner] += whole.kernels[row].invocations
    return {
        partner
        for partner, rows in Counter(partners.values()).items()
        if launches[partner] != other.kernels[partner].invocations or (rows > 1 and not will_sum)
    }


def _is_constant(table: MetricTable, metric: str, row: int) -> bool:
    least, greatest = table.columns.get(metric + LEAST), table.columns.get(metric + GREATEST)
    return bool(least and greatest and math.isclose(least[row], greatest[row], rel_tol=_SAME_COUNT))


def _is_same_shape(launch: LaunchHeading, other: LaunchHeading) -> bool:
    sizes = (launch.blocks, other.blocks), (launch.threads_per_block, other.threads_per_block)
    return all(a is None or b is None or a == b for a, b in sizes)


def _by_name(table: MetricTable) -> dict[str, list[int]]:
    """The rows of each kernel. Only on one device do launches keep their order from run to run."""
    rows = defaultdict(list)
    for row, kernel in sorted(enumerate(table.kernels), key=lambda pair: pair[1].device):
        rows[kernel.name].append(row)
    return rows
