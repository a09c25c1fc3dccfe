"""The detector's plain checks. They read one series' short ring and profile, and cost a few comparisons."""

import math

from tsmend.detect.table import FROZEN, PINNED, verdict_at
from tsmend.kernels import NEVER, Record, hot, kernel
from tsmend.series.habits import is_least_move
from tsmend.series.kinds import change, only_rises
from tsmend.series.limits import rests_on
from tsmend.series.profile import BORROWED, OWN, TRAINED
from tsmend.series.scale import LEAST_CODE, has_scale, is_code, is_junk, is_out_of_range
from tsmend.windows.rings import KNOWN, REACH, RECENT, RING, SUSPECT, Store, is_trusted, state_at

_GATE_SLOTS, _BASE_GATE = 8, 4.0
_FIRST_JUMP = 30.0  # usual steps
_AGREEING = 3  # points in a row that make a level
_EDGE = 0.15  # of the way
_WRONGED = 32.0  # points, after which the scorer may doubt a stranger for two slots at most
_YOUNG = 32  # points, before which the same holds
_CREPT = 2048  # live points out of range, after which a level that came slowly is real


@hot
def stands_out(series: Record, value: float, untrained: bool) -> bool:
    """The gate. A run lasts REACH slots at most: after that its level is taken as real.

    In a suspect run every point gets through, if the scorers know the series' sort. Otherwise each must stand out.
    The base model's scorers, which are those of an `untrained` run, have learnt on every sort.
    """
    profile, scale, age = series.profile, series.profile.scale, series.slot - series.anchor_slot
    if not series.known or age > REACH or not has_scale(profile) or is_out_of_range(scale, series.anchor):
        return False
    unproven = scale.wronged > _WRONGED or (scale.source == OWN and profile.seen.count < _YOUNG)
    if series.doubted and age > 2 and unproven and scale.source != TRAINED:
        return False
    jump = change(profile.kind, value, series.anchor)
    if series.known < KNOWN:  # the anchor may be the bad one, so it condemns one point at most
        return bool(not series.doubted and abs(jump) > _FIRST_JUMP * scale.step * math.sqrt(age))
    if series.doubted and (untrained or scale.source != OWN) and not only_rises(profile.kind):
        return True
    if scale.repeats <= series.repeats < RECENT - 2 and not _is_at_rest(profile, value):
        return _moved_before(series, value)
    if is_least_move(profile.precision, jump):
        return False
    pace = _pace_at_anchor(series) if scale.momentum else _pace(series, series.anchor_slot)
    size = abs(jump - scale.momentum * pace * age) / ((_BASE_GATE if untrained else scale.gate) * math.sqrt(age))
    if size * (_GATE_SLOTS + 2) <= 2.0 * scale.jitter:
        return False
    errors = 2.0 * scale.jitter
    for at in range(series.anchor_slot - 1, series.anchor_slot - 1 - _GATE_SLOTS, -1):
        before = _pace(series, at)
        errors, pace = errors + abs(pace - scale.momentum * before), before
        if size * (_GATE_SLOTS + 2) <= errors:
            return False
    return True


@kernel
def _is_at_rest(profile: Record, value: float) -> bool:
    """A value that stays at the bottom of its range or on a limit is not stuck, and nor is a counter that stands."""
    on_top = value == profile.high.level and rests_on(profile, profile.high)
    return bool(value <= profile.scale.least + profile.scale.step or on_top or only_rises(profile.kind))


@kernel
def _pace(series: Record, slot: int) -> float:
    if is_trusted(series, slot) and is_trusted(series, slot - 1):
        return change(series.profile.kind, series.values[slot % RING], series.values[(slot - 1) % RING])
    return 0.0


@kernel
def _pace_at_anchor(series: Record) -> float:
    """A smooth series keeps its pace across a run that has just ended."""
    for slot in range(series.anchor_slot - 1, series.anchor_slot - RECENT, -1):
        if is_trusted(series, slot):
            moved = change(series.profile.kind, series.anchor, series.values[slot % RING])
            return float(moved / (series.anchor_slot - slot))
    return 0.0


