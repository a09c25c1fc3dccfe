"""What is fitted after the networks: the linear models, the blends, the intervals, and the repair of long runs."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tsmend.engine.engine import Engine
from tsmend.model.networks import Generator, Guess, Reviser, band_of
from tsmend.options import RepairOptions
from tsmend.readings import DAY, Mark, marks_of
from tsmend.training.blocks import Block, Part
from tsmend.training.samples import Targets
from tsmend.windows import layout
from tsmend.windows.kernels import Records

Array = NDArray[np.float64]

COVERAGE = 0.9
_ENOUGH = 200  # points, below which a channel or a band borrows from the others
_BLENDS = np.array([(a, b) for a in np.linspace(1, 0, 11) for b in np.linspace(0, 1, 11) if a + b <= 1.001])


class Comparison(NamedTuple):
    """One channel's mean absolute errors on validation data, in standard deviations."""

    simple: float
    regression: float
    network: float
    blend: float


def fit_regression(network: Generator | Reviser, points: Targets) -> None:
    """Least absolute deviations for each channel and band of ages, by reweighted ridge regression."""
    terms, band = network.linear_terms(points.rows).double(), band_of(network.age(points.rows))
    for c, b in itertools.product(range(network.sizes.channels), range(layout.AGE_BANDS)):
        chosen = ((points.channel == c) & (band == b) & (points.weight > 0)).nonzero()[:8000, 0]
        x, y = terms[chosen], points.truth[chosen].double()
        if len(y) < 2 * x.shape[1] or not y.any():
            continue
        miss = y
        for _ in range(5):
            weighted = x / miss.abs().clamp(min=0.1 * float(y.abs().mean()))[:, None]
            gram = weighted.T @ x
            weights = torch.linalg.solve(gram + torch.diag(gram.diag() * 30 / len(y) + 1e-9), weighted.T @ y)
            miss = y - x @ weights
        network.weigher.regression[c, b] = weights.float()


def _rounded(values: Array, channel: Records) -> Array:
    """Near enough to the engine's finish to count coverage by."""
    finished: Array = np.round(values, min(channel["decimals"], 15))
    return finished if channel["kind"] == layout.ANGLE else finished.clip(channel["floor"], channel["ceiling"])


def calibrate(
    network: Generator | Reviser, points: Targets, guess: Guess, facts: Records, blend: bool
) -> list[Comparison]:
    """Chooses each channel's blend, and then stretches its intervals to cover 90% of the validation points."""
    weigher, known = network.weigher, (points.weight > 0).numpy()
    bands = band_of(network.age(points.rows))
    linear = (weigher.regression[points.channel, bands] * network.linear_terms(points.rows)).sum(1)
    guesses, truth = torch.stack([guess.value, linear]).double().numpy(), points.truth.double().numpy()
    widths, band, comparisons = guess.log_width.exp().double().numpy(), bands.numpy(), []
    for c, channel in enumerate(facts):
        own = np.flatnonzero(known & (points.channel == c).numpy())
        if not len(own):
            comparisons.append(Comparison(*[np.nan] * 4))
            continue
        errors = np.abs(_BLENDS @ guesses[:, own] - truth[own]) @ points.weight.numpy()[own] / len(own)
        best = int(np.argmin(errors * np.where(np.arange(len(errors)), 1.005, 1))) if blend else 0
        weigher.blend[c] = torch.from_numpy(_BLENDS[best])
        comparisons.append(Comparison(errors[-11], errors[-1], errors[0], errors[best]))
        base = points.base.numpy()
        value, true = base + channel["spread"] * (_BLENDS[best] @ guesses), base + channel["spread"] * truth
        for b in range(layout.AGE_BANDS):
            chosen = own[band[own] == b] if np.sum(band[own] == b) >= _ENOUGH else own
            weigher.stretch[c, b] = _stretch(value[chosen], channel["spread"] * widths[chosen], true[chosen], channel)
    return comparisons


def _stretch(value: Array, width: Array, truth: Array, channel: Records) -> float:
    low, high, slack = 0.3, 30.0, 1e-6 * channel["spread"]
    for _ in range(12):
        middle = (low * high) ** 0.5
        inside = (_rounded(value - middle * width, channel) <= truth + slack) & (
            truth - slack <= _rounded(value + middle * width, channel)
        )
        low, high = (low, middle) if inside.mean() >= COVERAGE else (middle, high)
    return high


def fit_long_runs(validation: Part, rng: np.random.Generator) -> None:
    """Chooses how each channel goes on past the generator's reach, by repairing long outages in several ways."""
    facts, period = validation.model.facts, validation.model.period
    length = int(np.clip(3 * DAY // period, 2 * layout.REACH, 12 * layout.REACH))
    whole = replace(
        validation,
        starts=np.maximum(validation.ends - 3 * (validation.ends - validation.starts), validation.series.bounds[:-1]),
    )
    blocks = [_outage(whole, *stretch) for stretch in whole.stretches(24 * length, rng, length)[:48]]
    engine = Engine(validation.model, RepairOptions(detect="off", revise=False, device="cpu", max_gap=0))
    ways = [(1, 0.0), (1, 0.5), (1, 1.0), (0, 1.0)]
    misses = []
    for way in ways:
        facts["far_shape"], facts["far_memory"] = way
        misses.append(_long_misses(engine, blocks))
    for c, channel in enumerate(facts):
        errors = [miss[0, miss[2] == c] for miss in misses]
        best = int(np.argmin([error.mean() for error in errors])) if len(errors[0]) else 1
        channel["far_shape"], channel["far_memory"] = ways[best]
        if len(errors[best]) >= _ENOUGH:
            channel["far_width"] *= np.quantile(misses[best][1, misses[best][2] == c], COVERAGE)


def _outage(part: Part, sensor: int, start: int, end: int) -> Block:
    """The outage's first REACH slots are not reported, so that no time goes on the generator."""
    past = part.past(sensor, start)
    truth = np.concatenate([part.series.values[past], part.series.values[start:end]])
    values = np.where(np.arange(len(truth))[:, None] < len(past), truth, np.nan)
    marks = marks_of(values)
    marks[: len(past) + layout.REACH][np.isnan(values[: len(past) + layout.REACH])] = Mark.ABSENT
    return part.block(sensor, past, slice(start, end), truth, values, marks)


def _long_misses(engine: Engine, blocks: list[Block]) -> Array:
    """For each repaired point: its error in spreads, that error over half its interval, and its channel."""
    facts, found = engine.model.facts, [np.zeros((3, 0))]
    for block in blocks:
        points = engine.step([(engine.new_state(), block.readings)])[0].repairs
        miss = np.abs(points.value - block.truth_at(points.time, points.channel, engine.model.period))
        miss = np.where(facts["kind"][points.channel] == layout.ANGLE, 180 - np.abs(180 - miss % 360), miss)
        width = np.maximum(
            np.maximum(points.high - points.value, points.value - points.low), 1e-3 * block.spread[points.channel]
        )
        found.append(
            np.stack([miss / block.spread[points.channel], miss / width, points.channel])[:, np.isfinite(miss)]
        )
    return np.concatenate(found, axis=1)
