"""Where a series' profile and rule come from when it first appears, or when another model takes over."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import Records
from tsmend.model import Model
from tsmend.options import Detect
from tsmend.readings import Readings
from tsmend.series.profile import RULE, blank_profiles, rule_record
from tsmend.series.rules import Rule, Rules, apply_rules, may_replace, names_sensors, rule_for

Key = str | tuple[str, str]
"""A sensor's name. A series of a channel that the model lacks is held as a sensor of its own: (sensor, channel)."""


class Catalog:
    """`rules` come after the model's own, and so win."""

    def __init__(self, model: Model, rules: Rules, detect: Detect) -> None:
        model.check()
        self.model, self.model_id, self.schema = model, model.id, model.schema
        self.rules: Records = np.zeros(0, RULE)
        self._declared, self._detect = (*model.rules, *rules), detect
        self.may_replace = may_replace(self._declared, detect)
        self._rows: dict[Rule, int] = {}
        self._by_channel = np.array([self._row_of(None, channel) for channel in model.channels], np.int32)

    def profiles(self, keys: Sequence[Key], columns: NDArray[np.int64]) -> Records:
        trained: dict[Key, int] = self.model.trained_sensors  # type: ignore[assignment]
        found = self.model.profiles[np.fromiter(map(trained.get, keys, repeat(-1)), np.int64, len(keys)), columns]
        unknown = np.fromiter(map(isinstance, keys, repeat(tuple)), np.bool_, len(keys))
        found[unknown] = blank_profiles((), self.model.period)
        found["adapter"][unknown] = len(self.model.adapters) - 1
        return found

    def rule_rows(self, keys: Sequence[Key], columns: NDArray[np.int64]) -> NDArray[np.int32]:
        """Each series' row in `rules`, which grows as it must."""
        rows, particular = self._by_channel[columns], names_sensors(self._declared)
        for i, key in enumerate(keys):
            if isinstance(key, tuple):
                rows[i] = self._row_of(*key)
            elif particular:
                rows[i] = self._row_of(key, self.model.channels[columns[i]])
        return rows

    def ruled_marks(self, readings: Readings, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        """The readings' marks, with the rules applied to the rows of sensors that are not held."""
        marks, labels = readings.marks.copy(), readings.labels
        rows = rows if labels is None else rows[[labels[row] is None for row in rows.tolist()]]
        marks[rows] = apply_rules(readings.take(rows), self._declared, self.model.channels).marks
        return marks

    def _row_of(self, sensor: str | None, channel: str) -> int:
        rule = rule_for(self._declared, sensor, channel)
        if rule not in self._rows:
            self._rows[rule] = len(self.rules)
            self.rules = np.concatenate([self.rules, rule_record(rule, self._detect)], dtype=RULE)
        return self._rows[rule]
