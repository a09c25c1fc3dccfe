"""Fits the two-sided scorer on the sequences that the scan writes, and sets its threshold on validation data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tsmend.engine.engine import Scanner
from tsmend.engine.state import State
from tsmend.features.table import Sequence, sequence_width
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.repairers.points import Output
from tsmend.repairs import Method, Reason
from tsmend.schema import SEQUENCE_STATE, SEQUENCE_WIDTH
from tsmend.training.blocks import Block, Part
from tsmend.training.detector import DETECTED_KINDS, ScoreHead, miss_cost
from tsmend.training.samples import scan_blocks, training_scanner
from tsmend.windows.rings import REACH, RECENT, RING

ALTERED = 0.0005
"""The share of a faulty stream's healthy points that a bolder threshold may replace beyond the most careful one.

It is low because a stream meets real events that its history did not show.
"""

_BATCH, _POINTS, _PASSES, _RATE = 48, 500_000, 2, 1e-2
_CALIBRATION_POINTS = 200_000
_THRESHOLDS = (2.0, 3.0, 4.0)  # log odds
_LONG = 48  # slots: long faults are the hardest to learn, and hold most of the error
_SHIFTED = 0.3  # of a block's channels


class Sequences(NamedTuple):
    """One series' short ring in each row."""

    inputs: Tensor  # (N, RING, columns)
    adapter: Tensor  # (N,)
    faulty: Tensor  # (N, RING)
    weight: Tensor  # (N, RING); 0 where there is no point to judge


class TwoSidedScorer(nn.Module):
    """The torch twin of a schema.TWO_SIDED_SCORER record."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        columns = sequence_width(model.settings.sizes.siblings)
        self.first = nn.Linear(columns, SEQUENCE_WIDTH)
        self.own = nn.Parameter(torch.zeros(len(model.adapters), columns + 1, SEQUENCE_WIDTH))
        self.lstm = nn.LSTM(SEQUENCE_WIDTH, SEQUENCE_STATE, bidirectional=True, batch_first=True)
        self.head = ScoreHead()
        for name, bias in self.lstm.named_parameters():
            if name.startswith("bias_hh"):  # some cells start with a memory as long as a run
                bias.data[SEQUENCE_STATE : 2 * SEQUENCE_STATE] = torch.linspace(0, 4, SEQUENCE_STATE)

    def _first_layers(self) -> tuple[Tensor, Tensor]:
        """Each family's weights and bias: the shared ones, with its own changes."""
        return self.first.weight.T + 0.3 * self.own[:, :-1], self.first.bias + 0.3 * self.own[:, -1]

    def forward(self, inputs: Tensor, adapter: Tensor) -> Tensor:
        weights, bias = self._first_layers()
        swept, _ = self.lstm(torch.baddbmm(bias[adapter, None], inputs, weights[adapter]).relu())
        scores: Tensor = self.head(swept)
        return scores

    def store(self, model: Model) -> None:
        scorer, weights = model.two_sided[0], {name: value.numpy() for name, value in self.state_dict().items()}
        first, bias = (tensor.detach().numpy() for tensor in self._first_layers())
        model.adapters["sequence_weights"][:, : first.shape[1]], model.adapters["sequence_bias"] = first, bias
        halves = np.repeat([0.5, 0.5, 1, 0.5], SEQUENCE_STATE)
        for way, suffix in enumerate(("l0", "l0_reverse")):
            matrices, biases = ([weights[f"lstm.{k}_{of}_{suffix}"] for of in ("ih", "hh")] for k in ("weight", "bias"))
            scorer["gates"][way], scorer["gates_bias"][way] = np.hstack(matrices).T * halves, sum(biases) * halves
        self.head.store(scorer["head"])


def _shifted(block: Block, rng: np.random.Generator) -> Block:
    """Adds changes of level that outlast any fault. They are real, and few histories have enough to teach that."""
    values = block.readings.values.copy()
    for c in np.flatnonzero(rng.random(values.shape[1]) < _SHIFTED):
        start, size = len(values) - rng.integers(len(block.times)), np.exp(rng.uniform(-1.5, 2)) * rng.choice([-1, 1])
        values[start : start + rng.integers(RING + RECENT, 2 * RING), c] += size * block.spread[c]
    return replace(block, readings=replace(block.readings, values=values))


