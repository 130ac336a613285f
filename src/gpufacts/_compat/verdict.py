"""The answer for one GPU."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from gpufacts._compat.code import InstalledPackage, Platform
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.version import Version

# How code runs on a GPU, from best to worst: from SASS ("native"), after JIT compilation ("jit"),
# in a way that gpufacts cannot tell ("unknown"), in only some of its modules ("partial"), or not at
# all ("none").
CompatOutcome = Literal["native", "jit", "unknown", "partial", "none"]
# Why code does not run, or may not. "no_code": it has no SASS or PTX for the GPU. "old_driver": the
# driver is too old. "dropped_gpu": the driver is too new for the GPU. "wrong_host": it is built for
# another OS or CPU. "missing_library": a CUDA library that it links is not installed. "no_library":
# it ships one library per CUDA version, but none for PyTorch's. "without_cuda": it is a PyTorch for
# the CPU or another vendor. "unknown_code": its targets are not all known. "no_sass": it has only
# PTX, and SASS is required. "old_nvrtc": PyTorch's NVRTC does not support the GPU. "unread": a file
# is missing or damaged. "no_cuda_code": a wheel has no CUDA code. "compiled_at_run_time": it ships
# its kernels as source. "contradicted": a collect_env report shows the opposite of what its
# versions imply.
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
    # Whether it runs. True for native, and for jit unless SASS is required. None for unknown. For
    # partial, it is True only if the modules that lack the GPU belong to a library that is known to
    # pick its kernels by GPU.
    runs: bool | None
    # Why it does not run, or may not.
    cause: CompatCause | None = None
    # The explanation of the outcome, in sentences.
    reason: str = field(repr=False)
    # How to fix it, in a sentence.
    remedy: str | None = field(default=None, repr=False)
    # The nvcc flag that adds the missing code.
    flag: str | None = field(default=None, repr=False)
    # Where PyTorch does not run, the published build that would, such as "torch==2.7.1+cu128".
    torch_build: str | None = field(default=None, repr=False)
    # The number of modules that are not empty.
    modules: int = field(default=0, repr=False)
    # The number of modules that have SASS for the GPU.
    native_modules: int = field(default=0, repr=False)
    # The number of modules that the driver has to JIT-compile.
    jit_modules: int = field(default=0, repr=False)
    # The files that do not run, or may not.
    files_not_covered: tuple[str, ...] = field(default=(), repr=False)
    # In an environment: the CUDA libraries that the code links and that are not installed.
    missing_libraries: tuple[str, ...] = field(default=(), repr=False)
    # For a package with a library for each CUDA version: the version that this verdict is for.
    library_cuda: Version | None = field(default=None, repr=False)
    # For such a package: every version whose library runs as well as any does.
    library_cudas_that_run: tuple[Version, ...] = field(default=(), repr=False)
    # The oldest CUDA version that the driver must support.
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
    # Whether it affects the overall verdict. An optional library does not, nor does a package that
    # compiles at run time, or a wheel for another platform.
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
