"""The one description of a faulty point, for training, live repair, final repair and detection alike.

features/table.py names the row's parts. The series is described as it stands, so a row sees only what has arrived.
"""

import math

from tsmend.features.anchor import sibling_place
from tsmend.features.raw import describe_raw, eased, is_doubted
from tsmend.features.table import (
    FIRST_PULL,
    OWN_CANDIDATES,
    Candidate,
    Context,
    SiblingCandidate,
    SiblingContext,
    candidate_width,
    context_width,
)
from tsmend.kernels import Floats, Record, clip, kernel
from tsmend.readings import DAY, WEEK
from tsmend.schema import Schema, trained_shape, week_bin
from tsmend.series.calendar import local
from tsmend.series.kinds import can_grow, change, has_level, only_rises, scaled_level
from tsmend.series.profile import OWN
from tsmend.series.scale import JUNK
from tsmend.windows.long_ring import past_place, place_before, recall_smooth, segment_cell
from tsmend.windows.rings import (
    RECENT,
    RING,
    Store,
    is_trusted,
    line_at,
)

_OWN_LEVEL = 8.0  # units


@kernel
def describe(schema: Schema, store: Store, anchor: Record, slot: int, blind: bool, row: Floats) -> None:
    """Describes the point in `slot` of the anchor's series. `blind` hides its own raw value."""
    layout, series = schema.layout, store.series[anchor.rows[0]]
    width = layout.context + layout.candidates
    context, candidates = row[: layout.context], row[layout.context : width]
    for i in range(width):
        row[i] = 0.0
    time = series.times[slot % RING]
    describe_raw(series, anchor, slot, blind, context, candidates)
    _from_window(series.profile, anchor, slot - anchor.slot, context, candidates)
    _from_clock(layout, series, time, context)
    _from_segments(schema, store, series, anchor, time, context, candidates)
    reach = 3.0 * (anchor.step * (slot - anchor.slot) / series.profile.scale.unit + abs(candidates[Candidate.DAILY]))
    for i in range(FIRST_PULL, OWN_CANDIDATES):
        candidates[i] = eased(candidates[i], reach)
    for m in range(1, 1 + layout.siblings):
        if anchor.base[m] == anchor.base[m]:
            _from_sibling(
                store, anchor, m, slot, reach, context[context_width(m - 1) :], candidates[candidate_width(m - 1) :]
            )
    settle(row, width)


@kernel
def _settled(value: float) -> float:
    return clip(value, -JUNK, JUNK) if value == value else 0.0


@kernel
def settle(row: Floats, count: int) -> None:
    for i in range(count):
        row[i] = _settled(row[i])


@kernel
def _size(profile: Record, level: float) -> float:
    """What a relative change multiplies: the level, as far as the series has been seen to go."""
    return clip(level, profile.scale.least, profile.scale.most) if has_level(profile.kind) else 0.0


@kernel
def _size_for_siblings(profile: Record, level: float) -> float:
    """The networks have not learnt what a sibling's growth means for a level that is far from any that they saw."""
    bound = _OWN_LEVEL * profile.scale.unit if profile.scale.source == OWN else math.inf
    return clip(_size(profile, level), -bound, bound)


@kernel
def _growth(profile: Record, base: float, now: float, then: float) -> float:
    """The relative change from `then` to `now`, both changes from `base`. 0 where ratios mean nothing."""
    if not can_grow(profile):
        return 0.0
    return clip((now - then) / (abs(base + then) + 0.05 * profile.scale.unit), -1.0, 8.0)


@kernel
def _from_window(profile: Record, anchor: Record, age: int, context: Floats, candidates: Floats) -> None:
    unit, window, last = profile.scale.unit, anchor.window[0], RECENT - 1
    trend = trusted = still = 0.0
    for i in range(RECENT):
        trend += window[i] * (i - last / 2) * 12 / (RECENT * (RECENT**2 - 1))
        trusted += anchor.trusted[i] / RECENT
        still += (window[i] == 0.0) / RECENT
    context[Context.STEP] = candidates[Candidate.ONE_STEP] = anchor.step / unit
    context[Context.SPREAD] = candidates[Candidate.ONE_SPREAD] = anchor.spread[0] / unit
    context[Context.AGE], context[Context.DAYS_SAMPLED] = age, anchor.sampled
    context[Context.WINDOW_TRUSTED], context[Context.WINDOW_STILL] = trusted, still
    context[Context.LEVEL] = clip(scaled_level(profile, anchor.base[0]), -5.0, 5.0)
    candidates[Candidate.MEAN_OF_4] = (window[last - 1] + window[last - 2] + window[last - 3]) / 4 / unit
    candidates[Candidate.WINDOW_MEAN] = anchor.recent_mean[0] / unit
    candidates[Candidate.LAST_STEP] = -window[last - 1] / unit
    candidates[Candidate.TREND_OF_4] = -window[last - 4] / 4 * age / (1 + age / 4) / unit
    candidates[Candidate.WINDOW_TREND] = trend * age / (1 + age / RECENT) / unit
    if has_level(profile.kind):
        context[Context.ABOVE_LEAST] = clip((anchor.base[0] - profile.scale.least) / anchor.spread[0], 0.0, 5.0)
        candidates[Candidate.TO_LEAST] = (profile.scale.least - anchor.base[0]) / unit
    if not only_rises(profile.kind):
        candidates[Candidate.TO_MEAN] = anchor.mean[0] / unit


