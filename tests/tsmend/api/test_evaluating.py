import json

import numpy as np
import polars as pl
import pytest

import tsmend
from tests.support.models import CHANNELS, small_model_path, synthetic
from tsmend.evaluation.experiment import LONG, SHORT


def history(sensors=2, slots=2500):
    readings = synthetic(sensors, slots, seed=3)
    return pl.DataFrame(readings.values, CHANNELS).with_columns(
        sensor=pl.Series(readings.sensors), time=readings.times // 10**6
    )


def evaluate(table, **settings):
    return tsmend.evaluate(table, small_model_path(), rates=[0.3], **settings)


@pytest.fixture(scope="module")
def outcome():
    return evaluate(history())


def test_the_ratio_is_against_the_best_method_that_knows_no_more(outcome):
    figures, scores = outcome.figures, outcome.scores()
    for faults in ("injected", "long"):
        mae = dict(scores.filter(faults=faults).select("method", "mae").iter_rows())
        live = ["hold", "seasonal", "joint Kalman"]
        for mode, rivals in {"live": live, "final": [*live, "linear", "IMR", "joint smoother"]}.items():
            best = min(rivals, key=mae.get)
            assert figures["ratios"][faults][mode] == {"rival": best, "ratio": mae[f"model, {mode}"] / mae[best]}
            if faults == "injected" and mode == "live":
                assert f"{1 - mae['model, live'] / mae['hold']:.0%} less error than holding" in outcome.verdict
    coverage = scores.filter(faults="injected").drop_nulls("coverage")
    assert coverage["method"].to_list() == ["model, live", "model, final", "model, in a file"]
    assert coverage["coverage"].is_between(0.8, 0.97).all()
    assert str(outcome).startswith("tsmend repairs ")


def test_a_file_s_repairs_are_scored_as_repair_writes_them():
    table, lost = history(1), pl.int_range(pl.len()).is_between(2100, 2400)
    holed = table.with_columns(a=pl.when(~lost).then("a"))
    scores = evaluate(holed.with_columns(a_truth=pl.when(lost).then(table["a"])), detect="off").figures["references"]
    error = (tsmend.repair(holed, small_model_path(), detect="off")["a"] - table["a"])[2100:2401].abs().mean()
    assert scores["by_channel"]["a"]["model, in a file"]["mae"] == pytest.approx(error, rel=0.01)
    assert scores["by_channel"]["a"]["model, final"]["mae"] != pytest.approx(error, rel=0.01)


def test_scores_come_by_sensor_and_a_wrong_grouping_is_named(outcome):
    by_sensor = outcome.scores("sensor").filter(faults="injected", method="hold")
    assert by_sensor["sensor"].to_list() == ["s0", "s1"]
    assert by_sensor["points"].sum() == outcome.figures["injected"]["overall"]["hold"]["points"]
    with pytest.raises(tsmend.TsmendError, match="one of rate, kind, channel"):
        outcome.scores("colour")


def test_the_worst_repairs_are_worse_than_the_typical_and_their_captions_are_true(outcome):
    examples = outcome.evaluation.examples
    assert {"spike", "offset", "outage"} <= {pair.kind for pair in examples[SHORT]}
    for _, typical, worst in examples[SHORT] + examples[LONG]:
        assert worst.scaled_error >= typical.scaled_error
        for example, first, last, live_error, *_ in (typical, worst):
            assert np.abs(example.values.live - example.truth)[first : last + 1].mean() == pytest.approx(live_error)
    hardest = max(pair.worst.scaled_error for pair in examples[SHORT])
    assert hardest > 2 * outcome.figures["injected"]["overall"]["model, live"]["mae"]


def test_detection_is_measured_with_no_flags(outcome):
    found = outcome.figures["detection"]
    assert found["recall_by_kind"]["spike"]["fault_recall"] > 0.6
    assert 0 < found["recall"]["point_recall"] < 0.9
    assert found["false_alarms"]["points"] == 2 * 3 * 500
    assert found["false_alarms"]["share"] < 0.02


def test_a_rule_that_turns_detection_off_shows_in_that_sensor():
    found = evaluate(history(), rules=[tsmend.Rule(sensor="s1", detect="off")]).figures["detection"]
    assert found["recall_by_sensor"]["s1"]["fault_recall"] == found["false_alarms_by_sensor"]["s1"]["share"] == 0
    assert found["recall_by_sensor"]["s0"]["fault_recall"] > 0.5


def test_no_data_codes_in_the_history_are_not_taken_as_true(outcome):
    coded = pl.when(pl.int_range(pl.len()) % 401 == 0).then(-9999.0).otherwise("a").alias("a")
    dirty = evaluate(history().with_columns(coded), detect="off")
    assert "13 points look plainly faulty" in str(dirty)
    assert dirty.figures["standard_deviations"] == pytest.approx(outcome.figures["standard_deviations"], rel=0.01)
    assert dirty.figures["injected"]["by_channel"]["a"]["model, live"]["rmse"] < 1
    assert dirty.figures["detection"] is None


def test_the_verdict_says_so_when_another_method_wins():
    """Each sensor is its neighbour's copy, which only a method that reads the other sensors can use."""
    walk = np.random.default_rng(0).normal(0, 0.3, (900, 3)).cumsum(axis=0) + np.array([20, 50, 100])
    values = np.repeat(walk, 4, axis=0) + np.random.default_rng(1).normal(0, 0.01, (3600, 3))
    outcome = evaluate(history(4, 900).with_columns(pl.DataFrame(values, CHANNELS)), detect="off")
    assert outcome.verdict.startswith("tsmend repairs short faults worse than the best other method.")
    assert "a Kalman filter over all sensors" in outcome.verdict
    assert "Long faults were not tried" in str(outcome)


def test_it_can_be_saved_later(outcome, tmp_path):
    outcome.save(tmp_path / "r.html")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"]["headline"] in (tmp_path / "r.html").read_text()
    with pytest.raises(tsmend.TsmendError, match="needs out"):
        evaluate(history(), json=tmp_path / "other.json")
