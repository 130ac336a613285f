"""The GPU code that a file or a package holds, and the platform that it is for."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.gpu import Gpu
from gpufacts._core.target import ListEntry, Target
from gpufacts._core.version import Version
from gpufacts._resolve.find import NamedGpu

_OS_WORDS = {"linux": "linux", "windows": r"\bwin"}
_PROCESSOR_WORDS = {"x86_64": "x86.64|amd64|x64", "aarch64": "aarch64|arm64|sbsa", "ppc64le": "ppc"}
_TITLES = {"linux": "Linux", "windows": "Windows", "x86_64": "x86-64", "aarch64": "Arm (aarch64)"}
# NVIDIA's superchips come with its own Arm processor, and the T4G only with AWS's Graviton.
_ARM_HOSTED = re.compile(r"\b(GH200|GB200|GB300|VR200|T4G)\b")
# A wheel's name ends in its tags for Python, the ABI and the platform.
_WHEEL_NAME = re.compile(r"-[^-/]+-[^-/]+-((?:\w*linux|win)[^-/]*)\.whl$", re.IGNORECASE)

# "machine_code" is SASS, in a cubin. "other" is a kind of image that gpufacts does not know.
ImageKind = Literal["machine_code", "ptx", "tile_ir", "lto_ir", "other"]
# "host" is a library or an executable. "relocatable" was built with -rdc and is not linked yet.
# "loose" is a standalone cubin, PTX or fatbin file. "list" is an architecture list, either typed by
# the user or that of a published PyTorch build.
CodeFileKind = Literal["host", "relocatable", "loose", "list"]

CUDA_SOURCE_ENDINGS = (".cu", ".cuh")
_PREFIXES = {"machine_code": "sm", "ptx": "compute", "tile_ir": "tile", "lto_ir": "lto"}

# These are names such as libbitsandbytes_cuda124.so and cu12/_kernels.so.
_VERSION_IN_NAME = re.compile(r"(?<![a-z])cu(?:da)?[-_]?(1\d)[._]?(\d)?(?!\d)", re.IGNORECASE)
# bitsandbytes up to 0.44 has a second set of libraries, which it loads on GPUs before Turing.
_BEFORE_TURING = "_nocublaslt"
_TURING = (7, 5)


class Platform(NamedTuple):
    """An operating system and a processor. None is unknown."""

    # "linux" or "windows".
    os_name: str | None = None
    # "x86_64", "aarch64" or "ppc64le".
    processor: str | None = None

    def __str__(self) -> str:
        return " ".join(_TITLES.get(part, part) for part in self if part)

    @property
    def tag(self) -> str:
        """The form that options and JSON use, such as linux-x86_64."""
        return "-".join(filter(None, self))

    @classmethod
    def parse(cls, text: str) -> "Platform":
        """Read linux-aarch64, windows, arm64, or a wheel's tag such as win_amd64."""
        platform = platform_in(text)
        if not any(platform) or re.search("darwin|mac", text, re.IGNORECASE):
            raise InputError(
                f"{text!r} is not a platform that CUDA runs on. Use linux-x86_64, linux-aarch64 "
                "or windows-x86_64."
            )
        return platform

    def fits(self, host: "Platform") -> bool:
        """Whether nothing that is known of the two differs."""
        return all(None in pair or pair[0] == pair[1] for pair in zip(self, host, strict=True))

    def completed_by(self, other: "Platform") -> "Platform":
        """This platform, with its unknown parts taken from `other`."""
        return Platform(self.os_name or other.os_name, self.processor or other.processor)


def host_of(named: NamedGpu) -> Platform:
    """What the GPU's machine, or else the product itself, tells about its host."""
    system = named.machine.raw.get("system", {}) if named.machine else {}
    recorded = platform_in(f"{system.get('platform')} {system.get('processor')}")
    is_arm = all(map(_has_arm_host, named.gpu.members))
    return recorded.completed_by(Platform(processor="aarch64" if is_arm else None))


def wheel_platform(file_name: str) -> Platform | None:
    """The platform that a wheel's name ties it to, if any."""
    match = _WHEEL_NAME.search(file_name)
    return platform_in(match[1]) if match else None


def platform_in(text: str) -> Platform:
    def first_match(patterns: dict[str, str]) -> str | None:
        names = (name for name in patterns if re.search(patterns[name], text, re.IGNORECASE))
        return next(names, None)

    return Platform(first_match(_OS_WORDS), first_match(_PROCESSOR_WORDS))


def _has_arm_host(gpu: Gpu) -> bool:
    integrated = bool(gpu.architecture and gpu.architecture.is_integrated)
    return integrated or bool(_ARM_HOSTED.search(gpu.product or gpu.name))


# Images and modules are tuples because a large library has 100,000 of them to hash.
class CodeImage(NamedTuple):
    """One cubin, PTX or IR image: a module compiled for one target."""

    kind: ImageKind
    target: Target
    # The version of the PTX ISA or of Tile IR.
    ir_version: Version | None = None
    # Whether it is compressed with zstd.
    zstd: bool = False
    # Whether nvcc --concat packed it together with others.
    concatenated: bool = False

    def __str__(self) -> str:
        prefix = _PREFIXES.get(self.kind)
        return f"{prefix}_{self.target.number}" if prefix else "unknown"

    @property
    def loadable(self) -> bool:
        """Whether a driver is known to load this kind of image."""
        return self.kind in ("machine_code", "ptx", "tile_ir")


