"""A run from its first faulty point to its end: live repairs as it grows, final ones when it closes."""

import math

from tsmend.engine.detect import KNOWN, near_sighted, returns, was_faulty
from tsmend.engine.seasonal import estimate
from tsmend.engine.work import FILL, FINAL, LIVE, REPLACE, REVISION, SHADOW, Work, add_exact, add_point
from tsmend.repairs import Method, Reason
from tsmend.windows.bridge import describe_final
from tsmend.windows.features import describe
from tsmend.windows.kernels import Record, kernel
from tsmend.windows.layout import (
    COUNTER,
    FILLED,
    FINAL_REACH,
    FLAGGED,
    MISSING,
    NEVER,
    REACH,
    RING,
    SUSPECT,
    TRUSTED,
    UNFILLED,
    UNSURE,
    Frame,
    Sensor,
)
from tsmend.windows.rings import change, is_trusted, is_wild, remember
from tsmend.windows.survey import survey, write_window


@kernel
def _reason(state: int) -> int:
    if state == FLAGGED:
        return Reason.FLAGGED.value
    if state == SUSPECT:
        return Reason.DETECTED.value
    return Reason.MISSING.value if state == MISSING else Reason.GAP.value


@kernel
def repair_live(frame: Frame, sensor: Sensor, work: Work, c: int, slot: int, route: int) -> None:
    """Repairs the point in a slot from the past alone."""
    desk, track, at = work.desk, sensor.tracks[c], slot % RING
    point = add_point(work, c, track.times[at], track.values[at], route, _reason(track.states[at]))
    if track.known < KNOWN or slot - track.anchor_slot > REACH:
        repair_plainly(frame, sensor, work, point)
        return
    point.value = point.start = track.anchor
    point.anchor_time, point.needs, point.job = track.anchor_time, LIVE, desk.live
    desk.live += 1
    survey(frame, sensor, c, track.anchor_slot, sensor.clock.slot, work.found)
    describe(frame, sensor, work.found, slot, sensor.clock.slot, route == SHADOW, work.live[point.job].row)
    point.lane = _lane(frame, work, track, c, route != SHADOW)
    point.wave = work.lanes[point.lane].length
    work.lanes[point.lane].length += 1


@kernel
def _lane(frame: Frame, work: Work, track: Record, c: int, kept: bool) -> int:
    """The run's lane in this batch. A new run ends its channel's previous lane."""
    desk = work.desk
    if kept and track.lane < desk.lanes:
        lane = work.lanes[track.lane]
        if lane.kept and lane.part == desk.part and lane.row == desk.row and lane.channel == c:
            if track.primed:
                return int(track.lane)
            lane.kept = False
    lane = work.lanes[desk.lanes]
    lane.part, lane.row, lane.channel, lane.length = desk.part, desk.row, c, 0
    lane.kept, lane.fresh = kept, not (kept and track.primed)
    if lane.fresh:
        write_window(frame, work.found, lane.window)
    if kept:
        track.lane, track.primed = desk.lanes, 1
    desk.lanes += 1
    return int(desk.lanes - 1)


@kernel
def repair_plainly(frame: Frame, sensor: Sensor, work: Work, point: Record) -> None:
    """A live repair with no network. Past `max_outage` the point stays null."""
    track = sensor.tracks[point.channel]
    began = track.anchor_time if track.anchor_time != NEVER else sensor.clock.since
    if abs(point.time - began) <= max(work.desk.max_outage, REACH * frame.grid.period):
        point.start, point.anchor_time = track.anchor if track.anchor_time != NEVER else math.nan, track.anchor_time
        estimate(frame, sensor, point, track.anchor_time, NEVER)


@kernel
def close(frame: Frame, sensor: Sensor, work: Work, c: int) -> None:
    """Ends the open run at the trusted point in the newest slot."""
    track, end = sensor.tracks[c], sensor.clock.slot
    reset = frame.channels[c].kind == COUNTER and track.values[end % RING] < track.anchor
    if track.known < KNOWN or end - track.anchor_slot - 1 > FINAL_REACH or reset:
        _close_plainly(frame, sensor, work, c, reset)
        return
    if track.doubted:
        _look_back(near_sighted(frame, work), sensor, work, c)
    start = track.anchor_slot
    for slot in range(start + 1, end + 1):
        if is_trusted(track, slot):
            repair_finally(frame, sensor, work, c, start, slot)
            start = slot


