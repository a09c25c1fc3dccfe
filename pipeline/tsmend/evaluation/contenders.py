"""The methods that an evaluation compares. Each gives a value (n, C) for every point of a trial, or NaN."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.engine.engine import Engine
from tsmend.evaluation.trials import Trial
from tsmend.options import TrainOptions
from tsmend.readings import DAY, Readings
from tsmend.repairers.classical import Interpolator, Values, neighbours
from tsmend.repairs import Points
from tsmend.series.kinds import is_held, moves

_BATCH = 50_000
_SEASONAL_DAYS = 7
_IMR_SEEDS = 2  # with fewer labels in a row, IMR fits φ = 0 and does nothing


class Contender(NamedTuple):
    name: str
    looks_ahead: bool
    about: str


DIRTY = Contender("dirty", False, "The faulty values as they came. Missing points are not scored.")
HOLD = Contender("hold", False, "The last trusted value.")
SEASONAL = Contender("seasonal", False, "The last trusted value, moved as the mean of the past seven days moved.")
LINEAR = Contender("linear", True, "The straight line between the trusted values on both sides.")
IMR = Contender("IMR", True, "First order, clipped. It sees no truth: each run's first two labels are the held value.")
JOINT = Contender("joint Kalman", False, "A Kalman filter over all sensors, on the readings that have arrived.")
JOINT_SMOOTHER = Contender("joint smoother", True, "The same filter, smoothed with all later readings.")
LIVE = Contender("model, live", False, "What the output topic carries.")
FINAL = Contender("model, final", True, "What the revised topic carries once a run has ended.")
IN_FILE = Contender("model, in a file", True, "What tsmend repair writes. It uses both ends of a run of any length.")
MODES = {"live": LIVE, "final": FINAL, "file": IN_FILE}
RIVALS = (HOLD, SEASONAL, JOINT, LINEAR, IMR, JOINT_SMOOTHER)
"""The methods that the verdict measures the model against."""


def paper_baselines(options: TrainOptions) -> dict[Contender, TrainOptions]:
    """The paper's trained methods, and a control that shows what its critic adds. All are scored live."""
    budget = {name: getattr(options, name) for name in ("steps", "max_minutes", "seed", "device", "days", "weeks")}
    paper = TrainOptions(recipe="paper", hours=options.hours, **budget)
    variants = {
        ("GRU", "No critic, no WMSE, no faulty values."): replace(paper, critic="none", wmse=False, raw_values=False),
        ("GAN", "A plain GAN's discriminator, no WMSE."): replace(paper, critic="gan", wmse=False),
        ("IMR-WGAN, no AT or WMSE", "The Wasserstein critic alone."): replace(paper, at_reward=False, wmse=False),
        ("IMR-WGAN, no critic", "WMSE alone. The paper has no such control."): replace(paper, critic="none"),
        ("IMR-WGAN", "The paper's method in full."): paper,
    }
    return {Contender(name, False, about): variant for (name, about), variant in variants.items()}


def without_model(trial: Trial) -> dict[Contender, Values]:
    """Every method holds a state."""
    raw = np.where(np.isfinite(trial.readings.values), trial.readings.values, np.nan)
    found = {contender: raw.copy() for contender in (DIRTY, HOLD, SEASONAL, LINEAR, IMR)}
    all_trusted, all_faulty = trial.trusted, trial.faulty
    for timeline in trial.timelines:
        series, cells = timeline.interpolator(trial.readings.times[timeline.rows]), timeline.cells
        trusted, faulty = all_trusted[cells], all_faulty[cells]
        estimates = dict.fromkeys((HOLD, SEASONAL, LINEAR, IMR), series.hold(trusted).value)
        if not is_held(series.kind):
            estimates[LINEAR] = series.line(trusted).value
            estimates[IMR] = _seeded_imr(series, trusted, raw[cells])
        if not (is_held(series.kind) or timeline.is_crowded):
            estimates[SEASONAL] = _seasonal(series, trusted, max(DAY / timeline.period, 1.0))
        for contender, values in estimates.items():
            found[contender][cells] = np.where(faulty, series.bounded(values, trusted), raw[cells])
    return found


def _seasonal(series: Interpolator, trusted: Values, day: float) -> Values:
    """Each past day votes with its own change over the same slots. With no such day, this holds."""
    before, _ = neighbours(trusted)
    moved, days = np.zeros((2, len(trusted)))
    for back in range(1, _SEASONAL_DAYS + 1):
        past = series.earlier(trusted, back * day)
        change = moves(series.kind, past, past[before])
        moved, days = moved + np.nan_to_num(change), days + ~np.isnan(change)
    return trusted[before] + moved / np.maximum(days, 1)


def _seeded_imr(series: Interpolator, trusted: Values, raw: Values) -> Values:
    """A spike's error lasts one point and would drag φ towards 0, so runs that are all labels stay out of the fit."""
    before, after = neighbours(trusted)
    held, age = trusted[before], np.arange(len(before)) - before
    short = (after - before - 1 <= _IMR_SEEDS) & ~np.isnan(trusted[after])
    usable = np.where(short | np.isnan(raw) | series.rule.broken_by(raw), held, raw)
    return series.imr(usable, np.where(age <= _IMR_SEEDS, held, np.nan), order=1, threshold=None, clip=True)


class ModelValues(NamedTuple):
    live: Values
    low: Values
    high: Values
    final: Values


class Estimates(NamedTuple):
    value: Values
    low: Values
    high: Values


class Repaired(NamedTuple):
    live: Estimates
    final: Estimates
    in_file: Estimates
    suspects: NDArray[np.bool_]

    @property
    def values(self) -> ModelValues:
        return ModelValues(*self.live, self.final.value)


def with_model(engine: Engine, readings: Readings, twice: bool = False) -> Repaired:
    """`twice` scans again as for a file, if the engine was made for it. Otherwise `in_file` is `final`."""
    state, live = engine.new_state(), np.stack([readings.values] * len(Estimates._fields))
    revisions, suspects = [], []
    for start, batch in _batches(readings):
        (result,) = engine.step([(state, batch)])
        points = result.repairs
        live[:, start + points.reading, points.channel] = points.value, points.low, points.high
        revisions.append(result.revisions)
        suspects.append(result.suspects)
    in_file = final = _upsert(live, readings, revisions)
    if twice and (again := engine.retrace(state)) is not None:
        earlier = [engine.revisit(again, batch).revisions for _, batch in _batches(readings)]
        in_file = _upsert(live, readings, [*earlier, *revisions])
    return Repaired(Estimates(*live), Estimates(*final), Estimates(*in_file), np.concatenate(suspects))


def _batches(readings: Readings) -> Iterator[tuple[int, Readings]]:
    return ((start, readings.take(slice(start, start + _BATCH))) for start in range(0, len(readings), _BATCH))


def _upsert(live: Values, readings: Readings, revisions: list[Points]) -> Values:
    def keys(sensors: Sequence[str], times: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame({"sensor": pl.Series(sensors, dtype=pl.String), "time": times})

    revised = pl.concat(
        keys(p.sensor, p.time).with_columns(channel=p.channel, value=p.value, low=p.low, high=p.high) for p in revisions
    )
    rows = keys(readings.sensors, readings.times).with_row_index("row")
    found = revised.unique(["sensor", "time", "channel"], keep="last").join(rows, on=["sensor", "time"])
    final = live.copy()
    final[:, found["row"].to_numpy(), found["channel"].to_numpy()] = found.select(Estimates._fields).to_numpy().T
    return final
