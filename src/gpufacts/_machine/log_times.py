"""The times of kernel log lines, which may lack a zone or a year, and what they prove.

A time is kept as ISO 8601 text. It starts with "--" if it has no year, and ends in "Z" only if it
was worked out in UTC, so that the host's own zone is unknown.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import lru_cache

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
