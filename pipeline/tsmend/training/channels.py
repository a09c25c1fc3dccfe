"""What a history shows of each channel and each sensor: scales, ranges, precision, partners and daily shapes."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tsmend.options import Scaling
from tsmend.readings import DAY, WEEK
from tsmend.rules import Rule
from tsmend.training.history import Series
from tsmend.windows import layout
from tsmend.windows.grid import local_times
from tsmend.windows.kernels import Record, Records
from tsmend.windows.scaling import fit_scaling

Array = NDArray[np.float64]

_KINDS = {"level": layout.LEVEL, "angle": layout.ANGLE, "counter": layout.COUNTER}
_SHAPE_SPAN = 2 * WEEK
_SAMPLE = 200_000
_GATE_SHARE = 0.03  # of healthy points that the detector looks closer at
_COUNTER_SLOTS = 12  # a counter has no spread; its usual rise in this many slots stands in


def wrapped(changes: Array, kinds: NDArray[np.int64]) -> Array:
    """Changes of angles taken the short way round. A counter's reset is no change that anyone could know."""
    changes = np.where(kinds == layout.ANGLE, (changes + 180) % 360 - 180, changes)
    return np.where((kinds == layout.COUNTER) & (changes < 0), np.nan, changes)


def _mean(values: Array, otherwise: float = 0.0) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else otherwise


