"""What is known of a series that has references, before its readings are seen."""

from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from tsmend.drift.references import References
from tsmend.errors import InputError
from tsmend.selection import Series
from tsmend.series.profile import ANGLE
from tsmend.series.rules import MAX_CODES, Rule, Rules, rule_for
from tsmend.tables.side import describe

if TYPE_CHECKING:
    from tsmend.model import Model


def rules_by_series(references: References, rules: Rules, model: Model | None) -> dict[Series, Rule]:
    """Each one's rule, with the no-data codes and the angles that the model found. `rules` win over the model's."""
    found = {}
    for series, (first, *_) in references.items():
        rule = rule_for((*model.rules, *rules) if model else rules, *series)
        if rule.kind in ("counter", "state", "pass"):
            raise InputError(f"{first.place}: {describe(*series)} has the kind {rule.kind}, which takes no offset")
        found[series] = _with_profile(rule, model, *series) if model and series[1] in model.channels else rule
    return found


def _with_profile(rule: Rule, model: Model, sensor: str, channel: str) -> Rule:
    profile = model.profiles[model.trained_sensors.get(sensor, -1), model.channels.index(channel)]
    low, high = rule.bounds
    learnt = [float(str(code)) for code in profile["scale"]["codes"] if np.isfinite(code)]
    codes = [code for code in learnt if not (np.isfinite(high - low) and low <= code <= high)]
    kind = "angle" if rule.kind in (None, "auto") and profile["kind"] == ANGLE else rule.kind
    return replace(rule, kind=kind, no_data=(*rule.no_data, *codes)[:MAX_CODES])
