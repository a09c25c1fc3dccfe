"""A mapping laid on a table: the columns that it names, and a guess at those that it leaves out.

A field that the user names must exist. One that a model remembers gives way to what the table has.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from tsmend.errors import InputError, SettingError
from tsmend.tables.cells.numbers import settle_decimal
from tsmend.tables.mapping import Decimal, Mapping, flag_name
from tsmend.tables.roles.clock import Clock, clock_of, settle_clock
from tsmend.tables.roles.mixing import (
    refuse_interleaved_series,
    refuse_partial_time,
    refuse_repeated_times,
    refuse_two_spellings,
)
from tsmend.tables.roles.series import guess_channels, guess_labels, guess_long_form, guess_sensor, labels_besides
from tsmend.tables.roles.time_fields import guess_time_fields, lacks_date
from tsmend.tables.table import Table, listing, plain

ADDED = ("_raw", "_repair", "_low", "_high", "_method", "_cause")


class Values(NamedTuple):
    """A column of values, and the columns that go with it."""

    field: str
    flag: str | None
    truth: str | None
    channel: int  # in the long form each row names its own


@dataclass(frozen=True)
class Columns:
    mapping: Mapping  # as resolved, fit to store in a model
    sensor: str | None
    label: str | None  # the long form's column of channel names
    flag: str | None
    values: tuple[Values, ...]
    decimal: Decimal | None
    clock: Clock
    notes: list[str]

    @property
    def measured(self) -> list[str]:
        """The columns that belong to one reading alone: values, qualities and references."""
        own = (name for values in self.values for name in values[:3])
        return list(dict.fromkeys(name for name in (*own, self.flag) if name is not None))

    def others(self, table: Table) -> list[str]:
        """The columns with no role, which are carried along."""
        used = {self.sensor, self.label, *self.mapping.time_field, *self.measured}
        return [name for name in table.schema if name not in used]


def resolve(table: Table, mapping: Mapping, chosen: dict[str, Any], booleans: bool = False) -> Columns:
    """`chosen` holds the parts of `mapping` that the user gave for this run. `booleans` may be guessed as channels."""
    if table.sample.is_empty():
        raise InputError(f"{table.name} has no rows")
    _require_named(table, chosen)
    if both := set(map(plain, chosen.get("skip_channels", ()))) & set(map(plain, mapping.channels)):
        raise SettingError(
            f'--skip-channels names the channel {min(both)!r}; a rule with kind = "pass" leaves it alone'
        )
    mapping = settle_clock(table, replace(mapping, time_field=time_fields(table, mapping, chosen)), chosen)
    named, declined = table.find(mapping.sensor_field), not mapping.sensor_field
    sensor = None if declined else named or guess_sensor(table, mapping)
    label, value = guess_long_form(table, mapping, chosen)
    mapping = replace(
        mapping, sensor_field=sensor or ("" if declined else "sensor"), channel_field=label, value_field=value
    )
    keys = list(dict.fromkeys(filter(None, (sensor, label))))
    refuse_partial_time(table, mapping, keys)
    if not declined and not (named and mapping.channels):
        refuse_repeated_times(table, mapping, keys)
    if not declined and not keys and (not mapping.channels or "channels" in chosen):
        refuse_interleaved_series(table, mapping)
    mapping, values, notes = (
        _long(table, mapping, label, value, booleans) if label and value else _wide(table, mapping, sensor, booleans)
    )
    if label and "channels" in chosen:  # a model remembers these, and takes any other label for a new series
        left_out = labels_besides(table, label, [*map(mapping.field_of, mapping.channels), *mapping.skip_channels])
        mapping = replace(mapping, skip_channels=(*mapping.skip_channels, *left_out))
    flag = table.find(mapping.flag_field)
    numbers = [name for each in values for name in (each.field, each.truth) if name is not None]
    decimal = chosen.get("decimal") or settle_decimal(table, numbers, mapping.decimal)
    mapping = replace(mapping, flag_field=flag or "flag")
    columns = Columns(mapping, sensor, label, flag, values, decimal, clock_of(table, mapping), table.notes + notes)
    _require_one_job_each(table, [sensor, label, *mapping.time_field, *numbers])
    _require_channels(table, columns, chosen)
    _require_quality(table, columns, chosen)
    return columns


def time_fields(table: Table, mapping: Mapping, chosen: dict[str, Any]) -> tuple[str, ...]:
    """The mapping's, unless the standard name turns out to hold only the time of day."""
    found = tuple(name for field in mapping.time_field if (name := table.find(field)))
    if len(found) < len(mapping.time_field):
        return guess_time_fields(table)
    standard = "time_field" not in chosen and mapping.time_field == Mapping().time_field
    return guess_time_fields(table) if standard and lacks_date(table, found[0]) else found


