"""A trace as one offline page: where the step goes, what to do, the ranks and the operators."""

from gpufacts._render.page import render_page
from gpufacts._roofline.views.one_step import one_step
from gpufacts._roofline.views.page import workspace
from gpufacts._trace.result import Trace
from gpufacts._trace.views import tables, wording


def trace_page(trace: Trace) -> str:
    view = workspace(one_step(trace.roofline))
    summary = [*wording.summary(trace), *trace.notes]
    view["notes"] = [note for note in view["notes"] if note not in summary]
    return render_page(
        "trace.html",
        title=wording.title(trace),
        summary=summary,
        step=tables.step_bars(trace),
        breakdown=tables.breakdown_table(trace),
        paints=tables.PAINTS,
        coverage=wording.coverage(trace),
        advice=[wording.advice_line(trace, advice) for advice in trace.advice],
        headline=wording.headline(trace),
        ranks=tables.rank_bars(trace),
        ranks_summary=wording.ranks_summary(trace),
        collectives=tables.collective_table(trace),
        scope=wording.scope(trace),
        view=view,
    )
