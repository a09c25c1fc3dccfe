"""Repair of readings as they come, for a program that has its own source of them."""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from tsmend.api.frames import is_pandas, like
from tsmend.api.models import PathLike, load, mapping_of
from tsmend.api.settings import REPAIR_SETTINGS, declared_rules, repair_options, split
from tsmend.drift.truths import HINT, makes_a_spike
from tsmend.durations import Duration
from tsmend.readings import Readings
from tsmend.repairs import Result
from tsmend.series.rules import ALL, GivenRules, for_channels, rule_for
from tsmend.tables.history import open_parser, whole
from tsmend.tables.opening.sources import Source, frame_of_array
from tsmend.tables.writing.gaps import TextAges
from tsmend.tables.writing.mending import Mender
from tsmend.tables.writing.patches import METHOD_NAMES, REASON_NAMES, frame_of, live_patches, named

if TYPE_CHECKING:
    from tsmend.model import Model

_REVISED = pl.Schema(
    [("sensor", pl.String()), ("time", pl.Datetime("us", "UTC")), ("channel", pl.String())]
    + [(name, pl.Float64()) for name in ("raw", "value", "low", "high")]
    + [(name, pl.String()) for name in ("reason", "method")]
)


class Update(NamedTuple):
    live: Any  # the batch repaired from the past alone, as the output topic carries it
    revised: Any  # a row for each point whose final value is now known, for an upsert by (sensor, time, channel)


class Repairer:
    """Keeps each sensor's recent past from one batch to the next. Use it from one thread.

    `period` and `rules` are as in `repair`, and win over the model's own.
    `references` are as there too, but each one's offset holds until the next has been compared with the readings.
    `settings` are the other flags of `tsmend repair`, with underscores, such as `detect` and `sensor_field`.
    """

    def __init__(
        self,
        model: Model | PathLike,
        *,
        period: Duration | None = None,
        rules: GivenRules = None,
        references: Source | None = None,
        **settings: Any,
    ) -> None:
        from tsmend.drift.live import Given, LiveDrift
        from tsmend.engine.engine import Engine

        own, self._overrides = split(settings, REPAIR_SETTINGS)
        self.model = load(model)
        self._mapping = mapping_of(self.model)
        is_long = self._mapping.overridden(self._overrides).is_long
        declared = for_channels(declared_rules(rules, period), self.model.channels, open_ended=is_long)
        self._engine = Engine(self.model, repair_options(own, revise=True), declared)
        self._array_period = rule_for(declared, None, ALL).period_length or self.model.period
        self._state = self._engine.new_state()
        self._read = partial(
            Given.read,
            model=self.model,
            rules=declared,
            mapping=self._mapping.overridden(self._overrides),
            is_long=is_long,
        )
        self._given, self._drift = self._read(references), LiveDrift()
        self._array_slots = 0
        self._text_ages = TextAges()
        self._new_labels: dict[str, int] = {}

    def set_references(self, references: Source | None) -> None:
        """Replaces the references, as when a visit has added one."""
        self._given = self._read(references)

    def update(self, readings: Source) -> Update:
        """Takes a frame of readings in their order of arrival, or an array of the next (time, sensor, channel)."""
        if getattr(readings, "shape", ())[:1] == (0,):
            return Update(readings, self._as_given(readings, pl.DataFrame(schema=_REVISED)))
        with open_parser(self._timed(readings), self._overrides, self._mapping, None, self._new_labels) as parser:
            batch = whole(parser, as_given=True)
            result = self._step(batch.readings)
            live = pl.concat(Mender(parser, live_patches(batch, result, self._text_ages).lazy()).frames())
        return Update(
            like(readings, live, self.model.channels),
            self._as_given(readings, self._named(frame_of(batch, result.revisions))),
        )

    def _step(self, readings: Readings) -> Result:
        if makes_a_spike(readings):
            warnings.warn(HINT, stacklevel=3)
        correction = self._drift.correct(self._given, self._state, readings, lambda _: None, warnings.warn)
        (result,) = self._engine.step([(self._state, correction.readings)])
        return correction.label(result)

    def _timed(self, readings: Source) -> Source:
        """An array's times go on from those of the last."""
        if not isinstance(readings, np.ndarray):
            return readings
        frame = frame_of_array(readings, self._array_period, self.model.channels, "the array")
        start, self._array_slots = self._array_slots, self._array_slots + len(readings)
        return frame.with_columns(pl.col("time") + pl.duration(microseconds=start * self._array_period))

    def _named(self, revisions: pl.DataFrame) -> pl.DataFrame:
        channels = dict(enumerate([*self.model.channels, *self._new_labels]))
        names = {"channel": channels, "reason": REASON_NAMES, "method": METHOD_NAMES}
        return revisions.with_columns(map(named, names, names.values(), strict=True)).cast(_REVISED)

    @staticmethod
    def _as_given(readings: Source, frame: pl.DataFrame) -> Any:
        return frame.to_pandas() if is_pandas(readings) else frame
