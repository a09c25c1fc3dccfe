"""Builds the grid record: segment lags, ring sizes and the local clock."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from tsmend.errors import SettingError
from tsmend.readings import DAY, HOUR, SECOND, WEEK
from tsmend.windows import layout
from tsmend.windows.kernels import Record, Records
from tsmend.windows.segments import segment_lags

_ZONE_YEARS = 130  # from 1970
_WEEK_SECONDS = WEEK // SECOND


@cache
def zone_shifts(name: str) -> tuple[list[int], list[int]]:
    """When a zone's UTC offset changes, and what to."""
    try:
        zone = ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise SettingError(f"unknown time zone {name!r}: use a name such as Europe/Berlin") from None

    def offset(second: int) -> int:
        delta = datetime.fromtimestamp(second, zone).utcoffset()
        return round(delta.total_seconds()) * SECOND if delta else 0

    times, offsets = [layout.NEVER], [offset(0)]
    for late in range(0, _ZONE_YEARS * 52 * _WEEK_SECONDS, _WEEK_SECONDS):
        if offset(late) != offsets[-1]:
            shift = next(t for t in range(late - _WEEK_SECONDS, late + 1, 900) if offset(t) != offsets[-1])
            times.append(shift * SECOND)
            offsets.append(offset(late))
    return times[: layout.MAX_SHIFTS], offsets[: layout.MAX_SHIFTS]


def make_grid(period: int, segments: tuple[int, int, int], partners: int, timezone: str, regular: bool) -> Records:
    """A one-element array. `segments` counts the hourly, daily and weekly ones."""
    if sum(segments) > layout.MAX_SEGMENTS:
        raise SettingError(f"a window can have at most {layout.MAX_SEGMENTS} hour, day and week segments in all")
    lags = np.unique(np.concatenate([segment_lags(*pair) for pair in zip((HOUR, DAY, WEEK), segments, strict=True)]))
    lags = lags[lags >= period]
    span = int(max(lags.max(initial=0), layout.RECENT * period))
    times, offsets = zone_shifts(timezone)
    grid = np.zeros(1, layout.GRID)
    grid["period"], grid["span"], grid["partners"] = period, span, partners
    grid["regular"] = regular
    grid["cell"] = period * -(-span // (period * layout.LONG_CELLS))
    grid["terms"] = layout.OWN_TERMS + partners * layout.PARTNER_TERMS
    grid["facts"] = layout.OWN_FACTS + partners * layout.PARTNER_FACTS
    grid["segments"], grid["shifts"] = len(lags), len(times)
    grid["lags"][0, : len(lags)] = lags
    grid["shift_times"][0, : len(times)] = times
    grid["shift_offsets"][0, : len(times)] = offsets
    return grid


def without_segments(grid: Record) -> Record:
    """A grid on which nothing is read from the long ring."""
    near = grid.copy()
    near["segments"] = 0
    return near


def long_cells(grid: Record) -> int:
    """The long ring's length: the segments of the oldest window that a run can still need, in any time zone."""
    return int((grid["span"] + layout.RING * grid["period"] + HOUR * (grid["span"] >= DAY)) // grid["cell"]) + 4


def local_times(times: np.ndarray, timezone: str) -> np.ndarray:
    shifts, offsets = zone_shifts(timezone)
    local: np.ndarray = times + np.array(offsets)[np.searchsorted(shifts, times, "right") - 1]
    return local
