"""Which steps are skipped, timed and recorded, and what happens when that goes wrong.

The schedule is written as generators. Each `yield` lets the job fetch a batch and run one step.
"""

import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from gpufacts._core.errors import GpuFactsError
from gpufacts._trace.recorder import pytorch
from gpufacts._trace.recorder.ranks import Ranks
from gpufacts._trace.recorder.saving import first_free_run, save_trace

_TIMED_STEPS = 5
# A job whose shapes keep changing may never stop compiling.
_MOST_ATTEMPTS = 10
_AGAIN, _KEEP = "again", "keep"
_OWN_FRAMES = ("gpufacts.", "contextlib")

Steps = Generator[None, None, None]


class Schedule:
    """The progress of one recording, which lasts from one epoch to the next."""

    def __init__(self, folder: Path, name: str, *, warmup: int, steps: int) -> None:
        self.is_over = False
        self._folder, self._name, self._warmup, self._steps = folder, name, warmup, steps
        # The number of the step that runs next, counted from 0 over all epochs.
        self._step = 0
        self._attempts = 0
        self._has_warned_of_short_loop = False
        self._epoch: Steps | None = None

    def epoch(self) -> "closing[Steps]":
        """Start a pass over the loader. It yields before each step until the recording is over."""
        self._end_epoch()
        self._epoch = self._guarded()
        return closing(self._epoch)

    def _end_epoch(self) -> None:
        if self._epoch:
            self._epoch.close()

    def _guarded(self) -> Steps:
        """The job's own exceptions never arrive here, so all that is caught is the recorder's."""
        first = self._step
        try:
            with closing(self._record()) as steps:
                for _ in steps:
                    yield
                    self._step += 1
        except GeneratorExit:
            if not (self.is_over or self._has_warned_of_short_loop):
                self._has_warned_of_short_loop = True
                needed = max(self._warmup - first, 1) + _TIMED_STEPS + 1 + self._steps
                _warn(
                    f"saved no trace yet: the loop ended after {self._step - first} steps, and "
                    f"recording needs {needed}, or more if the model recompiles. It tries again "
                    "if the loop runs again. For a short loop, lower warmup or steps."
                )
        except Exception as error:
            self.is_over = True
            why = str(error) if isinstance(error, GpuFactsError) else f"{error!r}."
            _warn(f"saved no trace. {why}")

    def _record(self) -> Steps:
        # The first step of any epoch also starts the loader's workers.
        for _ in range(max(self._warmup - self._step, 1)):
            yield
        torch, ranks = pytorch.imported(), Ranks(self._name)
        while not self.is_over:
            self._attempts += 1
            yield from self._attempt(torch, ranks)

    def _attempt(self, torch: Any, ranks: Ranks) -> Steps:
        """Time some steps and record the next ones, unless any rank compiles meanwhile."""
        may_retry = ranks.can_agree and self._attempts < _MOST_ATTEMPTS
        graphs = pytorch.compiled_graphs()

        def run(count: int, question: str) -> Iterator[None]:
            for _ in range(count):
                yield
                if may_retry and pytorch.compiled_graphs() != graphs:
                    ranks.agree(question, _AGAIN)

        pytorch.refuse_other_profilers(torch)
        clock, timed = pytorch.StepClock(torch), f"timed-from-{self._step}"
        for _ in run(_TIMED_STEPS, timed):
            yield
            clock.end_step()
        untraced_steps_s = clock.steps_s()
        # No rank has written yet, so this is the moment to choose a folder for all of them.
        answer = ranks.agree(timed, str(first_free_run(self._folder, ranks)))
        if answer == _AGAIN:
            return

        recorded, first_recorded = f"recorded-from-{self._step}", self._step + 1
        profiler = pytorch.Profiler(torch, self._step, self._step_aside, self._end_epoch)
        try:
            with profiler:
                # The profiler's first step only warms it up.
                for _ in run(1 + self._steps, recorded):
                    profiler.begin_step(self._step)
                    yield
        except GeneratorExit:
            if self.is_over or self._step <= first_recorded:
                raise
        else:
            if ranks.agree(recorded, _KEEP) == _AGAIN:
                return

        self.is_over = True
        saved = save_trace(profiler.export, self._folder, int(answer), ranks.rank, untraced_steps_s)
        remarks = []
        if saved.path.parent != self._folder:
            remarks.append(
                f"{self._folder} already held a recording, which was kept. To read the new one, "
                f"run: gpufacts trace {saved.path.parent}"
            )
        if (whole_steps := self._step - first_recorded) < self._steps:
            remarks.append(f"The loop ended after {whole_steps} of {self._steps} recorded steps.")
        if pytorch.compiled_graphs() != graphs:
            remarks.append(
                "torch.compile was still compiling, so the steps may be slower than usual. Raise "
                "warmup, or run with TORCH_LOGS=recompiles to see why."
            )
        if profiler.uses_cuda and not saved.has_kernels:
            remarks.append(
                "It holds no GPU kernel. Nsight Systems or Nsight Compute may be using CUPTI, "
                "which serves one profiler at a time."
            )
        if remarks:
            _warn(f"saved {saved.path}. {' '.join(remarks)}")

    def _step_aside(self) -> None:
        self.is_over = True
        self._end_epoch()
        _warn(f"saved no trace. {pytorch.OTHER_PROFILER}")


def _warn(message: str) -> None:
    """Warn, naming the job's line and not one of the recorder's."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_FRAMES):
        frame, level = frame.f_back, level + 1
    try:
        warnings.warn(f"gpufacts.record {message}", RuntimeWarning, stacklevel=level)
    except RuntimeWarning as warning:
        # A job that turns warnings into errors must outlive a failed recording too.
        sys.stderr.write(f"{warning}\n")
