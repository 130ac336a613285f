"""Which samples and logs are of the same machine. Only host names and GPU UUIDs decide it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gpufacts._health.samples import Sample

Item = TypeVar("Item")


@dataclass
class Series:
    """All that was read of one machine."""

    # Oldest first. Of a machine that is known only by its kernel logs, this has the first log.
    samples: list[Sample]
    # The kernel logs that came in files of their own.
    logs: list[Sample] = field(default_factory=list)
    # No other machine has this name.
    name: str = ""

    @property
    def hostname(self) -> str | None:
        return next((sample.hostname for sample in self.samples if sample.hostname), None)


def group_samples(samples: Sequence[Sample], name_of: Callable[[str], str] = str) -> list[Series]:
    """Return the machines in the order given. `name_of` names one after its file.

    Samples that may or may not be of one machine stay apart.
    """
    given_order = {id(sample): position for position, sample in enumerate(samples)}
    listings = [sample for sample in samples if not sample.is_log]
    named = [part for same_name in _by_hostname(listings) for part in _split_clones(same_name)]
    unnamed = [[sample] for sample in listings if not sample.hostname]
    machines: list[Series] = []
    # nvidia-smi prints no host name, so only its GPUs tie its output to other files.
    for parts in _connected(named + unnamed, _gpu_keys):
        has_several_hosts = sum(bool(part[0].hostname) for part in parts) > 1
        for group in parts if has_several_hosts else [[one for part in parts for one in part]]:
            group.sort(key=lambda sample: given_order[id(sample)])
            machines += map(Series, _in_time_order(group))
    machines += _attach_logs([sample for sample in samples if sample.is_log], machines)
    machines.sort(key=lambda series: given_order[id(series.samples[0])])
    _name_uniquely(machines, name_of)
    return machines


def _by_hostname(samples: Iterable[Sample]) -> Iterable[list[Sample]]:
    by_hostname: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.hostname:
            by_hostname.setdefault(sample.hostname, []).append(sample)
    return by_hostname.values()


def _split_clones(same_name: list[Sample]) -> list[list[Sample]]:
    """Cloned virtual machines share a host name, but no GPU."""
    if len(same_name) > 1:
        identified = _connected([one for one in same_name if one.gpus], lambda one: one.gpus)
        if len(identified) > 1:
            return identified + [[sample] for sample in same_name if not sample.gpus]
    return [same_name]


def _gpu_keys(samples: list[Sample]) -> Iterable[Hashable]:
    """A UUID counts only with the product, since people replace UUIDs in the files they share.

    Either the name or the PCI ID will do: a file may lack the ID, and a driver may rename a GPU.
    """
    gpus = (item for sample in samples for item in sample.gpus.items())
    return {(uuid, product) for uuid, gpu in gpus for product in gpu.products}


def _in_time_order(samples: list[Sample]) -> list[list[Sample]]:
    """One machine's history or, where the newest file cannot be told, a machine for each file."""
    by_file: dict[str, list[Sample]] = {}
    for sample in samples:
        by_file.setdefault(sample.file, []).append(sample)
    # A time with a zone cannot be compared with a time that has none.
    zones = {sample.time and bool(sample.time.tzinfo) for sample in samples}
    is_dated = zones in ({True}, {False})
    ordered = sorted(samples, key=lambda sample: sample.time or 0) if is_dated else samples
    times = [of_file[-1].time for of_file in by_file.values()]
    # Where a host name ties the files together, a copy of an older one does no harm.
    is_named = all(sample.hostname for sample in samples)
    has_newest = is_named and is_dated and times.count(ordered[-1].time) == 1
    if len(times) > 2 and len(set(times)) < len(times) and not has_newest:
        return list(by_file.values())
    return [ordered]


def _attach_logs(logs: Sequence[Sample], machines: Sequence[Series]) -> list[Series]:
    """Give each log to its machine. Return the machines that are known only by their logs."""
    by_short_name: dict[str, list[Series]] = {}
    for series in machines if logs else ():
        if series.hostname:
            by_short_name.setdefault(_short(series.hostname), []).append(series)
    hosts = {log.hostname for log in logs} - {None}
    apart: dict[object, Series] = {}
    for log in logs:
        if not log.hostname:
            owners = list(machines[:2])
        elif len(machines) == len(hosts) == 1 and not by_short_name:
            # One machine with no name, and the log of one host: the user has paired them.
            owners = list(machines)
        else:
            namesakes = by_short_name.get(_short(log.hostname), ())
            owners = [one for one in namesakes if _is_same_host(log.hostname, str(one.hostname))]
        if len(owners) == 1:
            owners[0].logs.append(log)
        elif log.hostname in apart:
            apart[log.hostname].logs.append(log)
        else:
            apart[log.hostname or id(log)] = Series([log])
    return list(apart.values())


def _short(hostname: str) -> str:
    return hostname.partition(".")[0]


def _is_same_host(first: str, second: str) -> bool:
    """syslog leaves out the domain, which a snapshot may have."""
    return first in (second, _short(second)) or second == _short(first)


def _name_uniquely(machines: Sequence[Series], name_of: Callable[[str], str]) -> None:
    files = [series.samples[-1].file for series in machines]
    names = [series.hostname or name_of(file) for series, file in zip(machines, files, strict=True)]
    uses, file_uses = Counter(names), Counter(files)
    for number, (series, name, file) in enumerate(zip(machines, names, files, strict=True), 1):
        # One file may hold several machines.
        distinct = file if file_uses[file] == 1 else f"{name} ({number})"
        series.name = name if uses[name] == 1 else distinct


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
