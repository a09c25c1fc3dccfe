import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tsmend
from tests.support.models import CHANNELS
from tsmend.errors import SettingError
from tsmend.tables import history
from tsmend.tables.writing import patches

KEY = ["sensor", "time"]


@pytest.fixture(scope="module")
def final(faulty, model):
    return tsmend.repair(faulty, model, detect="off")


def assert_alike(first, second):
    """Within one output step of each channel."""
    for name, step in zip(CHANNELS, (0.05, 0.2, 1), strict=True):
        np.testing.assert_allclose(first.sort(KEY)[name], second.sort(KEY)[name], rtol=0, atol=step)


def test_faults_are_repaired_and_nothing_else_changes(final, faulty, healthy):
    assert final.columns[: faulty.width] == faulty.columns
    both = final.join(healthy, on=KEY, suffix="_true")
    assert len(both) == len(final) == len(healthy)
    for name, reasons in zip(CHANNELS, ({"flagged": 8, "gap": 4}, {"missing": 3, "gap": 4}, {"gap": 4}), strict=True):
        repaired, kept = (
            both.filter(test(pl.col(f"{name}_repair"))) for test in (pl.Expr.is_not_null, pl.Expr.is_null)
        )
        assert dict(repaired[f"{name}_repair"].value_counts().rows()) == reasons
        assert (repaired[name] - repaired[f"{name}_true"]).abs().max() < 0.3 * healthy[name].std()
        assert repaired[name].is_between(repaired[f"{name}_low"], repaired[f"{name}_high"]).all()
        assert kept[name].equals(kept[f"{name}_true"])
    assert final["a_raw"].drop_nulls().equals(faulty.filter("a_flag")["a"])


def test_the_order_of_rows_and_the_size_of_batches_change_no_value(final, faulty, model, monkeypatch):
    monkeypatch.setattr(history, "BATCH_ROWS", 181)
    monkeypatch.setattr(patches, "_HELD_POINTS", 1)
    shuffled = faulty.sample(fraction=1, shuffle=True, seed=0)
    out = tsmend.repair(shuffled, model, detect="off")
    assert_frame_equal(out.filter(pl.col("c_repair").is_null())[KEY], shuffled[KEY])
    assert_alike(out, final)


def test_the_long_form_gives_the_values_of_the_wide(final, faulty, model):
    long = faulty.unpivot(CHANNELS, index=[*KEY, "a_flag"], variable_name="channel")
    long = long.with_columns(flag=pl.col("a_flag") & (pl.col("channel") == "a")).drop("a_flag")
    assert_alike(tsmend.repair(long, model, detect="off").pivot("channel", index=KEY, values="value"), final)


def test_a_file_gets_the_revisions_of_points_that_passed(healthy, model, monkeypatch):
    monkeypatch.setattr(history, "BATCH_ROWS", 50)
    slot = pl.int_range(pl.len()).over("sensor")
    drift = pl.when(pl.col("sensor") == "s0", slot.is_between(380, 439)).then((slot - 379) / 7.5).otherwise(0)
    dirty = healthy.with_columns(pl.col("a") + drift)
    update, out = tsmend.Repairer(model, detect="repair").update(dirty), tsmend.repair(dirty, model, detect="repair")
    late = out["a_repair"].is_not_null() & update.live["a_repair"].is_null()
    assert late.sum() > 3
    assert out["a_raw"].filter(late).equals(dirty["a"].filter(late))
    revised = update.revised.filter(channel="a").unique(KEY, keep="last").select(*KEY, a="value")
    np.testing.assert_allclose(update.live.update(revised, on=KEY)["a"], out["a"], atol=0.05)


def test_a_stream_gives_the_live_values_and_then_the_final_ones(final, faulty, model):
    repairer = tsmend.Repairer(model, detect="off")
    updates = [repairer.update(batch) for batch in (faulty[:1801], faulty[:0], faulty[1801:1802], faulty[1802:])]
    live = pl.concat([update.live for update in updates], how="diagonal")
    assert_alike(live, tsmend.repair(faulty, model, live=True, detect="off"))
    revised = pl.concat(update.revised for update in updates)
    assert revised.filter(channel="a", reason="flagged").height == 8
    assert_alike(live.update(revised.pivot("channel", index=KEY, values="value"), on=KEY), final)
    assert not live.sort(KEY)["a"].equals(final.sort(KEY)["a"])


