"""The CPU's backend: the generator takes runs packed in waves, with no padding, and the reviser takes chunks."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.kernels import Floats
from tsmend.repairers.networks import Networks, deliver
from tsmend.repairers.passes import FinalPass, LivePass, Pass, Rows

_CHUNK = 1024  # rows that the reviser takes at once, so that its layers stay in cache


class Packing(NamedTuple):
    """Points of several runs, ordered wave after wave with the longest run first."""

    points: Rows
    runs: Rows
    ranks: Rows  # each run's place in `runs`
    waves: list[int]


def pack(run: NDArray[Any], wave: NDArray[Any], lengths: NDArray[Any]) -> Packing:
    runs = np.argsort(-lengths, kind="stable")
    ranks = np.empty_like(runs)
    ranks[runs] = np.arange(len(runs))
    waves = np.bincount(wave)
    points = np.empty(len(run), np.int64)
    points[(waves.cumsum() - waves)[wave] + ranks[run]] = np.arange(len(run))
    return Packing(points, runs, ranks, waves.tolist())


class Eager:
    """Plain PyTorch, wherever the networks lie."""

    def __init__(self, networks: Networks, chunk: int = _CHUNK) -> None:
        self._generator, self._reviser, self._chunk = networks.generator, networks.reviser, chunk
        self._device = networks.generator.head.blend.device

    def run(self, work: Pass) -> Floats:
        with torch.inference_mode():
            return self._live(work) if isinstance(work, LivePass) else self._final(work)

    def _live(self, work: LivePass) -> Floats:
        generator, lanes = self._generator, work.lanes
        packing = pack(work.lane, work.wave, lanes["length"])
        fresh, carry = np.flatnonzero(lanes["fresh"]), np.zeros((len(lanes), generator.carry), np.float32)
        for carries, own, held in work.homes(np.flatnonzero(~lanes["fresh"])):
            carry[packing.ranks[own]] = carries.values[held]
        rows, adapter = self._send(work.rows[packing.points], work.adapter[packing.points])
        start = self._send(carry, packing.ranks[fresh], lanes["window"][fresh])
        guess, carried = generator(rows, adapter, packing.waves, *start)
        out = np.empty((len(rows), 3), np.float32)
        out[packing.points], carry = deliver(generator, guess, rows, adapter).cpu().numpy(), carried.cpu().numpy()
        for carries, own, held in work.homes(np.flatnonzero(lanes["kept"])):
            carries.write(held, carry[packing.ranks[own]])
        return out

    def _final(self, work: FinalPass) -> Floats:
        out = np.empty((len(work.rows), 3), np.float32)
        for start in range(0, len(out), self._chunk):
            chunk = slice(start, start + self._chunk)
            rows, adapter = self._send(work.rows[chunk], work.adapter[chunk])
            out[chunk] = deliver(self._reviser, self._reviser(rows, adapter), rows, adapter).cpu().numpy()
        return out

    def _send(self, *arrays: NDArray[Any]) -> list[Tensor]:
        return [torch.from_numpy(array).to(self._device) for array in arrays]
