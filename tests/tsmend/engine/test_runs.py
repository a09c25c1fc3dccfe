"""Live and final repairs of flagged points, from a run's first slot to a week's outage."""

import numpy as np
import pytest

from tests.support.engine import at, faulty, healthy, mean_error, run, series, small_model
from tsmend.engine.engine import Engine
from tsmend.errors import InputError
from tsmend.options import RepairOptions
from tsmend.readings import DAY, Mark
from tsmend.repairs import Method, Reason


def test_every_faulty_point_is_repaired_and_no_other():
    readings, _ = faulty(3, 1500, seed=11)
    output = run(readings)
    wanted = {(readings.sensors[i], readings.times[i], c) for i, c in np.argwhere(readings.marks != Mark.GOOD)}
    assert output.repairs.keys() == wanted
    assert output.revisions.keys() <= output.live.keys()
    assert all(np.isfinite(p[2:5]).all() and p.low <= p.value <= p.high for p in output.final.values())


def test_live_beats_holding_and_final_beats_live():
    readings, truth = faulty(4, 2500, seed=12)
    output, last, held = run(readings), {}, {}
    for sensor, time, values, marks in zip(
        readings.sensors, readings.times.tolist(), readings.values, readings.marks, strict=True
    ):
        for c in range(3):
            if marks[c] == Mark.GOOD:
                last[sensor, c] = values[c]
            elif (sensor, c) in last:
                held[sensor, time, c] = output.repairs[sensor, time, c]._replace(value=last[sensor, c])
    live, final = (mean_error({key: points[key] for key in held}, truth) for points in (output.repairs, output.final))
    assert final < 0.9 * live < 0.9 * 0.5 * mean_error(held, truth)


def test_intervals_cover_about_nine_in_ten_and_widen_along_a_run():
    readings, truth = faulty(4, 2500, seed=13)
    output = run(readings)
    rows = {key: i for i, key in enumerate(zip(truth.sensors, truth.times.tolist(), strict=True))}
    for points in (output.repairs, output.final):
        assert (
            0.82 < np.mean([p.low <= truth.values[rows[s, t], c] <= p.high for (s, t, c), p in points.items()]) < 0.97
        )
    values, _ = healthy(900)
    values[800:880] = np.nan
    repairs = run(series(values)).repairs
    assert repairs[at(870)].high - repairs[at(870)].low > 2 * (repairs[at(800)].high - repairs[at(800)].low)


def test_an_offset_run_keeps_its_shape_and_joins_its_neighbours():
    values, flags = healthy(900)
    dirty = values.copy()
    dirty[800:860, 0] += 9
    flags[800:860, 0] = True
    final = run(series(dirty, flags)).final
    assert max(abs(final[at(slot)].value - values[slot, 0]) for slot in range(800, 860)) < 0.5
    assert final[at(800)].raw == dirty[800, 0]


def test_a_long_run_turns_seasonal_and_then_null():
    values, _ = healthy(1900)
    dirty = values.copy()
    dirty[900:1800, 2] = np.nan
    output = run(series(dirty), max_outage=2 * DAY)
    methods = [output.repairs[at(slot, 2)].method for slot in range(900, 1800)]
    assert Method.SEASONAL not in methods[:96]
    assert methods[96:] == [Method.SEASONAL] * (576 - 96) + [Method.NONE] * (900 - 576)
    assert np.mean([abs(output.repairs[at(slot, 2)].value - values[slot, 2]) for slot in range(996, 1476)]) < 4
    assert np.isnan(output.repairs[at(1799, 2)].value)
    assert abs(output.final[at(1799, 2)].value - values[1800, 2]) < 6


def test_a_gap_is_filled_from_both_sides_and_not_revised():
    values, _ = healthy(700)
    slots = np.r_[:600, 640:700]
    output = run(series(values[slots], slots=slots))
    assert output.fills.keys() == {at(slot, c) for slot in range(600, 640) for c in range(3)}
    assert {(p.reading, p.reason) for p in output.fills.values()} == {(600, Reason.GAP)}
    assert abs(output.fills[at(639)].value - values[640, 0]) < 0.4
    assert not output.revisions


