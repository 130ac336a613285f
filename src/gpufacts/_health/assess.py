"""Judges one sample by the rules, and leaves out those that a site ignores."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple, get_args

from gpufacts._core.driver_errors import (
    NVML_NO_PERMISSION,
    NVML_UNSUPPORTED,
    OLD_BINDINGS,
    error_text,
)
from gpufacts._core.errors import InputError
from gpufacts._core.findings import Finding, MachineHealth, UncheckedRule
from gpufacts._core.gpu import Gpu
from gpufacts._health.rules.subject import Failed, Subject, Unchecked
from gpufacts._health.rules.table import REMEDIES, RULES, Rule
from gpufacts._health.xids import HARDWARE_RULE, PROGRAM_RULE, log_findings
from gpufacts._machine.kernel_log import KernelLog, parse_since
from gpufacts._machine.problems import ProblemKind
from gpufacts._machine.result import Machine, is_seen_by_driver
from gpufacts._machine.state import GpuState
from gpufacts._render.text import in_words

# A rule's name and a GPU's index.
RuleOnGpu = tuple[str, int | None]

GPU_COUNT_RULE = "gpu_count"
# This problem says what a file lacks, and not what is wrong with a machine.
PARTIAL_FILE = "partial_output"
TITLES = {
    **{rule.name: rule.title for rule in RULES},
    HARDWARE_RULE: "Xid errors",
    GPU_COUNT_RULE: "GPU count",
}
_NO_GPU_READ = UncheckedRule(rule="gpu_state", title="the GPUs' state", reason="no GPU was read")
# The machines of a fleet miss the same checks, and one record for each saves time and memory.
_shared_unchecked = lru_cache(maxsize=1024)(UncheckedRule)
_MAY_BE_TEMPORARY = (
    "This can be temporary. `gpufacts check` on the machine samples it again, and reports a fault "
    "if it persists."
)


def machine_health(machine: Machine) -> MachineHealth:
    problems = [problem.as_finding() for problem in machine.problems]
    health = assess(subjects_of(machine.gpus, machine.states), machine.kernel_log, problems)
    return replace(health, name=machine.hostname or machine.file)


def subjects_of(listed: Iterable[Gpu], states: Iterable[GpuState]) -> list[Subject]:
    """Return the physical GPUs that the driver sees, in nvidia-smi's order."""
    gpus = [gpu for gpu in listed if not _is_slice(gpu) and is_seen_by_driver(gpu)]
    by_index = {state.gpu_index: state for state in states}
    indices = [gpu.attributes.get("nvml_index", position) for position, gpu in enumerate(gpus)]
    # Output for GPU 6 alone still shows that there are seven.
    at_least = max([len(gpus), *(index + 1 for index in indices)])
    return [
        Subject(
            gpu=gpu,
            state=by_index.get(index) or GpuState(gpu_index=index),
            neighbors=gpus,
            gpu_count=at_least,
        )
        for index, gpu in sorted(zip(indices, gpus, strict=True), key=lambda pair: pair[0])
    ]


def _is_slice(gpu: Gpu) -> bool:
    # The parent of a vGPU is only a catalog entry, and that of a slice is a device.
    return bool(gpu.parent and (gpu.parent.pci_address or "nvml_index" in gpu.parent.attributes))


def assess(
    subjects: Sequence[Subject],
    kernel_log: KernelLog,
    problems: Sequence[Finding],
    *,
    since: datetime | None = None,
    lasting: Collection[RuleOnGpu] = (),
    sampled_at: datetime | None = None,
) -> MachineHealth:
    """Judge one sample. A transient state is a warning, unless it is among `lasting`."""
    findings: list[Finding] = []
    passed: list[str] = []
    not_checked: list[UncheckedRule] = []
    for rule in RULES:
        outcomes = list(map(rule.judge, subjects))
        kinds = set(outcomes)
        if kinds <= {"passed", "not applicable"}:
            passed += [rule.name] if "passed" in kinds else []
            continue
        judged = list(zip(subjects, outcomes, strict=True))
        findings += [
            _finding(rule, subject, outcome, lasting)
            for subject, outcome in judged
            if isinstance(outcome, Failed)
        ]
        not_checked += _unchecked(rule, judged)
    if not subjects:
        not_checked.append(_NO_GPU_READ)

    if reason := kernel_log.missing_reason:
        title = TITLES[HARDWARE_RULE]
        not_checked.append(UncheckedRule(rule=HARDWARE_RULE, title=title, reason=reason))
    else:
        findings += log_findings(kernel_log, subjects, since=since, sampled_at=sampled_at)
        if not any(finding.rule == HARDWARE_RULE for finding in findings):
            passed.append(HARDWARE_RULE)

    # A rule names the GPU, which the problem of the same name cannot always do.
    failed_rules = {finding.rule for finding in findings}
    findings[:0] = (problem for problem in problems if problem.rule not in failed_rules)
    return MachineHealth(
        name=None,
        gpu_count=sum(not subject.gpu.attributes.get("lost") for subject in subjects),
        findings=faults_first(map(_with_gpu_in_command, findings)),
        passed=tuple(passed),
        not_checked=tuple(not_checked),
    )


