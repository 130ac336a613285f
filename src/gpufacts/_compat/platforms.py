"""The operating system and processor that a binary is for, and that a GPU's host has."""

import re
from typing import NamedTuple

from gpufacts._core.errors import InputError
from gpufacts._core.gpu import Gpu
from gpufacts._machine.find import NamedGpu

_OS_WORDS = {"linux": "linux", "windows": r"\bwin"}
_PROCESSOR_WORDS = {"x86_64": "x86.64|amd64|x64", "aarch64": "aarch64|arm64|sbsa", "ppc64le": "ppc"}
_TITLES = {"linux": "Linux", "windows": "Windows", "x86_64": "x86-64", "aarch64": "Arm (aarch64)"}
# NVIDIA's superchips come with its own Arm processor, and the T4G only with AWS's Graviton.
_ARM_HOSTED = re.compile(r"\b(GH200|GB200|GB300|VR200|T4G)\b")
# A wheel's name ends in its tags for Python, the ABI and the platform.
_WHEEL_NAME = re.compile(r"-[^-/]+-[^-/]+-((?:\w*linux|win)[^-/]*)\.whl$", re.IGNORECASE)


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
                f"{text!r} is no platform that CUDA runs on. Give linux-x86_64, linux-aarch64 or "
                "windows-x86_64."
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
