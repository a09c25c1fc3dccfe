"""Turns estimates into values that a consumer can accept: finite, in range, and no finer than the sensor's."""

import math

import numpy as np

from tsmend.engine.work import REVISION, SHADOW
from tsmend.repairs import Method, Reason
from tsmend.windows.kernels import Record, Records, clip, entry, kernel
from tsmend.windows.layout import ANGLE, COUNTER, NEVER
from tsmend.windows.rings import change

_PLAUSIBLE = 1.5  # half intervals from its final repair, within which a detected value is given back


@entry
def finish(channels: Records, tracks: Records, points: Records) -> None:
    """Finishes one partition's points, in the order that they were made."""
    for i in range(len(points)):
        point = points[i]
        channel = channels[point.channel]
        if point.method >= Method.REFERENCE.value:
            point.low = point.high = point.value
            continue
        if point.method != Method.NONE.value and not math.isfinite(point.value + point.width):
            point.value, point.width, point.method = point.start, channel.spread, Method.HOLD.value
        if not math.isfinite(point.value):
            point.value = point.low = point.high = math.nan
            point.method = Method.NONE.value
            continue
        floor, ceiling = channel.floor, channel.ceiling
        if channel.kind == COUNTER and point.route != SHADOW:
            floor = max(floor, point.start) if point.start == point.start else floor
            ceiling = min(ceiling, point.end) if point.end >= floor else ceiling
            _keep_rising(tracks[point.row, point.channel], point, points[max(i - 1, 0)], floor, ceiling)
        _bound(channel, point, floor, ceiling)
        detected = point.route == REVISION and point.reason == Reason.DETECTED.value
        if detected and abs(change(channel, point.raw, point.value)) <= _PLAUSIBLE * point.width:
            point.value = point.low = point.high = point.raw
            point.method = Method.RESTORED.value


@kernel
def _keep_rising(track: Record, point: Record, previous: Record, floor: float, ceiling: float) -> None:
    point.value = clip(point.value, floor, ceiling)
    if point.anchor_time == NEVER:
        return
    if point.route != REVISION and point.end != point.end:
        if track.risen_from == point.anchor_time:
            point.value = max(point.value, track.risen)
        track.risen, track.risen_from = point.value, point.anchor_time
    elif (
        (previous.row, previous.channel, previous.anchor_time) == (point.row, point.channel, point.anchor_time)
        and previous.time < point.time
        and previous.end == point.end
    ):
        point.value = max(point.value, previous.value)


@kernel
def _bound(channel: Record, point: Record, floor: float, ceiling: float) -> None:
    """An angle wraps into its turn, and its interval stays around it, so it may reach past the turn's ends."""
    value = point.value
    if channel.kind == ANGLE:
        value = floor + (value - floor) % 360.0
        value = floor if _round(channel, value) >= floor + 360.0 else value
        floor, ceiling, point.width = -math.inf, math.inf, min(point.width, 180.0)
    value = clip(value, floor, ceiling)
    point.value = clip(_round(channel, value), floor, ceiling)
    point.low = clip(_round(channel, value - point.width), floor, ceiling)
    point.high = clip(_round(channel, value + point.width), floor, ceiling)


@kernel
def _round(channel: Record, value: float) -> float:
    if value == 0.0:
        return 0.0
    decimals = min(channel.decimals, channel.digits - 1 - math.floor(math.log10(abs(value))))
    if decimals <= 0:
        return float(np.rint(value)) + 0.0
    scale = 10.0**decimals
    return float(np.rint(value * scale) / scale) + 0.0
