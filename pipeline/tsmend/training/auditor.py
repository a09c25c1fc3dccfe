"""Fits the auditor on the sheets that the engine's scan writes, and sets its threshold on validation data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tsmend.engine.auditor import PRESENT
from tsmend.engine.engine import Scanner
from tsmend.engine.work import Work
from tsmend.model.model import Model
from tsmend.options import RepairOptions
from tsmend.repairs import Method, Reason
from tsmend.training.blocks import Block, Part
from tsmend.training.detector import DETECTED_KINDS, miss_cost
from tsmend.training.samples import scan_blocks
from tsmend.windows import layout
from tsmend.windows.layout import AUDIT_STATE, AUDIT_WIDTH, RING

ALTERED = 0.0005
"""The share of a faulty stream's healthy points that a bolder threshold may replace beyond the most careful one.

It is low because a stream meets real events that its history did not show.
"""

_BATCH, _POINTS, _PASSES, _RATE = 48, 500_000, 2, 1e-2
_CALIBRATION_POINTS = 200_000
_THRESHOLDS = (2.0, 3.0, 4.0)  # log odds
_LONG = 48  # slots: long faults are the hardest to learn, and hold most of the error
_SHIFTED = 0.3  # of a block's channels


class Sheets(NamedTuple):
    """One channel of one short ring in each row."""

    inputs: Tensor  # (N, RING, columns)
    channel: Tensor  # (N,)
    faulty: Tensor  # (N, RING)
    weight: Tensor  # (N, RING); 0 where there is no point to judge


class Auditor(nn.Module):
    """The torch twin of engine/auditor.py."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        columns = layout.SHEET_COLUMNS + model.settings.partners * layout.SHARED_COLUMNS
        self.first = nn.Linear(columns, AUDIT_WIDTH)
        self.own = nn.Parameter(torch.zeros(len(model.channels), columns + 1, AUDIT_WIDTH))
        self.lstm = nn.LSTM(AUDIT_WIDTH, AUDIT_STATE, bidirectional=True, batch_first=True)
        self.second = nn.Linear(2 * AUDIT_STATE, layout.JUDGE_WAIST)
        self.last = nn.Linear(layout.JUDGE_WAIST, 1, bias=False)
        for name, bias in self.lstm.named_parameters():
            if name.startswith("bias_hh"):  # some cells start with a memory as long as a run
                bias.data[AUDIT_STATE : 2 * AUDIT_STATE] = torch.linspace(0, 4, AUDIT_STATE)

    def _first_layers(self) -> tuple[Tensor, Tensor]:
        """Each channel's weights and bias: the shared ones, with its own changes."""
        return self.first.weight.T + 0.3 * self.own[:, :-1], self.first.bias + 0.3 * self.own[:, -1]

    def forward(self, inputs: Tensor, channel: Tensor) -> Tensor:
        weights, bias = self._first_layers()
        swept, _ = self.lstm(torch.baddbmm(bias[channel, None], inputs, weights[channel]).relu())
        scores: Tensor = self.last(self.second(swept).relu())
        return scores[:, :, 0]

    def store(self, model: Model) -> None:
        auditor, weights = model.auditor[0], {name: value.numpy() for name, value in self.state_dict().items()}
        first, bias = (tensor.detach().numpy() for tensor in self._first_layers())
        model.facts["sheet_weights"][:, : first.shape[1]], model.facts["sheet_bias"] = first, bias
        halves = np.repeat([0.5, 0.5, 1, 0.5], AUDIT_STATE)
        for way, suffix in enumerate(("l0", "l0_reverse")):
            matrices, biases = ([weights[f"lstm.{k}_{of}_{suffix}"] for of in ("ih", "hh")] for k in ("weight", "bias"))
            auditor["gates"][way], auditor["gates_bias"][way] = np.hstack(matrices).T * halves, sum(biases) * halves
        auditor["second"], auditor["second_bias"] = weights["second.weight"].T, weights["second.bias"]
        auditor["last"] = weights["last.weight"][0]


def _shifted(block: Block, rng: np.random.Generator) -> Block:
    """Adds changes of level that outlast any fault. They are real, and few histories have enough to teach that."""
    values = block.readings.values.copy()
    for c in np.flatnonzero(rng.random(values.shape[1]) < _SHIFTED):
        start, size = len(values) - rng.integers(len(block.times)), np.exp(rng.uniform(-1.5, 2)) * rng.choice([-1, 1])
        values[start : start + rng.integers(RING + layout.RECENT, 2 * RING), c] += size * block.spread[c]
    return replace(block, readings=replace(block.readings, values=values))


