"""One GPU on a terminal."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from gpufacts._core.gpu import Gpu
from gpufacts._render.table import Column, Table, align
from gpufacts._render.text import (
    AT_MOST,
    UNKNOWN,
    paragraph,
    printable,
    sections,
    terminal_width,
    three_digits,
)
from gpufacts._resolve.views.gpu_facts import (
    FACTS,
    PEAKS,
    Fact,
    PeakFact,
    fact_text,
    marked_peak,
    peak_cell,
    shown_facts,
    shown_peaks,
    value_of,
    value_text,
)

_HALF_LINE = 38
_CONFIRMATIONS = {
    "device": "A real device has confirmed this product's SM count.",
    "nvidia": "NVIDIA's figures confirm this product's SM count; no device's report was found.",
    None: "Neither a real device nor NVIDIA has confirmed this product's SM count.",
}


def gpu_text(gpu: Gpu, *, everything: bool = False, explain: bool = False) -> str:
    facts = list(shown_facts([gpu], everything))
    if explain:
        body = _explained(gpu, facts)
    else:
        body = _listed(gpu, facts) if everything else _compact(gpu, facts)
    return sections([printable(gpu), body, _peaks(gpu, everything), "\n".join(remarks(gpu))])


def remarks(gpu: Gpu) -> Iterator[str]:
    """Upper bounds, notes, corrections, and where the device and the catalog disagree."""
    for why in dict.fromkeys(gpu.upper_limits.values()):
        yield paragraph(f"{AT_MOST} marks an upper bound: {why}.", rest="   ")
    for note in gpu.notes:
        yield paragraph(note, first="Note: ")
    for fact in FACTS:
        evidence, shown = gpu.evidence.get(fact.key), fact_text(gpu, fact)
        if evidence and evidence.reported_value is not None:
            claimed = value_text(evidence.reported_value, fact.unit)
            right = "is not known" if value_of(gpu, fact.key) is None else f"is {shown}"
            text = f"{fact.label} {right}; the driver misreports it as {claimed}."
            yield paragraph(text, first="Corrected: ")
        if evidence and evidence.catalog_value is not None:
            listed = value_text(evidence.catalog_value, fact.unit)
            text = f"{fact.label} is {shown} on this device, and {listed} in the catalog."
            yield paragraph(text, first="Differs: ")


def gpu_entry(gpu: Gpu, *, explain: bool) -> dict[str, Any]:
    """One entry of the JSON document's `gpus`."""
    entry = gpu.to_dict() | {"peaks": _peaks_json(gpu)}
    if explain:
        facts = shown_facts([gpu], everything=True)
        entry["evidence"] = {fact.key: gpu.explain(fact.key) for fact in facts}
    return entry


def _peaks_json(gpu: Gpu) -> dict[str, Any]:
    """Every unit's dense and sparse peak, with its formula or the reason for its absence."""
    peaks = {}
    for fact in PEAKS:
        dense, sparse = peak_cell(gpu, fact.rate_key), peak_cell(gpu, fact.rate_key, sparse=True)
        peaks[fact.rate_key] = {
            "tflops": None if isinstance(dense.tflops, str) else dense.tflops,
            "sparse_tflops": None if isinstance(sparse.tflops, str) else sparse.tflops,
            "ridge_flops_per_byte": _ridge(gpu, dense.tflops),
            "evidence": str(dense.evidence),
        }
    return peaks


def _compact(gpu: Gpu, facts: list[Fact]) -> str:
    """Two facts to a line, so that a device's report fits a screen."""
    lines: list[str] = []
    has_room = False
    for fact in facts:
        text = printable(fact_text(gpu, fact))
        cell = f"{fact.label} {text:>{max(_HALF_LINE - len(fact.label) - 1, 0)}}"
        fits = len(cell) <= _HALF_LINE and terminal_width() >= 2 * _HALF_LINE + 4
        if has_room and fits:
            lines[-1] += f"    {cell}"
        else:
            lines.append(cell)
        has_room = fits and not has_room
    return "\n".join(lines)


