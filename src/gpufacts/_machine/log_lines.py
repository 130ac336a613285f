"""Finds the driver's errors in the text of dmesg, journalctl, syslog or /dev/kmsg.

The driver's words are those of NVIDIA's open-gpu-kernel-modules 595.45.04, and of older releases.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from gpufacts._machine.interpret.join import pci_address
from gpufacts._machine.kernel_log import (
    Boots,
    DriverMessage,
    KernelLog,
    XidEvent,
    line_time,
    log_of,
    shifted,
    utc_time,
)

_ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}"
# Each pattern that searches a whole log starts with fixed text, which lets it skip quickly.
_XID = re.compile(
    # People who share a log sometimes mask the address. A process can have any name.
    rf"Xid \((?:(?:PCI:)?({_ADDRESS}))?[^)\n]{{0,60}}\): *(\d{{1,6}})"
    r"(?:, pid=[^,\n]*, name=[^,\n]*|(?=[,: ]|\n\D|\n?\Z))(.*)"
)
_BROKEN_XID = re.compile(r"Xid(?! \([^)\n]{0,80}\): *\d{1,6}(?:[,: ]|\n\D|\n?\Z))(?=\s+\()")
# Before release 530, the open driver put no colon after NVRM.
_DRIVER_LINE = re.compile(r"NVRM(?<![^\s;\]>]NVRM)(?:: (?!Xid\s+\()| (?=\w+: )(?!version))(.*)")
_MODULE_ERROR = re.compile(
    r"(nvidia-(?:uvm|modeset|nvlink|nvswitch\d*): (?!SXid)(?=.{0,200}(?i:error|fail|fatal)).*)"
)
_GPU = re.compile(_ADDRESS)
# These lines are about the GPU that an earlier line of their message names.
_CONTINUATIONS = ("fallen off the bus", "installed in this", "open nvidia.ko")
_NO_DIGITS = dict.fromkeys(b"0123456789")
_KERNEL_STARTS = re.compile(r"Linux version \d")
_MESSAGES: dict[DriverMessage, str] = {
    "lost_at_probe": "fallen off the bus and is not responding",
    "needs_closed_module": r"not supported by open|^open nvidia\.ko\.",
    "needs_opt_in": "only ready for use on Data Center GPUs|'OpenRmEnableUnsupportedGpus'",
    "unsupported_gpu": "in this system is not supported by the|Legacy drivers|the legacy GPU",
    "no_address_space": "PCI I/O region assigned to your NVIDIA device is invalid",
    "probe_not_called": "probe routine was not called",
    "probe_failed": "probe routine failed|None of the NVIDIA .* were initialized",
    "reset_required": "NV_ERR_RESET_REQUIRED|GPU marked for reset|likely needs to be reset",
    "gpu_lost": "NV_ERR_GPU_IS_LOST|GPU is lost",
    "api_mismatch": "API mismatch",
}
_MESSAGE = re.compile("|".join(f"(?P<{name}>{words})" for name, words in _MESSAGES.items()))
# The driver does not always log the Xid for these.
_XIDS_IN_WORDS = {"fallen off the bus": 79, "necessary power cables": 54}
# What the driver says on sound machines. Any other line of its own is reported.
_HARMLESS = re.compile(
    "|".join(
        (
            r"^\s*$|^loading |^GPU at PCI:\S+ GPU-|[Ss]erial [Nn]umber|has software scheduler",
            r"Persistence mode is deprecated|nvidia-persistenced|^Applied patches|^ *Patch #",
            r"^(?:Starting|Stopping) device|^removing GPU|^Continuing with GPU removal|UnbindLock",
            r"^Ignoring probe for VF|PBI is not supported|PAT (?:conf|support)|support the PAT",
            r"Unrecognized \w+ processor|CPUID: unknown|Chipset not recognized|LTR is disabled",
            r"FBHUB Interrupt detected|memdescPrintMemdesc|from SBIOS|Rail-Gating",
            # A program that asks for too much memory gets this error itself.
            r"NV_ERR_NO_MEMORY",
            # These are the lines of a notice about the console.
            r"drive a VGA console|primary VGA device|text-mode VGA console|limited to, vesafb",
            r"corruption and stability problems",
            # These are the later lines of an API mismatch.
            r"^has the version|^th(?:is kernel module has th)?e version \d|^make sure that this",
            r"^kernel module and all NVIDIA|have the same version",
        )
    )
)
_PRIVATE = re.compile(r"'[^']*'|\b(?:name|comm|pid|process)\b[=: ]+[^,]*|(?<!\w)/\S+")
_CAUSED_BY = re.compile(r"caused by previous Xid (\d{1,6})")
_RECOVERY = re.compile(r"from 0x([0-9a-f]{1,8}) .{0,40}?to 0x([0-9a-f]{1,8})\b")
_RECOVERY_ACTION_CHANGED = "154"

# syslog and journalctl name the host after the time, and BusyBox adds the facility.
_HOST = re.compile(r":\d\d:\d\d\S{0,20} (?:[A-Z]{3,4} )?([\w.-]{1,255}) (?:kern\.\w+ )?kernel: ")
_FRACTION = re.compile(r"\.\d{6}")
_UPTIME = re.compile(r"\[ *(\d{1,9}\.\d+)\]|^\d+,\d+,(\d{1,15}),")
# Another program's line can quote a virtual machine's boot.
_FROM_THE_KERNEL = re.compile(_HOST.pattern + r"(?:\[[ \d.]+\] ?)*$")
# nvidia-bug-report.sh puts several logs in a row, the journals of earlier boots among them.
_SECTION = re.compile(r"\n(?=_{20}|  /var/log/\S+:\n|  journalctl -b -\d:\n)")
_EARLIER_JOURNAL = re.compile(r"  journalctl -b -[1-9]:")
_LOG_LINE = re.compile(
    r"(?m)^(?:(?:\w+ *:\w+ *: |<\d>)?"
    r"(?:\[ *\d+\.\d{6}\]|\[\w{3} \w{3} +\d+ [\d:]{8} \d{4}\]|[\d-]{10}T[\d:]{8},\d{6})"
    r"|\d+,\d+,\d+,.[;,]|.{0,100} kernel: |NVRM: )"
)
_CHARACTERS_TO_RECOGNISE = 1_000_000
_LONGEST_PREFIX = 400
_LONGEST_LINE = 1000
_LONGEST_QUOTE = 100
_MOST_QUOTES = 20


class _Recovery(NamedTuple):
    """A line of Xid 154."""

    prefix: str
    old: int
    new: int


def is_kernel_log(text: str) -> bool:
    return (
        "NVRM: " in text
        or "Xid (PCI:" in text
        or bool(_LOG_LINE.search(text, 0, _CHARACTERS_TO_RECOGNISE))
    )


def ends_in_a_cut_xid(text: str) -> bool:
    """In a file that is cut there, Xid 119 would read as Xid 11."""
    return bool(re.search(r"Xid \(.*\): \d+\Z", text[-100:]))


def logs_by_host(text: str) -> dict[str | None, KernelLog]:
    """Return each host's log, under None if its lines name no host."""
    # A machine may call itself localhost early in a boot.
    hosts = {*_HOST.findall(text)} - {"localhost"}
    if len(hosts) < 2:
        return {next(iter(hosts), None): read_log(text)}
    lines: dict[str | None, list[str]] = {}
    host = None
    for line in text.split("\n"):
        if match := _HOST.search(line):
            host = match[1]
        elif not line[:1].isspace():
            # Only an indented line continues the one before it.
            host = None
        lines.setdefault(host, []).append(line)
    logs = {host: read_log("\n".join(host_lines)) for host, host_lines in lines.items()}
    return {host: log for host, log in logs.items() if host or log.xids}


