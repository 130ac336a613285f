"""A roofline with every number, as JSON or CSV. Both come in pieces, since they can be huge."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import Any

from gpufacts._core.estimate import with_bounds
from gpufacts._core.jsonform import json_document, json_text, to_jsonable
from gpufacts._profiles.launch import COUNTERS, LEVELS, SHAPE
from gpufacts._render.table import csv_text
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Comparison, Roofline, RunTotals
from gpufacts._roofline.roofs import GpuRoofs, Roof, RooflineMode
from gpufacts._roofline.views.wording import roof_figure

_BATCH = 1000
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_ORDINARY_UNITS = ("fp64", "fp32", "fp16")
_KERNEL_FIGURES = (
    *("total_flops", "flops_per_s", "intensity", "bandwidth_gbs"),
    *("gips", "issued_gips", "active_lane_fraction", "instruction_intensity"),
    *("transactions_per_global_access", "wavefronts_per_shared_access"),
    *("bound", "tightest_roof", "fraction_of_roof", "attainable_flops_per_s"),
    *("saving_s", "least_time_s", "at_least", "at_most", "advice", "not_judged"),
    "occupancy",
)
_LAUNCH_FIELDS = (
    *("achieved_occupancy", "used_tensor_cores", *COUNTERS),
    *("sm_clock_mhz", "memory_clock_mhz", *SHAPE),
)
_figures_of, _fields_of = attrgetter(*_KERNEL_FIGURES), attrgetter(*_LAUNCH_FIELDS)


def roofline_dict(result: Roofline) -> dict[str, Any]:
    kernels = [_kernel_json(kernel, result.mode) for kernel in result.kernels]
    return _without_kernels(result) | {"kernels": to_jsonable(kernels)}


def roofline_json(result: Roofline) -> Iterator[str]:
    """The text of `roofline_dict`. Many kernels get a line each, and are never all in memory."""
    if len(result.kernels) <= _BATCH:
        yield f"{json_text(roofline_dict(result))}\n"
        return
    from msgspec.json import Encoder

    # This is five times as fast as the standard library. The hook takes NumPy's numbers.
    encode = Encoder(enc_hook=float).encode
    yield json_text(_without_kernels(result) | {"kernels": []}).rpartition("]")[0]
    for start in range(0, len(result.kernels), _BATCH):
        batch = result.kernels[start : start + _BATCH]
        text = b",\n".join(encode(_kernel_json(kernel, result.mode)) for kernel in batch).decode()
        yield (",\n" if start else "\n") + _in_ascii(text)
    yield "\n  ]\n}\n"


def _in_ascii(text: str) -> str:
    """JSON with other characters escaped, so that it survives any code page."""
    return text if text.isascii() else _NOT_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text)


def _without_kernels(result: Roofline) -> dict[str, Any]:
    mode = result.mode
    return json_document(
        {
            "mode": mode,
            "gpu": result.gpu,
            "what_if_from": result.what_if_from,
            "steps": result.steps,
            "totals": _totals_json(result.totals),
            "comparison": result.comparison and _comparison_json(result.comparison),
            **_roofs_json(result.gpus[0], mode),
            "other_gpus": [
                {"gpu": entry.gpu, **_roofs_json(entry, mode)} for entry in result.gpus[1:]
            ],
            "notes": result.notes,
            "missing": result.missing,
            "collect_command": result.collect_command,
            "only_before": [_kernel_json(kernel, mode) for kernel in result.only_before],
        }
    )


def _totals_json(totals: RunTotals) -> dict[str, Any]:
    estimates = {"saving_s": totals.saving_s, "least_time_s": totals.least_time_s}
    return vars(totals) | with_bounds(estimates)


def _comparison_json(runs: Comparison) -> dict[str, Any]:
    fields: tuple[str, ...] = ("before_name", "after_name", "before_s", "after_s", "speedup")
    fields += ("before_steps", "after_steps")
    gpu = runs.before_gpu and runs.before_gpu.name
    return {field: getattr(runs, field) for field in fields} | {"before_gpu": gpu}


def roofline_csv(result: Roofline) -> Iterator[str]:
    """A row for each kernel; or with no kernels, for each roof."""
    rows = _kernel_rows(result) if result.kernels else _roof_rows(result)
    while batch := list(islice(rows, _BATCH)):
        yield csv_text(batch)


def _roof_rows(result: Roofline) -> Iterator[Sequence[Any]]:
    yield "gpu", "roof", "value", "unit", "origin", "clock_mhz", "at_most"
    for entry in result.gpus:
        for key, roof in entry.roofs.items():
            yield str(entry.gpu), key, *_roof_json(roof, result.mode).values()


def _kernel_rows(result: Roofline) -> Iterator[Sequence[Any]]:
    """The JSON records, flattened. They differ in their keys, so the columns are the union."""
    about = {"gpu": result.gpu and result.gpu.name, "what_if_from": result.what_if_from}
    # A long listing has few kinds of record, so the keys are worked out once for each kind.
    samples: dict[object, RooflineKernel] = {}
    sample_of = [samples.setdefault(_kind(kernel), kernel) for kernel in result.kernels]
    records = {id(sample): _kernel_json(sample, result.mode) for sample in samples.values()}
    paths = {sample_id: _paths(record) for sample_id, record in records.items()}
    fields = list(dict.fromkeys(chain(*records.values())))
    columns = sorted(dict.fromkeys(chain(*paths.values())), key=lambda path: fields.index(path[0]))
    yield *map("_".join, columns), *about
    # A column that a record lacks takes the None that is added after its cells.
    pickers = {
        sample_id: itemgetter(*(present.index(path) if path in present else -1 for path in columns))
        for sample_id, present in paths.items()
    }
    for kernel, sample in zip(result.kernels, sample_of, strict=True):
        cells = [*_cells(_kernel_json(kernel, result.mode)), None]
        yield *pickers[id(sample)](cells), *about.values()


def _kind(kernel: RooflineKernel) -> tuple[object, ...]:
    """What decides the keys of a kernel's record."""
    counts = kernel.counts
    keyed: Iterable[Iterable[str]] = (
        *(kernel.flops, kernel.roofs, kernel.at_least, kernel.at_most),
        *(counts.throughput, counts.pipes, counts.stalls),
    )
    return *map(tuple, keyed), kernel.before and _kind(kernel.before)


