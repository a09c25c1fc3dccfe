"""Peers are found from the values alone, and a trained model gains by them on runs of any length."""

from functools import cache

import numpy as np

from tests.support.engine import at, run
from tests.support.fleets import PERIODS, by_peers, stream, wander, weather
from tests.support.models import CHANNELS
from tests.support.tags import merged, profiled, tag
from tsmend.options import TrainOptions
from tsmend.training.trainer import fit


def peers_of(model):
    names = [sensor for sensor, _ in model.peer_names]
    return {
        name: {names[p] for p in row["peers"][: row["count"]]} for name, row in zip(names, model.peers, strict=True)
    }


def test_peers_of_every_period_are_found_and_an_unrelated_series_is_left_out():
    peers, related = peers_of(by_peers()), set(PERIODS) - {"alone"}
    assert peers["east"] == related - {"east"}
    assert peers.keys() == related


def test_series_whose_levels_agree_by_chance_are_no_peers():
    walks = np.random.default_rng(0).normal(size=(30, 3000)).cumsum(axis=1)
    assert np.abs(np.corrcoef(walks) - np.eye(30)).max() > 0.8
    assert not len(profiled(merged(*(tag(walk, 300, sensor=f"t{i}") for i, walk in enumerate(walks)))).peers)


def test_a_curved_or_late_relation_is_found_through_a_history_with_holes():
    rng = np.random.default_rng(0)
    signal = wander(rng, 3003, 40)
    tags = {"cause": signal[3:], "late": signal[:-3], "curved": np.exp(signal[3:]), "other": wander(rng, 3000, 40)}
    holed = [tag(np.where(rng.random(300).repeat(10) < 0.1, np.nan, x), 300, sensor=name) for name, x in tags.items()]
    peers = peers_of(profiled(merged(*holed)))
    assert "cause" in peers["late"] & peers["curved"]
    assert "other" not in peers


@cache
def misses(fault, **options):
    """Of a briefly trained model's live repairs, and whether their intervals hold the truth: (runs, age)."""
    truth, slots = weather(6000, 1), np.arange(6000)
    faulty = slots % 500 >= 200
    raw = np.where(faulty, truth["east"] + fault * (1 + slots // 500 % 3), truth["east"])
    live = run(stream(truth | {"east": raw}, {"east": faulty}), model=trained(), **options).live
    value, low, high = np.array([live[at(slot, 0, "east")][2:5] for slot in slots[faulty]]).T
    true = truth["east"][faulty]
    return np.abs(value - true).reshape(-1, 300), (low <= true) & (true <= high)


@cache
def trained():
    return fit(stream(weather(4000, 0)), CHANNELS, TrainOptions(steps=250, device="cpu")).model


def test_a_trained_model_gains_by_its_peers_and_has_no_cliff_at_slot_96():
    errors, covered = misses(np.nan)
    assert errors.mean() < 0.3 * misses(np.nan, peers="off")[0].mean()
    assert errors[:, 96:128].mean() < 1.3 * errors[:, 64:96].mean()
    assert covered.mean() > 0.8


def test_a_trained_model_reads_faulty_values_far_into_a_run():
    assert misses(1.5, peers="off")[0][:, 96:].mean() < 0.7 * misses(np.nan, peers="off")[0][:, 96:].mean()