@kernel
def _has_days(series: Record) -> bool:
    return bool(series.long.span >= DAY > series.long.period)


@kernel
def day_wave(layout: Record, series: Record, time: int, shift: int) -> float:
    """The time of day as a smooth wave, made of products alone so that every machine agrees."""
    phase = (local(layout.zone, time) + shift) % DAY * 2.0 / DAY - 1.0
    return -4.0 * phase * (1.0 - abs(phase)) if _has_days(series) else 0.0


@kernel
def _from_clock(layout: Record, series: Record, time: int, context: Floats) -> None:
    context[Context.DAY_SIN] = day_wave(layout, series, time, 0)
    context[Context.DAY_COS] = day_wave(layout, series, time, DAY // 4)
    if _has_days(series):
        context[Context.IS_WEEKEND] = 2 * DAY <= local(layout.zone, time) % WEEK < 4 * DAY  # the epoch was a Thursday


@kernel
def _from_segments(
    schema: Schema, store: Store, series: Record, anchor: Record, time: int, context: Floats, candidates: Floats
) -> None:
    """How the same stretch went on past days. With none in the ring, the model's stored shape stands in."""
    layout, profile, base = schema.layout, series.profile, anchor.base[0]
    kind, unit = profile.kind, profile.scale.unit
    days = trust = moved = square = weeks = week = weights = alike = departed = start = step = 0.0
    levels = level = level_weights = level_alike = 0.0
    peak, lag_weights = -math.inf, schema.adapters[profile.adapter].lag_weights[week_bin(local(layout.zone, time))]
    for s in range(anchor.end_segment - 1, anchor.first_segment - 1, -1):
        anchor.cells[s] = segment_cell(layout, series, time, s)
        place = anchor.places[s] = past_place(store, series, anchor.cells[s])
        now, lag = recall_smooth(store, series, place, base), lag_weights[s]
        weight = anchor.weights[s] = lag * anchor.likeness[s]
        if now == now and not only_rises(kind):
            levels, level, peak = levels + lag, level + lag * now, max(peak, now)
            level_weights, level_alike = level_weights + weight, level_alike + weight * now
        since = change(kind, now, anchor.at_anchor[s, 0])
        if since != since or (only_rises(kind) and since < 0.0):
            continue
        days, trust, moved, square = days + 1.0, trust + lag, moved + lag * since, square + lag * since * since
        weights, alike, start = weights + weight, alike + weight * since, start + weight * anchor.at_anchor[s, 0]
        departed += weight * (now + anchor.departure[s] if anchor.departure[s] == anchor.departure[s] else since)
        before = now - recall_smooth(store, series, place_before(store, place, 1), base)
        step += lag * before if before == before else 0.0
        candidates[Candidate.LATEST_DAY], context[Context.HAS_LATEST] = since / unit, s == anchor.first_segment
        if layout.lags[s] % WEEK == 0:
            weeks, week = weeks + 1.0, week + since
    if levels:
        candidates[Candidate.TO_DAILY], candidates[Candidate.TO_PEAK] = level / levels / unit, peak / unit
        candidates[Candidate.TO_ALIKE] = level_alike / level_weights / unit
    if days:
        growth = _growth(profile, base, (start + alike) / weights, start / weights)
        candidates[Candidate.DAILY], candidates[Candidate.ALIKE_DAYS] = moved / trust / unit, alike / weights / unit
        candidates[Candidate.DAILY_DEPARTED] = departed / weights / unit
        candidates[Candidate.DAILY_STEP] = step / trust * series.long.period / series.long.cell / unit
        candidates[Candidate.DAILY_SCALED] = _size(profile, base) * growth / unit
        candidates[Candidate.LAST_WEEK] = week / weeks / unit if weeks else candidates[Candidate.ALIKE_DAYS]
        context[Context.HAS_WEEK], context[Context.DAYS_MISFIT] = weeks > 0, anchor.misfit / anchor.step
        context[Context.DAYS_WEIGHT] = trust / (anchor.end_segment - anchor.first_segment)
        context[Context.DAYS_APART] = math.sqrt(max(square / trust - (moved / trust) ** 2, 0.0)) / anchor.spread[0]
        context[Context.DAYS_MOVE] = math.sqrt(square / trust) / anchor.step
    elif series.long.span >= DAY:
        now = trained_shape(schema, profile, time, base)
        since = now - trained_shape(schema, profile, anchor.time, base)
        candidates[Candidate.LATEST_DAY] = candidates[Candidate.ALIKE_DAYS] = since / unit
        candidates[Candidate.LAST_WEEK] = candidates[Candidate.DAILY] = since / unit
        candidates[Candidate.DAILY_DEPARTED] = since / unit
        candidates[Candidate.DAILY_SCALED] = _size(profile, base) * _growth(profile, base, now, now - since) / unit
        if not levels:
            candidates[Candidate.TO_DAILY] = candidates[Candidate.TO_ALIKE] = now / unit
    candidates[Candidate.DAILY] = _settled(candidates[Candidate.DAILY])


@kernel
def _sibling_at(sibling: Record, slot: int, oldest: int, base: float) -> float:
    value = sibling.values[slot % RING] if is_doubted(sibling, slot, base) else line_at(sibling, slot, oldest)
    return change(sibling.profile.kind, value, base)


@kernel
def _from_sibling(
    store: Store, anchor: Record, m: int, own_slot: int, reach: float, context: Floats, candidates: Floats
) -> None:
    """How a sibling has moved, put on this series' scale."""
    sibling, own, base = store.series[anchor.rows[m]], store.series[anchor.rows[0]].profile, anchor.base[m]
    profile, unit, slot = sibling.profile, own.scale.unit, own_slot + anchor.offsets[m]
    oldest = anchor.slot + anchor.offsets[m] - RECENT + 1
    now, before = _sibling_at(sibling, slot, oldest, base), _sibling_at(sibling, slot - 1, oldest, base)
    days = daily = levels = level = 0.0
    for s in range(anchor.first_segment, anchor.end_segment):
        then = recall_smooth(store, sibling, sibling_place(store, anchor, m, anchor.cells[s], anchor.places[s]), base)
        since, weight = change(profile.kind, then, anchor.at_anchor[s, m]), anchor.weights[s]
        if then == then:
            levels, level = levels + weight, level + weight * then
        if since == since:
            days, daily = days + weight, daily + weight * since
    ratio, doubted = anchor.spread[0] / anchor.spread[m] / unit, is_doubted(sibling, slot, base)
    present = doubted or is_trusted(sibling, slot)
    mean, own_mean, size = anchor.recent_mean[m], anchor.recent_mean[0], _size_for_siblings(own, anchor.base[0])
    context[SiblingContext.IS_PRESENT], context[SiblingContext.IS_SUSPECT] = present, doubted
    context[SiblingContext.FIT], context[SiblingContext.RECENT_FIT] = anchor.fit[m], anchor.near_fit[m]
    context[SiblingContext.LEVEL] = clip(scaled_level(profile, base + now), -5.0, 5.0)
    candidates[SiblingCandidate.CHANGE], candidates[SiblingCandidate.STEP] = now * ratio, (now - before) * ratio
    candidates[SiblingCandidate.WINDOW_MEAN] = mean * ratio
    candidates[SiblingCandidate.RECENT_REGRESSION] = (own_mean + anchor.near_slope[m] * (now - mean)) / unit
    grown = _size_for_siblings(own, anchor.base[0] + own_mean) * _growth(profile, base, now, mean)
    candidates[SiblingCandidate.GROWTH_FROM_MEAN] = (own_mean + grown) / unit
    candidates[SiblingCandidate.GROWTH] = size * _growth(profile, base, now, 0.0) / unit
    candidates[SiblingCandidate.INVERSE_GROWTH] = size * _growth(profile, base, 0.0, now) / unit
    if present:
        candidates[SiblingCandidate.OFF_DAILY_CHANGE] = (now - daily / days) * ratio if days else 0.0
        if levels and not only_rises(profile.kind):
            candidates[SiblingCandidate.OFF_DAILY_LEVEL] = eased((now - level / levels) * ratio, reach)
        implied = (anchor.mean[0] + anchor.slope[m] * (now - anchor.mean[m])) / unit
        candidates[SiblingCandidate.REGRESSION] = eased(implied, reach + abs(now * ratio))
