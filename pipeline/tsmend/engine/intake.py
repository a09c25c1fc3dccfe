"""Takes a point into its series' newest slot.

A reading's points are all written, then all judged, then all acted on, so that each sees the rest of its reading.
"""

import math

import numpy as np

from tsmend.detect.checks import suspects_agree
from tsmend.detect.table import (
    ASTRAY,
    BEYOND,
    CAUSE,
    FAR,
    GOOD,
    IF_LASTING,
    PINNED,
    STATE,
    SURGE,
    TABLE,
    UNCERTAIN,
    give,
    verdict_at,
)
from tsmend.engine.buffers import Scan, add_point, set_exact
from tsmend.engine.closing import close
from tsmend.engine.revoking import is_replaced, note_failure, revoke, revoke_all
from tsmend.engine.runs import repair_live, suits_networks
from tsmend.engine.verdicts import judge
from tsmend.features.outlook import start_memory
from tsmend.features.raw import JUMP
from tsmend.features.study import study
from tsmend.kernels import NEVER, Record, hot, kernel
from tsmend.peers.reading import announce
from tsmend.readings import Mark
from tsmend.repairers.points import END_SHADOW, FILL, REPAIR, SHADOW
from tsmend.repairs import Cause, Method, Reason
from tsmend.series.learning import learn_good, learn_trusted
from tsmend.series.limits import note_limits
from tsmend.series.profile import LEARNT_CODES, OFF, PASS, TRAINED
from tsmend.series.scale import is_out_of_range
from tsmend.windows.long_ring import remember
from tsmend.windows.rings import (
    DROPPED,
    EMPTY,
    FILLED,
    FLAGGED,
    KNOWN,
    MISSING,
    REACH,
    RING,
    SUSPECT,
    TRUSTED,
    UNFILLED,
    UNSURE,
    state_at,
    tick_of,
    write,
)

_SHADOW_STRIDE = 7919  # a prime, so that the series take turns
_SINGLES = 4


@hot
def is_out_of_bounds(rule: Record, value: float) -> bool:
    return bool(value < rule.lowest or value > rule.highest)


@hot
def _breaks(rule: Record, series: Record, value: float) -> bool:
    broken = is_out_of_bounds(rule, value)
    for i in range(rule.code_count):
        broken |= value == rule.codes[i]
    for i in range(LEARNT_CODES):
        broken |= np.float32(value) == series.profile.scale.codes[i]
    return bool(broken)


@hot
def apply_rule(scan: Scan, series: Record, incoming: Record) -> None:
    """Flags a value that breaks the series' rule, drops such a reference, and gives the point its state."""
    rule = scan.rules[series.rule]
    if rule.kind == PASS or (incoming.truth == incoming.truth and _breaks(rule, series, incoming.truth)):
        incoming.truth = math.nan
    if rule.kind == PASS or (rule.keep_nulls and math.isnan(incoming.value)):
        incoming.mark = Mark.ABSENT.value
    elif incoming.mark != Mark.ABSENT.value and _breaks(rule, series, incoming.value):
        incoming.mark = Mark.FLAGGED.value
    incoming.state = state_of(scan, series, incoming)


@hot
def state_of(scan: Scan, series: Record, incoming: Record) -> int:
    """What the source says of a point. A null in a channel that the sensor does not have is no fault."""
    if math.isfinite(incoming.truth):
        return TRUSTED
    if incoming.mark == Mark.ABSENT.value:
        return EMPTY
    if math.isnan(incoming.value) or incoming.mark == Mark.MISSING.value:
        had_value = series.slot > 0 and incoming.time - series.valued <= max(
            scan.config.horizon, RING * series.long.period
        )
        return MISSING if had_value or series.profile.scale.source == TRAINED else EMPTY
    if incoming.mark == Mark.FLAGGED.value or math.isinf(incoming.value):
        return FLAGGED
    return TRUSTED if incoming.mark == Mark.GOOD.value else UNSURE


@kernel
def _has_dropped(series: Record) -> bool:
    """Whether a zero in the newest slot came by a jump, and not by the signal's own way down."""
    before = series.last if series.last == series.last else series.anchor
    return bool(state_at(series, series.slot - 1) == DROPPED or abs(before) > JUMP * series.profile.scale.step)


@hot
def write_point(series: Record, incoming: Record) -> None:
    value = incoming.truth if math.isfinite(incoming.truth) else incoming.value
    state = DROPPED if incoming.state == FLAGGED and value == 0.0 and _has_dropped(series) else incoming.state
    write(series, state, math.nan if state == MISSING else value, incoming.time)
    series.repeats = min(series.repeats + 1, RING) if incoming.value == series.last else 0
    series.last = incoming.value


@hot
def judge_point(scan: Scan, series: Record, incoming: Record) -> None:
    """Lets the profile learn from a good point, and gives it its live verdict."""
    if incoming.state != TRUSTED:
        _note_untrusted(scan, series, incoming)
        return
    value, kind, slots = series.values[series.slot % RING], scan.rules[series.rule].kind, series.slot - series.good_slot
    if learn_good(scan.schema.layout.zone, series.profile, kind, value, incoming.time, slots):
        series.primed = False
    if not math.isfinite(incoming.truth):
        verdict = judge(scan, series, value)
        if verdict != GOOD:
            _doubt(scan, series, incoming, verdict)
    series.good_slot = series.slot


