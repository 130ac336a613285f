"""Reads the run without CUDA graphs that gives replayed kernels their operators."""

import os

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._profiles.text.source import Progress
from gpufacts._trace.operators.linking import eager_sequence
from gpufacts._trace.operators.sequences import KernelSequence, ReferenceRank, ShapeReference
from gpufacts._trace.places.locate import Places
from gpufacts._trace.reading.events import Timeline
from gpufacts._trace.reading.files import trace_files
from gpufacts._trace.reading.read import read_run_files


def read_reference(paths: list[StrPath], progress: Progress | None) -> ShapeReference:
    """Read the kernels and operators of a run without CUDA graphs.

    Args:
        paths: The PyTorch traces of one run, or folders of them.
        progress: Called with a line of text as the reading goes on.

    Raises:
        InputError: A file cannot be read, or none of its kernels has an operator.
    """
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("The trace to take shapes from must be the path of a file or a folder.")
    ranks: list[ReferenceRank] = []
    distinct: dict[int, KernelSequence] = {}

    def add(file: str, number: int, rank: ReferenceRank | None) -> None:
        if not rank:
            return
        # Most ranks differ only in their times, so they share the rest.
        sequence = rank.sequence
        twin = distinct.setdefault(hash(tuple(sequence.keys)), sequence)
        if twin._replace(seconds=()) == sequence._replace(seconds=()):
            sequence = twin._replace(seconds=sequence.seconds)
        ranks.append(rank._replace(sequence=sequence))

    read_run_files(trace_files(paths), _reference_rank, add, progress=progress)
    path = os.fsdecode(paths[0])
    if not ranks:
        raise InputError(
            f"{path} has no shapes to give: none of its kernels was launched by a PyTorch "
            "operator. Record the same model without CUDA graphs, with torch.profiler, CPU and "
            "CUDA activities and record_shapes=True."
        )
    return ShapeReference(os.path.basename(os.path.abspath(path)), ranks)


def _reference_rank(timeline: Timeline) -> ReferenceRank | None:
    if not timeline.may_have_shapes:
        return None
    sequence = eager_sequence(timeline, Places(timeline))
    if all(
        key.name == op.name and not op.is_counted for key, op in zip(*sequence[:2], strict=True)
    ):
        return None
    return ReferenceRank(timeline.origin.rank, timeline.device, sequence)
