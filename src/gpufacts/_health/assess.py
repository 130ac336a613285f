"""Applies every rule to every GPU of a machine."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpufacts._core.driver_errors import (
    NVML_NO_PERMISSION,
    NVML_UNSUPPORTED,
    OLD_BINDINGS,
    error_text,
)
from gpufacts._core.findings import HealthFinding, MachineHealth, UncheckedRule
from gpufacts._core.gpu import Gpu
from gpufacts._health.rules.subject import Failed, Subject, Unchecked
from gpufacts._health.rules.table import REMEDIES, RULES, Rule
from gpufacts._health.xids import HARDWARE_RULE, PROGRAM_RULE, log_findings
from gpufacts._machine.kernel_log import KernelLog
from gpufacts._machine.state import GpuState
from gpufacts._render.text import counted

GPU_COUNT_RULE = "gpu_count"
TITLES = {
    **{rule.name: rule.title for rule in RULES},
    HARDWARE_RULE: "Xid errors",
    GPU_COUNT_RULE: "the number of GPUs",
}
_NO_GPU_READ = UncheckedRule(rule="gpu_state", title="the GPUs' state", reason="no GPU was read")


def assess(
    *,
    name: str | None,
    gpus: Sequence[Gpu],
    states: Iterable[GpuState],
    kernel_log: KernelLog,
    problems: Sequence[HealthFinding],
) -> MachineHealth:
    """`gpus` are the physical ones that answered."""
    by_index = {state.gpu_index: state for state in states}
    indices = [gpu.attributes.get("nvml_index", position) for position, gpu in enumerate(gpus)]
    # Output for GPU 6 alone still shows that there are seven.
    at_least = max([len(gpus), *(index + 1 for index in indices)])
    subjects = [
        Subject(
            gpu=gpu,
            state=by_index.get(index) or GpuState(gpu_index=index),
            neighbours=gpus,
            gpu_count=at_least,
        )
        for index, gpu in sorted(zip(indices, gpus, strict=True), key=lambda pair: pair[0])
    ]
    findings: list[HealthFinding] = []
    passed: list[str] = []
    not_checked: list[UncheckedRule] = []
    for rule in RULES:
        outcomes = [(subject, rule.judge(subject)) for subject in subjects]
        failed = [
            _finding(rule, subject, outcome)
            for subject, outcome in outcomes
            if isinstance(outcome, Failed)
        ]
        unchecked = list(_unchecked(rule, outcomes))
        if not (failed or unchecked) and any(outcome == "passed" for _, outcome in outcomes):
            passed.append(rule.name)
        findings += failed
        not_checked += unchecked
    if not gpus:
        not_checked.append(_NO_GPU_READ)

    if reason := kernel_log.missing_reason:
        title = TITLES[HARDWARE_RULE]
        not_checked.append(UncheckedRule(rule=HARDWARE_RULE, title=title, reason=reason))
    else:
        findings += log_findings(kernel_log, subjects, since=None)
        if not any(finding.rule == HARDWARE_RULE for finding in findings):
            passed.append(HARDWARE_RULE)

    # A rule names the GPU, which the problem of the same name cannot always do.
    failed_rules = {finding.rule for finding in findings}
    findings[:0] = (problem for problem in problems if problem.rule not in failed_rules)
    return MachineHealth(
        name=name,
        gpu_count=sum(not gpu.attributes.get("lost") for gpu in gpus),
        findings=tuple(sorted(findings, key=lambda finding: finding.severity != "fault")),
        passed=tuple(passed),
        not_checked=tuple(not_checked),
    )


def _finding(rule: Rule, subject: Subject, failed: Failed) -> HealthFinding:
    action = failed.action or rule.action
    return HealthFinding(
        rule=rule.name,
        severity=failed.severity or rule.severity,
        cause=failed.cause,
        action=action,
        remedy=failed.remedy or REMEDIES.get(action, rule.remedy),
        gpu_index=subject.shown_index,
        uuid=subject.gpu.uuid,
        pci_address=subject.gpu.pci_address,
    )


def _unchecked(rule: Rule, outcomes: Sequence[tuple[Subject, object]]) -> Iterator[UncheckedRule]:
    by_reason: dict[str, list[int]] = {}
    for subject, outcome in outcomes:
        if isinstance(outcome, Unchecked):
            reason = outcome.reason or _refusal(subject.state, rule.reading) or "not reported"
            by_reason.setdefault(reason, []).append(subject.state.gpu_index)
    for reason, indices in by_reason.items():
        some = tuple(indices) if len(indices) < len(outcomes) else ()
        yield UncheckedRule(rule=rule.name, title=rule.title, reason=reason, gpu_indices=some)


def _refusal(state: GpuState, reading: str) -> str | None:
    if (code := state.errors.get(reading)) is None:
        return None
    if code == OLD_BINDINGS:
        return "it needs a newer nvidia-ml-py"
    if code in NVML_UNSUPPORTED:
        return "not supported by this GPU or driver"
    return "it needs root" if code == NVML_NO_PERMISSION else error_text("NVML", code)


def with_expected_count(health: MachineHealth, expected: int | None) -> MachineHealth:
    count = health.gpu_count
    # With neither a GPU nor a problem, all that was read is a kernel log.
    rules = {finding.rule for finding in health.findings}
    is_log = not count and rules <= {HARDWARE_RULE, PROGRAM_RULE}
    if expected is None or is_log:
        return health
    if count == expected:
        return replace(health, passed=(*health.passed, GPU_COUNT_RULE))
    wrong = HealthFinding(
        rule=GPU_COUNT_RULE,
        severity="fault",
        cause=f"{counted(count, 'GPU')} found, {expected} expected",
        action="reboot" if count < expected else "inspect",
        remedy=REMEDIES["reboot"] if count < expected else "Check which kind of machine this is.",
    )
    faults = health.faults
    return replace(health, findings=(*faults, wrong, *health.findings[len(faults) :]))
