"""Fits the two-sided scorer on the sequences that the scan writes, and sets its threshold on validation data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tsmend.engine.state import State
from tsmend.features.table import Sequence, sequence_width
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.repairers.points import Output
from tsmend.repairs import Method, Reason
from tsmend.schema import SEQUENCE_STATE, SEQUENCE_WIDTH
from tsmend.training.blocks import Block, Part
from tsmend.training.detector import DETECTED_KINDS, Cases, ScoreHead, as_cases, miss_cost, put, some_disguised
from tsmend.training.optimizer import Soap
from tsmend.training.samples import scan_blocks, training_scanner
from tsmend.windows.rings import REACH, RECENT, RING

ALTERED = 0.0005
"""The share of a faulty stream's healthy points that a bolder threshold may replace beyond the most careful one.

It is low because a stream meets real events that its history did not show.
"""

_LEAD_IN = 384  # rows
_THRESHOLDS = (2.0, 3.0, 4.0)  # log odds
_HALVES = np.repeat([0.5, 0.5, 1, 0.5], SEQUENCE_STATE)  # see detect/scorers.py
_WAYS = ("l0", "l0_reverse")
_LONG = 48  # slots: long faults are the hardest to learn, and hold most of the error
_SHIFTED = 0.3  # of a block's channels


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


def _shifted(block: Block, rng: np.random.Generator) -> Block:
    """Adds changes of level that outlast any fault. They are real, and few histories have enough to teach that."""
    values = block.readings.values.copy()
    for c in np.flatnonzero(rng.random(values.shape[1]) < _SHIFTED):
        start, size = len(values) - rng.integers(len(block.times)), np.exp(rng.uniform(-1.5, 2)) * rng.choice([-1, 1])
        values[start : start + rng.integers(RING + RECENT, 2 * RING), c] += size * block.spread[c]
    return replace(block, readings=replace(block.readings, values=values))


def draw_sequences(part: Part, rows: int, rng: np.random.Generator) -> Cases | None:
    """A scale that comes from the stream needs some past, and verdicts that keep the faults out of it."""
    learns = not part.model.is_trained
    draw = partial(part.faulty, rng=rng, unflagged=1.0, kinds=DETECTED_KINDS, lead_in=_LEAD_IN * learns)
    blocks = some_disguised(draw(2 * rows // 3) + draw(rows // 3, median=_LONG), rng)
    width, found = sequence_width(part.model.settings.sizes.siblings), list[list[NDArray[Any]]]()

    def drain(block: Block, state: State, output: Output) -> None:
        read = output.sequences[: output.counts["sequences"]]
        rows, features = block.rows_at(read["times"]), read["features"][:, :, :width]
        error, cost = miss_cost(block, rows, state.series["column"][read["row"], None])
        judged = (rows >= 0) & (features[:, :, Sequence.IS_PRESENT] > 0) & np.isfinite(error)
        columns = features, read["adapter"], error > 0, np.where(judged, cost, 0)
        found.append([column[judged.any(axis=1)] for column in columns])

    options = RepairOptions(detect="mark" if learns else "off", revise=False, max_gap=0)
    scanner = training_scanner(part.model, options, keep_sequences=True, audit_every=REACH)
    scan_blocks(scanner, [_shifted(block, rng) for block in blocks], drain)
    return as_cases(found)


def fit_two_sided(
    scorer: TwoSidedScorer,
    draw: Callable[[int], Cases | None],
    steps: int,
    batch: int,
    rate: float,
    rng: np.random.Generator,
    time_used: Callable[[], float] = lambda: 0.0,
    passes: int = 2,
) -> None:
    optimizer, step = Soap(scorer.parameters(), 0.05), 0
    for drawn in takewhile(bool, map(draw, count())):
        cases = cast(Cases, drawn).beside(scorer)
        order = np.concatenate([rng.permutation(len(cases.adapter)) for _ in range(passes)])
        for chosen in torch.from_numpy(order).to(cases.adapter.device).split(batch):
            if (done := max(step / steps, time_used())) >= 1:
                return
            optimizer.param_groups[0]["lr"] = rate * min(step / 30 + 0.05, 1, 1.5 * (1 - done) + 0.01)
            optimizer.zero_grad()
            torch.autograd.backward(cases.loss(scorer, chosen))
            nn.utils.clip_grad_norm_(scorer.parameters(), 0.5, foreach=True)
            optimizer.step()
            step += 1


class Outcome(NamedTuple):
    altered: float  # the share of the healthy points that stay replaced
    missed: float  # the error of the faulty points that do not, in spreads


def put_to_use(scorer: TwoSidedScorer, model: Model, trial: Callable[[], Outcome]) -> None:
    """Stores the scorer, and sets its threshold by trials of the model.

    One that leaves more error than the causal scorer alone is made blank, and then it overrules nothing.
    """
    stored, outcomes = model.two_sided, {}
    stored.view(np.uint8)[:] = 0
    unaudited = trial()
    scorer.store(model)
    for threshold in _THRESHOLDS:
        stored["head"]["threshold"] = threshold
        outcomes[threshold] = trial()
    allowed = min(own.altered for own in outcomes.values()) + ALTERED
    stored["head"]["threshold"] = threshold = min(t for t in outcomes if outcomes[t].altered <= allowed)
    if outcomes[threshold].missed > unaudited.missed:
        stored.view(np.uint8)[:] = 0


def trial_blocks(part: Part, rows: int, rng: np.random.Generator) -> list[Block]:
    return part.faulty(rows, rng, unflagged=1.0, varied=False, kinds=DETECTED_KINDS)


def outcome(model: Model, blocks: list[Block]) -> Outcome:
    replaced = {id(block): np.zeros(block.truth.shape, np.bool_) for block in blocks}

    def drain(block: Block, _: State, output: Output) -> None:
        points = output.points[: output.counts["points"]]
        rows = block.rows_at(points["time"])
        points, rows = (column[(rows >= 0) & (points["reason"] == Reason.DETECTED)] for column in (points, rows))
        replaced[id(block)][rows, points["channel"]] = points["method"] != Method.RESTORED

    scan_blocks(training_scanner(model, RepairOptions(detect="repair", max_gap=0)), blocks, drain)
    altered = np.concatenate([[False], *(replaced[id(b)][b.truth == b.dirty] for b in blocks)]).mean()
    missed = sum(np.nansum(np.abs(b.dirty - b.truth) / b.spread, where=~replaced[id(b)]) for b in blocks)
    return Outcome(float(altered), float(missed))
