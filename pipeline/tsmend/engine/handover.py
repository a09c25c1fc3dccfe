"""A state passes to another model, or into a snapshot and back. Series are matched by the names of their channels."""

import json
from collections.abc import Sequence

import msgspec
import numpy as np

from tsmend.engine import snapshot_v1
from tsmend.engine.catalog import Catalog, Key
from tsmend.engine.clock import SENSOR
from tsmend.engine.state import State
from tsmend.errors import ModelError
from tsmend.formats.records import Arrays, flatten, unflatten
from tsmend.repairers.passes import Carries
from tsmend.series.profile import NO_PEERING, NO_SHAPE, OWN, PERIODIC, TRAINED
from tsmend.windows.long_ring import fit_rings
from tsmend.windows.rings import SERIES

VERSION = 2
_UNTRAINED = "untrained"
_MIGRATIONS = {1: snapshot_v1.migrate}  # each gives the next version


def export(state: State) -> tuple[Arrays, dict[str, str]]:
    """The arrays, and the text that goes with them. The largest are views: the state must wait while they are read."""
    catalog, sensors, series = state.catalog, len(state.keys), state.series_rows
    arrays = flatten("series", state.series[:series]) | flatten("sensors", state.sensor_records[:sensors])
    arrays |= flatten("clock", state.clock) | {"table": state.table[:sensors]}
    arrays |= {"long": state.long[:series], "carry": state.carry.values[:series]}
    arrays["names"] = np.frombuffer(msgspec.json.encode(state.keys), np.uint8)
    channels, ids = json.dumps(catalog.model.channels), dict.fromkeys(("model_id", "weights_id"), catalog.model_id)
    found = {} if catalog.model.is_trained else {_UNTRAINED: "true"}
    return arrays, {"state_version": str(VERSION), "channels": channels, **ids, **found}


def restore(state: State, arrays: Arrays, meta: dict[str, str]) -> None:
    """Takes what `export` gave, in this or an earlier release, into an empty state."""
    if meta.get("state_version", "") not in map(str, (*_MIGRATIONS, VERSION)):
        raise ModelError(f"the state has format {meta.get('state_version')}; this tsmend reads up to {VERSION}")
    try:
        for number in range(int(meta["state_version"]), VERSION):
            arrays, meta = _MIGRATIONS[number](arrays, meta)
        arrays, channels = dict(arrays), json.loads(meta["channels"])
        state.keys = msgspec.json.decode(arrays["names"].tobytes(), type=list[Key | None])
        state.long, carry = (np.require(arrays[name], np.float32, ["C", "W", "O"]) for name in ("long", "carry"))
        state.table, state.series_rows = np.array(arrays["table"], np.int32), len(state.long)
        state.series, state.sensor_records = np.zeros(len(state.long), SERIES), np.zeros(len(state.keys), SENSOR)
        for name, records in (("series", state.series), ("sensors", state.sensor_records), ("clock", state.clock)):
            unflatten(name, arrays, records)
        fits = state.table.shape == (len(state.keys), len(channels)) and state.table.max(initial=-1) < len(state.series)
        if not (fits and state.long.ndim == carry.ndim == 2 and len(carry) == len(state.series)):
            raise ValueError("its parts do not fit each other")
    except (KeyError, TypeError, ValueError, msgspec.MsgspecError) as error:
        raise ModelError(f"the state is damaged: {error}") from None
    state.rows = {key: row for row, key in enumerate(state.keys) if key is not None}
    state.free_sensors = [row for row, key in enumerate(state.keys) if key is None]
    state.free_series = np.setdiff1d(np.arange(len(state.series)), state.table).tolist()
    state.owners, state.carry = np.zeros(len(state.series), np.int64), Carries(carry)
    if _UNTRAINED not in meta:
        check_channels(channels, state.catalog.model.channels)
    _take_over(state, state.catalog, channels, meta["model_id"], meta["weights_id"])


