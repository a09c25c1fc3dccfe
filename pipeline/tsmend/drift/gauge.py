"""Compares a series' references with its readings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tsmend.drift.level import Times, Values, frozen_runs, lasting, trusted_level, usual_interval
from tsmend.drift.references import Reference
from tsmend.readings import HOUR
from tsmend.series.kinds import TURN, within_turn
from tsmend.series.rules import Rule

_VISIT = 3 * HOUR
_MOST_DECIMALS = 12


@dataclass(frozen=True)
class Gauge:
    references: Sequence[Reference]
    rule: Rule
    times: Times  # of the raw values that the source and the rule call good, in order
    values: Values

    @cached_property
    def interval(self) -> float:
        return usual_interval(self.times)

    def offset(self, number: int) -> float:
        """What a reference says must be added to the raw values. NaN if no trusted reading is near it."""
        time, value, raw, _ = self.references[number]
        if raw is None:
            (times, values), side = self._alive, self._side(number)
            if self.rule.kind == "angle":
                values = value + within_turn(values - value, -TURN / 2)
            raw = trusted_level(times[side], values[side], time, value, self.interval)
        return float(within_turn(value - raw, -TURN / 2)) if self.rule.kind == "angle" else value - raw

    def is_step(self, number: int) -> bool:
        """Whether this reference and the next are from one visit: close together, and far from one beside them."""
        if not (0 <= number < len(self.references) - 1 and len(self.times)):
            return False
        before, first, second, after = self._visits[number : number + 4]
        return second - first <= min(max(_VISIT, 2 * self.interval), max(first - before, after - second) / 4)

    def step_time(self, number: int, rise: float) -> int:
        """When the offset rose by this much between a visit's two references: where the raw values fell by as much."""
        first, second = self.references[number].time, self.references[number + 1].time
        between = slice(max(int(self.times.searchsorted(first, "right")) - 1, 0), self.times.searchsorted(second) + 1)
        if not len(moves := np.diff(self.values[between])):
            return second
        return min(int(self.times[between][1 + (abs(moves + rise) - abs(moves)).argmin()]), second)

    @cached_property
    def _visits(self) -> list[int]:
        return [int(self.times[0]), *(each.time for each in self.references), int(self.times[-1])]

    @cached_property
    def _alive(self) -> tuple[Times, Values]:
        alive = np.ones(len(self.times), np.bool_)
        for start, stop in frozen_runs(self.values, lasting(self.interval)):
            alive[start:stop] = False
        return self.times[alive], self.values[alive]

    def _side(self, number: int) -> slice:
        """A visit's first reference speaks of the readings up to it, and its last of those from it on."""
        time, opens, closes = self.references[number].time, self.is_step(number), self.is_step(number - 1)
        if opens == closes:
            return slice(None)
        times = self._alive[0]
        if closes:
            return slice(times.searchsorted(time), None)
        return slice(times.searchsorted(time, "right" if time < self.references[number + 1].time else "left"))


def decimals_of(values: Values, references: Sequence[Reference]) -> int:
    """Offsets have as many decimals as the series' values, or one more if its references do."""
    own = _decimals(values[:: math.ceil(len(values) / 10_000) or 1])
    return own + (_decimals(np.array([each.value for each in references])) > own)


def _decimals(values: Values) -> int:
    fits = (np.allclose(values.round(count), values, rtol=1e-12, atol=0) for count in range(_MOST_DECIMALS))
    return next((count for count, fit in enumerate(fits) if fit), _MOST_DECIMALS)
