"""A repair is a value that its series could have sent: states, counters and angles, with nothing declared."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.engine import run, series, small_model
from tests.support.tags import SOURCES, mended, profiled, split, tag, values_of, without
from tsmend.engine.engine import Engine
from tsmend.readings import AS_BOOLEAN
from tsmend.repairs import Method
from tsmend.series.rules import Rule

sources = pytest.mark.parametrize("source", SOURCES)
both = pytest.mark.parametrize("which", ["live", "final"])


def holed(values, *holes):
    dirty = np.array(values, float)
    dirty[np.r_[holes]] = np.nan
    return dirty


def total(count, start=0.0, seed=0):
    return start + np.cumsum(np.random.default_rng(seed).uniform(8, 12, count)).round(1)


@sources
def test_a_state_is_held_across_holes_and_gaps(source):
    modes = np.tile(np.repeat([0, 10, 40, 70, 10, 70, 0, 40], 25), 4)
    readings = without(tag(holed(modes, slice(470, 480), slice(521, 529)), 10), range(645, 655))
    output = mended(source, *split(readings, 400))
    assert values_of(output.live) == values_of(output.final) == [40] * 10 + [10] * 8 + [10] * 10
    assert {p.method for p in output.final.values()} == {Method.HOLD}
    assert not output.suspects


@pytest.mark.parametrize(("values", "spelling"), [([1, 0], AS_BOOLEAN), ([4711, 4750], 6)])
def test_booleans_and_codes_are_states_from_their_first_reading(values, spelling):
    readings = tag([values[0], np.nan, np.nan, values[1]], 300, spelling=spelling)
    engine = Engine(small_model())
    (result,) = engine.step([(engine.new_state(), readings)])
    for points in (result.repairs, result.revisions):
        assert (points.value.tolist(), points.spelling.tolist()) == ([values[0]] * 2, [spelling] * 2)


def test_a_new_state_that_jumps_does_not_drag_its_sensors_other_channels():
    readings = series(np.c_[np.full((40, 1), 20), np.repeat([4711, 4790], 20), np.full(40, 100)], sensor="new")
    readings = replace(readings, spellings=np.tile(np.uint8([0, 6, 0]), (40, 1)))
    fills = run(without(readings, [18, 19])).fills
    assert [p.value for (_, _, c), p in fills.items() if c == 2] == pytest.approx([100, 100], abs=5)


def test_a_coarse_measurement_is_no_state_and_stays_on_its_grid():
    values = 2 * np.rint(10 + 4 * np.sin(np.arange(900) / 12) + np.random.default_rng(0).normal(0, 0.2, 900))
    final = values_of(mended("history", *split(tag(holed(values, slice(745, 765)), 60), 600)).final)
    assert len(set(final)) > 3
    assert not np.any(np.array(final) % 2)


@sources
@both
def test_a_converter_s_uneven_steps_are_kept_to(source, which):
    counts = np.rint(460 + np.arange(900) / 40 + np.random.default_rng(0).normal(0, 0.3, 900))
    values, holes = (1252.352 / counts).round(5), [slice(start, start + 8) for start in range(700, 880, 20)]
    repairs = values_of(getattr(mended(source, *split(tag(holed(values, *holes), 60), 600)), which))
    in_counts = 1252.352 / np.array(repairs)
    assert len(repairs) == 72
    assert np.abs(in_counts - np.rint(in_counts)).max() < 0.03


@sources
@both
def test_an_undeclared_counter_never_falls_inside_a_hole(source, which):
    rises = np.random.default_rng(0).exponential(5, 1200) * (np.arange(1200) // 40 % 3 > 0)
    values, holes = 40_000 + np.cumsum(rises).round(1), [slice(start, start + 30) for start in range(700, 1150, 55)]
    output = mended(source, *split(tag(holed(values, *holes), 60), 600))
    for hole, run_ in zip(holes, np.reshape(values_of(getattr(output, which)), (-1, 30)), strict=True):
        ends = [values[hole.stop]] if which == "final" else []
        assert np.all(np.diff([values[hole.start - 1], *run_, *ends]) >= 0)


@pytest.mark.parametrize("detect", ["mark", "repair"])
def test_one_zero_in_a_total_is_no_reset(detect):
    values = total(400, 36_500)
    dirty = holed(values, slice(351, 354))
    dirty[350] = 0
    output = run(tag(dirty, 60), rules=(Rule(kind="counter"),), detect=detect)
    first = 350 if detect == "repair" else 351
    assert values_of(output.live) == pytest.approx(values[first:354], abs=25)
    assert values_of(output.final) == pytest.approx(values[first:354], abs=6)
    assert output.suspects == ({(350, 0)} if detect == "mark" else set())


def test_a_first_reset_is_believed_once_the_counter_rises_from_it():
    values = np.r_[total(300, 36_500), total(100)]
    output = run(tag(holed(values, slice(305, 308)), 60), rules=(Rule(kind="counter"),))
    assert output.suspects == {(300, 0)}
    assert values_of(output.live) == pytest.approx(values[305:308], abs=25)


@sources
@both
def test_a_hole_over_a_daily_reset_has_the_reset_in_it(source, which):
    values = np.concatenate([total(96, seed=day) - total(1, seed=day) for day in range(12)]).round(1)
    hole = slice(10 * 96 - 5, 10 * 96 + 7)
    output = mended(source, *split(tag(holed(values, hole), 900), 8 * 96))
    assert values_of(getattr(output, which)) == pytest.approx(values[hole], abs=30)
    assert not output.suspects


@sources
def test_a_hole_over_a_first_16_bit_wrap_has_the_wrap_in_it(source):
    values = total(1000, 56_600).round() % 65_536
    wrap = int(np.argmin(values))
    hole = slice(wrap - 4, wrap + 6)
    final = values_of(mended(source, *split(tag(holed(values, hole), 60), 600)).final)
    assert np.abs((final - values[hole] + 32_768) % 65_536 - 32_768).max() < 10
    assert 0 <= min(final) < max(final) < 65_536


def test_a_counter_that_is_known_to_wrap_wraps_live_too():
    values = (total(3000) * 10).round() % 65_536
    wrap = int(np.flatnonzero(np.diff(values) < 0)[-1])
    hole = slice(wrap - 4, wrap + 6)
    live = values_of(mended("history", *split(tag(holed(values, hole), 60), 2000)).live)
    assert np.abs((live - values[hole] + 32_768) % 65_536 - 32_768).max() < 400
    assert max(live) < 65_536


def test_a_counter_that_starts_to_fall_is_a_counter_no_more():
    values = np.r_[total(400), total(400)[-1] - total(200)].round(1)
    output = mended("history", *split(tag(holed(values, slice(550, 556)), 60), 350))
    assert values_of(output.final) == pytest.approx(values[550:556], abs=10)
    assert len(output.suspects) < 10


@sources
@both
@pytest.mark.parametrize("start", [0, -180])
def test_an_undeclared_wind_direction_goes_the_short_way_round(source, which, start):
    turning = 40 * np.sin(np.arange(1500) / 25) + np.random.default_rng(0).normal(0, 2, 1500)
    values, hole = turning.round() % 360 + start, slice(1253, 1261)  # from 353 to 7 degrees
    repaired = np.array(values_of(getattr(mended(source, *split(tag(holed(values, hole), 600), 1000)), which)))
    assert np.abs((repaired - values[hole] + 180) % 360 - 180).max() < 25
    assert start <= repaired.min() <= repaired.max() < start + 360


def test_a_machine_that_switches_between_0_and_350_is_no_angle():
    values = np.abs(350 * (np.arange(1500) // 50 % 2) + np.random.default_rng(0).normal(0, 0.5, 1500)).round(1)
    assert profiled(tag(values, 60)).profiles["kind"][0, 0] == 0


def test_a_rule_overrules_the_evidence_and_pass_leaves_a_series_alone():
    readings = without(tag(holed(total(300), 250), 60), [270])
    held = run(readings, model=profiled(readings), rules=(Rule(kind="state"),)).final
    assert values_of(held) == readings.values[[249, 269], 0].tolist()
    left = run(readings, rules=(Rule(channel="a", kind="pass"),))
    assert (left.final, left.suspects) == ({}, set())
