import json

import pytest

from tests.support.wire import MINUTE, NOON, NOON_US, NOTHING, Point, codec_for, gap, records_of, through
from tsmend.repairs import Note, Reason
from tsmend_daemon.codecs.messages import MAX_COPIED_BYTES

HEALTHY = {"sensor": "s1", "time": NOON, "a": 1.5, "b": 2, "c": -3}
ORIGIN = {"raw": None, "reason": "gap", "method": "generator", "low": 1.25, "high": 1.75}
TRACE = [("trace", b"1")]


def test_healthy_records_go_on_as_they_came():
    records = records_of(HEALTHY, None, {"status": "online"})
    encoded = through(codec_for(), records)
    assert all(ours is theirs for ours, theirs in zip(encoded.output, records, strict=True))
    assert (encoded.revised, encoded.rejected, encoded.fills) == ([], [], 0)


@pytest.mark.parametrize("odd", ["null", "NaN", "9" * 5000])
def test_a_repair_keeps_the_other_fields_and_their_order(odd):
    rest = f'"time":0,"id":12345678901234567890123,"b":1.10,"odd":{odd},"unit":"°C","a_flag":true'
    records = records_of(f'{{"a":122.1,{rest}}}'.encode(), headers=TRACE)
    (message,) = through(codec_for(), records, repairs=[Point(raw=122.1)]).output
    repair = '{"a":{"raw":122.1,"reason":"flagged","method":"generator","low":1.25,"high":1.75}}'
    assert message.value.decode() == f'{{"a":1.5,{rest},"repair":{repair}}}'
    assert (message.key, message.timestamp, message.headers) == (b"k", NOON_US // 1000, TRACE)


def test_a_repair_has_the_type_of_the_value_it_replaces():
    records = records_of(HEALTHY | {"a": "99.5", "c": "unavailable"})
    points = [Point(raw=99.5), Point(channel=1, value=3.0), Point(channel=2, reason=Reason.MISSING)]
    (message,) = through(codec_for(), records, repairs=points).output
    assert b'"a":"1.5","b":3,"c":1.5' in message.value
    assert [entry["raw"] for entry in json.loads(message.value)["repair"].values()] == [99.5, None, "unavailable"]


def test_with_nothing_to_go_on_the_value_is_null():
    (message,) = through(codec_for(), records_of(HEALTHY), repairs=[Point(raw=1.5, **NOTHING)]).output
    assert json.loads(message.value)["a"] is None


def test_a_users_own_repair_field_is_kept():
    (message,) = through(codec_for(), records_of(HEALTHY | {"repair": "due"}), repairs=[Point()]).output
    assert json.loads(message.value)["repair"] == "due"
    assert json.loads(dict(message.headers)["tsmend-repair"])["a"]["reason"] == "flagged"


def test_a_nested_repair():
    codec = codec_for({"fields": {"a": "air.PM2.5"}})
    (message,) = through(codec, records_of(b'{"time":0,"air":{"x":1.0,"PM2.5":NaN}}'), repairs=[Point()]).output
    assert message.value.startswith(b'{"time":0,"air":{"x":1.0,"PM2.5":1.5},"repair":')


def test_fills_go_before_the_reading_and_copy_none_of_its_text():
    ending = HEALTHY | {"sensor": 7, "state": "stop", "gps": {"zone": "32U", "x": 1}, "seq": 9, "a_flag": "false"}
    records = records_of(HEALTHY, b"junk", ending, headers=[*TRACE, ("tsmend-gap", b"200")])
    fills = [gap(reading=1, sensor="7", time=NOON_US - slot * MINUTE, channel=c) for slot in (2, 1) for c in (0, 2)]
    encoded = through(codec_for(), records, fills=fills)
    first, early, late, last = encoded.output
    assert (first, last, encoded.fills) == (records[0], records[2], 2)
    assert (late.key, late.headers, late.offset) == (b"k", TRACE, 102)
    assert json.loads(early.value) == {
        "sensor": 7,
        "time": "2024-03-01T11:58:00Z",
        "a": 1.5,
        "c": 1.5,
        "repair": {"a": ORIGIN, "c": ORIGIN},
    }


def test_a_fill_copies_the_fields_that_are_said_never_to_change():
    codec = codec_for(copy_fields=["site", "gps.x", "lacking", "b", "a_flag", "time"])
    ending = HEALTHY | {"site": "north", "state": "stop", "gps": {"fix": "3d", "x": 1}, "a_flag": True}
    fill = json.loads(through(codec, records_of(ending), fills=[gap()]).output[0].value)
    assert fill.pop("repair") == {"a": ORIGIN}
    assert fill == {"sensor": "s1", "time": "2024-03-01T11:59:00Z", "site": "north", "gps": {"x": 1}, "a": 1.5}


def test_a_silent_sensors_fill_takes_nothing_from_another_sensor():
    records = records_of(HEALTHY | {"site": "north"}, headers=TRACE)
    fill, _ = through(codec_for(copy_fields=["site"]), records, fills=[gap(sensor="s2")]).output
    assert (fill.key, fill.headers) == (b"s2", ())
    assert json.loads(fill.value) == {"sensor": "s2", "time": "2024-03-01T11:59:00Z", "a": 1.5, "repair": {"a": ORIGIN}}


def test_a_long_text_is_not_multiplied():
    records = records_of(HEALTHY | {"log": "x" * MAX_COPIED_BYTES})
    fill, _ = through(codec_for(copy_fields=["log"]), records, fills=[gap()]).output
    assert "log" not in json.loads(fill.value)


def test_a_fill_spells_a_split_time_and_a_record_time():
    codec = codec_for({"time_field": ("day", "at")})
    fill, _ = through(codec, records_of({"day": "1 Mar 2024", "at": "12:00", "a": 1}), fills=[gap(sensor="k")]).output
    assert fill.value.startswith(b'{"day":"01 Mar 2024","at":"11:59",')
    fill, _ = through(codec_for({"record_time": True}), records_of({"a": 1}), fills=[gap(sensor="k")]).output
    assert (fill.timestamp, list(json.loads(fill.value))) == ((NOON_US - MINUTE) // 1000, ["a", "repair"])


def test_the_long_form_has_a_fill_for_each_channel():
    codec = codec_for({"channel_field": "metric", "fields": {"b": "humidity"}})
    records = records_of({"sensor": "s1", "time": NOON, "metric": "a", "value": 1})
    fills = through(codec, records, fills=[gap(), gap(channel=1, value=40)]).output[:2]
    assert [(fill["metric"], fill["value"]) for fill in (json.loads(f.value) for f in fills)] == [
        ("a", 1.5),
        ("humidity", 40),
    ]


def test_a_revision_holds_sensor_time_values_and_repair():
    records = records_of({"sensor": None, "time": 1709294400, "a": 1, "site": "north"}, key=b"s1", headers=TRACE)
    (revision,) = through(codec_for(), records, revisions=[gap()]).revised
    assert json.loads(revision.value) == {"sensor": "s1", "time": 1709294340, "a": 1.5, "repair": {"a": ORIGIN}}
    assert (revision.key, dict(revision.headers)) == (b"s1", {"tsmend-format": b"1"})


def test_remarks_are_headers_and_leave_the_value_alone():
    records = records_of(HEALTHY, HEALTHY, HEALTHY, headers=TRACE)
    notes = [(0, Note.LONG_GAP, 200), (1, Note.SUPERSEDES, NOON_US + 500_000), (2, Note.LATE, 0)]
    output = through(codec_for(), records, suspects=[(0, 0), (0, 2)], notes=notes).output
    assert [message.value for message in output] == [record.value for record in records]
    assert [message.headers[1:] for message in output] == [
        [
            ("tsmend-suspect", b'["a","c"]'),
            ("tsmend-suspect-cause", b'{"a":"flat","c":"flat"}'),
            ("tsmend-gap", b"200"),
        ],
        [("tsmend-supersedes", b"2024-03-01T12:00:00.500Z")],
        [],
    ]


def test_a_rejected_record_keeps_its_bytes():
    records = records_of(HEALTHY, HEALTHY | {"time": "soon"}, headers=TRACE)
    encoded = through(codec_for(), records)
    (rejected,) = encoded.rejected
    assert (encoded.output, rejected.key, rejected.value) == (records[:1], b"k", records[1].value)
    assert dict(rejected.headers) == {
        "trace": b"1",
        "tsmend-format": b"1",
        "tsmend-cause": b"time",
        "tsmend-detail": b"cannot read 'soon' in 'time' as a time",
        "tsmend-offset": b"101",
    }
