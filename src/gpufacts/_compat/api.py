"""Will this code run on that GPU?"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace

from gpufacts._compat.code import InstalledPackage, Platform, host_of
from gpufacts._compat.collect_env import BugReport
from gpufacts._compat.judge_environment import judge_environment, judge_package, judge_wheels
from gpufacts._compat.loading import Loader
from gpufacts._compat.result import Compatibility, DeviceCode
from gpufacts._compat.sources import CodeSource, has_answer_without_gpu, open_source, read_source
from gpufacts._compat.torch_choice import (
    BuildVerdict,
    best_build,
    best_for_driver,
    judge_build,
    nearest_build,
    with_other_build,
)
from gpufacts._compat.verdict import CompatVerdict, severity
from gpufacts._core.errors import InputError, NoGpuError
from gpufacts._core.version import Version
from gpufacts._resolve.find import GpuSpecs, NamedGpu, files_read, local_problems, named_gpus
from gpufacts._targets.plan import capabilities_of
from gpufacts._targets.toolkits import CudaVersion, Driver, driver_named, driver_of

_PYTHON = re.compile(r"(?:python ?|cp|py)?3\.?(\d{1,2})(?:\.\d+)?t?")


def compat(
    source: CodeSource = None,
    gpu: GpuSpecs = None,
    *,
    driver: CudaVersion | None = None,
    cuda: CudaVersion | None = None,
    platform: str | None = None,
    python: str | None = None,
    require_sass: bool = False,
    ignore: str | Iterable[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Compatibility:
    """Whether `source` runs on one GPU or a list; None is this machine. Nothing is loaded or run.

    `source` is a binary, wheel, folder or environment, an installed package's name, a list of
    targets, or a PyTorch build such as "torch==2.7.1+cu128". "torch==auto" picks the newest build
    that runs. None is the environment of the running Python. Several wheels are judged one by one.
    A file with the output of PyTorch's collect_env brings its own GPUs, driver and host.

    `driver` is a version such as "550.54", or its CUDA version. `platform` is the host, such as
    "linux-aarch64". A live or saved machine brings its own of both. `python`, such as "3.10", is
    the version that a chosen PyTorch has to support. With `require_sass`, code that runs only
    after JIT compilation fails. `cuda` is the toolkit behind a list of targets, or the version by
    which a package picks one of its libraries. `ignore` has glob patterns for files, folders and
    packages to leave out. `progress` gets each file's name.
    """
    given_python = None if python is None else _python_named(python)
    host = Platform() if platform is None else Platform.parse(platform)
    opened = open_source(source)
    report = opened if isinstance(opened, BugReport) else None
    is_as_reported = gpu is None and driver is None
    if report:
        gpu = _reported_gpus(report) if gpu is None else gpu
        driver = report.driver if driver is None else driver
        host = host.completed_by(report.host)
    given_driver = None if driver is None else driver_named(driver)
    # A wrong name of a GPU is reported before the source is read, which may take seconds.
    try:
        named = named_gpus(gpu)
    except NoGpuError:
        if gpu is not None or not has_answer_without_gpu(opened, driver_known=driver is not None):
            raise
        named = []
    code = read_source(opened, cuda, _patterns(ignore), progress)
    code = replace(
        code, notes=(*code.notes, *local_problems(named)), paths=(*code.paths, *files_read(named))
    )
    loaders = [
        replace(loader, python=given_python or code.python, require_sass=require_sass)
        for loader in _loaders(named, given_driver, host)
    ]
    if code.builds:
        result = _choose_build(_for_python(code, given_python), loaders, given_driver, host)
    else:
        result = _with_verdicts(code, (_judge(code, loader) for loader in loaders))
    if report and is_as_reported:
        result = _checked_against(report, result, named)
    seen = (entry.gpu.attributes.get("driver_version") for entry in named)
    drivers = (str(driver),) if driver else tuple(dict.fromkeys(map(str, filter(None, seen))))
    return replace(result, drivers=drivers)


def device_code(
    source: CodeSource = None,
    *,
    cuda: CudaVersion | None = None,
    ignore: str | Iterable[str] = (),
    progress: Callable[[str], None] | None = None,
) -> DeviceCode:
    """The machine code and PTX in `source`, with no verdict. The arguments are as for `compat`."""
    return read_source(open_source(source), cuda, _patterns(ignore), progress)


def _patterns(ignore: str | Iterable[str]) -> list[str]:
    return [ignore] if isinstance(ignore, str) else list(ignore)


def _python_named(python: object) -> Version:
    # As a number, 3.10 would be taken for 3.1.
    if isinstance(python, str) and (match := _PYTHON.fullmatch(python.strip().lower())):
        return Version(3, int(match[1]))
    raise InputError(f'{python!r} is not a version of Python. Give one such as "3.10".')


def _reported_gpus(report: BugReport) -> tuple[str, ...]:
    if not report.gpus:
        raise InputError(
            f"{report.name} names PyTorch {report.torch} but no GPU: nvidia-smi failed there, or "
            "the report is cut short. Give the GPU with --gpu."
        )
    return report.gpus


def _loaders(named: Sequence[NamedGpu], driver: Driver | None, host: Platform) -> list[Loader]:
    """One for each kind of GPU, driver and host, though a fleet has thousands alike."""
    loaders = (
        Loader(
            name=name,
            capability=capability,
            driver=driver or driver_of(entry.gpu),
            driver_was_seen=not driver and driver_of(entry.gpu) is not None,
            host=host.completed_by(host_of(entry)),
        )
        for entry in named
        for capability, name in capabilities_of(entry.gpu).items()
    )
    return list(dict.fromkeys(loaders))


def _judge(code: DeviceCode, loader: Loader) -> CompatVerdict:
    if code.kind == "wheels":
        return judge_wheels(code.packages, loader, code.torch_cuda)
    if code.packages:
        return judge_environment(code.packages, loader, code.torch_cuda, code.nvrtc)
    whole = InstalledPackage(
        name="",
        version=code.torch_version or "",
        files=code.files,
        errors=code.unread,
        compiles_at_run_time=code.compiles_at_run_time,
    )
    return judge_package(whole, loader, code.torch_cuda)


def _checked_against(
    report: BugReport, result: Compatibility, named: Sequence[NamedGpu]
) -> Compatibility:
    """A verdict does not stand against what PyTorch itself saw on that machine."""
    # NVIDIA's forward-compatibility packages are for its data center GPUs.
    may_run_ahead = report.cuda_available and all(n.gpu.segment == "datacenter" for n in named)

    def checked(verdict: CompatVerdict) -> CompatVerdict:
        if verdict.runs and report.cuda_available is False:
            doubt = "Yet the report says that CUDA is not available, so something else is wrong."
            remedy = "Run `gpufacts check` on that machine."
        elif verdict.cause == "old_driver" and may_run_ahead:
            doubt = "Yet the report says that CUDA is available."
            remedy = f"If it has a forward-compatibility package, add --driver {report.cuda}."
        else:
            return verdict
        reason = f"{verdict.reason} {doubt}"
        unknown = replace(verdict, outcome="unknown", runs=None, cause="contradicted")
        return replace(unknown, reason=reason, remedy=remedy, torch_build=None)

    return replace(result, verdicts=tuple(map(checked, result.verdicts)))


def _for_python(code: DeviceCode, python: Version | None) -> DeviceCode:
    builds = tuple(build for build in code.builds if not python or build.supports_python(python))
    if not builds:
        raise InputError(f"The table has no build of {code.source} for Python {python}.")
    return replace(code, builds=builds)


def _with_verdicts(code: DeviceCode, verdicts: Iterable[CompatVerdict]) -> Compatibility:
    content = {field.name: getattr(code, field.name) for field in fields(code)}
    return Compatibility(**content, verdicts=tuple(verdicts))


def _choose_build(
    code: DeviceCode, loaders: Sequence[Loader], driver: Driver | None, host: Platform
) -> Compatibility:
    """The answer for published builds: the best one, and its version's variants."""
    best = (
        best_build(code.builds, loaders) if loaders else best_for_driver(code.builds, driver, host)
    )
    nearest = best or nearest_build(code.builds, loaders)
    variants = [judge_build(b, loaders) for b in code.builds if b.version == nearest.version]

    def rank(variant: BuildVerdict) -> tuple[bool, int, bool]:
        return variant.build != best, sum(map(severity, variant.verdicts)), variant.build != nearest

    shown = min(variants, key=rank)
    verdicts = (
        with_other_build(verdict, nearest.version, loader)
        for verdict, loader in zip(shown.verdicts, loaders, strict=True)
    )
    return replace(
        _with_verdicts(code, verdicts),
        builds=tuple(variant.build for variant in variants),
        build_verdicts=tuple(variants),
        build=shown.build if loaders else best,
        driver_too_old=bool(driver and not (best or loaders)),
    )
