"""The base model's training, in stages. The model is saved after each, so a run that is stopped goes on from there."""

import math
import time
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from msgspec import structs
from numpy.typing import NDArray

from tsmend.base import FOR_TRAINING
from tsmend.model import Model
from tsmend.pretraining.workshop import Task, Workshop
from tsmend.pretraining.worlds import World, blank_base, detector_samples, repair_samples
from tsmend.readings import WEEK
from tsmend.training import detector, two_sided
from tsmend.training.averaging import Averaging
from tsmend.training.calibration import calibrate_networks, fit_regression
from tsmend.training.drawing import fit_detector_regression, fit_expectation
from tsmend.training.epochs import Ahead, Clock, Epochs, private_torch
from tsmend.training.learner import Learner
from tsmend.training.recipes import RECIPES
from tsmend.training.samples import Samples, joined

_STEPS, _BATCH, _RATE, _DECAY = 8000, 6144, 4e-3, 0.1
_WINDOW = 5  # draws
_EPOCH_WORLDS, _VALIDATION_WORLDS, _LINEAR_WORLDS = 320, 300, 200
_ROUNDS, _ROUND_WORLDS, _ROUND_STEPS, _CAUSAL_RATE = 8, 300, 2000, 5e-3
_SEQUENCE_WORLDS, _SEQUENCE_STEPS, _SEQUENCE_BATCH, _SEQUENCE_RATE = 500, 12_000, 96, 1.2e-2
_THRESHOLD_WORLDS, _WORLD_POINTS = 200, 4000
_MOST_WORLDS = 0.8  # that must have no more marks than a trained model's history
_FURTHER_SHARE = 0.5  # of the new weights, in networks that are trained further
_REACH = 2400.0  # slots
_LINEAR, _CAUSAL, _TWO_SIDED, _VALIDATION, _EPOCH, _THRESHOLDS = range(6)
_REPAIRS = Task(repair_samples, Samples.joined, peers=True)


@dataclass(frozen=True)
class Build:
    """`effort` is the share of the full work that is done. Given a `start`, only the `stages` are run, on it."""

    out: Path
    origin: dict[str, str]
    seed: int
    effort: float
    device: torch.device
    workers: int
    say: Callable[[str], object]
    start: Model | None = None
    stages: Collection[str] = ()

    def run(self) -> Model:
        work = self.beside("stage")
        stages = [stage for name, stage in STAGES.items() if name in self.stages or not self.start]
        with private_torch(self.seed):
            model, done = self._resumed(work)
            with closing(Workshop(model, self.seed, self.workers)) as workshop:
                for number, stage in enumerate(stages[done:], done + 1):
                    began = time.monotonic()
                    torch.manual_seed(self.seed + number)
                    stage(self, model, workshop)
                    _with_origin(model, self.origin | {"stage": str(number)}).save(work)
                    self.say(f"stage {number} of {len(stages)} took {time.monotonic() - began:.0f} s")
        (model := _with_origin(model, self.origin)).save(self.out)
        for path in (work, self.beside("checkpoint")):
            path.unlink(missing_ok=True)
        return model

    def beside(self, suffix: str) -> Path:
        return self.out.with_name(f"{self.out.name}.{suffix}")

    def _resumed(self, work: Path) -> tuple[Model, int]:
        if work.exists() and (model := Model.load(work)).settings.origin.items() >= self.origin.items():
            self.say(f"resumed after stage {model.settings.origin['stage']}")
            return model, int(model.settings.origin["stage"])
        return self.start or blank_base(), 0

    def scaled(self, amount: int, power: float = 0.5) -> int:
        """Most work has two parts that each shrink by a square root, such as the steps and their size."""
        return math.ceil(amount * math.pow(self.effort, power))


def _with_origin(model: Model, origin: dict[str, str]) -> Model:
    return replace(model, settings=structs.replace(model.settings, origin=origin))


def _lag_weights(world: World, _: np.random.Generator) -> list[NDArray[np.float32]] | None:
    slow = world.stage and np.ptp(world.part.panel.times) > 2 * WEEK
    return [world.part.model.adapters["lag_weights"][FOR_TRAINING]] if slow else None


def _chained[T](lists: list[list[T]]) -> list[T]:
    return list(chain.from_iterable(lists))


