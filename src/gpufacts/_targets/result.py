"""What to compile for a set of GPUs."""

from dataclasses import dataclass
from typing import Literal

from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.target import Target
from gpufacts._core.version import Version
from gpufacts._render.result import Result, views_in
from gpufacts._targets.toolkits import Toolkit, driver_number, drivers_for

# The tool that the targets are written for.
TargetFormat = Literal["nvcc", "cmake", "torch"]

# torch.utils.cpp_extension checks against a list, which in PyTorch 2.14 lacks this capability.
_NOT_IN_TORCH = ComputeCapability(8, 8)


@dataclass(frozen=True, kw_only=True)
class TargetCoverage:
    """The compiler target whose code one GPU will run."""

    # The GPU's name.
    name: str
    compute_capability: ComputeCapability
    target: Target
    # Whether the driver has to compile the target's PTX.
    jit: bool = False
    # The oldest CUDA version that this GPU's driver must support.
    cuda_needed: Version


@dataclass(frozen=True, kw_only=True, repr=False)
class Targets(Result):
    """What to compile, for a set of GPUs and one toolkit. It prints as nvcc's flags."""

    _views = views_in("gpufacts._targets", data="views:targets_json")

    toolkit: Toolkit
    # The targets to build SASS (cubins) for.
    machine_code: tuple[Target, ...]
    # The targets to embed PTX for.
    ptx: tuple[Target, ...]
    # Which target serves each GPU.
    gpus: tuple[TargetCoverage, ...]
    # How the toolkit was chosen, and what a GPU loses by sharing a target.
    notes: tuple[str, ...] = ()
    # The snapshots that named the GPUs.
    files: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.nvcc

    def __repr__(self) -> str:
        return f"Targets({self.cmake!r}, cuda={self.cuda})"

    @property
    def cuda(self) -> Version:
        """The toolkit's version."""
        return self.toolkit.version

    @property
    def least_driver(self) -> str | None:
        """The oldest Linux driver that runs the code on all of the GPUs."""
        return driver_number(max(gpu.cuda_needed for gpu in self.gpus))

    @property
    def nvcc_flags(self) -> tuple[str, ...]:
        """The -gencode flags, as separate arguments."""
        return (
            *(target.gencode() for target in self.machine_code),
            *(target.gencode(ptx=True) for target in self.ptx),
        )

    @property
    def nvcc(self) -> str:
        """The -gencode flags, as one line."""
        return " ".join(self.nvcc_flags)

    @property
    def cmake(self) -> str:
        """The value of CMAKE_CUDA_ARCHITECTURES."""
        endings = {(True, True): "", (True, False): "-real", (False, True): "-virtual"}
        return ";".join(
            target.number + endings[target in self.machine_code, target in self.ptx]
            for target in self._all()
        )

    @property
    def torch(self) -> str | None:
        """The value of TORCH_CUDA_ARCH_LIST; None where PyTorch would refuse it."""
        if any(t.suffix == "f" or t.capability == _NOT_IN_TORCH for t in self._all()):
            return None
        return ";".join(
            f"{target.capability}{target.suffix}{'+PTX' if target in self.ptx else ''}"
            for target in self._all()
        )

    def text(self, form: TargetFormat) -> str:
        """Return the targets in the format of one tool: "nvcc", "cmake" or "torch"."""
        text = {"nvcc": self.nvcc, "cmake": self.cmake, "torch": self.torch}[form]
        if text is None:
            raise InputError(
                "PyTorch's extension builder does not accept family-specific (f) targets or 8.8 "
                "in TORCH_CUDA_ARCH_LIST. Use architecture-specific (a) targets, or pass it the "
                "nvcc flags instead."
            )
        return text

    def remarks(self, form: TargetFormat = "nvcc") -> list[str]:
        """Return what the command prints on standard error: the notes, and the driver needed."""
        lines = [*self.notes, self._drivers()]
        if any(t.suffix for t in self.machine_code) and any(not t.suffix for t in self.ptx):
            lines.append(
                "The PTX is for a target with no a or f suffix, so your source must also compile "
                "without architecture-specific instructions. If it does not, pass --no-ptx."
            )
        if form == "cmake" and any(target.suffix == "f" for target in self.machine_code):
            lines.append(
                "Family-specific (f) targets need a recent CMake: 3.25 rejects them, and 4.5 "
                "accepts them."
            )
        return lines

    def _drivers(self) -> str:
        needed = max(gpu.cuda_needed for gpu in self.gpus)
        sentence = f"On Linux, this code needs {drivers_for(needed)}"
        neediest = [gpu.name for gpu in self.gpus if gpu.cuda_needed == needed]
        if len(neediest) < len(self.gpus):
            sentence += f", because of {', '.join(dict.fromkeys(neediest))}"
        if self.ptx and self.cuda > needed:
            sentence += f". JIT-compiling its PTX needs {drivers_for(self.cuda)}"
        return f"{sentence}."

    def _inputs(self) -> tuple[str, ...]:
        return self.files

    def _all(self) -> list[Target]:
        return sorted({*self.machine_code, *self.ptx})