def read_sheets(scanner: Scanner, blocks: list[Block]) -> Sheets:
    model, found = scanner.model, list[list[NDArray[Any]]]()
    partners, count = model.facts["partners"][:, : model.settings.partners], len(model.channels)
    scanner.work.desk["keep_sheets"], scanner.work.desk["audit_every"] = True, layout.REACH

    def drain(block: Block, work: Work) -> None:
        sheets, times = work.books.sheets[: work.desk["sheets"]], work.books.times[: work.desk["sheets"]]
        rows, channel = block.rows_at(times, model.period), np.broadcast_to(np.arange(count)[:, None], times.shape)
        error, cost = miss_cost(model, block, rows, channel)
        weight = np.where((rows >= 0) & (sheets[..., PRESENT] > 0) & np.isfinite(error), cost, 0).astype(np.float32)
        number, c = np.nonzero(weight.any(axis=2) & (model.facts["kind"] != layout.COUNTER))
        shared = (sheets[number, partner, :, : layout.SHARED_COLUMNS] for partner in partners[c].T)
        found.append([np.concatenate([sheets[number, c], *shared], 2), c, error[number, c] > 0, weight[number, c]])

    scan_blocks(scanner, blocks, drain)
    return Sheets(*(torch.from_numpy(np.concatenate(parts)) for parts in zip(*found, strict=True)))


class AuditorFit:
    """It shares nothing that changes with the training of the other networks, so it can run beside that."""

    def __init__(self, training: Part, validation: Part, rng: np.random.Generator) -> None:
        self.training, self.validation, self.rng, self.model = training, validation, rng, training.model
        self.network = Auditor(self.model)
        self.scanner = Scanner(self.model, RepairOptions(detect="off", revise=False, max_gap=0))
        self.repairer = Scanner(self.model, RepairOptions(detect="repair", max_gap=0))

    def run(self, steps: int, time_used: Callable[[], float]) -> None:
        """A history too short to give a sheet leaves the auditor blank, and then it overrules nothing."""
        network, rng, step, done = self.network, self.rng, 0, 0.0
        optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True)
        rows = min(_POINTS, steps * _BATCH * layout.REACH // _PASSES) // len(self.model.channels) + 1
        while done < 1:
            draw = partial(self.training.faulty, rng=rng, unflagged=1.0, kinds=DETECTED_KINDS, lead_in=False)
            blocks = draw(2 * rows // 3) + draw(rows // 3, median=_LONG)
            blocks[::4] = map(Block.as_stranger, blocks[::4])
            sheets = read_sheets(self.scanner, [_shifted(block, rng) for block in blocks])
            if not len(sheets.channel):
                return
            order = np.concatenate([rng.permutation(len(sheets.channel)) for _ in range(_PASSES)])
            for chosen in torch.from_numpy(order).split(_BATCH):
                optimizer.param_groups[0]["lr"] = _RATE * min(step / 30 + 0.05, 1, 1.5 * (1 - done) + 0.01)
                scores, faulty = network(sheets.inputs[chosen], sheets.channel[chosen]), sheets.faulty[chosen].float()
                optimizer.zero_grad()
                loss = nn.functional.binary_cross_entropy_with_logits(scores, faulty, sheets.weight[chosen])
                torch.autograd.backward(loss)
                nn.utils.clip_grad_norm_(network.parameters(), 0.5, foreach=True)
                optimizer.step()
                step += 1
                if (done := max(step / steps, time_used())) >= 1:
                    break
        self._store(min(rows, _CALIBRATION_POINTS // len(self.model.channels) + 1))

    def _store(self, rows: int) -> None:
        """Sets the threshold. An auditor that leaves more error than the judges alone is made blank again."""
        blocks = self.validation.faulty(rows, self.rng, unflagged=1.0, varied=False, kinds=DETECTED_KINDS)
        auditor, unaudited, outcomes = self.model.auditor, _outcome(self.repairer, blocks), {}
        self.network.store(self.model)
        for threshold in _THRESHOLDS:
            auditor["threshold"] = threshold
            outcomes[threshold] = _outcome(self.repairer, blocks)
        allowed = min(outcome.altered for outcome in outcomes.values()) + ALTERED
        auditor["threshold"] = threshold = min(t for t in outcomes if outcomes[t].altered <= allowed)
        if outcomes[threshold].missed > unaudited.missed:
            auditor.view(np.uint8)[:] = 0


class _Outcome(NamedTuple):
    altered: float  # the share of the healthy points that stay replaced
    missed: float  # the error of the faulty points that do not, in spreads


def _outcome(scanner: Scanner, blocks: list[Block]) -> _Outcome:
    replaced = {id(block): np.zeros(block.truth.shape, np.bool_) for block in blocks}

    def drain(block: Block, work: Work) -> None:
        points = work.points[: work.desk["points"]]
        rows = block.rows_at(points["time"], scanner.model.period)
        points, rows = (column[(rows >= 0) & (points["reason"] == Reason.DETECTED)] for column in (points, rows))
        replaced[id(block)][rows, points["channel"]] = points["method"] != Method.RESTORED

    scan_blocks(scanner, blocks, drain)
    altered = np.concatenate([[False], *(replaced[id(b)][b.truth == b.dirty] for b in blocks)]).mean()
    missed = sum(np.nansum(np.abs(b.dirty - b.truth) / b.spread, where=~replaced[id(b)]) for b in blocks)
    return _Outcome(float(altered), float(missed))
