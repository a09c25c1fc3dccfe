"""The channels that a daemon with no model has found. Each costs every message a little, so their number is bounded."""

from collections import Counter
from collections.abc import Sequence

from tsmend.tables.roles.naming import NO_CHANNELS

MAX_CHANNELS = 1000
MAX_CHANNELS_A_SENSOR = 200
"""That one sensor may be the first to send, so that one which makes names up leaves room for the others."""
MAX_CHANNEL_CHARS = 200


class FoundChannels:
    """`named` are the user's. Unless it `is_open`, there are no others."""

    def __init__(self, named: Sequence[str], *, is_open: bool) -> None:
        self.named, self.is_open = frozenset(named), is_open
        self.brought_by: dict[str, str] = {}  # the sensor that first sent each
        self.names = tuple(sorted(self.named)) or NO_CHANNELS
        self._counts = Counter[str]()

    def __contains__(self, name: str) -> bool:
        return name in self.brought_by or name in self.named

    def admit(self, name: str, sensor: str) -> bool:
        """Whether it is a channel now. The names are sorted, so that no output depends on which came first."""
        has_room = len(self.brought_by) < MAX_CHANNELS and self._counts[sensor] < MAX_CHANNELS_A_SENSOR
        if self.is_open and has_room and name not in self and 0 < len(name) <= MAX_CHANNEL_CHARS:
            self.brought_by[name] = sensor
            self._counts[sensor] += 1
            self.names = tuple(sorted([*self.named, *self.brought_by]))
        return name in self
