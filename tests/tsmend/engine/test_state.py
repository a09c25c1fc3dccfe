"""The sensors that a state holds: limits, eviction, and handing over to another model."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec.structs import replace as changed

from tests.support.engine import Output, at, feed, healthy, run, series, small_model
from tests.support.models import PERIOD, synthetic
from tests.support.tags import tag
from tsmend.engine import handover
from tsmend.engine.engine import Engine
from tsmend.engine.state import sensor_bytes
from tsmend.errors import ModelError
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.readings import DAY, SECOND, Mark
from tsmend.repairs import Method, Note
from tsmend.series.rules import Rule


def started(**options):
    engine = Engine(small_model(), RepairOptions(device="cpu", **options))
    return engine, engine.new_state()


def step(engine, state, readings):
    return Output().add(engine.step([(state, readings)])[0])


def test_a_flood_of_names_is_bounded_and_pushes_out_no_active_sensor():
    engine, state = started(max_sensors=50)
    readings = synthetic(5, 100)
    step(engine, state, readings.take(slice(250)))
    flood = replace(readings.take(np.full(2000, 249)), sensors=[f"x{i}" for i in range(2000)])
    flood.marks[-1, 0] = Mark.FLAGGED
    output = step(engine, state, flood)
    assert len(state) == 50
    assert [note for note, _ in output.notes.values()] == [Note.UNTRACKED] * 1955
    assert [p.method for p in output.repairs.values()] == [Method.NONE]
    readings.marks[250, 0] = Mark.FLAGGED
    assert (
        abs(step(engine, state, readings.take(slice(250, None))).repairs[at(50)].value - readings.values[250, 0]) < 0.5
    )
    assert not step(engine, state, series(healthy(1)[0], slots=[100], sensor="real")).notes
    assert (len(state), state.evicted) == (50, 1)


def test_a_code_of_a_sensor_that_is_not_held_does_not_pass():
    engine = Engine(small_model(), RepairOptions(device="cpu", max_sensors=1), (Rule(no_data=(-9999,)),))
    readings = synthetic(2, 1)
    readings.values[1, 0] = -9999
    assert [(p.raw, p.method) for p in step(engine, engine.new_state(), readings).repairs.values()] == [
        (-9999, Method.NONE)
    ]


def test_an_idle_sensor_is_kept_until_memory_is_short_and_then_the_least_recently_heard_goes():
    engine, state = started(max_sensors=5)
    readings, slots = synthetic(5, 400), np.repeat(np.arange(400), 5)
    sensor = np.tile(np.arange(5), 400)
    step(engine, state, readings.take(np.flatnonzero((sensor < 3) | (slots < np.where(sensor == 3, 40, 20)))))
    assert (len(state), state.evicted) == (5, 0)
    values, flags = healthy(1)
    output = step(engine, state, series(values, ~flags, slots=[400], sensor="new"))
    assert {p.method for p in output.repairs.values()} == {Method.NONE}
    assert set(state.rows) == {"s0", "s1", "s2", "s3", "new"}
    assert (len(state.keys), state.series_rows) == (5, 15)


def test_a_burst_of_wild_times_evicts_nobody():
    engine, state = started(max_sensors=3)
    step(engine, state, synthetic(3, 20))
    step(engine, state, series(healthy(300)[0], slots=10**6 + np.arange(300)))
    assert step(engine, state, series(healthy(1)[0], sensor="new")).notes == {0: (Note.UNTRACKED, 0)}
    assert set(state.rows) == {"s0", "s1", "s2"}


def test_one_wild_time_does_not_move_the_partitions_clock():
    (engine, state), (other, tame) = started(), started()
    readings = synthetic(30, 5)
    step(other, tame, readings)
    readings.times[-1] += 1000 * DAY
    step(engine, state, readings)
    assert state.time == tame.time
    assert 0 <= readings.times[-2] - state.time < PERIOD


def test_another_model_takes_over_an_open_run():
    other = copy.deepcopy(small_model())
    with torch.no_grad():
        other.networks.generator.head.stretch *= 10
    engine, state = started()
    values, _ = healthy(700)
    dirty = values.copy()
    dirty[600:620, 0] = np.nan
    before = feed(engine, state, series(dirty), [0, 610]).repairs[at(609)]
    successor = Engine(other, RepairOptions(device="cpu"))
    successor.adopt(state)
    after = feed(successor, state, series(dirty), [610, 700]).repairs[at(610)]
    assert abs(after.value - values[610, 0]) < 1
    assert after.high - after.low > 3 * (before.high - before.low)


def reordered(order, channels):
    """The small model, with its channels in another order. One that comes twice is a new one."""
    model = small_model()
    siblings = np.array([order.index(c) for c in range(3)], np.int32)[model.siblings[order]]
    settings = changed(model.settings, channels=channels)
    return replace(model, settings=settings, profiles=model.profiles[:, order].copy(), siblings=siblings)


@pytest.mark.parametrize("through_snapshot", [False, True])
def test_a_model_with_its_channels_in_another_order_and_one_more_takes_over(through_snapshot):
    order, (values, _) = [2, 0, 1, 1], healthy(700)
    values[620:630, 0] = np.nan
    engine, state = started()
    feed(engine, state, series(values), [0, 600])
    successor = Engine(reordered(order, ("c", "a", "b", "d")), RepairOptions(device="cpu"))
    if through_snapshot:
        state = successor.restore(*handover.export(state))
    else:
        successor.adopt(state)
    after, unbroken = feed(successor, state, series(values[:, order]), [600, 700]), run(series(values))
    assert [after.final[at(slot, 1)].value for slot in range(620, 630)] == pytest.approx(
        [unbroken.final[at(slot)].value for slot in range(620, 630)], abs=0.045
    )
    assert len(after.final) == 10


def test_a_series_of_a_channel_that_the_next_model_has_keeps_its_past():
    engine, state = started()
    values = healthy(700)[0][:, 0]
    step(engine, state, replace(tag(values[:600], 300, sensor="s9"), labels=["d"] * 600, long_form=True))
    successor = Engine(reordered([0, 1, 2, 0], ("a", "b", "c", "d")), RepairOptions(device="cpu"))
    successor.adopt(state)
    repairs = step(successor, state, series(np.full((1, 4), np.nan), slots=[600], sensor="s9")).repairs
    assert repairs.keys() == {at(600, 3, "s9")}
    assert repairs[at(600, 3, "s9")].value == pytest.approx(values[600], abs=0.5)
    assert set(state.rows) == {"s9"}


def test_a_model_with_longer_rings_keeps_the_past_days():
    engine, state = started()
    values, _ = healthy(1900)
    dirty = values.copy()
    dirty[1500:, 2] = np.nan
    feed(engine, state, series(dirty, sensor="new"), [0, 1500])
    faster = replace(small_model(), settings=changed(small_model().settings, periods=(PERIOD, SECOND)))
    (successor := Engine(faster, RepairOptions(device="cpu"))).adopt(state)
    repairs = feed(successor, state, series(dirty, sensor="new"), [1500, 1900]).repairs
    assert state.long.shape[1] > small_model().cells
    assert np.mean([abs(repairs[at(slot, 2, "new")].value - values[slot, 2]) for slot in range(1600, 1900)]) < 4


def test_new_rules_apply_to_the_series_already_held():
    engine, state = started()
    values, _ = healthy(700)
    feed(engine, state, series(values), [0, 600])
    (successor := Engine(small_model(), RepairOptions(device="cpu"), (Rule(channel="c", low=1000),))).adopt(state)
    assert feed(successor, state, series(values), [600, 610]).repairs.keys() == {
        at(slot, 2) for slot in range(600, 610)
    }


def test_a_state_with_a_channel_that_the_model_lacks_or_a_damaged_one_is_refused():
    engine, state = started()
    step(engine, state, synthetic(3, 20))
    arrays, meta = handover.export(state)
    foreign = Engine(reordered([0, 1, 2], ("a", "y", "c")), RepairOptions(device="cpu"))
    with pytest.raises(ModelError, match="lacks the channel 'b'"):
        foreign.adopt(state)
    with pytest.raises(ModelError, match="lacks the channel 'b'"):
        foreign.restore(arrays, meta)
    with pytest.raises(ModelError, match="damaged"):
        engine.restore(arrays | {"long": arrays["long"][:-4]}, meta)
    with pytest.raises(ModelError, match="format 99"):
        engine.restore(arrays, meta | {"state_version": "99"})


def test_rings_stay_within_their_budgets():
    assert sensor_bytes(small_model()) < 1.2 * 1.48 * 3 * 2016 * 4  # version 0.1.0 took 1.48 times a week's values
    assert sensor_bytes(Model.blank(changed(small_model().settings, periods=(SECOND,)))) < 3 * 100_000
