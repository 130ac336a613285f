"""A trace on one screen: what to fix, where a step goes, and the operators with most to save."""

from collections.abc import Callable
from functools import partial

from gpufacts._render.text import counted, duration, paragraph, sections, table, terminal_width
from gpufacts._trace.result import Trace
from gpufacts._trace.views import tables, wording

# One screen has room for this many of each.
_OPERATORS, _COLLECTIVES, _ADVICE = 5, 3, 3
_BAR_WIDTH = 32
_HEADING_LINES = 2
_NARROWEST_NAME = 16


def trace_text(trace: Trace, top: int | None) -> str:
    blocks = [
        "\n".join(map(paragraph, (wording.title(trace), *wording.summary(trace)))),
        paragraph(wording.headline(trace)),
        _breakdown(trace),
        _coverage(trace),
        _operators(trace, top or _OPERATORS),
        _ranks(trace, top or _COLLECTIVES),
        "\n".join(paragraph(note, first="Note: ") for note in trace.notes),
        _advice(trace, None if top else _ADVICE),
    ]
    return sections(blocks)


def _table(headings: list[str], rows: list[list[str]]) -> str:
    figures = [place for place, name in enumerate(headings) if place and name not in ("", "Bound")]
    return table(headings, rows, right=figures, wrap=[0])


def _breakdown(trace: Trace) -> str:
    headings, rows = tables.breakdown_table(trace)
    lines = _table(headings, rows).splitlines()
    # Bars have room only beside one run of one rank, in a table whose rows did not fold.
    if (
        not trace.comparable_baseline
        and len(trace.ranks) == 1
        and len(lines) == len(rows) + _HEADING_LINES
    ):
        for line, part in enumerate(tables.shown_parts(trace), start=_HEADING_LINES):
            bar = "#" * round(_BAR_WIDTH * trace.breakdown[part] / trace.step_s)
            lines[line] = f"{lines[line]}  {bar}".rstrip()
    return "\n".join(lines) if rows else ""


def _coverage(trace: Trace) -> str:
    first, *causes = wording.coverage(trace)
    indented = [paragraph(cause, first="  ", rest="    ") for cause in causes]
    return "\n".join([paragraph(first), *indented])


def _operators(trace: Trace, top: int) -> str:
    if trace.comparable_baseline:
        changes = _with_shapes(partial(tables.change_table, trace, top))
        return changes and f"{_caption(trace, 'What changed most')}\n{changes}"
    text = _with_shapes(partial(tables.operator_table, trace, top))
    if rest := tables.listed_operators(trace)[top:]:
        time = duration(sum(operator.duration_s for operator in rest) / trace.total_steps)
        text += f"\nNot shown: {counted(len(rest), 'operator')}, {time}. --top N lists more."
    return text and f"{_caption(trace, 'Operators')}\n{text}"


def _with_shapes(table_for: Callable[[int], tables.TextTable]) -> str:
    """A table whose names take the width that its figures leave. `table_for` is given that.

    Shapes follow their names if all fit, and otherwise each takes a line of its own.
    """
    headings, rows = table_for(terminal_width())
    if not rows:
        return ""
    figures = _table(["", *headings[2:]], [["", *row[2:]] for row in rows])
    room = max(terminal_width() - max(map(len, figures.splitlines())), _NARROWEST_NAME)
    _, rows = table_for(room)
    shapes_fit = all(len(f"{name} {shape}") <= room for name, shape, *_ in rows if shape)
    body: list[list[str]] = []
    for name, shape, *cells in rows:
        if shapes_fit or not shape:
            body.append([f"{name} {shape}".rstrip(), *cells])
        else:
            body += [[name, *cells], [f"  {shape}"]]
    return _table([headings[0], *headings[2:]], body)


def _caption(trace: Trace, subject: str) -> str:
    return f"{subject}{' in one step' if trace.step_count else ''}, with times in ms:"


def _ranks(trace: Trace, top: int) -> str:
    lines = []
    if trace.collectives:
        lines += [_caption(trace, "Collectives"), _table(*tables.collective_table(trace, top))]
    return "\n".join(lines + [paragraph(line) for line in wording.ranks_summary(trace)])


def _advice(trace: Trace, top: int | None) -> str:
    lines = ["What to do:"] if trace.advice else []
    for place, advice in enumerate(trace.advice[:top], start=1):
        lines.append(paragraph(wording.advice_line(trace, advice), first=f"{place}. "))
    return "\n".join(lines)
