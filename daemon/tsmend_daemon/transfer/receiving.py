"""What a topic holds now, committed, partition by partition. It joins no group and commits nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.client import AIOKafkaClient

from tsmend.errors import SettingError
from tsmend_daemon.codecs.messages import Record
from tsmend_daemon.connection import BrokerError, client_options, explained, reach
from tsmend_daemon.serving.fetching import Fetcher
from tsmend_daemon.serving.topics import describe
from tsmend_daemon.settings import ConnectionSettings

_CHUNK = 20_000

Consume = Callable[[int, list[Record]], None]


class Reader:
    def __init__(self, client: AIOKafkaClient, topic: str, spans: dict[int, range], timeout: float) -> None:
        self.client, self._topic, self._spans, self._timeout = client, topic, spans, timeout

    async def read(self, consume: Callable[[list[Record]], None]) -> None:
        """Hands over all the records, in chunks."""
        await self._read(self._spans, lambda _, records: consume(records))

    async def newest(self, count: int) -> dict[int, list[Record]]:
        """The records at the last `count` offsets of each partition that has any."""
        found: dict[int, list[Record]] = {partition: [] for partition in self._spans}
        spans = {partition: span[-count:] for partition, span in self._spans.items()}
        await self._read(spans, lambda partition, records: found[partition].extend(records))
        return found

    async def _read(self, spans: dict[int, range], consume: Consume) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                fetcher = Fetcher(self.client, self._topic, tasks)
                for partition, span in spans.items():
                    await self._drain(fetcher, partition, span, consume)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _drain(self, fetcher: Fetcher, partition: int, span: range, consume: Consume) -> None:
        offset = span.start
        with fetcher.feed(partition, offset) as feed:
            while offset < span.stop:
                try:
                    await asyncio.wait_for(feed.wait(), self._timeout)
                except TimeoutError:
                    raise BrokerError(f"Kafka sent nothing of partition {partition} for {self._timeout:g} s") from None
                records, offset = feed.peek(_CHUNK, span.stop)
                consume(partition, records)
                feed.drop_before(offset)
                await asyncio.sleep(0)


@asynccontextmanager
async def reading(topic: str, settings: ConnectionSettings, last: int | None = None) -> AsyncIterator[Reader]:
    """`last` keeps to the records of that many microseconds before now, by their timestamps."""
    await reach(settings)
    options = client_options(settings)
    client = AIOKafkaClient(**options)
    try:
        with explained():
            await client.bootstrap()
            if not (found := (await describe(client, [topic])).get(topic)):
                raise SettingError(f"the topic {topic} does not exist")
            await client.set_topics([topic])
            async with AIOKafkaConsumer(**options, isolation_level="read_committed") as consumer:
                spans = await _spans(consumer, [TopicPartition(topic, n) for n in range(found.partitions)], last)
            yield Reader(client, topic, spans, settings.broker_timeout)
    finally:
        await client.close()


async def _spans(consumer: AIOKafkaConsumer, partitions: list[TopicPartition], last: int | None) -> dict[int, range]:
    starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
    if last is not None:
        since = max(0, time.time_ns() // 10**6 - last // 1000)
        found = await consumer.offsets_for_times(dict.fromkeys(partitions, since))
        starts = {partition: first.offset if first else ends[partition] for partition, first in found.items()}
    return {each.partition: range(starts[each], ends[each]) for each in partitions if starts[each] < ends[each]}
