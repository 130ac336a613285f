"""Makes two runs comparable, or says why they are not."""

from dataclasses import replace
from math import isclose

from gpufacts._profiles.launch import Launch, Profile
from gpufacts._roofline.notes import RUNS_DO_NOT_COMPARE
from gpufacts._roofline.result import Roofline
from gpufacts._trace.operators.totals import OperatorTotal
from gpufacts._trace.reading.events import category_of
from gpufacts._trace.run import TracedRun

# Rows are of different sorts if the runs differ this much in the time that has no operator.
_MOST_DIFFERENCE = 0.1
# Serving steps do different work if their mean batches differ by more than this.
_MOST_BATCH_CHANGE = 0.1
_BY_KERNEL = (
    "One run has operators where the other has only kernels, as under CUDA graphs, so the rows "
    "are kernels. Leave out the baseline to see the operators against their roofs."
)
_BY_NAME = (
    "Only one run has shapes, so operators are compared by name. Leave out the baseline to see "
    "each shape against its roof."
)


def why_not_comparable(run: TracedRun, baseline: TracedRun) -> str | None:
    if bool(run.step_count) != bool(baseline.step_count):
        return RUNS_DO_NOT_COMPARE
    if run.kind != baseline.kind:
        before, after = (each.kind or "not a serving engine's" for each in (baseline, run))
        return f"The baseline's steps are {before} and these are {after}, so they do not compare."
    for name, each in (("The baseline", baseline), ("This run", run)):
        if each.is_warm_up:
            return f"{name} recorded only warm-up, so the two do not compare."
    old, new = baseline.tokens_per_step, run.tokens_per_step
    if old and new and not isclose(old, new, rel_tol=_MOST_BATCH_CHANGE):
        return (
            f"A step has {old:,.0f} tokens in the baseline and {new:,.0f} now, so their times do "
            "not compare."
        )
    return None


def comparable_profiles(run: TracedRun, baseline: TracedRun) -> tuple[Profile, Profile, str | None]:
    """Describe both runs in the detail that they share. The text says what was given up."""
    runs, note = (run, baseline), None
    now, before = run.profile(), baseline.profile()
    if abs(_share_without_operator(run) - _share_without_operator(baseline)) > _MOST_DIFFERENCE:
        rows, note = map(_by_kernel, runs), _BY_KERNEL
    elif _lacks_shapes(run) != _lacks_shapes(baseline) and any(map(_has_shapes, runs)):
        rows, note = map(_by_name, runs), _BY_NAME
    else:
        return now, before, None
    new, old = (tuple(map(_times_only, each)) for each in rows)
    return replace(now, launches=new), replace(before, launches=old), note


def with_steps(
    result: Roofline, run: TracedRun, baseline: TracedRun, *, whole_step: bool = True
) -> Roofline:
    """Add the steps' own times and their spread to a comparison."""
    if not result.comparison:
        return result
    spreads = {
        name: max(run.spreads.get(name, 0.0), baseline.spreads.get(name, 0.0))
        for name in run.spreads.keys() | baseline.spreads.keys()
    }
    comparison = replace(result.comparison, spreads=spreads)
    if whole_step:
        comparison = replace(comparison, before_step_s=baseline.step_s, after_step_s=run.step_s)
    return replace(result, comparison=comparison)


def _seconds_with_cause(run: TracedRun, *causes: str) -> float:
    rows = run.operators.rows.values()
    return sum(row.seconds for row in rows if row.uncounted and row.uncounted.cause in causes)


def _share_without_operator(run: TracedRun) -> float:
    seconds = _seconds_with_cause(run, "cuda_graph", "no_operator")
    return seconds and seconds / sum(row.seconds for row in run.operators.rows.values())


def _lacks_shapes(run: TracedRun) -> bool:
    return _seconds_with_cause(run, "no_shapes", "no_shapes_in_format") > 0


def _has_shapes(run: TracedRun) -> bool:
    return any(row.shape for row in run.operators.rows.values())


def _by_kernel(run: TracedRun) -> list[OperatorTotal]:
    calls = run.patterns.kernel_calls
    return [
        OperatorTotal(name=name, category=category_of(name), calls=int(calls[name]), seconds=time)
        for name, time in run.patterns.kernel_seconds.items()
    ]


def _by_name(run: TracedRun) -> list[OperatorTotal]:
    totals: dict[str, OperatorTotal] = {}
    for row in run.operators.rows.values():
        totals.setdefault(row.name, OperatorTotal(name=row.name, category=row.category)).add(row)
    return list(totals.values())


def _times_only(row: OperatorTotal) -> Launch:
    return Launch(
        name=row.name,
        count=row.calls,
        duration_s=row.seconds / row.calls,
        bytes_source="shapes",
        uncounted_reason="it is compared with a run that does not record its shapes",
        origin=row,
    )
