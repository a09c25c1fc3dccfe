"""Model files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tsmend.tables.mapping import Mapping

if TYPE_CHECKING:
    from tsmend.model import Model

PathLike = str | os.PathLike[str]


def load(path: PathLike | Model) -> Model:
    """The model in a file that `train` wrote. A model is returned as it is."""
    from tsmend.model import Model

    return path if isinstance(path, Model) else Model.load(Path(path))


def mapping_of(model: Model) -> Mapping:
    return Mapping.from_builtins({"timezone": model.timezone} | model.mapping, model.channels)
