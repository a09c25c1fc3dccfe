"""A run's end: final repairs, from both of its sides.

When a run ends, the short ring holds no more than its last points. A file can be scanned a second time, with the ends
that the first scan found. The earlier points of each long run are then repaired as they pass.
"""

import math

from tsmend.engine.buffers import Scan, add_point
from tsmend.engine.revoking import is_replaced, is_revised, look_back
from tsmend.engine.runs import (
    complete,
    describe_live,
    is_in_time,
    is_learnt,
    reason_of,
    repair_by_peers,
    suits_networks,
)
from tsmend.features.anchor import read_anchor
from tsmend.features.final import describe_end, describe_final
from tsmend.features.outlook import FINAL_POINT, add_curves, bridge_outlook, describe_outlook, start_memory
from tsmend.features.peers import look_before
from tsmend.features.raw import follow, has_left_ring
from tsmend.features.table import final_width, live_width
from tsmend.kernels import NEVER, Record, kernel
from tsmend.peers.table import LAGS
from tsmend.repairers.plain import estimate
from tsmend.repairers.points import FILL, FINAL, REVISION
from tsmend.series.kinds import change, only_rises
from tsmend.windows.rings import (
    DROPPED,
    FILLED,
    FINAL_REACH,
    FLAGGED,
    MISSING,
    REACH,
    RECENT,
    RING,
    UNFILLED,
    has_raw,
    is_trusted,
)


@kernel
def close(scan: Scan, series: Record) -> None:
    """Ends the open run at the trusted point in the newest slot. Suspects that prove real cut it into shorter ones."""
    start, end = series.anchor_slot, series.slot
    if series.doubted:
        look_back(scan, series)
    for slot in range(max(start, end - RING) + 1, end + 1):
        if is_trusted(series, slot):
            _close_part(scan, series, start, slot)
            start = slot
    series.open = series.primed = series.doubted = False


@kernel
def _close_part(scan: Scan, series: Record, start: int, slot: int) -> None:
    end, length, time = scan.scratch.rows.end, slot - start - 1, series.times[slot % RING]
    fell = only_rises(series.profile.kind) and series.values[slot % RING] < _value_at(series, start)
    by_network = suits_networks(scan, series) and _time_at(series, start) != NEVER and not fell
    by_network = by_network and (length <= FINAL_REACH or is_learnt(scan, series, length, time, True))
    _repair_tail(scan, series, start, slot, by_network)
    if _is_kept(scan, series, start):
        end.row, end.since = series.row, series.run_since
        scan.output.ends[scan.output.counts.ends] = end
        scan.output.counts.ends += 1


@kernel
def _is_kept(scan: Scan, series: Record, start: int) -> bool:
    """Whether a second scan will need the end of the run after `start`."""
    lost = has_left_ring(series, max(start + 1, series.run_slot)) and start == series.anchor_slot
    return bool(scan.config.keep_ends and lost and is_revised(scan, series))


@kernel
def _value_at(series: Record, slot: int) -> float:
    """Of a trusted slot. The anchor may have left the ring."""
    return float(series.anchor if slot == series.anchor_slot else series.values[slot % RING])


@kernel
def _time_at(series: Record, slot: int) -> int:
    return int(series.anchor_time if slot == series.anchor_slot else series.times[slot % RING])


@kernel
def _was_replaced(scan: Scan, series: Record, slot: int) -> bool:
    return series.states[slot % RING] in (FLAGGED, DROPPED, MISSING, FILLED, UNFILLED) or is_replaced(
        scan, series, slot
    )


@kernel
def repair_finally(scan: Scan, series: Record, start: int, end: int) -> None:
    """By the reviser, between two trusted slots of the short ring."""
    _repair_tail(scan, series, start, end, True)


@kernel
def _repair_tail(scan: Scan, series: Record, start: int, stop: int, by_network: bool) -> None:
    """Final values for as much of the run as the short ring still holds."""
    end, viewed = scan.scratch.rows.end, not by_network
    end.slot, end.time, end.value = stop, series.times[stop % RING], series.values[stop % RING]
    end.tail, end.by_network = max(start, series.slot - RING) + 1, by_network
    for slot in range(end.tail, stop):
        state = series.states[slot % RING]
        if state == UNFILLED:
            series.states[slot % RING] = FILLED
        if scan.config.second_scan or not _was_replaced(scan, series, slot):
            continue
        if state == UNFILLED or is_revised(scan, series):
            if not viewed:
                _view_end(scan, series, start, end)
                viewed = True
            _repair_point(scan, series, start, slot, end, FILL if state == UNFILLED else REVISION)
    if not viewed and _is_kept(scan, series, start):
        _view_end(scan, series, start, end)


