"""Which image of a module the driver would load on a GPU, and what driver that takes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from gpufacts._compat.code import CodeImage, CodeModule
from gpufacts._compat.platforms import Platform
from gpufacts._core.architecture import THOR, THOR_BEFORE_CUDA_13, ComputeCapability, current_number
from gpufacts._core.version import Version
from gpufacts._targets.drivers import Driver, cuda_for_machine_code, first_cuda, last_cuda
from gpufacts._targets.rules import ORIN_JOINS_AMPERE, machine_code_runs_on, ptx_runs_on
from gpufacts._targets.toolkits import toolkits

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


class Loading(NamedTuple):
    """How one module loads."""

    status: LoadStatus
    image: CodeImage | None = None
    # The CUDA version that the driver has to reach for that image.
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


def links_for(module: CodeModule, capability: ComputeCapability) -> bool:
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
    """The driver takes machine code before PTX, and the newest target of either."""
    assert loading.image is not None
    capability, suffix = loading.image.target
    newest_first = -(capability.major * 10 + capability.minor)
    return _RANK[loading.status], loading.image.kind != "machine_code", newest_first, not suffix
