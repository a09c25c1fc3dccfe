"""One optimiser step of the generator and of the reviser, and their errors on validation data."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.paper.critic import Adversary
from tsmend.paper.losses import wmse
from tsmend.repairers.networks import Generator, Guess, Networks
from tsmend.training.emphasis import Emphasis
from tsmend.training.optimizer import Soap
from tsmend.training.recipes import Recipe
from tsmend.training.samples import Runs, Samples, Targets, joined
from tsmend.windows.rings import REACH

_AT_ONCE = 4096  # validation points, few enough to stay in the cache
_WARM_UP = 0.03
_SQUARE_SHARE = 0.02  # of the loss at a usual error, to keep large errors down
_WIDTH_WEIGHT = 0.1
_CRITIC_WEIGHT = 0.1


def roll_out(generator: Generator, runs: Runs, own_outputs: bool = True) -> Guess:
    points, count = runs.points, len(runs.windows)
    carry, fresh = points.rows.new_zeros(count, generator.carry), torch.arange(count, device=points.rows.device)
    guess: Guess = generator(
        points.rows, points.adapter, runs.waves, carry, fresh, runs.windows, None if own_outputs else points.truth
    )[0]
    return guess


def _by_run(values: Tensor, waves: list[int]) -> Tensor:
    """From waves to (runs, REACH), with zeros past each run's end."""
    padded = torch.nn.utils.rnn.pad_sequence(list(values.split(waves)))
    return torch.nn.functional.pad(padded, (0, REACH - len(waves)))


class Learner:
    """The networks, with all that changes as they learn."""

    def __init__(
        self,
        networks: Networks,
        recipe: Recipe,
        own_outputs: bool,
        device: torch.device,
        validation: Samples,
        mixed: NDArray[np.bool_],
    ) -> None:
        self.networks, self.recipe, self.own_outputs, self.device = networks.to(device), recipe, own_outputs, device
        self.optimizer = (
            Soap(networks.parameters(), recipe.decay)
            if recipe.soap
            else torch.optim.AdamW(networks.parameters(), betas=(0.9, 0.98), weight_decay=recipe.decay, fused=True)
        )
        self.adversary = None if recipe.critic == "none" else Adversary(recipe.critic, recipe.at_reward, REACH, device)
        batches = validation.batches(_AT_ONCE, np.random.default_rng(0))
        self._runs = [validation.runs(batch, device) for batch in batches]
        self.live, self.final = joined([runs.points for runs in self._runs]), validation.final.to(device)
        self._live_emphasis = Emphasis.fit(networks.generator, self.live, mixed)
        self._final_emphasis = Emphasis.fit(networks.reviser, self.final, mixed)
        simple = [(points.truth * points.weight)[points.weight > 0] for points in self.emphasised()]
        self._usual = [(max(float(e.abs().mean()), 1e-4), max(float(e.square().mean()), 1e-8)) for e in simple]

    def step(
        self, samples: Samples, batch: NDArray[np.int64], rng: np.random.Generator, progress: float
    ) -> dict[str, float]:
        """Learns from a batch of runs and from some final points. Returns the losses."""
        annealed = min(progress / _WARM_UP + 0.02, 1.0, 1.4 * (1 - progress) + 0.005) if self.recipe.anneal else 1.0
        self.optimizer.param_groups[0]["lr"] = self.recipe.learning_rate * annealed
        chosen = rng.integers(len(samples.final.rows), size=self.recipe.batch // 2)
        runs, final = samples.runs(batch, self.device), samples.final.take(chosen, self.device)
        self.networks.train()
        guess = roll_out(self.networks.generator, runs, self.own_outputs)
        losses = {
            "generator": self._loss(guess, self._live_emphasis(runs.points), *self._usual[0]),
            "reviser": self._loss(
                self.networks.reviser(final.rows, final.adapter), self._final_emphasis(final), *self._usual[1]
            ),
        }
        total, seen = losses["generator"] + losses["reviser"], {name: loss.item() for name, loss in losses.items()}
        if self.adversary:
            real, fake = (
                _by_run(values * runs.points.weight, runs.waves) for values in (runs.points.truth, guess.value)
            )
            seen["critic"] = self.adversary.update(real, fake)
            total = total + _CRITIC_WEIGHT * self.adversary.generator_loss(fake)
        if self.recipe.gru_l2:
            weights = (weight for name, weight in self.networks.generator.grus.named_parameters() if "weight" in name)
            total = total + self.recipe.gru_l2 * sum(weight.square().sum() for weight in weights)
        self.optimizer.zero_grad()
        torch.autograd.backward(total)
        norms = [torch.nn.utils.clip_grad_norm_(n.parameters(), 1.0, foreach=True) for n in self.networks.children()]
        if not all(math.isfinite(norm) for norm in map(float, norms)):
            return seen | {"generator": math.nan}
        self.optimizer.step()
        return seen

    def _loss(self, guess: Guess, points: Targets, usual: float, usual_square: float) -> Tensor:
        """Errors count against those of the simple repair, so the loss is near 1 on any data."""
        miss, known = guess.value - points.truth, points.weight > 0
        error = miss * points.weight
        if self.recipe.wmse:
            cost = wmse(error, points.level) / usual_square
        else:
            cost = error.abs() / usual + _SQUARE_SHARE * error.square() / usual_square
        scaled = (miss.detach().abs() + 0.01 * usual / torch.where(known, points.weight, 1)) * (-guess.log_width).exp()
        laplace = guess.log_width + torch.where(scaled < 8, scaled, 8 + 8 * (scaled.clamp(min=8) / 8).log())
        return (cost + _WIDTH_WEIGHT * laplace * known).sum() / known.sum().clamp(min=1)

    def guesses(self) -> tuple[Guess, Guess]:
        """The live and the final guesses at the validation points."""
        self.networks.eval()
        with torch.no_grad():
            live = [roll_out(self.networks.generator, runs) for runs in self._runs]
            parts = self.final.rows.split(_AT_ONCE), self.final.adapter.split(_AT_ONCE)
            return joined(live), joined(list(map(self.networks.reviser, *parts, strict=True)))

    def emphasised(self) -> tuple[Targets, Targets]:
        """The live and the final validation points, weighed as in training."""
        return self._live_emphasis(self.live), self._final_emphasis(self.final)

    def validate(self) -> list[float]:
        """The live and the final mean absolute error, in standard deviations."""
        pairs = zip(self.guesses(), self.emphasised(), strict=True)
        return [float(((g.value - p.truth) * p.weight).abs().sum() / (p.weight > 0).sum()) for g, p in pairs]

    def parts(self) -> dict[str, Any]:
        """All that a checkpoint must hold, by name. Each has a state_dict."""
        parts: dict[str, Any] = {"networks": self.networks, "optimizer": self.optimizer}
        return parts | (
            {"critic": self.adversary, "critic_optimizer": self.adversary.optimizer} if self.adversary else {}
        )
