"""Points that do not fit their series' newest slot: late ones, repeats, and jumps not yet confirmed.

They pass through, and faulty ones are repaired as far as the rings allow. No value of theirs enters a ring.
"""

import math

from tsmend.engine.buffers import Scan, add_point, set_exact
from tsmend.engine.intake import publish_reference
from tsmend.engine.runs import repair_plainly
from tsmend.kernels import NEVER, Record, kernel
from tsmend.repairers.plain import estimate
from tsmend.repairers.points import REPAIR, REVISION
from tsmend.repairs import Cause, Method, Reason
from tsmend.series.profile import OFF
from tsmend.series.scale import is_out_of_range
from tsmend.windows.rings import FILLED, FLAGGED, RING, SUPERSEDED, TRUSTED, UNSURE, is_trusted


@kernel
def pass_point(scan: Scan, series: Record, incoming: Record, slot: int) -> int:
    """`slot` is 0 if the short ring does not hold it. Returns the time of the slot's fill, or NEVER."""
    state, raw, labelled = incoming.state, incoming.value, math.isfinite(incoming.truth)
    incoming.row = -1
    if labelled:
        publish_reference(scan, series, incoming)
    elif state == TRUSTED or state == UNSURE:  # noqa: SIM109
        far = scan.rules[series.rule].detect != OFF and is_out_of_range(series.profile.scale, raw)
        incoming.suspect = state == UNSURE or far
        incoming.cause = Cause.QUALITY.value if state == UNSURE else Cause.RANGE.value if far else Cause.NONE.value
    else:
        reason = Reason.FLAGGED.value if state == FLAGGED else Reason.MISSING.value
        point = add_point(scan, series, incoming.time, raw if state == FLAGGED else math.nan, REPAIR, reason)
        if not (slot and _repair_between(scan, series, point, slot)):
            repair_plainly(scan, series, point)
        point.anchor_time = NEVER
    if not slot or series.states[slot % RING] not in (FILLED, SUPERSEDED):
        return NEVER
    filled = series.times[slot % RING]
    if state == TRUSTED and not incoming.suspect and series.states[slot % RING] == FILLED:
        series.states[slot % RING] = SUPERSEDED
        if scan.config.revise:
            point = add_point(scan, series, filled, raw, REVISION, Reason.GAP.value)
            set_exact(point, incoming.truth if labelled else raw, Method.LATE.value)
    return int(filled)


@kernel
def _repair_between(scan: Scan, series: Record, point: Record, slot: int) -> bool:
    """Repairs from the trusted points on either side, if the short ring has one."""
    before, after, start_time, end_time = slot, slot, NEVER, NEVER
    while before > series.slot - RING and not is_trusted(series, before):
        before -= 1
    while after <= series.slot and not is_trusted(series, after):
        after += 1
    if before > series.slot - RING:
        point.start, start_time = series.values[before % RING], series.times[before % RING]
    if before < after <= series.slot:
        point.end, end_time = series.values[after % RING], series.times[after % RING]
    if start_time == NEVER and end_time == NEVER:
        return False
    estimate(scan.schema, scan.store, series, point, start_time, end_time)
    return True
