"""Compiler targets such as sm_90a, and the lists of them that build systems take."""

import re
from typing import Literal, NamedTuple

from gpufacts._core.architecture import ComputeCapability

CodeKind = Literal["machine_code", "ptx", "lto_ir"]

# torch.utils.cpp_extension 2.14 expands these names.
_TORCH_NAMES = {
    "kepler+tesla": "3.7",
    "kepler": "3.5+ptx",
    "maxwell+tegra": "5.3",
    "maxwell": "5.0 5.2+ptx",
    "pascal": "6.0 6.1+ptx",
    "volta+tegra": "7.2",
    "volta": "7.0+ptx",
    "turing": "7.5+ptx",
    "ampere+tegra": "8.7",
    "ampere": "8.0 8.6+ptx",
    "ada": "8.9+ptx",
    "hopper": "9.0+ptx",
    "blackwell+tegra": "11.0",
    "blackwell": "10.0 10.3 12.0 12.1+ptx",
    "rubin": "10.7+ptx",
}
_VARIABLE = re.compile(r"(?:export +|-d)?(?:\w*cuda_arch\w*|cudaarchs)(?::string)?=")
_GENCODE = re.compile(r"(?:(?:-gencode|--generate-code)[= ]*)?[\"']?arch=compute_\w+, *code=")
_ARCH_WITH_CODE = re.compile(
    r"(?:-arch|--gpu-architecture)[= ]+compute_\w+ +(?:-code|--gpu-code)[= ]+"
)
_ARCH = re.compile(r"(?:-arch|--gpu-architecture)[= ]+sm_(\d+)([af]?)")
_SEPARATORS = re.compile(r"[\s;,\[\]()\"'\\]+")
_WORD = re.compile(
    r"(?P<prefix>sm_?|compute_|lto_)?(?P<target>\d{1,2}\.?\d[af]?)(?P<ending>\+ptx|-real|-virtual)?"
)
_BOTH: tuple[CodeKind, ...] = ("machine_code", "ptx")
_KINDS: dict[str, tuple[CodeKind, ...]] = {
    "+ptx": _BOTH,
    "-real": ("machine_code",),
    "-virtual": ("ptx",),
    "sm": ("machine_code",),
    "sm_": ("machine_code",),
    "compute_": ("ptx",),
    "lto_": ("lto_ir",),
}


class Target(NamedTuple):
    """A compiler target, such as sm_90a."""

    capability: ComputeCapability
    # "a" for an architecture-specific target, "f" for a family-specific one, or empty.
    suffix: str = ""

    def __str__(self) -> str:
        return f"sm_{self.number}"

    @property
    def number(self) -> str:
        """The name without its prefix, such as 90a."""
        return f"{self.capability.major}{self.capability.minor}{self.suffix}"

    @property
    def virtual(self) -> str:
        """The name of its PTX, such as compute_90a."""
        return f"compute_{self.number}"

    @classmethod
    def parse(cls, text: str) -> "Target | None":
        """Read 90a, 9.0a, sm_90a or compute_90a. None for any other text."""
        text = text.strip().lower()
        capability = ComputeCapability.parse(text) or ComputeCapability.parse(f"sm_{text}")
        return capability and cls(capability, text[-1] if text[-1] in "af" else "")

    def gencode(self, *, ptx: bool = False) -> str:
        """Return nvcc's -gencode flag, for SASS or for PTX. It needs no quoting in a shell."""
        return f"-gencode=arch={self.virtual},code={self.virtual if ptx else self}"


class ListEntry(NamedTuple):
    """One word of a list, and the code that a build makes for it."""

    word: str
    # This is None for a word that is not a target.
    target: Target | None = None
    kinds: tuple[CodeKind, ...] = ()


def parse_target_list(text: str) -> list[ListEntry]:
    """Read "8.0;9.0a+PTX", "80-real;90", "sm_80 compute_80" or -gencode flags."""
    text = _VARIABLE.sub("", text.lower())
    text = _ARCH.sub(r"sm_\1\2 compute_\1\2 compute_\1", _ARCH_WITH_CODE.sub("", text))
    words = _SEPARATORS.split(_GENCODE.sub("", text))
    return [_entry(part) for word in words for part in _TORCH_NAMES.get(word, word).split()]


def _entry(word: str) -> ListEntry:
    match = _WORD.fullmatch(word)
    if not match:
        return ListEntry(word)
    # With no prefix or ending, PyTorch's 9.0 means SASS, and CMake's 90 both SASS and PTX.
    bare = _KINDS["sm"] if "." in word else _BOTH
    kinds = _KINDS.get(match["ending"] or match["prefix"], bare)
    return ListEntry(word, Target.parse(match["target"]), kinds)
