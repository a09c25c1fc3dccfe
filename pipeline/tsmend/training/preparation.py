"""From readings to a clean panel and an untrained model that knows its series."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.errors import InputError
from tsmend.kernels import Floats, Record, Records
from tsmend.model import Model, Settings
from tsmend.options import TrainOptions
from tsmend.peers.table import matrices_of
from tsmend.readings import Readings
from tsmend.repairers.networks import Sizes
from tsmend.series.kinds import only_rises
from tsmend.series.profile import ANALOG, KINDS, LEARNT_CODES, TRAINED
from tsmend.series.rules import Rules, apply_rules, rule_for
from tsmend.training.cleaning import find_dirt
from tsmend.training.families import assign_adapters, usual_series
from tsmend.training.findings import describe_peers, describe_series, sort_text
from tsmend.training.history import Panel, arrange, by_sensor
from tsmend.training.lag_weights import fit_lag_weights
from tsmend.training.peers import PeerFit
from tsmend.training.profiles import borrowed_profile, choose_siblings, learn_profiles, measure_range, measure_scales
from tsmend.training.recipes import recipe_for
from tsmend.windows.dynamics import MAX_SIBLINGS
from tsmend.windows.rings import REACH

FEWEST_ROWS = 24


class Prepared(NamedTuple):
    model: Model
    panel: Panel  # with the dirt set aside
    healthy: Panel  # what the detector should leave unmarked
    families: list[str]  # a name for each adapter but the last
    mixed: NDArray[np.bool_]  # for each adapter, whether it is of a channel of mixed tags
    peers: PeerFit
    findings: list[str]


class _Cleaned(NamedTuple):
    clean: Panel
    healthy: Panel
    codes: NDArray[np.float32]  # (groups, C, LEARNT_CODES)
    surges: NDArray[np.int8]  # (groups, C, 2)
    findings: list[str]


def prepare(
    readings: Readings,
    channels: Sequence[str],
    options: TrainOptions,
    rules: Rules,
    timezone: str,
    mapping: dict[str, Any],
    healthy: bool = False,
) -> Prepared:
    """`healthy` says that the readings are known to have no faults."""
    panel, recipe = arrange(apply_rules(readings, rules, channels), channels, rules), recipe_for(options)
    longest = int(panel.trusted_points().max())
    if longest < FEWEST_ROWS:
        raise InputError(
            f"too little history: a sensor needs {FEWEST_ROWS} trusted readings, and the most here is {longest}"
        )
    known = _declared_kinds(panel, channels, rules), _spellings(readings, panel), timezone
    rough = learn_profiles(panel, *known)
    usual = usual_series(panel, rough)
    cleaned = (
        _Cleaned(panel, panel, rough["scale"]["codes"], rough["scale"]["surges"], [])
        if healthy
        else _clean(panel, rough, usual, channels)
    )
    panel, profiles = cleaned.clean, learn_profiles(cleaned.clean, *known)
    usual &= profiles["kind"] == rough["kind"]
    shapes = measure_scales(panel, profiles, recipe.scaling, timezone)
    profiles["scale"]["codes"], usual = cleaned.codes, usual & (profiles["scale"]["source"] == TRAINED)
    profiles["scale"]["surges"] = cleaned.surges
    peers = PeerFit(panel, profiles)
    peers.choose(options.other_channels)
    profiles["peering"][peers.groups, peers.table["column"]] = np.arange(len(peers.table))
    precisions, unexplained = peers.fit_all(), np.ones(usual.shape)
    unexplained[peers.groups, peers.table["column"]] = [_unexplained(precisions, row) for row in peers.table]
    others = assign_adapters(panel, profiles, usual, unexplained)
    sizes = Sizes(
        adapters=len(channels) + len(others) + 1,
        siblings=min(len(channels) - 1, MAX_SIBLINGS) * options.other_channels,
        grus=recipe.grus,
        dense=recipe.dense,
        dropout=recipe.dropout,
        raw_values=options.raw_values,
    )
    settings = Settings(
        channels=tuple(channels),
        sensors=tuple(dict.fromkeys(panel.names)),
        periods=panel.periods(),
        timezone=timezone,
        segments=(options.hours, options.days, options.weeks),
        rules=rules,
        mapping=mapping,
        sizes=sizes,
        peered=len(peers.table),
    )
    model = Model.blank(settings)
    model.shapes, model.siblings = shapes, choose_siblings(panel, profiles)
    peers.table["sensor"] = [model.trained_sensors[panel.names[group]] for group in peers.groups.tolist()]
    model.peers, model.precisions, model.adapters["reach"] = peers.table, precisions, REACH
    _store_profiles(model, panel, profiles, usual, options)
    model.adapters["far_shape"], model.adapters["far_memory"], model.adapters["far_width"] = 1, 0.5, 1.5
    counters = profiles["adapter"][only_rises(profiles["kind"]) & (usual | (profiles["adapter"] >= len(channels)))]
    model.adapters["counts"][counters] = 1
    model.adapters["lag_weights"] = fit_lag_weights(panel, profiles, model)
    families = [*channels, *(f"{channels[c]} like {panel.names[g]} ({sort_text(profiles[g, c])})" for g, c in others)]
    findings = [*describe_series(panel, profiles, channels), *describe_peers(model.peers, model.peer_period > 0)]
    findings += cleaned.findings
    is_mixed = ~usual.any(axis=0)
    mixed = np.r_[is_mixed, is_mixed[[c for _, c in others]], False]
    return Prepared(model, panel, cleaned.healthy, families, mixed, peers, findings)


def _unexplained(precisions: Floats, peering: Record) -> float:
    own = matrices_of(precisions, int(peering["start"]), int(peering["count"]))
    return float(1 / (own.changes[0] * own.variances[1])) if peering["count"] else 1.0


def _declared_kinds(panel: Panel, channels: Sequence[str], rules: Rules) -> NDArray[np.uint8]:
    kinds = np.full(panel.members.shape, KINDS.index("auto"), np.uint8)
    for g, c in np.argwhere(panel.members & any(rule.kind for rule in rules)).tolist():
        kinds[g, c] = KINDS.index(rule_for(rules, panel.names[g], channels[c]).kind or "auto")
    return kinds


def _spellings(readings: Readings, panel: Panel) -> NDArray[np.uint8]:
    if readings.spellings is None:
        return np.zeros(panel.members.shape, np.uint8)
    names, order, sensor = by_sensor(readings)
    spelt = np.maximum.reduceat(readings.spellings[order], np.flatnonzero(np.diff(sensor, prepend=-1)))
    number = {name: row for row, name in enumerate(names)}
    return spelt[[number[name] for name in panel.names]]


def _alike_groups(profiles: Records, usual: NDArray[np.bool_], present: NDArray[np.bool_]) -> Iterator[NDArray[Any]]:
    """One channel's analog series: its usual ones together, and each other by itself."""
    analog = present & (profiles["kind"] == ANALOG)
    if (analog & usual).any():
        yield np.flatnonzero(analog & usual)
    yield from np.flatnonzero(analog & ~usual)[:, None]


