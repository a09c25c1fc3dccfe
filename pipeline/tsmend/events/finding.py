"""Finds the events in a trace. An event is one run of faulty, suspect or missing points of one series.

Beside the columns that a user sees, an event has `replaced`, `marked` and `empty`, which count its slots by what became
of them, and `weight`, by which the events of different series are compared.
"""

from collections.abc import Sequence

import polars as pl

from tsmend.events.reviewed import ACCEPT
from tsmend.events.trace import IS_FAULTY, SERIES, Trace
from tsmend.events.verdicts import Verdicts
from tsmend.repairs import Reason
from tsmend.tables.writing.patches import CAUSE_NAMES, METHOD_NAMES, REASON_NAMES, SUSPECT, Peers, named

_MOST_WEIGHT = 5.0  # of one point, in its series' standard deviations, so that a no-data code does not outweigh all
_MOST_PEERS = 5


def find_events(trace: Trace, verdicts: Verdicts | None) -> pl.DataFrame:
    """By series, then by time. They keep every verdict that was given, so the rejected rows are among them."""
    weights = _peer_weights(trace.peers)
    found = [_events_in(_with_verdicts(points, verdicts), weights) for points in trace.whole_series()]
    found = found or [_events_in(_with_verdicts(trace.of("", ""), None), weights)]
    return pl.concat([*found, verdicts.rejected] if verdicts else found, how="diagonal").sort(*SERIES, "start")


def _cause() -> pl.Expr:
    """The commonest reason of an event's points. If that is a doubt, their commonest cause, and at a tie the later."""
    reason, cause = _commonest(pl.col("reason")), pl.col("cause").drop_nulls().mode().max()
    doubted = reason.is_in([SUSPECT, Reason.DETECTED.value]) & cause.is_not_null()
    named_cause = cause.replace_strict(CAUSE_NAMES, default=None, return_dtype=pl.String)
    return pl.when(doubted).then(named_cause).otherwise(reason.replace_strict(REASON_NAMES, return_dtype=pl.String))


def _commonest(codes: pl.Expr) -> pl.Expr:
    return codes.drop_nulls().mode().min()


def _with_verdicts(points: pl.DataFrame, verdicts: Verdicts | None) -> pl.DataFrame:
    if verdicts is None:
        return points.with_columns(faulty=IS_FAULTY, verdict=pl.lit(None, pl.String))
    accepted, rejected = pl.Series(verdicts.accepts(points)), pl.Series(verdicts.rejects(points))
    return points.with_columns(faulty=IS_FAULTY & ~rejected, verdict=pl.when(accepted).then(pl.lit(ACCEPT)))


def _events_in(points: pl.DataFrame, peer_weights: pl.DataFrame) -> pl.DataFrame:
    """A run is cut where a verdict starts or ends."""
    points = points.with_columns(series=pl.struct(SERIES).rle_id())
    points = points.with_columns(event=pl.struct("series", "faulty", "verdict").rle_id())
    points = _measured(points).filter("faulty")
    worst, marked = pl.col("size").fill_null(-1).arg_max(), pl.col("reason") == SUSPECT
    events = points.group_by("event", maintain_order=True).agg(
        pl.col(*SERIES, "verdict").first(),
        start=pl.col("time").first(),
        end=pl.col("time").last(),
        cause=_cause(),
        points=pl.col("slots").sum(),
        size=pl.col("size").max(),
        raw=pl.col("raw").get(worst),
        repair=pl.when(~marked).then("value").get(worst),
        method=_commonest(pl.when(~marked).then("method")),
        replaced=(~marked & pl.col("value").is_not_null()).sum().cast(pl.Int64),
        marked=marked.sum().cast(pl.Int64),
        empty=(pl.col("slots") * pl.col("value").is_null()).sum(),
        weight=pl.col("weight").sum(),
    )
    events = events.join(_peers_of(points, peer_weights), "event", "left", maintain_order="left")
    return events.drop("event").with_columns(named("method", METHOD_NAMES))


def _measured(points: pl.DataFrame) -> pl.DataFrame:
    """Adds each point's distance from its repair, or for a suspect from the line between its trusted neighbours."""
    trusted = pl.when(~pl.col("faulty")).then("value")
    line = trusted.interpolate().forward_fill().backward_fill().over("series")
    expected = pl.when(pl.col("reason") == SUSPECT).then(line).otherwise(pl.coalesce("value", line))
    found = pl.when(pl.col("reason") == SUSPECT).then("value").otherwise("raw")
    points = points.with_columns(size=(found - expected).abs(), spread=trusted.std().over("series"))
    deviations = (pl.col("size") / pl.col("spread")).fill_nan(0).clip(0, _MOST_WEIGHT)
    return points.with_columns(weight=(deviations.fill_null(0) + 1) * pl.col("slots"))


def _peer_weights(lists: Sequence[Peers]) -> pl.DataFrame:
    """A point gives its first peer a whole vote, its second a half, and so on."""
    rows = [(number, *peer, 1 / rank) for number, peers in enumerate(lists) for rank, peer in enumerate(peers, 1)]
    schema = {"peers": pl.Int32, "sensor": pl.String, "channel": pl.String, "votes": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _peers_of(points: pl.DataFrame, weights: pl.DataFrame) -> pl.DataFrame:
    """Each event's peers, the most leaned on first."""
    votes = points.group_by("event", "peers").len().join(weights, "peers")
    votes = votes.group_by("event", *SERIES).agg((pl.col("votes") * pl.col("len")).sum().round(6))
    ranked = votes.sort("votes", *SERIES, descending=[True, False, False])
    return ranked.group_by("event").agg(peers=pl.struct(SERIES).head(_MOST_PEERS))
