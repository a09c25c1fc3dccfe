"""Reads series of a history at given times, as `trusted_at` reads the rings."""

import math

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import Floats, Records, entry, hot, record
from tsmend.peers.table import warp

Times = NDArray[np.int64]

COLUMN = record(first_row="i8", first_value="i8", length="i8", period="i8")
"""Where one series' times and values lie. The period is 0 if it reports on change."""
_STALE = 4  # periods


@entry
def warp_all(table: Records, number: int, values: NDArray[np.float64], out: Floats) -> None:
    for i in range(len(values)):
        out[i] = warp(table[number], values[i])


@hot
def _last_until(times: Times, time: int, hint: int) -> int:
    """The last row at or before a time, or -1."""
    if 0 <= hint < len(times) - 1 and times[hint] <= time < times[hint + 1]:
        return hint
    low, size = -1, len(times) + 1
    while size > 1:
        half = size // 2
        low, size = low + half * (times[low + half] <= time), size - half
    return low


@entry
def sample(columns: Records, times: Times, values: Floats, at: Times, lags: Times, period: int, out: Floats) -> None:
    """`out` is (columns, lags, at): each series' value so many periods before each time, or NaN."""
    for c in range(len(columns)):
        column = columns[c]
        own, every = times[column.first_row : column.first_row + column.length], column.period or period
        slack, rows_a_period = min(period, every) // 2, period / every
        now = 0
        for i in range(len(at)):
            now = _last_until(own, at[i] + slack, now + (at[i] - at[max(i - 1, 0)]) // every)
            for k in range(len(lags)):
                time = at[i] - lags[k] * period
                row = _last_until(own, time + slack, now - int(lags[k] * rows_a_period))
                fresh = row >= 0 and (not column.period or time - own[row] <= _STALE * max(period, every))
                out[c, k, i] = values[column.first_value + row] if fresh else math.nan
