"""Repair of readings as they come, for a program that has its own source of them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec import structs

from tsmend.api.frames import is_pandas, like
from tsmend.api.models import MAX_CHANNELS, PathLike, load, mapping_of, untrained
from tsmend.api.settings import REPAIR_SETTINGS, declared_rules, repair_options, split
from tsmend.drift.truths import HINT, makes_a_spike
from tsmend.durations import Duration
from tsmend.readings import SECOND, Readings
from tsmend.repairs import Result
from tsmend.series.rules import ALL, GivenRules, for_channels, rule_for
from tsmend.tables.history import open_parser, whole
from tsmend.tables.mapping import Mapping, given
from tsmend.tables.opening.sources import Source, frame_of_array, is_paths, open_table
from tsmend.tables.roles.arriving import channels_in
from tsmend.tables.roles.naming import NO_CHANNELS
from tsmend.tables.table import blamed_on
from tsmend.tables.writing.gaps import TextAges
from tsmend.tables.writing.mending import Mender
from tsmend.tables.writing.patches import METHOD_NAMES, REASON_NAMES, frame_of, live_patches, named
lazy from tsmend.drift.live import Given, LiveDrift
lazy from tsmend.engine.engine import Engine
lazy from tsmend.model import Model

_ROLES = ("sensor_field", "time_field", "channel_field", "value_field")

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

    With no `model` it uses the base model, and each column of numbers or booleans is a channel once a batch has it.
    `period` and `rules` are as in `repair`, and win over the model's own.
    `references` are as there too, but each one's offset holds until the next has been compared with the readings.
    `settings` are the other flags of `tsmend repair`, with underscores, such as `detect` and `sensor_field`.
    """

    def __init__(
        self,
        model: Model | PathLike | None = None,
        *,
        period: Duration | None = None,
        rules: GivenRules = None,
        references: Source | None = None,
        **settings: Any,
    ) -> None:
        own, self._overrides = split(settings, REPAIR_SETTINGS)
        trained = None if model is None else load(model)
        self._mapping = mapping_of(trained) if trained else Mapping().overridden(self._overrides)
        self._finds_channels = not self._mapping.channels
        self._is_open_ended = self._finds_channels or self._mapping.overridden(self._overrides).is_long
        self._options, self._rules = repair_options(own, revise=True), declared_rules(rules, period)
        self._use(trained or untrained(self._mapping.channels or NO_CHANNELS, self._mapping.timezone))
        self._array_period = rule_for(self._rules, None, ALL).period_length or (trained.period if trained else SECOND)
        self._state, self._drift = self._engine.new_state(), LiveDrift()
        self.set_references(references)
        self._array_slots = 0
        self._text_ages = TextAges()
        self._new_labels: dict[str, int] | None = {} if trained else None

    def set_references(self, references: Source | None) -> None:
        """Replaces the references, as when a visit has added one."""
        mapping = self._mapping.overridden(self._overrides)
        self._given = Given.read(references, self.model, self._rules, mapping, self._is_open_ended)

    def update(self, readings: Source) -> Update:
        """Takes a frame of readings in their order of arrival, or an array of the next (time, sensor, channel)."""
        is_empty = getattr(readings, "shape", ())[:1] == (0,)
        source = readings if is_empty else self._timed(readings)
        if is_empty or (self._finds_channels and not self._channels_in(source)):
            return Update(readings, self._as_given(readings, pl.DataFrame(schema=_REVISED)))
        with open_parser(source, self._overrides, self._mapping, None, self._new_labels) as parser:
            batch = whole(parser, as_given=True)
            result = self._step(batch.readings)
            live = pl.concat(Mender(parser, live_patches(batch, result, self._text_ages).lazy()).frames())
        if self._finds_channels:
            self._mapping = structs.replace(self._mapping, **{name: getattr(parser.mapping, name) for name in _ROLES})
        return Update(
            like(readings, live, self.model.channels),
            self._as_given(readings, self._named(frame_of(batch, result.revisions))),
        )

    def _use(self, model: Model, earlier: Engine | None = None) -> None:
        self._rules = for_channels(self._rules, model.channels, open_ended=self._is_open_ended)
        self.model, self._engine = model, Engine(model, self._options, self._rules, earlier=earlier)

    def _channels_in(self, source: Source) -> Sequence[str]:
        """The base model is put to those that are new."""
        mapping, known = self._mapping, self._mapping.channels
        with open_table(source, mapping) as table, blamed_on(table.name):
            found = channels_in(table, mapping, given(self._overrides), MAX_CHANNELS, is_file=is_paths(source))
        if (channels := tuple(dict.fromkeys([*known, *found]))) != known:
            self._use(untrained(channels, mapping.timezone), self._engine)
            self._engine.adopt(self._state)
            self._mapping, self._given = (
                structs.replace(mapping, channels=channels),
                replace(self._given, channels=channels),
            )
        return found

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
        frame = frame_of_array(readings, self._array_period, self._mapping.channels, "the array")
        start, self._array_slots = self._array_slots, self._array_slots + len(readings)
        return frame.with_columns(pl.col("time") + pl.duration(microseconds=start * self._array_period))

    def _named(self, revisions: pl.DataFrame) -> pl.DataFrame:
        channels = dict(enumerate([*self.model.channels, *(self._new_labels or ())]))
        names = {"channel": channels, "reason": REASON_NAMES, "method": METHOD_NAMES}
        return revisions.with_columns(map(named, names, names.values(), strict=True)).cast(_REVISED)

    @staticmethod
    def _as_given(readings: Source, frame: pl.DataFrame) -> Any:
        return frame.to_pandas() if is_pandas(readings) else frame
