"""What is fitted after the networks: the linear models, the blends, the intervals, and the repair of long runs."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tsmend.engine.state import State
from tsmend.kernels import NEVER, Records
from tsmend.options import RepairOptions
from tsmend.readings import DAY, Mark, marks_of
from tsmend.repairers.finish import finish
from tsmend.repairers.networks import Generator, Guess, Reviser
from tsmend.repairers.points import SETTLED, Output
from tsmend.repairs import Method
from tsmend.schema import BANDS
from tsmend.series.kinds import changes, is_held
from tsmend.training.blocks import Block, Part
from tsmend.training.learner import Learner
from tsmend.training.samples import Targets, scan_blocks, training_scanner
from tsmend.windows.rings import REACH, SERIES

Array = NDArray[np.float64]

COVERAGE = 0.9
_MARGINS = (0.01, 0.01, 0.01, 0.03, 0.03)
"""So much more is covered on validation data, since later data strays further."""
_RIDGE = 10.0  # usual errors that a weight of 1 must save, so that a candidate which is nearly always 0 gets none
_FITTED = 12_000  # points at most, for one linear model
_ENOUGH = 200  # points, below which a band borrows from the others
_BLENDS = np.array([(a, b) for a in np.linspace(1, 0, 11) for b in np.linspace(0, 1, 11) if a + b <= 1.001])
"""The shares of the network and of the linear model."""
_NETWORK, _SIMPLE, _LINEAR = (_BLENDS.tolist().index(blend) for blend in ([1, 0], [0, 0], [0, 1]))
_HANDICAPS = (1.01, 1.01, 1.01, 1.05, 1.05)  # of any blend against the network alone; long runs are few, and vary more
_LONG_OUTAGES = 48  # for each family of a channel


class Comparison(NamedTuple):
    """One family's mean absolute errors on validation data, in standard deviations."""

    simple: float
    regression: float
    network: float
    blend: float


