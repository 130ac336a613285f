"""The GPU code that a file or a package holds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from gpufacts._compat.platforms import Platform
from gpufacts._core.target import Target
from gpufacts._core.target_list import ListEntry
from gpufacts._core.version import Version

# "other" is a kind of image that gpufacts does not know.
ImageKind = Literal["machine_code", "ptx", "tile_ir", "lto_ir", "other"]
# "host" is a library or a program. "relocatable" was built with -rdc and is not linked yet. "loose"
# is a cubin, PTX or fatbin file. "list" is a list of targets, typed or published.
CodeFileKind = Literal["host", "relocatable", "loose", "list"]

CUDA_SOURCE_ENDINGS = (".cu", ".cuh")
_PREFIXES = {"machine_code": "sm", "ptx": "compute", "tile_ir": "tile", "lto_ir": "lto"}


# Images and modules are tuples because a large library has 100,000 of them to hash.
class CodeImage(NamedTuple):
    """A module, compiled for one target."""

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
    """What the driver loads as a unit, picking one image: usually one source file's kernels."""

    images: tuple[CodeImage, ...]
    # Whether it has no kernels and no data, like the stub that nvcc adds when it links.
    empty: bool = False
    # What it was linked from. The driver links these anew where no image fits.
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
    # The host that a library or a program is for.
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
        """Each module that is not empty, and how many are like it."""
        return Counter(module for module in self.modules if not module.empty)

    @cached_property
    def distinct_images(self) -> frozenset[CodeImage]:
        """The images of those modules, and of what they were linked from."""
        pieces = (piece for module in self.distinct_modules for piece in (module, *module.parts))
        return frozenset(image for piece in pieces for image in piece.images)

    @property
    def ptx_isa(self) -> Version | None:
        """The newest version among its PTX."""
        versions = (image.ir_version for image in self.distinct_images if image.kind == "ptx")
        return max(filter(None, versions), default=None)

    def images(self, kind: ImageKind) -> tuple[str, ...]:
        """The names of its targets of one kind, lowest first."""
        return image_names(image for image in self.distinct_images if image.kind == kind)


@dataclass(frozen=True, kw_only=True)
class InstalledPackage:
    """A package that holds CUDA code or may, one of several wheels, or a PyTorch without CUDA."""

    name: str
    version: str
    # Its files that hold CUDA code.
    files: tuple[CodeFile, ...] = field(repr=False)
    # The toolkit that built it. None if that is unknown, or it has a library for each version.
    cuda: Version | None = None
    # What it serves, such as "profiling", if programs run without it.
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
    # One source for each cubin is only what that was built from.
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
