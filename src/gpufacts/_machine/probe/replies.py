"""What every probe shares: where it looks for files, and how it records a reply."""

import ctypes
import faulthandler
import os
from collections.abc import Callable
from typing import Any

# Names a folder to read in place of "/", such as a host's root mounted in a container.
ROOT_VARIABLE = "GPUFACTS_SYSROOT"
WSL_LIBRARIES = "usr/lib/wsl/lib"

# Where a reply goes in a snapshot's raw replies, such as ("devices", "0", "Name").
ReplyPath = tuple[str, ...]
Report = Callable[[tuple[ReplyPath, Any]], None]


def system_path(path: str) -> str:
    return os.path.join(os.environ.get(ROOT_VARIABLE) or "/", path)


class RefusedError(Exception):
    """A call failed. The argument is the library's code, or a word where it gave none."""


class Recorder:
    """Reports (path, value) pairs. A failed call's code goes under "errors", beside its key."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def record(self, path: ReplyPath, value: Any) -> None:
        self._report((path, value))

    def ask(
        self, path: ReplyPath, call: Callable[..., Any], *args: object, keep: bool = True
    ) -> Any:
        """Record a call's reply and return it; None if it failed."""
        try:
            value = call(*args)
        except RefusedError as error:
            self.record((*path[:-1], "errors", path[-1]), error.args[0])
            return None
        if keep:
            self.record(path, value)
        return value


def run_with_deadline(report: Report, seconds: float, probe: Callable[[Report], None]) -> None:
    """Run a probe, and end this process if it hangs for longer than its parent can wait."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    probe(report)


def or_none(call: Callable[..., Any], *args: object) -> Any:
    try:
        return call(*args)
    except RefusedError:
        return None


def load_library(names: list[str]) -> ctypes.CDLL:
    """The first of these libraries that loads."""
    reason = "missing"
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            # The message itself is not kept, since its path may hold a user's name.
            if any(words in str(error) for words in ("ELF", "too short", "symbol", "GLIBC")):
                reason = "unloadable"
    raise RefusedError(reason)
