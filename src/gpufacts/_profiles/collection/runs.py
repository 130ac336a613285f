"""Collecting a roofline's metrics, in one run of a program or two."""

import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpufacts._core.errors import GpuFactsError, InputError
from gpufacts._core.files import write_atomically
from gpufacts._profiles.collection.metrics import split_for_two_runs
from gpufacts._profiles.collection.ncu import LaunchLog, NcuProgram
from gpufacts._profiles.launch import Launch, some_kernels
from gpufacts._profiles.read import read_profile
from gpufacts._profiles.text.source import Progress

# After a run as long as this, a faster way is worth a line.
LONG_RUN_S = 30
_INNERMOST_TEMPLATE = re.compile(r"<[^<>]*>")
_RUN_ONCE = "To count it in a single run, leave out --two-runs."


class NcuCollection(NamedTuple):
    """A program, ncu's options for every run of it, and where the profile goes."""

    program: NcuProgram
    options: Sequence[str]
    export: Path
    progress: Progress

    def run_once(self, metrics: Sequence[str]) -> int:
        """Collect `metrics` for every launch, and return the program's exit status."""
        self.progress("Starting the program under Nsight Compute")
        return self.program.run(
            [*self.options, "--metrics", ",".join(metrics)],
            self.export,
            lambda log: self.progress(_progress_line(log)),
        )

    def run_once_and_advise(
        self, metrics: Sequence[str], can_run_twice: bool
    ) -> tuple[int, list[str]]:
        """The exit status and, after a long run, the option that would have skipped counters."""
        start = time.monotonic()
        status = self.run_once(metrics)
        _, tensor_metrics = split_for_two_runs(metrics)
        if status or not tensor_metrics or time.monotonic() - start < LONG_RUN_S:
            return status, []
        try:
            launches = read_profile([self.export], average=True).launches
        except InputError:
            # The caller gets the file first, and this error when it reads it.
            return status, []
        if _uncounted(launches):
            return status, []
        units = {unit for launch in launches for unit, flops in launch.flops.items() if flops}
        used = ",".join(sorted({unit.split("_")[1] for unit in units if "tensor_" in unit}))
        if used:
            return status, [f"To profile faster next time, pass --precision {used}."]
        advice = (
            "To profile faster next time, pass --two-runs. It skips the tensor counters, and the "
            "second run, when no kernel uses tensor cores."
        )
        return status, [advice] if can_run_twice else []

    def run_twice(self, metrics: Sequence[str]) -> tuple[int, list[str]]:
        """Leave tensor work to a second run, of only the kernels that turn out to do some."""
        first_metrics, tensor_metrics = split_for_two_runs(metrics)
        status = self.run_once(first_metrics)
        launches = read_profile([self.export]).launches if tensor_metrics else ()
        if not _uncounted(launches):
            return status, []
        if status:
            return status, [f"The program was not run again to count its tensor work. {_RUN_ONCE}"]
        try:
            return status, self._add_tensor_work(launches, tensor_metrics)
        except GpuFactsError as error:
            return status, [f"The second run, for tensor work, failed. {_RUN_ONCE}\n{error}"]
        except BaseException as error:
            # Any earlier note names a file of the second run, which is gone.
            vars(error)["__notes__"] = [f"The first run's profile is kept in {self.export}."]
            raise

    def _add_tensor_work(self, launches: Sequence[Launch], metrics: Sequence[str]) -> list[str]:
        functions = {_function_name(launch.name) for launch in _uncounted(launches)}
        count = sum(_function_name(launch.name) in functions for launch in launches)
        pattern = f"regex:^({'|'.join(map(re.escape, sorted(functions)))})$"
        self.progress(f"Running the program again, for the tensor work of {count:,} launches")
        with tempfile.TemporaryDirectory(prefix="gpufacts-") as folder:
            second = Path(folder, "tensor-work.csv")
            self.program.run(
                [*self.options, "--kernel-name", pattern, "--metrics", ",".join(metrics)],
                second,
                lambda log: self.progress(
                    f"Counting tensor work: launch {log.count:,} of {count:,}"
                ),
            )
            if both := _joined_launches(self.export, second, len(launches)):
                write_atomically(self.export, _lines(self.export, second))
        if left := _uncounted(both or launches):
            names = some_kernels(launch.name for launch in left)
            return [f"The second run did not repeat the tensor work of {names}. {_RUN_ONCE}"]
        return []


def _progress_line(log: LaunchLog) -> str:
    warning = ": NCCL and NVSHMEM can hang under ncu. If so, press Ctrl-C."
    return f"Profiling launch {log.count:,}{warning if log.last_is_collective else ''}"


def _uncounted(launches: Iterable[Launch]) -> list[Launch]:
    return [launch for launch in launches if launch.flops_accuracy == "lower_limit"]


def _joined_launches(first: Path, second: Path, count: int) -> Sequence[Launch]:
    """The launches with both runs' metrics; none if the second run had launches of its own."""
    try:
        launches = read_profile([first, second]).launches
    except InputError:
        return ()
    return launches if len(launches) == count else ()


def _function_name(kernel: str) -> str:
    """What ncu's --kernel-name matches: no return type, namespace, template or parameters."""
    text, count = kernel.replace("(anonymous namespace)", ""), 1
    while count:
        text, count = _INNERMOST_TEMPLATE.subn("", text)
    return re.split(r"::| ", text.partition("(")[0].strip())[-1]


def _lines(*paths: Path) -> Iterator[str]:
    for path in paths:
        with open(path, encoding="utf-8", errors="replace") as file:
            yield from file
