"""Finds the faults in a history that nobody flagged, so that training does not learn them.

It is given analog series that are alike. It looks both ways in time and takes only the plain cases.
The detector, trained on what is left, finds the rest.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.detect.hindsight import FEWEST_SURGES, MOST_SURGES
from tsmend.readings import HOUR
from tsmend.series.profile import PERIODIC
from tsmend.series.scale import LEAST_CODE, is_code
from tsmend.series.stretches import most_repeats
from tsmend.training.history import Panel
from tsmend.windows.rings import REACH

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_JUMP = 8.0  # times the usual surprise, nearby and overall
_DWARF = 2.0  # times the surprise that one in a hundred of the other points passes
_DIRTY = 0.003
_LONGEST_BURST, _AROUND = 24, 8
_MOVES_A_FLAT = 2000  # for each so many, one more of the longest stretches may be a fault
_DAYS, _LEAP = 1025, 5.0  # points, and times the distance from their median that one in ten passes
_LASTING = 12 * HOUR


class Dirt(NamedTuple):
    codes: list[float]  # repeated values far from all others
    coded: Mask
    flat: Mask  # a value that stands far longer than is usual
    astray: Mask  # a level far out of range that lasts
    bursts: Mask  # a jump that soon returns
    dirty: bool  # there are too many of those for them to be real
    surges: NDArray[np.int8]  # (groups, 2): as in a scale

    @property
    def plain_codes(self) -> list[float]:
        """Those that cannot be a real level, such as an idle machine's."""
        return [code for code in self.codes if is_code(code) or (code < 0 and code == round(code))]

    @property
    def points(self) -> Mask:
        return self.coded | self.flat | self.astray | self.bursts


def find_dirt(panel: Panel, channel: int) -> Dirt:
    column = panel.values[:, channel]
    codes = _likely_codes(column[np.isfinite(column)])
    coded = np.isin(column, codes)
    flat, astray, bursts, kept = np.zeros((4, len(column)), np.bool_)
    surges, lasting = np.zeros((len(panel.names), 2), np.int8), False
    groups = [group.start + np.flatnonzero(np.isfinite(column[group]) & ~coded[group]) for group in panel.groups()]
    for g, rows in enumerate(groups):
        if len(rows) and panel.rhythms[g][0] == PERIODIC:
            flat[rows] = _flats(column[rows])
        groups[g] = rows = rows[~flat[rows]]
        astray[rows], lasted = _excursions(column[rows], panel.times[rows])
        lasting |= lasted
    fails = lasting or bool(codes) or flat.sum() > REACH
    for g, rows in enumerate(groups):
        if fails and len(rows):
            astray[rows] |= _leaps(column[rows])
        kept[rows], surges[g] = _surges(column[rows], astray[rows])
    astray &= fails & ~kept  # only a channel that is seen to fail loses its excursions
    rows = np.flatnonzero(np.isfinite(column) & ~(coded | flat | astray | kept | _stopped(column)))
    bursts[rows], dirty = _bursts(column[rows], np.cumsum(np.where(panel.steps, panel.steps, REACH))[rows])
    if not dirty and bursts.any():
        first = np.maximum.accumulate(np.where(bursts & ~np.roll(bursts, 1), np.arange(len(bursts)), 0))
        bursts &= ~_others_move(panel, channel)[first]
    return Dirt(codes, coded, flat, astray, bursts, dirty, surges)


