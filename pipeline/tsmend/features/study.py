"""Brings a series' dynamics up to date from its rings, and chooses the siblings of a series that no training knows."""

import math

from tsmend.kernels import Floats, Record, clip, kernel, record
from tsmend.schema import MAX_SEGMENTS, Schema
from tsmend.series.kinds import can_grow, change, only_rises
from tsmend.series.scale import JUNK
from tsmend.windows.dynamics import (
    BOTH,
    DAY_LAGS,
    LAGS,
    MAX_SIBLINGS,
    OTHER_SQUARE,
    OWN_SQUARE,
    PAIRS,
    SIBLING_LAGS,
    STUDY,
)
from tsmend.windows.long_ring import past_place, place_before, segment_cell
from tsmend.windows.rings import APART, RING, Store, is_trusted, slot_offset, tick_of

_KEPT = 0.9  # of the sums, at each study
_LIFT = 0.1  # units, so that a root is not steep at 0
_CHOICE = 12  # of a sensor's other series, the next so many by name may be siblings
_DOUBT = 4.0  # pairs' worth of evidence that two series are unrelated

STUDY_SCRATCH = record(
    own=("f4", RING),  # trusted values, oldest first, in units from the anchor; NaN elsewhere
    other=("f4", RING),
    places=("i8", MAX_SEGMENTS),
    rows=("i4", _CHOICE),
    sums=("f4", (_CHOICE, len(SIBLING_LAGS), 4)),
    closeness=("f4", _CHOICE),
)


@kernel
def study(schema: Schema, store: Store, series: Record, scratch: Record) -> None:
    """Takes in the slots since the last study. The newest is the anchor. Each sensor has its own phase."""
    dynamics = series.dynamics
    first = RING - min(abs(series.slot - dynamics.slot), STUDY)
    dynamics.slot, dynamics.due = series.slot, series.slot + STUDY - (tick_of(series) + series.phase) % STUDY
    _unroll(series, series.slot, 0, False, scratch.own)
    _study_moves(dynamics, scratch.own, first)
    _study_days(schema, store, series, first, scratch)
    if schema.layout.siblings and can_grow(series.profile):
        _unroll(series, series.slot, first - SIBLING_LAGS[1], True, scratch.own)
    if schema.layout.untrained:
        _choose_siblings(store, series, first, scratch)
    else:
        for m in range(schema.layout.siblings):
            _compare(store, series, series.siblings[m], first, scratch, dynamics.siblings[m])


@kernel
def bent(profile: Record, value: float, origin: float) -> float:
    """A change on the scale on which siblings are compared.

    Where ratios mean something, that is the fourth root, which like a logarithm turns products into sums. Near the
    series' centre, both scales are in its unit.
    """
    per_unit = 1.0 / profile.scale.unit
    if can_grow(profile):
        return (_root(value * per_unit) - _root(origin * per_unit)) * _steepness(profile)
    return clip(change(profile.kind, value, origin) * per_unit, -JUNK, JUNK)


@kernel
def _root(units: float) -> float:
    return math.sqrt(math.sqrt(max(units, 0.0) + _LIFT))


@kernel
def _steepness(profile: Record) -> float:
    return 4.0 * _root(profile.scale.centre / profile.scale.unit) ** 3


@kernel
def unbent(profile: Record, moved: float, origin: float) -> float:
    """From that scale to a change in units."""
    if not can_grow(profile):
        return moved
    start = _root(origin / profile.scale.unit)
    end = clip(start + moved / _steepness(profile), 0.0, 3.0 * start)
    return (end * end + start * start) * (end + start) * (end - start)


@kernel
def _unroll(series: Record, newest: int, first: int, bend: bool, out: Floats) -> None:
    """As `bent` does it, or in plain units."""
    profile, per_unit = series.profile, 1.0 / series.profile.scale.unit
    rooted, origin, steepness = bend and can_grow(profile), _root(series.anchor * per_unit), _steepness(profile)
    for i in range(first, RING):
        slot = newest - RING + 1 + i
        value = series.values[slot % RING]
        if not is_trusted(series, slot):
            out[i] = math.nan
        elif rooted:
            out[i] = clip((_root(value * per_unit) - origin) * steepness, -JUNK, JUNK)
        else:
            out[i] = clip(change(profile.kind, value, series.anchor) * per_unit, -JUNK, JUNK)


@kernel
def _study_moves(dynamics: Record, own: Floats, first: int) -> None:
    for k in range(LAGS):
        moved = count = square = 0.0
        for i in range(first, RING):
            size = abs(own[i] - own[i - (1 << k)])
            if size == size:
                moved, square, count = moved + size, square + size * size, count + 1.0
        dynamics.moves[k], dynamics.counts[k] = _KEPT * dynamics.moves[k] + moved, _KEPT * dynamics.counts[k] + count
        if k == 0:
            dynamics.squares = _KEPT * dynamics.squares + square


