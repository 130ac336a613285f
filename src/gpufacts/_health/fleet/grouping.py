"""Which machines are each other's peers."""

from collections import Counter
from collections.abc import Sequence

from gpufacts._health.fleet.identity import natural_order
from gpufacts._health.fleet.machines import FleetMachine

# Each GPU model of a machine, and how many of it there are.
Build = tuple[tuple[str, int], ...]

# This many machines of another build were bought so. Fewer are taken to be faulty.
_LEAST_BY_DESIGN = 3


def group_machines(machines: Sequence[FleetMachine]) -> dict[Build, list[FleetMachine]]:
    """Each usual build and its machines, the odd ones included. The largest group is first."""
    builds: dict[Build, list[FleetMachine]] = {}
    for machine in machines:
        builds.setdefault(tuple(sorted(machine.models.items())), []).append(machine)
    in_fleet = Counter(gpu.model for machine in machines for gpu in machine.gpus)
    by_main_model: dict[str | None, list[Build]] = {}

    def commonest_first(build: Build) -> tuple[int, int, int, Build]:
        return -len(builds[build]), -_size(build), len(build), build

    for build in sorted(builds, key=commonest_first):
        main = max(build, key=lambda item: (item[1], in_fleet[item[0]]))[0] if build else None
        by_main_model.setdefault(main, []).append(build)

    groups: dict[Build, list[FleetMachine]] = {}
    for commonest, *others in by_main_model.values():
        usual = [commonest, *(build for build in others if _is_by_design(build, commonest, builds))]
        for build in (commonest, *others):
            nearest = min(usual, key=lambda candidate: _distance(build, candidate))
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
    """Machines lose GPUs far more often than they gain them."""
    shared = _shared(build, usual)
    return _size(build) - shared, _size(usual) - shared


def _is_by_design(build: Build, commonest: Build, builds: dict[Build, list[FleetMachine]]) -> bool:
    # However many machines have seven of eight GPUs, nobody ordered them so.
    if _size(commonest) / 2 < _shared(build, commonest) < _size(commonest):
        return False
    machines = len(builds[build])
    return machines >= _LEAST_BY_DESIGN or (machines == 2 and len(builds[commonest]) <= 4)


def _with_lone_exception(
    groups: dict[Build, list[FleetMachine]],
) -> dict[Build, list[FleetMachine]]:
    """In an otherwise uniform fleet, one machine with other GPUs in the same slots stands out."""
    with_gpus = [build for build in groups if build]
    if len(with_gpus) == 2:
        usual, other = with_gpus
        is_lone = len(groups[other]) == 1 and len(groups[usual]) >= _LEAST_BY_DESIGN
        if is_lone and _size(other) == _size(usual):
            groups[usual] += groups.pop(other)
    return groups
