"""What a series' peers say of a faulty point, corrected by how far they missed before the run."""

import math

from tsmend.features.raw import eased
from tsmend.features.table import Candidate, Evidence, OutlookCandidate
from tsmend.kernels import Floats, Record, clip, kernel
from tsmend.peers.guess import guess_change, guess_level, has_peers, name_peers
from tsmend.peers.reading import read_taps
from tsmend.peers.table import CHANGE_TAPS, LEVEL_TAPS, Peers, matrices_of, unwarp, warp, width_of
from tsmend.readings import DAY
from tsmend.windows.lookup import trusted_at
from tsmend.windows.rings import REACH, Store

_STAGES = (1, 4, 32)  # the lengths from which a run earns more samples of the past
_RECENT, _HOURS = 3, 7  # samples
_DAYS = (0, 11, 47)  # samples at each stage; primes, so that they fall all round the clock
_DAYS_SPAN = 4 * DAY


@kernel
def _miss(peers: Peers, store: Store, series: Record, time: int, guess: Record) -> float:
    """The series less its peers' guess at a past time, or NaN."""
    own, period = peers.table[series.profile.peering], series.profile.rhythm.period
    value = trusted_at(store, series, time, period, False)
    known = value == value and guess_level(peers, own, time, period, guess)
    return float(warp(own, value) - guess.value) if known else math.nan


@kernel
def _look_at_anchor(peers: Peers, store: Store, series: Record, anchor: Record, misses: Record, guess: Record) -> None:
    own, period = peers.table[series.profile.peering], series.profile.rhythm.period
    read_taps(peers, own, anchor.time, period, guess.taps)
    for p in range(own.count):
        now, before = guess.taps[p * LEVEL_TAPS], guess.taps[p * LEVEL_TAPS + 1]
        misses.at_anchor[p] = now if now == now else before
    total = count = 0.0
    misses.anchor = 0.0
    for back in range(_RECENT):
        miss = _miss(peers, store, series, anchor.time - back * period, guess)
        if miss == miss:
            misses.anchor = misses.anchor if count else miss
            total, count = total + miss, count + 1.0
    misses.recent = misses.hours = misses.days = total / max(count, 1.0)
    misses.days_slope = misses.days_centre = misses.hours_scatter = misses.days_scatter = misses.days_count = 0.0


@kernel
def _look_at_hours(peers: Peers, store: Store, series: Record, anchor: Record, misses: Record, guess: Record) -> None:
    total, scatter, count = misses.recent, 0.0, 1.0
    for i in range(_HOURS):
        back = _RECENT + int(REACH * ((i + 1) / _HOURS) ** 2)
        miss = _miss(peers, store, series, anchor.time - back * series.profile.rhythm.period, guess)
        if miss == miss:
            scatter += abs(miss - total / count) / guess.deviation
            total, count = total + miss, count + 1.0
    misses.hours, misses.hours_scatter = total / count, scatter / count


@kernel
def _look_at_days(
    peers: Peers, store: Store, series: Record, anchor: Record, samples: int, misses: Record, guess: Record
) -> None:
    """A line through the misses against the guess, which a few samples keep flat."""
    cell = series.long.cell
    span = min(max(_DAYS_SPAN, 2 * REACH * cell), series.long.span) / cell
    count = sum_x = sum_y = sum_xx = sum_xy = sum_yy = deviation = 0.0
    for i in range(samples):
        y = _miss(peers, store, series, anchor.time - int(span * (i + 1) / samples) * cell, guess)
        if y == y:
            x = guess.value
            count, sum_x, sum_y, deviation = count + 1.0, sum_x + x, sum_y + y, deviation + guess.deviation
            sum_xx, sum_xy, sum_yy = sum_xx + x * x, sum_xy + x * y, sum_yy + y * y
    if count < 3.0:
        misses.days = misses.hours
        return
    misses.days, misses.days_centre, misses.days_count = sum_y / count, sum_x / count, count
    variance = max(sum_yy / count - (sum_y / count) ** 2, 1e-12)
    slope = (sum_xy - sum_x * sum_y / count) / (sum_xx - sum_x * sum_x / count + 30.0 * variance)
    misses.days_slope, misses.days_scatter = clip(slope, -1.0, 1.0), math.sqrt(variance) * count / deviation


@kernel
def look_before(
    peers: Peers, store: Store, series: Record, anchor: Record, length: int, misses: Record, guess: Record
) -> None:
    """Works out as many of the misses as a run of this length earns."""
    while has_peers(peers, series.profile) and misses.stage < len(_STAGES) and length >= _STAGES[misses.stage]:
        if misses.stage == 0:
            _look_at_anchor(peers, store, series, anchor, misses, guess)
        if misses.stage == 1:
            _look_at_hours(peers, store, series, anchor, misses, guess)
        if misses.stage:
            _look_at_days(peers, store, series, anchor, _DAYS[misses.stage], misses, guess)
        misses.stage += 1