def fit_regression(network: Generator | Reviser, points: Targets) -> None:
    """Least absolute deviations for each family and band of ages, by reweighted ridge regression."""
    candidates, band = network.linear_candidates(points.rows).double(), network.band(points.rows)
    for a, b in itertools.product(range(network.sizes.adapters), range(BANDS)):
        chosen = ((points.adapter == a) & (band == b) & (points.weight > 0)).nonzero()[:, 0]
        chosen = chosen[:: len(chosen) // _FITTED + 1]
        weight = points.weight[chosen].double()
        x, y = candidates[chosen] * weight[:, None], points.truth[chosen] * weight
        if len(y) < 2 * x.shape[1] or not y.any():
            network.head.regression[a, b] = network.head.regression[a, max(b - 1, 0)]
            continue
        miss = y
        for _ in range(5):
            weighted = x / miss.abs().clamp(min=0.1 * float(y.abs().mean()))[:, None]
            gram = weighted.T @ x
            weights = torch.linalg.solve(
                gram + torch.diag(gram.diag() * 30 / len(y) + _RIDGE * y.abs().mean()), weighted.T @ y
            )
            miss = y - x @ weights
        network.head.regression[a, b] = weights.float()


def calibrate_networks(learner: Learner) -> dict[str, dict[int, Comparison]]:
    """On the learner's validation data. It leaves the networks on the CPU."""
    (live, final), networks = learner.guesses(), learner.networks.cpu()
    parts: dict[str, tuple[Generator | Reviser, Targets, Guess]] = {
        "live": (networks.generator, learner.live, live),
        "final": (networks.reviser, learner.final, final),
    }
    return {
        mode: _calibrate(network, points.to("cpu"), Guess(*(column.cpu() for column in guess)), learner.recipe.blend)
        for mode, (network, points, guess) in parts.items()
    }


def _calibrate(network: Generator | Reviser, points: Targets, guess: Guess, blend: bool) -> dict[int, Comparison]:
    """Chooses each family's blend in each band, and stretches its intervals to cover 90% of the validation points."""
    head, known, bands = network.head, (points.weight > 0).numpy(), network.band(points.rows)
    linear = (head.regression[points.adapter, bands] * network.linear_candidates(points.rows)).sum(1)
    guesses, truth = torch.stack([guess.value, linear]).double().numpy(), points.truth.double().numpy()
    widths, band, comparisons = guess.log_width.exp().double().numpy(), bands.numpy(), {}
    for a in np.unique(points.adapter.numpy()[known]).tolist():
        own = np.flatnonzero(known & (points.adapter == a).numpy())
        misses = np.abs(_BLENDS @ guesses[:, own] - truth[own]) * points.weight.numpy()[own]
        best = np.full(BANDS, _NETWORK)
        for b in range(BANDS):
            chosen = band[own] == b if np.sum(band[own] == b) >= _ENOUGH else np.ones(len(own), np.bool_)
            if blend:
                handicap = np.where(np.arange(len(_BLENDS)) == _NETWORK, 1, _HANDICAPS[b])
                best[b] = np.argmin(misses[:, chosen].sum(axis=1) * handicap)
            chosen, head.blend[a, b] = own[chosen], torch.from_numpy(_BLENDS[best[b]])
            value = _BLENDS[best[b]] @ guesses[:, chosen]
            head.stretch[a, b] = _stretch(
                points.points()[chosen], value, widths[chosen], truth[chosen], COVERAGE + _MARGINS[b]
            )
        errors, used = misses.mean(axis=1), misses[best[band[own]], np.arange(len(own))].mean()
        comparisons[a] = Comparison(errors[_SIMPLE], errors[_LINEAR], errors[_NETWORK], used)
    return comparisons


def _stretch(points: Records, value: Array, width: Array, truth: Array, coverage: float) -> float:
    """Coverage is counted on the intervals as the engine finishes them, each point by itself."""
    low, high, unit, no_series = 0.3, 30.0, points["unit"], np.zeros(1, SERIES)
    truth = points["value"] + unit * truth
    points["value"] += unit * value
    points["method"], points["anchor_time"], points["row"], points["reason"] = Method.GENERATOR, NEVER, 0, 0
    points["needs"] = SETTLED
    for _ in range(12):
        middle, finished = (low * high) ** 0.5, points.view(np.uint8).copy().view(points.dtype)
        finished["width"] = middle * width * unit
        finish(no_series, finished)
        near = finished["value"] + changes(points["kind"], truth, finished["value"])
        inside = (finished["low"] - 1e-5 * unit <= near) & (near <= finished["high"] + 1e-5 * unit)
        low, high = (low, middle) if inside.mean() >= coverage else (middle, high)
    return high


def fit_long_runs(validation: Part, rng: np.random.Generator) -> None:
    """Chooses how each family goes on where the networks do not, by repairing long outages in several ways."""
    model, adapters = validation.model, validation.model.adapters
    length = int(np.clip(3 * DAY // model.period, 2 * REACH, 12 * REACH))
    starts = np.maximum(validation.ends - 3 * (validation.ends - validation.starts), validation.panel.bounds[:-1])
    whole, count = replace(validation, starts=starts), _LONG_OUTAGES * min(len(adapters) - len(model.channels), 8)
    blocks = [_outage(whole, *stretch) for stretch in whole.stretches(count * length // 2, rng, length)[:count]]
    ways, misses = [(1, 0.0), (1, 0.5), (1, 1.0), (0, 1.0)], []
    for way in ways:
        adapters["far_shape"], adapters["far_memory"] = way
        misses.append(_long_misses(whole, blocks))
    for a, adapter in enumerate(adapters):
        errors = [miss.error[miss.adapter == a] for miss in misses]
        best = int(np.argmin([error.mean() for error in errors])) if len(errors[0]) else 1
        adapter["far_shape"], adapter["far_memory"] = ways[best]
        if len(errors[best]) >= _ENOUGH:
            adapter["far_width"] *= np.quantile(misses[best].in_widths[misses[best].adapter == a], COVERAGE)


def _outage(part: Part, group: int, start: int, end: int) -> Block:
    """The outage's first REACH slots are not reported, so that no time goes on the generator."""
    past = part.past(group, start)
    truth = np.concatenate([part.panel.values[past], part.panel.values[start:end]])
    values = np.where(np.arange(len(truth))[:, None] < len(past), truth, np.nan)
    marks = marks_of(values) * part.panel.members[group]
    marks[: len(past) + REACH][np.isnan(values[: len(past) + REACH])] = Mark.ABSENT
    return part.block(group, past, np.arange(start, end), truth, values, marks)


class _Misses(NamedTuple):
    error: Array  # in spreads
    in_widths: Array  # that is, in half intervals
    adapter: Array


def _long_misses(part: Part, blocks: list[Block]) -> _Misses:
    found = [np.zeros((3, 0))]

    def drain(block: Block, _: State, output: Output) -> None:
        points = output.points[: output.counts["points"]]
        points = points[(points["method"] != Method.NONE) & ~is_held(points["kind"])]
        value, spread = points["value"].clip(points["floor"], points["ceiling"]), block.spread[points["channel"]]
        miss = np.abs(changes(points["kind"], value, block.truth_at(points["time"], points["channel"])))
        width = np.maximum(points["width"], 1e-3 * spread)
        found.append(np.stack([miss / spread, miss / width, points["adapter"]])[:, np.isfinite(miss)])

    scan_blocks(training_scanner(part.model, RepairOptions(detect="off", revise=False, max_gap=0)), blocks, drain)
    return _Misses(*np.concatenate(found, axis=1))
