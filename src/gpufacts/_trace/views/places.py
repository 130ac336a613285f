"""A step by place in the code, as text."""

from typing import NamedTuple

from gpufacts._core.estimate import Estimate, at_least
from gpufacts._render.table import Column, Table
from gpufacts._render.text import (
    duration,
    format_estimate,
    paragraph,
    percent,
    pluralize,
    printable,
    sections,
    shorten,
    terminal_width,
)
from gpufacts._trace.places.place import ScopeKind
from gpufacts._trace.places.tree import PlaceNode, place_tree
from gpufacts._trace.result import Trace
from gpufacts._trace.views import wording

_ROWS = 30
# Unless more rows are asked for, a place needs this much of the step to get one.
_LEAST_SHARE = 0.002
# If more of the GPU's time than this has no place, the text says why.
_MOST_UNEXPLAINED = 0.05
_STACKS = (
    "To see each module and function, record with gpufacts.record, or turn on torch.profiler's "
    "with_stack."
)
_NONE_FOUND: dict[ScopeKind, str] = {
    "module": "No kernel was launched in an nn.Module. torch.compile and CUDA graphs hide modules, "
    "so record once without them.",
    "function": "No kernel was launched in a Python function outside PyTorch.",
    "range": "No kernel was launched in a named range. Mark parts of the step with "
    "torch.profiler.record_function, or with NVTX ranges for Nsight Systems.",
    "phase": "The trace does not show which kernels are forward and which are backward. Record CPU "
    "activity with torch.profiler, without CUDA graphs.",
}
_UNPLACED = {
    "cuda_graph": "A CUDA graph's kernels count where the graph was launched. --shapes-from with a "
    "trace that was recorded without graphs gives each its own place.",
    "no_launch": "Kernels that were launched before the recording began have no place.",
}


class _Row(NamedTuple):
    label: str
    node: PlaceNode


def places_text(trace: Trace, by: ScopeKind, top: int | None) -> str:
    """Show the `top` longest places of one kind as a tree, or say how to record them."""
    root, outside = place_tree(trace._places, by)
    if not root.children:
        return sections([paragraph(why_no_places(trace, by)), _instead(trace, by, top)])
    nodes = list(root.below())
    # The sort is stable, so a parent stays ahead of a child that is as long.
    longest = sorted((node for _, node in nodes), key=lambda node: -node.seconds)
    least_s = 0.0 if top else _LEAST_SHARE * root.seconds
    shown = {node for node in longest[: top or _ROWS] if node.seconds >= least_s}
    indent = " " if by == "function" else "  "
    rows = [_Row(indent * depth + label(node), node) for depth, node in nodes if node in shown]
    if outside.seconds:
        rows.append(_Row(outside_label(by), outside))
    rows.append(_Row("Total", root))
    notes = [
        "A row includes those under it." if any(depth for depth, _ in nodes) else "",
        "Time is that of its kernels and copies.",
        "Comm. is that of its collectives, hidden or not." if root.communication_s else "",
        "Idle is how long the GPU waited for it, which profiling lengthens." if root.idle_s else "",
    ]
    if by == "phase":
        notes.append("Forward also holds the loss, and small work such as gradient clipping.")
    if hidden := len(nodes) - len(shown):
        notes.append(f"This leaves out {pluralize(hidden, 'shorter place')}: --top N shows N.")
    return sections(
        [
            f"By {by}, {wording.scope(trace)}:\n{_table(by, rows)}",
            paragraph(" ".join(filter(None, [*notes, *unplaced_notes(trace)]))),
        ]
    )


def why_no_places(trace: Trace, by: ScopeKind) -> str:
    if by in ("module", "function") and not any(s.kind == "function" for s in trace.scopes):
        return f"The trace has no Python stacks. {_STACKS}"
    return _NONE_FOUND[by]


def unplaced_notes(trace: Trace) -> list[str]:
    """Say why much of the kernel time is not where a reader would look for it."""
    causes = [part.cause for part in trace.uncounted if part.fraction > _MOST_UNEXPLAINED]
    return [_UNPLACED[cause] for cause in causes if cause in _UNPLACED]


def label(node: PlaceNode) -> str:
    return f"{node.name} x{node.count}" if node.count and node.count > 1 else node.name


def outside_label(by: ScopeKind) -> str:
    return f"(in no {by})"


def saving(node: PlaceNode) -> Estimate | None:
    """Give the saving as one figure, since a range of times is too wide for a table."""
    estimate = node.saving
    if not estimate or estimate.upper is None:
        return estimate
    is_exact = duration(estimate.value) == duration(estimate.upper)
    return (
        at_least(estimate.value, None if is_exact else estimate.reason) if estimate.value else None
    )


def roof_share(node: PlaceNode) -> str:
    share = node.fraction_of_roof
    if share and percent(share.upper) == percent(1) != percent(share.value):
        share = share._replace(upper=None)
    return format_estimate(share, percent) if share else ""


def _instead(trace: Trace, by: ScopeKind, top: int | None) -> str:
    """Show the next best division of the step that the trace does hold."""
    others: dict[ScopeKind, tuple[ScopeKind, ...]] = {
        "module": ("function", "range", "phase"),
        "function": ("range", "phase"),
    }
    for kind in others.get(by, ()):
        root, outside = place_tree(trace._places, kind)
        if outside.busy_s < root.busy_s / 2:
            return places_text(trace, kind, top)
    return ""


def _table(by: ScopeKind, rows: list[_Row]) -> str:
    figures: list[Column[_Row]] = [
        Column("Time", lambda row: row.node.busy_s or None, duration, unknown=""),
        Column("Comm.", lambda row: row.node.communication_s or None, duration, unknown=""),
        Column("Idle", lambda row: row.node.idle_s or None, duration, unknown=""),
        Column("Of roof", lambda r: r.node.fraction_of_roof, text=lambda r: roof_share(r.node)),
        Column("Could save", lambda row: saving(row.node), duration, unknown=""),
    ]
    table = Table(figures, rows).without_empty_columns()
    room = terminal_width() - table.text_width()

    def fits(row: _Row) -> bool:
        return len(printable(row.label)) <= room

    def own_line(row: _Row) -> list[str]:
        """A name that is too long for its column goes above its figures."""
        return [] if fits(row) else [shorten(printable(row.label), terminal_width())]

    names: Column[_Row] = Column(by.capitalize(), lambda row: row.label if fits(row) else "")
    return table.with_columns([names, *table.columns]).text(above=own_line)
