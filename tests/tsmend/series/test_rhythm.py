"""A gap is filled only where the series' own rhythm is known."""

from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tests.support.engine import run
from tests.support.models import START
from tests.support.tags import SOURCES, mended, merged, profiled, seconds_of, split, tag, values_of, without
from tsmend.readings import SECOND, Mark
from tsmend.repairs import Note
from tsmend.series.rules import Rule

HOUR, DAY = 3600, 86400
sources = pytest.mark.parametrize("source", SOURCES)


def wave(count, seed=0):
    return (20 + 3 * np.sin(np.arange(count) / 15) + np.random.default_rng(seed).normal(0, 0.05, count)).round(2)


def seconds_at(dates):
    return [date.timestamp() - START / SECOND for date in dates]


@sources
def test_each_tag_is_filled_at_its_own_period(source):
    fast, slow = (
        without(tag(wave(2000), 1, sensor="fast"), [1500]),
        without(tag(wave(200), 10, sensor="slow"), [170, 171]),
    )
    output = mended(source, *split(merged(fast, slow), 1100))
    assert [(sensor, (time - START) / SECOND) for sensor, time, _ in sorted(output.fills)] == [
        ("fast", 1500),
        ("slow", 1700),
        ("slow", 1710),
    ]
    assert not output.notes


def test_a_slow_channel_of_a_fast_sensor_is_not_filled_between_its_readings():
    readings = tag(wave(900), 1)
    readings.values[::10, 1], readings.marks[::10, 1] = 30 + wave(90), Mark.GOOD
    output = run(without(readings, range(794, 807)))
    assert [(time - START) / SECOND for _, time, channel in sorted(output.fills) if channel == 1] == [800]
    assert len(output.fills) == 14


@sources
@pytest.mark.parametrize("scan", [1, 10])
def test_a_setpoint_that_reports_on_change_is_never_filled(source, scan):
    rng = np.random.default_rng(0)
    levels = np.array([60, 65, 70, 80])[np.cumsum(rng.integers(1, 4, 200)) % 4]
    output = mended(source, *split(tag(levels, scan * np.cumsum(rng.geometric(0.15, 200))), 100))
    assert (output.fills, output.notes) == ({}, {})


@pytest.mark.parametrize("spread", [(50, 400), (230, 390)])
def test_a_setpoint_whose_changes_look_regular_by_chance_is_still_repaired_to_its_own_values(spread):
    rng = np.random.default_rng(0)
    levels = np.array([60, 65, 70, 80])[np.cumsum(rng.integers(1, 4, 200)) % 4]
    readings = tag(levels, np.cumsum(np.r_[[360, 380, 350, 340, 370, 365, 355], rng.integers(*spread, 193)]))
    readings.marks[40::9, 0] = Mark.FLAGGED
    assert {point.value for point in run(readings).live.values()} == {60, 65, 70, 80}


def test_a_new_sensor_that_reports_at_random_about_as_often_as_its_fleet_is_not_filled():
    seconds = np.cumsum(1 + np.random.default_rng(0).exponential(400, 1000))
    assert not run(tag(wave(1000), seconds)).since(24).fills


def test_a_valve_that_reports_every_second_while_it_moves_is_not_filled_once_it_stops():
    rng = np.random.default_rng(0)
    seconds = np.cumsum(np.r_[rng.geometric(0.1, 200), [1] * 40, 50, 1, 30])
    readings = tag(50 + np.cumsum(rng.choice([-2, 2], len(seconds))), seconds)
    assert not mended("history", *split(readings, 200)).fills
    assert not run(readings).since(30).fills


