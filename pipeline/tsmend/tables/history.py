"""A table's readings in time order: whole in memory, or batch by batch. Rows of one time keep their order."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType

import polars as pl
from msgspec.structs import replace

from tsmend.errors import SettingError
from tsmend.readings import Readings
from tsmend.tables.mapping import Mapping, Overrides, given
from tsmend.tables.opening.sources import Source, open_table
from tsmend.tables.parsing import Parser, TableChunk
from tsmend.tables.roles.columns import resolve
from tsmend.tables.spool import Spool
from tsmend.tables.table import blamed_on, listing

BATCH_ROWS = 65_536
NO_OVERRIDES: Overrides = MappingProxyType({})


@dataclass(frozen=True)
class History:
    readings: Readings  # by time; rows of one time keep their order
    mapping: Mapping  # as resolved, with the channels
    text: pl.DataFrame  # on request, the columns that the mapping does not use: a row for each reading
    notes: list[str]  # what a user should know of how it was read


@contextmanager
def open_parser(
    source: Source,
    overrides: Overrides,
    stored: Mapping | None,
    period: int | None,
    new_labels: dict[str, int] | None = None,
    *,
    booleans: bool = False,
) -> Iterator[Parser]:
    """`stored` is a model's mapping, whose channels stand. `period` gives an array its times.

    `new_labels` gathers a long table's labels that the model lacks. Channels that are named for this run allow none.
    With `booleans`, a column or a label that holds nothing else is a channel too.
    """
    mapping, chosen = (stored or Mapping()).overridden(overrides), given(overrides)
    if stored and stored.channels and mapping.channels != stored.channels:
        raise SettingError(f"the model's channels are {listing(stored.channels)}; --fields maps them to other columns")
    with open_table(source, mapping, period) as table, blamed_on(table.name):
        yield Parser(table, resolve(table, mapping, chosen, booleans), None if "channels" in chosen else new_labels)


def read_history(
    source: Source,
    overrides: Overrides = NO_OVERRIDES,
    *,
    stored: Mapping | None = None,
    period: int | None = None,
    text: bool = False,
    booleans: bool = False,
) -> History:
    with open_parser(source, overrides, stored, period, booleans=booleans) as parser:
        readings, rows, *_ = whole(parser)
        told = given(overrides).get("date_order") or (stored and stored.date_order)
        mapping = parser.mapping if told else _without_unproven_order(parser.mapping, readings)
        table = parser.table
        carried = table.collect(table.rows.select(parser.columns.others(table))) if text else pl.DataFrame()
        return History(readings, mapping, carried[rows[:, 0]] if carried.width else carried, parser.columns.notes)


def _without_unproven_order(mapping: Mapping, readings: Readings) -> Mapping:
    """01/01/2024 reads alike in any order, so a model must not remember the one that was used."""
    if mapping.date_order is None:
        return mapping
    dates = pl.Series(readings.times).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(mapping.timezone).dt
    return replace(mapping, date_order=None) if (dates.day() == dates.month()).all() else mapping


def whole(parser: Parser, as_given: bool = False) -> TableChunk:
    """As one batch, in memory; on request in the rows' own order."""
    frame = parser.unfolded(pl.concat(list(parser.parsed())))
    return parser.batch(frame if as_given else frame.sort("time", maintain_order=True))


def in_batches(parser: Parser) -> Iterator[TableChunk]:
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
