"""One partition's life: fence, restore, then read, repair and commit in turn.

A partition has one step's output in hand at most. That is all the back-pressure there is, and between steps
its state is exactly that of the committed offset. After any failure it starts again from the fence.
"""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from tsmend_daemon.codecs.registry import RegistryDown
from tsmend_daemon.kafka.errors import BrokerError, Unreachable
from tsmend_daemon.kafka.feed import Feed
from tsmend_daemon.kafka.offsets import EARLIEST, list_offsets
from tsmend_daemon.serving.commits import Commit, Metadata
from tsmend_daemon.serving.reporting import Reporter
from tsmend_daemon.serving.resuming import resume
from tsmend_daemon.serving.rounds import Member
from tsmend_daemon.serving.schemas import with_schemas
from tsmend_daemon.serving.shared import Shared
from tsmend_daemon.serving.stepping import Progress
from tsmend_daemon.serving.topics import MissingTopic
from tsmend_daemon.serving.writing import Report, Writer

AWAY = "waiting for the broker"

_IN_HAND = 1 << 16  # records that all of a daemon's partitions together may have in hand
_LEAST_CHUNK = 4096  # over which a commit's fixed cost is small
_SNAPSHOT_RETRY = 0.5  # seconds
_BACKOFF = (0.05, 5.0)

log = logging.getLogger(__name__)


def obstacle_of(error: Exception) -> str:
    return AWAY if isinstance(error, Unreachable) else str(error)


