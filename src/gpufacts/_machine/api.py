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

_OWN_VIEW = Scope(health=False, inforom=False, joins_mps=True)

# A machine and its devices, by what was asked and by the values of CUDA_VARIABLES.
_known: dict[tuple[object, ...], tuple[Machine, tuple[Gpu, ...]]] = {}
_probing = threading.RLock()


def this_machine(refresh: bool = False, *, timeout_s: float = TIMEOUT_S) -> Machine:
    """Every GPU here, and what is wrong. It asks the driver once, or again with `refresh`.

    It never raises for a broken or missing driver: see `Machine.problems`. A driver that has not
    answered within `timeout_s` counts as hung. It stays outside MPS, so that it disturbs no job;
    `devices()` gives the GPUs as an MPS client sees them.
    """
    if not 0 < timeout_s <= LONGEST_TIMEOUT_S:
        raise InputError(
            f"The timeout must be above 0 and at most {LONGEST_TIMEOUT_S} s, not {timeout_s:g}."
        )
    return _cached(refresh, Scope(health=True, inforom=True, joins_mps=False), timeout_s)[0]


def machine_to_list() -> Machine:
    """`this_machine()` without the InfoROM's checksum, which a glance at the GPUs does not need."""
    return _cached(False, Scope(health=True, inforom=False, joins_mps=False))[0]


def machine_to_measure() -> Machine:
    """`this_machine()` as a CUDA program sees it now. MPS can renumber GPUs and withhold SMs."""
    return _cached(True, Scope(health=True, inforom=True, joins_mps=True))[0]


def local_machine() -> Machine:
    """This machine as a CUDA program sees it, without the health checks' 0.1 s a GPU."""
    return _cached(False, _OWN_VIEW)[0]


def devices(refresh: bool = False) -> tuple[Gpu, ...]:
    """The GPUs that this process can use, in CUDA's order: `devices()[i]` is `cuda:i`.

    If there are none, `this_machine().problems` says why.
    """
    return _cached(refresh, _OWN_VIEW)[1]


def load_machine(path: StrPath) -> Machine:
    """The machine in a snapshot, in the JSON of `list`, or in saved nvidia-smi output."""
    machines = load_machines(path)
    if len(machines) > 1:
        hosts = ", ".join(str(machine.hostname) for machine in machines[:3])
        more = ", ..." if len(machines) > 3 else ""
        raise InputError(
            f"{path} holds {len(machines)} machines ({hosts}{more}), and one is needed here. "
            "`fleet`, `check` and `load_machines` take them all."
        )
    return machines[0]


def load_machines(path: StrPath) -> tuple[Machine, ...]:
    """Every machine in a file. A CSV with a host column, or pdsh's output, can hold several."""
    from gpufacts._machine.saved import is_log_alone, read_saved

    # Of a host's samples, the last one describes it.
    latest = {saved.hostname: saved for saved in read_saved(path) if not is_log_alone(saved)}
    if not latest:
        raise InputError(f"{path} is a kernel log, and lists no GPU. `check` reads its errors.")
    return tuple(latest.values())


def save_snapshot(machine: Machine, path_or_folder: StrPath) -> Path:
    """Write a snapshot, whole or not at all, and return its path.

    In a folder, which is one that exists or a path that ends in a slash, the file is named after
    the host.
    """
    from gpufacts._machine.snapshot.write import write_snapshot

    return write_snapshot(machine, path_or_folder)


def topology(machine: Machine | StrPath | None = None) -> Topology:
    """How the GPUs of this machine, or of another or a saved one, reach one another."""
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
                _known[_OWN_VIEW, choice] = _known[key]
        return _known[key]


def _probe(scope: Scope, timeout_s: float) -> Machine:
    with running_probes(scope, timeout_s) as raw:
        # The driver takes 0.3 s or more to start, and the catalogue loads in that time.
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
