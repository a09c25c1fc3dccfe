"""The one description of a faulty point, for training, live repair, final repair and detection alike.

A row is the point's facts and then its terms. A term is a guess at the change from the anchor, or a part of one,
in the channel's spread; the networks weigh the terms. Whatever is unknown is 0, with a fact that says so.
"""

import math

from tsmend.readings import DAY, WEEK
from tsmend.windows.kernels import Floats, Record, clip, kernel
from tsmend.windows.layout import (
    COUNTER,
    FILLED,
    LEVEL,
    OWN_FACTS,
    OWN_TERMS,
    PARTNER_FACTS,
    PARTNER_TERMS,
    RECENT,
    RING,
    SUSPECT,
    UNFILLED,
    UNSURE,
    Frame,
    Sensor,
)
from tsmend.windows.rings import (
    change,
    has_raw,
    is_trusted,
    is_wild,
    line_at,
    recall_smooth,
    segment_row,
    trained_shape,
    utc_offset,
    week_bin,
)

# Facts. The first four are scales that the networks and the detector read back.
STEP, SPREAD, AGE, HAS_RAW = range(4)
_FIRST_RAW, _STUCK, _DOUBTED, _IS_GAP, LABELLED, _DISTANCE = range(4, 10)
RAW_FACTS = slice(HAS_RAW, _DISTANCE + 1)
_LEVEL, _WINDOW, _SAMPLED, _MISFIT, _DAY_SIN, _DAY_COS, _WEEKEND = range(10, 17)
_HAS_LATEST, _HAS_WEEK, _DAYS, _DAYS_APART, _STILL, _DAYS_MOVE, _AT_LEAST = range(17, 24)
# Terms
RAW, RAW_STEP, RAW_CARRIED, RAW_SCALED, RAW_UNJUMPED, RAW_DOUBTED, RAW_JUMP = range(7)
RAW_SLOPE, _MEAN_4, _MEAN_RECENT, _LAST_STEP, _TREND_4, _TREND, _ONE_STEP = range(7, 14)
_LATEST, _ALIKE, _WEEK, DAILY, _SCALED, _DEPARTED, _DAILY_STEP = range(14, 21)
LEVEL_TERMS = _TO_ALIKE, _TO_DAILY, _TO_PEAK, _TO_MEAN, _TO_LEAST, _ONE_SPREAD = tuple(range(21, 27))

JUMP = 5.0
"""A change of this many recent steps is taken for the edge of a fault."""
LIMIT = 100.0
"""No term is larger, in spreads."""


@kernel
def describe(frame: Frame, sensor: Sensor, found: Record, slot: int, newest: int, blind: bool, row: Floats) -> None:
    """Describes the point in `slot`, seeing nothing after `newest`. `blind` hides its own raw value."""
    grid, c = frame.grid, found.members[0]
    facts, terms = row[: grid.facts], row[grid.facts : grid.facts + grid.terms]
    for i in range(grid.facts + grid.terms):
        row[i] = 0.0
    time = sensor.tracks[c].times[slot % RING]
    _from_raw(frame.channels[c], sensor.tracks[c], found, slot, blind, facts, terms)
    _from_window(frame.channels[c], found, slot - found.slot, facts, terms)
    _from_clock(grid, time, facts)
    _from_segments(frame, sensor, found, time, facts, terms)
    unit = frame.channels[c].spread
    reach = 3.0 * (found.step * (slot - found.slot) / unit + abs(terms[DAILY]))
    for i in range(_TO_ALIKE, OWN_TERMS):
        terms[i] = _within(terms[i], reach)
    for m in range(1, 1 + grid.partners):
        at_fact, at_term = OWN_FACTS + (m - 1) * PARTNER_FACTS, OWN_TERMS + (m - 1) * PARTNER_TERMS
        _from_partner(frame, sensor, found, m, slot, newest, reach, facts[at_fact:], terms[at_term:])
    settle(row, grid.facts + grid.terms)


