"""Draws fresh samples from a part of the history, and fits the linear models that their rows depend on."""

import math
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tsmend.errors import InputError
from tsmend.features.table import ESTIMATES, FIRST_LINEAR, OUTLOOK_CANDIDATES, Candidate
from tsmend.options import RepairOptions
from tsmend.training.blocks import Part
from tsmend.training.calibration import fit_regression
from tsmend.training.samples import Samples, Targets, collect, training_scanner
from tsmend.training.scenes import Scene, Stage
from tsmend.windows.rings import REACH

EPOCH_POINTS, VALIDATION_POINTS = 320_000, 200_000  # scanned; about a fifth are faulty
_LONG_POINTS, LONG_VALIDATION, _FAR_EVERY = 0.7, 3.0, 5  # for each of those, and one in so many is learnt from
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
    scanner = training_scanner(part.model, options, keep_ends=True, far_every=_FAR_EVERY)
    scenes = stage.draw(part, points, rng, varied, False), stage.draw(part, long * points, rng, varied, True)
    return collect(scanner, chain(*scenes))


def must_draw(
    stage: Stage, part: Part, rng: np.random.Generator, points: float = EPOCH_POINTS, detect: bool = True
) -> Samples:
    for _ in range(8):
        if samples := draw_samples(stage, part, points, rng, detect=detect):
            return samples
    raise InputError("too little history: no sensor has enough trusted readings close together to learn from")


def fit_linear_models(stage: Stage, training: Part, rng: np.random.Generator, effort: float) -> None:
    """The detector's is fitted first, on rows without the long ring and without peers, as it will see them."""
    model, points, adapters = training.model, effort**0.5 * EPOCH_POINTS, training.model.adapters
    generator, own = model.networks.generator, model.settings.sizes.candidates
    near = training_scanner(model, RepairOptions(detect="off", revise=False), long_memory=False)
    if alone := collect(near, (Scene([b], b.readings) for b in training.faulty(training.rows_for(points / 2), rng))):
        alone.live.rows[:, -OUTLOOK_CANDIDATES - ESTIMATES :] = 0
        fit_regression(generator, alone.live)
    adapters["regression"][:, :, FIRST_LINEAR:own] = generator.head.regression[:, :, :-OUTLOOK_CANDIDATES]
    adapters["reach"][adapters["counts"] == 0] = math.inf
    samples = must_draw(stage, training, rng, 1.5 * points, False)
    adapters["reach"] = _reaches(samples.live, len(adapters))
    fit_regression(generator, samples.live)
    adapters["expectation"][:, :, FIRST_LINEAR : own + OUTLOOK_CANDIDATES] = generator.head.regression
    adapters["expectation"][:, :, Candidate.RAW_SLOPE] = 0
    fit_regression(model.networks.reviser, must_draw(stage, training, rng, points, False).final)


def _reaches(points: Targets, adapters: int) -> NDArray[np.float64]:
    """Twice the longest run that each family has had. One that had few long runs leaves them to the plain repair."""
    ages, adapter = points.points()["age"], points.adapter.numpy()
    longest = np.zeros(adapters)
    np.maximum.at(longest, adapter, ages)
    return np.where(np.bincount(adapter[ages > REACH], minlength=adapters) >= _FEWEST_LONG, 2 * longest, REACH)
