"""Finds the steps of a trace, and chooses those that stand for a typical one."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import median

from gpufacts._trace.reading.events import Activity, HostRange, Timeline
from gpufacts._trace.reading.serving import STEP_KINDS, Batch, StepKind, batch_of
from gpufacts._trace.records import IDLE_PARTS, LeftOut, StepPart, TraceStep

# If more of the GPU's work than this was launched outside the steps, they do not describe the run.
_MOST_OUTSIDE_STEPS = 0.02
# A last step with more of an earlier one's work than this counts as whole.
_NEARLY_WHOLE = 0.9
# A first step is warm-up if it takes this many times the median of the others, and the longest.
_COLD_OVER_MEDIAN, _COLD_OVER_LONGEST = 1.25, 1.1
# A step is an outlier at this many times the median, if no more than one in so many is.
OUTLIER, _STEPS_PER_OUTLIER = 2, 10
# Queued work has distorted a step if it hides this share of a usual one.
_HIDDEN_BY_BACKLOG = 0.2
# An idle GPU starts a kernel sooner than this after its launch.
_LONGEST_START_S = 1e-3


@dataclass(kw_only=True, eq=False)
class MarkedStep:
    """A step's range on the CPU, and the work that it launched."""

    number: int
    mark: HostRange
    batch: Batch | None
    work: list[Activity] = field(default_factory=list)
    # On the GPU, which runs behind the CPU.
    start: float = 0.0
    end: float = 0.0
    breakdown: dict[StepPart, float] = field(default_factory=dict)
    left_out: LeftOut | None = None

    @property
    def duration(self) -> float:
        return self.end - self.start

    @property
    def idle_s(self) -> float:
        return sum(self.breakdown[part] for part in IDLE_PARTS)

    @property
    def kind(self) -> StepKind | None:
        return self.batch.kind if self.batch else None

    def record(self) -> TraceStep:
        return TraceStep(
            number=self.number,
            duration_s=sum(self.breakdown.values()),
            breakdown=self.breakdown,
            kind=self.kind,
            batch_size=self.batch.requests if self.batch else None,
            tokens=self.batch.tokens if self.batch else None,
            left_out=self.left_out,
        )


@dataclass
class FoundSteps:
    steps: list[MarkedStep] = field(default_factory=list)
    # Whether they hold nearly all the work that was launched.
    cover_the_work: bool = False
    # A last step that the recording cut short. It is not among `steps`.
    unfinished: MarkedStep | None = None
    # Whether earlier work was still queued when the CPU began the first.
    has_backlog: bool = False


def find_steps(timeline: Timeline) -> FoundSteps:
    """Give each step its work. A step ends when the last work that it launched does."""
    host = timeline.host
    steps = [
        MarkedStep(number=number, mark=mark, batch=batch_of(mark.name))
        for number, mark in zip(host.numbers_of_steps, host.steps, strict=True)
    ]
    if not steps:
        return FoundSteps()
    # An engine marks only the forward pass, and samples tokens after the range has ended.
    is_serving = steps[0].batch is not None
    last_launch = math.inf if is_serving else steps[-1].mark.end
    starts, outside_s = [step.mark.start for step in steps], 0.0
    for activity in timeline.activities:
        if launch := activity.launch:
            if starts[0] <= launch.start <= last_launch:
                steps[bisect_right(starts, launch.start) - 1].work.append(activity)
            else:
                outside_s += activity.duration
    working = [step for step in steps if step.work]
    if not working:
        return FoundSteps()
    launched_s = sum(_work_s(step) for step in working)
    most_outside_s = _MOST_OUTSIDE_STEPS * (launched_s + outside_s)

    # The profiler opens one more step than was run. It holds whatever follows the loop.
    is_tiny = _work_s(working[-1]) < _MOST_OUTSIDE_STEPS * launched_s / len(working)
    if working[-1] is steps[-1] and is_tiny and not is_serving:
        outside_s += _work_s(working.pop())
    unfinished = None
    if _is_last_unfinished([step for step in working if step.batch == working[-1].batch]):
        unfinished = working.pop()
    if unfinished or not is_serving:
        steps = steps[steps.index(working[0]) : steps.index(working[-1]) + 1]

    # The first step begins once the work that was queued before it has run.
    first = min((step.work[0] for step in working), key=lambda activity: activity.start)
    backlog = [each.end for each in takewhile(lambda a: a.start < first.start, timeline.activities)]
    if first.launch and first.start - first.launch.end > _LONGEST_START_S and not backlog:
        # It queued behind work that the trace does not hold.
        backlog = [first.start]
    reached = min(max([steps[0].mark.start, *backlog]), first.start)
    for step in steps:
        step.start = reached
        if step.kind == "prefill" and step.work:
            # Until a prompt arrives, a server may have nothing to do.
            step.start = max(reached, min(step.mark.start, step.work[0].start))
        reached = step.end = max([reached, step.mark.end, *(each.end for each in step.work)])
        if step.batch and not (step.work and step.kind):
            step.left_out = "empty"
    return FoundSteps(
        steps,
        cover_the_work=is_serving or outside_s <= most_outside_s,
        unfinished=unfinished,
        has_backlog=steps[0].start > steps[0].mark.start and bool(backlog),
    )


