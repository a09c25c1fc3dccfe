"""The channels of a table that is one batch of a stream. It may be a single row, so names and types decide."""

from contextlib import suppress
from typing import Any

import polars as pl
from msgspec.structs import replace

from tsmend.errors import InputError, SettingError
from tsmend.tables.mapping import Mapping
from tsmend.tables.roles.columns import channels_of, free_columns, time_fields
from tsmend.tables.roles.naming import Role, role_of
from tsmend.tables.roles.series import guess_channels, guess_long_form, labels_besides, numbered_labels
from tsmend.tables.table import Table, plain


def channels_in(table: Table, mapping: Mapping, chosen: dict[str, Any], most: int, *, is_file: bool) -> list[str]:
    """Those of the mapping that it has, and new ones: more than `most` of those only if it has more."""
    mapping = replace(mapping, time_field=time_fields(table, mapping, chosen))
    known = {plain(mapping.field_of(name)): name for name in mapping.channels}
    label, value = guess_long_form(table, mapping, chosen)
    if label and value:
        names, found = labels_besides(table, label, ()), numbered_labels(table, label, value, True, most + 1)
    else:
        names = list(table.schema)
        found = _measurements(table, free_columns(table, mapping, table.find(mapping.sensor_field)), mapping, is_file)
    channels = [known[plain(name)] for name in names if plain(name) in known]
    with suppress(SettingError):  # where none is new
        channels += channels_of(mapping, [name for name in found if plain(name) not in known])
    return channels


def _measurements(table: Table, names: list[str], mapping: Mapping, is_file: bool) -> list[str]:
    """A file's numbers may be text."""
    if is_file:
        with suppress(InputError):
            return guess_channels(table, names, mapping, booleans=True)[0]
        return []
    typed = (
        table.sample[name] for name in names if table.schema[name].is_numeric() or table.schema[name] == pl.Boolean
    )
    return [cells.name for cells in typed if role_of([cells.name], cells.max() or 0)[0] is Role.CHANNEL]
