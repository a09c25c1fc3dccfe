"""Tunes the base model's two scorers to a history, and sets their thresholds there."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from tsmend.base import DETECTOR_FIELDS
from tsmend.model import Model
from tsmend.training import detector, two_sided
from tsmend.training.blocks import Part, split
from tsmend.training.preparation import Prepared
from tsmend.training.scenes import Stage
from tsmend.windows.rings import REACH

KEPT = "Tuning did not beat the base model's {} on the validation part, so that is kept."

_ROUNDS, _ROUND_POINTS, _ROUND_STEPS, _CAUSAL_RATE = 4, 120_000, 400, 4e-3
_SEQUENCE_POINTS, _SEQUENCE_STEPS, _BATCH, _SEQUENCE_RATE = 500_000, 1100, 48, 7e-3
_HEALTHY_POINTS, _HELD_OUT_POINTS = 320_000, 120_000
_STRANGERS = 1.5  # times the share of marks that a new sensor may get


class DetectorTuning:
    """It works on a copy of the model's tables, so it can run beside the training of the other networks.

    `effort` scales the work down for a short training.
    """

    def __init__(self, prepared: Prepared, validation: float, effort: float, seed: list[int]) -> None:
        model = prepared.model
        tables = {name: getattr(model, name).copy() for name in ("adapters", "causal", "two_sided")}
        self._model, self._effort, self._rng = replace(model, **tables), effort, np.random.default_rng(seed)
        self._training, self._validation = split(prepared.healthy, self._model, validation)
        self._causal, self._two_sided = detector.CausalScorer(model), two_sided.TwoSidedScorer(model)
        self._causal.load(model)
        self._two_sided.load(model)
        self._stage = Stage(prepared.peers, prepared.panel.times, refit=False)
        self._findings: list[str] = []

    def run(self, time_used: Callable[[], float]) -> list[str]:
        """Returns what there is to say of it."""
        self._tune_causal(time_used)
        self._set_causal_threshold()
        self._tune_two_sided(time_used)
        return self._findings

    def store(self, model: Model) -> None:
        model.causal[:], model.two_sided[:] = self._model.causal, self._model.two_sided
        for name in DETECTOR_FIELDS:
            model.adapters[name] = self._model.adapters[name]

    @contextmanager
    def _if_better(self, scorer: nn.Module, name: str, held_out: detector.Cases | None) -> Iterator[None]:
        """What the scorer learns in the block stays only if it helps on held-out cases."""

        def loss() -> float:
            with torch.no_grad():
                return float(held_out.loss(scorer)) if held_out else 0.0

        before, weights = loss(), copy.deepcopy(scorer.state_dict())
        yield
        if not loss() < before:
            scorer.load_state_dict(weights)
            self._findings.append(KEPT.format(name))

    def _tune_causal(self, time_used: Callable[[], float]) -> None:
        rng, points, steps = self._rng, self._effort * _ROUND_POINTS, int(_ROUND_STEPS * self._effort**0.5) + 1

        def draw(_: int) -> detector.Cases | None:
            return detector.draw_cases(self._training, points, rng) if time_used() < 0.5 else None

        with self._if_better(self._causal, "causal scorer", detector.draw_cases(self._validation, points / 2, rng)):
            detector.fit_causal(self._causal, self._model, draw, _ROUNDS, steps, _CAUSAL_RATE, rng)
        self._causal.store(self._model)

    def _set_causal_threshold(self) -> None:
        whole = Part(self._training.panel, self._model, self._training.starts, self._validation.ends)
        healthy = whole.healthy(whole.rows_for(self._effort * _HEALTHY_POINTS), self._rng)
        own = partial(detector.marked, self._model, healthy)
        strangers = partial(detector.marked, self._model, [block.disguised() for block in healthy[::2]])
        most = detector.MARKED
        detector.lower_threshold(self._model, lambda: own() <= most and strangers() <= _STRANGERS * most)
        self._findings.append(f"The detector marks {own():.2%} of the rest.")

    def _tune_two_sided(self, time_used: Callable[[], float]) -> None:
        rng, steps, model = self._rng, int(_SEQUENCE_STEPS * self._effort) + 1, self._model
        points = min(_SEQUENCE_POINTS, steps * _BATCH * REACH // two_sided.PASSES)

        def draw(_: int) -> detector.Cases | None:
            return two_sided.draw_sequences(self._stage, self._training, points, rng)

        held_out = two_sided.draw_sequences(self._stage, self._validation, self._effort * _HELD_OUT_POINTS, rng, False)
        with self._if_better(self._two_sided, "two-sided scorer", held_out):
            two_sided.fit_two_sided(self._two_sided, draw, steps, _BATCH, _SEQUENCE_RATE, rng, time_used)
        two_sided.put_to_use(self._two_sided, model, held_out)
