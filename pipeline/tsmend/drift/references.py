"""Reads hand-held or calibration readings from a table that is laid out as the data may be."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from tsmend.errors import InputError
from tsmend.readings import Mark
from tsmend.selection import Series
from tsmend.tables.cells.numbers import read_numbers
from tsmend.tables.mapping import Mapping
from tsmend.tables.opening.sources import Source
from tsmend.tables.parsing import Parser
from tsmend.tables.roles.columns import Columns, Values, resolve
from tsmend.tables.roles.series import guess_channels, guess_sensor
from tsmend.tables.side import open_side_table, places
from tsmend.tables.table import Table, listing


class Reference(NamedTuple):
    time: int
    value: float
    raw: float | None  # what the sensor showed at that moment, if the table says
    place: str  # its file and line


References = dict[Series, list[Reference]]
"""Each series' are in time order."""


def read_references(source: Source, data: Mapping, channels: Sequence[str], open_ended: bool = False) -> References:
    """`data` is how the data is mapped. Data that is `open_ended` may bring channels that are not known yet."""
    found: References = defaultdict(list)
    with open_side_table(source, data) as opened:
        if opened is not None:
            parser = _parser(*opened, channels)
            for series, reference in _references(parser):
                if not open_ended and series[1] not in channels:
                    raise _no_channel(reference.place, series[1], channels)
                found[series].append(reference)
            _refuse_other_columns(parser, channels)
    return {series: sorted(references, key=lambda each: each.time) for series, references in found.items()}


def _parser(table: Table, mapping: Mapping, channels: Sequence[str]) -> Parser:
    sensor = table.find(mapping.sensor_field) or table.find("sensor") or guess_sensor(table, mapping) or ""
    return Parser(table, resolve(table, replace(mapping, sensor_field=sensor, channels=tuple(channels)), {}), {})


def _references(parser: Parser) -> Iterator[tuple[Series, Reference]]:
    table, columns = parser.table, parser.columns
    parsed = parser.unfolded(pl.concat(list(parser.parsed())))
    cells, channels = table.collect(table.rows)[parsed["row"]], parser.channels
    for index, values in enumerate(columns.values):
        channel = pl.col("channel") if columns.label else pl.lit(values.channel)
        rows = parsed.select("sensor", channel, "time", f"value{index}", _raws(parser, cells, values))
        rows = rows.with_columns(places(table, cells)).filter(parsed[f"mark{index}"] == Mark.GOOD.value)
        yield from (((sensor, channels[c]), Reference(*rest)) for sensor, c, *rest in rows.iter_rows())


def _raws(parser: Parser, cells: pl.DataFrame, values: Values) -> pl.Series:
    name = parser.table.find(f"{values.field}_raw")
    raws = read_numbers(cells[name], parser.columns.decimal)[0] if name else np.full(len(cells), np.nan)
    return pl.Series("raw", np.where(np.isfinite(raws), raws, np.nan), nan_to_null=True)


def _refuse_other_columns(parser: Parser, channels: Sequence[str]) -> None:
    """A column of measurements that is no channel has probably been misspelt."""
    for name in _other_measurements(parser.table, parser.columns):
        cells = parser.table.collect(parser.table.rows)
        first = int(np.isfinite(read_numbers(cells[name], parser.columns.decimal)[0]).argmax())
        raise _no_channel(places(parser.table, cells)[first], name, channels)


def _other_measurements(table: Table, columns: Columns) -> list[str]:
    raws = {table.find(f"{values.field}_raw") for values in columns.values}
    with suppress(InputError):
        if not columns.label and (others := [name for name in columns.others(table) if name not in raws]):
            return guess_channels(table, others, columns.mapping)[0]
    return []


def _no_channel(place: str, name: str, channels: Sequence[str]) -> InputError:
    return InputError(f"{place}: {name!r} is not a channel; the channels are {listing(channels)}")
