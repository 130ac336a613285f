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

    Args:
        machines: A `Machine`, a snapshot, saved nvidia-smi output, a kernel log, a folder of such
            files, or several of these. It raises only if nothing can be read; other bad files are
            in `Fleet.unreadable`.
        cuda: The toolkit for the compiler targets. By default, the CUDA of the oldest driver.
        ignore: The names of rules or differences to leave out, such as "driver_version".
        since: Leave out what the kernels logged before this time.
        workers: How many processes read, under the rules of `multiprocessing` for the main module.
        progress: Called with a line of text after each file.

    Example:
        for finding in gpufacts.fleet("results/").findings:
            print(finding.machine, finding)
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
