"""The last verdict on a detected point, which needs its final repair: a value that the repair bears out is kept."""

import numpy as np

from tsmend.kernels import Records
from tsmend.repairers.points import REVISION
from tsmend.repairs import Method, Reason
from tsmend.series.kinds import changes

_PLAUSIBLE, _SLIGHT = 1.5, 1.0  # half intervals, and units: a wider interval bears nothing out


def restore_plausible(points: Records) -> None:
    rows = np.flatnonzero((points["route"] == REVISION) & (points["reason"] == Reason.DETECTED))
    own = points[rows]
    rows = rows[
        np.abs(changes(own["kind"], own["raw"], own["value"]))
        <= np.minimum(_PLAUSIBLE * own["width"], _SLIGHT * own["unit"])
    ]
    points["value"][rows] = points["low"][rows] = points["high"][rows] = points["raw"][rows]
    points["method"][rows] = Method.RESTORED
