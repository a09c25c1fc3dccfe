"""Reading a topic: one fetch loop for each broker that leads a partition of ours."""

import asyncio
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from tsmend.errors import TsmendError
from tsmend_daemon.kafka import protocol
from tsmend_daemon.kafka.batches import split
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.connections import Broker, throttle_of
from tsmend_daemon.kafka.errors import RETRIABLE, BrokerError, Outage, Refused, TopicGone, Unreachable, check
from tsmend_daemon.kafka.feed import BUFFER_BYTES, Feed

_RESPONSE_BYTES = 16 << 20
_IDLE_WAIT_MS = 500
_BUSY_WAIT_MS = 25  # while a full buffer, or a feed about to open, may need this loop soon
_SETTLING = 1  # seconds after one feed opens in which others are likely to
_PACE = 0.002  # seconds between fetches once caught up
_RETRY = 0.25

_Route = tuple[Broker | None, str | None]  # the leader, and the id of the topic


class Fetcher:
    """Keeps every open feed supplied. It rides out leader changes and outages; other errors go to the feed."""

    def __init__(self, client: Client, topic: str, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._topic = topic
        self._tasks = tasks
        self._feeds: dict[int, Feed] = {}
        self._serving: dict[_Route, Outage] = {}
        self._settled_at = 0.0

    @property
    def failure(self) -> BrokerError | None:
        """Why some partition's fetches are failing."""
        return next(filter(None, (outage.cause for outage in self._serving.values())), None)

    @contextmanager
    def feed(self, partition: int, offset: int, topic_id: str | None = None) -> Iterator[Feed]:
        """With a `topic_id`, the feed ends in TopicGone and never yields a later topic's records."""
        self._feeds[partition] = feed = Feed(offset, topic_id)
        self._settled_at = time.monotonic() + _SETTLING
        self._serve_leaders()
        try:
            yield feed
        finally:
            del self._feeds[partition]

    def _route(self, partition: int) -> _Route:
        with suppress(TsmendError):
            return self._client.layout.leader(self._topic, partition), self._feeds[partition].topic_id
        return None, self._feeds[partition].topic_id

    def _serve_leaders(self) -> None:
        for route in set(map(self._route, self._feeds)) - self._serving.keys():
            self._serving[route] = Outage()
            self._tasks.create_task(self._serve(route))

    async def _serve(self, route: _Route) -> None:
        """Fetches from one broker while it leads a partition of ours. With no broker, asks who does."""
        while led := {partition: feed for partition, feed in self._feeds.items() if self._route(partition) == route}:
            try:
                await self._fetch(route, led)
                self._serving[route].note(None)
            except BrokerError as error:
                self._serving[route].note(error)
                await self._client.recover(error)
                self._fail_the_orphans(led)
                await asyncio.sleep(_RETRY)
            self._serve_leaders()
        del self._serving[route]
        self._serve_leaders()

    async def _fetch(self, route: _Route, led: Mapping[int, Feed]) -> None:
        broker, topic_id = route
        if not (wanted := [(partition, feed.fetch_offset) for partition, feed in led.items() if feed.has_room]):
            return await asyncio.sleep(_BUSY_WAIT_MS / 1000)
        if broker is None:
            raise Unreachable(f"no broker leads partition {min(led)} of {self._topic}")
        random.shuffle(wanted)  # a full response cuts the last partitions short
        wait = _IDLE_WAIT_MS if len(wanted) == len(led) and time.monotonic() > self._settled_at else _BUSY_WAIT_MS
        request = protocol.Fetch(self._topic, topic_id, wanted, wait, BUFFER_BYTES, _RESPONSE_BYTES)
        response = await self._client.send(broker, request, wait / 1000)
        check(getattr(response, "error_code", 0), f"read {self._topic}")
        rows = [row for _, rows in response.topics for row in rows]
        if topic_id and not protocol.fetched_by_id(response) and any(row[-1] for row in rows):
            await self._confirm(broker, topic_id)
        if errors := [error for row in rows if (error := self._deliver(led[row[0]], row))]:
            raise errors[0]
        caught_up = all(feed.fetch_offset >= feed.end for feed in led.values())
        # A fetch over its quota is answered with no partitions at all, and the time to wait.
        if pause := max(throttle_of(response), _PACE * (caught_up or not rows)):
            await asyncio.sleep(pause)

    async def _confirm(self, leader: Broker, topic_id: str) -> None:
        """Where a fetch goes by name, the topic must still have its id afterwards."""
        topic = (await self._client.layout_from(leader, [self._topic])).topics.get(self._topic)
        if not topic or topic.id != topic_id:
            raise TopicGone(f"the topic {self._topic} was deleted")

    def _deliver(self, feed: Feed, row: tuple[Any, ...]) -> Refused | None:
        """Returns an error that asking again may get past."""
        partition, code, _, stable_end, *_, payload = row
        try:
            check(code, f"read partition {partition} of {self._topic}", topic=self._topic)
            feed.receive(list(split(payload or b"", row[5] or ())), stable_end)
        except TsmendError as error:
            if isinstance(error, Refused) and error.code in RETRIABLE:
                return error
            feed.fail(error)
        return None

    def _fail_the_orphans(self, led: Mapping[int, Feed]) -> None:
        layout = self._client.layout
        for partition, feed in led.items():
            try:
                layout.leader(self._topic, partition)
            except Unreachable, Refused:
                continue
            except TsmendError as error:
                feed.fail(error)
            else:
                if feed.topic_id and feed.topic_id != layout.topics[self._topic].id:
                    feed.fail(TopicGone(f"the topic {self._topic} was deleted and made again"))
