"""However a stream is cut, and wherever its state comes from, the repairs are equal."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import (
    Output,
    assert_same,
    faulty,
    feed,
    healthy,
    mean_error,
    run,
    series,
    small_model,
    untidy,
)
from tsmend.engine import handover
from tsmend.engine.buffers import ROOM
from tsmend.engine.engine import Engine
from tsmend.options import RepairOptions
from tsmend.repairs import Reason

MODES = [{"detect": "mark"}, {"detect": "repair"}, {"detect": "off", "fill_silence": True, "max_gap": 20}]


@cache
def stream():
    return untidy(faulty(4, 500, seed=1, flagged=0.5)[0], seed=1)


@cache
def whole(mode):
    return run(stream(), **MODES[mode])


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 1900), max_size=40), st.integers(0, len(MODES) - 1))
def test_any_cutting_gives_equal_repairs(cuts, mode):
    assert_same(run(stream(), sorted(min(cut, len(stream())) for cut in cuts), **MODES[mode]), whole(mode))


@pytest.mark.parametrize("mode", range(len(MODES)))
def test_single_readings_give_equal_repairs(mode):
    assert min(map(len, (whole(mode).repairs, whole(mode).fills, whole(mode).revisions, whole(mode).notes))) > 10
    assert_same(run(stream(), range(1, len(stream())), **MODES[mode]), whole(mode))


def test_a_batch_longer_than_the_long_ring_and_the_work_buffers():
    readings, _ = faulty(3, 5000, seed=2)
    output = run(readings)
    assert len(output.live) + len(output.revisions) > ROOM
    assert_same(run(readings, range(100, len(readings), 700)), output)


def test_partitions_stepped_together_equal_each_alone():
    streams = [faulty(2, 400, seed)[0] for seed in (3, 4, 5)]
    engine = Engine(small_model(), RepairOptions(device="cpu"))
    states, outputs = [engine.new_state() for _ in streams], [Output() for _ in streams]
    for start in range(0, 800, 90):
        results = engine.step(
            [(state, r.take(slice(start, start + 90))) for state, r in zip(states, streams, strict=True)]
        )
        for output, result in zip(outputs, results, strict=True):
            output.add(result, start)
    for output, readings in zip(outputs, streams, strict=True):
        assert_same(output, run(readings))


@pytest.mark.parametrize("detect", ["mark", "repair"])
def test_a_replay_of_the_horizon_restores_the_state(detect):
    """A series' range and its intervals' stretch remember further back than a replay reaches, so all is only near."""
    readings, truth = faulty(2, 6000, seed=6, flagged=0.5)
    engine = Engine(small_model(), RepairOptions(device="cpu", detect=detect))
    first = len(readings) - 1500
    start = int(np.searchsorted(readings.times, readings.times[first] - engine.horizon))
    assert start > 2000
    state = engine.new_state()
    engine.absorb(state, readings.take(slice(start, first)))
    ours, its = feed(engine, state, readings, [first, len(readings)]), run(readings, detect=detect).since(first)
    assert ours.notes == its.notes
    assert len(ours.suspects ^ its.suspects) <= 0.03 * len(its.suspects)
    for key in ours.final.keys() ^ its.final.keys():
        assert (ours.final | its.final)[key].reason == Reason.DETECTED
    for name in ("live", "final"):
        points = getattr(ours, name), getattr(its, name)
        assert mean_error(points[0], truth) == pytest.approx(mean_error(points[1], truth), rel=0.03)
        pairs = [(point, points[1][key]) for key, point in points[0].items() if key in points[1]]
        ratios = [(one.high - one.low) / (other.high - other.low) for one, other in pairs if other.high > other.low]
        assert np.median(ratios) == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("first", [333, 1001])
def test_an_exported_state_goes_on_as_if_unbroken(first):
    engine, other = (Engine(small_model(), RepairOptions(device="cpu")) for _ in range(2))
    state = engine.new_state()
    feed(engine, state, stream(), [0, first])
    assert_same(
        feed(other, other.restore(*handover.export(state)), stream(), [first, len(stream())]), whole(0).since(first)
    )


def test_looking_ahead_counts_the_fills_and_the_revisions_of_open_runs():
    values, _ = healthy(300)
    values[200:230, 0] = np.nan
    slots = np.r_[:260, 270:300]
    readings, engine = series(values[slots], slots=slots), Engine(small_model(), RepairOptions(device="cpu"))
    state = engine.new_state()
    feed(engine, state, readings, [0, 220])
    ahead = engine.fills_ahead(state, readings.take(slice(220, None)))
    assert {220 + i: ahead[i] for i in np.flatnonzero(ahead)} == {230: 20, 260: 10}
