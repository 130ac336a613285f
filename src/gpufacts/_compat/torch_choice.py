"""Which published build of PyTorch to install."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpufacts._compat.code import Platform
from gpufacts._compat.judge import Explanation, judge_files, whole_verdict
from gpufacts._compat.loading import Loader
from gpufacts._compat.torch_builds import TorchBuild, release_number, torch_builds, widest_code
from gpufacts._compat.verdict import CompatVerdict, all_run, severity
from gpufacts._core.version import Version
from gpufacts._targets.plan import TEGRA
from gpufacts._targets.toolkits import (
    Driver,
    cuda_for_machine_code,
    drivers_for,
    toolkits,
    toolkits_named,
)

# A build is judged for this platform where the host is unknown.
_USUAL_HOST = Platform("linux", "x86_64")
# PyTorch asks NVRTC for the GPU's own target, but gives an NVRTC older than this one the newest
# target that it knows (codegenOutputQuery in ATen's jit_utils.cpp).
_NVRTC_UNCAPPED_SINCE = Version(11, 8)


@dataclass(frozen=True, kw_only=True)
class BuildVerdict:
    """Whether one published build of PyTorch runs on each GPU."""

    build: TorchBuild
    verdicts: tuple[CompatVerdict, ...]

    @property
    def runs(self) -> bool | None:
        """Whether it runs on every GPU; None if that is unknown."""
        return all_run(self.verdicts)


def judge_build(build: TorchBuild, loaders: Sequence[Loader]) -> BuildVerdict:
    verdicts = []
    for loader in loaders:
        hosted = replace(loader, host=loader.host.completed_by(_USUAL_HOST))
        verdict = with_nvrtc(judge_files(build.files, hosted), build.cuda)
        if verdict.runs is None or not (verdict.runs or build.is_wheel):
            verdict = _judge_by_toolkit(build, hosted)
        # No one rebuilds a published build, so the usual advice to do so is left out.
        verdicts.append(replace(verdict, remedy=_driver_remedy(verdict), flag=None))
    return BuildVerdict(build=build, verdicts=tuple(verdicts))


def with_nvrtc(verdict: CompatVerdict, nvrtc: Version | None) -> CompatVerdict:
    """A verdict on PyTorch's libraries, which compile some operators with NVRTC on first use."""
    gpu = verdict.compute_capability
    toolkit = next((toolkit for toolkit in toolkits() if toolkit.version == nvrtc), None)
    if not (verdict.runs and toolkit and toolkit.version >= _NVRTC_UNCAPPED_SINCE):
        return verdict
    if toolkit.own_target(gpu):
        return verdict
    reason = (
        f"{verdict.reason} But PyTorch compiles some operators, such as torch.prod, on first use. "
        f"Those fail, because NVRTC {nvrtc} does not support {gpu.sm}."
    )
    return replace(verdict, outcome="partial", runs=False, cause="old_nvrtc", reason=reason)


def _judge_by_toolkit(build: TorchBuild, loader: Loader) -> CompatVerdict:
    """A build with unknown targets still fails where no build of its toolkit could run."""
    files = [widest_code(build, loader.host)]
    verdict = judge_files(files, replace(loader, require_sass=False))
    gpu, built = loader.capability, f"It is built with CUDA {build.cuda}"
    if verdict.cause in ("dropped_gpu", "old_driver"):
        return replace(verdict, reason=f"{built}, which is not compatible with this driver.")
    if not with_nvrtc(verdict, build.cuda).runs:
        is_older = any(target.capability > gpu for target in toolkits_named(build.cuda)[-1].targets)
        has = "has no target for" if is_older else "predates"
        reason = f"{built}, which {has} compute capability {gpu}."
        loads = " Some kernels may load." if verdict.runs else ""
        return with_nvrtc(replace(verdict, reason=reason + loads), build.cuda)
    reason = f"gpufacts does not know this build's targets on {loader.host}."
    if not build.is_wheel:
        reason = "This is not one of PyTorch's own wheels, so its targets are unknown."
    advice = "Give its environment, or the list that torch.cuda.get_arch_list() prints."
    unknown = Explanation(f"{reason} {advice}", "unknown_code")
    return whole_verdict("unknown", unknown, files, loader)


def best_build(builds: Iterable[TorchBuild], loaders: Sequence[Loader]) -> TorchBuild | None:
    """The newest build that runs on every GPU. A build with SASS beats a newer one with PTX."""
    after_jit = None
    for build in _by_preference(builds):
        judged = judge_build(build, loaders)
        if judged.runs and not any(map(severity, judged.verdicts)):
            return build
        after_jit = after_jit or (build if judged.runs else None)
    return after_jit


def nearest_build(builds: Sequence[TorchBuild], loaders: Sequence[Loader]) -> TorchBuild:
    """The build to explain where none runs: one that only needs another driver, if any."""
    if not loaders:
        return min(_by_preference(builds), key=lambda build: build.cuda.major)
    any_driver = [replace(loader, driver=None, driver_was_seen=False) for loader in loaders]
    return best_build(builds, any_driver) or _by_preference(builds)[0]


def best_for_driver(
    builds: Iterable[TorchBuild], driver: Driver | None, host: Platform
) -> TorchBuild | None:
    """The newest build that a driver runs, where no GPU is known."""
    platform = host.completed_by(_USUAL_HOST).tag
    for build in _by_preference(builds):
        is_reached = driver and cuda_for_machine_code(build.cuda) <= driver.cuda
        if is_reached and build.architectures.get(platform):
            return build
    return None


def with_other_build(verdict: CompatVerdict, version: str | None, loader: Loader) -> CompatVerdict:
    """A verdict on PyTorch, whose remedy names a build that runs: of the same version, if any."""
    if verdict.runs is not False or verdict.cause == "missing_library":
        return verdict
    builds = [b for b in torch_builds() if not loader.python or b.supports_python(loader.python)]
    same_version = [build for build in builds if build.version == version]
    build = best_build(same_version, [loader]) or best_build(builds, [loader])
    remedy, advice = _driver_remedy(verdict), None
    if build:
        advice = f"{'Or install' if remedy else 'Install'} {build}, which runs here."
    elif loader.capability in TEGRA:
        advice = "No published build runs here. NVIDIA makes its own builds for Jetson."
    elif not remedy:
        which = f" for Python {loader.python}" if loader.python else ""
        advice = f"No published build{which} runs here. Build PyTorch from source."
    return replace(
        verdict,
        remedy=" ".join(filter(None, (remedy, advice))),
        flag=None,
        torch_build=str(build) if build else None,
    )


def _driver_remedy(verdict: CompatVerdict) -> str | None:
    if verdict.cause == "old_driver" and verdict.cuda_needed:
        return f"Install {drivers_for(verdict.cuda_needed)}."
    return verdict.remedy if verdict.cause == "dropped_gpu" else None


def _by_preference(builds: Iterable[TorchBuild]) -> list[TorchBuild]:
    """Newest version first. Within one, PyPI's build, which other wheels are made to match."""

    def preference(build: TorchBuild) -> tuple[object, ...]:
        return release_number(build), bool(build.pypi_platforms), build.cuda

    return sorted(builds, key=preference, reverse=True)
