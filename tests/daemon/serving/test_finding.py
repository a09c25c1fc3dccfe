"""With no model: how messages are read, which fields are channels, and the limits on both."""

import json
import logging
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support.formats import FORMATS
from tests.support.models import CHANNELS, synthetic
from tests.support.registry import schema_registry
from tests.support.serving import Sent
from tests.support.stepping import Stepped
from tests.support.streams import PERIOD, START, reading
from tsmend.engine import engine
from tsmend.engine.state import sensor_bytes
from tsmend_daemon.codecs import channels, headers


def sent(body, key=None, slot=0):
    return Sent(0, key, json.dumps(body).encode(), (), (START + slot * PERIOD) * 1000)


def moment(slot):
    return datetime.fromtimestamp(START + slot * PERIOD, UTC)


def level(slot):
    return round(20 + np.sin(slot / 9), 2)


def alike(one, other):
    """Batches of other sizes may round a repair the other way."""
    if isinstance(one, dict):
        return list(one) == list(other) and all(map(alike, one.values(), other.values(), strict=True))
    return one == (pytest.approx(other, abs=0.011) if type(other) is float else other)


@pytest.mark.parametrize("form", FORMATS, ids=lambda each: each.name)
def test_each_format_is_found_and_repaired(form):
    readings, records, truth = synthetic(2, 40), [], {}
    with schema_registry() as registry:
        write, read = form.writer(registry.url), form.reader(registry.url)
        for row, (sensor, time) in enumerate(zip(readings.sensors, readings.times.tolist(), strict=True)):
            truth[sensor, time] = values = dict(zip(CHANNELS, readings.values[row].tolist(), strict=True))
            pairs = write(sensor, time, values | {"a": 90.0}, "a") if row == 60 else write(sensor, time, values, None)
            records += [Sent(0, key, value, (), time // 1000) for key, value in pairs if row != 67]
        done = Stepped(records, 50, **{"registry_url": registry.url} if form.format == "confluent" else {})
        found = {}
        for record in done.output:
            sensor, time, values = read(record.key, record.value, record.timestamp)
            found.setdefault((sensor, time), {}).update(values)
    assert (done.channels, done.rejected, found.keys()) == (list(CHANNELS), [], truth.keys())
    for key, values in truth.items():
        assert found[key] == pytest.approx(values, rel=0.08)
    assert len({one.value for one in records} - {one.value for one in done.output}) == 1


HEADS = {
    "--sensor-field deviceId; --time-field ts": lambda name, at: {"deviceId": name, "ts": at.timestamp() * 1000},
    "--sensor-field device.id; --time-field meta.observed_at": lambda name, at: {
        "device": {"id": name},
        "meta": {"observed_at": at.isoformat()},
    },
    "--sensor-field pump_id; --time-field date time": lambda name, at: {
        "pump_id": name,
        "date": f"{at:%Y-%m-%d}",
        "time": f"{at:%H:%M:%S}",
    },
    "the time is the record's; --sensor-field station": lambda name, _: {"station": name},
}


@pytest.mark.parametrize("said", HEADS)
def test_the_time_and_the_sensor_are_found_and_a_fill_has_them_in_the_same_places(said, caplog):
    caplog.set_level(logging.INFO, "tsmend_daemon")
    offsets = {"p": 0, "q": 100}
    bodies = [
        (slot, HEADS[said](name, moment(slot)) | {"x": level(slot) + offset})
        for slot in range(30)
        for name, offset in offsets.items()
    ]
    done = Stepped([sent(body, None, slot) for slot, body in bodies if slot != 25 or body["x"] > 100], 7)
    (line,) = (text for text in caplog.messages if text.startswith("found how"))
    assert line.replace("--format json; ", "").endswith(f"messages: {said}")
    (fill,) = (one for one in done.output if b"repair" in one.value)
    found, true = json.loads(fill.value), bodies[50][1]
    assert found == true | {"x": pytest.approx(true["x"], abs=0.3), "repair": found["repair"]}
    assert fill.timestamp == (START + (25 if "record" in said else 26) * PERIOD) * 1000


def test_a_key_wins_over_a_site_and_with_neither_all_is_one_sensor():
    records = [sent({"site": "north", "x": 1}, key) for key in (b"p", b"q")] + [sent({"x": 1})]
    assert Stepped(records).state.keys == ["p", "q", ""]


def test_only_measurements_are_channels():
    others = {"seq": 4, "device_id": 7, "created_at": START, "x_flag": False, "flag": 0, "quality": 192, "code": 0}
    others |= {"serial": "004711", "version": "1.2", "spare": None, "list": [1], "repair": {"x": {"raw": 1.5}}}
    record = reading("s", 0, pump=True, air={"PM2.5": 3}, y_truth=1.0, skipped=1, **others)
    done = Stepped([record], flag_field="code", skip_channels="skipped")
    assert done.channels == ["a", "air.PM2.5", "b", "c", "pump", "y"]


def test_named_channels_are_the_only_ones_and_may_be_text():
    records = [reading("s", slot, a=None if slot == 5 else "20.5", b=None if slot == 5 else 1) for slot in range(6)]
    last = Stepped(records, channels="a").bodies()[-1]
    assert (float(last["a"]), last["b"], list(last["repair"])) == (20.5, None, ["a"])


def late_fields():
    """A field that is null and then a number, one that is another sensor's text, and a new kind of sensor."""
    for slot in range(330):
        x, at, flags = level(slot), START + slot * PERIOD, {"flag": True} if slot % 50 > 46 else {}
        yield sent({"sensor": "old", "time": at, "x": x, "gust": 2 * x if slot > 150 else None} | flags, b"old")
        yield sent({"sensor": "wordy", "time": at, "x": x, "code": ["1234", "ok"][slot % 2]} | flags, b"wordy")
        if slot > 200 and slot != 300:
            yield sent({"device": "new", "ts": at, "code": 3 * x, "deep": {"on": True}} | flags, b"new")


def test_fields_that_come_late_are_repaired_wherever_a_batch_ends():
    records = list(late_fields())
    whole, *cut = (Stepped(records, size) for size in (10_000, 7))
    assert whole.channels == ["code", "deep.on", "gust", "x"]
    for done in cut:
        assert len(done.output) == len(whole.output) == len(records) + 1
        assert all(map(alike, done.bodies(), whole.bodies(), strict=True))
    named = {key: {name for body in whole.bodies(key) for name in body.get("repair", ())} for key in (b"old", b"new")}
    assert named == {b"old": {"gust", "x"}, b"new": {"code", "deep.on"}}
    assert [body["code"] for body in whole.bodies(b"wordy")] == ["1234", "ok"] * 165


def test_a_known_shape_is_read_in_bulk():
    done = Stepped([reading("s", slot, site="north", spare=None) for slot in range(9)], 3)
    assert not done.works[-1].codec.open(done.output).cells.documents


def test_messages_of_another_form_pass_unchanged(caplog):
    long = [sent({"sensor": "s", "time": START + slot, "metric": "m", "value": slot, "flag": 1}) for slot in range(4)]
    metric = sent({"name": "air", "tags": {}, "fields": {"x": 1, "x_flag": True}, "timestamp": START})
    records = [Sent(0, None, b"{}"), *(reading("s", slot, value=1) for slot in range(4)), *long, metric, *long]
    done = Stepped(records, 2)
    assert [one.value for one in done.output] == [one.value for one in records]
    assert (len(done.channels), caplog.text.count("of another form")) == (4, 1)


def test_a_series_first_readings_are_held_or_interpolated_and_say_so():
    values = [9.0, 20.0, 9.0, 22.0]
    done = Stepped([sent({"time": START + slot * 60, "x": x, "flag": x < 10}, b"s") for slot, x in enumerate(values)])
    live = [(body["x"], body["repair"]["x"]["method"]) for body in done.bodies() if "repair" in body]
    final = {body["time"] - START: body for body in (json.loads(one.value) for one in done.revised)}
    assert live == [(None, "none"), (20, "hold")]
    assert (final[120]["x"], final[120]["repair"]["x"]["method"]) == (21, "linear")


def calm(slot):
    return sent({"sensor": "calm", "time": START + slot * PERIOD, "x": level(slot), "flag": slot % 9 == 8}, b"calm")


@pytest.mark.parametrize(
    ("fields", "taken"),
    [
        (lambda slot: dict.fromkeys((f"f{number:x}" for number in range(100_000 if slot == 3 else 0)), 1), 0),
        (lambda slot: {f"f{slot}_{number}": 1 for number in range(10)}, channels.MAX_CHANNELS_A_SENSOR),
    ],
    ids=["one huge message", "new names in every message"],
)
def test_made_up_fields_harm_no_other_series(fields, taken):
    def wild(slot):
        return Sent(0, b"wild", json.dumps({"time": START + slot} | fields(slot), separators=(",", ":")).encode())

    late = [sent({"time": START + slot, "y": None if slot else 1.5}, b"late") for slot in range(2)]
    records = [record for slot in range(40) for record in (calm(slot), wild(slot))]
    done, alone = Stepped(records + late, 30), Stepped(records[::2])
    assert all(map(alike, done.bodies(b"calm"), alone.bodies(), strict=True))
    assert [one.value for one in done.output if one.key == b"wild"] == [one.value for one in records[1::2]]
    assert (len(done.channels), done.bodies(b"late")[1]["y"]) == (taken + 2, 1.5)
    assert sum(work.decoded.crowded for work in done.works) == (20 if taken else 1)


def test_names_that_come_once_leave_room_for_those_that_come_again(monkeypatch):
    monkeypatch.setattr(channels, "MAX_AT_FIRST_SIGHT", 2)
    flood = [sent({"time": START, f"f{number}": 1}, b"%d" % number) for number in range(9)]
    done = Stepped([*flood, *map(calm, range(9))], 5)
    assert (done.channels, list(done.bodies()[-1]["repair"])) == (["f0", "f1", "x"], ["x"])


def test_a_bad_value_over_the_limit_is_labelled(monkeypatch):
    monkeypatch.setattr(channels, "MAX_CHANNELS", 3)
    extras = [{"d": 1}, {"d": 1, "d_flag": True, "e": 1}, {"d": 1, "e": -9999}, {"d": 1, "flag": True}]
    done = Stepped([reading("s", slot, **extra) for slot, extra in enumerate(extras)], no_data="-9999")
    assert [dict(one.headers).get(headers.UNREPAIRED) for one in done.output] == [None, b'["d"]', b'["e"]', b'["d"]']
    assert [body["d"] for body in done.bodies()] == [1] * 4


def test_a_label_over_the_limit_is_still_repaired(monkeypatch):
    monkeypatch.setattr(channels, "MAX_CHANNELS", 1)
    bodies = [{"time": START + slot, "metric": m, "value": None if slot else 5} for slot in range(2) for m in "pq"]
    done = Stepped([sent(body, b"s") for body in bodies])
    assert (done.channels, [body["value"] for body in done.bodies()]) == (["p"], [5] * 4)


def test_series_are_bounded_by_memory_and_a_bad_value_beyond_it_is_labelled(monkeypatch):
    model = Stepped([reading("s", 0)]).loaded.model
    monkeypatch.setattr(engine, "STATE_BUDGET", 4 * sensor_bytes(model, 1))
    records = [reading("s0", 0), sent({"time": START, "a": 1}, b"s1"), reading("s1", 1, flag=True)]
    done = Stepped(records)
    assert done.state.series_held == 4
    assert list(done.bodies()[-1]["repair"]) == ["a"]
    assert json.loads(dict(done.output[-1].headers)[headers.SUSPECT]) == ["b", "c"]


def test_rules_and_references_reach_a_channel_that_comes_later(tmp_path):
    (path := tmp_path / "references.csv").write_text(f"sensor,time,d\ns,{moment(20).isoformat()},8.0\n")
    records = [reading("s", slot, **{"d": -1 if slot == 12 else 10.0} if slot > 5 else {}) for slot in range(40)]
    bodies = Stepped(records, 4, bounds="d=0:", references=path).bodies()
    assert (bodies[12]["d"], bodies[-1]["d"], bodies[-1]["repair"]["d"]["reason"]) == (10, 8, "drift")