def _read_sequences(scanner: Scanner, blocks: list[Block]) -> Sequences:
    width, found = sequence_width(scanner.model.settings.sizes.siblings), list[list[NDArray[Any]]]()

    def drain(block: Block, state: State, output: Output) -> None:
        read = output.sequences[: output.counts["sequences"]]
        rows, features = block.rows_at(read["times"]), read["features"][:, :, :width]
        error, cost = miss_cost(block, rows, state.series["column"][read["row"], None])
        judged = (rows >= 0) & (features[:, :, Sequence.IS_PRESENT] > 0) & np.isfinite(error)
        columns = features, read["adapter"].astype(np.int64), error > 0, np.where(judged, cost, 0).astype(np.float32)
        found.append([column[judged.any(axis=1)] for column in columns])

    scan_blocks(scanner, blocks, drain)
    return Sequences(*(torch.from_numpy(np.concatenate(parts)) for parts in zip(*found, strict=True)))


class TwoSidedFit:
    """It shares nothing that changes with the training of the other networks, so it can run beside that."""

    def __init__(self, training: Part, validation: Part, rng: np.random.Generator) -> None:
        self.training, self.validation, self.rng, self.model = training, validation, rng, training.model
        self.network = TwoSidedScorer(self.model)
        self.scanner = training_scanner(
            self.model, RepairOptions(detect="off", revise=False, max_gap=0), keep_sequences=True, audit_every=REACH
        )
        self.repairer = training_scanner(self.model, RepairOptions(detect="repair", max_gap=0))

    def run(self, steps: int, time_used: Callable[[], float]) -> None:
        """A history too short to give a sequence leaves the scorer blank, and then it overrules nothing."""
        network, rng, step, done = self.network, self.rng, 0, 0.0
        optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True)
        rows = self.training.rows_for(min(_POINTS, steps * _BATCH * REACH // _PASSES))
        while done < 1:
            draw = partial(self.training.faulty, rng=rng, unflagged=1.0, kinds=DETECTED_KINDS, lead_in=False)
            blocks = draw(2 * rows // 3) + draw(rows // 3, median=_LONG)
            blocks[::4] = map(Block.disguised, blocks[::4])
            sequences = _read_sequences(self.scanner, [_shifted(block, rng) for block in blocks])
            if not len(sequences.adapter):
                return
            order = np.concatenate([rng.permutation(len(sequences.adapter)) for _ in range(_PASSES)])
            for chosen in torch.from_numpy(order).split(_BATCH):
                optimizer.param_groups[0]["lr"] = _RATE * min(step / 30 + 0.05, 1, 1.5 * (1 - done) + 0.01)
                scores, faulty = (
                    network(sequences.inputs[chosen], sequences.adapter[chosen]),
                    sequences.faulty[chosen].float(),
                )
                optimizer.zero_grad()
                loss = nn.functional.binary_cross_entropy_with_logits(scores, faulty, sequences.weight[chosen])
                torch.autograd.backward(loss)
                nn.utils.clip_grad_norm_(network.parameters(), 0.5, foreach=True)
                optimizer.step()
                step += 1
                if (done := max(step / steps, time_used())) >= 1:
                    break
        self._store(min(rows, self.validation.rows_for(_CALIBRATION_POINTS)))

    def _store(self, rows: int) -> None:
        """Sets the threshold. A scorer that leaves more error than the causal scorer alone is made blank again."""
        blocks = self.validation.faulty(rows, self.rng, unflagged=1.0, varied=False, kinds=DETECTED_KINDS)
        scorer, unaudited, outcomes = self.model.two_sided, _outcome(self.repairer, blocks), {}
        self.network.store(self.model)
        for threshold in _THRESHOLDS:
            scorer["head"]["threshold"] = threshold
            outcomes[threshold] = _outcome(self.repairer, blocks)
        allowed = min(outcome.altered for outcome in outcomes.values()) + ALTERED
        scorer["head"]["threshold"] = threshold = min(t for t in outcomes if outcomes[t].altered <= allowed)
        if outcomes[threshold].missed > unaudited.missed:
            scorer.view(np.uint8)[:] = 0


class _Outcome(NamedTuple):
    altered: float  # the share of the healthy points that stay replaced
    missed: float  # the error of the faulty points that do not, in spreads


def _outcome(scanner: Scanner, blocks: list[Block]) -> _Outcome:
    replaced = {id(block): np.zeros(block.truth.shape, np.bool_) for block in blocks}

    def drain(block: Block, _: State, output: Output) -> None:
        points = output.points[: output.counts["points"]]
        rows = block.rows_at(points["time"])
        points, rows = (column[(rows >= 0) & (points["reason"] == Reason.DETECTED)] for column in (points, rows))
        replaced[id(block)][rows, points["channel"]] = points["method"] != Method.RESTORED

    scan_blocks(scanner, blocks, drain)
    altered = np.concatenate([[False], *(replaced[id(b)][b.truth == b.dirty] for b in blocks)]).mean()
    missed = sum(np.nansum(np.abs(b.dirty - b.truth) / b.spread, where=~replaced[id(b)]) for b in blocks)
    return _Outcome(float(altered), float(missed))
