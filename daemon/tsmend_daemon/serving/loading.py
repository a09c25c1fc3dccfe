"""A model made ready for messages: its rules, its engine, its codec and the references."""

from dataclasses import dataclass
from typing import Self

from tsmend.drift.live import Given
from tsmend.engine.engine import Engine
from tsmend.model import Model
from tsmend.series.rules import Rules, for_channels
from tsmend.tables.mapping import Mapping
from tsmend_daemon.codecs.codec import Codec
from tsmend_daemon.settings import ServeSettings


@dataclass(frozen=True, slots=True)
class Loaded:
    model: Model
    rules: Rules  # the user's, which win over the model's own
    engine: Engine
    codec: Codec
    references: Given

    @classmethod
    def load(cls, settings: ServeSettings) -> Self:
        """Returns once the model is warm. Writes nothing."""
        model = Model.load(settings.model)
        mapping = Mapping.from_builtins(model.mapping, model.channels).overridden(settings.mapping)
        codec = Codec(mapping, model.channels, settings.wire_options)
        rules = for_channels(settings.read_rules(), model.channels, open_ended=codec.is_long)
        references = Given.read(settings.references, model, rules, mapping, codec.is_long)
        return cls(model, rules, Engine(model, settings.repair_options, rules), codec, references)
