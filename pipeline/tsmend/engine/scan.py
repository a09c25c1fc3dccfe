"""The one serial loop: each point of each reading in turn gets its slot, and enters its series' rings.

A point is described the moment that its reading arrives, so it sees only what had come by then, and nothing depends
on where a batch ends.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.audit import audit
from tsmend.engine.buffers import Scan, add_bare, is_full, set_exact
from tsmend.engine.clock import position, vote
from tsmend.engine.intake import act_on_point, apply_rule, judge_point, write_point
from tsmend.engine.slots import fill_next, pass_by, place
from tsmend.engine.stowing import Bytes, load, store
from tsmend.kernels import NEVER, Record, Records, entry, hot, kernel, record
from tsmend.readings import Mark
from tsmend.repairers.points import REPAIR
from tsmend.repairs import Cause, Method, Note, Reason
from tsmend.series.profile import ON_CHANGE
from tsmend.series.rhythm import slots_between
from tsmend.windows.rings import EMPTY, RING

Rows = NDArray[np.int64]

_FILLS_A_SWEEP = 4  # for one series, so that a jump of the partition's clock brings no flood


PROBE = record(time="i8", period="i8", open="i8")


class Sensors(NamedTuple):
    """One partition's sensors."""

    clock: Record
    records: Records
    series: NDArray[np.int32]  # (sensors, C): each series' row in the store, or -1


class ScanInput(NamedTuple):
    """Readings in, and what is said of each. An array that the readings lack has no rows."""

    sensors: NDArray[np.int64]  # each reading's row, or -1 if its sensor is not held
    times: NDArray[np.int64]
    values: NDArray[np.float64]
    marks: NDArray[np.uint8]
    truths: NDArray[np.float64]
    spellings: NDArray[np.uint8]
    fillable: NDArray[np.bool_]
    long_form: bool
    suspects: NDArray[np.bool_]
    causes: NDArray[np.uint8]
    notes: NDArray[np.uint8]
    details: NDArray[np.int64]


@entry
def scan_readings(
    first_part: tuple[Scan, Sensors, ScanInput], stowed: Bytes, turns: Rows, done: Rows, turn: int
) -> int:
    """Goes on from a turn. Returns the one in which the output filled up or got a run's end, or else their number.

    The other parts are `stowed`. `done` counts each part's scanned readings.
    """
    store(stowed[0], first_part)
    while turn < len(turns):
        scan, sensors, batch = load(stowed[turns[turn, 0]], first_part)
        output, i, end = scan.output, done[scan.part], turns[turn, 1]
        while i < end and not is_full(output.counts):
            first, swept = output.counts.points, True
            if scan.config.fill_silence and sensors.clock.sweep >= 0:
                swept = _fill_silence(scan, sensors)
            if swept and batch.sensors[i] >= 0:
                _scan_reading(scan, sensors, batch, i)
            elif swept:
                _pass_untracked(scan, batch, i)
            for number in range(first, output.counts.points):
                output.points[number].reading, output.points[number].part = i, scan.part
            i += swept
        done[scan.part] = i
        if i < end or output.counts.ends:
            break
        turn += 1
    return turn


@hot
def _scan_reading(scan: Scan, sensors: Sensors, batch: ScanInput, i: int) -> None:
    sensor, time, columns, period = batch.sensors[i], batch.times[i], batch.values.shape[1], 0
    all_series, points = scan.store.series, scan.scratch.incoming
    if scan.config.audit_every:
        audit(scan, sensors.series[sensor], sensors.records[sensor].phase, time)
    if scan.config.ending:
        return
    for c in range(columns):
        incoming, row = points[c], sensors.series[sensor, c]
        incoming.truth = batch.truths[i, c] if len(batch.truths) else math.nan
        incoming.row, incoming.mark, incoming.suspect, incoming.cause = -1, batch.marks[i, c], False, 0
        if row < 0 or (batch.long_form and incoming.mark == Mark.ABSENT.value and math.isnan(incoming.truth)):
            continue
        series = all_series[row]
        incoming.time, incoming.value, incoming.gap, incoming.published = time, batch.values[i, c], 0, True
        if len(batch.spellings) and batch.spellings[i, c]:
            series.profile.habits.spelling = batch.spellings[i, c]
        apply_rule(scan, series, incoming)
        if incoming.state != EMPTY:
            incoming.row = row
            note, detail = place(scan, series, incoming, batch.fillable[i])
            if note > batch.notes[i] or (note == batch.notes[i] and detail > batch.details[i]):
                batch.notes[i], batch.details[i] = note, detail
            period = series.long.period if not period else min(period, series.long.period)
        elif series.slot:
            pass_by(scan, series, time, batch.fillable[i])
    for c in range(columns):
        if points[c].row >= 0:
            write_point(all_series[points[c].row], points[c])
    for c in range(columns):
        if points[c].row >= 0:
            judge_point(scan, all_series[points[c].row], points[c])
    for c in range(columns):
        if points[c].row >= 0:
            act_on_point(scan, all_series[points[c].row], points[c])
        batch.suspects[i, c], batch.causes[i, c] = points[c].suspect, points[c].cause
    if period:
        vote(sensors.clock, sensors.records, sensor, time, period)


