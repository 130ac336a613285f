"""The driver's errors in a kernel log, and the times and boots that they belong to.

A time is kept as ISO 8601 text. It starts with "--" if it has no year, and ends in "Z" only if it
was worked out in UTC, so that the host's own zone is unknown.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Literal

from gpufacts._core.errors import InputError

# These are English in every locale, and strptime would follow the locale.
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"(?P<clock>\d\d:\d\d:\d\d)(?:[.,]\d+)?"
_ZONE = r"(?P<zone>Z| UTC|[+-]\d\d:?\d\d)?"
_ISO_TIME = re.compile(rf"(?P<date>\d{{4}}-\d\d-\d\d)[T ]{_CLOCK}{_ZONE}")
_SYSLOG_TIME = re.compile(rf"({'|'.join(MONTHS)}) +(\d\d?) {_CLOCK}(?: (?P<year>\d{{4}})\])?")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|m|min|h|d|w)")
_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SINCE = re.compile(rf"(\d{{4}}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:\.\d+)?{_ZONE})?")
_UTC = timezone(timedelta(0))
_NO_YEAR = "--"
# A time with no year is placed in this leap year.
_ANY_YEAR = 2000
# With no year, a boot that seems to follow by more than this may be the one before a long uptime.
_MOST_GAP_WITH_NO_YEAR = timedelta(days=90)
_MOST_ZONE_OFFSET = timedelta(hours=14)
_NEAREST_BOOTS = 3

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


def parse_since(text: str) -> datetime:
    """Return the time that `--since` names. A date or time with no zone stays without one."""
    with suppress(ValueError, OverflowError):
        if match := _DURATION.fullmatch(text.strip()):
            ago = timedelta(seconds=float(match[1]) * _UNITS_S[match[2]])
            return datetime.now(_UTC) - ago
        if match := _SINCE.fullmatch(text.strip()):
            return datetime.fromisoformat(f"{match[1]}T{match[2] or '00:00'}{_offset(match[3])}")
    raise InputError(
        f"{text[:40]!r} is not a time. Give a date such as 2026-07-03, a time such as "
        "2026-07-03T21:00, or an age such as 30m, 24h or 7d."
    )


def line_time(prefix: str) -> str | None:
    """Return the time in the text that stands before a log line's message."""
    if ":" not in prefix:
        return None
    if match := _SYSLOG_TIME.search(prefix):
        month = MONTHS.index(match[1]) + 1
        time = f"{match['year'] or '-'}-{month:02}-{match[2]:0>2}T{match['clock']}"
    elif match := _ISO_TIME.search(prefix):
        time = f"{match['date']}T{match['clock']}{_offset(match['zone'])}"
    else:
        return None
    return time if _parsed(time) else None


def utc_time(epoch_s: float) -> str:
    return datetime.fromtimestamp(epoch_s, _UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def shifted(time: str, seconds: float) -> str:
    if not (moment := _parsed(time)):
        return time
    text = (moment + timedelta(seconds=seconds)).isoformat(timespec="seconds")
    if time.startswith(_NO_YEAR):
        return f"-{text[4:]}"
    return text.replace("+00:00", "Z") if time.endswith("Z") else text


def is_before(time: str | None, since: datetime) -> bool:
    """Whether a line is known to be older. A time with no zone is in this machine's."""
    if not (time and (moment := _parsed(time))):
        return False
    if time.startswith(_NO_YEAR):
        moment = _latest_reading(moment, datetime.now() + timedelta(days=1))
    if since.tzinfo and not moment.tzinfo:
        moment = moment.astimezone()
    elif moment.tzinfo and not since.tzinfo:
        moment = moment.astimezone().replace(tzinfo=None)
    # A line's time is cut to the second.
    return moment + timedelta(seconds=1) <= since


def latest(times: Iterable[str | None]) -> str | None:
    """Return the last of the times, or None if any is unknown."""
    last = None
    for time in times:
        if not (time and _parsed(time)):
            return None
        if last is None or _gap(last, time) > timedelta(0):
            last = time
    return last


class Boots:
    """The times at which one host started."""

    def __init__(self, times: Iterable[str]) -> None:
        valid = list(filter(_parsed, set(times)))
        self._dated = sorted(time for time in valid if not time.startswith(_NO_YEAR))
        self._by_day = sorted(valid, key=_without_year)

    def first_after(self, time: str | None) -> str | None:
        """Return the first boot that is known to be later."""
        if not (time and self._by_day and _parsed(time)):
            return None
        # The text of times sorts as they do, but for their zones and the turn of the year.
        by_day = bisect_right(self._by_day, _without_year(time), key=_without_year)
        dated = bisect_right(self._dated, time)
        near = {
            *self._by_day[by_day : by_day + _NEAREST_BOOTS],
            *self._by_day[:1],
            *self._dated[dated : dated + _NEAREST_BOOTS],
        }
        later = (boot for boot in sorted(near) if _is_later(boot, time))
        return min(later, key=lambda boot: _gap(time, boot), default=None)


def _without_year(time: str) -> str:
    return time[2:] if time.startswith(_NO_YEAR) else time[5:]


def _is_later(time: str, other: str) -> bool:
    gap = _gap(other, time)
    if _NO_YEAR in (time[:2], other[:2]) and gap > _MOST_GAP_WITH_NO_YEAR:
        return False
    zones = [bool(moment and moment.tzinfo) for moment in map(_parsed, (time, other))]
    zone_is_unknown = "Z" in (time[-1], other[-1]) and not all(zones)
    return gap > (_MOST_ZONE_OFFSET if zone_is_unknown else timedelta(0))


def _gap(first: str, second: str) -> timedelta:
    """With a year missing, this is the shorter way round the calendar."""
    start, end = _parsed(first), _parsed(second)
    if not (start and end):
        return timedelta(0)
    if not (start.tzinfo and end.tzinfo):
        start, end = start.replace(tzinfo=None), end.replace(tzinfo=None)
    if _NO_YEAR in (first[:2], second[:2]):
        gap = end.replace(year=_ANY_YEAR) - start.replace(year=_ANY_YEAR)
        half_year = timedelta(days=183)
        return (gap + half_year) % (2 * half_year) - half_year
    return end - start


def _latest_reading(moment: datetime, limit: datetime) -> datetime:
    for year in range(limit.year, limit.year - 9, -1):
        # February 29 is not in every year.
        with suppress(ValueError):
            if (dated := moment.replace(year=year, tzinfo=None)) <= limit:
                return dated
    return limit


@lru_cache(maxsize=4096)
def _parsed(time: str) -> datetime | None:
    text = f"{_ANY_YEAR}{time[1:]}" if time.startswith(_NO_YEAR) else time
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment if text[10:11] == "T" and 1971 <= moment.year < 3000 else None


def _offset(zone: str | None) -> str:
    if not zone:
        return ""
    return f"{zone[:3]}:{zone[-2:]}" if zone[0] in "+-" else "+00:00"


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
    # Which of the driver's messages it is, for an error that has no Xid number.
    message: DriverMessage | None = None
    # For the message "other", the line's first 100 characters, without process names and paths.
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
