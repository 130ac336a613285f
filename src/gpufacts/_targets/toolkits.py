"""The CUDA toolkits: what each can build for, and the driver that it needs.

Targets, PTX versions and driver branches are from the release history in NVIDIA's PTX ISA 9.4
manual, and from the compiler named in `checked_with`. Driver versions are from the release notes
of CUDA 13.2 (13.3's from public quotations of its own). 13.5's branch is from public nvidia-smi
output of driver 620.70.06. `driver_drops` follows NVIDIA's legacy branches:
390 is the last for Fermi, 470 for Kepler, and 580 for Maxwell to Volta.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from gpufacts._catalog.tables import data_rows
from gpufacts._core.architecture import THOR, THOR_BEFORE_CUDA_13, ComputeCapability, current_number
from gpufacts._core.errors import InputError
from gpufacts._core.gpu import Gpu
from gpufacts._core.target import Target
from gpufacts._core.version import Version

# A CUDA version, as "12.8", 12.8, (12, 8) or "cu128".
CudaVersion = str | float | tuple[int, int]

_CUDA = re.compile(r"(?:cuda)?[ _-]?v?(\d{1,2})(?:[.,](\d{1,2})(?:\.\d+|\.x)?|\.x)?")
_WHEEL_TAG = re.compile(r"\+?cu(1\d|9)(\d)?")

_DRIVER = re.compile(r"r?(\d{3})(?:\.\d+){0,2}")
# cudaDriverGetVersion gives 1000 * major + 10 * minor, and PyTorch's errors print that number.
_ENCODED_CUDA = re.compile(r"(9|1\d)(\d\d)0")
_FIRST_WITH_MINOR_COMPATIBILITY = 11


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """One version of the CUDA toolkit: its compiler targets and its drivers."""

    version: Version
    # This is False for a version that only ever appeared in drivers.
    released: bool = field(repr=False)
    # The version of the PTX that it writes.
    ptx_isa: Version
    # The targets that it can build.
    targets: frozenset[Target] = field(repr=False)
    # The first driver branch that reports this version, and so compiles its PTX.
    driver_branch: int | None
    # The Linux driver that came with it.
    linux_driver: str | None
    # The Windows driver that came with it.
    windows_driver: str | None
    # The oldest Linux driver that runs the SASS that it builds, on a GPU that the driver supports.
    least_driver: str | None
    # The GPUs that its driver, and every later one, no longer supports.
    driver_drops: frozenset[ComputeCapability] = field(repr=False)

    def own_target(self, capability: ComputeCapability, suffix: str = "") -> Target | None:
        """The target that this toolkit has for exactly that GPU."""
        is_thor = current_number(capability) == THOR
        numbers = [THOR, THOR_BEFORE_CUDA_13] if is_thor else [capability]
        named = (Target(number, suffix) for number in numbers)
        return next((target for target in named if target in self.targets), None)


@cache
def toolkits() -> tuple[Toolkit, ...]:
    """Every version, oldest first."""
    rows = []
    targets: frozenset[Target] = frozenset()
    for row in data_rows("toolkits.csv"):
        targets = (targets | _targets(row["adds"])) - _targets(row["drops"])
        rows.append(
            Toolkit(
                version=Version.parse(row["cuda"]),
                released=row["released"] == "yes",
                ptx_isa=Version.parse(row["ptx_isa"]),
                targets=targets,
                driver_branch=int(row["driver_branch"]) if row["driver_branch"] else None,
                linux_driver=row["linux_driver"] or None,
                windows_driver=row["windows_driver"] or None,
                least_driver=row["least_driver"] or None,
                driver_drops=frozenset(t.capability for t in _targets(row["driver_drops"])),
            )
        )
    return tuple(rows)


def released_toolkits() -> list[Toolkit]:
    return [toolkit for toolkit in toolkits() if toolkit.released]


def _targets(cell: str) -> set[Target]:
    return {target for word in cell.split() if (target := Target.parse(word))}


def parse_cuda(cuda: object) -> tuple[int, int | None] | None:
    """The major and minor of 12.8, 12.8.1, cu128 or (12, 8). A bare 12 has no minor."""
    text = ".".join(map(str, cuda)) if isinstance(cuda, tuple) else str(cuda).strip().lower()
    match = _WHEEL_TAG.fullmatch(text) or _CUDA.fullmatch(text)
    return match and (int(match[1]), int(match[2]) if match[2] else None)


def toolkits_named(cuda: object) -> tuple[Toolkit, ...]:
    """The toolkit of a version, or all of a bare major version.

    A later minor version than the table has gets the last row, because it keeps those targets.
    """
    released = released_toolkits()
    newest = released[-1]
    major, minor = parse_cuda(cuda) or (None, None)
    if major == newest.version.major and (minor or 0) > newest.version.minor:
        return (newest,)
    named = [t for t in released if t.version.major == major and minor in (None, t.version.minor)]
    if not named:
        raise InputError(
            f"{str(cuda)!r} is not a known CUDA toolkit. Give a version as `nvcc --version` shows "
            f"it: {', '.join(str(toolkit.version) for toolkit in released)}."
        )
    return tuple(named)


def toolkits_with(capability: ComputeCapability, suffix: str = "") -> str:
    """The toolkits that have a target, as in "CUDA 12.8 or later". Empty where none does."""
    released = released_toolkits()
    having = [toolkit for toolkit in released if toolkit.own_target(capability, suffix)]
    if not having:
        return ""
    if having[-1] is released[-1]:
        return f"CUDA {having[0].version} or later"
    if having[0] is released[0]:
        return f"CUDA {having[-1].version} or earlier"
    return f"CUDA {having[0].version} to {having[-1].version}"


class Driver(NamedTuple):
    """A driver, known by the newest CUDA that it runs."""

    cuda: Version
    # A driver newer than any in the table may run a later CUDA than `cuda`.
    or_later: bool = False


def driver_named(driver: object) -> Driver:
    """A driver given as 550.54.14 or r550, or by its CUDA version, as 12.4 or 12040."""
    text = str(driver).strip().lower()
    if match := _ENCODED_CUDA.fullmatch(text):
        return Driver(Version(int(match[1]), int(match[2])))
    if match := _DRIVER.fullmatch(text):
        branch = int(match[1])
        versions = {t.driver_branch: t.version for t in toolkits() if t.driver_branch}
        if reached := [first for first in versions if first <= branch]:
            return Driver(versions[max(reached)], or_later=branch > max(versions))
    elif cuda := parse_cuda(driver):
        major, minor = cuda
        if major >= toolkits()[0].version.major:
            return Driver(Version(major, minor or 0))
    raise InputError(
        f"{str(driver)!r} is not a valid driver version ({toolkits()[0].driver_branch} or later). "
        "Give it as nvidia-smi shows it, such as 550.54.14, or give its CUDA version, such as "
        "12.4."
    )


def driver_of(gpu: Gpu) -> Driver | None:
    """The driver that a live or saved GPU was seen with."""
    # The CUDA version comes first, since a Jetson's or a compatibility package's number misleads.
    for attribute in ("cuda_driver_version", "driver_version"):
        if version := gpu.attributes.get(attribute):
            with suppress(InputError):
                return driver_named(version)
    return None


def cuda_for_machine_code(built_with: Version) -> Version:
    """The CUDA version that a driver must support to run a toolkit's SASS."""
    if built_with.major >= _FIRST_WITH_MINOR_COMPATIBILITY:
        return Version(built_with.major, 0)
    return built_with


