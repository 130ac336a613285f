"""What `python -m torch.utils.collect_env` prints, as it is pasted into a bug report.

vLLM's copy of the script pads its labels, and a web page or a quotation may change the line breaks,
so values are found by their labels and never by their lines.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gpufacts._compat.code import Platform, platform_in
from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath, read_text
from gpufacts._core.version import Version

_LARGEST_MB = 10
_NOT_TEXT = re.compile(r"\.(so[.\d]*|dll|pyd|a|o|whl|zip|cubin|fatbin|ptx)$", re.IGNORECASE)
# These are a terminal's colors, and Markdown's bold.
_EMPHASIS = re.compile(r"\x1b\[[\d;]*[mK]|\*\*")
# The script prints `nvidia-smi -L`, which lists MIG devices below their GPU.
_GPU = re.compile(r"\bGPU \d+: *([^\n]{1,100}?)(?= +GPU \d+:| +MIG \d| *\(UUID| *`| *$)", re.M)
_GPU_LIST = re.compile(
    r"GPU models and configuration *:(.{0,20000}?)(?=Nvidia driver version|GPU (?:topo|models)|\Z)",
    re.DOTALL,
)


class BugReport(NamedTuple):
    """The facts of a report that bear on whether its PyTorch runs. None is not reported."""

    name: str
    # The version as PyTorch gives it, such as 2.9.0+cu128.
    torch: str
    # The toolkit that built it. This is None in a build without CUDA.
    cuda: Version | None
    python: Version | None
    system: str | None
    host: Platform
    gpus: tuple[str, ...]
    driver: str | None
    cuda_available: bool | None


def read_report(path: StrPath) -> BugReport | None:
    """The report in a file, a pipe or standard input (-). None for any other file."""
    is_stream = path == "-" or (os.path.exists(path) and Path(path).is_fifo())
    if not is_stream and not _may_be_report(path):
        return None
    name = "standard input" if path == "-" else os.fspath(path)
    report = _parse_report(read_text(path, limit_mb=_LARGEST_MB), name)
    if is_stream and not report:
        raise InputError(
            f"There is no output of `python -m torch.utils.collect_env` in {name}. Nothing else "
            "can be read from a pipe; pass a wheel or a binary by its path."
        )
    return report


def _parse_report(text: str, name: str) -> BugReport | None:
    # A binary may have the labels among its strings.
    if "\0" in text:
        return None
    text = re.sub(r"[^\S\n]+", " ", _EMPHASIS.sub("", text).replace("\r", "\n"))

    def value(label: str, pattern: str) -> str | None:
        values = list(dict.fromkeys(re.findall(rf"\b{label} ?: ?({pattern})", text)))
        if len(values) > 1:
            raise InputError(
                f"{name} holds several reports: its {label} is both {values[0]} and {values[1]}. "
                "Give one at a time."
            )
        return values[0] if values else None

    torch = value("PyTorch version", r"\d+\.\d+[\w.+]{0,60}|N/A")
    if not torch:
        return None
    if torch == "N/A":
        raise InputError(
            f"According to {name}, PyTorch is not installed or fails to import. To choose a "
            "build, run `gpufacts compat torch==auto`."
        )
    if not re.search(r"CUDA used to build PyTorch ?: ?(\d+\.\d|None|N/A|Could not collect)", text):
        raise InputError(
            f"{name} does not say which CUDA version its PyTorch was built with. Give the whole "
            "output of `python -m torch.utils.collect_env`."
        )
    cuda = value("CUDA used to build PyTorch", r"\d{1,2}\.\d{1,2}")
    python = value("Python version", r"\d\.\d{1,2}")
    system = value("OS", r"[^\n]{1,80}?(?= GCC version| ?\n|$)")
    available = value("Is CUDA available", "True|False|Yes|No")
    platform = value("Python platform", r"[-.+\w]+")
    listings = {tuple(_GPU.findall(listing)) for listing in _GPU_LIST.findall(text)}
    if len(listings) > 1:
        raise InputError(f"{name} holds several reports, with different GPUs. Give one at a time.")
    return BugReport(
        name=name,
        torch=torch,
        cuda=Version.parse(cuda) if cuda else None,
        python=Version.parse(python) if python else None,
        system=system,
        host=platform_in(f"{platform} {system}"),
        gpus=tuple(dict.fromkeys(gpu for listing in listings for gpu in listing)),
        driver=value("Nvidia driver version", r"\d{3}(?:\.\d{1,3}){1,2}"),
        cuda_available=available in ("True", "Yes") if available else None,
    )


def _may_be_report(path: StrPath) -> bool:
    is_small = os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_MB * 10**6
    return is_small and not _NOT_TEXT.search(os.fspath(path))
