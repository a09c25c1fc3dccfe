import asyncio
from types import SimpleNamespace

import pytest
from aiokafka.errors import GroupLoadInProgressError
from aiokafka.protocol.commit import OffsetFetchResponse_v3

from tsmend_daemon.serving.commits import Mark, Trail, read_commits


def test_the_replay_offset_lies_just_over_a_horizon_back():
    trail = Trail(0)
    for offset in range(1, 5000):
        trail.extend(Mark(offset, 10 * offset, 10 * offset), 6400)
        assert trail.replay == 0 or 640 <= offset - trail.replay <= 640 + 12
        assert len(trail.marks) <= 65
    assert trail.replay > 4000


def test_a_burst_of_wild_times_neither_moves_the_replay_offset_nor_pins_it():
    trail = Trail(0)
    trail.extend(Mark(1, 1, 1), 100)
    trail.extend(Mark(2, 10**15, 10), 100)
    assert trail.replay == 0
    for offset in range(3, 500):
        trail.extend(Mark(offset, offset, offset + 10), 100)
    assert 390 < trail.replay < 400


def test_a_coordinator_that_is_still_loading_does_not_make_the_group_look_new():
    async def coordinator_lookup(*_):
        return 1

    async def send(*_, **__):
        return OffsetFetchResponse_v3(0, [], GroupLoadInProgressError.errno)

    with pytest.raises(GroupLoadInProgressError):
        asyncio.run(read_commits(SimpleNamespace(coordinator_lookup=coordinator_lookup, send=send), "g", "t", [0]))