@kernel
def settle(row: Floats, count: int) -> None:
    for i in range(count):
        row[i] = clip(row[i], -LIMIT, LIMIT) if row[i] == row[i] else 0.0


@kernel
def _within(value: float, reach: float) -> float:
    """A pull towards a distant level, eased to what the signal can travel."""
    return value / math.sqrt(1.0 + (value / reach) ** 2)


@kernel
def _size(channel: Record, level: float) -> float:
    """What a relative change multiplies: the level, as far as training has seen it go."""
    return clip(level, channel.least, channel.most) if channel.kind == LEVEL else 0.0


@kernel
def _growth(channel: Record, base: float, now: float, then: float) -> float:
    """The relative change from `then` to `now`, both changes from `base`. 0 where ratios mean nothing."""
    if channel.kind != LEVEL or channel.least < -0.1 * channel.spread:
        return 0.0
    return clip((now - then) / (abs(base + then) + 0.05 * channel.spread), -1.0, 8.0)


@kernel
def _from_raw(
    channel: Record, track: Record, found: Record, slot: int, blind: bool, facts: Floats, terms: Floats
) -> None:
    """The faulty values. A run with an offset still has the signal's shape, which is what IMR carries on."""
    base, unit = found.base[0], channel.spread
    previous = change(channel, found.raw, base)
    labelled = previous != 0.0
    first, first_slot, previous_slot = previous if labelled else math.nan, found.slot, found.slot
    jumps, step, distance, repeats = previous, 0.0, 0, 0
    for at in range(found.slot + 1, slot + (not blind)):
        if has_raw(track, at):
            raw = change(channel, track.values[at % RING], base)
            step, distance = raw - previous, at - previous_slot
            jumps += step if abs(step) > JUMP * found.step * math.sqrt(distance) else 0.0
            repeats = repeats + 1 if step == 0.0 else 0
            if first != first:
                first, first_slot = raw, at
            if at < slot and SUSPECT <= track.states[at % RING] <= UNSURE:
                terms[RAW_DOUBTED], facts[_DOUBTED] = raw / unit, 1.0
            previous, previous_slot = raw, at
    facts[LABELLED] = labelled
    facts[_IS_GAP] = FILLED <= track.states[slot % RING] <= UNFILLED
    terms[RAW_JUMP] = first / unit
    if previous_slot == slot:
        facts[HAS_RAW], facts[_FIRST_RAW], facts[_DISTANCE] = 1.0, first_slot == slot, distance
        facts[_STUCK] = repeats
        terms[RAW], terms[RAW_STEP], terms[RAW_CARRIED] = previous / unit, step / unit, (previous - first) / unit
        terms[RAW_SCALED] = (previous - first) * clip(base / (base + first), 0.2, 5.0) / unit
        terms[RAW_UNJUMPED] = (previous - jumps) / unit
        slope = (previous - first) / max(slot - first_slot, 1)
        terms[RAW_SLOPE] = _within(slope, 10.0 * found.step) / unit


@kernel
def _from_window(channel: Record, found: Record, age: int, facts: Floats, terms: Floats) -> None:
    unit, window, last = channel.spread, found.window[0], RECENT - 1
    trend = trusted = still = 0.0
    for i in range(RECENT):
        trend += window[i] * (i - last / 2) * 12 / (RECENT * (RECENT**2 - 1))
        trusted += found.trusted[i] / RECENT
        still += (window[i] == 0.0) / RECENT
    facts[STEP], facts[SPREAD], facts[AGE] = found.step / unit, found.spread[0] / unit, age
    facts[_WINDOW], facts[_STILL], facts[_SAMPLED] = trusted, still, found.sampled
    terms[_MEAN_4] = (window[last - 1] + window[last - 2] + window[last - 3]) / 4 / unit
    terms[_MEAN_RECENT], terms[_LAST_STEP] = found.recent_mean[0] / unit, -window[last - 1] / unit
    terms[_TREND_4] = -window[last - 4] / 4 * age / (1 + age / 4) / unit
    terms[_TREND] = trend * age / (1 + age / RECENT) / unit
    terms[_ONE_STEP], terms[_ONE_SPREAD] = found.step / unit, found.spread[0] / unit
    if channel.kind == LEVEL:
        facts[_LEVEL] = clip((found.base[0] - channel.centre) / channel.scale, -5.0, 5.0)
        facts[_AT_LEAST] = clip((found.base[0] - channel.least) / found.spread[0], 0.0, 5.0)
        terms[_TO_LEAST] = (channel.least - found.base[0]) / unit
    if channel.kind != COUNTER:
        terms[_TO_MEAN] = found.mean[0] / unit