def read_log(text: str, uptime_zero_s: float | None = None) -> KernelLog:
    """Read one host's lines. `uptime_zero_s` is the Unix time from which their uptimes count."""

    def time_of(prefix: str) -> str | None:
        if uptime_zero_s is not None and (uptime := _uptime(prefix)) is not None:
            return utc_time(uptime_zero_s + uptime)
        return line_time(prefix)

    boots = _boots(text)
    timeline = Boots(boots)
    times: dict[XidEvent, dict[str | None, None]] = {}
    for section in _SECTION.split(text) if "  journalctl -b -" in text else [text]:
        is_earlier = bool(_EARLIER_JOURNAL.match(section))
        for event, prefixes in (*_xids(section, timeline), *_driver_errors(section)):
            key = replace(event, before_restart=True) if is_earlier else event
            # A crashed job can log the same error thousands of times a second.
            seconds = dict.fromkeys(_FRACTION.sub(".0", "\n".join(prefixes)).split("\n"))
            times.setdefault(key, {}).update(dict.fromkeys(map(time_of, seconds)))
    return log_of(times, boots)


def _prefix(text: str, position: int) -> str:
    """Return what stands before a message in its line."""
    start = position - _LONGEST_PREFIX if position > _LONGEST_PREFIX else 0
    return text[text.rfind("\n", start, position) + 1 or start : position]


