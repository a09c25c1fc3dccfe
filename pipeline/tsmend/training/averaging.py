"""Draws tuned weights part of the way back to those that they started from (WiSE-FT, Wortsman and others, 2022).

Tuning learns a history's accidents along with its habits. On later readings, a point on the line between the two sets
of weights is usually better than either end.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

_SHARES = (0.0, 0.5, 0.75, 1.0)


class Averaging:
    """Make it before the networks are tuned. A network's *share* is that of its tuned weights."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        self._networks = networks
        self._start = self._weights()

    def _weights(self) -> list[list[Tensor]]:
        return [[weights.detach().clone() for weights in network.parameters()] for network in self._networks]

    @torch.no_grad()
    def _move(self, towards: list[list[Tensor]], shares: Sequence[float]) -> None:
        for network, targets, share in zip(self._networks, towards, shares, strict=True):
            for weights, target in zip(network.parameters(), targets, strict=True):
                weights.lerp_(target.to(weights.device), 1 - share)

    def apply(self, shares: Sequence[float]) -> None:
        self._move(self._start, shares)

    @contextmanager
    def tried(self, shares: Sequence[float]) -> Iterator[None]:
        tuned = self._weights()
        self.apply(shares)
        yield
        self._move(tuned, [0.0] * len(shares))

    def choose(self, errors: Callable[[], Sequence[float]]) -> list[float]:
        """The share that gives each network its least error. `errors` measures them as they stand."""
        found = []
        for share in _SHARES:
            with self.tried([share] * len(self._networks)):
                found.append(errors())
        return [_SHARES[best] for best in np.nan_to_num(found, nan=np.inf).argmin(axis=0)]
