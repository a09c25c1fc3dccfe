"""References, on whole tables and on a stream. Channel a of sensor s0 drifts."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tsmend
from tsmend_daemon.cli.main import main

SLOTS = np.arange(700)
FOULING = np.where(SLOTS < 403, SLOTS / 200, 0)  # it is cleaned between the visit's two references
VISITS = [0, 400, 406]
RAMP = "".join(f"p,2024-03-04 10:{minute:02},{minute / 10},\n" for minute in range(60))
COMMAND = "repair in.csv --method linear --timezone Asia/Tokyo --out out.csv --references visits.csv"


def own(frame):
    return frame.filter(sensor="s0")


def drifted(healthy, drift):
    return healthy.with_columns(a=(pl.col("a") + pl.Series(np.repeat(drift, 3)) * (pl.col("sensor") == "s0")).round(2))


def visits(healthy, slots):
    return own(healthy)[slots].select("sensor", "time", "a")


@pytest.mark.parametrize("way", [{"detect": "mark"}, {"detect": "repair"}, {"live": True}, {"method": "linear"}])
def test_the_offset_runs_straight_between_visits_and_steps_at_a_cleaning(model, healthy, way):
    data = drifted(healthy, FOULING)
    out = tsmend.repair(data, None if "method" in way else model, references=visits(healthy, VISITS), **way)
    assert (own(out)["a"] - own(healthy)["a"]).abs().max() < 0.1
    corrected = own(out).with_columns(came=own(data)["a"]).filter(pl.col("a") != pl.col("came"))
    assert len(corrected) > 390
    assert corrected["a_raw"].equals(corrected["came"])
    assert set(corrected["a_method"]) == {"offset"}
    assert (corrected["a_repair"] == "drift").mean() > 0.98
    assert (corrected["a"] == corrected["a"].round(2)).all()
    assert out.filter(pl.col("sensor") != "s0")["a"].equals(data.filter(pl.col("sensor") != "s0")["a"])


def test_nothing_changes_before_the_first_reference_and_the_last_offset_holds(healthy):
    out = tsmend.repair(drifted(healthy, np.full(700, 2.0)), method="hold", references=visits(healthy, [300]))
    assert (own(out)["a"] - own(healthy)["a"]).to_numpy() == pytest.approx(2.0 * (SLOTS < 300), abs=0.06)


@pytest.mark.parametrize("detect", ["mark", "repair"])
def test_drift_is_taken_out_before_faults_are_repaired(model, healthy, detect, tmp_path):
    data = drifted(healthy, np.full(700, 5.0))
    data[1500, "a"], data[1560, "a"], data[1800, "a"] = -9999, None, data[1800, "a"] + 15
    rules = {"a": tsmend.Rule(no_data=[-9999], high=own(healthy)["a"].max() + 25)}
    settings = {"references": visits(healthy, [0]), "rules": rules, "detect": detect, "events": tmp_path / "e.csv"}
    out = tsmend.repair(data, model, **settings)[[1500, 1560, 1800]]
    assert out["a_repair"].to_list() == ["flagged", "missing", "suspect" if detect == "mark" else "detected"]
    assert out["a_raw"].to_list() == [-9999, None, data[1800, "a"]]
    expected = healthy["a"].gather([1500, 1560, 1800]) + pl.Series([0, 0, 15 * (detect == "mark")])
    assert out["a"].to_list() == pytest.approx(expected.to_list(), abs=0.4)
    assert pl.read_csv(tmp_path / "e.csv")["points"].sum() < 20


def test_a_known_offset_changes_nothing_that_the_engine_finds(model, healthy):
    """The audit finds the gentle fault when it has ended. The step is doubted, and then restored."""
    faults = np.where((SLOTS >= 380) & (SLOTS < 440), (SLOTS - 380) / 7.5, 0) + 4.0 * (SLOTS >= 500)
    given = visits(healthy, [0]).with_columns(a_raw=pl.col("a") + 7)
    plain = own(tsmend.repair(drifted(healthy, faults), model, detect="repair"))
    out = own(tsmend.repair(drifted(healthy, faults + 7), model, detect="repair", references=given))
    assert ("detected" in plain["a_repair"][380:440], plain["a_repair"][500]) == (True, "suspect")
    assert out["a"].equals(plain["a"])
    assert out["a_repair"].equals(plain["a_repair"].fill_null("drift"))


def test_an_offset_brings_values_inside_their_bounds_and_takes_none_out():
    data = pl.DataFrame({"time": range(5), "a": [1.0, 50.5, 101.5, 104.0, 3.5]})
    given = pl.DataFrame({"time": [0], "a": [0.0], "a_raw": [2.0]})
    out = tsmend.repair(data, method="hold", references=given, rules={"a": tsmend.Rule(low=0, high=100)})
    assert out.select("a", "a_repair").rows()[:4] == [(0, "drift"), (48.5, "drift"), (99.5, "drift"), (99.5, "flagged")]


def test_a_frozen_value_stays_frozen_under_a_sloping_offset(healthy):
    data = drifted(healthy, FOULING)
    data[list(range(300, 480, 3)), "a"] = 21.5
    assert own(tsmend.repair(data, method="hold", references=visits(healthy, VISITS)))["a"][100:160].n_unique() == 1


def test_a_reference_deep_in_a_reviewed_fault_is_not_used(healthy):
    times = own(healthy)["time"]
    row = pl.DataFrame({"sensor": "s0", "start": times[100], "end": times[600], "verdict": "accept"})
    with pytest.warns(UserWarning, match="row 1: not used"):
        out = tsmend.repair(drifted(healthy, FOULING), method="hold", references=visits(healthy, [300]), reviewed=row)
    assert "drift" not in out["a_repair"]


def test_long_tables_and_a_label_that_the_model_lacks(model, healthy):
    def long(frame):
        return frame.with_columns(d="a").unpivot(index=["sensor", "time"], variable_name="channel")

    out = tsmend.repair(long(drifted(healthy, FOULING)), model, references=long(visits(healthy, VISITS)))
    assert (out["value"] - long(healthy)["value"]).abs().max() < 0.1


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def command(references, data=RAMP):
        (tmp_path / "in.csv").write_text(f"site,time,flow,flow_truth\n{data}")
        (tmp_path / "visits.csv").write_text(references)
        code = main(COMMAND.split())
        return code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return command


def test_references_as_a_spreadsheet_saves_them(command):
    code, said = command("\ufeffVisits\r\nStation;Date;Time;Flow;Who\r\np;2024-03-04;10:50;5,5;me\r\n")
    assert (code, "references used: 1 of 1" in said, "corrected for drift: 10\n" in said) == (0, True, True)
    assert pl.read_csv("out.csv")["flow"][-1] == 6.4


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("q,2024-03-04 10:30,3,", "the data has no channel 'flow' of sensor 'q'"),
        ("p,2024-03-05 10:30,3,", "channel 'flow' of sensor 'p' has no reading near that time"),
        ("p,2024-03-04 10:30,,3", "'flwo' is not a channel"),
        ("p,noon,3,", "cannot read the time 'noon'"),
    ],
)
def test_a_wrong_reference_is_named_and_nothing_is_written(command, tmp_path, row, complaint):
    code, said = command(f"sensor,time,flow,flwo\np,2024-03-04 10:00,0,\n{row}\n")
    assert code != 0
    assert f"visits.csv, line 3: {complaint}" in said
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(("middle", "hinted"), [("2.1,3", True), ("9,2.1", False), (",3", False), ("2.1,2.1", False)])
def test_a_truth_that_makes_a_spike_brings_a_hint(command, middle, hinted):
    _, said = command("site,time,flow\n", f"p,1,2.0,\np,2,{middle}\np,3,2.2,\n")
    assert ("give such values to --references" in said) == hinted


def stream(repairer, data, size):
    return pl.concat(repairer.update(batch).live for batch in data.iter_slices(size))


def test_a_stream_holds_each_offset_however_it_is_cut(model, healthy):
    data, given = drifted(healthy, FOULING), visits(healthy, [0, 200, 400, 406])
    whole, cut = (stream(tsmend.Repairer(model, references=given, detect="off"), data, size) for size in (2100, 151))
    assert_frame_equal(whole, cut)
    held = np.select([SLOTS >= 410, SLOTS >= 404, SLOTS >= 204], [0, -2, -1], 0)
    assert (own(whole)["a"] - own(data)["a"]).to_numpy() == pytest.approx(held, abs=0.08)


def test_a_reference_that_is_added_later_is_compared_with_the_raw_past(model, healthy):
    data, repairer = drifted(healthy, SLOTS / 200), tsmend.Repairer(model, references=visits(healthy, [100]))

    def offset(start, stop, slots):
        if slots is not None:
            repairer.set_references(visits(healthy, slots))
        part = data[3 * start : 3 * stop]
        return (own(repairer.update(part).live)["a"] - own(part)["a"])[-1]

    assert offset(0, 600, None) == pytest.approx(-0.5, abs=0.08)
    assert offset(600, 601, [100, 300]) == pytest.approx(-1.5, abs=0.08)
    assert offset(601, 602, [100, 300, 580]) == pytest.approx(-2.9, abs=0.08)
    assert offset(602, 603, []) == 0


def test_a_reference_from_before_the_stream_needs_its_raw_value(model, healthy):
    given, data = visits(healthy, [0]), healthy[900:930]
    with pytest.warns(UserWarning, match="row 1: not used"):
        assert tsmend.Repairer(model, references=given).update(data).live["a"].equals(data["a"])
    out = tsmend.Repairer(model, references=given.with_columns(a_raw=pl.col("a") + 1)).update(data).live
    assert (own(data)["a"] - own(out)["a"]).to_list() == pytest.approx([1] * 10)
