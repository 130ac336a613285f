"""Making Gpu records: from an architecture, with new figures, or from what several agree on."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from gpufacts._catalog.architectures import LIMITS, architecture, rates_of
from gpufacts._catalog.words import words_of
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.evidence import Evidence
from gpufacts._core.frozen import FrozenMap
from gpufacts._core.gpu import Gpu

_NOT_COMPARED = {"name", "candidates", "notes", "evidence", "attributes", "measurements"}
_FIELDS = tuple(field.name for field in dataclasses.fields(Gpu) if field.name not in _NOT_COMPARED)
_BANDWIDTH_INPUTS = ("memory_clock_mhz", "memory_bus_bits")
# Only a product's row or a device gives these fields.
_OF_THE_PRODUCT = ("sm_count", "sm_clock_mhz", "memory_gib", "memory_bandwidth_gbs")
# Figures this close count as equal: drivers report 7000 or 7001 MHz for the same memory.
_SAME_WITHIN = 3e-4


def architecture_gpu(
    name: str,
    capability: ComputeCapability | None,
    *,
    chip: str | None = None,
    rate_exception: str | None = None,
) -> Gpu:
    """Build a Gpu from a compute capability alone.

    `rate_exception` is None unless the GPU is a product with a row in the catalog.
    """
    table = architecture(capability)
    if table is None:
        why = Evidence(
            "absent",
            f"gpufacts has no data for compute capability {capability}"
            if capability
            else "the compute capability is unknown",
        )
        evidence = FrozenMap(dict.fromkeys(("generation", "rates", *LIMITS), why))
        return Gpu(name=name, chip=chip, compute_capability=capability, evidence=evidence)
    rates, rates_evidence = rates_of(table, chip, rate_exception, words_of(name))
    figures = {field: getattr(table, field) for field in ("generation", *LIMITS)}
    if rates.get("tensor_fp16") == 0:
        figures["tensor_cores_per_sm"] = 0
    elif capability == (7, 5) and chip is None and "tensor_fp16" not in rates:
        # Some Turing chips have none, and CUDA has no attribute for it.
        figures["tensor_cores_per_sm"] = None
    source = Evidence("published", table.source)
    known = {field: source for field, value in figures.items() if value is not None}
    no_row = Evidence(
        "absent", "it depends on the exact product, which was not named or is not in the catalog"
    )
    absent = dict.fromkeys(_OF_THE_PRODUCT if rate_exception is None else (), no_row)
    return Gpu(
        name=name,
        chip=chip,
        compute_capability=capability,
        architecture=table,
        rates=rates,
        evidence=FrozenMap(known | rates_evidence | absent),
        **figures,
    )


def with_figures(
    gpu: Gpu, figures: Mapping[str, Any], evidence: Evidence | Mapping[str, Evidence], **rest: Any
) -> Gpu:
    """Return `gpu` with new figures and their evidence, and recompute what depends on them."""
    figures = dict(figures)
    added = dict.fromkeys(figures, evidence) if isinstance(evidence, Evidence) else dict(evidence)
    inputs = {name: figures.get(name, getattr(gpu, name)) for name in _BANDWIDTH_INPUTS}
    if figures.keys() & inputs.keys() and "memory_bandwidth_gbs" not in figures:
        clock, bits = inputs.values()
        if clock and bits:
            limits = (added.get(name, gpu.explain(name)).upper_limit for name in inputs)
            figures["memory_bandwidth_gbs"] = memory_bandwidth_gbs(clock, bits)
            added["memory_bandwidth_gbs"] = Evidence(
                "derived",
                f"2 x {clock:g} MHz x {bits} bits / 8",
                upper_limit=next(filter(None, limits), None),
            )
        elif gpu.explain("memory_bandwidth_gbs").kind != "published":
            figures["memory_bandwidth_gbs"] = None
            why = "it needs both the memory clock and the bus width"
            added["memory_bandwidth_gbs"] = Evidence("absent", why)
    for name in ("tensor_clock_mhz", "base_clock_mhz"):
        boost = figures.get("sm_clock_mhz")
        if boost and boost < (figures.get(name, getattr(gpu, name)) or 0):
            figures[name], added[name] = boost, Evidence("derived", "capped at the boost clock")
    return dataclasses.replace(
        gpu, evidence=FrozenMap({**gpu.evidence, **added}), **figures, **rest
    )


def memory_bandwidth_gbs(clock_mhz: float | None, bus_bits: int | None) -> float | None:
    return 2 * clock_mhz * bus_bits / 8 / 1000 if clock_mhz and bus_bits else None


def family(name: str, members: Sequence[Gpu]) -> Gpu:
    """Build a Gpu with the figures that all `members` agree on. One member is returned as is."""
    members = list({gpu.name: gpu for m in members for gpu in m.members}.values())
    first = members[0]
    if len(members) == 1:
        return first
    figures: dict[str, Any] = {}
    evidence = {}
    differs = Evidence("absent", f"it differs between {', '.join(m.name for m in members)}")
    for field in _FIELDS:
        values = [getattr(member, field) for member in members]
        if all(_same(values[0], value) for value in values):
            figures[field] = values[0]
            if field in first.evidence:
                evidence[field] = _shared_evidence(field, members)
            continue
        claimed = first.evidence.get(field, differs).reported_value
        evidence[field] = dataclasses.replace(differs, reported_value=claimed)
        if isinstance(values[0], FrozenMap):
            figures[field] = _shared_items(values)
        elif field == "parent" and all(values):
            figures[field] = family(name, values)
    notes = tuple(note for note in first.notes if all(note in m.notes for m in members))
    return Gpu(
        name=name, candidates=tuple(members), notes=notes, evidence=FrozenMap(evidence), **figures
    )


def _shared_items(mappings: Sequence[Mapping[str, float]]) -> FrozenMap[str, float]:
    first, *others = mappings
    return FrozenMap({k: v for k, v in first.items() if all(m.get(k) == v for m in others)})


def _shared_evidence(field: str, members: Sequence[Gpu]) -> Evidence:
    """The evidence for a figure on which all `members` agree."""
    evidences = [member.explain(field) for member in members]
    # A device differs from the catalog only if every candidate lists the same other value.
    listed = {evidence.catalog_value for evidence in evidences}
    return dataclasses.replace(
        evidences[0],
        catalog_value=listed.pop() if len(listed) == 1 else None,
        upper_limit=next(filter(None, (evidence.upper_limit for evidence in evidences)), None),
    )


def _same(value: object, other: object) -> bool:
    if isinstance(value, int | float) and isinstance(other, int | float):
        return math.isclose(value, other, rel_tol=_SAME_WITHIN)
    return value == other
