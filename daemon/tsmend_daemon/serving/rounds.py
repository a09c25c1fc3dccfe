"""Takes a daemon's partitions in step, so that a repair finds its peers on other partitions as a file would have them.

The partitions that have records waiting enter a round together, and `cut` ends their batches at a common time.
Nothing waits for a partition with nothing to read, and no wait for any other lasts longer than PATIENCE.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend_daemon.kafka.feed import Feed

PATIENCE = 2.0  # seconds
_POLL = 0.02  # a feed does not say when it has turned out to be empty


@dataclass(slots=True, eq=False)
class Member:
    """One partition, from its fence until it fails or stops."""

    feed: Feed | None = None  # until it knows where to read from
    turn: asyncio.Future[None] | None = None  # while it waits for a round
    behind: bool = False  # it has more than one step's records
    entered: float | None = None  # when its last round began
    late: bool = False  # it has missed a round, and is not waited for until it keeps up again


class Rounds:
    """A round begins at most once in an `interval`, unless a partition is behind."""

    def __init__(self, interval: float, patience: float = PATIENCE) -> None:
        self._interval, self._patience = interval, patience
        self._members: set[Member] = set()
        self._called = asyncio.Event()

    @contextmanager
    def member(self) -> Iterator[Member]:
        self._members.add(member := Member())
        try:
            yield member
        finally:
            self._members.remove(member)

    async def enter(self, member: Member, *, behind: bool) -> None:
        """Returns to all of a round's members in one turn of the event loop, so that their steps are gathered."""
        if member.entered is not None and time.monotonic() - member.entered < self._patience:
            member.late = False
        member.turn, member.behind = asyncio.get_running_loop().create_future(), behind
        self._called.set()
        try:
            await member.turn
        finally:
            member.turn = None

    async def run(self) -> None:
        due = 0.0
        while await self._called.wait():
            self._called.clear()
            await self._until(lambda: any(member.behind for member in self._waiting()), due)
            await self._until(lambda: not self._awaited(), time.monotonic() + self._patience)
            for member in self._awaited():
                member.late = True
            now = time.monotonic()
            for member in self._waiting():
                assert member.turn
                member.turn.set_result(None)
                member.entered, due = now, now + self._interval

    async def _until(self, condition: Callable[[], bool], deadline: float) -> None:
        while not condition() and (left := deadline - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _POLL)):
                    await self._called.wait()
            self._called.clear()

    def _waiting(self) -> list[Member]:
        return [member for member in self._members if member.turn and not member.turn.done()]

    def _awaited(self) -> list[Member]:
        """A partition that is still starting holds up only those that started with it."""
        if not (waiting := self._waiting()):
            return []
        starting = all(member.entered is None for member in waiting)
        absent = (member for member in self._members.difference(waiting) if not member.late)
        return [member for member in absent if (member.feed.may_have_more if member.feed else starting)]


class Offer(NamedTuple):
    """One partition's readings in a round."""

    ticks: NDArray[np.int64]  # the time of each; it never falls
    more: bool  # records follow that are not offered
    overdue: bool  # it has been ahead of the others for longer than PATIENCE


class Share(NamedTuple):
    readings: int  # how many go into this step
    ahead: bool  # all that it offered lies after the common time


def cut(offers: Sequence[Offer]) -> list[Share]:
    """All go as far as the partition that gets least far and has more to come.

    Those that are wholly ahead wait. Once one of them is overdue they go on, in step with each other.
    """
    shares, left, ahead = {}, list(range(len(offers))), False
    while left:
        ends = (offers[number].ticks[-1] for number in left if offers[number].more and len(offers[number].ticks))
        common = min(ends, default=math.inf)
        for number in left:
            count = int(np.count_nonzero(offers[number].ticks <= common))
            shares[number] = Share(count, ahead or count == 0 < len(offers[number].ticks))
        left, ahead = [number for number in left if shares[number].readings == 0 < len(offers[number].ticks)], True
        if not any(offers[number].overdue for number in left):
            break
    return list(shares.values())
