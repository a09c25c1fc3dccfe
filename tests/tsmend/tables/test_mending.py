"""The repaired table, by linear interpolation, whose values can be worked out by eye."""

import json
from datetime import UTC, date, datetime, time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tsmend
from tsmend.errors import SettingError
from tsmend.tables import table
from tsmend.tables.history import read_history
from tsmend.tables.opening import delimited
from tsmend.tables.writing.gaps import TextAges

ADDED = ["a_raw", "a_repair", "a_low", "a_high", "a_method", "a_cause"]


@pytest.fixture
def mend(tmp_path):
    def mend(text, source="in.csv", target="out.csv", **settings):
        (tmp_path / source).write_bytes(text.encode())
        tsmend.repair(tmp_path / source, method="linear", out=tmp_path / target, **settings)
        return (tmp_path / target).read_bytes().decode(errors="replace")

    return mend


def without_bounds(text, separator=","):
    return [line.rsplit(separator, 4)[0] for line in text.splitlines()]


def test_healthy_cells_stay_as_typed_and_a_gap_row_looks_like_its_neighbours(mend):
    out = mend(
        "\ufeffNo;Date;Time;a;a_flag;Note\r\n"
        '1;13.03.2024;22:00; +1,50;0;"x;y"\r\n'
        "2;13.03.2024;23:00;99,0;1;007\r\n"
        "3;14.03.2024;00:00;3,5E0;0;ok\r\n"
        "4;14.03.2024;02:00;5,500;0;ok\r\n",
        channels="a",
    )
    assert out.count("\r\n") == 6
    assert without_bounds(out, ";") == [
        "\ufeffNo;Date;Time;a;a_flag;Note;a_raw;a_repair",
        '1;13.03.2024;22:00; +1,50;0;"x;y";;',
        "2;13.03.2024;23:00;2,5;1;007;99,0;flagged",
        "3;14.03.2024;00:00;3,5E0;0;ok;;",
        ";14.03.2024;01:00;4,5;;ok;;gap",
        "4;14.03.2024;02:00;5,500;0;ok;;",
    ]


def test_unsorted_rows_keep_their_order(mend):
    out = mend("sensor,time,a\nx,5,5\ny,2,\nx,1,1\ny,3,30\nx,2,2\ny,1,10\n", period=1)
    assert without_bounds(out)[1:] == [
        "x,3,3,,gap",
        "x,4,4,,gap",
        "x,5,5,,",
        "y,2,20,,missing",
        "x,1,1,,",
        "y,3,30,,",
        "x,2,2,,",
        "y,1,10,,",
    ]


def test_the_long_form_gets_a_row_for_each_point_of_a_gap(mend):
    out = mend("time,channel,value,unit\n1,a,1,V\n2,a,,V\n3,a,3,V\n5,a,5,V\n1,b,2,A\n2,b,4,A\n3,b,6,A\n5,b,10,A\n")
    lines = without_bounds(out)
    assert lines[:5] == [
        "time,channel,value,unit,value_raw,value_repair",
        "1,a,1,V,,",
        "2,a,2,V,,missing",
        "3,a,3,V,,",
        "4,a,4,V,,gap",
    ]
    assert lines[-2:] == ["4,b,8,A,,gap", "5,b,10,A,,"]


def test_references_suspects_and_points_with_nothing_to_go_on(mend):
    out = mend("sensor,time,a,a_truth,flag\nx,1,1,1.5,192\nx,2,2,,64\ny,1,7,,0\n", quality="opc-da")
    assert without_bounds(out)[1:] == ["x,1,1.5,1.5,192,1,reference", "x,2,2,,64,,suspect", "y,1,,,0,7,flagged"]


def test_a_gap_row_keeps_only_the_text_that_its_sensor_had_on_both_sides(mend):
    rows = ["x,1,9,run,n", "y,1,1,stop,s", "y,2,1,stop,s", "x,4,0,stop,n", "y,4,1,stop,s"]
    out = mend("sensor,time,a,state,site\n" + "\n".join(rows), period=1)
    assert [line for line in without_bounds(out) if "gap" in line] == [
        "x,2,6,,n,,gap",
        "x,3,3,,n,,gap",
        "y,3,1,stop,s,,gap",
    ]


def test_the_age_of_a_sensors_text_is_kept_from_one_batch_to_the_next():
    parsed = pl.DataFrame({"row": range(5), "sensor": list("xyxyx"), "time": range(5), "text0": [7, 7, 7, 8, 7]})
    ages = TextAges()
    dated = pl.concat(ages.dated(part.select("row"), part) for part in parsed.iter_slices(2))
    assert dated["since0"].to_list() == [0, 1, 0, 3, 0]


