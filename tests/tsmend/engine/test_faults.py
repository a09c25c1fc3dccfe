"""Faults as real sensors have them, and real events that look like them."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.engine import at, healthy, run, series, small_model
from tests.support.streams import gusty_history
from tests.support.tags import SOURCES, mended, profiled, split, tag, values_of
from tsmend.engine.engine import Engine
from tsmend.options import RepairOptions
from tsmend.repairs import Cause, Reason
from tsmend.series.rules import Rule

sources = pytest.mark.parametrize("source", SOURCES)


def river(count, level=365, swing=8, decimals=1, seed=0):
    """A day has 96 slots."""
    rng = np.random.default_rng(seed)
    slow = np.convolve(rng.normal(0, 0.02, count + 400), 0.99 ** np.arange(400), "valid")[:count]
    return (level + swing * (np.sin(np.arange(count) * np.pi / 48) + slow + rng.normal(0, 0.01, count))).round(decimals)


def slots_of(points):
    return {(time - at(0)[1]) // 900_000_000 for _, time, _ in points}


def changed(points):
    return slots_of(key for key, point in points.items() if point.value != point.raw)


def marked(source, values, start, **options):
    """The slots from `start` on that pass with a mark."""
    suspects = mended(source, *split(tag(values, 900), start), **options).suspects
    return {row + start * (source == "history") for row, _ in suspects}


def causes_of(readings, model=None, **options):
    engine = Engine(model or profiled(readings.take(slice(1000))), RepairOptions(device="cpu", **options))
    (result,) = engine.step([(engine.new_state(), readings)])
    assert result.causes[result.suspects].all()
    return result.causes


@sources
@pytest.mark.parametrize("frozen", [None, 19.8, 0])
def test_a_freeze_is_marked_for_as_long_as_it_lasts(source, frozen):
    values = river(6000)
    values[2000:5258] = values[1999] if frozen is None else frozen
    found = marked(source, values, 1500)
    assert found >= set(range(2024, 5258))
    assert len(found - set(range(2000, 5258))) < 10


def test_a_coarse_channel_that_freezes_with_its_sonde_is_marked_with_the_others():
    values = np.column_stack([river(3000, 10, 2, 2), river(3000, seed=1), river(3000, 8.4, 0.05, 2, seed=2)])
    values[2000:2288] = values[1999]
    alone = values.copy()
    alone[:, :2] = np.column_stack([river(3000, 10, 2, 2), river(3000, seed=1)])
    together, by_itself = (causes_of(series(each, slots=3 * np.arange(3000))) for each in (values, alone))
    assert (together[2016:2288] == Cause.FLAT).all()
    assert (by_itself[2100:2288, 2] == Cause.FLAT).all()
    assert np.count_nonzero(by_itself[:, 2]) < np.count_nonzero(together[:, 2])


@sources
@pytest.mark.parametrize(
    "values",
    [
        river(4000, 20, 3, 0),
        river(4000, 0, 800, 0).clip(0),
        river(4000, 90, 15).clip(max=100),
        river(4000, 90, 15).clip(max=97.5),
        np.repeat(river(4000), np.random.default_rng(0).integers(1, 60, 4000))[:4000],
    ],
    ids=["coarse", "night", "fog", "saturated", "stepwise"],
)
def test_a_series_that_rightly_stands_still_is_never_taken_for_frozen(source, values):
    found = marked(source, values, 2000)
    assert not any(set(range(slot, slot + 12)) <= found and np.ptp(values[slot : slot + 12]) == 0 for slot in found)


def test_a_machine_that_stops_again_and_again_is_soon_believed():
    values = river(6000) * (np.arange(6000) % 1000 < 700)
    found = marked("new channel", values, 0)
    assert found >= set(range(730, 1000))
    assert not found & {*range(4800, 5000), *range(5800, 6000)}


@sources
@pytest.mark.parametrize("length", [1, 96, 97, 400])
def test_a_code_is_replaced_however_long_it_lasts(source, length):
    values = river(2000)
    dirty = np.where(np.isin(np.arange(2000), range(1500, 1500 + length)), -9999, values)
    output = mended(source, *split(tag(dirty, 900), 1400), detect="repair")
    for points in (output.live, output.final):
        coded = {key: point for key, point in points.items() if point.raw == -9999}
        assert values_of(coded) == pytest.approx(values[dirty < 0], abs=25)


def test_a_series_that_begins_with_a_code_is_marked_until_it_sends_a_value():
    assert marked("new channel", np.r_[[-9999] * 200, river(100)], 0) == set(range(200))


def test_a_history_full_of_gross_faults_gives_the_codes_and_the_range_of_a_clean_one():
    values, rng = river(8000, 8.4, 0.2, 2), np.random.default_rng(0)
    values[500:1500], values[2000:2600], values[3000:3300] = -9999, 0, rng.uniform(12, 9000, 300).round(2)
    values[3050:3300:10], values[[4000, 5000, 6000]] = 7999, 0
    scale = (model := profiled(tag(values, 900))).profiles["scale"][0, 0]
    assert {-9999, 7999} <= set(scale["codes"].tolist())
    stream = np.r_[river(200, 8.4, 0.2, 2), 7999]
    assert [p.reason for p in run(tag(stream, 900), model=model, detect="off").final.values()] == [Reason.FLAGGED]
    assert 7 < scale["far_low"] < 8.1 < 8.7 < scale["far_high"] < 10


@sources
@pytest.mark.parametrize("detect", ["mark", "repair"])
def test_the_edges_of_a_fault_are_no_anchors(source, detect):
    values, rng = river(2000), np.random.default_rng(0)
    dirty = values.copy()
    dirty[1500:1540] = np.r_[184.3, 193.8, 192.6, 171, 150.2, rng.uniform(5, 110, 30).round(1), 131, 188, 190, 201, 290]
    output = mended(source, *split(tag(dirty, 900), 1400), rules=(Rule(low=120, high=2700),), detect=detect)
    for points in (output.live, output.final):
        flagged = {key: point for key, point in points.items() if point.reason == Reason.FLAGGED}
        assert values_of(flagged) == pytest.approx(values[1505:1535], abs=20)


def showers(count):
    rng, values = np.random.default_rng(0), np.zeros(count)
    for start in range(100, count - 20, 170):
        length = rng.integers(1, 10)
        values[start : start + length] = 0.2 * np.ceil(rng.gamma(0.8, 8, length))
    return values.round(1)


def pulses(count):
    rng, values = np.random.default_rng(0), river(count)
    for start in range(100, count - 40, 230):
        values[start : start + 30] += rng.uniform(300, 2300) * np.r_[0.3, rng.uniform(0.4, 0.8) ** np.arange(29)]
    return values.round(1)


@sources
@pytest.mark.parametrize("events", [showers, pulses])
def test_sharp_events_that_a_series_has_shown_are_not_replaced(source, events):
    values = events(6000)
    output = mended(source, *split(tag(values, 900), 3000), detect="repair")
    sharp = np.flatnonzero(values > 1.1 * np.median(values))
    assert not (changed(output.live) | changed(output.final)) & {*sharp[sharp >= 3000]}


def test_a_series_with_pulses_still_loses_its_dropouts():
    values = pulses(6000)
    values[4200:4203] = 0
    assert changed(mended("history", *split(tag(values, 900), 3000), detect="repair").final) >= {4200, 4201, 4202}


@pytest.mark.parametrize("length", [1, 6])
def test_a_series_with_pulses_loses_a_rise_that_comes_and_goes_at_once(length):
    values = pulses(6000)
    values[4150 : 4150 + length] += 1500
    output = mended("history", *split(tag(values, 900), 3000), detect="repair")
    assert changed(output.final) - changed(output.live) >= set(range(4150, 4150 + length))


def test_a_new_series_with_real_steps_is_soon_hardly_marked():
    rng = np.random.default_rng(0)
    values = (river(20_000) + np.repeat(rng.normal(0, 15, 80), 250)).round(1)
    assert len(marked("new channel", values, 0)) < 0.02 * len(values)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda v: v + 4 * (np.arange(len(v)) == 19), Cause.SPIKE),
        (lambda v: v - 5, Cause.OFFSET),
        (lambda v: v + 5 * (-1) ** np.arange(len(v)), Cause.NOISE),
        (lambda v: v[0], Cause.FLAT),
        (lambda v: v + 100, Cause.RANGE),
        (lambda v: -9999, Cause.CODE),
    ],
)
@pytest.mark.parametrize("detect", ["mark", "repair"])
def test_a_doubt_has_its_cause(fault, cause, detect):
    values, _ = healthy(700)
    values[570:590, 0] = fault(values[570:590, 0])
    assert causes_of(series(values), small_model(), detect=detect)[589, 0] == cause


def test_a_jump_that_the_peers_share_is_real():
    history = gusty_history(12)
    model, rows = profiled(history.take(slice(12 * 2200))), np.arange(12 * 2200, len(history))
    doubts = []
    for sensors in (slice(None), slice(11, None)):
        stream = history.take(rows)
        stream.values.reshape(-1, 12, 3)[200:205, sensors, 0] += 4
        doubts.append((200 * 12 + 11, 0) in run(stream, model=model).suspects)
    assert doubts == [False, True]


@pytest.mark.parametrize("detect", ["mark", "repair"])
def test_a_series_that_has_left_its_peers_stays_marked_until_it_is_back(detect):
    history = gusty_history(12)
    model, stream = profiled(history.take(slice(12 * 1900))), history.take(np.arange(12 * 1900, len(history)))
    stream.values.reshape(-1, 12, 3)[200:500, 11, 0] += 6
    causes = causes_of(stream, model, detect=detect).reshape(-1, 12, 3)[:, 11, 0]
    assert (causes[300:500] == Cause.OFFSET).all()
    assert not causes[500:].any()
    model.profiles["peering"] = -1
    assert not causes_of(stream, model, detect=detect).reshape(-1, 12, 3)[300:500, 11, 0].any()


def test_a_new_series_whose_first_days_were_dull_is_not_marked_on_every_bright_one():
    values = (river(4000, 0, 800, 0).clip(0) * np.where(np.arange(4000) < 1500, 0.02, 1)).round(1)
    assert (
        np.count_nonzero(
            causes_of(replace(tag(values, 900), labels=["new"] * 4000), small_model())[2000:] == Cause.RANGE
        )
        == 0
    )