def describe_channels(
    series: Series, rules: Sequence[Rule], scaling: Scaling, facts: Records, traits: Records, timezone: str
) -> None:
    """Fills in the model's `facts` and `traits`."""
    facts["kind"] = [_KINDS[rule.kind] for rule in rules]
    facts["centre"], facts["scale"] = fit_scaling(series.values, scaling)
    changes = wrapped(series.changes(), facts["kind"]) / np.sqrt(np.maximum(series.steps, 1))[:, None]
    _describe_sensors(series, facts["kind"], changes, traits, timezone)
    for c, rule in enumerate(rules):
        values = series.values[np.isfinite(series.values[:, c]), c]
        _describe_scale(values, np.abs(changes[:, c]), traits["spread"][:, c], facts[c])
        _describe_precision(values[:: len(values) // _SAMPLE + 1], facts[c])
        _describe_range(values, rule, facts[c])
        _describe_habits(series.values[:, c], changes[:, c], series.steps == 1, facts[c])
    facts["far_shape"], facts["far_memory"], facts["far_width"] = 1, 0.5, 1.5
    _choose_partners(series, changes, traits, facts)


def _describe_sensors(series: Series, kinds: NDArray[np.int64], changes: Array, traits: Records, timezone: str) -> None:
    bins = ((local_times(series.times, timezone) % DAY) * layout.SHAPE_BINS + DAY // 2) // DAY % layout.SHAPE_BINS
    every = np.arange(layout.SHAPE_BINS)
    for sensor, rows in enumerate(series.sensors()):
        for c, kind in enumerate(kinds.tolist()):
            known = rows.start + np.flatnonzero(np.isfinite(series.values[rows, c]))
            if not len(known):
                continue
            values, trait = series.values[known, c], traits[sensor, c]
            if kind == layout.COUNTER:
                trait["centre"], trait["shape"] = values[-1], np.nan
                trait["spread"] = _COUNTER_SLOTS * _mean(changes[rows, c])
                continue
            centre = np.degrees(np.angle(np.exp(1j * np.radians(values)).mean())) if kind else values.mean()
            around = wrapped(values - centre, kinds[c])
            recent = series.times[known] > series.times[known[-1]] - _SHAPE_SPAN
            counts = np.bincount(bins[known[recent]], minlength=layout.SHAPE_BINS)
            means = np.bincount(bins[known[recent]], around[recent], layout.SHAPE_BINS)[counts > 0] / counts[counts > 0]
            trait["centre"], trait["spread"] = centre, around.std()
            trait["shape"] = np.interp(every, every[counts > 0], means, period=layout.SHAPE_BINS)


def _describe_scale(values: Array, steps: Array, spreads: Array, facts: Record) -> None:
    """A constant channel gets a spread that is tiny beside its value, so that its repairs are that value."""
    facts["least"], facts["most"] = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    moving = spreads[spreads > 1e-12 * abs(facts["centre"])]
    facts["spread"] = np.median(moving) if len(moving) else 1e-6 * abs(facts["centre"]) or 1e-6
    facts["step"] = max(_mean(steps), 1e-4 * facts["spread"])


def _describe_precision(values: Array, facts: Record) -> None:
    """The fewest decimals that spell nearly every value, and no more digits than its floats hold."""
    with np.errstate(over="ignore"):
        single = bool(np.all(values.astype(np.float32) == values))
    slack = np.abs(values) * (1.2e-7 if single else 4e-16)
    fits = (d for d in range(16) if np.mean(np.abs(np.round(values, d) - values) <= slack) >= 0.99)
    facts["decimals"] = next(fits, 300) if len(values) else 6
    facts["digits"] = 7 if single and len(values) else 15
    if facts["decimals"] == 0 and len(values) and np.any(values != np.round(values)):
        facts["decimals"] = 1


def _describe_range(values: Array, rule: Rule, facts: Record) -> None:
    low = rule.low if rule.low is not None else 0.0 if len(values) and facts["least"] >= 0 else -math.inf
    high = rule.high if rule.high is not None else math.inf
    if facts["decimals"] == 0 and np.ceil(low) <= np.floor(high):
        low, high = np.ceil(low), np.floor(high)
    facts["floor"], facts["ceiling"] = min(low, high), high
    if rule.kind == "angle":
        facts["floor"] = -180.0 if facts["least"] < 0 else 0.0
    extent = facts["most"] - facts["least"]
    bounded = rule.kind == "level" and extent > 0 and not _wanders(values)
    facts["wild_low"] = facts["least"] - extent if bounded else -math.inf
    facts["wild_high"] = facts["most"] + extent if bounded else math.inf


def _wanders(values: Array) -> bool:
    """A channel that never comes back, such as a filling tank, has not shown its range."""
    return bool(
        abs(values[-1] - values[0]) > 0.8 * np.ptp(values)
        and abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > 0.95
    )


def _describe_habits(column: Array, changes: Array, adjacent: NDArray[np.bool_], facts: Record) -> None:
    """How far a change, and how long a repeat, must go before the detector looks closer."""
    pace, steps = np.where(adjacent & np.isfinite(changes), changes, 0), np.abs(changes)
    surprises = [np.abs(changes - momentum * np.roll(pace, 1)) for momentum in (0, 1)]
    facts["momentum"] = momentum = int(_mean(surprises[1]) < _mean(surprises[0]))
    facts["jitter"] = max(_mean(surprises[momentum]), 0.01 * facts["step"])
    errors = np.convolve(np.abs(pace - momentum * np.roll(pace, 1)), np.ones(8))[: len(pace)]
    jumps = surprises[momentum][1:] / ((errors[:-1] + 2 * facts["jitter"]) / 10)
    jumps = jumps[np.isfinite(jumps)]
    facts["gate"] = max(np.quantile(jumps, 1 - _GATE_SHARE), 2.0) if len(jumps) else 8.0
    same = (steps == 0) & (column > facts["least"] + facts["step"])
    repeats = np.arange(len(same)) - np.maximum.accumulate(np.where(same, 0, np.arange(len(same))))
    facts["repeats"] = (
        max(np.quantile(repeats[np.isfinite(steps) & (repeats < layout.RECENT)], 0.99) + 1, 2)
        if len(jumps)
        else layout.RING
    )


def _choose_partners(series: Series, changes: Array, traits: Records, facts: Records) -> None:
    """The channels whose levels and changes go most closely with each channel's own."""
    sensor = np.repeat(np.arange(len(series.names)), np.diff(series.bounds))[:: len(changes) // _SAMPLE + 1]
    thin, count = slice(None, None, len(changes) // _SAMPLE + 1), len(facts)
    closeness = np.zeros((count, count))
    for columns in (series.values[thin] - traits["centre"][sensor], changes[thin]):
        with warnings.catch_warnings(action="ignore"):
            closeness += np.abs(np.nan_to_num(np.corrcoef(np.nan_to_num(np.tanh(columns / facts["spread"] / 3)).T)))
    np.fill_diagonal(closeness, -1)
    partners = min(count - 1, layout.MAX_PARTNERS)
    facts["partners"][:, :partners] = np.argsort(-closeness, axis=1, kind="stable")[:, :partners]


def suggest_kind(series: Series, channel: int) -> str | None:
    """What a channel that was declared as nothing looks like."""
    values, changes = series.values[:, channel], series.changes()[:, channel]
    moves = changes[np.isfinite(changes) & (changes != 0)]
    if len(moves) < 20:
        return None
    if np.mean(moves > 0) > 0.97:
        return "counter"
    low, high = np.nanmin(values), np.nanmax(values)
    spans_a_turn = 340 <= high - low <= 360 and (abs(low) < 15 or abs(low + 180) < 15)
    return (
        "angle"
        if spans_a_turn and np.sum(np.abs(moves) > 300) > max(2, np.sum(np.abs(np.abs(moves) - 240) < 30))
        else None
    )
