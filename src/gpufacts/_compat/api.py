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
    """Check whether CUDA code runs on the given GPUs. The code is read, never loaded or run.

    Several wheels each get their own verdict. The source "torch==auto" picks the newest PyTorch
    build that runs. A collect_env report supplies its own GPUs, driver and platform.

    Args:
        source: A binary, wheel, folder or environment; a list of files; an installed package's
            name; an architecture list such as "8.0;9.0+PTX"; a PyTorch build such as
            "torch==2.7.1+cu128"; or a file with the output of `python -m torch.utils.collect_env`.
            None means the environment of the running Python.
        gpu: Anything that `find_gpus` takes. None means this machine's GPUs.
        driver: The driver version, such as "550.54", or the CUDA version that it supports. The
            default is the driver of the live or saved machine.
        platform: The host, such as "linux-aarch64". The default is that of the live or saved
            machine.
        python: The Python version, such as "3.10", that a chosen PyTorch build must support.
        require_sass: Fail code that runs only after the driver JIT-compiles its PTX.
        cuda: The toolkit that builds an architecture list. For a package that ships one library for
            each CUDA version, it chooses the library.
        ignore: Glob patterns for files, folders and packages to leave out.
        progress: A function that is called with each file's name as it is read.

    Raises:
        InputError: The source cannot be read or has no CUDA code, or an option is not valid.
        UnknownGpuError: A name, device index or UUID matches no GPU.
        NoGpuError: No GPU was named, and this machine has no usable one.

    Example:
        >>> import gpufacts
        >>> result = gpufacts.compat("8.0;9.0+PTX", ["T4", "A100", "B200"])
        >>> result.runs, [verdict.outcome for verdict in result.verdicts]
        (False, ['none', 'native', 'jit'])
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
    """List the SASS and PTX in a binary, wheel or environment, without checking any GPU.

    Args:
        source: Anything that `compat` takes. None means the environment of the running Python.
        cuda: The toolkit that builds an architecture list. For a package that ships one library for
            each CUDA version, it chooses the library.
        ignore: Glob patterns for files, folders and packages to leave out.
        progress: A function that is called with each file's name as it is read.

    Raises:
        InputError: The source cannot be read or has no CUDA code.

    Example:
        >>> import gpufacts
        >>> file = gpufacts.device_code("8.0;9.0+PTX").files[0]
        >>> file.images("machine_code"), file.images("ptx")
        (('sm_80', 'sm_90'), ('compute_90',))
    """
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
            f"{report.name} names PyTorch {report.torch} but no GPU: either nvidia-smi failed on "
            "that machine, or the report is truncated. Give the GPU with --gpu."
        )
    return report.gpus


def _loaders(named: Sequence[NamedGpu], driver: Driver | None, host: Platform) -> list[Loader]:
    """Make one Loader for each distinct GPU, driver and host. A fleet has thousands alike."""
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
    """Turn a verdict into unknown if the report's "Is CUDA available" line contradicts it."""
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
        raise InputError(f"No known build of {code.source} supports Python {python}.")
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