class CodeModule(NamedTuple):
    """One fatbin, from which the driver picks one image.

    It usually has the kernels of one source file.
    """

    images: tuple[CodeImage, ...]
    # Whether it has no kernels and no data, like the stub that nvcc adds when it links.
    empty: bool = False
    # The modules that it was linked from. The driver links these again if no image fits the GPU.
    parts: tuple["CodeModule", ...] = ()


@dataclass(frozen=True, kw_only=True)
class CodeFile:
    """One binary, and the GPU code in it."""

    # Its path within the wheel, package or folder.
    name: str
    kind: CodeFileKind
    modules: tuple[CodeModule, ...] = field(repr=False)
    # The toolkit that built it, from one of its cubins. Others may be from a later minor version.
    cuda: Version | None = None
    # The operating system and CPU that a library or an executable is built for.
    platform: Platform | None = None
    # The file names of the shared libraries that it links.
    links: tuple[str, ...] = field(default=(), repr=False)
    # The folders in which it tells the loader to look for those (its RPATH or RUNPATH).
    library_folders: tuple[str, ...] = field(default=(), repr=False)
    # In an environment: the CUDA libraries that it needs and that are not installed.
    missing_libraries: tuple[str, ...] = ()
    # Why it could not be read. It then has no modules, whatever it was meant to hold.
    error: str | None = field(default=None, repr=False)

    @cached_property
    def distinct_modules(self) -> Counter[CodeModule]:
        """Each distinct module that is not empty, with its number of copies."""
        return Counter(module for module in self.modules if not module.empty)

    @cached_property
    def distinct_images(self) -> frozenset[CodeImage]:
        """The images of those modules, and of what they were linked from."""
        pieces = (piece for module in self.distinct_modules for piece in (module, *module.parts))
        return frozenset(image for piece in pieces for image in piece.images)

    @property
    def ptx_isa(self) -> Version | None:
        """The newest PTX ISA version in the file."""
        versions = (image.ir_version for image in self.distinct_images if image.kind == "ptx")
        return max(filter(None, versions), default=None)

    def images(self, kind: ImageKind) -> tuple[str, ...]:
        """Return the names of its targets of one kind, such as "sm_80", lowest first."""
        return image_names(image for image in self.distinct_images if image.kind == kind)


@dataclass(frozen=True, kw_only=True)
class InstalledPackage:
    """A package that has or may have CUDA code, one of several wheels, or a CPU-only PyTorch."""

    name: str
    version: str
    # Its files that hold CUDA code.
    files: tuple[CodeFile, ...] = field(repr=False)
    # The toolkit that built it. None if that is unknown, or it has a library for each version.
    cuda: Version | None = None
    # For an optional library, the only feature that needs it, such as "profiling".
    optional_for: str | None = None
    # Why some of its files could not be read.
    errors: tuple[str, ...] = ()
    # Whether it ships its kernels as CUDA source files, beside a few loose cubins or PTX files.
    compiles_at_run_time: bool = False


def with_code(files: Iterable[CodeFile]) -> tuple[CodeFile, ...]:
    return tuple(file for file in files if file.distinct_modules)


def errors_of(files: Iterable[CodeFile]) -> tuple[str, ...]:
    return tuple(file.error for file in files if file.error)


def compiles_at_run_time(files: Sequence[CodeFile]) -> bool:
    """Whether a package has its kernels as source, and its loose code only adds to those."""
    built = with_code(files)
    sources = sum(file.name.endswith(CUDA_SOURCE_ENDINGS) for file in files)
    if not (built and sources and all(file.kind == "loose" for file in built)):
        return False
    # With one source file per cubin, the sources are just what the cubins were built from.
    return sources > len(built) or not any(file.images("machine_code") for file in built)


def image_names(images: Iterable[CodeImage]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, sorted(images, key=lambda i: (i.kind, i.target)))))


def listed_module(entries: Iterable[ListEntry], ptx_isa: Version | None) -> CodeModule:
    """The module that a build with a list of targets makes."""
    images = (
        CodeImage(kind, entry.target, ptx_isa if kind == "ptx" else None)
        for entry in entries
        if entry.target
        for kind in entry.kinds
    )
    return CodeModule(tuple(dict.fromkeys(images)))


class Alternatives:
    """Splits files into those that always load, and sets with one library per CUDA version."""

    def __init__(self, files: Sequence[CodeFile]) -> None:
        sets: dict[str, dict[Version, list[CodeFile]]] = {}
        for file in files:
            if match := _VERSION_IN_NAME.search(file.name):
                key = file.name.replace(match[0], "").replace(_BEFORE_TURING, "")
                version = Version(int(match[1]), int(match[2] or 0))
                sets.setdefault(key, {}).setdefault(version, []).append(file)
        self._sets = [libraries for libraries in sets.values() if len(libraries) > 1]
        names = {file.name for libraries in self._sets for file in chain(*libraries.values())}
        self.always_loaded = [file for file in files if file.name not in names]
        self.versions = sorted({version for libraries in self._sets for version in libraries})

    def loaded_for(self, cuda: Version, gpu: ComputeCapability) -> list[CodeFile]:
        """The library of each set that goes with a CUDA version. Empty if a set has none.

        This is bitsandbytes' rule: the nearest older version of that major, or the nearest newer.
        """
        loaded = []
        for libraries in self._sets:
            same_major = [version for version in libraries if version.major == cuda.major]
            if not same_major:
                return []
            nearest = max((v for v in same_major if v <= cuda), default=min(same_major))
            files = libraries[nearest]
            suiting = (file for file in files if (_BEFORE_TURING in file.name) == (gpu < _TURING))
            loaded.append(next(suiting, files[0]))
        return loaded
