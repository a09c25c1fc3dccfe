"""Single tags of any rhythm and kind, repaired with the frozen model however it came to know them."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from tests.support.engine import run, small_model
from tests.support.models import CHANNELS, START
from tsmend.features.table import EndCandidate, OutlookCandidate
from tsmend.options import TrainOptions
from tsmend.readings import SECOND, Mark, Readings, marks_of
from tsmend.training.preparation import prepare

SOURCES = ("history", "new sensor", "new channel")
"""Where a tag's profile comes from. A new sensor starts from the model's channel, and a new channel from nothing."""


def tag(values, seconds, flags=None, sensor="tag", spelling=0):
    """One series' readings, in the channel `a`. `seconds` is its period, or each reading's time from START."""
    seconds = np.arange(len(values)) * seconds if np.isscalar(seconds) else np.asarray(seconds)
    table, marks = np.full((len(values), 3), np.nan), np.zeros((len(values), 3), np.uint8)
    table[:, 0] = values
    marks[:, 0] = marks_of(table[:, 0], flags)
    spellings = np.where(marks == Mark.GOOD, np.uint8(spelling), np.uint8(0)) if spelling else None
    times = START + np.rint(seconds * SECOND).astype(np.int64)
    return Readings([sensor] * len(values), times, table, marks, spellings=spellings)


def without(readings, lost):
    return readings.take(np.delete(np.arange(len(readings)), lost))


def joined(*parts):
    """The parts one after the other."""
    columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("times", "values", "marks"))
    return Readings([sensor for part in parts for sensor in part.sensors], *columns)


def merged(*parts):
    """The parts in time order."""
    whole = joined(*parts)
    return whole.take(np.argsort(whole.times, kind="stable"))


def profiled(history, rules=(), timezone="UTC"):
    """The frozen networks, with the profiles that training finds in this history. Finding them takes no luck."""
    found, frozen = prepare(history, CHANNELS, TrainOptions(), rules, timezone, {}).model, small_model()
    found.profiles["adapter"] = np.arange(len(CHANNELS))
    settings = changed(found.settings, sizes=frozen.settings.sizes)
    parts = {name: getattr(found, name) for name in ("profiles", "shapes", "peers", "precisions")}
    return replace(frozen, settings=settings, **parts)


def leaning_on_peers(history):
    """As `profiled`, but half of each repair is what the peers say. The frozen networks know nothing of them."""
    model = profiled(history)
    model = replace(model, networks=deepcopy(model.networks), adapters=model.adapters.copy())
    model.adapters["expectation"][..., model.settings.sizes.candidates + OutlookCandidate.BY_CHANGES] = 1
    for head, after in ((model.networks.generator.head, 0), (model.networks.reviser.head, len(EndCandidate))):
        head.blend[:], head.regression[:] = 0.5, 0
        head.regression[..., OutlookCandidate.BY_CHANGES - len(OutlookCandidate) - after] = 1
    return model


def mended(source, history, stream, **options):
    """The output for a stream. Unless the model was trained on the history, that flows through the engine first."""
    if source == "history":
        return run(stream, model=profiled(history), **options)
    whole = replace(joined(history, stream), long_form=True)
    if source == "new channel":
        whole = replace(whole, labels=["new"] * len(whole))
    return run(whole, **options).since(len(history))


def split(readings, at):
    return readings.take(slice(at)), readings.take(slice(at, None))


def values_of(points):
    """In time order."""
    return [point.value for _, point in sorted(points.items())]


def seconds_of(points):
    return [(time - START) / SECOND for _, time, _ in sorted(points)]
