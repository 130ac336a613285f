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
# A change of less than this share of the run's time is not worth a row.
_LEAST_SHARE = 0.001


class Change(NamedTuple):
    """One kernel in both runs. A side has several where an operator's shapes changed."""

    before: Sequence[RooflineKernel]
    after: Sequence[RooflineKernel]
    # The largest change of time that is no more than noise.
    noise_s: float = 0.0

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
    def is_notable(self) -> bool:
        """Whether it is more than noise."""
        if not (self.before and self.after):
            # A kernel that came or went counts even in a profile with no times.
            return abs(self.lost_s) >= self.noise_s
        speedup = ratio(self.before_s, self.after_s)
        is_similar = speedup is not None and 1 / _LEAST_CHANGE < speedup < _LEAST_CHANGE
        return abs(self.lost_s) > self.noise_s and not is_similar

    @property
    def colour(self) -> str | None:
        """A color of the palette, for a change of speed that is more than noise."""
        if not (self.before_s and self.after_s and self.is_notable):
            return None
        return "bad" if self.lost_s > 0 else "good"

    def __str__(self) -> str:
        if not (self.before and self.after):
            return "new" if self.after else "gone"
        speedup = ratio(self.before_s, self.after_s)
        if not (speedup and self.is_notable):
            return "similar" if speedup else UNKNOWN
        old, new = (sum(kernel.launches for kernel in side) for side in (self.before, self.after))
        if 1 / _LEAST_CHANGE < speedup * new / old < _LEAST_CHANGE:
            # Each call takes as long as before.
            return "fewer calls" if new < old else "more calls"
        return speed_change(speedup)


def speed_change(speedup: float | None) -> str:
    if not speedup:
        return UNKNOWN
    factor = three_digits(max(speedup, 1 / speedup))
    return (
        "the same speed" if factor == "1" else f"{factor}x {'faster' if speedup > 1 else 'slower'}"
    )


def changes(result: Roofline) -> list[Change]:
    """List every kernel of both runs once, with the greatest notable change first."""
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
    if (runs := result.comparison) and result.row_name == "operator":
        least_s = _LEAST_SHARE * max(runs.before_s or 0, runs.after_s or 0)
        for index, row in enumerate(rows):
            spread = runs.spreads.get(row.kernel.name, 0.0)
            spread_s = spread * min(row.before_s or 0, row.after_s or 0)
            rows[index] = row._replace(noise_s=max(spread_s, least_s))
    return sorted(rows, key=lambda change: (not change.is_notable, -abs(change.lost_s)))
