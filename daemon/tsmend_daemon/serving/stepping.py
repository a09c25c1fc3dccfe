"""The engine's thread. Whatever partitions are waiting go through one `engine.step` together.

Engines, codecs and states are touched on this thread alone.
"""

import asyncio
import logging
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tsmend.drift.live import LiveDrift
from tsmend.drift.offsets import Correction
from tsmend.drift.truths import HINT, makes_a_spike
from tsmend.engine.engine import Engine
from tsmend.engine.state import State
from tsmend.engine.turns import ticks_of
from tsmend.errors import TsmendError
from tsmend.readings import Readings
from tsmend.repairs import Result
from tsmend_daemon.codecs.codec import Codec
from tsmend_daemon.codecs.forms import Form
from tsmend_daemon.codecs.messages import Cause, Decoded, Encoded, Message, Record
from tsmend_daemon.codecs.pieces import join, split
from tsmend_daemon.kafka.feed import offset_of
from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.commits import OffsetTime, ReplayIndex
from tsmend_daemon.serving.loading import Loaded
from tsmend_daemon.serving.rounds import PATIENCE, Offer, cut

_STEP_RECORDS = 1 << 16
_ROUND_RECORDS = 1 << 19  # a larger round goes in several steps, which are not in step with each other
_JOB_POINTS = 1 << 20  # with no model, where a step's table is as wide as all the channels that were found

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Work:
    """The output of one partition's records from `start` on."""

    start: int
    decoded: Decoded
    result: Result
    encoded: Encoded
    codec: Codec

    def divert(self, offset: int, topic: str) -> Message:
        """The input record at this offset, as a rejection, since `topic` will not take what was made of it."""
        records = self.decoded.records
        record = records[bisect_left(records, offset, key=offset_of)]
        return self.codec.reject(record, Cause.SIZE, f"too large for {topic}, or has no key and that is compacted")


@dataclass(slots=True, weakref_slot=True)
class Progress:
    """What the engine knows of one partition, having read all that lies before `offset`."""

    engine: Engine
    state: State
    offset: int
    lineage: str
    index: ReplayIndex
    drift: LiveDrift = field(default_factory=LiveDrift)
    unsent: Work | None = None  # the last step's output, until it is known to be committed
    evicted: int = 0
    rest: tuple[Codec, Decoded] | None = None  # records from `offset` on, which the last step left for later
    ahead_since: float | None = None  # of the other partitions
    form: Form | None = None

    def follow(self, engine: Engine) -> None:
        """Hands the state to this engine, after a reload or a new channel."""
        if self.engine is not engine:
            engine.adopt(self.state)
            self.engine = engine

    def move_to(self, offset: int) -> int:
        """Notes that the state has come this far. Returns how many sensors it dropped on the way."""
        state, self.offset = self.state, offset
        if (now := state.time) is not None:
            self.index.extend(OffsetTime(offset, now), self.engine.horizon)
        evicted, self.evicted = state.evicted - self.evicted, state.evicted
        return evicted


@dataclass(slots=True)
class _Job:
    progress: Progress
    records: Sequence[Record]
    after: int  # the offset that follows the records
    most_fills: int
    live: bool
    more: bool  # records wait from `after` on
    codec: Codec = field(init=False)  # that decoded them

    def stop_at(self, count: int) -> None:
        if count < len(self.records):
            self.records, self.after, self.more = self.records[:count], self.records[count].offset, True

    def keep(self, decoded: Decoded, count: int) -> Decoded:
        """The first `count` records. The others are left for the next step."""
        if count >= len(decoded.records):
            return decoded
        first, rest = split(decoded, count)
        self.after, self.more = rest.records[0].offset, True
        self.progress.rest = self.codec, join(rest, self.progress.rest[1]) if self.progress.rest else rest
        return first


