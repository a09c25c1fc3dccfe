"""What a user can declare about a channel, and the flags that follow from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tsmend.errors import SettingError
from tsmend.readings import Mark, Readings


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    """One channel's declarations. An angle is in degrees; a counter rises and may reset."""

    kind: Literal["level", "angle", "counter"] = "level"
    low: float | None = None
    high: float | None = None
    no_data: tuple[float, ...] = ()
    keep_nulls: bool = False

    def __post_init__(self) -> None:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise SettingError(f"the lower bound {self.low} is above the upper bound {self.high}")

    def broken_by(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        broken = np.zeros(len(values), np.bool_)
        for code in self.no_data:
            broken |= (values == code) | (values == float(np.float32(code)))
        if self.low is not None:
            broken |= values < min(self.low, float(np.float32(self.low)))
        if self.high is not None:
            broken |= values > max(self.high, float(np.float32(self.high)))
        return broken


_NO_RULE = Rule()


def apply_rules(readings: Readings, rules: Sequence[Rule]) -> Readings:
    """Flags the values that break their channel's rule, and drops such references. One rule a channel."""
    declared = [(channel, rule) for channel, rule in enumerate(rules) if rule != _NO_RULE]
    if not declared:
        return readings
    marks = readings.marks.copy()
    truths = None if readings.truths is None else readings.truths.copy()
    for channel, rule in declared:
        column = marks[:, channel]
        column[rule.broken_by(readings.values[:, channel])] = Mark.FLAGGED
        if rule.keep_nulls:
            column[np.isnan(readings.values[:, channel])] = Mark.ABSENT
        if truths is not None:
            truths[rule.broken_by(truths[:, channel]), channel] = np.nan
    return replace(readings, marks=marks, truths=truths)
