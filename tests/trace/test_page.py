"""A trace's page in a real Chromium, and its picture."""

from dataclasses import replace

import pytest
from support.browser import LAPTOP, PHONE, in_view, middle, scrolls_sideways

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
    assert result.advice[0].remedy in advice.inner_text()
    products = bar.locator('[title^="Matrix products"]').bounding_box()["width"]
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
    for text in ("Matrix products", "Rank 1, straggler", "BF16 tensor 989.4 TFLOP/s"):
        assert f"<!-- {text} -->" in drawn


def test_a_run_beside_itself_lists_no_change(opened, llama):
    page = opened(trace_page(gpufacts.trace(llama, baseline=llama)))
    assert page.locator(".step .bar").count() == 2
    assert page.locator("#changes").count() == 0
    assert set(page.locator("#kernels td:nth-child(5)").all_inner_texts()) == {"similar"}
