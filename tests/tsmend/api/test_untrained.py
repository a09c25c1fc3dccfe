"""The Python API and the file commands with no model."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import tsmend
from tests.support.models import CHANNELS
from tsmend_daemon.cli.main import main

KEY = ["sensor", "time"]


def minutes(count):
    return [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=each) for each in range(count)]


@pytest.mark.parametrize("live", [False, True])
def test_a_table_is_repaired_with_no_model(healthy, faulty, live):
    out = tsmend.repair(faulty, live=live).sort(KEY)
    true = healthy.sort(KEY)
    assert out[KEY].equals(true[KEY])
    assert [out[f"{name}_repair"].count() for name in CHANNELS] == [8 + 4, 3 + 4, 4]
    for name, most in zip(CHANNELS, (1, 2, 10), strict=True):
        assert (out[name] - true[name]).abs().max() < most


def test_the_command_needs_no_model_and_speaks_of_none(faulty, tmp_path, capsys):
    faulty.write_csv(tmp_path / "in.csv")
    assert main(["repair", str(tmp_path / "in.csv"), "--out", str(tmp_path / "out.parquet"), "--channels", "a"]) == 0
    out = pl.read_parquet(tmp_path / "out.parquet")
    assert ("a_repair" in out, "b_repair" in out, "trained" in capsys.readouterr().out) == (True, False, False)


@pytest.mark.parametrize("long", [False, True])
def test_booleans_are_channels_but_words_and_qualities_are_not(long):
    holed = [None if slot == 5 else "on" for slot in range(9)]
    columns = {"level": ["1.5"] * 9, "pump": holed, "mode": ["off", None, "heat"] * 3}
    frame = pl.DataFrame({"time": minutes(9)} | columns)
    if long:
        out = tsmend.repair(frame.unpivot(index="time")).pivot("variable", index="time", values="value")
    else:
        out = tsmend.repair(frame.with_columns(valid=pl.Series([True, None, True] * 3)))
        assert out["valid"].null_count() == 3
    assert (out["pump"].to_list(), out["mode"].null_count()) == (["on"] * 9, 3)


def test_an_array_needs_no_period(healthy):
    true = healthy.select(CHANNELS).to_numpy().reshape(-1, 3, 3)
    holed = true.copy()
    holed[650, 1, 0] = np.nan
    np.testing.assert_allclose(tsmend.repair(holed), true, atol=0.5)


@pytest.mark.parametrize("long", [False, True])
def test_a_repairer_takes_a_channel_that_comes_later_wherever_a_batch_ends(healthy, long):
    slot = pl.int_range(pl.len()) // 3
    table = healthy[:600].with_columns(a=pl.when(slot % 50 < 47).then("a"), b=pl.when(slot > 99, slot != 190).then("b"))
    table = table.with_columns(seq=slot).rename({"sensor": "device", "time": "ts"})
    if long:
        table = table.unpivot(["a", "b", "c"], index=["device", "ts"]).sort("ts", maintain_order=True)
        table = table.remove(pl.col("variable") == "b", pl.col("ts") <= healthy["time"][299])
    half = table["ts"].search_sorted(healthy["time"][300])
    early = table[:half].drop("b", strict=False)
    repairer, first = tsmend.Repairer(), 3 + 3 * long
    parts = [repairer.update(part).live for part in (early[:first], early[first:], table[half:])]
    whole = tsmend.Repairer().update(table).live
    names = ["value"] if long else CHANNELS
    assert sorted(repairer.model.channels) == list(CHANNELS)
    assert parts[-1].select(names).null_count().sum_horizontal().item() == 0
    np.testing.assert_allclose(parts[-1].select(names), whole[half:].select(names), atol=0.11)


def test_a_repairer_passes_a_batch_with_no_number_and_takes_an_array():
    words = pl.DataFrame({"time": minutes(2), "mode": ["heat", None]})
    assert tsmend.Repairer().update(words).live.equals(words)
    repairer = tsmend.Repairer()
    repairer.update(np.array([[1.0, 5.0]]))
    assert repairer.update(np.array([[np.nan, 6.0]])).live.tolist() == [[1, 6]]


def test_first_readings_are_held_or_interpolated_and_the_method_says_so():
    frame = pl.DataFrame({"time": minutes(3), "x": [20.0, None, 22.0]})
    rows = [tsmend.review(frame, live=live).table.select("x", "x_method").row(1) for live in (True, False)]
    assert rows == [(20, "hold"), (21, "linear")]


def test_too_many_channels_are_refused_at_once():
    with pytest.raises(tsmend.TsmendError, match="10,000 channels at most"):
        tsmend.Repairer(channels=[f"x{number}" for number in range(10_001)])


def test_evaluate_scores_the_base_model_unless_it_is_asked_to_train(healthy):
    figures = tsmend.evaluate(healthy, rates=[0.3], detect="off").figures
    assert (figures["untrained"], figures["trainings"]) == (True, {})
    with pytest.raises(tsmend.TsmendError, match="either"):
        tsmend.evaluate(healthy, "model", train=True)
