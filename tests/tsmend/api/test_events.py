"""Events, and a person's verdicts on them."""

from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tsmend
from tsmend.engine.engine import Engine
from tsmend.tables import history, spool
from tsmend_daemon.cli.main import main

PUMP = """\
sensor,time,flow,flow_flag,level
=p1,2024-03-04 10:00,1.0,0,7
=p1,2024-03-04 10:10,2.0,0,7
=p1,2024-03-04 10:20,99.5,1,7
=p1,2024-03-04 10:30,,0,7
=p1,2024-03-04 10:40,50.0,1,7
=p1,2024-03-04 10:50,6.0,0,7
=p1,2024-03-04 11:00,70.0,0,9
=p1,2024-03-04 11:10,8.0,0,7
=p1,2024-03-04 11:30,10.0,0,7
"""
HEADER = "sensor,channel,start,end,cause,points,size,raw,repair,method,peers,verdict\n"


@pytest.fixture(autouse=True)
def pump(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pump.csv").write_text(PUMP)


def linear(**settings):
    return tsmend.repair("pump.csv", method="linear", period="10min", **settings)


def reviewed(tmp_path, text, **settings):
    (tmp_path / "reviewed.csv").write_text(text)
    return linear(reviewed="reviewed.csv", **settings)


def events_of(data, *model, **settings):
    tsmend.repair(data, *model, events="events.parquet", **settings)
    return pl.read_parquet("events.parquet")


def test_a_run_is_one_event_whatever_its_reasons(tmp_path):
    repaired = linear(events="events.csv", timezone="Europe/Berlin")
    assert repaired["flow_method"].to_list() == [None, None, *["linear"] * 3, None, None, None, "linear", None]
    assert (tmp_path / "events.csv").read_text() == HEADER + (
        "'=p1,flow,2024-03-04T10:20:00+01:00,2024-03-04T10:40:00+01:00,flagged,3,96.5,99.5,3,linear,,\n"
        "'=p1,flow,2024-03-04T11:20:00+01:00,2024-03-04T11:20:00+01:00,gap,1,,,9,linear,,\n"
        "'=p1,level,2024-03-04T11:20:00+01:00,2024-03-04T11:20:00+01:00,gap,1,,,7,hold,,\n"
    )


def test_a_gap_too_long_to_fill_is_an_event():
    times = [*range(10), *range(200, 210)]
    events = events_of(pl.DataFrame({"time": times, "a": [t / 7 for t in times]}), method="linear")
    assert events.select(pl.col("start", "end").dt.epoch("s"), "cause", "points", "method").rows() == [
        (10, 199, "gap", 190, None)
    ]


def test_events_do_not_depend_on_where_the_table_is_cut(model, faulty, monkeypatch):
    whole = events_of(faulty, model, detect="off")
    assert whole.select("sensor", "channel", "cause", "points").rows() == [
        ("s0", "a", "flagged", 8),
        ("s1", "b", "missing", 3),
        *(("s2", channel, "gap", 4) for channel in "abc"),
    ]
    monkeypatch.setattr(history, "BATCH_ROWS", 301)
    monkeypatch.setattr(spool, "_GROUPED_ROWS", 603)
    assert_frame_equal(events_of(faulty, model, detect="off"), whole, abs_tol=0.02)


def test_an_event_names_the_peers_of_its_final_repairs_the_most_leaned_on_first(model, faulty, monkeypatch):
    def with_peers(result):
        often, seldom = (("s1", "a"), ("s0", "b")), (("s0", "b"), ("s2", "a"), ("s1", "a"))
        final = [seldom if time == result.revisions.time[0] else often for time in result.revisions.time]
        live = replace(result.repairs, peers=[(("live", "a"),)] * len(result.repairs))
        return replace(result, repairs=live, revisions=replace(result.revisions, peers=final))

    step = Engine.step
    monkeypatch.setattr(Engine, "step", lambda *args: list(map(with_peers, step(*args))))
    assert events_of(faulty, model, detect="off")["peers"][0] == "s1/a, s0/b, s2/a"
    assert events_of(faulty, model, detect="off", live=True)["peers"][0] == "live/a"


def test_rejecting_restores_the_raw_values_and_an_added_row_is_repaired(tmp_path, capsys):
    command = "repair pump.csv --method linear --period 10min --out out.csv"
    assert main(f"{command} --events events.csv".split()) == 0
    header, run, gap, other = (tmp_path / "events.csv").read_text().splitlines()
    added = "'=p1,FLOW,2024-03-04 11:00"
    (tmp_path / "events.csv").write_text("\n".join([header, run + "Reject", gap + "accept", other, added]))
    assert main(f"{command} --reviewed events.csv --events again.csv".split()) == 0
    assert "2 accepted or added, 1 rejected, 1 with no verdict" in capsys.readouterr().out
    out = pl.read_csv("out.csv")
    assert out["flow"].to_list() == [1, 2, 99.5, None, 50, 6, 7, 8, 9, 10]
    assert out["flow_repair"].to_list() == [*[None] * 6, "flagged", None, "gap", None]
    assert pl.read_csv("again.csv")["verdict"].to_list() == ["reject", "accept", "accept", None]
    assert linear(reviewed="again.csv")["flow"].equals(out["flow"])


def test_verdicts_overrule_the_detector_and_the_rules(model, healthy):
    data = healthy.clone()
    for row in (1500, 1800, 1950):
        data[row, "a"] += 15 if row < 1900 else 500
    times, rules = data["time"].gather([1500, 1800, 1950]), {"a": tsmend.Rule(high=100)}
    events = events_of(data, model, rules=rules).filter(pl.col("start").is_in(times.implode()), channel="a")
    assert events["cause"].to_list() == ["spike", "spike", "flagged"]
    assert (events["size"] / pl.Series([15, 15, 500])).round(1).to_list() == [1, 1, 1]
    verdicts = events.with_columns(verdict=pl.Series(["accept", "reject", "reject"]))
    for detect in ("mark", "repair"):
        out = tsmend.repair(data, model, rules=rules, detect=detect, reviewed=verdicts)[[1500, 1800, 1950]]
        assert out["a_repair"].to_list() == ["flagged", None, None]
        assert out["a"].to_list() == [pytest.approx(healthy["a"][1500], abs=0.5), data["a"][1800], data["a"][1950]]


def test_a_row_with_no_channel_covers_all_and_a_new_label_too(model, healthy):
    long = healthy.with_columns(d=pl.col("a") * 2).unpivot(index=["sensor", "time"], variable_name="channel")
    start = healthy["time"][1800]
    row = pl.DataFrame({"sensor": "s1", "start": start, "end": start + timedelta(minutes=5), "verdict": None})
    flagged = tsmend.repair(long, model, reviewed=row).filter(value_repair="flagged")
    assert sorted(flagged.select("sensor", "channel").rows()) == [("s1", channel) for channel in "aabbccdd"]


def test_an_event_with_no_verdict_is_not_accepted_because_its_points_were_deleted(tmp_path):
    text = "sensor,channel,start,cause,verdict\n=p1,flow,2024-03-04 11:00,{},\n"
    assert [reviewed(tmp_path, text.format(cause))["flow"][6] for cause in ("suspect", "a leaf")] == [70, 7]


def test_a_rejected_gap_gets_no_row(tmp_path):
    assert len(reviewed(tmp_path, HEADER + "=p1,,2024-03-04 11:20,,gap,,,,,,,reject\n")) == 9


@pytest.mark.parametrize("name", ["events.xlsx", "events.jsonl", "events.tsv"])
def test_each_format_is_read_back(name):
    assert_frame_equal(linear(events=name), linear(reviewed=name))


def test_a_table_with_no_events_is_read_back(tmp_path):
    (tmp_path / "pump.csv").write_text("".join(PUMP.splitlines(True)[:3]))
    linear(events="events.csv")
    assert (tmp_path / "events.csv").read_text() == HEADER
    assert linear(reviewed="events.csv")["flow"].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("p\x1b2,flow,2024-03-04 10:00,,accept", r"the data has no channel 'flow' of sensor 'p\\x1b2'"),
        ("=p1,flwo,2024-03-04 10:00,,accept", "'flwo' is not a channel"),
        ("=p1,flow,2023-03-04 10:00,,accept", "channel 'flow' of sensor '=p1' has no reading"),
        ("=p1,flow,2024-03-04 10:01,2024-03-04 10:09,", "channel 'flow' of sensor '=p1' has no reading"),
        ("=p1,flow,2024-03-04 10:00,noon,accept", "cannot read the time 'noon'"),
        ("=p1,flow,2024-03-04 10:10,2024-03-04 10:00,accept", "its end is before its start"),
        ("=p1,flow,,2024-03-04 10:00,accept", "it has no start"),
        ("=p1,flow,2024-03-04 10:00,,maybe", "the verdict must be accept, reject or empty, not 'maybe'"),
        ("=p1,,2024-03-04 10:00,2024-03-04 10:30,reject", "it rejects points that another row accepts"),
    ],
)
def test_a_wrong_row_is_named_and_nothing_is_written(tmp_path, row, complaint):
    text = f"sensor,channel,start,end,verdict\n=p1,flow,2024-03-04 10:20,,accept\n\n{row}\n"
    with pytest.raises(tsmend.TsmendError, match=f"reviewed.csv, line 4: {complaint}"):
        reviewed(tmp_path, text, out="out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_a_review_is_never_overwritten(tmp_path):
    text = HEADER + "=p1,flow,2024-03-04 10:20,,,,,,,,,reject\n"
    with pytest.raises(tsmend.TsmendError, match="would overwrite an input"):
        reviewed(tmp_path, text, events="reviewed.csv")
    with pytest.raises(tsmend.TsmendError, match="holds verdicts"):
        linear(events="reviewed.csv")
    with pytest.raises(tsmend.TsmendError, match="different files"):
        linear(events="out.csv", out="out.csv")
    assert (tmp_path / "reviewed.csv").read_text() == text