def transient_states(subjects: Sequence[Subject]) -> dict[RuleOnGpu, int]:
    """Return the states that may be temporary, and how long each must last to be a fault."""
    return {
        (rule.name, subject.state.gpu_index): outcome.settle_s
        for rule in RULES
        for subject in subjects
        if isinstance(outcome := rule.judge(subject), Failed) and outcome.settle_s
    }


def faults_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: finding.severity != "fault"))


def _finding(
    rule: Rule, subject: Subject, failed: Failed, lasting: Collection[RuleOnGpu]
) -> Finding:
    action = failed.action or rule.action
    severity, cause = failed.severity or rule.severity, failed.cause
    remedy = failed.remedy or REMEDIES.get(action, rule.remedy)
    if failed.settle_s and (rule.name, subject.state.gpu_index) in lasting:
        cause += f", in every sample for {failed.settle_s} s"
    elif failed.settle_s:
        severity, remedy = "warning", f"{_MAY_BE_TEMPORARY} {remedy}"
    return Finding(
        rule=rule.name,
        severity=severity,
        cause=cause,
        action=action,
        remedy=remedy,
        gpu_index=subject.shown_index,
        uuid=subject.gpu.uuid,
        pci_address=subject.gpu.pci_address,
    )


def _with_gpu_in_command(finding: Finding) -> Finding:
    """An index moves when a GPU is lost, and some output has none, so the address comes first."""
    if " -i INDEX" not in finding.remedy:
        return finding
    gpu = finding.pci_address or finding.uuid or finding.gpu_index
    option = "" if gpu is None else f" -i {gpu}"
    return replace(finding, remedy=finding.remedy.replace(" -i INDEX", option))


def _unchecked(rule: Rule, outcomes: Sequence[tuple[Subject, object]]) -> Iterator[UncheckedRule]:
    by_reason: dict[str, list[int]] = {}
    for subject, outcome in outcomes:
        if isinstance(outcome, Unchecked):
            reason = outcome.reason or _why_unread(subject.state, rule.reading) or "not reported"
            by_reason.setdefault(reason, []).append(subject.state.gpu_index)
    for reason, indices in by_reason.items():
        some = tuple(indices) if len(indices) < len(outcomes) else ()
        yield _shared_unchecked(rule=rule.name, title=rule.title, reason=reason, gpu_indices=some)


def _why_unread(state: GpuState, reading: str) -> str | None:
    if (code := state.errors.get(reading)) is None:
        return None
    if code == OLD_BINDINGS:
        return "it needs a newer nvidia-ml-py"
    if code in NVML_UNSUPPORTED:
        return "not supported by this GPU or driver"
    return "it needs root" if code == NVML_NO_PERMISSION else error_text("NVML", code)


class Policy(NamedTuple):
    expect_gpus: int | None
    ignore: tuple[str, ...]
    since: datetime | None


def checked_policy(
    *,
    ignore: str | Iterable[str],
    since: str | datetime | None,
    expect_gpus: int | None = None,
    more_rules: Iterable[str] = (),
) -> Policy:
    """Refuse a wrong choice before any work. A misspelled rule would otherwise drain machines."""
    if expect_gpus is not None and expect_gpus < 1:
        raise InputError(f"The number of GPUs to expect must be 1 or more, not {expect_gpus}.")
    lists = [ignore] if isinstance(ignore, str) else ignore
    names = tuple(dict.fromkeys(name.strip() for text in lists for name in text.split(",")))
    rules = sorted({*TITLES, PROGRAM_RULE, *get_args(ProblemKind), *more_rules})
    for name in names:
        if name not in rules:
            raise InputError(f"There is no rule named '{name}'. {_hint(name.lower(), rules)}")
    if isinstance(since, str):
        since = parse_since(since)
    return Policy(expect_gpus, names, since)


def _hint(name: str, rules: list[str]) -> str:
    containing = [rule for rule in rules if name and name in rule]
    if near := containing or get_close_matches(name, rules):
        return f"Did you mean {in_words(near, 'or')}?"
    return f"The rules are {in_words(rules)}."
