"""The answer for one GPU."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from gpufacts._compat.code import InstalledPackage, Platform
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.version import Version

# How code runs on a GPU, from best to worst: with machine code, after the driver has compiled it,
# in a way that gpufacts cannot tell, in some of its modules only, or not at all.
CompatOutcome = Literal["native", "jit", "unknown", "partial", "none"]
# Why code does not run, or may not. "dropped_gpu" is a driver too new for the GPU. "no_library" is
# a package with a library for each CUDA version, but none for PyTorch's. "without_cuda" is a
# PyTorch for the CPU or for another maker's GPUs. "no_sass" is PTX alone, where SASS is required.
# "old_nvrtc" is a PyTorch whose run-time compiler lacks the GPU. "unread" is a file that is missing
# or damaged. "no_cuda_code" is a wheel without any. "contradicted" is a bug report that
# shows the opposite of what its versions imply.
CompatCause = Literal[
    "no_code", "old_driver", "dropped_gpu", "wrong_host", "missing_library", "no_library",
    "without_cuda", "unknown_code", "no_sass", "old_nvrtc", "unread", "no_cuda_code",
    "compiled_at_run_time", "contradicted",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class CompatVerdict:
    """Whether some code runs on one GPU."""

    # The GPU's name.
    name: str
    compute_capability: ComputeCapability
    # What is known of the GPU's host.
    host: Platform = field(repr=False)
    outcome: CompatOutcome
    # True for native, and for jit unless SASS is required. None for unknown. For partial it is True
    # only where the gaps are in a library that is known to pick its kernels by GPU.
    runs: bool | None
    # Why it does not run, or may not.
    cause: CompatCause | None = None
    # The cause, or what loads, in sentences.
    reason: str = field(repr=False)
    # The way out, in a sentence.
    remedy: str | None = field(default=None, repr=False)
    # The nvcc flag that adds the missing code.
    flag: str | None = field(default=None, repr=False)
    # Where PyTorch does not run, the published build that would, such as "torch==2.7.1+cu128".
    torch_build: str | None = field(default=None, repr=False)
    # The number of modules that hold anything.
    modules: int = field(default=0, repr=False)
    # The number that have machine code for the GPU.
    native_modules: int = field(default=0, repr=False)
    # The number that the driver has to compile.
    jit_modules: int = field(default=0, repr=False)
    # The files that do not run, or may not.
    files_not_covered: tuple[str, ...] = field(default=(), repr=False)
    # In an environment: the CUDA libraries that the code links and that are not installed.
    missing_libraries: tuple[str, ...] = field(default=(), repr=False)
    # For a package with a library for each CUDA version: the version that this verdict is for.
    library_cuda: Version | None = field(default=None, repr=False)
    # For such a package: every version whose library runs as well as any does.
    library_cudas_that_run: tuple[Version, ...] = field(default=(), repr=False)
    # The CUDA version that the driver has to reach.
    cuda_needed: Version | None = field(default=None, repr=False)
    # The CUDA version of the driver, where it is known.
    driver_cuda: Version | None = field(default=None, repr=False)
    # Whether the driver is new enough; None where either version is unknown.
    driver_sufficient: bool | None = field(default=None, repr=False)
    # Each package of an environment, or each of several wheels, worst first. The fields above are
    # then the worst one's.
    packages: tuple["PackageVerdict", ...] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True)
class PackageVerdict:
    """Whether one package of an environment, or one of several wheels, runs on one GPU."""

    package: InstalledPackage
    verdict: CompatVerdict
    # Whether it bears on the verdict for the whole. An optional library does not, nor does a
    # package that compiles at run time, or a wheel for another host.
    counts: bool = True


def severity(verdict: CompatVerdict) -> int:
    """0 for the best outcome, and more for worse ones. Gaps by design do not count."""
    if verdict.cause == "no_sass":
        return get_args(CompatOutcome).index("partial")
    by_design = verdict.outcome == "partial" and verdict.runs
    return 0 if by_design else get_args(CompatOutcome).index(verdict.outcome)


def all_run(verdicts: tuple[CompatVerdict, ...]) -> bool | None:
    """False if any fails. None if there are none, or one is unknown."""
    answers = {verdict.runs for verdict in verdicts}
    if False in answers:
        return False
    return True if answers == {True} else None
