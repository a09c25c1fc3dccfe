"""Where a format's messages hold the sensor, the time, each channel and its quality."""

import re
from collections import abc
from collections.abc import Collection, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from tsmend.errors import SettingError
from tsmend.tables.mapping import Mapping
from tsmend_daemon.codecs.documents import ABSENT, Document, Field, Path, find, paths_of
from tsmend_daemon.codecs.keys import Keys
from tsmend_daemon.codecs.options import WireOptions
from tsmend_daemon.codecs.tags import Tags

# The objects in which a format keeps its names and its numbers, so that a mapping need not spell them out.
_HOMES: dict[str, tuple[str | None, str | None]] = {
    "telegraf": ("tags", "fields"),
    "influx": ("tags", "fields"),
    "connect": ("payload", "payload"),
}
_MEASUREMENTS = {"telegraf": "name", "influx": "measurement"}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")


class Source(NamedTuple):
    """The fields of one value."""

    value: Field
    flag: Field
    truth: Field


class Found(NamedTuple):
    """What messages have shown of themselves, where there is no model. Each field's places come best first."""

    times: Field | None = None  # None where the settings or the format say which it is, like `sensors`
    dates: Field = ()
    sensors: Field | None = None
    spares: Field = ()  # each names the sensor only if no key does
    named: Collection[str] | None = None  # the channels that the user named, unless no others may be found
    types: abc.Mapping[Path, Any] = MappingProxyType({})  # JSON with nothing else in it is read in bulk
    opaque: Sequence[str] = ()  # fields at the top that may hold anything


class Layout:
    """In the long form a message holds one value and names its channel; all channels then share one Source."""

    def __init__(
        self, mapping: Mapping, channels: Sequence[str], options: WireOptions, found: Found | None = None
    ) -> None:
        self.mapping, self.channels, self.found = mapping, tuple(channels), found
        found = found or Found()
        self.finds_time, self.finds_sensor = found.times is not None, found.sensors is not None
        self.finds_channels = found.named is not None
        self.labels = [mapping.field_of(channel) for channel in channels]
        self._names_home, self._numbers_home = _HOMES.get(options.format, (None, None))
        self.is_bare = bare = options.format == "number"
        usual_pattern = "{sensor}/{channel}" if bare else None
        self.keys = Keys(options.key_pattern or usual_pattern, () if self.finds_channels else self.labels)
        if bare and len(channels) > 1 and not (self.keys.names_channel or self.finds_channels):
            raise SettingError("a bare number does not name its channel: --key-pattern needs {channel}")
        self.record_time = mapping.record_time or bare
        self.is_long = bool(mapping.channel_field or mapping.value_field or self.keys.names_channel or bare)
        self.times = [] if self.record_time else [self._time(name, options) for name in mapping.time_field]
        self.times = [(*self.times[0], *found.times)] if found.times else self.times
        self.dates = found.dates
        self.label = self._name(mapping.channel_field or "channel") if self.is_long else ()
        self.flag = self._code(mapping.flag_field)
        value = "value" if bare else mapping.value_field or "value"
        self.value = self.number(value)  # of the long form
        self.sources = [self._source(value, channel) for channel in channels]
        self.new_source = Source(
            self.value, self._code(f"{value}_flag"), self.number(f"{value}_truth")
        )  # of new labels
        sources = [*self.sources, self.new_source] if self.is_long else self.sources
        self.measured = {*self.flag, *(path for source in sources for field in source for path in field)}
        self.values = {path for source in sources for path in (*source.value, *source.truth)}
        self.copied = [self._name(name) for name in options.copy_fields]
        self.tags = self._tags(options) if options.format in _MEASUREMENTS else None
        self.sensor = () if self.tags else self._name(mapping.sensor_field)
        self.sensors, self.spares = (*self.sensor, *(found.sensors or ())), found.spares
        naming = [((self.tags.measurement,),), *(self.tags.picked or {}).values()] if self.tags else [self.sensors]
        self.paths = sorted(self.measured.union(self.label, *naming, *self.times))

    def times_in(self, document: Document) -> list[Field]:
        """The fields that make up this message's time; none if it is the record's."""
        if not self.finds_time:
            return self.times
        if (stamp := find(document, self.times[0])) is ABSENT:
            return []
        return [self.dates, *self.times] if needs_date(stamp, find(document, self.dates)) else self.times

    def number(self, name: str) -> Field:
        return self._field(name, self._numbers_home)

    def is_free(self, path: Path) -> bool:
        """Whether the field at this place has no role, and holds none that has."""
        return all(taken[: len(path)] != path for taken in self.paths)

    def name_at(self, path: Path) -> str | None:
        """The name of a channel at this place, or None where the format keeps no values."""
        if self._numbers_home is None:
            return ".".join(path)
        return ".".join(path[1:]) if path[0] == self._numbers_home else None

    def _tags(self, options: WireOptions) -> Tags:
        """The tags left out of a name do not depend on the channels, so an export and a model of a few agree."""
        mapping, measurement = self.mapping, _MEASUREMENTS[options.format]
        roles = self.measured.union(self.label, *self.times, *map(self._code, mapping.flag_fields.values()))
        if mapping.sensor_field in ("", Mapping().sensor_field) and not options.has_sensor_field:
            return Tags(measurement, None, roles)
        names = sorted({name.strip() for name in mapping.sensor_field.split(",")} - {"", measurement})
        return Tags(measurement, {name.removeprefix("tags."): self._name(name) for name in names}, roles)

    def _source(self, value: str, channel: str) -> Source:
        mapping, name = self.mapping, value if self.is_long else self.mapping.field_of(channel)
        flag = mapping.flag_fields.get(channel, f"{name}_flag")
        truth = mapping.truth_fields.get(channel, f"{name}_truth")
        return Source(self.number(name), self._code(flag), self.number(truth))

    def _name(self, name: str) -> Field:
        return self._field(name, None, self._numbers_home, self._names_home)

    def _code(self, name: str) -> Field:
        return self._field(name, self._names_home, self._numbers_home)

    def _time(self, name: str, options: WireOptions) -> Field:
        if options.format == "influx":
            return (("time",),)
        return (*self._name(name), ("timestamp",)) if options.format == "telegraf" else self._name(name)

    def _field(self, name: str, *homes: str | None) -> Field:
        """The name's paths in each home; None is the top. A name that starts at a home is taken as it is."""
        paths = paths_of(name)
        if paths[-1][0] in (self._names_home, self._numbers_home) and len(paths) > 1:
            return paths[1:]
        return tuple((home, *path) if home else path for home in dict.fromkeys(homes) for path in paths)


def needs_date(stamp: Any, date: Any) -> bool:
    return type(date) is str and type(stamp) is str and _TIME_OF_DAY.match(stamp) is not None
