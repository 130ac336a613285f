"""A trace as one offline page: where the step goes, what to do, the ranks and the operators."""

import re

from gpufacts._render.page import Cell, PageTable, render_page
from gpufacts._roofline.views.page import workspace
from gpufacts._trace.result import Trace
from gpufacts._trace.views import bars, tables, wording

_MOST_CHANGES = 20


def trace_page(trace: Trace) -> str:
    view = workspace(bars.shown_roofline(trace))
    view["notes"] = [note for note in view["notes"] if note not in trace.notes]
    headings, rows = tables.breakdown_table(trace)
    paints = [bars.PAINTS[part] for part in tables.shown_parts(trace)]
    changes = tables.change_table(trace, _MOST_CHANGES) if trace.comparable_baseline else None
    return render_page(
        "trace.html",
        title=wording.title(trace),
        summary=[*wording.summary(trace), *trace.notes],
        step=bars.step_bars(trace),
        breakdown_headings=headings,
        breakdown=zip(paints, rows, strict=True),
        coverage=wording.coverage(trace),
        advice=[wording.advice_line(trace, advice) for advice in trace.advice],
        headline=wording.headline(trace),
        ranks=bars.rank_bars(trace),
        ranks_summary=wording.ranks_summary(trace),
        collectives=_sortable("collectives", tables.collective_table(trace)),
        changes=_sortable("changes", changes) if changes else None,
        total_steps=trace.total_steps,
        view=view,
    )


def _sortable(table_id: str, table: tables.TextTable) -> PageTable:
    headings, texts = table
    rows = [[Cell(name, css_class="word"), *map(_cell, rest)] for name, *rest in texts]
    return PageTable(
        id=table_id, headings=headings, rows=rows, figures=set(headings[1:]) - {"Shape"}
    )


def _cell(text: str) -> Cell:
    figure = re.fullmatch(r"[<>+]?(-?\d[\d,.e+-]*)%?", text)
    return Cell(text, float(figure[1].replace(",", "")) if figure else None)
