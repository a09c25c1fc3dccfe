"""What a run shows once it has ended. A fault ends with a jump back, where a real event fades or stays."""

import math

from tsmend.kernels import Record, kernel
from tsmend.series.kinds import change, has_level
from tsmend.series.limits import rests_on
from tsmend.windows.rings import RING, SUSPECT, TRUSTED, UNSURE, state_at

MOST_SURGES = 16
FEWEST_SURGES = 3
_SURGE = 3.0  # units
_RETURN, _LEAST = 1 / 3, 1.5  # a jump back has at least this share of the jump away, and so many usual steps
_FADE, _NOISE = 0.35, 6.0  # a slope goes on with this share of the jump back, and so many usual steps
_MOSTLY_AT_REST = 0.45  # units between a series' floor and its mean


@kernel
def came_back(series: Record, start: int, end: int, base: float) -> int:
    """The slot in which the suspects between two trusted slots last jumped back, or `start`, whose value is `base`."""
    previous, first, away, found = base, math.nan, 0.0, start
    for slot in range(max(start, series.slot - RING) + 1, end + 1):
        if slot < end and series.states[slot % RING] != SUSPECT:
            continue
        move = change(series.profile.kind, series.values[slot % RING], previous)
        if first == first and _is_return(series, slot, move, away, slot == end):
            found, away = slot, first
        elif abs(move) > abs(away):
            away = move
        previous, first = series.values[slot % RING], first if first == first else move
    return found


@kernel
def _is_return(series: Record, slot: int, move: float, away: float, last: bool) -> bool:
    """Whether a move undoes the jump `away`, all at once. A drift or a stuck value has no such jump, and just ends."""
    undoes = move * away <= 0.0 or (last and abs(move) > 2.0 * abs(away))
    large = abs(move) >= max(_RETURN * abs(away), _LEAST * series.profile.scale.step)
    return bool(undoes and large and not (_goes_on(series, slot - 1, move) or _goes_on(series, slot + 1, move)))


@kernel
def _goes_on(series: Record, slot: int, jump: float) -> bool:
    """Whether the move into a slot goes the way of a jump beside it, so that both are parts of a slope."""
    for at in (slot - 1, slot):
        if state_at(series, at) not in (TRUSTED, SUSPECT, UNSURE):
            return False
    move = change(series.profile.kind, series.values[slot % RING], series.values[(slot - 1) % RING])
    return bool(move * jump > 0.0 and abs(move) > max(_FADE * abs(jump), _NOISE * series.profile.scale.step))


@kernel
def peak_of(series: Record, start: int, end: int) -> float:
    """The suspect value between two slots that is furthest from the first one's."""
    peak = base = series.values[start % RING]
    for slot in range(start + 1, end):
        if SUSPECT <= series.states[slot % RING] <= UNSURE and abs(series.values[slot % RING] - base) > abs(
            peak - base
        ):
            peak = series.values[slot % RING]
    return float(peak)


@kernel
def _mean_of(profile: Record) -> float:
    return float(profile.scale.mean if profile.scale.mean == profile.scale.mean else profile.seen.mean)


@kernel
def is_shower(profile: Record, value: float) -> bool:
    """Whether a value is a rise of a series that mostly rests on its floor."""
    at_rest = profile.seen.still > 0.5 and _mean_of(profile) - profile.low.level < _MOSTLY_AT_REST * profile.scale.unit
    return bool(at_rest and value >= profile.low.edge and rests_on(profile, profile.low))


@kernel
def is_surge(profile: Record, value: float, trusted: float) -> bool:
    """Whether a departure is of a sort that the series really makes, such as a shower or a pulse of salt."""
    away = trusted - _mean_of(profile)
    way = away if abs(away) > _SURGE * profile.scale.unit else value - trusted
    return bool(is_shower(profile, value) or profile.scale.surges[int(way > 0.0)] >= FEWEST_SURGES)


@kernel
def note_surge(series: Record, start: int, end: int, real: bool) -> None:
    """A large excursion that faded speaks for the next one that goes its way, and one that jumped back against it."""
    scale, base = series.profile.scale, series.values[start % RING]
    size = peak_of(series, start, end) - base
    left = (series.values[end % RING] - base) / size
    if abs(size) > _SURGE * scale.unit and left < 0.8 and has_level(series.profile.kind):
        faded = real or left > _FADE
        scale.surges[int(size > 0.0)] = min(max(scale.surges[int(size > 0.0)] + 2 * faded - 1, 0), MOST_SURGES)
