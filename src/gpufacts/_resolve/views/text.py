"""The answer of `info` as text and JSON, with several GPUs side by side."""

import textwrap
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from gpufacts._catalog.views.search import short_name
from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import json_document
from gpufacts._render.table import Column, Table
from gpufacts._render.text import AT_MOST, paragraph, sections
from gpufacts._resolve.info import GpuInfo
from gpufacts._resolve.views.gpu import gpu_entry, gpu_text, remarks
from gpufacts._resolve.views.gpu_facts import (
    fact_text,
    marked_peak,
    peak_cell,
    shown_facts,
    shown_peaks,
    value_of,
)

_LEAST_COLUMN = 10


def info_text(info: GpuInfo) -> str:
    gpus = list(info.gpus)
    intro = outro = ""
    if not info.is_comparison and len(gpus) > 1 and not info.everything:
        kinds: dict[object, Gpu] = {}
        for gpu in gpus:
            kinds.setdefault((gpu.name, gpu.sm_count, gpu.memory_bandwidth_gbs), gpu)
        if len(kinds) < len(gpus):
            outro = f"Of the {len(gpus):,} GPUs, one of each kind is shown. --all shows every one."
            gpus = list(kinds.values())
    # A family is shown as its products, unless it is a device and so has facts of its own.
    if len(gpus) == 1 and (family := gpus[0]).candidates and not family.attributes:
        gpus = list(family.candidates)
        if gpus[0].product:
            intro = f"{family.name} matches {len(gpus)} products."
        else:
            intro = f"{family.name} covers {len(gpus)} kinds of GPU. For peaks, name a product."
        if family.gpu_count:
            intro += f" The figures are for one of the {family.gpu_count} GPUs."
    if len(gpus) == 1 or info.explain:
        texts = [gpu_text(gpu, everything=info.everything, explain=info.explain) for gpu in gpus]
    else:
        texts = [_side_by_side(gpus, everything=info.everything, ratios=info.is_comparison)]
    return sections([paragraph(intro), *texts, paragraph(outro)])


def info_json(result: GpuInfo) -> dict[str, Any]:
    entries = [gpu_entry(gpu, explain=result.explain) for gpu in result.gpus]
    return json_document({"problems": result.problems, "gpus": entries})


def _side_by_side(gpus: list[Gpu], *, everything: bool = False, ratios: bool = False) -> str:
    """A column for each GPU, in as many tables as the terminal needs.

    With `ratios`, each figure is also given as a multiple of the first GPU's.
    """
    facts, peaks = _fact_rows(gpus, everything, ratios), _peak_rows(gpus, everything, ratios)
    rows = facts + peaks
    columns: list[Column[list[str]]] = [Column("", itemgetter(0))]
    for at, gpu in enumerate(gpus, start=1):
        width = max(_LEAST_COLUMN, *(len(row[at]) for row in rows))
        columns.append(Column(textwrap.fill(short_name(gpu), width), itemgetter(at), str))

    def above(row: list[str]) -> list[str]:
        return ["Dense peak, TFLOP/s"] if peaks and row is peaks[0] else []

    tables = (table.text(above=above) for table in Table(columns, rows).split_to_fit())
    return "\n\n".join([*tables, *_shared_remarks(gpus)])


def _fact_rows(gpus: list[Gpu], everything: bool, ratios: bool) -> list[list[str]]:
    rows = []
    for fact in shown_facts(gpus, everything):
        texts = [fact_text(gpu, fact) for gpu in gpus]
        if ratios and fact.comparable:
            texts = _with_ratios(texts, [value_of(gpu, fact.key) for gpu in gpus])
        rows.append([fact.label, *texts])
    return rows


def _peak_rows(gpus: list[Gpu], everything: bool, ratios: bool) -> list[list[str]]:
    rows = []
    # An architecture alone has no SM count, and so no peaks.
    if any(member.sm_count for gpu in gpus for member in gpu.members):
        for peak in shown_peaks(gpus, everything):
            peaks = [peak_cell(gpu, peak.rate_key).tflops for gpu in gpus]
            texts = list(map(marked_peak, gpus, peaks))
            rows.append([f"  {peak.label}", *(_with_ratios(texts, peaks) if ratios else texts)])
    return rows


def _with_ratios(texts: list[str], values: Sequence[Any]) -> list[str]:
    """Add the ratio to the first value, where both are exact numbers."""
    exact = [
        value if isinstance(value, int | float) and not text.startswith(AT_MOST) else None
        for text, value in zip(texts, values, strict=True)
    ]
    cells = texts[:1]
    for text, value in zip(texts[1:], exact[1:], strict=True):
        cells.append(f"{text} {value / exact[0]:5.2f}x" if exact[0] and value is not None else text)
    return cells


def _shared_remarks(gpus: list[Gpu]) -> Iterator[str]:
    """GPUs with the same remarks share one paragraph."""
    names_of: dict[tuple[str, ...], list[str]] = {}
    for gpu in gpus:
        names_of.setdefault(tuple(remarks(gpu)), []).append(short_name(gpu))
    for lines, names in names_of.items():
        if lines:
            yield "\n".join([paragraph("; ".join(dict.fromkeys(names))), *lines])
