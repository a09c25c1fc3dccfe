"""Takes a reading into its sensor's newest slot, and fills the slots that had none."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.detect import KNOWN, is_faulty, near_sighted, stands_out
from tsmend.engine.runs import close, release, repair_live
from tsmend.engine.work import FILL, OFF, REPAIR, REPLACE, SHADOW, Work, add_exact
from tsmend.readings import Mark
from tsmend.repairs import Method, Reason
from tsmend.windows.kernels import Record, hot, kernel
from tsmend.windows.layout import (
    EMPTY,
    FILLED,
    FINAL_REACH,
    FLAGGED,
    MISSING,
    NEVER,
    REACH,
    RECENT,
    RING,
    SUSPECT,
    TRUSTED,
    UNFILLED,
    UNSURE,
    Frame,
    Sensor,
)
from tsmend.windows.rings import advance, is_wild, remember, write

_NEW_LEVEL = 3  # points in a row far out of range, after which a channel with no other level is followed there


class Reading(NamedTuple):
    """One reading's points, and what is said of them. Each is (C,)."""

    values: NDArray[np.float64]
    marks: NDArray[np.uint8]
    truths: NDArray[np.float64]
    suspects: NDArray[np.bool_]


@hot
def state_of(sensor: Sensor, desk: Record, reading: Reading, c: int, time: int) -> int:
    """What the source says of a point. A null in a channel that the sensor does not have is no fault."""
    mark = reading.marks[c]
    if math.isfinite(reading.truths[c]):
        return TRUSTED
    if mark == Mark.ABSENT.value:
        return EMPTY
    if math.isnan(reading.values[c]) or mark == Mark.MISSING.value:
        return MISSING if _has_channel(sensor, desk, c, time) else EMPTY
    if mark == Mark.FLAGGED.value or math.isinf(reading.values[c]):
        return FLAGGED
    return TRUSTED if mark == Mark.GOOD.value else UNSURE


@kernel
def _has_channel(sensor: Sensor, desk: Record, c: int, time: int) -> bool:
    return bool(time - sensor.tracks[c].valued <= desk.horizon or math.isfinite(sensor.traits[c].centre))


@kernel
def fill_slot(frame: Frame, sensor: Sensor, work: Work, end: int) -> None:
    """Fills the next slot. Where it can, a point waits for the reading that will end the gap in slot `end`."""
    clock = sensor.clock
    advance(frame.grid, sensor, 1, clock.time + frame.grid.period)
    for c in range(len(sensor.tracks)):
        track = sensor.tracks[c]
        if not _was_reported(track, clock.slot):
            continue
        plain = track.known < KNOWN or clock.slot - track.anchor_slot > REACH
        waits = end > 0 and (end - clock.slot < RING if plain else end - track.anchor_slot - 1 <= FINAL_REACH)
        write(track, clock.slot, UNFILLED if waits else FILLED, math.nan, clock.time)
        track.open, track.last = 1, math.nan
        if not waits:
            repair_live(frame, sensor, work, c, clock.slot, FILL)


@kernel
def _was_reported(track: Record, slot: int) -> bool:
    for back in range(1, RECENT + 1):  # noqa: SIM110 (numba has no generators)
        if track.states[(slot - back) % RING] != EMPTY:
            return True
    return False


@kernel
def take(frame: Frame, sensor: Sensor, work: Work, reading: Reading, time: int, gap: int, publish: bool) -> None:
    """Takes the reading's points, whose cells are empty, into the newest slot. `gap` slots before it were just filled.

    All are written, then all judged, then all acted on, so that each point sees the rest of its reading.
    """
    desk, slot = work.desk, sensor.clock.slot
    for c in range(len(sensor.tracks)):
        state = state_of(sensor, desk, reading, c, time)
        if state != EMPTY:
            value = reading.truths[c] if math.isfinite(reading.truths[c]) else reading.values[c]
            write(sensor.tracks[c], slot, state, math.nan if state == MISSING else value, time)
        else:
            reading.marks[c] = Mark.ABSENT.value
    for c in range(len(sensor.tracks)):
        track, value = sensor.tracks[c], reading.values[c]
        if reading.marks[c] != Mark.ABSENT.value:
            track.repeats = min(track.repeats + 1, RING) if value == track.last else 0
            track.last = value
        if reading.marks[c] == Mark.GOOD.value and desk.detect != OFF and not math.isfinite(reading.truths[c]):
            track.wild = min(track.wild + 1, _NEW_LEVEL) if is_wild(frame.channels[c], value) else 0
            if track.wild or stands_out(frame.channels[c], track, slot, value):
                reading.suspects[c] = _doubt(frame, sensor, work, c)
    for c in range(len(sensor.tracks)):
        reported = reading.marks[c] != Mark.ABSENT.value or math.isfinite(reading.truths[c])
        if reported and sensor.tracks[c].states[slot % RING] == TRUSTED:
            _trust(frame, sensor, work, reading, c, publish)
        elif reported or gap:
            _distrust(frame, sensor, work, reading, c, gap, publish and reported)


