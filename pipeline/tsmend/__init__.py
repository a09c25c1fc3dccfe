"""Repair of faulty sensor readings.

Each name is imported on first use, so that `import tsmend` loads neither torch nor a table library.
"""

lazy from tsmend.api.evaluating import evaluate
lazy from tsmend.api.models import load
lazy from tsmend.api.repairing import repair
lazy from tsmend.api.reviewing import review
lazy from tsmend.api.streaming import Repairer
lazy from tsmend.api.training import train
lazy from tsmend.errors import TsmendError
lazy from tsmend.paper.segments import astgcn_samples
lazy from tsmend.series.rules import Rule

__all__ = ["Repairer", "Rule", "TsmendError", "astgcn_samples", "evaluate", "load", "repair", "review", "train"]