def _uptime(prefix: str) -> float | None:
    if not (match := _UPTIME.search(prefix)):
        return None
    return float(match[1]) if match[1] else int(match[2]) / 1e6


def _boots(text: str) -> list[str]:
    """Only a line with a time and a host shows a boot: dmesg of two hosts looks like two boots."""
    # A log that was searched for NVRM shows its boots only by the loading of the driver.
    for mark in (_KERNEL_STARTS, re.compile("NVRM: loading NVIDIA")):
        prefixes = (_prefix(text, match.start()) for match in mark.finditer(text))
        boots = [
            shifted(time, -(_uptime(prefix) or 0))
            for prefix in prefixes
            if _FROM_THE_KERNEL.search(prefix) and (time := line_time(prefix))
        ]
        if boots:
            return boots
    return []


def _xids(text: str, boots: Boots) -> Iterator[tuple[XidEvent, list[str]]]:
    """Yield each Xid and SXid, with the prefixes of its lines."""
    # Tuples are quicker to make and to compare than events.
    errors: dict[tuple[bool, str | None, str, bool | None], list[str]] = {}
    recoveries: dict[str | None, list[_Recovery]] = {}
    unreadable = []
    unwrapped = []
    for start in (match.start() for match in _BROKEN_XID.finditer(text)):
        # A terminal or an e-mail has wrapped the line.
        joined = "".join(text[start : start + 400].split("\n")[:3]).replace("Xid(", "Xid (", 1)
        if (match := _XID.match(joined)) and re.match(r"[^)]*\): *\d+, ?\D", joined):
            unwrapped.append((start, match.groups()))
        else:
            unreadable.append(_prefix(text, start))
    whole = ((match.start(), match.groups()) for match in _XID.finditer(text))
    for start, (address, code, rest) in chain(whole, unwrapped):
        prefix = _prefix(text, start)
        if code == _RECOVERY_ACTION_CHANGED and (change := _RECOVERY.search(rest)):
            old, new = (int(value, 16) for value in change.groups())
            recoveries.setdefault(address, []).append(_Recovery(prefix, old, new))
            continue
        if "previous Xid" in rest and (cause := _CAUSED_BY.search(rest)):
            code = cause[1]
        fatal = _is_fatal(rest) if "atal" in rest else None
        errors.setdefault((prefix.endswith("S"), address, code, fatal), []).append(prefix)
    for (is_switch, address, code, fatal), prefixes in errors.items():
        event = XidEvent(code=int(code), pci_address=pci_address(address), fatal=fatal)
        yield replace(event, kind="SXid") if is_switch else event, prefixes
    for address, changes in recoveries.items():
        event = XidEvent(code=int(_RECOVERY_ACTION_CHANGED), pci_address=pci_address(address))
        for pending in _pending_recoveries(changes, boots):
            yield replace(event, recovery_action=pending.new), [pending.prefix]
    if unreadable:
        yield _other("Xid, in a line that is cut short", None), unreadable


