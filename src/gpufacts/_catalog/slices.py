"""MIG slices: a fixed part of a GPU's SMs and memory."""

import re
from functools import cache
from typing import Any

from gpufacts._catalog.build import family, with_figures
from gpufacts._catalog.products import cite
from gpufacts._catalog.tables import data_rows, listed
from gpufacts._core.errors import UnknownGpuError
from gpufacts._core.evidence import Evidence
from gpufacts._core.gpu import Gpu

# 1g.10gb, 1c.3g.71gb and 1g.10gb+me, also as Slurm and Kubernetes spell them.
_MIG = re.compile(
    r"(?:(?<![a-z0-9])mig[\W_]*|(?<![a-z0-9]))(?:(\d)c[\W_])?(\d)g[\W_]?(\d{1,3})gb"
    r"([+._-](?:me(?:\.all)?|gfx))?(?![a-z0-9])",
    re.IGNORECASE,
)
# RunPod gives only the size, as in "PRO 6000 MIG 24GB".
_MIG_SIZE = re.compile(r"(?<![a-z0-9])mig[\W_]*(\d{1,3}) ?gb$", re.IGNORECASE)
_MEMORY_SHARE_FIELDS = ("memory_bus_bits", "l2_bytes")
_NOMINAL_SHARE = "this is the MIG slice's nominal share, and the real one can be a little less"


def split_mig(name: str) -> tuple[str, str | None]:
    """The parent's name, and the MIG profile if there is one."""
    match = _MIG.search(name)
    if match is None:
        sized = _MIG_SIZE.search(name)
        return (name[: sized.start()].strip(" -_"), f"{sized[1]}gb") if sized else (name, None)
    compute, slices, size, extension = match.groups()
    profile = f"{compute}c.{slices}g.{size}gb" if compute else f"{slices}g.{size}gb"
    if extension:
        profile += ("-" if extension[0] == "-" else "+") + extension[1:].lower()
    return f"{name[: match.start()]} {name[match.end() :]}".strip(" -_"), profile


def mig_profiles(gpu: Gpu) -> dict[str, dict[str, str]]:
    """The rows of one product's profiles."""
    return _mig_rows().get(gpu.product or "", {})


def named_mig_slice(parent: Gpu, profile: str) -> Gpu:
    """The slice with a listed profile, or the slices of a size such as 24gb. Raises for others."""
    offered = list(dict.fromkeys(known for m in parent.members for known in mig_profiles(m)))
    if any(known in profile for known in offered):
        return mig_slice(parent, profile)
    if sized := [known for known in offered if known.endswith(f".{profile}")]:
        return family(f"{parent.name} MIG {profile}", [mig_slice(parent, name) for name in sized])
    advice = (
        f"Its profiles are {', '.join(offered)}."
        if offered
        else "No MIG profiles are known for it."
    )
    raise UnknownGpuError(f"{parent.name} has no MIG profile {profile} in the catalog. {advice}")


def mig_slice(parent: Gpu, profile: str) -> Gpu:
    """A slice of `parent`. A profile that only some candidates offer rules out the others."""
    match = _MIG.fullmatch(profile)
    if match is None:
        return named_mig_slice(parent, profile)
    compute, slices, size, _ = match.groups()
    instance = f"{slices}g.{size}gb"
    members = parent.members
    # A product whose profiles we lack may offer it too.
    members = tuple(m for m in members if instance in (mig_profiles(m) or [instance])) or members
    whole_instance = compute in (None, slices)
    return family(
        f"{parent.name} MIG {profile}",
        [
            _slice(m, profile, int(size), mig_profiles(m).get(instance), whole_instance)
            for m in members
        ],
    )


def _slice(
    parent: Gpu, profile: str, size_gib: int, row: dict[str, str] | None, whole_instance: bool
) -> Gpu:
    # A bandwidth that follows from the clock and the bus width is worked out again.
    has_bus = parent.memory_clock_mhz and parent.memory_bus_bits
    shared = (*_MEMORY_SHARE_FIELDS, *(() if has_bus else ["memory_bandwidth_gbs"]))
    figures: dict[str, Any] = dict.fromkeys(("sm_count", "confirmed_by", *shared))
    evidence = dict.fromkeys(figures, Evidence("absent", f"no source gives it for MIG {profile}"))
    if row:
        share = float(row["memory_eighths"]) / 8
        # A share that is not a whole number of eighths was read from a real slice.
        limit = _NOMINAL_SHARE if row["memory_eighths"].isdigit() and share < 1 else None
        for field in shared:
            if whole := getattr(parent, field):
                figures[field] = round(whole * share)
                formula = f"{share:.4g} of the whole GPU's {whole}"
                evidence[field] = Evidence("derived", formula, upper_limit=limit)
        if row["sm_count"] and whole_instance:
            figures["sm_count"] = int(row["sm_count"])
            evidence["sm_count"] = Evidence("published", cite(row["sources"]))
    figures["memory_gib"] = size_gib
    evidence["memory_gib"] = Evidence("published", "the profile's name")
    name = f"{parent.name} MIG {profile}"
    return with_figures(parent, figures, evidence, name=name, mig_profile=profile, parent=parent)


@cache
def _mig_rows() -> dict[str, dict[str, dict[str, str]]]:
    table: dict[str, dict[str, dict[str, str]]] = {}
    for row in data_rows("mig.csv"):
        for product in listed(row["product"]):
            table.setdefault(product, {})[row["profile"]] = row
    return table
