"""A repair as one HTML page that loads nothing and runs no script. Its size is bounded, whatever the table's."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from tsmend.events.trace import SERIES, Trace
from tsmend.readings import DAY, HOUR, SECOND
from tsmend.report import colours
from tsmend.report.figure import points_of, series_figure
from tsmend.report.overview import HEIGHT, Overview, overviews, ticks
from tsmend.report.rendering import embedded, render
from tsmend.report.summary import largest_events, sensor_table, series_table
from tsmend.selection import Series

_MOST_SERIES = _MOST_SENSORS = 2000
_MOST_EVENTS, _REPAIRED_EVENTS = 16, 8
_ALL_COLUMNS, _MOST_COLUMNS = 150_000, 900  # of the overviews
_CONTEXT = 48  # points on each side of an event, at least
_NAME_LENGTH = 80


def as_html(trace: Trace, events: pl.DataFrame, offsets: Mapping[Series, Sequence[float]], title: str) -> str:
    """`offsets` are those that each series' references showed."""
    series = series_table(trace, events, offsets)
    sensors = sensor_table(series)
    listed = sensors.head(_MOST_SENSORS).with_row_index("number")
    worst = series.join(listed, "sensor", "semi").sort(pl.col("faulty") / pl.col("points"), descending=True)
    drawn = worst.head(_MOST_SERIES).sort(SERIES)
    columns = min(_ALL_COLUMNS // max(len(drawn), 1), _MOST_COLUMNS)
    return render(
        "report/page.html",
        {"time": partial(_time, trace.timezone), "length": _length, "figures": _figures, "name": _name},
        title=title,
        timezone=trace.timezone,
        totals=sensors.select(pl.exclude("sensor", "worst", "first", "last").sum()).row(0, named=True),
        span=(sensors["first"].min(), sensors["last"].max()),
        sensor_count=len(sensors),
        sensors=listed.to_dicts(),
        series={key[0]: own.to_dicts() for key, own in drawn.group_by("sensor")},
        drawn=len(drawn),
        overviews=_overviews(trace, drawn.select(SERIES).join(listed["sensor", "first", "last"], "sensor"), columns),
        events=[event | _plotted(trace, event) for event in _chosen(events).to_dicts()],
        drifts=bool(offsets),
        ticks=partial(ticks, timezone=trace.timezone),
        columns=columns,
        height=HEIGHT,
        colours=colours,
    )


def _overviews(trace: Trace, edges: pl.DataFrame, columns: int) -> dict[Series, Overview]:
    parts = (points.join(edges, SERIES, maintain_order="left") for points in trace.whole_series())
    return dict(pair for points in parts for pair in overviews(points, columns))


def _chosen(events: pl.DataFrame) -> pl.DataFrame:
    """Long runs that were only marked must not crowd out the values that were changed."""
    changed = pl.col("replaced") > pl.col("marked")
    repaired = largest_events(events.filter(changed), _MOST_EVENTS)
    others = largest_events(events.filter(~changed), _MOST_EVENTS - min(len(repaired), _REPAIRED_EVENTS))
    repaired = largest_events(events.filter(changed), _MOST_EVENTS - len(others))
    return pl.concat([repaired, others]).sort("weight", descending=True, maintain_order=True)


def _plotted(trace: Trace, event: dict[str, Any]) -> dict[str, Any]:
    points = points_of(trace, event["sensor"], event["channel"])
    first, last = points["time"].search_sorted(event["start"]), points["time"].search_sorted(event["end"], "right")
    context = max((last - first) // 2, _CONTEXT)
    points = points[max(first - context, 0) : last + context]
    during = pl.col("time").is_between(points["time"][0], points["time"][-1])
    peers = (event["peers"] or [])[: len(colours.PEERS)]
    figure = series_figure(points, [points_of(trace, **peer).filter(during) for peer in peers], trace.timezone, 7)
    edges = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=event[name]) for name in ("start", "end"))
    figure.axes[0].axvspan(*edges, color="#f3f3f3", zorder=0)  # type: ignore[arg-type]
    return {"peers": peers, "image": embedded(figure)}


def _time(timezone: str, time: int) -> str:
    moment = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time)).astimezone(ZoneInfo(timezone))
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def _length(length: int) -> str:
    units = (("days", DAY), ("h", HOUR), ("min", 60 * SECOND))
    name, unit = next(((name, unit) for name, unit in units if length >= 2 * unit), ("s", SECOND))
    return f"{length / unit:.{0 if length >= 10 * unit else 1}f} {name}".replace(".0 ", " ")


def _figures(number: float | None, count: int = 6) -> str:
    """No exponent for numbers of a usual size."""
    return "" if number is None else f"{float(f'{number:.{count}g}'):,.12g}"


def _name(text: str) -> str:
    return text if len(text) <= _NAME_LENGTH else f"{text[: _NAME_LENGTH // 2]}…{text[-_NAME_LENGTH // 2 :]}"
