"""Judges a machine by all of its samples and logs. A fault in any sample is a fault."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

from gpufacts._core.findings import Finding, MachineHealth
from gpufacts._health.assess import (
    GPU_COUNT_RULE,
    PARTIAL_FILE,
    Policy,
    RuleOnGpu,
    assess,
    faults_first,
)
from gpufacts._health.identity import Series
from gpufacts._health.rules.subject import Subject
from gpufacts._health.rules.table import REMEDIES
from gpufacts._health.samples import Sample
from gpufacts._machine.kernel_log import joined_logs
from gpufacts._machine.state import LINK_COUNTERS, GpuState
from gpufacts._render.text import pluralize

_IF_REPAIRED = "If it has been repaired since, give only the newest file."


def judge_series(
    series: Series, policy: Policy, lasting: Collection[RuleOnGpu] = ()
) -> MachineHealth:
    """`lasting` has the transient states that a live check has seen for long enough."""
    samples = series.samples
    latest = samples[-1]
    if len(samples) == 1 and not series.logs:
        healths = [latest.health]
    else:
        healths = list(_assess_together(series, policy.since, lasting))
    findings: list[Finding] = []
    reported: set[object] = set()
    for sample, health in zip(reversed(samples), reversed(healths), strict=True):
        own = [*health.findings, *_wrong_count(sample, policy.expect_gpus)]
        # A later finding of the same rule on the same GPU stands for an earlier one.
        new = [one for one in own if reported.isdisjoint({_key(one), _key(one, "fault")})]
        findings += new if sample is latest else (_dated(one, sample, latest) for one in new)
        reported.update(map(_key, own))
    findings += _vanished_gpus(samples)

    health = healths[-1]
    is_counted = policy.expect_gpus is not None and not latest.is_log
    passed = (*health.passed, GPU_COUNT_RULE) if is_counted else health.passed
    ignore = policy.ignore
    not_passed = {*ignore, *(finding.rule for finding in findings)}
    return MachineHealth(
        name=series.name,
        gpu_count=health.gpu_count,
        findings=faults_first(
            replace(one, machine=series.name) for one in findings if one.rule not in ignore
        ),
        passed=tuple(rule for rule in passed if rule not in not_passed),
        not_checked=tuple(rule for rule in health.not_checked if rule.rule not in ignore),
        ignored=ignore,
    )


def _assess_together(
    series: Series, since: datetime | None, lasting: Collection[RuleOnGpu]
) -> Iterator[MachineHealth]:
    """Assess each sample with the link counters of the one before, and the last with the logs."""
    counters: dict[str, tuple[GpuState, datetime]] = {}
    *earlier, latest = series.samples
    for sample in earlier:
        yield assess(_with_rates(sample, counters), sample.kernel_log, sample.problems, since=since)
    log, sampled_at = latest.kernel_log, None
    if series.logs:
        logs = (sample.kernel_log for sample in (latest, *series.logs))
        log = joined_logs(part for part in logs if not part.missing_reason)
        sampled_at = latest.time
    subjects = _with_rates(latest, counters)
    yield assess(
        subjects, log, latest.problems, since=since, lasting=lasting, sampled_at=sampled_at
    )


def _with_rates(sample: Sample, counters: dict[str, tuple[GpuState, datetime]]) -> list[Subject]:
    """`counters` has each UUID's last reading of its link counters, and is brought up to date."""
    subjects, now = sample.subjects, sample.time
    for position, subject in enumerate(subjects):
        uuid, state = subject.gpu.uuid or "", subject.state
        has_counters = any(getattr(state, name) is not None for name in LINK_COUNTERS)
        if not (now and has_counters and uuid in sample.gpus):
            continue
        before, then = counters.get(uuid, (state, now))
        if bool(then.tzinfo) == bool(now.tzinfo) and then < now:
            seconds = round((now - then).total_seconds(), 1)
            subjects[position] = subject._replace(state=state.after(before, seconds))
        counters[uuid] = state, now
    return subjects


def _key(finding: Finding, severity: str = "") -> object:
    gpu = finding.uuid or finding.pci_address or finding.gpu_index
    return finding.rule, gpu, severity or finding.severity


def _dated(finding: Finding, sample: Sample, latest: Sample) -> Finding:
    """Say of a finding that the latest sample does not show it."""
    if sample.file != latest.file:
        remedy = f"{finding.remedy} {_IF_REPAIRED}".lstrip()
        return replace(finding, cause=f"{finding.cause}, in {sample.file}", remedy=remedy)
    when = f"the sample of {sample.time:%Y-%m-%d %H:%M:%S}" if sample.time else "an earlier sample"
    return replace(finding, cause=f"{finding.cause}, in {when}")


def _wrong_count(sample: Sample, expected: int | None) -> Iterator[Finding]:
    count = sample.health.gpu_count
    if expected not in (None, count) and not sample.is_log:
        is_short = count < (expected or 0)
        yield Finding(
            rule=GPU_COUNT_RULE,
            severity="fault",
            cause=f"{pluralize(count, 'GPU')} found, {expected} expected",
            action="reboot" if is_short else "inspect",
            remedy=REMEDIES["reboot"]
            if is_short
            else "Check that the expected count is right for this machine.",
        )


def _vanished_gpus(samples: Sequence[Sample]) -> Iterator[Finding]:
    """Find each GPU that one sample lists and the next does not, with none in its place."""
    # A sample with a problem, such as a lost GPU or partial output, explains itself.
    whole = (
        sample
        for sample in samples
        if len(sample.gpus) == sample.health.gpu_count
        and not any(one.severity == "fault" or one.rule == PARTIAL_FILE for one in sample.problems)
    )
    gone = {
        uuid: (gpu, after)
        for before, after in pairwise(whole)
        if len(after.gpus) < len(before.gpus) and _is_same_computer(before, after)
        for uuid, gpu in before.gpus.items()
        if uuid not in after.gpus
    }
    for uuid, (gpu, after) in gone.items():
        finding = Finding(
            rule="lost_gpu",
            severity="fault",
            cause="it has vanished from the list of GPUs",
            action="reboot",
            remedy=REMEDIES["reboot"],
            gpu_index=gpu.gpu_index,
            uuid=uuid,
            pci_address=gpu.pci_address,
        )
        yield _dated(finding, after, samples[-1]) if uuid in samples[-1].gpus else finding


def _is_same_computer(before: Sample, after: Sample) -> bool:
    """A cloud lends the same GPU to virtual machines of several sizes, at other PCI addresses."""
    if before.file == after.file or (before.hostname and after.hostname):
        return True
    return all(
        uuid in before.gpus and before.gpus[uuid].pci_address == gpu.pci_address
        for uuid, gpu in after.gpus.items()
    )