def _work_s(step: MarkedStep) -> float:
    return sum(activity.duration for activity in step.work)


def _is_last_unfinished(steps: Sequence[MarkedStep]) -> bool:
    """A step that is only faster or smaller than the others still launches as many kernels."""
    *earlier, last = steps
    if not earlier:
        return False
    launches, last_s = len(last.work), _work_s(last)
    # The recording may have begun in the middle of the first step.
    for whole in earlier[1:] or earlier:
        if launches >= len(whole.work) or last_s > _NEARLY_WHOLE * _work_s(whole):
            return False
    before = earlier[-1].work
    if _names_by_launch(last.work) == _names_by_launch(before)[:launches]:
        return True
    # It is then what followed the loop, if the steps before it agree on what a step launches.
    return len(earlier) > 1 and len(before) == len(earlier[-2].work) > 2 * launches


def _names_by_launch(work: Sequence[Activity]) -> list[str]:
    in_order = sorted(work, key=lambda activity: (activity.launch or activity).start)
    return [activity.name for activity in in_order]


def choose_steps(found: FoundSteps, wanted: StepKind | None) -> list[MarkedStep]:
    """Mark the steps that are not typical, and return those to report.

    Steps with warm-up in them are already marked. They are reported only if there are no others.
    """
    alike: dict[Batch | None, list[MarkedStep]] = defaultdict(list)
    for step in found.steps:
        # Prompts of unknown length cannot be expected to take the same time.
        if not step.left_out and (not step.batch or step.batch.tokens):
            alike[step.batch].append(step)
    for peers in alike.values():
        if peers[0] is found.steps[0]:
            for step, reason in _distorted_start(peers, has_backlog=found.has_backlog):
                step.left_out = reason
        for step in _outliers([step for step in peers if not step.left_out]):
            step.left_out = "outlier"

    steps = [step for step in found.steps if step.left_out != "empty"]
    steps = [step for step in steps if wanted in (None, step.kind)]
    steps = [step for step in steps if not step.left_out] or steps
    kinds = {step.kind for step in steps}
    kind = next((kind for kind in STEP_KINDS if kind in kinds), None)
    return [step for step in steps if step.kind == kind]


def _distorted_start(
    steps: Sequence[MarkedStep], *, has_backlog: bool
) -> Iterator[tuple[MarkedStep, LeftOut]]:
    first, *others = steps
    if not others:
        return
    usual_s = median(step.duration for step in others)
    longest_s = max(step.duration for step in others)
    over_median = _COLD_OVER_MEDIAN if len(others) > 1 else OUTLIER
    if first.duration > max(over_median * usual_s, _COLD_OVER_LONGEST * longest_s):
        yield first, "slow_start"
    elif has_backlog:
        # While the GPU works off a queue, it does not wait for a CPU that is too slow.
        usual_idle_s = median(step.idle_s for step in others)
        for step in steps[:-1]:
            hidden_s = min(usual_s - step.duration, usual_idle_s - step.idle_s)
            if hidden_s <= _HIDDEN_BY_BACKLOG * usual_s:
                return
            yield step, "backlog"


def _outliers(steps: Sequence[MarkedStep]) -> list[MarkedStep]:
    """Rare long steps. Those that wait for data are kept, since loaders stall periodically."""
    if len(steps) < 3:
        return []
    most_s = OUTLIER * median(step.duration for step in steps)
    long = [step for step in steps if step.duration - step.breakdown["idle_data"] > most_s]
    return long if len(long) <= max(len(steps) // _STEPS_PER_OUTLIER, 1) else []