def _is_fatal(message: str) -> bool | None:
    if "Non-fatal" in message or "Nonfatal" in message:
        return False
    return True if " Fatal" in message else None


def _pending_recoveries(changes: list[_Recovery], boots: Boots) -> Iterator[_Recovery]:
    """Yield the requests of one GPU that the driver has not withdrawn in the same boot."""
    by_boot: dict[str | None, list[_Recovery]] = {}
    for change in changes:
        by_boot.setdefault(boots.first_after(line_time(change.prefix)), []).append(change)
    for in_boot in by_boot.values():
        in_boot.sort(key=lambda line: (line_time(line.prefix) or "", _uptime(line.prefix) or 0))
        pending: list[_Recovery] = []
        # In the joined logs of several hosts, one withdrawal does not end two requests.
        requests = 0
        for change in in_boot:
            requests = max(requests + (not change.old) - (not change.new), 0)
            if change.new:
                pending.append(change)
            elif not requests:
                pending.clear()
        yield from pending


def _driver_errors(text: str) -> Iterator[tuple[XidEvent, list[str]]]:
    """Yield each error that is given in words, with the prefixes of its lines."""
    errors: dict[XidEvent, list[str]] = {}
    # Lines that differ only in their numbers are one error. A harmless line has no list.
    by_words: dict[tuple[str, str | None], list[str] | None] = {}
    quotes: dict[str | None, list[XidEvent]] = {}
    named_gpu, prefix = None, ""
    for match in chain(_DRIVER_LINE.finditer(text), _MODULE_ERROR.finditer(text)):
        line = match[1][:_LONGEST_LINE]
        # dmesg and journalctl indent the later lines of a message, and give them no time.
        if not (own_prefix := _prefix(text, match.start())).isspace():
            prefix = own_prefix
        address = found[0] if line.count(":") > 1 and (found := _GPU.search(line)) else None
        if line.startswith("The NVIDIA"):
            named_gpu = address
        elif line.startswith(_CONTINUATIONS):
            address = address or named_gpu
        key = (line.translate(_NO_DIGITS), address)
        if key not in by_words:
            if (event := _event_in_words(line, pci_address(address))) and event.text:
                if len(quoted := quotes.setdefault(address, [])) < _MOST_QUOTES:
                    quoted.append(event)
                event = quoted[-1]
            by_words[key] = errors.setdefault(event, []) if event else None
        if (prefixes := by_words[key]) is not None:
            prefixes.append(prefix)
    yield from errors.items()


def _event_in_words(line: str, address: str | None) -> XidEvent | None:
    known = _MESSAGE.search(line)
    message = next((name for name in _MESSAGES if known and known.lastgroup == name), None)
    for words, code in _XIDS_IN_WORDS.items():
        if words in line:
            return XidEvent(code=code, pci_address=address, message=message)
    if "RmInitAdapter failed" in line or (address and "rm_init_adapter failed" in line):
        return XidEvent(kind="RmInitAdapter", code=0, pci_address=address)
    if message:
        return XidEvent(kind="NVRM", code=0, pci_address=address, message=message)
    return None if _HARMLESS.search(line) else _other(line, address)


def _other(line: str, address: str | None) -> XidEvent:
    words = re.sub(r"[^ -~]", "?", " ".join(_PRIVATE.sub("...", line).split()))
    text = words if len(words) <= _LONGEST_QUOTE else f"{words[: _LONGEST_QUOTE - 3]}..."
    return XidEvent(kind="NVRM", code=0, pci_address=address, message="other", text=text)
