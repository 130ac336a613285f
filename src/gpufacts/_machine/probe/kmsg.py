"""This machine's kernel log."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import replace

from gpufacts._machine.kernel_log import KernelLog
from gpufacts._machine.log_lines import read_log
from gpufacts._machine.log_times import utc_time
from gpufacts._machine.probe.sysroot import system_path

# The kernel's buffer is far smaller. This bounds a read of something else under the same name.
_MOST_BYTES = 100 * 10**6


def read_kernel_log() -> KernelLog:
    if sys.platform != "linux":
        return KernelLog(missing_reason="only Linux has this log")
    try:
        device = os.open(system_path("dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        with open(device, "rb", buffering=0):
            # Some containers link it to their console.
            if os.isatty(device):
                raise FileNotFoundError
            text = _records(device).decode(errors="replace")
    except PermissionError:
        return KernelLog(missing_reason="reading the kernel log needs root")
    except OSError:
        return KernelLog(missing_reason="the kernel log, /dev/kmsg, is not available here")
    # A sandbox may put /dev/null there, which proves nothing.
    if not text:
        return KernelLog(missing_reason="the kernel log is empty")
    # The records' clock stops during a suspend, so one from before it seems newer than it is.
    now = time.time()
    log = read_log(text, uptime_zero_s=now - time.monotonic())
    return replace(log, boots=(utc_time(now - time.clock_gettime(time.CLOCK_BOOTTIME)),))


def _records(device: int) -> bytearray:
    # As dmesg does, start after the last `dmesg -C`.
    with suppress(OSError):
        os.lseek(device, 0, os.SEEK_DATA)
    log = bytearray()
    with suppress(BlockingIOError):
        while len(log) < _MOST_BYTES:
            # A broken pipe means that a record was overwritten before it was read.
            with suppress(BrokenPipeError):
                if not (record := os.read(device, 1 << 16)):
                    break
                log += record
    return log
