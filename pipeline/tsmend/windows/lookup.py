"""A series' trusted value at a time, from whichever of its rings still holds that time."""

import math

from tsmend.kernels import Record, hot, kernel
from tsmend.series.profile import PERIODIC
from tsmend.windows.long_ring import cell_of, place_of, recall
from tsmend.windows.rings import RING, SUSPECT, TRUSTED, Store


@kernel
def remembered_at(store: Store, series: Record, time: int) -> float:
    return recall(store, series, place_of(store, series, cell_of(series.long, time)), 0.0)


@hot
def trusted_at(store: Store, series: Record, time: int, reader_period: int, suspects: bool) -> float:
    """The value of the slot that covers a time, for a reader that has a period of its own. NaN if there is none."""
    period, slot = series.profile.rhythm.period, series.slot
    periodic = series.profile.rhythm.mode == PERIODIC
    slack = min(period, reader_period) // 2 if periodic else reader_period // 2
    if not periodic:
        while slot > series.slot - RING and series.times[slot % RING] > time + slack:
            slot -= 1
    elif series.time > time + slack:
        slot -= (series.time - time - slack - 1) // period + 1
    elif time - series.time >= max(period - slack, reader_period // 2):  # that slot has yet to come
        return math.nan
    if slot <= series.slot - RING:
        return remembered_at(store, series, time)
    state = series.states[slot % RING]
    return float(series.values[slot % RING]) if state == TRUSTED or (suspects and state == SUSPECT) else math.nan
