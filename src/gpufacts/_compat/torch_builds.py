"""PyTorch's published CUDA builds. data/torch_builds.csv has a row for each build and platform.

Which builds exist follows PyTorch's wheel index up to 2.13, as racinmat/pytorch-compatibility lists
it at 4f3ec19, and pytorch/test-infra's release matrix for 2.14. After that, a build is here only if
it is on PyPI or public lock files name its wheel. The `sources` column says where an architecture
list is from:

    builder     the release's branch of pytorch/builder
    tag         pytorch/pytorch's build script at the release's tag, as quoted in that listing
    script      pytorch/pytorch's build script for that platform, from around the release
    release-md  the CUDA support matrix in pytorch/pytorch's RELEASE.md
    torch-cuda  the table of builds in the release's own torch/cuda/__init__.py
    report      torch.cuda.get_arch_list(), as users have published it
    wheel       the code in the wheel on PyPI, of the row's last version

An empty list is unknown. `magma_architectures` is set where the MAGMA library that PyTorch links
for that CUDA version covers fewer GPUs than PyTorch does; it was read from the wheels on PyPI.
"""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from gpufacts._compat.code import CodeFile, CodeImage, CodeModule, Platform, listed_module
from gpufacts._compat.libraries import MAGMA_KERNELS
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.frozen import FrozenMap
from gpufacts._core.target import Target, parse_target_list
from gpufacts._core.version import Version
from gpufacts._targets.toolkits import toolkits_named

# This version stands for the newest one that runs.
AUTO = "torch==auto"

_REQUIREMENT = re.compile(r"\s*(?:py)?torch\s*([=<>~!]=*)\s*(\S+)\s*", re.IGNORECASE)
_VERSION = re.compile(r"(auto|\d+\.\d+(?:\.\d+(?:\.dev\d+)?|\.\*)?)(?:\+([\w.]+))?")
# The aarch64 wheels of these builds lack +cu124 in their version, so pip must not ask for it.
_UNLABELLED_ON_ARM = re.compile(r"torch==2\.[45]\.\d\+cu124")
_KERNELS = "PyTorch's kernels"
_LINUX_PTX_SINCE = Version(12, 8)
_UNKNOWN_CODE = CodeModule((CodeImage("other", Target(ComputeCapability(0, 0))),))


@dataclass(frozen=True, kw_only=True)
class TorchBuild:
    """One published build of PyTorch."""

    # PyTorch's version, such as "2.7.1".
    version: str
    # The toolkit that built it.
    cuda: Version
    # The Python versions that it has wheels for, such as "3.9-3.13". Empty if that is unknown.
    python: str = field(repr=False)
    # Its TORCH_CUDA_ARCH_LIST on each platform, such as linux-x86_64. None is unknown.
    architectures: Mapping[str, str | None] = field(repr=False)
    # The platforms on which a plain `pip install torch==VERSION` gives this build.
    pypi_platforms: tuple[str, ...] = field(repr=False)
    # Its targets on all platforms, as if they had been read from its wheels.
    files: tuple[CodeFile, ...] = field(repr=False)
    # Whether it is PyTorch's own wheel. A conda, NVIDIA or source build may have other targets.
    is_wheel: bool = field(default=True, repr=False)

    def __str__(self) -> str:
        return f"torch=={self.version}+cu{self.cuda.major}{self.cuda.minor}"

    @property
    def install_command(self) -> str:
        """The pip command that installs it."""
        return install_command(str(self))

    def supports_python(self, python: Version) -> bool:
        """Whether it has wheels for a version of Python."""
        if not self.python:
            return True
        oldest, _, newest = self.python.removesuffix("+").partition("-")
        return Version.parse(oldest) <= python <= (Version.parse(newest) if newest else python)


def install_command(build: str) -> str:
    """The pip command for a name such as torch==2.7.1+cu128."""
    version, _, variant = build.partition("+")
    name = version if _UNLABELLED_ON_ARM.fullmatch(build) else build
    return f"pip install {name} --index-url https://download.pytorch.org/whl/{variant}"


def is_torch_requirement(text: str) -> bool:
    return bool(_REQUIREMENT.fullmatch(text))


