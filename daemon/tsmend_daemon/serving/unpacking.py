"""From the bytes of a fetch response to records, as a `read_committed` consumer sees them.

aiokafka's consumer wraps every record in a Python object, which costs ten times as much as parsing it.
Here its compiled records go straight to the codec.
"""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from tsmend_daemon.codecs.messages import Record

_FRAME = struct.Struct(">qi")  # a batch's first offset, and the length of what follows


class Batch(NamedTuple):
    """One record batch, still compressed. It has no bytes if it was aborted or is a transaction marker."""

    data: bytes
    next_offset: int


def _frames(payload: bytes) -> Iterator[bytes]:
    """The whole batches of a response. The broker may cut the last one short."""
    start = 0
    while start + _FRAME.size <= len(payload):
        end = start + _FRAME.size + _FRAME.unpack_from(payload, start)[1]
        if end > len(payload):
            return
        yield payload[start:end]
        start = end


def split(payload: bytes, aborted: Iterable[tuple[int, int]]) -> Iterator[Batch]:
    """Splits one partition's response. `aborted` holds the producer and first offset of each aborted transaction."""
    ahead = deque(sorted(aborted, key=lambda transaction: transaction[1]))
    aborting: set[int] = set()
    for data in _frames(payload):
        batch = MemoryRecords(data).next_batch()
        while ahead and ahead[0][1] < batch.next_offset:
            aborting.add(ahead.popleft()[0])
        if batch.is_control_batch:
            aborting.discard(batch.producer_id)
        elif not batch.validate_crc():
            raise CorruptRecordException(f"the batch before offset {batch.next_offset} fails its checksum")
        hidden = batch.is_control_batch or (batch.is_transactional and batch.producer_id in aborting)
        yield Batch(b"" if hidden else data, batch.next_offset)


class _Lenient(bytearray):
    """Bytes whose slices always decode."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _Lenient(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def unpack(batch: Batch) -> list[Record]:
    if not batch.data:
        return []
    try:
        return list(MemoryRecords(batch.data).next_batch())
    except UnicodeDecodeError:
        # Brokers accept a header name that is not UTF-8, and aiokafka cannot read past one.
        slow: Any = iter(_DefaultRecordBatchPy(batch.data))
        slow._buffer = _Lenient(slow._buffer)
        return list(slow)
