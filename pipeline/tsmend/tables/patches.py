"""Repairs, gathered on disk as they come and handed back in the order of the file's rows.

A patch has the `row` that it changes, or with `gap` the row that ends its gap; then `time`, `channel`, `value`, `low`,
`high` and `reason`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.repairs import Method, Points, Result
from tsmend.tables.parsing import Batch
from tsmend.tables.spool import Spool

SUSPECT = 254
"""In place of a reason: the value stays as it is."""

_NUMBERS = ("time", "channel", "raw", "value", "low", "high", "reason", "method")
_REVISED = ", ".join(
    f"CASE WHEN final.method IS NULL THEN live.{name} ELSE final.{name} END AS {name}"
    for name in ("value", "low", "high", "reason")
)
_UPSERT = f"""
    SELECT live.row, live.gap, live.time, live.channel, {_REVISED}
    FROM live LEFT JOIN (
        SELECT * FROM revisions
        QUALIFY row_number() OVER (PARTITION BY sensor, time, channel ORDER BY turn DESC) = 1
    ) AS final
    ON final.sensor = live.sensor AND final.time = live.time AND final.channel = live.channel
    WHERE final.method IS DISTINCT FROM {Method.RESTORED.value}
    ORDER BY live.row
"""


class Patches:
    def __init__(self, live: Spool, revisions: Spool, settled: Spool) -> None:
        self._live, self._revisions, self._settled = live, revisions, settled
        self._turns = 0

    def add(self, batch: Batch, result: Result) -> None:
        self._live.append(live_patches(batch, result))
        self._revisions.append(frame_of(result.revisions).with_row_index("turn", self._turns))
        self._turns += len(result.revisions)

    def settle(self) -> pl.LazyFrame:
        """Every patch by `row`, with its last revision applied."""
        self._settled.fill(_UPSERT, live=self._live, revisions=self._revisions)
        return self._settled.scan()


@contextmanager
def gathered_patches() -> Iterator[Patches]:
    with Spool() as live, Spool() as revisions, Spool() as settled:
        yield Patches(live, revisions, settled)


def live_patches(batch: Batch, result: Result) -> pl.DataFrame:
    own = [_patches(result.repairs, batch.rows, gap=False), _patches(result.fills, batch.rows, gap=True)]
    return pl.concat([*own, _suspects(result.suspects, batch)], how="diagonal_relaxed")


def frame_of(points: Points) -> pl.DataFrame:
    numbers = {name: getattr(points, name) for name in _NUMBERS}
    return pl.DataFrame({"sensor": pl.Series(list(points.sensor), dtype=pl.String)} | numbers, nan_to_null=True)


def _patches(points: Points, rows: NDArray[np.int64], gap: bool) -> pl.DataFrame:
    return (
        frame_of(points)
        .drop("raw", "method")
        .with_columns(row=pl.Series(rows[points.reading, points.channel]), gap=gap)
    )


def _suspects(suspects: NDArray[np.bool_], batch: Batch) -> pl.DataFrame:
    """They name no sensor, so that no revision can change them."""
    reading, channel = np.nonzero(suspects)
    found = pl.DataFrame({"row": batch.rows[reading, channel], "channel": channel.astype(np.int32)})
    return found.with_columns(reason=pl.lit(SUSPECT, pl.UInt8), gap=False)
