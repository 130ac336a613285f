"""Which files describe the same machine. Only host names and GPU UUIDs decide it."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from gpufacts._health.fleet.machines import FleetMachine

Item = TypeVar("Item")
# The files of one machine.
Files = list[FleetMachine]

_DIGITS = re.compile(r"(\d{1,18})")


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts node2 before node10."""
    return [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(name))]


def files_by_machine(files: Sequence[FleetMachine]) -> list[Files]:
    """Each machine's files, oldest first. The last has a name that no other machine has.

    Files that may or may not be of one machine stay apart, so that none of them goes unjudged.
    """
    given_order = {id(file): position for position, file in enumerate(files)}
    named = [series for same_name in _by_hostname(files) for series in _split_clones(same_name)]
    unnamed = [[file] for file in files if not file.hostname]
    machines = []
    # nvidia-smi prints no host name, so only its GPUs tie its output to other files.
    for parts in _connected(named + unnamed, _gpu_keys):
        has_several_hosts = sum(bool(part[0].hostname) for part in parts) > 1
        for series in parts if has_several_hosts else [[file for part in parts for file in part]]:
            machines += _in_time_order(sorted(series, key=lambda file: given_order[id(file)]))
    _name_uniquely(machines)
    return sorted(machines, key=lambda series: natural_order(series[-1].name))


def repeated_uuids(machines: Sequence[FleetMachine]) -> int:
    """How often a GPU is listed again, as by containers on one node, or in a copied file."""
    uuids = [uuid for machine in machines for uuid in machine.uuids]
    return len(uuids) - len(set(uuids))


def sharing_gpus(machines: Sequence[FleetMachine]) -> Files:
    """The machines that have a GPU UUID in common with another."""
    uses = Counter(uuid for machine in machines for uuid in machine.uuids)
    return [machine for machine in machines if any(uses[uuid] > 1 for uuid in machine.uuids)]


def sharing_hostnames(files: Iterable[FleetMachine]) -> list[Files]:
    """The files of each host name that more than one has."""
    return [same_name for same_name in _by_hostname(files) if len(same_name) > 1]


def _by_hostname(files: Iterable[FleetMachine]) -> Iterable[Files]:
    by_hostname: dict[str, Files] = {}
    for file in files:
        if file.hostname:
            by_hostname.setdefault(file.hostname, []).append(file)
    return by_hostname.values()


def _split_clones(same_name: Files) -> list[Files]:
    """Cloned virtual machines share a host name, but no GPU."""
    identified = _connected([file for file in same_name if file.uuids], lambda file: file.uuids)
    if len(identified) < 2:
        return [same_name]
    return identified + [[file] for file in same_name if not file.uuids]


def _gpu_keys(files: Files) -> Iterable[Hashable]:
    """A UUID counts only with the product, since people replace UUIDs in the files they share.

    Either the name or the PCI ID will do: a file may lack the ID, and a driver may rename a GPU.
    """
    uuids = set().union(*(file.uuids for file in files))
    gpus = [gpu for file in files for gpu in file.gpus if gpu.uuid in uuids]
    return {(gpu.uuid, product) for gpu in gpus for product in (gpu.model, gpu.pci_id) if product}


def _in_time_order(files: Files) -> list[Files]:
    """One machine's history or, where the newest file cannot be told, a machine for each file."""
    times = [file.observed_at for file in files]
    # Where a host name ties the files together, a copy of an older one does no harm.
    are_named_and_dated = all(file.hostname and file.observed_at for file in files)
    has_newest = are_named_and_dated and times.count(max(map(str, times))) == 1
    if len(files) > 2 and len(set(times)) < len(times) and not has_newest:
        return [[file] for file in files]
    # A snapshot's time is in UTC, and nvidia-smi's in a zone that it does not name.
    if all(times) and len({str(time).endswith("Z") for time in times}) == 1:
        return [sorted(files, key=lambda file: str(file.observed_at))]
    return [files]


def _name_uniquely(machines: list[Files]) -> None:
    hostnames = [
        next((file.hostname for file in series if file.hostname), None) for series in machines
    ]
    names = [
        hostname or series[-1].name for series, hostname in zip(machines, hostnames, strict=True)
    ]
    uses, file_uses = Counter(names), Counter(series[-1].file for series in machines)
    for number, (series, name) in enumerate(zip(machines, names, strict=True)):
        if uses[name] > 1:
            # One file may hold several machines.
            name = series[-1].file if file_uses[series[-1].file] == 1 else f"{name} ({number + 1})"
        series[-1] = replace(series[-1], name=name, hostname=hostnames[number])


def _connected(items: list[Item], keys: Callable[[Item], Iterable[Hashable]]) -> list[list[Item]]:
    """Group the items that share a key, directly or through others."""
    leaders = list(range(len(items)))

    def leader_of(position: int) -> int:
        while leaders[position] != position:
            leaders[position] = leaders[leaders[position]]
            position = leaders[position]
        return position

    first_with: dict[Hashable, int] = {}
    for position, item in enumerate(items):
        for other in {first_with.setdefault(key, position) for key in keys(item)}:
            leaders[leader_of(position)] = leader_of(other)
    groups: dict[int, list[Item]] = {}
    for position, item in enumerate(items):
        groups.setdefault(leader_of(position), []).append(item)
    return list(groups.values())
