"""Arithmetic on bounds: the true result always lies within the estimate that comes out."""

import math

from hypothesis import given
from hypothesis import strategies as st

from gpufacts._core.estimate import (
    Estimate,
    between,
    divided,
    exact,
    quotient,
    remainder,
    total,
    with_bounds,
)
from gpufacts._render.text import format_estimate, percent


@st.composite
def figures(draw):
    """A true figure, and what is known of it: all, one side, both sides or nothing."""
    truth = draw(st.integers(1, 1000))
    low = draw(st.none() | st.integers(0, truth))
    high = draw(st.none() | st.integers(truth, 2000))
    return truth, between(low, high, "why")


def holds(estimate, truth):
    if estimate is None:
        return True
    most = math.inf if estimate.at_most is None else estimate.at_most
    return (estimate.at_least or 0) - 1e-9 <= truth <= most + 1e-9


@given(st.lists(figures(), min_size=1, max_size=5))
def test_a_total_holds_the_true_sum(parts):
    assert holds(total(known for _, known in parts), sum(truth for truth, _ in parts))


@given(figures(), figures())
def test_a_quotient_holds_the_true_one(amount, per):
    assert holds(quotient(amount[1], per[1]), amount[0] / per[0])
    assert holds(divided(amount[1], per[0], 3), 3 * amount[0] / per[0])


@given(figures(), st.integers(0, 1500))
def test_a_remainder_holds_the_true_one(part, whole):
    truth, known = part
    assert known is None or holds(remainder(whole, known), max(whole - truth, 0))


@given(figures())
def test_json_gives_a_number_only_for_an_exact_figure(figure):
    truth, known = figure
    document = with_bounds({"x": known})
    assert document["x"] == exact(known) and document["x"] in (None, truth)
    assert document["at_least"].get("x", 0) <= truth <= document["at_most"].get("x", truth)


def test_each_kind_prints_in_a_table_and_in_a_sentence():
    kinds = [Estimate(0.5), between(0.5, None), between(None, 0.5), between(0.5, 0.75), None]
    assert [format_estimate(one, percent) for one in kinds] == [
        "50%",
        ">50%",
        "<50%",
        "50-75%",
        "?",
    ]
    assert [format_estimate(one, percent, words=True) for one in kinds[1:4]] == [
        "at least 50%",
        "at most 50%",
        "50% to 75%",
    ]
