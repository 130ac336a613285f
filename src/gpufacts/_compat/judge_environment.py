"""Judge an environment or a release on one GPU, package by package."""

from collections.abc import Sequence
from dataclasses import replace

from gpufacts._compat.code import InstalledPackage
from gpufacts._compat.environment import is_torch
from gpufacts._compat.judge import Explanation, essential_files, judge_files, whole_verdict
from gpufacts._compat.libraries import is_cuda_library, is_torch_core, library_name
from gpufacts._compat.loading import Loader
from gpufacts._compat.torch_choice import with_nvrtc, with_other_build
from gpufacts._compat.verdict import CompatVerdict, PackageVerdict, severity
from gpufacts._core.version import Version

_NO_CUDA_CODE = Explanation(
    "It holds no CUDA code: no SASS and no PTX.",
    "no_cuda_code",
    "Build it with CUDA. If it needs none, leave it out with --ignore.",
)
_WITHOUT_CUDA = Explanation("It is built without CUDA, and cannot use this GPU.", "without_cuda")
_AT_RUN_TIME = Explanation(
    "It compiles its kernels from source at run time, so its files do not show which GPUs it "
    "supports.",
    "compiled_at_run_time",
)


def judge_environment(
    packages: Sequence[InstalledPackage],
    loader: Loader,
    torch_cuda: Version | None,
    nvrtc: Version | None,
) -> CompatVerdict:
    """The verdict of the worst package that counts, with those of all the packages."""
    verdicts = []
    for package in packages:
        verdict = judge_package(package, loader, torch_cuda, nvrtc)
        is_library = any(library_name(f.name).split("_")[0] in package.name for f in package.files)
        if package.optional_for and not is_library and not verdict.runs:
            # Triton, for one, only carries the profiler's libraries along, and runs without them.
            reason = f"Its only CUDA code is for {package.optional_for}. {verdict.reason}"
            verdict = replace(verdict, outcome="partial", runs=True, reason=reason)
        counts = not package.optional_for and verdict.cause != "compiled_at_run_time"
        verdicts.append(PackageVerdict(package=package, verdict=verdict, counts=counts))
    return _worst(verdicts)


def judge_wheels(
    wheels: Sequence[InstalledPackage], loader: Loader, torch_cuda: Version | None
) -> CompatVerdict:
    """Return the verdict of the worst wheel.

    A wheel for another platform counts only if its project has no wheel for this one.
    """

    def project(wheel: InstalledPackage) -> str:
        return wheel.name.rpartition("/")[2].partition("-")[0]

    verdicts = [(wheel, judge_package(wheel, loader, torch_cuda)) for wheel in wheels]
    for_host = {project(wheel) for wheel, verdict in verdicts if verdict.cause != "wrong_host"}
    return _worst(
        [
            PackageVerdict(
                package=wheel,
                verdict=verdict,
                counts=verdict.cause != "wrong_host" or project(wheel) not in for_host,
            )
            for wheel, verdict in verdicts
        ]
    )


def judge_package(
    package: InstalledPackage,
    loader: Loader,
    torch_cuda: Version | None,
    nvrtc: Version | None = None,
) -> CompatVerdict:
    """What was read can fail a package, but it passes only if all of it was read."""
    verdict = judge_files(package.files, loader, torch_cuda) if package.files else None
    if verdict and package.compiles_at_run_time and verdict.cause != "wrong_host":
        verdict = whole_verdict("unknown", _AT_RUN_TIME, (), loader)
    if verdict and is_torch(package):
        built_with = next((file.cuda for file in package.files if is_torch_core(file.name)), None)
        verdict = with_nvrtc(verdict, nvrtc or built_with)
    if package.errors and (verdict is None or verdict.runs is not False):
        remedy = (
            "Download or install it again. If that part is not needed, leave it out with --ignore."
        )
        unread = Explanation(_first_errors(package.errors), "unread", remedy)
        return whole_verdict("unknown", unread, (), loader)
    if not is_torch(package):
        return verdict or whole_verdict("unknown", _NO_CUDA_CODE, (), loader)
    verdict = verdict or whole_verdict("none", _WITHOUT_CUDA, (), loader)
    return with_other_build(verdict, package.version.partition("+")[0], loader)


def _first_errors(errors: Sequence[str]) -> str:
    more = (
        [f"{len(errors) - 2:,} more could not be read either."] if len(errors) > 3 else errors[2:]
    )
    return " ".join([*errors[:2], *more])


def _worst(verdicts: list[PackageVerdict]) -> CompatVerdict:
    verdicts.sort(key=_worst_first)
    worst = next((judged for judged in verdicts if judged.counts), verdicts[0])
    reason = f"{worst.package.name}: {worst.verdict.reason}"
    return replace(worst.verdict, reason=reason, packages=tuple(verdicts))


def is_library_package(package: InstalledPackage) -> bool:
    """Whether it is one of CUDA's libraries. torchvision, which only bundles one, is not."""
    return all(is_cuda_library(file.name) for file in essential_files(package.files))


def _worst_first(judged: PackageVerdict) -> tuple[object, ...]:
    package, verdict = judged.package, judged.verdict
    # Among equals, PyTorch comes first since others need it, and the CUDA libraries last.
    fails = verdict.runs is not True and judged.counts
    order = not is_torch(package), is_library_package(package)
    # PyTorch's own failure leads, because another build of it replaces the libraries too.
    leads = is_torch(package) and verdict.runs is False
    return not fails, not leads, not judged.counts, -severity(verdict), *order, package.name.lower()
