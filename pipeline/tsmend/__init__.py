"""Repair of faulty sensor readings.

Each name is imported on first use, so that `import tsmend` loads neither torch nor a table library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsmend.api.evaluating import evaluate
    from tsmend.api.models import load
    from tsmend.api.repairing import repair
    from tsmend.api.reviewing import review
    from tsmend.api.streaming import Repairer
    from tsmend.api.training import train
    from tsmend.errors import TsmendError
    from tsmend.paper.segments import astgcn_samples
    from tsmend.series.rules import Rule

__all__ = ["Repairer", "Rule", "TsmendError", "astgcn_samples", "evaluate", "load", "repair", "review", "train"]

_HOMES = {
    "Repairer": "api.streaming",
    "Rule": "series.rules",
    "TsmendError": "errors",
    "astgcn_samples": "paper.segments",
    "evaluate": "api.evaluating",
    "load": "api.models",
    "repair": "api.repairing",
    "review": "api.reviewing",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tsmend' has no attribute {name!r}")
    return getattr(import_module(f"tsmend.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
