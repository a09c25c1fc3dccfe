"""Reads a table of events that a person has reviewed.

The result has `sensor`, `channel`, `start`, `end`, `cause`, `points`, `size`, `raw` and `verdict`, and the `place` of
each row. A row that names no channel is repeated for each of them, and has `all_channels` set.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from tsmend.errors import InputError, TsmendError
from tsmend.tables.cells.numbers import read_numbers
from tsmend.tables.cells.text import names_in
from tsmend.tables.cells.times import NO_TIME, parse_times
from tsmend.tables.mapping import Mapping
from tsmend.tables.opening.sources import Source
from tsmend.tables.roles.clock import settle_clock
from tsmend.tables.side import channel_names, open_side_table, places
from tsmend.tables.table import Table, listing, plain
from tsmend.tables.writing.patches import CAUSE_NAMES, REASON_NAMES

ACCEPT, REJECT = "accept", "reject"

_VERDICTS = {ACCEPT: ACCEPT, "accepted": ACCEPT, REJECT: REJECT, "rejected": REJECT}
_TEXTS, _NUMBERS = ("sensor", "channel", "cause", "verdict"), ("points", "size", "raw")
_SCHEMA = pl.Schema(
    [(name, pl.String()) for name in (*_TEXTS, "place")]
    + [("start", pl.Int64()), ("end", pl.Int64()), ("all_channels", pl.Boolean())]
    + [(name, pl.Float64()) for name in _NUMBERS]
)


def read_reviewed(source: Source, data: Mapping, channels: Sequence[str]) -> pl.DataFrame:
    with open_side_table(source, data) as opened:
        if opened is None:
            return pl.DataFrame(schema=_SCHEMA)
        table, mapping = opened
        if lacking := [name for name in ("start", "verdict") if table.find(name) is None]:
            raise InputError(f"{table.name} has no column {lacking[0]!r}, only {listing(table.schema)}")
        rows = _cells(table, mapping)
    rows = rows.with_columns(pl.col("sensor").fill_null(""), all_channels=pl.col("channel").is_null())
    return _with_channels(_with_verdicts(rows), channel_names(channels, data), channels).select(_SCHEMA.names())


def has_verdicts(path: Path) -> bool:
    """Whether a file is there, and is a table with verdicts in it."""
    with suppress(TsmendError), open_side_table(path, Mapping()) as opened:
        if opened and (name := (table := opened[0]).find("verdict")):
            return len(table.collect(table.rows.select(names_in(name, table.schema[name])).drop_nulls())) > 0
    return False


def _cells(table: Table, mapping: Mapping) -> pl.DataFrame:
    def text(name: str) -> pl.Expr:
        found = table.find(name)
        return (names_in(found, table.schema[found]) if found else pl.lit(None, pl.String)).alias(name)

    cells = table.collect(table.rows.filter(pl.any_horizontal(text(name).is_not_null() for name in (*_TEXTS, "start"))))
    rows = cells.with_columns(map(text, (*_TEXTS, *_NUMBERS))).select(*_TEXTS, *_NUMBERS, places(table, cells))
    numbers = (pl.Series(name, read_numbers(rows[name], None)[0], nan_to_null=True) for name in _NUMBERS)
    rows = rows.with_columns(*numbers, *(_times(table, cells, name, mapping) for name in ("start", "end")))
    refuse(rows.filter(pl.col("start").is_null()), "it has no start")
    refuse(rows.filter(pl.col("end") < pl.col("start")), "its end is before its start")
    return rows.with_columns(pl.col("end").fill_null(pl.col("start")))


def _times(table: Table, cells: pl.DataFrame, name: str, mapping: Mapping) -> pl.Series:
    if (field := table.find(name)) is None or cells[field].null_count() == len(cells):
        return pl.repeat(None, len(cells), dtype=pl.Int64, eager=True).alias(name)
    times = parse_times(cells[field], settle_clock(table, replace(mapping, time_field=(field,)), {}))
    given = cells.select(names_in(field, cells[field].dtype).is_not_null()).to_series().to_numpy()
    if (wrong := given & (times == NO_TIME)).any():
        cell = str(cells[field][index := int(wrong.argmax())])
        raise table.error(cells, index, f"cannot read the time {cell[:60]!r}; write it as 2024-03-04 15:06")
    return pl.Series(name, times).replace(NO_TIME, None)


def _with_verdicts(rows: pl.DataFrame) -> pl.DataFrame:
    """A row that a person added needs no verdict. It has no count of points, or if none has, no cause of ours."""
    verdict = pl.col("verdict").str.to_lowercase().replace_strict(_VERDICTS, default=None, return_dtype=pl.String)
    if len(wrong := rows.filter(verdict.is_null(), pl.col("verdict").is_not_null())):
        refuse(wrong, f"the verdict must be {ACCEPT}, {REJECT} or empty, not {wrong['verdict'][0][:60]!r}")
    counted, ours = (
        pl.col("points").is_not_null(),
        pl.col("cause").is_in([*REASON_NAMES.values(), *CAUSE_NAMES.values()]).fill_null(False),
    )
    added = ~counted & (counted.any() | ~ours)
    return rows.with_columns(verdict.fill_null(pl.when(added).then(pl.lit(ACCEPT))))


def _with_channels(rows: pl.DataFrame, names: dict[str, str], channels: Sequence[str]) -> pl.DataFrame:
    spelt = {name: names.get(name, names.get(plain(name))) for name in rows["channel"].drop_nulls().unique()}
    channel = pl.col("channel").replace_strict(spelt, default=None, return_dtype=pl.String).cast(pl.String)
    if len(wrong := rows.filter(channel.is_null(), ~pl.col("all_channels"))):
        refuse(wrong, f"{wrong['channel'][0]!r} is not a channel; the channels are {listing(channels)}")
    every = pl.when("all_channels").then(pl.lit(list(channels))).otherwise(pl.concat_list(channel))
    return rows.with_columns(channel=every).explode("channel")


def refuse(rows: pl.DataFrame, problem: str) -> None:
    """Names the first of these rows, if there is one."""
    if len(rows):
        raise InputError(f"{rows['place'][0]}: {problem}")