def _runs(mask: Mask) -> NDArray[np.int64]:
    """Each run's start and end."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _flats(values: Array) -> Mask:
    """Long stretches, but not on a level that the series keeps coming back to, nor at an end that it slid to."""
    found, stretches = np.zeros(len(values), np.bool_), _runs(np.diff(values) == 0)
    repeats = stretches[:, 1] - stretches[:, 0]
    sizes = np.abs(np.diff(values))[np.diff(values) != 0]
    usual = np.sort(repeats)[::-1][2 + len(sizes) // _MOVES_A_FLAT :].max(initial=0)
    starts, ends = stretches[repeats >= most_repeats(usual, len(sizes))].T
    for level in np.unique(values[starts]):
        first, last = starts[values[starts] == level], ends[values[starts] == level]
        jumps = np.abs(values[np.maximum(first - 1, 0)] - level) > _JUMP * np.median(sizes)
        slid = level in (values.min(), values.max()) and not jumps.all()
        if not (slid or level == np.median(values) or np.sum(first[1:] - last[:-1] >= REACH) >= 2):
            found[np.concatenate(list(map(np.arange, first + 1, last + 1, strict=True)))] = True
            found |= (values == level) & jumps.all()
    return found


def _surges(values: Array, astray: Mask) -> tuple[Mask, NDArray[np.int8]]:
    """The short excursions that fade, on each side where they outnumber the others, and by how many they do."""
    away, counts = values - np.median(values) if astray.any() else values, np.zeros(2, np.int64)
    fading = np.zeros((2, len(values)), np.bool_)
    for start, end in _runs(astray).tolist():
        side, size = int(away[start] > 0), np.abs(away[start:end])
        fading[side, start:end] = fades = (
            end - start <= REACH and size[-1] < 0.5 * size.max() and all((away[start:end] > 0) == side)
        )
        counts[side] += 1 if fades else -1 if size[-1] == size.max() else 0
    return fading[counts >= FEWEST_SURGES].any(axis=0), counts.clip(0, MOST_SURGES).astype(np.int8)


def _stopped(column: Array) -> Mask:
    """Noise around zero, far below the usual level. A machine has stopped; a fault would give no noise."""
    size = np.abs(column)
    low = (size > 0) & (size < 0.05 * np.nanmedian(size))
    beside = np.roll(low, 1) & (column != np.roll(column, 1))
    stopped: Mask = low & (beside | np.roll(beside & low, -1))
    return stopped


def _others_move(panel: Panel, channel: int) -> Mask:
    """Rows at which another channel moves sharply. A rare jump that it shares is a real event."""
    moves = np.nan_to_num(np.abs(np.delete(panel.values - panel.previous(), channel, axis=1)))
    return np.asarray((moves > np.quantile(moves, 0.99, axis=0)).any(axis=1))


def _likely_codes(values: Array) -> list[float]:
    """Values that repeat far from the bulk: common codes, and any at an end of the range that lies apart."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 8:
        return []
    common = [at for at in np.flatnonzero((counts >= 3) & (np.abs(distinct) >= LEAST_CODE)) if is_code(distinct[at])]
    low, high = np.quantile(values[~np.isin(values, distinct[common])], [0.25, 0.75])
    codes = [
        float(distinct[at])
        for at in common
        if abs(distinct[at] - low) > 10 * (high - low) and counts[at] >= 3 * np.median(counts[max(at - 5, 0) : at + 6])
    ]
    distinct, counts = distinct[~np.isin(distinct, codes)], counts[~np.isin(distinct, codes)]
    for _ in range(3):
        if len(distinct) < 8:
            break
        low, high = np.quantile(distinct[1:-1], [0.25, 0.75])
        apart = np.array([distinct[1] - distinct[0], distinct[-1] - distinct[-2]])
        far = (apart > 3 * (high - low)) | (
            np.array([distinct[0] < 0 <= distinct[1], False]) & (apart > 20 * np.median(np.diff(distinct)))
        )
        ends = np.array([0, len(distinct) - 1])[far & (counts[[0, -1]] >= 3) & (distinct[[0, -1]] != 0)]
        codes += distinct[ends].tolist()
        distinct, counts = np.delete(distinct, ends), np.delete(counts, ends)
    return codes


