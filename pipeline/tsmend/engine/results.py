"""Sorts a batch's finished points into its Result."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.scan import ScanInput
from tsmend.engine.state import State
from tsmend.kernels import Records
from tsmend.readings import Readings
from tsmend.repairers.points import FILL, POINT, REPAIR, REVISION, SHADOW
from tsmend.repairs import Points, Result, Shadow
from tsmend.series.kinds import changes

Rows = NDArray[np.int64]

_COLUMNS = ("time", "channel", "raw", "value", "low", "high", "reason", "method")
_NONE = np.zeros(0, POINT)
_NO_POINTS = Points(
    _NONE["reading"].copy(), (), **{name: _NONE[name].copy() for name in _COLUMNS}, label=None, peers=None
)
_NO_SHADOW = Shadow(np.zeros(0), np.zeros(0))


def gather(state: State, batch: ScanInput, found: list[NDArray[np.uint8]], readings: Readings) -> Result:
    """`found` holds the points' bytes, which numpy joins much faster than it does records."""
    if not found:
        return Result(
            _NO_POINTS, _NO_POINTS, _NO_POINTS, batch.suspects, batch.notes, batch.details, _NO_SHADOW, batch.causes
        )
    points = (found[0] if len(found) == 1 else np.concatenate(found)).view(POINT)
    repairs, fills, revisions, shadows = (
        np.flatnonzero(points["route"] == r) for r in (REPAIR, FILL, REVISION, SHADOW)
    )
    return Result(
        _of_readings(points, repairs, readings, state),
        _of_series(points, fills, state),
        _of_series(points, revisions, state),
        batch.suspects,
        batch.notes,
        batch.details,
        _shadow(points[shadows]) if len(shadows) else _NO_SHADOW,
        batch.causes,
    )


def _of_readings(points: Records, chosen: Rows, readings: Readings, state: State) -> Points:
    if not len(chosen):
        return _NO_POINTS
    rows = points["reading"][chosen].tolist()
    labels = None if readings.labels is None else list(map(readings.labels.__getitem__, rows))
    return _columns(points, chosen, list(map(readings.sensors.__getitem__, rows)), labels, state)


def _of_series(points: Records, chosen: Rows, state: State) -> Points:
    if not len(chosen):
        return _NO_POINTS
    owners = state.owners[points["row"][chosen]]
    order = np.lexsort([points["time"][chosen], owners, points["reading"][chosen]])
    keys = state.keys_of(owners[order])
    if tuple not in set(map(type, keys)):
        return _columns(points, chosen[order], keys, None, state)  # type: ignore[arg-type]
    sensors, labels = zip(*(key if isinstance(key, tuple) else (key, None) for key in keys), strict=True)
    return _columns(points, chosen[order], sensors, labels, state)


def _columns(
    points: Records, chosen: Rows, sensors: Sequence[str], labels: Sequence[str | None] | None, state: State
) -> Points:
    spelling, columns = points["spelling"][chosen], {name: points[name][chosen] for name in _COLUMNS}
    return Points(
        points["reading"][chosen],
        sensors,
        **columns,
        spelling=spelling if spelling.any() else None,
        label=labels,
        peers=_peer_names(points["peers"][chosen], state),
    )


def _peer_names(peers: NDArray[np.int32], state: State) -> list[tuple[tuple[str, str], ...]] | None:
    """Points that lean on the same peers share one tuple."""
    if peers.max() < 0:
        return None
    names, numbers = state.catalog.model.peer_names, list(zip(*peers.T.tolist(), strict=True))
    named = {own: tuple(names[number] for number in own if number >= 0) for own in set(numbers)}
    return list(map(named.__getitem__, numbers))


def _shadow(points: Records) -> Shadow:
    points = points[np.isfinite(points["value"] + points["start"])]
    errors = changes(points["kind"], np.stack([points["value"], points["start"]]), points["raw"])
    error, hold_error = np.abs(errors) / points["unit"]
    return Shadow(error, hold_error, points["row"])
