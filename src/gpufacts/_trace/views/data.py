"""A trace as JSON, and its operators as CSV.

The times of ranks, collectives and scopes are totals over the whole file, unless a key says step.
Those of operators are totals over the reported steps. A figure that is only a bound is null, and
at_least or at_most holds the bound.
"""

from operator import itemgetter
from typing import Any

from gpufacts._core.estimate import with_bounds
from gpufacts._core.jsonform import json_document, to_jsonable
from gpufacts._render.table import Column, Table
from gpufacts._trace.records import OPERATOR_FIGURES, TraceCollective, TraceOperator, TraceRank
from gpufacts._trace.result import Trace


def trace_dict(trace: Trace) -> dict[str, Any]:
    return json_document(
        {
            "name": trace.name,
            "gpu": trace.gpu,
            **_step(trace),
            "counted_fraction": trace.counted_fraction,
            "judged_fraction": trace.judged_fraction,
            "engine": trace.engine,
            "serving": trace.serving,
            "cpu_waits": trace.cpu_waits,
            "uncounted": trace.uncounted,
            "advice": trace.advice,
            "straggler": trace.straggler,
            "ranks": [_rank(rank) for rank in trace.ranks],
            "collectives": [_collective(collective) for collective in trace.collectives],
            "operators": [_operator(operator) for operator in trace.operators],
            "scopes": trace.scopes,
            "baseline": _baseline(trace),
            "projection": trace.projection,
            "skipped": trace.skipped,
            "notes": trace.notes,
        }
    )


def trace_csv(trace: Trace) -> str:
    rows = []
    for operator in trace.operators:
        row = _operator(operator)
        for side in ("at_least", "at_most"):
            limits = row.pop(side)
            row |= {f"{figure}_{side}": limits.get(figure) for figure in OPERATOR_FIGURES}
        rows.append(row)
    keys = rows[0] if rows else ["name"]
    return Table([Column(key, itemgetter(key)) for key in keys], rows).csv()


def _baseline(trace: Trace) -> dict[str, Any] | None:
    if not (before := trace.baseline):
        return None
    return {
        "name": before.name,
        "gpu": before.gpu and before.gpu.name,
        "compares": trace.comparable_baseline is not None,
        "why_not_comparable": trace.why_not_comparable,
        "slowdown": trace.slowdown,
        "skipped": before.skipped,
        **_step(before),
        "only_before": [
            {
                "name": kernel.name,
                "detail": kernel.detail,
                "calls": kernel.launches,
                "duration_s": kernel.duration_s,
            }
            for kernel in trace.roofline.only_before
        ],
    }


def _step(trace: Trace) -> dict[str, Any]:
    return {
        "step_count": trace.step_count,
        "total_steps": trace.total_steps,
        "step_s": trace.step_s,
        "step_range_s": trace.step_range_s,
        "step_kind": trace.step_kind,
        "is_warm_up": trace.is_warm_up,
        "breakdown": trace.breakdown,
        "untraced_step_s": trace.untraced_step_s,
        "untraced_breakdown": trace.untraced_breakdown,
        **with_bounds(
            {
                "flops_utilisation": trace.flops_utilisation,
                "bandwidth_utilization": trace.bandwidth_utilization,
            }
        ),
    }


def _operator(operator: TraceOperator) -> dict[str, Any]:
    before = operator.kernel.before
    return {
        "name": operator.name,
        "shape": operator.shape,
        "precision": operator.precision,
        "category": operator.category,
        "calls": operator.calls,
        "duration_s": operator.duration_s,
        "bound": operator.bound,
        **with_bounds({figure: operator.estimate(figure) for figure in OPERATOR_FIGURES}),
        "uncounted_cause": operator.uncounted_cause,
        "location": operator.location,
        "not_judged": operator.not_judged,
        "before_calls": before and before.launches,
        "before_duration_s": before and before.duration_s,
    }


def _rank(rank: TraceRank) -> dict[str, Any]:
    fields = to_jsonable(rank)
    del fields["waiting"]
    return {**fields, **with_bounds({"waiting_s": rank.waiting})}


def _collective(collective: TraceCollective) -> dict[str, Any]:
    fields = to_jsonable(collective)
    del fields["transfer"], fields["waiting"]
    figures = {
        "transfer_s": collective.transfer,
        "waiting_s": collective.waiting,
        "bus_bandwidth_gbs": collective.bus_bandwidth_gbs,
    }
    return {**fields, **with_bounds(figures)}
