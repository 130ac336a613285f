"""Figures that may be known only as a limit, and arithmetic on them."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

# Whether a count is the true one, or the true one is at least or at most that.
Accuracy = Literal["exact", "lower_limit", "upper_limit"]

OPPOSITE: dict[Accuracy, Accuracy] = {
    "exact": "exact",
    "lower_limit": "upper_limit",
    "upper_limit": "lower_limit",
}


class Estimate(NamedTuple):
    """A figure, or a limit on it."""

    # The figure or the limit.
    value: float
    # "exact"; "lower_limit" if the true figure is at least `value`; "upper_limit" if at most.
    accuracy: Accuracy = "exact"


def exact(estimate: Estimate | None) -> float | None:
    """The figure itself, or None for a limit."""
    return estimate.value if estimate and estimate.accuracy == "exact" else None


def limits(figures: Mapping[str, Estimate | None], accuracy: Accuracy) -> dict[str, float]:
    """The values of the figures that are limits of this kind."""
    return {
        name: estimate.value
        for name, estimate in figures.items()
        if estimate and estimate.accuracy == accuracy
    }


def with_limits(figures: Mapping[str, Estimate | None]) -> dict[str, Any]:
    """The JSON form, in which a limit is null, and at_least or at_most holds it."""
    return {
        **{name: exact(estimate) for name, estimate in figures.items()},
        "at_least": limits(figures, "lower_limit"),
        "at_most": limits(figures, "upper_limit"),
    }


def ratio(amount: float | None, per: float | None, scale: float = 1.0) -> float | None:
    """None where either is unknown, or the divisor is zero."""
    return amount / per * scale if amount is not None and per else None


def combined(accuracies: Iterable[Accuracy]) -> Accuracy | None:
    """The accuracy of a sum or a product. Limits in both directions leave nothing known."""
    directions = set(accuracies) - {"exact"}
    if len(directions) > 1:
        return None
    return directions.pop() if directions else "exact"


def divided(amount: Estimate | None, per: float | None, scale: float = 1.0) -> Estimate | None:
    return Estimate(amount.value / per * scale, amount.accuracy) if amount and per else None


def quotient(amount: Estimate | None, per: Estimate | None) -> Estimate | None:
    if not (amount and per and per.value):
        return None
    accuracy = combined((amount.accuracy, OPPOSITE[per.accuracy]))
    return Estimate(amount.value / per.value, accuracy) if accuracy else None


def total(parts: Iterable[Estimate | None]) -> Estimate | None:
    """The sum of figures that cannot be negative. With an unknown part it is a lower limit."""
    sums = dict.fromkeys(OPPOSITE, 0.0)
    seen: set[Accuracy | None] = set()
    for part in parts:
        seen.add(part.accuracy if part else None)
        if part:
            sums[part.accuracy] += part.value
    if seen == {"exact"}:
        return Estimate(sums["exact"])
    if seen and seen <= {"exact", "upper_limit"}:
        return Estimate(sums["exact"] + sums["upper_limit"], "upper_limit")
    sure = sums["exact"] + sums["lower_limit"]
    return Estimate(sure, "lower_limit") if sure else None
