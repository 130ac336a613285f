"""`check`: samples this machine or reads saved ones, and judges each."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._health.assess import Policy, RuleOnGpu, checked_policy, transient_states
from gpufacts._health.history import judge_series
from gpufacts._health.identity import Series, group_samples
from gpufacts._health.result import ERROR_COUNTS, HealthReport
from gpufacts._health.rules.links import FABRIC_SETTLE_S
from gpufacts._health.samples import Sample, read_samples, sample_of
from gpufacts._machine.api import TIMEOUT_S, this_machine
from gpufacts._machine.result import Machine

LONGEST_INTERVAL_S = 3600
# CUDA does not start until the fabric is up, so this problem clears with that state.
_NO_FABRIC = "fabric_not_ready"


def check(
    machine: Machine | StrPath | Iterable[Machine | StrPath] | None = None,
    *,
    expect_gpus: int | None = None,
    interval_s: float | None = None,
    ignore: str | Iterable[str] = (),
    since: str | datetime | None = None,
    timeout_s: float = TIMEOUT_S,
) -> HealthReport:
    """Check the health of this machine's GPUs, or of saved machines.

    It puts no load on a GPU and creates no CUDA context, so it is safe beside a running job.

    Args:
        machine: A `Machine`, a snapshot, saved nvidia-smi output, a kernel log, a folder of such
            files, or several of these. By default, this machine.
        expect_gpus: The number of physical GPUs. Any other number is a fault.
        interval_s: Take a second sample this much later, to see if PCIe and NVLink errors are
            growing. It works only on this machine.
        ignore: The names of rules to skip. The report lists them as ignored.
        since: Skip the kernel log's lines from before this time, such as "2026-07-03T14:00", or
            older than an age such as "24h".
        timeout_s: How long the driver may take to answer before it counts as hung.

    Raises:
        InputError: An argument is invalid, or none of the files can be read. If only some cannot,
            they are listed in `HealthReport.unreadable`.

    Example:
        >>> report = gpufacts.check("examples/health/made-up-node.csv")
        >>> report.verdict, report.summary
        ('fault', 'GPU 1 (0000:3b:00.0): a row remap is pending')
    """
    policy = checked_policy(expect_gpus=expect_gpus, ignore=ignore, since=since)
    if interval_s is not None and not 1 <= interval_s <= LONGEST_INTERVAL_S:
        raise InputError(
            f"The interval must be from 1 to {LONGEST_INTERVAL_S} s, not {interval_s:g}."
        )
    if machine is None:
        return _check_this_machine(policy, interval_s, timeout_s)
    if interval_s is not None:
        raise InputError(
            "An interval works only on this machine. To get error rates from saved output, give "
            "two files of the same machine."
        )
    samples, unreadable = read_samples(machine, policy.since)
    if not samples:
        reasons = "\n".join(file.reason for file in unreadable[:5])
        raise InputError(reasons or "There is nothing to check. Give a saved machine or a log.")
    if expect_gpus and all(sample.is_log for sample in samples):
        raise InputError("A kernel log does not list the GPUs, so they cannot be counted.")
    return HealthReport(
        machines=tuple(
            replace(judge_series(series, policy), error_counts=tuple(_error_counts(series)))
            for series in group_samples(samples)
        ),
        files=tuple(dict.fromkeys(sample.file for sample in samples)),
        unreadable=unreadable,
    )


def _check_this_machine(policy: Policy, interval_s: float | None, timeout_s: float) -> HealthReport:
    start, start_s = datetime.now().astimezone(), time.monotonic()

    def take_sample() -> Sample:
        machine = this_machine(refresh=True, timeout_s=timeout_s)
        sample = sample_of(machine, "this machine", policy.since)
        # A rate needs more than the whole seconds of a snapshot, from a clock that cannot be set.
        sample.time = start + timedelta(seconds=time.monotonic() - start_s)
        return sample

    samples = [take_sample()]
    if interval_s and samples[0].health.gpu_count:
        time.sleep(interval_s)
        samples.append(take_sample())
    lasting = _transient(samples[-1], policy)
    waited_s = 0
    while waited_s < (needed_s := max(lasting.values(), default=0)):
        # Most states clear at once, so the pauses start short and double.
        pause_s = min(waited_s + 1, needed_s - waited_s)
        time.sleep(pause_s)
        waited_s += pause_s
        samples.append(take_sample())
        present = _transient(samples[-1], policy)
        lasting = {state: seconds for state, seconds in lasting.items() if state in present}
    for sample in samples[:-1]:
        sample.problems = tuple(one for one in sample.problems if one.rule != _NO_FABRIC)
    series = Series(samples, name=samples[-1].hostname or samples[-1].file)
    health = judge_series(series, policy, lasting)
    return HealthReport(machines=(replace(health, error_counts=tuple(_error_counts(series))),))


def _transient(sample: Sample, policy: Policy) -> dict[RuleOnGpu, int]:
    """Return the states that may be temporary, and how long to wait for each."""
    # Another fault settles the verdict, and a hung driver would make each sample take minutes.
    if any(fault.rule not in (_NO_FABRIC, *policy.ignore) for fault in sample.health.faults):
        return {}
    states = transient_states(sample.subjects)
    if any(problem.rule == _NO_FABRIC for problem in sample.problems):
        states[_NO_FABRIC, None] = FABRIC_SETTLE_S
    return {state: seconds for state, seconds in states.items() if state[0] not in policy.ignore}


def _error_counts(series: Series) -> Iterator[Mapping[str, object]]:
    for gpu, state, *_ in series.samples[-1].subjects:
        identity = {"gpu_index": state.gpu_index, "uuid": gpu.uuid, "pci_address": gpu.pci_address}
        yield identity | {name: getattr(state, name) for name in ERROR_COUNTS}
