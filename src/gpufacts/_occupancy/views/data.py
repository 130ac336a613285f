"""Occupancy as JSON."""

from typing import Any, Final

from gpufacts._core.estimate import with_bounds
from gpufacts._core.jsonform import json_document, to_jsonable
from gpufacts._occupancy.advice import advice_on, advise
from gpufacts._occupancy.result import LaunchAdvice, LaunchChange, Occupancy, OccupancyTable


def launch_json(launch: Occupancy | LaunchAdvice) -> dict[str, Any]:
    return json_document(_advice_json(advice_on(launch)))


def table_json(table: OccupancyTable) -> dict[str, Any]:
    advise_on = table._advise or advise
    # Kernels with the same resources share one Occupancy, and so its advice.
    distinct = {id(row.occupancy): row.occupancy for row in table.kernels}
    advice = {key: to_jsonable(_advice_json(advise_on(result))) for key, result in distinct.items()}
    kernels = [
        {
            "name": row.name or None,
            "symbol": row.compiled and row.compiled.name,
            "target": row.compiled and row.compiled.target,
            "spill_store_bytes": row.compiled and row.compiled.spill_store_bytes,
            **advice[id(row.occupancy)],
        }
        for row in table.kernels
    ]
    return json_document({"notes": table.notes}) | {"kernels": kernels}


def _advice_json(advice: LaunchAdvice) -> dict[str, Any]:
    return {
        **_occupancy_json(advice.occupancy),
        "changes": list(map(_change_json, advice.changes)),
        "best_block_sizes": [
            {"threads": result.kernel.threads, **_outcome(result)}
            for result in advice.best_block_sizes
        ],
        "spare_shared_bytes": advice.spare_shared_bytes,
        "budget": {**vars(advice.budget), "launch_bounds": advice.budget.launch_bounds},
        "waves": advice.waves,
        "clusters": advice.clusters,
        "notes": advice.notes,
    }


def _occupancy_json(result: Occupancy) -> dict[str, Any]:
    kernel = result.kernel._asdict()
    unknown = kernel.pop("unknown")
    if "shared_bytes" in unknown:
        unknown += ("static_shared_bytes",)
    return {
        "gpu": {"name": result.gpu.name, "compute_capability": result.gpu.compute_capability},
        **kernel,
        **dict.fromkeys(unknown),
        **_outcome(result),
        "max_warps_per_sm": result.max_warps_per_sm,
        "limited_by": result.limited_by,
        "blocks_by_resource": result.blocks_by_resource,
        "allocated_registers": result.allocated_registers,
        "allocated_shared_bytes": result.allocated_shared_bytes,
        "needs_opt_in": result.needs_opt_in,
        "reason": result.reason,
    }


def _change_json(change: LaunchChange) -> dict[str, Any]:
    outcome = _outcome(change.result)
    return outcome | {"at_most": change.at_most | outcome["at_most"]}


def _outcome(result: Occupancy) -> dict[str, Any]:
    names: Final = ("blocks_per_sm", "warps_per_sm", "occupancy")
    if not result.is_upper_bound:
        # This is the usual case, and a large log asks it of every block size of every kernel.
        return {name: getattr(result, name) for name in names} | {"at_least": {}, "at_most": {}}
    return with_bounds({name: result.estimate(name) for name in names})
