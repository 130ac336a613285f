"""`record`, and the wrapper that passes a loader's batches on."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from types import CodeType
from typing import Any, Generic, NamedTuple, TypeVar

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._trace.recorder.schedule import Schedule

Batch = TypeVar("Batch")


class _Call(NamedTuple):
    """One call of `record` in the program's text, which may run once for each epoch."""

    folder: Path
    code: CodeType
    # Code objects compare by content, but a notebook's cell that runs again is a new call.
    code_id: int
    line: int


_SCHEDULES: dict[_Call, Schedule] = {}


def record(
    loader: Iterable[Batch], folder: StrPath, *, warmup: int = 5, steps: int = 3
) -> "RecordedLoader[Batch]":
    """Wrap a loop's iterable, as tqdm does, and save a PyTorch profiler trace of a few steps.

    The recorder waits out warm-up and compilation, times five steps with the profiler off, and
    then records with shapes and stacks. Each rank writes one file, such as `rank0.json.gz`, and
    `gpufacts trace FOLDER` reads them. A call that runs again for each epoch records only once.

    Whatever goes wrong while recording, such as a full disk, a short loop or another active
    profiler, gives one `RuntimeWarning`, and the loop goes on.

    Args:
        loader: Any iterable, such as a `DataLoader`, a generator or a `range`. One item is one
            step, and is passed on unchanged.
        folder: Where to write. It is created if needed. If it already holds a recording, the new
            one goes into a subfolder, such as `run2`.
        warmup: How many steps to skip first. With the defaults, the loop needs 14 steps.
        steps: How many steps to record.

    Returns:
        An iterable with the loader's items, length and attributes.

    Raises:
        InputError: `folder` is not a path, or `warmup` or `steps` is not a whole number in range.

    Example:
        >>> import gpufacts
        >>> for batch in gpufacts.record(loader, "traces/"):  # doctest: +SKIP
        ...     train_step(batch)
    """
    for name, value, least in (("warmup", warmup, 0), ("steps", steps, 1)):
        if not isinstance(value, int) or value < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f'folder must be a path, such as "traces/", not {folder!r}.')
    caller = sys._getframe(1)
    # The job may change its working directory before the trace is saved.
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    call = _Call(path, caller.f_code, id(caller.f_code), caller.f_lineno)
    if call not in _SCHEDULES:
        # Ranks run the same program, but may have different folders and file names.
        name = f"{call.line}.{sum(other.line == call.line for other in _SCHEDULES)}"
        _SCHEDULES[call] = Schedule(path, name, warmup=warmup, steps=steps)
    return RecordedLoader(loader, _SCHEDULES[call])


class RecordedLoader(Generic[Batch]):
    """A loader's batches, length and attributes, with a few of its steps recorded."""

    def __init__(self, loader: Iterable[Batch], schedule: Schedule) -> None:
        self._loader, self._schedule = loader, schedule

    def __iter__(self) -> Iterator[Batch]:
        batches = iter(self._loader)
        return batches if self._schedule.is_over else self._recorded(batches)

    def _recorded(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        # Leaving the loop early closes this generator, and with it the epoch.
        with self._schedule.epoch() as epoch:
            for _ in epoch:
                try:
                    # A variable would keep the batch's memory in use while the next one loads.
                    yield next(batches)
                except StopIteration:
                    return
        # Without the chain, `break` would also close a loader that is a generator.
        yield from chain(batches)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:
        # Copying and unpickling ask for special methods before there is a loader.
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._loader, name)
