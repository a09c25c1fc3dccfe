"""Draws fresh samples from a part of the history, and fits the linear models that their rows depend on."""

import math
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tsmend.errors import InputError
from tsmend.features.table import ESTIMATES, FIRST_LINEAR, OUTLOOK_CANDIDATES, Candidate
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.training.blocks import Part
from tsmend.training.calibration import fit_regression
from tsmend.training.samples import Samples, Targets, collect, training_scanner
from tsmend.training.scenes import Scene, Stage
from tsmend.windows.rings import REACH

EPOCH_POINTS, VALIDATION_POINTS = 320_000, 140_000  # scanned; about a fifth are faulty
_LONG_POINTS, LONG_VALIDATION, FAR_EVERY = 0.55, 3.0, 5  # for each of those, and one in so many is learnt from
_FEWEST_LONG = 50  # points


def draw_samples(
    stage: Stage,
    part: Part,
    points: float,
    rng: np.random.Generator,
    *,
    long: float = _LONG_POINTS,
    varied: bool = True,
    detect: bool = True,
) -> Samples | None:
    """Fresh samples, or None if the part is too short to give any. `long` is how many more points get long runs."""
    options = RepairOptions(detect="mark" if detect else "off")
    scanner = training_scanner(part.model, options, keep_ends=True, far_every=FAR_EVERY)
    scenes = stage.draw(part, points, rng, varied, False), stage.draw(part, long * points, rng, varied, True)
    return collect(scanner, chain(*scenes))


def must_draw(
    stage: Stage, part: Part, rng: np.random.Generator, points: float = EPOCH_POINTS, detect: bool = True
) -> Samples:
    for _ in range(8):
        if samples := draw_samples(stage, part, points, rng, detect=detect):
            return samples
    raise InputError("too little history: no sensor has enough trusted readings close together to learn from")


def fit_near_model(training: Part, rng: np.random.Generator, effort: float) -> None:
    """The detector's linear model, on rows without the long ring, as the detector will see them."""
    near = training_scanner(training.model, RepairOptions(detect="off", revise=False), long_memory=False)
    blocks = training.faulty(training.rows_for(effort**0.5 * EPOCH_POINTS / 3), rng)
    if alone := collect(near, (Scene([block], block.readings) for block in blocks)):
        fit_detector_regression(training.model, alone.live)


def fit_linear_models(stage: Stage, training: Part, rng: np.random.Generator, effort: float) -> None:
    """Those of the generator and the reviser, and how long a run each family has had."""
    model, adapters = training.model, training.model.adapters
    adapters["reach"][adapters["counts"] == 0] = math.inf
    samples = must_draw(stage, training, rng, 0.4 * effort**0.5 * EPOCH_POINTS, False)
    adapters["reach"] = _reaches(samples.live, len(adapters))
    fit_expectation(model, samples.live)
    fit_regression(model.networks.reviser, samples.final)


def fit_detector_regression(model: Model, points: Targets) -> None:
    points.rows[:, -OUTLOOK_CANDIDATES - ESTIMATES :] = 0
    weights = _without_raw_values(model, points)[:, :, :-OUTLOOK_CANDIDATES]
    model.adapters["regression"][:, :, FIRST_LINEAR : FIRST_LINEAR + weights.shape[2]] = weights


def fit_expectation(model: Model, points: Targets) -> None:
    weights = _without_raw_values(model, points)
    model.adapters["expectation"][:, :, FIRST_LINEAR : FIRST_LINEAR + weights.shape[2]] = weights


def _without_raw_values(model: Model, points: Targets) -> NDArray[np.float32]:
    """Fits the generator's linear model. Raw values are judged against it, so it must not read them."""
    generator = model.networks.generator
    points.rows[:, model.settings.sizes.context + Candidate.RAW_SLOPE] = 0
    fit_regression(generator, points)
    generator.head.regression[:, :, Candidate.RAW_SLOPE - FIRST_LINEAR] = 0
    return generator.head.regression.numpy()


def _reaches(points: Targets, adapters: int) -> NDArray[np.float64]:
    """Twice the longest run that each family has had. One that had few long runs leaves them to the plain repair."""
    ages, adapter = points.points()["age"], points.adapter.numpy()
    longest = np.zeros(adapters)
    np.maximum.at(longest, adapter, ages)
    return np.where(np.bincount(adapter[ages > REACH], minlength=adapters) >= _FEWEST_LONG, 2 * longest, REACH)
