"""Fits the detector's causal scorer.

A verdict changes what the next point is compared with, so each round scans fresh faults with the scorer as it
stands, and it learns from its own mistakes. The live threshold is then set by how many healthy points it marks.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tsmend.engine.state import State
from tsmend.features.table import Surprise, causal_width, live_width
from tsmend.kernels import Record
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.repairers.points import Output
from tsmend.schema import SCORER_WAIST, SCORER_WIDTH
from tsmend.training.blocks import Block, Part
from tsmend.training.faults import TRAINED_KINDS
from tsmend.training.samples import scan_blocks, training_scanner

MARKED = 0.003
"""The share of a healthy history that may be marked."""
DETECTED_KINDS = tuple(kind for kind in TRAINED_KINDS if kind != "false alarm")

_ROUNDS, _STEPS, _BATCH, _POINTS = 7, 450, 512, 160_000


class ScoreHead(nn.Module):
    """The torch twin of a schema.SCORE_HEAD record."""

    def __init__(self) -> None:
        super().__init__()
        self.second = nn.Linear(SCORER_WIDTH, SCORER_WAIST)
        self.last = nn.Linear(SCORER_WAIST, 1, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        scores: Tensor = self.last(self.second(hidden).relu())
        return scores.squeeze(-1)

    def store(self, head: Record) -> None:
        weights = {name: value.numpy() for name, value in self.state_dict().items()}
        head["weights"], head["bias"] = weights["second.weight"].T, weights["second.bias"]
        head["last"] = weights["last.weight"][0]


class CausalScorer(nn.Module):
    """The torch twin of a schema.CAUSAL_SCORER record."""

    def __init__(self, adapters: int, features: int) -> None:
        super().__init__()
        self.first = nn.Linear(features, SCORER_WIDTH, bias=False)
        self.bias = nn.Embedding(adapters, SCORER_WIDTH)
        self.head = ScoreHead()
        nn.init.normal_(self.bias.weight, std=0.2)

    def forward(self, features: Tensor, adapter: Tensor) -> Tensor:
        scores: Tensor = self.head((self.first(features) + self.bias(adapter)).relu())
        return scores

    def store(self, model: Model) -> None:
        model.causal["first"][0, : self.first.in_features] = self.first.weight.detach().T
        model.adapters["scorer_bias"] = self.bias.weight.detach()
        self.head.store(model.causal["head"][0])


def _start_by_surprise(model: Model) -> None:
    """Before it has learnt anything, the causal scorer suspects what is far from the linear model's guess."""
    scorer, surprise = model.causal[0], live_width(model.settings.sizes.siblings) + Surprise.ERROR_SIZE
    scorer["first"][surprise, 0] = scorer["head"]["weights"][0, 0] = scorer["head"]["last"][0] = 1
    scorer["head"]["threshold"] = 1.0


def miss_cost(block: Block, rows: NDArray[Any], channel: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Points' errors in their series' spread, and what a wrong verdict on each costs.

    A missed fault costs more the larger it is, and as much as a false alarm once it is plain to see.
    """
    error = np.abs(block.dirty[rows, channel] - block.truth[rows, channel]) / block.spread[channel]
    in_jitters = error * (block.spread / block.profiles["scale"]["jitter"])[channel]
    return error, np.where(error > 0, np.maximum(0.15 + error, np.minimum(in_jitters / 15, 1)).clip(max=3), 1)


def _cases(model: Model, blocks: list[Block]) -> dict[str, NDArray[Any]]:
    """All that the scorer reads in the blocks, with each point's true error in its series' spread."""
    names, found = ("features", "adapter", "score"), []

    def drain(block: Block, state: State, output: Output) -> None:
        seen = output.scored[: output.counts["scored"]]
        rows = block.rows_at(seen["time"])
        error, cost = miss_cost(block, rows, state.series["column"][seen["row"]])
        kept = (rows >= 0) & np.isfinite(error)
        found.append([column[kept] for column in (*(seen[name] for name in names), error, cost)])

    scan_blocks(training_scanner(model, RepairOptions(revise=False, max_gap=0), keep_scored=True), blocks, drain)
    return dict(zip((*names, "error", "cost"), map(np.concatenate, zip(*found, strict=True)), strict=True))


def _learn(
    scorer: CausalScorer,
    optimizer: torch.optim.Optimizer,
    cases: list[dict[str, NDArray[Any]]],
    rate: float,
    steps: int,
) -> None:
    features, adapter, error, cost = (
        torch.from_numpy(np.concatenate([case[name] for case in cases]))
        for name in ("features", "adapter", "error", "cost")
    )
    if not len(error):
        return
    features, faulty = features[:, : scorer.first.in_features].nan_to_num(), (error > 0).float()
    weight = cost.float()
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - 0.8 * step / steps)
        chosen = torch.randint(len(error), (_BATCH,))
        scores = scorer(features.index_select(0, chosen), adapter[chosen].long())
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(scores, faulty[chosen], weight[chosen]))
        optimizer.step()


def fit_detector(training: Part, rng: np.random.Generator, effort: float, hurry: Callable[[], bool]) -> None:
    """`effort` scales the work down for a short training."""
    model, sizes = training.model, training.model.settings.sizes
    rows = training.rows_for(effort * _POINTS)
    scorer = CausalScorer(sizes.adapters, causal_width(sizes.siblings))
    optimizer = torch.optim.AdamW(scorer.parameters(), weight_decay=0.05, fused=True)
    _start_by_surprise(model)
    cases: list[dict[str, NDArray[Any]]] = []
    for number in range(_ROUNDS):
        blocks = training.faulty(rows, rng, unflagged=0.75, kinds=DETECTED_KINDS) + training.healthy(rows // 2, rng)
        blocks[::3] = map(Block.disguised, blocks[::3])
        cases = [*cases[-3:], _cases(model, blocks)]
        _learn(scorer, optimizer, cases, 6e-3 * (1 - number / (_ROUNDS + 1)), int(_STEPS * effort**0.5) + 1)
        scorer.store(model)
        model.causal["head"]["threshold"] = 0.0
        if hurry():
            break


def _marked(model: Model, healthy: list[Block]) -> float:
    seen, points = _cases(model, healthy), sum(np.isfinite(block.truth).sum() for block in healthy)
    return float(np.sum(seen["score"] > model.causal["head"]["threshold"]) / max(points, 1))


def set_thresholds(whole: Part, rng: np.random.Generator, effort: float) -> float:
    """Returns the share of the history that the detector marks."""
    model = whole.model
    rows = whole.rows_for(effort * 3 * _POINTS)
    healthy = whole.healthy(rows, rng)
    for threshold in (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0, 12.0, 20.0, np.inf):
        model.causal["head"]["threshold"] = threshold
        marked = _marked(model, healthy)
        if marked <= MARKED and _marked(model, [block.disguised() for block in healthy[::2]]) <= 1.5 * MARKED:
            break
    return marked
