"""The auditor: a two-way LSTM that scores every point of a short ring as faulty.

It reads a sheet made from raw values and the model. No verdict is in it, so none rests on another.
"""

import math

import numpy as np

from tsmend.engine.layers import dense, rectify, score, squash, tanh
from tsmend.readings import DAY
from tsmend.windows.features import day_wave
from tsmend.windows.kernels import Floats, Record, kernel
from tsmend.windows.layout import (
    AUDIT_STATE,
    AUDIT_WIDTH,
    COUNTER,
    LEVEL,
    RING,
    SHARED_COLUMNS,
    SHEET_COLUMNS,
    SUSPECT,
    TRUSTED,
    Frame,
    Sensor,
)
from tsmend.windows.rings import change, trained_shape

# A channel's partners see its first SHARED_COLUMNS columns.
PRESENT, _MOVE_NEARBY, _MOVE_SPREAD, _OFF_SHAPE, _GROWTH, _LEVEL = range(6)
_MOVE, _SIZE, _SIZE_NEARBY, _REPEAT, _AT_LEAST, _DISTANCE, _ROUGHNESS = range(6, 13)
_HAS_SHAPE, _SHAPE, _SHAPE_MOVE, _MOVE_OFF_SHAPE, _DAY_SIN, _DAY_COS, _BEND = range(13, 20)
_PLACE, _OFF_MEDIAN = range(20, 22)
_NEARBY = 8  # slots on either side


