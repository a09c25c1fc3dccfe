"""What a topic holds now, committed, partition by partition. It joins no group and commits nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from tsmend.errors import SettingError
from tsmend_daemon.codecs.messages import Record
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.errors import BrokerError
from tsmend_daemon.kafka.fetcher import Fetcher
from tsmend_daemon.kafka.offsets import EARLIEST, LATEST, list_offsets
from tsmend_daemon.kafka.topics import Topic, describe
from tsmend_daemon.settings import ConnectionSettings

_CHUNK = 20_000

Consume = Callable[[int, list[Record]], None]


class Reader:
    def __init__(self, client: Client, topic: Topic, spans: dict[int, range]) -> None:
        self.client, self._topic, self._spans = client, topic, spans

    async def read(self, consume: Callable[[list[Record]], None]) -> None:
        """Hands over all the records, in chunks."""
        await self._read(self._spans, lambda _, records: consume(records))

    async def read_partitions(self, consume: Consume) -> None:
        """As `read`, with each chunk's partition."""
        await self._read(self._spans, consume)

    async def newest(self, count: int) -> dict[int, list[Record]]:
        """The records at the last `count` offsets of each partition that has any."""
        found: dict[int, list[Record]] = {partition: [] for partition in self._spans}
        spans = {partition: span[-count:] for partition, span in self._spans.items()}
        await self._read(spans, lambda partition, records: found[partition].extend(records))
        return found

    async def _read(self, spans: dict[int, range], consume: Consume) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                fetcher = Fetcher(self.client, self._topic.name, tasks)
                for partition, span in spans.items():
                    await self._drain(fetcher, partition, span, consume)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _drain(self, fetcher: Fetcher, partition: int, span: range, consume: Consume) -> None:
        offset = span.start
        with fetcher.feed(partition, offset, self._topic.id) as feed:
            while offset < span.stop:
                try:
                    await asyncio.wait_for(feed.wait(), self.client.timeout)
                except TimeoutError:
                    silence = f"Kafka sent nothing of partition {partition} for {self.client.timeout:g} s"
                    raise fetcher.failure or BrokerError(silence) from None
                records, offset = feed.peek(_CHUNK, span.stop)
                consume(partition, records)
                feed.drop_before(offset)
                await asyncio.sleep(0)


@asynccontextmanager
async def reading(
    topic: str, settings: ConnectionSettings, last: int | None = None, *, also: Sequence[str] = ()
) -> AsyncIterator[Reader]:
    """`last` keeps to the records of that many microseconds before now, by their timestamps.

    The reader's client knows the topics in `also` as well.
    """
    async with Client(settings, sorted({topic, *also})) as client:
        if not (found := (await describe(client)).get(topic)):
            raise SettingError(f"the topic {topic} does not exist")
        yield Reader(client, found, await _spans(client, found, last))


async def _spans(client: Client, topic: Topic, last: int | None) -> dict[int, range]:
    partitions = range(topic.partitions)
    since = EARLIEST if last is None else max(0, time.time_ns() // 10**6 - last // 1000)
    starts = await list_offsets(client, topic.name, partitions, since, committed=True)
    ends = await list_offsets(client, topic.name, partitions, LATEST, committed=True)
    return {each: range(starts[each], ends[each]) for each in partitions if 0 <= starts[each] < ends[each]}
