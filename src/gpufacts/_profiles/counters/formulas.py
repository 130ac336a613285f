"""Turns counters into launches: their FLOPs, their bytes and their time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import compress, count, filterfalse
from operator import itemgetter, mul
from typing import Any, NamedTuple

from gpufacts._core.architecture import TRANSACTION_BYTES, ComputeCapability
from gpufacts._core.estimate import Accuracy
from gpufacts._core.frozen import FrozenMap
from gpufacts._profiles.counters import metrics
from gpufacts._profiles.counters.columns import (
    Column,
    Columns,
    LaunchHeading,
    MetricTable,
    added,
    clock_hz,
    figure,
    first,
    has_gaps,
    or_zero,
    peak,
    positive,
    product,
    scaled,
    total,
)
from gpufacts._profiles.counters.tensor import TensorWork, tensor_work
from gpufacts._profiles.launch import (
    COUNTERS,
    LEVELS,
    SHAPE,
    TIME_AVERAGED,
    TIME_AVERAGED_BY_KEY,
    WAVEFRONT_BYTES,
    Launch,
    some_kernels,
)
from gpufacts._profiles.text.numbers import MISSING

_TIME_AVERAGED = (*TIME_AVERAGED, *TIME_AVERAGED_BY_KEY)
_REASONS = {"upper_limit": "its FP16 instructions may only load constants"}
_SHARED_MAPPINGS = 4096

# ncu prints two decimals, which are too few to divide by below this.
_LEAST_PERCENT = 1
# How many HFMA2 the compiler may plausibly spend on loading constants.
_CONSTANTS_PER_THREAD = 4
_CONSTANTS_PER_OTHER_FLOP = 1 / 32


class LaunchColumns(NamedTuple):
    kernels: list[LaunchHeading]
    used_tensor_cores: list[bool | None]
    flops_accuracy: list[Accuracy]
    # Keyed by a field of Launch and, where that is a mapping, a key of it.
    figures: dict[tuple[str, str], Column]

    def launches(self) -> tuple[Launch, ...]:
        fields: dict[str, Iterable[Any]] = {
            "name": [kernel.name for kernel in self.kernels],
            "count": [kernel.invocations for kernel in self.kernels],
            "threads_per_block": [kernel.threads_per_block for kernel in self.kernels],
            "blocks": [kernel.blocks for kernel in self.kernels],
            "nvtx_ranges": [kernel.nvtx_ranges for kernel in self.kernels],
            "used_tensor_cores": self.used_tensor_cores,
            "flops_accuracy": self.flops_accuracy,
            "uncounted_reason": [_REASONS.get(accuracy) for accuracy in self.flops_accuracy],
            "bytes_source": ["counters"] * len(self.kernels),
        }
        keyed: dict[str, dict[str, Column]] = defaultdict(dict)
        for (field, key), column in self.figures.items():
            if key:
                keyed[field][key] = column
            elif field == "l1_lacks_bulk_copies":
                fields[field] = [value == 1 for value in column]
            else:
                kind = round if field in SHAPE else float
                fields[field] = [None if math.isnan(value) else kind(value) for value in column]
        fields |= {field: _mappings(columns) for field, columns in keyed.items()}
        rows = zip(*fields.values(), strict=True)
        return tuple(Launch(**dict(zip(fields, row, strict=False))) for row in rows)

    def averaged(self) -> "LaunchColumns":
        """One row for the launches that share a kernel, a shape and the figures that they lack."""
        traits: list[Iterable[object]] = [self.kernels, self.used_tensor_cores, self.flops_accuracy]
        for (field, _), column in self.figures.items():
            if field in SHAPE:
                traits.append(map(str, column))
            elif has_gaps(column):
                traits.append(map(math.isnan, column))
        groups = defaultdict(list)
        for index, key in enumerate(zip(*traits, strict=True)):
            groups[key].append(index)
        merged = LaunchColumns([], [], [], {name: [] for name in self.figures})
        for members in groups.values():
            kernel = self.kernels[members[0]]
            merged.kernels.append(kernel._replace(invocations=kernel.invocations * len(members)))
            merged.used_tensor_cores.append(self.used_tensor_cores[members[0]])
            merged.flops_accuracy.append(self.flops_accuracy[members[0]])
            for name, mean in self._means(members):
                merged.figures[name].append(mean)
        return merged

    def _means(self, members: list[int]) -> Iterable[tuple[tuple[str, str], float]]:
        if len(members) == 1:
            return ((name, column[members[0]]) for name, column in self.figures.items())
        pick = itemgetter(*members)
        times = pick(self.figures["duration_s", ""]) if ("duration_s", "") in self.figures else ()
        whole_time = sum(times)

        def mean(field: str, column: Column) -> float:
            if field in _TIME_AVERAGED and whole_time > 0:
                return float(sum(map(mul, pick(column), times)) / whole_time)
            return float(sum(pick(column)) / len(members))

        return ((name, mean(name[0], column)) for name, column in self.figures.items())


def _mappings(columns: Mapping[str, Column]) -> Iterable[Mapping[str, float]]:
    keys = tuple(columns)

    # Launches of a kernel repeat most counts exactly, so they can share one mapping.
    @lru_cache(maxsize=_SHARED_MAPPINGS)
    def mapping(*row: float) -> Mapping[str, float]:
        pairs = zip(keys, row, strict=True)
        return FrozenMap([pair for pair in pairs if not math.isnan(pair[1])])

    return map(mapping, *columns.values())


class _Traffic(NamedTuple):
    """Each field is keyed by memory level."""

    bytes: dict[str, Column | None]
    transactions: dict[str, Column | None]
    roofs: dict[str, Column | None]
    # Unlike the others, this is one column: 1 where L1's bytes may lack bulk copies.
    lacks_bulk_copies: Column | None


def figures_of(table: MetricTable, capability: ComputeCapability | None) -> LaunchColumns:
    """The figures of a table's launches. Adds to its notes how counters were interpreted."""
    columns = table.columns
    _fill_shapes(table)
    tensor = tensor_work(columns, capability)
    used = tensor.used or [None] * len(table.kernels)
    flops, accuracy = _flops(table, tensor, capability)
    counts = {name: figure(columns, name) for name in COUNTERS}
    for name, ratio in metrics.THREAD_RATIOS.items():
        counts[name] = first(counts[name], product(counts["warp_instructions"], columns.get(ratio)))

    shape = {
        "registers_per_thread": figure(columns, "registers_per_thread"),
        "shared_bytes_per_block": figure(columns, "shared_bytes_per_block"),
        "blocks_per_cluster": positive(figure(columns, "blocks_per_cluster")),
    }
    traffic = _traffic(table, capability, counts["shared_wavefronts"])
    roofs = {key: _roof(columns, key) for key in ("fp64", "fp32", "fp16")}

    figures = {
        "duration_s": positive(columns.get(metrics.DURATION)),
        "sm_clock_mhz": _megahertz(columns, "sm"),
        "memory_clock_mhz": _megahertz(columns, "dram"),
        "achieved_occupancy": figure(columns, "achieved_occupancy"),
        "theoretical_occupancy": figure(columns, "theoretical_occupancy"),
        "l1_lacks_bulk_copies": traffic.lacks_bulk_copies,
        **shape,
        **counts,
    }
    keyed = {
        "flops": flops,
        "bytes": traffic.bytes,
        "transactions": traffic.transactions,
        "roofs": roofs | traffic.roofs | tensor.roofs,
        "throughput": _shares(columns, metrics.THROUGHPUTS),
        "pipes": _shares(columns, metrics.PIPES),
        "stalls": _stall_shares(columns),
    }
    by_field = {(field, ""): column for field, column in figures.items() if column}
    for field, by_key in keyed.items():
        by_field |= {(field, key): column for key, column in by_key.items() if column}
    return LaunchColumns(table.kernels, used, accuracy, by_field)


