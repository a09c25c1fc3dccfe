"""The workers of one daemon, kept in step with what the group assigns to it.

With transactions, a rebalance stops only the partitions that leave: fencing makes it safe for the others to go on.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaError

from tsmend_daemon.connection import BrokerError, client_options, explained, reach
from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.fetching import Fetcher
from tsmend_daemon.serving.group import Group
from tsmend_daemon.serving.shared import Shared
from tsmend_daemon.serving.snapshots import Snapshots
from tsmend_daemon.serving.stepping import Stepper
from tsmend_daemon.serving.tally import Tally
from tsmend_daemon.serving.topics import MissingTopic, Topic, prepare
from tsmend_daemon.serving.worker import AWAY, Worker
from tsmend_daemon.settings import ServeSettings

_LAG_EVERY = 1
_CONNECT_EVERY = 1

log = logging.getLogger(__name__)


class Crew:
    def __init__(self, settings: ServeSettings, stepper: Stepper, metrics: Metrics, tasks: asyncio.TaskGroup) -> None:
        self._settings = settings
        self._tasks = tasks
        snapshots = Snapshots(settings, stepper, metrics)
        options = client_options(settings)
        options["request_timeout_ms"] += 1000  # a fetch waits at the broker
        self._client = AIOKafkaClient(**options)
        self._group = Group(settings, self._revoking)
        fetcher = Fetcher(self._client, settings.input_topic, tasks)
        self._shared = Shared(settings, self._group, fetcher, stepper, snapshots, metrics, Tally(metrics))
        self._topics: Mapping[str, Topic] = {}
        self._workers: dict[int, Worker] = {}

    @property
    def obstacle(self) -> str | None:
        """What keeps messages from flowing."""
        if not self._topics or self._shared.fetcher.failing:
            return AWAY
        if self._group.owned != self._workers.keys():
            return "joining the group"
        return next(filter(None, (worker.obstacle for worker in self._workers.values())), None)

    async def run(self) -> None:
        await self._connect()
        self._tasks.create_task(self._group.watch())
        self._tasks.create_task(self._measure_lag())
        while await self._group.changed.wait():
            self._group.changed.clear()
            await self._follow()

    async def finish(self) -> None:
        """Lets commits under way land, and saves every state."""
        await self._stop_all()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.stop_timeout):
                for worker in self._workers.values():
                    await worker.save()
                await self._shared.snapshots.flush()

    async def close(self) -> None:
        await self._group.leave()
        await asyncio.wait([asyncio.create_task(self._client.close())], timeout=1)

    def tidy(self) -> None:
        if self._group.owned is not None:
            asyncio.get_running_loop().run_in_executor(None, self._shared.snapshots.prune, self._group.owned)

    async def _connect(self) -> None:
        """A broker or an input that has never been seen may be a misspelt one, so here patience has a limit."""
        deadline, said = time.monotonic() + self._settings.broker_timeout, None
        while True:
            try:
                await reach(self._settings)
                with explained():
                    await self._client.bootstrap()
                    await self._topics_with(0)
                    await self._client.set_topics([self._settings.input_topic])
                    return await self._group.join()
            except (BrokerError, MissingTopic) as error:
                if time.monotonic() >= deadline:
                    raise
                if said != (said := str(error)):
                    log.warning("%s; waiting up to %g s", error, self._settings.broker_timeout)
                await asyncio.sleep(_CONNECT_EVERY)

    async def _topics_with(self, partition: int) -> Mapping[str, Topic]:
        """The topics, looked at again if the input has grown."""
        if not self._topics or partition >= self._shared.stepper.partitions:
            self._topics = await prepare(self._client, self._settings)
            self._shared.stepper.partitions = self._topics[self._settings.input_topic].partitions
        return self._topics

    async def _follow(self) -> None:
        if (owned := self._group.owned) is None:
            return
        log.info("assigned", extra={"group": self._settings.group_id, "partitions": sorted(owned)})
        for partition in owned:
            if partition not in self._workers:
                self._workers[partition] = Worker(self._shared, partition, self._topics_with)
            self._workers[partition].start(self._tasks)
        leaving = [worker for partition, worker in self._workers.items() if partition not in owned]
        await asyncio.gather(*(worker.stop() for worker in leaving))
        for worker in leaving:
            del self._workers[worker.partition]
            self._shared.metrics.forget(worker.partition)
            await worker.save()

    async def _revoking(self) -> None:
        """A plain commit is refused once the group has moved on, so it must land before we rejoin."""
        if self._settings.delivery == "at-least-once":
            await self._stop_all()

    async def _stop_all(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers.values()))

    async def _measure_lag(self) -> None:
        """Asks the broker, since a stalled worker fetches nothing."""
        while True:
            await asyncio.sleep(_LAG_EVERY)
            with suppress(KafkaError, TimeoutError):
                for partition, end in (await self._group.ends(list(self._workers))).items():
                    if (worker := self._workers.get(partition)) and worker.committed is not None:
                        self._shared.metrics.lag.labels(partition).set(max(end - worker.committed, 0))
