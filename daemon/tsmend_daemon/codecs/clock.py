"""A batch's times, read and spelt.

`tsmend.tables.cells.times` knows every spelling, at a fixed cost a call that a stream of small batches cannot pay. So
ISO 8601 and epoch numbers take a shorter way here, to the same result.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.readings import SECOND
from tsmend.tables.cells.times import format_times, parse_times
from tsmend.tables.mapping import Mapping

Times = NDArray[np.int64]

ISO_EXAMPLE = "1970-01-01T00:00:00Z"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d{1,9}))?(Z|[-+](?:[01]\d|2[0-3]):[0-5]\d)?", re.ASCII)
_FREE_DIGIT = re.compile(r"([-+]\d\d:?\d\d$)|\d")
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_USUAL = (10**8, 10**10)  # seconds since the epoch, 1973 to 2286: a number's size leaves no doubt of its unit
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LONGEST = 64


class _Iso(NamedTuple):
    separator: str
    digits: int
    zone: str
    ahead: int  # of UTC, in microseconds
    lowest: NDArray[np.uint8]  # the least that each byte of a stamp and its line break may be
    spans: NDArray[np.uint8]  # and how much more


class Clock:
    def __init__(self, mapping: Mapping) -> None:
        self._mapping = mapping
        known = {} if mapping.time_format else _PER_SECOND
        self._units = [unit for name, unit in known.items() if mapping.epoch_unit in (None, name)]

    def read(self, stamps: list[Any], near: Callable[[], Times]) -> Times:
        """Microseconds, or NO_TIME. `near` gives the records' timestamps, which settle a repeated local hour."""
        spelling = self._quick(stamps[0]) if stamps else None
        try:
            if isinstance(spelling, _Iso):
                return _read_iso(stamps, spelling)
            if spelling:
                return _read_epochs(stamps, spelling)
        except ValueError, TypeError, OverflowError:
            pass  # not all are spelt as the first
        return parse_times(stamps, self._mapping, None if self._mapping.timezone == "UTC" else near())

    def spell(self, times: Sequence[int], examples: Sequence[Any]) -> list[Any]:
        """Each time as its example is spelt, with more digits where it needs them."""
        spelt: list[Any] = []
        unusual: defaultdict[Hashable, list[int]] = defaultdict(list)
        spellings = list(map(self._quick, examples))
        aheads = (spelling.ahead if isinstance(spelling, _Iso) else 0 for spelling in spellings)
        clocks = np.array(list(map(add, times, aheads, strict=True)), "datetime64[us]").astype("S26").tolist()
        for time, example, spelling, clock in zip(times, examples, spellings, clocks, strict=True):
            if isinstance(spelling, _Iso):
                spelt.append(_spell_iso(clock.decode(), time, spelling))
            elif spelling:
                whole, rest = divmod(time * spelling, SECOND)
                spelt.append(time * spelling / SECOND if rest else whole)
            else:
                unusual[_shape(example), _roundness(time)].append(len(spelt))
                spelt.append(None)
        for rows in unusual.values():
            group = format_times(np.array([times[row] for row in rows]), examples[rows[0]], self._mapping)
            for row, text in zip(rows, group, strict=True):
                spelt[row] = text
        return spelt

    def epoch(self, millis: int) -> int | None:
        """A record's timestamp as a stamp of the finest unit allowed, or None if it is no likely time."""
        unit = self._units[-1] if self._units else _PER_SECOND["ns"]
        return millis * unit // 1000 if millis >= _USUAL[0] * 1000 else None

    def _quick(self, stamp: Any) -> _Iso | int | None:
        """An ISO spelling, or an epoch's units in a second, or None where there is no short way."""
        if type(stamp) is str and len(stamp) <= _LONGEST and self._mapping.time_format is None:
            offset = stamp[-6:] if stamp[-6:-5] in "+-" else ""
            return _iso_of(stamp.encode().translate(_ZEROS), offset, self._mapping.timezone)
        if type(stamp) in (int, float):
            for unit in self._units:
                if _USUAL[0] * unit <= stamp < _USUAL[1] * unit:
                    return unit
        return None


@lru_cache(256)
def _iso_of(zeros: bytes, offset: str, timezone: str) -> _Iso | None:
    """From a stamp with 0 for each digit, and its last six characters if they may be an offset."""
    found = _ISO.fullmatch(zeros.decode().removesuffix(offset.encode().translate(_ZEROS).decode()) + offset)
    if not found or not (found[3] or timezone == "UTC"):
        return None
    zone = found[3] or ""
    minutes = int(zone[:3]) * 60 + int(zone[0] + zone[4:]) if len(zone) > 1 else 0
    clock = found[0].removesuffix(zone)
    lowest = np.frombuffer(f"{found[0]}\n".encode(), np.uint8)
    spans = np.array([9 * (letter == "0") for letter in clock] + [0] * (len(zone) + 1), np.uint8)
    return _Iso(found[1], len(found[2] or ""), zone, minutes * 60 * SECOND, lowest, spans)


def _read_iso(stamps: list[str], spelling: _Iso) -> Times:
    """Raises ValueError unless each stamp has a digit wherever the first has one, and is the same elsewhere."""
    text = np.frombuffer(("\n".join(stamps) + "\n").encode(), np.uint8).reshape(len(stamps), len(spelling.lowest))
    if (text - spelling.lowest > spelling.spans).any():
        raise ValueError
    width = min(len(spelling.lowest) - len(spelling.zone) - 1, 26)
    times: Times = text[:, :width].view(f"S{width}")[:, 0].astype("datetime64[us]").view(np.int64) - spelling.ahead
    return _usual(times, SECOND)


def _read_epochs(stamps: list[float], per_second: int) -> Times:
    if not (types := set(map(type, stamps))) <= {int, float}:
        raise TypeError
    whole = _usual(np.fromiter(stamps, np.int64, len(stamps)), per_second)
    if per_second > SECOND:
        return whole // (per_second // SECOND)
    fraction = np.fromiter(stamps, np.float64, len(stamps)) % 1 if float in types else np.zeros(1)
    return whole * (SECOND // per_second) + np.rint(fraction * (SECOND // per_second)).astype(np.int64)


def _usual(numbers: Times, per_second: int) -> Times:
    if not _USUAL[0] * per_second <= int(numbers.min()) <= int(numbers.max()) < _USUAL[1] * per_second:
        raise ValueError
    return numbers


def _spell_iso(clock: str, time: int, spelling: _Iso) -> str:
    """`clock` has a T, six digits of fraction and no zone."""
    separator, digits, zone, *_ = spelling
    if digits < 6 and time % 10 ** (6 - digits):
        digits = 6 if time % 1000 else 3
    return f"{clock}000"[: 20 + digits if digits else 19].replace("T", separator) + zone


def _shape(example: Any) -> Hashable:
    """Equal for examples that are spelt alike."""
    if isinstance(example, str):
        return _FREE_DIGIT.sub(lambda found: found[1] or "0", example)
    return len(str(example).partition(".")[0])


def _roundness(time: int) -> int:
    """Times are spelt in groups of one roundness, so that none gets digits for the sake of another."""
    return sum(time % unit == 0 for unit in (1000, SECOND, 60 * SECOND))
