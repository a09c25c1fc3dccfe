"""A series' scale, kept in step with its trusted values.

A scale from a history stands until the stream is far from it. Without one, the running statistics are the scale.
"""

import math

from tsmend.kernels import Record, clip, hot, kernel, shared
from tsmend.readings import DAY
from tsmend.series.kinds import COUNTER_SLOTS, change, has_level, only_rises
from tsmend.series.profile import BORROWED, NO_SHAPE, OWN

JUNK = 100.0
"""A value this many units from the last trusted one says nothing about the signal."""
USUAL_GATE = 6.0
"""Without a history to set it by, the gate is wide: the scorers were calibrated on other series."""
NO_REPEATS = 128.0
"""As `repeats`: no run of equal values draws the detector's eye."""
LEAST_CODE = 999.0
"""A smaller code is an ordinary value, unless it is out of range."""

_MEMORY, _LONGEST_MEMORY = 1024, 2**18  # points; between them, two days
_LEEWAY = 3.0  # times, by which the stream may differ from a history's scale
_YOUNG = 256  # points, within which a borrowed scale is on trial
_UNSHOWN, _UNSHOWN_PEAKS, _OFTEN_STILL = 1.0, 8.0, 0.3  # a stream has shown less of its range than a history has
_REFRESH = 16  # points
_FOLLOW = _REFRESH / 4096  # the share of the way that the range's limits move at each refresh
_PLAUSIBLE = 8.0  # recent standard deviations, out to which the range widens
_CODES = (99.0, 999.0, 9999.0, 99999.0, 999999.0, 99.9, 999.9, 9999.9, 99.99, 999.99, 6999.0, 7999.0, 8888.0, 255.0)
_WORD_ENDS = (32767.0, 32768.0, 65535.0, 3276.7, 3276.8, 6553.5, 327.67, 327.68, 655.35, 2147483647.0, 2147483648.0)


@kernel
def is_out_of_range(scale: Record, value: float) -> bool:
    return bool(value < scale.far_low or value > scale.far_high)


@shared
def plausible_range(least: float, most: float, centre: float) -> tuple[float, float]:
    """Each end lies beyond the values shown by twice their reach on that side, and by a quarter of their range."""
    margin = 0.25 * (most - least)
    return least - max(2.0 * (centre - least), margin), most + max(2.0 * (most - centre), margin)


@shared
def is_code(value: float) -> bool:
    """Whether a value is one that loggers commonly write for no data."""
    size = abs(value)
    for code in _CODES:
        if abs(size - code) <= 1e-7 * code:
            return True
    for code in _WORD_ENDS:
        if abs(size - code) <= 1e-7 * code:
            return True
    return size == 4294967295.0 or size >= 1e20


@kernel
def is_junk(profile: Record, value: float, trusted: float) -> bool:
    """Whether a faulty value is better not read at all."""
    too_far = not abs(change(profile.kind, value, trusted)) <= JUNK * profile.scale.unit
    return bool(too_far or (is_out_of_range(profile.scale, value) and is_code(value)))


@kernel
def has_scale(profile: Record) -> bool:
    return bool(profile.scale.source != OWN or profile.seen.count > 3)


@kernel
def spread_of(scale: Record) -> float:
    return float(max(scale.spread, 0.1 * scale.unit) if scale.spread else scale.unit)


@kernel
def start_afresh(profile: Record) -> None:
    """Drops a scale that no longer fits. The next trusted values make a new one."""
    scale = profile.scale
    if scale.source == BORROWED:
        profile.habits.rising = max(profile.habits.rising, 0)
        profile.low.base = profile.low.edge = profile.high.base = profile.high.edge = math.nan
    scale.source, scale.far_low, scale.far_high, scale.mean = OWN, -math.inf, math.inf, math.nan
    profile.shape, profile.seen.count = NO_SHAPE, 0


@hot
def try_borrowed(profile: Record, move: float) -> None:
    """Drops the channel's scale if a new series' moves are far larger, or far smaller and more precise."""
    scale, seen = profile.scale, profile.seen
    if scale.source != BORROWED or seen.count > _YOUNG or not abs(move) > 0.0:
        return
    seen.restless = max(seen.restless + (1 if abs(move) > 4.0 * scale.step else -1), 0)
    seen.precise = max(seen.precise + (1 if abs(move) < 0.002 * scale.step else -1), 0)
    if max(seen.restless, seen.precise) >= 8:
        start_afresh(profile)


