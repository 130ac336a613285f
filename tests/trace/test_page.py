"""A trace's page in a real Chromium, and its picture."""

from dataclasses import replace

import pytest
from support.browser import LAPTOP, PHONE, in_view, middle, scrolls_sideways
from support.traces import MadeUpTrace, tensor

import gpufacts
from gpufacts._trace.views.page import trace_page
from gpufacts._trace.views.tables import rank_bars


@pytest.fixture(scope="module")
def result(llama):
    return gpufacts.trace(llama)


def with_ranks(trace, count, straggler):
    """Copies of the one rank, each with a millisecond more of products than the last."""
    (first,) = trace.ranks
    ranks = tuple(
        replace(first, rank=rank, breakdown={**first.breakdown, "products": rank * 1e-3})
        for rank in range(count)
    )
    return replace(trace, ranks=ranks, straggler=straggler)


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_first_screen_has_the_breakdown_and_what_to_fix(opened, result, device):
    page = opened(trace_page(result), device)
    bar, advice = page.locator(".step .bar"), page.locator("#advice li").first
    assert in_view(bar) and in_view(advice) and not scrolls_sideways(page)
    assert result.advice[0].remedy.replace("`", "") in advice.inner_text()
    products = bar.locator('[title^="Matmuls"]').bounding_box()["width"]
    share = result.breakdown["products"] / result.step_s
    assert products / bar.bounding_box()["width"] == pytest.approx(share, abs=0.005)


def test_an_operator_is_selected_as_a_kernel_is(opened, result):
    page = opened(trace_page(result))
    page.get_by_label("Filter operators").fill("backward attention")
    page.locator("#chart").scroll_into_view_if_needed()
    page.mouse.click(*middle(page.locator(".panel > .mark:visible")))
    assert "attention_backward" in page.locator("#details h2").inner_text()


def test_the_straggler_is_marked_among_the_ranks(opened, result):
    page = opened(trace_page(with_ranks(result, 8, straggler=1)))
    assert page.locator("#ranks .bar").count() == 8
    assert page.locator("#ranks .bad").all_inner_texts() == ["Rank 1, straggler"]


def test_a_few_bars_stand_for_a_thousand_ranks(result):
    assert [bar.label for bar in rank_bars(with_ranks(result, 1001, straggler=7))] == [
        "Rank 7, straggler",
        "Rank 1000, busiest",
        "Rank 900, 90th percentile",
        "Rank 500, median",
        "Rank 100, 10th percentile",
        "Rank 0, least busy",
    ]


@pytest.mark.filterwarnings("error")
def test_the_picture_names_the_parts_the_straggler_and_the_roofs(result, tmp_path):
    with_ranks(result, 8, straggler=1).save(tmp_path / "step.svg")
    drawn = (tmp_path / "step.svg").read_text()
    for text in ("Matmuls", "Rank 1, straggler", "BF16 tensor 989.4 TFLOP/s"):
        assert f"<!-- {text} -->" in drawn


def test_a_run_beside_itself_lists_no_change(opened, llama):
    page = opened(trace_page(gpufacts.trace(llama, baseline=llama)))
    assert page.locator(".step .bar").count() == 2
    assert page.locator("#changes").count() == 0
    assert set(page.locator("#kernels td:nth-child(5)").all_inner_texts()) == {"similar"}


@pytest.fixture
def layered(judge):
    """Two matmuls in a module within a module, and a relu of a quarter of the time beside them."""
    trace = MadeUpTrace()
    with trace.step(1), trace.range("nn.Module: Net_0", category="python_function"):
        trace.cpu += 1
        with trace.range("nn.Module: <b>Mlp_0", category="python_function"):
            trace.product(8192, 8192, 8192, us=1500).product(8192, 4096, 8192, us=4500)
        with trace.range("net.py(7): activate", category="python_function"):
            trace.operator("aten::relu", tensor(8192, 8192), us=2000)
    return judge(trace)


def listed(page):
    names = page.locator("#kernels tbody tr:visible td.name").all_inner_texts()
    return sorted(name.split()[0] for name in names)


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_place_zooms_in_and_lists_its_operators(opened, layered, device):
    page = opened(trace_page(layered), device)
    graph, box = page.get_by_role("tree"), page.get_by_role("treeitem", name="<b>Mlp")

    def width():
        return box.bounding_box()["width"] / graph.bounding_box()["width"]

    assert width() == pytest.approx(0.75, abs=0.01) and not scrolls_sideways(page)
    # The slow matmul is at 12% of its roof, and the other at 74%.
    assert "--stop1: 75.0%;--stop2: 75.0%;--stop3: 100.0%" in box.get_attribute("style")
    box.tap() if device is PHONE else box.click()
    assert width() == pytest.approx(1, abs=0.01) and listed(page) == ["mm", "mm"]
    assert page.locator("#place").inner_text().startswith("<b>Mlp: 6 ms of kernels")
    page.get_by_role("button", name="Show all").click()
    assert width() == pytest.approx(0.75, abs=0.01) and listed(page) == ["mm", "mm", "relu"]


def test_the_flame_graph_works_by_keyboard(opened, layered):
    page = opened(trace_page(layered))
    page.get_by_role("radio", name="Module").focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert listed(page) == ["mm", "mm"]
    page.keyboard.press("Escape")
    assert listed(page) == ["mm", "mm", "relu"]
    page.get_by_role("radio", name="Function").check()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert listed(page) == ["relu"]
    assert "net.py(7): activate" in page.locator("#details").inner_text()


def test_a_part_and_a_piece_of_advice_lead_to_their_operators(opened, layered):
    advice = replace(layered.advice[0], operators=("aten::mm",))
    page = opened(trace_page(replace(layered, advice=(advice,))))
    page.locator("#breakdown td.memory_bound button").click()
    assert listed(page) == ["relu"] and in_view(page.locator("#only"))
    page.get_by_role("button", name="Show its operators").press("Enter")
    assert listed(page) == ["mm", "mm"]


def test_a_page_without_stacks_says_how_to_record_them(opened, result):
    page = opened(trace_page(result))
    assert "with_stack" in page.locator("#places").inner_text()
    assert page.get_by_role("radio", name="Phase").is_checked()


def test_the_figures_of_the_ranks_need_no_mouse(opened, result):
    page = opened(trace_page(with_ranks(result, 8, straggler=1)), PHONE)
    page.get_by_text("The figures of each rank").tap()
    cells = page.locator("#rank-figures tbody tr").nth(5).locator("td").all_inner_texts()
    assert (cells[0], cells[2]) == ("5", "5 ms") and not scrolls_sideways(page)
