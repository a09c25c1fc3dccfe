"""Seeded streams of readings, with faults in runs of mixed length, and the models that repair them."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from tests.support.models import CHANNELS, PERIOD, small_model_path, synthetic
from tsmend.options import TrainOptions
from tsmend.readings import SECOND, Mark
from tsmend.training.trainer import fit
from tsmend_daemon.codecs.messages import Message

RUNS = {(1, 1): 0.5, (2, 6): 0.3, (7, 24): 0.15, (25, 96): 0.05}
"""The share of runs whose length lies in each range."""


@dataclass(frozen=True)
class Load:
    """`warm` slots come before the `slots` that are measured. The defaults are the standard load."""

    sensors: int = 10_000
    warm: int = 20
    slots: int = 100
    partitions: int = 8
    channels: int = 3
    flagged: float = 0.05
    outage: bool = False  # every sensor fails at once, for the first four fifths of the measured slots
    detect: str = "mark"

    def scaled(self, bench):
        return replace(self, slots=bench.scaled(self.slots, least=5))


class Stream(NamedTuple):
    warm: dict  # each partition's messages
    measured: dict
    flagged: float  # the share of the measured messages with a flagged point


def channel_names(count):
    return CHANNELS if count == len(CHANNELS) else tuple(f"c{number}" for number in range(count))


def healthy(sensors, slots, channels=3):
    """Each sensor reports at its own second of the period. Further channels are those of other sensors."""
    readings = synthetic(sensors, slots)
    more = [synthetic(sensors, slots, seed).values for seed in range(1, -(-channels // 3))]
    values = np.hstack([readings.values, *more])[:, :channels]
    times = readings.times + np.tile(np.arange(sensors) * (PERIOD // SECOND) // sensors * SECOND, slots)
    return replace(readings, times=times, values=values, marks=np.full(values.shape, Mark.GOOD, np.uint8))


def faults(sensors, slots, channels, share):
    """The faulty channel of each reading, or -1."""
    rng, total = np.random.default_rng(0), sensors * slots
    ranges = np.array(list(RUNS))[rng.choice(len(RUNS), int(total * share / 4) + 10, p=list(RUNS.values()))]
    lengths = rng.integers(ranges[:, 0], ranges[:, 1] + 1)
    pauses = rng.geometric(share / (1 - share) / lengths.mean(), len(lengths))
    kinds = np.column_stack([np.full(len(lengths), -1), rng.integers(channels, size=len(lengths))]).astype(np.int8)
    line = np.repeat(kinds.ravel(), np.column_stack([pauses, lengths]).ravel())
    return np.resize(line, (sensors, slots)).T.ravel()


def faulty(load):
    slots = load.warm + load.slots
    readings = healthy(load.sensors, slots, load.channels)
    channel = faults(load.sensors, slots, load.channels, load.flagged)
    if load.outage:
        channel[load.warm * load.sensors : (load.warm + load.slots * 4 // 5) * load.sensors] = 0
    rows = np.flatnonzero(channel >= 0)
    readings.values[rows, channel[rows]] = (readings.values[rows, channel[rows]] + 40).round(2)
    readings.marks[rows, channel[rows]] = Mark.FLAGGED
    return readings


def frame_of(readings):
    """With a null where a point has no flag."""
    names = channel_names(readings.values.shape[1])
    flags = pl.DataFrame(readings.marks == Mark.FLAGGED, [f"{name}_flag" for name in names], orient="row")
    return pl.DataFrame({"sensor": readings.sensors, "time": readings.times}).with_columns(
        pl.col("time").cast(pl.Datetime("us", "UTC")),
        *pl.DataFrame(readings.values, names, orient="row"),
        *flags.select(pl.when(pl.col(name)).then(pl.col(name)) for name in flags.columns),
    )


@lru_cache(1)
def stream_of(load):
    readings, names = faulty(load), channel_names(load.channels)
    flag = pl.coalesce(*(pl.when(f"{name}_flag").then(pl.lit(f',"{name}_flag":true}}')) for name in names), pl.lit("}"))
    body = pl.struct("sensor", pl.col("time").dt.strftime("%Y-%m-%dT%H:%M:%SZ"), *names).struct.json_encode()
    frame = frame_of(readings).select(
        key=pl.col("sensor").cast(pl.Binary),
        value=(body.str.head(-1) + flag).cast(pl.Binary),
        partition=pl.int_range(pl.len()) % load.sensors % load.partitions,
    )
    warm = load.warm * load.sensors
    flagged = (readings.marks[warm:] == Mark.FLAGGED).any(axis=1).mean()
    return Stream(_by_partition(frame[:warm]), _by_partition(frame[warm:]), flagged)


def _by_partition(frame):
    return {
        partition: [
            Message(0, 1_700_000_000_000, key, value)
            for key, value in zip(rows["key"].to_list(), rows["value"].to_list(), strict=True)
        ]
        for (partition,), rows in frame.partition_by("partition", as_dict=True).items()
    }


@cache
def model_path(folder, channels=3, period=PERIOD, recipe="default"):
    """A model of the recipe's full size. Its cost does not depend on how long it was trained."""
    if (channels, period, recipe) == (3, PERIOD, "default"):
        return small_model_path()
    readings = healthy(2, 1500, channels)
    readings = replace(readings, times=readings.times[0] + (readings.times - readings.times[0]) // PERIOD * period)
    path = folder / f"{recipe}-{channels}-{period}.safetensors"
    fit(readings, channel_names(channels), TrainOptions(recipe=recipe, steps=5, device="cpu")).model.save(path)
    return path
