"""The numbers of the page: a row for each series and each sensor, the worst first, and the events to plot."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from tsmend.events.reviewed import REJECT
from tsmend.events.trace import SERIES, Trace
from tsmend.selection import Series

_COUNTS = ("events", "faulty", "replaced", "marked", "empty")


def series_table(trace: Trace, events: pl.DataFrame, offsets: Mapping[Series, Sequence[float]]) -> pl.DataFrame:
    """`offsets` are those that each series' references showed."""
    held = pl.concat(map(_extents, trace.whole_series())) if trace.points.head(1).collect().height else None
    counts = (
        _standing(events)
        .group_by(SERIES)
        .agg(
            pl.col("replaced", "marked", "empty").sum(),
            events=pl.len(),
            faulty=pl.col("points").sum(),
            longest=(pl.col("end") - pl.col("start")).max(),
        )
    )
    largest = [(*series, max(np.nan_to_num(own), key=abs)) for series, own in offsets.items()]
    drift = pl.DataFrame(largest, {"sensor": pl.String, "channel": pl.String, "offset": pl.Float64}, orient="row")
    table = (_extents(trace.of("", "")) if held is None else held).join(counts, SERIES, "left", maintain_order="left")
    return table.join(drift, SERIES, "left", maintain_order="left").with_columns(pl.col(_COUNTS).fill_null(0))


def _extents(points: pl.DataFrame) -> pl.DataFrame:
    return points.group_by(SERIES, maintain_order=True).agg(
        points=pl.col("slots").sum(), first=pl.col("time").min(), last=pl.col("time").max()
    )


def sensor_table(series: pl.DataFrame) -> pl.DataFrame:
    share = pl.col("faulty") / pl.col("points")
    sensors = series.group_by("sensor").agg(
        pl.col("points", *_COUNTS).sum(),
        pl.col("longest", "last").max(),
        pl.col("first").min(),
        series=pl.len(),
        worst=pl.col("channel").get(share.arg_max()),
    )
    return sensors.sort(share, "sensor", descending=[True, False])


def largest_events(events: pl.DataFrame, count: int) -> pl.DataFrame:
    """The heaviest. Each further event of one series, or of one sensor's moment, counts for less."""
    place = pl.col("weight").rank("ordinal", descending=True)
    rank = place.over(SERIES).cast(pl.Float64) * place.over("sensor", "start")
    chosen = _standing(events).sort(pl.col("weight") / rank**2, descending=True, maintain_order=True).head(count)
    return chosen.sort("weight", descending=True, maintain_order=True)


def _standing(events: pl.DataFrame) -> pl.DataFrame:
    return events.filter(pl.col("verdict").ne_missing(REJECT))
