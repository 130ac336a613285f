"""Reads the samples that `check` and `fleet` judge, with several processes where there are many."""

import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from gpufacts._core.errors import GpuFactsError, InputError
from gpufacts._core.files import StrPath, file_identity, is_report
from gpufacts._core.findings import Finding, MachineHealth
from gpufacts._core.frozen import EMPTY
from gpufacts._health.assess import assess, subjects_of
from gpufacts._health.result import UnreadableFile
from gpufacts._health.rules.subject import Subject
from gpufacts._machine.folders import Unlisted, files_in
from gpufacts._machine.kernel_log import KernelLog
from gpufacts._machine.result import Machine

MOST_FILES = 200_000
# Fewer than this take less time to read than a process takes to start.
_FILES_PER_WORKER = 150
_FILES_PER_TASK = 50

Sources = Machine | StrPath | Iterable[Machine | StrPath]
# Takes what else its caller needs from a machine, given the file and the sample's health.
Describe = Callable[[Machine, str, MachineHealth], Any]


class GpuIdentity(NamedTuple):
    gpu_index: int | None
    pci_address: str | None
    # Its name and its PCI ID, as far as they are known.
    products: tuple[str, ...]


@dataclass(kw_only=True, slots=True)
class Sample:
    """One machine at one time, or a kernel log, cut down so that ten thousand fit in memory."""

    hostname: str | None
    # For a `Machine` that came from no file, its place among the arguments, as in "argument 2".
    file: str
    # It has a zone if it is a snapshot's. nvidia-smi prints the local time and names no zone.
    time: datetime | None
    # The GPUs that answered, by UUID. A UUID that two of them have is a placeholder, and left out.
    gpus: dict[str, GpuIdentity]
    is_log: bool
    problems: tuple[Finding, ...]
    kernel_log: KernelLog
    # What the rules find in this sample alone.
    health: MachineHealth
    # These are needed again only beside another sample or a log, so they wait as bytes, which are
    # small and quick to pass between processes.
    packed_subjects: bytes
    # What `Describe` returned.
    description: Any = None

    @property
    def subjects(self) -> list[Subject]:
        subjects: list[Subject] = pickle.loads(self.packed_subjects)
        return subjects


def sample_of(
    machine: Machine, file: str, since: datetime | None, describe: Describe | None = None
) -> Sample:
    gpus = (replace(gpu, measurements=EMPTY) if gpu.measurements else gpu for gpu in machine.gpus)
    subjects = subjects_of(gpus, machine.states)
    problems = tuple(problem.as_finding() for problem in machine.problems)
    health = assess(subjects, machine.kernel_log, problems, since=since)
    return Sample(
        hostname=machine.hostname,
        file=file,
        time=_time_of(machine),
        gpus=_identities(subjects),
        is_log=not (machine.gpus or machine.problems),
        problems=problems,
        kernel_log=machine.kernel_log,
        health=health,
        packed_subjects=pickle.dumps(subjects),
        description=describe and describe(machine, file, health),
    )


def _time_of(machine: Machine) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat((machine.observed_at or "").replace("Z", "+00:00"))
    return None


def _identities(subjects: Sequence[Subject]) -> dict[str, GpuIdentity]:
    uses = Counter(subject.gpu.uuid for subject in subjects)
    return {
        gpu.uuid: GpuIdentity(
            subject.shown_index,
            gpu.pci_address,
            # Drivers before 465 leave the maker's name out.
            tuple(filter(None, (gpu.name.removeprefix("NVIDIA "), gpu.pci_id))),
        )
        for subject in subjects
        if (gpu := subject.gpu).uuid and uses[gpu.uuid] == 1
    }


def read_samples(
    sources: Sources,
    since: datetime | None,
    *,
    describe: Describe | None = None,
    workers: int = 1,
    progress: Callable[[str], None] | None = None,
) -> tuple[list[Sample], tuple[UnreadableFile, ...]]:
    """Return the samples in the order given, and the files and folders that gave none."""
    given = [sources] if isinstance(sources, Machine | str | os.PathLike) else sources
    entries = _list_entries(given, since, describe)
    files = [entry for entry in entries if isinstance(entry, str)]
    read_file = partial(_read_file, since=since, describe=describe)
    outcomes = {}
    for file, outcome in zip(files, _map(read_file, files, workers), strict=True):
        outcomes[file] = outcome
        if progress:
            progress(f"Read {len(outcomes):,} of {len(files):,} files")
    read = [
        item
        for entry in entries
        for item in (outcomes[entry] if isinstance(entry, str) else [entry])
    ]
    return (
        [item for item in read if isinstance(item, Sample)],
        tuple(item for item in read if isinstance(item, UnreadableFile)),
    )


_Outcome = Sequence[Sample | UnreadableFile]


def _list_entries(
    sources: Iterable[Machine | StrPath], since: datetime | None, describe: Describe | None
) -> list[str | Sample | UnreadableFile]:
    """List each file once, however often it is given."""
    entries: dict[object, str | Sample | UnreadableFile] = {}
    # In `fleet DIR > DIR/report.txt`, the shell has already made an empty file for the report.
    standard_output = _identity(1)
    for position, source in enumerate(sources, 1):
        if isinstance(source, Machine):
            origin = source.file or f"argument {position}"
            entries[position] = sample_of(source, origin, since, describe)
        elif not os.path.isdir(path := os.fspath(source)):
            # A shell's `results/*` also names the reports that were written there.
            if not is_report(path):
                entries.setdefault(_identity(path), path)
        else:
            for file in files_in(path):
                if isinstance(file, Unlisted):
                    entries[file] = UnreadableFile(file=file.folder, reason=file.reason)
                elif (identity := _identity(file)) != standard_output:
                    entries.setdefault(identity, file)
                if len(entries) > MOST_FILES:
                    raise InputError(f"With {path}, the files pass the limit of {MOST_FILES:,}.")
    return list(entries.values())


def _identity(file: str | int) -> object:
    """What all the names of a file share. Some network file systems give every file inode 0."""
    identity = file_identity(file)
    return identity if identity and identity[1] else file


def _map(read: Callable[[str], _Outcome], files: Sequence[str], workers: int) -> Iterator[_Outcome]:
    if (workers := min(workers, len(files) // _FILES_PER_WORKER)) > 1:
        from gpufacts._core.workers import process_pool, worker_count

        if worker_count() > 1:
            with process_pool(workers) as pool:
                yield from pool.map(read, files, chunksize=_FILES_PER_TASK)
            return
    yield from map(read, files)


def _read_file(file: str, since: datetime | None, describe: Describe | None) -> _Outcome:
    # A live check reads no file, and should not wait for the readers to load.
    from gpufacts._machine.saved import read_saved

    try:
        machines = read_saved(file)
    except GpuFactsError as error:
        reason = str(error)
        return [UnreadableFile(file=file, reason=reason if file in reason else f"{file}: {reason}")]
    return [sample_of(machine, file, since, describe) for machine in machines]
