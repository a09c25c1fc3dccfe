"""The windows that the rings give are those of training, and those of ASTGCN."""

from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace as changed

from tests.support.engine import SPREADS, faulty, healthy, series, small_model
from tests.support.models import PERIOD, START
from tsmend.engine.catalog import Catalog
from tsmend.engine.engine import Scanner
from tsmend.features.table import Candidate, Context
from tsmend.options import RepairOptions
from tsmend.paper.segments import segment_lags
from tsmend.readings import SECOND
from tsmend.training.blocks import Block
from tsmend.training.samples import collect, training_scanner
from tsmend.training.scenes import Scene
from tsmend.windows.rings import RECENT


def scanned(readings, cuts=(), model=None):
    """The live rows, final rows and recent windows that a daemon's engine would hand to the networks."""
    scanner, found = Scanner(Catalog(model or small_model(), (), "off"), RepairOptions()), []

    def drain(output):
        lanes = output.lanes[: output.counts["lanes"]]
        rows = (
            buffer["row"][: output.counts[name]].copy()
            for name, buffer in (("live", output.live), ("final", output.final))
        )
        found.append([*rows, lanes["window"][lanes["fresh"]]])

    state = scanner.new_state()
    for start, end in pairwise([0, *cuts, len(readings)]):
        scanner.scan([(state, readings.take(slice(start, end)))], drain)
    return [np.concatenate(parts) for parts in zip(*found, strict=True)]


@cache
def for_training():
    readings, truth = faulty(1, 2600, seed=3)
    block = Block(readings, small_model().profiles[0], PERIOD, truth.times, truth.values, truth.values)
    return readings, collect(training_scanner(small_model(), RepairOptions(detect="off")), [Scene([block], readings)])


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 2400), max_size=60))
def test_windows_from_the_rings_equal_those_built_for_training(cuts):
    readings, samples = for_training()
    live, final, windows = scanned(readings, sorted(cuts))
    assert np.array_equal(windows, samples.windows)
    for rows, trained in ((live, samples.live.rows), (final, samples.final.rows)):
        assert len(rows) == len(trained) > 1000
        assert np.array_equal(np.unique(rows[:, : trained.shape[1]], axis=0), np.unique(trained, axis=0))


def daily_term(values, slot, model):
    dirty = values.copy()
    dirty[slot - 9 : slot + 1, 0] = np.nan
    live, _, windows = scanned(series(dirty[: slot + 1]), model=model)
    return live[-1, model.settings.sizes.context + Candidate.DAILY] * SPREADS[0], live[-1], windows[0]


def smooth(column):
    return np.convolve(column, [0.25, 0.5, 0.25], "same")


@pytest.mark.parametrize("slot", [2100, 2500, 4700])
def test_the_rings_hold_the_recent_window_and_the_segments_that_line_up_with_the_target(slot):
    values, _ = healthy(4800)
    even = replace(small_model(), adapters=small_model().adapters.copy())
    even.adapters["lag_weights"] = 1
    daily, row, window = daily_term(values, slot, even)
    lags, anchor = np.r_[segment_lags(288, 6), segment_lags(2016, 1)], slot - 10
    assert daily == pytest.approx(
        np.mean(smooth(values[:, 0])[slot - lags] - smooth(values[:, 0])[anchor - lags]), abs=1e-4
    )
    step = row[Context.STEP] * SPREADS[0]
    assert window[:, 1] * step == pytest.approx(
        values[anchor - RECENT + 1 : anchor + 1, 0] - values[anchor, 0], abs=1e-4
    )


def test_daily_segments_follow_the_local_clock_over_a_change_of_offset():
    zone, first = ZoneInfo("Europe/Berlin"), 84 * 288  # summer time begins six days later
    times = [datetime.fromtimestamp((START + slot * PERIOD) // SECOND, zone) for slot in range(first + 2100)]
    values = np.tile([[20.0, 50, 100]], (len(times), 1))
    values[:, 0] += [5 * (8 <= time.hour < 17) for time in times]
    slot = max(i for i, time in enumerate(times[:-9]) if (time.hour, time.minute) == (8, 20))
    assert times[slot].dst()
    assert not times[slot - 2 * 288].dst()
    local = replace(small_model(), settings=changed(small_model().settings, timezone="Europe/Berlin"))
    assert daily_term(values, slot, local)[0] == pytest.approx(5)
    assert daily_term(values, slot, small_model())[0] < 3
