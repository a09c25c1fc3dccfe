"""The workers of one daemon, kept in step with what the group assigns to it.

With transactions, a rebalance stops only the partitions that leave: fencing makes it safe for the others to go on.
"""

import asyncio
import logging
import time
from contextlib import suppress

from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.errors import BrokerError
from tsmend_daemon.kafka.fetcher import Fetcher
from tsmend_daemon.kafka.group import Group
from tsmend_daemon.kafka.offsets import LATEST, list_offsets
from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.commit_metrics import CommitMetrics
from tsmend_daemon.serving.moves import Moves
from tsmend_daemon.serving.rounds import Rounds
from tsmend_daemon.serving.shared import Shared
from tsmend_daemon.serving.snapshots import Snapshots
from tsmend_daemon.serving.stepping import Stepper
from tsmend_daemon.serving.topics import MissingTopic, Topics
from tsmend_daemon.serving.worker import AWAY, Worker, obstacle_of
from tsmend_daemon.settings import ServeSettings

_LAG_EVERY = 1
_CONNECT_EVERY = 1

log = logging.getLogger(__name__)


class Assignment:
    def __init__(
        self, client: Client, settings: ServeSettings, stepper: Stepper, metrics: Metrics, tasks: asyncio.TaskGroup
    ) -> None:
        self.connected = False  # logged in, with the topics that repairs need in order
        self._settings = settings
        self._tasks = tasks
        self._group = Group(client, settings, self._revoking)
        topics = Topics(client, settings, stepper)
        self._shared = Shared(
            settings,
            client,
            topics,
            self._group,
            Fetcher(client, settings.input_topic, tasks),
            stepper,
            Rounds(settings.commit_interval),
            Snapshots(settings, stepper, metrics),
            metrics,
            CommitMetrics(metrics),
            Moves(client, topics),
        )
        self._workers: dict[int, Worker] = {}

    @property
    def failure(self) -> BrokerError | None:
        """What the group or the fetcher is riding out. Workers report their own."""
        return self._shared.fetcher.failure or self._group.outage.cause

    @property
    def obstacle(self) -> str | None:
        """What keeps messages from flowing."""
        if not self.connected:
            return AWAY
        if not self._shared.client.layout.partitions(self._settings.input_topic):
            return f"the input topic {self._settings.input_topic} does not exist"
        if failure := self.failure:
            return obstacle_of(failure)
        if self._group.owned != self._workers.keys():
            return "joining the group"
        return next(filter(None, (worker.obstacle for worker in self._workers.values())), None)

    async def run(self) -> None:
        await self._connect()
        self.connected = True
        self._tasks.create_task(self._group.run())
        self._tasks.create_task(self._shared.rounds.run())
        self._tasks.create_task(self._measure_lag())
        self._tasks.create_task(self._shared.moves.run())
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

    def tidy(self) -> None:
        if self._group.owned is not None:
            asyncio.get_running_loop().run_in_executor(None, self._shared.snapshots.prune, self._group.owned)

    async def _connect(self) -> None:
        """A broker or an input that has never been seen may be a misspelt one, so here patience has a limit."""
        deadline, said = time.monotonic() + self._settings.broker_timeout, None
        while True:
            try:
                await self._shared.topics.current()
                return
            except (BrokerError, MissingTopic) as error:
                if time.monotonic() >= deadline:
                    raise
                if said != (said := str(error)):
                    log.warning("%s; waiting up to %g s", error, self._settings.broker_timeout)
                await asyncio.sleep(_CONNECT_EVERY)

    async def _follow(self) -> None:
        if (owned := self._group.owned) is None:
            return
        log.info("assigned", extra={"group": self._settings.group_id, "partitions": sorted(owned)})
        for partition in owned:
            if partition not in self._workers:
                self._workers[partition] = Worker(self._shared, partition)
            self._workers[partition].start(self._tasks)
        leaving = [worker for partition, worker in self._workers.items() if partition not in owned]
        await asyncio.gather(*(worker.stop() for worker in leaving))
        for worker in leaving:
            del self._workers[worker.partition]
            self._shared.metrics.forget(worker.partition)
            await worker.save()
            await self._shared.stepper.release(worker.partition)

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
            with suppress(BrokerError):
                ends = await list_offsets(self._shared.client, self._settings.input_topic, list(self._workers), LATEST)
                for partition, end in ends.items():
                    if (worker := self._workers.get(partition)) and worker.committed is not None:
                        self._shared.metrics.lag.labels(partition).set(max(end - worker.committed, 0))
