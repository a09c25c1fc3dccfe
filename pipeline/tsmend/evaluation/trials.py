"""The test part of a history, made into streams whose faults have a known truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.evaluation.timeline import Timeline, located_in
from tsmend.readings import WEEK, Mark, Readings, marks_of
from tsmend.repairers.classical import Rows, Values
from tsmend.series import kinds
from tsmend.training import faults
from tsmend.training.history import Panel, trusted_values

REAL_KINDS = ("", "flagged", "missing", "not flagged")
LONG_KINDS = ("offset", "drift", "gain", "stuck", "hole", "outage")
LONG_RATE = 0.25
SHORTEST_LONG, LONGEST_LONG = 100, 2000  # slots, and a week at most

Spreads = dict[tuple[str, int], float]
"""By sensor and channel."""


class Holdout(NamedTuple):
    """What a trial with injected faults is made from."""

    history: Panel  # with a lead-in
    timelines: Sequence[Timeline]
    test_from: int
    spreads: Spreads


@dataclass(frozen=True, slots=True)
class Trial:
    """The methods see `readings` alone: a lead-in, then the test part, in time order and with no references."""

    readings: Readings
    timelines: list[Timeline]
    truth: Values  # (n, C), NaN where it is unknown
    kinds: NDArray[np.uint8]  # (n, C) into `kind_names`; 0 where the point is not scored
    kind_names: tuple[str, ...]

    @property
    def trusted(self) -> Values:
        return trusted_values(self.readings)

    @property
    def faulty(self) -> NDArray[np.bool_]:
        return np.isin(self.readings.marks, (Mark.FLAGGED, Mark.MISSING))

    def by_point(self, by_series: Sequence[float]) -> Values:
        """(n, C): each point's number from its series', in the order of `timelines`. NaN where it is absent."""
        table = np.full(self.truth.shape, np.nan)
        for timeline, number in zip(self.timelines, by_series, strict=True):
            table[timeline.cells] = number
        return table

    def errors(self, values: Values) -> Values:
        return kinds.changes(self.by_point([each.kind for each in self.timelines]), values, self.truth)

    def units(self, spreads: Spreads) -> Values:
        return self.by_point([spreads[each.sensor, each.channel] for each in self.timelines])

    def run_lengths(self) -> NDArray[np.int64]:
        """(n, C): how many points each point's run has, or 0 outside runs."""
        lengths, all_faulty = np.zeros(self.truth.shape, np.int64), self.faulty
        for timeline in self.timelines:
            run = np.cumsum(~(faulty := all_faulty[timeline.cells]))
            lengths[timeline.cells] = np.bincount(run, faulty)[run] * faulty
        return lengths

    def fault_numbers(self) -> Rows:
        """(n, C): each stretch of a series' scored points has a number, counting from 1. Other points have 0."""
        numbers, used = np.zeros(self.truth.shape, np.int64), 0
        for timeline in self.timelines:
            starts = np.diff(scored := self.kinds[timeline.cells] > 0, prepend=False) & scored
            numbers[timeline.cells] = (used + np.cumsum(starts)) * scored
            used += int(starts.sum())
        return numbers

    def named(self, names: Sequence[str], cells: tuple[Rows, ...]) -> NDArray[np.object_]:
        """Some points' names, from one for each of the `timelines`."""
        return np.array(names, object)[self.by_point(range(len(names)))[cells].astype(np.int64)]


def spreads_of(readings: Readings, timelines: Sequence[Timeline]) -> Spreads:
    trusted = trusted_values(readings)
    return {(each.sensor, each.channel): _spread(each.kind, trusted[each.cells]) for each in timelines}


def _spread(kind: int, column: Values) -> float:
    """A series' standard deviation, or what stands in for a counter's. One that never varies has its own size, or 1."""
    values = column[np.isfinite(column)]
    if not len(values) or not np.ptp(values):
        return float(np.abs(values).max(initial=0.0)) or 1.0
    if kinds.only_rises(kind):
        return kinds.COUNTER_SLOTS * float(np.nan_to_num(kinds.moves(kind, values[1:], values[:-1])).mean()) or 1.0
    return float(kinds.changes(kind, values, kinds.mean_of(kind, values)).std()) or 1.0


Injector = Callable[[Values, Values, int], faults.Faults | None]
"""Spoils the test part of a group of series, given their spreads and period. None leaves it as it is."""


def injected_trial(test: Holdout, rate: float, seed: int, kinds: Sequence[str] = faults.KINDS[1:]) -> Trial:
    """Makes about `rate` of the trusted points of the test part faulty. The history's own faults are left out."""
    rng = np.random.default_rng([seed, round(rate * 1e6)])

    def inject(values: Values, spread: Values, _: int) -> faults.Faults:
        return faults.inject(values, spread, rate, rng, kinds)

    return _spoilt(test, inject)


def long_trial(test: Holdout, rng: np.random.Generator, kinds: Sequence[str] = LONG_KINDS) -> Trial:
    """The same with long faults, in the series that have room for them. Only runs of the stated lengths are scored."""

    def inject(values: Values, spread: Values, period: int) -> faults.Faults | None:
        span = SHORTEST_LONG, min(_longest_run(period), len(values) // 2)
        if span[1] < span[0]:
            return None
        return faults.inject(values[:-1], spread, LONG_RATE, rng, kinds, span=span)  # so that every run ends

    trial = _spoilt(test, inject)
    lengths, longest = trial.run_lengths(), trial.by_point([_longest_run(each.period) for each in trial.timelines])
    return replace(trial, kinds=trial.kinds * ((lengths >= SHORTEST_LONG) & (lengths <= longest)))


def _longest_run(period: int) -> int:
    return min(LONGEST_LONG, WEEK // (period or 1))


def _spoilt(test: Holdout, inject: Injector) -> Trial:
    history, timelines, test_from, spreads = test
    values, made = history.values.copy(), np.zeros(history.values.shape, np.uint8)
    groups = zip(history.names, history.rhythms, history.members, history.groups(), strict=True)
    for name, rhythm, members, rows in groups:
        start, columns = rows.start + int(np.searchsorted(history.times[rows], test_from)), np.flatnonzero(members)
        spread = np.array([spreads[name, c] for c in columns.tolist()])
        if start < rows.stop and (found := inject(history.values[start : rows.stop, columns], spread, rhythm.period)):
            cells = slice(start, start + len(found.values)), columns
            values[cells], made[cells] = found.values, found.kinds
    marks = marks_of(values, made > 0)
    marks[np.isnan(history.values)] = Mark.ABSENT
    sensors = np.repeat(np.array(history.names, object), np.diff(history.bounds)).tolist()
    order, split = np.argsort(history.times, kind="stable"), len(set(history.names)) < len(history.names)
    readings = Readings(sensors, history.times, values, marks, long_form=split).take(order)
    return Trial(readings, located_in(readings, timelines), history.values[order], made[order], faults.KINDS)


def reference_trial(readings: Readings, timelines: Sequence[Timeline], test_from: int) -> Trial | None:
    """The readings as they are, scored on every reported point of the test part that has a reference."""
    if readings.truths is None:
        return None
    scored = np.isfinite(readings.truths) & (readings.marks != Mark.ABSENT) & (readings.times >= test_from)[:, None]
    if not scored.any():
        return None
    made = np.select([~scored, readings.marks == Mark.FLAGGED, readings.marks == Mark.MISSING], [0, 1, 2], 3)
    hidden = replace(readings, truths=None)
    return Trial(hidden, located_in(hidden, timelines), readings.truths, made.astype(np.uint8), REAL_KINDS)
