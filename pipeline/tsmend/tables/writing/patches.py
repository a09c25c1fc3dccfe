"""Repairs, gathered on disk as they come and handed back in the order of the file's rows.

A patch has the `row` that it changes, or with `gap` the row that ends its gap; then `sensor`, `time`, `channel`,
`value`, `low`, `high`, `reason`, `cause`, `method` and `spelling`; `peers`, a number from `Patches.peers`; and what
`TextAges` adds. A patch with no `method` leaves its value as it is. A label that the model lacks has the parser's
number for it as its `channel`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, repeat

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.repairs import Cause, Method, Points, Reason, Result
from tsmend.tables.parsing import TableChunk
from tsmend.tables.spool import Spool
from tsmend.tables.writing.gaps import TextAges

SUSPECT = 254
"""In place of a reason: the value is not trusted, and was not replaced."""
_PASSED = 253  # a patch only if an audit revises it

REASON_NAMES = {reason.value: reason.name.lower() for reason in Reason} | {SUSPECT: "suspect"}
CAUSE_NAMES = {cause.value: cause.name.lower() for cause in Cause if cause}
METHOD_NAMES = {method.value: method.name.lower() for method in Method}

Peers = tuple[tuple[str, str], ...]

_HELD_POINTS = 200_000
_NUMBERS = ("time", "channel", "raw", "value", "low", "high", "reason", "method")
_RESTORED = f"final.method = {Method.RESTORED.value}"
_REVISED = ", ".join(
    f"CASE WHEN final.method IS NULL THEN live.{name} WHEN {_RESTORED} THEN {restored} ELSE final.{name} END AS {name}"
    for name, restored in (
        dict.fromkeys(("value", "low", "high", "method"), "NULL") | {"spelling": "live.spelling", "peers": "0"}
    ).items()
)
_GIVEN_BACK = f"{_RESTORED} OR final.reason = {Reason.DRIFT.value}"
_REASON = f"CASE WHEN {_GIVEN_BACK} THEN {SUSPECT} ELSE coalesce(final.reason, live.reason) END"
_CAUSE = f"coalesce(live.cause, CASE WHEN final.reason = {Reason.DETECTED.value} THEN {Cause.OFFSET.value} END)"
_UPSERT = f"""
    SELECT live.* EXCLUDE (raw) REPLACE ({_REVISED}, {_REASON}::UTINYINT AS reason, {_CAUSE}::UTINYINT AS cause)
    FROM live LEFT JOIN (
        SELECT * FROM revisions
        QUALIFY row_number() OVER (PARTITION BY sensor, time, channel ORDER BY earlier, turn DESC) = 1
    ) AS final
    ON final.sensor = live.sensor AND final.time = live.time AND final.channel = live.channel
    AND CASE
        WHEN live.reason IN ({_PASSED}, {Reason.DRIFT.value})
        THEN final.reason = {Reason.DETECTED.value} AND abs(final.raw - live.raw) <= 1e-12 * abs(live.raw)
        ELSE live.reason != {SUSPECT}
    END
    WHERE live.reason NOT IN ({_PASSED}, {Reason.DRIFT.value}) OR NOT coalesce({_RESTORED}, live.reason = {_PASSED})
    ORDER BY live.row
