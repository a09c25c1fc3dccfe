"""Training samples: the rows that the engine's scan describes, beside the truth that it was not shown."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.engine.engine import Scanner
from tsmend.engine.waves import pack
from tsmend.engine.work import FINAL, LIVE, Work
from tsmend.training.blocks import Block
from tsmend.windows import layout
from tsmend.windows.features import LIMIT
from tsmend.windows.kernels import Records


class Targets(NamedTuple):
    """Points' rows with what they should give. All but `rows` are (N,)."""

    rows: Tensor
    channel: Tensor
    truth: Tensor  # as the networks output it; 0 where unknown
    weight: Tensor  # from there to the sensor's standard deviations; 0 where unknown
    level: Tensor  # the truth, in standard deviations from the channel's mean
    base: Tensor  # float64: the value that an output of 0 stands for

    def take(self, chosen: NDArray[np.int64], device: torch.device) -> "Targets":
        index = torch.from_numpy(chosen)
        return Targets(*(column.index_select(0, index).to(device) for column in self))


class Runs(NamedTuple):
    """Live points, packed in waves."""

    points: Targets
    waves: list[int]
    windows: Tensor


@dataclass(frozen=True, slots=True)
class Samples:
    live: Targets  # run after run
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    windows: Tensor
    final: Targets

    def runs(self, chosen: NDArray[np.int64], device: torch.device) -> Runs:
        lengths = self.lengths[chosen]
        run = np.repeat(np.arange(len(chosen)), lengths)
        wave = np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]
        packing = pack(run, wave, lengths)
        points = self.live.take((self.starts[chosen][run] + wave)[packing.points], device)
        return Runs(points, packing.waves, self.windows[torch.from_numpy(chosen[packing.runs])].to(device))

    def batches(self, points: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
        """Runs in batches of about `points` points. A batch's runs are about as long, so that it has few waves."""
        order = np.argsort(self.lengths * rng.uniform(0.75, 1.25, len(self.lengths)), kind="stable")
        count = max(round(self.lengths.sum() / points), 1)
        ends = np.searchsorted(np.cumsum(self.lengths[order]), np.arange(1, count) * self.lengths.sum() / count)
        batches = [batch for batch in np.split(order, ends) if len(batch)]
        return [batches[i] for i in rng.permutation(len(batches))]


def scan_blocks(scanner: Scanner, blocks: Sequence[Block], drain: Callable[[Block, Work], None]) -> None:
    """Scans each block as a stream of its own, and calls `drain(block, work)` whenever work is waiting."""
    for block in blocks:
        scanner.scan([(scanner.new_state(), block.readings)], partial(_drain_block, drain, block))


def _drain_block(drain: Callable[[Block, Work], None], block: Block, work: Work, _: object) -> None:
    drain(block, work)


def collect(scanner: Scanner, blocks: Sequence[Block]) -> Samples:
    facts, sizes = scanner.model.facts, scanner.model.settings.sizes
    widths = {
        LIVE: sizes.facts + sizes.terms,
        FINAL: sizes.facts + 2 * sizes.terms + layout.RUN_TERMS + layout.RUN_FACTS,
    }
    found: dict[Any, list[Any]] = defaultdict(list)

    def drain(block: Block, work: Work) -> None:
        points, lanes = work.points[: work.desk["points"]], work.lanes[: work.desk["lanes"]]
        for needs, rows in ((LIVE, work.live), (FINAL, work.final)):
            chosen = points[points["needs"] == needs]
            columns = list(_targets(block, chosen, facts, scanner.model.period))
            kept = np.flatnonzero(columns[2])
            if needs == LIVE:
                useful = lanes["fresh"] & (np.bincount(chosen["lane"][kept], minlength=len(lanes)) > 0)
                kept = np.flatnonzero(useful[chosen["lane"]])
                kept = kept[np.argsort(chosen["lane"][kept], kind="stable")]
                found["lanes"].append((lanes["length"][useful], lanes["window"][useful]))
            found[needs].append([rows["row"][kept, : widths[needs]], *(column[kept] for column in columns)])

    scan_blocks(scanner, blocks, drain)
    live, final, (lengths, windows) = (
        [torch.from_numpy(np.concatenate(parts)) for parts in zip(*found[key], strict=True)]
        for key in (LIVE, FINAL, "lanes")
    )
    counts = lengths.numpy().astype(np.int64)
    return Samples(Targets(*live), np.cumsum(counts) - counts, counts, windows.nan_to_num(), Targets(*final))


def _targets(block: Block, points: Records, facts: Records, period: int) -> Iterator[NDArray[Any]]:
    channel = points["channel"]
    truth, spread = block.truth_at(points["time"], channel, period), facts["spread"][channel]
    change = truth - points["value"]
    change = np.where(facts["kind"][channel] == layout.ANGLE, (change + 180) % 360 - 180, change) / spread
    known = (np.abs(change) < LIMIT) & ~((facts["kind"][channel] == layout.COUNTER) & (truth < points["start"]))
    yield channel.astype(np.int64)
    for column in (change, spread / block.spread[channel], (truth - facts["centre"][channel]) / spread):
        yield np.where(known, column, 0).astype(np.float32)
    yield points["value"].copy()
