"""Which kernels the driver can load on a GPU, and how many of a package's that makes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from gpufacts._compat.code import CodeFile, CodeImage, CodeModule, Platform
from gpufacts._compat.libraries import is_closed, is_torch_core, library_name, picks_kernels_by_gpu
from gpufacts._core.architecture import THOR, THOR_BEFORE_CUDA_13, ComputeCapability, current_number
from gpufacts._core.version import Version
from gpufacts._targets.plan import ORIN_JOINS_AMPERE, machine_code_runs_on, ptx_runs_on
from gpufacts._targets.toolkits import (
    Driver,
    cuda_for_machine_code,
    first_cuda,
    last_cuda,
    toolkits,
)

# nvcc's manual gives this version under --compress-mode.
_ZSTD_SINCE = Version(12, 4)
# nvcc writes Tile IR from this version on, which is also the first to compile it for Hopper.
_TILE_IR_SINCE = Version(13, 3)
# nvcc has --concat from this version on. NVIDIA does not say whether older drivers read it.
CONCAT_SINCE = Version(13, 4)
_THOR_RENUMBERED = Version(13, 0)

# These go from best to worst.
LoadStatus = Literal["native", "jit", "unknown", "old_driver", "missing"]
_RANK = {status: rank for rank, status in enumerate(get_args(LoadStatus))}

# A library that picks its kernels by GPU keeps some modules for older GPUs, whereas an outdated
# build has almost nothing else. To tell them apart, allow this many modules for older GPUs for each
# module that loads. cuBLASLt 12.8 has about 20 on a B300.
_OLDER_PER_FITTING = 1
_OLDER_PER_FITTING_IF_CLOSED = 100
# PyTorch builds all of its kernels for every target, except for those that need Hopper or later.
_HOPPER = (9, 0)


class Loading(NamedTuple):
    """How one module loads."""

    status: LoadStatus
    image: CodeImage | None = None
    # The CUDA version that the driver must support for that image.
    cuda_needed: Version | None = None

    @property
    def runs(self) -> bool:
        return self.status in ("native", "jit")


@dataclass(frozen=True, kw_only=True)
class Loader:
    """One GPU, with its driver and its host as far as they are known."""

    name: str
    capability: ComputeCapability
    driver: Driver | None = None
    # A driver that was seen with the GPU supports it, whatever the table of toolkits says.
    driver_was_seen: bool = False
    host: Platform = Platform()  # noqa: RUF009
    # The Python that a recommended PyTorch has to support.
    python: Version | None = None
    # Whether code that the driver has to compile counts as failing.
    require_sass: bool = False

    @property
    def first_cuda(self) -> Version | None:
        """No driver for an older CUDA knows the GPU."""
        return None if self.driver_was_seen else first_cuda(self.capability)

    @property
    def gpu_dropped(self) -> bool:
        last = None if self.driver_was_seen else last_cuda(self.capability)
        return bool(self.driver and last and self.driver.cuda > last)

    def load(self, module: CodeModule, built_with: Version | None) -> Loading:
        if self.gpu_dropped:
            return Loading("missing")
        fitting = [loading for image in module.images if (loading := self._fit(image, built_with))]
        if fitting:
            return min(fitting, key=_preference)
        parts = [self.load(part, built_with) for part in module.parts]
        if not parts:
            return Loading("missing")
        worst = max(parts, key=lambda part: (_RANK[part.status], part.cuda_needed or ()))
        return worst._replace(status="jit") if worst.status == "native" else worst

    def driver_reaches(self, cuda: Version | None) -> bool | None:
        """Whether the driver is new enough; None where either version is unknown."""
        if not (self.driver and cuda):
            return None
        if self.driver.cuda >= cuda:
            return True
        return None if self.driver.or_later else False

    def _fit(self, image: CodeImage, built_with: Version | None) -> Loading | None:
        """How one image would load; None if it is for other GPUs."""
        if image.kind == "other":
            return Loading("unknown", image)
        if image.kind == "machine_code":
            needs = self._machine_code_needs(image, built_with)
        else:
            needs = self._jit_needs(image)
        if needs is None:
            return None
        if image.zstd:
            needs.append(_ZSTD_SINCE)
        if built_with:
            needs.append(cuda_for_machine_code(built_with))
        is_thor = current_number(self.capability) == THOR
        if is_thor and image.target.capability > THOR_BEFORE_CUDA_13:
            needs.append(_THOR_RENUMBERED)
        if self.first_cuda and (needs or self.driver_reaches(self.first_cuda) is False):
            needs.append(self.first_cuda)
        needed = max(needs, default=None)
        if self.driver_reaches(needed) is False:
            return Loading("old_driver", image, needed)
        if image.concatenated and self.driver_reaches(CONCAT_SINCE) is False:
            return Loading("unknown", image, needed)
        return Loading("native" if image.kind == "machine_code" else "jit", image, needed)

    def _machine_code_needs(
        self, image: CodeImage, built_with: Version | None
    ) -> list[Version] | None:
        if machine_code_runs_on(image.target, self.capability):
            return []
        cuda = self.driver.cuda if self.driver else built_with
        joined = bool(cuda and cuda >= ORIN_JOINS_AMPERE)
        runs = machine_code_runs_on(image.target, self.capability, orin_is_ampere=joined)
        return [ORIN_JOINS_AMPERE] if runs else None

    def _jit_needs(self, image: CodeImage) -> list[Version] | None:
        if not (image.loadable and ptx_runs_on(image.target, self.capability)):
            return None
        if image.kind == "tile_ir":
            # A version of Tile IR has the number of the toolkit that introduced it.
            return [_TILE_IR_SINCE, image.ir_version or _TILE_IR_SINCE]
        return [_first_cuda_with(image.ir_version)] if image.ir_version else []


def _links_for(module: CodeModule, capability: ComputeCapability) -> bool:
    """Whether a link for that capability can take any of the module's images."""
    return any(
        machine_code_runs_on(image.target, capability, orin_is_ampere=True)
        if image.kind == "machine_code"
        else ptx_runs_on(image.target, capability)
        for image in module.images
    )


