"""A fleet as text. Machines with the same findings share their lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from gpufacts._core.estimate import between
from gpufacts._core.findings import Finding
from gpufacts._health.fleet.machines import TOTALLED_PRECISIONS, gpu_label
from gpufacts._health.fleet.result import Fleet, FleetGroup, FleetTotal
from gpufacts._health.views.text import ignored_line
from gpufacts._machine.views.text import group_by_cause, not_checked_line, shared_remedy
from gpufacts._render.table import Column, Table
from gpufacts._render.text import format_estimate, number, paragraph, plural, pluralize, sections

# More names than this are written as Slurm's ranges.
_MOST_NAMES_SPELLED = 12
_MOST_MEASUREMENTS_SHOWN = 3
_MOST_NOT_CHECKED_LINES = 3
_HEADLINE_PRECISIONS = ("fp64", "fp32", "bf16", "fp8")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)")


class FleetLine(NamedTuple):
    """What is said of a machine, or of some of its GPUs."""

    text: str
    is_fault: bool = False


def fleet_text(fleet: Fleet, details: bool = False) -> str:
    lines = lines_by_machine(fleet.findings)
    faulty = {fault.machine for fault in fleet.faults}
    blocks = [
        paragraph(verdict(fleet)),
        *_titled("Faults", _shared_lines({name: lines[name] for name in lines if name in faulty})),
        *_titled("Unreadable", (_indented(file.reason) for file in fleet.unreadable)),
        *_titled("Slow groups", (_slow_group(group) for group in fleet.groups if group.slow)),
        *_titled(
            "Standing out",
            _shared_lines({n: lines[n] for n in lines if n not in faulty}),
        ),
        *_titled("Warnings", _shared_lines(lines_by_machine(fleet.warnings))),
        *_titled("Changes", _changes(fleet)),
        _groups(fleet),
        *_titled("Not checked", _not_checked_in_full(fleet) if details else ()),
    ]
    last = [
        "" if details else not_checked_line(fleet.not_checked, "--details"),
        ignored_line(fleet.ignored),
        *(_totals_and_targets(fleet) if details else ()),
        *(paragraph(note, first="Note: ") for note in fleet.notes),
    ]
    return sections([*blocks, "\n".join(filter(None, last))])


def verdict(fleet: Fleet) -> str:
    parts = []
    if odd := len(fleet.outliers):
        faulty = len({fault.machine for fault in fleet.faults})
        with_faults = f", {faulty:,} with a fault" if faulty else ""
        verb = "stands out" if odd == 1 else "stand out"
        parts.append(f"{pluralize(odd, 'machine')} {verb}{with_faults}")
    if slow := sum(bool(group.slow) for group in fleet.groups):
        parts.append(f"{pluralize(slow, 'group')} {'is' if slow == 1 else 'are'} slow")
    parts = parts or ["none stands out"]
    unchecked = {machine.name for machine in fleet.machines if not machine.is_checked}
    if unchecked := unchecked.difference(fleet.outliers):
        parts.append(f"the health of {pluralize(len(unchecked), 'machine')} was not checked")
    if fleet.unreadable:
        parts.append(f"{pluralize(len(fleet.unreadable), 'file')} could not be read")
    gpus = ("at most " if fleet.repeated_gpus else "") + pluralize(fleet.gpu_count, "GPU")
    return f"{pluralize(len(fleet.machines), 'machine')}, {gpus}: {'; '.join(parts)}."


def total_lines(fleet: Fleet, precisions: Sequence[str] = TOTALLED_PRECISIONS) -> dict[str, str]:
    """Labels and texts of the totals."""
    if not fleet.gpu_count:
        return {}
    totals = fleet.totals
    memory = _total(fleet, totals["memory_gib"], 1024, ("GiB", "TiB", "PiB"))
    bandwidth = _total(fleet, totals["memory_bandwidth_gbs"], 1000, ("GB/s", "TB/s", "PB/s"))
    shown = [name for name in precisions if totals[name].value != 0]
    peaks = [_peak_total(fleet, precision) for precision in shown]
    pairs = (", ".join(peaks[at : at + 2]) for at in range(0, len(peaks), 2))
    lines = {"Memory": f"{memory}; bandwidth {bandwidth}", "Dense peak": ",\n".join(pairs)}
    keys = ("memory_gib", "memory_bandwidth_gbs", *shown)
    if unknown := max(totals[key].unknown_gpus for key in keys):
        lines["Unknown"] = (
            f"Some of these figures are unknown for {pluralize(unknown, 'GPU')}; "
            "`gpufacts info FILE` says why."
        )
    return lines


def lines_by_machine(findings: Iterable[Finding]) -> dict[str, list[FleetLine]]:
    """What to say of each machine that has findings. They must come machine by machine."""
    return {
        str(machine): _by_gpu(_abridged(list(of_machine)))
        for machine, of_machine in groupby(findings, lambda finding: finding.machine)
    }


def not_checked_lines(fleet: Fleet) -> list[str]:
    """A line for each set of machines on which the same checks could not be made."""
    titles: dict[tuple[str, ...], list[str]] = {}
    for entry in fleet.not_checked:
        titles.setdefault(entry.machines, []).append(entry.title)
    everywhere = len(fleet.machines)
    sets = sorted(titles.items(), key=lambda item: -len(item[0]))
    lines = [
        f"On {'every machine' if len(names) == everywhere > 1 else host_list(names)}: "
        + ", ".join(checks)
        for names, checks in sets
    ]
    if len(lines) > _MOST_NOT_CHECKED_LINES:
        rest = [title for _, checks in sets[1:] for title in checks]
        lines[1:] = [f"On some machines (--json and --csv name them): {', '.join(rest)}"]
    return lines


def remarks(fleet: Fleet) -> list[str]:
    """What a table of GPUs has no place for, other than the notes."""
    return [
        *(file.reason for file in fleet.unreadable),
        *(f"Not checked. {line}." for line in not_checked_lines(fleet)),
        *([f"Ignored: {', '.join(fleet.ignored)}."] if fleet.ignored else []),
    ]


def change_lines(fleet: Fleet) -> dict[str, list[FleetLine]]:
    lines = {}
    for history in fleet.histories:
        changes = (
            (change.gpu.label if change.gpu else None, FleetLine(f"{change.label} {change.text}"))
            for change in history.changes
        )
        lines[history.machine] = _by_gpu(changes) or [FleetLine("nothing changed")]
    return lines


def host_list(names: Sequence[str]) -> str:
    """node[001-040,057], as Slurm writes it, where the names are many."""
    if len(names) <= _MOST_NAMES_SPELLED:
        return ", ".join(names)
    numbers: dict[tuple[str, str, bool], list[str]] = {}
    for name in names:
        match = _NUMBERED.fullmatch(name)
        prefix, digits, suffix = match.groups() if match else (name, "", "")
        # "node" does not belong with node1 and node2.
        numbers.setdefault((prefix, suffix, bool(digits)), []).append(digits)
    return ", ".join(
        f"{prefix}[{_ranges(labels)}]{suffix}" if len(labels) > 1 else prefix + labels[0] + suffix
        for (prefix, suffix, _), labels in numbers.items()
    )


def _ranges(labels: Iterable[str]) -> str:
    runs: list[list[str]] = []
    for label in labels:
        last = runs[-1][-1] if runs else ""
        if last.isdecimal() and label == f"{int(last) + 1:0{len(last)}}":
            runs[-1][1:] = [label]
        else:
            runs.append([label])
    return ",".join("-".join(run) for run in runs)


def _abridged(findings: Sequence[Finding]) -> Iterator[tuple[str | None, FleetLine]]:
    """Faults come first. A throttled GPU fails most tests, of which a few are shown."""
    for group in group_by_cause(finding for finding in findings if finding.severity == "fault"):
        line = FleetLine(f"FAULT: {group[0].cause}. {shared_remedy(group)}".rstrip(), is_fault=True)
        yield from ((gpu_label(finding), line) for finding in group)
    tests_by_gpu: dict[str | None, list[tuple[str, str]]] = {}
    for finding in findings:
        if finding.rule == "measurement":
            test = str(finding.subject), finding.cause
            tests_by_gpu.setdefault(gpu_label(finding), []).append(test)
        elif finding.severity != "fault":
            yield gpu_label(finding), FleetLine(finding.cause)
    for label, tests in tests_by_gpu.items():
        yield from ((label, line) for line in _first_tests(tests))


def _first_tests(messages: Sequence[tuple[str, str]]) -> list[FleetLine]:
    """Takes each test's name and message. Of many tests, the later ones are only named."""
    lines = [FleetLine(message) for _, message in messages]
    if len(lines) > _MOST_MEASUREMENTS_SHOWN + 1:
        names = (name for name, _ in messages[_MOST_MEASUREMENTS_SHOWN:])
        lines[_MOST_MEASUREMENTS_SHOWN:] = [FleetLine(f"also {', '.join(names)}")]
    return lines