@kernel
def _view_end(scan: Scan, series: Record, start: int, end: Record) -> None:
    """The series' own memory serves if it is of this very run. Otherwise the run's errors are tracked now."""
    schema, rows, memory = scan.schema, scan.scratch.rows, end.memory
    read_anchor(schema, scan.store, series, start, scan.config.long_memory, rows.anchor)
    if series.open and start == series.anchor_slot and (end.slot == series.slot or has_left_ring(series, start)):
        end.memory = series.run
    else:
        start_memory(memory, series.profile, start, rows.anchor.raw, rows.anchor.base[0])
        for slot in range(start + 1, end.slot):
            if has_raw(series, slot, rows.anchor.base[0]):
                describe_live(scan, series, slot, False, memory, rows.row)
    look_before(scan.peers, scan.store, series, rows.anchor, end.slot - start - 1, memory.misses, rows.outlook.guess)
    describe_end(schema, scan.store, rows.anchor, end.slot, end)
    row, outlook = end.described, end.described[live_width(schema.layout.siblings) :]
    describe_outlook(schema, scan.peers, series, rows.anchor, end.slot, FINAL_POINT, memory, rows.outlook, row, outlook)


@kernel
def _repair_point(scan: Scan, series: Record, start: int, slot: int, end: Record, route: int) -> None:
    """One final repair, from the anchor that was last read. In a file, an explicit `max_outage` holds to the end."""
    at, far = slot % RING, end.slot - start - 1 > FINAL_REACH
    limited = (scan.config.keep_ends or scan.config.second_scan) and not scan.config.outlast
    in_time = not (far and limited) or is_in_time(scan, series, series.times[at], REACH)
    if (far and slot % scan.config.far_every) or not (in_time or route == FILL):
        return
    point = add_point(scan, series, series.times[at], series.values[at], route, reason_of(series.states[at]))
    if not in_time:
        return
    point.end, point.anchor_time = end.value, _time_at(series, start)
    point.start = _value_at(series, start) if point.anchor_time != NEVER else math.nan
    if end.by_network:
        _describe_point(scan, series, point, slot, end)
    elif not (point.anchor_time == NEVER and end.slot - slot > RECENT and repair_by_peers(scan, series, point)):
        estimate(scan.schema, scan.store, series, point, point.anchor_time, end.time)


@kernel
def _describe_point(scan: Scan, series: Record, point: Record, slot: int, end: Record) -> None:
    schema, output, rows, siblings = scan.schema, scan.output, scan.scratch.rows, scan.schema.layout.siblings
    age, left, rise = slot - rows.anchor.slot, end.slot - slot, change(point.kind, point.end, point.start)
    point.value, point.needs, point.job = point.start + rise * age / (age + left), FINAL, output.counts.final
    output.counts.final += 1
    row = output.final[point.job].row
    outlook, at_end = row[final_width(siblings) :], end.described[live_width(siblings) :]
    describe_final(schema, scan.store, rows.anchor, slot, end, row)
    describe_outlook(schema, scan.peers, series, rows.anchor, slot, FINAL_POINT, end.memory, rows.outlook, row, outlook)
    add_curves(rows.anchor, age, left, rise / point.unit, point.unit, outlook)
    bridge_outlook(age, left, rise / point.unit, schema.adapters[point.adapter].reach, at_end, outlook)
    complete(scan, series, point, end.time, age * left / (age + left))


@kernel
def pass_slots(scan: Scan, series: Record, slots: int) -> None:
    """Before an open run's clock moves on: remembers the slots that will leave the short ring.

    A second scan repairs each point once its peers' next few slots have come.
    """
    start, newest = series.anchor_slot, series.slot
    if scan.config.second_scan:
        found = _foreseen(scan, series)
        for slot in range(max(start, newest - LAGS) + 1, min(newest + slots - LAGS, newest) + 1 if found >= 0 else 0):
            end = scan.foreseen[found]
            wanted = slot < end.tail and not slot % scan.config.far_every
            if wanted and _was_replaced(scan, series, slot):
                if end.by_network:
                    read_anchor(scan.schema, scan.store, series, start, True, scan.scratch.rows.anchor)
                _repair_point(scan, series, start, slot, end, REVISION)
    gone = min(newest + slots - RING, newest)
    follow(series.run.folded, series, start + 1, gone + 1, series.anchor, series.profile.scale.step)


@kernel
def _foreseen(scan: Scan, series: Record) -> int:
    """Where the end of the open run is among those that the first scan found, or -1."""
    low, high = 0, len(scan.foreseen)
    while low < high:
        middle = (low + high) // 2
        found, wanted = (scan.foreseen[middle].row, scan.foreseen[middle].since), (series.row, series.run_since)
        if found == wanted:
            return middle
        low, high = (middle + 1, high) if found < wanted else (low, middle)
    return -1
