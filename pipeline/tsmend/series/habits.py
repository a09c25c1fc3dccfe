"""A series' kind and precision, learnt from the values that its source calls good.

No verdict of the detector enters here, since a wrong kind makes wrong verdicts, which would then confirm it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import Record, Records, hot, kernel
from tsmend.readings import AS_BOOLEAN, AS_NUMBER
from tsmend.series.kinds import TURN, is_reset
from tsmend.series.profile import ANALOG, ANGLE, BORROWED, COUNTER, MAX_STATES, PERIODIC, STATE

_FALLS_FREELY = -2048  # the least evidence: from there a series must rise for a long time to become a counter
_BORROWED_FALLS = -200
_RISES, _MOST_RISES, _FALL, _RESET = 24, 256, 64, 6  # a rise counts 1
_CROSSINGS, _MOST_CROSSINGS = 3, 64
_ANY_DECIMALS = 300
_FEW = 16
_MOSTLY_STILL = 0.4


def settle_kind(profiles: Records) -> None:
    """Gives profiles of many-valued series the evidence for the kinds that they have."""
    habits, kind = profiles["habits"], profiles["kind"]
    habits["rising"], habits["shown"] = np.where(kind == COUNTER, _MOST_RISES, _FALLS_FREELY), MAX_STATES + 1
    habits["turning"] = np.where(kind == ANGLE, _MOST_CROSSINGS, 0)


def borrow_habits(profiles: Records, chosen: NDArray[np.bool_]) -> None:
    """Weakens the evidence of the chosen profiles, which new series start from, so that their own soon tells."""
    habits = profiles["habits"]
    habits["rising"][chosen], habits["shown"][chosen] = np.maximum(habits["rising"][chosen], _BORROWED_FALLS), 0


@hot
def note_habits(habits: Record, quantum: float, value: float) -> None:
    move = value - habits.last
    if move > 0.0:
        habits.rising = min(habits.rising + 1, _MOST_RISES)
    elif move < 0.0:
        habits.rising = max(habits.rising - (_RESET if is_reset(habits.last, value) else _FALL), _FALLS_FREELY)
    if not -TURN / 2 <= value <= TURN:
        habits.turning = max(habits.turning - _CROSSINGS, -_MOST_CROSSINGS)
    elif abs(move) <= TURN / 2:
        habits.small_step += (abs(move) - habits.small_step) / _FEW
    elif abs(move) <= TURN:
        crossed = abs(move) > 0.75 * TURN and TURN - abs(move) <= 6.0 * habits.small_step
        habits.turning = min(max(habits.turning + (1 if crossed else -1), -_MOST_CROSSINGS), _MOST_CROSSINGS)
    if habits.shown <= MAX_STATES:
        _note_state(habits, quantum, value)
    habits.last = value


@kernel
def _note_state(habits: Record, quantum: float, value: float) -> None:
    moved = habits.shown > 0 and value != habits.last
    if habits.readings >= 2**14:
        habits.readings, habits.moves = habits.readings // 2, habits.moves // 2
        habits.skips, habits.fleeting = habits.skips // 2, habits.fleeting // 2
    habits.readings, habits.moves = habits.readings + 1, habits.moves + moved
    habits.skips += moved and abs(value - habits.last) > 1.5 * quantum
    habits.fleeting, habits.moved = habits.fleeting + (moved and habits.moved), moved
    bits = np.float64(value + 0.0).view(np.int64)
    key = np.int32(bits ^ bits >> 32)
    for i in range(habits.shown):
        if habits.values[i] == key:
            return
    if habits.shown < MAX_STATES:
        habits.values[habits.shown] = key
    habits.shown += 1


@hot
def kind_shown(profile: Record) -> int:
    """A new series keeps its channel's kind until it has shown a few values."""
    habits = profile.habits
    padded_number = AS_BOOLEAN < habits.spelling <= 3 and habits.shown > MAX_STATES  # such as a bearing of "045"
    if habits.spelling != AS_NUMBER and not padded_number:
        return STATE
    if profile.scale.source == BORROWED and habits.shown <= 2:
        return int(profile.kind)
    if habits.rising >= _RISES and (habits.shown > MAX_STATES or habits.moves < habits.shown + 2):
        return COUNTER
    if habits.shown <= MAX_STATES and _is_state(habits, profile.rhythm.mode):
        return STATE
    return ANGLE if habits.turning >= _CROSSINGS else ANALOG