def _by_gpu(lines: Iterable[tuple[str | None, FleetLine]]) -> list[FleetLine]:
    """One line for a remark that holds for several GPUs."""
    labels: dict[FleetLine, list[str]] = {}
    for gpu, line in lines:
        labels.setdefault(line, []).extend([gpu] if gpu else [])
    return [
        line._replace(text=f"{plural(len(gpus), 'GPU')} {_ranges(gpus)}: {line.text}")
        if gpus
        else line
        for line, gpus in labels.items()
    ]


def _shared_lines(by_machine: dict[str, list[FleetLine]]) -> Iterator[str]:
    machines: dict[tuple[FleetLine, ...], list[str]] = {}
    for machine, lines in by_machine.items():
        machines.setdefault(tuple(lines), []).append(machine)
    for shared, names in machines.items():
        count = f" ({len(names):,} machines)" if len(names) > _MOST_NAMES_SPELLED else ""
        yield _item(host_list(names) + count, shared)


def _item(heading: str, lines: Iterable[FleetLine]) -> str:
    texts = (paragraph(line.text, first="    ", rest="      ") for line in lines)
    return "\n".join((paragraph(heading, first="  "), *texts))


def _indented(text: str) -> str:
    return paragraph(text, first="  ", rest="    ")


def _titled(title: str, items: Iterable[str]) -> list[str]:
    body = "\n".join(items)
    return [f"{title}\n{body}"] if body else []