@cache
def first_cuda(gpu: ComputeCapability) -> Version | None:
    """The CUDA version of the first driver that knows a GPU."""
    return next((t.version for t in released_toolkits() if t.own_target(gpu)), None)


@cache
def last_cuda(gpu: ComputeCapability) -> Version | None:
    """The CUDA version of the last driver for a GPU that later drivers have dropped."""
    return next((t.version for t, later in pairwise(toolkits()) if gpu in later.driver_drops), None)


def driver_number(cuda: Version) -> str | None:
    """The oldest Linux driver that reaches a CUDA version, and runs its major version's code."""
    same_major = [t for t in toolkits() if t.version.major == cuda.major]
    toolkit = next((t for t in same_major if t.version == cuda), None)
    if toolkit and cuda == cuda_for_machine_code(same_major[-1].version):
        # CUDA 11.1 and later need a newer build of branch 450 than the one that came with 11.0.
        return same_major[-1].least_driver
    number = toolkit and (toolkit.linux_driver or toolkit.driver_branch)
    return str(number) if number else None


def driver_branch(cuda: Version) -> str:
    """The first part of that driver's number, which Linux and Windows share."""
    return (driver_number(cuda) or "").partition(".")[0]


def drivers_for(cuda: Version) -> str:
    """The drivers that reach a CUDA version, as in "driver 570.26 (CUDA 12.8) or later"."""
    if number := driver_number(cuda):
        return f"driver {number} (CUDA {cuda}) or later"
    return f"a driver for CUDA {cuda} or later"
