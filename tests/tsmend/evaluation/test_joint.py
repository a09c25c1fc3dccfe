import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.support.tags import merged, tag
from tsmend.evaluation import joint
from tsmend.evaluation.contenders import HOLD, JOINT, JOINT_SMOOTHER, LINEAR, without_model
from tsmend.evaluation.joint import Joint
from tsmend.evaluation.kalman import LAGS, Autoregression
from tsmend.evaluation.timeline import find_timelines
from tsmend.evaluation.trials import Holdout, injected_trial, reference_trial, spreads_of
from tsmend.tables.history import read_history
from tsmend.training.history import arrange


def conditional_mean(model, values, given):
    """By brute force, from the covariance of all the points."""
    slots, count = values.shape
    misses = np.eye(values.size)
    for lag, weights in enumerate(np.split(model.weights, LAGS, axis=1)):
        misses -= np.kron(np.eye(slots, k=lag - LAGS), weights)
    spread = np.linalg.inv(misses)
    covariance, given = spread @ np.kron(np.eye(slots), model.noise) @ spread.T, given.ravel()
    mean = covariance[:, given] @ np.linalg.solve(covariance[given][:, given], values.ravel()[given])
    return mean.reshape(slots, count)


def test_the_filter_and_the_smoother_are_exact():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(340, 3)).cumsum(axis=0) @ rng.normal(size=(3, 3)) / 10
    model, values = Autoregression.fit(walks[:300]), np.where(rng.random((40, 3)) < 0.4, np.nan, walks[300:])
    values[10:16], values[25:31] = np.nan, walks[325:331]
    arrival, known = 3 * np.arange(40)[:, None] + rng.integers(0, 3, (40, 3)), np.isfinite(values)
    live, final = model.estimate(values, arrival)
    np.testing.assert_allclose(final, conditional_mean(model, values, known), atol=1e-4)
    for point in map(tuple, np.argwhere(~known)):
        expected = conditional_mean(model, values, known & (arrival <= arrival[point]))[point]
        assert live[point] == pytest.approx(expected, abs=1e-6)


def plant():
    """Twins every minute with uneven clocks, twins every two, a series that never moves, and a counter."""
    rng, parts = np.random.default_rng(1), []
    for period, slots in ((60, 6000), (120, 3000)):
        walk = rng.normal(size=slots).cumsum()
        for twin in range(2):
            seconds = (np.arange(slots) + 0.5 + rng.uniform(-0.1, 0.1, slots)) * period
            parts.append(tag(10**twin * (walk + rng.normal(0, 0.1, slots)), seconds, sensor=f"{period}-{twin}"))
    return merged(
        *parts, tag(np.full(3000, 4.2), 120, sensor="still"), tag(rng.random(3000).cumsum(), 120, sensor="sum")
    )


def contest(readings):
    series, cut = find_timelines(readings, "abc", ()), len(readings) * 4 // 5
    test = Holdout(arrange(readings, "abc"), series, readings.times[cut], spreads_of(readings, series))
    return Joint.fit(readings.take(slice(cut)), series), injected_trial(test, 0.2, seed=0)


def test_each_period_has_its_filter_and_other_series_fall_back():
    filters, trial = contest(plant())
    values = without_model(trial)
    values |= filters.values(trial, values)
    assert "runs in 2 parts" in filters.notes[0]
    for series in trial.timelines:
        errors = {each: np.abs(trial.errors(values[each])[series.cells]).sum() for each in values}
        if series.sensor in ("still", "sum"):
            assert (errors[JOINT], errors[JOINT_SMOOTHER]) == pytest.approx((errors[HOLD], errors[LINEAR]), abs=1e-6)
        else:
            assert errors[JOINT_SMOOTHER] < errors[JOINT] < 0.6 * errors[HOLD]


def test_the_live_filter_does_not_look_ahead():
    filters, trial = contest(plant())
    whole = filters.values(trial, without_model(trial))
    for cut in np.flatnonzero(trial.faulty[:, 0])[[50, 100, 150]] + 1:
        values = trial.readings.values.copy()
        values[cut:] += 100
        other = replace(trial, readings=replace(trial.readings, values=values))
        found = filters.values(other, without_model(other))
        np.testing.assert_allclose(found[JOINT][:cut], whole[JOINT][:cut])
        assert not np.allclose(found[JOINT_SMOOTHER][:cut, 0], whole[JOINT_SMOOTHER][:cut, 0])


def test_a_crowd_is_cut_into_parts_and_too_much_work_is_declined(monkeypatch):
    walks = np.random.default_rng(0).normal(size=(100, 100)).cumsum(axis=1)
    crowd = merged(*(tag(walk, 60, sensor=f"s{number}") for number, walk in enumerate(walks)))
    series, past = find_timelines(crowd, "abc", ()), crowd.take(slice(8000))
    assert [len(one.series) for one in Joint.fit(past, series).filters] == [50, 50]
    monkeypatch.setattr(joint, "MAX_WORK", 100)
    declined = Joint.fit(past, series)
    assert not declined.filters
    assert "skipped: 40 steps over 100 series would take too long" in declined.notes[0]


@pytest.mark.parametrize("case", ["air", "traffic"])
def test_it_matches_an_independent_filter_on_real_data(shared, case):
    history = read_history(shared / "cases" / case / "history.parquet")
    channels = history.mapping.channels
    series = find_timelines(history.readings, channels, ())
    filters, spreads = Joint.fit(history.readings, series), spreads_of(history.readings, series)
    truths = [pl.when(pl.col(f"{c}_fault").cast(str) != "").then(c).alias(f"{c}_truth") for c in channels]
    for folder in (shared / "cases" / case, shared / "cases" / case / "long"):
        truth = pl.read_parquet(folder / "truth.parquet").select("sensor", "time", *truths)
        stream = pl.read_parquet(folder / "stream.parquet").join(
            truth, ["sensor", "time"], "left", maintain_order="left"
        )
        trial = reference_trial(read_history(stream).readings, series, 0)
        values = filters.values(trial, without_model(trial)).values()
        errors = [np.nanmean(np.abs(trial.errors(each)) / trial.units(spreads)) for each in values]
        known = json.loads((folder / "references.json").read_text())
        assert errors == pytest.approx(
            [known["live"]["joint"]["mae"], known["final"]["joint_smoother"]["mae"]], rel=0.03
        )
