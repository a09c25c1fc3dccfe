"""Sorts a batch's finished points into its Result."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.scan import Batch
from tsmend.engine.state import State
from tsmend.engine.work import FILL, POINT, REPAIR, REVISION, SHADOW
from tsmend.repairs import Points, Result, Shadow
from tsmend.windows.kernels import Records
from tsmend.windows.layout import ANGLE

_COLUMNS = ("time", "channel", "raw", "value", "low", "high", "reason", "method")
_NONE = np.zeros(0, POINT)
_NO_POINTS = Points(_NONE["reading"].copy(), (), *(_NONE[name].copy() for name in _COLUMNS))
_NO_SHADOW = Shadow(np.zeros(0), np.zeros(0))


def gather(state: State, batch: Batch, found: list[NDArray[np.uint8]], sensors: Sequence[str]) -> Result:
    """`found` holds the points' bytes, which numpy joins much faster than it does records."""
    if not found:
        return Result(_NO_POINTS, _NO_POINTS, _NO_POINTS, batch.suspects, batch.notes, batch.details, _NO_SHADOW)
    points = (found[0] if len(found) == 1 else np.concatenate(found)).view(POINT)
    repairs, fills, revisions, shadows = (
        np.flatnonzero(points["route"] == r) for r in (REPAIR, FILL, REVISION, SHADOW)
    )
    names = cast(list[str], state.names)
    return Result(
        _columns(points, repairs, sensors, "reading"),
        _columns(points, _in_order(points, fills), names, "row"),
        _columns(points, _in_order(points, revisions), names, "row"),
        batch.suspects,
        batch.notes,
        batch.details,
        _shadow(state, points[shadows]) if len(shadows) else _NO_SHADOW,
    )


def _in_order(points: Records, chosen: NDArray[np.int64]) -> NDArray[np.int64]:
    if len(chosen) < 2:
        return chosen
    return chosen[np.lexsort([points[name][chosen] for name in ("time", "row", "reading")])]


def _columns(points: Records, chosen: NDArray[np.int64], names: Sequence[str], named_by: str) -> Points:
    if not len(chosen):
        return _NO_POINTS
    sensors = list(map(names.__getitem__, points[named_by][chosen].tolist()))
    return Points(points["reading"][chosen], sensors, *(points[name][chosen] for name in _COLUMNS))


def _shadow(state: State, points: Records) -> Shadow:
    points = points[np.isfinite(points["value"] + points["start"])]
    channels = state.model.facts[["kind", "spread"]][points["channel"]]
    errors = np.abs(np.stack([points["value"], points["start"]]) - points["raw"])
    errors = np.where(channels["kind"] == ANGLE, 180 - np.abs(180 - errors % 360), errors) / channels["spread"]
    return Shadow(*errors)
