"""Many machines at once."""

import os
from collections.abc import Callable, Iterable

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath
from gpufacts._health.fleet.compare import compare
from gpufacts._health.fleet.machines import FleetMachine
from gpufacts._health.fleet.read import read_fleet
from gpufacts._health.fleet.result import Fleet, UnreadableFile
from gpufacts._machine.result import Machine
from gpufacts._targets.toolkits import CudaVersion, toolkits_named


def fleet(
    machines: StrPath | Machine | Iterable[StrPath | Machine],
    *,
    cuda: CudaVersion | None = None,
    workers: int = 1,
    progress: Callable[[str], None] | None = None,
) -> Fleet:
    """Group like machines, and find those that are sick or differ from their peers.

    Each of `machines` is a `Machine`, a snapshot, saved nvidia-smi output, or a folder of files.
    It raises only if nothing can be read; other bad files are in `Fleet.unreadable`. The compiler
    targets are for `cuda`, by default the CUDA of the oldest driver. `workers` above 1 reads with
    that many processes, under the rules of `multiprocessing` for the main module.
    """
    if cuda is not None:
        # This refuses an unknown version before the long read.
        toolkits_named(cuda)
    given = [machines] if isinstance(machines, str | os.PathLike | Machine) else machines
    sources = [source if isinstance(source, Machine) else os.fspath(source) for source in given]
    read = list(read_fleet(sources, workers, progress or (lambda text: None)))
    unreadable = [entry for entry in read if isinstance(entry, UnreadableFile)]
    if not (files := [entry for entry in read if isinstance(entry, FleetMachine)]):
        reasons = [file.reason for file in unreadable[:5]]
        how = "Collect files with `srun --ntasks-per-node=1 gpufacts snapshot -o results/`."
        raise InputError("\n".join(["No machine could be read.", *reasons, how]))
    return compare(files, unreadable, cuda)
