"""The format of `OUT.series`: one JSON record for each series, under a key that names it.

A reader passes over fields that it does not know, so adding one needs no new version.
"""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from tsmend.errors import InputError
from tsmend_daemon.codecs.messages import Record

VERSION = 1


class Event(msgspec.Struct, gc=False):
    cause: str
    since: datetime
    value: float | None  # the raw one when the event opened
    last_good_value: float | None
    last_good_time: datetime | None


class Profile(msgspec.Struct, gc=False):
    kind: str
    rhythm: str
    period: float | None  # seconds
    step: float | None
    spread: float | None
    decimals: int | None
    low: float | None
    high: float | None


class Shadow(msgspec.Struct, gc=False):
    """Mean absolute errors, in the series' standard deviations."""

    model: str
    points: int
    error: float | None
    hold_error: float | None
    ratio: float | None


class Series(msgspec.Struct, gc=False):
    version: int
    sensor: str
    channel: str
    partition: int  # of the input
    heard: datetime  # its newest reading when the record was made
    health: Literal["healthy", "unhealthy"]
    event: Event | None
    profile: Profile
    shadow: Shadow | None


class _Version(msgspec.Struct):
    version: int


_decode, encode = msgspec.json.Decoder(Series).decode, msgspec.json.Encoder().encode


def key_of(sensor: str, channel: str, partition: int | None) -> bytes:
    """An input partition that has none of its own in the topic names itself, so as not to replace another's records."""
    name = {"sensor": sensor, "channel": channel}
    return encode(name if partition is None else {**name, "partition": partition})


def as_array(series: Iterable[Series]) -> str:
    """JSON with a line for each series. Whatever a terminal would act on is escaped."""
    lines = (
        line if line.isprintable() else json.dumps(json.loads(line)) for line in map(bytes.decode, map(encode, series))
    )
    return "[" + ",\n".join(lines) + "]"


class Latest:
    """What one partition of the topic would hold once compacted."""

    def __init__(self) -> None:
        self.unreadable = 0
        self._values: dict[bytes | None, bytes | None] = {}

    def add(self, records: Iterable[Record]) -> None:
        self._values.update((record.key, record.value) for record in records)

    def series(self, *, strict: bool) -> list[Series]:
        """Counts the records that are not ours. One of a later version is an error if `strict`."""
        found = []
        for value in filter(None, self._values.values()):
            try:
                if (version := msgspec.json.decode(value, type=_Version).version) == VERSION:
                    found.append(_decode(value))
                elif strict and version > VERSION:
                    raise InputError(f"a series' record has format {version}; this tsmend reads up to {VERSION}")
                else:
                    self.unreadable += 1
            except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
                self.unreadable += 1
        return found
