"""The cluster as one process sees it: which broker to ask, and asking again.

The layout is read every two seconds, from whichever broker answers first. That is how a frozen broker is noticed:
the cluster drops it within seconds, long before a request to it would time out.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Self

from aiokafka.protocol.coordination import FindCoordinatorRequest

from tsmend.errors import TsmendError
from tsmend_daemon.kafka import protocol
from tsmend_daemon.kafka.connections import Broker, Pool, bootstrap_brokers
from tsmend_daemon.kafka.errors import MOVED, RETRIABLE, BrokerError, Code, Refused, TopicGone, Unreachable, check
from tsmend_daemon.settings import ConnectionSettings

_WATCH_EVERY = 2
_HEAD_START = 0.5  # seconds that one broker has to answer, before the next is asked as well
_SPREADING = 1  # seconds in which news of a topic reaches every broker
_PAUSES = (0.004, 0.25)  # the first and the longest between two attempts


class Role(IntEnum):
    """What a coordinator looks after."""

    GROUP = 0
    TRANSACTION = 1


@dataclass(frozen=True, slots=True)
class TopicLayout:
    id: str | None  # None before Kafka 2.8
    leaders: Mapping[int, int]  # by partition
    replicas: int


@dataclass(frozen=True, slots=True)
class Layout:
    cluster_id: str | None = None
    brokers: Mapping[int, Broker] = field(default_factory=dict)
    controller: int = -1
    topics: Mapping[str, TopicLayout] = field(default_factory=dict)
    errors: Mapping[str, int] = field(default_factory=dict)  # for the topics that were asked about and are not there

    @classmethod
    def of(cls, response: Any) -> Self:
        topics, errors, with_ids = {}, {}, protocol.has_topic_ids(response)
        for row in response.topics:
            code, name, *_ = row
            topic_id, partitions = (row[2], row[4]) if with_ids else (None, row[3])
            if code or not partitions:
                errors[name] = code
            else:
                leaders = {partition: leader for _, partition, leader, *_ in partitions}
                topics[name] = TopicLayout(topic_id, leaders, len(partitions[0][4 if with_ids else 3]))
        brokers = {node: Broker(node, host, port) for node, host, port, _ in response.brokers}
        return cls(response.cluster_id, brokers, response.controller_id, topics, errors)

    def partitions(self, topic: str) -> int:
        return len(self.topics[topic].leaders) if topic in self.topics else 0

    def leader(self, topic: str, partition: int) -> Broker:
        if topic not in self.topics:
            if (code := self.errors.get(topic, 0)) != Code.UNKNOWN_TOPIC_OR_PARTITION:
                check(code, f"find the topic {topic}", topic=topic)
            raise TopicGone(f"the topic {topic} does not exist")
        if (leader := self.topics[topic].leaders.get(partition)) is None:
            raise TopicGone(f"the topic {topic} has no partition {partition}")
        if leader not in self.brokers:
            raise Unreachable(f"no broker leads partition {partition} of {topic}")
        return self.brokers[leader]


class Client:
    """Use it as a context manager, and call `refresh` first. It keeps up with the layout of `topics`."""

    def __init__(self, settings: ConnectionSettings, topics: Sequence[str] = ()) -> None:
        self.timeout = settings.broker_timeout
        self.topics = topics
        self.layout = Layout()
        self._bootstrap = bootstrap_brokers(settings)
        self._pool = Pool(settings)
        self._coordinators: dict[tuple[Role, str], Broker] = {}
        self._missed_at: dict[str, float] = {}
        self._responsive: Broker | None = None
        self._refreshing: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._watching = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        await _cancel([self._watching, *filter(None, [self._refreshing])])
        self._pool.close()

    async def refresh(self) -> None:
        """Reads the layout again. Callers that come at the same time share one request."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._refresh())
            self._refreshing.add_done_callback(_seen)
        await asyncio.shield(self._refreshing)

    async def layout_of(self, topics: Sequence[str], *, create: bool = False) -> Layout:
        """With `create`, a broker that makes topics on demand makes these."""
        known = random.sample(list(self.layout.brokers.values()), len(self.layout.brokers))
        untried, attempts = [*known, *self._bootstrap], list[asyncio.Task[Layout]]()
        try:
            while untried or not all(attempt.done() for attempt in attempts):
                if untried:
                    attempts.append(asyncio.create_task(self.layout_from(untried.pop(0), topics, create=create)))
                waiting = [attempt for attempt in attempts if not attempt.done()]
                await asyncio.wait(waiting, timeout=_HEAD_START, return_when=asyncio.FIRST_COMPLETED)
                for attempt in attempts:
                    if attempt.done() and not attempt.exception():
                        return attempt.result()
        finally:
            await _cancel(attempts)
        failures = [error for attempt in attempts if (error := attempt.exception())]
        raise min(failures, key=lambda error: isinstance(error, BrokerError))

    async def layout_from(self, broker: Broker, topics: Sequence[str], *, create: bool = False) -> Layout:
        layout = Layout.of(await self.send(broker, protocol.Metadata(topics, create)))
        if not layout.brokers:
            raise Unreachable(f"{broker} knows of no live broker")
        self._responsive = broker
        return layout

    def any_broker(self) -> Broker:
        brokers = list(self.layout.brokers.values())
        return self._responsive if self._responsive and self._responsive in brokers else random.choice(brokers)

    async def send(self, broker: Broker, request: Any, wait: float = 0) -> Any:
        """`wait` is how long the broker may rightly keep this request."""
        return await self._pool.send(broker, request, self.timeout + wait)

    async def ask_coordinator(self, role: Role, key: str, request: Any, wait: float = 0) -> Any:
        if (role, key) not in self._coordinators:
            self._coordinators[role, key] = await self._find_coordinator(role, key)
        return await self.send(self._coordinators[role, key], request, wait)

    async def recover(self, error: BrokerError) -> None:
        """Forgets and reads again whatever this error shows to be out of date."""
        if not isinstance(error, Refused) or error.code in MOVED:
            self._coordinators.clear()
            with suppress(BrokerError):
                await self.refresh()

    async def retrying[T](self, attempt: Callable[[], Awaitable[T]], *, idempotent: bool = True) -> T:
        """Tries for up to `timeout`, and then raises the last cause.

        A request that got no answer may still arrive, even after its successors. It is sent again only if idempotent.
        """
        pause, cause = _PAUSES[0], None
        give_up_at = asyncio.get_running_loop().time() + self.timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                while True:
                    try:
                        return await attempt()
                    except (Refused, Unreachable) as error:
                        if not (error.code in RETRIABLE if isinstance(error, Refused) else idempotent):
                            self._coordinators.clear()
                            raise
                        cause = error
                    deadline.reschedule(give_up_at)  # the first attempt has its own, which names the broker
                    await self.recover(cause)
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, _PAUSES[1])
        raise cause or Unreachable(f"Kafka did not answer within {self.timeout:g} s")

    async def _find_coordinator(self, role: Role, key: str) -> Broker:
        response = await self.send(self.any_broker(), FindCoordinatorRequest(key, role))
        check(response.error_code, f"find the coordinator of {key}", group=key, transactional_id=key)
        return Broker(response.coordinator_id, response.host, response.port)

    async def _refresh(self) -> None:
        """A topic counts as gone only once it has been missed for a while: one broker may not have heard of it yet."""
        layout, now = await self.layout_of(self.topics), time.monotonic()
        self._missed_at = {name: self._missed_at.get(name, now) for name in self.layout.topics.keys() - layout.topics}
        kept = {name: self.layout.topics[name] for name, then in self._missed_at.items() if now - then < _SPREADING}
        self.layout = replace(layout, topics={**layout.topics, **kept})
        self._pool.keep_to(layout.brokers.values())

    async def _watch(self) -> None:
        """Whoever needs the cluster meets the same errors, and reports them."""
        while True:
            await asyncio.sleep(_WATCH_EVERY)
            with suppress(TsmendError):
                await self.refresh()


def _seen(task: asyncio.Task[Any]) -> None:
    """Keeps asyncio from logging a failure that nobody is waiting for any more."""
    if not task.cancelled():
        task.exception()


async def _cancel(tasks: Sequence[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