def _flops(
    table: MetricTable, tensor: TensorWork, capability: ComputeCapability | None
) -> tuple[dict[str, Column | None], list[Accuracy]]:
    """FLOPs by unit, and how exact each launch's are."""
    columns = table.columns
    flops = {key: figure(columns, key) for key in ("fp64", "fp32")} | tensor.flops
    flops["ordinary_fp16"], accuracy = _fp16_flops(table, flops, capability)
    for index in tensor.uncounted + tensor.partly_counted:
        # A lower bound cannot include work that is in doubt.
        if accuracy[index] == "upper_limit" and (fp16 := flops["ordinary_fp16"]):
            fp16[index] = 0.0
        accuracy[index] = "lower_limit"
    if tensor.partly_counted:
        names = some_kernels(table.kernels[index].name for index in tensor.partly_counted)
        table.notes.append(
            f"The FLOPs of {names} are a lower bound: the counted precisions do not explain all of "
            "the tensor cores' time. Profile with every precision for exact counts."
        )
    if tensor.any_sparse:
        table.counter_notes.append(
            "FLOPs with 2:4 sparsity leave out the skipped zeros, so that they compare with the "
            "dense roof. Double them to compare with a datasheet's sparse rate."
        )
    return flops, accuracy


def _traffic(
    table: MetricTable, capability: ComputeCapability | None, wavefronts: Column | None
) -> _Traffic:
    columns = table.columns
    traffic = {level: figure(columns, level) for level in LEVELS}
    transactions = _transactions(traffic, wavefronts)
    roofs = {key: _roof(columns, key) for key in ("l2", "dram")}
    roofs["l2"] = first(roofs["l2"], _l2_roof_from_percent(columns, traffic["l2"]))
    # The chart's L1 figure, below, is of returned data alone, and so gains no bulk copies.
    bulk_copies = figure(columns, "bulk_copies") if traffic["l1"] else None
    for level in ("l1", "l2"):
        if traffic[level] is None and (returned := figure(columns, f"{level}_returned")):
            traffic[level], roofs[level] = returned, _roof(columns, f"{level}_returned")
            table.counter_notes.append(
                "Cache traffic and its roofs are those of Nsight Compute's chart, which counts "
                "only data that returns toward the SM, and so leaves stores out."
            )
    lacking = None
    if (l1 := traffic["l1"]) and capability and capability >= metrics.FIRST_WITH_BULK_COPIES:
        bulk_copies = bulk_copies or [MISSING] * len(l1)
        traffic["l1"] = added(l1, or_zero(bulk_copies))
        lacking = _uncounted_bulk_copies(table, l1, bulk_copies)
    return _Traffic(traffic, transactions, roofs, lacking)


