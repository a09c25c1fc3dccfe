"""A history as training sees it: one row a slot, sensor after sensor, with trusted values alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tsmend.errors import InputError
from tsmend.readings import SECOND, Mark, Readings
from tsmend.windows.layout import REACH
from tsmend.windows.slots import slot_numbers


@dataclass(frozen=True, slots=True)
class Series:
    names: list[str]
    bounds: NDArray[np.int64]  # sensor s has the rows bounds[s] to bounds[s + 1]
    times: NDArray[np.int64]
    values: NDArray[np.float64]  # (rows, C), NaN where untrusted
    steps: NDArray[np.int64]  # slots since the row before; 0 on a sensor's first

    def sensors(self) -> Iterator[slice]:
        return map(slice, self.bounds[:-1].tolist(), self.bounds[1:].tolist())

    def changes(self) -> NDArray[np.float64]:
        """Each value less the one before it, NaN on a sensor's first row."""
        changes = np.diff(self.values, axis=0, prepend=np.nan)
        changes[self.steps == 0] = np.nan
        return changes

    def gap_share(self) -> float:
        """Gap messages as a share of all messages, under the default `max_gap`."""
        filled = int((self.steps[(self.steps > 1) & (self.steps <= REACH + 1)] - 1).sum())
        return filled / (filled + len(self.steps))


def by_sensor(readings: Readings) -> tuple[list[str], NDArray[np.int64], NDArray[np.int64]]:
    """The sensors' names, the order that sorts by sensor and time, and the sensor of each reading in that order."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(readings.sensors))}
    sensor = np.fromiter(map(numbers.__getitem__, readings.sensors), np.int64, len(readings))
    order = np.lexsort((readings.times, sensor))
    return list(numbers), order, sensor[order]


def infer_period(readings: Readings) -> int:
    """The shortest common interval between a sensor's readings. Lost readings make the median too long."""
    _, order, sensor = by_sensor(readings)
    reported = readings.marks[order] != Mark.ABSENT
    rows = np.flatnonzero(reported[:, reported.sum(axis=0).argmax()]) if reported.size else order
    intervals = np.diff(readings.times[order[rows]])
    intervals = np.sort(intervals[(np.diff(sensor[rows]) == 0) & (intervals > 0)])
    if not len(intervals):
        raise InputError("cannot infer the period: no sensor has readings at two different times")
    candidates = np.unique(intervals[:: max(len(intervals) // 1000, 1)])
    nearby = np.searchsorted(intervals, candidates * 1.1, "right") - np.searchsorted(intervals, candidates * 0.9)
    shortest = candidates[np.argmax(nearby >= 0.4 * nearby.max())]
    period = float(shortest)
    for _ in range(8):
        period = float(np.median(intervals[(intervals > 0.6 * period) & (intervals < 1.45 * period)]))
    slots = np.rint(intervals / period)
    near = (slots >= 1) & (slots <= 4)
    if np.mean(intervals[near] == slots[near] * period) < 0.5:
        period = float(intervals[near].sum() / slots[near].sum())
        period = _rounded(
            period, max(0.002, 3 * float(np.std(intervals[near] / period - slots[near])) / near.sum() ** 0.5)
        )
    return max(round(period), 1)


def _rounded(period: float, doubt: float) -> float:
    """The roundest period that the measured one could be."""
    units = [86400 * SECOND, 3600 * SECOND, 60 * SECOND, 10 * SECOND, SECOND, SECOND // 10, SECOND // 100, 1000]
    options = (round(period / unit) * unit for unit in units)
    return next((option for option in options if abs(option - period) <= max(doubt, 0.008) * period), period)


def arrange(readings: Readings, period: int) -> Series:
    """Gathers each slot's points into one row. A reference stands in for its point's value."""
    names, order, sensor = by_sensor(readings)
    values = np.where(readings.marks == Mark.GOOD, readings.values, np.nan)
    if readings.truths is not None:
        values = np.where(np.isfinite(readings.truths), readings.truths, values)
    times, values = readings.times[order], values[order]
    starts = np.flatnonzero(np.diff(sensor, prepend=-1))
    slots = np.concatenate([slot_numbers(part, period) for part in np.split(times, starts[1:])])
    steps = np.diff(slots, prepend=0)
    steps[starts] = 0
    opens = steps > 0
    opens[starts] = True
    row = np.cumsum(opens) - 1
    merged = np.full((row[-1] + 1, values.shape[1]), np.nan)
    for channel, column in enumerate(values.T):
        known = np.flatnonzero(np.isfinite(column))[::-1]  # so that the first in a slot is written last
        merged[row[known], channel] = column[known]
    return Series(names, np.append(row[starts], len(merged)), times[opens], merged, steps[opens])


def reports_on_change(series: Series) -> bool:
    """Whether silence means that nothing changed, and not that readings were lost.

    Such sensors are often silent, never repeat themselves, and have moved no further after a long silence than after
    a short one.
    """
    changes = np.abs(series.changes())
    known = np.isfinite(changes).any(axis=1)
    sizes, steps = (
        np.nansum(changes[known] / (np.nanmax(changes[known], axis=0, initial=0) + 1e-300), axis=1),
        series.steps[known],
    )
    short, long = sizes[steps == 1], sizes[steps >= 3]
    if len(long) < max(0.2 * len(steps), 8) or np.mean(sizes == 0) > 0.01:
        return False
    return not len(short) or bool(np.median(long) <= 1.3 * np.median(short))
