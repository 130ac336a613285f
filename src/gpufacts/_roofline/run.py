"""One run's launches: summed, judged and ranked."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

from gpufacts._core.estimate import Estimate, divided, total
from gpufacts._core.frozen import EMPTY
from gpufacts._profiles.launch import Profile
from gpufacts._roofline.kernel import RooflineKernel, saving
from gpufacts._roofline.result import RunTotals
from gpufacts._roofline.roofs import RoofFinder
from gpufacts._roofline.totals import Identity, KernelTotal, identity, sum_by_kernel
from gpufacts._roofline.verdict import judge


class JudgedRun:
    """The launches at `places` in a profile, as rows with a verdict each.

    A row is one launch with `per_launch`, and otherwise the sum of a kernel's launches.
    """

    def __init__(
        self, profile: Profile, places: Sequence[int], finder: RoofFinder, *, per_launch: bool
    ) -> None:
        self.profile, self.finder = profile, finder
        self._launches = [profile.launches[at] for at in places]
        if per_launch:
            self.rows = [KernelTotal(profile.launches[at], launch_index=at) for at in places]
        else:
            self.rows = sum_by_kernel(self._launches)
        self._verdicts = [judge(row.counts, row.launches, finder) for row in self.rows]

    def identities(self) -> list[Identity]:
        return [identity(row.counts) for row in self.rows]

    def kernels(
        self, top: int | None = None, before: Mapping[int, RooflineKernel] = EMPTY
    ) -> list[RooflineKernel]:
        """The `top` longest rows with their ranks, in their first order.

        `before` maps a row index to the matching baseline kernel.
        """
        rows = self.rows
        kept: Sequence[int] = range(len(rows))
        if top is not None:
            kept = sorted(heapq.nlargest(top, kept, key=lambda at: rows[at].counts.duration_s or 0))
        ranks = {at: rank for rank, at in enumerate(sorted(kept, key=self._priority), start=1)}
        return [
            RooflineKernel(
                counts=rows[at].counts,
                verdict=self._verdicts[at],
                launches=rows[at].launches,
                steps=self.profile.steps,
                rank=ranks[at],
                launch_index=rows[at].launch_index,
                before=before.get(at),
                _finder=self.finder,
            )
            for at in kept
        ]

    def totals(self) -> RunTotals:
        # In a listing by launch, a row can be the average of several.
        repeats = [row.counts.count for row in self.rows]
        times = [row.counts.duration_s for row in self.rows]
        seconds = [(time or 0) * count for time, count in zip(times, repeats, strict=True)]

        def summed(estimates: Iterable[Estimate | None]) -> Estimate | None:
            pairs = zip(estimates, repeats, strict=True)
            return total(divided(part, 1, count) for part, count in pairs)

        return RunTotals(
            kernels=len(set(self.identities())),
            launches=sum(row.launches * row.counts.count for row in self.rows),
            duration_s=None if None in times else sum(seconds),
            saving_s=summed(map(self._time_at_stake, range(len(self.rows)))),
            least_time_s=summed(verdict.least_time_s for verdict in self._verdicts),
            judged_s=sum(compress(seconds, (verdict.is_judged for verdict in self._verdicts))),
            nvtx_ranges_s=self._time_in_ranges(),
        )

    def _time_at_stake(self, at: int) -> Estimate | None:
        """The saving. Where counts are missing, its upper bound is too loose to rank or sum."""
        verdict = self._verdicts[at]
        stake = saving(self.rows[at].counts, verdict, self.finder)
        return None if verdict.gap and stake and stake.accuracy == "upper_limit" else stake

    def _priority(self, at: int) -> tuple[bool, float, float]:
        """The greatest saving comes first; rows with no such figure follow, longest first."""
        is_projection = self.finder.is_projection
        stake = self._verdicts[at].least_time_s if is_projection else self._time_at_stake(at)
        return (
            stake is None,
            -stake.value if stake else 0.0,
            -(self.rows[at].counts.duration_s or 0),
        )

    def _time_in_ranges(self) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        for launch in self._launches:
            if launch.duration_s:
                for name in dict.fromkeys(launch.nvtx_ranges):
                    seconds[name] += launch.duration_s * launch.count
        return dict(sorted(seconds.items(), key=lambda entry: -entry[1]))
