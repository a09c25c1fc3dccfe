"""A pass is the work that one scan leaves for one network. A backend does it on some device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import Floats, Records

type Rows = NDArray[np.int64]


class Carries:
    """The generator's state for each series of one partition.

    `values` is always up to date, so a snapshot needs no GPU and outlives one that fails. A GPU keeps copies.
    """

    def __init__(self, values: Floats) -> None:
        self.values = values
        self._keeper: object = None
        self._places = np.zeros(0, np.int64)

    def places(self, keeper: object) -> Rows:
        """Where `keeper` has its copy of each row, or -1. Only the latest keeper's copies count."""
        if keeper is not self._keeper:
            self._keeper, self._places = keeper, self._places[:0]
        if lacking := len(self.values) - len(self._places):
            self._places = np.pad(self._places, (0, lacking), constant_values=-1)
        return self._places

    def write(self, rows: Rows, values: Floats) -> None:
        """Any copies of these rows are now out of date."""
        self.values[rows] = values
        if self._keeper is not None:
            self.places(self._keeper)[rows] = -1


class LivePass(NamedTuple):
    rows: Floats  # (N, width)
    adapter: Rows  # (N,), like the next two
    lane: NDArray[Any]
    wave: NDArray[Any]
    lanes: Records  # (B,)
    carries: Sequence[Carries]  # of each partition

    def homes(self, lanes: Rows) -> Iterator[tuple[Carries, Rows, Rows]]:
        """For each partition that has some of these lanes: its carries, those lanes, and their rows in the carries."""
        parts = self.lanes["part"][lanes]
        for number in np.flatnonzero(np.bincount(parts)).tolist():
            own = lanes[parts == number]
            yield self.carries[number], own, self.lanes["row"][own]


class FinalPass(NamedTuple):
    rows: Floats
    adapter: Rows


type Pass = LivePass | FinalPass


class Backend(Protocol):
    def run(self, work: Pass) -> Floats:
        """(N, 3), as `networks.deliver` gives it. If this raises an error, it has changed no carry."""
