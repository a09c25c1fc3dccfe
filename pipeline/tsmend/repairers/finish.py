"""Turns estimates into values that the series could have sent: finite, in range, and no finer than its own."""

import math

import numpy as np

from tsmend.kernels import NEVER, Record, Records, clip, entry, kernel
from tsmend.repairers.feedback import apply_feedback, learn_feedback
from tsmend.repairers.points import END_SHADOW, LIVE, REVISION, SETTLED, SHADOW
from tsmend.repairs import Method
from tsmend.series.kinds import TURN, is_circular, is_held, only_rises, within_turn


@entry
def finish(series: Records, points: Records) -> None:
    """Finishes one partition's points, in the order that they were made."""
    for i in range(len(points)):
        point = points[i]
        if point.needs == LIVE:
            series[point.row].lane = -1
        if point.method >= Method.REFERENCE.value:
            point.low = point.high = point.value
            continue
        if point.method != Method.NONE.value and not math.isfinite(point.value + point.width):
            point.value, point.width, point.method = point.start, point.unit, Method.HOLD.value
        if not math.isfinite(point.value):
            point.value = point.low = point.high = math.nan
            point.method = Method.NONE.value
        elif is_held(point.kind):
            other = point.end if point.end == point.end else point.value
            point.low, point.high = min(point.value, other), max(point.value, other)
        else:
            if point.needs != SETTLED:
                apply_feedback(series[point.row].calibration, point)
            if only_rises(point.kind) and point.route < SHADOW:
                _keep_rising(series[point.row], point, points[max(i - 1, 0)])
            unrounded = point.value
            _bound(point)
            if point.route == END_SHADOW and point.needs == LIVE:
                learn_feedback(series[point.row].calibration, point, unrounded)


@kernel
def _keep_rising(series: Record, point: Record, previous: Record) -> None:
    point.floor = max(point.floor, point.start) if point.start == point.start else point.floor
    point.ceiling = min(point.ceiling, point.end) if point.end >= point.floor else point.ceiling
    point.value = clip(point.value, point.floor, point.ceiling)
    if point.anchor_time == NEVER:
        return
    if point.route != REVISION and point.end != point.end:
        if series.risen_from == point.anchor_time:
            point.value = max(point.value, series.risen)
        series.risen, series.risen_from = point.value, point.anchor_time
        if point.value >= point.wrap > point.start:
            point.value, point.floor = point.value % point.wrap, 0.0
    elif (previous.row, previous.anchor_time, previous.end) == (point.row, point.anchor_time, point.end):
        point.value = max(point.value, previous.value) if previous.time < point.time else point.value


@kernel
def _bound(point: Record) -> None:
    """An angle wraps into its turn, and its interval stays around it, so it may reach past the turn's ends."""
    value, floor, ceiling = point.value, point.floor, point.ceiling
    if is_circular(point.kind):
        value = within_turn(value, floor)
        value = floor if _on_grid(point, value) >= floor + TURN else value
        floor, ceiling, point.width = -math.inf, math.inf, min(point.width, TURN / 2)
    value = clip(value, floor, ceiling)
    rests = abs(value - point.rest) <= point.rest_reach * max(point.width, 1e-9 * point.unit)
    point.value = clip(point.rest if rests else _on_grid(point, value), floor, ceiling)
    point.low = min(clip(_round(point, value - point.width), floor, ceiling), point.value)
    point.high = max(clip(_round(point, value + point.width), floor, ceiling), point.value)


@kernel
def _on_grid(point: Record, value: float) -> float:
    if point.grid and point.start == point.start:
        value = point.start + np.rint((value - point.start) / point.grid) * point.grid
    return _round(point, value)


@kernel
def _round(point: Record, value: float) -> float:
    if value == 0.0:
        return 0.0
    decimals = min(point.decimals, point.digits - 1 - math.floor(math.log10(abs(value))))
    if decimals <= 0:
        return float(np.rint(value)) + 0.0
    scale = 10.0**decimals
    return float(np.rint(value * scale) / scale) + 0.0
