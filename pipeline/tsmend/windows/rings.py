"""One series' state, and its short ring.

The short ring is indexed by slot, and holds raw values with their states. Every series counts its own slots.
"""

import math
from typing import NamedTuple

from tsmend.kernels import NEVER, Floats, Record, Records, hot, kernel, record
from tsmend.series.kinds import change, is_held
from tsmend.series.profile import PERIODIC, PROFILE, TRAINED
from tsmend.series.rhythm import slots_between
from tsmend.series.scale import is_junk
from tsmend.windows.dynamics import CALIBRATION, DYNAMICS, MAX_SIBLINGS
from tsmend.windows.run_memory import RUN_MEMORY

REACH = 96
"""The generator carries its state through a run's first REACH slots. Past them it takes each point by itself."""
RECENT = 16
"""Slots in the recent window, which ends at the last trusted point before a run: its anchor."""
RING = 128
FINAL_REACH = RING - RECENT - 2
"""The longest run that the short ring holds together with its recent window and its end."""
KNOWN = 4
"""Trusted points that a series needs before the networks are used on it."""
APART = 2**40
"""In place of the offset between two series' slots, where they do not line up."""

# What a cell of the short ring holds. FLAGGED, SUSPECT and UNSURE cells have a raw value that may be wrong.
# A DROPPED one is flagged, and fell to exactly zero, which says nothing of the signal.
EMPTY, TRUSTED, FLAGGED, SUSPECT, UNSURE, MISSING, FILLED, UNFILLED, SUPERSEDED, DROPPED = range(10)

LONG_RING = record(
    cell="i8",  # its step in time
    newest="i8",  # the number of its newest cell, or NEVER
    span="i8",  # how far back the segments reach
    period="i8",  # the period that these were chosen for
    centre="f8",
    first_segment="i4",  # those before it are shorter than the period
)

PENDING_JUMP = record(time="i8", value="f8", truth="f8", mark="u1")
"""A point whose time is far from the series' clock. It waits for the next to confirm the jump."""

SERIES = record(
    slot="i8",  # 0 until its first reading
    time="i8",  # of the reading that opened the slot
    high="i8",  # the latest time that its clock has steadily reached
    passed="i8",  # when its sensor last reported without it, if that was in a later slot, or NEVER
    valued="i8",  # when it last had a value
    last="f8",  # its last raw value
    good_slot="i8",  # of the last value that its source called good
    anchor_slot="i8",
    anchor_time="i8",  # NEVER without an anchor
    anchor="f8",
    anchor_raw="f8",  # differs from the anchor where a reference replaced it
    row="i4",  # its place in the store
    rule="i4",  # and its rule's
    column="i2",  # of its channel in the readings
    silent="i2",  # slots filled since the last reading
    far="i2",  # points in a row that are out of range,
    lively="i2",  # the evidence that they are a live signal,
    jumped="?",  # and whether they came by a jump
    failed="f8",  # its last value that was out of range or out of bounds,
    failed_slot="i8",  # and that value's slot
    known="u1",  # trusted points so far, up to KNOWN
    repeats="u1",
    open="?",  # a run is open,
    doubted="?",  # it has suspect points,
    primed="?",  # and the generator holds a state for it
    lane="i4",  # of the open run in this scan, or -1
    audited="i4",  # the round of its last audit
    run_since="i8",  # the time of the open run's first point,
    run_slot="i8",  # and its slot
    reference_slot="i8",  # the latest in which a reference replaced the value
    risen="f8",  # a counter's last live repair,
    risen_from="i8",  # and that run's anchor time
    siblings=("i4", MAX_SIBLINGS),  # their rows, closest first, or -1
    next_row="i4",  # of its sensor's next series by name, round in a circle
    phase="i4",  # its sensor's, which spreads periodic work
    dynamics=DYNAMICS,
    calibration=CALIBRATION,
    run=RUN_MEMORY,
    pending_jump=PENDING_JUMP,
    long=LONG_RING,
    profile=PROFILE,
    states=("u1", RING),
    verdicts=("u1", RING),  # see detect/table.py
    values=("f8", RING),
    times=("i8", RING),
)


class Store(NamedTuple):
    """One partition's series, each in a row."""

    series: Records
    long: Floats  # (rows, cells)


@kernel
def state_at(series: Record, slot: int) -> int:
    return int(series.states[slot % RING]) if series.slot - RING < slot <= series.slot else EMPTY


@kernel
def is_trusted(series: Record, slot: int) -> bool:
    return state_at(series, slot) == TRUSTED


@kernel
def has_raw(series: Record, slot: int, trusted: float) -> bool:
    """Whether a slot has a faulty value that may still say something. `trusted` is a value from just before it."""
    faulty = FLAGGED <= series.states[slot % RING] <= UNSURE
    return bool(faulty and not is_junk(series.profile, series.values[slot % RING], trusted))


@kernel
def write(series: Record, state: int, value: float, time: int) -> None:
    """Fills in the newest slot."""
    at = series.slot % RING
    series.states[at], series.values[at], series.times[at] = state, value, time


@kernel
def line_at(series: Record, slot: int, oldest: int) -> float:
    """The straight line between the trusted points around a slot, one of them if the other is out of range, or NaN."""
    before, after, oldest = min(slot, series.slot), slot, max(oldest, series.slot - RING + 1)
    while before >= oldest and not is_trusted(series, before):
        before -= 1
    while after <= series.slot and not is_trusted(series, after):
        after += 1
    if before < oldest:
        return float(series.values[after % RING]) if after <= series.slot else math.nan
    value = float(series.values[before % RING])
    if after > series.slot or after == before:
        return value
    return value + change(series.profile.kind, series.values[after % RING], value) * (slot - before) / (after - before)


@kernel
def slot_offset(series: Record, sibling: Record) -> int:
    """What to add to a slot of the series to get the sibling's slot at the same time, or APART."""
    own, other = series.profile.rhythm, sibling.profile.rhythm
    if (
        is_held(sibling.profile.kind) and sibling.profile.scale.source != TRAINED
    ):  # nothing has learnt what its jumps mean
        return APART
    if not sibling.slot or (own.mode == PERIODIC) != (other.mode == PERIODIC):
        return APART
    if own.mode != PERIODIC:
        return int(sibling.slot - series.slot) if sibling.time == series.time else APART
    ahead = slots_between(sibling.time, series.time, own.period) if sibling.time != series.time else 0
    return int(sibling.slot + ahead - series.slot) if own.period == other.period and abs(ahead) < RING else APART


@kernel
def forget_runs(series: Record) -> None:
    """Empties the short ring."""
    series.anchor_time, series.last = NEVER, math.nan
    series.anchor_slot = series.reference_slot = series.known = series.repeats = series.far = series.lively = 0
    series.failed_slot = 0
    series.open = series.doubted = series.primed = False
    for i in range(RING):
        series.states[i] = EMPTY


@hot
def advance_slots(series: Record, slots: int, time: int) -> None:
    """Moves the series' clock, and empties the cells that it passes."""
    for slot in range(series.slot + 1, series.slot + 1 + min(slots, RING)):
        series.states[slot % RING] = EMPTY
    series.slot += slots
    series.time = time


@kernel
def tick_of(series: Record) -> int:
    """A number for the newest slot. For a periodic series it does not depend on where a replay began."""
    rhythm = series.profile.rhythm
    return int(series.time // rhythm.period if rhythm.mode == PERIODIC else series.slot)
