"""What changed between two files of one machine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpufacts._health.fleet.machines import FleetGpu, FleetMachine
from gpufacts._health.fleet.result import MachineChange, MachineHistory
from gpufacts._health.fleet.settings import DRIVER, MODEL, SETTINGS


def find_changes(before: FleetMachine, after: FleetMachine) -> MachineHistory:
    changes = list(_machine_changes(before, after))
    for old, new in _pair_gpus(before.gpus, after.gpus):
        if old and new:
            changes += _gpu_changes(old, new)
        elif gpu := old or new:
            changes.append(
                MachineChange(
                    gpu=gpu,
                    kind="gpu",
                    label=gpu.model,
                    before=old and old.model,
                    after=new and new.model,
                    text="added" if new else "is gone",
                    worse=len(after.gpus) < len(before.gpus) and not new,
                )
            )
    return MachineHistory(
        machine=after.name, before_file=before.file, after_file=after.file, changes=tuple(changes)
    )


def latest_state(files: Sequence[FleetMachine]) -> FleetMachine:
    """The newest file. A plain snapshot keeps what was last measured on a GPU that is unchanged."""
    newest = files[-1]
    measured = next(filter(_has_test_results, reversed(files)), newest)
    if measured is newest or measured.driver_version != newest.driver_version:
        return newest
    gpus = (
        replace(new, _figures=old._figures) if old and not any(_gpu_changes(old, new)) else new
        for old, new in _pair_gpus(measured.gpus, newest.gpus)
        if new
    )
    return replace(newest, gpus=tuple(gpus))


def _has_test_results(file: FleetMachine) -> bool:
    return any(gpu._figures.values or gpu._figures.failures for gpu in file.gpus)


def _pair_gpus(
    before: Sequence[FleetGpu], after: Sequence[FleetGpu]
) -> list[tuple[FleetGpu | None, FleetGpu | None]]:
    """By UUID, then by slot. An index moves when a GPU is lost, so it is the last resort."""
    partners: dict[int, FleetGpu] = {}
    unpaired = dict(enumerate(before))
    keys = ["uuid", "pci_address"]
    if not any(all(getattr(gpu, key) for gpu in (*before, *after)) for key in keys):
        keys.append("index")
    for key in keys:
        waiting = {getattr(gpu, key): at for at, gpu in unpaired.items()}
        waiting.pop(None, None)
        for position, gpu in enumerate(after):
            if position not in partners and getattr(gpu, key) in waiting:
                partners[position] = unpaired.pop(waiting.pop(getattr(gpu, key)))
    return [
        *((partners.get(position), gpu) for position, gpu in enumerate(after)),
        *((gpu, None) for gpu in unpaired.values()),
    ]


def _changed(
    kind: str, label: str, before: object, after: object, gpu: FleetGpu | None = None
) -> Iterator[MachineChange]:
    """The change, if both values are known and they differ."""
    if before and after and before != after:
        old, new = str(before), str(after)
        yield MachineChange(
            gpu=gpu, kind=kind, label=label, before=old, after=new, text=f"{old} -> {new}"
        )


def _machine_changes(old: FleetMachine, new: FleetMachine) -> Iterator[MachineChange]:
    yield from _changed(DRIVER.key, DRIVER.label, old.driver_version, new.driver_version)
    yield from _changed(
        "cuda_driver_version", "CUDA driver", old.cuda_driver_version, new.cuda_driver_version
    )
    yield from _came_and_went("problem", _problems(old), _problems(new))
    # A fault has not come or gone if only one of the two files could show it.
    unchecked = {rule.rule for rule in (*old.health.not_checked, *new.health.not_checked)}
    yield from _came_and_went("fault", _faults(old, unchecked), _faults(new, unchecked))


def _problems(machine: FleetMachine) -> dict[str, str]:
    return {problem.kind: problem.message for problem in machine.problems}


def _faults(machine: FleetMachine, unchecked: set[str]) -> dict[str, str]:
    return {
        f"{finding.rule} {finding.pci_address or finding.gpu_index}": str(finding)
        for finding in machine.health.faults
        if finding.rule not in unchecked and finding.rule not in _problems(machine)
    }


def _came_and_went(
    kind: str, had: Mapping[str, str], has: Mapping[str, str]
) -> Iterator[MachineChange]:
    for key in sorted(had.keys() ^ has.keys()):
        yield MachineChange(
            kind=kind,
            label=f"new {kind}:" if key in has else "mended:",
            before=had.get(key),
            after=has.get(key),
            text=has.get(key) or had[key],
        )


def _gpu_changes(old: FleetGpu, new: FleetGpu) -> Iterator[MachineChange]:
    yield from _changed(MODEL.key, MODEL.label, old.model, new.model, new)
    yield from _changed("uuid", "replaced:", old.uuid, new.uuid, new)
    yield from _changed("pci_address", "PCI address", old.pci_address, new.pci_address, new)
    if old.model == new.model:
        yield from _setting_changes(old, new)
        yield from _speed_changes(old, new)


def _setting_changes(old: FleetGpu, new: FleetGpu) -> Iterator[MachineChange]:
    changed = set()
    for rule in SETTINGS:
        before, after = old.settings.get(rule.key), new.settings.get(rule.key)
        if before is None or after is None or rule.show(before) == rule.show(after):
            continue
        changed.add(rule.key)
        if not changed.intersection(rule.follows):
            yield MachineChange(
                gpu=new,
                kind=rule.key,
                label=rule.label,
                before=before,
                after=after,
                text=f"{rule.show(before)} -> {rule.show(after)}",
                worse=rule.more_is_better and after < before and not rule.same(before, after),
            )


def _speed_changes(old: FleetGpu, new: FleetGpu) -> Iterator[MachineChange]:
    for test, after in new._figures.values.items():
        before = old._figures.values.get(test)
        if before and abs(after / before - 1) > test.margin / 2:
            yield MachineChange(
                gpu=new,
                kind=test.key,
                label=test.name,
                before=before,
                after=after,
                text=f"{test.show(before)} -> {test.show(after)} ({after / before - 1:+.0%})",
                worse=test.is_worse(after, than=test.threshold(before)),
            )
