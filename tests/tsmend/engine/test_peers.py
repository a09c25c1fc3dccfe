"""A repair reads its peers wherever they are held, and only while they are sound."""

import gc
from itertools import pairwise

import numpy as np
import pytest

from tests.support.engine import Output, at, run
from tests.support.fleets import PERIODS, by_peers, stream, weather
from tests.support.tags import tag
from tsmend.engine import handover
from tsmend.engine.engine import Engine
from tsmend.errors import ModelError, SettingError
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.repairs import Method

TRUTH = weather(500, 1)
HOLE = range(400, 480)


def holed(**more):
    """`east` has a hole. The other tags are as given, or healthy."""
    return TRUTH | {"east": np.where(np.isin(np.arange(500), HOLE), np.nan, TRUTH["east"])} | more


def values(points):
    return np.array([points[at(slot, 0, "east")].value for slot in HOLE])


def error(points):
    return np.abs(values(points) - TRUTH["east"][HOLE]).mean()


def repaired(tags, flags=None, **options):
    return run(stream(tags, flags), model=by_peers(), **{"detect": "off"} | options)


def only(*names):
    return {name: own for name, own in holed().items() if name in names}


def test_a_hole_follows_its_peers_and_with_peers_off_it_does_not():
    output = repaired(holed())
    assert max(error(output.live), error(output.final)) < 0.1
    assert error(repaired(holed(), peers="off").live) > 0.3


@pytest.mark.parametrize(("peer", "most"), [("west", 0.12), ("fast", 0.12), ("slow", 0.25)])
def test_one_peer_of_any_period_is_enough(peer, most):
    assert error(repaired(only("east", peer)).live) < most


def test_the_values_do_not_depend_on_the_batches():
    cut = run(stream(holed()), range(7, 5000, 173), by_peers(), detect="off")
    assert np.abs(values(cut.final) - values(repaired(holed()).final)).max() <= 0.0011


def test_a_repair_names_the_peers_that_are_there():
    engine = Engine(by_peers(), RepairOptions(detect="off"))
    for tags, named in ((only("east", "west", "alone"), {(("west", "a"),)}), (only("east", "alone"), None)):
        result = engine.step([(state := engine.new_state(), stream(tags))])[0]
        assert [points.peers and set(points.peers) for points in (result.repairs, result.revisions)] == [named] * 2
        del state


def test_a_flagged_peer_is_absent_and_its_repairs_are_not_read():
    during = np.isin(np.arange(500), HOLE)
    flagged = repaired(holed(west=TRUTH["west"] + 3 * during), {"west": during})
    missing = repaired(holed(west=np.where(during, np.nan, TRUTH["west"])))
    assert (values(flagged.live) == values(missing.live)).all()
    assert error(flagged.live) < 0.1


@pytest.mark.parametrize("offset", [3, 65535])
def test_a_peer_with_a_fault_that_nobody_flagged_does_not_spread_it(offset):
    assert error(repaired(holed(west=TRUTH["west"] + offset * (np.arange(500) >= 410))).live) < 0.12


def test_when_all_fail_at_once_the_repair_is_as_with_peers_off():
    def failed(name):
        slots = np.arange(len(TRUTH[name])) * PERIODS[name] / 300
        return np.where((slots >= HOLE.start) & (slots < HOLE.stop), np.nan, TRUTH[name])

    together, off = (repaired({name: failed(name) for name in TRUTH}, peers=peers) for peers in ("all", "off"))
    assert (values(together.live)[8:] == values(off.live)[8:]).all()


def test_a_series_that_was_never_seen_healthy_is_repaired_from_good_peers():
    live = repaired(TRUTH | {"east": np.full(500, np.nan)}).live
    assert error(live) < 0.1
    assert {live[at(slot, 0, "east")].method for slot in HOLE} == {Method.REGRESSION}


class Partitions:
    """One engine, with each tag on a partition of its own."""

    def __init__(self, peers="all"):
        self.engine, self.output = Engine(by_peers(), RepairOptions(detect="off", peers=peers)), Output()
        self.streams = {name: tag(own, PERIODS[name], sensor=name) for name, own in reversed(holed().items())}
        self.states = {name: self.engine.new_state() for name in self.streams}

    def step(self, *bounds):
        for start, end in pairwise(bounds):
            parts = [
                (state, self.streams[name].take(slice(*(-(-slot * 300 // PERIODS[name]) for slot in (start, end)))))
                for name, state in self.states.items()
            ]
            for result in self.engine.step(parts):
                self.output.add(result)
        return self.output.live


@pytest.mark.parametrize("bounds", [(0, 500), (0, 390, 417, 418, 500)])
def test_partitions_that_are_stepped_together_are_repaired_as_one_stream_is(bounds):
    assert error(Partitions().step(*bounds)) < 1.1 * error(repaired(holed()).live)


def test_peers_on_other_partitions_can_be_left_out():
    assert (values(Partitions("partition").step(0, 500)) == values(repaired(only("east")).live)).all()


def test_a_peer_is_found_after_its_partition_has_grown_or_been_restored():
    partitions = Partitions()
    partitions.step(0, 405)
    for name, state in partitions.states.items():
        if name == "west":
            crowd = [tag([1.0], 300, sensor=f"new{number}") for number in range(300)]
            for readings in crowd:
                partitions.engine.step([(state, readings)])
        elif name != "east":
            arrays, meta = handover.export(state)
            partitions.states[name] = partitions.engine.restore({k: v.copy() for k, v in arrays.items()}, meta)
    del state
    assert np.abs(values(partitions.step(405, 500)) - values(Partitions().step(0, 405, 500))).max() <= 0.0011


def test_a_partition_that_has_gone_is_read_no_more():
    partitions = Partitions()
    partitions.step(0, 400)
    partitions.states = {"east": partitions.states["east"]}
    gc.collect()
    assert (values(partitions.step(400, 500)) == values(repaired(only("east")).live)).all()


def test_a_model_keeps_its_peers_in_its_file_and_refuses_ones_that_point_outside_it(tmp_path):
    by_peers().save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert model.id == by_peers().id
    model.peers["start"][-1] = len(model.precisions)
    model.save(tmp_path / "damaged")
    with pytest.raises(ModelError, match="do not fit"):
        Model.load(tmp_path / "damaged")


def test_an_unknown_scope_is_refused():
    with pytest.raises(SettingError, match="peers must be all, partition or off"):
        RepairOptions(peers="some")
