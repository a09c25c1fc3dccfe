"""What a history shows of each series: its profile, its daily shape, and the channels that are its siblings."""

import math
import warnings

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import NEVER, Floats, Record, Records
from tsmend.options import Scaling
from tsmend.readings import DAY, WEEK
from tsmend.schema import SHAPE_BINS
from tsmend.series import kinds
from tsmend.series.calendar import local_times, zone_named
from tsmend.series.habits import borrow_habits, settle_kind
from tsmend.series.learning import learn_history
from tsmend.series.profile import BORROWED, PERIODIC, TRAINED, blank_profiles
from tsmend.series.scale import NO_REPEATS, USUAL_GATE, plausible_range
from tsmend.training.history import Panel, Rows
from tsmend.training.scaling import fit_scaling
from tsmend.windows.dynamics import MAX_SIBLINGS
from tsmend.windows.rings import RECENT

Array = NDArray[np.float64]

_SHAPE_SPAN = 2 * WEEK
_SAMPLE = 200_000
_RAREST = 0.001  # of the values at each end, which do not widen the range
_GATE_SHARE = 0.03  # of healthy points that the detector looks closer at


def learn_profiles(panel: Panel, declared: NDArray[np.uint8], spellings: NDArray[np.uint8], timezone: str) -> Records:
    """(groups, C) profiles, as the engine would have them at the history's end. The other arrays have that shape."""
    profiles, zone = blank_profiles(panel.members.shape, panel.periods()[0]), zone_named(timezone)
    profiles["habits"]["spelling"] = spellings
    for g, (rows, (mode, period)) in enumerate(zip(panel.groups(), panel.rhythms, strict=True)):
        rhythm = profiles["rhythm"][g]
        rhythm["mode"], rhythm["trained"] = mode, period * (mode == PERIODIC)
        rhythm["period"] = period or rhythm["period"]
        for c in np.flatnonzero(panel.members[g]):
            learn_history(zone, profiles[g, c], int(declared[g, c]), panel.times[rows], panel.values[rows, c].copy())
    profiles["seen"]["count"], profiles["habits"]["last"], profiles["resets"]["fell_from"] = 0, np.nan, np.nan
    profiles["stretch"]["value"], profiles["stretch"]["last"], profiles["stretch"]["repeats"] = np.nan, NEVER, 0
    return profiles


def _mean(values: Array) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else 0.0