def _paths(record: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [
        (key, *rest)
        for key, value in record.items()
        for rest in (_paths(value) if type(value) is dict else [()])
    ]


def _cells(record: Mapping[str, Any]) -> list[Any]:
    cells = []
    for value in record.values():
        if type(value) is dict:
            cells += _cells(value)
        else:
            cells.append(" / ".join(value) if type(value) is list else value)
    return cells


def _roofs_json(entry: GpuRoofs, mode: RooflineMode) -> dict[str, Any]:
    roofs = {
        key: _roof_json(roof, mode) | {"detail": roof.detail} for key, roof in entry.roofs.items()
    }
    return {"roofs": roofs, "absent_roofs": entry.absent}


def _roof_json(roof: Roof, mode: RooflineMode) -> dict[str, Any]:
    value, unit = roof_figure(roof, mode)
    return {
        "value": None if roof.is_upper_limit else value,
        "unit": unit,
        "origin": roof.origin,
        "clock_mhz": roof.clock_mhz,
        "at_most": value if roof.is_upper_limit else None,
    }


def _kernel_json(kernel: RooflineKernel, mode: RooflineMode) -> dict[str, Any]:
    counts, moved, reached = kernel.counts, kernel.bytes, kernel.roofs_and_fractions()
    record = {
        "name": kernel.name,
        "rank": kernel.rank,
        "launches": kernel.launches,
        "launch_index": kernel.launch_index,
        "duration_s": kernel.duration_s,
        "flops": {**dict.fromkeys(_ORDINARY_UNITS), **kernel.flops},
        "bytes": {level: moved.get(level) for level in LEVELS},
        **dict(zip(_KERNEL_FIGURES, _figures_of(kernel), strict=True)),
        "fractions": {key: share for key, (_, share) in reached.items()},
        "may_be_tighter": " ".join(kernel.verdict.may_be_tighter) or None,
        "judged_by": kernel.verdict.judged_by,
        "transactions": {level: counts.transactions.get(level) for level in LEVELS},
        **dict(zip(_LAUNCH_FIELDS, _fields_of(counts), strict=True)),
        "throughput": dict(counts.throughput),
        "pipes": dict(counts.pipes),
        "stalls": dict(counts.stalls),
        "detail": kernel.detail,
        "nvtx_ranges": list(kernel.nvtx_ranges),
        "roofs": {key: _roof_json(roof, mode) for key, (roof, _) in reached.items()},
    }
    if kernel.before:
        before = _kernel_json(kernel.before, mode)
        del before["rank"], before["advice"]
        speedups = {"speedup": kernel.speedup, "speedup_per_launch": kernel.speedup_per_launch}
        record |= speedups | {"before": before}
    return record
