"""A small table that a person keeps beside the data, such as references or a review. It speaks of the data's series."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.structs import replace

from tsmend.errors import SettingError
from tsmend.tables.formats import Format, format_of
from tsmend.tables.mapping import Mapping
from tsmend.tables.opening.delimited import open_text
from tsmend.tables.opening.sources import Source, files_of, is_paths, open_table
from tsmend.tables.parsing import Parser
from tsmend.tables.roles.series import labels_besides
from tsmend.tables.table import FILE, LINE, Table, blamed_on, plain

_TIMES = ("time_field", "time_format", "date_order", "epoch_unit", "timezone")
_SHARED = ("sensor_field", *_TIMES, "channel_field", "value_field")


@contextmanager
def open_side_table(source: Source, data: Mapping) -> Iterator[tuple[Table, Mapping] | None]:
    """The table, and the parts of the data's mapping that apply to it. None if it has a header and no more.

    A file is read as UTF-8, which is how tsmend writes it, or else in the encoding of the data.
    """
    shared: dict[str, Any] = {name: getattr(data, name) for name in _SHARED}
    mapping = Mapping(**shared, fields=data.fields, channels=data.channels)
    with ExitStack() as stack:
        try:
            table = _opened(source, mapping, stack)
        except SettingError:
            table = _opened(source, replace(mapping, encoding=data.encoding), stack)
        if table is None or table.sample.is_empty():
            yield None
        else:
            with blamed_on(table.name):
                yield table, mapping


def _opened(source: Source, mapping: Mapping, stack: ExitStack) -> Table | None:
    if is_paths(source):
        source = [path for path in files_of(source) if not _has_no_rows(path, mapping.encoding)]
        if not source:
            return None
    return stack.enter_context(open_table(source, mapping))


def _has_no_rows(path: Path, encoding: str) -> bool:
    if (kind := format_of(path)) not in (Format.CSV, Format.TSV, Format.JSON_LINES):
        return False
    with open_text(path, encoding) as file:
        lines = list(islice(filter(str.strip, file), 2))
    return not lines if kind is Format.JSON_LINES else len(lines) == 1 and not re.search(r"\d:\d|\d{4}", lines[0])


def places(table: Table, rows: pl.DataFrame) -> pl.Series:
    """Where each row is, as an error names it."""
    return rows.select(place=pl.format(f"{{}}, {table.unit} {{}}", FILE, LINE)).to_series()


def all_channels(parser: Parser) -> list[str]:
    """Of the data, before it has been parsed."""
    mapping, label = parser.mapping, parser.columns.label
    if parser.new_labels is None or label is None:
        return list(mapping.channels)
    taken = [*mapping.channels, *map(mapping.field_of, mapping.channels), *mapping.skip_channels]
    return [*mapping.channels, *labels_besides(parser.table, label, taken)]


def channel_names(channels: Sequence[str], mapping: Mapping) -> dict[str, str]:
    """Each channel by its own name and its field's, both as they are and in the form that `plain` gives."""
    exact = {mapping.field_of(name): name for name in channels} | {name: name for name in channels}
    return {plain(spelt): name for spelt, name in exact.items()} | exact


def unknown(sensor: str, channel: str | None) -> str:
    """The complaint about a row whose series the data lacks."""
    return f"the data has no {describe(sensor, channel)}" if sensor else "it names no sensor, or no channel with values"


def describe(sensor: str, channel: str | None) -> str:
    """A series, or all of a sensor's, with the names in quotes so that they cannot steer a terminal."""
    parts = [f"{what} {name!r}" for what, name in (("channel", channel), ("sensor", sensor)) if name]
    return " of ".join(parts) or "a sensor with no name"
