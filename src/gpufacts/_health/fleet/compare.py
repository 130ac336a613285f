"""Builds a Fleet from the machines that were read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from gpufacts._core.errors import GpuFactsError
from gpufacts._health.fleet.changes import find_changes, latest_state
from gpufacts._health.fleet.differences import find_differences, tally_settings
from gpufacts._health.fleet.grouping import group_machines
from gpufacts._health.fleet.health import find_not_checked, health_findings, problem_findings
from gpufacts._health.fleet.identity import (
    files_by_machine,
    repeated_uuids,
    sharing_gpus,
    sharing_hostnames,
)
from gpufacts._health.fleet.machines import CAPACITIES, PARTIAL_FILE, FleetGpu, FleetMachine
from gpufacts._health.fleet.result import (
    Fleet,
    FleetFinding,
    FleetGroup,
    FleetTotal,
    MachineHistory,
    UnreadableFile,
)
from gpufacts._health.fleet.speeds import find_distributions, find_slow_gpus
from gpufacts._render.text import some_of
from gpufacts._targets.api import targets
from gpufacts._targets.result import Targets
from gpufacts._targets.toolkits import CudaVersion


def compare(
    files: Sequence[FleetMachine], unreadable: Sequence[UnreadableFile], cuda: CudaVersion | None
) -> Fleet:
    by_machine = files_by_machine(_with_driver_names(files))
    machines = list(map(latest_state, by_machine))
    histories = [find_changes(*series[-2:]) for series in by_machine if len(series) > 1]
    gpus = [gpu for machine in machines for gpu in machine.gpus]

    groups, findings = [], list(problem_findings(machines))
    for build, members in group_machines(machines).items():
        group, group_findings = _compare_group(dict(build), members)
        groups.append(group)
        findings += group_findings
    findings += _changes_for_the_worse(histories, findings)
    findings += health_findings(machines, "fault")
    order = {machine.name: position for position, machine in enumerate(machines)}

    notes = list(_notes(machines, unused_files=len(files) - len(machines) - len(histories)))
    try:
        compiler_targets = _compiler_targets(machines, gpus, cuda)
    except GpuFactsError as error:
        compiler_targets = None
        notes.append(f"No compiler targets. {error}")
    return Fleet(
        groups=tuple(groups),
        findings=tuple(sorted(findings, key=lambda finding: order[finding.machine])),
        warnings=tuple(health_findings(machines, "warning")),
        not_checked=find_not_checked(groups),
        histories=(*histories, *_board_swaps(machines)),
        gpu_count=len(gpus),
        repeated_gpus=repeated_uuids(machines),
        totals={key: _total(gpus, key) for key in CAPACITIES},
        targets=compiler_targets,
        files=tuple(dict.fromkeys(file.file for file in files)),
        unreadable=tuple(unreadable),
        notes=tuple(notes),
    )


def _compare_group(
    models: dict[str, int], machines: Sequence[FleetMachine]
) -> tuple[FleetGroup, list[FleetFinding]]:
    differences = list(find_differences(models, machines))
    distributions = find_distributions(machines)
    group = FleetGroup(
        models=models,
        machines=tuple(machines),
        settings=tuple(tally_settings(machines, differences)),
        distributions=tuple(distributions.values()),
    )
    return group, [*differences, *find_slow_gpus(machines, distributions)]


def _board_swaps(machines: Sequence[FleetMachine]) -> Iterator[MachineHistory]:
    """Swapping a whole GPU board leaves two files with one host name and no GPU in common."""
    for same_name in sharing_hostnames(machines):
        if len(same_name) == 2:
            yield find_changes(*sorted(same_name, key=lambda machine: machine.observed_at or ""))


def _with_driver_names(machines: Sequence[FleetMachine]) -> list[FleetMachine]:
    """A GPU that only the PCI bus saw takes the name that drivers elsewhere give its ID."""
    gpus = (gpu for machine in machines for gpu in machine.gpus)
    names = {gpu.pci_id: gpu.model for gpu in gpus if gpu.is_seen_by_driver and gpu.pci_id}

    def renamed(gpu: FleetGpu) -> FleetGpu:
        if gpu.is_seen_by_driver or gpu.pci_id not in names:
            return gpu
        return replace(gpu, model=names[gpu.pci_id])

    return [replace(machine, gpus=tuple(map(renamed, machine.gpus))) for machine in machines]


def _changes_for_the_worse(
    histories: Sequence[MachineHistory], known: Sequence[FleetFinding]
) -> list[FleetFinding]:
    """A change is left out if the comparison with peers has found it already."""
    reported = {(finding.place, finding.subject or finding.kind) for finding in known}
    findings = (
        FleetFinding(
            machine=history.machine,
            gpu=change.gpu,
            kind="change",
            subject=change.kind,
            value=change.after,
            expected=change.before,
            message=f"worse than before: {change.label} {change.text}",
        )
        for history in histories
        for change in history.changes
        if change.worse
    )
    return [finding for finding in findings if (finding.place, finding.subject) not in reported]


def _total(gpus: Sequence[FleetGpu], key: str) -> FleetTotal:
    known = [value for gpu in gpus if (value := gpu.capacities[key]) is not None]
    return FleetTotal(known_sum=math.fsum(known), unknown_gpus=len(gpus) - len(known))


def _compiler_targets(
    machines: Sequence[FleetMachine], gpus: Sequence[FleetGpu], cuda: CudaVersion | None
) -> Targets | None:
    if unknown := sorted({gpu.model for gpu in gpus if not gpu.compute_capability}):
        raise GpuFactsError(f"The compute capability of {', '.join(unknown)} is unknown.")
    wanted = sorted({gpu.compute_capability.sm for gpu in gpus if gpu.compute_capability})
    if not wanted:
        return None
    versions = [machine.cuda_driver_version for machine in machines if machine.cuda_driver_version]
    if cuda is None and versions:
        # The oldest driver's CUDA may not build for the newest GPU.
        with suppress(GpuFactsError):
            return targets(wanted, cuda=min(versions))
    return targets(wanted, cuda=cuda)


def _notes(machines: Sequence[FleetMachine], unused_files: int) -> Iterator[str]:
    if unused_files:
        yield f"Changes are between each machine's last two files. Older files: {unused_files:,}."
    same_name = [machine for namesakes in sharing_hostnames(machines) for machine in namesakes]
    if apart := same_name or sharing_gpus(machines):
        yield (
            f"{len(apart):,} machines, such as {apart[0].name} and {apart[1].name}, share "
            f"{'a host name' if same_name else 'GPU UUIDs'} with another. Their files may be of "
            "different machines, or of one at different times. They are counted apart. If they "
            "are one machine, give only the newest."
        )
    if unchecked := [machine.file for machine in machines if not machine.is_checked]:
        yield (
            f"{some_of(unchecked, most=1)}: Too few readings to show a sick GPU. Collect again "
            "with `gpufacts snapshot`, `gpufacts measure` or `nvidia-smi -q -x`."
        )
    files_by_gap: dict[str, list[str]] = {}
    for machine in machines:
        for problem in machine.problems:
            if problem.kind == PARTIAL_FILE:
                files_by_gap.setdefault(problem.message, []).append(machine.file)
    for gap, files in files_by_gap.items():
        yield f"{some_of(files, most=1)}: {gap}"
