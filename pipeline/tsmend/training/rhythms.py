"""A series' rhythm, from its whole history. That sees through more jitter and loss than a few intervals can."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.series import rules
from tsmend.series.profile import CROWDED, ON_CHANGE, PERIODIC, UNKNOWN
from tsmend.series.rhythm import roundest


class Rhythm(NamedTuple):
    mode: int
    period: int  # the usual interval whatever the mode, or 0 if there is none

    def is_like(self, other: Rhythm) -> bool:
        return self.mode == other.mode and (
            self.mode != PERIODIC or abs(self.period - other.period) <= self.period / 50
        )


def find_rhythm(times: NDArray[np.int64], values: NDArray[np.float64], rule: rules.Rule) -> Rhythm:
    """`times` are sorted, and `values` are NaN where they are not trusted."""
    if rule.period_length:
        return Rhythm(PERIODIC, rule.period_length)
    intervals, moves = np.diff(times), np.abs(np.diff(values))
    ties, apart = np.sum((intervals == 0) & (moves > 0)), intervals > 0
    if not apart.any():
        return Rhythm(ON_CHANGE if rule.period else UNKNOWN, 0)
    intervals, moves = intervals[apart], moves[apart]
    usual = roundest(float(np.median(intervals)), 0.25)
    if rule.period:
        return Rhythm(ON_CHANGE, usual)
    if ties >= 4 and 3 * ties >= len(intervals):
        return Rhythm(CROWDED, usual)
    period = common_period(intervals)
    slots = intervals / period
    on_grid = np.mean((np.abs(slots - np.rint(slots)) <= 0.25) & (slots > 0.5))
    single, known = np.mean(np.abs(slots - 1) <= 0.3), np.isfinite(moves)
    repeats = known.any() and np.mean(moves[known] == 0) > 0.01
    coarse = known.sum() >= 4 * len(np.unique(values[np.isfinite(values)]))  # polled, it would have repeated itself
    waits = single < 0.6 and not repeats and _waits_for_change(slots[known], moves[known])
    if on_grid >= 0.7 and not waits and not (single < 0.75 and coarse and moves[known].all()):
        return Rhythm(PERIODIC, period)
    return Rhythm(UNKNOWN if repeats or len(intervals) < 8 else ON_CHANGE, usual)


def _waits_for_change(slots: NDArray[np.float64], moves: NDArray[np.float64]) -> bool:
    """Whether a series is often silent, and has moved no further after a long silence than after a short one."""
    short, long = moves[slots < 1.5], moves[slots >= 2.5]
    if len(long) < max(0.2 * len(slots), 3):
        return False
    return not len(short) or bool(np.median(long) <= 1.3 * np.median(short))


def common_period(intervals: NDArray[np.int64]) -> int:
    """The shortest common one of some intervals above zero. Lost readings make the median too long."""
    intervals = np.sort(intervals)
    if intervals[0] == intervals[-1]:
        return roundest(float(intervals[0]), 0.0)
    candidates = np.unique(intervals[:: max(len(intervals) // 1000, 1)])
    nearby = np.searchsorted(intervals, candidates * 1.1, "right") - np.searchsorted(intervals, candidates * 0.9)
    period = float(candidates[np.argmax(nearby >= 0.4 * nearby.max())])
    for _ in range(8):
        period = float(np.median(intervals[(intervals > 0.6 * period) & (intervals < 1.45 * period)]))
    slots = np.rint(intervals / period)
    near = (slots >= 1) & (slots <= 4)
    if np.mean(intervals[near] == slots[near] * period) >= 0.75:
        return roundest(period, 0.0)
    period = float(intervals[near].sum() / slots[near].sum())
    return roundest(period, max(0.002, 3 * float(np.std(intervals[near] / period - slots[near])) / near.sum() ** 0.5))
