"""The last verdict on a detected point, which needs its final repair: a value that the repair bears out is kept."""

import numpy as np

from tsmend.kernels import Records
from tsmend.repairers.points import REVISION
from tsmend.repairs import Method, Reason
from tsmend.series.kinds import changes

_PLAUSIBLE = 1.5  # half intervals


def restore_plausible(points: Records) -> None:
    rows = np.flatnonzero((points["route"] == REVISION) & (points["reason"] == Reason.DETECTED))
    own = points[rows]
    rows = rows[np.abs(changes(own["kind"], own["raw"], own["value"])) <= _PLAUSIBLE * own["width"]]
    points["value"][rows] = points["low"][rows] = points["high"][rows] = points["raw"][rows]
    points["method"][rows] = Method.RESTORED
