"""How a command ends: with a message, and a status that is never mistaken for a verdict."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from gpufacts._core.errors import GpuFactsError, NoGpuError
from gpufacts._render.text import paragraph
from gpufacts.cli.color import echo

BAD_INPUT = 2
NO_GPU = 3
# This is EX_SOFTWARE of sysexits.h. Python's own status for a crash is 1, a negative verdict.
BUG = 70
# A shell reports a signal as 128 plus its number.
INTERRUPTED, CLOSED_PIPE, TERMINATED = 130, 141, 143


@contextmanager
def clean_exit() -> Iterator[None]:
    """Turn each way in which a command can fail into its message and its status."""
    try:
        yield
    except click.UsageError as error:
        # click would print this itself, but neither wrapped nor with control characters escaped.
        command = error.ctx.command_path if error.ctx else "gpufacts"
        _leave(BAD_INPUT, f"Error: {error.format_message()}\nFor help, run `{command} --help`.")
    except (click.ClickException, click.Abort, click.exceptions.Exit):
        raise
    except GpuFactsError as error:
        _leave(NO_GPU if isinstance(error, NoGpuError) else BAD_INPUT, f"Error: {error}")
    except KeyboardInterrupt:
        _leave(INTERRUPTED)
    except BrokenPipeError:
        _leave(CLOSED_PIPE)
    except MemoryError:
        _leave(BAD_INPUT, "Error: Out of memory. Give a smaller input, or allow more memory.")
    except OSError as error:
        where = error.filename or "the output"
        _leave(BAD_INPUT, f"Error: Cannot use {where}: {error.strerror or error}.")
    except Exception:
        sys.excepthook(*sys.exc_info())
        _leave(BUG, "This is a bug in gpufacts. Please report it, with the lines above.")


@contextmanager
def terminal_safeguards() -> Iterator[None]:
    """Let SIGTERM and SIGHUP unwind the stack, and spell out what the output's code page lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGTERM]
    # Windows has no SIGHUP, and under nohup it must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {n: signal.signal(n, lambda number, _: sys.exit(128 + number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _leave(status: int, message: str = "") -> NoReturn:
    with suppress(OSError):
        for line in message.splitlines():
            echo(paragraph(line), err=True)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            # Python flushes once more as it exits, and would print an error and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)
