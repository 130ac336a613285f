"""The rows of a comparison: each kernel beside its counterpart in the baseline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpufacts._core.estimate import ratio
from gpufacts._render.text import UNKNOWN, three_digits
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.result import Roofline

# A smaller change of speed is within the noise between two runs.
_LEAST_CHANGE = 1.03


class Change(NamedTuple):
    """One kernel in both runs. A side has several where an operator's shapes changed."""

    before: Sequence[RooflineKernel]
    after: Sequence[RooflineKernel]

    @classmethod
    def of(cls, kernel: RooflineKernel) -> "Change":
        return cls([kernel.before] if kernel.before else [], [kernel])

    @property
    def kernel(self) -> RooflineKernel:
        """The kernel that gives the row its name."""
        return (self.after or self.before)[0]

    @property
    def detail(self) -> str | None:
        details = {kernel.detail for kernel in (*self.before, *self.after)}
        return details.pop() if len(details) == 1 else "(shapes differ)"

    @property
    def before_s(self) -> float | None:
        return sum(kernel.duration_s or 0 for kernel in self.before) or None

    @property
    def after_s(self) -> float | None:
        return sum(kernel.duration_s or 0 for kernel in self.after) or None

    @property
    def lost_s(self) -> float:
        return (self.after_s or 0) - (self.before_s or 0)

    @property
    def colour(self) -> str | None:
        """A colour of the palette, for a change that is more than noise."""
        speedup = ratio(self.before_s, self.after_s)
        if speedup is None or 1 / _LEAST_CHANGE < speedup < _LEAST_CHANGE:
            return None
        return "good" if speedup > 1 else "bad"

    def __str__(self) -> str:
        if not (self.before and self.after):
            return "new" if self.after else "gone"
        speedup = ratio(self.before_s, self.after_s)
        return "similar" if speedup and not self.colour else speed_change(speedup)


def speed_change(speedup: float | None) -> str:
    if not speedup:
        return UNKNOWN
    factor = three_digits(max(speedup, 1 / speedup))
    return (
        "the same speed" if factor == "1" else f"{factor}x {'faster' if speedup > 1 else 'slower'}"
    )


def changes(result: Roofline) -> list[Change]:
    """List every kernel of both runs once, with the greatest change of time first."""
    rows = [Change.of(kernel) for kernel in result.kernels if kernel.before]
    # A new precision or batch size changes an operator's shapes. Its times still compare in sum.
    by_name: dict[str, tuple[list[RooflineKernel], ...]] = defaultdict(lambda: ([], []))
    for kernel in result.only_before:
        by_name[kernel.name][0].append(kernel)
    for kernel in result.kernels:
        if not kernel.before:
            by_name[kernel.name][1].append(kernel)
    for gone, new in by_name.values():
        if gone and new:
            rows.append(Change(gone, new))
        else:
            rows += [*(Change([kernel], []) for kernel in gone), *map(Change.of, new)]
    return sorted(rows, key=lambda change: -abs(change.lost_s))
