"""What the figures of a run leave out."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpufacts._render.text import counted, some_of

_FILES_NAMED = 3


@dataclass(frozen=True, kw_only=True, slots=True)
class SkippedInput:
    """The parts of a run that were missing, or were read and left out."""

    # How many ranks have no trace, going by the world size, the process groups and rank numbers.
    missing_ranks: int = 0
    # Files in a folder that are named like traces, but hold something else.
    other_files: tuple[str, ...] = ()
    # Traces with no GPU kernel.
    files_without_kernels: tuple[str, ...] = ()
    # How many events have a missing or impossible time.
    damaged_events: int = 0
    # How many kernels were launched, but were not recorded although later ones were.
    lost_kernels: int = 0
    # How many kernels ran on a GPU that did next to nothing else, and so is not taken for a rank.
    stray_kernels: int = 0


def skipped_notes(skipped: SkippedInput) -> Iterator[str]:
    if skipped.missing_ranks:
        yield f"There is no trace of {counted(skipped.missing_ranks, 'other rank')} of this run."
    if files := skipped.other_files:
        names = some_of(files, _FILES_NAMED)
        yield f"Left out {counted(len(files), 'file')} with no trace: {names}."
    if files := skipped.files_without_kernels:
        yield f"Left out {counted(len(files), 'file')} with no GPU kernel, such as {files[0]}."
    if skipped.damaged_events:
        yield f"Left out {counted(skipped.damaged_events, 'event')} with no valid time."
    if skipped.lost_kernels:
        yield (
            f"The profiler lost {counted(skipped.lost_kernels, 'kernel')} whose launch it "
            "recorded, so the GPU was busier than the trace shows."
        )
    if skipped.stray_kernels:
        yield (
            f"Left out {counted(skipped.stray_kernels, 'stray kernel')} on another GPU, which was "
            "otherwise idle. A tensor may have been made before torch.cuda.set_device was called."
        )
