"""Drivers, and the one that some code needs on some GPU. `targets` and `compat` share this."""

import re
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.gpu import Gpu
from gpufacts._core.version import Version
from gpufacts._targets.toolkits import parse_cuda, released_toolkits, toolkits

_DRIVER = re.compile(r"r?(\d{3})(?:\.\d+){0,2}")
# cudaDriverGetVersion gives 1000 * major + 10 * minor, and PyTorch's errors print that number.
_ENCODED_CUDA = re.compile(r"(9|1\d)(\d\d)0")
_FIRST_WITH_MINOR_COMPATIBILITY = 11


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
        f"{str(driver)!r} is not a driver version from {toolkits()[0].driver_branch} on. Give it "
        "as nvidia-smi shows it, such as 550.54.14, or give its CUDA version, such as 12.4."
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
    """The CUDA version that a driver must reach to run a toolkit's machine code."""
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