def _fit_linear_models(build: Build, model: Model, workshop: Workshop) -> None:
    adapters, worlds = model.adapters, build.scaled(_LINEAR_WORLDS)
    adapters["far_shape"], adapters["far_memory"], adapters["far_width"], adapters["reach"] = 1, 0.5, 1.5, _REACH
    weights = workshop.draw(Task(_lag_weights, _chained), 2 * worlds, _LINEAR, 0)
    adapters["lag_weights"] = np.mean(weights, axis=0) if weights else 1
    fit_detector_regression(model, workshop.draw(Task(detector_samples, Samples.joined), worlds, _LINEAR, 1).live)
    fit_expectation(model, workshop.draw(_REPAIRS, worlds, _LINEAR, 2).live)
    fit_regression(model.networks.reviser, workshop.draw(_REPAIRS, worlds, _LINEAR, 3).final)


def _cases(world: World, rng: np.random.Generator) -> detector.Cases | None:
    return detector.draw_cases(world.part, _WORLD_POINTS, rng)


def _marked(world: World, rng: np.random.Generator) -> list[float]:
    return [detector.marked(world.part.model, world.part.healthy(1, rng))]


def _fit_causal(build: Build, model: Model, workshop: Workshop) -> None:
    scorer = detector.CausalScorer(model)
    detector.start_by_surprise(model)
    draw = partial(workshop.draw, Task(_cases, joined), build.scaled(_ROUND_WORLDS, 0.75), _CAUSAL)
    rng, steps = np.random.default_rng([build.seed, _CAUSAL]), build.scaled(_ROUND_STEPS)
    detector.fit_causal(scorer.to(build.device), model, draw, build.scaled(_ROUNDS, 0.2), steps, _CAUSAL_RATE, rng)
    shares = partial(workshop.draw, Task(_marked, _chained), build.scaled(_THRESHOLD_WORLDS), _THRESHOLDS, _CAUSAL)
    detector.lower_threshold(model, lambda: float(np.quantile(shares(), _MOST_WORLDS)) <= detector.MARKED)


def _sequences(world: World, rng: np.random.Generator, varied: bool = True) -> detector.Cases | None:
    return two_sided.draw_sequences(world.stage, world.part, _WORLD_POINTS, rng, varied)


def _fit_two_sided(build: Build, model: Model, workshop: Workshop) -> None:
    scorer, rng = two_sided.TwoSidedScorer(model).to(build.device), np.random.default_rng([build.seed, _TWO_SIDED])
    draw = Ahead(
        partial(workshop.order, Task(_sequences, joined, peers=True), build.scaled(_SEQUENCE_WORLDS), _TWO_SIDED)
    )
    steps, batch = build.scaled(_SEQUENCE_STEPS), build.scaled(_SEQUENCE_BATCH)
    two_sided.fit_two_sided(scorer, draw, steps, batch, _SEQUENCE_RATE, rng)
    plain, worlds = Task(partial(_sequences, varied=False), joined), build.scaled(_THRESHOLD_WORLDS)
    two_sided.put_to_use(scorer.cpu(), model, workshop.draw(plain, worlds, _THRESHOLDS, _TWO_SIDED))


def _fit_networks(build: Build, model: Model, workshop: Workshop) -> None:
    steps, batch = build.scaled(_STEPS), build.scaled(_BATCH)
    recipe = replace(RECIPES["default"], steps=steps, batch=batch, passes=1, learning_rate=_RATE, decay=_DECAY)
    plain, worlds = partial(repair_samples, varied=False), build.scaled(_VALIDATION_WORLDS)
    held_out = workshop.draw(Task(plain, Samples.joined, peers=True), worlds, _VALIDATION)
    mixed = np.zeros(len(model.adapters), np.bool_)
    learner = Learner(model.networks, recipe, True, build.device, held_out, mixed)
    moved = partial(Samples.to, device=build.device)
    fresh = Ahead(partial(workshop.order, _REPAIRS, build.scaled(_EPOCH_WORLDS, 0.3), _EPOCH, each=moved))
    remembered = lru_cache(_WINDOW)(fresh)

    def draw(epoch: int) -> Samples:
        """The networks soon learn a few hundred worlds by heart, so each epoch mixes several draws."""
        return Samples.joined([remembered(number) for number in range(epoch, epoch + _WINDOW)])

    def report(step: int, steps: int, error: float) -> None:
        build.say(f"step {step:,} of {steps:,}, best validation error {error:.4f}")

    checkpoint, averaging = build.beside("checkpoint"), Averaging(list(model.networks.children()))
    for finding in Epochs(learner, draw, build.seed, Clock(), str(build.origin), checkpoint, report).finish():
        build.say(finding)
    averaging.apply([_FURTHER_SHARE if build.start else 1.0] * 2)
    calibrate_networks(learner)


STAGES = {"linear": _fit_linear_models, "causal": _fit_causal, "two-sided": _fit_two_sided, "networks": _fit_networks}
