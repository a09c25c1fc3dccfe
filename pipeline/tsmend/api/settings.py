"""Keyword settings, named as the flags are, sorted into the mapping and the options."""

from collections.abc import Collection
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from tsmend.durations import Duration, parse_duration
from tsmend.errors import SettingError
from tsmend.options import RepairOptions
from tsmend.series.rules import GivenRules, Rule, Rules, rules_of
from tsmend.tables.mapping import Mapping

REPAIR_SETTINGS = ("detect", "max_gap", "max_outage", "peers", "device")


def split(settings: dict[str, Any], own: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of `own`, and those of the mapping."""
    known = [*own, *Mapping.__struct_fields__]
    for name in settings.keys() - known:
        hint = "".join(f"; did you mean {close}?" for close in get_close_matches(name, known, 1))
        raise SettingError(f"there is no setting {name!r}{hint}")
    given = {name: value for name, value in settings.items() if value is not None}
    return {name: given.pop(name) for name in own if name in given}, given


def declared_rules(rules: GivenRules, period: Duration | None) -> Rules:
    """A period is the short form of a rule for every series."""
    seconds = period.total_seconds() if isinstance(period, timedelta) else period
    return (*([] if seconds is None else [Rule(period=seconds)]), *rules_of(rules))


def repair_options(settings: dict[str, Any], revise: bool) -> RepairOptions:
    if "max_outage" in settings:
        settings = settings | {"max_outage": parse_duration(settings["max_outage"], "max_outage")}
    return RepairOptions(**settings, revise=revise)
