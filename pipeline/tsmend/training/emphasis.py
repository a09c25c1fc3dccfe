"""How much each point counts in training.

In a uniform fleet every error counts alike, in standard deviations. Among mixed tags that would leave nothing for a
smooth tag or a short run, whose errors are a hundred times smaller than a noisy tag's. There an error counts against
that of the simple repair, for the same family and about the same age. So does a long run's, everywhere.
"""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.repairers.networks import Generator, Reviser
from tsmend.training.samples import Targets
from tsmend.windows.rings import REACH

_AGES = (1.5, 3.5, 7.5, 15.5, REACH + 0.5)
_LONG = 1.5  # how much a usual point of a long run counts, against one of a short run
_LEAST, _MOST = 0.1, 20.0
_PRIOR = 20  # points' worth of pull towards no emphasis


class Emphasis:
    def __init__(self, network: Generator | Reviser, table: Tensor) -> None:
        self._network, self._table = network, table

    @classmethod
    def fit(cls, network: Generator | Reviser, points: Targets, mixed: NDArray[np.bool_]) -> Self:
        """`mixed` says which adapters it applies to."""
        cells, known = _cells(network, points).cpu().numpy(), (points.weight > 0).cpu().numpy()
        errors, size = (points.truth * points.weight).abs().cpu().numpy()[known], len(mixed) * (len(_AGES) + 1)
        totals, counts = (np.bincount(cells[known], weights, size) for weights in (errors, None))
        long = np.arange(size) % (len(_AGES) + 1) == len(_AGES)
        usual = max(totals[~long].sum() / max(counts[~long].sum(), 1), 1e-9)
        table = (usual * (counts + 1e-9) / (totals + usual * 1e-9)).clip(_LEAST, _MOST) ** (counts / (counts + _PRIOR))
        of_long = min(_LONG * usual * counts[long].sum() / max(totals[long].sum(), 1e-9), 1) or 1
        table = np.where(mixed.repeat(len(_AGES) + 1), table, np.where(long, of_long, 1))
        return cls(network, torch.tensor(table, dtype=torch.float32))

    def __call__(self, points: Targets) -> Targets:
        return points._replace(weight=points.weight * self._table.to(points.rows.device)[_cells(self._network, points)])


def _cells(network: Generator | Reviser, points: Targets) -> Tensor:
    ages = torch.tensor(_AGES, device=points.rows.device)
    return points.adapter * (len(_AGES) + 1) + torch.bucketize(network.span(points.rows).contiguous(), ages)