def test_a_new_sensor_says_what_it_had_to_go_on():
    values, flags = healthy(8)
    flags[[0, 2, 7], 0] = True
    repairs = run(series(values, flags, sensor="new")).repairs
    methods = [repairs[at(slot, 0, "new")].method for slot in (0, 2, 7)]
    assert methods[:2] == [Method.NONE, Method.HOLD]
    assert methods[2] in (Method.GENERATOR, Method.REGRESSION)
    assert repairs[at(2, 0, "new")].value == values[1, 0]


def test_a_trained_sensor_has_its_daily_shape_from_the_start():
    values, _ = healthy(200)
    repairs = run(series(np.full_like(values, np.nan))).repairs
    assert {p.method for p in repairs.values()} == {Method.SEASONAL}
    assert np.mean([abs(repairs[at(slot, 2)].value - values[slot, 2]) for slot in range(200)]) < 4


def test_absent_channels_and_channels_never_seen_stay_so():
    values, _ = healthy(60)
    values[:, 1] = np.nan
    readings = series(np.delete(values, 40, axis=0), slots=np.delete(np.arange(60), 40), sensor="new")
    readings.marks[20:25, 2] = Mark.ABSENT
    output = run(readings)
    assert not output.repairs
    assert output.fills.keys() == {at(40, 0, "new"), at(40, 2, "new")}


def test_a_reference_replaces_its_point_and_tells_the_error_of_those_after():
    values, flags = healthy(900)
    dirty, truths = values.copy(), np.full_like(values, np.nan)
    dirty[760:800] = np.nan
    dirty[800:820] = values[800:820] + np.array([9, 30, 200])
    flags[800:820] = True
    truths[800] = values[800]
    repairs = run(series(dirty, flags, truths=truths)).repairs
    assert repairs[at(800)][1:] == (dirty[800, 0], *[values[800, 0]] * 3, Reason.REFERENCE, Method.REFERENCE)
    unaided = run(series(dirty, flags)).repairs
    errors = [sum(abs(r[at(slot)].value - values[slot, 0]) for slot in range(801, 820)) for r in (repairs, unaided)]
    assert errors[0] < errors[1]


@pytest.mark.parametrize("wild", [np.inf, -np.inf, 1e308, -1e308, 1e-320])
@pytest.mark.parametrize("flagged", [True, False])
def test_no_value_makes_a_repair_infinite(wild, flagged):
    values, flags = healthy(400)
    values[[300, 302, 303], :2], flags[[300, 302, 303], :2] = wild, flagged
    values[304:310] = np.nan
    for detect in ("off", "repair"):
        final = run(series(values, flags), detect=detect).final
        assert len(final) >= 18
        assert all(np.isfinite(p[2:5]).all() for p in final.values())


def test_a_large_level_keeps_its_small_changes():
    values, _ = healthy(900)
    dirty = values + np.array([1e9, 0, 0])
    dirty[800:860, 0] = np.nan
    repairs = run(series(dirty, sensor="new")).repairs
    assert np.mean([abs(repairs[at(slot, 0, "new")].value - 1e9 - values[slot, 0]) for slot in range(800, 860)]) < 1


def test_the_shadow_measures_healthy_points_and_changes_nothing():
    readings, _ = faulty(2, 1500, seed=14)
    engine = Engine(small_model(), RepairOptions(device="cpu", shadow_every=5))
    result = engine.step([(engine.new_state(), readings)])[0]
    assert 200 < len(result.shadow.error) < 600
    assert 0 < result.shadow.error.mean() < result.shadow.hold_error.mean()
    assert np.allclose(
        result.repairs.value, [p.value for p in run(readings).repairs.values()], atol=1.001, equal_nan=True
    )


def test_readings_of_another_shape_are_refused():
    with pytest.raises(InputError, match="3 channels"):
        run(series(np.zeros((5, 2))))
