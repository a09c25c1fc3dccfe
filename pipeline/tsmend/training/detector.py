"""Fits the detector's two judges.

A verdict changes what the next point is compared with, so each round scans fresh faults with the judges as they
stand, and they learn from their own mistakes. The live threshold is then set by how many healthy points it marks.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tsmend.engine.detect import AT_ONCE, IN_HINDSIGHT
from tsmend.engine.engine import Scanner
from tsmend.engine.work import Work
from tsmend.model.model import Model
from tsmend.options import RepairOptions
from tsmend.training.blocks import Block, Part
from tsmend.training.faults import TRAINED_KINDS
from tsmend.training.samples import scan_blocks
from tsmend.windows import layout

MARKED = 0.003
"""The share of a healthy history that may be marked."""
DETECTED_KINDS = tuple(kind for kind in TRAINED_KINDS if kind != "false alarm")

_ROUNDS, _STEPS, _BATCH, _POINTS = 7, 450, 512, 160_000
_HINDSIGHT_THRESHOLD = 1.0  # above even odds: a stream meets real events that its history did not show


class Judge(nn.Module):
    """The torch twin of a layout.JUDGE record."""

    def __init__(self, channels: int, clues: int) -> None:
        super().__init__()
        self.first = nn.Linear(clues, layout.JUDGE_WIDTH, bias=False)
        self.leaning = nn.Embedding(channels, layout.JUDGE_WIDTH)
        self.second = nn.Linear(layout.JUDGE_WIDTH, layout.JUDGE_WAIST)
        self.last = nn.Linear(layout.JUDGE_WAIST, 1, bias=False)
        nn.init.normal_(self.leaning.weight, std=0.2)

    def forward(self, clues: Tensor, channel: Tensor) -> Tensor:
        score: Tensor = self.last(self.second((self.first(clues) + self.leaning(channel)).relu()).relu())
        return score[:, 0]

    def store(self, model: Model, which: int) -> None:
        judge, weights = model.judges[which], {name: value.numpy() for name, value in self.state_dict().items()}
        judge["first"][: self.first.in_features] = weights["first.weight"].T
        judge["second"], judge["second_bias"] = weights["second.weight"].T, weights["second.bias"]
        judge["last"], model.facts["leaning"][:, which] = weights["last.weight"][0], weights["leaning.weight"]


def _start_by_surprise(model: Model, surprise: int) -> None:
    """Before it has learnt anything, the live judge suspects what is far from the linear model's guess."""
    judge = model.judges[AT_ONCE]
    judge["first"][surprise, 0] = judge["second"][0, 0] = judge["last"][0] = 1
    model.judges["threshold"] = 1.0, -1.0


def miss_cost(model: Model, block: Block, rows: NDArray[Any], channel: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Points' errors in their sensor's spread, and what a wrong verdict on each costs.

    A missed fault costs more the larger it is, and as much as a false alarm once it is plain to see.
    """
    error = np.abs(block.dirty[rows, channel] - block.truth[rows, channel]) / block.spread[channel]
    cost = np.maximum(0.15 + error, np.minimum(error * (block.spread / model.facts["jitter"])[channel] / 15, 1))
    return error, np.where(error > 0, cost.clip(max=3), 1)


def _cases(model: Model, blocks: list[Block]) -> dict[str, NDArray[Any]]:
    """All that the judges saw in the blocks, with each point's true error in its sensor's spread."""
    scanner, found = Scanner(model, RepairOptions(revise=False, max_gap=0)), []
    scanner.work.desk["keep_clues"] = True

    def drain(block: Block, work: Work) -> None:
        seen = work.clues[: work.desk["clues"]]
        rows, channel = block.rows_at(seen["time"], model.period), seen["channel"]
        error, cost = miss_cost(model, block, rows, channel)
        kept = (rows >= 0) & np.isfinite(error)
        found.append([column[kept] for column in (seen["clues"], channel, seen["judge"], seen["score"], error, cost)])

    scan_blocks(scanner, blocks, drain)
    columns = map(np.concatenate, zip(*found, strict=True))
    return dict(zip(("clues", "channel", "judge", "score", "error", "cost"), columns, strict=True))


def _learn(
    judge: Judge,
    optimizer: torch.optim.Optimizer,
    cases: list[dict[str, NDArray[Any]]],
    which: int,
    rate: float,
    steps: int,
) -> None:
    clues, channel, error, cost = (
        torch.from_numpy(np.concatenate([case[name][case["judge"] == which] for case in cases]))
        for name in ("clues", "channel", "error", "cost")
    )
    if not len(error):
        return
    clues, faulty = clues[:, : judge.first.in_features].nan_to_num(), (error > 0).float()
    weight = cost.float()
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - 0.8 * step / steps)
        chosen = torch.randint(len(error), (_BATCH,))
        scores = judge(clues.index_select(0, chosen), channel[chosen].long())
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(scores, faulty[chosen], weight[chosen]))
        optimizer.step()


def fit_detector(training: Part, rng: np.random.Generator, effort: float, hurry: Callable[[], bool]) -> None:
    """`effort` scales the work down for a short training."""
    model, sizes = training.model, training.model.settings.sizes
    rows, live = int(effort * _POINTS / sizes.channels) + 1, sizes.facts + sizes.terms + layout.SURPRISES
    judges = [Judge(sizes.channels, n) for n in (live, live + layout.SURPRISES + layout.RUN_TERMS + layout.RUN_FACTS)]
    optimizers = [torch.optim.AdamW(judge.parameters(), weight_decay=0.05, fused=True) for judge in judges]
    _start_by_surprise(model, sizes.facts + sizes.terms)
    cases: list[dict[str, NDArray[Any]]] = []
    for number in range(_ROUNDS):
        blocks = training.faulty(rows, rng, unflagged=0.75, kinds=DETECTED_KINDS) + training.healthy(rows // 2, rng)
        blocks[::3] = map(Block.as_stranger, blocks[::3])
        cases = [*cases[-3:], _cases(model, blocks)]
        for which, (judge, optimizer) in enumerate(zip(judges, optimizers, strict=True)):
            _learn(judge, optimizer, cases, which, 6e-3 * (1 - number / (_ROUNDS + 1)), int(_STEPS * effort**0.5) + 1)
            judge.store(model, which)
        model.judges["threshold"] = 0.0
        if hurry():
            break


def _marked(model: Model, healthy: list[Block]) -> float:
    seen, points = _cases(model, healthy), sum(np.isfinite(block.truth).sum() for block in healthy)
    return float(
        np.sum((seen["judge"] == AT_ONCE) & (seen["score"] > model.judges["threshold"][AT_ONCE])) / max(points, 1)
    )


def set_thresholds(whole: Part, rng: np.random.Generator, effort: float) -> float:
    """Returns the share of the history that the detector marks."""
    model = whole.model
    rows = int(effort * 3 * _POINTS / len(model.channels)) + 1
    healthy = whole.healthy(rows, rng)
    model.judges["threshold"][IN_HINDSIGHT] = _HINDSIGHT_THRESHOLD
    for threshold in (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0, 12.0, 20.0, np.inf):
        model.judges["threshold"][AT_ONCE] = threshold
        marked = _marked(model, healthy)
        if marked <= MARKED and _marked(model, [block.as_stranger() for block in healthy[::2]]) <= 1.5 * MARKED:
            break
    return marked