def test_a_gap_row_of_the_long_form_never_takes_another_channels_text(mend):
    out = mend("time,channel,value,unit\n1,a,1,V\n1,b,1,A\n3,a,3,V\n4,a,4,V\n4,b,4,A\n", period=1)
    assert [line for line in without_bounds(out) if "gap" in line] == ["2,a,2,V,,gap", "2,b,2,A,,gap", "3,b,3,A,,gap"]


def test_no_cell_that_is_added_to_a_csv_is_a_formula(mend, tmp_path):
    out = mend("sensor,time,+5V,note\n=A1,1,-1,@x\n=A1,2,=B2(),@x\n=A1,4,-4,@x\n".replace("B2", "NA"), period=1)
    assert without_bounds(out) == [
        "sensor,time,+5V,note,'+5V_raw,'+5V_repair",
        "=A1,1,-1,@x,,",
        "=A1,2,-2,@x,'=NA(),missing",
        "'=A1,3,-3,'@x,,gap",
        "=A1,4,-4,@x,,",
    ]
    again = read_history(tmp_path / "out.csv")
    assert (again.mapping.channels, list(again.readings.sensors)) == (("+5V",), ["=A1"] * 4)


def test_text_of_another_format_does_not_become_a_formula_in_a_csv(tmp_path):
    frame = pl.DataFrame({"time": [1, 2, 3], "a": [1, 2, 3], "=n": ["=1+1", "-2", "-"]})
    tsmend.repair(frame, method="linear", channels="a", out=tmp_path / "out.csv")
    assert [line.split(",")[2] for line in (tmp_path / "out.csv").read_text().split()] == ["'=n", "'=1+1", "-2", "-"]


def test_a_float32_is_the_number_that_it_prints_as(tmp_path):
    frame = pl.DataFrame({"time": [1], "a": pl.Series([21.4], dtype=pl.Float32)})
    assert read_history(frame).readings.values.tolist() == [[21.4]]
    frame.write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"time": [2], "a": [0.1]}).write_parquet(tmp_path / "2.parquet")
    assert read_history(tmp_path).readings.values.tolist() == [[21.4], [0.1]]


def test_a_loggers_event_row_passes_untouched(mend):
    out = mend("time,a,Stopped\n10,1,\n20,2,\n23,,Logged\n30,3,\n")
    assert without_bounds(out)[1:] == ["10,1,,,", "20,2,,,", "23,,Logged,,", "30,3,,,"]


def test_a_column_of_the_users_is_never_overwritten(mend):
    out = mend("time,a,a_low\n1,1,0.5\n2,2,1.5\n", channels="a")
    assert out.splitlines()[:2] == ["time,a,a_low,a_raw,a_repair,a_low_,a_high,a_method,a_cause", "1,1,0.5,,,,,,"]


def test_json_lines_change_only_where_repaired(mend):
    lines = [
        '{"time": 1, "f": {"a": 1.0, "n": 1}, "tags": [1]}',
        '{"time":2,"f":{"a":null},"note":null,"k":"v"}',
        '{"time": 4, "f": {"a": 4, "n": 4}, "k": "v"}',
    ]
    out = mend("\n".join(lines), "in.jsonl", "out.jsonl", channels="f.a", period=1).splitlines()
    assert [out[0], out[3]] == [lines[0], lines[2]]
    repaired, filled = map(json.loads, out[1:3])
    assert (repaired["f"]["a"], repaired["f"]["a_repair"], list(repaired)) == (2, "missing", ["time", "f", "note", "k"])
    assert (filled["time"], filled["k"], filled["f"]["a"], filled["f"]["n"]) == (3, "v", 3, None)


@pytest.mark.parametrize("target", ["out.parquet", "out.xlsx", "out.jsonl.gz", "out.tsv"])
def test_each_format_reads_back(mend, tmp_path, target):
    rows = ["01:00;0,1;=1+1", "02:00;;{=A1}", "02:00;0,3;", "03:00;0,4;"]
    text = "time;a;note\n" + "".join(f"2024-10-27 {row}\n" for row in rows)
    mend(text, target=target, timezone="Europe/Berlin")
    history = read_history(tmp_path / target, {"timezone": "Europe/Berlin"}, text=True)
    assert history.readings.values.ravel() == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert set(np.diff(history.readings.times)) == {3_600_000_000}
    assert history.text["note"][:2].to_list() == ["=1+1", "{=A1}"]


