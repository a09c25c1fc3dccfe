"""From readings to a clean series and an untrained model that knows its channels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tsmend.errors import InputError
from tsmend.model.model import Model, Settings
from tsmend.model.networks import Sizes
from tsmend.options import TrainOptions
from tsmend.readings import Readings
from tsmend.rules import Rule, apply_rules
from tsmend.training.channels import describe_channels, suggest_kind
from tsmend.training.cleaning import find_dirt
from tsmend.training.history import Series, arrange, reports_on_change
from tsmend.training.kinship import segment_kinship
from tsmend.training.recipes import recipe_for
from tsmend.windows import layout
from tsmend.windows.grid import make_grid

FEWEST_ROWS = 24


class Prepared(NamedTuple):
    model: Model
    series: Series  # with the dirt set aside
    healthy: Series  # what the detector should leave unmarked
    findings: list[str]


def prepare(
    readings: Readings,
    channels: Sequence[str],
    options: TrainOptions,
    period: int,
    rules: Sequence[Rule],
    timezone: str,
    mapping: dict[str, Any],
) -> Prepared:
    series = arrange(apply_rules(readings, rules), period)
    longest = max(int(np.isfinite(series.values[rows]).sum(axis=0).max()) for rows in series.sensors())
    if longest < FEWEST_ROWS:
        raise InputError(
            f"too little history: a sensor needs {FEWEST_ROWS} trusted readings, and the most here is {longest}"
        )
    regular, findings = not reports_on_change(series), list[str]()
    if regular:
        findings.append(f"Expect {series.gap_share():.1%} of the output to be gap messages.")
    else:
        findings.append("These sensors report only on change, so their silences will not be filled.")
    clean, healthy = series.values.copy(), series.values.copy()
    for c, (name, rule) in enumerate(zip(channels, rules, strict=True)):
        if rule.kind == "level":
            findings += _clean(series, c, name, clean, healthy)
    partners = min(len(channels) - 1, layout.MAX_PARTNERS) * options.other_channels
    segments, recipe = (options.hours, options.days, options.weeks), recipe_for(options)
    grid = make_grid(period, segments, partners, timezone, regular)[0]
    sizes = Sizes(
        channels=len(channels),
        facts=int(grid["facts"]),
        terms=int(grid["terms"]),
        grus=recipe.grus,
        dense=recipe.dense,
        dropout=recipe.dropout,
        raw_values=options.raw_values,
    )
    settings = Settings(
        channels=tuple(channels),
        period=period,
        regular=regular,
        timezone=timezone,
        segments=segments,
        partners=partners,
        rules=tuple(rules),
        mapping=mapping,
        sizes=sizes,
        sensors=tuple(series.names),
    )
    model, series = Model.blank(settings), replace(series, values=clean)
    describe_channels(series, rules, recipe.scaling, model.facts, model.traits, timezone)
    model.facts["kinship"] = segment_kinship(series, model)
    return Prepared(model, series, replace(series, values=healthy), findings)


def _clean(series: Series, c: int, name: str, clean: np.ndarray, healthy: np.ndarray) -> list[str]:
    """Sets a channel's dirt aside, and says what there is to say of it."""
    count = int(np.isfinite(series.values[:, c]).sum())
    if not count:
        return [f"{name} has no trusted value in this history."]
    if kind := suggest_kind(series, c):
        return [f"{name} looks like {'an angle' if kind == 'angle' else 'a counter'}: if so, declare it with --{kind}."]
    dirt = find_dirt(series, c)
    clean[dirt.points, c] = healthy[dirt.coded | dirt.astray | (dirt.bursts & dirt.dirty), c] = np.nan
    findings = [f"{name}: {code:g} looks like a no-data code; declare it with --no-data." for code in dirt.codes]
    kinds = {"codes": dirt.coded, "far out of range": dirt.astray, "in spikes and short jumps": dirt.bursts}
    if dirt.points.any():
        counts = ", ".join(f"{points.sum():,} {kind}" for kind, points in kinds.items() if points.any())
        findings.append(f"{name}: set aside {dirt.points.sum() / count:.2%} of the points as likely faults ({counts}).")
    return findings
