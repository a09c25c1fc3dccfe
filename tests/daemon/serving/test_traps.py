"""The traps of exactly-once, on Apache Kafka. Each passes as the daemon stands, and fails with its guard taken out."""

import asyncio
import time
from contextlib import asynccontextmanager, nullcontext, suppress
from itertools import count

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.support.models import small_model_path
from tests.support.serving import QUIET, Pipeline, after_each_answer, frozen, producer, send, until
from tests.support.streams import NOISE, reading
from tsmend.engine.engine import Engine
from tsmend.errors import SettingError
from tsmend_daemon.kafka import protocol
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.errors import Code, Refused, Unreachable
from tsmend_daemon.kafka.group import Group
from tsmend_daemon.kafka.producer import Producer
from tsmend_daemon.kafka.topics import describe
from tsmend_daemon.serving import writing
from tsmend_daemon.serving.commits import Metadata
from tsmend_daemon.serving.reporting import Reporter
from tsmend_daemon.serving.topics import topic_names
from tsmend_daemon.serving.writing import Writer
from tsmend_daemon.settings import ServeSettings

READINGS = [reading("s", slot) for slot in range(40)]

both_ways = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])


def holds_only_if(guarded):
    return nullcontext() if guarded else pytest.raises(AssertionError)


@asynccontextmanager
async def fenced_writer(pipeline):
    settings = ServeSettings(**pipeline.settings)
    async with Client(settings, topic_names(settings)) as client:
        writer = Writer(client, None, settings, 0)
        await writer.fence(await describe(client))
        yield writer


def lose_answer(number):
    answers = count()

    def act(_):
        if next(answers) == number:
            raise Unreachable("the answer was lost")

    return act


@both_ways
def test_1_a_failed_batch_never_commits_its_offsets(single, monkeypatch, guarded):
    send = Producer.send

    async def forget_the_delivery(*arguments):
        with suppress(Refused):
            await send(*arguments)

    if not guarded:
        monkeypatch.setattr(Producer, "send", forget_the_delivery)
    sizes = [1000] * 8 + [20_000, 1000]
    messages = [reading("s", slot, note=NOISE[slot * 1000 :][:size]) for slot, size in enumerate(sizes)]
    with single.thread() as daemon:
        daemon.ready()
        single.cluster.configure(single.output, "max.message.bytes", "3000")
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
        async with fenced_writer(single) as zombie, fenced_writer(single):
            try:
                await zombie.commit(7, Metadata.first(0, 1))
            except Refused:
                return False
            return True

    landed = asyncio.run(commits_after_losing_the_partition())
    with holds_only_if(guarded):
        assert (landed, single.commits()[0].offset) == (False, 0)


def test_2_an_owner_fenced_by_a_stale_member_starts_again(single, monkeypatch):
    """With no health reports, the daemon is sure to have no transaction open while the stale member starts."""
    monkeypatch.setattr(Reporter, "report", lambda _: asyncio.sleep(0.05))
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
    absorb, join, restored = Engine.absorb_together, Group._join, []

    def slowly(*arguments):
        time.sleep(0 if restored else 4.5)
        restored.append(absorb(*arguments))

    async def hold_up_the_heartbeat(group):
        await join(group)
        await asyncio.to_thread(until, lambda: restored)

    monkeypatch.setattr(Engine, "absorb_together", slowly)
    if not guarded:
        monkeypatch.setattr(Group, "_join", hold_up_the_heartbeat)
    with single.thread(session_timeout=3, state_dir=tmp_path / "elsewhere") as daemon:
        members = until(single.members)
        single.drain(daemon)
        with holds_only_if(guarded):
            assert single.members() == members
    assert single.read() == READINGS