class Stepper:
    def __init__(self, loaded: Loaded, thread: Executor, metrics: Metrics) -> None:
        self.loaded = loaded  # replaced on the engine's thread, between steps
        self._thread = thread
        self._metrics = metrics
        self.partitions = 1  # of the input topic
        self.held: WeakValueDictionary[int, Progress] = WeakValueDictionary()  # by partition
        self._waiting: deque[tuple[_Job, asyncio.Future[None]]] = deque()
        self._called = asyncio.Event()
        self._hinted = False

    @property
    def in_step(self) -> bool:
        """Whether repairs may read peers on other partitions."""
        return bool(self.loaded.engine.tick) and self.partitions > 1

    async def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def fresh(self, offset: int, lineage: str) -> Progress:
        engine = self.loaded.engine
        return Progress(engine, await self.call(engine.new_state), offset, lineage, ReplayIndex(offset))

    async def restored(
        self, arrays: dict[str, Any], meta: dict[str, str], offset: int, lineage: str, index: ReplayIndex
    ) -> Progress:
        def restore() -> Progress:
            self.loaded = self.loaded.grown_for(meta)
            engine = self.loaded.engine
            return Progress(engine, engine.restore(arrays, meta), offset, lineage, index, LiveDrift(meta))

        return await self.call(restore)

    async def take_over(self, loaded: Loaded) -> None:
        """Each state changes hands at its next step."""
        await self.call(lambda: setattr(self, "loaded", loaded.grown()))

    async def release(self, partition: int) -> None:
        """The partition's state is no longer read as a peer, however long it takes to be collected."""
        if progress := self.held.pop(partition, None):
            await self.call(lambda: progress.engine.release(progress.state))

    async def readings(self, records: Sequence[Record]) -> Readings:
        """A probe of the log, which has no state."""

        def decode() -> Readings:
            first = self.loaded.finder and self.loaded.finder.first_form(records)
            return self.loaded.decode(records, first[1] if first else None, self.partitions)[1].readings

        return await self.call(decode)

    async def advance(
        self, progress: Progress, records: Sequence[Record], after: int, most_fills: int, *, live: bool, more: bool
    ) -> None:
        """Moves `progress` over the records, or over as many as bring `most_fills`. A live step leaves `unsent`.

        In step with other partitions, it may stop earlier, or not move at all. `more` says that records follow these.
        """
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((_Job(progress, records, after, most_fills, live, more), done))
        self._called.set()
        await done

    async def run(self) -> None:
        while await self._called.wait():
            self._called.clear()
            while taken := self._gather():
                errors = await self.call(self._step, [job for job, _ in taken])
                for (_, future), error in zip(taken, errors, strict=True):
                    _settle(future, error)

    def _gather(self) -> list[tuple[_Job, asyncio.Future[None]]]:
        taken, records = [], 0
        while self._waiting and records < (_ROUND_RECORDS if self.in_step else _STEP_RECORDS):
            job, future = self._waiting.popleft()
            if not future.cancelled():
                taken.append((job, future))
                records += len(job.records)
        return taken

    def _step(self, jobs: Sequence[_Job]) -> list[TsmendError | None]:
        """A job that cannot be decoded just now gets an error, and its state stays as it was."""
        outcomes, loaded = self._decode_all(jobs), self.loaded
        pairs = zip(jobs, outcomes, strict=True)
        ready = [(job, self._admit(loaded, job, each)) for job, each in pairs if isinstance(each, Decoded)]
        engine, failures = loaded.engine, loaded.engine.device_failures
        if engine.tick:
            ready = _in_step(loaded, ready)
        if replayed := [(job, decoded) for job, decoded in ready if not job.live]:
            parts = [(job.progress.state, self._correct(loaded, job, decoded).readings) for job, decoded in replayed]
            engine.absorb_together(parts)
        if live := [(job, decoded) for job, decoded in ready if job.live]:
            self._repair(loaded, live)
        for job, _ in ready:
            self._metrics.evicted.inc(job.progress.move_to(job.after) * job.live)
        self._metrics.device_failures.inc(engine.device_failures - failures)
        return [each if isinstance(each, TsmendError) else None for each in outcomes]

    def _decode_all(self, jobs: Sequence[_Job]) -> list[Decoded | TsmendError]:
        """Where one job brings a new channel, those before it are decoded again."""
        outcomes: dict[int, Decoded | TsmendError] = {}
        pending = list(range(len(jobs)))
        while pending:
            for number in pending:
                try:
                    outcomes[number] = self._decode_once(self.loaded, jobs[number])
                except TsmendError as error:
                    outcomes[number] = error
            self.loaded = self.loaded.grown()
            decoded = (number for number, each in outcomes.items() if isinstance(each, Decoded))
            pending = [number for number in decoded if jobs[number].codec.channels != self.loaded.model.channels]
        return list(outcomes.values())

    def _decode(self, loaded: Loaded, job: _Job) -> Decoded:
        """The messages before the first that shows the partition's form are a step of their own."""
        progress, finder = job.progress, loaded.finder
        if finder and not finder.stands(progress.form) and (first := finder.first_form(job.records)):
            position, form = first
            progress.form = None if position else form
            job.stop_at(position or len(job.records))
        job.codec, decoded = loaded.decode(job.records, progress.form, self.partitions, _JOB_POINTS)
        job.stop_at(len(decoded.records))
        return decoded

    def _admit(self, loaded: Loaded, job: _Job, decoded: Decoded) -> Decoded:
        """Leaves the last records for later where they would bring too many fills."""
        job.progress.follow(loaded.engine)
        fills = np.cumsum(loaded.engine.fills_ahead(job.progress.state, decoded.readings))
        if len(fills) and fills[-1] > job.most_fills:
            return job.keep(decoded, decoded.positions.item(np.searchsorted(fills, job.most_fills)) + 1)
        return decoded

    def _decode_once(self, loaded: Loaded, job: _Job) -> Decoded:
        """What the last step left is used if it begins with the very same record: a new feed has new ones."""
        records, (codec, rest) = job.records, job.progress.rest or (None, None)
        if not (rest and records and codec is loaded.codec(job.progress.form) and rest.records[0] is records[0]):
            job.progress.rest = None
            return self._decode(loaded, job)
        job.codec = codec
        if len(records) < len(rest.records):
            rest, later = split(rest, len(records))
            job.progress.rest = codec, later
            return rest
        if len(records) > len(rest.records):
            newest, more = loaded.decode(records[len(rest.records) :], job.progress.form, self.partitions, _JOB_POINTS)
            rest = join(rest, more) if newest is codec else self._decode(loaded, job)
            job.stop_at(len(rest.records))
        job.progress.rest = None
        return rest

    def _correct(self, loaded: Loaded, job: _Job, decoded: Decoded) -> Correction:
        if not self._hinted and makes_a_spike(decoded.readings):
            self._hinted = True
            log.warning(HINT)
        progress = job.progress
        return progress.drift.correct(loaded.references, progress.state, decoded.readings, log.info, log.warning)

    def _repair(self, loaded: Loaded, jobs: Sequence[tuple[_Job, Decoded]]) -> None:
        began, corrections = time.perf_counter(), [self._correct(loaded, job, decoded) for job, decoded in jobs]
        parts = [(job.progress.state, each.readings) for (job, _), each in zip(jobs, corrections, strict=True)]
        results = list(map(Correction.label, corrections, loaded.engine.step(parts), strict=True))
        self._metrics.inference.observe(time.perf_counter() - began)
        for (job, decoded), result in zip(jobs, results, strict=True):
            encoded = job.codec.encode(decoded, result)
            job.progress.unsent = Work(job.progress.offset, decoded, result, encoded, job.codec)


def _in_step(loaded: Loaded, jobs: Sequence[tuple[_Job, Decoded]]) -> list[tuple[_Job, Decoded]]:
    """Cuts the jobs at a common time, and leaves out those that must wait."""
    if len(jobs) < 2 or not any(job.more for job, _ in jobs):
        for job, _ in jobs:
            job.progress.ahead_since = None
        return list(jobs)
    now, going = time.monotonic(), []
    since = [job.progress.ahead_since or now for job, _ in jobs]
    offers = [
        Offer(ticks_of(decoded.readings.times, loaded.engine.tick), job.more, now - began > PATIENCE)
        for (job, decoded), began in zip(jobs, since, strict=True)
    ]
    for (job, decoded), began, (readings, ahead) in zip(jobs, since, cut(offers), strict=True):
        job.progress.ahead_since = began if ahead else None
        if readings < len(decoded.readings):
            decoded = job.keep(decoded, decoded.positions.item(readings))
        if decoded.records or not job.records:
            going.append((job, decoded))
    return going


def _settle(future: asyncio.Future[None], error: Exception | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(None)
