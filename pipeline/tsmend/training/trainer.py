"""Trains a model on a history, starting from the base model."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import cycle
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import torch

from tsmend.base import FOR_TRAINING, copy_networks, copy_scorers, stored_base
from tsmend.errors import InputError
from tsmend.model import Model
from tsmend.options import TrainOptions
from tsmend.readings import Readings
from tsmend.repairers.devices import choose_device
from tsmend.series.rules import Rules
from tsmend.training.averaging import Averaging
from tsmend.training.blocks import split
from tsmend.training.calibration import Comparison, calibrate_networks, fit_long_runs
from tsmend.training.detector_tuning import KEPT, DetectorTuning
from tsmend.training.drawing import (
    EPOCH_POINTS,
    LONG_VALIDATION,
    VALIDATION_POINTS,
    draw_samples,
    fit_linear_models,
    fit_near_model,
    must_draw,
)
from tsmend.training.epochs import Ahead, Clock, Epochs, OnProgress, private_torch
from tsmend.training.learner import Learner
from tsmend.training.preparation import Prepared, prepare
from tsmend.training.recipes import Recipe, recipe_for
from tsmend.training.samples import Samples
from tsmend.training.scenes import Stage

_FULL_EFFORT, _FULL_SECONDS = 1200, 120  # steps, below which the work before and after them is scaled down too
_POINTS_A_STEP, _FEWEST_STEPS = 40, 200  # a short history has less to teach
_STEPS_A_FAMILY = 100  # of mixed tags, up to twice the recipe's
_ONLY_STATES = "Every series is a state, so there was nothing for the networks to learn."
_SETUP, _EPOCH, _DETECTOR = range(3)
_CATCH_UP_POINTS = 600_000
_CATCH_UP_FROM = 0.7  # the place in the learning rate's schedule
_NETWORKS = ("generator", "reviser")


class Report(NamedTuple):
    findings: list[str]
    comparison: list[dict[str, str | float]]
    curves: dict[str, list[tuple[int, float]]]
    steps: int


class Trained(NamedTuple):
    model: Model
    report: Report


@contextmanager
def _beside(tuning: DetectorTuning, clock: Clock) -> Iterator[tuple[Future[list[str]], ThreadPoolExecutor]]:
    """Tunes the detector in one thread, and offers another. An error or an interrupt in the block ends them early."""
    failed, pool = Event(), ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool.submit(tuning.run, lambda: 1.0 if failed.is_set() else clock.used()), pool
    finally:
        failed.set()
        pool.shutdown(cancel_futures=True)


def fit(
    readings: Readings,
    channels: Sequence[str],
    options: TrainOptions | None = None,
    *,
    rules: Rules = (),
    timezone: str = "UTC",
    mapping: dict[str, Any] | None = None,
    checkpoint: Path | None = None,
    progress: OnProgress | None = None,
    found: Callable[[str], object] = lambda _: None,
) -> Trained:
    """`checkpoint` is resumed from if it belongs to this same run, and is removed at the end.

    `found` is told what the history shows of the series, before the training starts.
    """
    options = options or TrainOptions()
    clock, device = Clock(60 * (options.max_minutes or math.inf)), choose_device(options.device)
    if not len(readings) or not channels:
        raise InputError("the history has no readings")
    with private_torch(options.seed):
        prepared = prepare(readings, channels, options, rules, timezone, mapping or {})
        model, recipe = prepared.model, _recipe(prepared, options)
        _start_from_base(model, recipe)
        key = hashlib.sha256(f"{model.id}{options}".encode() + prepared.panel.values.tobytes()).hexdigest()
        hole = prepared.panel.usual_hole() if prepared.mixed.any() else 0
        training, validation = split(prepared.panel, model, options.validation, hole)
        for finding in prepared.findings:
            found(finding)
        if not len(training):
            return Trained(model, Report([_ONLY_STATES], [], {}, 0))
        rng = np.random.default_rng([options.seed, _SETUP])
        effort = min(1.0, max(recipe.steps / _FULL_EFFORT, 0.02), max(clock.seconds / _FULL_SECONDS, 0.1))
        stage = Stage(prepared.peers, prepared.panel.times)
        fit_near_model(training, rng, effort)
        tuning = DetectorTuning(prepared, options.validation, effort, [options.seed, _DETECTOR])

        def draw_epoch(epoch: int) -> Samples:
            points = min(EPOCH_POINTS, 2 * recipe.batch * recipe.steps)
            return must_draw(stage, training, np.random.default_rng([options.seed, _EPOCH, epoch]), points)

        with _beside(tuning, clock) as (tuned, pool):
            fit_long_runs(validation, rng)
            fit_linear_models(stage, training, rng, effort)
            ahead, points = Ahead(lambda epoch: pool.submit(draw_epoch, epoch).result), effort**0.5 * VALIDATION_POINTS
            draw, report = lru_cache(1)(partial(ahead, last=True)), progress or (lambda *_: None)
            ahead.start(0)
            held_out = draw_samples(stage, validation, points, rng, long=LONG_VALIDATION, varied=False)
            held_out = held_out or must_draw(stage, training, rng)
            learner = Learner(model.networks, recipe, options.own_outputs, device, held_out, prepared.mixed)
            averaging = Averaging(list(model.networks.children()))
            epochs = Epochs(learner, draw, options.seed, clock, key, checkpoint, report, ahead.start)
            newest = pool.submit(draw_samples, stage, validation, _CATCH_UP_POINTS * recipe.catch_up * effort, rng)
            findings = epochs.finish()
            shares = averaging.choose(learner.validate) if recipe.from_base else [1.0] * len(_NETWORKS)
            with averaging.tried(shares):
                comparison = _comparison(calibrate_networks(learner), prepared.families)
            if (lately := newest.result()) and clock.seconds == math.inf and any(shares):
                _catch_up(learner, draw(max(epochs.progress.epoch - 1, 0)), lately, rng)
            averaging.apply(shares)
            findings += [KEPT.format(name) for name, share in zip(_NETWORKS, shares, strict=True) if not share]
            findings += tuned.result()
        tuning.store(model)
        model.average_adapters()
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    return Trained(model, Report(findings, comparison, epochs.progress.curves, epochs.progress.step))


def _recipe(prepared: Prepared, options: TrainOptions) -> Recipe:
    """With as many steps as suit the history, unless the options say."""
    recipe, points = recipe_for(options), int(np.isfinite(prepared.panel.values).sum())
    more = min((len(prepared.families) - len(prepared.model.channels)) * _STEPS_A_FAMILY, recipe.steps)
    fitting = min(recipe.steps + more, max(points // _POINTS_A_STEP, _FEWEST_STEPS))
    return replace(recipe, steps=options.steps or fitting)


def _start_from_base(model: Model, recipe: Recipe) -> None:
    adapters = np.full(len(model.adapters), FOR_TRAINING)
    copy_scorers(stored_base(), model, adapters)
    if recipe.from_base:
        copy_networks(stored_base(), model, adapters)


def _catch_up(learner: Learner, older: Samples, newest: Samples, rng: np.random.Generator) -> None:
    """The validation part is the newest, and so the most like what is to come. Its work done, it is learnt from too."""
    recipe, steps = learner.recipe, int(learner.recipe.catch_up * learner.recipe.steps)
    turns = [(own, own.endless_batches(recipe.batch, rng)) for own in (older, newest)]
    learner.networks.to(learner.device)
    for step, (own, batches) in zip(range(steps), cycle(turns), strict=False):
        learner.step(own, next(batches), rng, _CATCH_UP_FROM + (1 - _CATCH_UP_FROM) * step / steps)
    learner.networks.cpu().eval()


def _comparison(errors: dict[str, dict[int, Comparison]], families: list[str]) -> list[dict[str, str | float]]:
    titles = ("hold or interpolate", "linear model", "network", "blend in use")
    return [
        {"channel": families[adapter], "repair": mode} | dict(zip(titles, map(float, own), strict=True))
        for mode, by_adapter in errors.items()
        for adapter, own in by_adapter.items()
    ]
