"""Trains a model on a history.

Every random choice follows from the seed and the epoch, so a run that resumes ends as an unbroken one would.
"""

import copy
import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import torch

from tsmend.errors import InputError
from tsmend.model import Model
from tsmend.options import TrainOptions
from tsmend.readings import Readings
from tsmend.repairers.networks import Generator, Reviser
from tsmend.repairers.waves import choose_device
from tsmend.series.rules import Rules
from tsmend.training import checkpoint as checkpoints
from tsmend.training.blocks import Part, split
from tsmend.training.calibration import calibrate, fit_long_runs
from tsmend.training.detector import fit_detector, set_thresholds
from tsmend.training.drawing import (
    EPOCH_POINTS,
    LONG_VALIDATION,
    VALIDATION_POINTS,
    draw_samples,
    fit_linear_models,
    must_draw,
)
from tsmend.training.learner import Learner
from tsmend.training.preparation import prepare
from tsmend.training.recipes import recipe_for
from tsmend.training.samples import Samples, Targets
from tsmend.training.scenes import Stage
from tsmend.training.two_sided import TwoSidedFit

OnProgress = Callable[[int, int, float], None]

_PASSES, _VALIDATIONS = 3, 8
_FULL_EFFORT = 3000  # steps, below which the work before and after them is scaled down too
_POINTS_A_STEP, _FEWEST_STEPS = 20, 400  # a short history has less to teach
_STEPS_A_FAMILY = 100  # of mixed tags, up to twice the recipe's
_TWO_SIDED_SHARE, _TWO_SIDED_STEPS = 0.9, 2500  # of the generator's steps, and the fewest at full effort
_ONLY_STATES = "Every series is a state, so there was nothing for the networks to learn."
_SETUP, _EPOCH, _TWO_SIDED, _CATCH_UP = range(4)
_CATCH_UP_FROM = 0.7  # the place in the learning rate's schedule


class Report(NamedTuple):
    findings: list[str]
    comparison: list[dict[str, str | float]]
    curves: dict[str, list[tuple[int, float]]]
    steps: int


class Trained(NamedTuple):
    model: Model
    report: Report


@dataclass
class _Clock:
    """The time budget. A part of it is kept back for calibration."""

    seconds: float
    began: float

    def used(self) -> float:
        return (time.monotonic() - self.began) / (0.9 * self.seconds)


