"""Fits the detector's causal scorer.

A verdict changes what the next point is compared with, so each round scans fresh faults with the scorer as it
stands, and it learns from its own mistakes. The live threshold is then set by how many healthy points it marks.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tsmend.features.table import Surprise, causal_width, live_width
from tsmend.kernels import Record, Records
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.repairers.points import Output
from tsmend.schema import SCORER_WAIST, SCORER_WIDTH
from tsmend.training.blocks import Block, Part
from tsmend.training.faults import TRAINED_KINDS
from tsmend.training.history import Rows
from tsmend.training.samples import blocks_of_series, joined, training_scanner
from tsmend.training.scenes import Scene

MARKED = 0.003
"""The share of a healthy history that may be marked."""
DETECTED_KINDS = tuple(kind for kind in TRAINED_KINDS if kind != "false alarm")

_BATCH, _REMEMBERED = 512, 4  # cases, and rounds of them
_STRANGERS = 0.3  # of the blocks
_THRESHOLDS = (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0, 12.0, 20.0, np.inf)  # log odds


class Cases(NamedTuple):
    """What a scorer read, and what it should have said. The two-sided scorer's have a short ring in each row."""

    features: Tensor
    adapter: Tensor
    faulty: Tensor  # 0 or 1
    cost: Tensor  # of a wrong verdict; 0 where there is no point to judge

    def loss(self, scorer: nn.Module, chosen: Tensor | slice = slice(None)) -> Tensor:
        scores = scorer(self.features[chosen], self.adapter[chosen])
        return nn.functional.binary_cross_entropy_with_logits(scores, self.faulty[chosen], self.cost[chosen])

    def beside(self, scorer: nn.Module) -> Cases:
        return Cases(*(column.to(next(scorer.parameters()).device) for column in self))


def as_cases(found: Iterable[list[NDArray[Any]]]) -> Cases | None:
    columns = [np.concatenate(parts) for parts in zip(*found, strict=True)]
    if not (columns and len(columns[0])):
        return None
    kinds = torch.float32, torch.int64, torch.float32, torch.float32
    return Cases(*(torch.from_numpy(column).to(kind).nan_to_num() for column, kind in zip(columns, kinds, strict=True)))


def put(parameter: Tensor, weights: NDArray[Any]) -> None:
    parameter.data.copy_(torch.from_numpy(weights.copy()))


