"""Generated sites as the engine meets them, and what each of the base model's parts learns from one.

Most are streams of which nothing is known. The others have a history, with profiles and peers, as after a training.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import structs
from numpy.typing import NDArray

from tsmend.base import FOR_STREAMS, FOR_TRAINING
from tsmend.kernels import Records
from tsmend.model import Model, Settings
from tsmend.options import RepairOptions, TrainOptions
from tsmend.pretraining.signals import CHANNELS, generate
from tsmend.readings import SECOND, WEEK
from tsmend.repairers.networks import Sizes
from tsmend.series.profile import AUTO, PERIODIC, blank_profiles
from tsmend.training.blocks import Block, Part, split
from tsmend.training.drawing import FAR_EVERY, draw_samples
from tsmend.training.history import Panel, arrange
from tsmend.training.preparation import prepare
from tsmend.training.profiles import learn_profiles, measure_scales
from tsmend.training.samples import Samples, Targets, collect, training_scanner
from tsmend.training.scenes import Scene, Stage
from tsmend.windows.dynamics import MAX_SIBLINGS
from tsmend.windows.rings import REACH

_WITH_HISTORY, _MOST_SENSORS = 0.1, 4
_RING_PERIOD = 300 * SECOND  # a long ring has room for a week at this step
_ROWS, _LONG_ROWS, _WITH_LONG = 1024, 2560, 0.3
_POINTS = 7000  # that are scanned of a site with a history
_LAGS = 2 ** np.arange(11)
_USUAL_LAG, _LEAST_MOVE, _EVEN_MOVE = 12, 0.004, 0.2  # slots, and standard deviations


class Tables(NamedTuple):
    """All of the base model that a scan reads."""

    adapters: Records
    causal: Records
    two_sided: Records


def blank_base() -> Model:
    options, sizes = TrainOptions(), Sizes(adapters=2, siblings=MAX_SIBLINGS)
    segments = options.hours, options.days, options.weeks
    known: dict[str, Any] = {"sensors": (), "timezone": "UTC", "rules": (), "mapping": {}}
    return Model.blank(Settings(channels=CHANNELS, periods=(_RING_PERIOD,), segments=segments, sizes=sizes, **known))


_blank = cache(blank_base)


class _Stream(Part):
    """Its series are strangers, which learn their profiles from all of their past."""

    def past(self, group: int, start: int) -> NDArray[np.int64]:
        return np.arange(self.panel.bounds[group], start)

    def block(self, *parts: Any, **named: Any) -> Block:
        return super().block(*parts, **named).disguised()


@dataclass(frozen=True)
class World:
    part: Part
    stage: Stage | None  # if it has a history


def make_world(tables: Tables, rng: np.random.Generator, peers: bool) -> World:
    base = replace(_blank(), **tables._asdict())
    return _with_history(base, rng, peers) if rng.random() < _WITH_HISTORY else _as_stream(base, rng)


def _as_stream(base: Model, rng: np.random.Generator) -> World:
    """The measured profiles are for injecting and scoring faults. The scan never sees them."""
    panel = arrange(generate(rng, 1), CHANNELS)
    shape = panel.members.shape
    measured = learn_profiles(panel, np.full(shape, AUTO, np.uint8), np.zeros(shape, np.uint8), "UTC")
    measure_scales(panel, measured, "zscore", "UTC")
    profiles = blank_profiles((2, len(CHANNELS)), _RING_PERIOD)
    for group, members in enumerate(panel.members):
        profiles[0, members] = measured[group, members]
    profiles["adapter"], profiles["shape"] = FOR_STREAMS, profiles["shape"][-1]
    settings = structs.replace(base.settings, sensors=(panel.names[0],), base_id="unfinished")
    whole = split(panel, replace(base, settings=settings, profiles=profiles), 0.0)[0]
    return World(_Stream(panel, whole.model, whole.starts, whole.ends), None)


def _with_history(base: Model, rng: np.random.Generator, peers: bool) -> World:
    readings = generate(rng, int(rng.integers(1, _MOST_SENSORS + 1)) if peers else 1)
    prepared = prepare(readings, CHANNELS, TrainOptions(other_channels=peers), (), "UTC", {}, healthy=True)
    found, adapters = prepared.model, base.adapters.copy()
    adapters["lag_weights"] = found.adapters["lag_weights"][found.profiles["adapter"][0, 0]]
    found.profiles["adapter"] = FOR_TRAINING
    settings = structs.replace(found.settings, sizes=base.settings.sizes)
    parts = {name: getattr(base, name) for name in ("networks", "causal", "two_sided")}
    model = replace(found, settings=settings, adapters=adapters, **parts)
    return World(split(prepared.panel, model, 0.0)[0], Stage(prepared.peers, prepared.panel.times, refit=False))


def repair_samples(world: World, rng: np.random.Generator, varied: bool = True) -> Samples | None:
    part = world.part
    if world.stage:
        samples = draw_samples(world.stage, part, _POINTS, rng, varied=varied)
    else:
        stretches = part.stretches(1, rng, _ROWS)
        blocks = [part.damaged(group, np.arange(start, end), rng, varied=varied) for group, start, end in stretches]
        blocks += _long_blocks(part, rng, varied) if rng.random() < _WITH_LONG else []
        scanner = training_scanner(part.model, RepairOptions(), keep_ends=True, far_every=2 * FAR_EVERY)
        samples = collect(scanner, (Scene([block], block.readings) for block in blocks))
    return samples and _evened(samples, part.panel, part.model)


def detector_samples(world: World, rng: np.random.Generator) -> Samples | None:
    """Live rows as the detector sees them: with no long ring."""
    part = world.part
    scanner = training_scanner(part.model, RepairOptions(detect="off"), long_memory=False)
    samples = collect(scanner, (Scene([block], block.readings) for block in part.faulty(1, rng)))
    return samples and _evened(samples, part.panel, part.model)


def _long_blocks(part: Part, rng: np.random.Generator, varied: bool) -> list[Block]:
    blocks = []
    for group, start, end in part.stretches(1, rng, _LONG_ROWS):
        mode, period = part.panel.rhythms[group]
        if mode == PERIODIC and end - start > 3 * REACH:
            span = REACH + 1, int(np.clip(1.3 * WEEK // period, 2 * REACH, 0.8 * (end - start)))
            blocks.append(part.damaged(group, np.arange(start, end), rng, varied=varied, span=span))
    return blocks


def _evened(samples: Samples, panel: Panel, model: Model) -> Samples:
    """An error counts against how far its series usually moves, so that a smooth series matters as a rough one does.

    A final repair's counts against how far the series strays from a straight line too.
    """
    own = panel.values[: panel.bounds[1]] / model.profiles["scale"]["unit"][0]
    changes = [own[lag:] - own[:-lag] for lag in _LAGS]
    moves = _usual_sizes(changes)
    bends = _usual_sizes([change[lag:] - change[:-lag] for lag, change in zip(_LAGS, changes, strict=True)])

    def evened(points: Targets, spans: NDArray[np.float32], sizes: NDArray[np.float64]) -> Targets:
        channel, factor = points.points()["channel"], np.ones(len(spans), np.float32)
        for c in np.unique(channel).tolist():
            usual, at_span = (
                np.interp(_USUAL_LAG, _LAGS, moves[:, c]),
                np.interp(spans[channel == c], _LAGS, sizes[:, c]),
            )
            factor[channel == c] = _EVEN_MOVE / np.sqrt(usual * at_span)
        return points._replace(weight=points.weight * torch.from_numpy(factor))

    live, final, networks = samples.live, samples.final, model.networks
    ages, lengths = networks.generator.span(live.rows).numpy(), networks.reviser.span(final.rows).numpy()
    return replace(samples, live=evened(live, ages, moves), final=evened(final, (lengths + 1) / 2, bends))


def _usual_sizes(by_lag: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    """(lags, C): the mean sizes, which never fall as the lag grows."""
    parts = [np.abs(part[::4]) for part in by_lag]
    sizes = np.array([np.nansum(part, axis=0) / np.maximum(np.isfinite(part).sum(axis=0), 1) for part in parts])
    return np.maximum.accumulate(sizes).clip(_LEAST_MOVE, 2)
