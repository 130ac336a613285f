"""What holds for every page: its columns sort by value, and its figures are the terminal's."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from support.traces import MadeUpTrace

import gpufacts

EXAMPLES = Path(__file__).parents[2] / "examples"
KERNELS, PROFILE = EXAMPLES / "h100-kernels.csv", EXAMPLES / "llama-step.ncu.csv.gz"
TRACE = EXAMPLES / "llama-step.json.gz"
UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "%": 0.01, "B": 1, "": 1}
PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}


def comparison(_):
    before = [kernel.counts for kernel in gpufacts.roofline(KERNELS).kernels]
    factors = (1, 12, 0.5, 1.5, 0.08, 3, 1, 0.9)
    after = [replace(k, duration_s=k.duration_s * f) for k, f in zip(before, factors, strict=False)]
    return gpufacts.roofline(after, baseline=before, gpu="H100-SXM")


def collectives(folder):
    """Sizes and times whose text sorts in another order than their values."""
    made = MadeUpTrace()
    with made.step(1):
        made.product(4096, 4096, 4096, us=300)
        for us, elements in ((90, 4 * 10**4), (20_000, 10**9), (800, 10**7)):
            made.all_reduce(us, elements)
    return gpufacts.trace(made.save(folder / "trace.json"))


RESULTS = {
    "profile": lambda _: gpufacts.roofline(PROFILE),
    "instructions": lambda _: gpufacts.roofline(KERNELS, mode="instruction", per_launch=True),
    "projection": lambda _: gpufacts.roofline(KERNELS, gpu="T4"),
    "roofs": lambda _: gpufacts.roofline(gpu=["T4", "H100-SXM"]),
    "comparison": comparison,
    "trace": lambda _: gpufacts.trace(TRACE),
    "collectives": collectives,
    "fleet": lambda _: gpufacts.fleet(EXAMPLES / "fleet"),
}


def page_of(result, opened, folder):
    result.save(folder / "saved.html")
    return opened((folder / "saved.html").read_text(encoding="utf-8"))


def read_figure(text):
    """Read a cell as a person does, or return None for one with no figure, such as "similar"."""
    found = re.match(
        r"[<>~]?([-+]?\d[\d,.]*(?:e[-+]?\d+)?)(?:-[\d.]+)? ?(x faster|[A-Za-z%/]*)", text
    )
    if not found:
        return None
    number, unit = float(found[1].replace(",", "")), found[2]
    if unit.startswith("x"):
        return 1 / number if unit == "x faster" else number
    if unit not in UNITS and unit[0] in PREFIXES:
        return number * PREFIXES[unit[0]]
    return number * UNITS.get(unit, 1)


@pytest.mark.parametrize("kind", RESULTS)
def test_every_numeric_column_sorts_by_the_figure_that_it_shows(opened, tmp_path, kind):
    page = page_of(RESULTS[kind](tmp_path), opened, tmp_path)
    columns = page.locator("th").evaluate_all(
        """(headings) => headings.flatMap((heading) => [1, 2].map(() => {
            heading.click();
            const table = heading.closest("table");
            const cells = [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex]);
            return [`${table.id}: ${heading.textContent}`, heading.matches(".figure"),
                    heading.ariaSort, cells.map((cell) => cell.textContent)];
        }))"""
    )
    checked = 0
    for name, is_numeric, direction, texts in columns:
        if not is_numeric:
            assert not all(re.fullmatch(r"[<>]?[\d,]+(\.\d+)?( \S+|%)?", text) for text in texts), (
                name
            )
            continue
        figures = [figure for figure in map(read_figure, texts) if figure is not None]
        in_order = sorted(figures, reverse=direction == "descending")
        # Two cells may round one figure to different digits.
        assert figures == pytest.approx(in_order, rel=0.005), (name, texts)
        checked += len(figures)
    assert checked


def cells_by_heading(page, table):
    return page.locator(f"#{table}").evaluate(
        """(table) => [...table.tBodies[0].rows].map((row) => Object.fromEntries([...row.cells].map(
            (cell) => [table.tHead.rows[0].cells[cell.cellIndex].textContent, cell.textContent])))"""
    )


@pytest.mark.parametrize("kind", ["profile", "trace"])
def test_a_page_shows_the_same_figures_as_the_terminal(opened, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("COLUMNS", "200")
    result = RESULTS[kind](tmp_path)
    page = page_of(result, opened, tmp_path)
    text = f"{result}\n{getattr(result, 'roofline', result).text(details=True)}"
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert page.locator("h1").inner_text() in " ".join(lines)
    rows = cells_by_heading(page, "kernels")
    assert len(rows) > 50
    for row in rows:
        headings = ("Calls", "Time", "Rate", "Bound", "Of roof", "Could save")
        figures = re.escape(" ".join(row[heading] for heading in headings))
        assert any(re.match(rf"{row['#']} .* {figures}", line) for line in lines), row
    for row in cells_by_heading(page, "breakdown" if kind == "trace" else "roofs"):
        assert any(line.startswith(" ".join(list(row.values())[:3])) for line in lines), row
