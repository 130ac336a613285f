"""The offline page in a real Chromium, with a mouse, a finger and the keyboard."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.browser import LAPTOP, PHONE, in_view, middle, scrolls_sideways
from support.launches import AWKWARD_NAMES, launch, seeded_launches, template_names

from gpufacts import Launch, roofline, trace
from gpufacts._roofline.views.page import roofline_page
from gpufacts._trace.views.page import trace_page

H100 = "H100-SXM"
EXAMPLE = Path(__file__).parents[2] / "examples" / "h100-kernels.csv"


def page_of(kernel_names):
    pairs = zip(seeded_launches(len(kernel_names)), kernel_names, strict=True)
    return roofline_page(roofline([replace(one, name=name) for one, name in pairs], gpu=H100))


@pytest.fixture(scope="module")
def many():
    return page_of(template_names())


@pytest.fixture(scope="module")
def some():
    """125 kernels, of which 30 are GEMMs. That is enough to scroll, and is quicker to drive."""
    return page_of(template_names()[::4])


@pytest.fixture(scope="module")
def few():
    launches = [
        launch("ten", 0.010, bytes={"l1": 9e9, "l2": 3e9, "dram": 1e9}),
        launch("nine", 0.009, bytes={"l1": 4e9, "l2": 1e9, "dram": 1e8}),
        Launch(name="failed"),
        launch("twenty", 0.020, dram=1e10),
    ]
    return roofline_page(roofline(launches, gpu=H100))


def names(page):
    return page.locator("#kernels tr:not([hidden]) td.name").all_inner_texts()


def selected_row(page):
    return page.locator("#kernels tr[aria-selected=true]")


def selected_rank(page):
    """The rank that the table and the details agree on."""
    rank = selected_row(page).locator("td").first.inner_text()
    assert page.locator("#details h2").inner_text().startswith(f"{rank}. ")
    return int(rank)


def mark(page, rank):
    return page.locator(f'.panel > .mark[data-rank="{rank}"]:not(.minor):visible')


def ring(page, which="selected"):
    return page.locator(f".spotlight.{which} circle:visible")


def row(page, rank):
    return page.locator("#kernels tbody tr").nth(rank - 1)


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_first_screen_has_the_worst_kernel_its_advice_and_its_point(opened, device):
    page = opened(roofline_page(roofline(EXAMPLE)), device)
    # This kernel does no arithmetic, so it stands in the panel of shares.
    assert page.locator("#details h2").inner_text() == "1. transpose_naive"
    assert page.locator("#details .advice").inner_text()
    assert all(map(in_view, [page.locator("#details .advice"), ring(page), row(page, 1)]))
    assert not scrolls_sideways(page)


def test_a_click_on_a_point_selects_its_row_and_hovering_leaves_it(opened, many):
    page = opened(many)
    for aimed_at in (3, 250, 41, 7, 120):
        x, y = map(round, middle(mark(page, aimed_at)))
        # The last mark in the document is painted on top of the others.
        rank = page.locator(".wide .panel > .mark").evaluate_all(
            """(marks, [x, y]) => +marks.findLast((mark) => {
                const at = new DOMPoint(x, y).matrixTransform(mark.getScreenCTM().inverse());
                return mark.isPointInFill(at) || mark.isPointInStroke(at);
            }).dataset.rank""",
            [x, y],
        )
        page.mouse.click(x, y)
        row(page, 2).dispatch_event("pointermove")
        page.mouse.move(*middle(mark(page, 1)))
        assert selected_rank(page) == rank
        assert in_view(selected_row(page))
        assert page.evaluate("scrollY") == 0


def test_a_row_shows_its_point_when_hovered_or_clicked(opened, some):
    page = opened(some)
    row(page, 100).hover()
    assert middle(ring(page, "hovered")) == pytest.approx(middle(mark(page, 100)), abs=2)
    assert selected_rank(page) == 1
    row(page, 100).click()
    assert selected_rank(page) == 100
    assert middle(ring(page)) == pytest.approx(middle(mark(page, 100)), abs=2)
    assert in_view(ring(page))


def test_long_names_look_unlike_and_can_be_copied(opened, many):
    page = opened(many, permissions=["clipboard-read", "clipboard-write"])
    assert len(set(names(page))) == 500
    page.get_by_label("Filter kernels").fill("columnmajor  bfloat16_t 256x128x64 gemm ,6>")
    assert names(page) == ["GemmUniversal<bf16,256x128x64,ColumnMajor,6>"]
    assert page.locator(".tools output").inner_text() == "1 of 500 by full name"
    assert page.locator(".panel > .mark:visible").count() == 3
    page.get_by_role("button", name="Copy name").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == template_names()[111]


def test_with_a_level_off_the_other_points_keep_their_labels(opened, few):
    page = opened(few)

    def labels():
        return sorted(page.locator(".labels text:visible").all_text_contents())

    def lines():
        return page.locator(".wide g:not([hidden]) > polyline").count()

    everything, all_lines = labels(), lines()
    page.get_by_label("DRAM", exact=True).uncheck()
    # "twenty" has a point only at DRAM.
    gone = [text for text in everything if "DRAM" in text or "twenty" in text]
    assert len(gone) == 2 and sorted(labels() + gone) == everything
    assert page.locator('.mark[data-level="dram"]:visible').count() == 0
    assert page.get_by_text("no point on the chart").is_visible()
    assert mark(page, 2).get_attribute("data-level") == "l2"
    page.get_by_label("L1", exact=True).uncheck()
    page.get_by_label("L2", exact=True).uncheck()
    assert lines() == len(labels()) == 1
    for level in ("L1", "L2", "DRAM"):
        page.get_by_label(level, exact=True).check()
    assert page.get_by_text("no point on the chart").is_hidden()
    assert (labels(), lines()) == (everything, all_lines)


def test_columns_sort_by_value_with_the_unknown_last(opened, few):
    page = opened(few)
    time = page.get_by_role("button", name="Time")
    time.click()
    assert names(page) == ["twenty", "ten", "nine", "failed"]
    time.click()
    assert names(page) == ["nine", "ten", "twenty", "failed"]
    page.get_by_role("button", name="Kernel").click()
    assert names(page) == ["failed", "nine", "ten", "twenty"]


def test_all_columns_adds_the_levels_and_the_advice(opened, few):
    page = opened(few)
    heading = page.get_by_role("button", name="L2 FLOP/B")
    assert heading.is_hidden()
    page.get_by_label("All columns").check()
    heading.click()
    assert names(page)[:2] == ["nine", "ten"]
    assert not scrolls_sideways(page)


def test_sorting_shows_the_top_and_back_keeps_the_filter(opened, some):
    page = opened(some)
    top = page.locator("#kernels tbody tr:not([hidden])").first
    row(page, 110).click()
    page.get_by_role("button", name="Time").click()
    assert in_view(top)
    page.get_by_label("Filter kernels").fill("GemmUniversal")
    page.get_by_label("L1", exact=True).uncheck()
    page.goto("about:blank")
    page.go_back()
    page.get_by_text("30 of 125").wait_for()
    assert len(names(page)) == 30
    assert page.locator('.mark[data-level="l1"]:visible').count() == 0


def test_another_script_can_show_only_some_rows(opened):
    # A listing of launches is in the order of the run, and the page's rows are ranked.
    launches = [launch("short", 0.1), launch("long", 3), launch("middle", 1)]
    page = opened(roofline_page(roofline(launches, gpu=H100, per_launch=True)))
    page.evaluate("cleared = 0; document.addEventListener('gpufacts:cleared', () => cleared++)")
    only = "(detail) => document.dispatchEvent(new CustomEvent('gpufacts:only', {detail}))"
    page.get_by_role("button", name="Kernel").click()
    page.evaluate(only, {"rows": [0, 2], "label": "<b>mlp</b>"})
    assert names(page) == ["middle", "short"]
    assert page.get_by_text("<b>mlp</b>").is_visible()
    page.get_by_label("Filter kernels").fill("ort")
    assert names(page) == ["short"]
    page.get_by_label("Filter kernels").fill("")
    page.evaluate(only, None)
    assert (len(names(page)), page.evaluate("cleared")) == (3, 0)
    page.evaluate(only, {"rows": [], "label": "idle"})
    assert names(page) == []
    page.get_by_role("button", name="Show all").click()
    assert (len(names(page)), page.evaluate("cleared")) == (3, 1)
    assert page.locator("#only").is_hidden()


def test_the_keyboard_reaches_the_filter_and_every_row(opened, some):
    page = opened(some)
    page.keyboard.press("/")
    for key, rank in (("Enter", 1), ("ArrowDown", 2), ("PageDown", 12), ("End", 125)):
        page.keyboard.press(key)
        assert selected_rank(page) == rank and in_view(selected_row(page))
    assert selected_row(page).evaluate("(row) => row.matches(':focus-visible')")
    page.keyboard.press("/")
    page.keyboard.type("no such kernel")
    assert "Nothing matches" in page.locator("#details").inner_text()
    page.keyboard.press("Escape")
    assert selected_rank(page) == 125


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_arrow_keys_keep_the_selection_on_a_long_page_in_view(opened, device):
    page = opened(trace_page(trace(EXAMPLE.with_name("llama-step.json.gz"))), device)
    page.get_by_label("Filter operators").focus()
    for key in ("Enter", "PageDown", "PageDown", "End", "PageUp", "PageUp", "Home"):
        page.keyboard.press(key)
        assert in_view(selected_row(page)), key


def test_the_selection_outlasts_the_filter(opened, few):
    page = opened(few)
    page.locator("td.name", has_text="nine").click()
    for text, name in (("n", "nine"), ("twenty", "twenty"), ("", "nine")):
        page.get_by_label("Filter kernels").fill(text)
        assert selected_row(page).locator(".name").inner_text() == name


def test_the_filter_matches_only_the_columns_that_are_shown(opened):
    launches = [launch("fill_ones", 1), launch("tiny", 1e-6, flops={"fp32": 1}, dram=1)]
    page = opened(roofline_page(roofline(launches, gpu=H100)))
    page.get_by_label("Filter kernels").fill("fill")
    assert names(page) == ["fill_ones"]
    # The other kernel's advice is that it is too short to fill the GPU.
    page.get_by_label("All columns").check()
    assert names(page) == ["fill_ones", "tiny"]


def test_the_ring_is_on_the_level_that_bounds_the_kernel(opened):
    page = opened(roofline_page(roofline(EXAMPLE, kernel="gemm_wmma")))
    assert "L1 roof" in page.locator("#details .verdict").inner_text()
    at_l1 = page.locator('.panel > .mark[data-level="l1"]:visible')
    assert middle(ring(page)) == pytest.approx(middle(at_l1), abs=2)


def test_commands_show_as_code_and_names_keep_their_backticks(opened):
    page = opened(roofline_page(roofline([launch("`a`", dram=1e12)], gpu=H100)))
    assert page.locator("#details .advice code").inner_text() == "gpufacts profile"
    assert names(page) == ["`a`"]
    page = opened(roofline_page(roofline(gpu=H100)))
    assert "gpufacts measure -o gpu.json" in page.locator("li code").all_inner_texts()
    assert "`" not in page.locator("main").inner_text()


def test_a_projection_says_which_rates_are_the_profiled_gpus(opened):
    page = opened(roofline_page(roofline(EXAMPLE, gpu="T4")))
    rates = [text for text in page.locator("#details dt").all_inner_texts() if "/s" in text]
    assert rates == ["GFLOP/s as profiled", "DRAM GB/s as profiled"]


def test_a_comparison_opens_on_what_changed(opened):
    def run(slowed_s):
        return [*(launch(f"k{n}", 10 + n) for n in range(70)), launch("slowed", slowed_s)]

    page = opened(roofline_page(roofline(run(5), baseline=run(0.5), gpu=H100)))
    assert in_view(page.locator("#changes td.name"))
    assert page.locator("#details h2").inner_text() == "71. slowed"
    assert page.locator('.wide polyline[data-rank="71"]').first.is_visible()
    assert "arrows" in page.locator("#chart .caption").inner_text()
    page = opened(roofline_page(roofline(run(5), baseline=run(5), gpu=H100)))
    assert "arrows" not in page.locator("#chart .caption").inner_text()


def test_a_comparison_names_the_runs_and_marks_faster_and_slower(opened, tmp_path):
    runs = {"old.csv": (4, 1, 2, "gone"), "new.csv": (1, 3, 2, "added")}
    for name, (a, b, c, last) in runs.items():
        rows = [f"{k},1e9,1e9,{ms}e-3" for k, ms in (("a", a), ("b", b), ("c", c), (last, 1))]
        (tmp_path / name).write_text("\n".join(["name,flops,bytes,seconds", *rows]))
    old, new = (tmp_path / name for name in runs)
    page = opened(roofline_page(roofline(new, baseline=old, gpu=H100, precision="fp32")))
    header = page.locator("header").inner_text()
    assert all(text in header for text in ("old.csv", "new.csv", "8 ms", "7 ms"))
    assert page.locator("#kernels .good").all_inner_texts() == ["4x faster"]
    assert page.locator("#kernels .bad").all_inner_texts() == ["3x slower"]
    assert page.locator("#changes td.name").all_inner_texts() == ["a", "b", "gone", "added"]


def test_a_phone_has_readable_labels_and_a_finger_selects(opened, many):
    page = opened(many, PHONE)
    sizes = page.locator(".panel text:visible").evaluate_all(
        "(all) => all.map((text) => parseFloat(getComputedStyle(text).fontSize)"
        " * text.ownerSVGElement.getScreenCTM().a)"
    )
    assert min(sizes) >= 10
    page.touchscreen.tap(*middle(mark(page, 5)))
    assert selected_rank(page) == 5
    assert all(map(in_view, [selected_row(page), ring(page), page.locator("#details h2")]))
    assert not scrolls_sideways(page)


def test_a_phone_fills_its_screen_with_rows_that_keep_their_names_and_details(opened):
    page = opened(roofline_page(roofline(EXAMPLE.with_name("llama-step.ncu.csv.gz"))), PHONE)
    page.locator(".workspace .listing").evaluate("(list) => list.scrollIntoView(false)")
    assert all(in_view(row(page, rank)) for rank in range(1, 13))
    row(page, 12).tap()
    assert selected_rank(page) == 12 and in_view(page.locator("#details h2"))
    page.get_by_label("All columns").check()
    page.locator(".workspace .scroll").evaluate("(box) => box.scrollLeft = 600")
    assert in_view(row(page, 3).locator(".name"))


@pytest.mark.parametrize(("scheme", "dark"), [("light", False), ("dark", True)])
def test_the_theme_follows_the_system(opened, few, scheme, dark):
    page = opened(few, color_scheme=scheme)

    def red(selector, style):
        colour = page.locator(selector).first.evaluate(f"(e) => getComputedStyle(e).{style}")
        return int(colour.removeprefix("rgb(").partition(",")[0])

    assert (red("body", "backgroundColor") < 64) == dark
    assert (red(".labels text[data-rank]", "fill") > 192) == dark


def test_names_stay_text(opened):
    result = roofline(seeded_launches(9), baseline=seeded_launches(9, 2), gpu=H100)
    page = opened(roofline_page(result))
    for rank in range(1, 10):
        row(page, rank).click()
    assert set(AWKWARD_NAMES[:4]) <= set(names(page))
    assert page.locator("img").count() == 0
    assert page.title().startswith("FLOP roofline")


@pytest.mark.parametrize("mode", ["flop", "instruction"])
def test_roofs_alone(opened, mode):
    page = opened(roofline_page(roofline(gpu=[H100, "A100-SXM4-80GB"], mode=mode)))
    assert page.locator("svg.panel:visible").count() == (1 if mode == "flop" else 3)
    assert "theoretical, 1410 MHz" in page.locator("#roofs").inner_text()
