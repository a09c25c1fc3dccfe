"""The loop that trains the generator and the reviser.

Every random choice follows from the seed and the epoch, so a run that resumes ends as an unbroken one would.
"""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from tsmend.training import checkpoint as checkpoints
from tsmend.training.learner import Learner
from tsmend.training.samples import Samples

OnProgress = Callable[[int, int, float], None]

_VALIDATE_EVERY, _MOST_VALIDATIONS = 1500, 8  # steps, and times


@dataclass
class Clock:
    """The time budget. A part of it is kept back for calibration."""

    seconds: float = math.inf
    began: float = field(default_factory=time.monotonic)

    def used(self) -> float:
        return (time.monotonic() - self.began) / (0.9 * self.seconds)


@contextmanager
def private_torch(seed: int) -> Iterator[None]:
    """The networks are small: one thread is as fast as several, and gives the same weights on any machine size."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


class Ahead[T]:
    """Numbered draws. Each is under way while the one before it is learnt from.

    `order` starts a draw, and returns what waits for it.
    """

    def __init__(self, order: Callable[[int], Callable[[], T]]) -> None:
        self._order, self._waiting = order, dict[int, Callable[[], T]]()

    def start(self, number: int) -> None:
        if number not in self._waiting:
            self._waiting[number] = self._order(number)

    def __call__(self, number: int, last: bool = False) -> T:
        self.start(number)
        self.start(number + (not last))
        return self._waiting.pop(number)()


class Epochs:
    """The loop of epochs. Each draws fresh faults by its number, and ends with a checkpoint.

    `expect` is told an epoch's number as soon as it is known to be needed.
    """

    def __init__(
        self,
        learner: Learner,
        draw: Callable[[int], Samples],
        seed: int,
        clock: Clock,
        key: str,
        path: Path | None,
        report: OnProgress,
        expect: Callable[[int], object] = lambda _: None,
    ) -> None:
        self.learner, self.draw, self.seed, self.expect = learner, draw, seed, expect
        self.clock, self.path, self.report = clock, path, report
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
        validations = min(steps // _VALIDATE_EVERY + 1, _MOST_VALIDATIONS)
        if not progress.step:
            self._validate()
        while self._done() < 1:
            before, began = progress.step, time.monotonic()
            if not self._epoch():
                findings.append(
                    f"The loss diverged at step {progress.step:,}; the model is the best checkpoint before it."
                )
                break
            due = progress.step * validations // steps > before * validations // steps
            if due or self._done() >= 1 or self.clock.seconds < math.inf:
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
        rng = np.random.default_rng([self.seed, progress.epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        samples = self.draw(progress.epoch)
        batches = [batch for _ in range(recipe.passes) for batch in samples.batches(recipe.batch, rng)]
        if progress.step + len(batches) < recipe.steps:
            self.expect(progress.epoch + 1)
        losses = defaultdict(list)
        for batch in batches:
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
        """The generator and the reviser each keep their own best weights, from among those that have learnt."""
        progress, pairs = self.progress, zip(self.learner.networks.children(), self.best.children(), strict=True)
        for which, (error, (network, best)) in enumerate(zip(self.learner.validate(), pairs, strict=True)):
            if math.isfinite(error):
                progress.curves.setdefault(("validation", "final validation")[which], []).append((progress.step, error))
            if error < (progress.best_errors[which] if progress.best_steps[which] else math.inf):
                progress.best_errors[which], progress.best_steps[which] = error, progress.step
                best.load_state_dict(network.state_dict())