@kernel
def _add(sums: Floats, both: float, own: float, other: float, pairs: float) -> None:
    sums[BOTH], sums[PAIRS] = _KEPT * sums[BOTH] + both, _KEPT * sums[PAIRS] + pairs
    sums[OWN_SQUARE], sums[OTHER_SQUARE] = _KEPT * sums[OWN_SQUARE] + own, _KEPT * sums[OTHER_SQUARE] + other


@kernel
def _study_days(schema: Schema, store: Store, series: Record, first: int, scratch: Record) -> None:
    """A fast series is left out: its long ring is too coarse to say anything of a few slots."""
    ring, cells, count = series.long, store.long[series.row], 0
    if DAY_LAGS[1] * ring.period < 2 * ring.cell or only_rises(series.profile.kind):
        return
    for s in range(ring.first_segment, schema.layout.segments):
        scratch.places[count] = past_place(store, series, segment_cell(schema.layout, series, series.time, s))
        count += scratch.places[count] >= 0
    for k in range(len(DAY_LAGS)):
        lag, both, own, other, pairs = DAY_LAGS[k], 0.0, 0.0, 0.0, 0.0
        span = max(lag * ring.period // ring.cell, 1)
        for i in range(RING - 1, first - 1, -2):
            y, back = scratch.own[i] - scratch.own[i - lag], (RING - 1 - i) * ring.period // ring.cell
            moved = days = 0.0
            for s in range(count if y == y else 0):
                place = place_before(store, scratch.places[s], back)
                move = cells[place] - cells[place_before(store, place, span)]
                if move == move:
                    moved, days = moved + change(series.profile.kind, move, 0.0), days + 1.0
            if days:
                x = clip(moved / (days * series.profile.scale.unit), -JUNK, JUNK)
                both, own, other, pairs = both + x * y, own + y * y, other + x * x, pairs + 1.0
        _add(series.dynamics.days[k], both, own, other, pairs)


@kernel
def _compare(store: Store, series: Record, row: int, first: int, scratch: Record, sums: Floats) -> bool:
    """Adds the regression of the series' changes on those of the series in a row. False if they do not line up."""
    offset = slot_offset(series, store.series[row]) if row >= 0 else APART
    if offset == APART:
        return False
    _unroll(store.series[row], series.slot + offset, first - SIBLING_LAGS[1], True, scratch.other)
    for k in range(len(SIBLING_LAGS)):
        lag, both, own, other, pairs = SIBLING_LAGS[k], 0.0, 0.0, 0.0, 0.0
        for i in range(first, RING):
            x, y = scratch.other[i] - scratch.other[i - lag], scratch.own[i] - scratch.own[i - lag]
            if x + y == x + y:
                both, own, other, pairs = both + x * y, own + y * y, other + x * x, pairs + 1.0
        _add(sums[k], both, own, other, pairs)
    return True


@kernel
def slope_of(sums: Floats) -> float:
    """Drawn towards 0 while there is little evidence, like the next."""
    return float(sums[BOTH] / (sums[OTHER_SQUARE] + 1e-20) * sums[PAIRS] / (sums[PAIRS] + _DOUBT))


@kernel
def explained_by(sums: Floats) -> float:
    """The share of the series' changes."""
    return clip(slope_of(sums) * sums[BOTH] / (sums[OWN_SQUARE] + 1e-20), 0.0, 1.0)


@kernel
def correlation_of(sums: Floats) -> float:
    return math.copysign(math.sqrt(explained_by(sums)), sums[BOTH])


@kernel
def _copy_sums(source: Floats, target: Floats, share: float) -> None:
    for k in range(len(SIBLING_LAGS)):
        for j in range(PAIRS + 1):
            target[k, j] = share * source[k, j]


@kernel
def _choose_siblings(store: Store, series: Record, first: int, scratch: Record) -> None:
    """The sensor's other series whose changes go most closely with its own, closest first."""
    known, row, count, met = series.dynamics.siblings, series.next_row, 0, 0
    while row != series.row and met < _CHOICE:
        sums = scratch.sums[count]
        _copy_sums(known[0], sums, 0.0)
        for m in range(MAX_SIBLINGS):
            if series.siblings[m] == row:
                _copy_sums(known[m], sums, 1.0)
        if _compare(store, series, row, first, scratch, sums):
            scratch.rows[count], scratch.closeness[count] = row, explained_by(sums[0]) + explained_by(sums[1])
            count += 1
        met, row = met + (store.series[row].slot > 0), store.series[row].next_row
    for m in range(MAX_SIBLINGS):
        best = 0
        for c in range(count):
            best = c if scratch.closeness[c] > scratch.closeness[best] else best
        series.siblings[m], scratch.closeness[best] = scratch.rows[best] if m < count else -1, -1.0
        _copy_sums(scratch.sums[best], known[m], 1.0 * (m < count))
