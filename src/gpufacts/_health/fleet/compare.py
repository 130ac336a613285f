"""Groups the machines that were built alike, and compares them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from gpufacts._core.errors import GpuFactsError
from gpufacts._core.files import natural_order
from gpufacts._core.findings import Finding, UncheckedRule
from gpufacts._health.assess import GPU_COUNT_RULE, Policy
from gpufacts._health.fleet.changes import find_changes, latest_state
from gpufacts._health.fleet.differences import (
    find_differences,
    find_distributions,
    find_slow_gpus,
    tally_settings,
)
from gpufacts._health.fleet.machines import (
    CAPACITIES,
    FleetGpu,
    FleetMachine,
    difference,
    gpu_label,
)
from gpufacts._health.fleet.result import Fleet, FleetGroup, FleetTotal, MachineHistory
from gpufacts._health.fleet.settings import DRIVER, MODEL, SETTINGS
from gpufacts._health.history import judge_series
from gpufacts._health.identity import Series
from gpufacts._health.result import UnreadableFile
from gpufacts._render.text import pluralize, some_of
from gpufacts._targets.api import targets
from gpufacts._targets.result import Targets
from gpufacts._targets.toolkits import CudaVersion

# Each GPU model of a machine, and how many of it there are.
Build = tuple[tuple[str, int], ...]

# One machine of another model stands out only beside this many that are alike.
_LEAST_FOR_UNIFORM = 3
# Machines are sold with 1, 2, 3 or 4 GPUs. Above that, an odd number means that one is lost.
_MOST_SOLD_SINGLY = 4

# The rule of every finding that comes from comparing.
DIFFERENCES = (
    GPU_COUNT_RULE,
    "measurement",
    "change",
    *(setting.key for setting in (DRIVER, MODEL, *SETTINGS)),
)


def group_machines(machines: Sequence[FleetMachine]) -> dict[Build, list[FleetMachine]]:
    """Each usual build and its machines, the odd ones included. The largest group is first."""
    builds: dict[Build, list[FleetMachine]] = {}
    for machine in machines:
        builds.setdefault(tuple(sorted(machine.models.items())), []).append(machine)
    in_fleet = Counter(gpu.model for machine in machines for gpu in machine.gpus)
    by_main_model: dict[str | None, list[Build]] = {}

    def largest_first(build: Build) -> tuple[int, int, int, Build]:
        return -_size(build), -len(builds[build]), len(build), build

    for build in sorted(builds, key=largest_first):
        main = max(build, key=lambda item: (item[1], in_fleet[item[0]]))[0] if build else None
        by_main_model.setdefault(main, []).append(build)

    groups: dict[Build, list[FleetMachine]] = {}
    for family in by_main_model.values():
        shares = {build: len(builds[build]) for build in family}
        usual: list[Build] = []
        for build in family:
            fuller = [other for other in usual if _has_lost_gpus(build, other, shares)]
            if not fuller:
                usual.append(build)
            nearest = min(fuller, key=lambda other: _distance(build, other), default=build)
            groups.setdefault(nearest, []).extend(builds[build])
    groups = _with_lone_exception(dict(sorted(groups.items(), key=lambda item: -len(item[1]))))
    for members in groups.values():
        members.sort(key=lambda machine: natural_order(machine.name))
    return groups


def _size(build: Build) -> int:
    return sum(count for _, count in build)


def _shared(build: Build, other: Build) -> int:
    return (Counter(dict(build)) & Counter(dict(other))).total()


def _distance(build: Build, usual: Build) -> tuple[int, int]:
    shared = _shared(build, usual)
    return _size(build) - shared, _size(usual) - shared


def _has_lost_gpus(build: Build, usual: Build, machines: dict[Build, int]) -> bool:
    """Whether `build` looks like `usual` with GPUs lost or swapped, and not like another order."""
    kept, whole = _shared(build, usual), _size(usual)
    if machines[build] > 1:
        # However many machines have seven of eight GPUs, nobody ordered them so.
        return kept > _MOST_SOLD_SINGLY and kept % 2 == 1
    is_the_rule = machines[usual] > sum(machines.values()) / 2
    return kept > whole / 2 or is_the_rule


def _with_lone_exception(
    groups: dict[Build, list[FleetMachine]],
) -> dict[Build, list[FleetMachine]]:
    """In an otherwise uniform fleet, one machine with other GPUs in the same slots stands out."""
    with_gpus = [build for build in groups if build]
    if len(with_gpus) == 2:
        usual, other = with_gpus
        is_lone = len(groups[other]) == 1 and len(groups[usual]) >= _LEAST_FOR_UNIFORM
        if is_lone and _size(other) == _size(usual):
            groups[usual] += groups.pop(other)
    return groups


def compare(
    read: Sequence[Series],
    unreadable: Sequence[UnreadableFile],
    policy: Policy,
    cuda: CudaVersion | None,
) -> Fleet:
    by_machine = _with_driver_names(list(map(_last_of_each_file, read)))
    machines, histories = [], []
    for series, files in zip(read, by_machine, strict=True):
        health = judge_series(series, policy)
        latest = latest_state(files)
        machines.append(replace(latest, name=series.name, hostname=series.hostname, health=health))
        if len(files) > 1:
            histories.append(replace(find_changes(*files[-2:]), machine=series.name))
    gpus = [gpu for machine in machines for gpu in machine.gpus]
    uuids = Counter(uuid for series in read for uuid in series.samples[-1].gpus)

    ignore = {*policy.ignore, *(one.key for one in SETTINGS if one.health_rule in policy.ignore)}
    groups, findings = [], []
    for build, members in group_machines(machines).items():
        group, group_findings = _compare_group(dict(build), members, ignore)
        groups.append(group)
        findings += group_findings
    findings += _changes_for_the_worse(histories, findings, ignore)
    checked = [finding for machine in machines for finding in machine.health.findings]
    findings += (finding for finding in checked if finding.severity == "fault")
    order = {machine.name: position for position, machine in enumerate(machines)}

    namesakes = _sharing_hostnames(machines)
    sharing_gpus = [one.name for one in read if any(uuids[key] > 1 for key in one.samples[-1].gpus)]
    older_files = sum(len(files[:-2]) for files in by_machine)
    try:
        compiler_targets, no_targets_reason = _compiler_targets(machines, gpus, cuda), None
    except GpuFactsError as error:
        compiler_targets, no_targets_reason = None, f"No compiler targets. {error}"
    samples = (sample for series in read for sample in (*series.samples, *series.logs))
    return Fleet(
        groups=tuple(groups),
        findings=tuple(sorted(findings, key=lambda finding: order[str(finding.machine)])),
        warnings=tuple(finding for finding in checked if finding.severity == "warning"),
        not_checked=_not_checked(groups),
        ignored=policy.ignore,
        histories=(*histories, *_board_swaps(namesakes)),
        gpu_count=len(gpus),
        repeated_gpus=uuids.total() - len(uuids),
        totals={key: _total(gpus, key) for key in CAPACITIES},
        targets=compiler_targets,
        no_targets_reason=no_targets_reason,
        files=tuple(dict.fromkeys(sample.file for sample in samples)),
        unreadable=tuple(unreadable),
        notes=tuple(_notes(machines, namesakes, sharing_gpus, older_files)),
    )


def _last_of_each_file(series: Series) -> list[FleetMachine]:
    """Changes are between files, so a file with many samples counts by its last."""
    newest_first: dict[str, FleetMachine] = {}
    for sample in reversed(series.samples):
        newest_first.setdefault(sample.file, sample.description)
    return list(reversed(newest_first.values()))


def _compare_group(
    models: dict[str, int], machines: Sequence[FleetMachine], ignore: set[str]
) -> tuple[FleetGroup, list[Finding]]:
    differences = [one for one in find_differences(models, machines) if one.rule not in ignore]
    # With no distributions, no GPU and no group is slow.
    measured = () if "measurement" in ignore else machines
    distributions = find_distributions(measured)
    group = FleetGroup(
        models=models,
        machines=tuple(machines),
        _settings=tuple(tally_settings(machines, differences)),
        distributions=tuple(distributions.values()),
    )
    return group, [*differences, *find_slow_gpus(measured, distributions)]


def _sharing_hostnames(machines: Sequence[FleetMachine]) -> list[list[FleetMachine]]:
    """Return the machines of each host name that more than one has."""
    by_hostname: dict[str, list[FleetMachine]] = {}
    for machine in machines:
        if machine.hostname and machine.gpus:
            by_hostname.setdefault(machine.hostname, []).append(machine)
    return [same_name for same_name in by_hostname.values() if len(same_name) > 1]


def _board_swaps(namesakes: Sequence[Sequence[FleetMachine]]) -> Iterator[MachineHistory]:
    """Swapping a whole GPU board leaves two files with one host name and no GPU in common."""
    for same_name in namesakes:
        if len(same_name) == 2:
            yield find_changes(*sorted(same_name, key=lambda machine: machine.observed_at or ""))


def _with_driver_names(by_machine: list[list[FleetMachine]]) -> list[list[FleetMachine]]:
    """A GPU that only the PCI bus saw takes the name that drivers elsewhere give its ID."""
    gpus = (gpu for files in by_machine for file in files for gpu in file.gpus)
    names = {gpu.pci_id: gpu.model for gpu in gpus if gpu.is_seen_by_driver and gpu.pci_id}

    def renamed(file: FleetMachine) -> FleetMachine:
        if all(gpu.is_seen_by_driver for gpu in file.gpus):
            return file
        gpus = (
            gpu
            if gpu.is_seen_by_driver or gpu.pci_id not in names
            else replace(gpu, model=names[gpu.pci_id])
            for gpu in file.gpus
        )
        return replace(file, gpus=tuple(gpus))

    return [list(map(renamed, files)) for files in by_machine]


def _changes_for_the_worse(
    histories: Sequence[MachineHistory], known: Sequence[Finding], ignore: set[str]
) -> list[Finding]:
    """A change is left out if the comparison with peers has found it already."""
    reported = {(one.machine, gpu_label(one), one.subject or one.rule) for one in known}
    findings = (
        difference(
            history.machine,
            change.gpu,
            rule="change",
            subject=change.kind,
            value=change.after,
            expected=change.before,
            cause=f"worse than before: {change.label} {change.text}",
        )
        for history in histories
        for change in history.changes
        if change.worse and ignore.isdisjoint(("change", change.kind))
    )
    return [one for one in findings if (one.machine, gpu_label(one), one.subject) not in reported]


def _not_checked(groups: Sequence[FleetGroup]) -> tuple[UncheckedRule, ...]:
    """Return each check that could not be made somewhere, with its reasons and its machines."""
    found: dict[tuple[str, str], tuple[dict[str, None], dict[str, None]]] = {}
    for group in groups:
        for machine in group.machines:
            checks = [] if machine.is_measured else [("speed", "speed", "not measured")]
            if len(group.machines) == 1:
                checks.append(("peers", "differences from other machines", "no peers"))
            checks += [(one.rule, one.title, one.reason) for one in machine.health.not_checked]
            keys = {test.key: None for gpu in machine.gpus for test in gpu._figures.inconclusive}
            checks += [(key, f"{key} (inconclusive)", "neither healthy nor low") for key in keys]
            for rule, title, reason in checks:
                reasons, names = found.setdefault((rule, title), ({}, {}))
                reasons[reason] = names[machine.name] = None
    return tuple(
        UncheckedRule(rule=rule, title=title, reason=", or ".join(reasons), machines=tuple(names))
        for (rule, title), (reasons, names) in found.items()
    )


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


def _notes(
    machines: Sequence[FleetMachine],
    namesakes: Sequence[Sequence[FleetMachine]],
    sharing_gpus: Sequence[str],
    older_files: int,
) -> Iterator[str]:
    if older_files:
        older = pluralize(older_files, "older file")
        yield f"Changes compare each machine's last two files, and leave out {older}."
    same_name = [machine.name for group in namesakes for machine in group]
    if apart := same_name or sharing_gpus:
        yield (
            f"{len(apart):,} machines, such as {apart[0]} and {apart[1]}, share "
            f"{'a host name' if same_name else 'GPU UUIDs'} with another. The files may come from "
            "different machines, or from one machine at different times, so they are counted "
            "separately. If they are one machine, give only the newest file."
        )
    if unchecked := [one.file for one in machines if not (one.is_checked or one.health.faults)]:
        yield (
            f"{some_of(unchecked, most=1)}: Too few readings to detect a faulty GPU. Collect "
            "again with `gpufacts snapshot`, `gpufacts measure` or `nvidia-smi -q -x`."
        )
