"""Records and results written out by hand, for testing a codec apart from the engine."""

import json
from typing import NamedTuple

import numpy as np

from tsmend.readings import AS_NUMBER, SECOND, Mark
from tsmend.repairs import Cause, Method, Points, Reason, Result, Shadow
from tsmend.tables.mapping import Mapping
from tsmend_daemon.codecs.codec import Codec
from tsmend_daemon.codecs.messages import Message
from tsmend_daemon.codecs.options import WireOptions

CHANNELS = ("a", "b", "c")
NOON = "2024-03-01T12:00:00Z"
NOON_US = 1_709_294_400 * SECOND
MINUTE = 60 * SECOND


class Point(NamedTuple):
    reading: int = 0
    sensor: str = "s1"
    time: int = NOON_US
    channel: int = 0
    raw: float = np.nan
    value: float = 1.5
    low: float = 1.25
    high: float = 1.75
    reason: int = Reason.FLAGGED
    method: int = Method.GENERATOR
    spelling: int = AS_NUMBER
    peers: tuple = ()


NOTHING = {"value": np.nan, "low": np.nan, "high": np.nan, "method": Method.NONE}
"""The attributes of a point that could not be repaired."""


def gap(**attributes):
    return Point(**{"time": NOON_US - MINUTE, "reason": Reason.GAP} | attributes)


class PatientCodec(Codec):
    """Waits for the registry unless told otherwise, so that a busy machine fails no test."""

    def decode(self, records, partitions=1, *, wait=True):
        return super().decode(records, partitions, wait=wait)


def codec_for(mapping=None, channels=CHANNELS, **options):
    return PatientCodec(Mapping(**mapping or {}), channels, WireOptions(**options))


def records_of(*values, key=b"k", headers=(), timestamp=NOON_US // 1000):
    values = [json.dumps(value).encode() if isinstance(value, dict) else value for value in values]
    return [Message(100 + position, timestamp, key, value, headers) for position, value in enumerate(values)]


def points_of(points):
    types = (np.int64, None, np.int64, np.int32, float, float, float, float, np.uint8, np.uint8, np.uint8)
    columns = ([point[index] for point in points] for index in range(len(types)))
    arrays = (np.array(column, kind) if kind else column for column, kind in zip(columns, types, strict=True))
    peers = [point.peers for point in points]
    return Points(*arrays, peers=peers if any(peers) else None)


def result_for(decoded, repairs=(), fills=(), revisions=(), suspects=(), notes=()):
    """`suspects` holds (reading, channel), and `notes` holds (reading, note, detail)."""
    count = len(decoded.readings)
    result = Result(
        *map(points_of, (repairs, fills, revisions)),
        suspects=np.zeros(decoded.readings.values.shape, bool),
        notes=np.zeros(count, np.uint8),
        details=np.zeros(count, np.int64),
        shadow=Shadow(np.zeros(0), np.zeros(0)),
        causes=np.zeros(decoded.readings.values.shape, np.uint8),
    )
    for point in suspects:
        result.suspects[point], result.causes[point] = True, Cause.FLAT
    for reading, note, detail in notes:
        result.notes[reading], result.details[reading] = note, detail
    return result


def through(codec, records, **result):
    decoded = codec.decode(records)
    return codec.encode(decoded, result_for(decoded, **result))


def bad_points(decoded, **attributes):
    """A point for each value that is flagged or missing."""
    readings = decoded.readings
    bad = np.argwhere((readings.marks == Mark.FLAGGED) | (readings.marks == Mark.MISSING))
    return [
        Point(row, readings.sensors[row], readings.times[row], channel, readings.values[row, channel], **attributes)
        for row, channel in bad
    ]
