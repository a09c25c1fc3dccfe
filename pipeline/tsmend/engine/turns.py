"""Takes several partitions' batches in step, so that a point finds its peers as they stood at its own time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]


def pace(times: Times, tick: int) -> Times:
    """A clock that follows a batch's readings and never goes back. Times far from most of the others do not move it."""
    if not len(times):
        return times
    ordered = np.sort(times)
    low, high = (int(ordered[quarter * (len(times) - 1) // 4]) for quarter in (1, 3))
    latest = high + 2 * (high - low) + 2 * tick
    return np.maximum.accumulate(np.where(times <= latest, times, low - (high - low)))


def turns(batches: Sequence[Times], tick: int) -> list[tuple[int, int]]:
    """Which batch to scan next, and up to which of its readings. All move on by about one tick at a time."""
    ticks, numbers, ends = [], [], []
    for number, times in enumerate(batches):
        clock = (pace(times, tick) + tick // 2) // tick
        last = np.flatnonzero(np.diff(clock, append=clock[-1:] + 1))
        ticks.append(clock[last])
        numbers.append(np.full(len(last), number))
        ends.append(last + 1)
    order = np.argsort(np.concatenate(ticks), kind="stable")
    whose, end = np.concatenate(numbers)[order], np.concatenate(ends)[order]
    changes = np.diff(whose, append=-1) != 0
    return list(zip(whose[changes].tolist(), end[changes].tolist(), strict=True))