@kernel
def write_sheet(frame: Frame, sensor: Sensor, c: int, sheet: Floats) -> None:
    """(RING, SHEET_COLUMNS), the oldest slot first. A flagged value counts as absent."""
    grid, channel, track, traits = frame.grid, frame.channels[c], sensor.tracks[c], sensor.traits[c]
    spread = max(traits.spread, 0.05 * channel.spread) if traits.spread else channel.spread
    previous = previous_shape = math.nan
    previous_at, pace, place = 0, 0.0, 0.0
    for i in range(RING):
        row, at = sheet[i], (sensor.clock.slot + 1 + i) % RING
        for j in range(SHEET_COLUMNS):
            row[j] = 0.0
        if track.states[at] not in (TRUSTED, SUSPECT):
            continue
        value, time = track.values[at], track.times[at]
        shape = value + trained_shape(grid, channel, traits, time, value) if grid.span >= DAY else math.nan
        row[PRESENT], row[_DAY_SIN], row[_DAY_COS] = 1.0, day_wave(grid, time, 0), day_wave(grid, time, DAY // 4)
        if channel.kind == LEVEL:
            row[_LEVEL] = squash((value - channel.centre) / channel.scale)
            row[_AT_LEAST] = value <= channel.least + channel.step
        if shape == shape and channel.kind != COUNTER:
            row[_HAS_SHAPE], row[_OFF_SHAPE] = 1.0, squash(2.0 * (value - shape) / spread)
            row[_SHAPE] = squash(change(channel, shape, channel.centre) / channel.scale)
        if previous == previous:
            move = change(channel, value, previous)
            expected = change(channel, shape, previous_shape) if row[_HAS_SHAPE] else 0.0
            row[_MOVE], row[_MOVE_OFF_SHAPE] = move / channel.step, (move - expected) / channel.step
            row[_DISTANCE], row[_REPEAT] = math.sqrt(i - previous_at), move == 0.0
            row[_SIZE] = math.sqrt(min(abs(row[_MOVE]), 1e6) / row[_DISTANCE])
            place += move / channel.step
            row[_BEND], pace = squash((move / (i - previous_at) - pace) / channel.jitter), move / (i - previous_at)
            row[_MOVE_SPREAD], row[_SHAPE_MOVE] = squash(3.0 * move / spread), squash(3.0 * expected / spread)
            if channel.kind == LEVEL and channel.least >= -0.1 * channel.spread:
                row[_GROWTH] = squash(8.0 * move / (abs(value) + abs(previous) + 0.1 * channel.spread))
        previous, previous_shape, previous_at, row[_PLACE] = value, shape, i, place
    _set_against_neighbours(sheet, channel.step / spread)


@kernel
def _median_place(sheet: Floats, i: int) -> float:
    low, high = max(i - _NEARBY, 0), min(i + _NEARBY + 1, RING)
    for guess in range(low, high):
        below = above = count = 0.0
        for near in range(low, high * int(sheet[guess, PRESENT])):
            count += sheet[near, PRESENT]
            below += sheet[near, PRESENT] * (sheet[near, _PLACE] < sheet[guess, _PLACE])
            above += sheet[near, PRESENT] * (sheet[near, _PLACE] > sheet[guess, _PLACE])
        if count and 2.0 * max(below, above) <= count:
            return float(sheet[guess, _PLACE])
    return 0.0


@kernel
def _set_against_neighbours(sheet: Floats, step: float) -> None:
    """Turns the moves and places, so far in usual steps, into their final form. A usual step is `step` spreads."""
    places = points = 0.0
    for i in range(RING):
        total = count = 0.0
        for near in range(max(i - _NEARBY, 0), min(i + _NEARBY + 1, RING)):
            total, count = total + sheet[near, _SIZE], count + (sheet[near, _DISTANCE] > 0.0)
        sheet[i, _ROUGHNESS] = (total / max(count, 1.0)) ** 2 + 0.3
        if sheet[i, PRESENT]:
            sheet[i, _OFF_MEDIAN] = squash((sheet[i, _PLACE] - _median_place(sheet, i)) / sheet[i, _ROUGHNESS])
            places, points = places + sheet[i, _PLACE], points + 1.0
    for i in range(RING):
        row = sheet[i]
        if row[_DISTANCE]:
            row[_MOVE_NEARBY] = squash(row[_MOVE] / row[_ROUGHNESS] / row[_DISTANCE])
            row[_MOVE], row[_MOVE_OFF_SHAPE] = squash(row[_MOVE]), squash(row[_MOVE_OFF_SHAPE] / row[_ROUGHNESS])
            row[_SIZE], row[_SIZE_NEARBY] = abs(row[_MOVE]), abs(row[_MOVE_NEARBY])
            row[_DISTANCE] = squash(row[_DISTANCE] - 1.0)
        if row[PRESENT]:
            row[_PLACE] = squash(4.0 * step * (row[_PLACE] - places / points))
        row[_ROUGHNESS] = squash(row[_ROUGHNESS])


@kernel
def score_ring(frame: Frame, auditor: Record, sheets: Floats, c: int, pad: Record, scores: Floats) -> None:
    """Scores channel c's points from all channels' `sheets`. `pad` is scratch."""
    channel, width = frame.channels[c], SHEET_COLUMNS + frame.grid.partners * SHARED_COLUMNS
    for i in range(RING):
        for j in range(SHEET_COLUMNS):
            pad.inputs[j] = sheets[c, i, j]
        for m in range(frame.grid.partners):
            for j in range(SHARED_COLUMNS):
                pad.inputs[SHEET_COLUMNS + m * SHARED_COLUMNS + j] = sheets[channel.partners[m], i, j]
        dense(pad.inputs[:width], channel.sheet_weights, channel.sheet_bias, pad.read[i])
        rectify(pad.read[i])
    for way in range(2):
        _sweep(auditor, way, pad)
    for i in range(RING):
        scores[i] = score(pad.swept[i], auditor.second, auditor.second_bias, auditor.last, pad.waist)


@kernel
def _sweep(auditor: Record, way: int, pad: Record) -> None:
    """The LSTM forwards or backwards. A gate's sigmoid is (1 + tanh(x / 2)) / 2, with the halving in its weights."""
    seen, gates, cells, half, one = pad.seen, pad.gates, pad.cells, np.float32(0.5), np.float32(1)
    for j in range(AUDIT_STATE):
        seen[AUDIT_WIDTH + j] = cells[j] = 0.0
    for count in range(RING):
        i = RING - 1 - count if way else count
        for j in range(AUDIT_WIDTH):
            seen[j] = pad.read[i, j]
        dense(seen, auditor.gates[way], auditor.gates_bias[way], gates)
        for j in range(4 * AUDIT_STATE):
            gates[j] = tanh(gates[j])
        for j in range(AUDIT_STATE):
            cells[j] = half * (
                (one + gates[AUDIT_STATE + j]) * cells[j] + (one + gates[j]) * gates[2 * AUDIT_STATE + j]
            )
            seen[AUDIT_WIDTH + j] = half * (one + gates[3 * AUDIT_STATE + j]) * tanh(cells[j])
        for j in range(AUDIT_STATE):
            pad.swept[i, way * AUDIT_STATE + j] = seen[AUDIT_WIDTH + j]