@contextmanager
def _private_torch(seed: int) -> Iterator[None]:
    """The networks are small: one thread is as fast as several, and gives the same weights on any machine size."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _beside(two_sided: TwoSidedFit, steps: int, clock: _Clock) -> Iterator[None]:
    """Fits the two-sided scorer on a second core. An error or an interrupt in the block ends it early."""
    failed = Event()
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        fitted = pool.submit(two_sided.run, steps, lambda: 1.0 if failed.is_set() else clock.used())
        try:
            yield
            fitted.result()
        finally:
            failed.set()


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
    clock, device = _Clock(60 * (options.max_minutes or math.inf), time.monotonic()), choose_device(options.device)
    if not len(readings) or not channels:
        raise InputError("the history has no readings")
    with _private_torch(options.seed):
        prepared = prepare(readings, channels, options, rules, timezone, mapping or {})
        model, findings, recipe = prepared.model, list[str](), recipe_for(options)
        key = hashlib.sha256(f"{model.id}{options}".encode() + prepared.panel.values.tobytes()).hexdigest()
        hole = prepared.panel.usual_hole() if prepared.mixed.any() else 0
        training, validation = split(prepared.panel, model, options.validation, hole)
        for finding in prepared.findings:
            found(finding)
        if not len(training):
            return Trained(_untrained(model), Report([_ONLY_STATES], [], {}, 0))
        rng = np.random.default_rng([options.seed, _SETUP])
        effort = min(1.0, max(recipe.steps / _FULL_EFFORT, 0.02), max(clock.seconds / 300, 0.1))
        points = int(np.isfinite(prepared.panel.values).sum())
        if options.steps is None:
            more = min((len(prepared.families) - len(channels)) * _STEPS_A_FAMILY, recipe.steps)
            recipe = replace(recipe, steps=min(recipe.steps + more, max(points // _POINTS_A_STEP, _FEWEST_STEPS)))
        stage = Stage(prepared.peers, prepared.panel.times)
        fit_long_runs(validation, rng)
        fit_linear_models(stage, training, rng, effort)
        eventful, held_eventful = split(prepared.healthy, model, options.validation)
        fit_detector(eventful, rng, effort, lambda: clock.used() > 0.3)
        whole = Part(prepared.healthy, model, training.starts, validation.ends)
        findings.append(f"The detector marks {set_thresholds(whole, rng, effort):.2%} of the rest.")
        held_out = draw_samples(
            stage, validation, effort**0.5 * VALIDATION_POINTS, rng, long=LONG_VALIDATION, varied=False
        )
        held_out = held_out or must_draw(stage, training, rng)
        learner = Learner(model.networks, recipe, options.own_outputs, device, held_out, prepared.mixed)
        run = _Run(
            learner,
            partial(must_draw, stage, training),
            options.seed,
            clock,
            key,
            checkpoint,
            progress or (lambda *_: None),
        )
        two_sided = TwoSidedFit(eventful, held_eventful, np.random.default_rng([options.seed, _TWO_SIDED]))
        with _beside(
            two_sided,
            max(
                int(_TWO_SIDED_SHARE * min(recipe.steps, recipe_for(options).steps)),
                min(int(_TWO_SIDED_STEPS * effort), points),
            ),
            clock,
        ):
            findings += run.finish()
        comparison = _calibrate(model, learner, prepared.families)
        if len(validation) and clock.seconds == math.inf:
            draws = [partial(draw_samples, stage, part) for part in (training, validation)]
            _catch_up(learner, draws, np.random.default_rng([options.seed, _CATCH_UP]))
        model.average_adapters()
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    return Trained(model, Report(findings, comparison, run.progress.curves, run.progress.step))


def _untrained(model: Model) -> Model:
    """Any other series that it meets is held or interpolated, and only the plain checks mark it."""
    for network in (model.networks.generator, model.networks.reviser):
        network.head.blend.zero_()
    model.causal["head"]["threshold"] = math.inf
    return model


class _Run:
    """The loop of epochs. Each draws fresh faults, and ends with a checkpoint."""

    def __init__(
        self,
        learner: Learner,
        draw: Callable[[np.random.Generator, float], Samples],
        seed: int,
        clock: _Clock,
        key: str,
        path: Path | None,
        report: OnProgress,
    ) -> None:
        self.learner, self.draw, self.seed, self.clock, self.path, self.report = (
            learner,
            draw,
            seed,
            clock,
            path,
            report,
        )
        self.best = copy.deepcopy(learner.networks)
        self.progress = (path and checkpoints.resume(path, learner, self.best, key)) or checkpoints.Progress(key)
        self._clock_start = min(clock.used(), 0.9)
        clock.began -= self.progress.seconds

    def _done(self) -> float:
        by_time = (self.clock.used() - self._clock_start) / (1 - self._clock_start)
        return max(self.progress.step / self.learner.recipe.steps, by_time)

    def finish(self) -> list[str]:
        """Trains to the end, and leaves the best weights in the networks."""
        progress, steps = self.progress, self.learner.recipe.steps
        findings = [f"Resumed from the checkpoint at step {progress.step:,}."] if progress.step else []
        if not progress.step:
            self._validate()
        while self._done() < 1:
            before, began = progress.step, time.monotonic()
            if not self._epoch():
                findings.append(
                    f"The loss diverged at step {progress.step:,}; the model is the best checkpoint before it."
                )
                break
            if (
                self._done() >= 1
                or progress.step * _VALIDATIONS // steps > before * _VALIDATIONS // steps
                or self.clock.seconds < math.inf
            ):
                self._validate()
            progress.epoch, progress.seconds = progress.epoch + 1, progress.seconds + time.monotonic() - began
            if self.path:
                checkpoints.save(self.path, self.learner, self.best, progress)
            self.report(progress.step, steps, progress.best_errors[0])
        else:
            if progress.step < steps:
                findings.append(f"The time budget ended training after {progress.step:,} of {steps:,} steps.")
        self.learner.networks.load_state_dict(self.best.state_dict())
        return findings

    def _epoch(self) -> bool:
        """False if the loss diverged."""
        progress, recipe = self.progress, self.learner.recipe
        rng = np.random.default_rng([self.seed, _EPOCH, progress.epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        samples = self.draw(rng, min(EPOCH_POINTS, 2 * recipe.batch * recipe.steps))
        losses = defaultdict(list)
        for batch in chain.from_iterable(samples.batches(recipe.batch, rng) for _ in range(_PASSES)):
            for name, loss in self.learner.step(samples, batch, rng, min(self._done(), 1)).items():
                if not math.isfinite(loss):
                    return False
                losses[name].append(loss)
            progress.step += 1
            if self._done() >= 1:
                break
        for name, values in losses.items():
            progress.curves.setdefault(name, []).append((progress.step, float(np.mean(values))))
        return True

    def _validate(self) -> None:
        """The generator and the reviser each keep their own best weights."""
        progress, pairs = self.progress, zip(self.learner.networks.children(), self.best.children(), strict=True)
        for which, (error, (network, best)) in enumerate(zip(self.learner.validate(), pairs, strict=True)):
            if math.isfinite(error):
                progress.curves.setdefault(("validation", "final validation")[which], []).append((progress.step, error))
            if error < progress.best_errors[which]:
                progress.best_errors[which] = error
                best.load_state_dict(network.state_dict())


def _catch_up(learner: Learner, draws: Sequence[Callable[..., Samples | None]], rng: np.random.Generator) -> None:
    """The validation part is the newest, and so the most like what is to come. Its work done, it is learnt from too."""
    recipe, step = learner.recipe, 0
    steps, points = int(recipe.catch_up * recipe.steps), min(EPOCH_POINTS / 2, recipe.batch * recipe.steps / 4)
    learner.networks.to(learner.device)
    while step < steps and (drawn := [samples for draw in draws if (samples := draw(points, rng))]):
        batches = [(own, batch) for own in drawn for _ in range(_PASSES) for batch in own.batches(recipe.batch, rng)]
        for number in rng.permutation(len(batches))[: steps - step]:
            own, batch = batches[number]
            learner.step(own, batch, rng, _CATCH_UP_FROM + (1 - _CATCH_UP_FROM) * step / steps)
            step += 1
    learner.networks.cpu().eval()


def _calibrate(model: Model, learner: Learner, families: list[str]) -> list[dict[str, str | float]]:
    guesses, table = learner.guesses(), list[dict[str, str | float]]()
    networks = model.networks.cpu()
    modes: tuple[tuple[str, Generator | Reviser, Targets], ...] = (
        ("live", networks.generator, learner.live.points),
        ("final", networks.reviser, learner.final),
    )
    for (mode, network, points), guess in zip(modes, guesses, strict=True):
        on_cpu = type(points)(*(column.cpu() for column in points)), type(guess)(*(column.cpu() for column in guess))
        for adapter, errors in calibrate(network, *on_cpu, learner.recipe.blend).items():
            titles = ("hold or interpolate", "linear model", "network", "blend in use")
            table.append(
                {"channel": families[adapter], "repair": mode} | dict(zip(titles, map(float, errors), strict=True))
            )
    return table
