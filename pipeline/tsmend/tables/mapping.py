"""Which field of a file or a message is the sensor, the time, each channel and its quality.

One mapping serves both. It is declared here alone, and the flags and settings are made from it. A field is a column's
name, or a dotted path into nested JSON. Importing this module loads no table library.
"""

import codecs
from collections import abc
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args
from zoneinfo import ZoneInfo

import msgspec

from tsmend.errors import SettingError

Quality = Literal["boolean", "qartod", "opc-ua", "opc-da", "sparkplug"]
EpochUnit = Literal["s", "ms", "us", "ns", "excel"]
DateOrder = Literal["dmy", "mdy", "ymd"]
Decimal = Literal["point", "comma"]
Overrides = abc.Mapping[str, Any]
"""Some of a mapping's attributes, as a user gave them. None means not given."""
Medium = Literal["files", "messages"]

_Words = tuple[str, ...]
_Pairs = dict[str, str]
_ALTERNATIVES = (
    ("quality", "bad_codes", "bad_below", "bad_above"),
    ("time_format", "date_order", "epoch_unit"),
    ("time_field", "record_time"),
)


def _about(text: str, only: Medium | None = None) -> msgspec.Meta:
    return msgspec.Meta(description=text, extra={"only": only})


class Mapping(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The defaults are the standard names: `sensor`, `time`, a channel's own, `_flag` and `_truth` after it, `flag`."""

    sensor_field: Annotated[
        str, _about("The field that names the sensor; in Telegraf's formats, the tags that do, joined by commas.")
    ] = "sensor"
    time_field: Annotated[_Words, _about("The field with the time, or several, such as a date and a time of day.")] = (
        "time",
    )
    record_time: Annotated[bool, _about("Take the time from the Kafka record's timestamp.", "messages")] = False
    time_format: Annotated[str | None, _about("A strftime pattern, for times in an unusual spelling.")] = None
    date_order: Annotated[DateOrder | None, _about("Settles a date such as 01/02/2024.")] = None
    epoch_unit: Annotated[
        EpochUnit | None, _about("The unit of times that are numbers. By default their size tells.")
    ] = None
    timezone: Annotated[
        str,
        _about("The zone of times that name none, such as Europe/Berlin; in training, also of days and weeks."),
    ] = "UTC"
    channels: Annotated[_Words, _about("The channels. By default, every column of measurements.", "files")] = ()
    skip_channels: Annotated[
        _Words, _about("Columns, or labels in the long form, that are no channels and stay as they are.")
    ] = ()
    fields: Annotated[
        _Pairs, _about("CHANNEL=FIELD, where a channel's field has another name or is a dotted path.")
    ] = {}
    flag_field: Annotated[str, _about("The field with the quality of all channels.")] = "flag"
    flag_fields: Annotated[_Pairs, _about("CHANNEL=FIELD, the field with one channel's quality.")] = {}
    truth_fields: Annotated[_Pairs, _about("CHANNEL=FIELD, the field with one channel's trusted reference.")] = {}
    quality: Annotated[Quality, _about("What the quality codes mean. By default, true or 1 is faulty.")] = "boolean"
    bad_codes: Annotated[_Words, _about("In place of a scheme, the codes that mean faulty.")] = ()
    bad_below: Annotated[float | None, _about("In place of a scheme, a code below this means faulty.")] = None
    bad_above: Annotated[float | None, _about("In place of a scheme, a code above this means faulty.")] = None
    channel_field: Annotated[
        str | None, _about("With one value a row or message, the field that names the channel.")
    ] = None
    value_field: Annotated[str | None, _about("With one value a row or message, the field with the value.")] = None
    decimal: Annotated[Decimal | None, _about("Settles a number such as 1,234.", "files")] = None
    encoding: Annotated[str, _about("The encoding of a file that is not UTF-8, such as cp1252 or utf-16.", "files")] = (
        "utf-8"
    )
    column_names: Annotated[
        _Words, _about("The names of all columns in order, for a file with no header.", "files")
    ] = ()

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except KeyError, ValueError, OSError:
            raise SettingError(f"--timezone {self.timezone!r} is not a zone name such as Europe/Berlin") from None
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise SettingError(f"--encoding {self.encoding!r} is not an encoding such as cp1252 or utf-16") from None
        if self.quality != "boolean" and self.has_own_codes:
            raise SettingError("give either --quality, or --bad-codes, --bad-below and --bad-above")
        if len(set(self.channels)) < len(self.channels):
            raise SettingError(f"a channel is named twice in {', '.join(self.channels)}")
        if not self.time_field:
            raise SettingError("--time-field names no field")

    @property
    def is_long(self) -> bool:
        """Whether a row or a message holds one value, and names its channel."""
        return self.channel_field is not None or self.value_field is not None

    @property
    def has_own_codes(self) -> bool:
        return bool(self.bad_codes) or self.bad_below is not None or self.bad_above is not None

    def field_of(self, channel: str) -> str:
        return self.fields.get(channel, channel)

    def flag_of(self, channel: str) -> str:
        """The field with this channel's own quality. `flag_field` applies as well; the worse of the two counts."""
        return self.flag_fields.get(channel, f"{self.field_of(channel)}_flag")

    def truth_of(self, channel: str) -> str:
        return self.truth_fields.get(channel, f"{self.field_of(channel)}_truth")

    def to_builtins(self) -> dict[str, Any]:
        """What a model file stores."""
        stored: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return stored

    @classmethod
    def from_builtins(cls, stored: Overrides, channels: abc.Sequence[str] = ()) -> Self:
        """A model's mapping, from `model.mapping` and `model.channels`."""
        try:
            return msgspec.convert({**stored, "channels": channels} if channels else stored, cls, strict=False)
        except msgspec.ValidationError as error:
            raise SettingError(f"the mapping is wrong: {error}") from None

    def overridden(self, overrides: Overrides) -> Self:
        """This mapping under a user's choices. A choice also drops the stored alternatives to it."""
        chosen, stored = given(overrides), self.to_builtins()
        for group in _ALTERNATIVES:
            if not chosen.keys().isdisjoint(group):
                stored = {key: value for key, value in stored.items() if key not in group}
        merged = {key: stored.get(key, {}) | chosen[key] for key in sorted(_PER_CHANNEL) if key in chosen}
        skipped = list(dict.fromkeys([*self.skip_channels, *chosen.get("skip_channels", ())]))
        mapping = self.from_builtins(stored | chosen | merged | {"skip_channels": skipped})
        for key in merged:
            if mapping.channels and (strangers := chosen[key].keys() - mapping.channels):
                known = ", ".join(mapping.channels)
                raise SettingError(f"{flag_name(key)} names {min(strangers)!r}, but the channels are {known}")
        return mapping


class Setting(NamedTuple):
    """One of a mapping's attributes, as a user gives it."""

    name: str
    type: Any
    help: str


def settings_for(medium: Medium | None) -> abc.Iterator[Setting]:
    """The attributes that concern files or messages; with None, all."""
    for field in msgspec.structs.fields(Mapping):
        kind, about = get_args(field.type)
        if medium is None or about.extra["only"] in (None, medium):
            yield Setting(field.name, kind, about.description)


_LISTS, _PER_CHANNEL = ({each.name for each in settings_for(None) if each.type == kind} for kind in (_Words, _Pairs))


def given(overrides: Overrides) -> dict[str, Any]:
    """The choices that were made, in a mapping's own shapes.

    A list may be given as its one item, and a table by channel as a list of `CHANNEL=FIELD`.
    """
    chosen = {key: value for key, value in overrides.items() if value is not None}
    for key in chosen.keys() & _LISTS:
        items = [chosen[key]] if isinstance(chosen[key], str | int | float) else chosen[key]
        chosen[key] = [str(item) for item in items]
    for key in chosen.keys() & _PER_CHANNEL:
        if not isinstance(chosen[key], abc.Mapping):
            chosen[key] = dict(split_pair(key, pair) for pair in chosen[key])
    return {key: value for key, value in chosen.items() if value not in ([], {})}


def split_pair(setting: str, pair: str) -> tuple[str, str]:
    channel, _, field = pair.partition("=")
    if not channel or not field:
        raise SettingError(f"{flag_name(setting)} takes CHANNEL=FIELD, not {pair!r}")
    return channel, field


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")
