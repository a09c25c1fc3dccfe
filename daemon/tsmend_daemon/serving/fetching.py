"""Reading the input: one fetch loop for each broker, and a bounded buffer for each partition."""

import asyncio
import random
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any

from aiokafka import TopicPartition
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError, for_code
from aiokafka.protocol.fetch import FetchRequest

from tsmend_daemon.codecs.messages import Record
from tsmend_daemon.serving.unpacking import Batch, split, unpack

_PARTITION_BYTES = 1 << 20
_RESPONSE_BYTES = 16 << 20
_BYTES_PER_RECORD = 512  # a chunk of larger records holds fewer
_IDLE_WAIT_MS = 500
_BUSY_WAIT_MS = 25  # while a full buffer, or a feed about to open, may need this connection soon
_SETTLING = 1  # seconds after one feed opens in which others are likely to
_PACE = 0.002  # seconds between fetches once caught up
_RETRY = 0.5
_READ_COMMITTED = 1

offset_of = attrgetter("offset")
_value_of = attrgetter("value")


def _size(records: Sequence[Record]) -> int:
    return sum(map(len, filter(None, map(_value_of, records))))


class Feed:
    """One partition's records, from an offset on."""

    def __init__(self, offset: int) -> None:
        self.fetch_offset = offset
        self.end = offset  # the partition's last stable offset, when last heard
        self._batches: deque[Batch] = deque()
        self._bytes = 0
        self._records: list[Record] = []  # all that lie before `_unpacked_to` and are not yet dropped
        self._offset = self._unpacked_to = offset
        self._error: KafkaError | None = None
        self._arrived = asyncio.Event()

    @property
    def has_room(self) -> bool:
        return self._bytes < _PARTITION_BYTES and self._error is None

    def receive(self, batches: Sequence[Batch], end: int) -> None:
        self.end = end
        if batches:
            self._batches.extend(batches)
            self._bytes += sum(len(batch.data) for batch in batches)
            self.fetch_offset = batches[-1].next_offset
            self._arrived.set()

    def fail(self, error: KafkaError) -> None:
        self._error = error
        self._arrived.set()

    async def wait(self) -> None:
        """Returns once there is something to pass, if only a transaction marker."""
        while not self._batches and self._offset >= self._unpacked_to:
            if self._error:
                raise self._error
            self._arrived.clear()
            await self._arrived.wait()

    def peek(self, most: int, before: int | None = None) -> tuple[list[Record], int]:
        """The next records, and the offset that follows them."""
        self._unpack(most)
        records = self._records[:most]
        after = self._records[most].offset if len(self._records) > most else self._unpacked_to
        if before is not None and after > before:
            return records[: bisect_left(records, before, key=offset_of)], before
        return records, after

    def drop_before(self, offset: int) -> None:
        del self._records[: bisect_left(self._records, offset, key=offset_of)]
        self._offset = offset

    def _unpack(self, most: int) -> None:
        room = most * _BYTES_PER_RECORD - _size(self._records)
        while self._batches and len(self._records) < most and room > 0:
            batch = self._batches.popleft()
            records = unpack(batch)
            if records and records[0].offset < self._offset:
                del records[: bisect_left(records, self._offset, key=offset_of)]
            room -= _size(records)
            self._records += records
            self._bytes -= len(batch.data)
            self._unpacked_to = batch.next_offset


class Fetcher:
    """Keeps every open feed supplied. It rides out leader changes and outages; other errors go to the feed."""

    def __init__(self, client: AIOKafkaClient, topic: str, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._topic = topic
        self._tasks = tasks
        self._feeds: dict[int, Feed] = {}
        self._serving: set[int | None] = set()
        self._settled_at = 0.0
        self.failing: set[int | None] = set()  # brokers whose last fetch failed

    @contextmanager
    def feed(self, partition: int, offset: int) -> Iterator[Feed]:
        self._feeds[partition] = feed = Feed(offset)
        self._settled_at = time.monotonic() + _SETTLING
        self._serve_leaders()
        try:
            yield feed
        finally:
            del self._feeds[partition]

    def _leader(self, partition: int) -> int | None:
        leader: int | None = self._client.cluster.leader_for_partition(TopicPartition(self._topic, partition))
        return None if leader == -1 else leader

    def _serve_leaders(self) -> None:
        for node in set(map(self._leader, self._feeds)) - self._serving:
            self._serving.add(node)
            self._tasks.create_task(self._serve(node))

    async def _serve(self, node: int | None) -> None:
        """Fetches from one broker while it leads a partition of ours. With no broker, asks who does."""
        while led := {partition: feed for partition, feed in self._feeds.items() if self._leader(partition) == node}:
            if node is not None and await self._fetch(node, led):
                self.failing.discard(node)
            else:
                self.failing.add(node)
                await asyncio.gather(self._client.force_metadata_update(), asyncio.sleep(_RETRY))
            self._serve_leaders()
        self._serving.remove(node)
        self.failing.discard(node)
        self._serve_leaders()

    async def _fetch(self, node: int, led: dict[int, Feed]) -> bool:
        """One request. False if the broker is away, or no longer leads all of these partitions."""
        wanted = [(partition, feed.fetch_offset, _PARTITION_BYTES) for partition, feed in led.items() if feed.has_room]
        if not wanted:
            await asyncio.sleep(_BUSY_WAIT_MS / 1000)
            return True
        random.shuffle(wanted)  # a full response cuts the last partitions short
        wait = _IDLE_WAIT_MS if len(wanted) == len(led) and time.monotonic() > self._settled_at else _BUSY_WAIT_MS
        request = FetchRequest(wait, 1, _RESPONSE_BYTES, _READ_COMMITTED, [(self._topic, wanted)])
        with suppress(KafkaError):
            response = await self._client.send(node, request)
            delivered = [_deliver(led[row[0]], row) for _, rows in response.topics for row in rows]
            if all(feed.fetch_offset >= feed.end for feed in led.values()):
                await asyncio.sleep(_PACE)
            return bool(delivered) and all(delivered)
        return False


def _deliver(feed: Feed, row: tuple[Any, ...]) -> bool:
    _, code, _, stable_end, _, aborted, *_, payload = row
    try:
        if code:
            raise for_code(code)()
        feed.receive(list(split(payload or b"", aborted or ())), stable_end)
    except KafkaError as error:
        # A topic that has gone may come back as another of the same name, so its reader must start again.
        if not error.retriable or isinstance(error, UnknownTopicOrPartitionError):
            feed.fail(error)
        return False
    return True