def test_a_spike_is_marked_by_default_and_a_lasting_step_is_given_back(healthy, model):
    row = pl.int_range(pl.len())
    frame = healthy.with_columns(pl.col("a") - 3 * ((row == 900) | ((row > 1200) & (pl.col("sensor") == "s1"))))
    marked = tsmend.repair(frame, model)
    assert marked["a"].equals(frame["a"])
    assert marked["a_repair"][900] == "suspect"
    live, final = (tsmend.repair(frame, model, detect="repair", live=live) for live in (True, False))
    assert (final["a_repair"][900], live["a_repair"][1231]) == ("detected", "detected")
    assert final.select("a", "a_raw", "a_repair", "a_low").row(1231) == (frame["a"][1231], None, "suspect", None)
    assert final["a_repair"].filter(marked["a_repair"].is_not_null()).null_count() == 0
    assert [table["a_cause"][row] for table in (marked, final) for row in (900, 1231)] == ["spike", "offset"] * 2


def test_the_last_slots_of_a_file_get_their_hindsight(healthy, model):
    slot = pl.int_range(pl.len()).over("sensor")
    frame = healthy.with_columns(pl.col("a") - 3 * ((slot >= 690) & (pl.col("sensor") == "s1")))
    live, final = (tsmend.repair(frame, model, detect="repair", live=live) for live in (True, False))
    assert (live["a_repair"][-2], final["a_repair"][-2]) == ("detected", "suspect")
    assert final["a"].equals(frame["a"])


def test_an_event_has_the_cause_of_its_marks(healthy, model, tmp_path):
    slot, own = pl.int_range(pl.len()).over("sensor"), pl.col("sensor") == "s0"
    frozen = pl.when(own, slot.is_between(300, 499)).then(pl.lit(healthy["a"][897])).otherwise("a")
    frame = healthy.with_columns(a=frozen, b=pl.when(own, slot.is_between(600, 604)).then(-9999).otherwise("b"))
    tsmend.repair(frame, model, events=tmp_path / "events.csv")
    events = pl.read_csv(tmp_path / "events.csv").filter(pl.col("points") >= 5)
    assert events.select("sensor", "channel", "cause").rows() == [("s0", "a", "flat"), ("s0", "b", "code")]


def test_pandas_comes_back_with_its_index_and_types(final, faulty, model):
    frame = faulty.to_pandas().astype({"c": "Int64"}).set_index(KEY)
    out = tsmend.repair(frame, model, detect="off")
    assert (out.index.names, out["c"].dtype, len(frame)) == (KEY, "Int64", len(faulty))
    np.testing.assert_array_equal(out["a"], final["a"])


def test_an_unnamed_index_of_times_is_the_time():
    frame = pd.DataFrame({7: [1.0, 2, 4]}, pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04"]))
    out = tsmend.repair(frame, method="linear")
    assert (out.index.name, out.index.day.tolist(), out[7].tolist()) == (None, [1, 2, 3, 4], [1, 2, 3, 4])


def test_an_array_comes_back_in_its_shape(healthy, model):
    true = healthy.select(CHANNELS).to_numpy().reshape(-1, 3, 3).copy()
    holed = true.copy()
    holed[650, 1, 0] = np.nan
    repairer = tsmend.Repairer(model)
    streamed = np.concatenate([repairer.update(part).live for part in (holed[:650], holed[650:])])
    for out in (tsmend.repair(holed, model), streamed):
        np.testing.assert_array_equal(out[~np.isnan(holed)], true[~np.isnan(holed)])
        assert out[650, 1, 0] == pytest.approx(true[650, 1, 0], abs=0.5)
    assert tsmend.repair(np.array([1, -9, 3]), method="linear", rules={"*": tsmend.Rule(low=0)}).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "hold", "model": "m"}, "either"),
        ({"method": "hold", "live": True}, "--live does not go with --method"),
        ({"method": "hold", "detect": "repair"}, "--detect does not go with --method"),
        ({"method": "hold", "imr_order": 2}, "--method imr"),
        ({"method": "hold", "max_gap": -1}, "max_gap"),
        ({"method": "hold", "timzone": "UTC"}, "did you mean timezone"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(healthy, settings, message):
    with pytest.raises(SettingError, match=message):
        tsmend.repair(healthy, **settings)


def test_importing_the_package_and_asking_for_help_load_nothing_heavy():
    code = """if True:
        import sys, tsmend
        from tsmend_daemon.cli.main import main
        assert [main([*command, "--help"]) for command in ([], ["train"], ["repair"])] == [0, 0, 0]
        assert not {"torch", "polars", "duckdb", "numba"} & set(sys.modules)
        import tsmend.repairers.classical
        assert all(callable(getattr(tsmend, name)) for name in tsmend.__all__)
    """
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)
