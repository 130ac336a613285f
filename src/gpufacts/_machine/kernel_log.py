"""The driver's errors in one host's kernel log, and the boots that have followed them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from gpufacts._machine.log_times import Boots, latest, shifted

# What the driver says in words. "other" is any line that is not known to be harmless.
DriverMessage = Literal[
    "lost_at_probe", "needs_closed_module", "needs_opt_in", "unsupported_gpu", "no_address_space",
    "probe_not_called", "probe_failed", "reset_required", "gpu_lost", "api_mismatch", "other",
]  # fmt: skip
# The driver prints these while it probes the GPUs, and says that it is loading only afterwards.
_WHILE_PROBING = (
    "lost_at_probe", "needs_closed_module", "unsupported_gpu", "no_address_space",
    "probe_not_called", "probe_failed",
)  # fmt: skip
_LONGEST_PROBE_S = 60


@dataclass(frozen=True, kw_only=True)
class XidEvent:
    """An error that the driver logged, once or more in one boot. No program's name is kept."""

    # A GPU logs an Xid, and an NVSwitch an SXid. RmInitAdapter is a failure to start, and NVRM is
    # any other error of the driver's. Those two have code 0.
    kind: Literal["Xid", "SXid", "RmInitAdapter", "NVRM"] = "Xid"
    code: int
    pci_address: str | None
    # Whether the line calls it fatal. Only link errors say so.
    fatal: bool | None = None
    # Whether the log shows that the machine has been rebooted since.
    before_restart: bool = False
    # Which of the driver's messages it is, for an error that is given in words.
    message: DriverMessage | None = None
    # The start of the line, for the message "other".
    text: str | None = None
    # What Xid 154 asks for, as in `GpuState.recovery_action`.
    recovery_action: int | None = None
    # When it was last logged, in ISO 8601. Syslog gives no year: "--07-03T21:14:02".
    logged_at: str | None = None
    # The time of the boot that followed it.
    restarted_at: str | None = None


@dataclass(frozen=True, kw_only=True)
class KernelLog:
    """The NVIDIA driver's errors in a machine's kernel log."""

    xids: tuple[XidEvent, ...] = ()
    # Why the log was not read, or None if it was.
    missing_reason: str | None = None
    # When the host booted, as far as the log shows.
    boots: tuple[str, ...] = ()


NO_KERNEL_LOG = KernelLog(missing_reason="there is no kernel log; add the output of `dmesg`")


def joined_logs(logs: Iterable[KernelLog]) -> KernelLog:
    """Combine the logs of one host, such as a rotated file and its successor, in any order."""
    logs = list(logs)
    if not (read := [log for log in logs if log.xids or not log.missing_reason]):
        return logs[-1] if logs else NO_KERNEL_LOG
    times: dict[XidEvent, list[str | None]] = {}
    for event in (event for log in read for event in log.xids):
        times.setdefault(replace(event, logged_at=None), []).append(event.logged_at)
    return log_of(times, [boot for log in read for boot in log.boots])


def log_of(times: Mapping[XidEvent, Iterable[str | None]], boots: Iterable[str]) -> KernelLog:
    """Make a log with each error once for each boot, from all the times at which it was logged."""
    boots = tuple(sorted(set(boots)))
    timeline = Boots(boots)
    by_boot: dict[XidEvent, list[str | None]] = {}
    for event, logged in times.items():
        by_restart: dict[str | None, list[str | None]] = {}
        is_probing = event.message in _WHILE_PROBING
        for time in logged:
            end = shifted(time, _LONGEST_PROBE_S) if time and is_probing else time
            by_restart.setdefault(timeline.first_after(end), []).append(time)
        for restart, in_boot in by_restart.items():
            key = replace(event, before_restart=True, restarted_at=restart) if restart else event
            by_boot.setdefault(key, []).extend(in_boot)
    events = (replace(event, logged_at=latest(logged)) for event, logged in by_boot.items())
    return KernelLog(xids=tuple(events), boots=boots)
