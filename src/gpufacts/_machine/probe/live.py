"""This machine's raw replies. Nothing here decides what they mean."""

import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from gpufacts._core.jsonform import to_jsonable
from gpufacts._machine.child import Child, ChildDiedError, ChildError, ChildTimeoutError
from gpufacts._machine.probe import cuda, nvml, sysfs
from gpufacts._machine.probe.replies import ReplyPath, run_with_deadline

CUDA_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
# The driver can be slow to let a process go, and a probe holds nothing that is worth waiting for.
_WAIT_FOR_EXIT_S = 0.01


class Scope(NamedTuple):
    """What the probes ask, beyond what each GPU is."""

    # Error counts, temperatures and the kernel log.
    health: bool
    # The InfoROM's checksum, for which the driver reads the GPU's flash memory.
    inforom: bool
    # Whether CUDA connects to a running MPS daemon, as it does in any CUDA program.
    joins_mps: bool


def mps_may_be_running() -> bool:
    return os.path.exists(os.environ.get(cuda.MPS_PIPE_VARIABLE) or "/tmp/nvidia-mps")


@contextmanager
def running_probes(scope: Scope, timeout_s: float) -> Iterator[dict[str, Any]]:
    """Ask CUDA and NVML side by side. The replies are in the dict once the block has ended."""
    deadline = time.monotonic() + timeout_s
    raw: dict[str, Any] = {
        "hostname": os.environ.get("SLURMD_NODENAME") or platform.node(),
        "observed_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "environment": {key: os.environ[key] for key in CUDA_VARIABLES if key in os.environ},
    }
    tasks: dict[str, Callable[..., None]] = {
        "cuda": partial(cuda.ask, joins_mps=scope.joins_mps),
        "nvml": partial(nvml.ask, with_health=scope.health, with_inforom=scope.inforom),
    }
    with ExitStack() as running:
        children = {}
        for library, task in tasks.items():
            try:
                children[library] = Child()
            except ChildError as error:
                raw[library] = {"failure": {"kind": "not started", "reason": str(error)}}
            else:
                running.callback(children[library].close, wait_s=_WAIT_FOR_EXIT_S)
                children[library].send(run_with_deadline, timeout_s + 2, task)
        raw["system"] = {
            "platform": sys.platform,
            "processor": platform.machine(),
            **sysfs.linux_facts(),
        }
        raw["pci"] = sysfs.gpu_functions()
        if scope.health:
            raw["kernel_log"] = to_jsonable(sysfs.read_kernel_log())
        yield raw
        for library, child in children.items():
            raw[library] = _replies(child, deadline, timeout_s)


def _replies(child: Child, deadline: float, timeout_s: float) -> dict[str, Any]:
    """All that a probe reported, and under "failure" why it stopped early, if it did."""
    replies: dict[str, Any] = {}

    def store(report: tuple[ReplyPath, Any]) -> None:
        (*parents, key), value = report
        place = replies
        for parent in parents:
            place = place.setdefault(parent, {})
        place[key] = value

    try:
        child.result(deadline - time.monotonic(), store, in_all=True)
    except ChildTimeoutError:
        replies["failure"] = {"kind": "hang", "seconds": timeout_s}
    except ChildDiedError as error:
        replies["failure"] = {"kind": "crash", "status": error.status}
    except ChildError as error:
        # An exception's own message may hold a user's path, so only its type is kept.
        replies["failure"] = {"kind": "not started", "reason": str(error).partition(":")[0]}
    return replies
