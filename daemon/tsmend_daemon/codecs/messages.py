"""What a codec takes and gives. Importing it loads nothing heavier than numpy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from tsmend.readings import Readings

MAX_MESSAGE_BYTES = 1 << 20
MAX_LINES = 20_000
MAX_NESTING = 64
MAX_SENSOR_CHARS = 1024
MAX_COPIED_BYTES = 16 << 10
"""A longer message lends no fields to fills, of which one gap can bring thousands."""

Headers = Sequence[tuple[str, bytes | None]]


class Record(Protocol):
    """The part of aiokafka's ConsumerRecord that goes on to another topic."""

    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class Message(msgspec.Struct, gc=False):
    """A record of our own making. Its offset is that of the input record that brought it about."""

    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Cause(StrEnum):
    """Why a record was rejected."""

    SYNTAX = "syntax"
    SENSOR = "sensor"
    TIME = "time"
    SIZE = "size"
    NESTING = "nesting"
    SCHEMA = "schema"


class Rejection(NamedTuple):
    position: int
    cause: Cause
    detail: str


class Unreadable(Exception):
    """One record cannot be read. It becomes a Rejection, and never leaves a codec."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


NO_NULL = "{!r} could not be repaired, and its schema allows no null"
NOT_KNOWN = "the schema requires {!r}, which is not known of this sensor"


@dataclass(frozen=True, slots=True)
class Decoded:
    """A batch of one partition. Each record gave readings, was rejected, or is one of the `others`."""

    records: Sequence[Record]
    readings: Readings
    positions: NDArray[np.int64]  # (n,) each reading's record; never falls
    parts: NDArray[np.int64] | None  # (n,) each reading's line, in a format that has several to a record
    rejections: Sequence[Rejection]
    others: int  # records with none of our channels, or no value at all: they pass unchanged
    keyless: int  # readings with no key on a topic of several partitions: they get no fills
    unknown_codes: int  # points whose quality code is outside the scheme: they pass as suspects
    texts: Sequence[bytes]  # (n,) each reading's message, or its line
    names: Sequence[Any]  # (n,) each reading's sensor as its message spelt it
    stamps: Sequence[Any]  # (n,) each reading's time as its message spelt it
    crowded: int = 0  # records with numbers that found no room as channels


@dataclass(frozen=True, slots=True)
class Encoded:
    """What to append to each topic, in order."""

    output: Sequence[Record]  # the input's own record objects, wherever nothing changed
    revised: Sequence[Message]
    rejected: Sequence[Message]
    rejections: Sequence[Rejection]  # one for each of `rejected`: those of decoding, and repairs that fit no schema
    fills: int  # how many of `output` are fill messages
    skipped_fills: int  # fills that lack a value or were not made, since their schema or format had no way to say it


def name_of(cell: Any) -> str | None:
    """7, 7.0 and "7" are one name."""
    if type(cell) is float and math.isfinite(cell):
        return str(int(cell) if cell.is_integer() else cell)
    return str(cell) if type(cell) in (str, int) else None


def name_like(name: str, like: Any) -> str | int:
    """A number, if the example is one and the name reads as one."""
    is_whole = name.isascii() and name.isdigit() and len(name) < 19 and name == str(int(name))
    return int(name) if is_whole and not isinstance(like, str) and name_of(like) else name
