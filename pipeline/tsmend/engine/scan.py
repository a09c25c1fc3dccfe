"""The one serial loop: each reading in turn gets its slot, and enters its sensor's rings.

A point is described the moment that its reading arrives, so it sees only what had come by then, and nothing depends
on where a batch ends.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.audit import audit, is_due
from tsmend.engine.intake import Reading, fill_slot, forget, take
from tsmend.engine.stream import tick
from tsmend.engine.untimely import pass_point
from tsmend.engine.work import REPAIR, Work, add_exact, add_point, is_full
from tsmend.readings import Mark
from tsmend.repairs import Method, Note, Reason
from tsmend.windows.kernels import Floats, Record, Records, entry, hot, inlined, kernel
from tsmend.windows.layout import EMPTY, NEVER, REACH, RING, Frame, Sensor
from tsmend.windows.rings import advance, forget_runs
from tsmend.windows.slots import slots_between


class Rings(NamedTuple):
    """One partition's sensors."""

    stream: Record
    clocks: Records  # (sensors,)
    tracks: Records  # (sensors, C)
    long: Floats  # (sensors, cells, C)
    traits: Records  # the model's: (trained sensors + 1, C)


class Batch(NamedTuple):
    """Readings in, and what is said of each."""

    rows: NDArray[np.int64]  # -1 for a sensor that is not held
    times: NDArray[np.int64]
    values: NDArray[np.float64]
    marks: NDArray[np.uint8]
    truths: NDArray[np.float64]  # (0, C) if there are none
    fillable: NDArray[np.bool_]
    suspects: NDArray[np.bool_]
    notes: NDArray[np.uint8]
    details: NDArray[np.int64]


@entry
def scan(frame: Frame, rings: Rings, work: Work, batch: Batch, reading: Reading, start: int) -> int:
    """Scans from `start` until the batch ends or the work is full, and returns how far it came.

    `reading` is scratch space.
    """
    desk = work.desk
    for i in range(start, len(batch.times)):
        desk.reading = i
        if is_full(desk) or (desk.fill_silence and not _fill_silence(frame, rings, work)):
            return i
        tick(rings.stream, batch.times[i], frame.grid.period)
        desk.row = batch.rows[i]
        if desk.row < 0:
            _pass_untracked(work, batch, i)
            continue
        sensor = _sensor(rings, desk.row)
        if sensor.clock.stray != NEVER:
            _settle_stray(frame, sensor, work, reading, batch.times[i])
        for c in range(len(reading.values)):
            reading.values[c], reading.marks[c], reading.suspects[c] = batch.values[i, c], batch.marks[i, c], False
            reading.truths[c] = batch.truths[i, c] if len(batch.truths) else math.nan
        batch.notes[i], batch.details[i] = _place(frame, sensor, work, reading, batch.times[i], batch.fillable[i])
        for c in range(len(reading.values)):
            batch.suspects[i, c] = reading.suspects[c]
        sensor.clock.heard, sensor.clock.heard_run = rings.stream.time, rings.stream.run
        sensor.clock.readings += 1
    return len(batch.times)


@inlined
def _sensor(rings: Rings, row: int) -> Sensor:
    return Sensor(rings.clocks[row], rings.tracks[row], rings.long[row], rings.traits[rings.clocks[row].traits])


@hot
def _place(frame: Frame, sensor: Sensor, work: Work, reading: Reading, time: int, fillable: bool) -> tuple[int, int]:
    """Gives the reading its slot. Returns its note and the note's detail."""
    clock, period, desk = sensor.clock, frame.grid.period, work.desk
    note = detail = gap = 0
    steps = slots_between(clock.time, time, period)
    if clock.slot == 0:
        forget(sensor, time)
        forget_runs(sensor)
        steps = 1
    elif steps <= -RING or steps > max(desk.max_gap, REACH) + 1:
        return _hold_stray(frame, sensor, work, reading, time)
    elif steps <= 0:
        note, detail = _pass_old(frame, sensor, work, reading, time, clock.slot + steps)
        if steps < 0:
            return note, detail
    elif time <= clock.high:  # a backlog is being sent again, and its slots were dealt with then
        note = Note.LATE.value
    else:
        empty = min(steps, slots_between(clock.high, time, period)) - 1
        if empty == steps - 1 and fillable and empty + clock.silent <= desk.max_gap:
            gap = empty
        elif empty > 0 and fillable and frame.grid.regular:
            note, detail = Note.LONG_GAP.value, empty
        clock.high = time if steps == 1 else clock.high
    if steps and desk.audit_every and clock.cell != NEVER and is_due(desk, clock, period, time):
        audit(frame, sensor, work)
    gap *= frame.grid.regular
    for filled in range(gap):
        fill_slot(frame, sensor, work, clock.slot + steps - filled)
    if steps:
        advance(frame.grid, sensor, steps - gap, time)
        clock.silent = 0 if fillable else desk.max_gap
    take(frame, sensor, work, reading, time, gap, True)
    return note, detail


