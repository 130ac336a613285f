"""The report of `check` as text. The broken machines come first."""

from collections.abc import Iterator, Sequence

from gpufacts._core.findings import MachineHealth, UncheckedRule
from gpufacts._health.assess import TITLES
from gpufacts._health.result import HealthReport
from gpufacts._machine.views.text import findings_text, gpu_list, not_checked_line
from gpufacts._render.text import in_words, paragraph, pluralize, printable, sections


def report_text(report: HealthReport, details: bool = False) -> str:
    machines = report.machines
    parts = [_summary_line(report)]
    is_one = len(machines) == 1 and not report.unreadable
    parts += [findings_text(machines[0].findings)] if is_one else _findings_by_machine(machines)
    if report.unreadable:
        reasons = (paragraph(file.reason, first="  - ") for file in report.unreadable)
        parts.append("\n".join(["Not read:", *reasons]))
    lines = []
    if details and not is_one:
        parts += _under_names([(machine, _coverage_text(machine)) for machine in machines])
    elif details:
        lines.append(_coverage_text(machines[0]))
    else:
        missed = [rule for machine in machines for rule in machine.not_checked]
        lines.append(_passed_text(machines[0]) if is_one else _tally(machines))
        lines.append(not_checked_line(missed, "--details"))
    lines.append(ignored_line(report.ignored))
    return sections([*parts, "\n".join(filter(None, lines))])


def _summary_line(report: HealthReport) -> str:
    """It is never wrapped, since scripts take it with `head -n 1`."""
    several = len(report.machines) > 1
    if faults := report.faults:
        where = f"{faults[0].machine}: " if several else ""
        more = f" (1 of {len(faults):,} faults)" if len(faults) > 1 else ""
        return printable(f"{where}{faults[0]}{more}")
    gpus = sum(machine.gpu_count for machine in report.machines)
    what = pluralize(gpus, "GPU") if gpus else "the kernel log"
    what += f" of {len(report.machines):,} machines" if several else ""
    warnings = f", with {pluralize(len(report.findings), 'warning')}" if report.findings else ""
    if report.unreadable:
        unread = pluralize(len(report.unreadable), "file")
        return f"{unread} could not be read; the rest shows no fault in {what}{warnings}."
    if not any(machine.passed for machine in report.machines) and not report.findings:
        return f"Nothing could be checked on {what}." if gpus else "Nothing was checked."
    missed = len({rule.rule for machine in report.machines for rule in machine.not_checked})
    caveat = f"; {pluralize(missed, 'check')} could not be made" if missed else ""
    return f"No fault found in {what}{warnings}{caveat}."


def ignored_line(rules: Sequence[str]) -> str:
    return paragraph(f"Ignored: {in_words(rules)}.", rest="  ") if rules else ""


def _findings_by_machine(machines: Sequence[MachineHealth]) -> Iterator[str]:
    flagged = sorted((one for one in machines if one.findings), key=lambda one: not one.faults)
    return _under_names([(machine, findings_text(machine.findings)) for machine in flagged])


def _under_names(texts: Sequence[tuple[MachineHealth, str]]) -> Iterator[str]:
    """Machines of which the same is said share one paragraph."""
    names: dict[str, list[str]] = {}
    for machine, text in texts:
        names.setdefault(text, []).append(str(machine.name))
    return (f"{paragraph(', '.join(shared))}\n{text}" for text, shared in names.items())


def _tally(machines: Sequence[MachineHealth]) -> str:
    verdicts = [machine.verdict for machine in machines]
    words = {
        "fault": "with a fault",
        "warning": "with a warning",
        "not checked": "not checked at all",
        "passed": "with no problem found",
    }
    parts = (f"{verdicts.count(key):,} {text}" for key, text in words.items() if key in verdicts)
    return paragraph(f"{pluralize(len(machines), 'machine')}: {', '.join(parts)}.", rest="  ")


def _passed_text(machine: MachineHealth) -> str:
    passed = ", ".join(TITLES[rule] for rule in machine.passed)
    return passed and paragraph(f"{passed}.", first="Passed: ", rest="  ")


def _coverage_text(machine: MachineHealth) -> str:
    return "\n".join(filter(None, [_passed_text(machine), *_reasons(machine.not_checked)]))


def _reasons(rules: Sequence[UncheckedRule]) -> Iterator[str]:
    titles: dict[tuple[str, tuple[int, ...]], list[str]] = {}
    for rule in rules:
        titles.setdefault((rule.reason, rule.gpu_indices), []).append(rule.title)
    if titles:
        yield "Not checked:"
    for (reason, indices), shared in titles.items():
        where = f"on {gpu_list(indices)}, " if indices else ""
        yield paragraph(f"{where}{', '.join(shared)}: {reason}", first="  - ")
