"""A trace as one offline page: where the step goes, what to do, the ranks and the operators."""

from collections import defaultdict
from functools import partial

from gpufacts._render.page import render_page
from gpufacts._render.table import Column, Table
from gpufacts._render.text import duration
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.views.one_step import one_step
from gpufacts._roofline.views.page import workspace
from gpufacts._trace.places.place import with_module
from gpufacts._trace.records import StepPart, TraceRank
from gpufacts._trace.result import Trace
from gpufacts._trace.views import places, tables, wording
from gpufacts._trace.views.flame import flame_graphs


def trace_page(trace: Trace) -> str:
    roofline = one_step(trace.roofline)
    view = workspace(roofline)
    summary = [*wording.summary(trace), *trace.notes]
    view["notes"] = [note for note in view["notes"] if note not in summary]
    positions = {(kernel.name, kernel.detail): at for at, kernel in enumerate(roofline.kernels)}
    by_part: dict[StepPart, list[int]] = defaultdict(list)
    by_name: dict[str, list[int]] = defaultdict(list)
    for operator in trace.operators:
        if (position := positions.get((operator.name, operator.kernel.detail))) is not None:
            by_part[operator.category].append(position)
            by_name[operator.name].append(position)
    if view["kernels"]:
        view["kernels"] = _with_locations(view["kernels"], trace)
    flames = flame_graphs(trace, positions)
    return render_page(
        "trace.html",
        title=wording.title(trace),
        summary=summary,
        step=tables.step_bars(trace),
        breakdown=tables.breakdown_table(trace),
        part_rows=by_part,
        paints=tables.PAINTS,
        coverage=wording.coverage(trace),
        advice=[
            (wording.advice_line(trace, each), [at for op in each.operators for at in by_name[op]])
            for each in trace.advice
        ],
        cpu_waits=wording.cpu_waits(trace),
        serving=tables.serving_table(trace),
        headline=wording.headline(trace),
        ranks=tables.rank_bars(trace),
        rank_table=_rank_table(trace),
        ranks_summary=wording.ranks_summary(trace),
        collectives=tables.collective_table(trace),
        flames=flames,
        flame_notes=[
            *([] if "module" in flames else [places.why_no_places(trace, "module")]),
            *places.unplaced_notes(trace),
        ],
        scope=wording.scope(trace),
        view=view,
    )


def _with_locations(table: Table[RooflineKernel], trace: Trace) -> Table[RooflineKernel]:
    modules = trace._places.module_of
    locations = {
        (each.name, each.kernel.detail): each.location and with_module(each.location, modules)
        for each in trace.operators
    }
    where: Column[RooflineKernel] = Column(
        "Where", lambda kernel: locations[kernel.name, kernel.detail], unknown="", on_page="extra"
    )
    return Table([*table.columns, where], table.rows) if any(locations.values()) else table


def _rank_table(trace: Trace) -> Table[TraceRank]:
    def time_in(part: StepPart, rank: TraceRank) -> object:
        return wording.part_time(part, rank.breakdown[part])

    parts = tables.breakdown_table(trace).rows
    columns: list[Column[TraceRank]] = [
        Column("Rank", lambda rank: str(rank.rank)),
        Column("Step" if trace.step_count else "Trace", lambda rank: rank.step_s, duration),
        *(Column(wording.PART_LABELS[part], partial(time_in, part), duration) for part in parts),
    ]
    return Table(columns, trace.ranks)
