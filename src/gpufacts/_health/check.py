"""Gathers machines, kernel logs and second samples for the rules of `_health`."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._health.assess import with_expected_count
from gpufacts._health.result import HealthReport
from gpufacts._machine.api import this_machine
from gpufacts._machine.folders import Unlisted, files_in
from gpufacts._machine.kernel_log import joined_logs
from gpufacts._machine.result import Machine
from gpufacts._machine.saved import is_log_alone, read_saved

LONGEST_INTERVAL_S = 3600


def check(
    machine: Machine | StrPath | Iterable[Machine | StrPath] | None = None,
    *,
    expect_gpus: int | None = None,
    interval_s: float | None = None,
) -> HealthReport:
    """Check this machine's GPUs, or those of other machines, with no load and no CUDA context.

    A path is a snapshot, saved nvidia-smi output, a kernel log, or a folder of them. A machine
    that has other than `expect_gpus` physical GPUs fails. Link errors are judged as rates, which
    need two samples: two files of one machine or, for this one, a wait of `interval_s`.
    """
    if expect_gpus is not None and expect_gpus < 1:
        raise InputError(f"The number of GPUs to expect is 1 or more, not {expect_gpus}.")
    if machine is None:
        machines, files = [_sample_this_machine(interval_s)], []
    elif interval_s is not None:
        raise InputError("An interval is for this machine. For a saved one, give two files of it.")
    else:
        given = [machine] if isinstance(machine, Machine | str | os.PathLike) else machine
        read = [saved for source in given for saved in _read(source)]
        if not read:
            raise InputError("There is nothing to check. Give a machine or a file.")
        machines = _with_logs(_latest_samples(read), expect_gpus)
        files = [saved.file for saved in read if saved.file]
    results = (with_expected_count(latest.health, expect_gpus) for latest in machines)
    return HealthReport(machines=tuple(results), files=tuple(files))


def _sample_this_machine(interval_s: float | None) -> Machine:
    if interval_s is not None and not 1 <= interval_s <= LONGEST_INTERVAL_S:
        raise InputError(f"The interval is from 1 to {LONGEST_INTERVAL_S} s, not {interval_s:g}.")
    start = time.monotonic()
    first = this_machine(refresh=True)
    if interval_s is None or not first.states:
        return first
    time.sleep(max(start + interval_s - time.monotonic(), 0))
    elapsed_s = round(time.monotonic() - start, 1)
    return _with_earlier(this_machine(refresh=True), first, elapsed_s)


def _read(source: Machine | StrPath) -> Iterator[Machine]:
    if isinstance(source, Machine):
        yield source
        return
    path = os.fspath(source)
    for file in files_in(path) if os.path.isdir(path) else [path]:
        if isinstance(file, Unlisted):
            raise InputError(file.reason)
        yield from read_saved(file)


def _latest_samples(machines: Iterable[Machine]) -> list[Machine]:
    """Files with the same host, the same UUIDs and different times are samples of one machine."""
    latest: dict[object, Machine] = {}
    for position, machine in enumerate(machines):
        uuids = frozenset(gpu.uuid for gpu in machine.gpus if gpu.uuid)
        key = (machine.hostname, uuids)
        other = latest.get(key)
        if uuids and other is None:
            latest[key] = machine
        elif other and (seconds := _seconds_between(other, machine)):
            first, last = (other, machine) if seconds > 0 else (machine, other)
            latest[key] = _with_earlier(last, first, abs(seconds))
            # The last sample may be of a kind that shows less, so a sick first one is kept.
            rechecked = {*last.health.passed, *(finding.rule for finding in last.health.findings)}
            if any(fault.rule not in rechecked for fault in first.health.faults):
                latest[position] = first
        else:
            latest[position] = machine
    return list(latest.values())


def _seconds_between(first: Machine, last: Machine) -> float | None:
    # A snapshot's time is UTC and nvidia-smi's is local, and the two cannot be subtracted.
    with suppress(TypeError, ValueError):
        start, end = map(datetime.fromisoformat, (first.observed_at or "", last.observed_at or ""))
        return (end - start).total_seconds()
    return None


def _with_earlier(machine: Machine, earlier: Machine, seconds: float) -> Machine:
    now, then = _uuids_by_index(machine), _uuids_by_index(earlier)
    before = {then.get(state.gpu_index): state for state in earlier.states}
    states = (
        state.after(before[uuid], seconds)
        if (uuid := now.get(state.gpu_index)) and uuid in before
        else state
        for state in machine.states
    )
    return replace(machine, states=tuple(states))


def _uuids_by_index(machine: Machine) -> dict[object, str | None]:
    whole = (gpu for gpu in machine.gpus if not gpu.mig_profile)
    return {gpu.attributes.get("nvml_index"): gpu.uuid for gpu in whole}


def _with_logs(read: list[Machine], expect_gpus: int | None) -> list[Machine]:
    """Kernel logs that come with exactly one machine are its own. Otherwise each stands alone."""
    machines = [saved for saved in read if not is_log_alone(saved)]
    if expect_gpus and not machines:
        raise InputError("A kernel log does not list the GPUs, so they cannot be counted.")
    if len(machines) != 1:
        return read
    # A central syslog also holds the logs of other hosts.
    hostnames = (None, machines[0].hostname)
    parts = [saved for saved in read if saved.hostname in hostnames]
    if len(parts) == 1:
        return read
    joined = replace(machines[0], kernel_log=joined_logs(saved.kernel_log for saved in parts))
    return [joined, *(saved for saved in read if saved.hostname not in hostnames)]
