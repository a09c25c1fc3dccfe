"""aiokafka's traps, on Apache Kafka. Each scenario passes as the daemon stands, and fails with its guard taken out."""

import asyncio
import time
from contextlib import nullcontext
from itertools import count

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from aiokafka.producer.transaction_manager import TransactionManager
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.models import small_model_path
from tests.support.serving import Pipeline, frozen, producer, until
from tests.support.streams import NOISE, reading
from tsmend.engine.engine import Engine
from tsmend_daemon.serving import writing
from tsmend_daemon.serving.commits import Metadata
from tsmend_daemon.serving.group import Group
from tsmend_daemon.serving.topics import Topic
from tsmend_daemon.serving.writing import Writer
from tsmend_daemon.settings import ServeSettings

READINGS = [reading("s", slot) for slot in range(40)]

both_ways = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])


def holds_only_if(guarded):
    return nullcontext() if guarded else pytest.raises(AssertionError)


def writer_for(pipeline, **settings):
    names = [pipeline.output + suffix for suffix in ("", ".revised", ".rejected")]
    topics = {name: Topic(name, 1, 1, {}) for name in names}
    return Writer(ServeSettings(**pipeline.settings | settings), 0, topics, None)


@both_ways
def test_1_a_failed_batch_never_commits_its_offsets(single, monkeypatch, guarded):
    send_batch = AIOKafkaProducer.send_batch

    async def forget_the_delivery(*arguments, **keywords):
        await send_batch(*arguments, **keywords)
        return asyncio.sleep(0)

    if not guarded:
        monkeypatch.setattr(AIOKafkaProducer, "send_batch", forget_the_delivery)
    sizes = [1000] * 8 + [20_000, 1000]
    messages = [reading("s", slot, note=NOISE[slot * 1000 :][:size]) for slot, size in enumerate(sizes)]
    with single.thread() as daemon:
        daemon.ready()
        admin = single.cluster.admin()
        limit = ConfigEntry("max.message.bytes", "3000", incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", single.output, incremental_configs=[limit])
        admin.incremental_alter_configs([topic])[topic].result(60)
        until(lambda: admin.describe_configs([topic])[topic].result(60)[limit.name].value == limit.value)
        single.send(messages, **{"linger.ms": 100})
        single.drain(daemon)
    with holds_only_if(guarded):
        assert single.read() == messages[:8] + messages[9:]
        assert [record.value for record in single.read(".rejected")] == [messages[8].value]


@both_ways
def test_2_a_zombie_cannot_commit(single, monkeypatch, guarded):
    if not guarded:
        monkeypatch.setattr(writing, "transactional_id", lambda *_, ids=count(): f"{single.group}-{next(ids)}")  # noqa: B008
    single.run()

    async def commits_after_losing_the_partition():
        zombie, owner = writer_for(single), writer_for(single)
        async with zombie.fenced(), owner.fenced():
            try:
                await zombie.commit(7, Metadata.first(0, 1))
            except KafkaError:
                return False
            return True

    landed = asyncio.run(commits_after_losing_the_partition())
    with holds_only_if(guarded):
        assert (landed, single.commits()[0].offset) == (False, 0)


def test_2_an_owner_fenced_by_a_stale_member_starts_again(single):
    with single.thread() as daemon:
        single.send(READINGS[:20])
        single.drain(daemon)
        stale = producer(single.cluster.address, **{"transactional.id": f"{single.group}/{single.input}/0"})
        stale.init_transactions(60)
        stale.begin_transaction()
        stale.produce(single.output, b"never committed", partition=0)
        stale.flush(60)
        single.send(READINGS[20:])
        single.drain(daemon)
    assert single.read() == READINGS
    assert (daemon.metric("commit_failures_total"), daemon.metric("messages_total")) == (1, len(READINGS))


@both_ways
def test_3_a_restore_may_outlast_the_session(single, monkeypatch, tmp_path, guarded):
    single.send(READINGS[:20])
    single.run()
    single.send(READINGS[20:])
    absorb, assigned, restored = Engine.absorb, Group.on_partitions_assigned, []

    def slowly(*arguments):
        time.sleep(0 if restored else 4.5)
        restored.append(absorb(*arguments))

    async def wait_in_the_callback(group, partitions):
        assigned(group, partitions)
        await asyncio.to_thread(until, lambda: restored)

    monkeypatch.setattr(Engine, "absorb", slowly)
    if not guarded:
        monkeypatch.setattr(Group, "on_partitions_assigned", wait_in_the_callback)
    with single.thread(session_timeout=3, state_dir=tmp_path / "elsewhere") as daemon:
        members = until(single.members)
        single.drain(daemon)
        with holds_only_if(guarded):
            assert single.members() == members
    assert single.read() == READINGS


@both_ways
def test_4_the_producer_is_replaced_before_its_sequence_wraps(single, monkeypatch, guarded):
    begin, producers = TransactionManager.__init__, count()

    def well_used(manager, *arguments):
        begin(manager, *arguments)
        if not next(producers):
            manager._sequence_numbers.default_factory = lambda: 2**31 - 5

    monkeypatch.setattr(TransactionManager, "__init__", well_used)
    if not guarded:
        monkeypatch.setattr(writing, "LAST_SEQUENCE", 2**32)
    with single.thread() as daemon:
        for some in (READINGS[:3], READINGS[3:20], READINGS[20:]):
            single.send(some)
            single.drain(daemon)
    assert single.read() == READINGS
    with holds_only_if(guarded):
        assert daemon.metric("commit_failures_total") == 0


@both_ways
def test_5_a_commit_in_an_outage_ends_at_its_deadline(stoppable, tmp_path, monkeypatch, guarded):
    if not guarded:
        monkeypatch.setattr(Writer, "_deadline", lambda _: asyncio.timeout(None))
    single = Pipeline(stoppable, tmp_path, small_model_path(), input_topic=stoppable.topic(1))
    single.run()

    async def gives_up():
        writer = writer_for(single)
        async with writer.fenced():
            writer._settings = writer._settings.model_copy(update={"broker_timeout": 0.5})
            with frozen(stoppable.process):
                attempt = asyncio.create_task(writer.commit(0, Metadata.first(0, 1)))
                await asyncio.wait([attempt], timeout=3)
                return attempt.done() and isinstance(attempt.exception(), TimeoutError)

    ended = asyncio.run(gives_up())
    with holds_only_if(guarded):
        assert ended


def test_5_a_commit_that_timed_out_but_landed_is_not_repeated(single, monkeypatch):
    commit, commits = AIOKafkaProducer.commit_transaction, count()

    async def lose_an_answer(client):
        await commit(client)
        if next(commits) == 1:
            raise TimeoutError

    monkeypatch.setattr(AIOKafkaProducer, "commit_transaction", lose_an_answer)
    single.send(READINGS)
    daemon = single.run(commit_messages=10)
    assert single.read() == READINGS
    assert (daemon.metric("commit_failures_total"), daemon.metric("messages_total")) == (1, len(READINGS))


def test_5_a_daemon_in_an_outage_is_unready_but_alive_and_can_stop(stoppable, tmp_path):
    single = Pipeline(stoppable, tmp_path, small_model_path(), input_topic=stoppable.topic(1))
    single.run()
    with single.thread(broker_timeout=2, stop_timeout=1) as daemon:
        daemon.ready()
        with frozen(stoppable.process):
            until(lambda: daemon.health.why_unready() == "waiting for the broker")
            assert daemon.health.why_unhealthy() is None
        single.send(READINGS)
        single.drain(daemon)
        with frozen(stoppable.process):
            daemon.daemon.ask_to_stop()
            daemon.ending.result(30)
    assert single.read() == READINGS
