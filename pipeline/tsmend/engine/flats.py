"""Whether a series that repeats its value is frozen, judged by what its rings show to be usual."""

import math

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.causes import EVENT_POINTS, FLAT, GOOD_CELLS, MOST_DECIMALS, SHORTEST_EVENT
from tsmend.kernels import NEVER, Record
from tsmend.series.profile import OWN, TRAINED
from tsmend.series.scale import NO_REPEATS
from tsmend.windows.rings import RING

LONGER = 4  # times a series' usual stretch of equal values, for it to be flat
_MOVES = 16  # show what is usual

Times = NDArray[np.int64]


def _past(series: Record, long: NDArray[np.float32]) -> tuple[Times, NDArray[np.float32], NDArray[np.float64]]:
    """The good points of both rings, oldest first: times, values around the long ring's centre, and slots for each."""
    ring, order = series["long"], (series["slot"] + 1 + np.arange(RING)) % RING
    order = order[np.isin(series["states"][order], GOOD_CELLS)]
    times, cells = series["times"][order], ring["newest"] + np.arange(1 - len(long), 1)
    cells = cells[np.isfinite(long[cells % len(long)]) & (cells * ring["cell"] + ring["cell"] // 2 <= times[0])]
    with np.errstate(over="ignore"):
        values = (series["values"][order] - np.nan_to_num(ring["centre"])).astype(np.float32)
    slots = np.repeat([ring["cell"] / ring["period"], 1], [len(cells), len(order)])
    return np.append(cells * ring["cell"], times), np.append(long[cells % len(long)], values), slots


def judge_flat(series: Record, long: NDArray[np.float32], memory: Record) -> None:
    """A series is flat if its value has stood far longer than it usually does, and not where it is known to rest."""
    value, profile, period = series["last"], series["profile"], series["long"]["period"]
    memory["judged_value"], memory["judged_until"] = value, series["slot"] + EVENT_POINTS
    if series["states"][series["slot"] % RING] not in GOOD_CELLS:
        return
    times, values, slots = _past(series, long)
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    lengths, first = np.add.reduceat(slots, starts) - slots[starts] + 1, starts[-1]
    earlier = values[:first].astype(np.float64) + np.nan_to_num(series["long"]["centre"])
    unseen = 0 if series["repeats"] < RING else RING + slots[0]  # of the stretch, at most
    if _rests(profile, value, earlier, (series["time"] - times[first]) / period + unseen):
        memory["judged_until"] = -NEVER
    elif usual := _usual_repeats(profile, lengths[:-1]):
        lacking = max(LONGER * usual, EVENT_POINTS, SHORTEST_EVENT / period) - lengths[-1]
        memory["usual_repeats"], memory["judged_until"] = usual, series["slot"] + math.ceil(lacking)
        if lacking <= 0:
            good = round(earlier[-1], min(profile["precision"]["decimals"], MOST_DECIMALS)) if first else math.nan
            memory["flat"] = FLAT, times[first], value, good, times[first - 1] if first else NEVER
    else:
        memory["judged_until"] = series["slot"] + RING


def _rests(profile: Record, value: float, earlier: NDArray[np.float64], repeats: float) -> bool:
    """On a limit that it had before these `repeats`, on 100%, or on a zero that is near its other values."""
    on_limit = any(end["level"] == value and end["repeats"] > repeats + 3 for end in (profile["low"], profile["high"]))
    on_zero = value == 0 and (not len(earlier) or np.abs(earlier).min() <= np.ptp(earlier))
    return bool(on_limit or on_zero or value == 100 == profile["high"]["edge"])


def _usual_repeats(profile: Record, lengths: NDArray[np.float64]) -> float:
    """How many equal values in a row are ordinary, or 0 if the series is not known to move.

    The two longest stretches are passed over, since they may have been faults.
    """
    scale, seen = profile["scale"], profile["seen"]
    in_history = float(scale["repeats"]) if scale["source"] != OWN and scale["repeats"] < NO_REPEATS else 0.0
    if len(lengths) >= _MOVES:
        return max(float(np.sort(lengths)[-3]), in_history)
    if scale["source"] == TRAINED and 0 < in_history <= EVENT_POINTS / 2:
        return float(lengths.max(initial=in_history))
    moved = (1 - seen["still"]) * min(seen["count"], 8 * RING) >= RING / 2  # between the cells of a coarse long ring
    return float(lengths.max(initial=RING / LONGER)) if moved else 0.0
