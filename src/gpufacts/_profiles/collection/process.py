"""Waiting for ncu while its log shows progress, and stopping it without losing the profile."""

import glob
import os
import re
import select
import signal
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpufacts._core.errors import InputError

# ncu logs this as it starts on each launch.
LAUNCH_MESSAGE = b"==PROF== Profiling"
_COLLECTIVE = re.compile(rb' "(?:nccl|nvshmem)')
_POLL_SECONDS = 0.25
# How long ncu may take to write what it has, once it is asked to stop.
_GRACE_SECONDS = 20


@dataclass
class LaunchLog:
    """The launches that ncu has started on so far."""

    count: int = 0
    # Whether the latest is a kernel of NCCL or NVSHMEM.
    last_is_collective: bool = False

    def update(self, messages: bytes) -> bool:
        """Take the next part of ncu's log, and say whether it holds a launch."""
        _, *started = messages.split(LAUNCH_MESSAGE)
        if started:
            self.count += len(started)
            self.last_is_collective = bool(_COLLECTIVE.match(started[-1]))
        return bool(started)


def run_to_end(
    arguments: Sequence[str],
    stdout: int | None,
    log: Path,
    launches: LaunchLog,
    on_launches: Callable[[LaunchLog], None],
) -> tuple[int, BaseException | None]:
    """ncu's exit status, and what a Ctrl-C or a SIGTERM raised in the meantime."""
    # The ncu on PATH is a shell script that can end before the real one. Every process under it
    # inherits this pipe, so the pipe closes when the last has ended.
    ended, held = os.pipe()
    with open(ended, "rb"), open(log, "rb") as messages:
        try:
            inherited = [held] if os.name == "posix" else []
            process = subprocess.Popen(arguments, stdout=stdout, pass_fds=inherited)
        except OSError as error:
            raise InputError(f"Cannot run {arguments[0]}: {error.strerror}.") from error
        finally:
            os.close(held)
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(_POLL_SECONDS), None
                if launches.update(messages.read()):
                    on_launches(launches)
        except BaseException as interruption:
            # A terminal sends Ctrl-C to ncu itself, and a second one would cut its report short.
            got_ctrl_c = isinstance(interruption, KeyboardInterrupt) and _is_in_foreground()
            return _stop(process, ended, got_ctrl_c), interruption
        finally:
            launches.update(messages.read())


def _stop(process: subprocess.Popen[bytes], ended: int, got_ctrl_c: bool) -> int:
    """Ask ncu and the program to stop, as Ctrl-C does. A second interruption gives up on them."""
    pids = _with_descendants(process.pid)
    try:
        if os.name == "posix":
            # A job in a script's background ignores SIGINT, and so do its children.
            ignores_sigint = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            if not got_ctrl_c:
                _send(pids, signal.SIGTERM if ignores_sigint else signal.SIGINT)
            if select.select([ended], [], [], _GRACE_SECONDS)[0]:
                pids = []
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
    finally:
        _send(pids[1:], getattr(signal, "SIGKILL", signal.SIGTERM))
        process.kill()
    return process.wait()


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _with_descendants(pid: int) -> list[int]:
    """A process and, on Linux, all those under it."""
    children = []
    for listing in glob.glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError):
            children += Path(listing).read_text().split()
    return [pid, *(under for child in children for under in _with_descendants(int(child)))]


def _send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
