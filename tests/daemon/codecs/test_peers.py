"""A repair names its peers in each format, and the format's usual library still reads the message."""

import json

import pytest

from tests.support.formats import FORMATS
from tests.support.registry import schema_registry
from tests.support.wire import NOON_US, Point, codec_for, gap, records_of, through
from tsmend_daemon.codecs.messages import Message

PEERS = (("007", "a"), ('="x",\n y', "温度"))
NAMED = [{"sensor": sensor, "channel": channel} for sensor, channel in PEERS]


def repair_of(message):
    header = dict(message.headers).get("tsmend-repair")
    return json.loads(header) if header else json.loads(message.value)["repair"]


@pytest.mark.parametrize("form", FORMATS, ids=lambda each: each.name)
def test_repairs_fills_and_revisions_name_their_peers(form):
    with schema_registry() as registry:
        ((key, value),) = form.writer(registry.url)("s0", NOON_US, {"a": 999.0}, "a")
        codec, own = codec_for(form.mapping, **form.options(registry.url)), {"sensor": form.naming.format("s0")}
        point, records = Point(peers=PEERS, **own), [Message(0, NOON_US // 1000, key, value)]
        encoded = through(codec, records, repairs=[point], fills=[gap(peers=PEERS, **own)], revisions=[point])
        assert [repair_of(message)["a"]["peers"] for message in (*encoded.output, *encoded.revised)] == [NAMED] * 3
        for message in encoded.output:
            assert form.reader(registry.url)(message.key, message.value, message.timestamp)[2]["a"] == 1.5


def test_a_repair_that_leaned_on_none_has_no_such_key():
    points = [Point(peers=PEERS), Point(channel=1)]
    (message,) = through(codec_for(), records_of({"time": 0, "a": 1, "b": 2}), repairs=points).output
    assert ["peers" in entry for entry in repair_of(message).values()] == [True, False]
