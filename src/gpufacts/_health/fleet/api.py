"""Many machines at once."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from pathlib import PurePath

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath, natural_order
from gpufacts._health.assess import checked_policy
from gpufacts._health.fleet.compare import DIFFERENCES, compare
from gpufacts._health.fleet.machines import fleet_machine
from gpufacts._health.fleet.result import Fleet
from gpufacts._health.identity import group_samples
from gpufacts._health.samples import read_samples
from gpufacts._machine.folders import SAVED_ENDINGS
from gpufacts._machine.result import Machine
from gpufacts._targets.toolkits import CudaVersion, toolkits_named


def fleet(
    machines: StrPath | Machine | Iterable[StrPath | Machine],
    *,
    cuda: CudaVersion | None = None,
    ignore: str | Iterable[str] = (),
    since: str | datetime | None = None,
    workers: int = 1,
    progress: Callable[[str], None] | None = None,
) -> Fleet:
    """Check many machines as `check` does, and find those that differ from their peers.

    A machine's peers are the machines that have the same GPUs.

    Args:
        machines: A `Machine`, a snapshot, saved nvidia-smi output, a kernel log, a folder of such
            files, or several of these.
        cuda: The CUDA toolkit to choose nvcc flags for, in `Fleet.targets`. By default, the CUDA
            version of the oldest driver.
        ignore: The names of rules or differences to skip, such as "driver_version".
        since: Skip the kernel logs' lines from before this time, as in `check`.
        workers: How many processes read the files. With more than one, a script needs the
            `if __name__ == "__main__":` guard of `multiprocessing`.
        progress: Called with a line of text after each file.

    Raises:
        InputError: An argument is invalid, or none of the files can be read. If only some cannot,
            they are listed in `Fleet.unreadable`.

    Example:
        >>> fleet = gpufacts.fleet("examples/fleet")
        >>> fleet.healthy, fleet.outliers
        (False, ('example2', 'example4'))
    """
    policy = checked_policy(ignore=ignore, since=since, more_rules=DIFFERENCES)
    if cuda is not None:
        # This refuses an unknown version before the long read.
        toolkits_named(cuda)
    samples, unreadable = read_samples(
        machines,
        policy.since,
        describe=partial(fleet_machine, {}),
        workers=workers,
        progress=progress,
    )
    if not samples:
        reasons = [file.reason for file in unreadable[:5]]
        how = "Collect files with `srun --ntasks-per-node=1 gpufacts snapshot -o results/`."
        raise InputError("\n".join(["No machine could be read.", *reasons, how]))
    read = sorted(group_samples(samples, _name_of), key=lambda series: natural_order(series.name))
    return compare(read, unreadable, policy, cuda)


def _name_of(file: str) -> str:
    path = PurePath(file)
    return path.stem if path.suffix.lower() in SAVED_ENDINGS else path.name
