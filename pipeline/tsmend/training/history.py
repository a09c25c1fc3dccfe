"""A history as training sees it: one row a slot, group after group, with trusted values alone.

A *group* is the series of one sensor that share a rhythm. Its rows have NaN in the other channels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tsmend.errors import InputError
from tsmend.readings import Mark, Readings
from tsmend.series.profile import CROWDED, PERIODIC
from tsmend.series.rhythm import slot_numbers
from tsmend.series.rules import Rules, names_sensors, rule_for
from tsmend.training.rhythms import Rhythm, find_rhythm

Rows = NDArray[np.int64]

_FEWEST_HOLES = 100


@dataclass(frozen=True, slots=True)
class Panel:
    names: list[str]  # each group's sensor
    rhythms: list[Rhythm]
    members: NDArray[np.bool_]  # (groups, C)
    bounds: Rows  # group g has the rows bounds[g] to bounds[g + 1]
    times: NDArray[np.int64]  # a crowded group's are set apart by microseconds
    values: NDArray[np.float64]  # (rows, C), NaN where untrusted
    steps: Rows  # slots since the row before; 0 on a group's first

    def groups(self) -> Iterator[slice]:
        return map(slice, self.bounds[:-1].tolist(), self.bounds[1:].tolist(), strict=True)

    def group_of_rows(self) -> Rows:
        return np.repeat(np.arange(len(self.names)), np.diff(self.bounds))

    def trusted_points(self) -> Rows:
        """(groups, C): how many each series has."""
        counts: Rows = np.add.reduceat(np.isfinite(self.values), self.bounds[:-1], axis=0, dtype=np.int64)
        return counts

    def previous(self) -> NDArray[np.float64]:
        """The value before each, NaN on a group's first row."""
        return np.where(self.steps[:, None] > 0, np.roll(self.values, 1, axis=0), np.nan)

    def rows_of(self, groups: Sequence[int] | Rows) -> Rows:
        return np.concatenate([np.arange(self.bounds[g], self.bounds[g + 1]) for g in groups])

    def only(self, groups: Sequence[int] | Rows) -> Self:
        rows, bounds = self.rows_of(groups), np.cumsum([0, *np.diff(self.bounds)[groups]])
        names, rhythms = [self.names[g] for g in groups], [self.rhythms[g] for g in groups]
        columns = {name: getattr(self, name)[rows] for name in ("times", "values", "steps")}
        return replace(self, names=names, rhythms=rhythms, members=self.members[groups], bounds=bounds, **columns)

    def usual_hole(self) -> int:
        """The median length in slots of the history's own faults and gaps, or 0 if there are too few to say."""
        slots, group, lengths = np.cumsum(self.steps), self.group_of_rows(), []
        for column in np.isfinite(self.values).T:
            empty = np.diff(slots[column]) - 1
            lengths.append(empty[(empty > 0) & (np.diff(group[column]) == 0)])
        found = np.concatenate(lengths)
        return max(round(float(np.median(found))), 2) if len(found) >= _FEWEST_HOLES else 0

    def periods(self) -> tuple[int, ...]:
        """The commonest among the series first. A periodic series counts before any that has no period."""
        counts: dict[int, float] = {}
        for (mode, period), members in zip(self.rhythms, self.members.sum(axis=1).tolist(), strict=True):
            counts[period] = counts.get(period, 0) + members * (1 if mode == PERIODIC else 1e-9) * (period > 0)
        if not any(counts.values()):
            raise InputError("cannot infer the period: no sensor has readings at two different times")
        return tuple(sorted(filter(None, counts), key=lambda period: -counts[period]))


def by_sensor(readings: Readings) -> tuple[list[str], Rows, Rows]:
    """The sensors' names, the order that sorts by sensor and time, and the sensor of each reading in that order."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(readings.sensors))}
    sensor = np.fromiter(map(numbers.__getitem__, readings.sensors), np.int64, len(readings))
    order = np.lexsort((readings.times, sensor))
    return list(numbers), order, sensor[order]


def trusted_values(readings: Readings) -> NDArray[np.float64]:
    """A reference stands in for its point's value."""
    values = np.where(readings.marks == Mark.GOOD, readings.values, np.nan)
    return values if readings.truths is None else np.where(np.isfinite(readings.truths), readings.truths, values)


def find_groups(
    readings: Readings, channels: Sequence[str], rules: Rules
) -> Iterator[tuple[str, Rhythm, NDArray[np.bool_], Rows]]:
    """Each group's sensor, rhythm and channels, and its readings in time order."""
    names, order, sensor = by_sensor(readings)
    values, particular = trusted_values(readings), names_sensors(rules)
    reported, common = (
        (readings.marks != Mark.ABSENT) | np.isfinite(values),
        [rule_for(rules, None, c) for c in channels],
    )
    for name, rows in zip(names, np.split(order, np.flatnonzero(np.diff(sensor)) + 1), strict=True):
        found: dict[Rhythm, list[int]] = {}
        own = reported[rows]
        for c in np.argsort(-own.sum(axis=0), kind="stable")[: own.any(axis=0).sum()].tolist():
            at, rule = rows[own[:, c]], rule_for(rules, name, channels[c]) if particular else common[c]
            rhythm = find_rhythm(readings.times[at], values[at, c], rule)
            found.setdefault(next((other for other in found if other.is_like(rhythm)), rhythm), []).append(c)
        for rhythm, columns in found.items():
            for together in [columns] if rhythm.mode == PERIODIC else _reported_together(own, columns):
                yield name, rhythm, np.isin(np.arange(len(channels)), together), rows[own[:, together].any(axis=1)]


def _reported_together(reported: NDArray[np.bool_], columns: list[int]) -> list[list[int]]:
    """Series with no period share their slots only if they share their readings."""
    found: dict[bytes, list[int]] = {}
    for c in columns:
        found.setdefault(reported[:, c].tobytes(), []).append(c)
    return list(found.values())


def arrange(readings: Readings, channels: Sequence[str], rules: Rules = ()) -> Panel:
    """Finds each series' rhythm, and gathers each slot's points into one row."""
    values, groups = trusted_values(readings), list(find_groups(readings, channels, rules))
    if not groups:
        raise InputError("the history has no readings")
    parts = [_slots(readings.times[rows], values[rows], rhythm, members) for _, rhythm, members, rows in groups]
    names, rhythms, members, _ = map(list, zip(*groups, strict=True))
    bounds = np.cumsum([0, *(len(times) for times, _, _ in parts)])
    return Panel(names, rhythms, np.array(members), bounds, *map(np.concatenate, zip(*parts, strict=True)))


def _slots(
    times: NDArray[np.int64], values: NDArray[np.float64], rhythm: Rhythm, members: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.float64], Rows]:
    if rhythm.mode == CROWDED:
        times = times + np.arange(len(times)) - np.searchsorted(times, times)
    is_new = np.diff(times, prepend=times[0]) > 0
    slots = slot_numbers(times, rhythm.period) if rhythm.mode == PERIODIC else np.cumsum(is_new)
    steps = np.diff(slots, prepend=0)
    opens = np.r_[True, steps[1:] > 0]
    row = np.cumsum(opens) - 1
    merged = np.full((row[-1] + 1, len(members)), np.nan)
    for c in np.flatnonzero(members):
        known = np.flatnonzero(np.isfinite(values[:, c]))[::-1]  # so that the first in a slot is written last
        merged[row[known], c] = values[known, c]
    return times[opens], merged, steps[opens]