def _clean(panel: Panel, profiles: Records, usual: NDArray[np.bool_], channels: Sequence[str]) -> _Cleaned:
    """Sets the dirt aside, and says what there is to say of it."""
    clean, healthy, findings = panel.values.copy(), panel.values.copy(), []
    codes = np.full((*usual.shape, LEARNT_CODES), np.nan, np.float32)
    present, surges = panel.trusted_points() > 0, np.zeros((*usual.shape, 2), np.int8)
    for c, name in enumerate(channels):
        counts, plain, doubtful = Counter[str](), set[float](), set[float]()
        for groups in _alike_groups(profiles[:, c], usual[:, c], present[:, c]):
            rows, dirt = panel.rows_of(groups), find_dirt(panel.only(groups), c)
            surges[groups, c] = dirt.surges
            clean[rows[dirt.points], c] = healthy[rows[dirt.points & (dirt.dirty | ~dirt.bursts)], c] = np.nan
            sure = dirt.plain_codes[:LEARNT_CODES]
            codes[groups, c, : len(sure)], plain, doubtful = sure, plain | {*sure}, doubtful | {*dirt.codes} - {*sure}
            found = {
                "codes": dirt.coded,
                "flat": dirt.flat,
                "far out of range": dirt.astray,
                "in spikes and short jumps": dirt.bursts,
            }
            counts.update({kind: int(points.sum()) for kind, points in found.items()})
        findings += [f"{name}: {code:g} is a no-data code, and will be repaired." for code in sorted(plain)]
        findings += [
            f"{name}: {code:g} may be a no-data code; if so, declare it with --no-data."
            for code in sorted(doubtful)[:5]
        ]
        if counts.total():
            share = counts.total() / np.isfinite(panel.values[:, c]).sum()
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
            findings.append(f"{name}: set aside {share:.2%} of the points as likely faults ({kinds}).")
    return _Cleaned(replace(panel, values=clean), replace(panel, values=healthy), codes, surges, findings)


def _store_profiles(
    model: Model, panel: Panel, profiles: Records, usual: NDArray[np.bool_], options: TrainOptions
) -> None:
    """A series that the history lacks starts from its channel's usual ones, if there are any."""
    sensors = np.array([model.trained_sensors[name] for name in panel.names])
    for c in range(len(model.channels)):
        if len(groups := np.flatnonzero(usual[:, c])):
            values, scale = panel.values[panel.rows_of(groups), c], profiles["scale"][groups, c]
            measure_range(
                values[np.isfinite(values)], profiles["kind"][groups[0], c], recipe_for(options).scaling, scale
            )
            for name, wider in (("far_low", np.minimum), ("far_high", np.maximum)):
                scale[name] = wider(scale[name], profiles["scale"][name][groups, c])
            profiles["scale"][groups, c] = scale
            model.profiles[:, c] = borrowed_profile(profiles[groups, c])
        model.profiles["adapter"][:, c] = c
        trained = np.flatnonzero(profiles["scale"]["source"][:, c] == TRAINED)
        model.profiles[sensors[trained], c] = profiles[trained, c]
