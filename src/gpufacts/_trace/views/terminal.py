"""A trace on one screen: what to fix, where a step goes, and the operators with most to save."""

from functools import partial

from gpufacts._render.table import Column, Table
from gpufacts._render.text import paragraph, sections, terminal_width
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.views.changes import changes
from gpufacts._roofline.views.one_step import one_step
from gpufacts._roofline.views.tables import comparison_table, main_table
from gpufacts._trace.advice.evidence import place_name
from gpufacts._trace.operators.totals import total_of
from gpufacts._trace.places.place import ScopeKind
from gpufacts._trace.records import StepPart
from gpufacts._trace.result import Trace
from gpufacts._trace.views import tables, wording
from gpufacts._trace.views.places import places_text

# One screen has room for this many of each.
_OPERATORS, _COLLECTIVES, _ADVICE = 5, 3, 3
_BAR_WIDTH = 32


def trace_text(trace: Trace, top: int | None = None, by: ScopeKind | None = None) -> str:
    if by:
        return sections([paragraph(wording.title(trace)), places_text(trace, by, top)])
    operators = _operators(trace, top or _OPERATORS)
    blocks = [
        "\n".join(map(paragraph, (wording.title(trace), *wording.summary(trace)))),
        paragraph(wording.headline(trace)),
        _serving(trace),
        # A comparison opens on what changed.
        operators if trace.roofline.compared else "",
        _breakdown(trace),
        paragraph(wording.cpu_waits(trace)) if trace.advice else "",
        _coverage(trace),
        "" if trace.roofline.compared else operators,
        _ranks(trace, top or _COLLECTIVES),
        "\n".join(paragraph(note, first="Note: ") for note in trace.notes),
        _advice(trace, None if top else _ADVICE),
    ]
    return sections(blocks)


def _serving(trace: Trace) -> str:
    table = tables.serving_table(trace).text()
    others = [steps.kind for steps in trace.serving if steps.kind != trace.step_kind]
    if not others:
        return table
    hint = f"Below are the {trace.step_kind} steps. For {others[0]}, add --step-kind {others[0]}."
    return f"{table}\n{paragraph(hint)}"


def _breakdown(trace: Trace) -> str:
    table = tables.breakdown_table(trace)
    bars: Column[StepPart] = Column(
        "", lambda part: "#" * round(_BAR_WIDTH * trace.breakdown[part] / trace.step_s)
    )
    with_bars = Table([*table.columns, bars], table.rows)
    # Bars have room only beside one run of one rank.
    is_plain = not trace.comparable_baseline and len(trace.ranks) == 1
    return (with_bars if is_plain and with_bars.text_width() <= terminal_width() else table).text()


def _coverage(trace: Trace) -> str:
    first, *causes = wording.coverage(trace)
    indented = [paragraph(cause, first="  ", rest="    ") for cause in causes]
    return "\n".join([paragraph(first), *indented])


def _operators(trace: Trace, top: int) -> str:
    roofline = one_step(trace.roofline)
    if not roofline.kernels:
        return ""
    if roofline.compared:
        if not any(change.is_notable for change in changes(roofline)):
            return "No operator's time changed by more than it varies from step to step."
        return f"What changed most {wording.scope(trace)}:\n{comparison_table(roofline, top)}"
    more = " (--top N lists more)" if len(roofline.kernels) > top else ""
    table = main_table(roofline, roofline.kernels[:top], partial(_place_of, trace))
    return f"Operators {wording.scope(trace)}{more}:\n{table}"


def _place_of(trace: Trace, kernel: RooflineKernel) -> str | None:
    location = total_of(kernel).location
    is_news = location and location != kernel.name
    return place_name(location, trace._places.module_of) if location and is_news else None


def _ranks(trace: Trace, top: int) -> str:
    lines = []
    if trace._communication.collectives:
        lines += [
            f"Collectives {wording.scope(trace)}:",
            tables.collective_table(trace, top).text(),
        ]
    return "\n".join(lines + [paragraph(line) for line in wording.ranks_summary(trace)])


def _advice(trace: Trace, top: int | None) -> str:
    lines = ["What to do:"] if trace.advice else []
    for place, advice in enumerate(trace.advice[:top], start=1):
        lines.append(paragraph(wording.advice_line(trace, advice), first=f"{place}. "))
    return "\n".join(lines)
