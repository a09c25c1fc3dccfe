"""What the engine still holds of a series, with which a stream's references are compared."""

from typing import NamedTuple

import numpy as np

from tsmend.drift.level import Times, Values
from tsmend.engine.state import State
from tsmend.kernels import NEVER
from tsmend.windows.rings import RING, SUSPECT, TRUSTED


class Recent(NamedTuple):
    """Good values in time order, as the engine was given them."""

    times: Times
    values: Values
    exact: int  # the values before this position are from the long ring, which rounds them and their times
    newest: int  # the time of the series' last reading, good or not


def recent_values(state: State, sensor: str, channel: str) -> Recent:
    channels = state.catalog.model.channels
    key, column = (sensor, channels.index(channel)) if channel in channels else ((sensor, channel), 0)
    row = state.table[state.rows[key], column] if key in state.rows else -1
    if row < 0 or not (series := state.series[row])["slot"]:
        return Recent(np.zeros(0, np.int64), np.zeros(0), 0, NEVER)
    slots = np.arange(max(series["slot"] - RING, 0), series["slot"]) + 1
    slots = slots[np.isin(series["states"][slots % RING], (TRUSTED, SUSPECT))] % RING
    slots = slots[np.argsort(series["times"][slots], kind="stable")]
    ring, length = series["long"], state.long.shape[1]
    cells = np.arange(ring["newest"] - length, ring["newest"]) + 1
    times, values = cells * ring["cell"], state.long[row, cells % length] + ring["centre"]
    older = np.isfinite(values) & (times < series["times"][slots].min(initial=series["time"]) - ring["cell"] // 2)
    times, values = np.append(times[older], series["times"][slots]), np.append(values[older], series["values"][slots])
    return Recent(times, values, int(older.sum()), int(series["time"]))
