"""A series' rhythm, learnt from its latest intervals.

A period is acted on only while those intervals bear it out, so that a silence is not filled on a guess. A reading's
slot is counted from the reading before it, so drift never adds up.
"""

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import NEVER, Record, entry, hot, kernel, shared
from tsmend.readings import DAY, HOUR, LONGEST_PERIOD, MONTH, SECOND
from tsmend.series.profile import CROWDED, INTERVALS, ON_CHANGE, PERIODIC, UNKNOWN

_NEAR = 0.3  # an interval this close to a period, as a share of it, is one slot
_ALIKE = 0.1  # and two intervals this close are the same
_FEWEST = 6  # intervals, before a period is believed on their word alone
_ROUND = (DAY, HOUR, 60 * SECOND, 10 * SECOND, SECOND, SECOND // 10, SECOND // 100, 1000)


@shared
def slots_between(earlier: int, later: int, period: int) -> int:
    """0 for the same slot, 1 for the next; an interval of over 1.5 periods leaves a gap."""
    return (later - earlier + (period - 1) // 2) // period


@entry
def _number(times: NDArray[np.int64], period: int, slots: NDArray[np.int64]) -> None:
    opened = 0
    for i in range(1, len(times)):
        steps = slots_between(times[opened], times[i], period)
        slots[i] = slots[opened] + steps
        if steps:
            opened = i


def slot_numbers(times: NDArray[np.int64], period: int) -> NDArray[np.int64]:
    """The slots of one series' sorted times, from 0."""
    slots = np.zeros(len(times), np.int64)
    _number(np.array(times, np.int64), period, slots)
    return slots


@shared
def roundest(period: float, doubt: float) -> int:
    """The roundest period that a measured one could be. `doubt` is 0 where the intervals were all the same."""
    months = round(period / MONTH)
    if doubt and months and abs(period - months * MONTH) <= 0.02 * period:
        return min(months * MONTH, LONGEST_PERIOD)
    for unit in _ROUND:
        option = round(period / unit) * unit
        if abs(option - period) <= (max(doubt, 0.008) if doubt else 1e-7) * period:
            return min(option, LONGEST_PERIOD)
    return min(max(round(period), 1), LONGEST_PERIOD)


@kernel
def obey(rhythm: Record, rule: Record) -> bool:
    """Takes the rhythm that a rule declares, if it does."""
    if rule.on_change:
        rhythm.mode, rhythm.sure = ON_CHANGE, False
    elif rule.period:
        rhythm.mode, rhythm.sure, rhythm.period = PERIODIC, True, rule.period
    return bool(rule.on_change or rule.period)


@hot
def note_interval(rhythm: Record, time: int, repeated: bool) -> None:
    """Learns from a reading that is not late. One that `repeated` both the time and the value is only a copy."""
    interval = time - rhythm.last
    if rhythm.last == NEVER or interval < 0 or (interval == 0 and repeated and rhythm.mode != CROWDED):
        rhythm.last = max(time, rhythm.last)
        return
    rhythm.last, rhythm.intervals[rhythm.turn] = time, interval
    rhythm.turn, rhythm.held = (rhythm.turn + 1) % INTERVALS, min(rhythm.held + 1, INTERVALS)
    rhythm.repeats = rhythm.repeats << 1 | repeated
    if not (rhythm.sure and rhythm.turn and abs(interval - rhythm.period) <= _NEAR * rhythm.period):
        _review(rhythm)


@kernel
def may_fill(rhythm: Record, slots: int) -> bool:
    """Whether the interval just noted is a gap. Equal long intervals in a row are a slower rhythm, and no gaps."""
    long = not rhythm.held or _back(rhythm, 0) > 1.5 * rhythm.period
    return bool(rhythm.sure and long and (_streak(rhythm) - 1) * (slots - 1) < 4)


@kernel
def _back(rhythm: Record, count: int) -> float:
    return float(rhythm.intervals[(rhythm.turn - 1 - count) % INTERVALS])


@kernel
def _streak(rhythm: Record) -> int:
    """How many intervals in a row are the same as the newest."""
    count, newest = 0, _back(rhythm, 0)
    while count < rhythm.held and abs(_back(rhythm, count) - newest) <= _ALIKE * newest:
        count += 1
    return count


@kernel
def _count_near(rhythm: Record, period: float) -> int:
    count = 0
    for i in range(rhythm.held):
        count += abs(rhythm.intervals[i] - period) <= _NEAR * period
    return count


@kernel
def _commonest(rhythm: Record) -> float:
    """The interval that has the most others near it."""
    best, most = 0.0, 0
    for i in range(rhythm.held):
        interval = float(rhythm.intervals[i])
        count = _count_near(rhythm, interval) if interval and interval != best else 0
        if count > most or (count == most and count and interval < best):
            best, most = interval, count
    return best


@kernel
def _measure(rhythm: Record, guess: float, count: int) -> int:
    """The period that the newest `count` intervals give, from those that are about one `guess` long."""
    total = square = near = 0.0
    for back in range(count):
        off = _back(rhythm, back) / guess - 1.0
        if abs(off) < 0.45:
            total, square, near = total + off, square + off * off, near + 1.0
    mean = total / near
    doubt = 3.0 * max(square / near - mean * mean, 0.0) ** 0.5 / near**0.5
    period = guess * (1.0 + mean)
    for known in (rhythm.trained, rhythm.period * (rhythm.mode == PERIODIC)):
        if abs(known - period) <= max(doubt, 0.03) * period and not (doubt and known > 27 * DAY and known % MONTH):
            return int(known)
    return roundest(period, doubt if doubt > 1e-6 else 0.0)


@kernel
def _count_multiples(rhythm: Record, period: float) -> int:
    count = 0
    for i in range(rhythm.held):
        slots = rhythm.intervals[i] / period
        count += slots > 0.5 and abs(slots - round(slots)) <= 0.15
    return count


@kernel
def _is_regular(rhythm: Record, period: float) -> bool:
    """Whether the intervals show this period. Only a repeated value tells lost readings from reports on change."""
    near, multiples = _count_near(rhythm, period), _count_multiples(rhythm, period)
    if rhythm.mode == ON_CHANGE:
        return bool(rhythm.repeats and near >= 0.75 * INTERVALS)
    lossy = rhythm.repeats and period > 2 * SECOND and near >= 0.4 * rhythm.held and multiples >= 0.9 * rhythm.held
    return bool(rhythm.held >= _FEWEST and (near >= 0.75 * rhythm.held or (lossy and near >= _FEWEST)))


@kernel
def _review(rhythm: Record) -> None:
    ties, common, streak = _count_near(rhythm, 0.0), _commonest(rhythm), _streak(rhythm)
    near, newest = _count_near(rhythm, float(rhythm.period)), _back(rhythm, 0)
    as_trained = rhythm.trained > 0 and abs(newest - rhythm.trained) <= _NEAR * rhythm.trained
    changed = newest > 0 and abs(newest - rhythm.period) > _NEAR * rhythm.period
    if (ties >= 4 and 4 * ties >= rhythm.held) or (rhythm.mode == CROWDED and (ties or rhythm.held < INTERVALS)):
        rhythm.mode, rhythm.sure = CROWDED, False
    elif rhythm.mode == PERIODIC and not near and rhythm.held < _FEWEST and 0 < 2 * newest < rhythm.period:
        rhythm.mode, rhythm.period = UNKNOWN, roundest(newest, 0.0)  # it began faster than its history or its channel
    elif rhythm.mode == PERIODIC and changed and streak >= (2 if as_trained else 4 if newest < rhythm.period else 8):
        rhythm.period = _measure(rhythm, newest, streak)
        rhythm.sure = as_trained
        _keep_newest(rhythm, streak if newest > rhythm.trained > 0 or as_trained else INTERVALS)
    elif common and (rhythm.mode != PERIODIC or not _has_moved_on(rhythm, common)) and _is_regular(rhythm, common):
        same = rhythm.mode == PERIODIC and near and abs(common - rhythm.period) <= _NEAR * rhythm.period
        rhythm.period = _measure(rhythm, float(rhythm.period) if same else common, rhythm.held)
        rhythm.mode, rhythm.sure = PERIODIC, True
    elif rhythm.mode == PERIODIC:
        fitting = max(near, _count_multiples(rhythm, float(rhythm.period)))
        on_grid, trained = fitting >= 0.6 * rhythm.held or rhythm.held < _FEWEST, rhythm.period == rhythm.trained
        rhythm.sure = trained and 10 * near >= rhythm.held and on_grid
        if rhythm.held == INTERVALS and (not near if trained else near < 4 or 2 * fitting < INTERVALS):
            rhythm.mode = UNKNOWN
    else:
        silent_when_still = rhythm.held == INTERVALS and not rhythm.repeats
        rhythm.mode = ON_CHANGE if silent_when_still or rhythm.mode == ON_CHANGE else UNKNOWN
        if common and rhythm.held < _FEWEST and rhythm.mode == UNKNOWN:
            rhythm.period = roundest(common, 0.0)


@kernel
def _has_moved_on(rhythm: Record, period: float) -> bool:
    """Whether the older intervals have a period that the series has just left."""
    left = abs(period - rhythm.period) > _NEAR * rhythm.period
    return bool(left and abs(_back(rhythm, 0) - period) > _NEAR * period)


@kernel
def _keep_newest(rhythm: Record, count: int) -> None:
    """Forgets the intervals of an earlier rhythm, so that the new one is believed sooner."""
    newest = _back(rhythm, 0)
    if count < rhythm.held:
        for i in range(count):
            rhythm.intervals[i] = newest
        rhythm.held = rhythm.turn = count
