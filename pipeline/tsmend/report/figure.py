"""The plot of one series: its values, its faults and repairs, and its peers below. It needs no display."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tsmend.events.trace import IS_FAULTY, Trace
from tsmend.repairs import Method
from tsmend.report import colours
from tsmend.report.axes import View, draw_within, label_times, tidy, view_around
from tsmend.report.scale import is_usual
from tsmend.selection import Series
from tsmend.tables.writing.patches import SUSPECT

_MOST_POINTS = 4000
_REACH = 10
_MARKED = pl.col("reason").eq_missing(SUSPECT)
_REPLACED = IS_FAULTY & ~_MARKED


def points_of(trace: Trace, sensor: str, channel: str) -> pl.DataFrame:
    return trace.of(sensor, channel).with_columns(usual=is_usual(pl.when(~IS_FAULTY).then("value"), _REACH))


def series_figure(points: pl.DataFrame, peers: Sequence[pl.DataFrame], timezone: str, width: float = 10) -> Figure:
    """Each frame is a part of what `points_of` gives. The figure has a row for each, and no names."""
    figure = Figure(figsize=(width, 2.7 + 0.75 * len(peers)), layout="constrained")
    all_axes = figure.subplots(1 + len(peers), sharex=True, squeeze=False, height_ratios=[3.2] + [1] * len(peers))[:, 0]
    _draw_series(all_axes[0], _thinned(points))
    for axes, peer, colour in zip(all_axes[1:], map(_thinned, peers), colours.PEERS, strict=False):
        axes.plot(_times(peer), _numbers(peer, pl.when(~IS_FAULTY, "usual").then("value")), color=colour, linewidth=1)
        axes.yaxis.set_major_locator(MaxNLocator(2))
    for axes in all_axes:
        tidy(axes)
    label_times(all_axes[0], timezone)
    return figure


def named_figure(trace: Trace, events: pl.DataFrame, series: Series, first: int, last: int) -> Figure:
    """With a title, a legend, and the peers of the largest event between these times."""
    own = events.filter(pl.col("end") >= first, pl.col("start") <= last, sensor=series[0], channel=series[1])
    ranked = own.drop_nulls("peers").sort("weight", descending=True)["peers"].head(1).to_list()
    shown = [series, *((peer["sensor"], peer["channel"]) for peers in ranked for peer in peers[: len(colours.PEERS)])]
    points, *peers = (points_of(trace, *each).filter(pl.col("time").is_between(first, last)) for each in shown)
    figure = series_figure(points, peers, trace.timezone)
    figure.set_figheight(figure.get_figheight() + 0.6 + 0.3 * len(peers))
    for axes, each in zip(figure.axes, shown, strict=True):
        axes.set_title("/".join(filter(None, each)), loc="left", fontsize=10, parse_math=False, usetex=False)
    figure.legend(loc="outside upper right", ncols=7, frameon=False, fontsize=9)
    return figure


def _draw_series(axes: Axes, points: pl.DataFrame) -> None:
    times, value = _times(points), pl.col("value")
    trusted, repaired = (_numbers(points, pl.when(chosen).then(value)) for chosen in (~IS_FAULTY, _REPLACED))
    draw = partial(draw_within, axes, times, _view(points))
    if (points["method"] == Method.OFFSET.value).any():
        draw(_numbers(points, pl.when(~IS_FAULTY).then("raw")), "-", colours.RAW, "raw, with its drift")
    draw(trusted, ".-", colours.VALUE, "trusted", 2)
    if np.isfinite(repaired).any():
        _draw_repairs(axes, points, repaired)
    draw(_numbers(points, pl.when(_REPLACED).then("raw")), "x", colours.FAULTY, "raw, replaced")
    draw(_numbers(points, pl.when(_MARKED).then(value)), "o", colours.MARKED, "suspect, kept")
    axes.margins(y=0.12)
    if (empty := points["value"].is_null().to_numpy()).any():
        style = {"color": colours.EMPTY, "alpha": 0.25, "transform": axes.get_xaxis_transform()}
        axes.fill_between(times, 0, 1, empty.tolist(), label="no value", **style)  # type: ignore[arg-type]


def _draw_repairs(axes: Axes, points: pl.DataFrame, repaired: np.ndarray) -> None:
    """The line and its band run on to the trusted points on either side, so that a single repair shows too."""
    beside = ~IS_FAULTY & (_REPLACED.shift(1) | _REPLACED.shift(-1))
    low, line, high = (
        _numbers(points, pl.when(_REPLACED).then(name).when(beside).then("value")) for name in ("low", "value", "high")
    )
    times = _times(points)
    axes.fill_between(times, low, high, color=colours.REPLACED, alpha=0.18, linewidth=0, label="90% interval")
    axes.plot(times, line, color=colours.REPLACED, linewidth=1.2, label="repair")
    axes.plot(times, repaired, ".", color=colours.REPLACED, markersize=3)


def _view(points: pl.DataFrame) -> View:
    """Around the repairs, and those trusted values that are usual for the series."""
    return view_around(_numbers(points, pl.when(_REPLACED | (~IS_FAULTY & pl.col("usual"))).then("value")))


def _thinned(points: pl.DataFrame) -> pl.DataFrame:
    """Keeps the ends and the extremes of each short stretch, and of each kind of point within it."""
    if len(points) <= _MOST_POINTS:
        return points
    place, stretch = pl.col("place"), pl.col("place") // (4 * len(points) // _MOST_POINTS)
    groups = points.with_row_index("place").group_by(
        stretch.alias("stretch"), IS_FAULTY, empty=pl.col("value").is_null()
    )
    extremes = [
        place.get(pick) for name in ("raw", "value") for pick in (pl.col(name).arg_min(), pl.col(name).arg_max())
    ]
    chosen = groups.agg(kept=pl.concat_list(place.first(), place.last(), *extremes))["kept"].explode()
    return points[chosen.drop_nulls().unique().sort()]


def _times(points: pl.DataFrame) -> np.ndarray:
    return points["time"].to_numpy().astype("datetime64[us]")


def _numbers(points: pl.DataFrame, values: pl.Expr) -> np.ndarray:
    return points.select(values).to_series().to_numpy()
