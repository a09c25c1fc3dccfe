"""Finds faults that nobody flagged.

Every point passes a gate that costs a few comparisons. The few that stand out are described like any faulty point,
and scored by a small network. When their run ends, those from which the series did not come back were real.

Verdicts read the short ring and the profile, never the long ring, which holds a week of earlier verdicts.
"""

from tsmend.detect.checks import is_new_regime, returns, stands_out
from tsmend.detect.scorers import score_point
from tsmend.engine.buffers import Scan
from tsmend.features.anchor import read_anchor
from tsmend.features.detector import causal_features
from tsmend.features.live import describe
from tsmend.kernels import NEVER, Record, hot, kernel
from tsmend.series.counters import expects_reset
from tsmend.series.kinds import change, is_held, only_rises
from tsmend.series.profile import OFF
from tsmend.series.scale import is_junk, is_out_of_range, start_afresh
from tsmend.windows.rings import REACH, RING, SUSPECT, TRUSTED, UNSURE, state_at

FOLLOWED = 255
"""A verdict beside the cells' states: the point passes with a mark, and repairs follow it all the same."""


@hot
def judge(scan: Scan, series: Record, value: float) -> int:
    """The live verdict on a good point in the newest slot: TRUSTED, SUSPECT, UNSURE or FOLLOWED."""
    profile, watched = series.profile, scan.rules[series.rule].detect != OFF
    if is_out_of_range(profile.scale, value):
        verdict = _judge_far(scan, series, value)
        return verdict if watched else TRUSTED
    series.far = 0
    if not watched or is_held(profile.kind):
        return TRUSTED
    if only_rises(profile.kind) and value < series.anchor and series.anchor_time != NEVER:
        return TRUSTED if _is_reset(scan, series, value) else SUSPECT
    return SUSPECT if stands_out(series, value) and _is_faulty(scan, series, value) else TRUSTED


@kernel
def _judge_far(scan: Scan, series: Record, value: float) -> int:
    """A value out of range is suspect however slowly it came, and past the generator's reach it is only marked."""
    away = max(series.time - series.anchor_time, series.far * series.long.period)
    anchored = away <= max(scan.config.horizon // 2, RING * series.long.period)
    if is_new_regime(series, value, anchored and not is_held(series.profile.kind)):
        start_afresh(series.profile)
        return TRUSTED
    if (
        anchored
        and is_out_of_range(series.profile.scale, series.anchor)
        and not is_junk(series.profile, value, series.anchor)
    ):
        return FOLLOWED
    return SUSPECT if anchored and series.slot - series.anchor_slot <= REACH else UNSURE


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
    scored, adapter = scan.output.scored[scan.output.counts.scored], series.profile.adapter
    count = causal_features(scan.schema, series.profile, rows.row, series.repeats, scored.features)
    scored.row, scored.adapter, scored.time = series.row, adapter, series.times[series.slot % RING]
    scored.score = score_point(scan.schema, adapter, scored.features[:count], rows.layers)
    scan.output.counts.scored += scan.config.keep_scored
    return bool(scored.score > scan.schema.causal.head.threshold)


@kernel
def look_back(scan: Scan, series: Record) -> None:
    """Says in the scratch space's `real` which suspects of the run that has just ended were no faults."""
    profile, start, end = series.profile, series.anchor_slot, series.slot
    lasted = end - start <= RING and not only_rises(profile.kind) and not returns(series, start, end)
    for slot in range(max(start, end - RING) + 1, end):
        raw = series.values[slot % RING]
        doubted = series.states[slot % RING] == SUSPECT and not is_out_of_range(profile.scale, raw)
        scan.scratch.rows.real[slot % RING] = doubted and (lasted or _fits_ends(series, raw))


@kernel
def _fits_ends(series: Record, raw: float) -> bool:
    """A value was real if the series has stayed near it, or if a counter rose through it."""
    kind, start, end = series.profile.kind, series.anchor, series.values[series.slot % RING]
    if only_rises(kind):
        return bool(start <= raw <= end or raw <= end < start)
    return abs(change(kind, raw, end)) < 0.5 * abs(change(kind, raw, start))
