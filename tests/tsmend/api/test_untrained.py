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
