"""Compiles the measuring kernels with NVRTC, and names what can stop a test."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import GpuFactsError
from gpufacts._core.frozen import FrozenMap

# More than any GPU has SMs.
STAMP_SLOTS = 256

_SOURCES = Path(__file__).parent / "kernels"


class SkippedError(GpuFactsError):
    """The test cannot run here. The message is the reason."""


class FailedError(GpuFactsError):
    """The test ran and went wrong."""


class WrongResultError(FailedError):
    """The GPU computed or moved something wrongly."""


@dataclass(frozen=True)
class CudaKernel:
    """A file of kernels/, and the macros that make one test of it."""

    name: str
    source: str
    threads: int
    macros: Mapping[str, object]
    # "a" for instructions that only one architecture has, as in sm_90a.
    target_suffix: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "macros", FrozenMap(self.macros))

    @property
    def definitions(self) -> list[str]:
        """The compiler's -D options."""
        common = {"NAME": self.name, "THREADS": self.threads, "STAMP_SLOTS": STAMP_SLOTS}
        return [f"-D{name}={value}" for name, value in {**common, **self.macros}.items()]


@cache
def supported_capabilities() -> tuple[ComputeCapability, ...]:
    from cuda.bindings import nvrtc

    numbers = _checked(nvrtc.nvrtcGetSupportedArchs())
    return tuple(ComputeCapability(*divmod(number, 10)) for number in sorted(numbers))


def compile_kernel(kernel: CudaKernel, capability: ComputeCapability) -> bytes:
    """A cubin; for a GPU newer than the compiler, PTX for the driver to finish."""
    from cuda.bindings import nvrtc

    newest = max(known for known in supported_capabilities() if known <= capability)
    is_known = newest == capability
    target = capability.sm if is_known else newest.sm.replace("sm", "compute")
    options = [f"-arch={target}{kernel.target_suffix}", "-std=c++17", *kernel.definitions]
    headers = sorted(_SOURCES.glob("*.cuh"))
    program = _checked(
        nvrtc.nvrtcCreateProgram(
            (_SOURCES / kernel.source).read_bytes(),
            kernel.source.encode(),
            len(headers),
            [header.read_bytes() for header in headers],
            [header.name.encode() for header in headers],
        )
    )

    def fetch(size_of: Any, read: Any) -> bytes:
        buffer = b" " * int(_checked(size_of(program)))
        read(program, buffer)
        return buffer

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            text = " ".join(log.decode(errors="replace").rstrip("\0").split())
            raise FailedError(f"NVRTC could not compile it for {target}: {text[:400]}")
        if is_known:
            return fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(reply: tuple[Any, Any]) -> Any:
    status, value = reply
    if status:
        raise FailedError(f"NVRTC answered {status.name}")
    return value
