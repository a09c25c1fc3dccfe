"""The local clock: a time zone's offsets, the time of day and of the week, and calendar months."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from tsmend.errors import SettingError
from tsmend.kernels import NEVER, Record, kernel, record
from tsmend.readings import DAY, MONTH, SECOND, WEEK

_MAX_SHIFTS = 512
_ZONE_YEARS = 130  # from 1970
_WEEK_SECONDS = WEEK // SECOND
_MARCH_OF_YEAR_0 = -719_468  # in days from the epoch

ZONE = record(shifts="i8", times=("i8", _MAX_SHIFTS), offsets=("i8", _MAX_SHIFTS))
"""From times[i] on, local time is UTC + offsets[i]."""


@cache
def zone_named(name: str) -> Record:
    try:
        rules = ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise SettingError(f"unknown time zone {name!r}: use a name such as Europe/Berlin") from None

    def offset(second: int) -> int:
        delta = datetime.fromtimestamp(second, rules).utcoffset()
        return round(delta.total_seconds()) * SECOND if delta else 0

    times, offsets = [NEVER], [offset(0)]
    for late in range(0, _ZONE_YEARS * 52 * _WEEK_SECONDS, _WEEK_SECONDS):
        if offset(late) != offsets[-1] and len(times) < _MAX_SHIFTS:
            shift = next(t for t in range(late - _WEEK_SECONDS, late + 1, 900) if offset(t) != offsets[-1])
            times.append(shift * SECOND)
            offsets.append(offset(late))
    zone = np.zeros(1, ZONE)[0]
    zone["shifts"], zone["times"][: len(times)], zone["offsets"][: len(times)] = len(times), times, offsets
    return zone


def local_times(times: NDArray[np.int64], timezone: str) -> NDArray[np.int64]:
    zone = zone_named(timezone)
    local: NDArray[np.int64] = (
        times + zone["offsets"][np.searchsorted(zone["times"][: zone["shifts"]], times, "right") - 1]
    )
    return local


@kernel
def utc_offset(zone: Record, time: int) -> int:
    low, high = 0, zone.shifts
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if zone.times[middle] <= time else (low, middle)
    return int(zone.offsets[low])


@kernel
def local(zone: Record, time: int) -> int:
    return time + utc_offset(zone, time)


@kernel
def days_later(zone: Record, time: int, length: int) -> int:
    """The same time on the local clock, a whole number of days later or earlier."""
    return time + length + utc_offset(zone, time) - utc_offset(zone, time + length)


@kernel
def _first_day(month: int) -> int:
    """The day on which a month starts. Months count from March of the year 0, so that a leap day ends its year."""
    year = month // 12
    return _MARCH_OF_YEAR_0 + 365 * year + year // 4 - year // 100 + year // 400 + (153 * (month % 12) + 2) // 5


@kernel
def _month_of(day: int) -> int:
    month = int((day - _MARCH_OF_YEAR_0) / (MONTH / DAY)) + 1
    while _first_day(month) > day:
        month -= 1
    return month


@kernel
def _ends_month(day: int) -> bool:
    return _month_of(day + 1) != _month_of(day)


@kernel
def slot_time(zone: Record, period: int, start: int, slots: int, end: int) -> int:
    """The time that is some slots after `start`, in a gap that ends at `end`, or at NEVER if it is still open.

    Whole days follow the local clock unless the gap's ends show that the series does not. Months follow the calendar.
    """
    length = slots * period
    if period % MONTH == 0:
        day = local(zone, start) // DAY
        month = _month_of(day)
        later = month + slots * (period // MONTH)
        last = _first_day(later + 1) - 1
        at_end = _ends_month(day) and (end == NEVER or _ends_month(local(zone, end) // DAY))
        length = ((last if at_end else min(_first_day(later) + day - _first_day(month), last)) - day) * DAY
    elif period % DAY:
        return start + length
    by_utc = end != NEVER and (end - start) % DAY == 0 and utc_offset(zone, end) != utc_offset(zone, start)
    return start + length if by_utc else days_later(zone, start, length)