@kernel
def _doubt(frame: Frame, sensor: Sensor, work: Work, c: int) -> bool:
    """Settles the state of a point that stands out. True if it passes with a mark, though its cell is trusted."""
    track, slot = sensor.tracks[c], sensor.clock.slot
    track.states[slot % RING] = SUSPECT
    if not track.wild:
        if not is_faulty(near_sighted(frame, work), sensor, work, c):
            track.states[slot % RING] = TRUSTED
        return False
    anchored = track.times[slot % RING] - track.anchor_time <= work.desk.horizon // 2
    if is_wild(frame.channels[c], track.anchor) if anchored else track.wild == _NEW_LEVEL:
        track.states[slot % RING] = TRUSTED
        return True
    if not anchored or slot - track.anchor_slot > REACH:
        track.states[slot % RING] = UNSURE
        if track.doubted:
            release(frame, sensor, work, c)
    return False


@hot
def _trust(frame: Frame, sensor: Sensor, work: Work, reading: Reading, c: int, publish: bool) -> None:
    desk, track, slot = work.desk, sensor.tracks[c], sensor.clock.slot
    value, time, raw = track.values[slot % RING], track.times[slot % RING], reading.values[c]
    if track.open:
        close(frame, sensor, work, c)
        track.open = track.primed = track.doubted = 0
    elif desk.shadow_every and publish:
        desk.shadow_count += 1
        if desk.shadow_count >= desk.shadow_every * len(sensor.tracks) + 1 and track.known == KNOWN:
            desk.shadow_count = 0
            repair_live(frame, sensor, work, c, slot, SHADOW)
    if math.isfinite(reading.truths[c]):
        track.reference_slot = slot
        if publish and (raw != value or reading.marks[c] != Mark.GOOD.value):
            add_exact(work, c, time, raw, value, REPAIR, Reason.REFERENCE.value, Method.REFERENCE.value)
    track.anchor_slot, track.anchor_time, track.valued = slot, time, time
    track.anchor, track.anchor_raw = value, raw if math.isfinite(raw) else value
    track.known = min(track.known + 1, KNOWN)
    remember(frame.grid, frame.channels[c], sensor, c, value, time)


@kernel
def _distrust(frame: Frame, sensor: Sensor, work: Work, reading: Reading, c: int, gap: int, publish: bool) -> None:
    """The channel's run goes on, so its waiting points get live values too."""
    track, slot = sensor.tracks[c], sensor.clock.slot
    for at in range(slot - min(gap, RING - 1), slot):
        if track.states[at % RING] == UNFILLED:
            track.states[at % RING] = FILLED
            repair_live(frame, sensor, work, c, at, FILL)
    state = track.states[slot % RING]
    if state == EMPTY:
        return
    track.open = 1
    track.doubted |= state == SUSPECT
    if state != MISSING:
        track.valued = track.times[slot % RING]
    if state == UNSURE or (state == SUSPECT and work.desk.detect != REPLACE):
        reading.suspects[c] = True
    elif publish:
        repair_live(frame, sensor, work, c, slot, REPAIR)


@kernel
def forget(sensor: Sensor, time: int) -> None:
    """Makes the sensor new. The caller empties the short ring, and the next advance the long one."""
    clock = sensor.clock
    clock.slot, clock.cell, clock.high, clock.stray, clock.since, clock.silent = 2 * RING, NEVER, NEVER, NEVER, time, 0
    for c in range(len(sensor.tracks)):
        track = sensor.tracks[c]
        track.valued = track.risen_from = NEVER
        track.centre = track.anchor = math.nan