def _first_cuda_with(ptx_isa: Version) -> Version:
    newest = toolkits()[-1].version
    later = Version(newest.major, newest.minor + 1)
    return next((t.version for t in toolkits() if t.ptx_isa >= ptx_isa), later)


def _preference(loading: Loading) -> tuple[int, bool, int, bool]:
    """The driver takes SASS before PTX, and the newest target of either."""
    assert loading.image is not None
    capability, suffix = loading.image.target
    newest_first = -(capability.major * 10 + capability.minor)
    return _RANK[loading.status], loading.image.kind != "machine_code", newest_first, not suffix


class _ModuleLoading(NamedTuple):
    module: CodeModule
    copies: int
    loading: Loading


@dataclass
class Tally:
    """Counts of modules by how they load."""

    files: Sequence[CodeFile]
    # These two count every module, and those that a program may need on this GPU.
    every: Counter[Loading] = field(default_factory=Counter)
    needed: Counter[Loading] = field(default_factory=Counter)
    # These are the files with a needed module that does not load, or may not.
    files_not_covered: dict[str, None] = field(default_factory=dict)
    # These are the files with a needed module that the driver has to compile.
    files_needing_jit: dict[str, None] = field(default_factory=dict)

    def count(self, status: LoadStatus, *, needed: bool = False) -> int:
        loadings = self.needed if needed else self.every
        return sum(copies for loading, copies in loadings.items() if loading.status == status)

    def images(self, status: LoadStatus) -> set[CodeImage]:
        images = (loading.image for loading in self.every if loading.status == status)
        return set(filter(None, images))

    def cuda_needed(self, status: LoadStatus | None = None) -> Version | None:
        """The CUDA version that the modules with one status need; by default, the needed ones."""
        loadings = self.every if status else self.needed
        versions = (loading.cuda_needed for loading in loadings if status in (None, loading.status))
        return max(filter(None, versions), default=None)


