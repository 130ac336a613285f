"""Figures that may be known only as a lower or upper bound, and arithmetic on them."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

# Whether a value is exact, a lower bound or an upper bound.
Accuracy = Literal["exact", "lower_limit", "upper_limit"]


class Estimate(NamedTuple):
    """An exact figure, a lower or upper bound on it, or a range."""

    # The figure or the bound. Of a range, it is the lower end.
    value: float
    # "exact", "lower_limit" if `value` is a lower bound, or "upper_limit" if an upper bound.
    accuracy: Accuracy = "exact"
    # Why the figure is not known exactly, as a clause.
    reason: str | None = None
    # The upper end of a range.
    upper: float | None = None

    @property
    def at_least(self) -> float | None:
        """The lower bound, or None if there is none."""
        return None if self.accuracy == "upper_limit" else self.value

    @property
    def at_most(self) -> float | None:
        """The upper bound, or None if there is none."""
        return self.upper if self.accuracy == "lower_limit" else self.value


def between(low: float | None, high: float | None, reason: str | None = None) -> Estimate | None:
    """Make the estimate that two ends give. Either may be unknown."""
    if low is None:
        return None if high is None else Estimate(high, "upper_limit", reason)
    return Estimate(low) if low == high else Estimate(low, "lower_limit", reason, high)


def at_least(value: float, reason: str | None) -> Estimate:
    """Make a lower bound if there is a reason for one, and otherwise the exact figure."""
    return Estimate(value, "lower_limit", reason) if reason else Estimate(value)


def at_most(value: float, reason: str | None) -> Estimate:
    """Make an upper bound if there is a reason for one, and otherwise the exact figure."""
    return Estimate(value, "upper_limit", reason) if reason else Estimate(value)


def exact(estimate: Estimate | None) -> float | None:
    """Return the figure itself, or None for a bound."""
    return estimate.value if estimate and estimate.accuracy == "exact" else None


def with_bounds(figures: Mapping[str, Estimate | None]) -> dict[str, Any]:
    """Make the JSON form, in which a bound is null, and at_least or at_most holds it."""
    document: dict[str, Any] = {}
    lower, upper = {}, {}
    for name, estimate in figures.items():
        document[name] = exact(estimate)
        if estimate and estimate.accuracy != "exact":
            if estimate.at_least is not None:
                lower[name] = estimate.at_least
            if estimate.at_most is not None:
                upper[name] = estimate.at_most
    return document | {"at_least": lower, "at_most": upper}


def ratio(amount: float | None, per: float | None, scale: float = 1.0) -> float | None:
    """Divide, giving None where either is unknown or the divisor is zero."""
    return amount / per * scale if amount is not None and per else None


def combined(accuracies: Iterable[Accuracy]) -> Accuracy | None:
    """Give the accuracy of a sum. Bounds in both directions leave nothing known."""
    directions = set(accuracies) - {"exact"}
    if len(directions) > 1:
        return None
    return directions.pop() if directions else "exact"


def divided(amount: Estimate | None, per: float | None, scale: float = 1.0) -> Estimate | None:
    if not (amount and per):
        return None
    value, accuracy, reason, upper = amount
    return Estimate(value / per * scale, accuracy, reason, upper and upper / per * scale)


def quotient(amount: Estimate | None, per: Estimate | None) -> Estimate | None:
    if not (amount and per):
        return None
    low, high = ratio(amount.at_least, per.at_most), ratio(amount.at_most, per.at_least)
    return between(low, high, amount.reason or per.reason)


def remainder(whole: float, part: Estimate) -> Estimate | None:
    """Subtract `part` from `whole`. What is left is never below zero."""
    if part.at_least is not None and part.at_least >= whole:
        return Estimate(0.0)
    low, high = (
        None if end is None else max(whole - end, 0.0) for end in (part.at_most, part.at_least)
    )
    return between(low, high, part.reason)


def total(parts: Iterable[Estimate | None]) -> Estimate | None:
    """Sum figures that cannot be negative. With an unknown part the sum is a lower bound."""
    low = high = 0.0
    is_empty, has_low, has_high, reason = True, True, True, None
    for part in parts:
        least, most = (part.at_least, part.at_most) if part else (None, None)
        low, high = low + (least or 0), high + (most or 0)
        has_low, has_high = has_low and least is not None, has_high and most is not None
        is_empty, reason = False, reason or (part.reason if part else None)
    if has_high and not is_empty:
        return between(low if has_low else None, high, reason)
    return between(low or None, None, reason)
