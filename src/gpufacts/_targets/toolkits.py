"""CUDA versions, with their targets, PTX ISA and drivers.

Targets, PTX versions and driver branches are from the release history in NVIDIA's PTX ISA 9.4
manual, and from the compiler named in `checked_with`. Driver versions are from the release notes
of CUDA 13.2 (13.3's from public quotations of its own). 13.5's branch is from public nvidia-smi
output of driver 620.70.06. `driver_drops` follows NVIDIA's legacy branches:
390 is the last for Fermi, 470 for Kepler, and 580 for Maxwell to Volta.
"""

import re
from dataclasses import dataclass, field
from functools import cache

from gpufacts._catalog.tables import data_rows
from gpufacts._core.architecture import THOR, THOR_BEFORE_CUDA_13, ComputeCapability, current_number
from gpufacts._core.errors import InputError
from gpufacts._core.target import Target
from gpufacts._core.version import Version

# A CUDA version, as "12.8", 12.8, (12, 8) or "cu128".
CudaVersion = str | float | tuple[int, int]

_CUDA = re.compile(r"(?:cuda)?[ _-]?v?(\d{1,2})(?:[.,](\d{1,2})(?:\.\d+|\.x)?|\.x)?")
_WHEEL_TAG = re.compile(r"\+?cu(1\d|9)(\d)?")


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """One CUDA version."""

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
    # The oldest Linux driver that runs its machine code, on a GPU that the driver knows.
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