def _fill_shapes(table: MetricTable) -> None:
    """Older versions of ncu give a launch's block and grid only among its metrics."""
    threads, blocks = figure(table.columns, "threads_per_block"), figure(table.columns, "blocks")
    if not (threads and blocks):
        return
    for index, kernel in enumerate(table.kernels):
        if kernel.blocks is None and threads[index] * blocks[index] > 0:
            table.kernels[index] = kernel._replace(
                threads_per_block=round(threads[index]), blocks=round(blocks[index])
            )


def _shares(columns: Columns, percents: Mapping[str, Sequence[str]]) -> dict[str, Column | None]:
    best = {key: first(*map(columns.get, names)) for key, names in percents.items()}
    return {key: column and scaled(column, 0.01) for key, column in best.items()}


def _stall_shares(columns: Columns) -> dict[str, Column | None]:
    cycles = positive(columns.get(metrics.WARP_CYCLES))
    per_cycle = cycles and [1 / value for value in cycles]
    percents = _shares(columns, {s: [metrics.STALL_PERCENT.format(s)] for s in metrics.STALLS})
    return {
        stall: first(share, product(columns.get(metrics.STALL_CYCLES.format(stall)), per_cycle))
        for stall, share in percents.items()
    }


def _uncounted_bulk_copies(table: MetricTable, l1: Column, bulk_copies: Column) -> Column | None:
    """1 for each launch that may have made bulk copies which no counter shows."""
    unknown = [MISSING] * len(l1)
    shared_bytes = figure(table.columns, "shared_bytes_per_block") or unknown
    tma_busy = first(*map(table.columns.get, metrics.PIPES["tma"])) or unknown
    lacking, names = unknown.copy(), []
    for index in compress(count(), map(math.isnan, bulk_copies)):
        # A bulk copy has one end in shared memory.
        if shared_bytes[index] != 0 and tma_busy[index] != 0 and not math.isnan(l1[index]):
            lacking[index] = 1.0
            names.append(table.kernels[index].name)
    if not names:
        return None
    table.counter_notes.append(
        f"The L1 bytes of {some_kernels(names)} are a lower bound: they may have used bulk copies "
        "(TMA), which this profile does not count."
    )
    return lacking


