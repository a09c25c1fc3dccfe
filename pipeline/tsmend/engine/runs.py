"""An open run: a live repair for each of its points as it grows."""

import math

from tsmend.engine.buffers import Scan, add_point
from tsmend.features.anchor import read_anchor, write_window
from tsmend.features.live import describe
from tsmend.features.outlook import LIVE_POINT, describe_outlook, start_memory
from tsmend.features.peers import look_before
from tsmend.features.table import Context, live_width
from tsmend.kernels import NEVER, Floats, Record, kernel
from tsmend.peers.guess import NAMED_PEERS, are_good, name_peers
from tsmend.peers.table import unwarp
from tsmend.repairers.plain import daily_reset, estimate, expect_rest
from tsmend.repairers.points import LIVE, SHADOW
from tsmend.repairs import Method, Reason
from tsmend.series.kinds import is_held, only_rises
from tsmend.series.profile import OWN, PERIODIC
from tsmend.series.scale import has_scale
from tsmend.windows.rings import DROPPED, FLAGGED, KNOWN, MISSING, REACH, RING, SUSPECT, has_raw

_WALK = 2.0  # mean steps, which nine in ten of a normal walk's stay within
_PEERS_WIDTH = 2.5  # standard deviations of their guess, whose tails are heavier than a Gaussian's


@kernel
def reason_of(state: int) -> int:
    if state == FLAGGED or state == DROPPED:  # noqa: SIM109
        return Reason.FLAGGED.value
    if state == SUSPECT:
        return Reason.DETECTED.value
    return Reason.MISSING.value if state == MISSING else Reason.GAP.value


@kernel
def suits_networks(scan: Scan, series: Record) -> bool:
    profile = series.profile
    learnt = (
        scan.schema.adapters[profile.adapter].counts == 1.0 if only_rises(profile.kind) else not is_held(profile.kind)
    )
    return bool(learnt and series.known >= KNOWN and has_scale(profile))


@kernel
def is_learnt(scan: Scan, series: Record, slots: int, time: int, in_time: bool) -> bool:
    """Whether the networks go on into a long run: as far as they have learnt, and further while its peers are good."""
    reach = scan.schema.adapters[series.profile.adapter].reach
    if reach <= REACH or not (in_time or scan.config.outlast):
        return False
    return bool((in_time and slots <= reach) or are_good(scan.peers, series, time, scan.scratch.rows.outlook.guess))


@kernel
def describe_live(scan: Scan, series: Record, slot: int, blind: bool, memory: Record, row: Floats) -> None:
    """The generator's row, from the anchor that was last read. `memory` takes the point in."""
    schema, anchor, scratch = scan.schema, scan.scratch.rows.anchor, scan.scratch.rows.outlook
    describe(schema, scan.store, anchor, slot, blind, row)
    look_before(scan.peers, scan.store, series, anchor, slot - anchor.slot, memory.misses, scratch.guess)
    outlook = row[live_width(schema.layout.siblings) :]
    describe_outlook(schema, scan.peers, series, anchor, slot, LIVE_POINT, memory, scratch, row, outlook)


@kernel
def repair_live(scan: Scan, series: Record, slot: int, route: int) -> None:
    """Repairs the point in a slot from the past alone."""
    if scan.config.second_scan:
        return
    schema, output, rows, at = scan.schema, scan.output, scan.scratch.rows, slot % RING
    time, age = series.times[at], slot - series.anchor_slot
    if age > REACH and slot % scan.config.far_every and suits_networks(scan, series):
        if has_raw(series, slot, series.anchor):
            read_anchor(schema, scan.store, series, series.anchor_slot, scan.config.long_memory, rows.anchor)
            describe_live(scan, series, slot, False, series.run, rows.row)
        return
    point = add_point(scan, series, time, series.values[at], route, reason_of(series.states[at]))
    in_reach = suits_networks(scan, series) and (
        age <= REACH or is_learnt(scan, series, age, time, is_in_time(scan, series, time, REACH))
    )
    if not in_reach or daily_reset(schema, series.profile, series.anchor_time, time) != NEVER:
        repair_plainly(scan, series, point)
        return
    point.value = point.start = series.anchor
    point.anchor_time, point.needs, point.job = series.anchor_time, LIVE, output.counts.live
    output.counts.live += 1
    read_anchor(schema, scan.store, series, series.anchor_slot, scan.config.long_memory, rows.anchor)
    memory, row = rows.end.memory if route == SHADOW else series.run, output.live[point.job].row
    if route == SHADOW:
        start_memory(memory, series.profile, series.anchor_slot, series.anchor_raw, series.anchor)
    describe_live(scan, series, slot, route >= SHADOW, memory, row)
    complete(scan, series, point, NEVER, age)
    point.age, point.blind = min(age, 2**31 - 1), not row[Context.HAS_RAW]
    point.lane = _lane(scan, series, route != SHADOW and age <= REACH)
    point.wave = output.lanes[point.lane].length
    output.lanes[point.lane].length += 1


