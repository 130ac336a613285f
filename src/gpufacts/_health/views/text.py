"""Findings, and the report of `check`, as text."""

from collections.abc import Iterable, Sequence

from gpufacts._core.findings import HealthFinding, MachineHealth, UncheckedRule
from gpufacts._health.assess import TITLES
from gpufacts._health.result import HealthReport
from gpufacts._render.text import counted, paragraph, plural, printable, sections, some_of

_INDENT = " " * len("Warning: ")


def report_text(report: HealthReport) -> str:
    parts = [summary_line(report)]
    if len(report.machines) == 1:
        (machine,) = report.machines
        return sections([*parts, findings_text(machine.findings), _coverage_text(machine)])
    # Most machines of a cluster have the same checks passed and missed, so they share a paragraph.
    by_coverage: dict[str, list[str]] = {}
    for machine in sorted(report.machines, key=lambda machine: not machine.faults):
        if machine.findings:
            parts.append(f"{printable(machine.name)}\n{findings_text(machine.findings)}")
        by_coverage.setdefault(_coverage_text(machine), []).append(str(machine.name))
    for coverage, names in by_coverage.items():
        parts.append(f"{paragraph(some_of(names))}\n{coverage}")
    return sections(parts)


def summary_line(report: HealthReport) -> str:
    """It is never wrapped, since scripts take it with `head -n 1`."""
    several = len(report.machines) > 1
    if sick := [machine for machine in report.machines if machine.faults]:
        where = f"{sick[0].name}: " if several else ""
        count = len(report.faults)
        more = f" (1 of {count:,} faults)" if count > 1 else ""
        return printable(f"{where}{sick[0].faults[0]}{more}")
    gpus = sum(machine.gpu_count for machine in report.machines)
    what = counted(gpus, "GPU") if gpus else "the kernel log"
    what += f" of {len(report.machines):,} machines" if several else ""
    warnings = f", with {counted(len(report.findings), 'warning')}" if report.findings else ""
    if not any(machine.passed for machine in report.machines) and not report.findings:
        return f"Nothing could be checked on {what}."
    missed = len({rule.rule for machine in report.machines for rule in machine.not_checked})
    caveat = f"; {counted(missed, 'check')} could not be made" if missed else ""
    return f"No fault found in {what}{warnings}{caveat}."


def findings_text(findings: Iterable[HealthFinding]) -> str:
    """Each finding and its remedy. GPUs that have the same finding share a line."""
    groups: dict[object, list[HealthFinding]] = {}
    for finding in findings:
        # A line lists GPUs by index, so a GPU with only an address gets a line of its own.
        is_indexed = finding.gpu_index is not None
        key = (finding.severity, finding.cause, is_indexed or finding.pci_address)
        groups.setdefault(key, []).append(finding)
    lines = []
    ordered = list(groups.values())
    for group, following in zip(ordered, [*ordered[1:], None], strict=False):
        first = group[0]
        indices = [finding.gpu_index for finding in group if finding.gpu_index is not None]
        text = f"Each of {_gpus(indices)}: {first.cause}" if len(indices) > 1 else str(first)
        lines.append(paragraph(f"{text}.", first=f"{first.severity.title()}:".ljust(len(_INDENT))))
        if first.remedy and (following is None or following[0].remedy != first.remedy):
            lines.append(paragraph(first.remedy, first=_INDENT))
    return "\n".join(lines)


def not_checked_text(rules: Sequence[UncheckedRule]) -> str:
    by_reason: dict[str, list[str]] = {}
    for rule in rules:
        some = f" on {_gpus(rule.gpu_indices)}" if rule.gpu_indices else ""
        by_reason.setdefault(rule.reason, []).append(rule.title + some)
    lines = [
        paragraph(f"{', '.join(titles)}: {reason}", first="  - ")
        for reason, titles in by_reason.items()
    ]
    return "\n".join(["Not checked:", *lines]) if lines else ""


def _coverage_text(machine: MachineHealth) -> str:
    passed = ", ".join(TITLES[rule] for rule in machine.passed)
    passed = passed and paragraph(f"{passed}.", first="Passed: ", rest="  ")
    return "\n".join(filter(None, [passed, not_checked_text(machine.not_checked)]))


def _gpus(indices: Sequence[int]) -> str:
    return f"{plural(len(indices), 'GPU')} {number_range(indices)}"


def number_range(numbers: Sequence[int]) -> str:
    if len(numbers) > 2 and list(numbers) == list(range(numbers[0], numbers[-1] + 1)):
        return f"{numbers[0]}-{numbers[-1]}"
    return ", ".join(map(str, numbers))
