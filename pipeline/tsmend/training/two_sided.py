"""Fits the two-sided scorer on the sequences that the scan writes, and sets its threshold on validation data."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count, takewhile
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from tsmend.features.table import Sequence, sequence_width
from tsmend.model import Model
from tsmend.schema import SEQUENCE_STATE, SEQUENCE_WIDTH
from tsmend.training.blocks import Block, Part
from tsmend.training.detector import DETECTED_KINDS, Cases, ScoreHead, as_cases, miss_cost, put, read_scenes
from tsmend.training.faults import MEDIAN_LENGTH
from tsmend.training.history import Rows
from tsmend.training.optimizer import Soap
from tsmend.training.scenes import Scene, Stage
from tsmend.windows.rings import REACH, RECENT, RING

PASSES = 3
"""Over each draw of sequences."""

_DOUBTED = 0.0004  # of healthy points
_BOLDEST = 3.0  # log odds, since a stream meets real events that its history did not show
_LEAD_IN = 384  # rows
_HALVES = np.repeat([0.5, 0.5, 1, 0.5], SEQUENCE_STATE)  # see detect/scorers.py
_WAYS = ("l0", "l0_reverse")
_LONG = 48  # slots: long faults are the hardest to learn, and hold most of the error
_WITH_LONG = 1 / 3  # of the blocks
_SHIFTED, _STRANGERS = 0.15, 0.15  # of a block's channels, and of the blocks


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

    def load(self, model: Model) -> None:
        """From a model whose families all have the same first layer."""
        scorer, lstm = model.two_sided[0], dict(self.lstm.named_parameters())
        put(self.first.weight, model.adapters["sequence_weights"][0, : self.first.in_features].T)
        put(self.first.bias, model.adapters["sequence_bias"][0])
        for way, suffix in enumerate(_WAYS):
            gates, bias = (scorer["gates"][way] / _HALVES).T, scorer["gates_bias"][way] / _HALVES
            parts = {"weight_ih": gates[:, :SEQUENCE_WIDTH], "weight_hh": gates[:, SEQUENCE_WIDTH:]}
            for name, weights in (parts | {"bias_ih": bias / 2, "bias_hh": bias / 2}).items():
                put(lstm[f"{name}_{suffix}"], weights)
        self.head.load(scorer["head"])

    def store(self, model: Model) -> None:
        scorer, weights = model.two_sided[0], {name: value.numpy() for name, value in self.state_dict().items()}
        first, bias = (tensor.detach().numpy() for tensor in self._first_layers())
        model.adapters["sequence_weights"][:, : first.shape[1]], model.adapters["sequence_bias"] = first, bias
        for way, suffix in enumerate(_WAYS):
            matrices, biases = ([weights[f"lstm.{k}_{of}_{suffix}"] for of in ("ih", "hh")] for k in ("weight", "bias"))
            scorer["gates"][way], scorer["gates_bias"][way] = np.hstack(matrices).T * _HALVES, sum(biases) * _HALVES
        self.head.store(scorer["head"])


def _unflagged(part: Part, group: int, rows: Rows, rng: np.random.Generator, varied: bool, **_: Any) -> Block:
    """A block with faults and no flags. A scale that comes from the stream needs some past.

    It also gets changes of level that outlast any fault. They are real, and few histories have enough to teach that.
    """
    median = _LONG if rng.random() < _WITH_LONG else MEDIAN_LENGTH
    lead_in = RECENT if part.model.is_trained else _LEAD_IN
    block = part.damaged(
        group, rows, rng, varied=varied, unflagged=True, kinds=DETECTED_KINDS, lead_in=lead_in, median=median
    )
    values = block.readings.values.copy()
    for c in np.flatnonzero(rng.random(values.shape[1]) < _SHIFTED * varied):
        start, size = len(values) - rng.integers(len(block.times)), np.exp(rng.uniform(-1.5, 2)) * rng.choice([-1, 1])
        values[start : start + rng.integers(RING + RECENT, 2 * RING), c] += size * block.spread[c]
    block = replace(block, readings=replace(block.readings, values=values))
    return block.disguised() if rng.random() < _STRANGERS * varied else block


def draw_sequences(
    stage: Stage | None, part: Part, points: float, rng: np.random.Generator, varied: bool = True
) -> Cases | None:
    """With no stage, each sensor is scanned without its peers on others."""
    if stage:
        scenes = stage.draw(part, points, rng, varied, False, _unflagged)
    else:
        stretches = part.stretches(part.rows_for(points), rng)
        blocks = (_unflagged(part, group, np.arange(start, end), rng, varied) for group, start, end in stretches)
        scenes = (Scene([block], block.readings) for block in blocks)
    width, found = sequence_width(part.model.settings.sizes.siblings), []
    for block, read, channel in read_scenes(part.model, scenes, "sequences", keep_sequences=True, audit_every=REACH):
        faulty, cost = miss_cost(block, read["times"], channel[:, None])
        cost *= read["features"][:, :, Sequence.IS_PRESENT]
        found.append(
            [column[cost.any(axis=1)] for column in (read["features"][..., :width], read["adapter"], faulty, cost)]
        )
    return as_cases(found)


def fit_two_sided(
    scorer: TwoSidedScorer,
    draw: Callable[[int], Cases | None],
    steps: int,
    batch: int,
    rate: float,
    rng: np.random.Generator,
    time_used: Callable[[], float] = lambda: 0.0,
) -> None:
    optimizer, step = Soap(scorer.parameters(), 0.05), 0
    for drawn in takewhile(bool, map(draw, count())):
        cases = cast(Cases, drawn).beside(scorer)
        order = np.concatenate([rng.permutation(len(cases.adapter)) for _ in range(PASSES)])
        for chosen in torch.from_numpy(order).to(cases.adapter.device).split(batch):
            if (done := max(step / steps, time_used())) >= 1:
                return
            optimizer.param_groups[0]["lr"] = rate * min(step / 30 + 0.05, 1, 1.5 * (1 - done) + 0.01)
            optimizer.zero_grad()
            torch.autograd.backward(cases.loss(scorer, chosen))
            nn.utils.clip_grad_norm_(scorer.parameters(), 0.5, foreach=True)
            optimizer.step()
            step += 1


def put_to_use(scorer: TwoSidedScorer, model: Model, held_out: Cases | None) -> None:
    """Stores the scorer, with a threshold that few enough of the healthy points held out pass."""
    scorer.store(model)
    if held_out and (healthy := (held_out.faulty == 0) & (held_out.cost > 0)).any():
        with torch.no_grad():
            scores = scorer(held_out.features, held_out.adapter)[healthy]
        model.two_sided["head"]["threshold"] = max(np.quantile(scores, 1 - _DOUBTED), _BOLDEST)
