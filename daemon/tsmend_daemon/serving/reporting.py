"""One partition's reports on its series: when to review them, and what goes to `OUT.series`, the gauge and the log.

Repairs never wait for that topic. While it cannot be used, the gauge and the log go on, and it is tried again.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tsmend.errors import TsmendError
from tsmend.repairs import Shadow
from tsmend_daemon.kafka.errors import Forbidden
from tsmend_daemon.kafka.feed import Feed
from tsmend_daemon.kafka.offsets import EARLIEST, LATEST, list_offsets
from tsmend_daemon.kafka.topics import Topic
from tsmend_daemon.serving.commits import Metadata
from tsmend_daemon.serving.ledger import Change, Ledger
from tsmend_daemon.serving.shared import Shared
from tsmend_daemon.serving.stepping import Progress
from tsmend_daemon.serving.writing import Report
from tsmend_daemon.status.records import Latest, Series
from tsmend_daemon.transfer.receiving import Reader

_REVIEW_EVERY = 1.0  # seconds at least
_SERIES_A_SECOND = 20_000  # that a daemon reviews at most
_FIXED_COST = 1000  # of a review, in series
_RECORDS_A_COMMIT = 2000
_BEHIND = 4096  # offsets
_NAMED = 10  # in the log, of the series that change in one review
_SOON = 0.05
_RETRY = (1.0, 60.0)

log = logging.getLogger(__name__)


class Reporter:
    """Outlives its worker's sessions, and keeps its ledger for as long as they keep their state."""

    def __init__(self, shared: Shared, partition: int) -> None:
        self._shared, self._partition = shared, partition
        self._ledger: Ledger | None = None
        self._topic: Topic | None = None  # once it has been read, and until it fails
        self._opening: asyncio.Task[tuple[Topic, list[Series]]] | None = None
        self._retry_at, self._retry_after = -math.inf, _RETRY[0]
        self._review_at, self._reviewed_at, self._listened = 0.0, time.monotonic(), 0.0
        self._shadows: list[Shadow] = []
        self._gauged = -1  # how many unhealthy series the gauge has from this ledger

    @contextmanager
    def session(self, progress: Progress, feed: Feed, metadata: Metadata) -> Iterator[None]:
        """A new ledger's first review waits for one attempt to read the topic."""
        self._progress, self._feed, self._metadata, self._topic = progress, feed, metadata, None
        if not self._ledger or self._ledger.state is not progress.state:
            self._ledger, self._shadows, self._gauged = Ledger(progress.state, self._partition), [], -1
            self._review_at, self._retry_at = math.inf, -math.inf
        self._open()
        try:
            yield
        finally:
            if opening := self._opening:
                self._opening = None
                opening.cancel()
                opening.add_done_callback(lambda task: task.cancelled() or task.exception())

    @property
    def pause(self) -> float:
        """How long there will be nothing to report."""
        if self._opening or (self._topic and self._ledger and self._ledger.has_records):
            return _SOON
        return max(self._review_at - time.monotonic(), _SOON)

    async def report(self) -> Report | None:
        """What the next commit should carry. Call it after each step, and after each `pause` with none."""
        ledger, work = self._ledger, self._progress.unsent
        assert ledger
        if work and len(work.result.shadow.series):
            self._shadows.append(work.result.shadow)
        if self._opening and self._opening.done():
            await self._recall(ledger, self._opening)
        if time.monotonic() >= self._review_at:
            await self._review(ledger)
            self._open()
        if not (self._topic and ledger.has_records):
            return None
        records = await self._shared.stepper.call(ledger.take, _RECORDS_A_COMMIT, self._topic.partitions)
        return Report(self._topic, records, self._put_off)

    async def _review(self, ledger: Ledger) -> None:
        shared, progress, now = self._shared, self._progress, time.monotonic()
        series = (progress.state.series_rows + _FIXED_COST) * len(shared.group.owned or [self])
        interval = max(series / _SERIES_A_SECOND, _REVIEW_EVERY)
        behind = self._feed.end - progress.offset >= _BEHIND or shared.fetcher.failure is not None
        has_grown = shared.client.layout.partitions(shared.settings.input_topic) > self._metadata.partitions
        behind |= has_grown and not shared.moves.follow()
        self._listened += 0 if behind else min(now - self._reviewed_at, 2 * interval)
        self._reviewed_at, self._review_at, shadows, self._shadows = now, now + interval, self._shadows, []
        if progress.engine is not shared.stepper.loaded.engine:  # new rules count on a quiet partition too
            await shared.stepper.call(progress.follow, shared.stepper.loaded.engine)
        changes = await shared.stepper.call(
            ledger.review, shadows, self._listened, behind, shared.moves if has_grown else None
        )
        if changes or len(ledger.unhealthy) != self._gauged:
            self._gauged = len(ledger.unhealthy)
            shared.metrics.unhealthy.set(self._partition, ledger.unhealthy)
        _log(changes, self._partition)

    def _open(self) -> None:
        """Starts to read the topic, if that has yet to succeed, or the topic has since been deleted."""
        if self._topic:
            now = self._shared.client.layout.topics.get(self._topic.name)
            self._topic = self._topic if now and now.id == self._topic.id else None
        if not (self._topic or self._opening) and time.monotonic() >= self._retry_at:
            self._opening = asyncio.create_task(self._read())

    async def _read(self) -> tuple[Topic, list[Series]]:
        """Earlier owners are fenced, so all that they wrote lies before the log's end."""
        client, topic, latest = self._shared.client, await self._shared.topics.series(), Latest()
        place = self._partition % topic.partitions
        start, end = [(await list_offsets(client, topic.name, [place], at))[place] for at in (EARLIEST, LATEST)]
        try:
            await Reader(client, topic, {place: range(start, end)} if start < end else {}).read(latest.add)
        except Forbidden as error:
            self._shared.commit_metrics.remind(f"cannot read {topic.name}, so all of it is written again: {error}")
        return topic, await asyncio.to_thread(latest.series, strict=False)

    async def _recall(self, ledger: Ledger, opening: asyncio.Task[tuple[Topic, list[Series]]]) -> None:
        self._opening, self._review_at = None, 0.0
        try:
            topic, records = opening.result()
        except TsmendError as error:
            return self._put_off(error)
        await self._shared.stepper.call(ledger.recall, records)
        self._topic = topic

    def _put_off(self, error: TsmendError) -> None:
        """The longer the failures have gone on, the later the next attempt."""
        now, name = time.monotonic(), self._shared.settings.series_topic
        self._retry_after = _RETRY[0] if now > self._retry_at + _RETRY[1] else min(2 * self._retry_after, _RETRY[1])
        self._topic, self._retry_at = None, now + self._retry_after
        self._shared.metrics.series_failures.inc()
        self._shared.commit_metrics.remind(f"cannot use {name}, so `tsmend status` is out of date: {error}")


def _log(changes: list[Change], partition: int) -> None:
    """Of many at once, the first few are named and the rest are counted."""
    failed = [(name, after) for name, _, after in changes if after]
    recovered = [(name, before) for name, before, after in changes if before and not after]
    for (sensor, channel), event in failed[:_NAMED]:
        facts = {"cause": event.cause, "since": event.since.isoformat(), "last_good_value": event.last_good_value}
        log.warning("a series is unhealthy", extra={"sensor": sensor, "channel": channel} | facts)
    for (sensor, channel), event in recovered[:_NAMED]:
        log.info("a series has recovered", extra={"sensor": sensor, "channel": channel, "cause": event.cause})
    if len(failed) > _NAMED:
        log.warning("%d more series are unhealthy", len(failed) - _NAMED, extra={"partition": partition})
    if len(recovered) > _NAMED:
        log.info("%d more series have recovered", len(recovered) - _NAMED, extra={"partition": partition})