def _require_named(table: Table, chosen: dict[str, Any]) -> None:
    named = [(key, chosen.get(key)) for key in ("sensor_field", "flag_field", "channel_field", "value_field")]
    named += [(key, name) for key in ("flag_fields", "truth_fields") for name in chosen.get(key, {}).values()]
    for key, name in named + [("time_field", name) for name in chosen.get("time_field", ())]:
        if name and table.find(name) is None:
            raise SettingError(f"{flag_name(key)}: {table.name} has no column {name!r}, only {listing(table.schema)}")


def _require_one_job_each(table: Table, names: Sequence[str | None]) -> None:
    if twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise SettingError(f"{table.name}: the column {twice[0]!r} is given two jobs")


def _require_channels(table: Table, columns: Columns, chosen: dict[str, Any]) -> None:
    """Each channel that the user names must be there; of one that a model has, the lack is only noted."""
    channels = columns.mapping.channels
    lacking = set() if columns.label else set(channels) - {channels[values.channel] for values in columns.values}
    for key in ("channels", "fields", "flag_fields", "truth_fields"):
        if wrong := [name for name in chosen.get(key, ()) if name in lacking or name not in channels]:
            raise SettingError(f"{flag_name(key)}: {table.name} has no channel {wrong[0]!r} in {listing(table.schema)}")
    if lacking:
        columns.notes.append(f"{table.name} has no column for {listing(sorted(lacking))}")


def _require_quality(table: Table, columns: Columns, chosen: dict[str, Any]) -> None:
    graded = chosen.keys() & {"quality", "bad_codes", "bad_below", "bad_above"}
    if graded and columns.flag is None and all(values.flag is None for values in columns.values):
        raise SettingError(
            f"{flag_name(min(graded))} needs --flag-field or --flag-fields: {table.name} has no flag column"
        )


def _long(
    table: Table, mapping: Mapping, label: str, value: str, booleans: bool
) -> tuple[Mapping, tuple[Values, ...], list[str]]:
    if not mapping.channels:
        refuse_two_spellings(table, mapping, label, labels := guess_labels(table, label, value, booleans))
        mapping = replace(mapping, channels=channels_of(mapping, labels))
    return mapping, (Values(value, table.find(f"{value}_flag"), table.find(f"{value}_truth"), 0),), []


def _wide(
    table: Table, mapping: Mapping, sensor: str | None, booleans: bool
) -> tuple[Mapping, tuple[Values, ...], list[str]]:
    notes: list[str] = []
    if not mapping.channels:
        fields, notes = guess_channels(table, free_columns(table, mapping, sensor), mapping, booleans)
        mapping = replace(mapping, channels=channels_of(mapping, fields))
    values = tuple(filter(None, (_values_of(table, mapping, index) for index in range(len(mapping.channels)))))
    if not values:
        raise InputError(
            f"{table.name} has none of the channels {listing(mapping.channels)}, only {listing(table.schema)}"
        )
    return _spelled_as(mapping, values), values, notes


def free_columns(table: Table, mapping: Mapping, sensor: str | None) -> list[str]:
    """Those that may be channels, once the mapping has the table's own time."""
    taken = {sensor, *mapping.time_field, table.find(mapping.flag_field), *_companions(table)}
    taken |= {table.find(name) for name in (*mapping.flag_fields.values(), *mapping.truth_fields.values())}
    return [name for name in table.schema if name not in taken]


def _companions(table: Table) -> set[str | None]:
    """The columns named after another: its flag and its reference, and what an earlier repair added."""
    repaired = [name for name in table.schema if table.find(f"{name}_repair")]
    added = {table.find(name + suffix) for name in repaired for suffix in ADDED}
    return added | {table.find(name + suffix) for name in table.schema for suffix in ("_flag", "_truth")}


def channels_of(mapping: Mapping, fields: Sequence[str]) -> tuple[str, ...]:
    """The channels of these fields, under the names that the user gave them."""
    skipped = set(map(plain, mapping.skip_channels))
    if not (fields := [field for field in fields if plain(field) not in skipped]):
        raise SettingError("--skip-channels leaves no channel")
    names = {field.casefold(): channel for channel, field in mapping.fields.items()}
    return tuple(dict.fromkeys(names.get(field.casefold(), field) for field in fields))


def _values_of(table: Table, mapping: Mapping, index: int) -> Values | None:
    channel = mapping.channels[index]
    if (field := table.find(mapping.field_of(channel)) or table.find(channel)) is None:
        return None
    flag = table.find(mapping.flag_of(channel)) or table.find(f"{field}_flag")
    return Values(field, flag, table.find(mapping.truth_of(channel)) or table.find(f"{field}_truth"), index)


def _spelled_as(mapping: Mapping, values: Sequence[Values]) -> Mapping:
    """The mapping with the table's own letter case, since a message's fields are matched exactly."""
    found = [(mapping.channels[each.channel], each) for each in values]
    return replace(
        mapping,
        fields={name: each.field for name, each in found if each.field != name},
        flag_fields={name: each.flag for name, each in found if each.flag and each.flag != f"{each.field}_flag"},
        truth_fields={name: each.truth for name, each in found if each.truth and each.truth != f"{each.field}_truth"},
    )
