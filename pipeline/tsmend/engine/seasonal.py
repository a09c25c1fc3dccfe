"""Repairs that need no network: for long runs, new sensors and readings out of order."""

import math

from tsmend.readings import DAY
from tsmend.repairs import Method
from tsmend.windows.kernels import Record, kernel
from tsmend.windows.layout import COUNTER, NEVER, REACH, Frame, Sensor
from tsmend.windows.rings import cell_of, change, recall, recall_smooth, row_of, segment_row, trained_shape, week_bin

_FADE = 12.0  # slots over which a trusted end's departure from the shape fades to the share that lasts


@kernel
def estimate(frame: Frame, sensor: Sensor, point: Record, start_time: int, end_time: int) -> None:
    """Gives a point the sensor's daily and weekly shape, drawn towards `point.start` and `point.end` where they exist.

    With no shape it holds the one end, or joins the two.
    """
    c, period = point.channel, frame.grid.period
    channel, traits = frame.channels[c], sensor.traits[c]
    has_start, has_end = start_time != NEVER, end_time != NEVER
    origin = point.start if has_start else point.end if has_end else traits.centre
    if origin != origin:
        origin = sensor.tracks[c].centre
    since = abs(point.time - start_time) / period if has_start else math.inf
    until = abs(end_time - point.time) / period if has_end else math.inf
    share = since / max(since + until, 1e-9) if has_start and has_end else 0.0 if has_start else 1.0
    rise = change(channel, point.end, origin) if has_end else 0.0
    spread = traits.spread if traits.spread > 0.0 else channel.spread
    shape = math.nan
    if channel.kind != COUNTER and (channel.far_shape or not (has_start or has_end)):
        shape = _shape(frame, sensor, c, point.time, origin)
    if shape == shape:
        point.value, point.method = origin + shape, Method.SEASONAL.value
        for weight, time, value, slots in ((1.0 - share, start_time, 0.0, since), (share, end_time, rise, until)):
            departure = value - _shape(frame, sensor, c, time, origin) if time != NEVER else math.nan
            if departure == departure:
                lasting = max(channel.far_memory, departure**2 / (departure**2 + 4.0 * spread**2))
                point.value += weight * departure * (lasting + (1.0 - lasting) / (1.0 + (slots / _FADE) ** 2))
    elif has_start or has_end:
        point.value = origin + share * rise
        point.method = Method.LINEAR.value if has_start and has_end else Method.HOLD.value
        if channel.kind == COUNTER and not has_end:
            point.value += _rate(frame, sensor, c, origin, start_time) * (point.time - start_time)
            point.method = Method.LINEAR.value
    far = channel.far_width * spread
    if channel.far_shape and shape != shape:
        far = max(far, 2.0 * spread)
    slots = min(since, until)
    reach = slots / REACH if channel.kind == COUNTER and slots < math.inf else min(slots / REACH, 1.0)
    point.width = max(far * max(reach, math.sqrt(reach)), min(2.0 * channel.step, far))


@kernel
def _shape(frame: Frame, sensor: Sensor, c: int, time: int, origin: float) -> float:
    grid, channel = frame.grid, frame.channels[c]
    total = weights = 0.0
    for s in range(grid.segments):
        value = recall_smooth(channel, sensor, c, segment_row(grid, sensor, time, s), origin)
        if value == value and grid.lags[s] >= DAY:
            weight = channel.kinship[week_bin(grid, time), s]
            total, weights = total + weight * value, weights + weight
    return total / weights if weights else trained_shape(grid, channel, sensor.traits[c], time, origin)


@kernel
def _rate(frame: Frame, sensor: Sensor, c: int, value: float, time: int) -> float:
    """A counter's rise per microsecond in the day before `time`, or its usual one."""
    grid, channel = frame.grid, frame.channels[c]
    risen = -recall(channel, sensor, c, row_of(sensor, cell_of(grid, time - DAY)), value)
    return float(risen / DAY if risen >= 0.0 else channel.step / grid.period)
