"""Worker processes end with the command that started them."""

import signal
import subprocess
import sys

import pytest

# Each worker holds standard output open, so that reaches its end only once all have gone.
SCRIPT = """
import os, signal, time
from gpufacts._core.workers import process_pool
from gpufacts.cli.exits import clean_exit, terminal_safeguards

def work(_):
    os.write(1, b"started\\n")
    time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with terminal_safeguards(), clean_exit(), process_pool(2, "fork") as pool:
    list(pool.map(work, range(6)))
"""


@pytest.mark.parametrize(
    ("name", "status"), [("SIGINT", 130), ("SIGHUP", 129), ("SIGTERM", 143), ("SIGKILL", -9)]
)
def test_a_signal_ends_the_workers_too(name, status):
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert [process.stdout.readline() for _ in range(2)] == [b"started\n"] * 2
        process.send_signal(getattr(signal, name))
        _, errors = process.communicate(timeout=30)
    assert (process.returncode, errors) == (status, b"")