def _fp16_flops(
    table: MetricTable, flops: Mapping[str, Column | None], capability: ComputeCapability | None
) -> tuple[Column | None, list[Accuracy]]:
    """FP16 FLOPs, less the HFMA2 that only loads a constant. No counter tells the two apart."""
    fp16, fmas = figure(table.columns, "fp16"), total(table.columns, metrics.op("hfma"))
    accuracy: list[Accuracy] = ["exact"] * len(table.kernels)
    if not (fp16 and fmas and any(fmas)) or (capability and not _loads_with_hfma(capability)):
        return fp16, accuracy
    others = [or_zero(column) for column in flops.values() if column]
    other_flops = added(*others) if others else [0.0] * len(fp16)
    kept = fp16.copy()
    dropped = []
    for index in compress(range(len(fmas)), fmas):
        kernel, fma_count, other = table.kernels[index], fmas[index], other_flops[index]
        threads = (kernel.blocks or 0) * (kernel.threads_per_block or 0)
        are_few = (
            fma_count <= threads * _CONSTANTS_PER_THREAD
            or fma_count <= other * _CONSTANTS_PER_OTHER_FLOP
        )
        if are_few and math.isclose(fp16[index], 4 * fma_count):
            if other:
                kept[index] = 0.0
                dropped.append(kernel.name)
            else:
                accuracy[index] = "upper_limit"
    if dropped:
        table.counter_notes.append(
            f"A few HFMA2 instructions in {some_kernels(dropped)} are not counted as FP16 FLOPs, "
            "since the compiler also uses HFMA2 to load constants."
        )
    return kept, accuracy


def _loads_with_hfma(capability: ComputeCapability) -> bool:
    return capability in metrics.HFMA_ON_TENSOR_PIPE or capability >= (9, 0)


def _transactions(
    traffic: Mapping[str, Column | None], wavefronts: Column | None
) -> dict[str, Column | None]:
    sectors = {
        level: column and scaled(column, 1 / TRANSACTION_BYTES) for level, column in traffic.items()
    }
    cached = sectors["l1"]
    shared = wavefronts and scaled(wavefronts, WAVEFRONT_BYTES / TRANSACTION_BYTES)
    return sectors | {"l1": added(cached, shared) if cached and shared else None}


def _roof(columns: Columns, name: str) -> Column | None:
    return first(*(peak(columns, *counter) for counter in metrics.ROOFS[name].items()))


def _l2_roof_from_percent(columns: Columns, moved: Column | None) -> Column | None:
    """--set full may lack L2's clock, but has the share of its peak that was reached."""
    percents, seconds = columns.get(metrics.L2_PERCENT), positive(columns.get(metrics.DURATION))
    if not (moved and percents and seconds):
        return None
    roofs = [
        size / time / percent * 100 if size and percent >= _LEAST_PERCENT else MISSING
        for size, time, percent in zip(moved, seconds, percents, strict=True)
    ]
    # L2's clock varies little within a run, and hardly matters to a launch that is so far below.
    lowest = min(filterfalse(math.isnan, roofs), default=None)
    return None if lowest is None else first(roofs, [lowest] * len(roofs))


def _megahertz(columns: Columns, unit: str) -> Column | None:
    hertz = positive(clock_hz(columns, unit))
    return hertz and scaled(hertz, 1e-6)