class ScoreHead(nn.Module):
    """The torch twin of a schema.SCORE_HEAD record."""

    def __init__(self) -> None:
        super().__init__()
        self.second = nn.Linear(SCORER_WIDTH, SCORER_WAIST)
        self.last = nn.Linear(SCORER_WAIST, 1, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        scores: Tensor = self.last(self.second(hidden).relu())
        return scores.squeeze(-1)

    def load(self, head: Record) -> None:
        put(self.second.weight, head["weights"].T)
        put(self.second.bias, head["bias"])
        put(self.last.weight, head["last"])

    def store(self, head: Record) -> None:
        weights = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        head["weights"], head["bias"] = weights["second.weight"].T, weights["second.bias"]
        head["last"] = weights["last.weight"][0]


class CausalScorer(nn.Module):
    """The torch twin of a schema.CAUSAL_SCORER record."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.first = nn.Linear(causal_width(model.settings.sizes.siblings), SCORER_WIDTH, bias=False)
        self.bias = nn.Embedding(len(model.adapters), SCORER_WIDTH)
        self.head = ScoreHead()
        nn.init.normal_(self.bias.weight, std=0.2)

    def forward(self, features: Tensor, adapter: Tensor) -> Tensor:
        scores: Tensor = self.head((self.first(features) + self.bias(adapter)).relu())
        return scores

    def load(self, model: Model) -> None:
        put(self.first.weight, model.causal["first"][0, : self.first.in_features].T)
        put(self.bias.weight, model.adapters["scorer_bias"])
        self.head.load(model.causal["head"][0])

    def store(self, model: Model) -> None:
        model.causal["first"][0, : self.first.in_features] = self.first.weight.detach().cpu().T
        model.adapters["scorer_bias"] = self.bias.weight.detach().cpu()
        self.head.store(model.causal["head"][0])


def start_by_surprise(model: Model) -> None:
    """Before it has learnt anything, the causal scorer suspects what is far from the linear model's guess."""
    scorer, surprise = model.causal[0], live_width(model.settings.sizes.siblings) + Surprise.ERROR_SIZE
    scorer["first"][surprise, 0] = scorer["head"]["weights"][0, 0] = scorer["head"]["last"][0] = 1
    scorer["head"]["threshold"] = 1.0


def miss_cost(block: Block, times: NDArray[Any], channel: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Which points are faulty, and what a wrong verdict on each costs: nothing, if the block has no truth for it.

    A missed fault costs more the larger it is, and as much as a false alarm once it is plain to see.
    """
    rows = block.rows_at(times)
    error = np.abs(block.dirty[rows, channel] - block.truth[rows, channel]) / block.spread[channel]
    in_jitters = error * (block.spread / block.profiles["scale"]["jitter"])[channel]
    cost = np.where(error > 0, np.maximum(0.15 + error, np.minimum(in_jitters / 15, 1)).clip(max=3), 1)
    return error > 0, cost * ((rows >= 0) & np.isfinite(error))


def read_scenes(
    model: Model, scenes: Iterable[Scene], part: str, **config: Any
) -> Iterator[tuple[Block, Records, Rows]]:
    """Each block, what the scan put in one `part` of its output for that block, and the channel of each record."""
    scanner, drained = training_scanner(model, RepairOptions(revise=False, max_gap=0), **config), list[Records]()

    def drain(output: Output) -> None:
        drained.append(getattr(output, part)[: output.counts[part]].copy())

    for scene in scenes:
        scanner.scan([(state := scanner.new_state(), scene.readings)], drain)
        owners = blocks_of_series(scene, state)
        for read, (number, block) in product(drained, enumerate(scene.blocks)):
            own = read[owners[read["row"]] == number]
            yield block, own, state.series["column"][own["row"]]
        drained.clear()


def _scored(model: Model, blocks: list[Block]) -> Iterator[list[NDArray[Any]]]:
    """The columns of the cases that the causal scorer meets in the blocks, and then its scores."""
    scenes, width = (Scene([block], block.readings) for block in blocks), causal_width(model.settings.sizes.siblings)
    for block, read, channel in read_scenes(model, scenes, "scored", keep_scored=True):
        faulty, cost = miss_cost(block, read["time"], channel)
        yield [
            column[cost > 0] for column in (read["features"][:, :width], read["adapter"], faulty, cost, read["score"])
        ]


def draw_cases(part: Part, points: float, rng: np.random.Generator) -> Cases | None:
    rows = part.rows_for(points)
    blocks = part.faulty(rows, rng, unflagged=0.75, kinds=DETECTED_KINDS) + part.healthy(rows // 2, rng)
    blocks = [block.disguised() if rng.random() < _STRANGERS else block for block in blocks]
    return as_cases(columns[:-1] for columns in _scored(part.model, blocks))


def fit_causal(
    scorer: CausalScorer,
    model: Model,
    draw: Callable[[int], Cases | None],
    rounds: int,
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> None:
    """`draw` gives a round's cases, from scans with `model`, which gets the scorer after each round."""
    optimizer, drawn = torch.optim.AdamW(scorer.parameters(), weight_decay=0.05, fused=True), list[Cases]()
    for number in range(rounds):
        if not (drawn := [*drawn, *filter(None, [draw(number)])][-_REMEMBERED:]):
            continue
        cases = joined(drawn).beside(scorer)
        batches = torch.from_numpy(rng.integers(len(cases.cost), size=(steps, _BATCH))).to(cases.cost.device)
        for step, chosen in enumerate(batches):
            optimizer.param_groups[0]["lr"] = rate * (1 - number / (rounds + 1)) * (1 - 0.9 * step / steps)
            optimizer.zero_grad()
            torch.autograd.backward(cases.loss(scorer, chosen))
            optimizer.step()
        scorer.store(model)
        model.causal["head"]["threshold"] = 0.0


def marked(model: Model, healthy: list[Block]) -> float:
    """The share of their points."""
    marks = sum(int(np.sum(scores > model.causal["head"]["threshold"])) for *_, scores in _scored(model, healthy))
    return marks / max(sum(int(np.isfinite(block.truth).sum()) for block in healthy), 1)


def lower_threshold(model: Model, is_careful: Callable[[], bool]) -> None:
    """To the lowest at which the model is careful enough."""

    def passes(threshold: float) -> bool:
        model.causal["head"]["threshold"] = threshold
        return is_careful()

    model.causal["head"]["threshold"] = _THRESHOLDS[bisect_left(_THRESHOLDS[:-1], True, key=passes)]
