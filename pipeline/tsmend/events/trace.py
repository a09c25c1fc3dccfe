"""Every point of a table beside its repair, series by series and in time order.

A point has `sensor`, `channel`, `time` and `raw`; the `value` that the repaired table holds; and, where it has a patch,
`low`, `high`, `reason`, `cause`, `method` and `peers`. A gap that got no rows has two points, in its first and last
slots. `slots` says how many slots a point stands for.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from tsmend.readings import Mark
from tsmend.repairs import Note, Reason, Result
from tsmend.tables.parsing import Parser, TableChunk
from tsmend.tables.spool import Spool, in_whole_groups
from tsmend.tables.writing.patches import Patches, Peers, points_of

SERIES = ("sensor", "channel")
IS_FAULTY = pl.col("reason").is_not_null() & (pl.col("reason") != Reason.DRIFT.value)

_JOINED = """
    SELECT * EXCLUDE (row) FROM (
        SELECT reported.*, CASE WHEN method IS NULL THEN raw ELSE value END AS value,
            low, high, reason, cause, method, peers
        FROM reported LEFT JOIN (FROM patches WHERE NOT gap) USING (row, channel)
        WHERE raw IS NOT NULL OR reason IS NOT NULL
        UNION ALL BY NAME
        SELECT sensor, time, channel, row, value, low, high, reason, cause, method, peers FROM patches WHERE gap
    ) ORDER BY sensor, channel, time, row
"""


@dataclass(frozen=True)
class Trace:
    points: pl.LazyFrame  # with each channel's number, and `unfilled`: the empty slots before the point's reading
    channels: Sequence[str]
    peers: Sequence[Peers]  # by a point's `peers`
    timezone: str

    def whole_series(self) -> Iterator[pl.DataFrame]:
        """All the points, in frames that are cut between series."""
        return map(self._finished, in_whole_groups(self.points, SERIES))

    def of(self, sensor: str, channel: str) -> pl.DataFrame:
        """One series' points. There are none if the table lacks it."""
        number = self.channels.index(channel) if channel in self.channels else -1
        return self._finished(self.points.filter(sensor=sensor, channel=number).collect())

    def _finished(self, points: pl.DataFrame) -> pl.DataFrame:
        points = _with_long_gaps(points.with_columns(slots=pl.lit(1, pl.Int64)))
        return points.drop("unfilled").with_columns(channel=pl.Series(self.channels).gather(points["channel"]))


def _with_long_gaps(points: pl.DataFrame) -> pl.DataFrame:
    """A reading says how many slots it follows, but not of which channel: they are of those that fell silent."""
    if not points["unfilled"].max():
        return points
    silence = pl.col("time").diff()
    usual = pl.min_horizontal(silence.shift(1), silence.shift(-1)).fill_null(0)
    ends = points.with_columns(silence=silence.over(SERIES), usual=usual.over(SERIES))
    ends = ends.filter(pl.col("unfilled") > 0, pl.col("silence") > 1.5 * pl.col("usual"))
    step, gap = pl.col("silence") // (pl.col("unfilled") + 1), pl.lit(Reason.GAP.value, pl.UInt8)
    first = ends.select(*SERIES, time=pl.col("time") - pl.col("silence") + step, reason=gap, slots="unfilled")
    last = ends.select(*SERIES, time=pl.col("time") - step, reason=gap, slots=pl.lit(0, pl.Int64))
    return pl.concat([points, first, last], how="diagonal").sort(*SERIES, "time", maintain_order=True)


class Tracer:
    def __init__(self, reported: Spool, joined: Spool) -> None:
        self._reported, self._joined = reported, joined

    def add(self, batch: TableChunk, result: Result) -> None:
        reported = batch.readings.marks != Mark.ABSENT
        reported[result.repairs.reading, result.repairs.channel] = True
        unfilled = np.where(result.notes == Note.LONG_GAP, result.details, 0)[np.nonzero(reported)[0]]
        raw = pl.when(pl.col("raw").is_finite()).then("raw")
        self._reported.append(points_of(batch, reported).with_columns(raw, unfilled=unfilled))

    def trace(self, patches: Patches, parser: Parser) -> Trace:
        """The patches must have been settled."""
        self._joined.fill(_JOINED, reported=self._reported, patches=patches.settled)
        return Trace(self._joined.scan(), parser.channels, list(patches.peers), parser.mapping.timezone)


@contextmanager
def tracing() -> Iterator[Tracer]:
    with Spool() as reported, Spool() as joined:
        yield Tracer(reported, joined)
