"""Gives replayed kernels the operators of a run without CUDA graphs."""

from gpufacts._core.files import StrPath
from gpufacts._profiles.text.source import Progress


class ShapeReference:
    """What is kept of the run without graphs. It is pickled to each worker."""


def read_reference(paths: list[StrPath], progress: Progress | None) -> ShapeReference:
    return ShapeReference()
