"""A table's readings in time order, batch by batch, however many they are. Rows of one time keep their order."""

from collections.abc import Iterable, Iterator

import polars as pl

from tsmend.tables.parsing import Batch, Parser
from tsmend.tables.spool import Spool

BATCH_ROWS = 65_536


def whole(parser: Parser, as_given: bool = False) -> Batch:
    """As one batch, in memory; on request in the rows' own order."""
    frame = parser.unfolded(pl.concat(list(parser.parsed())))
    return parser.batch(frame if as_given else frame.sort("time", maintain_order=True))


def in_batches(parser: Parser) -> Iterator[Batch]:
    """Every cell is checked before the first batch comes."""
    with Spool() as parsed, Spool() as ordered:
        parsed.extend(parser.parsed())
        frames: Iterable[pl.DataFrame] = map(parser.unfolded, parsed.frames())
        if not _is_sorted(map(parser.unfolded, parsed.frames())):
            with Spool() as unfolded:
                unfolded.extend(frames)
                ordered.fill("SELECT * FROM unfolded ORDER BY time, row", unfolded=unfolded)
            frames = ordered.scan().collect_batches(chunk_size=BATCH_ROWS, lazy=True)
        yield from map(parser.batch, _cut_between_times(frames))


def _is_sorted(frames: Iterable[pl.DataFrame]) -> bool:
    last = None
    for times in (frame["time"] for frame in frames if len(frame)):
        if not times.is_sorted() or (last is not None and times[0] < last):
            return False
        last = times[-1]
    return True


def _cut_between_times(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Keeps a time's rows together where it can, since in the long form they make one reading."""
    held = pl.DataFrame()
    for frame in frames:
        held = pl.concat([held, frame]) if len(held) else frame
        while len(held) > BATCH_ROWS:
            cut = held["time"].search_sorted(held["time"][BATCH_ROWS], "left") or BATCH_ROWS
            yield held[:cut]
            held = held[cut:]
    if len(held):
        yield held