@kernel
def _is_state(habits: Record, mode: int) -> bool:
    """A state has few values. It dwells on each, and jumps between them where a coarse measurement would creep."""
    if habits.readings < max(3, 2 * habits.shown) or habits.shown <= 2:
        return bool(habits.readings >= max(3, 2 * habits.shown))
    jumps = 5 * habits.skips >= habits.moves
    repeats = habits.readings - habits.moves - 1
    hops = habits.readings >= 4 * habits.shown and _FEW * repeats < habits.readings and 2 * habits.skips > habits.moves
    if hops or (mode != PERIODIC and 2 * habits.moves > habits.readings):  # it reports on change
        return bool(jumps)
    return bool(3 * habits.fleeting <= habits.moves + 1 and (jumps or _FEW * habits.moves <= habits.readings))


@hot
def note_precision(precision: Record, value: float, last: float) -> None:
    """Finds the fewest decimals that spell nearly every value, and the grid that its moves lie on."""
    if precision.digits < 15 and np.float32(value) != value:
        precision.digits = 15
    if precision.count < _FEW:
        precision.count += 1
        while not _is_spelt(precision, value):
            _add_decimal(precision)
    elif _is_spelt(precision, value):
        precision.misfits = max(precision.misfits - 1, 0)
    elif precision.misfits > _FEW:
        _add_decimal(precision)
    else:
        precision.misfits += 3 * _FEW
    if precision.decimals < 15 and abs(value - last) > 0.0:
        _note_move(precision, abs(value - last))
    precision.still += ((value == last) - precision.still) / (2 * _FEW)
    if abs(value - last) > 0.0:
        _note_tread(precision, abs(value - last))


@kernel
def _add_decimal(precision: Record) -> None:
    precision.decimals = precision.decimals + 1 if precision.decimals < 15 else _ANY_DECIMALS
    precision.quantum, precision.misfits, precision.moves = 0.0, 0, 0


_POWERS = 10.0 ** np.arange(16)


@hot
def _is_spelt(precision: Record, value: float) -> bool:
    if precision.decimals > 15:
        return True
    scaled = value * _POWERS[precision.decimals]
    return not abs(np.rint(scaled) - scaled) > abs(scaled) * (1.2e-7 if precision.digits < 15 else 4e-16)


@hot
def _note_move(precision: Record, size: float) -> None:
    power = _POWERS[precision.decimals]
    precision.moves = min(precision.moves + 1, _FEW)
    if not 0.0 < precision.quantum * power < 1.5:
        steps = int(min(np.rint(size * power), 2.0**52))
        precision.quantum = math.gcd(int(np.rint(precision.quantum * power)), steps) / power


@hot
def _note_tread(precision: Record, size: float) -> None:
    """A converter's counts, once scaled and rounded, lie on steps that are only about even."""
    if size > 1.2 * precision.tread and precision.treads:
        precision.treads -= 1
    else:
        alike = 0.8 * precision.tread <= size <= 1.2 * precision.tread
        precision.tread, precision.treads = size, min(precision.treads + 1, _FEW) * alike


@kernel
def is_least_move(precision: Record, move: float) -> bool:
    """Whether a move is no more than one step of the series' grid, as far as a few moves have shown that."""
    return bool(precision.moves >= 4 and abs(move) < 1.5 * precision.quantum)


@kernel
def grid_of(precision: Record) -> float:
    """The step between the values that the series can send, or 0 if its decimals say all that is known."""
    if precision.still > _MOSTLY_STILL and precision.treads >= _FEW // 4:
        return float(precision.tread)
    coarse = precision.moves >= _FEW and precision.quantum * _POWERS[min(precision.decimals, 15)] >= 1.5
    return float(precision.quantum) if coarse else 0.0
