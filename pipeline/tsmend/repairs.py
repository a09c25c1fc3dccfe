"""Repairs as columns: what the engine produces and every writer consumes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Reason(IntEnum):
    """Why a point was repaired. Users see the name in lower case."""

    FLAGGED = 0
    MISSING = 1
    GAP = 2
    DETECTED = 3
    REFERENCE = 4
    DRIFT = 5


class Cause(IntEnum):
    """Why a point was doubted. Users see the name in lower case."""

    NONE = 0
    SPIKE = 1
    FLAT = 2
    RANGE = 3
    CODE = 4
    OFFSET = 5
    NOISE = 6
    QUALITY = 7  # its source calls it uncertain


class Method(IntEnum):
    """What produced a value. Users see the name in lower case."""

    NONE = 0  # nothing to go on: the value is null
    GENERATOR = 1
    SEASONAL = 2
    HOLD = 3
    LINEAR = 4
    REGRESSION = 5
    IMR = 6
    REFERENCE = 7
    RESTORED = 8  # a revision: the detected point was real, and has its raw value again
    LATE = 9  # a revision: the filled slot's own reading came after all
    OFFSET = 10  # the raw value, plus the offset that the references show


class Note(IntEnum):
    """What was unusual about a reading's time or sensor."""

    NONE = 0
    LATE = 1  # older than the series' newest reading
    REPEATED = 2  # its slot already had these channels
    SUPERSEDES = 3  # late, for a slot that was filled; the detail is the time of that fill
    LONG_GAP = 4  # ends a gap too long to fill; the detail is the number of empty slots
    UNTRACKED = 5  # its sensor is past the limit on sensors held


@dataclass(frozen=True, slots=True)
class Points:
    """Repaired points, sorted by `reading`, with those of one (reading, sensor, time) side by side, oldest first.

    Values are rounded for output. `value`, `low` and `high` are finite, or NaN where the method is NONE.
    """

    reading: NDArray[np.int64]  # the position in the batch of the reading that brought the point about
    sensor: Sequence[str]
    time: NDArray[np.int64]
    channel: NDArray[np.int32]
    raw: NDArray[np.float64]  # NaN where nothing came
    value: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    reason: NDArray[np.uint8]
    method: NDArray[np.uint8]
    spelling: NDArray[np.uint8] | None = None  # how each one's series is spelt, as in Readings; None for numbers
    label: Sequence[str | None] | None = None  # as in Readings: a channel that the model lacks, whose `channel` is 0
    # each one's peers, as (sensor, channel), the most leaned on first
    peers: Sequence[tuple[tuple[str, str], ...]] | None = None

    def __len__(self) -> int:
        return len(self.reading)


@dataclass(frozen=True, slots=True)
class Shadow:
    """A sample of healthy points, repaired unseen. Absolute errors, in the series' standard deviations."""

    error: NDArray[np.float64]
    hold_error: NDArray[np.float64]
    series: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))  # each one's row in its State


@dataclass(frozen=True, slots=True)
class Result:
    """All that one batch of n readings of C channels gave."""

    repairs: Points  # live values for points of the batch's own readings
    fills: Points  # points of slots that had no reading; they go out just before `reading`
    revisions: Points  # final values, for an upsert by (sensor, time, channel); a later one wins
    suspects: NDArray[np.bool_]  # (n, C): passes unchanged, but is not trusted
    notes: NDArray[np.uint8]  # (n,) of Note
    details: NDArray[np.int64]  # (n,), see Note
    shadow: Shadow
    causes: NDArray[np.uint8]  # (n, C) of Cause: of each suspect, and of each point that was replaced as detected
