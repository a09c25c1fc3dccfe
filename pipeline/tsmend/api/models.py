"""Model files."""

import os
from collections.abc import Sequence
from pathlib import Path

from tsmend.errors import SettingError
from tsmend.tables.mapping import Mapping
lazy from tsmend.base import base_model
lazy from tsmend.model import Model

PathLike = str | os.PathLike[str]

MAX_CHANNELS = 10_000
"""Of a table that is repaired with no model."""


def load(path: PathLike | Model) -> Model:
    """The model in a file that `train` wrote. A model is returned as it is."""
    return path if isinstance(path, Model) else Model.load(Path(path))


def untrained(channels: Sequence[str], timezone: str) -> Model:
    if len(channels) > MAX_CHANNELS:
        raise SettingError(f"with no model there can be {MAX_CHANNELS:,} channels at most: choose with --channels")
    return base_model(channels, timezone=timezone)


def mapping_of(model: Model) -> Mapping:
    return Mapping.from_builtins({"timezone": model.timezone} | model.mapping, model.channels)
