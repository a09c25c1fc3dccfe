"""Takes several partitions' batches in step, so that a point finds its peers as they stood at its own time."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Times = NDArray[np.int64]

_NEIGHBOURS = 7  # readings, of which the wrong clocks must be fewer than half


def pace(times: Times, tick: int) -> Times:
    """A clock that follows a batch's readings and never goes back. Times far from most of the others do not move it."""
    if not len(times):
        return times
    ordered = np.sort(times)
    low, high = (int(ordered[quarter * (len(times) - 1) // 4]) for quarter in (1, 3))
    latest = high + 2 * (high - low) + 2 * tick
    plausible = np.where(times <= latest, times, low - (high - low))
    if (np.diff(plausible) < -tick).any():
        plausible = np.minimum(plausible, _median_ahead(plausible))
    return np.maximum.accumulate(plausible)


def _median_ahead(times: Times) -> Times:
    """Of each reading and those just after it. A reading that is later than this comes from a clock that is ahead."""
    windows = sliding_window_view(np.pad(times, (0, _NEIGHBOURS - 1), "reflect"), _NEIGHBOURS)
    return np.sort(windows, axis=1)[:, _NEIGHBOURS // 2]


def ticks_of(times: Times, tick: int) -> Times:
    """The nearest tick of the batch's clock at each reading."""
    return (pace(times, tick) + tick // 2) // tick


def turns(batches: Sequence[Times], tick: int) -> NDArray[np.int64]:
    """(turns, 2): which batch to scan next, and up to which reading.

    All move on by about one tick at a time. With no tick, each has one turn.
    """
    if not tick or len(batches) < 2:
        return np.array(list(enumerate(map(len, batches))), np.int64)
    ticks, numbers, ends = [], [], []
    for number, times in enumerate(batches):
        clock = ticks_of(times, tick)
        last = np.flatnonzero(np.diff(clock, append=clock[-1:] + 1))
        ticks.append(clock[last])
        numbers.append(np.full(len(last), number))
        ends.append(last + 1)
    order = np.argsort(np.concatenate(ticks), kind="stable")
    whose, end = np.concatenate(numbers)[order], np.concatenate(ends)[order]
    changes = np.diff(whose, append=-1) != 0
    return np.stack([whose[changes], end[changes]], axis=1)