def _listed(gpu: Gpu, facts: list[Fact]) -> str:
    rows: list[tuple[str, str] | str] = []
    for group, members in groupby(facts, key=lambda fact: fact.group):
        rows += ["", group] if rows else [group]
        for fact in members:
            text = fact_text(gpu, fact)
            reason = f" {gpu.explain(fact.key).detail}" if text == UNKNOWN else ""
            rows.append((f"  {fact.label}", text + reason))
    return align(rows, wrap=[1])


def _explained(gpu: Gpu, facts: list[Fact]) -> str:
    """Each fact beside its evidence; a source, being long and often shared, is a footnote."""
    sources: dict[str, int] = {}
    origins = {}
    for fact in facts:
        evidence = gpu.explain(fact.key)
        origins[fact.key] = str(evidence)
        if evidence.kind == "published":
            mark = sources.setdefault(evidence.detail, len(sources) + 1)
            origins[fact.key] = f"published [{mark}]"
    columns: list[Column[Fact]] = [
        Column("Fact", lambda fact: fact.label),
        Column("Value", lambda fact: fact_text(gpu, fact), wraps=True),
        Column("Source", lambda fact: origins[fact.key], wraps=True),
    ]
    rates = gpu.explain("rates")
    footnotes = [paragraph(source, first=f"[{mark}] ") for source, mark in sources.items()]
    footnotes.append(paragraph(rates.detail, first="Operations per clock: ", rest="    "))
    if gpu.product and gpu.explain("sm_count").kind == "published" and not gpu.mig_profile:
        footnotes.append(paragraph(_CONFIRMATIONS[gpu.confirmed_by]))
    return Table(columns, facts).text() + "\n\n" + "\n".join(footnotes)


def _peaks(gpu: Gpu, everything: bool) -> str:
    facts = list(shown_peaks([gpu], everything))
    cells = [peak_cell(gpu, fact.rate_key) for fact in facts]
    if all(cell.tflops == UNKNOWN for cell in cells):
        # Every GPU has FP32 units, so the reason for that peak is the one that holds for all.
        return _rates_alone(gpu, facts, peak_cell(gpu, "fp32").evidence.detail)
    dense = {fact: cell.tflops for fact, cell in zip(facts, cells, strict=True)}
    sources, above = {}, None
    for fact, cell in zip(facts, cells, strict=True):
        is_repeated = cell.evidence == above and cell.evidence.kind in ("absent", "published")
        sources[fact], above = "as above" if is_repeated else cell.evidence.detail, cell.evidence

    def sparse(fact: PeakFact) -> float | None:
        tflops = peak_cell(gpu, fact.rate_key, sparse=True).tflops
        return None if isinstance(tflops, str) else tflops

    show = partial(marked_peak, gpu)
    columns: list[Column[PeakFact]] = [
        Column("Peak,\nTFLOP/s", lambda fact: fact.label),
        Column("\nDense", dense.get, show),
        Column("2:4\nsparse", sparse, show, unknown=""),
        Column("Ridge,\nFLOP/B", lambda fact: _ridge(gpu, dense[fact]), three_digits, unknown=""),
        Column("\nFormula or source", sources.get, wraps=True),
    ]
    return Table(columns, facts).text()


def _rates_alone(gpu: Gpu, facts: list[PeakFact], reason: str) -> str:
    lines = [paragraph(f"No peaks can be given, because {reason}.")]
    if gpu.architecture:
        full = gpu.architecture.rates
        rates = ", ".join(f"{f.label} {full[f.rate_key]:g}" for f in facts if f.rate_key in full)
        lines.append(
            paragraph(
                "Operations per clock per SM, for a product with no reduced rates: "
                f"{rates or UNKNOWN}."
            )
        )
    return "\n".join(lines)


def _ridge(gpu: Gpu, tflops: float | str) -> float | None:
    if isinstance(tflops, str) or gpu.memory_bandwidth_gbs is None:
        return None
    return tflops * 1000 / gpu.memory_bandwidth_gbs
