"""Each series over the whole table, as the paths of a small drawing. A page may hold thousands, so they are terse."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num, num2date

from tsmend.events.trace import IS_FAULTY, SERIES
from tsmend.repairs import Method
from tsmend.report.scale import is_usual
from tsmend.tables.writing.patches import SUSPECT

HEIGHT = 99
_REACH = 2
OUTCOMES = ("empty", "marked", "replaced")
_IS = {
    "empty": pl.col("value").is_null(),
    "marked": pl.col("reason").eq_missing(SUSPECT),
    "replaced": IS_FAULTY & (pl.col("reason") != SUSPECT) & pl.col("value").is_not_null(),
}


class Overview(NamedTuple):
    low: float | None
    high: float | None
    beyond: list[float]  # the trusted values that are furthest off that scale
    values: str  # an SVG path around the lowest and highest value of each column
    raws: str  # the same before drift was taken out, if it was
    events: dict[str, str]  # by outcome, a path along the columns that have it


def overviews(points: pl.DataFrame, columns: int) -> Iterator[tuple[tuple[str, str], Overview]]:
    """`points` are whole series, with the times `first` and `last` of the drawing's edges."""
    sound = pl.when(~IS_FAULTY).then("value")
    raw = pl.when(~IS_FAULTY, pl.col("method").eq_missing(Method.OFFSET.value)).then("raw")
    column = ((pl.col("time") - pl.col("first")) / (pl.col("last") - pl.col("first") + 1) * columns).cast(pl.Int32)
    usual = [each.filter(is_usual(each, _REACH)) for each in (sound, raw)]
    scales = points.group_by(SERIES).agg(
        low=pl.min_horizontal(each.min() for each in usual),
        high=pl.max_horizontal(each.max() for each in usual),
        least=sound.min(),
        most=sound.max(),
    )
    points = points.with_columns(column=column, shown=pl.when(~_IS["marked"]).then("value"), drifted=raw, **_IS)
    cells = points.group_by(*SERIES, "column", maintain_order=True).agg(
        *(
            getattr(pl.col(name), end)().alias(f"{name}_{end}")
            for name in ("shown", "drifted")
            for end in ("min", "max")
        ),
        pl.col(OUTCOMES).any(),
        ends_a_gap=(pl.col("slots") == 0).any(),
    )
    for _, own in cells.join(scales, SERIES, maintain_order="left").group_by(SERIES):
        yield (own["sensor"][0], own["channel"][0]), _overview(own)


def _overview(cells: pl.DataFrame) -> Overview:
    low, high, columns = cells["low"][0], cells["high"][0], cells["column"].to_numpy()
    outlines = [
        _outline(cells, *(_heights(cells[f"{name}_{end}"].to_numpy(), low, high) for end in ("min", "max")))
        for name in ("shown", "drifted")
    ]
    events = {name: _spans(columns, cells[name].to_numpy()) for name in OUTCOMES}
    beyond = [end for end in (cells["least"][0], cells["most"][0]) if end is not None and not low <= end <= high]
    return Overview(low, high, beyond, outlines[0], outlines[1], events)


def _heights(values: np.ndarray, low: float | None, high: float | None) -> np.ndarray:
    """From the top. A series that never moves is drawn in the middle."""
    shares = (high - values) / (high - low) if low is not None and high is not None and high > low else 0 * values + 0.5
    heights: np.ndarray = np.rint(np.clip(shares, 0, 1) * HEIGHT)
    return heights


def _outline(cells: pl.DataFrame, lows: np.ndarray, highs: np.ndarray) -> str:
    """There along the highs and back along the lows. It breaks wherever there is no value."""
    columns, shapes = cells["column"].to_numpy(), []
    breaks = np.diff(np.isnan(lows)) | cells["ends_a_gap"].to_numpy()[1:]
    for part in np.split(np.arange(len(columns)), np.flatnonzero(breaks) + 1):
        if not np.isnan(lows[part[0]]):
            xs, ys = np.append(columns[part], columns[part][::-1]), np.append(highs[part], lows[part][::-1])
            moves = np.diff(np.stack([xs, ys], axis=1).astype(np.int64), axis=0).ravel().tolist()
            shapes.append(f"M{xs[0]} {ys[0]:.0f}l" + " ".join(map(str, moves)).replace(" -", "-") + "z")
    return "".join(shapes)


def _spans(columns: np.ndarray, chosen: np.ndarray) -> str:
    """A line along each run of chosen columns."""
    runs = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    return "".join(f"M{columns[start]} 0H{columns[stop - 1] + 1}" for start, stop in runs)


@lru_cache(64)
def ticks(first: int, last: int, timezone: str) -> list[tuple[float, str]]:
    """Round times between the edges: how far across each is, in percent, and its label."""
    start, end = date2num(np.array([first, last], "datetime64[us]"))  # type: ignore[no-untyped-call]
    if end <= start:
        return []
    locator = AutoDateLocator(zone := ZoneInfo(timezone), minticks=3, maxticks=12)  # type: ignore[no-untyped-call]
    places = [at for at in locator.tick_values(*num2date([start, end], zone)) if start <= at <= end]  # type: ignore[no-untyped-call]
    labels = ConciseDateFormatter(locator, zone).format_ticks(places) if places else []  # type: ignore[no-untyped-call]
    return [(round(100 * (at - start) / (end - start), 1), label) for at, label in zip(places, labels, strict=True)]
