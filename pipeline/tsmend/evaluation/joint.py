"""The baseline that reads other sensors: one Kalman filter over all the analog series that share a period."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tsmend.evaluation.contenders import HOLD, JOINT, JOINT_SMOOTHER, LINEAR, Contender
from tsmend.evaluation.kalman import LAGS, Autoregression
from tsmend.evaluation.timeline import Timeline, located_in
from tsmend.evaluation.trials import Trial
from tsmend.readings import DAY, Readings
from tsmend.repairers.classical import Rows, Values
from tsmend.series.calendar import local_times
from tsmend.series.profile import ANALOG, PERIODIC
from tsmend.training.history import trusted_values

MAX_SERIES = 96  # in one filter, whose step takes time as their cube
MAX_WORK = 1_000_000  # steps of a small filter in one trial, which take about a minute
_SMALL = 32  # with this many series a step takes twice as long
_FEWEST_POINTS = 50
_FIT_SLOTS = 30_000
_LEAD_IN = 500  # slots
_LONGEST_SILENCE = 96  # slots; one of all the series is cut to this
_HARMONICS, _SHAPE_DAYS = 12, 3


class _Grid(NamedTuple):
    """Some series on common slots. Where a series has several readings in a slot, the first counts."""

    times: Rows  # (slots,)
    values: Values  # (slots, series)
    arrival: Rows  # (slots, series): the reading's number
    slots: list[Rows]  # of each series' readings


def _on_grid(series: Sequence[Rows], columns: Sequence[Values], times: Rows, period: int, phase: int) -> _Grid:
    """Each series is given as its readings' numbers and values."""
    numbers = [(times[rows] - phase + period // 2) // period for rows in series]
    used = np.unique(np.concatenate(numbers))
    places = np.r_[0, np.minimum(np.diff(used), _LONGEST_SILENCE).cumsum()]
    values = np.full((places[-1] + 1, len(series)), np.nan)
    arrival, slots = np.zeros(values.shape, np.int64), [places[np.searchsorted(used, each)] for each in numbers]
    for column, (at, rows, own) in enumerate(zip(slots, series, columns, strict=True)):
        first = np.diff(at, prepend=-1) > 0
        values[at[first], column], arrival[at[first], column] = own[first], rows[first]
    return _Grid(
        phase + period * np.interp(np.arange(len(values)), places, used).astype(np.int64), values, arrival, slots
    )


def _waves(times: Rows, timezone: str, harmonics: int) -> Values:
    """A constant, and the sines and cosines of the local time of day."""
    angles = 2 * np.pi * (local_times(times, timezone) % DAY / DAY)[:, None] * np.arange(1, harmonics + 1)
    return np.hstack([np.ones((len(times), 1)), np.sin(angles), np.cos(angles)])


def _shape(waves: Values, column: Values) -> Values:
    """The waves' weights. The penalty keeps them tame at times of day when the series never reports."""
    known = np.isfinite(column)
    penalty = np.diag(np.arange(waves.shape[1]) > 0) * (1 + 1e-3 * known.sum())
    return np.linalg.solve(waves[known].T @ waves[known] + penalty, waves[known].T @ column[known])


@dataclass(frozen=True, slots=True)
class _Filter:
    """Works on what is left of each series once its daily shape is taken out."""

    series: list[Timeline]
    phase: int
    timezone: str
    shapes: Values  # (waves, series)
    units: Values
    model: Autoregression

    @classmethod
    def fit(cls, series: list[Timeline], past: Readings, trusted: Values, timezone: str) -> Self:
        period, rows = series[0].period, [each.rows[np.isfinite(trusted[each.cells])][-_FIT_SLOTS:] for each in series]
        turns = np.exp(2j * np.pi * (past.times[np.concatenate(rows)] % period / period))
        phase = round(np.angle(turns.mean()) / (2 * np.pi) * period)
        columns = [trusted[own, each.channel] for own, each in zip(rows, series, strict=True)]
        grid = _on_grid(rows, columns, past.times, period, phase)
        harmonics = min(_HARMONICS, DAY // period // 3) * bool(np.ptp(grid.times) >= _SHAPE_DAYS * DAY)
        waves = _waves(grid.times, timezone, harmonics)
        shapes = np.column_stack([_shape(waves, column) for column in grid.values.T])
        rest = grid.values - waves @ shapes
        units = np.maximum(np.nanstd(rest, axis=0), 1e-9 * np.abs(shapes[0]) + 1e-100)
        return cls(series, phase, timezone, shapes, units, Autoregression.fit(rest / units))

    def estimates(self, trial: Trial, trusted: Values, rows: list[Rows]) -> Iterator[tuple[Values, Values]]:
        """For each series, its live and final values at those readings."""
        columns = [trusted[own, each.channel] for own, each in zip(rows, self.series, strict=True)]
        grid = _on_grid(rows, columns, trial.readings.times, self.series[0].period, self.phase)
        shape = _waves(grid.times, self.timezone, len(self.shapes) // 2) @ self.shapes
        found = self.model.estimate((grid.values - shape) / self.units, grid.arrival)
        live, final = (shape + self.units * each for each in found)
        return ((live[at, column], final[at, column]) for column, at in enumerate(grid.slots))


@dataclass(frozen=True, slots=True)
class Joint:
    filters: list[_Filter]
    notes: list[str]  # on what it leaves out, and why

    @classmethod
    def fit(cls, past: Readings, timelines: Sequence[Timeline], timezone: str = "UTC") -> Self:
        """`timelines` are those of the whole history, of which `past` is the start."""
        trusted = trusted_values(past)
        suited = [each for each in located_in(past, timelines) if _suits(each, trusted[each.cells])]
        groups, name = list(_groups(suited)), f"The {JOINT.name} filter"
        if not groups:
            return cls([], [f"{name} is skipped: it needs analog series with a steady period and some history."])
        lengths = {(each.sensor, each.channel): np.count_nonzero(each.rows >= len(past)) for each in timelines}
        slots = [max(lengths[each.sensor, each.channel] for each in group) for group in groups]
        if sum(count * (1 + (len(g) / _SMALL) ** 2) for count, g in zip(slots, groups, strict=True)) > MAX_WORK:
            size = f"{sum(slots):,} steps over {len(suited):,} series"
            return cls([], [f"{name} is skipped: {size} would take too long. Evaluate a part of the history."])
        notes = []
        if len(groups) > 1:
            notes.append(f"{name} runs in {len(groups):,} parts, each with one period and up to {MAX_SERIES} series.")
        if others := len(timelines) - len(suited):
            lack = "are not analog, have no steady period or have too little history"
            notes.append(f"{name} falls back on holding and the straight line for {others:,} series that {lack}.")
        return cls([_Filter.fit(group, past, trusted, timezone) for group in groups], notes)

    def values(self, trial: Trial, simple: dict[Contender, Values]) -> dict[Contender, Values]:
        """`simple` holds the values of the methods that it falls back on."""
        if not self.filters:
            return {}
        found = {JOINT: simple[HOLD].copy(), JOINT_SMOOTHER: simple[LINEAR].copy()}
        times, trusted, faulty = trial.readings.times, trial.trusted, trial.faulty
        rows_of = {(each.sensor, each.channel): each.rows for each in trial.timelines}
        scored_from = int(times[trial.kinds.any(axis=1).argmax()])
        for one in self.filters:
            start = np.searchsorted(times, scored_from - _LEAD_IN * one.series[0].period)
            whole = (rows_of.get((each.sensor, each.channel), np.zeros(0, np.int64)) for each in one.series)
            rows = [own[own >= start] for own in whole]
            if not any(map(len, rows)):
                continue
            for each, own, estimates in zip(one.series, rows, one.estimates(trial, trusted, rows), strict=True):
                repaired = faulty[own, each.channel]
                for table, values in zip(found.values(), estimates, strict=True):
                    table[own[repaired], each.channel] = np.clip(values[repaired], *each.rule.bounds)
        return found


def _suits(series: Timeline, trusted: Values) -> bool:
    is_regular = series.kind == ANALOG and series.profile["rhythm"]["mode"] == PERIODIC
    return bool(is_regular and np.isfinite(trusted).sum() >= _FEWEST_POINTS + LAGS)


def _groups(series: Sequence[Timeline]) -> Iterator[list[Timeline]]:
    """By period. A crowd is cut into equal parts in the order of the sensors' names, which often keeps a site whole."""
    by_period: dict[int, list[Timeline]] = {}
    for each in sorted(series, key=lambda each: (each.sensor, each.channel)):
        by_period.setdefault(each.period, []).append(each)
    for alike in by_period.values():
        parts = -(-len(alike) // MAX_SERIES)
        yield from (alike[part * len(alike) // parts : (part + 1) * len(alike) // parts] for part in range(parts))
