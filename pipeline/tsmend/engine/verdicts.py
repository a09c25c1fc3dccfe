"""The live verdict on a point that nobody flagged: the plain checks first, then the causal scorer.

Every point passes a gate that costs a few comparisons. The few that stand out are described like any faulty point, and
scored by a small network. detect/table.py says what each verdict means, and how it can change.
"""

from tsmend.detect.checks import end_excursion, failed_sibling, is_coded, is_edge, is_new_regime, stands_out
from tsmend.detect.hindsight import is_surge
from tsmend.detect.scorers import score_point
from tsmend.detect.table import (
    ASTRAY,
    BEYOND,
    CODED,
    EDGE,
    FAR,
    FOLLOWED,
    FROZEN,
    GOOD,
    JUMPED,
    NOISY,
    PINNED,
    SHIFTED,
    STILL,
    STOPPED,
    STUCK,
    SURGE,
    verdict_at,
)
from tsmend.engine.buffers import Scan
from tsmend.features.anchor import read_anchor
from tsmend.features.detector import causal_features
from tsmend.features.live import describe
from tsmend.kernels import NEVER, Record, hot, kernel
from tsmend.peers.guess import are_good
from tsmend.peers.table import Peers, warp
from tsmend.series.counters import expects_reset
from tsmend.series.kinds import change, is_held, only_rises
from tsmend.series.profile import OFF, PERIODIC
from tsmend.series.scale import is_junk, is_out_of_range, start_afresh
from tsmend.series.stretches import FEWEST_MOVES, is_flat
from tsmend.windows.rings import REACH, RING, SUSPECT, TRUSTED, state_at

_SHARED = 4.0  # times further from the peers' guess, that the anchor must be than the value
_ASTRAY, _AGREED = 4.0, 0.3  # standard deviations of their guess, and the share of that which the anchor may have had


@hot
def judge(scan: Scan, series: Record, value: float) -> int:
    """Of a good point in the newest slot."""
    profile, watched = series.profile, scan.rules[series.rule].detect != OFF
    if is_out_of_range(profile.scale, value):
        verdict = _judge_far(scan, series, value)
        return verdict if watched else GOOD
    if series.far:
        end_excursion(series, value)
    if not watched:
        return GOOD
    if not abs(value - series.anchor) <= profile.scale.unit and is_coded(series, value):
        return CODED
    if is_held(profile.kind):
        return GOOD
    if only_rises(profile.kind) and value < series.anchor and series.anchor_time != NEVER:
        return GOOD if _is_reset(scan, series, value) else JUMPED
    flat = _judge_repeat(scan, series, value) if profile.stretch.repeats else GOOD
    if flat != GOOD and flat != STILL:
        return flat
    after_failure = series.failed_slot > max(series.anchor_slot, series.slot - REACH)
    if after_failure and is_edge(series, value, series.slot - series.anchor_slot):
        return SURGE if is_surge(profile, value, series.anchor) else EDGE
    if stands_out(series, value, scan.schema.layout.untrained) and _is_faulty(scan, series, value):
        return _name_doubt(series, value)
    return ASTRAY if series.open and flat == GOOD and _stays_astray(scan, series, value) else flat


@kernel
def _judge_repeat(scan: Scan, series: Record, value: float) -> int:
    """A series that has not moved since a sibling failed need not wait for its own limit."""
    profile, stretch = series.profile, series.profile.stretch
    if stretch.resting or stretch.moves < FEWEST_MOVES or profile.rhythm.mode != PERIODIC or only_rises(profile.kind):
        return GOOD
    if is_flat(stretch):
        return FROZEN if value else STOPPED if series.slot - series.anchor_slot <= REACH else STILL
    return STILL if 0 < failed_sibling(scan.store, series, scan.schema.layout.siblings) <= series.repeats + 1 else GOOD


