"""A bounded buffer of one partition's records."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from operator import attrgetter

from tsmend.errors import TsmendError
from tsmend_daemon.codecs.messages import Record
from tsmend_daemon.kafka.batches import Compression, FetchedBatch, unpack

BUFFER_BYTES = 1 << 20
_BYTES_PER_RECORD = 512  # a chunk of larger records holds fewer

offset_of = attrgetter("offset")
_value_of = attrgetter("value")


def _size(records: Sequence[Record]) -> int:
    return sum(map(len, filter(None, map(_value_of, records))))


class Feed:
    """One partition's records, from an offset on."""

    def __init__(self, offset: int, topic_id: str | None = None) -> None:
        self.topic_id = topic_id
        self.compression = Compression.NONE  # of the last compressed batch that was unpacked
        self.fetch_offset = offset
        self.end = offset  # the partition's last stable offset, when last heard
        self._batches: deque[FetchedBatch] = deque()
        self._bytes = 0
        self._records: list[Record] = []  # all that lie before `_unpacked_to` and are not yet dropped
        self._offset = self._unpacked_to = offset
        self._error: TsmendError | None = None
        self._arrived = asyncio.Event()
        self._answered = asyncio.Event()

    @property
    def has_room(self) -> bool:
        return self._bytes < BUFFER_BYTES and self._error is None

    @property
    def may_have_more(self) -> bool:
        """False once it is known that all which the partition holds has been dropped."""
        return not self._answered.is_set() or self._offset < self.end

    def receive(self, batches: Sequence[FetchedBatch], end: int) -> None:
        self.end = end
        self._answered.set()
        if batches:
            self._batches.extend(batches)
            self._bytes += sum(len(batch.data) for batch in batches)
            self.fetch_offset = batches[-1].next_offset
            self._arrived.set()

    def fail(self, error: TsmendError) -> None:
        self._error = error
        self._arrived.set()
        self._answered.set()

    async def answered(self) -> None:
        """Returns once the partition's leader has answered, if only to say that there is nothing to read."""
        await self._answered.wait()
        if self._error:
            raise self._error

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
            self.compression = batch.compression or self.compression
            room -= _size(records)
            self._records += records
            self._bytes -= len(batch.data)
            self._unpacked_to = batch.next_offset