@kernel
def _final_point(work: Work, track: Record, c: int, slot: int) -> bool:
    """Adds the slot's point, if a final value for it is to be published."""
    state, desk = track.states[slot % RING], work.desk
    replaced = state in (FLAGGED, MISSING, FILLED) or (state == SUSPECT and desk.detect == REPLACE)
    if state == UNFILLED:
        track.states[slot % RING] = FILLED
    elif not (replaced and desk.revise):
        return False
    route = FILL if state == UNFILLED else REVISION
    add_point(work, c, track.times[slot % RING], track.values[slot % RING], route, _reason(state))
    return True


@kernel
def _view_end(frame: Frame, sensor: Sensor, work: Work, c: int, start: int, end: int) -> None:
    survey(frame, sensor, c, start, sensor.clock.slot, work.found)
    describe(frame, sensor, work.found, end, sensor.clock.slot, True, work.desk.at_end)


@kernel
def repair_finally(frame: Frame, sensor: Sensor, work: Work, c: int, start: int, end: int) -> None:
    desk, track, viewed = work.desk, sensor.tracks[c], False
    for slot in range(start + 1, end):
        if not _final_point(work, track, c, slot):
            continue
        if not viewed:
            _view_end(frame, sensor, work, c, start, end)
            viewed = True
        point = work.points[desk.points - 1]
        point.start, point.end = track.values[start % RING], track.values[end % RING]
        point.value = point.start + change(frame.channels[c], point.end, point.start) * (slot - start) / (end - start)
        point.anchor_time, point.needs, point.job = track.times[start % RING], FINAL, desk.final
        desk.final += 1
        describe_final(frame, sensor, work.found, slot, end, desk.at_end, work.final[point.job].row)


@kernel
def _close_plainly(frame: Frame, sensor: Sensor, work: Work, c: int, reset: bool) -> None:
    """Final values for as much of the run as the short ring still holds."""
    channel, track, end = frame.channels[c], sensor.tracks[c], sensor.clock.slot
    end_time, end_value = track.times[end % RING], track.values[end % RING]
    recent = end_time - track.anchor_time <= max(work.desk.max_outage, RING * frame.grid.period)
    for slot in range(max(track.anchor_slot, end - RING) + 1, end):
        raw = track.values[slot % RING]
        nearer_end = abs(change(channel, raw, end_value)) < 0.5 * abs(change(channel, raw, track.anchor))
        if track.states[slot % RING] == SUSPECT and nearer_end and not is_wild(channel, raw):
            _restore(frame, sensor, work, c, slot, TRUSTED)
        elif _final_point(work, track, c, slot):
            point = work.points[work.desk.points - 1]
            point.start, point.anchor_time = track.anchor if recent else math.nan, track.anchor_time
            bounded = not (reset and recent)
            point.end = end_value if bounded else math.nan
            estimate(frame, sensor, point, track.anchor_time if recent else NEVER, end_time if bounded else NEVER)


@kernel
def _look_back(frame: Frame, sensor: Sensor, work: Work, c: int) -> None:
    """Gives back the suspect points that hindsight finds real."""
    track, end, cleared = sensor.tracks[c], sensor.clock.slot, work.desk.cleared
    _view_end(frame, sensor, work, c, track.anchor_slot, end)
    returned, lasted = returns(frame.channels[c], track, track.anchor_slot, end), end - track.anchor_slot > REACH
    for slot in range(track.anchor_slot + 1, end):
        doubted = track.states[slot % RING] == SUSPECT and not is_wild(frame.channels[c], track.values[slot % RING])
        cleared[slot % RING] = doubted and not (returned and was_faulty(frame, sensor, work, slot, lasted))
    for slot in range(track.anchor_slot + 1, end):
        if cleared[slot % RING]:
            _restore(frame, sensor, work, c, slot, TRUSTED)


@kernel
def release(frame: Frame, sensor: Sensor, work: Work, c: int) -> None:
    """A level far out of range has lasted: its points get their values back, but stay untrusted."""
    track, end = sensor.tracks[c], sensor.clock.slot
    for slot in range(max(track.anchor_slot, end - RING) + 1, end):
        if track.states[slot % RING] == SUSPECT:
            _restore(frame, sensor, work, c, slot, UNSURE)
    track.doubted = 0


@kernel
def _restore(frame: Frame, sensor: Sensor, work: Work, c: int, slot: int, state: int) -> None:
    track = sensor.tracks[c]
    track.states[slot % RING] = state
    if state == TRUSTED:
        remember(frame.grid, frame.channels[c], sensor, c, track.values[slot % RING], track.times[slot % RING])
    if work.desk.detect == REPLACE and work.desk.revise:
        publish_restored(work, track, c, slot)


@kernel
def publish_restored(work: Work, track: Record, c: int, slot: int) -> None:
    value, time = track.values[slot % RING], track.times[slot % RING]
    add_exact(work, c, time, value, value, REVISION, Reason.DETECTED.value, Method.RESTORED.value)
