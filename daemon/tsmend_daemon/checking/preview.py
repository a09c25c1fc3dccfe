"""What the daemon would make of a sample: it goes through a fresh engine, and the output is counted and dropped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import Record as Profile
from tsmend.readings import Mark, Readings
from tsmend.repairs import Method, Points, Reason, Result
from tsmend.series.profile import INTERVALS, KINDS, UNKNOWN
from tsmend.training.findings import sort_text
from tsmend_daemon.codecs.forms import Form
from tsmend_daemon.codecs.messages import Record
from tsmend_daemon.serving.loading import Loaded

_STEP_RECORDS = 2000
_MOST_CHANGES = 200_000  # points repaired or filled, after which the rest of the sample would show nothing new

Series = tuple[str, str]
"""A sensor and a channel."""


@dataclass(slots=True)
class Preview:
    """Points are counted by series."""

    points: Counter[Series] = field(default_factory=Counter)  # that came
    repaired: Counter[Series] = field(default_factory=Counter)  # without the nulls that stay null
    marked: Counter[Series] = field(default_factory=Counter)
    filled: Counter[Series] = field(default_factory=Counter)
    longest_gap: Counter[Series] = field(default_factory=Counter)
    rejected: set[tuple[int, int]] = field(default_factory=set)  # partitions and offsets
    sorts: Counter[str] = field(default_factory=Counter)  # of series, by kind and rhythm

    def add(self, readings: Readings, result: Result, channels: Sequence[str]) -> None:
        self.points.update(reported_series(readings, channels))
        self.marked.update(_of_readings(readings, result.suspects, channels))
        repairs, fills = result.repairs, result.fills
        stays_null = (repairs.reason == Reason.MISSING) & (repairs.method == Method.NONE)
        self.repaired.update(compress(_of_points(repairs, channels), ~stays_null))
        gaps = Counter(zip(_of_points(fills, channels), fills.reading.tolist(), strict=True))
        for (series, _), slots in gaps.items():
            self.filled[series] += slots
            self.longest_gap[series] = max(self.longest_gap[series], slots)


def preview(loaded: Loaded, partitions: Sequence[Sequence[Record]], forms: Sequence[Form | None]) -> Preview:
    """The partitions go in step, as they would have come."""
    engine, found = loaded.engine, Preview()
    states, steps = [engine.new_state() for _ in partitions], sum(map(len, partitions)) // _STEP_RECORDS + 1
    for step in range(steps):
        parts = (records[step * len(records) // steps : (step + 1) * len(records) // steps] for records in partitions)
        pairs = (
            loaded.decode(records, form, len(forms), wait=True) for records, form in zip(parts, forms, strict=True)
        )
        codecs, batches = zip(*pairs, strict=True)
        results = engine.step([(state, batch.readings) for state, batch in zip(states, batches, strict=True)])
        for number, (codec, batch, result) in enumerate(zip(codecs, batches, results, strict=True)):
            found.add(batch.readings, result, loaded.model.channels)
            found.rejected.update((number, message.offset) for message in codec.encode(batch, result).rejected)
        if found.repaired.total() + found.filled.total() > _MOST_CHANGES:
            break
    for state in states:
        rows = state.table[: len(state.keys)]
        found.sorts.update(map(_sort, state.series["profile"][rows[rows >= 0]]))
    return found


def _sort(profile: Profile) -> str:
    if profile["rhythm"]["mode"] == UNKNOWN and profile["rhythm"]["held"] < INTERVALS:
        return f"{KINDS[profile['kind']]}, with no period shown yet"
    return sort_text(profile)


def reported_series(readings: Readings, channels: Sequence[str]) -> Iterator[Series]:
    """That of each point that came."""
    return _of_readings(readings, readings.marks != Mark.ABSENT, channels)


def _of_readings(readings: Readings, chosen: NDArray[np.bool_], channels: Sequence[str]) -> Iterator[Series]:
    rows, columns = np.nonzero(chosen)
    labels = readings.labels or [None] * len(readings)
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        yield readings.sensors[row], labels[row] or channels[column]


def _of_points(points: Points, channels: Sequence[str]) -> Iterator[Series]:
    labels = points.label or [None] * len(points)
    for sensor, column, label in zip(points.sensor, points.channel.tolist(), labels, strict=True):
        yield sensor, label or channels[column]
