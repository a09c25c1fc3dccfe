"""A daemon that starts again goes on as if it had never stopped."""

import asyncio
import json
import logging
import os
import shutil
import threading
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.support.serving import until
from tests.support.streams import Verdict, compare, faulty_stream, flat, reading
from tsmend.engine import handover
from tsmend.engine.engine import Engine
from tsmend_daemon.kafka.errors import Code, Refused
from tsmend_daemon.serving import resuming, snapshots
from tsmend_daemon.serving.writing import Writer

SLOTS = list(faulty_stream(4, 6500, partitions=1))  # over three weeks
EARLY, LATE = flat(SLOTS[:6000]), flat(SLOTS[6000:])


@pytest.fixture
def restores(caplog):
    caplog.set_level(logging.INFO, "tsmend_daemon")
    return lambda: [record for record in caplog.records if record.message == "restored"]


def snapshot_of(pipeline):
    (path,) = pipeline.settings["state_dir"].rglob("*.safetensors")
    return path


def expire(pipeline, offset):
    admin = pipeline.cluster.admin()
    for answer in admin.delete_records([TopicPartition(pipeline.input, 0, offset)]).values():
        answer.result(60)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "none": (lambda path: None, "snapshot", 0),
    "deleted": (lambda path: shutil.rmtree(path.parent.parent), "log", 0),
    "flipped": (flip_a_byte, "log", 1),
    "cut": (lambda path: os.truncate(path, 1000), "log", 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_restart_changes_no_value(single, undisturbed, restores, damage):
    harm, source, refused = DAMAGE[damage]
    single.send(EARLY)
    single.run(commit_messages=1000)
    harm(snapshot_of(single))
    single.send(LATE)
    daemon = single.run()
    assert (restores()[-1].source, daemon.metric("snapshots_total", result="refused")) == (source, refused)
    assert 0 < restores()[-1].replayed < len(EARLY) * 0.8 if source == "log" else restores()[-1].replayed == 0
    assert compare(single.outputs(), undisturbed(single)) == Verdict()


def test_an_old_snapshot_is_caught_up_from_the_log(single, undisturbed, restores, tmp_path):
    single.send(EARLY[:-500])
    single.run()
    single.send(EARLY[-500:])
    single.run(state_dir=tmp_path / "elsewhere")
    single.send(LATE)
    single.run()
    assert (restores()[-1].source, restores()[-1].replayed) == ("snapshot", 500)
    assert compare(single.outputs(), undisturbed(single)) == Verdict()


def test_a_snapshot_of_another_topic_of_the_same_name_is_set_aside(single):
    single.send([reading("s", slot, a=999.0) for slot in range(5)])
    single.run()
    single.cluster.delete(single.input)
    single.cluster.topic(1, name=single.input)
    until(lambda: single.commits()[0].offset < 0)
    single.send([reading("s", 5, a=None)])
    assert single.run().metric("snapshots_total", result="refused") == 1
    assert json.loads(single.read()[-1].value)["a"] is None
    assert snapshot_of(single).with_suffix(".refused").exists()


def test_snapshots_are_written_while_running_and_a_failed_one_stops_nothing(single):
    with single.thread(snapshot_interval=0) as daemon:
        single.send([reading("s", 0)])
        until(lambda: daemon.metric("snapshots_total", result="written"))
        folder = snapshot_of(single).parent
        shutil.rmtree(folder)
        folder.touch()
        single.send([reading("s", 1)])
        until(lambda: daemon.metric("snapshots_total", result="failed"))
        single.send([reading("s", 2)])
        single.drain(daemon)
    assert len(single.read()) == 3


def test_no_memory_for_a_snapshot_stops_nothing(single, restores, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    single.send([reading("s", 0)])
    single.run()
    monkeypatch.setattr(handover, "export", exhausted)
    monkeypatch.setattr(Engine, "restore", exhausted)
    with single.thread(snapshot_interval=0) as daemon:
        for slot in (1, 2):
            single.send([reading("s", slot)])
            single.drain(daemon)
    assert (len(single.read()), restores()[-1].source) == (3, "log")
    assert daemon.metric("snapshots_total", result="failed") >= 2


def test_a_partition_stands_still_while_its_arrays_are_written_and_the_others_go_on(pipeline, monkeypatch):
    """That is what lets a snapshot be written from the state itself, with no copy."""
    save_file, entered, go_on = snapshots.save_file, threading.Event(), threading.Event()

    def slowly(*arguments):
        entered.set()
        go_on.wait(120)
        save_file(*arguments)

    monkeypatch.setattr(snapshots, "save_file", slowly)
    with pipeline.thread(snapshot_interval=0) as daemon:
        try:
            pipeline.send([reading("held", 0, partition=0)])
            assert entered.wait(120)
            for slot in (1, 2):
                pipeline.send([reading("held", slot, partition=0), reading("free", slot, partition=1)])
                until(lambda slot=slot: pipeline.commits()[1].offset == slot)
            assert pipeline.commits()[0].offset == 1
        finally:
            go_on.set()
        pipeline.drain(daemon)


def test_a_snapshot_that_was_put_off_is_written_although_no_more_messages_come(single, monkeypatch):
    busy = iter([True, True])
    monkeypatch.setattr(snapshots.Snapshots, "busy", property(lambda _: next(busy, False)))
    single.send([reading("s", 0)])
    with single.thread(snapshot_interval=0) as daemon:
        until(lambda: daemon.metric("snapshots_total", result="written") >= 1)


def test_writing_a_snapshot_copies_no_array(tmp_path):
    arrays = {"large": np.ones(32 << 20, np.uint8)}
    tracemalloc.start()
    try:
        snapshots._write(tmp_path / "state.safetensors", "{}", arrays, lambda: None)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_old_snapshots_of_other_partitions_are_removed(single, monkeypatch):
    monkeypatch.setattr("tsmend_daemon.serving.daemon._TIDY_EVERY", 0.5)
    single.run()
    ours = snapshot_of(single).parent
    old, recent = (shutil.copytree(ours, ours.with_name(name)) for name in "12")
    for folder in (ours, old):
        os.utime(folder, (0, 0))
    with single.thread():
        until(lambda: not old.exists())
    assert ours.exists()
    assert recent.exists()


def test_start_latest_warms_from_the_log_and_commits_its_choice(single, undisturbed, restores, monkeypatch):
    monkeypatch.setattr(resuming, "_FIRST_STRIDE", 1100)
    single.send(EARLY)
    single.run(start="latest")
    assert single.read() == []
    assert 0 < restores()[0].replayed < len(EARLY)
    single.send(LATE)
    single.run(start="latest")
    got, whole = single.read(), undisturbed(single)[""]
    assert len(got) >= len(LATE) - 10
    assert compare({"": got}, {"": whole[-len(got) :]}) == Verdict()


def test_a_partition_added_later_is_read_whole(single):
    single.cluster.topic(2, name=single.output)
    admin = single.cluster.admin()
    single.run(start="latest")
    admin.create_partitions([NewPartitions(single.input, 2)])[single.input].result(60)
    until(lambda: len(single.commits()) == 2)
    single.send([reading("s", 0, partition=1)])
    single.run(start="latest")
    assert single.read() == [reading("s", 0, partition=1)]


def test_expired_offsets_are_a_counted_loss(single, caplog):
    messages = [reading("s", slot) for slot in range(50)]
    single.send(messages[:10])
    single.run()
    single.send(messages[10:])
    expire(single, 30)
    assert single.run(max_gap=0).metric("expired_messages_total") == 20
    assert "retention removed 20 offsets from 10 on" in caplog.text
    assert [record.value for record in single.read()] == [message.value for message in messages[:10] + messages[30:]]
    assert single.run().metric("expired_messages_total") == 0


def test_history_cut_short_by_retention_is_logged(single, caplog, tmp_path):
    single.send([reading("s", slot) for slot in range(50)])
    single.run()
    expire(single, 30)
    single.send([reading("s", 50, a=None)])
    assert single.run(state_dir=tmp_path / "elsewhere").metric("expired_messages_total") == 0
    assert "retention has removed 30 offsets of history" in caplog.text
    assert json.loads(single.read()[-1].value)["a"] == pytest.approx(20, abs=3)


def test_offsets_set_back_by_an_operator_are_repaired_again_alike(single):
    single.send(flat(SLOTS[:300]))
    single.run()
    first = single.read()
    request = [ConsumerGroupTopicPartitions(single.group, [TopicPartition(single.input, 0, 600)])]
    admin = single.cluster.admin()
    admin.alter_consumer_group_offsets(request)[single.group].result(60)
    single.run()
    again = single.read()[len(first) :]
    assert 500 < len(again) < len(first)
    assert compare({"": again}, {"": first[-len(again) :]}) == Verdict()


def test_a_rebalance_leaves_the_partitions_that_stay_alone(pipeline, undisturbed, restores, tmp_path):
    slots = list(faulty_stream(8, 300))
    with pipeline.thread(session_timeout=30) as first:
        pipeline.send(flat(slots[:100]))
        pipeline.drain(first)
        with pipeline.thread(state_dir=tmp_path / "second") as second:
            second.ready()
            pipeline.send(flat(slots[100:200]))
            pipeline.drain(first, second)
        pipeline.send(flat(slots[200:]))
        pipeline.drain(first)
    assert [record.source for record in restores()] == ["log"] * 6 + ["snapshot"] * 2
    assert second.metric("messages_total") > 0
    assert compare(pipeline.outputs(), undisturbed(pipeline)) == Verdict()


def test_a_partition_whose_commit_fails_just_as_it_leaves_can_come_back(pipeline, monkeypatch, tmp_path):
    commit, hung = Writer.commit, set()

    async def fail_when_cancelled(writer, offset, metadata, work=None, report=None):
        if work and writer.partition not in hung:
            hung.add(writer.partition)
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            raise Refused(Code.PRODUCER_FENCED, "commit")
        return await commit(writer, offset, metadata, work, report)

    monkeypatch.setattr(Writer, "commit", fail_when_cancelled)
    pipeline.send([reading(f"s{partition}", 0, partition) for partition in range(4)])
    with pipeline.thread(stop_timeout=0.5) as first:
        until(lambda: len(hung) == 4)
        with pipeline.thread(state_dir=tmp_path / "second") as second:
            until(lambda: second.metric("messages_total") == 2)
            first.ready()
        gone = sorted({record.partition for record in pipeline.read()})
        pipeline.send([reading(f"s{partition}", 1, partition) for partition in gone])
        until(lambda: first.metric("messages_total") == 2)
    assert [record.partition for record in pipeline.read()] == sorted(gone * 2)


def test_without_transactions_a_rebalance_keeps_warm_state_and_repeats_nothing(pipeline, undisturbed, restores):
    slots = list(faulty_stream(8, 200))
    with pipeline.thread(delivery="at-least-once") as first:
        pipeline.send(flat(slots[:100]))
        pipeline.drain(first)
        with pipeline.thread(delivery="at-least-once") as second:
            pipeline.send(flat(slots[100:]))
            second.ready()
            until(lambda: [record.source for record in restores()].count("memory") >= 2)
            pipeline.drain(first, second)
    assert compare(pipeline.outputs(), undisturbed(pipeline)) == Verdict()


def test_a_static_member_restarts_without_a_rebalance(pipeline, restores, caplog):
    with pipeline.thread(instance_id="stays", session_timeout=60) as stays:
        stays.ready()
        with pipeline.thread(instance_id="restarts", session_timeout=60) as restarts:
            restarts.ready()
        caplog.clear()
        with pipeline.thread(instance_id="restarts", session_timeout=60) as restarts:
            restarts.ready()
    assert caplog.messages.count("assigned") == 1
    assert [record.source for record in restores()] == ["snapshot"] * 2
