"""Cells as numbers, and numbers as cells. A boolean or a zero-padded code keeps its spelling both ways."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsmend.readings import AS_BOOLEAN, AS_NUMBER
from tsmend_daemon.codecs.changes import EXACT

Numbers = NDArray[np.float64]
Spellings = NDArray[np.uint8]

_WIDEST = 255


def plain_numbers(column: list[Any]) -> Numbers | None:
    """None unless every cell is a number or a boolean."""
    try:
        return np.frombuffer(struct.pack(f"{len(column)}d", *column))
    except struct.error, OverflowError:
        return None


def any_numbers(column: list[Any]) -> Numbers:
    """Text may spell a number. Null, and anything else that is no number, is NaN."""
    try:
        return np.fromiter(column, np.float64, len(column))
    except ValueError, TypeError, OverflowError:
        return np.fromiter([cell if type(cell) is float else number_of(cell) for cell in column], np.float64)


def number_of(cell: Any) -> float:
    try:
        return float(cell)
    except ValueError, TypeError, OverflowError:
        return math.nan


def spellings_of(column: list[Any], numbers: Numbers, *, plain: bool) -> Spellings | None:
    """None where no cell is a boolean or a code. A `plain` column has no text, so only 0 and 1 need a look."""
    rows = np.flatnonzero((numbers == 0) | (numbers == 1) if plain else numbers == np.floor(numbers))
    cells = list(map(column.__getitem__, rows.tolist()))
    if {bool, str}.isdisjoint(map(type, cells)) or not any(found := list(map(_spelling, cells))):
        return None
    spellings = np.zeros(len(column), np.uint8)
    spellings[rows] = found
    return spellings


def spelt(value: float | None, like: Any, spelling: int) -> Any:
    """A value as its series is spelt, or else of the same type as the value `like`."""
    if value is None:
        return None
    if spelling > AS_BOOLEAN:  # a float has lost the last digits of a longer code
        return f"{round(value):0{spelling}d}" if abs(value) < EXACT else None
    if spelling == AS_BOOLEAN or isinstance(like, bool):
        return value >= 0.5
    return str(value) if isinstance(like, str) and math.isfinite(number_of(like)) else value


def whole(value: float, bits: int) -> int:
    """The nearest signed integer of this size."""
    return min(max(round(value), -(1 << bits - 1)), (1 << bits - 1) - 1)


def _spelling(cell: Any) -> int:
    if type(cell) is str:
        is_code = cell[0] == "0" and len(cell) > 1 and cell.isascii() and cell.isdigit()
        return min(len(cell), _WIDEST) if is_code else AS_NUMBER
    return AS_BOOLEAN if type(cell) is bool else AS_NUMBER