def measure_scales(panel: Panel, profiles: Records, scaling: Scaling, timezone: str) -> Floats:
    """Sets each scale from all of its series' history, and returns the daily shapes."""
    bins = ((local_times(panel.times, timezone) % DAY) * SHAPE_BINS + DAY // 2) // DAY % SHAPE_BINS
    moves = slot_moves(panel, profiles)
    shapes: list[Array] = []
    for g, rows in enumerate(panel.groups()):
        for c in np.flatnonzero(np.isfinite(panel.values[rows]).any(axis=0)):
            profile, known = profiles[g, c], rows.start + np.flatnonzero(np.isfinite(panel.values[rows, c]))
            values = panel.values[known, c]
            _measure_size(values, moves[rows, c], profile)
            _measure_habits(panel.values[rows, c], moves[rows, c], panel.steps[rows] == 1, profile["scale"])
            measure_range(values, profile["kind"], scaling, profile["scale"])
            recent = panel.times[known] > panel.times[known[-1]] - _SHAPE_SPAN
            if not kinds.only_rises(profile["kind"]) and np.ptp(panel.times[known]) >= 0.9 * DAY:
                profile["shape"] = len(shapes)
                around = kinds.changes(profile["kind"], values[recent], profile["scale"]["mean"])
                shapes.append(_daily_shape(bins[known[recent]], around))
    return np.array(shapes, np.float32).reshape(-1, SHAPE_BINS)


def slot_moves(panel: Panel, profiles: Records) -> Array:
    """Each value's change from the one before, brought to one slot."""
    moves = kinds.moves(profiles["kind"][panel.group_of_rows()], panel.values, panel.previous())
    scaled: Array = moves / np.sqrt(np.maximum(panel.steps, 1))[:, None]
    return scaled


def _daily_shape(bins: Rows, around: Array) -> Array:
    counts, every = np.bincount(bins, minlength=SHAPE_BINS), np.arange(SHAPE_BINS)
    means = np.bincount(bins, around, SHAPE_BINS)[counts > 0] / counts[counts > 0]
    return np.interp(every, every[counts > 0], means, period=SHAPE_BINS)


def _measure_size(values: Array, moves: Array, profile: Record) -> None:
    """A constant series gets a unit that is tiny beside its value, so that its repairs are that value."""
    scale, kind = profile["scale"], profile["kind"]
    if kinds.only_rises(kind):
        scale["mean"], spread = values[-1], kinds.COUNTER_SLOTS * _mean(moves)
    else:
        scale["mean"] = kinds.mean_of(kind, values)
        around = kinds.changes(kind, values, scale["mean"])
        spread = float(fit_scaling(around[:, None], "zscore")[1][0]) * (np.ptp(around) > 0)
    scale["unit"] = spread if spread > 1e-12 * abs(scale["mean"]) else 1e-6 * abs(scale["mean"]) or 1e-6
    scale["step"], scale["source"] = max(_mean(np.abs(moves)), 1e-4 * scale["unit"]), TRAINED


def measure_range(values: Array, kind: int, scaling: Scaling, scale: Records) -> None:
    """`scale` may be that of several series, which then share the range of all their `values`."""
    (scale["centre"],), (scale["width"],) = fit_scaling(values[:, None], scaling)
    scale["least"], scale["most"] = values.min(), values.max()
    low, high = np.quantile(values, [_RAREST, 1 - _RAREST], method="nearest")
    bounded = kinds.has_level(kind) and high > low and not _wanders(values)
    scale["far_low"], scale["far_high"] = (
        plausible_range(low, high, values.mean()) if bounded else (-math.inf, math.inf)
    )


def _wanders(values: Array) -> bool:
    """A series that never comes back, such as a filling tank, has not shown its range."""
    return bool(
        abs(values[-1] - values[0]) > 0.8 * np.ptp(values)
        and abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > 0.95
    )


def _measure_habits(column: Array, moves: Array, adjacent: NDArray[np.bool_], scale: Record) -> None:
    """How far a change, and how long a repeat, must go before the detector looks closer."""
    pace, steps = np.where(adjacent & np.isfinite(moves), moves, 0), np.abs(moves)
    surprises = [np.abs(moves - momentum * np.roll(pace, 1)) for momentum in (0, 1)]
    scale["momentum"] = momentum = int(_mean(surprises[1]) < _mean(surprises[0]))
    scale["jitter"] = max(_mean(surprises[momentum]), 0.01 * scale["step"])
    errors = np.convolve(np.abs(pace - momentum * np.roll(pace, 1)), np.ones(8))[: len(pace)]
    jumps = surprises[momentum][1:] / ((errors[:-1] + 2 * scale["jitter"]) / 10)
    jumps = jumps[np.isfinite(jumps)]
    same = (steps == 0) & (column > np.nanmin(column) + scale["step"])
    repeats = np.arange(len(same)) - np.maximum.accumulate(np.where(same, 0, np.arange(len(same))))
    repeats = repeats[np.isfinite(steps) & (repeats < RECENT)]
    scale["gate"] = max(np.quantile(jumps, 1 - _GATE_SHARE), 2.0) if len(jumps) else USUAL_GATE
    scale["repeats"] = max(np.quantile(repeats, 0.99) + 1, 2) if len(repeats) else NO_REPEATS


def borrowed_profile(members: Records) -> Records:
    """Where a new series of a channel starts from, as a one-element array. `members` are its usual series."""
    profile = blank_profiles(1, members["rhythm"]["period"][0])
    profile["kind"], profile["scale"] = members["kind"][0], members["scale"][0]
    for name in ("mode", "trained"):
        profile["rhythm"][name] = members["rhythm"][name][0]
    profile["rhythm"]["misses"] = np.where(
        (members["rhythm"]["misses"] == members["rhythm"]["misses"][0]).all(axis=0), members["rhythm"]["misses"][0], 0
    )
    scale = profile["scale"]
    for name in ("unit", "step", "jitter", "gate", "repeats", "momentum"):
        scale[name] = np.median(members["scale"][name])
    scale["mean"], scale["source"], scale["surges"] = np.nan, BORROWED, np.median(members["scale"]["surges"], axis=0)
    scale["far_low"], scale["far_high"] = members["scale"]["far_low"].min(), members["scale"]["far_high"].max()
    for end, pick in (("low", np.argmin), ("high", np.argmax)):
        profile[end] = members[end][pick(members[end]["edge"])]
    settle_kind(profile)
    borrow_habits(profile, np.ones(1, np.bool_))
    return profile


def choose_siblings(panel: Panel, profiles: Records) -> NDArray[np.int32]:
    """For each channel, the others whose levels and changes go most closely with its own."""
    thin, count = slice(None, None, len(panel.times) // _SAMPLE + 1), panel.values.shape[1]
    scale = profiles["scale"][["mean", "unit"]][panel.group_of_rows()[thin]]
    closeness, siblings = np.zeros((count, count)), np.zeros((count, MAX_SIBLINGS), np.int32)
    for columns in (panel.values[thin] - scale["mean"], slot_moves(panel, profiles)[thin]):
        with warnings.catch_warnings(action="ignore"):
            closeness += np.abs(np.nan_to_num(np.corrcoef(np.nan_to_num(np.tanh(columns / scale["unit"] / 3)).T)))
    np.fill_diagonal(closeness, -1)
    chosen = min(count - 1, MAX_SIBLINGS)
    siblings[:, :chosen] = np.argsort(-closeness, axis=1, kind="stable")[:, :chosen]
    return siblings
