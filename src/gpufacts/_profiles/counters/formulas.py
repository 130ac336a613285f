"""From a table of metrics to the figures of a roofline."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress, count, filterfalse
from typing import NamedTuple

from gpufacts._core.architecture import TRANSACTION_BYTES, ComputeCapability
from gpufacts._core.estimate import Accuracy
from gpufacts._profiles.counters import metrics
from gpufacts._profiles.counters.columns import (
    Column,
    MetricTable,
    added,
    first,
    or_zero,
    product,
    scaled,
)
from gpufacts._profiles.counters.records import LaunchColumns
from gpufacts._profiles.counters.tensor import TensorWork, tensor_work
from gpufacts._profiles.counters.totals import Columns, clock_hz, figure, peak, positive, total
from gpufacts._profiles.launch import COUNTERS, LEVELS, WAVEFRONT_BYTES, some_kernels
from gpufacts._profiles.text.numbers import MISSING

# ncu prints two decimals, which are too few to divide by below this.
_LEAST_PERCENT = 1
# How many HFMA2 the compiler may plausibly spend on loading constants.
_CONSTANTS_PER_THREAD = 4
_CONSTANTS_PER_OTHER_FLOP = 1 / 32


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
        # A lower limit cannot include work that is in doubt.
        if accuracy[index] == "upper_limit" and (fp16 := flops["ordinary_fp16"]):
            fp16[index] = 0.0
        accuracy[index] = "lower_limit"
    if tensor.partly_counted:
        names = some_kernels(table.kernels[index].name for index in tensor.partly_counted)
        table.notes.append(
            f"The FLOPs of {names} are a lower limit: the counted precisions do not explain all of "
            "the tensor cores' time. Profile with every precision for exact counts."
        )
    if tensor.any_sparse:
        table.counter_notes.append(
            "Sparse tensor work counts without the zeros that it skips, so that the dense roof "
            "holds. Double it for the rate that datasheets give."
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
                "only data that returns towards the SM, and so leaves stores out."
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
            f"A few HFMA2 instructions in {some_kernels(dropped)} are taken for the compiler's "
            "way of loading constants, not for FP16 work."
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