@kernel
def _moved_before(series: Record, value: float) -> bool:
    """Only a series that was moving can be stuck."""
    others = 0
    for at in range(series.anchor_slot - RECENT + 1, series.anchor_slot):
        others += is_trusted(series, at) and series.values[at % RING] != value
    return others >= 2


@kernel
def is_coded(series: Record, value: float) -> bool:
    """Whether a value is a common no-data code, which the series has jumped to from far away."""
    profile = series.profile
    if is_out_of_range(profile.scale, value):
        return not abs(value - profile.stretch.before) < _GATE_SLOTS * profile.scale.step and is_code(value)
    far = is_junk(profile, value, series.anchor) if series.anchor_time != NEVER else value < 0.0
    return bool(far and abs(value) >= LEAST_CODE and is_code(value))


@kernel
def failed_sibling(store: Store, series: Record, siblings: int) -> int:
    """For how many slots a sibling has been frozen or has sent one code, at least. 0 if none has."""
    found = 0
    for m in range(siblings):
        sibling = store.series[max(series.siblings[m], 0)]
        if (
            series.siblings[m] < 0
            or sibling.time != series.time
            or (sibling.last == sibling.anchor and not sibling.open)
        ):
            continue
        frozen = sibling.repeats and verdict_at(sibling, sibling.slot - 1) in (FROZEN, PINNED)
        length = sibling.repeats if frozen else min(sibling.repeats + 1, RING) * is_coded(sibling, sibling.last)
        found = length if length and not 0 < found < length else found
    return found


@kernel
def is_edge(series: Record, value: float, slots: int) -> bool:
    """Whether a value lies well on the way from the anchor, `slots` before it, to the series' last failed value."""
    away, way = value - series.anchor, series.failed - series.anchor
    return bool(away / way > _EDGE and abs(away) > _GATE_SLOTS * series.profile.scale.step * math.sqrt(slots))


@kernel
def is_new_regime(series: Record, value: float, anchored: bool, alone: bool) -> bool:
    """Counts a value that is out of range, and says whether there have been enough to make that the series' range.

    A failed sensor sticks, or creeps away. A live signal that jumped there, or began there, is soon believed, as long
    as it is `alone`: no sibling has failed with it.
    """
    scale = series.profile.scale
    if not series.far:
        before = (
            series.values[(series.slot - 1) % RING] if state_at(series, series.slot - 1) == SUSPECT else series.anchor
        )
        series.lively, series.jumped = 0, not abs(value - before) < max(scale.unit, _GATE_SLOTS * scale.step)
    series.far = min(series.far + 1, 2 * _CREPT)
    alive = (alone and (not series.repeats or series.profile.stretch.resting)) or (
        scale.source == BORROWED and not anchored
    )
    series.lively = min(max(series.lively + (1 if alive else -1 if series.repeats > RECENT else 0), 0), _CREPT)
    needed = _AGREEING if not anchored else REACH + 1 if series.jumped else _CREPT
    return bool(series.lively >= needed)


@kernel
def end_excursion(series: Record, value: float) -> None:
    """A range from the stream is too narrow if the series has lived beyond it, and come back with no leap."""
    scale, series.far = series.profile.scale, 0
    before = series.profile.stretch.before
    if scale.source == OWN and series.lively >= RECENT and abs(value - before) < scale.far_high - scale.far_low:
        scale.least, scale.most = min(scale.least, before), max(scale.most, before)
        scale.far_low, scale.far_high = -math.inf, math.inf


@kernel
def suspects_agree(series: Record, passed: int) -> bool:
    """Whether the newest slots have the state `passed`, and look like a real step: alive, and away together.

    One is enough for a counter that has risen.
    """
    kind, newest = series.profile.kind, series.values[series.slot % RING]
    if series.anchor_time == NEVER or state_at(series, series.slot) != passed or is_code(newest):
        return False
    away, alive = change(kind, newest, series.anchor), newest == 0.0
    if only_rises(kind):
        return bool(0.0 <= away <= REACH * series.profile.scale.unit)
    for slot in range(series.slot - _AGREEING + 1, series.slot):
        value = series.values[slot % RING]
        if state_at(series, slot) != passed or not 0.0 < change(kind, value, series.anchor) / away < 2.0:
            return False
        alive |= value != newest or abs(away) < 10.0 * series.profile.scale.unit
    return bool(alive)