@pytest.mark.parametrize(
    ("dtype", "last", "kept"),
    [(pl.Float32, 4, True), (pl.Int16, 3, True), (pl.Int16, 4, False), (pl.Decimal(5, 1), 4, True)],
)
def test_a_column_keeps_its_type_where_it_can(dtype, last, kept):
    frame = pl.DataFrame({"time": [1, 2, 3], "a": pl.Series([1, None, last]).cast(dtype)})
    out = tsmend.repair(frame, method="linear")
    assert out.columns == ["time", "a", *ADDED]
    assert (out["a"].dtype, float(out["a"][1])) == (dtype if kept else pl.Float64, (1 + last) / 2)


@pytest.mark.parametrize(
    "times",
    [
        {"time": [date(2024, 1, day) for day in (1, 2, 3, 4)]},
        {
            "time": pl.Series(
                [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in range(4)], dtype=pl.Datetime("ns", "UTC")
            )
        },
        {"time": [1_700_000_000_000 + 500 * step for step in range(4)]},
        {"time": [0.25 * step for step in range(4)]},
        {"date": [date(2024, 1, 1)] * 4, "time": [time(hour) for hour in range(4)]},
        {"year": [2024] * 4, "month": [1] * 4, "day": [9] * 4, "hour": [7, 8, 9, 10]},
    ],
)
def test_a_gap_row_has_its_time_in_the_columns_own_type(times):
    frame = pl.DataFrame(times).with_columns(a=pl.Series([1.0, 2, 3, 4]), sensor=pl.lit("x", pl.Categorical))
    assert_frame_equal(tsmend.repair(frame[[0, 1, 3]], method="linear").drop(ADDED), frame)


@pytest.mark.parametrize(
    "times", ["20240304,23 20240304,24 20240305,01", "2024-03-04,2300 2024-03-04,2400 2024-03-05,0100"]
)
def test_a_gap_row_at_midnight_keeps_to_hours_from_1_to_24(mend, times):
    before, midnight, after = times.split()
    text = f"date,hour,a\n{midnight.replace('04,', '03,')},0\n{before},1\n{after},3\n"
    assert without_bounds(mend(text, period="1h", max_gap=1))[3] == f"{midnight},2,,gap"


def test_a_space_aligned_file_is_written_with_commas(mend):
    assert without_bounds(mend("# time   a\n     1   1\n     2  MM\n     3   3\n"))[:3] == [
        "time,a,a_raw,a_repair",
        "1,1,,",
        "2,2,MM,missing",
    ]


def test_a_fill_between_whole_seconds_widens_the_time():
    out = tsmend.repair(pl.DataFrame({"time": [0, 3], "a": [1.0, 3.0]}), method="linear", period=1.5)
    assert out["time"].to_list() == [0, 1.5, 3]


def test_the_size_of_a_chunk_changes_nothing(mend, monkeypatch):
    rng = np.random.default_rng(0)
    rows = [f's{row % 3},{row // 3},{"" if rng.random() < 0.2 else row},"x\ny"\n' for row in rng.permutation(150)[:130]]
    whole = mend("sensor,time,a,note\n" + "".join(rows))
    monkeypatch.setattr(table, "CHUNK_CELLS", 100)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 20)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 300)
    assert mend("sensor,time,a,note\n" + "".join(rows)) == whole
    assert ",gap," in whole


@pytest.mark.parametrize("target", ["in.csv", "out.pdf", "nowhere/out.csv"])
def test_a_bad_output_path_is_refused_and_nothing_is_left(mend, tmp_path, target):
    with pytest.raises(SettingError, match=target):
        mend("time,a\n1,1\n2,2\n", target=target)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_file_that_is_newest_first_stays_so(mend):
    assert without_bounds(mend("time,a\n6,6\n5,5\n2,2\n1,1\n"))[1:] == [
        "6,6,,",
        "5,5,,",
        "4,4,,gap",
        "3,3,,gap",
        "2,2,,",
        "1,1,,",
    ]


@pytest.mark.parametrize(
    "days", [("3/28", "3/29", "3/30", "3/31", "4/1", "4/2"), [f"10/{day}" for day in range(24, 30)]]
)
def test_a_gap_of_days_over_a_change_of_clocks_has_each_day_once(mend, days):
    out = mend("date,a\n" + "".join(f"{days[at]}/2024,1\n" for at in (0, 1, 2, 5)), timezone="Europe/Berlin")
    assert [line.split(",")[0] for line in out.splitlines()[1:]] == [f"{day}/2024" for day in days]
