"""Applies a review around the engine's step.

The points of an accepted row are flagged, so the engine repairs them. Those of a rejected row are given to the engine
as trusted, and whatever it still makes of them is dropped.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.events.reviewed import ACCEPT, REJECT, refuse
from tsmend.readings import Mark, Readings
from tsmend.repairs import Points, Result
from tsmend.selection import Numbers, SeriesIndex, Step, keys_of, taken
from tsmend.tables.side import describe, unknown


class _Spans:
    """Stretches of time in numbered series. They may overlap."""

    def __init__(self, rows: pl.DataFrame) -> None:
        rows = rows.sort("series", "start").with_columns(pl.col("end").cum_max().over("series"))
        self._starts, self._ends = (np.append(-2, keys_of(rows["series"], rows[name])) for name in ("start", "end"))

    def cover(self, series: Numbers, start: Any, end: Any = None) -> NDArray[np.bool_]:
        """Whether a span holds each point, or overlaps each stretch from `start` to `end`."""
        before = self._starts.searchsorted(keys_of(series, start if end is None else end), "right") - 1
        covered: NDArray[np.bool_] = (self._ends[before].real == series) & (self._ends[before].imag >= start)
        return covered


class Verdicts:
    """`rows` are from `read_reviewed`, and `channels` names the readings' columns."""

    def __init__(self, rows: pl.DataFrame, channels: Sequence[str]) -> None:
        self._index = SeriesIndex(rows.select("sensor", "channel").iter_rows(), channels)
        self._rows = rows = rows.with_columns(series=self._numbers(rows))
        self._accepted, self._rejected = (_Spans(rows.filter(verdict=verdict)) for verdict in (ACCEPT, REJECT))
        self._met = np.zeros((3, len(rows)), np.bool_)  # whether each row's series had points before, in and after it
        clashes = pl.Series(self._accepted.cover(*rows.select("series", "start", "end").to_numpy().T))
        refuse(rows.filter(clashes, verdict=REJECT), "it rejects points that another row accepts; change their times")

    def flagged(self, readings: Readings) -> Readings:
        """The readings, with a flag on each accepted point that has a value."""
        accepted = self._accepted.cover(self._index.of_readings(readings), readings.times[:, None])
        accepted &= ~np.isnan(readings.values)
        return replace(readings, marks=np.where(accepted, np.uint8(Mark.FLAGGED), readings.marks))

    def around(self, step: Step) -> Step:
        def reviewed(readings: Readings) -> Result:
            series = self._index.of_readings(readings)
            self._meet(series, readings)
            rejected = self._rejected.cover(series, readings.times[:, None])
            result = step(_trusted(self.flagged(readings), rejected))
            repairs, fills, revisions = map(self._kept, (result.repairs, result.fills, result.revisions))
            suspects, causes = result.suspects & ~rejected, result.causes * ~rejected
            return replace(result, repairs=repairs, fills=fills, revisions=revisions, suspects=suspects, causes=causes)

        return reviewed

    def _kept(self, points: Points) -> Points:
        return taken(points, np.flatnonzero(~self._rejected.cover(self._index.of_points(points), points.time)))

    def _meet(self, series: Numbers, readings: Readings) -> None:
        reported = (series >= 0) & (readings.marks != Mark.ABSENT)
        keys, rows = np.sort(keys_of(series, readings.times[:, None])[reported]), self._rows
        own = rows["series"].to_numpy()
        edges = [own - 0.5, keys_of(own, rows["start"]), keys_of(own, rows["end"] + 1), own + 0.5]
        self._met |= np.diff(keys.searchsorted(edges), axis=0) > 0

    def check(self) -> None:
        """Once all readings have passed: refuses a row that matched none. A gap lies between readings."""
        before, inside, after = map(pl.Series, self._met)
        matched = pl.lit(inside) | (pl.lit(before & after) & pl.col("cause").eq_missing("gap"))
        rows = self._rows.with_columns(known=before | inside | after, matched=matched)
        if len(wrong := rows.filter(~pl.col("matched").any().over("place"))):
            row, known = wrong.row(0, named=True), wrong.filter(place=wrong["place"][0])["known"].any()
            series = row["sensor"], None if row["all_channels"] else row["channel"]
            refuse(
                wrong, f"{describe(*series)} has no reading from its start to its end" if known else unknown(*series)
            )
        self._rows = rows.filter("matched").drop("known", "matched")

    def accepts(self, points: pl.DataFrame) -> NDArray[np.bool_]:
        """Of points with `sensor`, `channel` and `time`."""
        return self._accepted.cover(self._numbers(points), points["time"].to_numpy())

    def rejects(self, points: pl.DataFrame) -> NDArray[np.bool_]:
        return self._rejected.cover(self._numbers(points), points["time"].to_numpy())

    @property
    def rejected(self) -> pl.DataFrame:
        """The rejected rows, with the columns of events."""
        return self._rows.filter(verdict=REJECT).drop("series", "place", "all_channels").cast({"points": pl.Int64})

    @property
    def account(self) -> str:
        verdicts = self._rows.unique("place")["verdict"]
        counts = (verdicts == ACCEPT).sum(), (verdicts == REJECT).sum(), verdicts.null_count()
        return "rows reviewed: {:,} accepted or added, {:,} rejected, {:,} with no verdict".format(*counts)

    def _numbers(self, rows: pl.DataFrame) -> Numbers:
        runs = rows.select(pl.struct("sensor", "channel").rle()).to_series().struct.unnest()
        numbers = [self._index.numbers.get(each, -1) for each in runs["value"].struct.unnest().iter_rows()]
        return np.repeat(np.array(numbers, np.int64), runs["len"].to_numpy())


def _trusted(readings: Readings, chosen: NDArray[np.bool_]) -> Readings:
    """The engine never doubts a value that comes with itself as its truth."""
    if not (chosen := chosen & np.isfinite(readings.values)).any():
        return readings
    truths = np.where(chosen, readings.values, np.nan if readings.truths is None else readings.truths)
    return replace(readings, marks=np.where(chosen, np.uint8(Mark.GOOD), readings.marks), truths=truths)