def builds_named(requirement: str) -> list[TorchBuild]:
    """The builds of torch==2.7.1+cu128, 2.7.1, 2.7.* or auto, newest first. Raises for none."""
    match = _REQUIREMENT.fullmatch(requirement)
    wanted = match and match[1] in ("==", "=") and _VERSION.fullmatch(match[2].lower())
    if not wanted:
        raise InputError(
            f"Cannot look up {requirement!r}: name exactly one release. Write torch==2.7.1+cu128 "
            f'for one build, torch==2.7.1 or "torch==2.7.*" for its CUDA variants, or {AUTO} for '
            "the newest that runs. For a nightly build, give its wheel."
        )
    version, variant = wanted.groups()
    if variant and not variant.startswith("cu"):
        raise InputError(f"{requirement} is not a CUDA build, and holds no CUDA code.")
    builds = [build for build in torch_builds() if _has_version(build, version)]
    if not builds and variant and not version.endswith("*"):
        return [_unlisted_build(version, toolkits_named(variant)[-1].version)]
    if not builds:
        span = f"{torch_builds()[-1].version} to {torch_builds()[0].version}"
        raise InputError(
            f"PyTorch {version} is unknown: gpufacts knows the releases from {span}. Give its "
            f"wheel, or add its CUDA version, as in {version}+cu118."
        )
    named = [build for build in builds if not variant or str(build).endswith(f"+{variant}")]
    if not named:
        known = ", ".join(sorted({str(build).partition("+")[2] for build in builds}))
        raise InputError(f"{requirement} is unknown: the known builds of that version are {known}.")
    return named


def reported_build(version: str, cuda: Version) -> TorchBuild:
    """The build of a `torch.__version__` and a `torch.version.cuda`, in the table or not."""
    release, _, label = version.partition("+")
    listed = (b for b in torch_builds() if (b.version, b.cuda) == (release, cuda))
    build = next(listed, None) or _unlisted_build(release, cuda)
    return replace(build, is_wheel=label == f"cu{cuda.major}{cuda.minor}")


def widest_code(build: TorchBuild, host: Platform) -> CodeFile:
    """The most that a build with unknown targets can hold: every target of its toolkit."""
    toolkit = toolkits_named(build.cuda)[-1]
    images = [CodeImage("machine_code", target) for target in sorted(toolkit.targets)]
    # In the table, no wheel for Linux has PTX before CUDA 12.8.
    if not build.is_wheel or host.os_name == "windows" or build.cuda >= _LINUX_PTX_SINCE:
        images.append(CodeImage("ptx", min(toolkit.targets), toolkit.ptx_isa))
    module = CodeModule(tuple(images))
    return CodeFile(name=_KERNELS, kind="list", modules=(module,), cuda=build.cuda)


def _unlisted_build(version: str, cuda: Version) -> TorchBuild:
    return TorchBuild(
        version=version,
        cuda=cuda,
        python="",
        architectures=FrozenMap({}),
        pypi_platforms=(),
        files=(CodeFile(name=_KERNELS, kind="list", modules=(_UNKNOWN_CODE,), cuda=cuda),),
    )


def _has_version(build: TorchBuild, version: str) -> bool:
    if version == "auto":
        return True
    if version.endswith("*"):
        return build.version.startswith(version.removesuffix("*"))
    # As for pip, 2.7 means 2.7.0.
    return build.version in (version, f"{version}.0")


@cache
def torch_builds() -> tuple[TorchBuild, ...]:
    """Every build: the newest version first, and within it the oldest CUDA first."""
    rows: dict[tuple[str, str], list[dict[str, str]]] = {}
    with open(Path(__file__).with_name("data") / "torch_builds.csv", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            for version in row["versions"].split("|"):
                rows.setdefault((version, row["variant"]), []).append(row)
    builds = [_build(version, build_rows) for (version, _), build_rows in rows.items()]
    builds.sort(key=lambda build: build.cuda)
    return tuple(sorted(builds, key=release_number, reverse=True))


def release_number(build: TorchBuild) -> tuple[int, ...]:
    """PyTorch's version in a form that sorts."""
    return tuple(map(int, re.findall(r"\d+", build.version)))


def _build(version: str, rows: list[dict[str, str]]) -> TorchBuild:
    toolkit = toolkits_named(rows[0]["variant"])[0]

    def code_file(name: str, row: dict[str, str], column: str) -> CodeFile:
        module = _module(row[column], toolkit.ptx_isa)
        platform = Platform.parse(row["platform"])
        return CodeFile(
            name=name, kind="list", modules=(module,), cuda=toolkit.version, platform=platform
        )

    magma = "magma_architectures"
    return TorchBuild(
        version=version,
        cuda=toolkit.version,
        python=rows[0]["python"],
        architectures=FrozenMap({row["platform"]: row["architectures"] or None for row in rows}),
        pypi_platforms=tuple(row["platform"] for row in rows if row["on_pypi"]),
        files=(
            *(code_file(_KERNELS, row, "architectures") for row in rows),
            *(code_file(MAGMA_KERNELS, row, magma) for row in rows if row[magma]),
        ),
    )


@cache
def _module(architectures: str, ptx_isa: Version) -> CodeModule:
    if not architectures:
        return _UNKNOWN_CODE
    return listed_module(parse_target_list(architectures), ptx_isa)
