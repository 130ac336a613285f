"""Runs functions in another Python process.

NVIDIA's libraries load only there. A driver's hang or crash then costs one task, ending the
process frees all that it held, and the caller, which never starts CUDA, can still fork.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpufacts._core.errors import GpuFactsError
from gpufacts._machine import child_main

_PACKAGE_FOLDER = str(Path(__file__).parents[2])
# A process that is stuck inside the kernel outlives SIGKILL.
_WAIT_AFTER_KILL_S = 0.4
# With -S, -P and no PYTHONPATH, sys.path starts as the standard library alone. The caller's
# folders come after it, so that a user's string.py cannot hide the real one.
# Python 3.10 has no -P, and starts sys.path with "" for the working folder.
_FLAGS = "-SP" if sys.version_info >= (3, 11) else "-S"
_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), *sys.argv[1:]]; "
    f"from {child_main.__name__} import serve; serve()"
)


class ChildError(GpuFactsError):
    """The process could not start, or a task raised an exception that is not one of ours."""


class ChildTimeoutError(ChildError):
    """The task did not answer in time."""


class ChildDiedError(ChildError):
    """The process ended during a task. A negative `status` is a signal, and None is unknown."""

    def __init__(self, status: int | None) -> None:
        how = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
        super().__init__(f"its process died ({how})" if status else "its process died")
        self.status = status


class Child:
    """A process that runs tasks, one at a time. It ends when its parent does.

    A task is a module's function, called as `task(report, *arguments)`. Whatever it passes to
    `report` reaches the parent at once.
    """

    def __init__(self) -> None:
        try:
            self._process = _start()
        except OSError as error:
            raise ChildError(error.strerror) from error
        self._ready = False
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, name="gpufacts child", daemon=True)
        # No thread can start while Python exits. `result` then reads the pipe itself.
        with suppress(RuntimeError):
            self._listener.start()

    def send(self, task: Callable[..., object], *arguments: object) -> None:
        """Start a task. If the process has died, `result` says so."""
        self._write(pickle.dumps((task, arguments)))

    def result(
        self, timeout_s: float, progress: Callable[[Any], object], *, in_all: bool = False
    ) -> Any:
        """Pass each report to `progress`, then return the task's answer or raise its error.

        `timeout_s` is the longest wait for one report or, with `in_all`, for the answer.
        """
        deadline = time.monotonic() + timeout_s
        while True:
            wait_s = max(deadline - time.monotonic(), 0) if in_all else timeout_s
            try:
                listening = self._listener.ident is not None
                kind, content = self._messages.get(timeout=wait_s) if listening else self._read()
            except queue.Empty:
                raise ChildTimeoutError(f"no answer in {timeout_s:g} s") from None
            match kind:
                case "progress":
                    progress(content)
                case "result":
                    return content
                case "error":
                    raise content
                case "bug":
                    raise ChildError(content)
                case "ended":
                    # Any later task gets the same answer.
                    self._messages.put((kind, content))
                    raise content

    def close(self, grace_s: float = 0, wait_s: float = _WAIT_AFTER_KILL_S) -> None:
        """Ask the process to stop, and kill it after `grace_s`. Any thread may call this.

        The request raises KeyboardInterrupt in the task, then runs the `on_stop` functions.
        `wait_s` is the longest wait for a killed process to end.
        """
        process = self._process
        if grace_s:
            self._write(None)
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace_s)
        if process.poll() is None:
            with suppress(OSError):
                if sys.platform == "win32":
                    process.kill()
                else:
                    # The group includes any process that the driver started.
                    os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(wait_s)
        assert process.stdin and process.stdout
        with suppress(OSError):
            process.stdin.close()
        if self._listener.ident is None:
            process.stdout.close()

    def _write(self, request: bytes | None) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):
            self._process.stdin.write(pickle.dumps(request))
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout:
            while (message := self._read())[0] != "ended":
                self._messages.put(message)
            self._messages.put(message)

    def _read(self) -> tuple[str, Any]:
        replies = self._process.stdout
        assert replies
        # A preloaded library may have printed something first.
        self._ready = self._ready or any(line.endswith(child_main.READY) for line in replies)
        if not self._ready:
            return "ended", ChildError("Python did not start")
        try:
            message: tuple[str, Any] = pickle.load(replies)
        except (EOFError, pickle.UnpicklingError):
            # The status reads as 0 where the caller ignores SIGCHLD.
            return "ended", ChildDiedError(self._process.wait() or None)
        return message


def _start() -> subprocess.Popen[Any]:
    options: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
        # Ctrl-C is for the caller, which then stops the child.
        "start_new_session": True,
        "creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0),
    }
    if python := _interpreter():
        folders = [folder for folder in sys.path if folder and isinstance(folder, str)]
        command = [python, _FLAGS, "-Wignore", "-c", _START, *folders, _PACKAGE_FOLDER]
        return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": ""}, **options)
    if sys.platform == "win32":
        raise ChildError("this program has no Python interpreter to run it in")
    # A frozen program has no interpreter to start. Its fork serves, and never reaches the exec.
    return subprocess.Popen([os.devnull], preexec_fn=child_main.serve_in_fork, **options)


def _interpreter() -> str | None:
    """This Python as a program. In an application that embeds Python, sys.executable is not."""
    if getattr(sys, "frozen", False) or "__compiled__" in globals():
        return None
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    for path in (
        sys.executable or "",
        os.path.join(sys.base_exec_prefix, "bin", version),
        os.path.join(sys.base_exec_prefix, "python.exe"),
    ):
        if os.path.basename(path).lower().startswith("python") and os.path.isfile(path):
            return path
    return None
