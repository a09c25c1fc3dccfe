"""Who waits for whom, and where a round is cut."""

import asyncio
from contextlib import ExitStack

import numpy as np
import pytest

from tsmend.engine.turns import ticks_of, turns
from tsmend_daemon.kafka.batches import FetchedBatch
from tsmend_daemon.kafka.feed import Feed
from tsmend_daemon.serving.rounds import Offer, Rounds, cut

NEVER = 3600


def offer(start, end, more=True, overdue=False):
    return Offer(np.arange(start, end), more, overdue)


@pytest.mark.parametrize(
    ("offers", "expected"),
    [
        ([offer(0, 10), offer(0, 4), offer(2, 50)], [4, 4, 2]),
        ([offer(0, 10), offer(0, 4, more=False)], [10, 4]),
        ([offer(0, 10), offer(0, 40, more=False)], [10, 10]),
        ([offer(0, 10, more=False), offer(90, 95, more=False)], [10, 5]),
        ([offer(0, 10), offer(0, 0)], [10, 0]),
    ],
    ids=["all have more", "the shortest is whole", "the longest is whole", "none has more", "no readings"],
)
def test_all_go_as_far_as_the_one_that_has_more_to_come(offers, expected):
    assert cut(offers) == [(count, False) for count in expected]


def test_those_ahead_wait_and_when_overdue_go_on_in_step_with_each_other():
    slow, wild = offer(0, 10), offer(900, 910)
    assert cut([slow, offer(50, 60), offer(50, 55), wild]) == [(10, False), (0, True), (0, True), (0, True)]
    ahead = [offer(50, 60, overdue=True), offer(50, 55)]
    assert cut([slow, *ahead, wild]) == [(10, False), (5, True), (5, True), (0, True)]
    assert cut([slow, *ahead, wild._replace(overdue=True)])[3] == (10, True)


@pytest.mark.parametrize("devices", [3, 10])
@pytest.mark.parametrize("error", [-(10**9), -30, 30, 10**9])
def test_one_devices_clock_does_not_move_its_partitions(devices, error):
    true = np.repeat(np.arange(200), devices)
    times = true + error * (np.arange(len(true)) % devices == 1)
    assert np.abs(ticks_of(times * 60, 60) - true).max() <= 2


def test_the_engine_takes_turns_by_time():
    assert turns([np.array([0, 0, 60, 180]), np.array([61, 119])], 60).tolist() == [[0, 3], [1, 2], [0, 4]]


def feed(waiting=None):
    """With so many offsets to read, or not yet answered."""
    made = Feed(0)
    if waiting is not None:
        made.receive([FetchedBatch(b"", waiting)] if waiting else [], waiting)
    return made


def scene(play, feeds, interval=0, patience=NEVER):
    """`play` gets a way to enter a round, and a member for each feed."""

    async def run():
        rounds = Rounds(interval, patience)
        running = asyncio.create_task(rounds.run())
        with ExitStack() as stack:
            members = [stack.enter_context(rounds.member()) for _ in feeds]
            for member, own in zip(members, feeds, strict=True):
                member.feed = own
            async with asyncio.timeout(60):
                await play(lambda one, behind=False: asyncio.create_task(rounds.enter(one, behind=behind)), *members)
        running.cancel()

    asyncio.run(run())


async def waits(task):
    return not (await asyncio.wait([task], timeout=0.05))[0]


def test_a_round_waits_for_all_that_have_records_and_for_no_other():
    async def play(enter, one, other, _):
        first = enter(one)
        assert await waits(first)
        await asyncio.gather(first, enter(other))

    scene(play, [feed(5), feed(5), feed(0)])


def test_a_feed_is_waited_for_until_it_turns_out_to_be_empty():
    async def play(enter, one, other):
        first = enter(one)
        assert await waits(first)
        other.feed.receive([], 0)
        await first

    scene(play, [feed(5), feed()])


def test_a_starting_partition_holds_up_only_those_that_started_with_it():
    async def play(enter, one, other):
        first = enter(one)
        assert await waits(first)
        other.feed = feed(0)
        await first
        other.feed = None
        await enter(one)

    scene(play, [feed(5), None])


def test_a_stuck_partition_is_waited_for_once_and_again_when_it_has_kept_up():
    async def play(enter, one, stuck):
        await enter(one)
        assert stuck.late
        assert not await waits(enter(one))
        await enter(stuck)
        assert stuck.late
        await enter(stuck)
        assert not stuck.late

    scene(play, [feed(5), feed(5)], patience=0.5)


def test_rounds_keep_the_interval_unless_a_partition_is_behind():
    async def play(enter, one, other):
        await enter(one)
        second = enter(one)
        assert await waits(second)
        await asyncio.gather(second, enter(other, behind=True))

    scene(play, [feed(5), feed(0)], interval=NEVER)
