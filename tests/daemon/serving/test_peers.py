"""Peers on other partitions, through a real broker."""

import json
from collections import Counter

import pytest

from tests.support.serving import Pipeline, until
from tests.support.streams import GUSTS, PERIOD, START, Stream, flat, reading, total_error, unaccounted
from tsmend_daemon.codecs.codec import Codec

SENSORS, SLOTS = 12, 500
STREAM = Stream.uniform(SENSORS, SLOTS, 1, gusts=GUSTS)
PLACES = [0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2]  # so that equal numbers of records end at very different times


def spread(messages):
    return [one._replace(partition=PLACES[int(one.key[1:])]) if one.key != b"noise" else one for one in messages]


def error_of(pipeline):
    return total_error(pipeline.read(), STREAM.truth)


@pytest.fixture(scope="module")
def in_one_partition(kafka, tmp_path_factory, peered_model):
    """The error that a file would have."""
    pipeline = Pipeline(kafka, tmp_path_factory.mktemp("one"), peered_model, input_topic=kafka.topic(1))
    pipeline.send(flat(STREAM.slots))
    pipeline.run()
    return error_of(pipeline)


def test_a_backlog_is_repaired_as_one_stream_is_and_decoded_once(
    kafka, tmp_path, peered_model, in_one_partition, monkeypatch
):
    """The fourth partition is empty."""
    pipeline, decode, decoded = Pipeline(kafka, tmp_path, peered_model, commit_messages=400), Codec.decode, Counter()
    pipeline.send(sent := spread(flat(STREAM.slots)))

    def counting(codec, records, **options):
        decoded.update(record.value for record in records)
        return decode(codec, records, **options)

    monkeypatch.setattr(Codec, "decode", counting)
    pipeline.run()
    assert decoded == Counter(message.value for message in sent)
    assert not unaccounted(sent, pipeline.outputs())
    assert error_of(pipeline) < 1.05 * in_one_partition
    repairs = [json.loads(one.value).get("repair", {}) for one in pipeline.read() if one.partition == 0]
    assert {peer["sensor"] for repair in repairs for peer in repair.get("a", {}).get("peers", ())} - {"s0"}

    apart = Pipeline(kafka, tmp_path, peered_model, input_topic=pipeline.input, peers="partition")
    apart.run()
    assert error_of(apart) > 1.05 * in_one_partition


def test_a_partition_whose_clock_stands_still_does_not_starve_the_others(kafka, tmp_path, peered_model):
    pipeline = Pipeline(kafka, tmp_path, peered_model, commit_messages=2)
    pipeline.send([reading("stuck", -START // PERIOD, 0)] * 20_000 + [reading("s1", slot, 1) for slot in range(10)])
    with pipeline.thread() as daemon:
        until(lambda: daemon.check() or pipeline.commits()[1].offset == 10, "the healthy partition")
        assert pipeline.commits()[0].offset < 20_000


def test_a_partition_that_has_moved_is_no_longer_read(kafka, tmp_path, peered_model):
    """Its state is kept alive here, as a traceback may keep it until the next collection."""
    pipeline = Pipeline(kafka, tmp_path, peered_model, input_topic=kafka.topic(2), session_timeout=3)
    pipeline.send([reading(f"s{sensor}", slot, sensor % 2) for slot in range(20) for sensor in range(SENSORS)])
    with pipeline.thread() as daemon:
        pipeline.drain(daemon)
        stepper = daemon.daemon._stepper
        kept = dict(stepper.held)
        with pipeline.thread(state_dir=tmp_path / "other"):
            until(lambda: len(stepper.held) == 1, "a partition to move")
            (ours,) = stepper.held
            pipeline.send([reading(f"s{ours}", 20, ours, a_flag=True)])
            pipeline.drain(daemon)
    peers = json.loads([one for one in pipeline.read() if one.partition == ours][-1].value)["repair"]["a"]["peers"]
    assert len(kept) == 2
    assert {int(peer["sensor"][1:]) % 2 for peer in peers} == {ours}
