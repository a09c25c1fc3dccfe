"""The offsets of a whole table, from a pass over its readings before the one that repairs them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tsmend.drift.gauge import Gauge, decimals_of
from tsmend.drift.level import Times, Values, frozen_runs, is_near, usual_interval
from tsmend.drift.offsets import Curve, Offsets
from tsmend.drift.references import Reference, References
from tsmend.errors import InputError
from tsmend.readings import Mark, Readings
from tsmend.selection import Series, SeriesIndex
from tsmend.series.rules import Rule
from tsmend.tables.side import describe, unknown
from tsmend.tables.spool import Spool, in_whole_groups

_FROZEN = 24  # equal values in a row
_SKIPPED_SHOWN = 10


class Drift(NamedTuple):
    offsets: Offsets
    measured: dict[Series, list[tuple[Reference, float]]]  # the offset is NaN where the reference was not used

    @property
    def account(self) -> list[str]:
        every = [pair for pairs in self.measured.values() for pair in pairs]
        skipped = [reference.place for reference, offset in every if math.isnan(offset)]
        lines = [f"references used: {len(every) - len(skipped):,} of {len(every):,}, in {len(self.measured):,} series"]
        return lines + [
            f"{place}: not used, as no reading near it can be trusted" for place in skipped[:_SKIPPED_SHOWN]
        ]


def measure_drift(
    references: References, rules: Mapping[Series, Rule], batches: Iterable[Readings], channels: Sequence[str]
) -> Drift:
    curves, measured = {}, {}
    for series, times, values in _each_series(SeriesIndex(references, channels), batches):
        own, rule = references[series], rules[series]
        _check_times(series, own, times)
        good = np.isfinite(values) & ~rule.broken_by(values)
        gauge = Gauge(own, rule, times[good], values[good])
        offsets = [gauge.offset(number) for number in range(len(own))]
        curves[series] = Curve(*_held(gauge, *_knots(gauge, offsets)), decimals_of(gauge.values, own), rule)
        measured[series] = list(zip(own, offsets, strict=True))
    for series in (series for series in references if series not in curves):
        raise InputError(f"{references[series][0].place}: {unknown(*series)}")
    return Drift(Offsets(curves, channels), measured)


def _each_series(index: SeriesIndex, batches: Iterable[Readings]) -> Iterator[tuple[Series, Times, Values]]:
    """Those of the index that have readings. A value is NaN unless its source calls it good."""
    names = list(index.numbers)
    with Spool() as gathered, Spool() as ordered:
        for readings in batches:
            series = index.of_readings(readings)
            chosen = (series >= 0) & (readings.marks != Mark.ABSENT)
            values = np.where(readings.marks == Mark.GOOD, readings.values, np.nan)[chosen]
            times = readings.times[np.nonzero(chosen)[0]]
            gathered.append(pl.DataFrame({"series": series[chosen], "time": times, "value": values}))
        ordered.fill("FROM gathered ORDER BY series, time, value", gathered=gathered)
        for frame in in_whole_groups(ordered.scan(), ["series"]):
            for points in frame.partition_by("series"):
                yield names[points["series"][0]], points["time"].to_numpy(), points["value"].to_numpy()


def _check_times(series: Series, references: Sequence[Reference], times: Times) -> None:
    interval = usual_interval(times)
    for each in references:
        if each.raw is None and not is_near(times, each.time, interval):
            nearest = np.datetime_as_string(np.datetime64(int(times[abs(times - each.time).argmin()]), "us"), "s")
            problem = f"{describe(*series)} has no reading near that time; the nearest is at {nearest}Z"
            raise InputError(f"{each.place}: {problem}")


def _knots(gauge: Gauge, offsets: list[float]) -> tuple[Times, Values]:
    knots, nexts = [], [*offsets[1:], math.nan]
    for number, (reference, offset, following) in enumerate(zip(gauge.references, offsets, nexts, strict=True)):
        if not math.isnan(offset):
            knots.append((reference.time, offset))
        if not math.isnan(offset + following) and gauge.is_step(number):
            time = gauge.step_time(number, following - offset)
            knots += [(time, offset), (time, following)]
    return np.array([time for time, _ in knots], np.int64), np.array([offset for _, offset in knots])


def _held(gauge: Gauge, times: Times, offsets: Values) -> tuple[Times, Values]:
    """The offset stands still while the value is frozen, since a sloping one would hide that from the detector."""
    if not len(times):
        return times, offsets
    runs = frozen_runs(gauge.values, _FROZEN)
    first, last = gauge.times[runs[:, 0]], gauge.times[runs[:, 1] - 1]
    clear = (times.searchsorted(first) == times.searchsorted(last + 1, "right")) & (first > times[0])
    first, last = first[clear], last[clear]
    held, resumed = np.interp(first, times, offsets), np.interp(last + 1, times, offsets)
    order = np.argsort(times := np.concatenate([times, first, last, last + 1]), kind="stable")
    return times[order], np.concatenate([offsets, held, held, resumed])[order]
