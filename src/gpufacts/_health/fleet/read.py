"""Reading a fleet's files, with several processes where there are many."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from gpufacts._core.errors import GpuFactsError, InputError
from gpufacts._core.files import file_identity, is_report
from gpufacts._core.workers import process_pool, worker_count
from gpufacts._health.fleet.machines import FleetMachine, fleet_machine
from gpufacts._health.fleet.result import UnreadableFile
from gpufacts._machine.api import load_machines
from gpufacts._machine.folders import SAVED_ENDINGS, Unlisted, files_in
from gpufacts._machine.result import Machine

MOST_FILES = 200_000
# Fewer than this take less time to read than a process takes to start.
_FILES_PER_WORKER = 150
_FILES_PER_TASK = 50

_Outcome = Sequence[FleetMachine | UnreadableFile]


def read_fleet(
    sources: Sequence[str | Machine], workers: int, progress: Callable[[str], None]
) -> Iterator[FleetMachine | UnreadableFile]:
    """What each file, folder and Machine holds, in the order given."""
    entries = _list_entries(sources)
    files = [entry for entry in entries if isinstance(entry, str)]
    outcomes = {}
    for file, outcome in zip(files, _read_files(files, workers), strict=True):
        outcomes[file] = outcome
        progress(f"Read {len(outcomes):,} of {len(files):,} files")
    for entry in entries:
        yield from outcomes[entry] if isinstance(entry, str) else [entry]


def _list_entries(sources: Sequence[str | Machine]) -> list[str | FleetMachine | UnreadableFile]:
    """Each file once, however often it is given."""
    entries: dict[object, str | FleetMachine | UnreadableFile] = {}
    # In `fleet DIR > DIR/report.txt`, the shell has already made an empty file for the report.
    standard_output = _identity(1)
    for position, source in enumerate(sources, 1):
        if isinstance(source, Machine):
            origin = source.file or f"argument {position}"
            entries[position] = fleet_machine(source, origin, _name_of(origin))
        elif not os.path.isdir(source):
            entries.setdefault(_identity(source), source)
        else:
            for file in files_in(source):
                if isinstance(file, Unlisted):
                    entries[file] = UnreadableFile(file=file.folder, reason=file.reason)
                elif (identity := _identity(file)) != standard_output:
                    entries.setdefault(identity, file)
                if len(entries) > MOST_FILES:
                    raise InputError(f"With {source}, the files pass the limit of {MOST_FILES:,}.")
    return list(entries.values())


def _identity(file: str | int) -> object:
    """What all the names of a file share. Some network file systems give every file inode 0."""
    identity = file_identity(file)
    return identity if identity and identity[1] else file


def _read_files(files: Sequence[str], workers: int) -> Iterator[_Outcome]:
    workers = min(workers, len(files) // _FILES_PER_WORKER)
    if workers > 1 and worker_count() > 1:
        with process_pool(workers) as pool:
            yield from pool.map(_read_file, files, chunksize=_FILES_PER_TASK)
    else:
        yield from map(_read_file, files)


def _read_file(file: str) -> _Outcome:
    if is_report(file):
        return []
    try:
        machines = load_machines(file)
    except GpuFactsError as error:
        reason = str(error)
        return [UnreadableFile(file=file, reason=reason if file in reason else f"{file}: {reason}")]
    return [fleet_machine(machine, file, _name_of(file)) for machine in machines]


def _name_of(file: str) -> str:
    path = PurePath(file)
    return path.stem if path.suffix.lower() in SAVED_ENDINGS else path.name
