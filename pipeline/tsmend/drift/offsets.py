"""Adds offsets to readings before the engine's step, and says so in its result afterwards.

The engine sees only corrected values, so drift is taken out before faults are repaired. A no-data code is left as it
is, for the engine to know.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.drift.level import Times, Values
from tsmend.readings import Mark, Readings
from tsmend.repairs import Method, Points, Reason, Result
from tsmend.selection import Numbers, Series, SeriesIndex, Step, keys_of, merged
from tsmend.series.kinds import TURN, turn_start, within_turn
from tsmend.series.rules import Rule

_DIGITS = 14  # of a sum that are not the noise of binary fractions

Move = Callable[[Values, Values, Rule], Values]


class Curve(NamedTuple):
    """A series' offset. It is 0 before the first knot, runs straight from each to the next, and holds after the last.

    Two knots of one time make a step.
    """

    times: Sequence[int] | Times
    offsets: Sequence[float] | Values
    decimals: int
    rule: Rule


def put_on(values: Values, offsets: Values, rule: Rule) -> Values:
    """An offset may bring a value inside its bounds, and takes none out of them."""
    sums = _sums(values, offsets, rule)
    return np.where(rule.broken_by(values) & rule.broken_by(sums), values, np.clip(sums, *rule.bounds))


def take_off(values: Values, offsets: Values, rule: Rule) -> Values:
    return np.where(rule.broken_by(values), values, _sums(values, -offsets, rule))


def _sums(values: Values, offsets: Values, rule: Rule) -> Values:
    sums, size = values + offsets, abs(values) + abs(offsets)
    if rule.kind == "angle":
        sums, size = within_turn(sums, turn_start(np.minimum(values, rule.low or 0))), size + TURN
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(size)))
    tidy: Values = np.rint(sums * scale) / scale + 0.0
    return tidy


class Offsets:
    """`channels` names the readings' columns."""

    def __init__(self, curves: Mapping[Series, Curve], channels: Sequence[str]) -> None:
        self.index, each = SeriesIndex(curves, channels), list(curves.values())
        knots = [keys_of(number, curve.times) for number, curve in enumerate(each)]
        self._knots = np.concatenate([[-2], *knots, [len(each)]])
        self._offsets = np.concatenate([[0], *(curve.offsets for curve in each), [0]])
        self._scales = 10.0 ** np.array([curve.decimals for curve in each])
        rules = {rule: number for number, rule in enumerate(dict.fromkeys(curve.rule for curve in each))}
        self._rules, self._rule_of = list(rules), np.array([rules[curve.rule] for curve in each], np.int64)

    def at(self, series: Numbers, times: Times) -> Values:
        """The offsets at points of the numbered series."""
        before = self._knots.searchsorted(keys_of(series, times), "right") - 1
        start, end = self._knots[before], self._knots[before + 1]
        between = (start.real == series) & (end.real == series)
        share = np.divide(times - start.imag, end.imag - start.imag, out=np.zeros(len(times)), where=between)
        offsets = self._offsets[before] + share * (self._offsets[before + 1] - self._offsets[before])
        return np.where(start.real == series, np.rint(offsets * self._scales[series]) / self._scales[series], 0)

    def moved(self, series: Numbers, times: Times, values: Values, move: Move) -> Values:
        """The values with their offsets put on or taken off."""
        offsets, moved, rules = self.at(series, times), values.copy(), self._rule_of[series]
        for number in np.unique(rules).tolist():
            rule = self._rules[number]
            chosen = (rules == number) & (offsets != 0) & np.isfinite(values) & ~np.isin(values, rule.codes)
            moved[chosen] = move(values[chosen], offsets[chosen], rule)
        return moved

    def correct(self, readings: Readings) -> Correction:
        if not self.index.numbers:
            return Correction(self, readings, readings)
        series = self.index.of_readings(readings)
        chosen = (series >= 0) & (readings.marks != Mark.ABSENT) & np.isfinite(readings.values)
        if readings.truths is not None:
            chosen &= np.isnan(readings.truths)
        if not chosen.any():
            return Correction(self, readings, readings)
        values = readings.values.copy()
        values[chosen] = self.moved(series[chosen], readings.times[np.nonzero(chosen)[0]], values[chosen], put_on)
        return Correction(self, readings, replace(readings, values=values), chosen & (values != readings.values))

    def around(self, step: Step) -> Step:
        def corrected(readings: Readings) -> Result:
            correction = self.correct(readings)
            return correction.label(step(correction.readings))

        return corrected


@dataclass(frozen=True, slots=True)
class Correction:
    offsets: Offsets
    raw: Readings
    readings: Readings  # for the engine
    changed: NDArray[np.bool_] | None = None  # (n, C)

    def label(self, result: Result) -> Result:
        """The result of `readings`, as one of `raw`: each changed point has a repair, and each repair its raw value."""
        if not self.offsets.index.numbers:
            return result
        return replace(result, repairs=self._repairs(result.repairs), revisions=self._revisions(result.revisions))

    def _repairs(self, repairs: Points) -> Points:
        if self.changed is None or not self.changed.any():
            return repairs
        spots, left = (repairs.reading, repairs.channel), self.changed.copy()
        left[spots] = False
        repairs = replace(repairs, raw=np.where(self.changed[spots], self.raw.values[spots], repairs.raw))
        return merged(repairs, self._drifted(left)) if len(repairs) else self._drifted(left)

    def _drifted(self, chosen: NDArray[np.bool_]) -> Points:
        raw, (reading, channel), values = self.raw, np.nonzero(chosen), self.readings.values[chosen]
        rows = reading.tolist()
        return Points(
            reading=reading,
            sensor=list(map(raw.sensors.__getitem__, rows)),
            time=raw.times[reading],
            channel=channel.astype(np.int32),
            raw=raw.values[chosen],
            value=values,
            low=values,
            high=values,
            reason=np.full(len(rows), Reason.DRIFT, np.uint8),
            method=np.full(len(rows), Method.OFFSET, np.uint8),
            label=None if raw.labels is None else list(map(raw.labels.__getitem__, rows)),
        )

    def _revisions(self, revisions: Points) -> Points:
        """A detected point that proves real is still corrected for drift."""
        if not len(revisions) or not (ours := (series := self.offsets.index.of_points(revisions)) >= 0).any():
            return revisions
        raw = revisions.raw.copy()
        raw[ours] = self.offsets.moved(series[ours], revisions.time[ours], raw[ours], take_off)
        drifted = (revisions.method == Method.RESTORED) & (raw != revisions.raw)
        reason = np.where(drifted, np.uint8(Reason.DRIFT), revisions.reason)
        method = np.where(drifted, np.uint8(Method.OFFSET), revisions.method)
        return replace(revisions, raw=raw, reason=reason, method=method)
