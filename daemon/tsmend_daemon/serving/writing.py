"""Writing one partition's output together with its input offset.

Each input partition has a producer of its own, whose transactional id names the partition. Starting it fences
every earlier owner, and settles whatever transaction they left open. A producer that has failed in any way
is never used again.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.structs import OffsetAndMetadata

from tsmend.errors import SettingError
from tsmend_daemon.codecs.messages import Record
from tsmend_daemon.connection import client_options
from tsmend_daemon.serving.commits import Commit, Metadata, read_commits
from tsmend_daemon.serving.packing import Packer, in_parts
from tsmend_daemon.serving.stepping import Work
from tsmend_daemon.serving.topics import Topic
from tsmend_daemon.settings import ServeSettings

LAST_SEQUENCE = 1 << 30  # aiokafka's sequence numbers turn negative at twice this
_RETRY_MS = 25
_LONGEST_TRANSACTION = 900  # seconds: what brokers allow by default

Offsets = dict[TopicPartition, OffsetAndMetadata]


class TooLarge(errors.KafkaError):  # type: ignore[misc]
    """The broker refused a batch for its size. The next attempt packs it differently."""


def transactional_id(settings: ServeSettings, partition: int) -> str:
    return f"{settings.group_id}/{settings.input_topic}/{partition}"


async def _all(*steps: Awaitable[Any]) -> None:
    """Runs the steps together, and stops at the first to fail."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def discard(producer: AIOKafkaProducer) -> None:
    """Drops a producer without a word to the broker. In an outage `stop()` never returns."""
    producer._closed = True
    for task in asyncio.all_tasks():
        coroutine: Any = task.get_coro()
        if inspect.iscoroutine(coroutine) and inspect.getcoroutinelocals(coroutine).get("self") is producer._sender:
            task.cancel()
    await asyncio.wait([asyncio.create_task(producer.client.close())], timeout=1)


class Writer:
    """One input partition's way out. `commit_plainly` commits offsets where there are no transactions."""

    def __init__(
        self,
        settings: ServeSettings,
        partition: int,
        topics: Mapping[str, Topic],
        commit_plainly: Callable[[Offsets], Awaitable[None]],
    ) -> None:
        self._settings = settings
        self._source = TopicPartition(settings.input_topic, partition)
        self._commit_plainly = commit_plainly
        self._transactional = settings.delivery == "exactly-once"
        names = (settings.output_topic, settings.revised_topic, settings.rejected_topic)
        self._packers = [Packer(topics[name], self._transactional) for name in names]
        self._producer: AIOKafkaProducer = None

    @asynccontextmanager
    async def fenced(self) -> AsyncIterator[None]:
        """Within the block, this writer is the partition's only one, or else its commits fail."""
        settings = self._settings
        self._producer = producer = AIOKafkaProducer(
            **client_options(settings),
            enable_idempotence=True,
            transactional_id=transactional_id(settings, self._source.partition) if self._transactional else None,
            transaction_timeout_ms=round(min(2 * settings.broker_timeout, _LONGEST_TRANSACTION) * 1000),
            retry_backoff_ms=_RETRY_MS,
        )
        try:
            await self._start()
            yield
        finally:
            await discard(producer)

    async def _start(self) -> None:
        names = [packer.topic.name for packer in self._packers]
        try:
            async with self._deadline():
                self._producer.client.set_topics(names)
                await self._producer.start()
                await _all(*map(self._producer.partitions_for, names))
        except errors.InvalidTransactionTimeout:
            raise SettingError("broker_timeout is over half of the broker's transaction.max.timeout.ms") from None
        except TimeoutError:
            hint = "; with under three brokers, transaction.state.log.replication.factor and .min.isr must be lowered"
            raise errors.KafkaError(f"no producer could start in time{hint * self._transactional}") from None

    @property
    def worn(self) -> bool:
        """Time for a new producer."""
        return bool(max(self._producer._txn_manager._sequence_numbers.values(), default=0) >= LAST_SEQUENCE)

    async def commits(self, partitions: Iterable[int]) -> dict[int, Commit]:
        async with self._deadline():
            return await read_commits(self._producer.client, self._settings.group_id, self._source.topic, partitions)

    async def commit(self, offset: int, metadata: Metadata, work: Work | None = None) -> set[int]:
        """Commits the work's output with the offset. Returns the offsets of records diverted to the rejected topic.

        After an error the commit may still have landed: fence again, and read the offset.
        """
        offsets = {self._source: OffsetAndMetadata(offset, metadata.encode())}
        diverted: set[int] = set()
        async with self._deadline():
            if self._transactional:
                await self._producer.begin_transaction()
                send_offsets = self._producer.send_offsets_to_transaction(offsets, self._settings.group_id)
                # aiokafka would commit after a batch has failed, so every delivery is awaited first.
                await _all(self._send(work, diverted), send_offsets)
                await self._producer.commit_transaction()
            else:
                await self._send(work, diverted)
                await self._commit_plainly(offsets)
        for packer in self._packers:
            packer.committed()
        return diverted

    def _deadline(self) -> asyncio.Timeout:
        return asyncio.timeout(self._settings.broker_timeout)

    async def _send(self, work: Work | None, diverted: set[int]) -> None:
        if work is None:
            return
        parcels = zip(self._packers, (work.encoded.output, work.encoded.revised, work.encoded.rejected), strict=True)
        misfits: dict[str, list[Record]] = {packer.topic.name: [] for packer in self._packers}
        await _all(*(self._deliver(packer, some, misfits[packer.topic.name]) for packer, some in parcels if some))
        oversized = misfits.pop(self._settings.rejected_topic)
        causes = {record.offset: topic for topic, records in misfits.items() for record in records}
        diverted.update(causes)
        rejected = self._packers[-1]
        await self._deliver(rejected, [work.divert(*cause) for cause in sorted(causes.items())], oversized)
        parts = [part for record in oversized for part in in_parts(record, rejected.limit)]
        await self._deliver(rejected, parts, unsendable := list[Record]())
        if unsendable:
            raise SettingError(f"{rejected.topic.name} takes no message of even {rejected.limit} bytes")

    async def _deliver(self, packer: Packer, records: Sequence[Record], misfits: list[Record]) -> None:
        """Returns once the broker has every record, bar the misfits. One batch is in flight at a time."""
        topic = packer.topic
        for batch in packer.pack(records, misfits):
            partition = self._source.partition % topic.partitions
            try:
                await (await self._producer.send_batch(batch, topic.name, partition=partition))
            except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
                packer.refused(batch)
                raise TooLarge(f"{topic.name} refused a batch of {batch.plain_bytes:,} bytes") from None
            except errors.InvalidTimestampError:
                raise SettingError(
                    f"{topic.name} refuses a timestamp that the input accepted: give it the input's "
                    "message.timestamp.before.max.ms and message.timestamp.after.max.ms"
                ) from None
