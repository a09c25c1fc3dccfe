"""Where a partition goes on from, once its earlier owners are fenced. Every choice made here is committed."""

import logging

from msgspec.structs import replace

from tsmend_daemon.serving.commits import Commit, Metadata
from tsmend_daemon.serving.shared import Shared
from tsmend_daemon.serving.writing import Writer

_PROBE = 256  # records whose median time stands for stream time
_FIRST_STRIDE = 1 << 16

log = logging.getLogger(__name__)


async def resume(
    shared: Shared, writer: Writer, partition: int, commit: Commit | None, start: int
) -> tuple[int, Metadata]:
    """The offset of the first record to put out, and the commit's metadata. The log begins at `start`."""
    end = (await shared.group.ends([partition]))[partition]
    where = {"topic": shared.settings.input_topic, "partition": partition}
    if commit is None:
        return await _begin(shared, writer, partition, start, end)
    offset = min(max(commit.offset, start), end)
    if commit.metadata is None or commit.offset > end:
        if commit.offset > end:
            log.error("the log now ends at %d, before the committed offset %d", end, commit.offset, extra=where)
        metadata = await _first_commit(shared, writer, partition, start, offset, shared.stepper.partitions)
    else:
        metadata = commit.metadata
        if offset != commit.offset:
            await writer.commit(offset, metadata)
    if (lost := offset - commit.offset) > 0:
        shared.metrics.expired.inc(lost)
        log.error("retention removed %d offsets from %d on before they were read", lost, commit.offset, extra=where)
    return offset, metadata


async def _begin(shared: Shared, writer: Writer, partition: int, start: int, end: int) -> tuple[int, Metadata]:
    """A partition added since the group began is read whole, whatever `start` says: all its records are new."""
    others = (await writer.commits(range(shared.stepper.partitions))).values()
    at_first = min((other.metadata.partitions for other in others if other.metadata), default=shared.stepper.partitions)
    offset = end if shared.settings.start == "latest" and partition < at_first else start
    log.info("the group has no offset here, and starts at %d", offset, extra={"partition": partition})
    return offset, await _first_commit(shared, writer, partition, start, offset, at_first)


async def _first_commit(
    shared: Shared, writer: Writer, partition: int, start: int, offset: int, partitions: int
) -> Metadata:
    metadata = Metadata.first(start, partitions)
    await writer.commit(offset, metadata)
    if (replay := await _horizon_before(shared, partition, start, offset)) > start:
        metadata = replace(metadata, replay=replay)
        await writer.commit(offset, metadata)
    return metadata


async def _horizon_before(shared: Shared, partition: int, start: int, offset: int) -> int:
    """An offset a whole horizon before this one, found in doubling strides."""
    stride = _FIRST_STRIDE
    if offset - stride <= start or (now := await _time_at(shared, partition, offset - _PROBE)) is None:
        return start
    while offset - stride > start:
        then = await _time_at(shared, partition, offset - stride)
        if then is not None and now - then >= shared.stepper.loaded.engine.horizon:
            return offset - stride
        stride *= 2
    return start


async def _time_at(shared: Shared, partition: int, offset: int) -> float | None:
    with shared.fetcher.feed(partition, offset) as feed:
        await feed.wait()
        return await shared.stepper.median_time(feed.peek(_PROBE)[0])
