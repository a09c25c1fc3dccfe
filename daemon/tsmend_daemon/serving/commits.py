"""What a commit says: where to go on from, and where to replay from to know what the engine knew there."""

import secrets
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from tsmend_daemon.codecs.forms import Form

_ENTRIES_PER_HORIZON = 64


class Metadata(msgspec.Struct, frozen=True):
    """The metadata of every commit."""

    tsmend: Literal[1]  # the format's version
    lineage: str  # drawn at a group's first commit: another topic of the same name never has the same
    replay: int
    partitions: int  # how many the input had when the group began
    cluster_id: str | None = None
    topic_id: str | None = None  # None from tsmend 0.1, and before Kafka 2.8
    form: Form | None = None  # of the partition's messages, once a daemon with no model has found it

    @classmethod
    def first(cls, replay: int, partitions: int) -> Metadata:
        return cls(1, secrets.token_hex(8), replay, partitions)

    @classmethod
    def decode(cls, text: str) -> Metadata | None:
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return None

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


@dataclass(frozen=True, slots=True)
class Commit:
    offset: int
    metadata: Metadata | None  # None where another tool set the offset


class OffsetTime(NamedTuple):
    """The partition's clock after the records before `offset`."""

    offset: int
    time: int


@dataclass(slots=True)
class ReplayIndex:
    """Where in the log the partition's clock was, over the last horizon."""

    replay: int  # the newest offset known to lie a whole horizon back
    entries: list[OffsetTime] = field(default_factory=list)

    def extend(self, now: OffsetTime, horizon: int) -> None:
        entries = self.entries
        if not entries or now.time > entries[-1].time + horizon // _ENTRIES_PER_HORIZON:
            entries.append(now)
        while entries and now.time - entries[0].time > horizon:
            self.replay = entries.pop(0).offset
