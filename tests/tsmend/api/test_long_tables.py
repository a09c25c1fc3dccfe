"""A model on tables with a row for each value, whose labels it may not know."""

import copy
import json

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from polars.testing import assert_frame_equal

import tsmend
from tsmend.errors import SettingError
from tsmend.tables import history
from tsmend.tables.history import read_history

SLOTS = np.arange(60)
LEVELS = {"a": 20, "boiler": 900, "tank": -40}


def tag(label, cells, lost=(), flagged=()):
    columns = {"time": 1_704_067_200 + 300 * SLOTS, "channel": label, "value": cells, "flag": np.isin(SLOTS, flagged)}
    return pl.DataFrame({"sensor": "s0"} | columns).filter(~np.isin(SLOTS, lost))


def tags(*parts):
    return pl.concat(parts).sort("time", maintain_order=True)


def wave(label):
    return (LEVELS[label] + np.sin(SLOTS / 9)).round(2)


@pytest.fixture(scope="module")
def plant():
    """Each tag is flagged at the same time, and loses the same two readings."""
    return tags(*(tag(label, np.where(SLOTS == 40, 9999, wave(label)), [50, 51], [40]) for label in LEVELS))


@pytest.mark.parametrize("detect", ["off", "repair"])
def test_a_new_tag_is_repaired_in_the_written_file_from_its_own_values(plant, model, tmp_path, monkeypatch, detect):
    monkeypatch.setattr(history, "BATCH_ROWS", 41)
    plant.write_csv(tmp_path / "in.csv")
    tsmend.repair(tmp_path / "in.csv", model, out=tmp_path / "out.csv", detect=detect)
    for label in LEVELS:
        out = pl.read_csv(tmp_path / "out.csv", infer_schema_length=None).filter(channel=label)
        assert out["value_repair"].drop_nulls().to_list() == ["flagged", "gap", "gap"]
        np.testing.assert_allclose(out["value"], wave(label), atol=0.2)


def test_a_stream_names_a_new_tag_in_its_revisions(plant, model):
    repairer, tank_first = tsmend.Repairer(model), plant.sort("time", "channel", descending=[False, True])
    updates = [repairer.update(batch) for batch in (tank_first[:1], tank_first[1:122], tank_first[122:])]
    revised = pl.concat(update.revised for update in updates).filter(reason="flagged")
    assert dict(revised.select("channel", "value").rows()) == pytest.approx({k: wave(k)[40] for k in LEVELS}, abs=0.2)
    assert sorted(updates[2].live.filter(value_repair="gap")["channel"]) == sorted([*LEVELS, *LEVELS])


@pytest.mark.parametrize("key", ["channel", "sensor"])
def test_series_of_text_come_out_as_they_went_in(model, key):
    words = {"weather": ["sunny", "rainy"], "heating": ["off", "heat"], "player": ["on", "off", "idle", "unavailable"]}
    words |= {"dawn": ["2024-01-01T07:00", "unknown"], "version": ["1.2", "1.2.3"]} if key == "channel" else {}
    frame = tags(tag("a", wave("a").astype(str)), *(tag(k, np.resize(v, 60), [30]) for k, v in words.items()))
    frame = frame if key == "channel" else frame.drop("sensor").rename({"channel": "sensor", "value": "a"})
    out = tsmend.repair(frame, model, detect="off")
    assert_frame_equal(out.select(frame.columns), frame)


def test_labels_that_training_was_told_to_leave_out_stay_untouched(plant, model):
    mapping = read_history(plant.remove(channel="tank"), {"channels": ["a"]}).mapping
    assert mapping.skip_channels == ("boiler",)
    model = copy.copy(model)
    model.settings = replace(model.settings, mapping=mapping.to_builtins())

    def repaired(**settings):
        return set(tsmend.repair(plant, model, detect="off", **settings).drop_nulls("value_repair")["channel"])

    assert repaired() == {"a", "tank"}
    assert repaired(skip_channels="Tank") == repaired(channels=model.channels) == {"a"}
    with pytest.raises(SettingError, match="names the channel 'a'"):
        repaired(skip_channels="a")


def test_skipped_columns_and_labels_are_no_channels(plant):
    wide = plant.pivot("channel", index="time", values="value")
    for table in (plant, wide):
        assert read_history(table, {"skip_channels": "boiler"}).mapping.channels == ("a", "tank")


def test_a_rule_reaches_a_new_tag(plant, model):
    repairer = tsmend.Repairer(model, channel_field="channel", rules={"tank": tsmend.Rule(no_data=(9999,))})
    live = repairer.update(plant.drop("flag")).live
    assert live.filter(value_repair="flagged")["channel"].to_list() == ["tank"]


def test_booleans_and_codes_are_held_and_keep_their_spelling(model, tmp_path):
    states = {"pump": (True, False), "batch": ("004711", "004720"), "a": ("010", "070")}
    cells = {label: [pair[slot > 30] for slot in range(60)] for label, pair in states.items()}
    rows = [
        {"time": 1_704_067_200 + 300 * slot, "channel": label, "value": None if slot == 29 else cells[label][slot]}
        for slot in range(60)
        for label in states
        if slot != 30
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tsmend.repair(tmp_path / "in.jsonl", model, out=tmp_path / "out.jsonl")
    out = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    for label in states:
        assert json.dumps([row["value"] for row in out if row["channel"] == label]) == json.dumps(cells[label])


def test_booleans_and_codes_in_the_columns_of_a_csv(model, tmp_path):
    lines = [f"{300 * slot},{'TRUE,004711' if slot < 31 else 'FALSE,004720'}" for slot in range(60)]
    (tmp_path / "in.csv").write_text("\n".join(["time,a,b", *lines[:29], "8700,,", *lines[31:]]))
    tsmend.repair(tmp_path / "in.csv", model, out=tmp_path / "out.csv")
    assert [line.rsplit(",", 12)[0] for line in (tmp_path / "out.csv").read_text().splitlines()[1:]] == lines
