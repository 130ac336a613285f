"""A roofline for a terminal: one screen by default, and everything with `details`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from gpufacts._render.table import Column, Table
from gpufacts._render.text import (
    duration,
    format_estimate,
    number_ranges,
    paragraph,
    pluralize,
    sections,
    shorten,
)
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import roof_name
from gpufacts._roofline.views import tables, wording
from gpufacts._roofline.views.one_step import one_step


class _Budget(NamedTuple):
    """How much of each part the first screen shows."""

    kernels: int
    advice: int
    warnings: int = 99


# The first of these that fits the screen is used.
_BUDGETS = (
    _Budget(kernels=16, advice=8),
    _Budget(kernels=12, advice=5),
    _Budget(kernels=8, advice=3),
    _Budget(kernels=8, advice=3, warnings=4),
    _Budget(kernels=6, advice=2, warnings=2),
    _Budget(kernels=5, advice=1, warnings=1),
)
_SCREEN_LINES = 45
# A kernel with this share of the time is shown, however little could be saved on it.
_MAJOR_SHARE = 0.08
_RANGES_SHOWN, _RANGE_WIDTH = 4, 24
_TIME_IN_RANGES: list[Column[tuple[str, float]]] = [
    Column("NVTX range", lambda row: row[0], wraps=True),
    Column("Time", lambda row: row[1], duration),
]


def roofline_text(result: Roofline, *, details: bool = False) -> str:
    result = one_step(result)
    if details or not result.kernels:
        return sections(_everything(result))
    ranked = result.ranked
    # A listing that was asked for is never cut short.
    if result.top or result.lists_launches:
        return sections(_first_screen(result, ranked, _BUDGETS[0]))
    for budget in _BUDGETS:
        shown = _that_matter(result, ranked, budget.kernels)
        text = sections(_first_screen(result, shown, budget))
        if text.count("\n") < _SCREEN_LINES:
            break
    return text


def _lines(texts: Iterable[str | None], first: str = "") -> str:
    return "\n".join(paragraph(text, first=first) for text in texts if text)


def _first_screen(
    result: Roofline, shown: Sequence[RooflineKernel], budget: _Budget
) -> Iterator[str]:
    yield _heading(result)
    if result.compared:
        is_listing = result.top or result.lists_launches
        yield tables.comparison_table(result, None if is_listing else budget.kernels)
    else:
        yield tables.main_table(result, shown)
    if len(result.kernels) == 1:
        yield _lines([_against_its_roofs(result, shown[0])])
    yield _advice(shown, budget.advice)
    warnings = list(result.warnings[: budget.warnings])
    if hidden := len(result.warnings) - len(warnings):
        warnings.append(f"{pluralize(hidden, 'more warning')} in the details.")
    is_short_of_counts = any(k.verdict.gap or k.verdict.judged_by != "counts" for k in shown)
    if result.collect_command and is_short_of_counts:
        warnings.append(
            f"Not in this profile: {', '.join(result.missing)}. `gpufacts profile` collects "
            "everything, and the details have a command for the profiler."
        )
    yield _lines(warnings, first="- ")
    yield _lines(["For every kernel, level, roof and note: --details"])


def _everything(result: Roofline) -> Iterator[str]:
    yield _heading(result)
    if ranked := result.ranked:
        yield tables.main_table(result, ranked)
        if result.compared:
            yield tables.comparison_table(result)
        if result.what_if_from:
            yield _lines([f"The next figures are as profiled, on {result.what_if_from}."])
        for figures in (tables.level_columns(result), tables.activity_columns(result)):
            yield Table([tables.RANK, *figures], ranked).text() if figures else ""
        yield Table([tables.RANK, tables.NVTX_RANGES], [k for k in ranked if k.nvtx_ranges]).text()
    yield Table(_TIME_IN_RANGES, list(result.totals.nvtx_ranges_s.items())).text()
    for entry in result.gpus:
        name = f"{paragraph(str(entry.gpu))}\n" if len(result.gpus) > 1 else ""
        rows = [(entry, roof) for roof in entry.roofs.values()]
        yield name + Table(tables.roof_columns(result), rows).text()
    yield _advice(ranked, len(ranked))
    yield _lines(result.notes, first="- ")
    if result.collect_command:
        yield f"{paragraph(wording.missing(result))}\n  {result.collect_command}"


def _heading(result: Roofline) -> str:
    return _lines((wording.title(result), *wording.headline(result), _longest_ranges(result)))


def _longest_ranges(result: Roofline) -> str | None:
    in_ranges = result.totals.nvtx_ranges_s
    named = [
        f"{shorten(name, _RANGE_WIDTH)} {duration(seconds)}"
        for name, seconds in islice(in_ranges.items(), _RANGES_SHOWN)
    ]
    more = f" and {len(in_ranges) - len(named):,} more" if len(in_ranges) > len(named) else ""
    return f"NVTX ranges: {', '.join(named)}{more}." if named else None


def _that_matter(
    result: Roofline, ranked: Sequence[RooflineKernel], count: int
) -> list[RooflineKernel]:
    """The kernels with the most to save or the most time; in a comparison, the greatest change."""
    major_s = (result.totals.duration_s or 0) * _MAJOR_SHARE

    def weight(kernel: RooflineKernel) -> float:
        seconds = kernel.duration_s or 0
        if result.compared:
            return abs(seconds - ((kernel.before and kernel.before.duration_s) or 0))
        # The sort is stable, so the kernels of equal weight stay in order of rank.
        return 1 if 0 < major_s <= seconds else 0

    # One more row takes no more room than a line that sums only that kernel.
    if len(ranked) == count + 1:
        return list(ranked)
    chosen = sorted(ranked, key=weight, reverse=True)[:count]
    return sorted(chosen, key=lambda kernel: kernel.rank)


def _against_its_roofs(result: Roofline, kernel: RooflineKernel) -> str | None:
    """A lone kernel has room for both of its rates, each beside its roof."""
    flops, dram = kernel.estimate("flops_per_s"), kernel.estimate("bandwidth_gbs_dram")
    if result.mode != "flop" or result.what_if_from or not (flops and flops.value and dram):
        return None
    roofs, by_unit = kernel.roofs, kernel.flops
    unit = max(by_unit, key=by_unit.__getitem__, default="")

    def beside(key: str) -> str:
        if key not in roofs or (key != "dram" and kernel.has_uncounted_tensor_work):
            return ""
        return f" ({roof_name(key)} roof: {wording.roof_value(roofs[key], 'flop')})"

    intensity = kernel.estimate("intensity_dram")
    return (
        f"It reached {wording.arithmetic_rate(kernel)}{beside(unit)} and "
        f"{format_estimate(dram, wording.byte_rate)}{beside('dram')}"
        + (f", at {format_estimate(intensity)} FLOP/B." if intensity else ".")
    )


def _advice(kernels: Sequence[RooflineKernel], pieces: int) -> str:
    """Kernels with the same advice share a line. One above its roof ranks last, but comes first."""
    above = (kernel for kernel in kernels if kernel.why_above_roof)
    # Only the first rows of a long listing get advice.
    considered = [*islice(above, pieces), *kernels[: pieces * 4]]
    ranks: dict[str, dict[int, None]] = {}
    for kernel in considered:
        if advice := kernel.advice:
            ranks.setdefault(advice, {})[kernel.rank] = None
    return "\n".join(
        paragraph(f"{number_ranges(which, '#')}: {advice}", rest="    ")
        for advice, which in islice(ranks.items(), pieces)
    )
