"""What the two-sided scorer reads: a row for each slot of a short ring, oldest first.

The rows are made from the series' raw values, its profile, and its peers' trusted values. No audit's verdict is in
them, so none rests on another.
"""

import math

from tsmend.features.detector import squash
from tsmend.features.live import day_wave
from tsmend.features.table import OWN_SEQUENCE, Sequence
from tsmend.kernels import Floats, Record, kernel
from tsmend.peers.guess import guess_level
from tsmend.peers.table import Peers, unwarp, warp
from tsmend.readings import DAY
from tsmend.schema import Schema, trained_shape
from tsmend.series.kinds import can_grow, change, has_level, only_rises, scaled_level
from tsmend.series.scale import spread_of
from tsmend.windows.rings import RING, SUSPECT, TRUSTED

_NEARBY = 8  # slots on either side


@kernel
def write_sequence(schema: Schema, series: Record, rows: Floats) -> None:
    """`rows` is (RING, Sequence). A flagged value counts as absent."""
    profile, scale, kind = series.profile, series.profile.scale, series.profile.kind
    spread, previous, previous_shape = spread_of(scale), math.nan, math.nan
    previous_at, pace, place = 0, 0.0, 0.0
    for i in range(RING):
        row, at = rows[i], (series.slot + 1 + i) % RING
        for j in range(OWN_SEQUENCE):
            row[j] = 0.0
        if series.states[at] not in (TRUSTED, SUSPECT):
            continue
        value, time = series.values[at], series.times[at]
        shape = value + trained_shape(schema, profile, time, value) if series.long.span >= DAY else math.nan
        row[Sequence.IS_PRESENT], row[Sequence.LEVEL] = 1.0, squash(scaled_level(profile, value))
        row[Sequence.DAY_SIN] = day_wave(schema.layout, series, time, 0)
        row[Sequence.DAY_COS] = day_wave(schema.layout, series, time, DAY // 4)
        row[Sequence.IS_AT_LEAST] = has_level(kind) and value <= scale.least + scale.step
        if shape == shape and not only_rises(kind):
            row[Sequence.HAS_SHAPE], row[Sequence.OFF_SHAPE] = 1.0, squash(2.0 * (value - shape) / spread)
            row[Sequence.SHAPE] = squash(change(kind, shape, scale.centre) / scale.width)
        if previous == previous:
            move, distance = change(kind, value, previous), i - previous_at
            expected = change(kind, shape, previous_shape) if row[Sequence.HAS_SHAPE] else 0.0
            row[Sequence.MOVE], row[Sequence.MOVE_OFF_SHAPE] = move / scale.step, (move - expected) / scale.step
            row[Sequence.DISTANCE], row[Sequence.IS_REPEAT] = math.sqrt(distance), move == 0.0
            row[Sequence.SIZE] = math.sqrt(min(abs(row[Sequence.MOVE]), 1e6) / row[Sequence.DISTANCE])
            row[Sequence.BEND], pace = squash((move / distance - pace) / scale.jitter), move / distance
            row[Sequence.MOVE_IN_SPREADS] = squash(3.0 * move / spread)
            row[Sequence.SHAPE_MOVE] = squash(3.0 * expected / spread)
            if can_grow(profile):
                row[Sequence.GROWTH] = squash(8.0 * move / (abs(value) + abs(previous) + 0.1 * scale.unit))
            place += move / scale.step
        previous, previous_shape, previous_at, row[Sequence.PLACE] = value, shape, i, place
    _set_against_neighbours(rows, scale.step / spread)


@kernel
def set_against_peers(peers: Peers, series: Record, guess: Record, rows: Floats) -> None:
    """After `write_sequence`, for a series that has peers. `guess` is scratch."""
    own, spread, previous = peers.table[series.profile.peering], spread_of(series.profile.scale), math.nan
    for i in range(RING):
        row, at = rows[i], (series.slot + 1 + i) % RING
        if row[Sequence.IS_PRESENT] and guess_level(peers, own, series.times[at], series.profile.rhythm.period, guess):
            miss = warp(own, series.values[at]) - guess.value
            row[Sequence.PEERS_FIT], row[Sequence.OFF_PEERS] = 1.0 - guess.unexplained, squash(miss / guess.deviation)
            row[Sequence.OFF_PEERS_IN_SPREADS] = squash(4.0 * (series.values[at] - unwarp(own, guess.value)) / spread)
            if previous == previous:
                row[Sequence.MOVE_OFF_PEERS] = squash(2.0 * (miss - previous) / guess.deviation)
            previous = miss


@kernel
def _median_place(rows: Floats, i: int) -> float:
    low, high = max(i - _NEARBY, 0), min(i + _NEARBY + 1, RING)
    for guess in range(low, high):
        below = above = count = 0.0
        for near in range(low, high * int(rows[guess, Sequence.IS_PRESENT])):
            present = rows[near, Sequence.IS_PRESENT]
            count += present
            below += present * (rows[near, Sequence.PLACE] < rows[guess, Sequence.PLACE])
            above += present * (rows[near, Sequence.PLACE] > rows[guess, Sequence.PLACE])
        if count and 2.0 * max(below, above) <= count:
            return float(rows[guess, Sequence.PLACE])
    return 0.0


@kernel
def _set_against_neighbours(rows: Floats, step: float) -> None:
    """Turns the moves and places, so far in usual steps, into their final form. A usual step is `step` spreads."""
    places = points = 0.0
    for i in range(RING):
        row, total, count = rows[i], 0.0, 0.0
        for near in range(max(i - _NEARBY, 0), min(i + _NEARBY + 1, RING)):
            total, count = total + rows[near, Sequence.SIZE], count + (rows[near, Sequence.DISTANCE] > 0.0)
        row[Sequence.ROUGHNESS] = (total / max(count, 1.0)) ** 2 + 0.3
        if row[Sequence.IS_PRESENT]:
            row[Sequence.OFF_MEDIAN] = squash((row[Sequence.PLACE] - _median_place(rows, i)) / row[Sequence.ROUGHNESS])
            places, points = places + row[Sequence.PLACE], points + 1.0
    for i in range(RING):
        row = rows[i]
        roughness, distance = row[Sequence.ROUGHNESS], row[Sequence.DISTANCE]
        if distance:
            row[Sequence.MOVE_AGAINST_NEARBY] = squash(row[Sequence.MOVE] / roughness / distance)
            row[Sequence.MOVE] = squash(row[Sequence.MOVE])
            row[Sequence.MOVE_OFF_SHAPE] = squash(row[Sequence.MOVE_OFF_SHAPE] / roughness)
            row[Sequence.SIZE], row[Sequence.DISTANCE] = abs(row[Sequence.MOVE]), squash(distance - 1.0)
            row[Sequence.SIZE_AGAINST_NEARBY] = abs(row[Sequence.MOVE_AGAINST_NEARBY])
        if row[Sequence.IS_PRESENT]:
            row[Sequence.PLACE] = squash(4.0 * step * (row[Sequence.PLACE] - places / points))
        row[Sequence.ROUGHNESS] = squash(roughness)
