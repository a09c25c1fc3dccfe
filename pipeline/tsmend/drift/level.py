"""A series' trusted level at one moment, with which a reference is compared.

The readings around that moment are cut into stretches wherever they jump. A spike is dropped. So is a stretch that
lasts under a day and that the reference speaks against, such as a probe's time out of the water. A smooth curve through
what is left gives the level.

The detector is not asked. It would doubt the step that a cleaning makes, and `--method` has none.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tsmend.readings import DAY, HOUR

Times = NDArray[np.int64]
Values = NDArray[np.float64]

LEAST_LASTING, _MOST_LASTING = 96, 20_000  # readings
_SPIKE = 2  # readings
_FITTED = 5  # readings on each side
_FEW_MOVES = 6  # so few may all be faults
_NEAR = 12  # readings
_NEIGHBOURS = 2  # steady stretches on each side, since a probe may leave the water by stages


def usual_interval(times: Times) -> float:
    intervals = np.diff(times)
    return float(np.median(intervals[intervals > 0])) if intervals.any() else 1.0


def lasting(interval: float) -> int:
    """How many readings a stretch needs to be believed for its length alone."""
    return int(np.clip(DAY / interval, LEAST_LASTING, _MOST_LASTING))


def is_near(times: Times, time: int, interval: float) -> bool:
    place = int(times.searchsorted(time))
    return bool((abs(times[max(place - 1, 0) : place + 1] - time) <= max(_NEAR * interval, HOUR)).any())


def trusted_level(times: Times, values: Values, time: int, reference: float, interval: float) -> float:
    """NaN if no trusted reading is near. `values` are finite, and in time order."""
    place, reach = int(times.searchsorted(time)), lasting(interval)
    window = slice(max(place - reach - 1, 0), place + reach + 1)
    slots, values = (times[window] - time) / interval, values[window]
    kept = _trusted(slots, values, reference, reach) if len(slots) else np.arange(0)
    if not is_near(times[window][kept], time, interval):
        return math.nan
    agrees = (values[kept][abs(slots[kept]) <= 0.5] == reference).any()  # then noise must not make an offset
    return reference if agrees else _fitted(slots[kept], values[kept])


def _trusted(slots: Values, values: Values, reference: float, reach: int) -> NDArray[np.int64]:
    """The positions of the stretch that gives the level at slot 0."""
    kept = _without_spikes(slots, values, limit := _jump_limit(values))
    while True:
        own, _, _ = _stretch(slots[kept], values[kept], limit)
        offset = reference - _fitted(slots[kept[own]], values[kept[own]])
        wide, *sides = _wide_stretch(slots[kept], values[kept], limit)
        if len(wide) > reach or not _is_excursion(offset, *sides):
            return kept[own]
        kept = np.delete(kept, wide)


def _without_spikes(slots: Values, values: Values, limit: float) -> NDArray[np.int64]:
    """A spike is one or two readings that stand apart. More of them in a row are a restless signal."""
    lengths = np.diff(_cuts(slots, values, limit))
    steady = np.flatnonzero(np.repeat(lengths > _SPIKE, lengths))
    if not len(steady):
        return np.arange(len(slots))
    between = steady.searchsorted(np.arange(len(slots)))
    apart = np.diff(np.concatenate([[-1], steady, [len(slots)]])) - 1
    return np.union1d(steady, np.flatnonzero(apart[between] > _SPIKE))


def _stretch(slots: Values, values: Values, limit: float) -> tuple[NDArray[np.int64], Values, Values]:
    """The positions of the one nearest to slot 0, and on each side the jumps towards it, the nearest first."""
    cuts = _cuts(slots, values, limit)
    number, jumps = int(cuts.searchsorted(abs(slots).argmin(), "right")) - 1, np.diff(values)[cuts[1:-1] - 1]
    steady = np.diff(cuts) > _SPIKE
    before = jumps[:number][::-1][np.cumsum(steady[:number][::-1]) <= _NEIGHBOURS]
    after = -jumps[number:][np.cumsum(steady[number + 1 :]) <= _NEIGHBOURS]
    return np.arange(cuts[number], cuts[number + 1]), before, after


def _wide_stretch(slots: Values, values: Values, limit: float) -> tuple[NDArray[np.int64], Values, Values]:
    """The longer a stretch, the larger the jumps must be that set it apart."""
    length = 1
    while len((found := _stretch(slots, values, limit * math.sqrt(length)))[0]) > length:
        length = len(found[0])
    return found


def _jump_limit(values: Values) -> float:
    """Well above the noise, the series' own pace and its resolution."""
    if not len(moves := np.diff(values)):
        return 0.0
    pace = np.median(sliding_window_view(np.pad(moves, 2, "reflect"), 5), axis=1)
    resolution = abs(moves[moves != 0]).min() if np.count_nonzero(moves) > _FEW_MOVES else 0
    return float(max(5 * np.quantile(abs(moves - pace), 0.75), 3 * np.quantile(abs(moves), 0.75), 2.5 * resolution))


def _cuts(slots: Values, values: Values, limit: float) -> NDArray[np.int64]:
    """Where each stretch starts, and where the last ends. A series may move further across a hole."""
    jumps = abs(np.diff(values)) > limit * np.maximum(np.diff(slots), 1)
    return np.concatenate([[0], np.flatnonzero(jumps) + 1, [len(values)]])


def _is_excursion(offset: float, *sides: Values) -> bool:
    """Whether a stretch with this offset, and these jumps on each side, is a fault.

    One that leaves and comes back is a fault, unless the reference clearly bears it out. Any other is a fault only if
    the offset would be much smaller without its jumps.
    """
    undone = [abs(offset + np.cumsum(jumps)).min() for jumps in sides if len(jumps)]
    returns = len(undone) == 2 and 0.5 < sides[0][0] / sides[1][0] < 2
    return bool(min(undone, default=math.inf) < abs(offset) * (3 if returns else 0.5))


def _fitted(slots: Values, values: Values) -> float:
    """A parabola through the readings nearest to slot 0, which is not followed past them."""
    place = int(slots.searchsorted(0))
    near = slice(max(place - _FITTED, 0), place + _FITTED + 1)
    slots, values = slots[near], values[near]
    degree = min((len(np.unique(slots)) - 1) // 2, 2)
    at = np.clip(0, slots[0] - 1, slots[-1] + 1)
    return float(values[0] + np.linalg.lstsq(np.vander(slots - at, degree + 1), values - values[0])[0][-1])


def frozen_runs(values: Values, least: int) -> NDArray[np.int64]:
    """The start and stop of each run of `least` equal values or more, unless the series is always like that."""
    cuts = np.concatenate([[0], np.flatnonzero(np.diff(values)) + 1, [len(values)]])
    runs = np.stack([cuts[:-1], cuts[1:]], axis=1)[np.diff(cuts) >= least]
    return runs if np.diff(runs).sum() < 0.8 * len(values) else runs[:0]
