"""A machine as one line per GPU, and what is wrong with it."""

from collections.abc import Iterable

from gpufacts._core.gpu import Gpu
from gpufacts._machine.problems import Problem
from gpufacts._machine.result import Machine
from gpufacts._machine.views.findings import findings_text, number_range, numbered_as_listed
from gpufacts._render.text import UNKNOWN, paragraph, sections, table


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
    rows = [
        (
            f"({position})" if position in unusable else position,
            gpu.name,
            gpu.compute_capability.sm if gpu.compute_capability else UNKNOWN,
            _memory(gpu),
        )
        for position, gpu in enumerate(machine.gpus)
    ]
    text = table(("GPU", "Name", "Target", "Free / total GiB"), rows, right=(0, 3), wrap=(1,))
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
        paragraph(f"({number_range(at)}) Not a CUDA device: {why}.")
        for why, at in by_reason.items()
    ]
    return "\n".join(lines)
