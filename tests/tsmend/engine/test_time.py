"""Time as sensors really send it."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.engine import assert_same, at, healthy, run, series
from tests.support.models import PERIOD, START, synthetic
from tsmend.readings import Mark
from tsmend.repairs import Method, Note, Reason


def test_jitter_and_drift_make_no_gap_and_lose_no_reading():
    values, _ = healthy(30_000)
    slots = np.arange(30_000) * (1 + 100e-6) + np.random.default_rng(0).uniform(-0.2, 0.2, 30_000)
    output = run(series(values, slots=slots))
    assert not output.fills
    assert not output.notes


@pytest.mark.parametrize(("interval", "fills"), [(1.5, 0), (1.51, 1), (97, 96)])
def test_a_gap_is_over_one_and_a_half_periods(interval, fills):
    assert len(run(series(healthy(21)[0], slots=[*range(20), 19 + interval])).fills) == 3 * fills


@pytest.mark.parametrize(("max_gap", "empty"), [(96, 97), (10, 11), (0, 1), (96, 5000)])
def test_a_longer_gap_is_only_noted(max_gap, empty):
    slots = np.r_[:20, 20 + empty : 30 + empty]
    output = run(series(healthy(30)[0], slots=slots), max_gap=max_gap, detect="off")
    assert not output.fills
    assert output.notes == {20: (Note.LONG_GAP, empty)}


def test_a_repeated_time_passes_and_a_flagged_repeat_is_repaired():
    values, flags = healthy(5)
    flags[3, 0] = True
    output = run(series(values, flags, slots=[0, 1, 1, 1, 2]))
    assert output.notes == {2: (Note.REPEATED, 0), 3: (Note.REPEATED, 0)}
    assert not output.fills
    assert output.repairs[at(1)].value == values[1, 0]


def test_one_slot_may_come_in_several_messages():
    values, flags = healthy(400)
    flags[350:360, 2] = True
    whole = series(values, flags)
    apart = whole.take(np.repeat(np.arange(400), 3))
    apart.marks[~np.tile(np.eye(3, dtype=bool), (400, 1))] = Mark.ABSENT
    output, expected = run(apart, detect="off"), run(whole, detect="off")
    assert not output.notes
    assert {k: p.value for k, p in output.final.items()} == {k: p.value for k, p in expected.final.items()}


def test_a_late_reading_supersedes_its_fill():
    values, _ = healthy(60)
    slots = [*range(40), 41, 42, 40, *range(43, 60)]
    output = run(series(values[slots], slots=slots))
    assert output.notes == {42: (Note.SUPERSEDES, START + 40 * PERIOD)}
    assert [output.revisions[at(40, c)].value for c in range(3)] == values[40].tolist()
    assert output.revisions[at(40)].method == Method.LATE


def test_a_flagged_late_reading_is_repaired_from_its_neighbours():
    values, flags = healthy(60)
    slots = [*range(40), *range(41, 60), 40]
    dirty = values[slots]
    dirty[-1, 0], flags[-1, 0] = 500, True
    point = run(series(dirty, flags, slots=slots)).repairs[at(40)]
    assert point.reason == Reason.FLAGGED
    assert abs(point.value - values[40, 0]) < 0.5


@pytest.mark.parametrize("jump", [-(10**6), -1000, -50, 1000, 10**6])
def test_one_wild_time_changes_nothing_else(jump):
    values, flags = healthy(700)
    flags[605:640, 0] = True
    tame = series(values, flags)
    wild = tame.take(np.r_[:600, 599:700])
    wild.times[600] += jump * PERIOD
    wild.values[600] = 0
    output = run(wild)
    assert output.notes.keys() == {600}
    assert not output.fills
    assert {k: p.value for k, p in output.final.items()} == {k: p.value for k, p in run(tame).final.items()}


def test_a_clock_that_is_set_back_is_followed():
    values, flags = healthy(400)
    flags[390, 0] = True
    slots = np.r_[10**5 : 10**5 + 200, 200:400]
    output = run(series(values, flags, slots=slots))
    assert not output.fills
    assert output.notes == {200: (Note.LATE, 0)}
    assert abs(output.repairs[at(390)].value - values[390, 0]) < 0.5


def test_a_backlog_sent_again_fills_no_slot_twice():
    slots = np.r_[:600, 300:560, 600:620]
    output = run(series(healthy(620)[0][slots], slots=slots))
    assert not output.fills
    assert output.notes.keys() == set(range(600, 860))


def test_readings_that_may_not_be_filled_get_no_fills():
    readings = series(healthy(20)[0], slots=np.arange(20) * 3)
    assert not run(replace(readings, fillable=np.zeros(20, bool))).fills


def test_silence_is_filled_as_stream_time_moves_up_to_max_gap():
    readings = synthetic(20, 140)
    readings = readings.take(
        np.flatnonzero((np.array(readings.sensors) != "s3") | (readings.times < START + 100 * PERIOD))
    )
    assert not run(readings).fills
    fills = run(readings, fill_silence=True, max_gap=10).fills
    assert fills.keys() == {at(slot, c, "s3") for slot in range(100, 110) for c in range(3)}
    assert all(readings.times[p.reading] - time <= 4 * PERIOD for (_, time, _), p in fills.items())


def test_a_sensor_whose_clock_is_behind_is_not_quiet():
    readings = synthetic(20, 60)
    readings.times[3::20] -= 30 * PERIOD
    assert_same(run(readings, fill_silence=True), run(readings))
