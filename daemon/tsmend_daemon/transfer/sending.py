"""Messages to a topic: keyed by sensor, partitioned as Java's client does, in order, and paced on request."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count, repeat

import numpy as np
import polars as pl
from aiokafka import AIOKafkaProducer, errors
from aiokafka.partitioner import DefaultPartitioner
from numpy.typing import NDArray

from tsmend.errors import InputError, SettingError
from tsmend.readings import SECOND
from tsmend_daemon.codecs.messages import Message, Record
from tsmend_daemon.connection import BrokerError, client_options, explained, reach
from tsmend_daemon.serving.packing import Packer
from tsmend_daemon.serving.topics import describe
from tsmend_daemon.serving.writing import discard
from tsmend_daemon.settings import ConnectionSettings

_TICK = 0.005  # seconds: messages that fall due within one go out together


@dataclass(frozen=True, slots=True)
class Pace:
    """At most `rate` messages a second, and `speed` times as fast as they were recorded. None is no limit."""

    rate: float | None = None
    speed: float | None = None

    def __post_init__(self) -> None:
        if not all(limit is None or limit > 0 for limit in (self.rate, self.speed)):
            raise SettingError("--rate and --speed must be above zero")

    def ticks(self, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[float, pl.DataFrame]]:
        """The rows in pieces, each with the seconds from the start at which it is due."""
        sent, first = 0, None
        for frame in frames:
            first = frame["time"][0] if first is None else first
            due = self._due(np.arange(sent, sent := sent + len(frame)), frame["time"].to_numpy() - first)
            starts = np.flatnonzero(np.diff(due // _TICK, prepend=-1)).tolist()
            for start, end in zip(starts, [*starts[1:], len(frame)], strict=True):
                yield float(due[start]), frame[start:end]

    def _due(self, numbers: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.maximum(numbers / (self.rate or np.inf), times / SECOND / (self.speed or np.inf))


async def send(frames: Iterable[pl.DataFrame], topic: str, settings: ConnectionSettings, pace: Pace) -> int:
    """Sends frames of `sensor`, `time` and `message`. Returns their count once the broker has them all."""
    await reach(settings)
    producer = AIOKafkaProducer(**client_options(settings), enable_idempotence=True)
    sender = _Sender(producer, topic)
    try:
        with explained():
            async with asyncio.timeout(2 * settings.broker_timeout):
                await sender.start()
            began = None
            for due, frame in pace.ticks(frames):
                began = began or time.monotonic()
                await asyncio.sleep(began + due - time.monotonic())
                async with asyncio.timeout(settings.broker_timeout):
                    await sender.send(frame)
    except TimeoutError:
        raise BrokerError(f"Kafka stopped answering after {sender.sent:,} messages") from None
    finally:
        await discard(producer)
    return sender.sent


class _Sender:
    def __init__(self, producer: AIOKafkaProducer, topic: str) -> None:
        self._producer, self._topic = producer, topic
        self.sent = 0

    async def start(self) -> None:
        await self._producer.start()
        try:
            partitions = sorted(await self._producer.partitions_for(self._topic))
        except errors.UnknownTopicOrPartitionError:
            raise SettingError(f"the topic {self._topic} does not exist, and Kafka will not create it") from None
        self._packer = Packer((await describe(self._producer.client, [self._topic]))[self._topic], transactional=False)
        self._partition_of = cache(lambda sensor: DefaultPartitioner()(sensor.encode(), partitions, partitions))

    async def send(self, frame: pl.DataFrame) -> None:
        homes = {sensor: self._partition_of(sensor) for sensor in frame["sensor"].unique()}
        parts = frame.with_columns(partition=pl.col("sensor").replace_strict(homes)).partition_by("partition")
        await asyncio.gather(*map(self._deliver, parts))

    async def _deliver(self, rows: pl.DataFrame) -> None:
        """A record's timestamp is now: one as old as its reading would let retention delete it at once."""
        keys, values = rows["sensor"].cast(pl.Binary).to_list(), rows["message"].to_list()
        messages = list(map(Message, count(), repeat(time.time_ns() // 10**6), keys, values))
        misfits: list[Record] = []
        for batch in self._packer.pack(messages, misfits):
            if misfits:
                break
            await (await self._producer.send_batch(batch, self._topic, partition=rows["partition"][0]))
            self.sent += batch.record_count()
        if misfits:
            raise InputError(
                f"a row makes a message of {len(misfits[0].value or b''):,} bytes, too large for the topic"
            )
