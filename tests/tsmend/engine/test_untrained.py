"""The base model, which knows no series, and what a series learns for itself from the stream."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.engine import Output, assert_same, at, faulty, feed, mean_error, run, series
from tests.support.fleets import wander
from tests.support.models import CHANNELS
from tsmend.base import PATH, base_model, stored_base
from tsmend.engine.engine import Engine
from tsmend.engine.handover import export
from tsmend.features.table import FIRST_LINEAR, Candidate, OutlookCandidate
from tsmend.options import RepairOptions
from tsmend.repairs import Method

CPU = RepairOptions(device="cpu")


def widened(readings, columns, count):
    """The same readings, with their channels in these of so many columns."""
    values, marks = np.full((len(readings), count), np.nan), np.zeros((len(readings), count), np.uint8)
    values[:, columns], marks[:, columns] = readings.values, readings.marks
    return replace(readings, values=values, marks=marks)


def with_holes(values, channel=0, first=400, length=6, every=25):
    slots = np.arange(len(values))
    lost = np.flatnonzero((slots >= first) & (slots % every < length) & (slots < len(values) - every))
    holed = np.array(values, float).reshape(len(values), -1)
    holed[lost, channel] = np.nan
    return series(holed), lost


def errors(points, values, lost, channel=0):
    return np.abs([points[at(slot, channel)].value - values[slot] for slot in lost])


def test_the_file_is_small_and_says_how_it_was_made():
    assert PATH.stat().st_size < 3_000_000
    origin = stored_base().settings.origin
    assert origin["command"].startswith(f"python -m tsmend.pretraining --seed {origin['seed']}")
    assert int(origin["commit"], 16)


def test_it_beats_holding_and_the_straight_line_and_its_intervals_cover():
    readings, truth = faulty(2, 2500, seed=3)
    output, held = run(readings, model=base_model(CHANNELS)), base_model(CHANNELS)
    for network in held.networks.children():
        network.head.blend.zero_()
    simple = run(readings, model=held)
    assert mean_error(output.repairs, truth) < 0.5 * mean_error(simple.repairs, truth)
    assert mean_error(output.final, truth) < 0.7 * mean_error(simple.final, truth)
    rows = {key: i for i, key in enumerate(zip(truth.sensors, truth.times.tolist(), strict=True))}
    for points in (output.repairs, output.final):
        assert (
            0.82 < np.mean([p.low <= truth.values[rows[s, t], c] <= p.high for (s, t, c), p in points.items()]) < 0.97
        )


def test_batches_and_unused_channels_change_nothing():
    readings, _ = faulty(2, 700, seed=4)
    whole = run(readings, model=base_model(CHANNELS), detect="repair")
    assert_same(whole, run(readings, range(1, len(readings), 37), base_model(CHANNELS), detect="repair"))
    names, columns = ["x", "a", "y", "b", "z", "c", "w"], [1, 3, 5]
    wide = run(widened(readings, columns, 7), model=base_model(names), detect="repair")
    parts = [
        {(s, t, columns.index(c)): p for (s, t, c), p in own.items()}
        for own in (wide.repairs, wide.fills, wide.revisions)
    ]
    assert_same(whole, Output(*parts, {(i, columns.index(c)) for i, c in wide.suspects}, wide.notes))


def test_a_state_loses_nothing_when_a_channel_is_added_or_it_is_stored():
    readings, _ = faulty(2, 700, seed=5)
    whole, engine = run(readings, model=base_model(CHANNELS)), Engine(base_model(CHANNELS), CPU)
    feed(engine, state := engine.new_state(), readings, [0, 801])
    wider = Engine(base_model([*CHANNELS, "d"]), CPU)
    restored = wider.restore(*copied(export(state)))
    wider.adopt(state)
    for own in (state, restored):
        assert_same(whole.since(801), feed(wider, own, widened(readings, [0, 1, 2], 4), [801, len(readings)]))


def copied(exported):
    return {name: array.copy() for name, array in exported[0].items()}, exported[1]


@pytest.mark.parametrize("relation", ["sum", "ratio"])
def test_a_series_finds_the_two_of_ten_siblings_that_explain_it(relation):
    rng = np.random.default_rng(0)
    others = np.stack([np.exp(0.3 * wander(rng, 2000, 8)) for _ in range(10)], axis=1)
    own = others[:, 6] - others[:, 8] if relation == "sum" else others[:, 6] / others[:, 8]
    values = (100 * np.c_[own + rng.normal(0, 0.002, 2000), others]).round(2)
    readings, lost = with_holes(values, first=1000)
    model, regression = (base_model([f"c{i:02}" for i in range(11)]) for _ in range(2))
    head = regression.networks.generator.head
    head.blend[:], head.regression[:] = torch.tensor([0.0, 1.0]), 0
    head.regression[..., OutlookCandidate.BY_SIBLINGS - len(OutlookCandidate)] = 1
    alone = run(with_holes(values[:, 0], first=1000)[0], model=base_model(["c"])).repairs
    guessed, weighed = (
        errors(run(readings, model=own).repairs, values[:, 0], lost).mean() / errors(alone, values[:, 0], lost).mean()
        for own in (regression, model)
    )
    assert guessed < 0.35
    assert weighed < 0.5  # either sibling by itself would leave 0.7


@pytest.mark.parametrize("factor", [1e-6, 1e9])
def test_the_unit_does_not_matter(factor):
    values = 20 + wander(np.random.default_rng(1), 900, 30)
    outputs = [run(with_holes(values * f)[0], model=base_model(["c"])).final for f in (1, factor)]
    assert [p.value / factor for p in outputs[1].values()] == pytest.approx(
        [p.value for p in outputs[0].values()], abs=0.01
    )


def test_intervals_that_are_too_narrow_widen_until_they_cover():
    model, values = base_model(["c"]), wander(np.random.default_rng(2), 5000, 30).round(4)
    for network in model.networks.children():
        network.head.stretch /= 3
    readings, lost = with_holes(values, first=100, length=3, every=20)
    output = run(readings, model=model)
    for points in (output.repairs, output.revisions):
        covered = [points[at(slot)].low <= values[slot] <= points[at(slot)].high for slot in lost]
        assert np.mean(covered[:30]) < 0.75
        assert 0.82 < np.mean(covered[-400:]) < 0.97


def test_a_series_on_which_the_generator_loses_is_held_and_one_on_which_it_wins_is_not():
    rng, model = np.random.default_rng(3), base_model(["c"])
    walk, wave = np.cumsum(rng.normal(size=3000)).round(3), (20 * np.sin(np.arange(3000) / 15)).round(3)
    with torch.no_grad():  # it now takes every series for a smooth one, and carries its last step on
        head = model.networks.generator.head
        head.blend[:], head.regression[:] = torch.tensor([0.0, 1.0]), 0
        head.regression[..., Candidate.LAST_STEP - FIRST_LINEAR] = 2
    for values, method in ((walk, Method.HOLD), (wave, Method.REGRESSION)):
        readings, lost = with_holes(values, first=100, length=2, every=20)
        points = run(readings, model=model).repairs
        assert points[at(lost[0])].method == Method.REGRESSION
        assert np.mean([points[at(slot)].method == method for slot in lost[-100:]]) > 0.8