@kernel
def _doubt(scan: Scan, series: Record, incoming: Record, verdict: int) -> None:
    give(series, series.slot, verdict)
    incoming.suspect, incoming.cause = not is_replaced(scan, series, series.slot), TABLE[verdict, CAUSE]
    if verdict in (FAR, BEYOND, PINNED):
        note_failure(scan, series, incoming.value)
    unsure = TABLE[verdict, STATE] == UNSURE or verdict == ASTRAY
    if unsure and series.doubted and series.slot - series.anchor_slot > REACH:
        revoke_all(scan, series, IF_LASTING)


@kernel
def _note_untrusted(scan: Scan, series: Record, incoming: Record) -> None:
    rule = scan.rules[series.rule]
    if incoming.state == UNSURE:
        give(series, series.slot, UNCERTAIN)
        incoming.suspect, incoming.cause = True, Cause.QUALITY.value
    elif rule.detect != OFF and is_out_of_bounds(rule, incoming.value):
        note_failure(scan, series, incoming.value)


@hot
def act_on_point(scan: Scan, series: Record, incoming: Record) -> None:
    if series.states[series.slot % RING] == TRUSTED:
        _trust(scan, series, incoming)
    else:
        _distrust(scan, series, incoming)


@hot
def _trust(scan: Scan, series: Record, incoming: Record) -> None:
    every, raw = scan.config.shadow_every, incoming.value
    if series.open:
        _shadow_end(scan, series, incoming)
        close(scan, series)
    elif every and (series.slot + _SHADOW_STRIDE * series.row) % every == 0 and suits_networks(scan, series):
        repair_live(scan, series, series.slot, SHADOW)
    if math.isfinite(incoming.truth):
        series.reference_slot = series.slot
        if incoming.published:
            publish_reference(scan, series, incoming)
    _anchor(scan, series)
    series.anchor_raw = raw if math.isfinite(raw) else series.anchor


@kernel
def _shadow_end(scan: Scan, series: Record, incoming: Record) -> None:
    """Repairs the point that ends a run, unseen. Most runs are single points, so only some of those get one."""
    wanted = series.slot - series.run_slot > 1 or tick_of(series) % _SINGLES == 0
    if wanted and not (series.doubted or math.isfinite(incoming.truth)) and suits_networks(scan, series):
        repair_live(scan, series, series.slot, END_SHADOW)


@kernel
def publish_reference(scan: Scan, series: Record, incoming: Record) -> None:
    if incoming.value != incoming.truth or incoming.mark != Mark.GOOD.value:
        point = add_point(scan, series, incoming.time, incoming.value, REPAIR, Reason.REFERENCE.value)
        set_exact(point, incoming.truth, Method.REFERENCE.value)


@hot
def _anchor(scan: Scan, series: Record) -> None:
    """Makes the newest slot the anchor. A value out of range is not remembered, and only makes the limits give way."""
    value, time = series.values[series.slot % RING], series.times[series.slot % RING]
    if is_out_of_range(series.profile.scale, value):
        note_limits(series.profile, value, False)
    else:
        before = series.anchor if series.anchor_time != NEVER else math.nan
        learn_trusted(series.profile, value, before, series.slot - series.anchor_slot, time)
        remember(scan.store, series, value, time)
    series.anchor_slot, series.anchor_time, series.valued = series.slot, time, time
    series.anchor = series.anchor_raw = value
    series.known = min(series.known + 1, KNOWN)
    announce(scan.peers, series)
    if series.slot >= series.dynamics.due:
        study(scan.schema, scan.store, series, scan.scratch.rows.study)


@kernel
def open_run(series: Record) -> None:
    if not series.open:
        series.open, series.run_since, series.run_slot = True, series.time, series.slot
        start_memory(series.run, series.profile, series.anchor_slot, series.anchor_raw, series.anchor)


@kernel
def _distrust(scan: Scan, series: Record, incoming: Record) -> None:
    """The series' run goes on, so its waiting points get live values too."""
    slot, state = series.slot, series.states[series.slot % RING]
    for at in range(slot - min(incoming.gap, RING - 1), slot):
        if series.states[at % RING] == UNFILLED:
            series.states[at % RING] = FILLED
            repair_live(scan, series, at, FILL)
    open_run(series)
    series.doubted |= state == SUSPECT
    if state != MISSING:
        series.valued = incoming.time
    if incoming.published and not incoming.suspect:
        repair_live(scan, series, slot, REPAIR)


@kernel
def follow_suspects(scan: Scan, series: Record) -> None:
    """Before a repair: if the newest slots passed with a mark and look like a real step, the repair goes on from them.

    A repair back at the old level would hide the event that a consumer has just seen.
    """
    slot, passed, verdict = series.slot, state_at(series, series.slot), verdict_at(series, series.slot)
    may_be_real = verdict <= SURGE or (verdict in (FAR, BEYOND) and series.far)
    if not may_be_real or is_replaced(scan, series, slot) or not suspects_agree(series, passed):
        return
    while slot > series.anchor_slot and state_at(series, slot) == passed:
        revoke(scan, series, slot, GOOD)
        slot -= 1
    series.doubted = False
    close(scan, series)
    _anchor(scan, series)
