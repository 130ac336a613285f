"""What each compute capability has: its limits, its features and its rates per clock."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from gpufacts._catalog.tables import data_rows, data_text, listed
from gpufacts._core.architecture import Architecture, ComputeCapability
from gpufacts._core.evidence import Evidence
from gpufacts._core.frozen import FrozenMap

# The columns that an Architecture and a Gpu share.
LIMITS = (
    "cores_per_sm",
    "tensor_cores_per_sm",
    "schedulers_per_sm",
    "l1_bytes_per_clock",
    "max_threads_per_block",
    "max_threads_per_sm",
    "max_blocks_per_sm",
    "max_registers_per_thread",
    "registers_per_block",
    "registers_per_sm",
    "shared_bytes_per_block",
    "shared_bytes_per_block_optin",
    "shared_bytes_per_sm",
    "reserved_shared_bytes_per_block",
)
# These follow the "GPU Data" of Nsight Compute 2026.1's occupancy calculator. For 5.2 and 10.3,
# where NVIDIA's two calculators differ, and for the capabilities that it lacks, they follow the
# answers of CUDA 13.5's. The cluster sizes are those of cuda.h, the tuning guides and, for Thor,
# jax-ml/jax pull request 33720; the GPCs are those of CUTLASS's tile scheduler.
_ALLOCATION_RULES = (
    "register_partitions",
    "registers_per_allocation",
    "shared_bytes_per_allocation",
    "barriers_per_sm",
    "max_blocks_per_cluster",
    "max_blocks_per_cluster_optin",
    "max_gpcs",
)
_NO_SUCH_UNIT = "-"

_INFERRED = Evidence("inferred", "the rate is inferred from measurement")


@cache
def architecture(capability: ComputeCapability | None) -> Architecture | None:
    """Return the row of a compute capability, or None. A nearby one is never substituted."""
    row = _rows().get(capability) if capability else None
    if capability is None or row is None:
        return None
    cells = dict(row)
    del cells["compute_capability"]
    facts: dict[str, Any] = {
        name: int(cell) for name in (*LIMITS, *_ALLOCATION_RULES) if (cell := cells.pop(name))
    }
    facts |= dict.fromkeys(listed(cells.pop("traits")), True)
    generation, source = cells.pop("generation"), cells.pop("source")
    facts["own_target_adds"] = cells.pop("own_target_adds") or None
    carveouts = tuple(map(int, listed(cells.pop("shared_carveouts_kib"))))
    product_dependent = listed(cells.pop("product_dependent_rates"))
    inferred = frozenset(listed(cells.pop("inferred_rates")))
    # Every other column is a rate.
    rates = {key: 0 if cell == _NO_SUCH_UNIT else int(cell) for key, cell in cells.items() if cell}
    return Architecture(
        compute_capability=ComputeCapability(*capability),
        generation=generation,
        shared_carveouts_kib=carveouts,
        rates=FrozenMap(rates),
        product_dependent_rates=frozenset(_units_named(rates, product_dependent)),
        inferred_rates=inferred,
        source=source,
        **facts,
    )


def architectures() -> tuple[Architecture, ...]:
    return tuple(row for capability in _rows() if (row := architecture(capability)))


@cache
def capabilities_with(trait: str) -> frozenset[ComputeCapability]:
    """The compute capabilities for which a flag of `Architecture`, such as is_tegra, is set."""
    return frozenset(row.compute_capability for row in architectures() if getattr(row, trait))


def generation_named(text: str) -> list[Architecture]:
    """The rows of a generation such as Ampere, without its Tegra chips, as in PyTorch's lists."""
    name = text.lower()
    rows = [
        architecture(capability)
        for capability, row in _rows().items()
        if name in (generation := row["generation"].lower(), *generation.split())
    ]
    return [row for row in rows if row and not row.is_tegra]


@cache
def rate_exceptions() -> dict[str, dict[str, Any]]:
    exceptions: dict[str, dict[str, Any]] = json.loads(data_text("rate_exceptions.json"))
    return exceptions


def rates_of(
    architecture: Architecture, chip: str | None, exception: str | None, words: frozenset[str]
) -> tuple[FrozenMap[str, float], dict[str, Evidence]]:
    """The rates that a GPU has for certain, with evidence for "rates" and for each inferred rate.

    `exception` is the `rates` cell of the GPU's row, which is empty at full rate. It is None for
    a GPU with no row; the chip and the `words` of the name then choose the exception.
    """
    rules = rate_exceptions()
    of_chip = [name for name, rule in rules.items() if chip in rule.get("chips", ())]
    varying = architecture.product_dependent_rates
    evidence = dict.fromkeys(architecture.inferred_rates, _INFERRED)
    if exception is None and "cmp" in words:
        exception = "cmp"
    elif exception is None and varying and not of_chip:
        # A "D" model, such as the RTX 5090 D, is cut further, and each by a different amount.
        if not {"geforce", "rtx"} <= words or "d" in words:
            shared = {key: rate for key, rate in architecture.rates.items() if key not in varying}
            why = (
                "gpufacts cannot match it to a product in its catalog, and some rates differ "
                f"between the products of compute capability {architecture.compute_capability}"
            )
            return FrozenMap(shared), evidence | {"rates": Evidence("published", why)}
        exception = "geforce"
    applied = [rules[name] for name in dict.fromkeys((*of_chip, exception)) if name]
    rates = dict(architecture.rates)
    for rule in applied:
        evidence |= _apply_rule(rule, rates, architecture)
    why = "; ".join(rule["why"] for rule in applied) or architecture.source
    return FrozenMap(rates), evidence | {"rates": Evidence("published", why)}


def capped_tflops_per_sm(
    exception: str | None, sm_count: int | None, sm_clock_mhz: float | None
) -> FrozenMap[str, float]:
    """A capped part's published figures, if they were published for these SMs and this clock."""
    published = rate_exceptions()[exception].get("published") if exception else None
    shape = (sm_count, sm_clock_mhz)
    if not published or shape != (published["sm_count"], published["sm_clock_mhz"]):
        return FrozenMap()
    return FrozenMap({key: tflops / sm_count for key, tflops in published["tflops"].items()})


def _units_named(rates: dict[str, Any], names: Iterable[str]) -> list[str]:
    """The keys of the existing units among `names`. "tensor" is every tensor unit below FP64."""
    wanted = set(names)
    return [
        key
        for key, rate in rates.items()
        if rate and (key in wanted or (key != "tensor_fp64" and key.split("_")[0] in wanted))
    ]


@cache
def _rows() -> dict[ComputeCapability | None, dict[str, str]]:
    rows = data_rows("architectures.csv")
    return {ComputeCapability.parse(row["compute_capability"]): row for row in rows}


def _apply_rule(
    rule: dict[str, Any], rates: dict[str, float], architecture: Architecture
) -> dict[str, Evidence]:
    """Scale or remove `rates` in place, and return the evidence for those that were measured."""
    measured = rule.get("measured", {}).get(str(architecture.compute_capability), {})
    scales = rule.get("scale", {}) | {key: finding["scale"] for key, finding in measured.items()}
    for unit, factor in scales.items():
        for key in _units_named(rates, [unit]):
            rates[key] *= factor
    for key in _units_named(rates, rule.get("unknown", ())):
        del rates[key]
    return {key: Evidence("inferred", finding["why"]) for key, finding in measured.items()}
