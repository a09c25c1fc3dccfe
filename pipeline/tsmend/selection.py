"""Picks points out of readings and results by their series and time, for work that goes on around the engine's step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsmend.readings import Readings
from tsmend.repairs import Points, Result

Series = tuple[str, str]
"""A sensor and a channel."""
Step = Callable[[Readings], Result]
Numbers = NDArray[np.int64]


class SeriesIndex:
    """Numbers some series from 0. Any other has the number -1. `channels` names the readings' columns."""

    def __init__(self, series: Iterable[Series], channels: Sequence[str]) -> None:
        self.numbers = {each: number for number, each in enumerate(dict.fromkeys(series))}
        self._rows = {name: row for row, name in enumerate(dict.fromkeys(sensor for sensor, _ in self.numbers))}
        self._table = np.full((len(self._rows) + 1, len(channels)), -1)
        columns = {name: column for column, name in enumerate(channels)}
        for (sensor, channel), number in self.numbers.items():
            if channel in columns:
                self._table[self._rows[sensor], columns[channel]] = number

    def of_readings(self, readings: Readings) -> Numbers:
        """(n, C)"""
        numbers = self._table[self._rows_of(readings.sensors)]
        if readings.labels is not None:
            places, labelled = self._labelled(readings.sensors, readings.labels)
            numbers[places], numbers[places, 0] = -1, labelled
        return numbers

    def of_points(self, points: Points) -> Numbers:
        numbers: Numbers = self._table[self._rows_of(points.sensor), points.channel]
        if points.label is not None:
            places, labelled = self._labelled(points.sensor, points.label)
            numbers[places] = labelled
        return numbers

    def _rows_of(self, sensors: Sequence[str]) -> Numbers:
        return np.fromiter(map(self._rows.get, sensors, repeat(-1)), np.int64, len(sensors))

    def _labelled(self, sensors: Sequence[str], labels: Sequence[Any]) -> tuple[Numbers, Numbers]:
        """The places that have a label, and the numbers of their series."""
        series = zip(sensors, labels, strict=True)
        numbers = np.fromiter(map(self.numbers.get, series, repeat(-1)), np.int64, len(labels))
        places = np.flatnonzero(np.array(labels, object).astype(np.bool_))
        return places, numbers[places]


def keys_of(numbers: Any, times: Any) -> NDArray[np.complex128]:
    """numpy sorts and searches complex numbers by their real part first: here by series, then by time."""
    keys: NDArray[np.complex128] = np.asarray(numbers) + 1j * np.asarray(times)
    return keys


def taken(points: Points, rows: Numbers) -> Points:
    columns = {field.name: getattr(points, field.name) for field in fields(points)}
    chosen: dict[str, Any] = {
        name: column[rows] if isinstance(column, np.ndarray) else list(map(column.__getitem__, rows.tolist()))
        for name, column in columns.items()
        if column is not None
    }
    return replace(points, **chosen)


def merged(first: Points, second: Points) -> Points:
    """Both, in the order of their readings and channels."""
    names = [field.name for field in fields(first)]
    both = Points(**{name: _joined(name, first, second) for name in names})
    return taken(both, np.lexsort((both.channel, both.reading)))


def _joined(name: str, *parts: Points) -> Any:
    """A column that only some parts have is blank in the others."""
    columns = [getattr(points, name) for points in parts]
    if (like := next((column for column in columns if column is not None), None)) is None:
        return None
    pairs = zip(columns, map(len, parts), strict=True)
    if isinstance(like, np.ndarray):
        return np.concatenate([np.zeros(count, like.dtype) if column is None else column for column, count in pairs])
    blank = () if name == "peers" else None
    return [item for column, count in pairs for item in ([blank] * count if column is None else column)]