def _slow_group(group: FleetGroup) -> str:
    messages = [
        (figures._test.name, figures.slow) for figures in group.distributions if figures.slow
    ]
    names = host_list([machine.name for machine in group.machines])
    return _item(f"{group.name}: {names}", _first_tests(messages))


def _changes(fleet: Fleet) -> Iterable[str]:
    lines = change_lines(fleet)
    if len(fleet.histories) > 1:
        return _shared_lines(lines)
    return [
        _item(
            f"{history.machine}, from {history.before_file} to {history.after_file}",
            lines[history.machine],
        )
        for history in fleet.histories
    ]


def _groups(fleet: Fleet) -> str:
    odd = set(fleet.outliers)
    count = "{:,}".format
    columns: list[Column[FleetGroup]] = [
        Column("Group", _group_label, wraps=True),
        Column("Machines", lambda group: len(group.machines), count),
        Column("Outliers", lambda group: sum(one.name in odd for one in group.machines), count),
        Column("Driver", lambda group: next(iter(group.drivers), None)),
        Column("Measured", lambda group: "yes" if group.distributions else "no"),
    ]
    return Table(columns, fleet.groups).text()


def _group_label(group: FleetGroup) -> str:
    # A machine with no peers is compared with nothing, so the reader should see which it is.
    return group.name + (f" ({group.machines[0].name})" if len(group.machines) == 1 else "")


def _not_checked_in_full(fleet: Fleet) -> Iterator[str]:
    everywhere = len(fleet.machines)
    lines: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for rule in sorted(fleet.not_checked, key=lambda rule: -len(rule.machines)):
        lines.setdefault(rule.machines, {}).setdefault(rule.reason, []).append(rule.title)
    for names, by_reason in lines.items():
        yield _item(
            "Every machine" if len(names) == everywhere > 1 else host_list(names),
            (FleetLine(f"{', '.join(titles)}: {reason}") for reason, titles in by_reason.items()),
        )


def _totals_and_targets(fleet: Fleet) -> Iterator[str]:
    rows = []
    for label, text in total_lines(fleet, _HEADLINE_PRECISIONS).items():
        first, *rest = text.split("\n")
        rows += [(label, first), *(("", line) for line in rest)]
    if fleet.targets:
        rows.append(("Targets", f"{fleet.targets.nvcc} (CUDA {fleet.targets.cuda})"))
        rows += (("", note) for note in fleet.targets.notes)
    elif fleet.no_targets_reason:
        rows.append(("Targets", fleet.no_targets_reason))
    return (paragraph(text, first=label.ljust(12)) for label, text in rows)


def _peak_total(fleet: Fleet, precision: str) -> str:
    unit = "OP/s" if precision == "int8" else "FLOP/s"
    units = [prefix + unit for prefix in "TPE"]
    return f"{precision.upper()} {_total(fleet, fleet.totals[precision], 1000, units)}"


def _total(fleet: Fleet, total: FleetTotal, step: int, units: Sequence[str]) -> str:
    # GPUs that two machines list may have been counted twice.
    estimate = between(None if fleet.repeated_gpus else total.known_sum, total.value)
    if estimate is None or (total.unknown_gpus and not total.known_sum):
        return "unknown"
    power = max(p for p in range(len(units)) if p == 0 or total.known_sum >= step**p)
    return format_estimate(
        estimate, lambda value: f"{number(value / step**power)} {units[power]}", words=True
    )
