"""Writing one partition's output together with its input offset.

Each input partition has a producer of its own, whose transactional id names the partition. Starting it fences
every earlier owner, and settles whatever transaction they left open. A producer that has failed in any way
is never used again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tsmend.errors import SettingError, TsmendError
from tsmend_daemon.codecs.messages import Record
from tsmend_daemon.kafka.batches import Compression, ProduceBatch
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.errors import BrokerError, Code, Forbidden, Refused
from tsmend_daemon.kafka.group import Group
from tsmend_daemon.kafka.offsets import Committed, committed_offsets
from tsmend_daemon.kafka.producer import Producer
from tsmend_daemon.kafka.topics import Topic
from tsmend_daemon.serving.commits import Commit, Metadata
from tsmend_daemon.serving.packing import Packer, in_parts
from tsmend_daemon.serving.stepping import Work
from tsmend_daemon.serving.topics import compacted_rejects, output_names
from tsmend_daemon.settings import ServeSettings


def transactional_id(settings: ServeSettings, partition: int) -> str:
    return f"{settings.group_id}/{settings.input_topic}/{partition}"


class Report(NamedTuple):
    """Records for `OUT.series`, and whom to tell if they are not taken."""

    topic: Topic
    records: Sequence[Record]
    failed: Callable[[TsmendError], None]


async def _all(*steps: Awaitable[Any]) -> None:
    """Runs the steps together, and stops at the first to fail."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Writer:
    """One input partition's way out. Call `fence` first, and again after any error."""

    def __init__(self, client: Client, group: Group, settings: ServeSettings, partition: int) -> None:
        self.partition = partition
        self._client, self._group, self._settings = client, group, settings
        self._transactional = settings.delivery == "exactly-once"
        self._follows_input = settings.compression == "input"
        self._compression = Compression.NONE if self._follows_input else Compression[settings.compression.upper()]
        self._packers: dict[str, Packer] = {}
        self._series: Packer | None = None
        self._producer: Producer

    async def fence(self, topics: Mapping[str, Topic]) -> None:
        """From here on, this writer is the partition's only one, or else its commits fail."""
        for name in output_names(self._settings):
            if name not in self._packers or self._packers[name].topic != topics[name]:
                self._packers[name] = Packer(topics[name], self._transactional)
        own_id = transactional_id(self._settings, self.partition) if self._transactional else None
        self._producer = await Producer.start(self._client, own_id)

    def follow(self, compression: Compression) -> None:
        """Producers leave some small batches uncompressed, so the last codec that was seen stays in use."""
        if self._follows_input:
            self._compression = compression or self._compression

    async def last_commit(self) -> Commit | None:
        """This partition's, which is final once the earlier owners are fenced."""
        return (await self._read([self.partition], stable=self._transactional)).get(self.partition)

    async def commits(self, partitions: Iterable[int]) -> dict[int, Commit]:
        """Any partition's. Their owners may be committing, so these may be out of date."""
        return await self._read(list(partitions), stable=False)

    async def commit(
        self, offset: int, metadata: Metadata, work: Work | None = None, report: Report | None = None
    ) -> set[int]:
        """Commits the work's output with the offset. Returns the offsets of records diverted to the rejected topic.

        After an error the commit may still have landed: fence again, and read the offset.
        """
        settings, commit, diverted = self._settings, Committed(offset, metadata.encode()), set[int]()
        if self._transactional:
            await self._producer.begin([self._place(packer) for packer, _ in self._parcels(work)])
            send_offset = self._producer.send_offset(settings.group_id, settings.input_topic, self.partition, commit)
            await _all(self._send(work, diverted), self._report(report), send_offset)
            await self._producer.commit()
        else:
            await _all(self._send(work, diverted), self._report(report))
            await self._group.commit(self.partition, commit)
        for packer in self._packers.values():
            packer.committed()
        return diverted

    async def _read(self, partitions: Sequence[int], *, stable: bool) -> dict[int, Commit]:
        group, topic = self._settings.group_id, self._settings.input_topic
        found = await committed_offsets(self._client, group, topic, partitions, stable=stable)
        return {partition: Commit(offset, Metadata.decode(text)) for partition, (offset, text) in found.items()}

    def _place(self, packer: Packer) -> tuple[str, int]:
        return packer.topic.name, self.partition % packer.topic.partitions

    def _parcels(self, work: Work | None) -> list[tuple[Packer, Sequence[Record]]]:
        if work is None:
            return []
        outputs = (work.encoded.output, work.encoded.revised, work.encoded.rejected)
        return [(packer, records) for packer, records in zip(self._packers.values(), outputs, strict=True) if records]

    async def _send(self, work: Work | None, diverted: set[int]) -> None:
        if work is None:
            return
        misfits: dict[str, list[Record]] = {name: [] for name in self._packers}
        await _all(*(self._deliver(packer, some, misfits[packer.topic.name]) for packer, some in self._parcels(work)))
        oversized = misfits.pop(self._settings.rejected_topic)
        causes = {record.offset: topic for topic, records in misfits.items() for record in records}
        diverted.update(causes)
        rejected = self._packers[self._settings.rejected_topic]
        await self._deliver(rejected, [work.divert(*cause) for cause in sorted(causes.items())], oversized)
        parts = [part for record in oversized for part in in_parts(record, rejected.limit)]
        await self._deliver(rejected, parts, unsendable := list[Record]())
        if unsendable:
            raise SettingError(f"{rejected.topic.name} takes no message of even {rejected.limit} bytes")

    async def _report(self, report: Report | None) -> None:
        """The commit goes on past an ACL. After any other failure it is tried again, without these records."""
        if report is None:
            return
        if not self._series or self._series.topic != report.topic:
            self._series = Packer(report.topic, self._transactional)
        try:
            await self._deliver(self._series, report.records, [])
        except TsmendError as error:
            report.failed(error)
            if not isinstance(error, Forbidden):
                raise error if isinstance(error, BrokerError) else BrokerError(str(error)) from None

    async def _deliver(self, packer: Packer, records: Sequence[Record], misfits: list[Record]) -> None:
        """Returns once the broker has every record, bar the misfits. One batch is in flight at a time."""
        for batch in packer.pack(records, self._compression, misfits):
            try:
                await self._producer.send(batch, *self._place(packer))
            except Refused as error:
                raise self._lesson(error, packer, batch, records) from None

    def _lesson(self, error: Refused, packer: Packer, batch: ProduceBatch, records: Sequence[Record]) -> Exception:
        """Names a refusal. Where packing differently would get past it, the next attempt does."""
        name = packer.topic.name
        match error.code:
            case Code.MESSAGE_TOO_LARGE | Code.RECORD_LIST_TOO_LARGE:
                packer.refused(batch)
                return BrokerError(f"{name} refused a batch of {batch.plain_bytes:,} bytes")
            case Code.INVALID_RECORD | Code.CORRUPT_MESSAGE if not packer.needs_keys and _any_keyless(records):
                if name == self._settings.rejected_topic:
                    return compacted_rejects(name)
                packer.needs_keys = True
                return BrokerError(f"{name} refused a message with no key, as a compacted topic does")
            case Code.INVALID_RECORD:
                return SettingError(f"{name} refuses messages as invalid: check what the broker validates for it")
            case Code.INVALID_TIMESTAMP:
                return SettingError(
                    f"{name} refuses a timestamp that the input accepted: give it the input's "
                    "message.timestamp.before.max.ms and message.timestamp.after.max.ms"
                )
            case Code.UNSUPPORTED_COMPRESSION_TYPE | Code.UNSUPPORTED_FOR_MESSAGE_FORMAT:
                return SettingError(f"{error}; compression is {self._compression.name.lower()}, so try another")
        return error


def _any_keyless(records: Sequence[Record]) -> bool:
    return any(record.key is None for record in records)
