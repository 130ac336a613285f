"""Which machines are each other's peers."""

import re
from collections import Counter
from collections.abc import Sequence

from gpufacts._health.fleet.machines import FleetMachine

# Each GPU model of a machine, and how many of it there are.
Build = tuple[tuple[str, int], ...]

# One machine of another model stands out only beside this many that are alike.
_LEAST_FOR_UNIFORM = 3
# Machines are sold with 1, 2, 3 or 4 GPUs. Above that, an odd number means that one is lost.
_MOST_SOLD_SINGLY = 4
_DIGITS = re.compile(r"(\d{1,18})")


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts node2 before node10."""
    return [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(name))]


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