@kernel
def _pass_untracked(scan: Scan, batch: ScanInput, i: int) -> None:
    """With no history there is nothing to repair from, but a value known to be bad still must not pass."""
    batch.notes[i] = Note.UNTRACKED.value
    for c in range(batch.values.shape[1]):
        raw, mark = batch.values[i, c], batch.marks[i, c]
        if len(batch.truths) and math.isfinite(batch.truths[i, c]):
            point = add_bare(scan.output, c, batch.times[i], raw, REPAIR, Reason.REFERENCE.value)
            set_exact(point, batch.truths[i, c], Method.REFERENCE.value)
        elif mark == Mark.FLAGGED.value:
            add_bare(scan.output, c, batch.times[i], raw, REPAIR, Reason.FLAGGED.value)
        elif mark == Mark.UNSURE.value:
            batch.suspects[i, c], batch.causes[i, c] = True, Cause.QUALITY.value


@kernel
def _fill_silence(scan: Scan, sensors: Sensors) -> bool:
    """Fills the slots of sensors that the partition's clock has left behind. False if the output filled up first."""
    clock = sensors.clock
    while clock.sweep < len(sensors.records):
        sensor = sensors.records[clock.sweep]
        if is_full(scan.output.counts):
            return False
        if sensor.readings and clock.time - position(sensor) > sensor.period:
            for row in sensors.series[clock.sweep]:
                if row >= 0:
                    _fill_series(scan, scan.store.series[row], clock.time - sensor.offset)
        clock.sweep += 1
    clock.sweep = -1
    return True


@kernel
def _fill_series(scan: Scan, series: Record, now: int) -> None:
    """`now` is by the sensor's own clock, so a sensor whose clock is behind is not taken for quiet."""
    rhythm = series.profile.rhythm
    if not (series.slot and rhythm.sure) or series.pending_jump.time != NEVER or series.passed != NEVER:
        return
    for _ in range(_FILLS_A_SWEEP):
        if series.silent >= scan.config.max_gap or now - series.time <= 2 * rhythm.period:
            return
        fill_next(scan, series)


@entry
def count_ahead(
    all_series: Records,
    rows: NDArray[np.int32],
    times: NDArray[np.int64],
    marks: NDArray[np.uint8],
    limit: int,
    probes: Records,
    out: NDArray[np.int64],
) -> None:
    """How many slots each reading may fill, or revise of the runs now open. Moves no clock.

    `rows` is each point's series. `probes` is scratch, with a PROBE for each series.
    """
    for i in range(len(times)):
        for row in rows[i]:
            if row >= 0:
                series = all_series[row]
                probes[row].time = max(series.time, series.pending_jump.time) if series.slot else NEVER
                probes[row].period = series.profile.rhythm.period
                probes[row].open = min(series.slot - series.anchor_slot, RING) if series.open else 0
    for i in range(len(times)):
        revised = filled = 0
        for c in range(rows.shape[1]):
            if rows[i, c] < 0 or marks[i, c] == Mark.ABSENT.value:
                continue
            probe, mode = probes[rows[i, c]], all_series[rows[i, c]].profile.rhythm.mode
            if probe.open and marks[i, c] == Mark.GOOD.value:
                revised, probe.open = max(revised, probe.open), 0
            if probe.time != NEVER and mode != ON_CHANGE and times[i] - probe.time > probe.period:
                filled = max(filled, min(slots_between(probe.time, times[i], probe.period) - 1, limit))
            elif 0 < times[i] - probe.time < probe.period // 2:  # the series may be about to learn this period
                probe.period = times[i] - probe.time
            probe.time = times[i]
        out[i] = revised + filled