@kernel
def _pass_old(frame: Frame, sensor: Sensor, work: Work, reading: Reading, time: int, slot: int) -> tuple[int, int]:
    """Deals with each point whose cell is past or taken, and leaves in the reading only the others."""
    late, repeated, filled = slot < sensor.clock.slot, False, NEVER
    for c in range(len(reading.values)):
        taken = sensor.tracks[c].states[slot % RING] != EMPTY
        if late or taken:
            repeated |= taken and reading.marks[c] != Mark.ABSENT.value
            filled = max(filled, pass_point(frame, sensor, work, reading, c, time, slot))
            reading.marks[c], reading.truths[c] = Mark.ABSENT.value, math.nan
    if filled != NEVER:
        return Note.SUPERSEDES.value, filled
    return Note.REPEATED.value if repeated else Note.LATE.value if late else Note.NONE.value, 0


@kernel
def _hold_stray(frame: Frame, sensor: Sensor, work: Work, reading: Reading, time: int) -> tuple[int, int]:
    """A long jump moves nothing yet. The reading is kept, in case the next one confirms it."""
    clock = sensor.clock
    for c in range(len(reading.values)):
        track = sensor.tracks[c]
        if clock.stray == NEVER or reading.marks[c] != Mark.ABSENT.value:
            track.stray, track.stray_mark, track.stray_truth = reading.values[c], reading.marks[c], reading.truths[c]
        pass_point(frame, sensor, work, reading, c, time, 0)
    first, newest = clock.stray == NEVER, max(clock.time, clock.high)
    clock.stray = time if first else clock.stray
    if time <= newest:
        return Note.LATE.value, 0
    empty = slots_between(newest, time, frame.grid.period) - 1
    return (Note.LONG_GAP.value, empty) if first and empty > 0 and frame.grid.regular else (Note.NONE.value, 0)


@kernel
def _settle_stray(frame: Frame, sensor: Sensor, work: Work, reading: Reading, time: int) -> None:
    """Moves the clock to the waiting reading if this one follows on from it, and otherwise drops it."""
    clock, period, stray = sensor.clock, frame.grid.period, sensor.clock.stray
    after, steps = slots_between(stray, time, period), slots_between(clock.time, stray, period)
    if after == 0:
        return
    clock.stray = NEVER
    if after < 0 or (steps < 0 and 2 * after >= -steps):
        return
    if abs(stray - clock.time) > work.desk.horizon:
        forget(sensor, stray)
    if steps < 0 or clock.cell == NEVER:
        forget_runs(sensor)
    advance(frame.grid, sensor, min(abs(steps), 2**32), stray)
    clock.silent = 0
    for c in range(len(reading.values)):
        track = sensor.tracks[c]
        reading.values[c], reading.marks[c], reading.truths[c] = track.stray, track.stray_mark, track.stray_truth
    take(frame, sensor, work, reading, stray, 0, False)


@kernel
def _pass_untracked(work: Work, batch: Batch, i: int) -> None:
    """With no history there is nothing to repair from, but a value known to be bad still must not pass."""
    batch.notes[i] = Note.UNTRACKED.value
    for c in range(batch.values.shape[1]):
        raw, mark = batch.values[i, c], batch.marks[i, c]
        if len(batch.truths) and math.isfinite(batch.truths[i, c]):
            truth = batch.truths[i, c]
            add_exact(work, c, batch.times[i], raw, truth, REPAIR, Reason.REFERENCE.value, Method.REFERENCE.value)
        elif mark == Mark.FLAGGED.value:
            add_point(work, c, batch.times[i], raw, REPAIR, Reason.FLAGGED.value)
        else:
            batch.suspects[i, c] = mark == Mark.UNSURE.value


@kernel
def _fill_silence(frame: Frame, rings: Rings, work: Work) -> bool:
    """Once a period of stream time, fills the slots of quiet sensors. False if the work filled up first.

    Silence is measured on the stream's clock, so a sensor whose own clock is behind is not taken for quiet.
    """
    stream, period, desk = rings.stream, frame.grid.period, work.desk
    if stream.time // period == stream.swept or not frame.grid.regular:
        return True
    while stream.sweep < len(rings.clocks):
        clock = rings.clocks[stream.sweep]
        quiet = min(stream.time - clock.heard, stream.run - clock.heard_run)
        while clock.slot and clock.stray == NEVER and clock.silent < min(desk.max_gap, quiet / period - 2.5):
            if is_full(desk):
                return False
            desk.row = stream.sweep
            fill_slot(frame, _sensor(rings, desk.row), work, 0)
            clock.silent += 1
        stream.sweep += 1
    stream.sweep, stream.swept = 0, stream.time // period
    return True


@entry
def count_ahead(
    rings: Rings,
    rows: NDArray[np.int64],
    times: NDArray[np.int64],
    marks: NDArray[np.uint8],
    period: int,
    limit: int,
    out: NDArray[np.int64],
) -> None:
    """How many slots each reading may fill, or revise of the runs now open. Moves no clock."""
    for row in rows:
        if row >= 0:
            clock = rings.clocks[row]
            clock.probe, clock.probe_open = max(clock.time, clock.stray) if clock.slot else NEVER, clock.slot > 0
    for i, row in enumerate(rows):
        if row < 0:
            continue
        clock, still_open = rings.clocks[row], False
        for c in range(marks.shape[1] * clock.probe_open):
            track = rings.tracks[row, c]
            if track.open and marks[i, c] == Mark.GOOD.value:
                out[i] = max(out[i], min(clock.slot - track.anchor_slot, RING))
            still_open |= track.open > 0
        if clock.probe != NEVER:
            out[i] += min(max(slots_between(clock.probe, times[i], period) - 1, 0), limit)
        clock.probe, clock.probe_open = times[i], still_open and not out[i]
