"""The test part of a history, made into streams whose faults have a known truth."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tsmend.evaluation.series import Floats
from tsmend.evaluation.timeline import Timeline
from tsmend.readings import Mark, Readings, marks_of
from tsmend.training import faults
from tsmend.training.history import Series as History

REAL_KINDS = ("", "flagged", "missing", "not flagged")


@dataclass(frozen=True, slots=True)
class Trial:
    """The methods see `readings` alone: a lead-in, then the test part, in time order and with no references."""

    readings: Readings
    timeline: Timeline
    truth: Floats  # (n, C), NaN where it is unknown
    kinds: NDArray[np.uint8]  # (n, C) into `kind_names`; 0 where the point is not scored
    kind_names: tuple[str, ...]
    rate: float | None = None  # of injected faults

    @property
    def trusted(self) -> Floats:
        return np.where(self.readings.marks == Mark.GOOD, self.readings.values, np.nan)

    @property
    def faulty(self) -> NDArray[np.bool_]:
        return np.isin(self.readings.marks, (Mark.FLAGGED, Mark.MISSING))

    def rows(self, channel: int) -> NDArray[np.int64]:
        """The rows of the timeline that report this channel."""
        return np.flatnonzero(self.readings.marks[self.timeline.reading, channel] != Mark.ABSENT)

    def run_lengths(self) -> NDArray[np.int64]:
        """(n, C): how many points each point's run has, or 0 outside runs."""
        lengths = np.zeros(self.truth.shape, np.int64)
        for channel, column in enumerate(self.faulty.T):
            rows = self.rows(channel)
            readings = self.timeline.reading[rows]
            faulty = column[readings]
            run = np.cumsum(~faulty | (np.diff(self.timeline.sensor[rows], prepend=-1) != 0))
            lengths[readings, channel] = np.bincount(run, faulty)[run] * faulty
        return lengths


def spreads(history: History) -> Floats:
    """Each channel's standard deviation within a sensor, pooled over the sensors. 1 where it never varies."""
    squares, count = np.zeros((2, history.values.shape[1]))
    for rows in history.sensors():
        known = np.isfinite(history.values[rows]).sum(axis=0)
        centred = history.values[rows] - np.nansum(history.values[rows], axis=0) / np.maximum(known, 1)
        squares, count = squares + np.nansum(centred**2, axis=0), count + known
    return np.where(squares > 0, np.sqrt(squares / np.maximum(count, 1)), 1.0)


def injected_trial(history: History, period: int, test_from: int, spread: Floats, rate: float, seed: int) -> Trial:
    """Makes about `rate` of the trusted points from `test_from` on faulty. The history's own faults are left out."""
    rng = np.random.default_rng([seed, round(rate * 1e6)])
    values, kinds = history.values.copy(), np.zeros(history.values.shape, np.uint8)
    for rows in history.sensors():
        test = slice(rows.start + int(np.searchsorted(history.times[rows], test_from)), rows.stop)
        if test.start < test.stop:
            values[test], _, kinds[test] = faults.inject(history.values[test], spread, rate, rng, faults.KINDS[1:])
    marks = marks_of(values, kinds > 0)
    marks[np.isnan(history.values)] = Mark.ABSENT
    sensors = np.repeat(np.array(history.names, object), np.diff(history.bounds)).tolist()
    order = np.argsort(history.times, kind="stable")
    readings = Readings(sensors, history.times, values, marks).take(order)
    return Trial(readings, Timeline.of(readings, period), history.values[order], kinds[order], faults.KINDS, rate)


def reference_trial(readings: Readings, period: int, test_from: int) -> Trial | None:
    """The readings as they are, scored on every reported point of the test part that has a reference."""
    if readings.truths is None:
        return None
    scored = np.isfinite(readings.truths) & (readings.marks != Mark.ABSENT) & (readings.times >= test_from)[:, None]
    if not scored.any():
        return None
    kinds = np.select([~scored, readings.marks == Mark.FLAGGED, readings.marks == Mark.MISSING], [0, 1, 2], 3)
    hidden = replace(readings, truths=None)
    return Trial(hidden, Timeline.of(hidden, period), readings.truths, kinds.astype(np.uint8), REAL_KINDS)