def tally_modules(files: Sequence[CodeFile], loader: Loader) -> Tally:
    tally = Tally(files)
    any_loadable = any(image.loadable for file in files for image in file.distinct_images)
    for file in files:
        modules = list(_load_modules(file, loader, any_loadable))
        optional = _optional_modules(file, modules, loader)
        for module, copies, loading in modules:
            tally.every[loading] += copies
            if module not in optional:
                tally.needed[loading] += copies
                if not loading.runs:
                    tally.files_not_covered[file.name] = None
                elif loading.status == "jit":
                    tally.files_needing_jit[file.name] = None
            elif loading.runs:
                # The library would do without this PTX on an older driver, so it sets no minimum.
                tally.needed[loading._replace(cuda_needed=None)] += copies
    return tally


def _load_modules(file: CodeFile, loader: Loader, any_loadable: bool) -> Iterator[_ModuleLoading]:
    unlinked: dict[CodeModule, None] = {}
    for module, copies in file.distinct_modules.items():
        # Beside real code, LTO IR that suits the GPU is input to a later link, and no gap.
        is_lto = all(image.kind == "lto_ir" for image in module.images)
        if any_loadable and is_lto and _links_for(module, loader.capability):
            continue
        loading = loader.load(module, file.cuda)
        yield _ModuleLoading(module, copies, loading)
        if loading.status == "native" and loading.image:
            # nvlink only warns of an object that lacks a target, and links without its kernels.
            linked_for = loading.image.target.capability
            unlinked |= {part: None for part in module.parts if not _links_for(part, linked_for)}
    yield from (_ModuleLoading(part, 1, Loading("missing")) for part in unlinked)


def _optional_modules(
    file: CodeFile, modules: Sequence[_ModuleLoading], loader: Loader
) -> set[CodeModule]:
    """The modules with no SASS for the GPU, in a library that picks other kernels there."""
    if not picks_kernels_by_gpu(file.name):
        return set()
    # A library's general kernels are those built for the most generations, and it needs them.
    widest = max((_generations(entry.module) for entry in modules), default=0)
    general = (entry for entry in modules if _generations(entry.module) == widest)
    # Most of cuFFT is PTX on every GPU, and that of CUDA 12.8 has nothing else for 12.0.
    compiles = library_name(file.name) == "cufft" and any(entry.loading.runs for entry in modules)
    if not (compiles or any(_has_machine_code(entry.loading) for entry in general)):
        return set()
    fitting = sum(entry.copies for entry in modules if entry.loading.status != "missing")
    gaps = [entry for entry in modules if entry.loading.status == "missing"]
    if not is_torch_core(file.name):
        # On an old GPU, most of another library's modules may well be for newer ones.
        gaps = [entry for entry in gaps if _is_for_older_gpus(entry.module, loader)]
    allowed = _OLDER_PER_FITTING_IF_CLOSED if is_closed(file.name) else _OLDER_PER_FITTING
    # Two more let a small library have a module for each of its other GPUs.
    if sum(entry.copies for entry in gaps) > allowed * fitting + 2:
        return set()
    return {
        module
        for module, _, loading in modules
        # These libraries run on any driver of their major version, so they need none of their PTX.
        if not _has_machine_code(loading) and _may_be_specialized(module, file)
    }


def _is_for_older_gpus(module: CodeModule, loader: Loader) -> bool:
    return all(image.target.capability < loader.capability for image in module.images)


def _may_be_specialized(module: CodeModule, file: CodeFile) -> bool:
    """People build NCCL and PyTorch themselves, so only a known kind of gap is by design there."""
    if library_name(file.name) == "nccl":
        return all(image.target.suffix for image in module.images)
    if is_torch_core(file.name):
        return all(image.target.capability >= _HOPPER for image in module.images)
    return True


def _has_machine_code(loading: Loading) -> bool:
    """Whether there is SASS for the GPU, even if the driver is too old for it."""
    return bool(loading.image and loading.image.kind == "machine_code")


def _generations(module: CodeModule) -> int:
    # cuSPARSE keeps LTO IR for GPUs that it has long dropped.
    return len({image.target.capability.major for image in module.images if image.loadable})
