"""The saved machines in a folder."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from gpufacts._core.files import is_report

SAVED_ENDINGS = (".json", ".xml", ".csv", ".txt", ".log", ".out")
# Notes and scripts often lie beside the snapshots in a folder.
_NOT_SNAPSHOTS = (".md", ".sh", ".sbatch", ".py")


class Unlisted(NamedTuple):
    """A folder that gave no file, and why."""

    folder: str
    reason: str


def files_in(top: str) -> Iterator[str | Unlisted]:
    """Each file at any depth, then the folders that could not be read."""
    errors: list[OSError] = []
    empty = True
    for folder, folders, names in os.walk(top, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # Some nvidia-smi output is undated, and after.xml sorts before before.xml.
        for file in sorted((os.path.join(folder, name) for name in sorted(names)), key=_modified):
            name = os.path.basename(file)
            # Snapshots being written are hidden, and reading a pipe would wait for ever.
            special = not os.path.isfile(file) and os.path.exists(file)
            skipped = special or name.startswith(".") or name.lower().endswith(_NOT_SNAPSHOTS)
            if not (skipped or is_report(file)):
                empty = False
                yield file
    for error in errors:
        yield Unlisted(error.filename, f"Cannot read {error.filename}: {error.strerror}.")
    if empty and not errors:
        yield Unlisted(top, f"{top} holds no snapshot, nvidia-smi output or kernel log.")


def _modified(file: str) -> float:
    try:
        return os.path.getmtime(file)
    except OSError:
        return 0