@hot
def note_trusted(profile: Record, value: float, move: float, slots: int, time: int) -> None:
    """`move` is the change from the trusted value `slots` before, or NaN if there is none."""
    scale, seen = profile.scale, profile.seen
    if not seen.count:
        seen.since, seen.mean, seen.variance, seen.step, seen.bend, seen.pace = time, value, 0.0, 0.0, 0.0, 0.0
        if scale.source == OWN:
            scale.least = scale.most = value
    seen.count = seen.count + 1 if seen.count < 2**30 else _LONGEST_MEMORY + 1
    memory = min(max(2.0 * DAY / profile.rhythm.period, _MEMORY), _LONGEST_MEMORY)
    bound = JUNK * scale.unit if seen.count > _REFRESH or scale.source != OWN else 1e150
    reach = bound if scale.source == OWN or only_rises(profile.kind) else 2.0 * _LEEWAY * scale.unit
    weight, off = 1.0 / min(seen.count, memory), clip(change(profile.kind, value, seen.mean), -reach, reach)
    seen.mean += weight * off
    seen.variance += weight * ((1.0 - weight) * off * off - seen.variance)
    if seen.count > 1 and move == move and not (only_rises(profile.kind) and move < 0.0):
        weight, move = 1.0 / min(seen.count - 1, memory), clip(move, -bound, bound)
        size = abs(move) / (math.sqrt(slots) if slots > 1 else 1.0)
        seen.step += weight * (size - seen.step)
        seen.tame_step += weight * (min(size, 2.0 * _LEEWAY * scale.step) - seen.tame_step)
        seen.bend += weight * (abs(move / slots - seen.pace) - seen.bend)
        seen.still += weight * ((move == 0.0) - seen.still)
        seen.pace = move / slots
    if not abs(move) > bound:
        scale.least, scale.most = min(scale.least, value), max(scale.most, value)
    if seen.count % _REFRESH == 0 or (seen.count < 4 * _REFRESH and scale.source == OWN):
        _refresh(profile, time)


@kernel
def _refresh(profile: Record, time: int) -> None:
    scale, seen = profile.scale, profile.seen
    spread = COUNTER_SLOTS * seen.step if only_rises(profile.kind) else math.sqrt(seen.variance)
    settled = seen.count >= _MEMORY and time - seen.since >= 2 * DAY
    if scale.source == OWN:
        _take_own(profile, spread)
    else:
        _follow(scale, seen, spread, settled)
    scale.wronged *= 1.0 - _FOLLOW
    if math.isfinite(scale.far_high - scale.far_low):
        scale.far_low += _FOLLOW * min(seen.mean - _PLAUSIBLE * spread - scale.far_low, 0.0)
        scale.far_high += _FOLLOW * max(seen.mean + _PLAUSIBLE * spread - scale.far_high, 0.0)
    elif scale.source == OWN and settled and has_level(profile.kind) and scale.most > scale.least:
        low, high = plausible_range(scale.least, scale.most, seen.mean)
        resting = seen.still > _OFTEN_STILL  # as sunshine and rain are, whose first days say little of their peaks
        more = (_UNSHOWN_PEAKS if resting else _UNSHOWN) * (scale.most - scale.least)
        scale.far_low, scale.far_high = low - _UNSHOWN * (scale.most - scale.least), high + more


@kernel
def _take_own(profile: Record, spread: float) -> None:
    """A series that has not moved gets a unit that is tiny beside its value, so that its repairs are that value."""
    scale, seen = profile.scale, profile.seen
    young = 1.0 + 4.0 * _REFRESH / (_REFRESH + seen.count) * (not only_rises(profile.kind))
    scale.unit = scale.width = max(spread, young * seen.step) or 1e-6 * abs(seen.mean) or 1e-6
    scale.spread, scale.centre = 0.0, seen.mean
    scale.step, scale.momentum = max(seen.step, 1e-4 * scale.unit), seen.bend < seen.step
    scale.jitter = max(min(seen.step, seen.bend), 0.01 * scale.step)
    scale.gate, scale.repeats = USUAL_GATE, 3.0 if seen.count >= _YOUNG and seen.still < 0.02 else NO_REPEATS


@kernel
def _gain(usual: float, least: float, most: float, settled: bool) -> float:
    """Grows at once. Shrinks only on days of evidence, since a night or a stop can be still for a long time."""
    return clip(1.0, least / usual / _LEEWAY, _LEEWAY * most / usual if settled and most else math.inf)


@kernel
def _follow(scale: Record, seen: Record, spread: float, settled: bool) -> None:
    before = scale.step_gain
    scale.step_gain = min(_gain(scale.step / before, seen.tame_step, 2.0 * seen.step, settled), 1e30)
    scale.step, scale.jitter = scale.step * scale.step_gain / before, scale.jitter * scale.step_gain / before
    before = scale.unit_gain
    scale.unit_gain = min(_gain(scale.unit / before, spread, 10.0 * spread, settled), 1e30)
    scale.unit, scale.spread = scale.unit * scale.unit_gain / before, scale.spread * scale.unit_gain / before
