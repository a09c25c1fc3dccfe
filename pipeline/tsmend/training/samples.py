"""Training samples: the rows that the engine's scan describes, beside the truth that it was not shown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.engine.engine import Scanner
from tsmend.engine.state import State
from tsmend.features.table import generator_width, reviser_width
from tsmend.kernels import Records
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.repairers.points import FINAL, LIVE, POINT, Output
from tsmend.repairers.waves import pack
from tsmend.series import kinds
from tsmend.series.scale import JUNK
from tsmend.training.blocks import Block, TrainingCatalog
from tsmend.training.scenes import Scene

Drain = Callable[[Block, State, Output], None]


class Targets(NamedTuple):
    """Points' rows with what they should give. All but `rows` and `records` are (N,)."""

    rows: Tensor
    adapter: Tensor
    truth: Tensor  # as the networks output it; 0 where unknown
    weight: Tensor  # from there to the series' standard deviations; 0 where unknown
    level: Tensor  # the truth, in standard deviations from the series' mean
    records: Tensor  # the bytes of the scan's own points

    def take(self, chosen: NDArray[np.int64], device: torch.device) -> Targets:
        index = torch.from_numpy(chosen).to(self.rows.device)
        return Targets(*(column.index_select(0, index).to(device) for column in self))

    def to(self, device: torch.device | str) -> Targets:
        return Targets(*(column.to(device) for column in self))

    def points(self) -> Records:
        return self.records.numpy().view(POINT)[:, 0]