@sources
@pytest.mark.parametrize(("period", "opens", "closes"), [(HOUR, 0, 24), (HOUR, 8, 18), (900, 9, 17.25), (DAY, 0, 24)])
def test_times_of_the_week_that_are_never_logged_get_no_rows(source, period, opens, closes):
    weeks = 12 if period == DAY else 4
    seconds = np.arange(0, weeks * 7 * DAY, period)  # from a Monday
    seconds = seconds[(seconds // DAY % 7 < 5) & (opens * HOUR <= seconds % DAY) & (seconds % DAY < closes * HOUR)]
    lost = int(np.searchsorted(seconds, (7 * weeks - 5) * DAY + 12 * HOUR * (period < DAY)))
    output = mended(source, *split(without(tag(wave(len(seconds)), seconds), [lost]), len(seconds) * 5 // 8))
    assert seconds_of(output.fills) == [seconds[lost]]
    assert not output.notes


def test_a_logger_that_became_faster_gets_no_rows_between_its_old_readings():
    seconds = np.r_[np.arange(200) * 900, 200 * 900 + np.arange(3000) * 60]
    readings = without(tag(wave(len(seconds)), seconds), [100, 2000])
    for model in (profiled(readings), None):
        assert seconds_of(run(readings, model=model).fills) == [seconds[100], seconds[2000]]


@sources
def test_a_logger_that_became_slower_is_followed_after_its_first_long_interval(source):
    seconds = np.r_[np.arange(300) * 60, 300 * 60 + np.arange(100) * 900]
    output = mended(source, *split(without(tag(wave(len(seconds)), seconds), [370]), 250))
    assert seconds_of(output.fills) == [*range(seconds[300] + 60, seconds[301], 60), seconds[370]]


def test_a_burst_of_extra_readings_does_not_make_the_usual_intervals_gaps():
    seconds = np.r_[np.arange(100) * 60, 6000 + np.arange(8) * 5, 6060 + np.arange(100) * 60]
    for source in SOURCES:
        assert seconds_of(mended(source, *split(without(tag(wave(208), seconds), [190]), 90)).fills) == [seconds[190]]


@sources
@pytest.mark.parametrize("day", [1, 15, -1])
def test_monthly_data_is_filled_on_its_day_of_the_month(source, day):
    months = np.arange("2020-01", "2025-01", dtype="M8[M]")
    dates = (months + np.timedelta64(int(day < 0), "M")).astype("M8[D]") + np.timedelta64(max(day, 0) - 1, "D")
    seconds = dates.astype("M8[s]").astype(np.int64) - START // SECOND
    lost = [49, 50, 51, 56]  # from February of a leap year
    assert seconds_of(mended(source, *split(without(tag(wave(60), seconds), lost), 36)).fills) == seconds[lost].tolist()


@pytest.mark.parametrize("zone", [ZoneInfo("Europe/Berlin"), UTC])
def test_daily_data_keeps_its_own_time_of_day_over_a_change_of_offset(zone):
    seconds = seconds_at(datetime.fromordinal(738_900 + day).replace(tzinfo=zone) for day in range(100))
    readings = without(tag(wave(100), seconds), range(74, 79))  # summer time begins on day 76
    assert seconds_of(run(readings, model=profiled(readings, timezone="Europe/Berlin")).fills) == seconds[74:79]


@sources
def test_fast_samples_stamped_in_whole_seconds_are_repaired_from_their_neighbours(source):
    values, flags = wave(1000), np.isin(np.arange(1000), [707, 848, 849])
    output = mended(source, *split(tag(np.where(flags, 0, values), np.arange(1000) // 10, flags), 500))
    assert [p.reading % 500 for p in output.repairs.values()] == [207, 349]  # one for each second, in this table
    assert values_of(output.repairs) == pytest.approx(values[[707, 849]], abs=0.3)
    assert abs(values[707] - values[700]) > 1
    assert (output.fills, output.revisions, output.notes) == ({}, {}, {})


def test_a_declared_rhythm_needs_no_evidence():
    readings = tag(wave(6), [0, 30, 40, 50, 60, 90])
    assert seconds_of(run(readings, rules=(Rule(period="10s"),)).fills) == [10, 20, 70, 80]
    steady = without(tag(wave(100), 300), [80])
    assert not run(steady, rules=(Rule(sensor="t*", period="on-change"),)).fills
    assert run(steady, rules=(Rule(sensor="other", period="on-change"),)).fills


def test_in_the_long_form_a_channel_is_filled_although_its_sensor_went_on():
    readings = tag(wave(100), 300)
    other = replace(readings, values=np.roll(readings.values, 1, axis=1), marks=np.roll(readings.marks, 1, axis=1))
    both = merged(without(readings, [80]), other)
    assert not run(both).fills
    assert seconds_of(run(replace(both, long_form=True)).fills) == [80 * 300]


def test_a_gap_too_long_to_fill_is_noted_at_the_tags_own_period():
    output = run(without(tag(wave(600), 10), range(300, 500)))
    assert (output.fills, output.notes) == ({}, {300: (Note.LONG_GAP, 200)})
