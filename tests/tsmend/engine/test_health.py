"""Which series a monitor calls unhealthy."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.engine import small_model
from tests.support.models import PERIOD, START, synthetic
from tests.support.tags import merged, tag, without
from tsmend.engine.causes import CAUSES
from tsmend.engine.engine import Engine
from tsmend.engine.health import Monitor
from tsmend.options import RepairOptions
from tsmend.readings import DAY, HOUR, SECOND, Mark
from tsmend.series.rules import Rule


class Watch:
    def __init__(self, rules=(), **options):
        self.engine = Engine(small_model(), RepairOptions(device="cpu", **options), rules)
        self.state = self.engine.new_state()
        self.monitor, self.listened = Monitor(self.state), 0.0

    def wait(self, seconds, behind=False):
        self.listened += seconds
        self.monitor.follow()
        self.monitor.review(self.listened, behind=behind)
        pairs = zip(self.monitor.names, self.monitor.events.copy(), strict=True)
        self.events = {name[0]: event for name, event in pairs if event["cause"]}
        return {sensor: CAUSES[event["cause"]] for sensor, event in self.events.items()}

    def feed(self, readings, behind=False):
        self.engine.step([(self.state, readings)])
        self.wait(0, behind)
        return self.wait(2, behind)

    def changes(self, readings, every=PERIOD):
        """Reviews after each stretch of time. Gives the verdicts that differ from the one before, by its number."""
        turns, found, last = np.maximum.accumulate(readings.times - START) // every, {}, {}
        for turn in np.unique(turns).tolist():
            if last != (last := self.feed(readings.take(np.flatnonzero(turns == turn)))):
                found[turn] = last
        return found


def wave(slots, seed=0):
    return synthetic(1, slots, seed).values[:, 0]


def others(slots, period=300, count=3):
    return [tag(wave(slots, seed), period, sensor=f"other{seed}") for seed in range(1, count + 1)]


def unknown(readings):
    """In a channel that the model lacks, so that nothing is known of it."""
    return replace(readings, labels=["new"] * len(readings), long_form=True)


def test_a_fleet_with_short_runs_and_gaps_is_never_unhealthy():
    fleet = synthetic(60, 200)
    slots = np.arange(len(fleet)) // 60 + np.arange(len(fleet)) % 60
    fleet.marks[slots % 40 < 11, 0] = Mark.FLAGGED
    fleet = without(fleet, np.flatnonzero((slots % 40 >= 20) & (slots % 40 < 30) & (slots > 80)))
    assert Watch().changes(fleet, 3 * PERIOD) == {}


@pytest.mark.parametrize(
    ("value", "mark", "cause"),
    [(0, Mark.FLAGGED, "flagged"), (np.nan, Mark.MISSING, "missing"), (122, Mark.GOOD, "range")],
)
def test_a_run_is_an_event_from_its_twelfth_point_to_its_end(value, mark, cause):
    readings, watch = tag(wave(260), 300, sensor="s0"), Watch()
    readings.values[40:240, 0], readings.marks[40:240, 0] = value, mark
    assert watch.changes(readings.take(slice(240))) == {51: {"s0": cause}}
    event = watch.events["s0"]
    assert (event["since"], event["good_time"], event["good_value"]) == (*readings.times[[40, 39]], wave(260)[39])
    assert watch.feed(readings.take(slice(240, 243))) == {}


def test_wild_values_that_nobody_flagged_are_suspect():
    values = wave(100)
    values[60:80] += np.random.default_rng(0).choice([-1, 1], 20) * np.linspace(4, 6, 20).round(2)
    assert Watch().changes(tag(values, 300, sensor="s0")) == {71: {"s0": "suspect"}, 80: {}}


def test_wild_values_of_a_series_that_the_model_does_not_know_are_suspect_too():
    values = wave(400)
    values[360:] += np.random.default_rng(0).choice([-1, 1], 40) * np.linspace(6, 8, 40).round(2)
    changes = Watch().changes(unknown(tag(values, 300)), 4 * PERIOD)
    assert next(iter(changes.items())) == (92, {"tag": "suspect"})


def test_three_points_are_enough_for_a_slow_series_and_twelve_too_few_for_a_very_fast_one():
    flags = np.arange(60) >= 30
    assert Watch().changes(tag(wave(60), 3600, flags), HOUR) == {32: {"tag": "flagged"}}
    assert Watch().feed(tag(wave(60), 0.1, flags)) == {}


@pytest.mark.parametrize("known", [lambda readings: readings, unknown], ids=["known channel", "new channel"])
@pytest.mark.parametrize("detect", ["mark", "repair"])
def test_a_frozen_series_is_flat_for_as_long_as_it_is_frozen(known, detect):
    values, watch = wave(3200), Watch(detect=detect)
    values[60:3100] = values[59]
    readings = known(without(tag(values, 300), [80, 500, 501]))
    assert watch.changes(readings.take(slice(150))) == {70: {"tag": "flat"}}
    assert (watch.events["tag"]["since"], watch.events["tag"]["good_value"]) == (START + 59 * PERIOD, values[58])
    assert watch.changes(readings.take(slice(150, 3097)), DAY).popitem() == (0, {"tag": "flat"})
    assert watch.changes(readings.take(slice(3097, None))) == {}


@pytest.mark.parametrize("period", [1, 300])
def test_a_freeze_that_has_outlasted_the_short_ring_is_found_in_one_review(period):
    values, watch = wave(600), Watch()
    values[300:] = values[299]
    assert watch.feed(unknown(tag(values, period))) == {"tag": "flat"}
    assert abs(watch.events["tag"]["since"] - START - 299 * period * SECOND) <= 300 * SECOND


def test_a_series_that_froze_before_is_found_as_soon_the_next_time():
    values = wave(500)
    values[60:300], values[450:] = values[59], values[449]
    assert Watch().changes(tag(values, 300), 5 * PERIOD) == {14: {"tag": "flat"}, 60: {}, 92: {"tag": "flat"}}


@pytest.mark.parametrize(
    "values",
    [
        np.full(900, 42.5),
        np.repeat([60.0, 65.5, 60.0], 300),
        np.maximum(wave(900) - 20, 0).round(2),
        np.minimum(wave(900) + 78, 100).round(2),
        wave(900).round(),
        np.minimum(np.arange(900), 400) * 1.5,
    ],
    ids=["constant", "setpoint", "night", "fog", "coarse", "standing counter"],
)
def test_a_value_that_rightly_stands_still_is_not_flat(values):
    assert Watch().changes(unknown(tag(values, 300)), 4 * PERIOD) == {}


def test_a_series_with_detection_off_is_never_flat():
    values = wave(100)
    values[60:] = values[59]
    assert Watch([Rule(sensor="tag", detect="off")]).feed(tag(values, 300)) == {}


@pytest.mark.parametrize("fill_silence", [False, True])
def test_a_silent_series_is_unhealthy_until_it_reports(fill_silence):
    quiet, watch = without(tag(wave(200), 300), range(40, 190)), Watch(fill_silence=fill_silence)
    (began, silent), ended = watch.changes(merged(quiet, *others(200))).items()
    assert (began in (52, 53), silent, ended) == (True, {"tag": "silent"}, (190, {}))


def test_one_channel_of_a_lone_sensor_can_be_silent():
    readings = synthetic(1, 80)
    readings.marks[40:, 1] = Mark.ABSENT
    assert (watch := Watch()).feed(readings) == {"s0": "silent"}
    assert [watch.monitor.names[row] for row in np.flatnonzero(watch.monitor.events["cause"])] == [("s0", "b")]


def test_no_silence_begins_behind_the_stream_and_none_ends_there():
    watch = Watch()
    assert watch.feed(merged(tag(wave(40), 300), *others(80)), behind=True) == {}
    assert watch.wait(1) == watch.wait(1, behind=True) == {"tag": "silent"}


def test_a_whole_partition_that_stops_is_silent_once_it_has_been_waited_for():
    watch = Watch()
    assert watch.feed(merged(tag(wave(400), 1), *others(40))) == {"tag": "silent"}
    assert watch.wait(3500) == {"tag": "silent"}
    assert len(watch.wait(200)) == 4
    lone = Watch()
    assert lone.feed(tag(wave(400), 1)) == lone.wait(290) == {}
    assert lone.wait(10) == {"tag": "silent"}


def test_an_on_change_series_is_never_silent_but_one_bad_reading_that_stands_is_an_event():
    seconds = np.cumsum(np.random.default_rng(0).integers(1, 600, 40))
    irregular = tag(wave(40) + np.arange(40) % 2, seconds, sensor="irregular")
    declared, dead = tag(wave(40), 300, sensor="declared"), tag(wave(40), 300, np.arange(40) == 39, sensor="declared2")
    watch = Watch([Rule(sensor="declared*", period="on-change")])
    assert watch.feed(merged(irregular, declared, dead, *others(300, count=4))) == {"declared2": "flagged"}
    assert not {"irregular", "declared"} & watch.wait(10**6).keys()


def test_quiet_nights_are_no_silence_but_a_missed_morning_is():
    slots = np.arange(4 * 288)
    by_day = without(
        tag(wave(len(slots)), 300), np.flatnonzero((slots % 288 > 200) | (slots % 288 < 70) | (slots > 800))
    )
    found = Watch().changes(merged(by_day, *others(len(slots))), HOUR // 2)
    first_night, first_morning, missed_morning = found
    assert first_night < 48 < first_morning < 96
    assert found[missed_morning] == {"tag": "silent"}
    assert 0 < missed_morning / 2 - 3 * 24 - 70 / 12 < 2


@pytest.mark.parametrize(
    "clock",
    [
        lambda slot: slot - 10**6,
        lambda slot: slot + 50,
        lambda slot: slot + 10**6 * (slot % 50 == 49),
        lambda slot: slot + 40 * (slot == 60),
        lambda slot: slot - 10**6 * (slot > 60),
        lambda slot: np.minimum(slot, 60),
    ],
    ids=["far behind", "ahead", "wild now and then", "ahead once", "reset", "stopped"],
)
def test_a_wrong_clock_makes_nobody_silent(clock):
    readings, watch = merged(tag(wave(200), 300), *others(200)), Watch()
    readings.times[::4] = START + clock(np.arange(200)) * PERIOD
    assert [found for slot in range(200) if (found := watch.feed(readings.take(slice(4 * slot, 4 * slot + 4))))] == []


def test_a_fast_series_among_slow_ones_is_not_silent_when_they_move_the_clock():
    fast = tag(wave(500), 60 * np.arange(500) + 3600 * 8 + 3000)
    readings, watch = merged(*others(17, 3600), fast), Watch()
    assert [i for i in range(len(readings)) if watch.feed(readings.take(slice(i, i + 1)))] == []


def test_a_row_that_changes_hands_starts_healthy():
    watch = Watch(max_sensors=4)
    assert watch.feed(merged(tag(wave(20), 300), *others(200))) == {"tag": "silent"}
    assert watch.feed(tag(wave(3), 300 * np.arange(200, 203), sensor="heir")) == {}
    assert ("heir", "a") in watch.monitor.names
    assert ("tag", "a") not in watch.monitor.names