def _excursions(values: Array, times: NDArray[np.int64]) -> tuple[Mask, bool]:
    """Stretches that go far out of the sensor's usual range, and whether one goes very far and stays there."""
    found, lasted = np.zeros(len(values), np.bool_), False
    early = values[: 2 * len(values) // 3]  # a sensor that fails for good would widen its own range
    low, high = np.quantile(early, [0.1, 0.9]) if len(early) > 2 * REACH else (0, 0)
    if high == low:
        return found, lasted
    beyond = np.maximum(low - values, values - high) / (high - low)
    edges = _runs(beyond > 0.5)
    for start, end in edges[np.maximum.reduceat(beyond, edges[:, 0]) > 2].tolist():
        far, found[start:end] = times[start:end][beyond[start:end] > 5], True
        lasted |= bool(len(far) > REACH and far[-1] - far[0] >= _LASTING)
    return found, lasted


def _leaps(values: Array) -> Mask:
    """Stretches that leap far from the level of the days around them, though they may stay within the usual range."""
    away = np.abs(values - pl.Series(values).rolling_median(_DAYS, center=True, min_samples=1).to_numpy())
    found, usual, moves = np.zeros(len(values), np.bool_), np.quantile(away, 0.9), np.abs(np.diff(values, prepend=0))
    for start, end in _runs(away > 2 * usual).tolist():
        found[start:end] = usual > 0 and moves[start:end].max() > max(_LEAP * usual, away[start:end].max() / 3)
    return found


def _surprises(values: Array, slots: NDArray[np.int64]) -> tuple[Array, Array, Array]:
    """Each change less the pace around it, its size for one slot, and the usual size nearby."""
    apart = np.diff(slots)
    pace = pl.Series(np.diff(values) / apart).rolling_median(15, center=True, min_samples=1).to_numpy()
    surprise = np.diff(values) - pace * np.minimum(apart, 4)
    size = np.abs(surprise) / np.sqrt(apart)
    return surprise, size, pl.Series(size).rolling_quantile(0.6, window_size=31, center=True, min_samples=1).to_numpy()


def _bursts(values: Array, slots: NDArray[np.int64]) -> tuple[Mask, bool]:
    """Jumps that return, and that dwarf what the rest of the channel does; sun between clouds does not.

    A channel with many of them is dirty. It loses its smaller ones too, and the points around any jump that is left.
    """
    if len(values) < 2 * _LONGEST_BURST:
        return np.zeros(len(values), np.bool_), False
    surprise, size, nearby = _surprises(values, slots)
    moves = size[np.diff(values) != 0]
    floor = least = _JUMP * np.median(moves) if len(moves) else np.inf
    for _ in range(4):
        found = _returning(np.flatnonzero(size > np.maximum(_JUMP * nearby, floor)).tolist(), surprise, slots)
        rest = size[~found[1:] & ~found[:-1]]
        floor = max(floor, _DWARF * np.quantile(rest, 0.99))
    if found.mean() <= _DIRTY:
        return found, False
    found |= _returning(np.flatnonzero(size > np.maximum(_JUMP * nearby / 2, least)).tolist(), surprise, slots)
    _, size, nearby = _surprises(values[~found], slots[~found])
    jumps = (size > np.maximum(_JUMP * nearby, least)) & (np.diff(slots[~found]) < REACH)
    found[~found] = np.convolve(jumps, np.ones(2 * _AROUND))[_AROUND - 1 : len(jumps) + _AROUND] > 0
    return found, True


def _returning(jumps: list[int], surprise: Array, slots: NDArray[np.int64]) -> Mask:
    """The points between a jump and the later ones that undo it."""
    found, done = np.zeros(len(slots), np.bool_), -1
    for number, first in enumerate(jumps):
        if first <= done:
            continue
        away = furthest = surprise[first]
        for last in jumps[number + 1 : number + _LONGEST_BURST]:
            if slots[last] - slots[first] > _LONGEST_BURST:
                break
            away += surprise[last]
            if abs(away) < 0.3 * abs(furthest):
                found[first + 1 : last + 1], done = True, last
                break
            furthest = max(furthest, away, key=abs)
    return found
