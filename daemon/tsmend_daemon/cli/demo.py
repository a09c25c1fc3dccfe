"""`tsmend demo`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tsmend.errors import SettingError
lazy from tsmend.tables.writing.output import check_place
lazy from tsmend_daemon.demo.tour import run

_IMAGES = (".png", ".svg", ".pdf")
_STEPS = 400


def demo(
    *,
    out: Path = Path("tsmend-demo.png"),
    train: Annotated[bool, Parameter(negative=())] = False,
    steps: int | None = None,
) -> None:
    """Repair a stream of bundled data on an embedded broker. It needs no Java and no network.

    Parameters
    ----------
    out
        Where the plot goes: a .png, .svg or .pdf file.
    train
        Train a model on the data's first weeks, and repair with that in place of the base model.
    steps
        Optimiser steps of the training, 400 by default. It implies --train.
    """
    if out.suffix.lower() not in _IMAGES:
        raise SettingError(f"cannot write {out}: end its name in one of {', '.join(_IMAGES)}")
    check_place(out)
    run(out, _STEPS if train and steps is None else steps)
