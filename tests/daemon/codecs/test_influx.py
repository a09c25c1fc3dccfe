import json

import pytest
from line_protocol_parser import parse_line

from tests.support.wire import NOON_US, NOTHING, Point, codec_for, gap, records_of, through
from tsmend.readings import Mark
from tsmend_daemon.codecs.messages import MAX_LINES, Cause

CODEC = codec_for(format="influx")
NANOS = NOON_US * 1000
ESCAPED = rb'air\ now,sensor=s\,1,si\=te=a\b\ c a=99.50,b=7i,c=8u,note="say \"a=1, b\" \\",ok=T %d' % NANOS
SENSOR = r"air now,sensor=s\,1,si\=te=a\\b c"


def test_escapes_and_types():
    readings = CODEC.decode(records_of(ESCAPED)).readings
    assert (readings.sensors, readings.times.tolist(), readings.values.tolist()) == (
        [SENSOR],
        [NOON_US],
        [[99.5, 7, 8]],
    )


def test_the_key_and_the_record_stand_in():
    readings = CODEC.decode(records_of(b"air a=1,a_flag=true\r\n")).readings
    assert (readings.sensors, readings.times.tolist(), readings.marks[0, 0]) == (["air,k"], [NOON_US], Mark.FLAGGED)


def test_no_time_at_all():
    assert CODEC.decode(records_of(b"air a=1", timestamp=-1)).rejections[0].cause == Cause.TIME


@pytest.mark.parametrize("line", [b"air", b"air a", b"air a=", b"air,x a=1", b'air a="1', b"air a=1x", b"air a=1 soon"])
def test_one_bad_line_rejects_its_record(line):
    decoded = CODEC.decode(records_of(b"air a=1\n" + line, b"air a=2"))
    assert [rejection[:2] for rejection in decoded.rejections] == [(0, Cause.SYNTAX)]
    assert decoded.readings.values[:, 0].tolist() == [2]


def test_too_many_lines():
    assert CODEC.decode(records_of(b"air a=1\n" * (MAX_LINES + 1))).rejections[0].cause == Cause.SIZE


def test_a_repair_keeps_each_fields_type_and_the_rest_of_the_line():
    points = [Point(channel=1, value=6.6), Point(channel=2, value=3)]
    (message,) = through(CODEC, records_of(ESCAPED), repairs=points).output
    assert message.value == ESCAPED.replace(b"b=7i,c=8u", b"b=7i,c=3u")
    assert json.loads(dict(message.headers)["tsmend-repair"]).keys() == {"b", "c"}


def test_a_value_that_cannot_be_repaired_is_left_out():
    records = records_of(b"air a=1,b=2 1", b"air a=1 1")
    output = through(CODEC, records, repairs=[Point(**NOTHING), Point(1, **NOTHING)]).output
    assert [message.value for message in output] == [b"air b=2 1", b"air repair_empty=true 1"]


def test_several_lines_in_a_record():
    records = records_of(b"# comment\ndisk free=1\nair a=1 1\nair  a=2  2\n", b"disk free=1\n")
    decoded = CODEC.decode(records)
    assert (decoded.positions.tolist(), decoded.others) == ([0, 0], 1)
    message, _ = through(CODEC, records, repairs=[Point()], suspects=[(1, 0)]).output
    assert message.value == b"# comment\ndisk free=1\nair a=1.5 1\nair  a=2  2\n"
    assert list(dict(message.headers)) == ["tsmend-repair:3", "tsmend-suspect:4", "tsmend-suspect-cause:4"]


def test_fills_and_revisions_belong_to_the_series():
    points = [gap(sensor=SENSOR, value=2), gap(sensor=SENSOR, channel=1, value=2)]
    encoded = through(CODEC, records_of(ESCAPED), fills=points, revisions=points)
    fill, revision, original = (parse_line(m.value) for m in (encoded.output[0], *encoded.revised, encoded.output[1]))
    assert revision == original | {"fields": {"a": 2, "b": 2}, "time": NANOS - 60 * 10**9}
    assert [type(revision["fields"][name]) for name in "ab"] == [float, int]
    assert fill == revision


def test_a_fill_keeps_the_type_of_a_field_that_the_next_line_lacks():
    codec, points = codec_for(format="influx"), [gap(sensor="air,k", channel=c, value=2) for c in range(3)]
    codec.decode(records_of(b"air b=7i,c=8u\ncpu b=0.5"))
    encoded = through(codec, records_of(b"air a=1 %d" % NANOS), fills=points, revisions=points)
    assert [m.value.split()[1] for m in (encoded.output[0], *encoded.revised)] == [b"a=2,b=2i,c=2u"] * 2
    assert through(codec, records_of(b"air b_truth=3"), repairs=[Point(channel=1, value=3)]).output[0].value == (
        b"air b_truth=3,b=3i"
    )


def test_a_field_of_unknown_type_is_left_out_and_counted():
    points = [gap(sensor="air,k", channel=channel) for channel in (0, 1)]
    encoded = through(codec_for(format="influx"), records_of(b"air a=1 %d" % NANOS), fills=points)
    fill, _ = encoded.output
    assert (fill.value.split()[1], encoded.skipped_fills) == (b"a=1.5", 1)
    assert json.loads(dict(fill.headers)["tsmend-repair"]).keys() == {"a"}
