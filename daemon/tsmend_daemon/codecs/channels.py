"""The channels that a daemon with no model has found. Each costs every message a little, so their number is bounded."""

from collections import Counter
from collections.abc import Hashable, Sequence

from tsmend.tables.roles.naming import NO_CHANNELS

MAX_CHANNELS = 1000
MAX_CHANNELS_A_SENSOR = 200
"""That one sensor may be the first to send, so that one which makes names up leaves room for the others."""
MAX_CHANNEL_CHARS = 200
MAX_AT_FIRST_SIGHT = 500
"""The rest of the room is for names that come again, which those that are made up for one message never do."""

_MOST_MET = 100_000


class FoundChannels:
    """`named` are the user's. Unless it `is_open`, there are no others."""

    def __init__(self, named: Sequence[str], *, is_open: bool) -> None:
        self.named, self.is_open = frozenset(named), is_open
        self.brought_by: dict[str, str] = {}  # the sensor that first sent each
        self.names = tuple(sorted(self.named)) or NO_CHANNELS
        self._counts = Counter[str]()
        self._met: dict[int, int] = {}  # the hashes of a name and of the first message that had it

    def __contains__(self, name: str) -> bool:
        return name in self.brought_by or name in self.named

    def admit(self, name: str, sensor: str, message: Hashable = None) -> bool:
        """Whether it is a channel now. The names are sorted, so that no output depends on which came first.

        `message` tells the messages that have the name apart. With none, the name is known to have come before.
        """
        has_room = len(self.brought_by) < MAX_CHANNELS and self._counts[sensor] < MAX_CHANNELS_A_SENSOR
        if self.is_open and has_room and name not in self and 0 < len(name) <= MAX_CHANNEL_CHARS:
            if len(self.brought_by) >= MAX_AT_FIRST_SIGHT and message is not None and self._is_first(name, message):
                return False
            self.brought_by[name] = sensor
            self._counts[sensor] += 1
            self.names = tuple(sorted([*self.named, *self.brought_by]))
        return name in self

    def _is_first(self, name: str, message: Hashable) -> bool:
        if len(self._met) >= _MOST_MET:
            self._met.clear()
        return self._met.setdefault(hash(name), hash(message)) == hash(message)