@both_ways
def test_4_sequence_numbers_wrap_as_the_broker_expects(single, monkeypatch, guarded):
    begin, producers = Producer.__init__, count()

    def well_used(producer, *arguments):
        begin(producer, *arguments)
        if not next(producers):
            producer._sequences.default_factory = lambda: 2**31 - 5

    def turn_negative(sequence, records):
        return (sequence + records + 2**31) % 2**32 - 2**31

    monkeypatch.setattr(Producer, "__init__", well_used)
    if not guarded:
        monkeypatch.setattr("tsmend_daemon.kafka.producer.next_sequence", turn_negative)
    with nullcontext() if guarded else pytest.raises(SettingError, match="as invalid"), single.thread() as daemon:
        for some in (READINGS[:3], READINGS[3:20], READINGS[20:]):
            single.send(some)
            single.drain(daemon)
    with holds_only_if(guarded):
        assert (single.read(), daemon.metric("commit_failures_total")) == (READINGS, 0)


@both_ways
def test_5_a_commit_in_an_outage_ends_at_its_deadline(stoppable, tmp_path, guarded):
    single = Pipeline(stoppable, tmp_path, small_model_path(), input_topic=stoppable.topic(1))
    single.run()

    async def gives_up():
        async with fenced_writer(single) as writer:
            writer._client.timeout = 0.5 if guarded else 3600
            with frozen(stoppable.process):
                attempt = asyncio.create_task(writer.commit(0, Metadata.first(0, 1)))
                await asyncio.wait([attempt], timeout=3)
                return attempt.done() and isinstance(attempt.exception(), Unreachable)

    ended = asyncio.run(gives_up())
    with holds_only_if(guarded):
        assert ended


def test_5_a_commit_that_timed_out_but_landed_is_not_repeated(single, monkeypatch):
    after_each_answer(monkeypatch, "EndTxnRequest", lose_answer(1))
    single.send(READINGS)
    daemon = single.run(commit_messages=10)
    assert single.read() == READINGS
    assert (daemon.metric("commit_failures_total"), daemon.metric("messages_total")) == (1, len(READINGS))


def test_5_a_batch_whose_answer_was_lost_is_sent_again_and_stored_once(single, monkeypatch):
    after_each_answer(monkeypatch, "ProduceRequest", lose_answer(1))
    single.send(READINGS)
    daemon = single.run(commit_messages=10, delivery="at-least-once")
    assert (single.read(), daemon.metric("commit_failures_total")) == (READINGS, 0)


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


@both_ways
def test_6_offsets_that_are_still_to_be_applied_are_waited_for(single, monkeypatch, guarded):
    """Up to 3.9.0, a coordinator may leave our own last offsets pending. Here another transaction holds some so."""
    if not guarded:
        fetch = protocol.OffsetFetch
        monkeypatch.setattr(protocol, "OffsetFetch", lambda *arguments: fetch(*arguments[:-1], False))
    single.run()
    single.send(READINGS)
    earlier = producer(single.cluster.address, **{"transactional.id": single.cluster.name()})
    earlier.init_transactions(60)
    earlier.begin_transaction()
    send(earlier, single.output, READINGS[:20])
    group = Consumer(QUIET | {"group.id": single.group}).consumer_group_metadata()
    earlier.send_offsets_to_transaction([TopicPartition(single.input, 0, 20)], group, 60)
    answers = []
    after_each_answer(monkeypatch, "OffsetFetch", answers.append)
    with single.thread() as daemon:
        until(lambda: answers)
        earlier.commit_transaction(60)
        until(lambda: daemon.metric("messages_total") >= 20)
    with holds_only_if(guarded):
        assert single.read() == READINGS


def test_6_a_coordinator_that_is_still_loading_does_not_make_the_group_look_new(single, monkeypatch):
    answers = count()

    def still_loading(response):
        if next(answers) < 3:
            response.topics, response.error_code = [], Code.COORDINATOR_LOAD_IN_PROGRESS

    single.send(READINGS)
    single.run()
    after_each_answer(monkeypatch, "OffsetFetch", still_loading)
    single.run()
    assert single.read() == READINGS
