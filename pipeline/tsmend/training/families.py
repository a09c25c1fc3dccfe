"""Sorts series into families of alike ones. Each family has an adapter: the weights that are its own.

In a uniform fleet most of a channel's series are alike. They are its *usual* series: they share their range, and a
new sensor starts from their profile. In a topic of mixed tags a channel has no usual series.
"""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import Records
from tsmend.series.kinds import has_level, is_held
from tsmend.training.history import Panel

_USUAL = 2 / 3  # of a channel's series
_WIDER, _FURTHER = 8.0, 12.0  # times the median's size, by which a usual series' size and level may differ
_MOST_FAMILIES = 48  # beside the channels' own
_WELL_EXPLAINED = 0.05
_FEWEST_POINTS = 1000  # that a family needs to learn from


def usual_series(panel: Panel, profiles: Records) -> NDArray[np.bool_]:
    """(groups, C). It goes by quantiles, since the history has not been cleaned yet."""
    usual, rows = np.zeros(panel.members.shape, np.bool_), list(panel.groups())
    for c in range(panel.values.shape[1]):
        columns = {g: panel.values[rows[g], c] for g in np.flatnonzero(panel.members[:, c]).tolist()}
        columns = {g: known for g, column in columns.items() if len(known := column[np.isfinite(column)])}
        sorts = {g: (profiles["kind"][g, c], profiles["rhythm"]["trained"][g, c]) for g in columns}
        for commonest, _ in Counter(sorts.values()).most_common(1):
            alike = np.array([g for g, sort in sorts.items() if sort == commonest])
            low, middle, high = np.array([np.quantile(columns[g], [0.02, 0.5, 0.98]) for g in alike]).T
            size = (high - low) / 4
            typical = np.median(size)
            near = (np.abs(middle - np.median(middle)) <= _FURTHER * typical) | ~has_level(commonest[0])
            alike = alike[near & (size <= _WIDER * typical) & (_WIDER * size >= typical)]
            usual[alike, c] = len(alike) >= _USUAL * len(columns)
    return usual


def assign_adapters(
    panel: Panel, profiles: Records, usual: NDArray[np.bool_], unexplained: NDArray[np.float64]
) -> list[tuple[int, int]]:
    """Gives every profile its adapter. For each that is no channel's own, returns a group and channel that has it.

    `unexplained` is the share of each series' changes that its peers leave.
    """
    channels, scale = usual.shape[1], profiles["scale"]
    profiles["adapter"] = np.arange(channels)
    points = panel.trusted_points()
    families: dict[tuple[Any, ...], list[tuple[int, int]]] = {}
    for g, c in np.argwhere((points > 0) & ~usual & ~is_held(profiles["kind"])).tolist():
        roughness = round(math.log(scale["step"][g, c] / scale["unit"][g, c], 3))
        alone = round(math.log(max(unexplained[g, c], _WELL_EXPLAINED), 4))
        sort = c, profiles["kind"][g, c], profiles["rhythm"]["trained"][g, c], roughness, alone, scale["momentum"][g, c]
        families.setdefault(sort, []).append((g, c))
    sizes = {sort: sum(points[member] for member in members) for sort, members in families.items()}
    kept = [sort for sort in sorted(sizes, key=lambda sort: -sizes[sort]) if sizes[sort] >= _FEWEST_POINTS]
    for number, family in enumerate(kept[:_MOST_FAMILIES]):
        profiles["adapter"][tuple(np.transpose(families[family]))] = channels + number
    return [families[sort][0] for sort in kept[:_MOST_FAMILIES]]