"""


class Patches:
    def __init__(self, live: Spool, revisions: Spool, settled: Spool) -> None:
        self.settled = settled  # empty until `settle`
        self.peers: dict[Peers, int] = {(): 0}
        self._live, self._revisions = live, revisions
        self._held_live: list[pl.DataFrame] = []
        self._held_revisions: list[pl.DataFrame] = []
        self._turns, self._ages = 0, TextAges()

    def add(self, batch: TableChunk, result: Result, audited: bool) -> None:
        """In an `audited` stream a later revision may be of a point that passed."""
        self._held_live.append(self._with_peers(live_patches(batch, result, self._ages), result.repairs, result.fills))
        if audited:
            self._held_live.append(_passed(batch, result))
        self._revise(batch, result.revisions, False)

    def add_earlier(self, batch: TableChunk, revisions: Points) -> None:
        """Revisions that give way to any other of the same point."""
        self._revise(batch, revisions, True)

    def add_last(self, batch: TableChunk, revisions: Points) -> None:
        self._revise(batch, revisions, False)

    def _revise(self, batch: TableChunk, revisions: Points, earlier: bool) -> None:
        if sum(map(len, self._held_live + self._held_revisions)) > _HELD_POINTS and self._held_revisions:
            self._flush()
        self._held_revisions.append(self._with_peers(_spelt(batch, revisions), revisions).with_columns(earlier=earlier))

    def settle(self) -> pl.LazyFrame:
        """Every patch by `row`, with its last revision applied. A detected point that was restored stays marked."""
        self._flush()
        self.settled.fill(_UPSERT, live=self._live, revisions=self._revisions)
        return self.settled.scan()

    def _with_peers(self, patches: pl.DataFrame, *parts: Points) -> pl.DataFrame:
        """The patches start with those of `parts`."""
        numbers = np.zeros(len(patches), np.int32)
        if any(points.peers for points in parts):
            each = chain.from_iterable(points.peers or repeat((), len(points)) for points in parts)
            numbers[: sum(map(len, parts))] = [self.peers.setdefault(peers, len(self.peers)) for peers in each]
        return patches.with_columns(peers=numbers)

    def _flush(self) -> None:
        revisions = pl.concat(self._held_revisions).with_row_index("turn", self._turns)
        if self._held_live:
            self._live.append(pl.concat(self._held_live, how="diagonal"))
        self._revisions.append(revisions)
        self._held_live, self._held_revisions, self._turns = [], [], self._turns + len(revisions)


@contextmanager
def gathered_patches() -> Iterator[Patches]:
    with Spool() as live, Spool() as revisions, Spool() as settled:
        yield Patches(live, revisions, settled)


def named(column: str, names: Mapping[int, str]) -> pl.Expr:
    return pl.col(column).replace_strict(names, return_dtype=pl.String).cast(pl.String)


def live_patches(batch: TableChunk, result: Result, ages: TextAges) -> pl.DataFrame:
    """Those of the repairs, then the fills, then the other suspects. A suspect's drift may have been corrected."""
    repairs, fills = result.repairs, result.fills
    rows = np.concatenate([batch.rows[points.reading, points.channel] for points in (repairs, fills)])
    gaps, doubted = np.arange(len(rows)) >= len(repairs), np.zeros(len(rows), np.bool_)
    doubted[~gaps] = result.suspects[repairs.reading, repairs.channel]
    causes = np.append(result.causes[repairs.reading, repairs.channel], np.zeros(len(fills), np.uint8))
    patches = _spelt(batch, repairs, fills).with_columns(row=rows, gap=gaps, cause=causes)
    if result.suspects.any():
        marked = _unrepaired(result.suspects, result)
        suspects = points_of(batch, marked).with_columns(gap=False, cause=result.causes[marked])
        patches = pl.concat([patches, suspects], how="diagonal")
        doubted = np.append(doubted, np.ones(len(suspects), np.bool_))
    reason = pl.when(pl.Series(doubted)).then(pl.lit(SUSPECT, pl.UInt8)).otherwise("reason")
    return ages.dated(
        patches.with_columns(pl.col("cause").replace(Cause.NONE.value, None), reason=reason), batch.parsed
    )


def _spelt(batch: TableChunk, *parts: Points) -> pl.DataFrame:
    spellings = [np.zeros(len(points), np.uint8) if points.spelling is None else points.spelling for points in parts]
    return frame_of(batch, *parts).with_columns(spelling=np.concatenate(spellings))


def _passed(batch: TableChunk, result: Result) -> pl.DataFrame:
    passed = _unrepaired(np.isfinite(batch.readings.values) & ~result.suspects, result)
    return points_of(batch, passed).with_columns(reason=pl.lit(_PASSED, pl.UInt8), gap=False)


def _unrepaired(chosen: NDArray[np.bool_], result: Result) -> NDArray[np.bool_]:
    chosen = chosen.copy()
    chosen[result.repairs.reading, result.repairs.channel] = False
    return chosen


def points_of(batch: TableChunk, chosen: NDArray[np.bool_]) -> pl.DataFrame:
    """The `sensor`, `time`, `channel`, `raw` value and `row` of some of a batch's points, reading by reading."""
    readings, (reading, channel) = batch.readings, np.nonzero(chosen)
    sensor = pl.Series(readings.sensors, dtype=pl.String).gather(reading)
    labels = None if readings.labels is None else list(map(readings.labels.__getitem__, reading.tolist()))
    points = {"sensor": sensor, "time": readings.times[reading], "channel": _numbered(batch, channel, labels)}
    return pl.DataFrame(points | {"raw": readings.values[chosen], "row": batch.rows[chosen]})


def _numbered(
    batch: TableChunk, channels: NDArray[np.integer], labels: Sequence[str | None] | None
) -> NDArray[np.int32]:
    new = 0 if labels is None else np.array([0 if label is None else batch.new_labels[label] for label in labels])
    return (channels + new).astype(np.int32)


def frame_of(batch: TableChunk, *parts: Points) -> pl.DataFrame:
    sensors = pl.Series("sensor", list(chain.from_iterable(points.sensor for points in parts)), pl.String)
    numbers = {name: np.concatenate([getattr(points, name) for points in parts]) for name in _NUMBERS}
    numbers["channel"] = np.concatenate([_numbered(batch, points.channel, points.label) for points in parts])
    return pl.DataFrame([sensors, *(pl.Series(name, numbers[name], nan_to_null=True) for name in _NUMBERS)])
