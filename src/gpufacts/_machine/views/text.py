"""A machine and its findings as text, for every command that shows them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpufacts._core.findings import Finding, UncheckedRule
from gpufacts._core.gpu import Gpu
from gpufacts._machine.problems import Problem
from gpufacts._machine.result import Machine
from gpufacts._render.table import Column, Table
from gpufacts._render.text import UNKNOWN, number_ranges, paragraph, plural, sections, some_of

_INDENT = " " * len("Warning: ")


def findings_text(findings: Iterable[Finding]) -> str:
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


def group_by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        # A line lists GPUs by index, so a GPU with only an address gets a line of its own.
        is_indexed = finding.gpu_index is not None
        key = (finding.severity, finding.cause, is_indexed or finding.pci_address)
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def shared_remedy(group: Sequence[Finding]) -> str:
    """A command names one GPU, so the first GPU's stands as the example."""
    remedy = group[0].remedy
    is_common = all(finding.remedy == remedy for finding in group)
    return remedy if is_common else f"{remedy} Do the same for the other GPUs."


def numbered_as_listed(machine: Machine, findings: Iterable[Finding]) -> list[Finding]:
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
    return f"{plural(len(indices), 'GPU')} {number_ranges(indices)}"


def machine_text(machine: Machine) -> str:
    parts = [_gpu_table(machine), _unusable_text(machine)] if machine.gpus else []
    findings = numbered_as_listed(machine, machine.findings)
    return sections([*parts, problems_text(machine.problems), findings_text(findings)])


def problems_text(problems: Iterable[Problem]) -> str:
    return "\n\n".join(
        f"{paragraph(problem.message)}\n{paragraph(problem.remedy, first='  ')}".rstrip()
        for problem in problems
    )


def _gpu_table(machine: Machine) -> str:
    unusable = _unusable_positions(machine)
    gpus = machine.gpus
    columns: list[Column[int]] = [
        Column("GPU", int, lambda at: f"({at})" if at in unusable else str(at)),
        Column("Name", lambda at: gpus[at].name, wraps=True),
        Column("Target", lambda at: getattr(gpus[at].compute_capability, "sm", None)),
        Column(
            "Free / total GiB", lambda at: gpus[at].memory_gib, text=lambda at: _memory(gpus[at])
        ),
    ]
    text = Table(columns, range(len(gpus))).text()
    versions = [f"Driver {machine.driver_version}"] if machine.driver_version else []
    if machine.cuda_driver_version:
        versions.append("CUDA up to {}.{}".format(*machine.cuda_driver_version))
    return f"{text}\n\n{paragraph(', '.join(versions))}" if versions else text


def _memory(gpu: Gpu) -> str:
    free = UNKNOWN if gpu.memory_free_bytes is None else f"{gpu.memory_free_bytes / 2**30:.1f}"
    total = UNKNOWN if gpu.memory_gib is None else f"{gpu.memory_gib:.1f}"
    return f"{free} / {total}"


def _unusable_positions(machine: Machine) -> list[int]:
    """The positions of GPUs that CUDA cannot use. nvidia-smi's output does not tell."""
    if "cuda" not in machine.raw and not machine.devices:
        return []
    return [position for position, gpu in enumerate(machine.gpus) if gpu.index is None]


def _unusable_text(machine: Machine) -> str:
    by_reason: dict[str, list[int]] = {}
    for position in _unusable_positions(machine):
        by_reason.setdefault(machine.gpus[position].explain("index").detail, []).append(position)
    lines = [
        paragraph(f"({number_ranges(at)}) Not a CUDA device: {why}.")
        for why, at in by_reason.items()
    ]
    return "\n".join(lines)