def joined[Columns: tuple[Tensor, ...]](parts: list[Columns]) -> Columns:
    """Named tuples of tensors, one after the other."""
    return type(parts[0])(*map(torch.cat, zip(*parts, strict=True)))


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

    @staticmethod
    def joined(parts: list[Samples]) -> Samples:
        lengths, windows = np.concatenate([p.lengths for p in parts]), torch.cat([p.windows for p in parts])
        live, final = joined([part.live for part in parts]), joined([part.final for part in parts])
        return Samples(live, np.cumsum(lengths) - lengths, lengths, windows, final)

    def to(self, device: torch.device) -> Samples:
        return replace(self, live=self.live.to(device), windows=self.windows.to(device), final=self.final.to(device))

    def runs(self, chosen: NDArray[np.int64], device: torch.device) -> Runs:
        lengths = self.lengths[chosen]
        run = np.repeat(np.arange(len(chosen)), lengths)
        wave = np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]
        packing = pack(run, wave, lengths)
        points = self.live.take((self.starts[chosen][run] + wave)[packing.points], device)
        return Runs(points, packing.waves, self.windows[torch.from_numpy(chosen[packing.runs])].to(device))

    def batches(self, points: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
        """Runs in batches of about `points` points. A batch's runs are about as long, so that it has few waves.

        Single points add no wave, so every batch gets its share of them.
        """
        single, order = rng.permutation(np.flatnonzero(self.lengths == 1)), np.flatnonzero(self.lengths > 1)
        order = order[np.argsort(self.lengths[order] * rng.uniform(0.75, 1.25, len(order)), kind="stable")]
        count, lengths = max(round(self.lengths.sum() / points), 1), self.lengths[order]
        ends = np.searchsorted(np.cumsum(lengths), np.arange(1, count) * lengths.sum() / count)
        pairs = zip(np.split(order, ends), np.array_split(single, count), strict=True)
        batches = [batch for batch in map(np.concatenate, pairs) if len(batch)]
        return [batches[i] for i in rng.permutation(len(batches))]

    def endless_batches(self, points: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
        while True:
            yield from self.batches(points, rng)


def training_scanner(model: Model, options: RepairOptions, **config: Any) -> Scanner:
    """A block's past is thinned out, so its series keep the rhythms of their histories."""
    catalog = TrainingCatalog(replace(model, precisions=model.precisions.copy()), (), options.detect)
    return Scanner(catalog, replace(options, peers="partition"), learn_rhythm=False, **config)


def scan_blocks(scanner: Scanner, blocks: Sequence[Block], drain: Drain) -> None:
    """Scans each block as a stream of its own, and calls `drain` whenever output is waiting."""
    for block in blocks:
        _scan_block(scanner, block, scanner.new_state(), drain)


def _scan_block(scanner: Scanner, block: Block, state: State, drain: Drain) -> None:
    scanner.scan([(state, block.readings)], lambda output: drain(block, state, output))


def collect(scanner: Scanner, scenes: Iterable[Scene]) -> Samples | None:
    """None if they give no live or no final sample."""
    found: dict[Any, list[Any]] = defaultdict(list)
    for scene in scenes:
        for key, columns in _collect(scanner, scene):
            found[key].append(columns)
    live, final, lanes = (
        [torch.from_numpy(np.concatenate(parts)) for parts in zip(*found[key], strict=True)]
        for key in (LIVE, FINAL, "lanes")
    )
    if not (live and len(live[0]) and (len(final[0]) or not scanner.config.revise)):
        return None
    counts = lanes[0].numpy().astype(np.int64)
    return Samples(Targets(*live), np.cumsum(counts) - counts, counts, lanes[1].nan_to_num(), Targets(*final))


def _collect(scanner: Scanner, scene: Scene) -> Iterator[tuple[Any, Sequence[NDArray[Any]]]]:
    siblings, state, lane_count = scanner.model.settings.sizes.siblings, scanner.new_state(), 0
    widths = {LIVE: generator_width(siblings), FINAL: reviser_width(siblings)}
    found: dict[Any, list[Any]] = defaultdict(list)
    for start, precisions in scene.precisions:
        scanner.model.precisions[start : start + len(precisions)] = precisions

    def drain(output: Output) -> None:
        nonlocal lane_count
        points, lanes = output.points[: output.counts["points"]], output.lanes[: output.counts["lanes"]]
        points["lane"] += lane_count
        lane_count += len(lanes)
        found["lanes"].append([lanes[name].copy() for name in ("fresh", "length", "window")])
        for needs, rows in ((LIVE, output.live), (FINAL, output.final)):
            records = points.view(np.uint8).reshape(-1, POINT.itemsize)[points["needs"] == needs]
            found[needs].append((records, rows["row"][: len(records), : widths[needs]].copy()))

    scanner.scan([(state, scene.readings)], drain)
    owners = blocks_of_series(scene, state)
    if (again := scanner.retrace(state)) is not None:
        scanner.scan([(again, scene.readings)], drain, scanner.second_config)
    fresh, lengths, windows = map(np.concatenate, zip(*found["lanes"], strict=True))
    for needs in (LIVE, FINAL):
        records, rows = map(np.concatenate, zip(*found[needs], strict=True))
        points, columns = records.view(POINT)[:, 0], np.zeros((3, len(records)), np.float32)
        block_of = owners[points["row"]]
        for number, block in enumerate(scene.blocks):
            own = np.flatnonzero(block_of == number)
            columns[:, own] = list(_targets(block, records[own].view(POINT)[:, 0]))
        truth, weight, level = columns
        kept = np.flatnonzero(weight)
        if needs == LIVE:
            useful = fresh & (np.bincount(points["lane"][kept], minlength=len(fresh)) > 0)
            kept = np.flatnonzero(useful[points["lane"]])
            kept = kept[np.argsort(points["lane"][kept], kind="stable")]
            yield "lanes", (lengths[useful], windows[useful])
        yield needs, [c[kept] for c in (rows, points["adapter"].astype(np.int64), truth, weight, level, records)]


def blocks_of_series(scene: Scene, state: State) -> NDArray[np.int64]:
    """For each series of the state, its block's place in the scene, or -1."""
    owners = np.full(len(state.series) + 1, -1)
    for number, block in enumerate(scene.blocks):
        if len(block.readings):
            owners[state.table[state.rows[block.readings.sensors[0]], np.isfinite(block.truth).any(axis=0)]] = number
    return owners


def _targets(block: Block, points: Records) -> Iterator[NDArray[Any]]:
    channel, kind, unit = points["channel"], points["kind"], points["unit"]
    truth, spread = block.truth_at(points["time"], channel), block.spread[channel]
    change = kinds.changes(kind, truth, points["value"]) / unit
    known = (np.abs(change) < JUNK) & np.isfinite(kinds.moves(kind, truth, points["start"]))
    for column in (change, unit / spread, (truth - block.profiles["scale"]["mean"][channel]) / spread):
        yield np.where(known, column, 0).astype(np.float32)
