"""The engine's points, grouped by the message that will carry them."""

from collections.abc import Iterator
from itertools import repeat, starmap
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tsmend.readings import AS_NUMBER
from tsmend.repairs import Method, Points, Reason

_REASONS = np.array([reason.name.lower() for reason in Reason], object)
_METHODS = np.array([method.name.lower() for method in Method], object)
EXACT = 2.0**53
"""A float holds every whole number below this."""


class Peer(msgspec.Struct, gc=False):
    sensor: str
    channel: str


class Repair(msgspec.Struct, gc=False, omit_defaults=True):
    """One channel's entry in a message's `repair`."""

    raw: Any
    reason: str
    method: str
    low: float | None
    high: float | None
    peers: list[Peer] | None = None  # that it leaned on, the most leaned on first


Point = tuple[int, float | None, int, Repair]
"""A channel, its new value, how its series is spelt, and where the value came from."""


class Change(msgspec.Struct, gc=False):
    reading: int
    sensor: str
    time: int
    points: list[Point]
    label: str | None = None  # the channel of its one point, if the model lacks it


def changes_of(points: Points, singly: bool) -> list[Change]:
    """One change for each (reading, sensor, time), or `singly` for each point."""
    if not len(points):
        return []
    raws, values, lows, highs = _plain(np.stack((points.raw, points.value, points.low, points.high)))
    reasons, methods = _REASONS[points.reason].tolist(), _METHODS[points.method].tolist()
    repairs = map(Repair, raws, reasons, methods, lows, highs, _peers(points), strict=False)
    places = zip(points.reading.tolist(), points.sensor, points.time.tolist(), strict=True)
    spellings = [AS_NUMBER] * len(points) if points.spelling is None else points.spelling.tolist()
    changes: list[Change] = []
    latest = None
    for where, point in zip(places, zip(points.channel.tolist(), values, spellings, repairs, strict=True), strict=True):
        if where == latest and not singly:
            changes[-1].points.append(point)
        else:
            changes.append(Change(*where, [point]))
            latest = where
    if points.label is not None:  # only the long form has labels, and there each change has one point
        for change, label in zip(changes, points.label, strict=True):
            change.label = label
    return changes


def _peers(points: Points) -> Iterator[list[Peer] | None]:
    if points.peers is None:
        return repeat(None)
    named = {own: list(starmap(Peer, own)) or None for own in set(points.peers)}
    return map(named.__getitem__, points.peers)


def _plain(numbers: NDArray[np.float64]) -> list[list[Any]]:
    """As a message spells them: None for what is not finite, and no fraction on a whole number."""
    plain = numbers.astype(object)
    whole = (numbers == np.trunc(numbers)) & (abs(numbers) < EXACT)
    plain[whole] = numbers[whole].astype(np.int64)
    plain[~np.isfinite(numbers)] = None
    rows: list[list[Any]] = plain.tolist()
    return rows
