"""The GPU's backend: it cuts a pass into tiles of fixed shapes, and keeps the carries on the device.

The carries lie in a ring. Each pass writes its own after those of the pass before, and copies them to the host, so
that a failure loses nothing. A carry is sent to the device only if the ring has gone round over it, or if it came from
the CPU or from a snapshot.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.kernels import Floats
from tsmend.repairers.networks import Networks
from tsmend.repairers.passes import FinalPass, LivePass, Pass, Rows
from tsmend.repairers.steps import CELLS, DEPTHS, POINTS, SOURCE, TARGET, WIDTHS, WINDOW, Steps, Tensors
from tsmend.repairers.waves import Packing, pack

MOST_RUNS = CELLS - 1
"""In one pass."""
_RING = 2**17


def tiles_of(waves: list[int]) -> Iterator[tuple[int, int, int]]:
    """Each tile's first wave, depth and width."""
    first = 0
    while first < len(waves):
        width = next(width for width in WIDTHS if width > waves[first])
        depths = [depth for depth in DEPTHS if depth * width <= CELLS]
        depth = next((depth for depth in depths if first + depth >= len(waves)), depths[-1])
        yield first, depth, width
        first += depth


class Tiled:
    """Any device can run it. Only a GPU gains from it."""

    def __init__(self, networks: Networks, device: torch.device, ring: int = _RING) -> None:
        self.steps = Steps(networks, 1 + ring, device)
        self._device = self.steps.tensors
        self._host = Tensors.make(networks.generator, CELLS, torch.device("cpu"), pinned=device.type == "cuda")
        self._ring, self._written = ring, 0  # a place counts every carry that was written before it
        self._keeper = object()

    def run(self, work: Pass) -> Floats:
        return self._live(work) if isinstance(work, LivePass) else self._final(work)

    def _final(self, work: FinalPass) -> Floats:
        out = np.empty((len(work.rows), 3), np.float32)
        for start in range(0, len(out), CELLS):
            points = np.arange(start, min(start + CELLS, len(out)))
            self._send("final", work.rows, points, at=0)
            self._send("adapter", work.adapter, points, at=0)
            self.steps.final[next(width for width in WIDTHS if width >= len(points))]()
            out[start : start + CELLS] = self._fetch("out", 0, len(points))
        return out

    def _live(self, work: LivePass) -> Floats:
        lanes, first = work.lanes, self._reserve(len(work.lanes))
        homes = list(work.homes(np.flatnonzero(lanes["kept"])))
        order = np.concatenate([*(own for _, own, _ in homes), np.flatnonzero(~lanes["kept"])])
        targets = np.empty_like(order)
        targets[order] = self._row_of(first) + np.arange(len(order))
        out = self._sweep(work, pack(work.lane, work.wave, lanes["length"]), self._sources(work, targets), targets)
        carry, start = self._fetch("carries", self._row_of(first), sum(len(own) for _, own, _ in homes)), 0
        for carries, own, held in homes:
            carries.write(held, carry[start : start + len(own)])
            carries.places(self._keeper)[held] = first + start + np.arange(len(own))
            start += len(own)
        return out

    def _reserve(self, count: int) -> int:
        """The first of so many places, which lie side by side in the ring."""
        left = -self._written % self._ring
        self._written += count + (left if left < count else 0)
        return self._written - count

    def _row_of[Place: (int, Rows)](self, place: Place) -> Place:
        return 1 + place % self._ring

    def _sources(self, work: LivePass, targets: Rows) -> Rows:
        """The row of each lane's carry so far. One that the ring lacks is sent to the lane's target."""
        sources, ring = targets.copy(), self._device.carries
        for carries, own, held in work.homes(np.flatnonzero(~work.lanes["fresh"])):
            places = carries.places(self._keeper)[held]
            lacking = places < max(self._written - self._ring, 0)
            sources[own] = np.where(lacking, targets[own], self._row_of(places))
            if lacking.any():
                rows, values = map(torch.from_numpy, (targets[own[lacking]], carries.values[held[lacking]]))
                ring.index_copy_(0, rows.to(ring.device), values.to(ring.device))
        return sources

    def _sweep(self, work: LivePass, packing: Packing, sources: Rows, targets: Rows) -> Floats:
        out, done = np.empty((len(work.rows), 3), np.float32), 0
        for first, depth, width in tiles_of(packing.waves):
            waves, plan = packing.waves[first : first + depth], np.zeros((POINTS + depth, width), np.int64)
            runs, points = packing.runs[: waves[0]], packing.points[done : done + sum(waves)]
            real = plan[:, 1 : 1 + len(runs)]
            real[SOURCE], real[TARGET] = (targets if first else sources)[runs], targets[runs]
            real[POINTS : POINTS + len(waves)][np.arange(len(runs)) < np.c_[waves]] = 1 + np.arange(len(points))
            if not first and len(fresh := np.flatnonzero(work.lanes["fresh"][runs])):
                real[WINDOW, fresh] = 1 + np.arange(len(fresh))
                self._send("windows", work.lanes["window"], runs[fresh])
            self._send("live", work.rows, points)
            self._send("adapter", work.adapter, points)
            self._device.plan[: plan.size] = torch.from_numpy(plan.ravel())
            self.steps.live[depth, width]()
            out[points], done = self._fetch("out", 1, len(points)), done + len(points)
        return out

    def _send(self, name: str, array: NDArray[Any], chosen: Rows, at: int = 1) -> None:
        """Copies rows to one of the device's tensors, through pinned memory."""
        staged = getattr(self._host, name)[: len(chosen)]
        torch.index_select(torch.from_numpy(array), 0, torch.from_numpy(chosen), out=staged)
        getattr(self._device, name)[at : at + len(chosen)].copy_(staged)

    def _fetch(self, name: str, start: int, count: int) -> Floats:
        """The next fetch overwrites it."""
        staged: Tensor = getattr(self._host, name)[:count]
        return staged.copy_(getattr(self._device, name)[start : start + count]).numpy()
