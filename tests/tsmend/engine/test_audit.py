"""The second look under `--detect repair`."""

import numpy as np
import pytest

from tests.support.engine import at, faulty, feed, healthy, run, series, small_model
from tsmend.engine.engine import Engine
from tsmend.options import RepairOptions
from tsmend.repairs import Reason

DRIFT = range(380, 440)


def audited(readings):
    return run(readings, detect="repair")


def drifting():
    values, _ = healthy(700)
    dirty = values.copy()
    dirty[DRIFT, 0] += np.linspace(0.05, 4, len(DRIFT))
    return values, dirty


def test_a_gentle_drift_is_revised_once_it_has_ended():
    values, dirty = drifting()
    output = audited(series(dirty))
    final = np.array([p.value if (p := output.final.get(at(slot))) else dirty[slot, 0] for slot in DRIFT])
    assert np.abs(final - values[DRIFT, 0]).mean() < 0.6 * np.abs(dirty - values)[DRIFT, 0].mean()
    passed = [slot for slot in DRIFT if at(slot) in output.revisions and at(slot) not in output.repairs]
    assert len(passed) > 3
    for slot in passed:
        assert (output.revisions[at(slot)].reason, output.revisions[at(slot)].raw) == (Reason.DETECTED, dirty[slot, 0])
    assert not run(series(dirty)).revisions


def test_a_drift_that_ends_just_before_the_stream_does_is_revised_by_the_last_audit():
    engine = Engine(small_model(), RepairOptions(detect="repair", device="cpu"))
    readings = series(drifting()[1][: DRIFT.stop + 8])
    state = engine.new_state()
    assert at(420) not in feed(engine, state, readings, [0, len(readings)]).final
    last = engine.end(state)
    assert at(420)[1] in last.time[last.value != last.raw]


def test_a_reference_is_never_revised():
    _, dirty = drifting()
    truths = np.full(dirty.shape, np.nan)
    truths[420, 0] = dirty[420, 0]
    assert at(420) in audited(series(dirty)).revisions
    assert at(420) not in audited(series(dirty, truths=truths)).revisions


@pytest.mark.parametrize("slot", range(400, 424, 4))
@pytest.mark.parametrize("step", [-6, 3])
@pytest.mark.parametrize("shared", [True, False])
def test_a_lasting_step_and_what_came_before_it_stay(slot, step, shared):
    values, _ = healthy(700)
    values[slot:, :2] += step, -2 * step * shared  # b follows a, as it would in a real event
    final = run(series(values), detect="repair").final
    assert all(point.value == point.raw for key, point in final.items() if key[2] == 0)


def test_an_audit_leaves_the_rings_as_they_were():
    readings, rings = faulty(2, 500, seed=3, flagged=0)[0], []
    for revise in (False, True):
        engine = Engine(small_model(), RepairOptions(detect="repair", revise=revise, device="cpu"))
        feed(engine, state := engine.new_state(), readings, [0, len(readings)])
        rings.append((state.series["states"].tobytes(), state.long.tobytes()))
    assert rings[0] == rings[1]
