"""Findings as text, for every command that shows them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpufacts._core.findings import HealthFinding, UncheckedRule
from gpufacts._machine.result import Machine
from gpufacts._render.text import paragraph, plural, some_of

_INDENT = " " * len("Warning: ")


def findings_text(findings: Iterable[HealthFinding]) -> str:
    """Each finding and its remedy. GPUs that have the same finding share a line."""
    groups = group_by_cause(findings)
    remedies = [shared_remedy(group) for group in groups]
    lines = []
    for group, remedy, following in zip(groups, remedies, [*remedies[1:], None], strict=False):
        first = group[0]
        indices = [finding.gpu_index for finding in group if finding.gpu_index is not None]
        text = f"Each of {gpu_list(indices)}: {first.cause}" if len(indices) > 1 else str(first)
        lines.append(paragraph(f"{text}.", first=f"{first.severity.title()}:".ljust(len(_INDENT))))
        if remedy and remedy != following:
            lines.append(paragraph(remedy, first=_INDENT))
    return "\n".join(lines)


def group_by_cause(findings: Iterable[HealthFinding]) -> list[list[HealthFinding]]:
    groups: dict[object, list[HealthFinding]] = {}
    for finding in findings:
        # A line lists GPUs by index, so a GPU with only an address gets a line of its own.
        is_indexed = finding.gpu_index is not None
        key = (finding.severity, finding.cause, is_indexed or finding.pci_address)
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def shared_remedy(group: Sequence[HealthFinding]) -> str:
    """A command names one GPU, so the first GPU's stands as the example."""
    remedy = group[0].remedy
    is_common = all(finding.remedy == remedy for finding in group)
    return remedy if is_common else f"{remedy} Do the same for the other GPUs."


def numbered_as_listed(machine: Machine, findings: Iterable[HealthFinding]) -> list[HealthFinding]:
    """Number the GPUs as `list` and CUDA do, which can differ from nvidia-smi's order."""
    positions: dict[int | None, int] = {}
    for position, gpu in enumerate(machine.gpus):
        if "nvml_index" in gpu.attributes:
            positions[gpu.attributes["nvml_index"]] = position
    return [replace(one, gpu_index=positions.get(one.gpu_index, one.gpu_index)) for one in findings]


def not_checked_line(rules: Iterable[UncheckedRule], how: str) -> str:
    """Fold the checks that could not be made into one sentence. `how` is the way to the rest."""
    # The kernel log comes last among the rules, and is the one that users can most easily add.
    titles = [rule.title for rule in sorted(rules, key=lambda rule: rule.rule != "xid")]
    if not titles:
        return ""
    return paragraph(f"Not checked: {some_of(titles, most=1)}; {how} says why.", rest="  ")


def gpu_list(indices: Sequence[int]) -> str:
    return f"{plural(len(indices), 'GPU')} {number_range(indices)}"


def number_range(numbers: Sequence[int]) -> str:
    if len(numbers) > 2 and list(numbers) == list(range(numbers[0], numbers[-1] + 1)):
        return f"{numbers[0]}-{numbers[-1]}"
    return ", ".join(map(str, numbers))
