"""Reads and writes of the two rings.

The short ring is indexed by slot and holds raw values with their states. The long ring is indexed by time, so its
cells do not depend on where a replay began; it holds trusted values alone, as float32 around a float64 centre.
"""

import math

import numpy as np

from tsmend.readings import DAY, WEEK
from tsmend.windows.kernels import Record, hot, kernel
from tsmend.windows.layout import (
    ANGLE,
    EMPTY,
    FLAGGED,
    NEVER,
    RING,
    SHAPE_BINS,
    TRUSTED,
    UNSURE,
    WEEK_BINS,
    Sensor,
)

_RECENTRE = 1e4  # spreads between a value and the centre, past which float32 would blur it


@kernel
def change(channel: Record, value: float, origin: float) -> float:
    """value - origin; for an angle, the short way round."""
    if channel.kind == ANGLE:
        return value - origin - 360.0 * float(np.floor((value - origin) / 360.0 + 0.5))
    return value - origin


@kernel
def has_raw(track: Record, slot: int) -> bool:
    return bool(FLAGGED <= track.states[slot % RING] <= UNSURE)


@kernel
def is_trusted(track: Record, slot: int) -> bool:
    return bool(track.states[slot % RING] == TRUSTED)


@kernel
def is_wild(channel: Record, value: float) -> bool:
    return bool(value < channel.wild_low or value > channel.wild_high)


@kernel
def write(track: Record, slot: int, state: int, value: float, time: int) -> None:
    track.states[slot % RING] = state
    track.values[slot % RING] = value
    track.times[slot % RING] = time


@kernel
def line_at(channel: Record, track: Record, slot: int, oldest: int, newest: int) -> float:
    """The straight line between the trusted points around a slot, one of them if the other is out of range, or NaN."""
    before, after, oldest = slot, slot, max(oldest, newest - RING + 1)
    while before >= oldest and not is_trusted(track, before):
        before -= 1
    while after <= newest and not is_trusted(track, after):
        after += 1
    if before < oldest:
        return float(track.values[after % RING]) if after <= newest else math.nan
    value = float(track.values[before % RING])
    if after > newest or after == before:
        return value
    return value + change(channel, track.values[after % RING], value) * (slot - before) / (after - before)


@kernel
def forget_runs(sensor: Sensor) -> None:
    """Empties the short ring."""
    for c in range(len(sensor.tracks)):
        track = sensor.tracks[c]
        track.anchor_time = NEVER
        track.anchor_slot = track.doubted = track.known = track.repeats = track.wild = track.open = track.primed = 0
        track.last, track.reference_slot = math.nan, 0
        for i in range(RING):
            track.states[i] = EMPTY


@hot
def advance(grid: Record, sensor: Sensor, slots: int, time: int) -> None:
    """Moves the sensor's clock, and empties the cells that it passes."""
    clock, long = sensor.clock, sensor.long
    for c in range(len(sensor.tracks)):
        for slot in range(clock.slot + 1, clock.slot + 1 + min(slots, RING)):
            sensor.tracks[c].states[slot % RING] = EMPTY
    cell = cell_of(grid, time)
    passed = len(long) if cell <= clock.cell - len(long) else min(cell - clock.cell, len(long))
    for back in range(passed):
        row = (cell - back) % len(long)
        for c in range(long.shape[1]):
            long[row, c] = math.nan
    if passed > 0:
        clock.cell = cell
    clock.slot += slots
    clock.time = time


@kernel
def cell_of(grid: Record, time: int) -> int:
    return int((time + grid.cell // 2) // grid.cell)


@hot
def remember(grid: Record, channel: Record, sensor: Sensor, c: int, value: float, time: int) -> None:
    """Puts a trusted value in the long ring."""
    track, long = sensor.tracks[c], sensor.long
    cell = min(cell_of(grid, time), sensor.clock.cell)
    if not abs(value - track.centre) <= _RECENTRE * channel.spread:
        for row in range(len(long)):
            moved = long[row, c] + (track.centre - value)
            long[row, c] = moved if abs(moved) <= _RECENTRE**2 * channel.spread else math.nan
        track.centre = value
    if cell > sensor.clock.cell - len(long):
        long[cell % len(long), c] = value - track.centre


@kernel
def row_of(sensor: Sensor, cell: int) -> int:
    """Where the long ring holds a cell and the one before it, or -1."""
    held = sensor.clock.cell - len(sensor.long) + 1 < cell <= sensor.clock.cell
    return cell % len(sensor.long) if held else -1


@kernel
def recall(channel: Record, sensor: Sensor, c: int, row: int, origin: float) -> float:
    """A cell's value as a change from `origin`, or NaN."""
    return change(channel, sensor.long[row, c] + sensor.tracks[c].centre, origin) if row >= 0 else math.nan


@kernel
def recall_smooth(channel: Record, sensor: Sensor, c: int, row: int, origin: float) -> float:
    """As `recall`, averaged with the neighbouring cells. The cell must be older than the newest."""
    if row < 0:
        return math.nan
    last = len(sensor.long) - 1
    here = recall(channel, sensor, c, row, origin)
    before = recall(channel, sensor, c, row - 1 if row else last, origin)
    after = recall(channel, sensor, c, row + 1 if row < last else 0, origin)
    around = 0.5 * (before + after)
    if around != around:
        return here if here == here else before if before == before else after
    return 0.5 * (here + around) if here == here else around


@kernel
def utc_offset(grid: Record, time: int) -> int:
    low, high = 0, grid.shifts
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if grid.shift_times[middle] <= time else (low, middle)
    return int(grid.shift_offsets[low])


@kernel
def week_bin(grid: Record, time: int) -> int:
    return int((time + utc_offset(grid, time)) % WEEK * WEEK_BINS // WEEK)


@kernel
def segment_row(grid: Record, sensor: Sensor, time: int, segment: int) -> int:
    """The long ring's row that a segment lines up with `time`. Whole days follow the local clock."""
    then = time - grid.lags[segment]
    if grid.shifts > 1 and grid.lags[segment] % DAY == 0:
        then += utc_offset(grid, time) - utc_offset(grid, then)
    cell = cell_of(grid, then)
    return row_of(sensor, cell) if cell < sensor.clock.cell else -1


@kernel
def trained_shape(grid: Record, channel: Record, traits: Record, time: int, origin: float) -> float:
    """The daily shape that the model stored for this sensor, as a change from `origin`, or NaN."""
    place = (time + utc_offset(grid, time)) % DAY * SHAPE_BINS / DAY
    before = int(place)
    shape = traits.shape[before] + (traits.shape[(before + 1) % SHAPE_BINS] - traits.shape[before]) * (place - before)
    return change(channel, traits.centre + shape, origin)
