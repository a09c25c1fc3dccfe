"""Training samples: the rows that the engine's scan describes, beside the truth that it was not shown."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.engine.engine import Scanner
from tsmend.engine.state import State
from tsmend.features.table import final_width, live_width
from tsmend.kernels import Records
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.repairers.points import FINAL, LIVE, POINT, Output
from tsmend.repairers.waves import pack
from tsmend.series import kinds
from tsmend.series.scale import JUNK
from tsmend.training.blocks import Block, TrainingCatalog

Drain = Callable[[Block, State, Output], None]


class Targets(NamedTuple):
    """Points' rows with what they should give. All but `rows` and `records` are (N,)."""

    rows: Tensor
    adapter: Tensor
    truth: Tensor  # as the networks output it; 0 where unknown
    weight: Tensor  # from there to the series' standard deviations; 0 where unknown
    level: Tensor  # the truth, in standard deviations from the series' mean
    records: Tensor  # the bytes of the scan's own points

    def take(self, chosen: NDArray[np.int64], device: torch.device) -> "Targets":
        index = torch.from_numpy(chosen)
        return Targets(*(column.index_select(0, index).to(device) for column in self))

    def points(self) -> Records:
        return self.records.numpy().view(POINT)[:, 0]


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


def training_scanner(model: Model, options: RepairOptions, **config: Any) -> Scanner:
    """A block's past is thinned out, so its series keep the rhythms of their histories."""
    return Scanner(TrainingCatalog(model, (), options.detect), options, learn_rhythm=False, **config)


def scan_blocks(scanner: Scanner, blocks: Sequence[Block], drain: Drain) -> None:
    """Scans each block as a stream of its own, and calls `drain` whenever output is waiting."""
    for block in blocks:
        _scan_block(scanner, block, scanner.new_state(), drain)


def _scan_block(scanner: Scanner, block: Block, state: State, drain: Drain) -> None:
    scanner.scan([(state, block.readings)], lambda output, _: drain(block, state, output))


def collect(scanner: Scanner, blocks: Sequence[Block]) -> Samples:
    siblings = scanner.model.settings.sizes.siblings
    widths = {LIVE: live_width(siblings), FINAL: final_width(siblings)}
    found: dict[Any, list[Any]] = defaultdict(list)

    def drain(block: Block, _: State, output: Output) -> None:
        points, lanes = output.points[: output.counts["points"]], output.lanes[: output.counts["lanes"]]
        for needs, rows in ((LIVE, output.live), (FINAL, output.final)):
            records = points.view(np.uint8).reshape(-1, POINT.itemsize)[points["needs"] == needs]
            chosen = records.view(POINT)[:, 0]
            adapter, truth, weight, level = _targets(block, chosen)
            kept = np.flatnonzero(weight)
            if needs == LIVE:
                useful = lanes["fresh"] & (np.bincount(chosen["lane"][kept], minlength=len(lanes)) > 0)
                kept = np.flatnonzero(useful[chosen["lane"]])
                kept = kept[np.argsort(chosen["lane"][kept], kind="stable")]
                found["lanes"].append((lanes["length"][useful], lanes["window"][useful]))
            columns = (column[kept] for column in (adapter, truth, weight, level, records))
            found[needs].append([rows["row"][kept, : widths[needs]], *columns])

    scan_blocks(scanner, blocks, drain)
    live, final, (lengths, windows) = (
        [torch.from_numpy(np.concatenate(parts)) for parts in zip(*found[key], strict=True)]
        for key in (LIVE, FINAL, "lanes")
    )
    counts = lengths.numpy().astype(np.int64)
    return Samples(Targets(*live), np.cumsum(counts) - counts, counts, windows.nan_to_num(), Targets(*final))


def _targets(block: Block, points: Records) -> Iterator[NDArray[Any]]:
    channel, kind, unit = points["channel"], points["kind"], points["unit"]
    truth, spread = block.truth_at(points["time"], channel), block.spread[channel]
    change = kinds.changes(kind, truth, points["value"]) / unit
    known = (np.abs(change) < JUNK) & np.isfinite(kinds.moves(kind, truth, points["start"]))
    yield points["adapter"].astype(np.int64)
    for column in (change, unit / spread, (truth - block.profiles["scale"]["mean"][channel]) / spread):
        yield np.where(known, column, 0).astype(np.float32)
