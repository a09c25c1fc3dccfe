"""Runs that outlast the short ring, and the long one."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import tsmend
from tests.support.engine import Output, at, run, small_model
from tests.support.fleets import by_peers, stream, weather
from tests.support.models import PERIOD, START
from tsmend.engine import handover
from tsmend.engine.catalog import Catalog
from tsmend.engine.engine import Engine, Scanner
from tsmend.features.table import Context, Estimate, live_width, outlook_parts
from tsmend.options import RepairOptions
from tsmend.readings import DAY
from tsmend.repairs import Method

TRUTH = {name: own for name, own in weather(3300, 2).items() if name != "fast"}
SLOTS = np.arange(3300)
DEAD = (SLOTS >= 300) & (SLOTS < 3200)  # for ten days
WEEK_ON = 300 + 7 * 288


def dead(*names):
    return TRUTH | {name: np.where(DEAD, np.nan, TRUTH[name]) for name in names}


def column(points, name, field="value"):
    return np.array([getattr(points[at(slot, 0, name)], field) for slot in SLOTS[DEAD]])


@cache
def ten_days(**options):
    return run(stream(dead("east", "alone")), model=by_peers(), detect="off", **options)


def test_good_peers_keep_a_repair_going_past_a_week_with_no_step_in_its_error():
    misses = np.abs(column(ten_days().live, "east") - TRUTH["east"][DEAD])
    assert max(part.mean() for part in np.split(misses, [48, 96, 144, 600, 700, 2016, 2100])) < 0.1


def test_without_peers_the_values_end_after_a_week():
    assert (np.isnan(column(ten_days().live, "alone")) == (SLOTS[DEAD] >= WEEK_ON)).all()
    assert column(ten_days().live, "alone", "method")[700] in (Method.SEASONAL, Method.HOLD)


def test_an_explicit_limit_holds_whatever_the_peers():
    assert (np.isnan(column(ten_days(max_outage=7 * DAY).live, "east")) == (SLOTS[DEAD] >= WEEK_ON)).all()


def test_a_long_run_goes_on_from_a_snapshot_as_it_would_have():
    readings, engine = stream(dead("east", "alone")), Engine(by_peers(), RepairOptions(detect="off"))
    engine.step([(state := engine.new_state(), readings.take(slice(6000)))])
    state = engine.restore(*handover.export(state))
    rest = Output().add(engine.step([(state, readings.take(slice(6000, None)))])[0]).final
    assert len(rest) > 2000
    assert np.nanmax([abs(point.value - ten_days().final[key].value) for key, point in rest.items()]) <= 0.0011


def in_a_file(tags, model, **settings):
    readings = stream(tags)
    columns = {"sensor": readings.sensors, "time": pl.Series(readings.times).cast(pl.Datetime("us", "UTC"))}
    table = pl.DataFrame(columns | dict(zip("abc", readings.values.T, strict=True)), nan_to_null=True)
    table = tsmend.repair(table, model, detect="off", **settings)
    return {name: table.filter(sensor=name)["a"].to_numpy() for name in tags}


def test_in_a_file_a_run_of_any_length_has_no_hole():
    out = in_a_file(dead("east", "alone"), by_peers())
    assert np.abs(out["east"] - TRUTH["east"])[DEAD].mean() < 0.1
    assert np.isfinite(out["alone"]).all()


def test_in_a_file_all_of_a_long_run_leans_to_its_far_end():
    def ending_at(level):
        return in_a_file({"alone": np.where(DEAD, np.nan, TRUTH["alone"] + level * (SLOTS >= 3200))}, by_peers())

    moved = (ending_at(4)["alone"] - ending_at(0)["alone"])[DEAD]
    assert 0 < moved[700] < moved[1400] < moved[2100] < moved[-1]


def test_in_a_file_an_explicit_limit_leaves_no_values_after_it():
    out = in_a_file(dead("east"), by_peers(), max_outage="2d")
    assert (np.isnan(out["east"]) == DEAD & (SLOTS >= 300 + 2 * 288)).all()


def test_a_model_of_the_first_release_leaves_no_hole_in_a_file_either():
    values = 20 + 5 * np.sin(SLOTS * 2 * np.pi / 288)
    table = pl.DataFrame({"sensor": "s0", "time": START + SLOTS * PERIOD, "a": np.where(DEAD, np.nan, values)})
    table = table.with_columns(pl.col("time").cast(pl.Datetime("us", "UTC")), b=50.0, c=100.0)
    assert np.abs(tsmend.repair(table, small_model(), detect="off")["a"].to_numpy() - values).max() < 4


def test_a_thinned_second_scan_describes_each_point_from_its_own_anchor():
    """A suspect that proves real cuts a long run into a part that is short, but has left the ring."""
    tags, slots = {name: TRUTH[name][:700].copy() for name in ("east", "west")}, SLOTS[:700]
    tags["east"][(slots >= 300) & (slots < 440) & (slots != 380)] = tags["west"][350:500] = np.nan
    tags["east"][380:] += 9
    readings = stream(tags)
    scanner, ages = Scanner(Catalog(by_peers(), (), "mark"), RepairOptions(), keep_ends=True, far_every=5), []

    def drain(output):
        points = output.points[: output.counts["points"]]
        rows = output.final["row"][: output.counts["final"]]
        ages.extend(zip(rows[:, Context.AGE], (points["time"] - points["anchor_time"]) // PERIOD, strict=True))

    scanner.scan([(state := scanner.new_state(), readings)], lambda _: None)
    again = scanner.retrace(state)
    assert START + 380 * PERIOD in again.foreseen["time"]
    scanner.scan([(again, readings)], drain, scanner.second_config)
    assert ages
    assert all(described == age for described, age in ages)


@pytest.mark.parametrize(
    ("fault", "estimate"),
    [
        (lambda values, _: values + 3, Estimate.LESS_MEAN),
        (lambda values, age: values + age / 200, Estimate.LESS_DRIFT),
        (lambda values, age: values + 2 - age / 200, Estimate.LESS_LINE),
        (lambda values, _: values * 1.4, Estimate.BY_GAIN),
    ],
)
def test_the_slow_error_of_raw_values_is_tracked_against_the_peers_and_taken_out(fault, estimate):
    truth, faulty = {name: own[: len(own) * 3 // 11] for name, own in TRUTH.items()}, SLOTS[:900] >= 300
    raw = np.where(faulty, fault(truth["east"], SLOTS[:900] - 299), truth["east"])
    scanner, found = Scanner(Catalog(by_peers(), (), "off"), RepairOptions()), []

    def drain(output):
        points, rows = output.points[: output.counts["points"]], output.live["row"][: output.counts["live"]]
        _, misfits, _, estimates = outlook_parts(rows[:, live_width(by_peers().settings.sizes.siblings) :].T)
        found.extend([points["value"] + points["unit"] * estimates, misfits])

    scanner.scan([(scanner.new_state(), stream(truth | {"east": raw}, {"east": faulty}))], drain)
    misses = np.abs(found[0] - truth["east"][faulty])[:, 200:].mean(axis=1)
    assert misses[estimate] < 0.5 * misses[Estimate.EXPECTED]
    assert found[1][estimate - Estimate.LESS_FIRST, -1] < 0.1 * found[1][:, -1].max()