@kernel
def _sign(peers: Peers, own: Record, p: int) -> float:
    """Whether the series moves with a peer or against it."""
    return -math.copysign(1.0, matrices_of(peers.precisions, own.start, own.count).changes[width_of(CHANGE_TAPS, p)])


@kernel
def describe_peers(
    peers: Peers,
    series: Record,
    anchor: Record,
    time: int,
    ahead: bool,
    misses: Record,
    guess: Record,
    own_candidates: Floats,
    evidence: Floats,
    candidates: Floats,
    named: Floats,
) -> None:
    """`ahead` says that the peers' next slots have come too. With no peer present, the past days stand in for them."""
    profile, period, base = series.profile, series.profile.rhythm.period, anchor.base[0]
    daily, unit = own_candidates[Candidate.DAILY], profile.scale.unit
    evidence[Evidence.UNEXPLAINED] = evidence[Evidence.CHANGE_UNEXPLAINED] = 1.0
    candidates[OutlookCandidate.BY_LEVELS] = candidates[OutlookCandidate.BY_CHANGES] = daily
    candidates[OutlookCandidate.TO_DAYS] = own_candidates[Candidate.TO_DAILY] - daily
    if not has_peers(peers, profile):
        return
    own = peers.table[profile.peering]
    if not guess_level(peers, own, time, period, guess):
        return
    name_peers(peers, own, guess, named)
    level, present = guess.value, 0.0
    for p in range(own.count):
        present += guess.taps[p * LEVEL_TAPS] == guess.taps[p * LEVEL_TAPS]
    error = 0.5 * (unwarp(own, level + guess.deviation) - unwarp(own, level - guess.deviation))
    evidence[Evidence.HAS_PEERS], evidence[Evidence.PEERS_PRESENT] = 1.0, present / own.count
    evidence[Evidence.UNEXPLAINED], evidence[Evidence.DEPARTURE] = math.sqrt(guess.unexplained), guess.departure
    evidence[Evidence.ERROR_IN_STEPS], evidence[Evidence.ERROR] = error / anchor.step, 8.0 * error / anchor.spread[0]
    evidence[Evidence.HOURS_SCATTER], evidence[Evidence.DAYS_SCATTER] = misses.hours_scatter, misses.days_scatter
    evidence[Evidence.DAYS_COUNT] = misses.days_count / _DAYS[1]

    for p in range(min(own.count, 2)):
        now, before = guess.taps[p * LEVEL_TAPS], guess.taps[p * LEVEL_TAPS + 1]
        moved = ((now if now == now else before) - misses.at_anchor[p]) * _sign(peers, own, p)
        candidates[OutlookCandidate.FIRST_PEER + p] = (unwarp(own, warp(own, base) + moved) - base) / unit
    guess_change(peers, own, misses.at_anchor, guess)
    evidence[Evidence.CHANGE_UNEXPLAINED] = math.sqrt(guess.unexplained)
    candidates[OutlookCandidate.BY_CHANGES] = (unwarp(own, warp(own, base) + guess.value) - base) / unit

    at_anchor, recent = unwarp(own, level + misses.anchor), unwarp(own, level + misses.recent)
    hours, days = unwarp(own, level + misses.hours), unwarp(own, level + misses.days)
    sloped = unwarp(own, level + misses.days + misses.days_slope * (level - misses.days_centre))
    reach = 3.0 * (anchor.step * abs(time - anchor.time) / period + abs(at_anchor - base)) + 1e-9 * unit
    candidates[OutlookCandidate.BY_LEVELS] = (at_anchor - base) / unit
    candidates[OutlookCandidate.TO_RECENT] = (recent - at_anchor) / unit
    candidates[OutlookCandidate.TO_HOURS] = eased(hours - recent, reach) / unit
    candidates[OutlookCandidate.TO_DAYS] = eased(days - hours, reach) / unit
    candidates[OutlookCandidate.TO_SLOPED] = eased(sloped - days, reach) / unit
    candidates[OutlookCandidate.TO_TRAINED] = eased(unwarp(own, level) - days, reach) / unit
    if guess_level(peers, own, time if ahead else time - period, -period if ahead else period, guess):
        candidates[OutlookCandidate.TO_OTHER] = (unwarp(own, guess.value + misses.anchor) - at_anchor) / unit