@kernel
def complete(scan: Scan, series: Record, point: Record, end_time: int, slots: float) -> None:
    """Gives a point that has just been described its limit, its peers and its least width.

    A trained model's intervals were calibrated on its own series. Any other's are at least as wide as a random walk's.
    """
    anchor = scan.scratch.rows.anchor
    expect_rest(scan.schema, scan.store, series, point, point.anchor_time, end_time)
    for i in range(NAMED_PEERS):
        point.peers[i] = scan.scratch.rows.outlook.named[i]
    if series.profile.scale.source == OWN and not only_rises(point.kind) and not scan.schema.layout.untrained:
        point.width = _WALK * min(anchor.step * math.sqrt(slots), anchor.spread[0])


@kernel
def _lane(scan: Scan, series: Record, kept: bool) -> int:
    """The run's lane in this scan. A new run ends its series' previous lane."""
    lanes, number = scan.output.lanes, int(scan.output.counts.lanes)
    if (
        kept
        and 0 <= series.lane < number
        and (lanes[series.lane].part, lanes[series.lane].row) == (scan.part, series.row)
    ):
        if series.primed:
            return int(series.lane)
        lanes[series.lane].kept = False
    lane = lanes[number]
    lane.part = scan.part
    lane.row, lane.length, lane.kept, lane.fresh = series.row, 0, kept, not (kept and series.primed)
    if lane.fresh:
        write_window(scan.schema, scan.store, scan.scratch.rows.anchor, lane.window)
    if kept:
        series.lane, series.primed = number, True
    scan.output.counts.lanes += 1
    return number


@kernel
def is_in_time(scan: Scan, series: Record, time: int, slots: int) -> bool:
    """Whether the run is within `max_outage`. The silence of a series that has no period is no part of an outage."""
    by_anchor = series.anchor_time != NEVER and series.profile.rhythm.mode == PERIODIC
    began = series.anchor_time if by_anchor else series.run_since if series.open else time
    return bool(abs(time - began) <= max(scan.config.max_outage, slots * series.profile.rhythm.period))


@kernel
def repair_plainly(scan: Scan, series: Record, point: Record) -> None:
    """A live repair with no network. Past `max_outage` the point stays null."""
    in_time = is_in_time(scan, series, point.time, REACH)
    if series.anchor_time == NEVER and (in_time or scan.config.outlast) and repair_by_peers(scan, series, point):
        return
    if in_time:
        point.start, point.anchor_time = series.anchor if series.anchor_time != NEVER else math.nan, series.anchor_time
        estimate(scan.schema, scan.store, series, point, series.anchor_time, NEVER)


@kernel
def repair_by_peers(scan: Scan, series: Record, point: Record) -> bool:
    """For a series that has been faulty for as long as it is remembered: its peers' guess alone, if they are good."""
    guess = scan.scratch.rows.outlook.guess
    if not are_good(scan.peers, series, point.time, guess):
        return False
    own, away = scan.peers.table[series.profile.peering], _PEERS_WIDTH * guess.deviation
    point.value, point.method = unwarp(own, guess.value), Method.REGRESSION.value
    point.width = 0.5 * (unwarp(own, guess.value + away) - unwarp(own, guess.value - away))
    name_peers(scan.peers, own, guess, point.peers)
    return True