@kernel
def day_wave(grid: Record, time: int, shift: int) -> float:
    """The time of day as a smooth wave, made of products alone so that every machine agrees."""
    phase = (time + utc_offset(grid, time) + shift) % DAY * 2.0 / DAY - 1.0
    return -4.0 * phase * (1.0 - abs(phase)) if grid.span >= DAY > grid.period else 0.0


@kernel
def _from_clock(grid: Record, time: int, facts: Floats) -> None:
    facts[_DAY_SIN], facts[_DAY_COS] = day_wave(grid, time, 0), day_wave(grid, time, DAY // 4)
    if grid.span >= DAY > grid.period:
        facts[_WEEKEND] = 2 * DAY <= (time + utc_offset(grid, time)) % WEEK < 4 * DAY  # the epoch was a Thursday


@kernel
def _from_segments(frame: Frame, sensor: Sensor, found: Record, time: int, facts: Floats, terms: Floats) -> None:
    """How the same stretch went on past days. With none in the ring, the model's stored shape stands in."""
    grid, c, base = frame.grid, found.members[0], found.base[0]
    channel, unit = frame.channels[c], frame.channels[c].spread
    days = kins = moved = square = weeks = week = weights = alike = departed = start = step = 0.0
    levels = level = level_weights = level_alike = 0.0
    peak, kinship = -math.inf, channel.kinship[week_bin(grid, time)]
    for s in range(grid.segments - 1, -1, -1):
        row = found.rows[s] = segment_row(grid, sensor, time, s)
        now, kin = recall_smooth(channel, sensor, c, row, base), kinship[s]
        weight = found.weights[s] = kin * found.likeness[s]
        if now == now and channel.kind != COUNTER:
            levels, level, peak = levels + kin, level + kin * now, max(peak, now)
            level_weights, level_alike = level_weights + weight, level_alike + weight * now
        since = change(channel, now, found.at_anchor[s, 0])
        if since != since or (channel.kind == COUNTER and since < 0.0):
            continue
        days, kins, moved, square = days + 1.0, kins + kin, moved + kin * since, square + kin * since * since
        weights, alike, start = weights + weight, alike + weight * since, start + weight * found.at_anchor[s, 0]
        departed += weight * (now + found.departure[s] if found.departure[s] == found.departure[s] else since)
        before = now - recall_smooth(channel, sensor, c, row - 1 if row else len(sensor.long) - 1, base)
        step += kin * before if before == before else 0.0
        terms[_LATEST], facts[_HAS_LATEST] = since / unit, s == 0
        if grid.lags[s] % WEEK == 0:
            weeks, week = weeks + 1.0, week + since
    if levels:
        terms[_TO_DAILY], terms[_TO_ALIKE] = level / levels / unit, level_alike / level_weights / unit
        terms[_TO_PEAK] = peak / unit
    if days:
        terms[DAILY], terms[_ALIKE] = moved / kins / unit, alike / weights / unit
        terms[_DEPARTED], terms[_DAILY_STEP] = departed / weights / unit, step / kins * grid.period / grid.cell / unit
        terms[_SCALED] = (
            _size(channel, base) * _growth(channel, base, (start + alike) / weights, start / weights) / unit
        )
        terms[_WEEK] = week / weeks / unit if weeks else terms[_ALIKE]
        facts[_HAS_WEEK], facts[_DAYS], facts[_MISFIT] = weeks > 0, kins / grid.segments, found.misfit / found.step
        facts[_DAYS_APART] = math.sqrt(max(square / kins - (moved / kins) ** 2, 0.0)) / found.spread[0]
        facts[_DAYS_MOVE] = math.sqrt(square / kins) / found.step
    elif grid.span >= DAY:
        now = trained_shape(grid, channel, sensor.traits[c], time, base)
        since = now - trained_shape(grid, channel, sensor.traits[c], found.time, base)
        terms[_LATEST] = terms[_ALIKE] = terms[_WEEK] = terms[DAILY] = terms[_DEPARTED] = since / unit
        terms[_SCALED] = _size(channel, base) * _growth(channel, base, now, now - since) / unit
        if not levels:
            terms[_TO_DAILY] = terms[_TO_ALIKE] = now / unit
    settle(terms[DAILY:], 1)


@kernel
def _is_doubted(channel: Record, track: Record, slot: int) -> bool:
    """A suspect value may be a real event, which the faulty channel shares. The networks learn when to believe it."""
    return bool(SUSPECT <= track.states[slot % RING] <= UNSURE and not is_wild(channel, track.values[slot % RING]))


@kernel
def _partner_at(channel: Record, track: Record, slot: int, oldest: int, newest: int) -> float:
    if _is_doubted(channel, track, slot):
        return float(track.values[slot % RING])
    return line_at(channel, track, slot, oldest, newest)


@kernel
def _from_partner(
    frame: Frame,
    sensor: Sensor,
    found: Record,
    m: int,
    slot: int,
    newest: int,
    reach: float,
    facts: Floats,
    terms: Floats,
) -> None:
    """How another channel of the sensor has moved, put on this channel's scale."""
    c, base = found.members[m], found.base[m]
    if base != base:
        return
    channel, track, own = frame.channels[c], sensor.tracks[c], frame.channels[found.members[0]]
    oldest = found.slot - RECENT + 1
    now = change(channel, _partner_at(channel, track, slot, oldest, newest), base)
    before = change(channel, _partner_at(channel, track, slot - 1, oldest, newest), base)
    days = daily = levels = level = 0.0
    for s in range(frame.grid.segments):
        then, weight = recall_smooth(channel, sensor, c, found.rows[s], base), found.weights[s]
        since = change(channel, then, found.at_anchor[s, m])
        if then == then:
            levels, level = levels + weight, level + weight * then
        if since == since:
            days, daily = days + weight, daily + weight * since
    ratio, facts[4] = found.spread[0] / found.spread[m] / own.spread, _is_doubted(channel, track, slot)
    present = is_trusted(track, slot) or facts[4] > 0.0
    facts[0], facts[1], facts[2] = present, found.fit[m], found.near_fit[m]
    facts[3] = clip((base + now - channel.centre) / channel.scale, -5.0, 5.0) if channel.kind == LEVEL else 0.0
    terms[0], terms[1], terms[2] = now * ratio, (now - before) * ratio, found.recent_mean[m] * ratio
    mean, own_mean = found.recent_mean[m], found.recent_mean[0]
    terms[3] = (own_mean + found.near_slope[m] * (now - mean)) / own.spread
    terms[7] = (own_mean + _size(own, found.base[0] + own_mean) * _growth(channel, base, now, mean)) / own.spread
    terms[4] = _size(own, found.base[0]) * _growth(channel, base, now, 0.0) / own.spread
    terms[9] = _size(own, found.base[0]) * _growth(channel, base, 0.0, now) / own.spread
    if present:
        terms[5] = (now - daily / days) * ratio if days else 0.0
        terms[8] = _within((now - level / levels) * ratio, reach) if levels and channel.kind != COUNTER else 0.0
        implied = (found.mean[0] + found.slope[m] * (now - found.mean[m])) / own.spread
        terms[6] = _within(implied, reach + abs(now * ratio))