async def _arrives(feed: Feed, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await feed.wait()
            return True
    return False


class Worker:
    def __init__(self, shared: Shared, partition: int) -> None:
        self.partition = partition
        self.committed: int | None = None
        self.obstacle: str | None = "restoring"
        self._shared = shared
        self._writer = Writer(shared.client, shared.group, shared.settings, partition)
        self._reporter = Reporter(shared, partition)
        self._progress: Progress | None = None
        self._member = Member()
        self._busy = asyncio.Lock()  # held from a step to its commit
        self._task: asyncio.Task[None] | None = None
        self._backoff = _BACKOFF[0]
        self._chunk = shared.settings.commit_messages
        self._snapshot_due = self._next_snapshot()
        self._snapshot_put_off = False
        self._saved: int | None = None

    def start(self, tasks: asyncio.TaskGroup) -> None:
        if self._task is None:
            self._task = tasks.create_task(self._run())

    async def stop(self) -> None:
        """Lets a commit under way finish, for up to `stop_timeout`. The state is kept."""
        if (task := self._task) is None:
            return
        try:
            async with asyncio.timeout(self._shared.settings.stop_timeout), self._busy:
                task.cancel()
        except TimeoutError:
            log.warning("stopped before the last commit was answered", extra={"partition": self.partition})
            task.cancel()
        while not (await asyncio.wait([task], timeout=1))[0]:
            task.cancel()
        self._task = None

    async def save(self) -> None:
        progress = self._progress
        if progress and not progress.unsent and progress.offset != self._saved:
            self._saved, self._snapshot_due = progress.offset, self._next_snapshot()
            self._progress = None  # if the wait is cancelled, the state is still being read and must not move
            await self._shared.snapshots.save(self.partition, progress)
            self._progress = progress

    def _next_snapshot(self) -> float:
        return time.monotonic() + self._shared.settings.snapshot_interval * random.uniform(0.75, 1)

    async def _run(self) -> None:
        task = asyncio.current_task()
        while task and not task.cancelling():  # an error that comes at the same moment takes a cancellation's place
            try:
                with self._shared.rounds.member() as self._member:
                    await self._session()
            except (BrokerError, MissingTopic) as error:
                await self._back_off(error)

    async def _back_off(self, error: Exception) -> None:
        self.obstacle = obstacle_of(error)
        where = {"topic": self._shared.settings.input_topic, "partition": self.partition, "offset": self.committed}
        log.warning("starting again from the committed offset: %s", error, extra=where)
        await asyncio.sleep(self._backoff * random.uniform(0.5, 1))
        self._backoff = min(2 * self._backoff, _BACKOFF[1])

    async def _session(self) -> None:
        """From the fence until something fails."""
        shared, partition = self._shared, self.partition
        topics = await shared.topics.current()
        topic = topics[shared.settings.input_topic]
        await shared.group.confirm(partition)
        await self._writer.fence(topics)
        commit = await self._settle()
        start = (await list_offsets(shared.client, topic.name, [partition], EARLIEST))[partition]
        offset, metadata = await resume(shared, self._writer, topic, commit, start)
        self.committed, self.obstacle, began = offset, "restoring", time.monotonic()
        progress, source = await self._nearest(metadata, start, offset)
        facts = {"partition": partition, "offset": offset, "source": source, "replayed": offset - progress.offset}
        with shared.fetcher.feed(partition, progress.offset, topic.id) as feed:
            self._member.feed = feed
            await self._replay(progress, feed, offset)
            log.info("restored", extra=facts | {"seconds": round(time.monotonic() - began, 3)})
            self.obstacle = None
            shared.metrics.sensors.labels(partition).set(len(progress.state))
            with self._reporter.session(progress, feed, metadata):
                while True:
                    await self._rest(progress, feed, metadata)
                    await self._repair(progress, feed, metadata)

    async def _settle(self) -> Commit | None:
        """Reads the commit. Output in hand is sent again if the commit before it is still the last."""
        commit = await self._writer.last_commit()
        progress = self._progress
        if not (progress and progress.unsent):
            return commit
        if not (commit and commit.metadata and commit.metadata.lineage == progress.lineage):
            self._progress = None
        elif commit.offset == progress.unsent.start:
            async with self._busy:
                return await self._commit(progress, commit.metadata)
        elif commit.offset == progress.offset:
            self._shared.commit_metrics.add(self.partition, progress.unsent, ())
        progress.unsent = None
        return commit

    async def _nearest(self, metadata: Metadata, start: int, offset: int) -> tuple[Progress, str]:
        """The state that leaves least to replay before `offset`, and where it was found. The log begins at `start`."""
        held, self._progress = self._progress, None
        if not (held and held.lineage == metadata.lineage and metadata.replay <= held.offset <= offset):
            held = None
            await self._shared.stepper.release(self.partition)
        if held:
            progress, source = held, "memory"
        elif saved := await self._shared.snapshots.load(self.partition, metadata.lineage, metadata.replay, offset):
            progress, self._saved, source = saved, saved.offset, "snapshot"
        else:
            progress, source = await self._shared.stepper.fresh(metadata.replay, metadata.lineage), "log"
        if progress.offset < start:
            short = "retention has removed %d offsets of history: repairs will be rougher until it is rebuilt"
            log.warning(short, start - progress.offset, extra={"partition": self.partition})
            progress.offset = start
        progress.form = progress.form or metadata.form
        self._progress = self._shared.stepper.held[self.partition] = progress
        return progress, source

    async def _replay(self, progress: Progress, feed: Feed, offset: int) -> None:
        async def step() -> None:
            async with self._busy:
                await self._advance(progress, feed, before=offset)
                await self._keep()

        remaining = self._shared.metrics.restore_remaining.labels(self.partition)
        while progress.offset < offset:
            remaining.set(offset - progress.offset)
            await feed.wait()
            await self._enter_round(behind=True)
            await self._with_schemas(step)
        remaining.set(0)

    async def _rest(self, progress: Progress, feed: Feed, metadata: Metadata) -> None:
        """Waits for input. Meanwhile series may fall silent, and a snapshot that was put off may get its turn."""
        while not await _arrives(feed, min(self._reporter.pause, _SNAPSHOT_RETRY if self._snapshot_put_off else inf)):
            async with self._busy:
                if report := await self._reporter.report():
                    await self._commit(progress, metadata, report)
                if self._snapshot_put_off:
                    await self._keep()

    async def _repair(self, progress: Progress, feed: Feed, metadata: Metadata) -> None:
        async def step() -> None:
            async with self._busy:
                await self._advance(progress, feed)
                if progress.unsent:  # or else it is ahead of the other partitions
                    await self._commit(progress, metadata, await self._reporter.report())
                await self._keep()

        in_step = await self._enter_round(behind=bool(progress.rest) or feed.end - progress.offset >= self._chunk)
        due = time.monotonic() + (0 if in_step else self._shared.settings.commit_interval)
        await self._with_schemas(step)
        if feed.end - progress.offset < self._chunk and (pause := due - time.monotonic()) > 0:
            await asyncio.sleep(pause)

    async def _enter_round(self, *, behind: bool) -> bool:
        """Waits for the other partitions, if peers lie on them. Rounds then keep the `commit_interval`."""
        if in_step := self._shared.stepper.in_step:
            await self._shared.rounds.enter(self._member, behind=behind)
        return in_step

    async def _with_schemas(self, step: Callable[[], Awaitable[None]]) -> None:
        """The registry is not the broker: waiting for it needs no new fence."""

        def delayed() -> None:
            self.obstacle = "waiting for the schema registry"

        before = self.obstacle
        await with_schemas(step, delayed)
        self.obstacle = before

    async def _advance(self, progress: Progress, feed: Feed, before: int | None = None) -> None:
        """One step: live, or with output off up to `before`."""
        share = max(_IN_HAND // len(self._shared.group.owned or [self]), _LEAST_CHUNK)
        most = min(share, self._shared.settings.commit_messages)
        records, after = feed.peek(min(self._chunk, most), before)
        self._writer.follow(feed.compression)
        more = after < (feed.end if before is None else before)
        start, self._progress = progress.offset, None  # if the wait is cancelled, nobody knows how far it got
        try:
            await self._shared.stepper.advance(progress, records, after, most, live=before is None, more=more)
        except RegistryDown:
            self._progress = progress
            raise
        self._progress = progress
        grows = progress.offset == after or self._shared.stepper.in_step
        self._chunk = min(2 * self._chunk, most) if grows else min(max(progress.offset - start, 1), most)
        feed.drop_before(progress.offset)

    async def _commit(self, progress: Progress, metadata: Metadata, report: Report | None = None) -> Commit:
        metrics, work, began = self._shared.metrics, progress.unsent, time.monotonic()
        metadata = replace(metadata, replay=progress.index.replay, form=progress.form)
        try:
            diverted = await self._writer.commit(progress.offset, metadata, work, report)
        except Exception:
            metrics.commit_failures.inc()
            raise
        progress.unsent, self.committed, self._backoff = None, progress.offset, _BACKOFF[0]
        metrics.commit.observe(time.monotonic() - began)
        metrics.last_commit.set_to_current_time()
        metrics.sensors.labels(self.partition).set(len(progress.state))
        if work:
            self._shared.commit_metrics.add(self.partition, work, diverted)
        return Commit(progress.offset, metadata)

    async def _keep(self) -> None:
        """Saves the state if that is due. While another partition has the disk, it is put off."""
        due = time.monotonic() >= self._snapshot_due
        self._snapshot_put_off = due and self._shared.snapshots.busy
        if due and not self._snapshot_put_off:
            await self.save()