@kernel
def _judge_far(scan: Scan, series: Record, value: float) -> int:
    """A value out of range is suspect however slowly it came. A live one is replaced for REACH slots at most."""
    profile, alone = series.profile, not failed_sibling(scan.store, series, scan.schema.layout.siblings)
    away = max(series.time - series.anchor_time, series.far * series.long.period)
    anchored, coded = away <= max(scan.config.horizon // 2, RING * series.long.period), is_coded(series, value)
    if is_new_regime(series, value, anchored and not is_held(profile.kind), alone) and not coded:
        start_afresh(profile)
        return GOOD
    if coded:
        return CODED
    if value and is_flat(profile.stretch) and not is_held(profile.kind):
        return PINNED
    if anchored and is_out_of_range(profile.scale, series.anchor) and not is_junk(profile, value, series.anchor):
        return FOLLOWED
    if not anchored or series.slot - series.anchor_slot > REACH:
        return BEYOND
    return SURGE if is_surge(profile, value, series.anchor) and not is_junk(profile, value, series.anchor) else FAR


@kernel
def _name_doubt(series: Record, value: float) -> int:
    profile, before = series.profile, series.values[(series.slot - 1) % RING]
    if value == series.anchor:
        return STUCK
    if is_surge(profile, value, series.anchor):
        return SURGE
    if state_at(series, series.slot - 1) != SUSPECT:
        return JUMPED
    near = abs(change(profile.kind, value, before)) < 0.5 * abs(change(profile.kind, value, series.anchor))
    return SHIFTED if near else NOISY


@kernel
def _is_reset(scan: Scan, series: Record, value: float) -> bool:
    """A counter's fall is a reset if it comes where its resets do, or once the counter has risen from there."""
    slot = series.slot - 1
    while slot > max(series.anchor_slot, series.slot - RING) and state_at(series, slot) != SUSPECT:
        slot -= 1
    if state_at(series, slot) == SUSPECT and series.values[slot % RING] < value:
        return True
    zone = scan.schema.layout.zone
    lasted = series.slot - series.anchor_slot > REACH
    return lasted or expects_reset(zone, series.profile, series.anchor, value, series.anchor_time, series.time)


@kernel
def _is_faulty(scan: Scan, series: Record, value: float) -> bool:
    rows = scan.scratch.rows
    if is_junk(series.profile, value, series.anchor):
        return True
    series.states[series.slot % RING] = SUSPECT
    read_anchor(scan.schema, scan.store, series, series.anchor_slot, False, rows.anchor)
    describe(scan.schema, scan.store, rows.anchor, series.slot, False, rows.row)
    series.states[series.slot % RING] = TRUSTED
    scored, adapter = scan.output.scored[scan.output.counts.scored], series.profile.adapter
    count = causal_features(scan.schema, series.profile, rows.row, series.repeats, scored.features)
    scored.row, scored.adapter, scored.time = series.row, adapter, series.times[series.slot % RING]
    scored.score = score_point(scan.schema, adapter, scored.features[:count], rows.layers)
    scan.output.counts.scored += scan.config.keep_scored
    return bool(scored.score > scan.schema.causal.head.threshold and not _is_shared(scan, series, value))


@kernel
def _stays_astray(scan: Scan, series: Record, value: float) -> bool:
    """A doubted level is not believed while good peers speak against it, as they did not against the anchor."""
    before, guess = verdict_at(series, series.good_slot), scan.scratch.rows.outlook.guess
    if not ((before < SURGE or before == ASTRAY) and are_good(scan.peers, series, series.time, guess)):
        return False
    own = scan.peers.table[series.profile.peering]
    miss, move = warp(own, value) - guess.value, warp(own, value) - warp(own, series.values[series.good_slot % RING])
    if abs(miss) <= max(_ASTRAY * guess.deviation, abs(move)):
        return False
    if before == ASTRAY:
        return True
    known = series.anchor_time != NEVER and are_good(scan.peers, series, series.anchor_time, guess)
    return bool(known and abs(warp(own, series.anchor) - guess.value) < _AGREED * abs(miss))


@kernel
def _is_shared(scan: Scan, series: Record, value: float) -> bool:
    """A jump is real if good peers have made it too."""
    held, guess = scan.peers, scan.scratch.rows.outlook.guess
    peers = Peers(held.table, held.precisions, held.addresses, held.store, held.own_sensor, True)
    if not are_good(peers, series, series.time, guess):
        return False
    own = peers.table[series.profile.peering]
    miss = max(abs(warp(own, value) - guess.value), guess.deviation)
    return bool(abs(warp(own, series.anchor) - guess.value) > _SHARED * miss)
