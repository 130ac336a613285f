"""The Xid and SXid errors in a kernel log, as dmesg, journalctl, syslog or /dev/kmsg gives it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

_FALLEN_OFF_THE_BUS = 79
_RECOVERY_ACTION_CHANGED = 154
_ADDRESS = r"(?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
# Each pattern starts with fixed text, which lets the search skip quickly through a large log.
_XID = re.compile(
    # People who share a log sometimes mask the address.
    rf"Xid \((?:(?:PCI:)?{_ADDRESS})?[^)\n]{{0,60}}\): +"
    r"(?P<code>\d{1,6})(?P<rest>[,: ].*|(?=\n\D|\n?\Z))"
)
# The driver does not always log an Xid for this. The longer form runs over three lines.
_FALLEN = re.compile(
    rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_ADDRESS}"
    r"(?::? (?:GPU )?has |(?:.{0,300}\n){1,2}.{0,300}NVRM: )fallen off the bus"
)
_INIT_FAILED = re.compile(rf"NVRM: (?:GPU {_ADDRESS}: )?RmInitAdapter failed")
# syslog and journalctl name the host after the time.
_HOST = re.compile(r":\d\d:\d\d\S{0,20} (?:[A-Z]{3,4} )?([\w.-]{1,255}) kernel: ")
_RESTARTS = (
    re.compile(r"Linux version (?<=[ ;]Linux version )\d"),
    re.compile("NVRM: loading NVIDIA"),
)
# nvidia-bug-report.sh puts several logs in a row, the journals of earlier boots among them.
_SECTION = re.compile(r"\n(?=_{20}|  /var/log/\S+:\n|  journalctl -b -\d:\n)")
_EARLIER_JOURNAL = re.compile(r"  journalctl -b -[1-9]:")
_LOG_LINE = re.compile(
    r"(?m)^(?:(?:\w+ *:\w+ *: |<\d>)?"
    r"(?:\[ *\d+\.\d{6}\]|\[\w{3} \w{3} +\d+ [\d:]{8} \d{4}\]|[\d-]{10}T[\d:]{8},\d{6})"
    r"|\d+,\d+,\d+,.;|.{0,100} kernel: |NVRM: )"
)
_CHARACTERS_TO_RECOGNISE = 1_000_000

# Whether an NVSwitch logged it, then the code, the address as logged, and whether it is fatal.
_LoggedError = tuple[bool, int, str | None, bool | None]


@dataclass(frozen=True, kw_only=True)
class XidEvent:
    """An error that the driver logged, once or more. Nothing else of the line is kept."""

    # A GPU logs an Xid, and an NVSwitch an SXid. RmInitAdapter is a failure to start, with code 0.
    kind: Literal["Xid", "SXid", "RmInitAdapter"] = "Xid"
    code: int
    pci_address: str | None
    # Whether the line calls it fatal. Only link errors say so.
    fatal: bool | None = None
    # Whether the machine has been rebooted, or the driver loaded again, since.
    before_restart: bool = False


@dataclass(frozen=True, kw_only=True)
class KernelLog:
    """The NVIDIA driver's errors in a machine's kernel log."""

    xids: tuple[XidEvent, ...] = ()
    # Why the log was not read, or None if it was.
    missing_reason: str | None = None


NO_KERNEL_LOG = KernelLog(missing_reason="there is no kernel log; add the output of `dmesg`")


def joined_logs(logs: Iterable[KernelLog]) -> KernelLog:
    """Combine the logs of one host, such as a rotated file and its successor."""
    return KernelLog(xids=tuple(dict.fromkeys(xid for log in logs for xid in log.xids)))


def is_kernel_log(text: str) -> bool:
    return (
        "NVRM: " in text
        or "SXid (" in text
        or bool(_LOG_LINE.search(text, 0, _CHARACTERS_TO_RECOGNISE))
    )


def ends_in_a_cut_xid(text: str) -> bool:
    """In a file that is cut there, Xid 119 would read as Xid 11."""
    return bool(re.search(r"Xid \(.*\): \d+\Z", text[-100:]))


def logs_by_host(text: str) -> dict[str, str]:
    """Each host's lines, if the text is a central syslog of several. Otherwise it is empty."""
    # A machine may call itself localhost early in a boot.
    if len({*_HOST.findall(text)} - {"localhost"}) < 2:
        return {}
    lines: dict[str, list[str]] = {}
    host = "localhost"
    for line in text.split("\n"):
        # A line that names no host continues the one before it.
        if match := _HOST.search(line):
            host = match[1]
        lines.setdefault(host, []).append(line)
    logs = {host: "\n".join(host_lines) for host, host_lines in lines.items()}
    return {host: log for host, log in logs.items() if is_kernel_log(log)}


def xid_events(text: str) -> list[XidEvent]:
    """Each error once, in the order of the log."""
    old: dict[XidEvent, None] = {}
    current: dict[XidEvent, None] = {}
    for section in _SECTION.split(text):
        restart = max(
            (at.start() for mark in _RESTARTS for at in mark.finditer(section)), default=0
        )
        if _EARLIER_JOURNAL.match(section):
            restart = len(section)
        old |= dict.fromkeys(_events(section[:restart]))
        current |= dict.fromkeys(_events(section[restart:]))
    return [
        *(replace(event, before_restart=True) for event in old if event not in current),
        *current,
    ]


def _events(text: str) -> list[XidEvent]:
    # A crashed job can log the same error a million times, and tuples are quick to compare.
    errors: dict[_LoggedError, None] = {}
    for match in _XID.finditer(text):
        is_switch = text[match.start() - 1 : match.start()] == "S"
        code, address, rest = int(match["code"]), match["address"], match["rest"]
        errors[is_switch, code, address, _is_fatal(rest)] = None
        has_ended = code == _RECOVERY_ACTION_CHANGED and "to 0x0" in rest
        # An SXid runs over several lines, and only the first says whether it is fatal.
        has_first_line = is_switch and any(
            (is_switch, code, address, fatal) in errors for fatal in (True, False)
        )
        if has_ended or has_first_line:
            errors.pop((is_switch, code, address, None), None)
    for match in _FALLEN.finditer(text):
        errors[False, _FALLEN_OFF_THE_BUS, match["address"], None] = None
    events = [
        XidEvent(
            kind="SXid" if is_switch else "Xid",
            code=code,
            pci_address=_sysfs_address(address),
            fatal=fatal,
        )
        for is_switch, code, address, fatal in errors
    ]
    return events + [
        XidEvent(kind="RmInitAdapter", code=0, pci_address=_sysfs_address(address))
        for address in dict.fromkeys(_INIT_FAILED.findall(text))
    ]


def _is_fatal(message: str) -> bool | None:
    if "Non-fatal" in message or "Nonfatal" in message:
        return False
    return True if " Fatal" in message else None


def _sysfs_address(address: str | None) -> str | None:
    """An Xid leaves out the function, which is 0 for a GPU."""
    if not address:
        return None
    domain, _, rest = address.lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}.0"
