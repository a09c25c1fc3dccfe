"""The slot grid. A reading's slot is counted from the reading before it, so drift never adds up."""

import numpy as np
from numpy.typing import NDArray

from tsmend.windows.kernels import entry


@entry
def slots_between(earlier: int, later: int, period: int) -> int:
    """0 for the same slot, 1 for the next; an interval of over 1.5 periods leaves a gap."""
    return (later - earlier + (period - 1) // 2) // period


@entry
def _number(times: NDArray[np.int64], period: int, slots: NDArray[np.int64]) -> None:
    opened = 0
    for i in range(1, len(times)):
        steps = slots_between(times[opened], times[i], period)
        slots[i] = slots[opened] + steps
        if steps:
            opened = i


def slot_numbers(times: NDArray[np.int64], period: int) -> NDArray[np.int64]:
    """The slots of one sensor's sorted times, from 0."""
    slots = np.zeros(len(times), np.int64)
    _number(np.array(times, np.int64), period, slots)
    return slots
