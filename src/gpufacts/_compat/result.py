"""What a source holds, and whether it runs on some GPUs."""

from dataclasses import dataclass
from typing import Literal

from gpufacts._compat.code import CodeFile, InstalledPackage
from gpufacts._compat.torch_builds import TorchBuild
from gpufacts._compat.torch_choice import BuildVerdict
from gpufacts._compat.verdict import CompatVerdict, all_run
from gpufacts._core.version import Version
from gpufacts._render.result import Result, views_in

# "files" are judged together, and "wheels" one by one. "report" is the output of collect_env.
SourceKind = Literal["files", "wheels", "environment", "builds", "report"]


@dataclass(frozen=True, kw_only=True, repr=False)
class DeviceCode(Result):
    """The SASS and PTX found in a binary, wheel, package or environment."""

    _views = views_in("gpufacts._compat.views", text="text:code_text", data="data:code_json")

    # The source, as it was given.
    source: str
    kind: SourceKind = "files"
    # The files that hold GPU code.
    files: tuple[CodeFile, ...]
    # The packages of an environment, or the wheels, that those files belong to.
    packages: tuple[InstalledPackage, ...] = ()
    # For a "torch==..." source: the published builds that it matches.
    builds: tuple[TorchBuild, ...] = ()
    # The CUDA version by which a package picks one of its libraries: PyTorch's, or the one given.
    torch_cuda: Version | None = None
    # For an environment or a report: its Python, its operating system and its PyTorch.
    python: Version | None = None
    system: str | None = None
    torch_version: str | None = None
    # For an environment: the version of the NVRTC that its PyTorch compiles with.
    nvrtc: Version | None = None
    # Why each file that may hold GPU code could not be read.
    unread: tuple[str, ...] = ()
    # Whether it is a package that compiles its kernels from source at run time, so that `files` has
    # only a few extra cubins or PTX files.
    compiles_at_run_time: bool = False
    # Remarks on the files, such as which ones were left out.
    notes: tuple[str, ...] = ()
    # The files and folders that were read.
    paths: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"DeviceCode({self.source!r}, {len(self.files)} files)"

    def _inputs(self) -> tuple[str, ...]:
        return self.paths


@dataclass(frozen=True, kw_only=True, repr=False)
class Compatibility(DeviceCode):
    """The GPU code that was found, and a verdict for each distinct GPU, driver and host."""

    _views = views_in("gpufacts._compat.views", text="text:compat_text", data="data:compat_json")

    verdicts: tuple[CompatVerdict, ...]
    # The versions of the drivers that were judged, where those are known.
    drivers: tuple[str, ...] = ()
    # For a "torch==..." source: the build that `verdicts` is about. If any build runs, this is the
    # best one.
    build: TorchBuild | None = None
    # For a "torch==..." source: the verdicts on each CUDA variant of the version of `build`.
    build_verdicts: tuple[BuildVerdict, ...] = ()
    # For a "torch==..." source with no GPU: whether the driver is too old for every build.
    driver_too_old: bool = False

    def __repr__(self) -> str:
        return f"Compatibility({self.source!r}, runs={self.runs})"

    @property
    def runs(self) -> bool | None:
        """Whether it runs on every GPU; None if that is unknown, or no GPU was judged."""
        return False if self.driver_too_old else all_run(self.verdicts)

    @property
    def install_command(self) -> str | None:
        """The pip command for `build`. None if there is no build, or it may not run on some GPU."""
        is_usable = self.runs or not self.verdicts
        return self.build.install_command if self.build and is_usable else None
