"""Readings that do not fit the sensor's newest slot: late ones, repeats, and jumps not yet confirmed.

They pass through, and their faulty points are repaired as far as the rings allow. No value of theirs enters a ring.
"""

import math

from tsmend.engine.intake import Reading, state_of
from tsmend.engine.runs import repair_plainly
from tsmend.engine.seasonal import estimate
from tsmend.engine.work import OFF, REPAIR, REVISION, Work, add_exact, add_point
from tsmend.readings import Mark
from tsmend.repairs import Method, Reason
from tsmend.windows.kernels import Record, kernel
from tsmend.windows.layout import EMPTY, FILLED, FLAGGED, NEVER, RING, SUPERSEDED, TRUSTED, UNSURE, Frame, Sensor
from tsmend.windows.rings import is_trusted, is_wild


@kernel
def pass_point(frame: Frame, sensor: Sensor, work: Work, reading: Reading, c: int, time: int, slot: int) -> int:
    """Handles one point. `slot` is 0 if the short ring does not hold it. Returns the time of the slot's fill."""
    state, raw, truth = state_of(sensor, work.desk, reading, c, time), reading.values[c], reading.truths[c]
    track, labelled = sensor.tracks[c], math.isfinite(truth)
    if state == EMPTY:
        return NEVER
    if labelled and (raw != truth or reading.marks[c] != Mark.GOOD.value):
        add_exact(work, c, time, raw, truth, REPAIR, Reason.REFERENCE.value, Method.REFERENCE.value)
    elif state == TRUSTED or state == UNSURE:  # noqa: SIM109
        wild = work.desk.detect != OFF and is_wild(frame.channels[c], raw)
        reading.suspects[c] = not labelled and (state == UNSURE or wild)
    else:
        reason = Reason.FLAGGED.value if state == FLAGGED else Reason.MISSING.value
        point = add_point(work, c, time, raw if state == FLAGGED else math.nan, REPAIR, reason)
        if not (slot and _repair_between(frame, sensor, point, slot)):
            repair_plainly(frame, sensor, work, point)
            point.anchor_time = NEVER
    if not slot or track.states[slot % RING] not in (FILLED, SUPERSEDED):
        return NEVER
    filled = track.times[slot % RING]
    if state == TRUSTED and not reading.suspects[c] and track.states[slot % RING] == FILLED:
        track.states[slot % RING] = SUPERSEDED
        if work.desk.revise:
            add_exact(work, c, filled, raw, truth if labelled else raw, REVISION, Reason.GAP.value, Method.LATE.value)
    return int(filled)


@kernel
def _repair_between(frame: Frame, sensor: Sensor, point: Record, slot: int) -> bool:
    """Repairs from the trusted points on either side, if the short ring has one."""
    track, newest = sensor.tracks[point.channel], sensor.clock.slot
    before, after, start_time, end_time = slot, slot, NEVER, NEVER
    while before > newest - RING and not is_trusted(track, before):
        before -= 1
    while after <= newest and not is_trusted(track, after):
        after += 1
    if before > newest - RING:
        point.start, start_time = track.values[before % RING], track.times[before % RING]
    if before < after <= newest:
        point.end, end_time = track.values[after % RING], track.times[after % RING]
    if start_time == NEVER and end_time == NEVER:
        return False
    estimate(frame, sensor, point, start_time, end_time)
    return True