def hand_over(state: State, catalog: Catalog) -> None:
    """Lets another model, or other rules, take over."""
    old = state.catalog
    if old.model.is_trained:
        check_channels(old.model.channels, catalog.model.channels)
    _take_over(state, catalog, old.model.channels, old.model_id, old.model_id)


def check_channels(old: Sequence[str], new: Sequence[str]) -> None:
    """A model may take over with the channels in another order, and with more of them.

    After the base model it may have fewer too, since nobody chose those.
    """
    if lost := [name for name in old if name not in new]:
        raise ModelError(f"the new model lacks the channel {lost[0]!r}")


def _take_over(state: State, catalog: Catalog, channels: Sequence[str], model_id: str, weights_id: str) -> None:
    """`model_id` names the model that the profiles came from, and `weights_id` the one that made the carries."""
    model = catalog.model
    state.catalog = catalog
    _rearrange(state, channels)
    sensors, columns = np.nonzero(state.table[: len(state.keys)] >= 0)
    rows = state.table[sensors, columns].astype(np.int64)
    if model_id != catalog.model_id:
        _renew_profiles(state, rows, catalog.profiles(state.keys_of(sensors), columns), learnt=bool(model_id))
        state.series["run"]["errors"] = state.series["run"]["misses"] = 0  # they were against the old model's guesses
        state.series["calibration"] = state.series["dynamics"]["siblings"] = 0
        old, state.long = state.long, np.zeros((len(state.long), model.cells), np.float32)
        fit_rings(catalog.schema.layout, state.series, old, state.long)
    if weights_id not in (catalog.model_id, model.settings.former_id):  # it starts each open run again from the rings
        state.carry = Carries(np.zeros((len(state.series), model.networks.generator.carry), np.float32))
        state.series["primed"] = False
    state.link(np.unique(sensors), rows)


def _rearrange(state: State, channels: Sequence[str]) -> None:
    """Puts each series in its channel's new column. One whose channel the model now has joins its sensor."""
    column = {name: c for c, name in enumerate(state.catalog.model.channels)}
    old, state.table = state.table, np.full((len(state.table), len(column)), -1, np.int32)
    kept = [c for c, name in enumerate(channels) if name in column]
    state.table[:, [column[channels[c]] for c in kept]] = old[:, kept]
    alone = {key: row for key, row in state.rows.items() if isinstance(key, tuple)}
    lost = np.delete(np.delete(old[: len(state.keys)], kept, axis=1), list(alone.values()), axis=0)
    if (lost >= 0).any():
        state.forget_series(lost[lost >= 0])
    for key, row in alone.items():
        state.table[row] = -1
        if key[1] not in column:
            state.table[row, 0] = old[row, 0]
            continue
        if key[0] not in state.rows:
            state.add_sensors([key[0]])
        state.table[state.rows[key[0]], column[key[1]]] = old[row, 0]
        state.forget_sensors(np.array([row]))


def _renew_profiles(state: State, rows: np.ndarray, fresh: np.ndarray, learnt: bool) -> None:
    """A series that the new model was trained on takes its profile from there, and any other keeps what it has learnt.

    All keep the rhythm that they have now.
    """
    profiles = state.series["profile"]
    old, known = profiles[rows], fresh["scale"]["source"] == TRAINED
    rhythm, periodic = old["rhythm"], fresh["rhythm"]["mode"] == PERIODIC
    rhythm["trained"], rhythm["misses"][known] = fresh["rhythm"]["trained"], fresh["rhythm"]["misses"][known]
    if not learnt:
        rhythm["mode"], rhythm["sure"] = fresh["rhythm"]["mode"], periodic
    old["adapter"], old["shape"], old["peering"] = fresh["adapter"], NO_SHAPE, NO_PEERING
    old["scale"]["source"][(old["scale"]["source"] == TRAINED) & ~known] = OWN
    fresh["rhythm"], fresh["habits"]["last"] = rhythm, old["habits"]["last"]
    fresh["habits"]["spelling"] = np.maximum(fresh["habits"]["spelling"], old["habits"]["spelling"])
    kept = ~known & learnt
    fresh[kept] = old[kept]
    profiles[rows] = fresh
