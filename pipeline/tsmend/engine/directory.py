"""Says in which state each peer is held, so that one partition's scan can read another's rings.

Kernels follow its addresses unchecked. So it must be refreshed after any state has grown or gone, and before each scan.
"""

from collections.abc import Sequence

import numpy as np

from tsmend.engine.state import State
from tsmend.peers.table import ADDRESS


class Directory:
    def __init__(self, size: int) -> None:
        self.addresses = np.zeros(size, ADDRESS)
        self._known: set[tuple[int, int, int]] = set()

    def refresh(self, states: Sequence[State]) -> None:
        """`states` are all that may be read. The caller holds on to them until its scan is over."""
        if not len(self.addresses):
            return
        now = {(state.serial, state.series.ctypes.data, state.long.ctypes.data): state for state in states}
        for _, series, _ in self._known - now.keys():
            self.addresses["series"][self.addresses["series"] == series] = 0
        for key in sorted(now.keys() - self._known):
            held = now[key].series
            rows = np.flatnonzero((held["slot"] > 0) & (held["profile"]["peering"] >= 0))
            numbers = held["profile"]["peering"][rows]
            self.addresses["series"][numbers], self.addresses["long"][numbers] = key[1:]
            self.addresses["row"][numbers] = rows
        self._known = set(now)
