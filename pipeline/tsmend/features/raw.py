"""The faulty values of a run. One with an offset still has the signal's shape, which is what IMR carries on."""

import math

from tsmend.features.table import Candidate, Context
from tsmend.kernels import Floats, Record, clip, kernel
from tsmend.series.kinds import change
from tsmend.series.scale import is_junk, is_out_of_range
from tsmend.windows.rings import FILLED, RING, SUSPECT, UNFILLED, UNSURE, has_raw, state_at

JUMP = 5.0
"""A change of this many recent steps is taken for the edge of a fault."""


@kernel
def is_doubted(series: Record, slot: int, base: float) -> bool:
    """A suspect value may be a real event. The networks learn when to believe one that is in range."""
    profile, value = series.profile, series.values[slot % RING]
    doubted = SUSPECT <= state_at(series, slot) <= UNSURE
    return bool(doubted and not is_out_of_range(profile.scale, value) and not is_junk(profile, value, base))


@kernel
def _known_error(profile: Record, raw: float, base: float) -> float:
    """The anchor's own, where a reference replaced it."""
    return 0.0 if is_junk(profile, raw, base) else change(profile.kind, raw, base)


@kernel
def start_track(track: Record, profile: Record, slot: int, raw: float, base: float) -> None:
    """At the anchor."""
    track.previous = track.jumps = _known_error(profile, raw, base)
    track.first, track.suspect = track.previous if track.previous else math.nan, math.nan
    track.first_slot = track.previous_slot = slot
    track.step, track.distance, track.repeats = 0.0, 0, 0


@kernel
def follow(track: Record, series: Record, start: int, end: int, base: float, usual_step: float) -> None:
    """Takes in the slots from `start` up to `end`, as far as the short ring holds them."""
    for at in range(max(start, series.slot - RING + 1), end):
        if has_raw(series, at, base):
            raw = change(series.profile.kind, series.values[at % RING], base)
            track.step, track.distance = raw - track.previous, min(at - track.previous_slot, 2**30)
            track.jumps += track.step if abs(track.step) > JUMP * usual_step * math.sqrt(track.distance) else 0.0
            track.repeats = min(track.repeats + 1, RING) if track.step == 0.0 else 0
            if track.first != track.first:
                track.first, track.first_slot = raw, at
            if is_doubted(series, at, base):
                track.suspect = raw
            track.previous, track.previous_slot = raw, at


@kernel
def has_left_ring(series: Record, anchor_slot: int) -> bool:
    return bool(anchor_slot <= series.slot - RING)


@kernel
def describe_raw(series: Record, anchor: Record, slot: int, blind: bool, context: Floats, candidates: Floats) -> None:
    """Leaves the anchor's `track` at this slot."""
    base, unit, track = anchor.base[0], series.profile.scale.unit, anchor.track
    if has_left_ring(series, anchor.slot):
        anchor.track = series.run.folded
    else:
        start_track(track, series.profile, anchor.slot, anchor.raw, base)
    follow(track, series, anchor.slot + 1, slot, base, anchor.step)
    if track.suspect == track.suspect:
        candidates[Candidate.LAST_SUSPECT], context[Context.FOLLOWS_SUSPECT] = track.suspect / unit, 1.0
    follow(track, series, slot, slot + (not blind), base, anchor.step)
    context[Context.FOLLOWS_REFERENCE] = _known_error(series.profile, anchor.raw, base) != 0.0
    context[Context.IS_GAP] = FILLED <= series.states[slot % RING] <= UNFILLED
    raw, first = track.previous, track.first
    candidates[Candidate.FIRST_JUMP] = first / unit
    if track.previous_slot == slot:
        context[Context.HAS_RAW], context[Context.IS_FIRST_RAW] = 1.0, track.first_slot == slot
        context[Context.RAW_DISTANCE], context[Context.RAW_REPEATS] = track.distance, track.repeats
        candidates[Candidate.RAW_VALUE], candidates[Candidate.RAW_STEP] = raw / unit, track.step / unit
        candidates[Candidate.RAW_CARRIED] = (raw - first) / unit
        candidates[Candidate.RAW_SCALED] = (raw - first) * clip(base / (base + first), 0.2, 5.0) / unit
        candidates[Candidate.RAW_UNJUMPED] = (raw - track.jumps) / unit
        slope = (raw - first) / max(slot - track.first_slot, 1)
        candidates[Candidate.RAW_SLOPE] = eased(slope, 10.0 * anchor.step) / unit


@kernel
def eased(value: float, reach: float) -> float:
    """A pull towards a distant level, eased to what the signal can travel."""
    return value / math.sqrt(1.0 + (value / reach) ** 2)
