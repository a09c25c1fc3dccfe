"""The level that a reference is compared with, on a daily wave with noise of 0.05."""

import numpy as np
import pytest

from tsmend.drift.gauge import Gauge
from tsmend.drift.references import Reference
from tsmend.readings import SECOND
from tsmend.series.rules import Rule

STEP, VISIT = 900 * SECOND, 500
SLOTS = np.arange(1000)


def wave(seed=0):
    true = 20 + 3 * np.sin(2 * np.pi * (SLOTS / 96 + seed / 7))
    return true, (true + np.random.default_rng(seed).normal(0, 0.05, len(SLOTS))).round(2)


def offsets(raw, *references, rule=Rule()):  # noqa: B008
    given = [Reference(int(slot * STEP), value, None, "") for slot, value in references]
    return [Gauge(given, rule, SLOTS * STEP, raw).offset(number) for number in range(len(given))]


FAULTS = {
    "none": (0, []),
    "a spike": (0, [30]),
    "a spike towards the reference": (0, [1.5]),
    "a spike beside it": (1, [-4, 9]),
    "a short shift": (-1, [3] * 4),
    "out of the water": (-5, [-20] * 12),
    "out of the water, by stages": (-6, [-8, -15, -20, -20, -20, -19, -20, -20, -20, -12]),
    "in restless air": (-4, [12, 16, 11, 15, 19, 13, 17, 12]),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("offset", [0, 2, -1])
def test_a_fault_at_the_visit_does_not_become_an_offset(fault, offset):
    for seed in range(7):
        true, raw = wave(seed)
        start, errors = FAULTS[fault]
        raw[VISIT + start : VISIT + start + len(errors)] += errors
        assert offsets(raw, (VISIT, true[VISIT] + offset)) == [pytest.approx(offset, abs=0.2)], seed


def test_a_real_pulse_that_the_reference_bears_out_is_the_level():
    true, raw = wave()
    raw[VISIT - 4 : VISIT + 4] += 15
    assert offsets(raw, (VISIT, true[VISIT] + 15.5)) == [pytest.approx(0.5, abs=0.1)]


@pytest.mark.parametrize(("start", "stop", "value"), [(470, 530, None), (300, 700, 0), (300, 700, 19.5)])
def test_there_is_no_level_deep_in_a_long_fault(start, stop, value):
    true, raw = wave()
    raw[start:stop] = raw[start:stop] - 20 if value is None else value
    assert np.isnan(offsets(raw, (VISIT, true[VISIT])))


@pytest.mark.parametrize("fouling", [0.3, 5])
@pytest.mark.parametrize(("before", "after"), [(-1, 0), (-3, 2), (-0.6, -0.3), (0, 0)])
def test_each_reference_of_a_visit_sees_its_own_side_of_the_cleaning(fouling, before, after):
    true, raw = wave()
    raw[:VISIT] -= fouling
    references = [(VISIT + slot, np.interp(VISIT + slot, SLOTS, true)) for slot in (before, after)]
    assert offsets(raw, *references) == pytest.approx([fouling, 0], abs=0.2)


def test_an_angle_is_compared_the_short_way_round():
    true, raw = wave()
    turned = (raw - true[VISIT] + 359) % 360
    assert offsets(turned, (VISIT, 4), rule=Rule(kind="angle")) == [pytest.approx(5, abs=0.1)]
