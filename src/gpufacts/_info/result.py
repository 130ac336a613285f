"""The result of `gpufacts info`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import json_document
from gpufacts._machine.problems import Problem
from gpufacts._render.result import Result
from gpufacts._render.text import some_of


@dataclass(frozen=True, kw_only=True, repr=False)
class GpuInfo(Result):
    """The facts and peaks of one or more GPUs."""

    formats: ClassVar[tuple[str, ...]] = ("json", "txt")

    gpus: tuple[Gpu, ...]
    # What is wrong with the machines that the GPUs are in.
    problems: tuple[Problem, ...] = ()
    # Whether every limit, attribute and peak is shown.
    everything: bool = False
    # Whether each figure's source is shown.
    explain: bool = False
    # Whether the GPUs were named one by one, and so are shown with ratios to the first.
    is_comparison: bool = False
    # The saved machines that were read.
    files: tuple[str, ...] = ()

    def __str__(self) -> str:
        from gpufacts._info.views.text import info_text

        return info_text(self)

    def __repr__(self) -> str:
        return f"GpuInfo({some_of(repr(gpu.name) for gpu in self.gpus)})"

    def to_dict(self) -> dict[str, Any]:
        from gpufacts._info.views.gpu import gpu_entry

        entries = [gpu_entry(gpu, explain=self.explain) for gpu in self.gpus]
        return json_document({"problems": self.problems, "gpus": entries})

    def _content(self, form: str) -> str | bytes | Iterable[str]:
        return f"{self}\n" if form == "txt" else super()._content(form)

    def _inputs(self) -> Iterable[object]:
        return self.files
