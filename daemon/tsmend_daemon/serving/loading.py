"""A model made ready for messages: its rules, its engine, its codec and the references.

With no model file it is the base model, which is put to more channels as the messages bring them.
"""

from collections.abc import Mapping as Texts
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec

from tsmend.base import base_model
from tsmend.drift.live import Given
from tsmend.engine.engine import Engine
from tsmend.engine.handover import check_channels
from tsmend.errors import SettingError
from tsmend.model import Model
from tsmend.series.rules import Rules, for_channels
from tsmend.tables.mapping import Mapping
from tsmend.tables.table import listing
from tsmend_daemon.codecs.codec import Codec
from tsmend_daemon.codecs.finder import Finder
from tsmend_daemon.codecs.forms import Form
from tsmend_daemon.codecs.messages import Decoded, Record
from tsmend_daemon.settings import ServeSettings

_FOUND = "found_channels"


@dataclass(frozen=True, slots=True)
class Loaded:
    settings: ServeSettings
    model: Model
    rules: Rules  # the user's, which win over the model's own
    engine: Engine
    reader: Codec | Finder
    references: Given

    @classmethod
    def load(cls, settings: ServeSettings, finder: Finder | None = None) -> Self:
        """Returns once the model is warm. Writes nothing. With no model, it goes on from what `finder` has found."""
        if settings.model is None:
            return cls._untrained(settings, finder)
        model = Model.load(settings.model)
        if settings.channels and set(settings.channels) != set(model.channels):
            raise SettingError(f"--channels is for the base model; this one has {listing(model.channels)}")
        mapping = Mapping.from_builtins(model.mapping, model.channels).overridden(settings.mapping)
        if finder:
            finder.check_successor(mapping, settings.wire_options)
        codec = Codec(mapping, model.channels, settings.wire_options)
        rules = for_channels(settings.read_rules(), model.channels, open_ended=codec.is_long)
        references = Given.read(settings.references, model, rules, mapping, codec.is_long)
        return cls(settings, model, rules, Engine(model, settings.repair_options, rules), codec, references)

    @classmethod
    def _untrained(cls, settings: ServeSettings, finder: Finder | None) -> Self:
        mapping = Mapping(channels=tuple(settings.channels)).overridden(settings.mapping)
        finder = finder or Finder(mapping, settings.wire_options, settings.model_fields_set)
        model = base_model(finder.channels.names, timezone=mapping.timezone)
        rules = for_channels(settings.read_rules(), model.channels, open_ended=finder.channels.is_open)
        references = Given.read(settings.references, model, rules, mapping, finder.channels.is_open)
        return cls(settings, model, rules, Engine(model, settings.repair_options, rules), finder, references)

    @property
    def finder(self) -> Finder | None:
        return self.reader if isinstance(self.reader, Finder) else None

    def again(self) -> Self:
        """For SIGHUP. A daemon with no model takes one that its config file has come to name."""
        loaded = self.load(self.settings.with_named_model() if self.finder else self.settings, self.finder)
        if self.model.is_trained:
            check_channels(self.model.channels, loaded.model.channels)
        return loaded

    def grown(self) -> Self:
        """With all the channels that have been found."""
        if not self.finder or (channels := self.finder.channels.names) == self.model.channels:
            return self
        model, rules = (
            base_model(channels, timezone=self.model.timezone),
            for_channels(self.rules, channels, open_ended=True),
        )
        engine = Engine(model, self.settings.repair_options, rules, earlier=self.engine)
        return replace(
            self, model=model, rules=rules, engine=engine, references=replace(self.references, channels=channels)
        )

    def codec(self, form: Form | None) -> Codec:
        return self.reader if isinstance(self.reader, Codec) else self.reader.codec(form)

    def decode(
        self,
        records: Sequence[Record],
        form: Form | None,
        partitions: int,
        most_points: int | None = None,
        *,
        wait: bool = False,
    ) -> tuple[Codec, Decoded]:
        """With no model, the readings may be of the `grown` model, and of the first records alone: see Survey."""
        if isinstance(self.reader, Codec):
            return self.reader, self.reader.decode(records, partitions=partitions, wait=wait)
        return self.reader.decode(records, form, partitions, self.rules, most_points, wait=wait)

    def export(self) -> dict[str, str]:
        """What a snapshot keeps of the channels that were found."""
        return {_FOUND: msgspec.json.encode(self.finder.channels.brought_by).decode()} if self.finder else {}

    def grown_for(self, snapshot: Texts[str, str]) -> Self:
        """With a snapshot's channels too. Those of a trained model count against no sensor."""
        if not self.finder:
            return self
        if _FOUND in snapshot:
            brought_by = msgspec.json.decode(snapshot[_FOUND], type=dict[str, str])
        else:
            brought_by = {name: name for name in msgspec.json.decode(snapshot.get("channels", "[]"), type=list[str])}
        for name, sensor in brought_by.items():
            if name not in self.settings.mapping.get("skip_channels", ()):
                self.finder.channels.admit(name, sensor)
        return self.grown()
