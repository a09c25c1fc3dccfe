"""How long a series usually repeats a value, and so when it is flat.

A stretch is the good values in a row that are equal. The third longest so far sets the limit, since the longest two may
have been faults. A stretch on a level where the series rests, such as a night's zero, is never flat and sets no limit.
"""

import math

from tsmend.kernels import Record, hot, kernel, shared
from tsmend.series.habits import is_least_move
from tsmend.series.limits import band_of, rests_on

FEWEST_REPEATS = 11
FEWEST_MOVES = 16
"""A series that has changed its value less often has not shown what is usual."""
_LONGER, _YOUTH = 3.0, 400.0  # times the usual stretch, and so many more for each move that the series has made
_MATURE = 256  # moves, after which a series is unlikely to freeze at the very end of its range
_SMOOTH = 8.0  # usual steps
_STOPS, _STOPS_APART = 2, 96  # flat stretches on one level, with trusted points between, which show a rest


@shared
def most_repeats(usual: float, moves: int) -> float:
    return max(FEWEST_REPEATS, usual * (_LONGER + _YOUTH / moves)) if moves >= FEWEST_MOVES else math.inf


@kernel
def is_flat(stretch: Record) -> bool:
    return bool(not stretch.resting and stretch.repeats >= most_repeats(stretch.longest[2], stretch.moves))


@hot
def note_stretch(profile: Record, value: float, time: int) -> None:
    stretch = profile.stretch
    if value == stretch.value:
        if not stretch.repeats:
            stretch.resting = _rests(profile, value)
        stretch.repeats = min(stretch.repeats + 1, 2**30)
    else:
        if stretch.repeats > stretch.longest[2] and not stretch.resting:
            _end_stretch(profile, value)
        stretch.before, stretch.before_time, stretch.value, stretch.since = stretch.value, stretch.last, value, time
        stretch.repeats, stretch.moves = 0, min(stretch.moves + 1, 2**30)
    stretch.last = time


@kernel
def _end_stretch(profile: Record, value: float) -> None:
    """A flat stretch that ends with a jump counts as one that just reached the limit."""
    stretch = profile.stretch
    if is_flat(stretch):
        _note_stop(profile)
    most = math.inf if _slides(profile, value - stretch.value) else most_repeats(stretch.longest[2], stretch.moves)
    length = min(stretch.repeats, most)
    for i in range(3):
        stretch.longest[i], length = max(stretch.longest[i], length), min(stretch.longest[i], length)


@kernel
def _slides(profile: Record, move: float) -> bool:
    return bool(not abs(move) > _SMOOTH * profile.scale.step or is_least_move(profile.precision, move))


@kernel
def _note_stop(profile: Record) -> None:
    """One flat stretch shows no limit. A level at which the series stops again and again is real."""
    stretch, trusted = profile.stretch, profile.seen.count
    for limit in (profile.low, profile.high):
        if limit.level == stretch.value:
            limit.hits = limit.repeats = 0
    if stretch.value != stretch.stop or not stretch.stops:
        stretch.stop, stretch.stops, stretch.stopped_at = stretch.value, 1, trusted
    elif abs(trusted - stretch.stopped_at) >= _STOPS_APART:
        stretch.stops, stretch.stopped_at = stretch.stops + 1, trusted


@kernel
def _rests(profile: Record, value: float) -> bool:
    """On a limit that it has, on 100%, where it often stops, or where it has slid to zero or to a new limit."""
    stretch, low, high = profile.stretch, profile.low, profile.high
    for limit in (low, high):
        if abs(value - limit.level) <= band_of(profile) and rests_on(profile, limit):
            return True
    if value == 100.0 or (value == stretch.stop and stretch.stops >= _STOPS):
        return True
    slid = _slides(profile, value - stretch.before)
    return bool(slid and (value == 0.0 or (stretch.moves >= _MATURE and not low.edge < value < high.edge)))
