"""This machine and saved ones."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from gpufacts._core.errors import InputError, NoGpuError
from gpufacts._core.files import StrPath
from gpufacts._core.gpu import Gpu
from gpufacts._machine.probe.live import CUDA_VARIABLES, Scope, mps_may_be_running, running_probes
from gpufacts._machine.result import Machine, Topology

# Without persistence mode the first program initializes every GPU, which can take half a minute.
TIMEOUT_S = 180.0
LONGEST_TIMEOUT_S = 3600
# This covers a query's imports. One that takes longer is only waiting for the driver.
_FORK_WAIT_S = 20

_AS_CUDA_PROGRAM = Scope(health=False, inforom=False, joins_mps=True)

# A machine and its devices, by what was asked and by the values of CUDA_VARIABLES.
_known: dict[tuple[object, ...], tuple[Machine, tuple[Gpu, ...]]] = {}
_probing = threading.RLock()


def this_machine(refresh: bool = False, *, timeout_s: float = TIMEOUT_S) -> Machine:
    """Describe this machine: its GPUs, their health, and any problem with the driver.

    A broken or missing driver does not raise an error. It is reported in `Machine.problems`. The
    query does not connect to MPS, so it disturbs no job. To see the GPUs as an MPS client does,
    call `devices`.

    Args:
        refresh: Query the driver again, as for the current free memory. Otherwise the first
            answer is reused.
        timeout_s: How long the driver may take to answer before it counts as hung.

    Raises:
        InputError: `timeout_s` is not above 0 and at most 3600.

    Example:
        >>> machine = gpufacts.this_machine()
        >>> for problem in machine.problems:  # doctest: +SKIP
        ...     print(problem.message)
        No NVIDIA GPU was found.
    """
    if not 0 < timeout_s <= LONGEST_TIMEOUT_S:
        raise InputError(
            f"The timeout must be above 0 and at most {LONGEST_TIMEOUT_S} s, not {timeout_s:g}."
        )
    return _cached(refresh, Scope(health=True, inforom=True, joins_mps=False), timeout_s)[0]


def machine_to_list() -> Machine:
    """Like `this_machine`, but skip the slow InfoROM checksum, which a listing does not need."""
    return _cached(False, Scope(health=True, inforom=False, joins_mps=False))[0]


def machine_to_measure() -> Machine:
    """Like `this_machine`, but fresh and through MPS, which can renumber GPUs and withhold SMs."""
    return _cached(True, Scope(health=True, inforom=True, joins_mps=True))[0]


def local_machine() -> Machine:
    """Describe this machine as a CUDA program sees it, without the slow health queries."""
    return _cached(False, _AS_CUDA_PROGRAM)[0]


def devices(refresh: bool = False) -> tuple[Gpu, ...]:
    """Return the GPUs that this process can use, in CUDA's order: `devices()[i]` is `cuda:i`.

    It follows CUDA_VISIBLE_DEVICES, and does not initialize CUDA in this process. With no usable
    GPU it returns an empty tuple and raises nothing. `this_machine().problems` then says why.

    Args:
        refresh: Query the driver again. Otherwise the first answer is reused.

    Example:
        >>> [(gpu.name, gpu.sm_count) for gpu in gpufacts.devices()]  # doctest: +SKIP
        [('NVIDIA H100 80GB HBM3', 132)]
    """
    return _cached(refresh, _AS_CUDA_PROGRAM)[1]


def load_machine(path: StrPath) -> Machine:
    """Read one machine from a file.

    Args:
        path: A snapshot, the JSON of `gpufacts list`, or saved nvidia-smi output.

    Raises:
        InputError: The file cannot be read, is of another kind, or holds several machines. For
            several, use `load_machines`.

    Example:
        >>> machine = gpufacts.load_machine("examples/fleet/example1.json")
        >>> len(machine.gpus), machine.gpus[0].name
        (4, 'NVIDIA H100 80GB HBM3')
    """
    machines = load_machines(path)
    if len(machines) > 1:
        hosts = ", ".join(str(machine.hostname) for machine in machines[:3])
        more = ", ..." if len(machines) > 3 else ""
        raise InputError(
            f"{path} holds {len(machines)} machines ({hosts}{more}), and one is needed here. "
            "Save a file for each, or read them all with `gpufacts fleet` or `gpufacts check`."
        )
    return machines[0]


def load_machines(path: StrPath) -> tuple[Machine, ...]:
    """Read every machine in a file. If a host was sampled several times, return its last sample.

    Args:
        path: Any file that `load_machine` reads, or one with several hosts, such as a CSV with a
            host column or the output of pdsh.

    Raises:
        InputError: The file cannot be read, or describes no machine.

    Example:
        >>> [one.hostname for one in gpufacts.load_machines("examples/fleet/example1.json")]
        ['example1']
    """
    from gpufacts._machine.saved import is_log_alone, read_saved

    # Of a host's samples, the last one describes it.
    latest = {saved.hostname: saved for saved in read_saved(path) if not is_log_alone(saved)}
    if not latest:
        raise InputError(
            f"{path} is a kernel log, which does not list the GPUs. "
            "To see its errors, give it to `gpufacts check`."
        )
    return tuple(latest.values())


def save_snapshot(machine: Machine, path_or_folder: StrPath) -> Path:
    """Save a machine as a JSON snapshot, and return the file's path. The write is atomic.

    Args:
        machine: The machine to save, such as `this_machine()`.
        path_or_folder: The file to write, or a folder in which to write HOST.json. A path is a
            folder if it is one already or ends in a slash.

    Raises:
        InputError: The file cannot be written, or a folder is given for a machine that has no
            host name.

    Example:
        >>> import tempfile
        >>> machine = gpufacts.load_machine("examples/fleet/example1.json")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gpufacts.save_snapshot(machine, folder).name
        'example1.json'
    """
    from gpufacts._machine.snapshot.write import write_snapshot

    return write_snapshot(machine, path_or_folder)


def topology(machine: Machine | StrPath | None = None) -> Topology:
    """Find how a machine's GPUs are connected: link types, peer access and NUMA nodes.

    Args:
        machine: A `Machine` or the path of a saved one. By default, this machine.

    Raises:
        InputError: The file cannot be read.
        NoGpuError: The machine has no GPU.

    Example:
        >>> links = gpufacts.topology("examples/fleet/example1.json")
        >>> links.matrices["link_type"][0]
        [None, 'NV18', 'NV18', 'NV18']
    """
    if not isinstance(machine, Machine):
        machine = local_machine() if machine is None else load_machine(machine)
    if not machine.gpus:
        raise NoGpuError("\n".join(map(str, machine.problems)))
    return Topology(machine)


def _cached(
    refresh: bool, scope: Scope, timeout_s: float = TIMEOUT_S
) -> tuple[Machine, tuple[Gpu, ...]]:
    # A worker often sets these after its parent has asked.
    choice = tuple(map(os.environ.get, CUDA_VARIABLES))
    key = (scope, choice)
    if not refresh and (known := _known.get(key)):
        return known
    with _probing:
        if refresh or key not in _known:
            machine = _probe(scope, timeout_s)
            if refresh:
                _known.clear()
            _known[key] = machine, machine.devices
            if scope.joins_mps or not mps_may_be_running():
                _known[_AS_CUDA_PROGRAM, choice] = _known[key]
        return _known[key]


def _probe(scope: Scope, timeout_s: float) -> Machine:
    with running_probes(scope, timeout_s) as raw:
        # The driver takes 0.3 s or more to start, and the catalog loads in that time.
        from gpufacts._catalog.products import products
        from gpufacts._machine.interpret.machine import interpret

        products()
    return interpret(raw)


def _before_fork() -> None:
    """Let another thread's query end: a child would inherit its half-done imports, and hang."""
    _probing.acquire(timeout=_FORK_WAIT_S)


def _in_parent() -> None:
    # The lock is not held if the wait timed out.
    with suppress(RuntimeError):
        _probing.release()


def _in_child() -> None:
    global _probing
    _probing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
