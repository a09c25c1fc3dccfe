"""Which partition last heard each series, once the input has gained partitions.

That moves most keys, and each would look silent for ever on the partition that it left.
"""

import asyncio
from contextlib import suppress

from tsmend.engine.health import Name
from tsmend.errors import TsmendError
from tsmend_daemon.codecs.messages import Record
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.offsets import EARLIEST, LATEST, list_offsets
from tsmend_daemon.serving.topics import Topics
from tsmend_daemon.status.records import Latest
from tsmend_daemon.transfer.receiving import Reader

_READ_EVERY = 3


class Moves:
    """Follows all of `OUT.series`, from the first time that it is asked to."""

    def __init__(self, client: Client, topics: Topics) -> None:
        self._client, self._topics = client, topics
        self._heard: dict[Name, tuple[float, int]] = {}
        self._read_to: dict[tuple[str | None, int], int] = {}  # by the topic's id and partition
        self._wanted, self._tried = asyncio.Event(), False

    def follow(self) -> bool:
        """Whether the topic has been read yet, as far as it can be."""
        self._wanted.set()
        return self._tried

    def has_left(self, partition: int, name: Name, since: float) -> bool:
        """Whether another partition has heard a series after this time, in seconds."""
        heard, where = self._heard.get(name, (0, partition))
        return where != partition and heard > since

    async def run(self) -> None:
        await self._wanted.wait()
        while True:
            with suppress(TsmendError):  # the reporters meet the same errors, and name them
                await self._read()
            self._tried = True
            await asyncio.sleep(_READ_EVERY)

    async def _read(self) -> None:
        topic = await self._topics.series()
        places = range(topic.partitions)
        starts = await list_offsets(self._client, topic.name, places, EARLIEST)
        ends = await list_offsets(self._client, topic.name, places, LATEST, committed=True)
        spans = {at: range(max(starts[at], self._read_to.get((topic.id, at), 0)), ends[at]) for at in places}
        await Reader(self._client, topic, {at: span for at, span in spans.items() if span}).read(self._note)
        self._read_to = {(topic.id, at): end for at, end in ends.items()}

    def _note(self, records: list[Record]) -> None:
        (latest := Latest()).add(records)
        for one in latest.series(strict=False):
            name, heard = (one.sensor, one.channel), (one.heard.timestamp(), one.partition)
            self._heard[name] = max(heard, self._heard.get(name, heard))
