from dataclasses import replace

import numpy as np
import pytest

from tsmend.evaluation.contenders import DIRTY, HOLD, IMR, LINEAR, LIVE, SEASONAL, Estimates, without_model
from tsmend.evaluation.metrics import Score, errors_of, scoreboard
from tsmend.evaluation.timeline import find_timelines
from tsmend.evaluation.trials import REAL_KINDS, Holdout, injected_trial, long_trial, reference_trial, spreads_of
from tsmend.readings import HOUR, Mark, Readings, marks_of
from tsmend.series.rules import Rule
from tsmend.training.history import arrange

NAN = np.nan


def hourly(values, flagged=(), truths=None):
    values = np.array(values, float)[:, None]
    marks = marks_of(values)
    marks[list(flagged)] = Mark.FLAGGED
    truths = None if truths is None else np.array(truths, float)[:, None]
    return Readings(["s"] * len(values), np.arange(len(values)) * HOUR, values, marks, truths)


def referenced(readings, *rules):
    return reference_trial(readings, find_timelines(readings, ["x"], rules), test_from=0)


def holdout(readings, test_from):
    series = find_timelines(readings, ["x"], ())
    return Holdout(arrange(readings, ["x"]), series, test_from, spreads_of(readings, series))


def injected(readings, test_from, rate):
    return injected_trial(holdout(readings, test_from), rate, seed=0)


def test_the_four_metrics_skip_points_with_no_value():
    score = Score.of(np.array([2.0, -14.0, NAN]), truth=np.array([20.0, -28.0, 0.0]), unit=2.0)
    assert score == Score(points=2, rmse=5, mae=4, mape=pytest.approx(30), mse=25)


def test_mape_is_unavailable_where_a_truth_is_zero():
    assert Score.of(np.array([1.0, 1.0]), np.array([0.0, 5.0])) == Score(2, 1, 1, None, 1)


def test_references_are_hidden_from_the_methods_and_scored_by_kind_and_run_length():
    readings = hourly([9, 1, 50, NAN, 4, 70, 6, 8], flagged=[0, 2, 5], truths=[0, NAN, 2, 3, NAN, 5, NAN, 7])
    trial = referenced(readings)
    assert trial.readings.truths is None
    values = without_model(trial)
    names = [contender.name for contender in values]
    board = scoreboard([errors_of(trial, 0, values, {("s", 0): 10.0})], names, (), REAL_KINDS, ["x"])

    def mae(groups, contender):
        return {name: scores[contender.name].mae for name, scores in groups.items()}

    assert (board.overall["hold"].points, board.overall["dirty"].points) == (4, 3)
    assert mae(board.by_kind, HOLD) == pytest.approx({"flagged": 0.1, "missing": 0.2, "not flagged": 0.1})
    assert mae(board.by_run_length, HOLD) == pytest.approx({"no run": 0.1, "1": 0.1, "2 to 4": 0.15})
    assert mae(board.by_channel, LINEAR) == pytest.approx({"x": 1 / 4})
    assert mae(board.by_channel, DIRTY) == pytest.approx({"x": (48 + 65 + 1) / 3})


def test_an_angle_s_error_goes_the_short_way_round():
    trial = referenced(hourly([359, NAN], truths=[NAN, 1]), Rule(kind="angle"))
    assert errors_of(trial, 0, {HOLD: without_model(trial)[HOLD]}, {("s", 0): 1.0}).error.tolist() == [[-2]]


def test_seasonal_follows_past_days_from_today_s_level():
    truth = np.sin(np.arange(96) * np.pi / 12) + np.arange(96) // 24
    trial = referenced(hourly(np.where(np.arange(96) >= 80, NAN, truth), truths=truth))
    np.testing.assert_allclose(without_model(trial)[SEASONAL][:, 0], truth, atol=1e-12)


def test_imr_carries_the_first_correction_along_an_offset():
    values = np.concatenate([np.linspace(-20, 0, 20), np.full(12, 10.0)])
    trial = referenced(hourly(values, flagged=range(20, 32), truths=np.zeros(32)))
    repaired = without_model(trial)[IMR][20:, 0]
    assert repaired[:2].tolist() == [0, 0]
    assert repaired[2] < 5


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_faults_fall_on_the_test_part_alone_at_the_stated_rate(rate):
    trial = injected(hourly(np.random.default_rng(0).normal(size=60_000)), 10_000 * HOUR, rate)
    assert not trial.faulty[:10_000].any()
    assert trial.faulty[10_000:].mean() == pytest.approx(rate, rel=0.15)
    np.testing.assert_array_equal(trial.readings.values[~trial.faulty], trial.truth[~trial.faulty])


def test_methods_said_not_to_look_ahead_do_not():
    trial = injected(hourly(np.random.default_rng(0).normal(size=500).cumsum()), 0, 0.3)
    cut = int(np.flatnonzero((trial.run_lengths() > 8) & ~np.isnan(trial.readings.values))[-4])
    start = referenced(replace(trial.readings, truths=trial.truth).take(slice(cut)))
    whole, part = without_model(trial), without_model(start)
    for contender, values in part.items():
        assert np.array_equal(values, whole[contender][:cut], equal_nan=True) != contender.looks_ahead


def test_coverage_counts_the_truths_in_the_interval_and_only_for_methods_that_give_one():
    trial = referenced(hourly([350, NAN, NAN, NAN, NAN], truths=[NAN, 1, 5, 6, 350]), Rule(kind="angle"))
    value = np.full((5, 1), 359.0)
    errors = errors_of(
        trial, 0, {HOLD: value, LIVE: value}, {("s", 0): 1.0}, {LIVE: Estimates(value, value - 1, value + 6)}
    )
    scores = scoreboard([errors], ["hold", "live"], (), REAL_KINDS, ["x"]).by_sensor["s"]
    assert (scores["hold"].coverage, scores["live"].coverage) == (None, 0.5)


@pytest.mark.parametrize(("minutes", "longest"), [(1, 2000), (15, 672), (60, 168), (120, 0)])
def test_long_faults_last_from_100_slots_to_2000_or_a_week(minutes, longest):
    readings = hourly(np.random.default_rng(0).normal(size=200_000))
    trial = long_trial(holdout(replace(readings, times=readings.times // 60 * minutes), 0), np.random.default_rng(0))
    lengths = np.bincount(trial.fault_numbers()[:, 0])[1:]
    assert lengths.min(initial=100) >= 100
    assert 0.8 * longest <= lengths.max(initial=0) <= longest
    assert lengths.sum() / len(readings) == pytest.approx(0.25 * bool(longest), abs=0.06)
